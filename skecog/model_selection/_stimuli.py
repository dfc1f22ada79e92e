"""Splits that keep every repeat of a stimulus on one side."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..trials import unwrap
from ._deal import deal
from ._design import (
    find_classes,
    find_codes,
    find_subjects,
    is_constant,
    lone_classes,
)
from ._folds import Folds


class StimulusKFold(Folds):
    """K folds that keep every repeat of a stimulus together.

    Each test fold holds stimuli that its training folds have never seen, in any subject.
    Classes and subjects are spread evenly over the folds. Ids come from `groups`, the
    ``stimulus`` coordinate of `X` or `y`, or an Epochs' ``metadata["stimulus"]``.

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

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
            Indices of trials.
        """
        rng = check_random_state(self.random_state) if self.shuffle else None
        folds = _deal_stimuli(X, y, groups, [1.0] * self.n_splits, self.stratify, rng)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def stimulus_split(
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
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
        Each part's share of the stimuli. They add up to 1.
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
    parts = _deal_stimuli(X, y, groups, sizes, stratify, check_random_state(random_state))
    return tuple(np.flatnonzero(parts == part) for part in range(len(sizes)))


def _deal_stimuli(
    X: Any,
    y: Any,
    groups: Any,
    shares: Sequence[float],
    stratify: bool,
    rng: np.random.RandomState | None,
) -> np.ndarray:
    X, y = unwrap(X), unwrap(y)
    stimuli = find_codes("stimulus", X, y, groups)
    if stimuli is None:
        raise ValueError(
            "No stimulus ids were found. Pass groups=, or label the trials with "
            "as_trials(..., stimulus=ids). If no stimulus is ever repeated, use RunKFold, or "
            "scikit-learn's KFold or StratifiedKFold."
        )
    classes = find_classes(y, len(stimuli)) if stratify else None
    if classes is not None:
        _check_classes(np.ravel(y), classes, stimuli)
    if stimuli.max() + 1 < len(shares):
        raise ValueError(
            f"{stimuli.max() + 1} stimuli cannot fill {len(shares)} parts. "
            "Lower n_splits (or the number of sizes), or use RunKFold."
        )
    return deal(stimuli, shares, classes, find_subjects(X, y), rng)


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
