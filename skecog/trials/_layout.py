"""What one trial looks like: its axes, their labels, and the arithmetic of its times."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ._kinds import ChannelKinds, channel_kinds, sample_rows

AXES = ("trial", "channel", "freq", "time", "window")
Coords = dict[str, tuple[tuple[str, ...], np.ndarray]]
Interval = tuple[float | None, float | None]

_ROUNDING = 0.01  # of a sample


@dataclass(frozen=True)
class TimeAxis:
    """`n` samples at `sfreq` hertz, the first at `tmin` seconds."""

    sfreq: float
    tmin: float
    n: int

    def __post_init__(self) -> None:
        if not (isinstance(self.sfreq, numbers.Real) and 0 < self.sfreq < math.inf):
            raise ValueError(f"sfreq={self.sfreq!r} must be a positive rate in hertz.")
        if not (isinstance(self.tmin, numbers.Real) and math.isfinite(self.tmin)):
            raise ValueError(f"tmin={self.tmin!r} must be the first sample's time in seconds.")

    @classmethod
    def from_times(cls, times: np.ndarray) -> "TimeAxis":
        """Recover the rate from at least two evenly spaced times."""
        times = np.asarray(times, dtype=float)
        step = (times[-1] - times[0]) / (len(times) - 1)
        if not step > 0 or np.abs(times[1:] - times[:-1] - step).max() > 0.1 * step:
            raise ValueError(
                "The time coordinate must rise in even steps. Give exact times with "
                "as_trials(array, sfreq=..., tmin=...)."
            )
        return cls(float(f"{1 / step:.12g}"), float(times[0]), len(times))

    @property
    def times(self) -> np.ndarray:
        """Each sample's time in seconds."""
        return self.tmin + np.arange(self.n) / self.sfreq

    def samples(self, interval: Interval, name: str) -> slice:
        """The samples of `interval`, ends included. `name` is the parameter, for errors."""
        epoch = f"{self.tmin:.6g} to {self.tmin + (self.n - 1) / self.sfreq:.6g} s"
        try:
            start, stop = ((t - self.tmin) * self.sfreq if t is not None else t for t in interval)
            first = 0 if start is None else math.ceil(start - _ROUNDING)
            last = self.n - 1 if stop is None else math.floor(stop + _ROUNDING)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"{name}={interval!r} must be (start, stop) in seconds, within {epoch}."
            ) from None
        if start is not None and stop is not None and start > stop:
            problem = "is reversed"
        elif min(first, last) < 0 or max(first, last) >= self.n:
            problem = "reaches outside the epoch"
        elif first > last:
            problem = f"holds no sample at {self.sfreq:g} Hz"
        else:
            return slice(first, last + 1)
        raise ValueError(
            f"{name}={interval!r} {problem}. The epoch runs from {epoch} (n_features={self.n} "
            "samples): give (start, stop) in seconds within it, or None for an end."
        )


@dataclass(frozen=True)
class Layout:
    """The axes after ``trial``, with the coordinates that do not vary by trial.

    A plain array has ``labelled=False``: its axes are named by position, it has no coordinates,
    and `wrap` leaves results plain.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: Coords = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    labelled: bool = False

    @classmethod
    def plain(cls, shape: tuple[int, ...], columns: str) -> "Layout":
        """The layout of a plain array. `columns` names the axis if there is only one."""
        middle = ["freq"] if len(shape) == 3 else [f"axis_{i}" for i in range(2, len(shape))]
        return cls(
            (columns,)[: len(shape)] if len(shape) < 2 else ("channel", *middle, "time"), shape
        )

    def get(self, name: str) -> np.ndarray | None:
        """The values of a coordinate, or ``None``."""
        return self.coords[name][1] if name in self.coords else None

    @property
    def channels(self) -> np.ndarray | None:
        """The channels' names, or ``None``."""
        return self.get("channel") if "channel" in self.dims else None  # not one selected channel

    def kinds(self, values: Any = None) -> ChannelKinds:
        """What each channel is, by the labels and by a few trials of `values` if they are given.

        Data without a channel axis count as neural throughout.
        """
        if self.dims[:1] != ("channel",):
            return ChannelKinds(np.full(self.shape[:1], "neural", dtype=object), {})
        names = np.arange(self.shape[0]) if self.channels is None else self.channels
        sample = sfreq = None
        if values is not None and self.dims == ("channel", "time") and len(values) >= 4:
            sample, times = np.asarray(values[sample_rows(len(values))]), self.get("time")
            if times is not None and times.dtype.kind == "f" and np.ptp(times) > 0:
                sfreq = (len(times) - 1) / np.ptp(times)
        declared = self.attrs.get("triggers") == "declared"
        types, bad = self.get("channel_type"), self.get("bad")
        return channel_kinds(names.tolist(), types, bad, sample, sfreq, declared=declared)

    def with_triggers_typed(self, values: Any) -> "Layout":
        """This layout, in which the channels that only `values` show to be triggers are typed so.

        The type then travels through steps after which the signal would no longer show it.
        """
        by_labels, by_signal = self.kinds(), self.kinds(values)
        if (same := by_labels.kinds == by_signal.kinds).all():
            return self
        types = self.get("channel_type")
        found = np.where(by_signal.kinds == "trigger", "stim", "misc")
        types = np.where(same, "" if types is None else types, found)
        return self.along("channel", channel_type=types)

    def along(self, dim: str, /, **labels: ArrayLike) -> "Layout":
        """This layout with these coordinates along the axis `dim`."""
        added: Coords = {name: ((dim,), np.array(values)) for name, values in labels.items()}
        return replace(self, coords=self.coords | added)

    def named(self, channels: Any) -> "Layout":
        """This layout with these channel names."""
        return self.along("channel", channel=channels)

    def check_like(
        self, other: "Layout", estimator: str, skip: str | None = None, name: str = "X"
    ) -> None:
        """Raise unless `other` has the same axes and labels, apart from the axis `skip`.

        This layout is the one that `estimator` was fitted on, and `name` is the other's.
        """
        if not self.is_like(other, skip):
            raise ValueError(
                f"{name} has {other.describe(skip)}, but {estimator} was fitted on "
                f"{self.describe(skip)}. Prepare both in the same way."
            )

    def is_like(self, other: "Layout", skip: str | None = None) -> bool:
        """Whether the sizes and the labels that both have agree, apart from the axis `skip`."""
        if len(self.dims) != len(other.dims):
            return False
        if self.labelled and other.labelled and self.dims != other.dims:
            return False
        return all(
            dim == skip or (size == other_size and _same_labels(self.get(dim), other.get(dim)))
            for dim, size, other_size in zip(self.dims, self.shape, other.shape, strict=True)
        )

    def describe(self, skip: str | None = None) -> str:
        """The axes in words, for errors."""
        parts = []
        for dim, size in zip(self.dims, self.shape, strict=True):
            labels = None if dim == skip else self.get(dim)
            ends = "" if labels is None else f" ({labels[0]} to {labels[-1]})"
            parts.append(f"{size} along {dim}{ends}")
        return ", ".join(parts)

    def take(self, dim: str, index: slice | np.ndarray) -> "Layout":
        """Keep the entries `index` of an axis, with their labels."""
        axis = self.dims.index(dim)
        kept = np.arange(self.shape[axis])[index]
        shape = (*self.shape[:axis], len(kept), *self.shape[axis + 1 :])
        return replace(self, shape=shape, coords=take_coords(self.coords, kept, dim))

    def swap(self, dim: str, sizes: Mapping[str, int], **coords: Any) -> "Layout":
        """Put the axes `sizes` in place of `dim`, whose labels are dropped.

        Each of `coords` is ``(dims, values)``, as in xarray.
        """
        axis = self.dims.index(dim)
        labels = {name: coord for name, coord in self.coords.items() if dim not in coord[0]}
        if self.labelled:
            for name, (dims, values) in coords.items():
                labels[name] = ((dims,) if isinstance(dims, str) else dims, np.asarray(values))
        return replace(
            self,
            dims=(*self.dims[:axis], *sizes, *self.dims[axis + 1 :]),
            shape=(*self.shape[:axis], *sizes.values(), *self.shape[axis + 1 :]),
            coords=labels,
        )

    def time_axis(self, sfreq: float | None, tmin: float | None) -> TimeAxis:
        """The last axis's times, from the labels or else from a step's `sfreq` and `tmin`."""
        times = self.get("time")
        if times is None or len(times) < 2:
            tmin = tmin if times is None else float(times[0])
            if sfreq is None or tmin is None:
                missing = [n for n, v in [("sfreq", sfreq), ("tmin", tmin)] if v is None]
                raise ValueError(
                    f"X does not carry its times. Pass {' and '.join(missing)} to this step, or "
                    "label the data once with as_trials(X, sfreq=..., tmin=...)."
                )
            return TimeAxis(sfreq, tmin, self.shape[-1])
        axis = TimeAxis.from_times(times)
        for name, given, known, slack in [
            ("sfreq", sfreq, axis.sfreq, 1e-4 * axis.sfreq),
            ("tmin", tmin, axis.tmin, 0.5 / axis.sfreq),
        ]:
            if given is not None and not abs(given - known) <= slack:
                raise ValueError(
                    f"{name}={given!r} contradicts the data's labels, which say {known:.6g}. "
                    f"Leave {name} out."
                )
        return axis

    def rate(self, sfreq: float | None) -> float:
        """The sampling rate, from the labels or else from a step's `sfreq`."""
        return self.time_axis(sfreq, None if "time" in self.coords else 0.0).sfreq

    def wrap(self, values: np.ndarray, trial_coords: Coords) -> Any:
        """Give `values`, which have this layout, its labels and those of the trials."""
        if not self.labelled:
            return values
        sizes = dict(zip(("trial", *self.dims), values.shape, strict=True))
        fitting = {
            name: (dims, labels)
            for name, (dims, labels) in trial_coords.items()
            if labels.shape == tuple(sizes.get(dim) for dim in dims)
        }
        return xr.DataArray(values, fitting | self.coords, tuple(sizes), attrs=dict(self.attrs))


def take_coords(coords: Coords, index: slice | np.ndarray, dim: str = "trial") -> Coords:
    """`coords` at the entries `index` of the axis `dim`."""
    return {
        name: (dims, values[(slice(None),) * dims.index(dim) + (index,)] if dim in dims else values)
        for name, (dims, values) in coords.items()
    }


def _same_labels(ours: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    if ours is None or theirs is None or (ours == theirs).all():
        return True
    return ours.dtype.kind == theirs.dtype.kind == "f" and bool(
        np.abs(ours - theirs).max() <= 1e-6 * max(np.abs(ours).max(), 1)
    )
