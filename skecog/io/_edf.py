"""What an EDF or BDF file says, and MNE's reader passes over: units, rates and pauses."""

import math
import re
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._optional import require
from ._source import Clock, Recording, volts_per

if TYPE_CHECKING:
    import edfio
    import mne

SUFFIXES = (".edf", ".bdf")
MIXED_RATES_WARNING = "Loading an EDF with mixed"  # of MNE, about the edges that are cut off here
NEW_EPOCH = 2**16  # the bit of BioSemi's status channel that rises when recording resumes

_CONVERTED_BY_MNE = {"uV", "\u00b5V", "\u03bcV", "\x83\xcaV", "mV"}
_BLOCK_VALUES = 2**21
_MARGIN = 4096  # samples


@dataclass(frozen=True)
class Header:
    """The header of the file at `path`. Its `signals` include those that hold annotations."""

    path: Path
    signals: "tuple[edfio.EdfSignal, ...]"
    n_bytes: int
    n_stated: int  # data records, or -1 if the recorder did not count them
    record_seconds: float
    discontinuous: bool

    @classmethod
    def read(cls, path: Path) -> "Header":
        with path.open("rb") as file:
            head = file.read(256)
            head += file.read(256 * int(head[252:256].strip(b"\0")))
        # edfio would load a BDF file whole, so it gets the header alone. It also hides the signals
        # of annotations, whose sizes are needed here, unless they have another name.
        visible = head.replace(b"DF Annotations", b"DF_Annotations").replace(b"\0", b" ")
        with warnings.catch_warnings(action="ignore"):
            edf = require("edfio").read_edf(visible, header_encoding="latin-1")
        stated, paused = int(visible[236:244]), "+D" in edf.reserved
        return cls(path, edf.signals, len(head), stated, edf.data_record_duration, paused)

    @property
    def channels(self) -> "list[edfio.EdfSignal]":
        return [signal for signal in self.signals if not _holds_annotations(signal)]

    @property
    def samples_per_record(self) -> np.ndarray:
        return np.array([signal.samples_per_data_record for signal in self.channels])

    @property
    def offsets(self) -> np.ndarray:
        """Where each signal starts within a data record, in bytes, and the record's size."""
        width = 3 if self.path.suffix.lower() == ".bdf" else 2
        return width * np.cumsum([0, *(signal.samples_per_data_record for signal in self.signals)])

    @property
    def n_records(self) -> int:
        return (self.path.stat().st_size - self.n_bytes) // int(self.offsets[-1])

    def pauses(self) -> tuple[np.ndarray, np.ndarray]:
        """The data records that follow a pause, and the time of every record from the first."""
        times = np.arange(self.n_records) * self.record_seconds
        notes = [i for i, signal in enumerate(self.signals) if _holds_annotations(signal)]
        if self.discontinuous and notes:  # each record's annotations begin with its time
            shape = (self.n_records, self.offsets[-1])
            records = np.memmap(self.path, np.uint8, "r", self.n_bytes, shape)
            stamps = np.asarray(records[:, self.offsets[notes[0]] : self.offsets[notes[0] + 1]])
            times = np.array([float(stamp.tobytes().split(b"\x14")[0]) for stamp in stamps])
        excess = np.diff(times) - self.record_seconds
        # Recorders round the times, some to a millisecond.
        slack = max(0.5 * self.record_seconds / self.samples_per_record.max(), 1.1e-3)
        if (excess < -slack).any():
            raise ValueError(
                f"The data records of {self.path} overlap in time at {times[excess.argmin()]:g} s, "
                "so its onsets cannot be placed. Export the recording again."
            )
        return np.flatnonzero(excess > slack) + 1, times - times[0]


def _holds_annotations(signal: "edfio.EdfSignal") -> bool:
    return signal.label.endswith("DF_Annotations")


def corrected(recording: Recording, raw: "mne.io.BaseRaw") -> Recording:
    """`recording`, made from MNE's `raw` of one or more such files, with what they also say."""
    headers = [Header.read(Path(name)) for name in raw.filenames]
    header = headers[0]
    rows = _rows(header, raw)
    recording = _with_units(recording, header, rows, raw.preload)
    if any(other.pauses()[0].size for other in headers):
        recording = _with_pauses(recording, header, raw)
    if any(np.ptp(other.samples_per_record) for other in headers):
        _check_in_step(headers, raw)
        record = round(recording.sfreq * header.record_seconds)
        if not raw.preload and (header.samples_per_record[rows] != record).any():
            recording = _with_mixed_rates(recording, record)
    if header.path.suffix.lower() == ".bdf" and "Status" in raw.ch_names:
        recording = _with_status_joins(recording, raw.ch_names.index("Status"))
    return recording


def _rows(header: Header, raw: "mne.io.BaseRaw") -> list[int]:
    """Each channel's place in the header, or -1 if it has been added or renamed beyond telling."""
    labels = [signal.label.strip() for signal in header.channels]
    place = {label: row for row, label in enumerate(labels)}
    # MNE numbers the channels that it reads from 1, and the numbers survive picking and renaming.
    numbers = [channel["logno"] - 1 for channel in raw.info["chs"]]
    known = [
        (place[name], n) for name, n in zip(raw.ch_names, numbers, strict=True) if name in place
    ]
    repeated = len(place) < len(labels)
    if max(numbers) < len(labels) and (repeated or all(row == n for row, n in known)):
        return numbers
    return [place.get(name, -1) for name in raw.ch_names]


def _with_units(recording: Recording, header: Header, rows: list[int], loaded: bool) -> Recording:
    """MNE converts only microvolts and millivolts, and only in their usual spelling."""
    volts, signals = np.ones(len(rows)), header.channels
    for channel, row in enumerate(rows):
        unit = signals[row].physical_dimension.strip()
        if row < 0 or unit in _CONVERTED_BY_MNE or volts_per(unit) == 1:
            continue
        volts[channel] = volts_per(unit)
        if loaded:  # the user has converted it if it lies within the file's range in volts
            largest = np.abs(recording.read(np.array([channel]), 0, recording.n_times)).max()
            if largest <= 2 * np.abs(signals[row].physical_range).max() * volts[channel]:
                volts[channel] = 1
    return replace(recording, channels=recording.channels.assign(volts=volts))


def _with_pauses(recording: Recording, header: Header, raw: "mne.io.BaseRaw") -> Recording:
    """Annotations keep the time of day through a pause, but MNE lays the samples end to end."""
    edfio, (resumed, times) = require("edfio"), header.pauses()
    read = edfio.read_bdf if header.path.suffix.lower() == ".bdf" else edfio.read_edf
    # MNE has dropped the annotations that lie past the end of its own, shorter time axis.
    events = pd.DataFrame(
        read(header.path).annotations, columns=["onset", "duration", "description"]
    )
    whole = math.isclose(raw.duration, header.n_records * header.record_seconds, rel_tol=1e-6)
    if not whole or not np.isin(raw.annotations.onset.round(4), events["onset"].round(4)).all():
        raise ValueError(
            f"{header.path} has pauses, which MNE leaves out, and this Raw has since been cropped, "
            "joined or annotated. Pass the file's path instead."
        )
    firsts, lasts = np.r_[0, resumed], np.r_[resumed, len(times)] - 1
    last_sample = header.record_seconds - 1 / recording.sfreq
    stored = np.column_stack([firsts, lasts]) * header.record_seconds + [0, last_sample]
    clock = np.column_stack([times[firsts], times[lasts] + last_sample])
    joins = np.round(resumed * header.record_seconds * recording.sfreq)
    events["duration"] = events["duration"].astype(float).fillna(0)
    recording = replace(recording, clock=Clock(stored.ravel(), clock.ravel()), events=events)
    return recording.with_gaps(joins, joins)


def _check_in_step(headers: list[Header], raw: "mne.io.BaseRaw") -> None:
    """Refuse a signal that MNE has stretched, as it does beside a faster trigger channel."""
    duration = sum(header.n_records * header.record_seconds for header in headers)
    unlike = len({(header.record_seconds, *header.samples_per_record) for header in headers}) > 1
    if raw.duration > 1.001 * duration or (unlike and not raw.preload):
        raise ValueError(
            f"The channels of {headers[0].path} have different rates, which this Raw does not "
            "keep in step. Pass the file's path instead."
        )


def _with_mixed_rates(recording: Recording, record: int) -> Recording:
    """MNE brings slower channels to the highest rate, but rightly only in whole data records.

    `record` is the number of samples in a record, at that rate.

    MNE resamples what it reads with one FFT, which rings at both ends. So the file is read in fixed
    blocks with margins, which stop at pauses, and no value depends on the span that was asked for.
    A file that fits in one block gets exactly the values of MNE's preloading.
    """
    # A cropped Raw may begin or end within a record.
    first = -recording.first_samp % record
    stop = first + (recording.n_times - first) // record * record
    recording = recording.with_gaps([0, stop], [first, recording.n_times])
    margin = math.ceil(_MARGIN / record) * record
    size = max(_BLOCK_VALUES // len(recording.channels) // record * record, 6 * margin)
    segments = recording.segments

    def segment_of(sample: int) -> np.ndarray:
        return segments[segments[:, 0].searchsorted(sample, "right") - 1]

    def with_margins(picks: np.ndarray, start: int, stop: int, margin: int) -> np.ndarray:
        low, high = segment_of(start)
        first = max(start - (start - low) % record - margin, low)
        last = min(stop + (low - stop) % record + margin, high)
        return recording.read(picks, first, last)[:, start - first : stop - first]

    def read(picks: np.ndarray, start: int, stop: int) -> np.ndarray:
        low, high = segment_of(start)
        firsts = range(start - (start - low) % size, stop, size)
        blocks = [with_margins(picks, first, min(first + size, high), margin) for first in firsts]
        values = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        return values[:, start - firsts[0] : stop - firsts[0]]

    return replace(recording, read=read, block=size, preview=partial(with_margins, margin=record))


def _with_status_joins(recording: Recording, status: int) -> Recording:
    joins, size = [], _BLOCK_VALUES // 8
    for low, high in recording.segments:
        for start in range(low, high - 1, size):
            codes = recording.read(np.array([status]), start, min(start + size + 1, high))[0]
            rises = np.diff(codes.astype(int) & NEW_EPOCH) > 0
            joins += (start + 1 + np.flatnonzero(rises)).tolist()
    return recording.with_gaps(joins, joins)


def reader_options(header: Header) -> dict[str, object]:
    """What MNE's reader must be told to read this file rightly."""
    # MNE takes the rate from the other channels, but the length from a faster trigger channel.
    trigger = np.array([bool(re.fullmatch("(?i)status|trigger", s.label)) for s in header.channels])
    sizes = header.samples_per_record
    faster = trigger.any() and sizes[trigger].max() > sizes[~trigger].max(initial=0) > 0
    return {"stim_channel": None} if faster else {}
