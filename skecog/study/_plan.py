"""Turn a study's settings into a split of the stimuli and an arrangement of the targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..model_selection import stimulus_split
from ._data import StudyData

PARTS = ("train", "valid", "test")
THESIS_BANDS = {"theta": (4.0, 7.0), "gamma": (17.0, 26.0)}
_FEWEST = 3  # stimuli in a part: with two, every r is 1 or -1

Bands = Mapping[str, tuple[float, float]]


def split_stimuli(split: Sequence[Any], data: StudyData, seed: int) -> list[np.ndarray]:
    """The training, validation and test rows of ``data.responses``."""
    if not hasattr(split, "__len__") or len(split) != 3:
        raise ValueError(
            f"split={split!r} must be three shares, such as (0.6, 0.2, 0.2), or three arrays of "
            "rows: for training, validation and testing."
        )
    n_distinct = data.pictures.max() + 1
    too_few = ValueError(
        f"split leaves fewer than {_FEWEST} stimuli in a part, of {n_distinct} "
        "distinct ones. Equal images or feature rows count once, unless stimulus= tells them apart."
    )
    if all(np.ndim(part) == 0 for part in split):
        if min(split) <= 0 or not np.isclose(sum(split), 1):
            raise ValueError(f"split={split!r} must be positive shares that add up to 1.")
        if n_distinct < 3 * _FEWEST:
            raise too_few
        pictures = data.pictures
        parts = list(stimulus_split(pictures, groups=pictures, sizes=split, random_state=seed))
    else:
        parts = _given_parts(split, data)
    if min(map(len, parts)) < _FEWEST:
        raise too_few
    return parts


def _given_parts(split: Sequence[Any], data: StudyData) -> list[np.ndarray]:
    try:
        parts = [np.flatnonzero(np.bincount(data.rows[np.asarray(part)])) for part in split]
    except IndexError as error:
        raise ValueError(
            f"split must index the {len(data.rows)} rows of responses, but {error}."
        ) from None
    shown = [np.bincount(data.pictures[part], minlength=len(data.pictures)) > 0 for part in parts]
    if np.sum(shown, axis=0).max() > 1:
        raise ValueError(
            "split puts one stimulus, or two equal images, in two parts, which would leak. "
            "Use stimulus_split, or pass shares such as (0.6, 0.2, 0.2)."
        )
    return parts


@dataclass(frozen=True)
class Targets:
    """The targets as (site, freq, window): each site chooses a layer and a window per band.

    Without frequencies or windows that axis has length 1. Every other axis belongs to the sites.
    """

    site_dims: tuple[str, ...]
    inner_dims: tuple[str, ...]  # those of freq and window that exist
    shape: tuple[int, int, int]
    bands: Bands
    inside: np.ndarray  # (band, freq) mask; one band of everything if there are no bands

    @property
    def window_dim(self) -> str | None:
        return next((dim for dim in self.inner_dims if dim != "freq"), None)

    def arrange(self, responses: xr.DataArray) -> np.ndarray:
        """The values as (stimulus, site, freq, window)."""
        ordered = responses.transpose("trial", *self.site_dims, *self.inner_dims)
        return ordered.values.reshape(-1, *self.shape)


def plan_targets(responses: xr.DataArray, bands: Bands | None) -> Targets:
    """Check the bands against the responses' frequencies."""
    bands, inside = _read_bands(responses, bands)
    window = next((dim for dim in ("window", "time") if dim in responses.dims), None)
    inner = (*(["freq"] if bands else []), *([window] if window else []))
    sites = tuple(str(dim) for dim in responses.dims[1:] if dim not in inner)
    n_sites = math.prod(responses.sizes[dim] for dim in sites)
    shape = (n_sites, inside.shape[1], responses.sizes[window] if window else 1)
    return Targets(sites, inner, shape, bands, inside)


def _read_bands(responses: xr.DataArray, bands: Bands | None) -> tuple[Bands, np.ndarray]:
    nothing: tuple[Bands, np.ndarray] = ({}, np.ones((1, 1), dtype=bool))
    if "freq" not in responses.dims or "freq" not in responses.coords:
        if bands:
            raise ValueError(
                f"bands={bands!r} needs responses with frequencies in hertz. Label the trials "
                "with as_trials before MorletAmplitude, or leave bands out."
            )
        return nothing
    freqs = responses["freq"].values.astype(float)
    if bands is None and "band" in responses.coords:  # as BandAverage names them
        names = map(str, responses["band"].values)
        named = {name: (freq, freq) for name, freq in zip(names, freqs.tolist(), strict=True)}
        return named, np.eye(len(freqs), dtype=bool)
    if bands is not None and (
        not isinstance(bands, Mapping) or any(np.shape(edges) != (2,) for edges in bands.values())
    ):
        raise ValueError(f"bands={bands!r} must map each name to (low, high) in hertz.")
    kept, inside = {}, []
    for name, (low, high) in (THESIS_BANDS if bands is None else bands).items():
        mask = (freqs >= low * (1 - 1e-9)) & (freqs <= high * (1 + 1e-9))
        if mask.any():
            kept[str(name)] = (float(low), float(high))
            inside.append(mask)
        elif bands is not None:
            raise ValueError(
                f"bands gives {name!r} the range {(low, high)}, which holds none of the "
                f"frequencies {freqs.round(1).tolist()} Hz. Widen it."
            )
    return (kept, np.array(inside)) if kept else nothing
