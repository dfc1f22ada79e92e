"""Give trials their labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ._names import match_names
from ._read import column_names, take_apart, unwrap

# These would otherwise be taken for labels of the trials.
_MISSPELLED = {
    "bads": "bad",
    "stimuli": "stimulus",
    "subjects": "subject",
    "runs": "run",
} | dict.fromkeys(["channel", "ch_names"], "channels")


def as_trials(
    data: Any,
    *,
    sfreq: float | None = None,
    tmin: float | None = None,
    channels: Sequence[Any] | None = None,
    freqs: ArrayLike | None = None,
    channel_type: ArrayLike | None = None,
    bad: ArrayLike | None = None,
    triggers: ArrayLike | None = None,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    z: ArrayLike | None = None,
    line_freq: float | None = None,
    tfr_units: str | None = None,
    stimulus: ArrayLike | None = None,
    subject: ArrayLike | None = None,
    run: ArrayLike | None = None,
    onset: ArrayLike | None = None,
    **columns: ArrayLike,
) -> xr.DataArray:
    """Label trials once, so that no later step needs their rate, times or names.

    Parameters
    ----------
    data : array, DataArray, or MNE's Epochs, EpochsTFR or EpochsSpectrum
        Of shape (trial, channel, time) or (trial, channel, freq, time). With `freqs` and no
        `sfreq`, a 3-D array holds spectra, (trial, channel, freq). A 2-D array is (trial, time)
        if `sfreq` is given, and (trial, channel) otherwise. An array, memory map or Dask array
        is not copied. MNE's objects bring their names, types, bads, positions, line frequency and
        metadata, which the arguments below replace. Their power becomes amplitude.
    sfreq : float, optional
        Sampling rate in hertz. An array with a time axis needs it.
    tmin : float, optional
        Time of the first sample in seconds, from stimulus onset. Needed with `sfreq`.
    channels : sequence of str, optional
        Distinct channel names.
    freqs : array of shape (freq,), optional
        Frequencies in hertz, for spectra and time-frequency data.
    channel_type : str or array of shape (channel,), optional
        MNE's type names, such as ``"ecog"`` or ``"ecg"``.
    bad : array, optional
        A boolean mask of bad channels, or their names. No model reads them.
    triggers : array, optional
        A mask of the trigger and photodiode channels, or their names; the list may be empty. No
        model reads them. By default they are known by their type, their name or their signal.
    x, y, z : array of shape (channel,), optional
        Electrode positions in any one unit; NaN where unknown.
    line_freq : float, optional
        Mains frequency in hertz.
    tfr_units : str, optional
        What an EpochsTFR or EpochsSpectrum holds, where MNE does not record it: ``"power"``,
        ``"amplitude"``, ``"dB"``, or the mode in which ``apply_baseline`` was applied to its
        power, such as ``"logratio"``. Ratios and their logarithms become decibels of amplitude.
    stimulus : array of shape (trial,), optional
        Equal ids mark repeats of one image, which skecog's splits keep together.
    subject, run : scalar or array of shape (trial,), optional
        Who was recorded, and in which run.
    onset : array of shape (trial,), optional
        Stimulus onset within the run, in seconds.
    **columns : array of shape (trial,)
        Any other label of the trials, such as their class. Label the channels afterwards, as in
        ``.assign_coords(region=("channel", regions))``.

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
    trials = unwrap(data, find_triggers=False, tfr_units=tfr_units)
    if not isinstance(trials, xr.DataArray):
        timed = sfreq is not None or tmin is not None
        trials = _name_axes(trials, timed, spectral=freqs is not None and not timed)
        if channels is None and "channel" in trials.dims:
            channels = column_names(data)
    coords: dict[str, Any] = {}
    if "time" in trials.dims:
        axis = take_apart(trials)[0].time_axis(sfreq, tmin)  # which checks any times that it has
        coords = {} if "time" in trials.coords else {"time": axis.times}
    counts = Counter(() if channels is None else np.ravel(channels).tolist())
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"channels repeats the names {repeated}. Give each channel its own.")
    names = channels if channels is not None else trials.coords.get("channel")
    along = {
        "trial": {"stimulus": stimulus, "subject": subject, "run": run, "onset": onset, **columns},
        "channel": {
            "channel": channels,
            "channel_type": channel_type,
            "bad": _channel_mask("bad", bad, names, trials.sizes.get("channel", 0)),
            **{"x": x, "y": y, "z": z},
        },
        "freq": {"freq": freqs},
    }
    for dim, labels in along.items():
        for name, values in labels.items():
            if values is not None:
                coords[name] = (dim, _one_each(name, values, dim, trials))
    trials = _type_triggers(trials.assign_coords(coords), triggers)
    return trials if line_freq is None else trials.assign_attrs(line_freq=float(line_freq))


def _type_triggers(trials: xr.DataArray, triggers: ArrayLike | None) -> xr.DataArray:
    """Give the type ``"stim"`` to the named triggers, or else to those that the signal shows."""
    layout = take_apart(trials)[0]
    if triggers is None:
        if "electrode" in trials.coords:  # a stack's triggers were left out when it was made
            return trials
        types = layout.with_triggers_typed(trials.data).get("channel_type")
        changed = types is not layout.get("channel_type")
        return trials.assign_coords(channel_type=("channel", types)) if changed else trials
    mask = _channel_mask("triggers", triggers, layout.channels, trials.sizes.get("channel", 0))
    stated = layout.get("channel_type")
    stated = np.array("" if stated is None else np.where(stated == "stim", "", stated))
    types = np.where(_one_each("triggers", mask, "channel", trials), "stim", stated)
    return trials.assign_coords(channel_type=("channel", types)).assign_attrs(triggers="declared")


def _name_axes(data: Any, timed: bool, spectral: bool) -> xr.DataArray:
    values = data if hasattr(data, "dask") else np.asarray(data)
    dims = {
        2: ("trial", "time" if timed else "channel"),
        3: ("trial", "channel", "freq" if spectral else "time"),
        4: ("trial", "channel", "freq", "time"),
    }.get(values.ndim)
    if dims is None:
        raise ValueError(
            f"data has the shape {values.shape}, but trials are (trial, channel, time). For a "
            "continuous recording, use skecog.io."
        )
    return xr.DataArray(values, dims=dims)


def _channel_mask(
    name: str, chosen: ArrayLike | None, names: ArrayLike | None, n_channels: int
) -> np.ndarray | None:
    """Turn the parameter `name`, a mask or a list of channels, into a mask."""
    if chosen is None:
        return None
    chosen = np.array(np.atleast_1d(chosen).tolist())  # a table may hold booleans as objects
    if chosen.dtype == bool:
        return chosen
    names = np.arange(n_channels) if names is None else np.asarray(names)
    numbers = chosen.dtype.kind in "iu"
    if numbers and len(chosen) == n_channels > 2 and np.isin(chosen, [0, 1]).all():
        return chosen.astype(bool)  # as a list of channels, it would repeat itself
    found = match_names(chosen, names)
    if numbers and names.dtype.kind not in "iu":
        found[:] = -1  # 3 could be the fourth channel, or the one named "3"
    if unknown := chosen[found < 0].tolist():
        raise ValueError(f"{name} lists {unknown}, which are not channels. Give names or a mask.")
    return np.isin(np.arange(len(names)), found)


def _one_each(name: str, given: ArrayLike | None, dim: str, trials: xr.DataArray) -> np.ndarray:
    values, size = np.array(given), trials.sizes.get(dim)
    if values.dtype.kind == "U" and (values == "nan").any():  # NumPy's spelling of NaN among text
        values = np.array(given, object)
    if size is None:
        raise ValueError(f"{name} labels a {dim} axis, but the data have only {trials.dims}.")
    if values.ndim == 0:
        return np.full(size, values)
    if values.shape != (size,):
        remedy = ""
        if dim == "trial" and values.shape == (trials.sizes.get("channel"),):
            remedy = f' To label the channels, add .assign_coords({name}=("channel", values)).'
        raise ValueError(
            f"{name} has the shape {values.shape}, but the data {dict(trials.sizes)} need one "
            f"value for each of {size} along {dim}.{remedy}"
        )
    return values
