"""The one intake that every estimator uses: values, labels, and checks on both."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from sklearn.utils import check_array

from ._epochs import from_epochs, is_epochs
from ._intake import unwrap
from ._layout import Coords, Layout

_ROW = 8192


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
        return self._take_channels(order)

    def without_triggers(self) -> "Trials":
        """These trials less their trigger channels."""
        return self._take_channels(self.layout.signals)

    def unstacked(self, name: str = "X") -> "Trials":
        """One subject's rows of a stack, with its channels' labels and no padding. Others pass."""
        if "electrode" not in self.coords:
            return self
        names, subjects = self.coords["electrode"][1], self.get("subject")
        listed = names.tolist()  # lists compare far faster than arrays of objects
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
        real = names[0] != ""
        return named if real.all() else named._take_channels(np.flatnonzero(real))

    def _take_channels(self, index: np.ndarray | slice) -> "Trials":
        if isinstance(index, slice):
            return self
        return Trials(self.values[:, index], self.layout.take("channel", index), self.coords)

    def wrap(self, values: np.ndarray, layout: Layout | None = None) -> Any:
        """Label a result for these trials, which has `layout` or else their own."""
        return (layout or self.layout).wrap(values, self.coords)


def read_trials(
    X: Any, *, columns: str = "channel", name: str = "X", vector: bool = False
) -> Trials:
    """Take an array, DataArray or Epochs apart, without copying or reading its values.

    `columns` names the second axis of a plain 2-D array. Use `find_absent` on what you read.
    """
    if is_epochs(X):
        return Trials(*from_epochs(X))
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
    by_trial: Coords = {}
    shared: Coords = {}
    for key, coord in X.coords.variables.items():
        dims = tuple(map(str, coord.dims))
        (by_trial if "trial" in dims else shared)[str(key)] = dims, coord.values
    layout = Layout(tuple(map(str, X.dims[1:])), values.shape[1:], shared, X.attrs, labelled=True)
    return Trials(values, layout, by_trial)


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
    # A sum is finite only if all its terms are, and BLAS gives one in a single fast pass.
    if values.flags.forc and math.isfinite(_sum_of_squares(values.ravel("K"))):
        return np.zeros(shape, bool)
    series = values.reshape(*shape, -1)
    ones = np.ones(series.shape[2], series.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        sums = series[..., 0] if len(ones) == 1 else series @ ones
    absent = ~np.isfinite(sums)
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


def _sum_of_squares(flat: np.ndarray) -> float:
    # In short rows, or BLAS wakes its own threads, which then spin on the cores that ours need.
    tail, rows = flat[: len(flat) % _ROW], flat[len(flat) % _ROW :].reshape(-1, _ROW)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.vdot(tail, tail) + np.vecdot(rows, rows).sum()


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
    position = {name: i for i, name in enumerate(names.tolist())}
    if len(position) < len(names):
        raise ValueError("X repeats a channel name, so its channels cannot be matched to fit's.")
    if missing := [name for name in known.tolist() if name not in position]:
        raise ValueError(f"X lacks the channels {missing}, which it had in fit. Pass them too.")
    return np.array([position[name] for name in known.tolist()])
