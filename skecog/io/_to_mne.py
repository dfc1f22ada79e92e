"""Hand labelled results back to MNE, for its plots and statistics."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from .._optional import require
from .._parameters import one_of
from .._warnings import warn
from ..trials import TimeAxis, unwrap
from ._source import METRES
from ._table import as_text

if TYPE_CHECKING:
    import mne


def to_epochs(
    trials: xr.DataArray, events: str | None = None, *, position_unit: str | None = None
) -> "mne.EpochsArray":
    """Turn labelled trials into MNE's Epochs.

    Parameters
    ----------
    trials : DataArray of shape (trial, channel, time)
        MNE expects volts. Evenly spaced windows may stand for times. MNE counts samples from
        0 s, so times that lie between such samples move by up to half a sample.
    events : str, optional
        A label of the trials whose values become the events, so that ``epochs["face"]`` works.
    position_unit : {"m", "cm", "mm", "um"}, optional
        The unit of the positions, if it is not MNE's metres.

    Returns
    -------
    mne.EpochsArray
        A copy, with names, types (EEG where unknown), bads, positions and line frequency. The
        trials' labels are its ``metadata``.

    Examples
    --------
    >>> from skecog import as_trials
    >>> trials = as_trials(np.zeros((3, 2, 50)), sfreq=100, tmin=-0.1, stimulus=[7, 8, 7])
    >>> epochs = to_epochs(as_trials(trials, kind=["face", "house", "face"]), events="kind")
    >>> len(epochs["face"]), len(epochs["stimulus == 8"])
    (2, 1)
    """
    trials = _checked(trials, ("trial", "channel", "time"), "For frequencies, use to_tfr.")
    axis = TimeAxis.from_times(trials["time"].values)
    codes, event_id = (None, None) if events is None else _events(trials, events)
    info = _info(trials, axis.sfreq, position_unit)
    parts = trials.values.astype(float), info, codes, axis.tmin, event_id
    return require("mne").EpochsArray(*parts, metadata=_metadata(trials), verbose=False)


def to_tfr(
    amplitudes: xr.DataArray, *, position_unit: str | None = None
) -> "mne.time_frequency.BaseTFR":
    """Turn a labelled time-frequency result into one of MNE's.

    Parameters
    ----------
    amplitudes : DataArray of shape ([trial,] channel, freq, time)
        The values are kept as they are: amplitudes, decibels or scores, and not squared into
        power. Windows may stand for times.
    position_unit : {"m", "cm", "mm", "um"}, optional
        The unit of the positions, if it is not MNE's metres.

    Returns
    -------
    mne.time_frequency.EpochsTFRArray or AverageTFRArray
        A copy, labelled as by `to_epochs`. It is the second where there is no trial axis.

    Examples
    --------
    >>> from skecog import as_trials
    >>> amplitudes = as_trials(np.ones((3, 2, 2, 50)), sfreq=100, tmin=0, freqs=[10, 20])
    >>> to_tfr(amplitudes).average().data.shape
    (2, 2, 50)
    """
    single = "trial" in getattr(amplitudes, "dims", ())
    dims = ("trial", "channel", "freq", "time") if single else ("channel", "freq", "time")
    amplitudes = _checked(amplitudes, dims, "Without frequencies, use to_epochs.")
    times, freqs = amplitudes["time"].values, amplitudes.coords.get("freq")
    if freqs is None or freqs.dtype.kind not in "fiu":
        raise ValueError("to_tfr needs a freq coordinate in hertz. Use as_trials(X, freqs=...).")
    sfreq = 1 / np.median(np.diff(times)) if len(times) > 1 else 1.0
    info = _info(amplitudes, sfreq, position_unit)
    parts = info, amplitudes.values.astype(float), times, freqs.values
    mne = require("mne")
    with mne.use_log_level("warning"):
        if single:
            return mne.time_frequency.EpochsTFRArray(*parts, metadata=_metadata(amplitudes))
        return mne.time_frequency.AverageTFRArray(*parts)


def _checked(X: object, dims: tuple[str, ...], remedy: str) -> xr.DataArray:
    X = X if isinstance(X, xr.DataArray) else unwrap(X)
    if not isinstance(X, xr.DataArray):
        raise ValueError("MNE needs the times. Label X first: as_trials(X, sfreq=..., tmin=...).")
    if "window" in X.dims:
        X = X.drop_vars("time", errors="ignore").rename(window="time")
    if set(X.dims) != set(dims) or "time" not in X.coords:
        raise ValueError(f"X has the axes {X.dims}, but needs {dims} with their times. {remedy}")
    if "electrode" in X.coords:
        raise ValueError("MNE holds one subject's channels. Convert before stack_subjects.")
    return X.transpose(*dims)


def _events(trials: xr.DataArray, name: str) -> tuple[np.ndarray, dict[str, int]]:
    """MNE's events and their names, from a label of the trials. Integers stay the codes."""
    labels = _metadata(trials)
    if labels is None or name not in labels:
        there = [] if labels is None else list(labels)
        raise ValueError(f"events={name!r} must be one of the trials' labels {there}.")
    numbers, values = pd.factorize(labels[name], sort=True, use_na_sentinel=False)
    codes = values.to_numpy() if values.dtype.kind in "iu" else np.arange(1, len(values) + 1)
    events = np.column_stack([np.arange(len(numbers)), np.zeros_like(numbers), codes[numbers]])
    names = [as_text(value) or "n/a" for value in values]
    return events.astype(int), dict(zip(names, codes.tolist(), strict=True))


def _info(X: xr.DataArray, sfreq: float, position_unit: str | None) -> "mne.Info":
    mne = require("mne")
    one_of("position_unit", position_unit, [None, *METRES])
    names = X["channel"].values.astype(str)
    types = X["channel_type"].values.tolist() if "channel_type" in X.coords else [""] * len(names)
    info = mne.create_info(names.tolist(), sfreq, [kind.lower() or "eeg" for kind in types])
    info["line_freq"] = X.attrs.get("line_freq")
    if "bad" in X.coords:
        info["bads"] = names[X["bad"].values].tolist()
    if not {"x", "y", "z"} <= set(X.coords):
        return info
    positions = np.column_stack([X[axis].values for axis in "xyz"]) * METRES[position_unit or "m"]
    known = np.isfinite(positions).all(axis=1)
    known &= np.isin(info.get_channel_types(), ["eeg", "ecog", "seeg", "dbs"])
    if position_unit is None and (largest := np.abs(positions[known]).max(initial=0)) > 1:
        warn(
            f"MNE needs positions in metres, and these reach {largest:g}, so they are left out. "
            "Pass their unit, as in position_unit='mm'."
        )
    elif known.any():
        placed = dict(zip(names[known].tolist(), positions[known], strict=True))
        montage = mne.channels.make_dig_montage(placed, coord_frame="head")
        info.set_montage(montage, on_missing="ignore", verbose="error")
    return info


def _metadata(X: xr.DataArray) -> pd.DataFrame | None:
    labels = {name: coord.values for name, coord in X.coords.items() if coord.dims == ("trial",)}
    return pd.DataFrame(labels) if labels else None
