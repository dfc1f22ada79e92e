"""The steps and functions that cost little more than a copy, beside MNE and xarray.

MNE gets the bare array where it can take one, and so neither reads nor writes labels.
"""

import mne
import numpy as np
import xarray as xr
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skecog as se

from ..harness import HEADSET, THESIS, Case, relative_error
from .signals import WINDOWS, Recording, cold, recordings


def baseline_of(r):
    return tuple(r.times[r.within(-0.5, -0.201)][[0, -1]])


def small_steps(r):
    baseline, epochs, positive = baseline_of(r), r.epochs(), abs(r.array) + 1
    if isinstance(r.X, mne.BaseEpochs):
        amplitude = r.X.copy().apply_function(lambda x: abs(x) + 1)
    else:
        amplitude = abs(r.X) + 1
    kept = r.times[r.within(0.001, 0.3)][[0, -1]]

    def rescale(x, mode):
        return mne.baseline.rescale(x, r.times, baseline, mode)

    def windows():
        ends = ((r.times[s.start], r.times[s.stop]) for s in (r.within(*w) for w in WINDOWS))
        parts = (epochs.get_data(tmin=a + 1e-9, tmax=b + 1e-9, copy=False) for a, b in ends)
        return np.stack([part.mean(-1) for part in parts], -1)

    for step, X, peer in [
        (se.BaselineDB(**r.timing), amplitude, lambda: 10 * rescale(positive, "logratio")),
        (se.BaselineZScore(baseline, **r.timing), r.X, lambda: rescale(r.array, "zscore")),
        (
            se.Crop((0.001, 0.3), **r.timing),
            r.X,
            lambda: epochs.copy().crop(*kept).get_data(copy=False),
        ),
        (se.WindowAverage(**r.timing), r.X, windows),
        (se.Flatten(), r.X, cold(mne.decoding.Vectorizer(), r.array)),
    ]:
        yield Case(type(step).__name__, r.name, cold(step, X), {"MNE": peer})


def intake(r):
    stimulus = np.arange(len(r.array)) % max(len(r.array) // 5, 1)
    labels = {"sfreq": r.sfreq, "tmin": r.tmin, "stimulus": stimulus}
    trials = se.as_trials(r.array, **labels).assign_coords(channel=np.arange(r.array.shape[1]))
    info = mne.create_info(r.array.shape[1], r.sfreq, "ecog")
    peer = {"MNE": lambda: mne.EpochsArray(r.array, info, tmin=r.tmin).get_data(copy=False)}
    yield Case("as_trials", r.name, lambda: se.as_trials(r.array, **labels), peer)
    peer = {"xarray groupby": lambda: trials.groupby("stimulus").mean()}
    yield Case("average_repeats", r.name, lambda: se.average_repeats(trials), peer)
    pair = {"A": trials, "B": trials[:, :-1]}
    yield Case(
        "stack_subjects",
        r.name,
        lambda: se.stack_subjects(pair),
        {"xarray concat": lambda: xr.concat(pair.values(), "trial", join="outer")},
        lambda ours, theirs: relative_error(ours.fillna(9), theirs.fillna(9)),
    )


def grid_search(r):
    """The peer's steps are bare functions, but Epochs reach them as scikit-learn splits those."""
    y, baseline, span = np.arange(len(r.array)) % 2, baseline_of(r), r.within(0.001, 0.3)

    def by_mne(x):
        if not isinstance(x, np.ndarray):
            parts = x if isinstance(x, list) else [x]
            x = np.concatenate([part.get_data(copy=False) for part in parts])
        return mne.baseline.rescale(x, r.times, baseline, "zscore")[..., span].reshape(len(x), -1)

    def search(steps, X):
        model = make_pipeline(*steps, RidgeClassifier())
        grid = {"ridgeclassifier__alpha": [10, 1e3]}
        return GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y).decision_function(X)

    ours = se.BaselineZScore(baseline, **r.timing), se.Crop((0.001, 0.3), **r.timing), se.Flatten()
    given = r.X if isinstance(r.X, mne.BaseEpochs) else r.array
    peer = {"MNE": lambda: search([FunctionTransformer(by_mne)], given)}
    name = "Z-score and crop in GridSearchCV"
    return Case(name, r.name, lambda: search(ours, r.X), peer, tolerance=1e-3)


def cases(quick):
    for r in recordings(quick):
        yield from small_steps(r)
        if isinstance(r.X, xr.DataArray):
            yield from intake(r)
    yield grid_search(Recording(THESIS, 100))
    if not quick:
        yield grid_search(Recording(HEADSET, 2000, "float64", "array"))
        yield grid_search(Recording(THESIS, 100, "float64", "Epochs"))
