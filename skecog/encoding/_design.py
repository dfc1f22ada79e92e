"""Prepare the rows and columns of a ridge problem."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from .._device import Array, namespace, to_device
from .._parallel import thread_map

T = TypeVar("T")
R = TypeVar("R")
Index = np.ndarray | slice

ALL = slice(None)
_SAME = 1e-6  # share of the variance within groups, below which their rows count as equal
_RARE = 10  # stimuli; and at most one in as many
_THREADED_VALUES = 2**15


class Design:
    """Features, and how any set of their samples is merged and scaled.

    Attributes
    ----------
    splits_groups : bool
        Whether some group has samples that differ, and so cannot be one row.
    merges : bool
        Whether there are repeats, and all are equal.
    """

    def __init__(
        self, X: np.ndarray, groups: np.ndarray, standardize: bool, device: str | None = None
    ) -> None:
        self.X, self.groups, self.standardize, self.device = X, groups, standardize, device
        self.n_groups = int(groups.max()) + 1
        self.splits_groups = self.n_groups < len(X) and self._repeats_differ()
        self.merges = self.n_groups < len(X) and not self.splits_groups

    def is_wide(self, n_rows: int | None = None) -> bool:
        """Whether the rows (by default all) are so few that ``x x'`` is the smaller product."""
        n_rows = n_rows or (self.n_groups if self.merges else len(self.X))
        return self.X.shape[1] >= n_rows - 1

    def rows(self, index: Index = ALL) -> "Rows":
        """Some samples."""
        return Rows(self.groups, index, self.merges, self.X.dtype)

    def scale(self, mean: np.ndarray, variance: np.ndarray, index: Index = ALL) -> np.ndarray:
        """Each feature's factor, given its moments in some samples; 0 for a constant."""
        varies = variance > (2 * np.finfo(self.X.dtype).eps * mean) ** 2
        scale = varies.astype(self.X.dtype)
        if self.standardize:
            rare = _rarely_active(self.X, self.examples(index))
            usual = variance[varies & ~rare]
            floor = rare * (np.median(usual) if rare.any() and len(usual) else 0)
            scale[varies] = np.maximum(variance, floor)[varies] ** -0.5
        return scale

    def scaled(self, rows: "Rows") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features in `rows`, centred and scaled; then those means and factors."""
        x, mean = rows.centre(self.X)
        scale = self.scale(mean, column_squares(x) / rows.n_samples, rows.index)
        x *= scale
        return x, mean.astype(x.dtype), scale

    def examples(self, index: Index = ALL) -> np.ndarray:
        """One sample of each group that occurs in `index`."""
        examples = np.full(self.n_groups, -1)
        examples[self.groups[index]] = np.arange(len(self.X))[index]
        return examples[examples >= 0]

    def move(self, values: np.ndarray) -> Array:
        """`values` in this problem's type and on its device."""
        return to_device(values.astype(self.X.dtype, copy=False), self.device)

    def map(self, function: Callable[[T], R], items: Iterable[T], n_values: int) -> list[R]:
        """Run tasks on all cores; or in turn, if they hold few values or a device has them."""
        threads = self.device is None and n_values > _THREADED_VALUES
        return list(thread_map(function, items, None if threads else 1))

    def _repeats_differ(self) -> bool:
        examples = self.examples()
        gaps = self.X[examples[self.groups]]
        gaps -= self.X
        within = column_squares(gaps) / len(gaps)
        x, mean = Rows(self.groups, examples, False, gaps.dtype).centre(self.X)
        variance = column_squares(x) / len(x) + within
        scale = self.scale(mean, variance)
        return bool((within * scale) @ scale > _SAME * (variance * scale) @ scale)


class Rows:
    """Some samples as rows, in which the repeats of a stimulus may be one weighted row.

    Ridge on the means of equal rows, weighted by their counts, has the same solution as on all
    rows. It is smaller, and leaving out one of its rows leaves out a whole stimulus.

    Attributes
    ----------
    codes : ndarray of shape (sample,) or None
        Each sample's row, if they are merged.
    root : ndarray of shape (row,)
        The root of each row's weight.
    """

    def __init__(self, groups: np.ndarray, index: Index, merge: bool, dtype: np.dtype) -> None:
        self.index, self.dtype, self.n_samples = index, dtype, len(groups[index])
        self.codes = pd.factorize(groups[index])[0] if merge else None
        self._counts = np.ones(self.n_samples) if self.codes is None else np.bincount(self.codes)
        self.root = np.sqrt(self._counts, dtype=dtype)
        if self.codes is not None:
            shares = (1 / self._counts[self.codes]).astype(dtype)
            self._average = sparse.csc_array((shares, self.codes, np.arange(self.n_samples + 1)))

    def centre(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows of `values`, centred and times `root`; and their means, in float64.

        A constant column becomes exactly 0, and an offset costs no digits.
        """
        picked = values[self.index]
        origin = picked[0].copy()
        centred = np.subtract(picked, origin, out=None if isinstance(self.index, slice) else picked)
        centred = centred.astype(self.dtype, copy=False)
        if self.codes is not None:
            centred = self._average @ centred
        # Not by BLAS: what its threads have read, this one is several times slower to write.
        shift = np.einsum("i,ij->j", (self._counts / self.n_samples).astype(self.dtype), centred)
        centred -= shift
        if self.codes is not None:
            centred *= self.root[:, None]
        return centred, origin + shift.astype(float)


def _rarely_active(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which columns leave their lowest value in only a few of `rows`, as nearly dead ReLUs do.

    Their spread says little. Divided by it, they would be huge for a new image that drives them.
    """

    def few(values: np.ndarray) -> np.ndarray:
        return (values > values.min(axis=0)).sum(axis=0) <= min(_RARE, len(rows) // _RARE)

    rare = few(X[rows[: 5 * _RARE]])  # rules most out at no cost
    if rare.any():
        rare[rare] = few(X[:, rare][rows])
    return rare


def column_squares(values: Array) -> Array:
    """Each column's sum of squares."""
    return namespace(values).einsum("ij,ij->j", values, values)
