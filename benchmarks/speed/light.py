"""The steps and functions that cost little more than a copy, beside MNE and xarray.

MNE gets the bare array where it can take one, and so neither reads nor writes labels.
"""

import mne
import numpy as np
import xarray as xr

import skecog as se

from ..harness import THESIS, Case, relative_error
from .signals import WINDOWS, Recording, cold


def small_steps(r):
    baseline, epochs = tuple(r.times[r.within(-0.5, -0.201)][[0, -1]]), r.epochs()
    kept, amplitude = r.times[r.within(0.001, 0.3)][[0, -1]], abs(r.X) + 1

    def rescale(x, mode):
        return mne.baseline.rescale(np.asarray(x), r.times, baseline, mode)

    def crop():
        return epochs.copy().crop(*kept).get_data(copy=False)

    def windows():
        ends = ((r.times[s.start], r.times[s.stop]) for s in (r.within(*w) for w in WINDOWS))
        parts = (epochs.get_data(tmin=a + 1e-9, tmax=b + 1e-9, copy=False) for a, b in ends)
        return np.stack([part.mean(-1) for part in parts], -1)

    decibels = se.BaselineDB(mode="trial", **r.timing)
    for step, X, peer in [
        (decibels, amplitude, lambda: 10 * rescale(amplitude, "logratio")),
        (se.BaselineZScore(baseline, **r.timing), r.X, lambda: rescale(r.array, "zscore")),
        (se.Crop((0.001, 0.3), **r.timing), r.X, crop),
        (se.WindowAverage(**r.timing), r.X, windows),
        (se.Flatten(), r.X, cold(mne.decoding.Vectorizer(), r.array)),
    ]:
        yield Case(type(step).__name__, r.name, cold(step, X), {"MNE": peer})


def averaging_and_stacking(r):
    stimulus, channels = np.arange(len(r.array)) % (len(r.array) // 5), np.arange(r.array.shape[1])
    trials = se.as_trials(r.X, stimulus=stimulus, channels=channels)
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


def cases(quick):
    r = Recording(THESIS, 100 if quick else 200)
    yield from small_steps(r)
    yield from averaging_and_stacking(r)
