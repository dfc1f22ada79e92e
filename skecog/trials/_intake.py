"""Give trials their labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ._epochs import from_epochs, is_epochs
from ._layout import AXES, Coords, Layout

# These would otherwise be taken for labels of the trials.
_MISSPELLED = {
    "bads": "bad",
    "stimuli": "stimulus",
    "subjects": "subject",
    "runs": "run",
} | dict.fromkeys(["channel", "ch_names"], "channels")


def column_names(X: Any) -> list[str] | None:
    """The names of a DataFrame's columns, if they are text."""
    names = list(getattr(X, "columns", []))
    return names if names and all(isinstance(name, str) for name in names) else None


def unwrap(X: Any) -> Any:
    """Turn Epochs or a DataArray into a DataArray in the usual axis order; pass the rest on."""
    if is_epochs(X):
        values, layout, coords = from_epochs(X)
        return layout.wrap(values, coords)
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
    X = unwrap(X)
    if not isinstance(X, xr.DataArray) or name not in X.coords:
        return None
    coord = X.coords.variables[name]
    return np.broadcast_to(coord.values, len(X)) if coord.dims in {(), ("trial",)} else None


def as_trials(
    data: Any,
    *,
    sfreq: float | None = None,
    tmin: float | None = None,
    channels: Sequence[Any] | None = None,
    freqs: ArrayLike | None = None,
    channel_type: ArrayLike | None = None,
    bad: ArrayLike | None = None,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    z: ArrayLike | None = None,
    line_freq: float | None = None,
    stimulus: ArrayLike | None = None,
    subject: ArrayLike | None = None,
    run: ArrayLike | None = None,
    onset: ArrayLike | None = None,
    **columns: ArrayLike,
) -> xr.DataArray:
    """Label trials once, so that no later step needs their rate, times or names.

    Parameters
    ----------
    data : array, DataArray or mne.Epochs
        Of shape (trial, channel, time) or (trial, channel, freq, time). A 2-D array is
        (trial, time) if `sfreq` is given, and (trial, channel) otherwise. An array, memory map
        or Dask array is not copied. Epochs bring their names, types, bads, positions, line
        frequency and metadata, which the arguments below replace.
    sfreq : float, optional
        Sampling rate in hertz. An array with a time axis needs it.
    tmin : float, optional
        Time of the first sample in seconds, from stimulus onset. Needed with `sfreq`.
    channels : sequence of str, optional
        Distinct channel names.
    freqs : array of shape (freq,), optional
        Frequencies in hertz, for 4-D data.
    channel_type : str or array of shape (channel,), optional
        MNE's type names, such as ``"ecog"`` or ``"ecg"``.
    bad : array, optional
        A boolean mask of bad channels, or their names.
    x, y, z : array of shape (channel,), optional
        Electrode positions in any one unit; NaN where unknown.
    line_freq : float, optional
        Mains frequency in hertz.
    stimulus : array of shape (trial,), optional
        Equal ids mark repeats of one image, which skecog's splits keep together.
    subject, run : scalar or array of shape (trial,), optional
        Who was recorded, and in which run.
    onset : array of shape (trial,), optional
        Stimulus onset within the run, in seconds.
    **columns : array of shape (trial,)
        Any other label of the trials, such as their class.

    Returns
    -------
    xarray.DataArray
        The same values, with these labels as coordinates.

    Examples
    --------
    >>> trials = as_trials(np.zeros((3, 2, 100)), sfreq=100, tmin=-0.5, stimulus=[7, 8, 7])
    >>> trials.dims, trials.stimulus.values
    (('trial', 'channel', 'time'), array([7, 8, 7]))
    """
    for name in columns.keys() & _MISSPELLED:
        raise ValueError(f"as_trials has no parameter {name}. Pass {_MISSPELLED[name]}=...")
    trials = unwrap(data)
    if not isinstance(trials, xr.DataArray):
        trials = _name_axes(trials, timed=sfreq is not None or tmin is not None)
        if channels is None and "channel" in trials.dims:
            channels = column_names(data)
    coords: dict[str, Any] = {}
    if "time" in trials.dims:
        known: Coords = (
            {"time": (("time",), trials["time"].values)} if "time" in trials.coords else {}
        )
        axis = Layout(("time",), trials.shape[-1:], known).time_axis(sfreq, tmin)
        coords |= {} if known else {"time": axis.times}
    _check_distinct(channels)
    names = channels if channels is not None else trials.coords.get("channel")
    along = {
        "trial": {"stimulus": stimulus, "subject": subject, "run": run, "onset": onset, **columns},
        "channel": {
            "channel": channels,
            "channel_type": channel_type,
            "bad": _bad_mask(bad, names, trials.sizes.get("channel", 0)),
            **{"x": x, "y": y, "z": z},
        },
        "freq": {"freq": freqs},
    }
    for dim, labels in along.items():
        for name, values in labels.items():
            if values is not None:
                coords[name] = (dim, _one_each(name, values, dim, trials))
    trials = trials.assign_coords(coords)
    return trials if line_freq is None else trials.assign_attrs(line_freq=float(line_freq))


def _name_axes(data: Any, timed: bool) -> xr.DataArray:
    values = data if hasattr(data, "dask") else np.asarray(data)
    dims = {
        2: ("trial", "time" if timed else "channel"),
        3: ("trial", "channel", "time"),
        4: ("trial", "channel", "freq", "time"),
    }.get(values.ndim)
    if dims is None:
        raise ValueError(
            f"data has the shape {values.shape}, but trials are (trial, channel, time). For a "
            "continuous recording, use skecog.io."
        )
    return xr.DataArray(values, dims=dims)


def _check_distinct(channels: Sequence[Any] | None) -> None:
    counts = Counter(() if channels is None else np.ravel(channels).tolist())
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"channels repeats the names {repeated}. Give each channel its own.")


def _bad_mask(bad: ArrayLike | None, names: Any, n_channels: int) -> np.ndarray | None:
    if bad is None:
        return None
    bad = np.array(np.atleast_1d(bad).tolist())  # a table's column may hold booleans as objects
    if bad.dtype == bool:
        return bad
    names = np.arange(n_channels) if names is None else np.asarray(names)
    if bad.dtype.kind in "iu" and len(bad) == n_channels > 2 and np.isin(bad, [0, 1]).all():
        return bad.astype(bool)  # as a list of channels, it would repeat itself
    if unknown := sorted(set(bad.tolist()) - set(names.tolist())):
        raise ValueError(f"bad lists {unknown}, which are not channels. Give names or a mask.")
    return np.isin(names, bad)


def _one_each(name: str, values: ArrayLike, dim: str, trials: xr.DataArray) -> np.ndarray:
    values, size = np.array(values), trials.sizes.get(dim)
    if size is None:
        raise ValueError(f"{name} labels a {dim} axis, but the data have only {trials.dims}.")
    if values.ndim == 0:
        return np.full(size, values)
    if values.shape != (size,):
        raise ValueError(
            f"{name} has the shape {values.shape}, but the data {dict(trials.sizes)} need one "
            f"value for each of {size} along {dim}."
        )
    return values
