"""Folds that keep trials close in time on one side."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._parameters import count
from ..trials import unwrap
from ._design import find_codes, find_coord, find_subjects
from ._folds import Folds


class RunKFold(Folds):
    """K folds of whole runs, or else of contiguous stretches with a gap between them.

    Slow drift makes neighbouring trials alike, and shuffled folds let a model use that.
    Each subject is divided separately, so every fold tests every subject. Runs come from
    `groups`, or from the ``run`` coordinate of `X` or `y`. A subject with no runs, or with one,
    is cut into stretches in the order of ``onset``, or else of the rows.

    Repeats of a stimulus may fall on both sides: the score is for new trials of known stimuli.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds. With as many folds as runs, one run is left out at a time.
    gap : int, default=5
        Trials on each side of a test stretch that are not trained on. Whole runs need none.

    See Also
    --------
    StimulusKFold : For a score on unseen stimuli.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog import RunKFold
    >>> for train, test in RunKFold(3, gap=1).split(np.zeros((9, 1))):
    ...     print(train, test)
    [4 5 6 7 8] [0 1 2]
    [0 1 7 8] [3 4 5]
    [0 1 2 3 4] [6 7 8]
    """

    def __init__(self, n_splits: int = 5, *, gap: int = 5) -> None:
        super().__init__(n_splits)
        count("gap", gap, 0)
        self.gap = gap

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and test trials of each fold.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (n_trials, ...)
            Trials, images or features.
        y : array-like or DataArray of shape (n_trials, ...), optional
            Targets; only their coordinates are read.
        groups : array-like of shape (n_trials,), optional
            Run ids, in place of the ``run`` coordinate.

        Yields
        ------
        train, test : ndarray of int
            Indices of trials.
        """
        X, y = unwrap(X), unwrap(y)
        subjects, runs = find_subjects(X, y), find_codes("run", X, y, groups)
        onsets = find_coord("onset", X, y)
        tested_in = np.empty(len(subjects), dtype=int)
        train = np.ones((self.n_splits, len(subjects)), dtype=bool)
        for subject in range(subjects.max() + 1):
            rows = np.flatnonzero(subjects == subject)
            if runs is not None and np.ptp(runs[rows]):
                tested_in[rows] = self._whole_runs(runs[rows])
                continue
            if onsets is not None:
                rows = rows[np.argsort(onsets[rows], kind="stable")]
            tested_in[rows] = folds = self._stretches(len(rows))
            for fold, (start, stop) in enumerate(pairwise([0, *np.cumsum(np.bincount(folds))])):
                train[fold, rows[max(start - self.gap, 0) : stop + self.gap]] = False
        test = tested_in == np.arange(self.n_splits)[:, None]
        train &= ~test
        if not train.any(axis=1).all():
            raise ValueError(
                f"gap={self.gap} leaves none of the {len(subjects)} trials to train on. Lower it."
            )
        for fold in range(self.n_splits):
            yield np.flatnonzero(train[fold]), np.flatnonzero(test[fold])

    def _whole_runs(self, runs: np.ndarray) -> np.ndarray:
        seen = np.cumsum(np.bincount(runs) > 0)  # of this subject's runs, up to each code
        if (n_runs := seen[-1]) < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits}, but a subject has only {n_runs} runs. "
                f"Pass n_splits={n_runs}."
            )
        # Neighbouring runs share a fold, since drift carries over from one to the next.
        return self._stretches(n_runs)[seen - 1][runs]

    def _stretches(self, n: int) -> np.ndarray:
        if n < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits}, but a subject has only {n} trials. Lower n_splits."
            )
        return np.arange(n) * self.n_splits // n
