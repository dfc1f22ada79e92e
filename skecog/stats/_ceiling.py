"""The highest correlation that the noise in the responses allows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg

from .._arrays import group_means, group_sums
from ..trials import Trials, TrialsLike, find_absent, read_trials, subject_rows

_BLOCK_VALUES = 2**23
_MOST_COSINES = 300  # that describe drift, over all runs


def noise_ceiling(responses: TrialsLike, stimulus: ArrayLike | None = None) -> Any:
    """The r that a perfect model would reach with the repeat-averaged responses.

    ``ceiling = sqrt(signal / (signal + noise * mean(1 / n)))``, where ``signal`` is the variance
    between stimuli, ``noise`` that between repeats, and ``n`` each stimulus's number of repeats.
    Counts may differ, and absent channels are skipped. Offsets between runs count as neither
    signal nor noise, so this is the ceiling for responses less each run's mean.

    Parameters
    ----------
    responses : array, DataArray or mne.Epochs of shape (trial, channel, ...)
        One subject's single trials. Their ``run`` and ``onset`` are used if they have them.
    stimulus : array of shape (trial,), optional
        Each trial's stimulus id. By default, the ``stimulus`` coordinate.

    Returns
    -------
    array or DataArray of shape (channel, ...)
        In 0..1; 0 where the means vary no more than noise would. NaN for a channel that is never
        present in two repeats, and where each run holds a single stimulus.

    Notes
    -----
    Each run's mean is regressed out. If repeats came back to back, or at like places in each run,
    they share the recording's drift, which would pass for signal, and slow cosines of time are
    regressed out too. Two sums of squares of the residuals, between and within stimuli, are then
    set equal to their expected values, which are linear in the two variances [1]_. Those allow for
    the share of each variance that the regression took away. Every stimulus has the weight that it
    has in r, so noise may differ between stimuli. With equal counts and one run, the ceiling is
    ``sqrt(1 - 1 / F)`` for the F of a one-way analysis of variance [2]_.

    References
    ----------
    .. [1] Henderson (1953). Estimation of variance and covariance components.
    .. [2] Schoppe, Harper, Willmore, King and Schnupp (2016). Measuring the performance of neural
       models.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> stimulus = np.repeat(np.arange(2000), 3)
    >>> responses = rng.normal(size=(2000, 1))[stimulus] + rng.normal(size=(6000, 1))
    >>> noise_ceiling(responses, stimulus).round(1)  # sqrt(1 / (1 + 1 / 3))
    array([0.9])
    """
    trials = read_trials(responses, name="responses")
    if len(subject_rows(trials.get("subject"), len(trials))) > 1:
        raise ValueError(
            "responses stacks subjects, whose electrodes differ. Pass one at a time, as in one "
            "study for each subject."
        )
    if (ids := trials.stimulus_ids(stimulus)) is None:
        raise ValueError(
            f"A noise ceiling needs a stimulus id for each of the {len(trials)} trials. Pass "
            "stimulus=..., or label the data with as_trials(..., stimulus=...)."
        )
    stimuli = pd.factorize(ids)[0]
    if not 0 < stimuli.max() < len(stimuli) - 1:
        raise ValueError(
            "A noise ceiling needs several stimuli, and repeats. Pass single trials, not averages."
        )
    layout, nuisance = trials.layout, _nuisance(trials, stimuli)
    ceiling, complete = np.empty(layout.shape), _Moments(stimuli, nuisance)
    step = max(_BLOCK_VALUES * layout.shape[0] // trials.values.size, 1)
    for start in range(0, layout.shape[0], step):
        part = slice(start, start + step)
        values = np.asarray(trials.values[:, part], dtype=trials.dtype)
        absent = find_absent(values, layout.take(layout.dims[0], part), name="responses")
        absent = np.broadcast_to(absent, values.shape[:2])
        patterns = pd.factorize(np.array([gaps.tobytes() for gaps in absent.T], dtype=object))[0]
        for pattern in range(patterns.max() + 1):
            same = np.flatnonzero(patterns == pattern)
            own, moments, rows = values.take(same, axis=1), complete, ~absent[:, same[0]]
            if len(np.unique(stimuli[rows])) == rows.sum():
                ceiling[start + same] = np.nan
                continue
            if not rows.all():
                own, moments = own[rows], _Moments(pd.factorize(stimuli[rows])[0], nuisance[rows])
            found = moments.ceiling(own.reshape(len(own), -1))
            ceiling[start + same] = found.reshape(own.shape[1:])
    return layout.wrap(ceiling[None], {})[0]


def _nuisance(trials: Trials, stimuli: np.ndarray) -> np.ndarray:
    """Regressors (trial, regressor) for the runs' offsets, and for drift that repeats share."""
    n, runs, onsets = len(stimuli), trials.get("run"), trials.get("onset")
    runs = pd.factorize(np.broadcast_to(0 if runs is None else runs, n), use_na_sentinel=False)[0]
    offsets = np.eye(runs.max() + 1)[runs]
    if onsets is None:
        return offsets
    by_run = pd.Series(np.broadcast_to(onsets, n)).groupby(runs)
    place = ((by_run.rank(method="first", na_option="top") - 0.5) / by_run.transform("size")).values
    scatter = np.square(place - group_means(place, stimuli)[stimuli]).sum() / (
        n - stimuli.max() - 1
    )
    if scatter > place.var() / 2:
        return offsets
    columns = [offsets]
    for rows in offsets.T.astype(bool):
        n_cosines = min(len(np.unique(stimuli[rows])) // 2, _MOST_COSINES * rows.sum() // n)
        columns.append(rows[:, None] * np.cos(np.pi * np.outer(place, 1 + np.arange(n_cosines))))
    return np.hstack(columns)


class _Moments:
    """The two sums of squares of `noise_ceiling`, and what each variance adds to them.

    With ``Z`` the indicators of the stimuli and ``Q`` an orthonormal basis of the regressors, the
    stimulus sums of the residuals are ``M @ signal + Z.T @ (I - Q @ Q.T) @ noise``, where
    ``M = diag(counts) - G @ G.T`` and ``G = Z.T @ Q``. The expected values are traces of these,
    written out so that no matrix of stimuli by stimuli is formed.
    """

    def __init__(self, stimuli: np.ndarray, nuisance: np.ndarray) -> None:
        self.stimuli, self.basis = stimuli, linalg.orth(nuisance)
        self.counts = counts = np.bincount(stimuli)
        self.weights = (counts > 1) / (counts * (counts - 1)).clip(min=1)  # of the sums within
        sums = group_sums(self.basis, stimuli)
        overlap, removed = sums.T @ sums, np.square(sums).sum(axis=1)
        squared = counts**2 - 2 * counts * removed + ((sums @ overlap) * sums).sum(axis=1)
        within = self.basis - (sums / counts[:, None])[stimuli]
        leaked = (within.T * self.weights[stimuli]) @ within
        self.expected = np.array(
            [  # the columns are signal and noise; the rows, between and within
                [(squared / counts**2).sum(), ((counts - removed) / counts**2).sum()],
                [(leaked * overlap).sum(), self.weights @ (counts - 1) - np.trace(leaked)],
            ]
        )

    def ceiling(self, values: np.ndarray) -> np.ndarray:
        """The ceiling of each column of `values`, which is overwritten."""
        if np.linalg.det(self.expected) < 1e-6:
            return np.full(values.shape[1], np.nan)
        values -= values[0].copy()  # an offset would cost digits, and a constant becomes exactly 0
        total = np.einsum("ij,ij->j", values, values)
        basis = self.basis.astype(values.dtype)
        values -= basis @ (basis.T @ values)
        squares = np.square(group_means(values, self.stimuli))
        weights = self.weights.astype(values.dtype)
        within = weights[self.stimuli] @ np.square(values) - (weights * self.counts) @ squares
        signal, noise = np.linalg.solve(self.expected, [squares.sum(axis=0), within.clip(min=0)])
        found = signal > 1e-10 * total / len(values)  # more than rounding leaves of the offsets
        variance = signal + noise.clip(min=0) * np.mean(1 / self.counts)
        return np.sqrt(np.divide(signal, variance, out=np.zeros_like(signal), where=found))
