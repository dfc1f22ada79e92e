"""Sites and latencies, simulated and in macaque V1: ``python -m benchmarks.sites [PNG]``."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.plotting import ElectrodeMapDisplay

from . import recordings


def simulated(n_seeds=3):
    wrong, errors = np.zeros(4, int), {"gamma": [], "theta": []}
    for seed in range(n_seeds):
        data = se.datasets.make_visual_ecog(sfreq=250, random_state=seed)
        trials, truth = data.trials["A"], data.truth["A"]
        freqs = sorted(truth.attrs[f"{source}_freq"] for source in errors)
        steps = make_pipeline(se.NotchFilter(), se.MorletAmplitude(freqs), se.BaselineDB())
        power = steps.fit_transform(trials)
        results = [se.stats.responsive(X) for X in (trials, power)]
        results += [se.stats.selective(X, "label") for X in (trials, power)]
        wrong += [int((result.significant != truth.responsive).sum()) for result in results]
        for source, found in errors.items():
            timing = se.stats.latency(power.sel(freq=truth.attrs[f"{source}_freq"]))
            found.extend(timing.latency[truth.responsive].values - truth.attrs[f"{source}_latency"])
    print(f"Sites misjudged of {16 * n_seeds}, from voltages and from power:")
    print(f"  responsive {wrong[0]} and {wrong[1]}, selective {wrong[2]} and {wrong[3]}")
    for source, found in errors.items():
        sizes = 1000 * np.abs(found)
        print(f"  {source} latency: median error {np.median(sizes):.1f} ms, most {sizes.max():.1f}")


def macaque_v1(figure_path=None):
    v1 = recordings.macaque_v1_lfp()
    voltages = se.Resample(500).fit_transform(v1.trials)
    steps = [se.MorletAmplitude(np.arange(35, 66, 10)), se.Crop((-0.5, 0.8)), se.BaselineDB()]
    gamma = make_pipeline(*steps).fit_transform(voltages).mean("freq", keep_attrs=True)
    gamma = gamma.assign_coords(wavelet_sd=steps[0].transform(voltages[:1]).wavelet_sd.max())
    results = {
        "Gamma response (dB)": se.stats.responsive(gamma, window=(0.25, 0.75)),
        "Explained by orientation": se.stats.selective(gamma, v1.orientation, window=(0.25, 0.75)),
        "Gamma onset (s)": se.stats.latency(gamma, kind="onset"),
        "Gamma peak (s)": se.stats.latency(gamma),
        "Evoked peak (s)": se.stats.latency(voltages, window=(0, 0.15), smoothing=0.002),
    }
    for name, result in results.items():
        values = result["latency" if "latency" in result else "effect"]
        quartiles = values.quantile([0.25, 0.5, 0.75]).values.round(3)
        print(f"{name:26} {int(result.significant.sum())} of {values.size}, quartiles {quartiles}")
    print(f"Smearing of gamma: {results['Gamma peak (s)'].smearing.max().item():.3f} s")
    if figure_path:
        figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
        for ax, (name, result) in zip(axes.flat, results.items(), strict=False):
            ElectrodeMapDisplay.from_values(result, ax=ax, label=name, names=False)
        axes[1, 2].plot(gamma.time, gamma.mean("trial").T, color="0.4", linewidth=0.4)
        axes[1, 2].set(xlabel="Time (s)", ylabel="35-65 Hz at each site (dB)")
        figure.savefig(figure_path)


if __name__ == "__main__":
    simulated()
    macaque_v1(*sys.argv[1:])
