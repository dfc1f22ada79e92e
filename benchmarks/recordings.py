"""The public recordings as labelled trials, from the folder that ``SKECOG_DATA`` names.

doc/recordings.rst gives each one's authors, source and terms.
"""

import os
import warnings
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import xarray as xr
from sklearn.utils import Bunch

import skecog as se


def folder(name: str = "") -> Path:
    if "SKECOG_DATA" not in os.environ:
        raise SystemExit("Set SKECOG_DATA to the folder of public recordings.")
    return Path(os.environ["SKECOG_DATA"]) / name


def macaque_v4(recording: str = "201025", *, single_trials: bool = False) -> Bunch:
    """`images`, and `responses` (trial, channel) whose ``stimulus`` indexes them."""
    return se.datasets.fetch_macaque_v4(
        recording, single_trials=single_trials, data_home=folder(), download_if_missing=False
    )


def macaque_v1_lfp() -> Bunch:
    """`trials` (trial, channel, time) and their `orientation`."""
    return se.datasets.fetch_macaque_v1_lfp(data_home=folder(), download_if_missing=False)


def macaque_it(bin_ms: int = 10) -> dict[str, xr.DataArray]:
    """Spike counts in bins from -0.5 to 0.5 s, by recording: ready for `stack_subjects`.

    Trials carry ``label`` (the object) and ``position``.
    """
    paths = sorted(folder("macaque_it").glob("*.rda"))
    together = groupby(paths, key=lambda path: path.name[:6])
    return {name: _it_recording(list(units), bin_ms) for name, units in together}


def _it_recording(paths: list[Path], bin_ms: int) -> xr.DataArray:
    import rdata

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an unknown R class
        units = [rdata.read_rda(path)["raster_data"] for path in paths]
    labels = units[0].filter(like="labels.").astype(str)
    if not all(unit.filter(like="labels.").astype(str).equals(labels) for unit in units):
        raise ValueError(f"The units of {paths[0].name[:6]} do not share their trials.")
    spikes = np.stack([unit.filter(like="time.").to_numpy(np.float32) for unit in units], axis=1)
    trials = se.as_trials(
        spikes.reshape(*spikes.shape[:2], -1, bin_ms).sum(axis=-1),
        sfreq=1000 / bin_ms,
        tmin=-0.5 + bin_ms / 2000,  # the centre of the first bin
        channels=[path.name.split("_")[1] for path in paths],
    )
    return trials.assign_coords(
        label=("trial", labels["labels.stimulus_ID"].to_numpy(str)),
        position=("trial", labels["labels.stimulus_position"].to_numpy(str)),
    )


def eeg_n170(subject: int = 1, tmin: float = -0.1, tmax: float = 0.6) -> xr.DataArray:
    """Microvolts, filtered to 1-30 Hz before cutting, with ``run`` and ``label`` (face, house)."""
    import mne

    recordings, events = [], []
    for path in sorted(folder(f"eeg_n170/subject{subject:04}").glob("*.csv")):
        table = pd.read_csv(path)
        channels, marker = ["TP9", "AF7", "AF8", "TP10"], table.iloc[:, -1].to_numpy()
        info = mne.create_info(channels, 256.0, "eeg")
        recordings.append(mne.io.RawArray(table[channels].T, info, verbose=False))
        shown = np.flatnonzero(marker)
        label = np.where(marker[shown] == 2, "face", "house")
        events.append(pd.DataFrame({"onset": shown / 256, "label": label}))
    return se.io.read_recording(
        recordings, events, tmin=tmin, tmax=tmax, steps=se.BandpassFilter(1, 30)
    )


def fmri_digits() -> Bunch:
    """`responses` (100, 3092), uint8 `images` (100, 28, 28), `digit`, and the given `test` mask."""
    data = scipy.io.loadmat(folder("fmri_digits") / "digit69_28x28.mat")
    responses, images, labels = (
        np.concatenate([data[f"{name}Trn"], data[f"{name}Test"]])
        for name in ("fmri", "stim", "label")
    )
    return Bunch(
        responses=se.as_trials(responses, stimulus=np.arange(len(responses))),
        images=np.ascontiguousarray(images.reshape(-1, 28, 28).mT),  # stored column by column
        digit=np.where(labels.ravel() == 1, 6, 9),
        test=np.arange(len(responses)) >= len(data["fmriTrn"]),
    )


def clinical_ecog(seconds: float | None = 1.0, *, positions: bool = True) -> xr.DataArray:
    """Volts, in consecutive epochs from 0 s; with ``None``, the whole recording as one trial."""
    import mne

    raw = mne.io.read_raw(folder("clinical_ecog") / "sample_ecog.edf", verbose=False)
    length = raw.n_times if seconds is None else round(seconds * raw.info["sfreq"])
    values = raw.get_data(stop=raw.n_times // length * length)
    trials = se.as_trials(
        np.ascontiguousarray(values.reshape(len(values), -1, length).swapaxes(0, 1)),
        sfreq=raw.info["sfreq"],
        tmin=0.0,
        channels=raw.ch_names,
    )
    if not positions:
        return trials
    table = pd.read_csv(folder("clinical_ecog") / "sample_ecog_electrodes.tsv", sep="\t")
    table = table.set_index("name").reindex(raw.ch_names)
    return trials.assign_coords({axis: ("channel", table[axis].to_numpy()) for axis in "xyz"})
