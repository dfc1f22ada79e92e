"""Decoding over time, beside MNE's sliding estimators with a shrinkage discriminant."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from mne.decoding import GeneralizingEstimator, SlidingEstimator, cross_val_multiscore
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold

import skecog as se

from ..harness import Case

FOLDS = StratifiedKFold(5)


def simulate(n_trials: int, n_channels: int, n_times: int) -> tuple[np.ndarray, np.ndarray]:
    """Noise that neighbouring channels share, and a pattern that changes slowly over time."""
    rng, y = np.random.default_rng(0), np.arange(n_trials) % 2
    X = rng.normal(size=(n_trials, n_channels, n_times))
    X[:, 1:] += 0.7 * X[:, :-1]
    pattern = rng.normal(size=(n_channels, n_times)).cumsum(axis=1) / np.sqrt(n_channels * n_times)
    X[y == 1] += 1.5 * pattern
    return X, y


def with_mne(X: np.ndarray, y: np.ndarray, generalize: bool, n_jobs: int) -> np.ndarray:
    kind = GeneralizingEstimator if generalize else SlidingEstimator
    model = kind(LinearDiscriminantAnalysis("lsqr", "auto"), verbose=False)
    return cross_val_multiscore(model, X, y, cv=FOLDS, n_jobs=n_jobs, verbose=False).mean(axis=0)


def accuracy_lost(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(theirs.mean() - ours.mean())


def cases(quick: bool) -> Iterator[Case]:
    for shape in [(100, 16, 30)] if quick else [(100, 16, 30), (500, 80, 90)]:
        X, y = simulate(*shape)
        for name, generalize in [("decoding over time", False), ("temporal generalisation", True)]:
            ours = partial(se.time_resolved_scores, X, y, cv=FOLDS, generalize=generalize)
            yield Case(
                name,
                "{} trials x {} ch x {} times".format(*shape),
                lambda ours=ours: ours()["score"].values,
                {f"MNE, n_jobs={n}": partial(with_mne, X, y, generalize, n) for n in (1, -1)},
                accuracy_lost,
                tolerance=0.002,
                target=8,
            )
    if not quick:
        scores = partial(se.time_resolved_scores, cv=FOLDS)
        yield Case(
            "1,000 permutations", "500 x 80 x 90", partial(scores, X, y, n_permutations=1000)
        )
        large = partial(scores, *simulate(5000, 80, 90), generalize=True)
        yield Case("temporal generalisation", "5000 trials x 80 ch x 90 times", large)
