"""Build DataArrays quickly.

xarray's constructor indexes and checks every coordinate afresh, which takes longer than most steps
take for one trial. Successive results mostly have the same labels, so their indexes are kept.
"""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

Coords = dict[str, tuple[tuple[str, ...], np.ndarray]]


def label(
    values: np.ndarray, dims: tuple[str, ...], coords: Coords, attrs: Mapping[str, Any]
) -> xr.DataArray:
    """``xr.DataArray(values, coords, dims, attrs=attrs)``, for `coords` that are known to fit."""
    variables: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, xr.Index] = {}
    for name, (along, labels) in coords.items():
        if along != (name,):
            variables[name] = xr.Variable(along, labels.copy())
            continue
        indexes[name], variable = (
            _index(name, labels.copy())
            if labels.dtype.kind not in "biufU"
            else _kept_index(name, labels.dtype, labels.tobytes())
        )
        variables[name] = variable.copy(deep=False)  # with attributes of its own
    data = xr.Variable(dims, values, dict(attrs))
    return xr.DataArray(data, variables, indexes=indexes, fastpath=True)


def _index(name: str, labels: np.ndarray) -> tuple[xr.Index, xr.Variable]:
    coords = xr.Coordinates({name: (name, labels)})
    return coords.xindexes[name], coords.variables[name]


@lru_cache(maxsize=32)
def _kept_index(name: str, dtype: np.dtype, content: bytes) -> tuple[xr.Index, xr.Variable]:
    return _index(name, np.frombuffer(content, dtype))  # read-only, so safe to share
