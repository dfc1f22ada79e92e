"""Reading and cutting an hour of 128 channels at 1 kHz, and the rest of `skecog.io`, beside MNE.

``python -m benchmarks.speed.io`` compares peak memory instead of time.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pandas as pd
from mne.time_frequency import EpochsTFRArray

import skecog as se

from ..harness import Case, PeakMemory, relative_error

mne.set_log_level("ERROR")


def write_recordings(folder, minutes):
    """One minute of noise, over and over, as EDF, BrainVision and FIF."""
    noise = 1e-5 * np.random.default_rng(0).normal(size=(128, 60_000))
    minute = mne.io.RawArray(noise, mne.create_info(128, 1000.0, "eeg"))
    paths = {name: Path(folder, f"a_raw.{name}") for name in ("edf", "vhdr", "fif")}

    minute.export(paths["vhdr"])
    samples = paths["vhdr"].with_suffix(".eeg")
    samples.write_bytes(samples.read_bytes() * minutes)
    raw = mne.io.read_raw(paths["vhdr"])
    raw.save(paths["fif"])
    raw.export(paths["edf"])
    os.sync()  # or the first reader competes with the writing
    return paths


def ways(path, minutes):
    """skecog, and MNE with and without loading the whole signal: a 1.5 s trial every 2 s."""
    onsets = np.arange(1, 60 * minutes - 1, 2)
    events = np.column_stack([1000 * onsets, 0 * onsets, 1 + 0 * onsets])

    def by_mne(preload):
        raw = mne.io.read_raw(path, preload=preload)
        return mne.Epochs(raw, events, None, -0.5, 1, None, preload=True).get_data(copy=False)

    def ours(**options):
        return se.io.read_recording(path, onsets, **options)

    return ours, {"MNE": lambda: by_mne(False), "MNE, preloaded": lambda: by_mne(True)}


def difference(ours, theirs):
    return max(map(relative_error, ours.values, theirs)) if len(ours) == len(theirs) else np.inf


def bids_row(path, minutes):
    raw, onsets = mne.io.read_raw(path), np.arange(1, 60 * minutes - 1, 2)
    raw.set_annotations(mne.Annotations(onsets, 0.1, "image")).info["line_freq"] = 50
    where = mne_bids.BIDSPath("01", task="visual", root=path.parent / "bids", datatype="eeg")
    mne_bids.write_raw_bids(raw, where, verbose="error")

    def by_mne():
        raw = mne_bids.read_raw_bids(where)
        return mne.Epochs(raw, None, None, -0.5, 1, None, preload=True).get_data(copy=False)

    ours = partial(se.io.read_bids, where.root, "01", "visual")
    data = f"{minutes} min x 128 ch x 1 kHz, .vhdr"
    return Case("read_bids", data, ours, {"MNE-BIDS": by_mne}, difference, 1e-6)


def events_row(folder, n):
    table = pd.DataFrame({"onset": 1.37 * np.arange(n), "duration": 0.3, "run": 1})
    table.assign(image=[f"img{i}.png" for i in range(n)]).to_csv(path := Path(folder, "events.csv"))
    ours, peer = lambda: se.io.read_events(path)["onset"], lambda: pd.read_csv(path)["onset"]
    return Case("read_events", f"{n} rows x 5 columns", ours, {"pandas": peer})


def conversion_rows(n):
    values = np.random.default_rng(0).standard_normal((n, 128, 5, 300), np.float32)
    names, times, freqs = [f"G{i}" for i in range(128)], np.arange(300) / 1000, np.arange(1, 6)
    spectra = se.as_trials(values, sfreq=1000, tmin=0, channels=names, freqs=freqs)
    trials = se.as_trials(values.reshape(n, 128, -1), sfreq=1000, tmin=0, channels=names)
    info = partial(mne.create_info, names, 1000.0, "eeg")
    ways = {
        se.io.to_epochs: (trials, lambda: mne.EpochsArray(trials.values, info())),
        se.io.to_tfr: (spectra, lambda: EpochsTFRArray(info(), values.astype(float), times, freqs)),
    }
    for convert, (X, peer) in ways.items():
        error = lambda ours, theirs: relative_error(ours.get_data(), theirs.get_data())  # noqa: E731
        yield Case(
            convert.__name__, f"{X.shape}, float32", partial(convert, X), {"MNE": peer}, error
        )


def cases(quick):
    minutes = 2 if quick else 60
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_recordings(folder, minutes).items():
            ours, peers = ways(path, minutes)
            for read in (ours, peers["MNE"]):  # each is timed once, so imports must be done
                read()
            data = f"{minutes} min x 128 ch x 1 kHz, .{name}"
            yield Case("read_recording", data, ours, peers, difference, 1e-6)
            if name == "vhdr":
                yield bids_row(path, minutes)
        yield events_row(folder, 2000)
    yield from conversion_rows(20 if quick else 200)


def main(minutes=60):
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_recordings(folder, minutes).items():
            ours, peers = ways(path, minutes)
            mapped = {"skecog, memmap": lambda ours=ours: ours(memmap=Path(folder, "trials.npy"))}
            for who, read in ({"skecog": ours} | mapped | peers).items():
                with PeakMemory() as memory:
                    read()
                print(f".{name:5} {who:16} {memory.megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
