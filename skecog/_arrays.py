"""Small computations on plain arrays that several packages share."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ._device import Array, namespace

_BLOCK_VALUES = 2**19  # this many float32 values stay in the processor's cache
_ENOUGH_FOR_A_MEDIAN = 400


def unit_vectors(values: Array, axis: int = 0) -> Array:
    """Centre `values` along `axis` and scale them to length 1.

    Dot products of such vectors are Pearson's r. A constant vector becomes zeros.
    """
    xp = namespace(values)
    first = (slice(None),) * (axis % values.ndim) + (slice(0, 1),)
    centred = values - values[first]  # subtracted first, so that a constant becomes exactly 0
    centred = centred - xp.mean(centred, axis=axis, keepdims=True)
    length = xp.linalg.vector_norm(centred, axis=axis, keepdims=True)
    return centred / xp.where(length > 0, length, xp.ones_like(length))


def pearson(a: Array, b: Array, axis: int = 0) -> Array:
    """Pearson's r along `axis`, broadcast over the other axes. It is 0 where either is constant.

    >>> pearson(np.array([[1, 1], [2, 1], [3, 1]]), np.array([[6], [4], [2]])).round(6)
    array([-1.,  0.])
    """
    xp = namespace(a)
    return xp.clip(xp.sum(unit_vectors(a, axis) * unit_vectors(b, axis), axis=axis), -1, 1)


def inverse_length(squares: Array, floor: float = 0) -> Array:
    """One over the roots of sums of squares, and 0 for those no more than `floor`."""
    xp = namespace(squares)
    return 1 / xp.sqrt(xp.where(squares > floor, squares, xp.inf))


def centre_for_sign_flips(centred: np.ndarray) -> np.ndarray:
    """The value about which to flip the signs in each column, whose mean is 0.

    Flips need the true mean. A few noisy rows make the sample's mean a poor estimate of it, and the
    median a better one, unless that is further from the mean than chance would put it.
    """
    reach = 2 * np.sqrt(np.einsum("ij,ij->j", centred, centred)) / len(centred)
    some = centred[:: math.ceil(len(centred) / _ENOUGH_FOR_A_MEDIAN)]
    return np.median(some, axis=0).clip(-reach, reach)


def ledoit_wolf_shrinkage(lengths: np.ndarray, norm: ArrayLike, n_features: int) -> np.ndarray:
    """Ledoit and Wolf's weight of the identity in a covariance, which need not be formed.

    `lengths` (..., sample) are the centred samples' squared lengths, and `norm` (...) is the sum of
    their covariance's squared entries. scikit-learn's version needs the whole covariance.
    """
    noise = (np.square(lengths).mean(axis=-1) - norm) / lengths.shape[-1]
    distance = norm - lengths.mean(axis=-1) ** 2 / n_features  # from a multiple of the identity
    worth_keeping = distance > np.maximum(noise, 0)
    return np.divide(noise, distance, out=np.ones_like(distance), where=worth_keeping).clip(min=0)


def summing_matrix(groups: np.ndarray, n_groups: int) -> sparse.csr_array:
    """The matrix (group, row) that adds up the rows of each group. `groups` counts from 0."""
    entries = np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))
    return sparse.csr_array(entries, (n_groups, len(groups)))


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of the rows of `values` in each group. `groups` numbers them from 0."""
    sums = summing_matrix(groups, groups.max() + 1) @ values.reshape(len(values), -1)
    return sums.reshape(-1, *values.shape[1:])


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of the rows in each group, skipping NaN. It is NaN where a group has no value.

    >>> group_means(np.array([1.0, 5.0, 3.0, np.nan]), np.array([1, 0, 1, 0]))
    array([5., 2.])
    """
    sums = group_sums(values, groups)
    counts = np.bincount(groups).reshape(-1, *[1] * (values.ndim - 1))
    if np.isnan(sums).any():
        present = ~np.isnan(values)
        sums, counts = group_sums(np.where(present, values, 0), groups), group_sums(present, groups)
    with np.errstate(invalid="ignore"):
        sums /= counts
    return sums


def even_blocks(n_rows: int, row_size: int) -> list[slice]:
    """Cut rows of `row_size` values into runs of equal length, each of which fits the cache.

    >>> even_blocks(10, 100_000)
    [slice(0, 5, None), slice(5, 10, None)]
    """
    n_blocks = min(math.ceil(n_rows * row_size / _BLOCK_VALUES), n_rows)
    return [slice(i * n_rows // n_blocks, (i + 1) * n_rows // n_blocks) for i in range(n_blocks)]


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Some rows, by position, of an array, a table or a list."""
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return getattr(values, "iloc", values)[rows]


def nearest_label(labels: ArrayLike, value: object, name: str) -> int:
    """Where `value` stands among an axis's `labels`: the nearest float, or else the equal label.

    A number that lies further outside the axis than one of its steps, or than a tenth of itself,
    is refused: it is probably in another unit.

    >>> nearest_label([4.0, 8.0, 16.0], 7, "freq")
    1
    """
    labels = np.asarray(labels)
    if labels.dtype.kind == "f" and isinstance(value, numbers.Real):
        distances = np.abs(labels - float(value))
        nearest = int(distances.argmin())
        step = min(np.abs(np.delete(labels, nearest) - labels[nearest]), default=0.0)
        if distances[nearest] <= max(step, 0.1 * abs(float(value))) or (
            labels.min() <= float(value) <= labels.max()
        ):
            return nearest
        raise ValueError(
            f"{name}={value!r} lies outside the data, whose {name} runs from {labels.min():g} to "
            f"{labels.max():g}. Times are in seconds, and frequencies in hertz."
        )
    if value not in labels.tolist():
        raise ValueError(f"{name}={value!r} must be one of {labels.tolist()}.")
    return labels.tolist().index(value)
