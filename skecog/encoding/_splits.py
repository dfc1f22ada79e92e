"""The inner folds that ridge makes for itself."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ._design import Design

Folds = Sequence[tuple[np.ndarray, np.ndarray]]

N_FOLDS = 5


def group_folds(groups: np.ndarray, n_folds: int) -> Folds:
    """scikit-learn's ``GroupKFold`` on codes from 0, without its loop over the groups.

    From the largest down, each group joins the fold that has the fewest samples.
    """
    sizes = np.bincount(groups)
    fold_of, loads = np.empty(len(sizes), int), np.zeros(n_folds, int)
    for size in np.flatnonzero(np.bincount(sizes))[::-1]:
        alike = np.flatnonzero(sizes == size)[::-1]
        n_turns = min(np.ptp(loads) // size + len(alike) // n_folds + 2, len(alike))
        coming = loads[:, None] + size * np.arange(n_turns)  # each fold's load before each turn
        fold_of[alike] = np.argsort(coming, axis=None, kind="stable")[: len(alike)] // n_turns
        loads += size * np.bincount(fold_of[alike], minlength=n_folds)
    folds = fold_of[groups]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def run_folds(runs: np.ndarray, stimuli: np.ndarray, n_folds: int) -> Folds | None:
    """Folds of whole runs, tested on stimuli that training lacks, if there are enough of those."""
    codes, names = pd.factorize(runs, sort=True, use_na_sentinel=False)
    if min(n_folds, len(names)) < 2:
        return None
    shown, folds = np.bincount(stimuli), []
    for train, test in group_folds(codes, min(n_folds, len(names))):
        only_here = np.bincount(stimuli[test], minlength=len(shown)) == shown
        folds.append((train, test[only_here[stimuli[test]]]))
    enough = 2 * sum(len(test) for _, test in folds) >= len(runs)
    return [fold for fold in folds if len(fold[1])] if enough else None


def suit_groups(cv: str | Folds | None, design: Design) -> str | Folds | None:
    """Folds of whole groups, where leaving out one row would leave the rest of its group in."""
    if design.splits_groups and (cv is None or isinstance(cv, str)) and design.n_groups > 1:
        return group_folds(design.groups, min(N_FOLDS, design.n_groups))
    return cv
