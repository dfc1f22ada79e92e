"""The inner split that estimators use to stop training or to choose a setting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..trials import unwrap
from ._deal import deal
from ._design import cross, encode, find_codes, find_subjects, is_constant, link, lone_classes
from ._repeats import repeat_groups


def validation_split(
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    fraction: float = 0.2,
    stratify: bool = False,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Hold out validation trials without parting the repeats of a stimulus.

    Repeats are found by `repeat_groups`. Where ``run`` is known and the design allows it, the
    validation set is whole runs, less any trials of stimuli that are trained on. Where each class
    is one stimulus, its repeats have to be parted, and only runs are kept whole.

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
    if not 0 < fraction < 1:
        raise ValueError(f"fraction={fraction!r} cannot be used. Pass a share between 0 and 1.")
    X, y = unwrap(X), unwrap(y)
    rng = check_random_state(random_state)
    stimuli = repeat_groups(X, y, groups=groups)
    n = len(stimuli)
    classes = encode(np.ravel(y), n, "y") if stratify else np.zeros(n, dtype=int)
    if stratify and (~lone_classes(classes, stimuli)).sum() < 2:
        stimuli = np.arange(n)
    subjects = find_subjects(X, y)

    for units in _run_units(X, y, stimuli, subjects):
        held = _hold_out(units, fraction, classes, subjects, rng)
        valid = held & ~np.isin(stimuli, stimuli[~held])
        affordable = held.mean() <= max(2 * fraction, 0.4)
        if affordable and valid.any() and valid.sum() >= held.sum() / 2:
            return np.flatnonzero(~held), np.flatnonzero(valid)
    held = _hold_out(stimuli, fraction, classes, subjects, rng)
    return np.flatnonzero(~held), np.flatnonzero(held)


def _run_units(X: Any, y: Any, stimuli: np.ndarray, subjects: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of runs that share no stimulus, and failing that single runs."""
    if (runs := find_codes("run", X, y)) is not None:
        runs = cross(subjects, runs)
        yield link(runs, stimuli)
        yield runs


def _hold_out(
    units: np.ndarray,
    fraction: float,
    classes: np.ndarray,
    subjects: np.ndarray,
    rng: np.random.RandomState,
) -> np.ndarray:
    # The commonest class of a mixed run says nothing, and would upset the balance of subjects.
    strata = classes if is_constant(classes, units) else None
    held = deal(units, [1 - fraction, fraction], strata, subjects, rng) == 1
    # Give back one unit of any class that would otherwise never be learned.
    for lost in np.flatnonzero(np.bincount(classes, ~held) == 0):
        held &= units != units[classes == lost][0]
    return held
