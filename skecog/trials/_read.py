"""The one intake that every estimator uses: values, labels, and checks on both."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from sklearn.utils import check_array

from ._intake import take_apart, unwrap
from ._kinds import channel_kinds, sample_rows
from ._layout import Coords, Layout
from ._names import match_names


@dataclass(frozen=True)
class Trials:
    """Numeric `values` of shape ``(trial, *layout.shape)``, and the `coords` that vary by trial.

    The values are the caller's own array, memory map or Dask array: read them, never write.
    """

    values: Any
    layout: Layout
    coords: Coords

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def dtype(self) -> np.dtype:
        """The type to compute in: float32 stays, as do integers that it holds exactly."""
        return np.result_type(self.values.dtype, np.float32)

    def get(self, name: str) -> np.ndarray | None:
        """The values of a coordinate, or ``None``."""
        return self.coords[name][1] if name in self.coords else self.layout.get(name)

    def read(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Load some trials as floats."""
        return np.asarray(self.values[rows], dtype=self.dtype)

    def aligned(self, fitted: Layout, estimator: str, name: str = "X") -> "Trials":
        """These trials with channels in the order of `fitted`, whose other axes must match."""
        by_channel = fitted.dims[:1] == ("channel",)
        fitted.check_like(self.layout, estimator, "channel" if by_channel else None, name)
        order = match_channels(fitted, self.layout) if by_channel else slice(None)
        return self.take_channels(order)

    def without_triggers(self) -> "Trials":
        """These trials less their trigger channels."""
        return self.take_channels(self.layout.signals)

    def unstacked(self, name: str = "X") -> "Trials":
        """One subject's rows of a stack, with its channels' labels and no padding. Others pass."""
        if "electrode" not in self.coords:
            return self
        names, subjects = self.coords["electrode"][1], self.get("subject")
        listed = names.tolist()
        several = subjects is not None and (subjects != subjects.flat[0]).any()
        if several or listed.count(listed[0]) < len(listed):
            raise ValueError(
                f"{name} stacks subjects, whose electrodes differ. Fit each on its own, as "
                "PerSubject does."
            )
        if "channel" not in self.layout.dims:
            return self
        coords = {key: coord for key, coord in self.coords.items() if "channel" not in coord[0]}
        own: Coords = {
            "channel" if key == "electrode" else key: (("channel",), values[0])
            for key, (dims, values) in self.coords.items()
            if dims == ("trial", "channel")
        }
        named = Trials(self.values, replace(self.layout, coords=self.layout.coords | own), coords)
        return named.take_channels(np.flatnonzero(names[0] != ""))

    def take_channels(self, index: np.ndarray | slice) -> "Trials":
        """Keep the channels `index`. This loads them, unless they are all."""
        if isinstance(index, slice) or np.array_equal(index, np.arange(self.layout.shape[0])):
            return self
        coords = {
            name: (dims, values.take(index, dims.index("channel")) if "channel" in dims else values)
            for name, (dims, values) in self.coords.items()
        }
        return Trials(self.values[:, index], self.layout.take("channel", index), coords)

    def neural_mask(self) -> np.ndarray:
        """Which channels a model may read in each trial, (trial, channel), in a stack too."""
        if "electrode" not in self.coords:
            return np.broadcast_to(self.layout.kinds(self.values).neural, self.values.shape[:2])
        names, types, bad = (self.get(name) for name in ("electrode", "channel_type", "bad"))
        mask = np.asarray(names != "")
        rows: dict[tuple[str, ...], list[int]] = {}
        for row, own in enumerate(self.coords["electrode"][1].tolist()):
            rows.setdefault(tuple(own), []).append(row)
        for own, same in rows.items():
            real = np.flatnonzero(mask[same[0]])
            stated = None if types is None else np.broadcast_to(types, mask.shape)[same[0], real]
            mask[np.ix_(same, real)] = channel_kinds(np.array(own)[real], stated).neural
        return mask if bad is None else mask & ~bad.astype(bool)

    def wrap(self, values: np.ndarray, layout: Layout | None = None) -> Any:
        """Label a result for these trials, which has `layout` or else their own."""
        return (layout or self.layout).wrap(values, self.coords)


def read_trials(
    X: Any, *, columns: str = "channel", name: str = "X", vector: bool = False
) -> Trials:
    """Take an array, DataArray or Epochs apart, without copying or reading its values.

    `columns` names the second axis of a plain 2-D array. Use `find_absent` on what you read.
    """
    X = unwrap(X)
    values = X.data if isinstance(X, xr.DataArray) else X
    is_array = isinstance(values, np.ndarray) or hasattr(values, "dask")
    if not (is_array and values.dtype.kind in "fiub" and values.ndim > 1 - vector and values.size):
        # Converts what can be, and otherwise raises the errors that scikit-learn users know.
        values = check_array(
            values, ensure_2d=not vector, allow_nd=True, ensure_all_finite=False, input_name=name
        )
        if values.size == 0:
            raise ValueError(f"{name} has the shape {values.shape}, and so holds no values.")
    if not isinstance(X, xr.DataArray):
        values = values if hasattr(values, "dask") else np.asarray(values)
        return Trials(values, Layout.plain(values.shape[1:], columns), {})
    return Trials(values, *take_apart(X))


def read_complete(X: Any, *, remedy: str, name: str = "X", vector: bool = False) -> Trials:
    """Like `read_trials`, but load the values as floats, and refuse NaN and absent channels.

    With `vector`, one value per trial is accepted too.
    """
    trials = read_trials(X, name=name, vector=vector).unstacked(name)
    values = trials.read()
    find_absent(values, trials.layout, refuse=remedy, name=name)
    return replace(trials, values=values)


def find_absent(
    values: np.ndarray,
    layout: Layout,
    rows: Any = None,
    *,
    refuse: str | None = None,
    name: str = "X",
) -> np.ndarray:
    """Mark the channels that are NaN for a whole trial, and refuse any other NaN or infinity.

    Parameters
    ----------
    values : ndarray of shape (trial, *layout.shape)
        Floats.
    layout : Layout
        Their axes and names.
    rows : sequence of int, optional
        The overall numbers of these trials, for errors.
    refuse : str, optional
        If given, absent channels are an error too, with this remedy.
    name : str
        What to call the data in errors.

    Returns
    -------
    ndarray of bool, shape (trial, channel)
        Data without a channel axis count as one channel.
    """
    by_channel = layout.dims[:1] != ("time",) and values.ndim > 1
    shape = (len(values), values.shape[1] if by_channel else 1)
    series = values.reshape(*shape, -1)
    with np.errstate(invalid="ignore", over="ignore"):
        absent = ~np.isfinite(np.einsum("ijk->ij", series))  # finite only if all its terms are
    suspects = series[absent]
    whole = np.isnan(suspects).all(axis=1)
    wrong = ~np.isfinite(suspects).all(axis=1) & (~whole | (refuse is not None))
    if wrong.any():
        trial, channel = np.argwhere(absent)[wrong.argmax()]
        place = f"trial {trial if rows is None else rows[trial]}"
        if by_channel:
            labels = layout.get(layout.dims[0])
            place += f", {layout.dims[0]} {channel if labels is None else labels[channel]}"
        if whole[wrong.argmax()]:
            raise ValueError(f"{name} contains NaN throughout {place}, which is absent. {refuse}")
        raise ValueError(
            f"{name} contains NaN or infinity in {place}. Repair it, or set that channel to NaN "
            "for the whole trial, which marks it absent."
        )
    absent[absent] = whole
    return absent


def match_channels(fitted: Layout, given: Layout) -> np.ndarray | slice:
    """Index the channels of `given` in the order of `fitted`: by name if both have names."""
    known, names = fitted.channels, given.channels
    if known is None or names is None:
        if fitted.shape[0] != given.shape[0]:
            raise ValueError(
                f"X has {given.shape[0]} channels, but had {fitted.shape[0]} in fit. Pass the "
                "same channels, or name them with as_trials so that they can be matched."
            )
        return slice(None)
    if np.array_equal(known, names):
        return slice(None)
    if len(set(names.tolist())) < len(names):
        raise ValueError("X repeats a channel name, so its channels cannot be matched to fit's.")
    order = match_names(known, names)
    if missing := known[order < 0].tolist():
        raise ValueError(f"X lacks the channels {missing}, which it had in fit. Pass them too.")
    return order


@dataclass(frozen=True)
class FittedInput:
    """What a model was fitted on, against which it checks later trials.

    `given` is the layout of fit's trials, `used` lists its neural channels, and `excluded` says
    why each other one is not read. `magnitude` is the usual range of a trial's root mean square.
    """

    given: Layout
    used: np.ndarray
    excluded: dict[Any, str]
    magnitude: tuple[float, float]

    @classmethod
    def learn(cls, trials: Trials, name: str = "X") -> "FittedInput":
        """Record one subject's trials. Only a few of them are read."""
        kinds, names = trials.layout.kinds(trials.values), trials.layout.channels
        excluded = {i if names is None else names.item(i): why for i, why in kinds.reasons.items()}
        if trials.layout.dims and not kinds.neural.any():
            raise ValueError(f"{name} has no channel that a model may read: {excluded}.")
        used = np.flatnonzero(kinds.neural) if trials.layout.dims else np.zeros(1, int)
        return cls(trials.layout, used, excluded, usual_magnitude(trials, used))

    @property
    def layout(self) -> Layout:
        """The layout of what the model reads."""
        return self.given.take("channel", self.used) if self.excluded else self.given

    def select(
        self, trials: Trials, estimator: str, name: str = "X", tolerance: float = 10
    ) -> Trials:
        """The channels of `trials` that the model reads, in its order. See `channels`."""
        return trials.take_channels(self.channels(trials, estimator, name, tolerance))

    def channels(
        self, trials: Trials, estimator: str, name: str = "X", tolerance: float = 10
    ) -> np.ndarray | slice:
        """Index the channels of `trials` that the model reads, for callers that read in batches.

        Other axes, a missing or newly bad channel, and values that are `tolerance` times larger or
        smaller than fit's are refused. A model that absorbs any scale passes ``math.inf``.
        """
        layout, by_channel = trials.layout, self.given.dims[:1] == ("channel",)
        self.given.check_like(layout, estimator, "channel" if by_channel else None, name)
        index = self._match(layout, estimator, name) if by_channel else slice(None)
        check_unit(trials, index, self.magnitude, estimator, name, tolerance)
        return index

    def _match(self, layout: Layout, estimator: str, name: str) -> np.ndarray | slice:
        index: np.ndarray | slice
        named = self.given.channels is not None and layout.channels is not None
        if not named and self.excluded and layout.shape[0] == self.given.shape[0]:
            index = self.used
        else:
            index = match_channels(self.layout if named else self.given, layout)
        bad = layout.get("bad")
        if bad is not None and bad[index].any():
            names = np.arange(len(bad)) if layout.channels is None else layout.channels
            raise ValueError(
                f"{name} marks the channels {names[index][bad[index].astype(bool)].tolist()} bad, "
                f"but {estimator} was fitted on them. Mark them bad in both, and fit again."
            )
        return index


def usual_magnitude(trials: Trials, channels: np.ndarray | slice) -> tuple[float, float]:
    """The range in which a trial's root mean square usually lies, for `check_unit`."""
    sizes = _magnitudes(trials, channels)
    low, high = np.quantile(sizes, [0.05, 0.95]) if len(sizes) else (0, np.inf)
    return float(low), float(high)


def check_unit(
    trials: Trials,
    channels: np.ndarray | slice,
    magnitude: tuple[float, float],
    estimator: str,
    name: str = "X",
    tolerance: float = 10,
) -> None:
    """Refuse values that are `tolerance` times larger or smaller than fit's `magnitude`."""
    if tolerance == np.inf:
        return
    sizes, (low, high) = _magnitudes(trials, channels), magnitude
    if len(sizes) * np.prod(trials.layout.shape) < 16:  # a few values may be anything by chance
        return
    if not low / tolerance <= (size := np.median(sizes)) <= high * tolerance:
        raise ValueError(
            f"{name} has values of about {size:.2g}, but {estimator} was fitted on values of "
            f"{low:.2g} to {high:.2g}. Give both in the same unit."
        )


def _magnitudes(trials: Trials, channels: np.ndarray | slice) -> np.ndarray:
    """The root mean square of a few trials, apart from those that are all 0 or absent."""
    values = trials.read(sample_rows(len(trials)))
    values = (values[:, channels] if values.ndim > 1 else values).reshape(len(values), -1)
    present = np.isfinite(values)
    squares = np.square(values, dtype=float).sum(axis=1, where=present)
    return np.sqrt(squares[squares > 0] / present.sum(axis=1)[squares > 0])
