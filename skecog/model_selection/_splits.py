"""Every way in which skecog divides trials: outer folds, inner folds and validation sets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import minimum_filter1d
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from .._parameters import whole_number, within
from ..trials import unwrap
from ._labels import (
    cross,
    encode,
    find_classes,
    find_codes,
    find_coord,
    find_runs,
    find_subjects,
    first_trials,
    is_constant,
    link,
    lone_classes,
    membership,
    one_stimulus_per_class,
    pair_counts,
    ranks_within,
)
from ._repeats import repeat_groups

Split = tuple[np.ndarray, np.ndarray]

_FEWEST_RUNS = 3  # with two, an inner model would learn from only half of the trials


class _KFold(BaseCrossValidator):
    """A fixed number of folds, whose `split` takes ``groups``."""

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(self, n_splits: int) -> None:
        whole_number("n_splits", n_splits, 2)
        self.n_splits = n_splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: ArrayLike | None = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        int
            `n_splits`.
        """
        return self.n_splits


class StimulusKFold(_KFold):
    """K folds that keep every repeat of a stimulus together.

    Each test fold holds stimuli that its training folds have never seen, in any subject.
    Classes and subjects are spread evenly over the folds. Ids come from `groups`, the
    ``stimulus`` coordinate of `X` or `y`, or an Epochs' ``metadata["stimulus"]``. Unless `groups`
    is given, near copies of an image count as one stimulus (see `repeat_groups`).

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds.
    shuffle : bool, default=False
        Deal the stimuli at random. Otherwise they are dealt in turn, in the order of their ids.
    random_state : int, RandomState or None, default=None
        Seed for `shuffle`.
    stratify : bool, default=True
        Balance `y` where it holds one name or whole number per trial. Pass False if those
        numbers are counts.

    See Also
    --------
    RunKFold : For slow drift, or where each class is one stimulus.

    Notes
    -----
    If a fold tests most the classes that it trained on least, any classifier scores too low, and
    with few stimuli far below chance. So each class is dealt on its own, from the first fold on:
    classes of seven stimuli each give 2, 2, 1, 1 and 1 to five folds. Classes of three can fill
    only three such folds. To make five, two of them are tested in halves, and neither half is
    trained on while the other is tested. Rare classes, which together hold under a quarter of the
    stimuli, do not cause such halving.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog import StimulusKFold
    >>> stimulus = np.array([0, 1, 2, 3, 0, 1, 2, 3])
    >>> for train, test in StimulusKFold(2).split(np.zeros((8, 1)), groups=stimulus):
    ...     print(stimulus[train], stimulus[test])
    [1 3 1 3] [0 2 0 2]
    [0 2 0 2] [1 3 1 3]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        shuffle: bool = False,
        random_state: int | np.random.RandomState | None = None,
        stratify: bool = True,
    ) -> None:
        super().__init__(n_splits)
        if random_state is not None and not shuffle:
            raise ValueError(
                f"random_state={random_state!r} has no effect with shuffle=False. "
                "Pass shuffle=True, or leave random_state out."
            )
        self.shuffle = shuffle
        self.random_state = random_state
        self.stratify = stratify

    def split(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> Iterator[Split]:
        """Yield the training and test trials of each fold.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (n_trials, ...)
            Trials, images or features.
        y : array-like or DataArray of shape (n_trials, ...), optional
            Targets. Class labels are balanced.
        groups : array-like of shape (n_trials,), optional
            Stimulus ids, in place of the ``stimulus`` coordinate.

        Yields
        ------
        train, test : ndarray of int
            Indices of trials. In a stack the subjects take turns in `train`, so that the first
            few, as ``learning_curve`` takes them, come from every subject.
        """
        rng = check_random_state(self.random_state) if self.shuffle else None
        stimuli, parts = _deal_stimuli(X, y, groups, [1.0] * self.n_splits, self.stratify, rng, 2)
        folds, train = _halve_parts(parts, stimuli, self.n_splits)
        kinds = find_subjects(X, y)
        if kinds.any() and self.stratify and (classes := find_classes(y, len(folds))) is not None:
            kinds = cross(kinds, classes)
        for fold in range(self.n_splits):
            yield _interleave(np.flatnonzero(train[fold]), kinds), np.flatnonzero(folds == fold)


class RunKFold(_KFold):
    """K folds of whole runs, or else of contiguous stretches with a gap between them.

    Slow drift makes neighbouring trials alike, and shuffled folds let a model use that.
    Each subject is divided separately, so every fold tests every subject. Runs come from
    `groups`, or from the ``run`` coordinate of `X` or `y`. A subject with no runs, or with one,
    is cut into stretches in the order of ``onset``, or else of the rows. Where the classes come
    in runs or blocks of their own, they lose equal shares of those to a fold, as in
    `StimulusKFold`.

    Repeats of a stimulus may fall on both sides: the score is for new trials of known stimuli.
    skecog's own estimators give such a score only once the ``stimulus`` coordinate is dropped.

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
        whole_number("gap", gap, 0)
        self.gap = gap

    def split(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> Iterator[Split]:
        """Yield the training and test trials of each fold.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (n_trials, ...)
            Trials, images or features.
        y : array-like or DataArray of shape (n_trials, ...), optional
            Targets. Class labels are balanced if they come in runs or blocks.
        groups : array-like of shape (n_trials,), optional
            Run ids, in place of the ``run`` coordinate.

        Yields
        ------
        train, test : ndarray of int
            Indices of trials. In a stack the subjects take turns in `train`, so that the first
            few, as ``learning_curve`` takes them, come from every subject.
        """
        X, y = unwrap(X), unwrap(y)
        subjects, runs = find_subjects(X, y), find_codes("run", X, y, groups)
        onsets = find_coord("onset", X, y)
        classes = find_classes(y, len(subjects))
        tested_in = np.empty(len(subjects), dtype=int)
        train = np.ones((self.n_splits, len(subjects)), dtype=bool)
        for subject in range(subjects.max() + 1):
            rows = np.flatnonzero(subjects == subject)
            if runs is not None and np.ptp(runs[rows]):
                own = None if classes is None else classes[rows]
                tested_in[rows], train[:, rows] = self._whole_runs(runs[rows], own)
                continue
            if onsets is not None:
                rows = rows[np.argsort(onsets[rows], kind="stable")]
            tested_in[rows], kept = self._within_run(
                len(rows), None if classes is None else classes[rows]
            )
            train[:, rows] = minimum_filter1d(kept.view(np.uint8), 2 * self.gap + 1, mode="nearest")
        test = tested_in == np.arange(self.n_splits)[:, None]
        if not train.any(axis=1).all():
            raise ValueError(
                f"gap={self.gap} leaves none of the {len(subjects)} trials to train on. Lower it."
            )
        for fold in range(self.n_splits):
            yield _interleave(np.flatnonzero(train[fold]), subjects), np.flatnonzero(test[fold])

    def _whole_runs(self, runs: np.ndarray, classes: np.ndarray | None) -> Split:
        """The fold that tests each trial, and a mask (fold, trial) of the training trials."""
        names, runs = np.unique(runs, return_inverse=True)
        if (n_runs := len(names)) < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits}, but a subject has only {n_runs} runs. "
                f"Pass n_splits={n_runs}."
            )
        # Neighbouring runs share a fold, since drift carries over from one to the next.
        parts = self._stretches(n_runs)
        if classes is not None and is_constant(classes, runs):
            shown = classes[first_trials(runs)]
            if (sizes := np.bincount(shown)[shown]).min() > 1:
                parts = ranks_within(shown) * min(self.n_splits, _usual_size(shown)) // sizes
        return _halve_parts(parts[runs], runs, self.n_splits)

    def _within_run(self, n: int, classes: np.ndarray | None) -> Split:
        """As `_whole_runs`, for `n` trials in their order. Blocks of one class count as runs."""
        if classes is not None:
            blocks = np.cumsum(np.diff(classes, prepend=classes[0]) != 0)
            by_chance = n - np.square(np.bincount(classes)).sum() / n  # changes of class
            few_changes = self.n_splits - 1 <= blocks[-1] < by_chance / 4
            if few_changes and not lone_classes(classes, blocks).any():
                return self._whole_runs(blocks, classes)
        folds = self._stretches(n)
        return folds, folds != np.arange(self.n_splits)[:, None]

    def _stretches(self, n: int) -> np.ndarray:
        if n < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits}, but a subject has only {n} trials. Lower n_splits."
            )
        return np.arange(n) * self.n_splits // n


def stimulus_split(
    X: Any,
    y: Any = None,
    *,
    groups: ArrayLike | None = None,
    sizes: Sequence[float] = (0.6, 0.2, 0.2),
    stratify: bool = True,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[np.ndarray, ...]:
    """Split trials at random by stimulus: by default into training, validation and test sets.

    Every repeat of a stimulus lands in one part, and classes and subjects are balanced.

    Parameters
    ----------
    X : array-like, DataArray or Epochs of shape (n_trials, ...)
        Trials, images or features.
    y : array-like or DataArray of shape (n_trials, ...), optional
        Targets. Class labels are balanced.
    groups : array-like of shape (n_trials,), optional
        Stimulus ids, in place of the ``stimulus`` coordinate of `X` or `y`.
    sizes : sequence of float, default=(0.6, 0.2, 0.2)
        Each part's share of the stimuli. They add up to 1. If every class has enough stimuli to
        be in every part, the shares are rounded to whole stimuli of each class.
    stratify : bool, default=True
        Balance `y` where it holds one name or whole number per trial.
    random_state : int, RandomState or None, default=None
        Seed.

    Returns
    -------
    tuple of ndarray of int
        The indices of each part's trials, in increasing order.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog import stimulus_split
    >>> stimulus = np.tile(np.arange(10), 3)
    >>> train, valid, test = stimulus_split(np.zeros((30, 1)), groups=stimulus, random_state=0)
    >>> len(train), len(valid), len(test)
    (18, 6, 6)
    """
    if np.ndim(sizes) != 1 or len(sizes) < 2 or min(sizes) <= 0 or not np.isclose(sum(sizes), 1):
        raise ValueError(
            f"sizes={sizes!r} cannot be used. Pass two or more positive shares that add up to 1, "
            "such as (0.6, 0.2, 0.2)."
        )
    rng = check_random_state(random_state)
    parts = _deal_stimuli(X, y, groups, sizes, stratify, rng, len(sizes))[1]
    return tuple(np.flatnonzero(parts == part) for part in range(len(sizes)))


def inner_folds(
    X: Any,
    y: Any = None,
    *,
    groups: ArrayLike | None = None,
    runs: ArrayLike | None = None,
    n_splits: int = 5,
    stratify: bool = False,
    complete: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> list[Split]:
    """Make the folds on which an estimator chooses its own settings.

    Unlike the splitters, this needs no labels, and gives fewer folds where the data allow no more.

    Parameters
    ----------
    X : array-like, DataArray or Epochs of shape (n_trials, ...)
        Trials, images or features.
    y : array-like or DataArray of shape (n_trials, ...), optional
        Targets. ``stimulus``, ``run`` and ``subject`` are read from `X` or `y`.
    groups : array-like of shape (n_trials,), optional
        Stimulus ids. By default `repeat_groups` finds them.
    runs : array-like of shape (n_trials,), optional
        Run ids, in place of the ``run`` coordinate.
    n_splits : int, default=5
        The largest number of folds.
    stratify : bool, default=False
        Whether `y` holds class labels. They are then balanced, and all stay in every training set.
    complete : bool, default=False
        Whether every trial must be validated once, as for out-of-fold predictions. Runs that
        share stimuli are then not held out whole.
    random_state : int, RandomState or None, default=0
        Seed.

    Returns
    -------
    list of (train, valid)
        Indices of trials. No trial is validated twice. The list is empty if nothing can be spared,
        as with a single stimulus.

    Notes
    -----
    A stimulus is never on both sides, unless each class is a single stimulus. Subjects who saw
    the same stimuli are divided together, and others one by one. The first of these that the
    design allows is held out:

    1. Whole sets of runs that share no stimulus with other runs, if there are three or more.
    2. Whole runs, if there are three or more, less the trials of stimuli that are trained on.
       At least half of the held-out trials must remain.
    3. Whole stimuli.

    With `stratify`, each class is dealt on its own, as in `StimulusKFold`, and classes of three
    stimuli give three folds. A subject's only stimulus of a class is never held out.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog.model_selection import inner_folds
    >>> features = np.tile(np.eye(3), (2, 1))
    >>> sorted(valid.tolist() for train, valid in inner_folds(features))
    [[0, 3], [1, 4], [2, 5]]
    """
    shares = [1.0] * whole_number("n_splits", n_splits, 2)
    splits = _inner_splits(X, y, groups, runs, shares, stratify, complete, random_state)
    return [(train, valid) for train, valid in splits if len(valid)]


def validation_split(
    X: Any,
    y: Any = None,
    *,
    groups: ArrayLike | None = None,
    fraction: float = 0.2,
    stratify: bool = False,
    random_state: int | np.random.RandomState | None = None,
) -> Split:
    """Hold out one set of validation trials, by the rule of `inner_folds`.

    Parameters
    ----------
    X : array-like, DataArray or Epochs of shape (n_trials, ...)
        Trials, images or features.
    y : array-like or DataArray of shape (n_trials, ...), optional
        Targets.
    groups : array-like of shape (n_trials,), optional
        Stimulus ids.
    fraction : float, default=0.2
        The share to hold out, as nearly as whole stimuli or runs allow.
    stratify : bool, default=False
        Whether `y` holds class labels. They are then balanced, and all stay in the training set.
    random_state : int, RandomState or None, default=None
        Seed.

    Returns
    -------
    train, valid : ndarray of int
        Indices of trials. `valid` is empty if nothing can be spared, as with a single stimulus.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog.model_selection import validation_split
    >>> features = np.tile(np.eye(5), (2, 1))
    >>> train, valid = validation_split(features, random_state=0)
    >>> len(train), int(valid[1] - valid[0])
    (8, 5)
    """
    within("fraction", fraction, 0, 1, "()")
    shares = [1 - fraction, fraction]
    return _inner_splits(X, y, groups, None, shares, stratify, False, random_state)[1]


def _inner_splits(
    X: Any,
    y: Any,
    groups: ArrayLike | None,
    runs: ArrayLike | None,
    shares: Sequence[float],
    stratify: bool,
    complete: bool,
    random_state: int | np.random.RandomState | None,
) -> list[Split]:
    """Divide the trials into parts with these shares, and hold out each part in turn."""
    rng = check_random_state(random_state)
    X, y = unwrap(X), unwrap(y)
    stimuli = repeat_groups(X, y, groups=groups)
    subjects, run_codes = find_subjects(X, y), find_runs(X, y, runs)
    n = len(stimuli)
    classes = encode(np.ravel(y), n, "y") if stratify else np.zeros(n, dtype=int)
    if stratify and one_stimulus_per_class(classes, stimuli):
        stimuli = np.arange(n)

    parts, units = np.empty(n, dtype=int), np.empty(n, dtype=int)
    cohorts = link(subjects, stimuli)  # subjects who saw the same stimuli
    by_class = len(set(shares)) == 1  # rounding in each class would distort a small fraction
    for cohort in range(cohorts.max() + 1):
        rows = np.flatnonzero(cohorts == cohort)
        if np.ptp(classes[rows]) and one_stimulus_per_class(classes[rows], stimuli[rows]):
            stimuli[rows] = n + rows
        shown = pd.factorize(stimuli[rows])[0]
        own_runs = None if run_codes is None else run_codes[rows]
        for candidate in _inner_units(shown, own_runs, subjects[rows]):
            # The commonest class of a mixed run says nothing, and would unbalance the subjects.
            balanced = classes[rows] if is_constant(classes[rows], candidate) else None
            parts[rows] = _deal(candidate, shares, balanced, subjects[rows], rng, by_class)
            units[rows] = cohort * n + candidate
            in_one_part = np.bincount(pair_counts(shown, parts[rows])[0])[shown] == 1
            # Of two parts, validation_split holds out only the second.
            validated = in_one_part[parts[rows] == 1] if len(shares) == 2 else in_one_part
            if len(validated) and validated.mean() >= (1 if complete else 0.5):
                break

    # A subject's decoder may be its own, so it must learn each class that it is to tell apart.
    has_several = np.bincount(pair_counts(subjects, classes)[0])[subjects] > 1
    kinds, splits = cross(np.where(has_several, subjects + 1, 0), classes), []
    for part in range(len(shares)):
        held = parts == part
        # Give back one unit of any class that would otherwise never be learned.
        for lost in np.flatnonzero(np.bincount(kinds, ~held) == 0):
            held &= units != units[kinds == lost][0]
        valid = held & ~np.isin(stimuli, stimuli[~held])
        splits.append((np.flatnonzero(~held), np.flatnonzero(valid)))
    return splits


def _inner_units(
    stimuli: np.ndarray, runs: np.ndarray | None, subjects: np.ndarray
) -> Iterator[np.ndarray]:
    """What an inner split may hold out whole, best first."""
    if runs is not None:
        runs = pd.factorize(runs, sort=True)[0]
        for units in link(runs, stimuli), runs:
            if np.bincount(pair_counts(subjects, units)[0])[subjects].min() >= _FEWEST_RUNS:
                yield units
    yield stimuli


def _deal_stimuli(
    X: Any,
    y: Any,
    groups: ArrayLike | None,
    shares: Sequence[float],
    stratify: bool,
    rng: np.random.RandomState | None,
    fewest: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's stimulus and part. Classes are dealt apart if all have `fewest` stimuli."""
    X, y = unwrap(X), unwrap(y)
    stimuli = find_codes("stimulus", X, y, groups)
    if stimuli is None:
        raise ValueError(
            "No stimulus ids were found. Pass groups=, or label the trials with "
            "as_trials(..., stimulus=ids). If no stimulus is ever repeated, use RunKFold, or "
            "scikit-learn's KFold or StratifiedKFold."
        )
    if groups is None:
        # Ids keep their sorted order, on which the folds depend unless they are shuffled.
        copies = repeat_groups(X, y)
        lowest = np.full(copies.max() + 1, len(copies))
        np.minimum.at(lowest, copies, stimuli)
        stimuli = np.unique(lowest[copies], return_inverse=True)[1]
    classes = find_classes(y, len(stimuli)) if stratify else None
    if classes is not None:
        _check_classes(np.ravel(y), classes, stimuli)
    if stimuli.max() + 1 < len(shares):
        raise ValueError(
            f"{stimuli.max() + 1} stimuli cannot fill {len(shares)} parts. "
            "Lower n_splits (or the number of sizes), or use RunKFold."
        )
    subjects = find_subjects(X, y)
    cohorts = link(subjects, stimuli)  # subjects who saw the same stimuli
    if (
        classes is None
        or not is_constant(classes, stimuli)
        or np.bincount(cross(cohorts, classes)[first_trials(stimuli)]).min() < fewest
    ):
        return stimuli, _deal(stimuli, shares, classes, subjects, rng, by_class=False)
    parts = np.empty_like(stimuli)
    for rows in (cohorts == cohort for cohort in range(cohorts.max() + 1)):
        shown = np.unique(stimuli[rows], return_inverse=True)[1]
        parts[rows] = _deal(shown, shares, classes[rows], subjects[rows], rng, by_class=True)
    return stimuli, parts


def _check_classes(labels: np.ndarray, classes: np.ndarray, stimuli: np.ndarray) -> None:
    lone = lone_classes(classes, stimuli)
    # Numbers that change between repeats, or floats with a few rare values, are measurements.
    suspect = lone.all() if labels.dtype.kind == "f" else lone.any()
    if suspect and is_constant(classes, stimuli):
        raise ValueError(
            f"Class {labels[lone[classes]].tolist()[0]!r} has a single stimulus, so it cannot be "
            "both learned and tested on unseen stimuli. Use RunKFold (or scikit-learn's "
            "StratifiedKFold), or pass stratify=False if y does not hold classes."
        )


def _deal(
    units: np.ndarray,
    shares: Sequence[float],
    classes: np.ndarray | None,
    subjects: np.ndarray,
    rng: np.random.RandomState | None,
    by_class: bool,
) -> np.ndarray:
    """Return each trial's part.

    Units are sorted by class, subjects and size and then dealt in turn, like cards, so that each
    kind is spread over the parts, and every part gets a unit if there are enough.

    With `by_class`, the deal starts again for each class, so that classes of one size are divided
    alike. It then uses no more parts than the classes can fill, rare ones apart.
    """
    sizes = np.bincount(units)
    n = len(sizes)
    # Sizes count only roughly, or they would leave nothing for `rng` to shuffle.
    keys = [
        np.arange(n) if rng is None else rng.permutation(n),
        -np.log2(sizes).astype(int),
        membership(units, subjects),
    ]
    if classes is not None:
        unit, label, trials = pair_counts(units, classes)
        keys.append(label[np.lexsort([-trials, unit])][first_trials(unit)])  # the commonest class
    order, parts = np.lexsort(keys), np.empty(n, dtype=int)
    class_size = _usual_size(keys[-1]) if by_class and classes is not None else 0
    by_class = class_size > 1
    used = np.asarray(shares[:class_size] if by_class else shares) / sum(shares)
    parts[order] = _turns(n, used)
    if by_class:
        for own in np.split(order, first_trials(keys[-1][order])[1:]):
            if len(own) >= len(used):
                parts[own] = _turns(len(own), used)
    return parts[units]


def _usual_size(classes: np.ndarray) -> int:
    """The size of the smallest class, leaving aside under a quarter of the units as rare."""
    return int(np.sort(np.bincount(classes)[classes])[len(classes) // 4])


def _halve_parts(parts: np.ndarray, units: np.ndarray, n_folds: int) -> Split:
    """The fold that tests each trial, and a mask (fold, trial) of the training trials.

    Where there are too few parts, the largest are tested in halves. A fold trains on none of its
    part, which keeps the classes' shares in training.
    """
    folds, held_out, first = parts.copy(), list(range(parts.max() + 1)), first_trials(units)
    while len(held_out) < n_folds:
        largest = np.bincount(folds[first]).argmax()
        # Rolled, so that it is not always the same class which gets the smaller half.
        half = np.roll(np.flatnonzero(folds[first] == largest), len(held_out))[1::2]
        folds[np.isin(units, half)] = len(held_out)
        held_out.append(held_out[largest])
    return folds, parts != np.array(held_out)[:, None]


def _turns(n: int, shares: np.ndarray) -> np.ndarray:
    """A sequence of `n` part numbers, in which any stretch holds each part in about its share."""
    # The parts' sizes follow Sainte-Lague apportionment, after every part has been given one.
    quotients = shares[:, None] / (np.arange(n) + 0.5)
    quotients[:, 0] = np.inf
    sizes = np.bincount(np.argsort(-quotients, axis=None, kind="stable")[:n] // n)
    # Parts of equal size take strict turns. Otherwise each is spread evenly along the sequence.
    equal = sizes.max() - sizes.min() <= 1
    places = [(np.arange(size) + 0.5) / (1 if equal else size) for size in sizes]
    order = np.argsort(np.concatenate(places), kind="stable")
    return np.repeat(np.arange(len(sizes)), sizes)[order]


def _interleave(rows: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Order `rows` so that any first few hold each kind of trial in about its share."""
    kinds = kinds[rows]
    return rows[np.argsort(ranks_within(kinds) / np.bincount(kinds)[kinds], kind="stable")]
