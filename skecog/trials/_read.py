"""The one intake that every estimator uses: values, labels, and checks on both."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._parameters import one_of
from ._epochs import epochs_axes, from_epochs
from ._kinds import channel_kinds
from ._layout import AXES, Coords, Layout, take_coords
from ._names import match_names

if TYPE_CHECKING:
    import mne

TrialsLike: TypeAlias = "ArrayLike | xr.DataArray | mne.BaseEpochs"  # what `read_trials` takes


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

    def stimulus_ids(self, given: str | ArrayLike | None = None) -> np.ndarray | None:
        """Each trial's id: from `given`, the coordinate that it names, or else ``stimulus``."""
        names = [name for name, (dims, _) in self.coords.items() if dims == ("trial",)]
        if given is None and "stimulus" not in names:
            return None
        if isinstance(given := "stimulus" if given is None else given, str):
            one_of("stimulus", given, names)
            given = self.coords[given][1]
        if (ids := np.asarray(given)).shape != (len(self),):
            raise ValueError(
                f"stimulus has the shape {ids.shape}. Give an id to each of the {len(self)} trials."
            )
        if (missing := pd.isna(ids)).any():
            raise ValueError(
                f"stimulus is missing in trial {missing.argmax()}. Drop the trials that have none."
            )
        return ids

    def take_trials(self, rows: slice | np.ndarray) -> "Trials":
        """Keep the trials `rows`, with their labels."""
        return Trials(self.values[rows], self.layout, take_coords(self.coords, rows))

    def aligned(self, fitted: Layout, estimator: str, name: str = "X") -> "Trials":
        """These trials with channels in the order of `fitted`, whose other axes must match."""
        by_channel = fitted.dims[:1] == ("channel",)
        fitted.check_like(self.layout, estimator, "channel" if by_channel else None, name)
        order = match_channels(fitted, self.layout) if by_channel else slice(None)
        return self.take_channels(order)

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
        own = {
            "channel" if key == "electrode" else key: values[0]
            for key, (dims, values) in self.coords.items()
            if dims == ("trial", "channel")
        }
        named = Trials(self.values, self.layout.along("channel", **own), coords)
        return named.take_channels(np.flatnonzero(names[0] != ""))

    def take_channels(self, index: np.ndarray | slice) -> "Trials":
        """Keep the channels `index`. This loads them, unless they are all."""
        if isinstance(index, slice) or np.array_equal(index, np.arange(self.layout.shape[0])):
            return self
        coords = take_coords(self.coords, index, "channel")
        return Trials(self.values[:, index], self.layout.take("channel", index), coords)

    def neural_mask(self) -> np.ndarray:
        """Which channels a model may read in each trial, (trial, channel), in a stack too."""
        if "electrode" not in self.coords:
            return np.broadcast_to(self.layout.kinds(self.values).neural, self.values.shape[:2])
        names, types, bad = self.coords["electrode"][1], self.get("channel_type"), self.get("bad")
        mask = np.asarray(names != "")
        types = np.broadcast_to("" if types is None else types, mask.shape)
        rows: dict[tuple[str, ...], list[int]] = {}  # two subjects may give one name two types
        for row, (own, stated) in enumerate(zip(names.tolist(), types.tolist(), strict=True)):
            rows.setdefault((*own, *stated), []).append(row)
        declared = self.layout.attrs.get("triggers") == "declared"
        for same in rows.values():
            real = np.flatnonzero(mask[same[0]])
            kinds = channel_kinds(names[same[0], real], types[same[0], real], declared=declared)
            mask[np.ix_(np.array(same), real)] = kinds.neural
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


def column_names(X: Any) -> list[str] | None:
    """The names of a DataFrame's columns, if they are text."""
    names = list(getattr(X, "columns", []))
    return names if names and all(isinstance(name, str) for name in names) else None


def unwrap(X: Any, *, find_triggers: bool = True, tfr_units: str | None = None) -> Any:
    """Make MNE's trials or a DataArray a DataArray in the usual axis order; pass the rest on."""
    axes = epochs_axes(X)
    if tfr_units is not None and "freq" not in axes:
        raise ValueError(
            f"tfr_units={tfr_units!r} is for MNE's EpochsTFR and EpochsSpectrum. Leave it out, "
            "and pass an array of power as its square root."
        )
    if axes:
        values, layout, coords = from_epochs(X, find_triggers=find_triggers, tfr_units=tfr_units)
        return layout.wrap(values, coords)
    if np.ma.isMaskedArray(X) and X.dtype.kind in "fiu" and X.mask.any():  # asarray would unmask it
        return np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    if not isinstance(X, xr.DataArray) or X.ndim == 0:
        return X
    if "trial" not in X.dims:
        if X.dims[0] in AXES:
            raise ValueError(
                f"The data have the axes {X.dims} and none named 'trial'. For a single trial, "
                "use X.isel(trial=[i]) or X.expand_dims('trial')."
            )
        X = X.swap_dims({X.dims[0]: "trial"})
    # Axes with other names have no usual place, so then only `trial` is moved.
    order = AXES if set(X.dims) <= set(AXES) else dict.fromkeys(("trial", *X.dims))
    dims = tuple(dim for dim in order if dim in X.dims)
    return X if dims == X.dims else X.transpose(*dims)


def trial_coord(X: Any, name: str) -> np.ndarray | None:
    """One value of the coordinate `name` for each trial, or ``None`` if `X` has none."""
    X = unwrap(X, find_triggers=False)
    if not isinstance(X, xr.DataArray) or name not in X.coords:
        return None
    coord = X.coords.variables[name]
    return np.broadcast_to(coord.values, len(X)) if coord.dims in {(), ("trial",)} else None


def subject_rows(subjects: ArrayLike | None, n_trials: int) -> dict[Any, np.ndarray]:
    """The rows of each subject, in order of appearance. Without subjects, all are ``None``'s."""
    if subjects is None:
        return {None: np.arange(n_trials)}
    codes, names = pd.factorize(np.broadcast_to(subjects, n_trials), use_na_sentinel=False)
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names.tolist())}


def take_apart(X: xr.DataArray) -> tuple[Layout, Coords]:
    """The layout of labelled trials, and their coordinates that vary by trial."""
    by_trial: Coords = {}
    shared: Coords = {}
    for key, coord in X.coords.variables.items():
        dims = tuple(map(str, coord.dims))
        (by_trial if "trial" in dims else shared)[str(key)] = dims, coord.values
    layout = Layout(tuple(map(str, X.dims[1:])), X.shape[1:], shared, X.attrs, labelled=True)
    return layout, by_trial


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
