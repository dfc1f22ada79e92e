"""Open FieldTrip's raw data structure, for which MNE's readers need an Info from elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from .._optional import require
from ..trials import match_names
from ._source import METRES, Recording, channel_table, from_arrays, volts_per

_TYPES = {name: name for name in ("eeg", "ecog", "seeg", "dbs", "ecg", "emg", "eog")}
_TYPES["trigger"] = "stim"


def open_fieldtrip(path: Path, data_name: object = None) -> Recording:
    """One trial is taken as a continuous recording, and several as epochs."""
    variables = require("pymatreader").read_mat(path, ignore_fields=["previous"])
    found = [
        name
        for name, value in variables.items()
        if isinstance(value, dict) and {"label", "trial", "time"} <= value.keys()
    ]
    chosen = [name for name in found if data_name in (None, name)]
    if len(chosen) != 1:
        raise ValueError(
            f"it has the FieldTrip structures {found}, with the fields label, trial and time. Name "
            "one with reader_options={'data_name': ...}, or make an mne.io.RawArray of a matrix"
        )
    data = variables[chosen[0]]
    channels = _channels(data)
    parts, times = data["trial"], data["time"]
    if np.ndim(times[0]) == 0:  # MATLAB's cell of one trial comes without its list
        parts, times = [parts], [times]
    parts = [np.reshape(part, (len(channels), -1)) for part in parts]
    sfreq = float(np.ravel(data.get("fsample", 1 / np.diff(times[0]).mean()))[0])
    if len(parts) == 1:

        def read(picks: np.ndarray, start: int, stop: int) -> np.ndarray:
            return parts[0][picks, start:stop].astype(float)

        return Recording(read, sfreq, parts[0].shape[1], channels)
    labels = pd.DataFrame(np.reshape(data.get("trialinfo", []), (len(parts), -1)))
    labels = labels.rename(columns=lambda column: f"trialinfo_{int(column) + 1}")
    return from_arrays(parts, np.array([time[0] for time in times]), sfreq, channels, labels)


def _channels(data: dict) -> pd.DataFrame:
    names = np.atleast_1d(data["label"])

    def listed(structure: str, field: str, missing: str | list[float]) -> np.ndarray:
        """A field of the header or of the electrodes, which may list other channels."""
        fields = data.get(structure) or {}
        labels = np.atleast_1d(fields["label"] if field in fields else [])
        values = np.reshape(fields.get(field, []), (len(labels), *np.shape(missing)))
        return np.array([*values, missing])[match_names(names, labels)]

    channels = channel_table(
        names,
        channel_type=[_TYPES.get(kind.lower(), "") for kind in listed("hdr", "chantype", "")],
        volts=[volts_per(unit) for unit in listed("hdr", "chanunit", "")],
    )
    positions = listed("elec", "chanpos", [np.nan] * 3)
    if np.isfinite(positions).any():
        channels[["x", "y", "z"]] = positions * METRES.get(data["elec"].get("unit"), 1)
    return channels
