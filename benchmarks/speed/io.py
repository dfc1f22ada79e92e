"""Reading and cutting an hour of 128 channels at 1 kHz, beside MNE.

``python -m benchmarks.speed.io`` compares peak memory instead of time.
"""

import os
import tempfile
from pathlib import Path

import mne
import numpy as np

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


def cases(quick):
    minutes = 2 if quick else 60
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_recordings(folder, minutes).items():
            ours, peers = ways(path, minutes)
            for read in (ours, peers["MNE"]):  # each is timed once, so imports must be done
                read()
            data = f"{minutes} min x 128 ch x 1 kHz, .{name}"
            yield Case("read_recording", data, ours, peers, difference, 1e-6)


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
