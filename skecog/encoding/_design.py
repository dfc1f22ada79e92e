"""Prepare the rows and columns of a ridge problem."""

import numpy as np
from scipy import sparse

_SAME = 1e-6  # share of the variance within groups, below which their rows count as equal
_RARE = 10  # stimuli; and at most one in as many


class Design:
    """Centred, scaled features, in which the repeats of a stimulus are one weighted row.

    Ridge on the means of equal rows, weighted by their counts, has the same solution as on all
    rows. It is smaller, and leaving out one of its rows leaves out a whole stimulus.

    Attributes
    ----------
    x : ndarray of shape (row, feature)
        The rows, times the root of their weights.
    root : ndarray of shape (row,)
        That root.
    codes : ndarray of shape (sample,) or None
        Each sample's row, if any were merged.
    splits_groups : bool
        Whether some group has samples that differ, and so spans several rows.
    """

    def __init__(self, X: np.ndarray, groups: np.ndarray, standardize: bool) -> None:
        centred, self.mean = centre_columns(X)
        variance = np.einsum("ij,ij->j", centred, centred) / len(X)
        varies = variance > (2 * np.finfo(X.dtype).eps * self.mean) ** 2
        self.scale = varies.astype(X.dtype)  # 0 for a constant, so that it never counts
        example = np.empty(groups.max() + 1, int)  # one sample of each group
        example[groups] = np.arange(len(groups))
        if standardize:
            rare = _rarely_active(X, example)
            usual = variance[varies & ~rare]
            floor = rare * (np.median(usual) if len(usual) else 0)
            self.scale[varies] = np.maximum(variance, floor)[varies] ** -0.5
        if standardize or not varies.all():
            centred *= self.scale
        self.x, self.root = centred, np.ones(len(X), X.dtype)
        self.codes: np.ndarray | None = None
        self.splits_groups = False
        if len(example) < len(X):
            self._merge(groups, example, float((variance * self.scale**2).sum()))

    def _merge(self, groups: np.ndarray, example: np.ndarray, variance: float) -> None:
        gaps = self.x[example[groups]]
        gaps -= self.x
        self.splits_groups = bool(np.vdot(gaps, gaps) / len(groups) > _SAME * variance)
        if not self.splits_groups:
            self.codes, self.root = groups, np.sqrt(np.bincount(groups)).astype(self.x.dtype)
            entries = (1 / self.root[groups], (groups, np.arange(len(groups))))
            self._merger = sparse.csr_array(entries)
            self.x = self._merger @ self.x

    def features(self, X: np.ndarray) -> np.ndarray:
        """Centre and scale new features in the same way."""
        return standardized(X, self.mean, self.scale)

    def targets(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centred targets in the rows of `x`, and their means."""
        centred, mean = centre_columns(Y)
        centred = centred.astype(self.x.dtype, copy=False)
        return centred if self.codes is None else self._merger @ centred, mean


def _rarely_active(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which columns leave their lowest value in only a few of `rows`, as nearly dead ReLUs do.

    Their spread says little. Divided by it, they would be huge for a new image that drives them.
    """

    def few(values: np.ndarray) -> np.ndarray:
        return (values > values.min(axis=0)).sum(axis=0) <= min(_RARE, len(rows) // _RARE)

    rare = few(X[rows[: 5 * _RARE]])  # rules most out at no cost
    rare[rare] = few(X[:, rare][rows])
    return rare


def centre_columns(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centred copy, and the means. A constant column becomes exactly 0."""
    centred = values - values[0]
    shift = np.full(len(values), 1 / len(values), values.dtype) @ centred
    centred -= shift
    return centred, values[0] + shift


def standardized(X: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """``(X - mean) * scale``, in the type of `scale`."""
    result = (X - mean).astype(scale.dtype, copy=False)
    result *= scale
    return result
