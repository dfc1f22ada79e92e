"""Which trials may trade places under a null hypothesis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.signal import lfilter
from scipy.sparse import coo_array
from sklearn.cluster import ward_tree

from ..trials import unwrap
from ._labels import (
    cross,
    encode,
    find_classes,
    find_coord,
    find_runs,
    find_subjects,
    first_trials,
    is_constant,
    link,
    lone_classes,
    membership,
    n_rows,
    ranks_within,
)
from ._repeats import content_groups, find_copies, sketch

_SMALLEST_STRATUM = 8  # units; rarer repeat counts and sets of runs are pooled
_DEPENDENT, _RESOLVED = 3.0, 2.0  # z-scores of serial dependence that start and end refinement


@dataclass(frozen=True)
class Exchangeability:
    """The permutations that are valid for an experiment's design.

    Trials move in *units*, and a unit trades places only with others of its *stratum*. Every
    permutation test in skecog draws from this description, which `from_trials` makes from the
    design alone, without looking at the responses.

    Parameters
    ----------
    units : ndarray of int of shape (n_trials,)
        Each trial's unit, from 0: a stimulus with its repeats and near copies, or a block.
    strata : ndarray of int of shape (n_units,)
        Each unit's stratum, from 0.
    notes : tuple of str
        What the design confounds, and a test therefore does not claim.

    Notes
    -----
    A permutation is valid if the experiment might as well have been run that way [1]_. Stimuli
    therefore trade only with those that the same subjects saw, in the same runs, about equally
    often. If stimuli were scattered over the runs, so that few share all of theirs, those few are
    pooled.

    Recordings drift, so trials that are close in time have like responses. That is harmless if the
    order of the stimuli was random, but mimics an effect if like stimuli were shown together. The
    sequence of labels or features is therefore compared with its own permutations. If neighbours
    are more alike than those explain (by three standard deviations), then:

    - Class labels that come in stretches are permuted by whole blocks.
    - For features, the strata are divided by Ward's clustering [2]_ of stimuli that were shown
      next to each other, until the order within the strata looks random. Differences between the
      strata are then confounded with time, and are not tested.

    Time is read from the ``onset`` coordinate, never from the order of the rows.

    References
    ----------
    .. [1] Winkler, Webster, Vidaurre, Nichols and Smith (2015). Multi-level block permutation.
    .. [2] Ward (1963). Hierarchical grouping to optimize an objective function.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog import as_trials
    >>> from skecog.model_selection import Exchangeability
    >>> stimulus = np.tile(np.arange(4), 2)
    >>> trials, y = as_trials(np.zeros((8, 1)), stimulus=stimulus), stimulus % 2
    >>> exchange = Exchangeability.from_trials(trials, y)
    >>> y[exchange.draw(np.random.default_rng(0))]  # both repeats get the same new label
    array([1, 0, 1, 0, 1, 0, 1, 0])
    """

    units: np.ndarray
    strata: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def from_trials(
        cls,
        trials: Any,
        shown: Any = None,
        *,
        index: np.ndarray | None = None,
        groups: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
        match_repeats: bool = True,
    ) -> Self:
        """Work out what may be exchanged.

        Parameters
        ----------
        trials : array-like, DataArray or Epochs of shape (n_trials, ...)
            Only the coordinates ``stimulus``, ``subject``, ``run`` and ``onset`` are read.
        shown : array-like of shape (n_trials, ...), or a mapping of them, optional
            What will be permuted: each trial's class label, value, features or image. A mapping
            holds several layers' features, and may hold the images too, in which near copies
            are found more surely.
        index : ndarray of int of shape (n_trials,), optional
            Each trial's row of `shown`, if that holds features with one row for each stimulus.
        groups : array-like of shape (n_trials,), optional
            Stimulus ids, in place of the ``stimulus`` coordinate and of any search for copies.
        runs : array-like of shape (n_trials,), optional
            Run ids, in place of the ``run`` coordinate.
        blocks : array-like of shape (n_trials,), optional
            Exchangeability blocks. Stimuli stay within them, or, if each block has a single label,
            whole blocks are permuted within each subject.
        match_repeats : bool, default=True
            Trade only among stimuli with like numbers of repeats.

        Returns
        -------
        Exchangeability
            The units and their strata.
        """
        trials, n = unwrap(trials), n_rows(trials)
        layers = list(shown.values()) if isinstance(shown, Mapping) else [unwrap(shown)]
        labelled = trials, layers[0] if index is None else None
        ids = find_coord("stimulus", *labelled) if groups is None else groups
        if ids is None:
            ids = np.arange(n) if index is None else index
        stimuli = encode(ids, n, "stimulus" if groups is None else "groups", sort=False)
        subjects, onsets = find_subjects(*labelled), find_coord("onset", *labelled)
        known_runs = find_runs(*labelled, runs if blocks is None else blocks)
        runs = subjects if known_runs is None else known_runs

        classes = _find_classes(layers[0], n) if index is None else None
        if classes is not None and known_runs is not None and is_constant(classes, runs):
            units, notes = _blocks_as_units(runs, stimuli, classes)
            return cls(units, membership(units, subjects), notes)
        is_label = classes is not None or _is_vector(layers[0])
        sketches, named = [], stimuli
        for layer in layers:
            if (points := _describe(layer, classes)) is not None:
                sketches.append(points if index is None else points[index])
                if groups is None and not is_label:
                    stimuli = link(stimuli, find_copies(layer, sketches[-1], named))

        strata, sizes = _strata(stimuli, subjects, runs, pool=blocks is None), np.bincount(stimuli)
        if is_label and index is None and not is_constant(content_groups(layers[0]), stimuli):
            strata = cross(strata, sizes)  # labels differ between repeats, which trade one for one
        elif match_repeats:
            strata = cross(strata, _pool_counts(sizes, strata))
        exchange = cls(stimuli, strata)
        if not sketches or (onsets is None and known_runs is None):
            return exchange
        return exchange._respect_time(_join(sketches), classes, subjects, runs, onsets)

    def draw_units(self, rng: np.random.Generator) -> np.ndarray:
        """Draw one permutation of the units.

        Parameters
        ----------
        rng : Generator
            The source of randomness.

        Returns
        -------
        ndarray of int of shape (n_units,)
            For each unit, the unit of the same stratum whose label or image it takes.
        """
        donors = np.empty(len(self.strata), dtype=int)
        shuffled = np.lexsort([rng.random(len(donors)), self.strata])
        donors[np.argsort(self.strata, kind="stable")] = shuffled
        return donors

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw one permutation, trial by trial.

        Parameters
        ----------
        rng : Generator
            The source of randomness.

        Returns
        -------
        ndarray of int of shape (n_trials,)
            For each trial, the row whose label or image it takes, as in ``y[rows]``. The k-th
            trial of a unit takes the donor's k-th, starting again if the donor has fewer.
        """
        sizes = np.bincount(self.units)
        starts, order = np.cumsum(sizes) - sizes, np.argsort(self.units, kind="stable")
        donor = self.draw_units(rng)[self.units]
        return order[starts[donor] + ranks_within(self.units) % sizes[donor]]

    def check_something_moves(self, shown: Any) -> None:
        """Raise a ValueError if no permutation would change the labels or features.

        Parameters
        ----------
        shown : array-like of shape (n_trials, ...)
            As in `from_trials`.
        """
        alone = np.bincount(self.strata).max() == 1
        if alone or is_constant(content_groups(shown), self.strata[self.units]):
            raise ValueError(
                "No permutation would change y: the stimuli that share their subjects, runs and "
                "number of repeats all have the same label, so the design confounds it with those. "
                "Pass coarser blocks=. If classes differ in their repeats, pass "
                'match_repeats=False with a balanced score, such as "balanced_accuracy".'
            )

    def _respect_time(
        self,
        points: np.ndarray,
        classes: np.ndarray | None,
        subjects: np.ndarray,
        runs: np.ndarray,
        onsets: np.ndarray | None,
    ) -> Self:
        """Restrict the permutations further if like things were shown close together in time."""
        # Without onsets, the trials of a run are in no known order, and only the runs can show.
        times = np.random.default_rng(0).random(len(runs)) if onsets is None else onsets
        order = np.lexsort([times, runs])
        if self._serial_dependence(points, order) < _DEPENDENT:
            return self
        if onsets is None:
            return replace(self, strata=cross(self.strata, membership(self.units, runs)))
        if classes is None:
            return self._refine(points, order, points)
        changes = np.mean(np.diff(classes[order]) != 0)
        if changes > 0.6 * (1 - np.square(np.bincount(classes) / len(classes)).sum()):
            # Labels change nearly as often as by chance, so it is their proportions that drift.
            return self._refine(points, order, np.argsort(order)[:, None].astype(float))
        units, notes = _blocks_as_units(_stretches(classes, runs, order), self.units, classes)
        # A run that is a single block can trade only with other such runs.
        return type(self)(units, _strata(units, subjects, runs, pool=True, smallest=2), notes)

    def _serial_dependence(self, points: np.ndarray, order: np.ndarray) -> float:
        """How much more alike neighbours in time are than in the permutations, as a z-score."""
        rng = np.random.default_rng(0)
        rows = [order, *(self.draw(rng)[order] for _ in range(60))]
        likeness = np.empty((len(rows), 2))
        for place, row in enumerate(rows):
            series = np.ascontiguousarray(points[row].T)
            # Each trial is compared with a fading sum of those before it, at two time scales.
            for scale, memory in enumerate([0.5, 0.95]):
                likeness[place, scale] = np.vdot(series, lfilter([0, 1], [1, -memory], series))
        excess, spread = likeness[0] - likeness[1:].mean(axis=0), likeness[1:].std(axis=0)
        return float((excess / (spread + 1e-9 * np.vdot(points, points) + 1e-300)).max())

    def _refine(self, points: np.ndarray, order: np.ndarray, by: np.ndarray) -> Self:
        """Divide the strata into clusters of `by` until the order within them looks random."""
        n = len(self.strata)
        sequence = self.units[order]
        adjacent = coo_array((np.ones(len(order) - 1), (sequence[:-1], sequence[1:])), (n, n))
        merges = ward_tree(by[first_trials(self.units)], connectivity=adjacent.tocsr())[0]
        note = (
            "Like stimuli were shown close together in time, where drift makes responses alike "
            "too. Stimuli were therefore compared only within {} sets of neighbours, and "
            "differences between those sets are not tested."
        )
        for n_clusters in np.unique(np.geomspace(2, max(n // 2, 2), 24).round().astype(int)):
            clusters = np.arange(2 * n - 1)
            for step in range(n - n_clusters - 1, -1, -1):  # from the top of the tree downwards
                clusters[merges[step]] = clusters[n + step]
            strata = cross(self.strata, clusters[:n])
            refined = replace(self, strata=strata, notes=(note.format(strata.max() + 1),))
            if refined._serial_dependence(points, order) < _RESOLVED:
                break
        return refined


def _find_classes(shown: Any, n: int) -> np.ndarray | None:
    """Codes of class labels. Whole numbers that seldom recur are measurements instead."""
    if not isinstance(shown, list | tuple) and not hasattr(shown, "shape"):
        return None
    classes = find_classes(shown, n)
    if classes is None or (np.ravel(shown).dtype.kind in "iuf" and classes.max() >= max(n // 2, 2)):
        return None
    return classes


def _describe(shown: Any, classes: np.ndarray | None) -> np.ndarray | None:
    """A few columns in which trials that showed like things lie close together."""
    if classes is not None:
        return np.eye(64)[classes % 64, : classes.max() + 1]
    if shown is None:
        return None
    return sketch(np.reshape(np.asarray(shown), (-1, 1)) if _is_vector(shown) else shown)


def _join(sketches: list[np.ndarray]) -> np.ndarray:
    """One centred sketch, in which each of several has the same weight."""
    parts = [part - part.mean(axis=0) for part in sketches]
    joined = np.hstack([part / (np.linalg.norm(part) or 1) for part in parts])
    if joined.shape[1] <= 64:
        return joined
    return joined @ np.random.default_rng(0).standard_normal((joined.shape[1], 64))


def _is_vector(values: Any) -> bool:
    return np.isscalar(next(iter(values), None)) if np.iterable(values) else False


def _strata(
    units: np.ndarray,
    subjects: np.ndarray,
    runs: np.ndarray,
    pool: bool,
    smallest: int = _SMALLEST_STRATUM,
) -> np.ndarray:
    """Units that were shown in the same runs. With `pool`, rare sets of runs are put together."""
    strata = membership(units, runs)
    if not pool:
        return strata
    rare = np.bincount(strata)[strata] < smallest
    return cross(membership(units, subjects), np.where(rare, 0, strata + 1))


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


def _stretches(classes: np.ndarray, runs: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Number the blocks of consecutive trials that have one label."""
    starts = np.flatnonzero(np.diff(cross(runs, classes)[order], prepend=-1))
    lengths = np.diff(starts, append=len(order))
    # If blocks have a fixed length, a longer stretch is several blocks with the same label.
    block = np.quantile(lengths, 0.25, method="lower")
    multiples = np.round(lengths / block).clip(min=1).astype(int)
    if block < 3 or np.abs(lengths / block - multiples).mean() > 0.1:
        multiples[:] = 1
    first = np.cumsum(multiples) - multiples
    pieces = [a + np.arange(n) * k // n for a, n, k in zip(first, lengths, multiples, strict=True)]
    return np.concatenate(pieces)[np.argsort(order)]


def _blocks_as_units(
    blocks: np.ndarray, stimuli: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Blocks, joined where they share stimuli unless that makes each class a single unit."""
    joined = link(blocks, stimuli)
    if is_constant(classes, joined) and not lone_classes(classes, joined).all():
        return joined, ()
    if not is_constant(classes, stimuli) or lone_classes(classes, stimuli).all():
        return blocks, ()
    return blocks, (
        "The blocks of a class show the same stimuli again, so the test is of whether these "
        "stimuli differ. It does not show that other stimuli of their classes would.",
    )
