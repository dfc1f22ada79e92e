"""The study on simulated and on real recordings: ``python -m benchmarks.study [PART ...]``."""

import sys
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se
from skecog.metrics import pearson_r

from . import recordings

NUMBERS = ["difference", "low", "high", "p_value"]


def planted() -> None:
    """Three simulated subjects, whose 22 Hz source is early and low, and whose theta is not."""
    grids = {"A": (4, 4), "B": (4, 5), "C": (5, 4)}
    data = se.datasets.make_visual_ecog(240, 4, grids=grids, sfreq=250, random_state=0)
    freqs, responses = np.array([4, 5, 6, 20, 22, 24.0]), {}
    for name, trials in data.trials.items():
        steps = se.NotchFilter(), se.BipolarReref(grid=grids[name]), se.MorletAmplitude(freqs, 5)
        chain = se.Batched(make_pipeline(*steps, se.BaselineDB(), se.WindowAverage()))
        responses[name] = chain.fit_transform(trials)
    bands = {"theta": (4, 6), "gamma": (20, 24), "20 Hz": (20, 20), "24 Hz": (24, 24)}
    features = se.CNNFeatures("vgg16", image_size=64)
    group = se.run_encoding_study(
        data.images, responses, features=features, bands=bands, random_state=0
    )
    for name, result in group.items():
        anodes = [site.split("-")[0] for site in result.r.channel.values]
        responsive = data.truth[name].responsive.sel(channel=anodes).values
        found = result.best_significant.sel(band=["theta", "gamma"]).values
        print(
            f"Subject {name}: theta and gamma find {found[:, responsive].sum(axis=1)} of "
            f"{responsive.sum()} responsive sites, and {found[:, ~responsive].sum(axis=1)} of "
            f"{(~responsive).sum()} silent ones"
        )
    # The two flanks of the 22 Hz source follow the same properties of the image at the same time.
    for pair, of in product([("theta", "gamma"), ("20 Hz", "24 Hz")], ["layer", "window"]):
        show_contrast(f"{pair}, {of}", group.contrast(*pair, of))


def show_contrast(title, found):
    def line(test):
        difference, low, high, p_value = (float(test[name]) for name in NUMBERS)
        return (
            f"{test.best_a.item()} against {test.best_b.item()}: {difference:+.2f} ({low:+.2f} to "
            f"{high:+.2f}), p = {p_value:.2g}"
        )

    print(f"{title}: {line(found)}")
    names = {f"subject_{name}": name for name in [*NUMBERS, "best_a", "best_b"]}
    for subject in found.subject.values:
        print(f"  {subject}: {line(found[list(names)].rename(names).sel(subject=subject))}")


def v1() -> None:
    """Real field potentials in two monkeys, in dB from the baseline. The two days are runs."""
    data = np.load(recordings.folder("macaque_v1_images") / "spectra_and_images.npz")
    bands, responses = {"8-28 Hz": (8, 28), "gamma": (32, 80)}, {}
    for monkey in ["alpaH", "kesariH"]:
        decibels = 10 * np.log10(data[f"{monkey}_power"] / data[f"{monkey}_baseline"])
        spectra = se.as_trials(decibels, freqs=data["freqs"], run=data["session"])
        responses[monkey] = se.BandAverage(bands).fit_transform(spectra)
    layers = ["conv1_2", "conv2_2", "conv3_3", "conv4_3", "conv5_3"]
    study = partial(se.run_encoding_study, data["images"], features=se.CNNFeatures("vgg16", layers))
    gamma = responses["alpaH"].isel(freq=[1])
    for name, options in [("cross-validated", {}), ("single split", {"split": (0.6, 0.2, 0.2)})]:
        results = [study(gamma, random_state=seed, **options) for seed in range(5)]
        found = [int(result.best_significant.sum()) for result in results]
        r = np.mean([result.best_r.median() for result in results])
        print(f"V1 alpaH gamma, {name}: {found} of 82 sites, median r {r:.2f}")
    group = study(responses, random_state=0)
    show_contrast("V1, best layer of 8-28 Hz and of gamma", group.contrast(*bands))
    for monkey, result in group.items():
        profile = result.r_at_best(by_band=True).mean("channel").to_pandas().round(2)
        print(monkey, result.best_significant.sum("channel").values, profile, sep="\n")


def adam(X, Y, train, valid, test, from_zero):
    """Test r of the thesis's procedure. Each unit stops by itself, and keeps its best epoch."""
    X, Y = (
        torch.tensor(StandardScaler().fit(values[train]).transform(values), dtype=torch.float32)
        for values in (X, Y)
    )
    torch.manual_seed(0)
    model = torch.nn.Linear(X.shape[1], Y.shape[1])
    if from_zero:
        torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=1e-6)
    least, waited = torch.full((Y.shape[1],), torch.inf), torch.zeros(Y.shape[1])
    predicted = torch.zeros_like(Y[test])
    for _ in range(100):
        for batch in torch.tensor(train)[torch.randperm(len(train))].split(128):
            optimizer.zero_grad()
            ((model(X[batch]) - Y[batch]) ** 2).mean(dim=0).sum().backward()
            optimizer.step()
        with torch.no_grad():
            error = ((model(X[valid]) - Y[valid]) ** 2).mean(dim=0)
            better = (error < least) & (waited < 10)
            least[better], predicted[:, better] = error[better], model(X[test])[:, better]
            waited = torch.where(better, 0, waited + 1)
    return pearson_r(Y[test].numpy(), predicted.numpy())


def v4() -> None:
    data = recordings.macaque_v4("201025")
    place = np.arange(len(data.images)) % 6
    split = [np.flatnonzero(mask) for mask in (place < 4, place == 4, place == 5)]
    study = partial(se.run_encoding_study, data.images, data.responses, reject_outliers=False)
    result = study(split=split, random_state=0)
    network = se.CNNFeatures("vgg16")
    X, Y = network.fit_transform(data.images), data.responses.values
    table = pd.DataFrame({"ridge": result.r.median("channel").to_series()})
    for name, from_zero in [("Adam", False), ("Adam from zero", True)]:
        scores = [adam(X[:, part], Y, *split, from_zero) for part in network.layer_slices_.values()]
        table[name] = np.median(scores, axis=1)
    table.loc["mean"] = table.mean()
    print(f"V4 201025, median test r of {Y.shape[1]} units\n{table.round(3)}")
    print(f"  at each unit's best layer: {float(result.best_r.median()):.3f}")
    print(f"  significant units: {int(result.best_significant.sum())}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["planted", "v1", "v4"]:
        {"planted": planted, "v1": v1, "v4": v4}[part]()
