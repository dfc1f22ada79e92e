"""Deal whole units (stimuli or runs) into parts with balanced classes and subjects."""

from collections.abc import Sequence

import numpy as np

from ._design import count, first_trials, membership


def deal(
    units: np.ndarray,
    shares: Sequence[float],
    classes: np.ndarray | None,
    subjects: np.ndarray,
    rng: np.random.RandomState | None,
) -> np.ndarray:
    """Return each trial's part. Every part gets a unit, if there are enough.

    Like units are lined up and then dealt in turn, so that each kind is spread over the parts.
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
        keys.append(_commonest(units, classes))
    parts = np.empty(n, dtype=int)
    parts[np.lexsort(keys)] = _turns(n, np.asarray(shares) / sum(shares))
    return parts[units]


def _commonest(units: np.ndarray, classes: np.ndarray) -> np.ndarray:
    units, classes, trials = count(units, classes)
    order = np.lexsort([-trials, units])
    return classes[order][first_trials(units)]


def _turns(n: int, shares: np.ndarray) -> np.ndarray:
    """`n` part numbers, in which any stretch holds each part in about its share."""
    # Seats by the highest averages; an infinite first average gives every part one.
    averages = shares[:, None] / (np.arange(n) + 0.5)
    averages[:, 0] = np.inf
    seats = np.bincount(np.argsort(-averages, axis=None, kind="stable")[:n] // n)
    even = seats.max() - seats.min() <= 1  # then strictly in turn, as cards are dealt
    places = [(np.arange(k) + 0.5) / (1 if even else k) for k in seats]
    order = np.argsort(np.concatenate(places), kind="stable")
    return np.repeat(np.arange(len(seats)), seats)[order]
