"""Error rates and power: ``python -m benchmarks.study_calibration [N_SETS] [DESIGN ...]``.

Every design has three models (a, b and c) and 6 correlated sites x 8 frequencies x 2 windows. A
null data set is the design's noise alone. In a data set with effects, theta follows a and b
equally, alpha follows a weakly, beta follows c, and gamma follows a strongly.
"""

import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy import signal, stats

import skecog as se

from . import recordings

LEVEL, N_PERMUTATIONS = 0.05, 199
FREQS, SHAPE = [5.0, 6, 9, 11, 15, 25, 40, 60], (6, 8, 2)
WIDTHS = {"a": 8, "b": 8, "c": 40}
BETWEEN_IMAGES = 0.7  # the planted signal's size, where the noise of an image's mean has size 1


def noise(rng, n):
    """Sites share half of their noise."""
    return (rng.normal(size=(n, *SHAPE)) + rng.normal(size=(n, 1, *SHAPE[1:]))) / 2**0.5


def drifting(rng, n):
    drift = signal.lfilter([(1 - 0.98**2) ** 0.5], [1, -0.98], noise(rng, n + 200), axis=0)[200:]
    return 0.3**0.5 * drift + 0.7**0.5 * noise(rng, n)


def normal(rng, n):
    return {name: rng.normal(size=(n, width)) for name, width in WIDTHS.items()}


def in_classes(rng, n, size):
    return {
        k: v[np.arange(n) // size] + rng.normal(size=v.shape) for k, v in normal(rng, n).items()
    }


def plain(rng):
    """100 images, with skewed noise."""
    return np.exp(0.7 * noise(rng, 100)), normal(rng, 100), {}


def few_images(rng):
    return noise(rng, 30), normal(rng, 30), {}


def classes_in_blocks(rng):
    """Six classes in blocks of 20, three runs, and drift."""
    order = np.concatenate(
        [20 * c + rng.permutation(20) for _ in "abc" for c in rng.permutation(6)]
    )
    t = np.arange(360)
    labels = {"stimulus": order, "run": t // 120, "onset": 1.5 * (t % 120)}
    return drifting(rng, 360), in_classes(rng, 120, 20), labels


def classes_in_runs(rng):
    """Each of six runs shows one class, and has an offset of its own."""
    t = np.arange(120)
    values = drifting(rng, 120) + noise(rng, 6)[t // 20]
    return values, in_classes(rng, 120, 20), {"run": t // 20, "onset": 1.5 * (t % 20)}


def unequal_repeats(rng):
    """One kind of image is shown once, and the rest four times."""
    rare = np.arange(100) < 15
    stimulus = np.repeat(np.arange(100), np.where(rare, 1, 4))
    features = {name: X + 2 * rare[:, None] for name, X in normal(rng, 100).items()}
    return noise(rng, len(stimulus)), features, {"stimulus": stimulus}


def uneven_noise(rng):
    """The noise grows with the features."""
    common = rng.normal(size=(100, 1))
    features = {name: np.maximum(X + common, 0) ** 2 for name, X in normal(rng, 100).items()}
    size = 0.2 + features["c"].mean(axis=1)
    return noise(rng, 100) * size[:, None, None, None], features, {}


def near_copies(rng):
    """Each image is there twice under two ids, slightly changed, with a response of its own."""
    twice = np.arange(160) // 2
    features = {
        k: X[twice] + 0.02 * rng.normal(size=X[twice].shape) for k, X in normal(rng, 80).items()
    }
    return noise(rng, 80)[twice] + noise(rng, 160), features, {"stimulus": np.arange(160)}


def artefact(rng):
    """One trial is 100 times too large."""
    values = noise(rng, 100)
    values[rng.integers(100)] *= 100
    return values, normal(rng, 100), {}


@cache
def eeg_power():
    """Log power of the EEG before each stimulus, in 8 bands and 2 windows."""
    with warnings.catch_warnings(action="ignore"):  # about the first trial of each run
        trials = recordings.eeg_n170(tmin=-0.5, tmax=0.0)
    halves = trials.values[..., :128].reshape(len(trials), -1, 2, 64)
    power = np.log(np.abs(np.fft.rfft(signal.detrend(halves) * np.hanning(64))) ** 2)[..., 1:9]
    values = power.transpose(0, 1, 3, 2)
    values = np.concatenate([values, (values[:, :2] + values[:, 2:4]) / 2], axis=1)
    return values, trials["run"].values, trials["onset"].values


def real_eeg(rng):
    """A stretch of real noise, with its runs and onsets, under classes in blocks of 20."""
    values, run, onset = eeg_power()
    rows = rng.integers(len(values) - 120) + np.arange(120)
    return values[rows], in_classes(rng, 120, 20), {"run": run[rows], "onset": onset[rows]}


DESIGNS = {
    design.__name__: design
    for design in [
        *(plain, few_images, classes_in_blocks, classes_in_runs, unequal_repeats),
        *(uneven_noise, near_copies, artefact, real_eeg),
    ]
}


def make_trials(rng, values, features, labels, effects):
    ids = labels.get("stimulus", np.arange(len(values)))
    if effects:
        weights = rng.normal(size=(8, SHAPE[0]))
        a, b, c = (X[:, :8] @ weights for X in features.values())
        a, b, c = ((s - s.mean(axis=0)) / s.std(axis=0) for s in (a, b, c))
        by_band = np.stack([(a + b) / 2**0.5, 0.7 * a, 1.5 * c, 1.5 * a], axis=-1)
        size = values.clip(*np.quantile(values, [0.01, 0.99])).std()
        size *= BETWEEN_IMAGES * (len(a) / len(ids)) ** 0.5
        values = values + size * np.repeat(by_band, 2, axis=-1)[ids, ..., None]
    coords = {name: ("trial", label) for name, label in labels.items()}
    coords |= {"freq": FREQS, "window": [0.1, 0.2]}
    return xr.DataArray(values, coords, ["trial", "channel", "freq", "window"])


def study(responses, features, seed, **options):
    options |= {"n_permutations": N_PERMUTATIONS, "n_bootstrap": 1, "random_state": seed}
    return se.run_encoding_study(None, responses, features=features, verbose=False, **options)


def one_data_set(design, seed, effects, variants):
    """Which tests reject, as (test, "error" or "power") pairs."""
    rng = np.random.default_rng([seed, effects])
    values, features, labels = design(rng)
    trials = make_trials(rng, values, features, labels, effects)
    result = study(trials, features, seed)
    own = result.uncorrected_p_value.values
    p_values = {
        "max": result.p_value.values,
        "fdr": stats.false_discovery_control(own.ravel()).reshape(own.shape),
    }
    if variants:
        p_values["cluster"] = study(trials, features, seed, correction="cluster").p_value.values
        p_values["split"] = study(trials, features, seed, split=(0.6, 0.2, 0.2)).p_value.values
    if not effects:
        found = {(name, "error"): p.min() for name, p in p_values.items()}
        found["compare, no effect", "error"] = result.compare("a", "c").p_value.values[0]
        return found
    found = {(name, "power"): p[0, :, 2:4].min() for name, p in p_values.items()}  # alpha
    found["compare", "error"], *_, found["compare", "power"] = result.compare(
        "a", "b"
    ).p_value.values
    found["contrast", "error"] = float(result.contrast("alpha", "gamma").p_value)
    if variants:
        found["contrast", "power"] = float(result.contrast("beta", "gamma").p_value)
    return found


def group(seed):
    """Three subjects see the same images, and share a response to each that no model explains."""
    rng = np.random.default_rng(seed)
    features, shared = normal(rng, 80), noise(rng, 80)
    subjects = {
        name: make_trials(rng, (shared + noise(rng, 80)) / 2**0.5, features, {}, True)
        for name in "ABC"
    }
    result, found = study(subjects, features, seed), {}
    found["compare", "error"], *_, found["compare", "power"] = result.compare(
        "a", "b"
    ).p_value.values
    found["contrast", "error"] = float(result.contrast("alpha", "gamma").p_value)
    found["contrast", "power"] = float(result.contrast("beta", "gamma").p_value)
    return found


def show(name, p_values):
    table, cells = pd.DataFrame(p_values), []
    for test in dict.fromkeys(test for test, _ in table):
        errors = table[test, "error"].dropna() <= LEVEL
        cells.append(f"{test} {errors.mean():.1%}")
        if stats.binomtest(errors.sum(), len(errors), LEVEL, "greater").pvalue < 0.01:
            cells[-1] += " TOO HIGH"
        if (test, "power") in table:
            cells[-1] += f" (power {(table[test, 'power'].dropna() <= LEVEL).mean():.0%})"
    print(f"{name:18}", "; ".join(cells), flush=True)


def main(n_sets="400", *names):
    seeds = range(int(n_sets))
    for name in names or [*DESIGNS, "group"]:
        if name == "group":
            show(name, [group(seed) for seed in seeds])
            continue
        nulls = [one_data_set(DESIGNS[name], seed, False, True) for seed in seeds]
        # The power of the variants is taken from an eighth of the data sets.
        effects = [one_data_set(DESIGNS[name], seed, True, seed % 8 == 0) for seed in seeds]
        show(name, nulls + effects)


if __name__ == "__main__":
    main(*sys.argv[1:])
