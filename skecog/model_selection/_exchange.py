"""Which trials may trade places under the null hypothesis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ._design import (
    cross,
    encode,
    find_classes,
    find_codes,
    find_subjects,
    first_trials,
    is_constant,
    link,
    lone_classes,
    membership,
    n_rows,
)
from ._repeats import row_codes

_SMALLEST_STRATUM = 8  # stimuli; below this, neighbouring repeat counts are pooled


@dataclass(frozen=True)
class Exchange:
    """Units of trials, each of which may trade with the other units of its stratum."""

    units: np.ndarray  # per trial
    strata: np.ndarray  # per unit
    moves_X: bool  # images or features move, and the responses in y stay

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """For each trial, the row that it takes its label (or its image) from."""
        donors = np.empty(len(self.strata), dtype=int)
        shuffled = np.lexsort([rng.random(len(donors)), self.strata])
        donors[np.argsort(self.strata, kind="stable")] = shuffled
        # The k-th repeat takes the donor's k-th, going round again if the donor has fewer.
        sizes = np.bincount(self.units)
        starts, order = np.cumsum(sizes) - sizes, np.argsort(self.units, kind="stable")
        repeat = np.argsort(order) - starts[self.units]
        donor = donors[self.units]
        return order[starts[donor] + repeat % sizes[donor]]


def plan_exchange(
    X: Any, y: Any, groups: Any, blocks: Any, by_run: bool, match_repeats: bool
) -> Exchange:
    """Work out what to permute. With `by_run`, `groups` are runs, and otherwise stimuli."""
    n = n_rows(X)
    within = subjects = find_subjects(X, y)
    units = find_codes("stimulus", X, y, None if by_run else groups)
    runs = find_codes("run", X, y, groups if by_run else None)
    targets = _target_codes(y, n)
    if blocks is not None:
        runs = encode(blocks, n, "blocks")
    if runs is not None:
        runs = cross(subjects, runs)
        if is_constant(targets, runs):  # a block design: labels were given to whole runs
            units = _blocks_as_units(runs, units, targets)
        elif blocks is not None or units is None or is_constant(runs, units):
            within, units = runs, np.arange(n) if units is None else units
    if units is None:
        raise ValueError(
            "No stimulus ids were found, so it is not known what to permute. Pass groups=, or "
            "label the trials with as_trials(..., stimulus=ids). Where labels were given to "
            "blocks of trials, pass each trial's block as blocks=."
        )

    strata, sizes = membership(units, within), np.bincount(units)
    moves_y = is_constant(targets, units)
    shown = None if moves_y else row_codes(X)
    moves_X = shown is not None and is_constant(shown, units)
    if not (moves_y or moves_X):
        strata = cross(strata, sizes)  # all repeats differ, so they trade one for one
    elif match_repeats:
        strata = cross(strata, _pool_counts(sizes, strata))
    _check_something_moves(shown if moves_X and shown is not None else targets, units, strata)
    if moves_y and (classes := find_classes(y, n)) is not None and sizes.max() > 1:
        _check_not_a_renaming(np.ravel(y), classes, units)
    return Exchange(units, strata, moves_X)


def _target_codes(y: Any, n: int) -> np.ndarray:
    codes = row_codes(y)
    return encode(np.ravel(y), n, "y") if codes is None else codes


def _blocks_as_units(
    runs: np.ndarray, stimuli: np.ndarray | None, targets: np.ndarray
) -> np.ndarray:
    """Runs, joined where they share stimuli unless that makes each class a single unit."""
    if stimuli is None:
        return runs
    joined = link(runs, stimuli)
    usable = is_constant(targets, joined) and not lone_classes(targets, joined).all()
    return joined if usable else runs


def _pool_counts(sizes: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Bins of like repeat counts within each stratum, each large enough to permute."""
    bins = np.zeros(len(sizes), dtype=int)
    for members in pd.DataFrame({"stratum": strata}).groupby("stratum").indices.values():
        filled, left = 0, len(members)
        for size, count in zip(*np.unique(sizes[members], return_counts=True), strict=True):
            filled, left = filled + count, left - count
            if min(filled, left) >= _SMALLEST_STRATUM:
                bins[members[sizes[members] > size]] += 1
                filled = 0
    return bins


def _check_something_moves(codes: np.ndarray, units: np.ndarray, strata: np.ndarray) -> None:
    alone = np.bincount(strata).max() == 1
    if alone or (is_constant(codes, units) and is_constant(codes[first_trials(units)], strata)):
        raise ValueError(
            "No permutation would change y: the stimuli that share their subjects, blocks and "
            "number of repeats all have the same label. Pass coarser blocks=. If classes differ "
            'in their repeats, pass match_repeats=False with scoring="balanced_accuracy".'
        )


def _check_not_a_renaming(labels: np.ndarray, classes: np.ndarray, units: np.ndarray) -> None:
    if labels.dtype.kind != "f" and lone_classes(classes, units).all():
        raise ValueError(
            "Each class is a single stimulus or block, so permuting them would only rename the "
            "classes. To permute single trials, use scikit-learn's permutation_test_score with "
            "cv=RunKFold()."
        )
