"""Reading and cutting a long recording of 128 channels, beside MNE, MNE-BIDS and pynwb.

``python -m benchmarks.speed.io`` compares peak memory at two lengths instead of time.
"""

import os
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import edfio
import h5py
import mne
import mne_bids
import numpy as np
import pynwb

import skecog as se

from ..harness import Case, peak_megabytes, relative_error

mne.set_log_level("ERROR")

NAMES = [f"G{n}" for n in range(1, 129)]


def minute(sfreq=1000):
    """Noise whose power falls with frequency, in microvolts. Longer files repeat it."""
    noise = np.random.default_rng(0).normal(size=(128, 60 * sfreq))
    return 10 * sum(np.roll(noise, shift, axis=1) for shift in range(8))


def write_edf(folder, minutes, sfreq=1000):
    """With `sfreq` below 1 kHz, one more channel has that rate, and so all are brought to it."""
    path = Path(folder, f"{sfreq}.edf")
    signals = [
        edfio.EdfSignal(values, sfreq, label=name, physical_dimension="uV")
        for name, values in zip(NAMES, minute(sfreq), strict=True)
    ]
    if sfreq != 1000:
        signals.append(edfio.EdfSignal(minute()[0], 1000, label="EKG", physical_dimension="uV"))
    edf = edfio.Edf(signals)
    data, start = edf.to_bytes(), edf.bytes_in_header_record
    with path.open("wb") as file:
        file.write(data[:236] + f"{60 * minutes:<8}".encode() + data[244:start])
        file.writelines([data[start:]] * minutes)
    return path


def write_brainvision(folder, minutes):
    path = Path(folder, "noise.vhdr")
    mne.io.RawArray(1e-6 * minute(), mne.create_info(NAMES, 1000.0, "eeg")).export(path)
    data = path.with_suffix(".eeg").read_bytes()
    with path.with_suffix(".eeg").open("ab") as file:
        file.writelines([data] * (minutes - 1))
    return path


def write_nwb(folder, minutes):
    nwb = pynwb.NWBFile("simulated", "1", datetime(2020, 1, 1, tzinfo=UTC))
    group = nwb.create_electrode_group("G", "grid", "V1", nwb.create_device("amplifier"))
    for _ in NAMES:
        nwb.add_electrode(group=group, location="V1")
    series = pynwb.ecephys.ElectricalSeries(
        name="raw",
        data=pynwb.H5DataIO(shape=(60_000 * minutes, 128), dtype=np.int16),
        electrodes=nwb.create_electrode_table_region(list(range(128)), "all"),
        rate=1000.0,
        conversion=1e-6,
    )
    nwb.add_acquisition(series)
    with pynwb.NWBHDF5IO(path := Path(folder, "a.nwb"), "w") as file:
        file.write(nwb)
    counts = np.ascontiguousarray(minute().T, np.int16)
    with h5py.File(path, "r+") as file:
        for start in range(0, 60_000 * minutes, 60_000):
            file["acquisition/raw/data"][start : start + 60_000] = counts
    return path


WRITERS = {
    "EDF": write_edf,
    "EDF, mixed rates": partial(write_edf, sfreq=500),
    "BrainVision": write_brainvision,
    "NWB": write_nwb,
}


def onsets(minutes):
    """A trial of 1.5 s every 2 s."""
    return np.arange(1, 60 * minutes - 1, 2)


def by_mne(path, minutes, preload):
    events = np.c_[1000 * onsets(minutes), np.tile([0, 1], (len(onsets(minutes)), 1))]
    raw = mne.io.read_raw(path, preload=preload)
    return mne.Epochs(raw, events, None, -0.5, 1, None, preload=True).get_data(copy=False)


def by_pynwb(path, minutes):
    trials = np.empty((len(onsets(minutes)), 128, 1501), np.float32)
    with pynwb.NWBHDF5IO(path) as file:
        series = file.read().acquisition["raw"]
        for trial, onset in zip(trials, 1000 * onsets(minutes), strict=True):
            trial[:] = series.data[onset - 500 : onset + 1001].T * series.conversion
    return trials


def peers(name, path, minutes):
    """Without loading the whole signal, MNE gives wrong values for mixed rates."""
    if name == "NWB":
        return {"pynwb": partial(by_pynwb, path, minutes)}
    loaded = {"MNE, preloaded": partial(by_mne, path, minutes, True)}
    return loaded if "mixed" in name else loaded | {"MNE": partial(by_mne, path, minutes, False)}


def difference(ours, theirs):
    return max(map(relative_error, ours.values, theirs)) if len(ours) == len(theirs) else np.inf


def bids_row(path, minutes):
    raw = mne.io.read_raw(path)
    raw.set_annotations(mne.Annotations(onsets(minutes), 0.1, "image")).info["line_freq"] = 50
    where = mne_bids.BIDSPath("01", task="visual", root=path.parent / "bids", datatype="eeg")
    mne_bids.write_raw_bids(raw, where, verbose="error")
    os.sync()

    def by_mne_bids():
        raw = mne_bids.read_raw_bids(where)
        return mne.Epochs(raw, None, None, -0.5, 1, None, preload=True).get_data(copy=False)

    ours = partial(se.io.read_bids, where.root, "01", "visual")
    data = f"{minutes} min x 128 ch x 1 kHz, BrainVision"
    return Case("read_bids", data, ours, {"MNE-BIDS": by_mne_bids}, difference, 1e-6)


def cases(quick):
    for name, write in WRITERS.items():
        # Mixed rates are resampled in blocks, where MNE does the whole file at once.
        minutes, tolerance = (10, 5e-3) if "mixed" in name else (30, 1e-6)
        minutes = 1 if quick else minutes
        with tempfile.TemporaryDirectory() as folder:
            path = write(folder, minutes)
            os.sync()  # or the first reader competes with the writing
            ours = partial(se.io.read_recording, path, onsets(minutes))
            se.io.read_recording(path, [1])  # each is timed once, so imports must be done
            data = f"{minutes} min x 128 ch x 1 kHz, {name}"
            yield Case(
                "read_recording", data, ours, peers(name, path, minutes), difference, tolerance
            )
            if name == "BrainVision":
                yield bids_row(path, minutes)


def main():
    for name, write in WRITERS.items():
        for minutes in (3, 30):
            with tempfile.TemporaryDirectory() as folder:
                path = write(folder, minutes)
                se.io.read_recording(path, [1])
                memmap = Path(folder, "trials.npy")
                megabytes = peak_megabytes(
                    partial(se.io.read_recording, path, onsets(minutes), memmap=memmap)
                )
                size = memmap.stat().st_size / 1e6
                print(f"{name:17} {minutes:3} min: {megabytes:4.0f} MB for {size:.0f} MB of trials")


if __name__ == "__main__":
    main()
