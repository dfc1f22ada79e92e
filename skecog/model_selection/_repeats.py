"""Tell which rows show the same stimulus, from labels or from the data."""

import os
from functools import reduce
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ..trials import unwrap
from ._design import are_images, encode, find_coord, link, n_rows
from ._equal_rows import equal_rows

_DISTINCTIVE = 32  # rows with fewer values, such as a few spike counts, coincide by chance


def repeat_groups(*arrays: Any, groups: Any = None) -> np.ndarray:
    """Label the rows so that repeats of one stimulus share a label.

    The first source available decides: `groups`; a ``stimulus`` coordinate of any of `arrays`;
    or rows that are equal within rounding (1e-4 of each column's spread).

    Parameters
    ----------
    *arrays : array-like, DataArray or Epochs of shape (n, ...)
        Usually ``X`` and ``y``. The rows of the first are always compared. Those of the others
        are compared if they are images or hold 32 values or more, so that class labels and
        small counts join nothing.
    groups : array-like of shape (n,), optional
        Stimulus ids.

    Returns
    -------
    ndarray of int of shape (n,)
        Labels from 0, in order of first appearance: ``arange(n)`` where nothing repeats.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog.model_selection import repeat_groups
    >>> repeat_groups(np.array([[1.0, 2, 3], [4, 5, 6], [1, 2, 3 + 1e-7]]))
    array([0, 1, 0])
    """
    arrays = tuple(map(unwrap, arrays))
    n = n_rows(arrays[0])
    if groups is not None:
        return encode(groups, n, "groups", sort=False)
    if (stimulus := find_coord("stimulus", *arrays)) is not None:
        labels = pd.factorize(stimulus)[0]
        labels = np.where(labels < 0, n + np.arange(n), labels)  # no id: a stimulus of its own
        return pd.factorize(labels)[0]
    found = [row_codes(array, _DISTINCTIVE if i else 1) for i, array in enumerate(arrays)]
    repeated = [codes for codes in found if codes is not None and codes.max(initial=-1) < n - 1]
    return pd.factorize(reduce(link, repeated))[0] if repeated else np.arange(n)


def row_codes(array: Any, least: int = 1) -> np.ndarray | None:
    """Codes of equal images, or of equal rows of `least` values or more; None for other data."""
    if array is None:
        return None
    listed = isinstance(array, list | tuple)
    if (listed or np.ndim(array) == 1) and (are_images(array) or _ragged(array)):
        return np.unique([_image_key(image) for image in array], return_inverse=True)[1]
    values = np.asarray(array)
    if values.dtype.kind not in "biuf" or values.ndim < 2 or np.prod(values.shape[1:]) < least:
        return None
    return pd.factorize(equal_rows(values))[0]


def _ragged(rows: Any) -> bool:
    return isinstance(next(iter(rows), None), np.ndarray) and len({row.shape for row in rows}) > 1


def _image_key(image: Any) -> str:
    if isinstance(image, str | os.PathLike):
        return os.path.realpath(image)
    return joblib.hash(np.asarray(image))
