"""Read a continuous signal in pieces, pass it through steps, and cut trials from it."""

import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

from .._parallel import thread_map
from ..preprocessing import Batched, flatten_steps
from ..trials import TimeAxis, as_trials
from ._source import Reader, Recording

Steps: TypeAlias = "BaseEstimator | Sequence[BaseEstimator] | None"

_READ_VALUES = 2**20  # per read
_FILTER_VALUES = 2**23  # per call of the filters, unless one channel has more
_FIT_CHANNELS = 8  # on which the filters are fitted, at full length
_FIT_PIECES = 16  # of a second or less, on which the references are fitted


def split_steps(steps: Steps) -> tuple[list[BaseEstimator], list[BaseEstimator]]:
    """Fresh copies of the re-referencing steps, and of the filters.

    All are linear, and the filters treat every channel alike. So re-referencing first gives what
    any order would.
    """
    listed = list(_flatten(steps))
    if other := [step for step in listed if not getattr(step, "before_cutting", None)]:
        raise ValueError(
            f"steps holds {other[0]!r}, but only filters, Resample and re-referencing can run "
            "before cutting. Apply it to the trials."
        )
    references = [clone(step) for step in listed if step.before_cutting == "channels"]
    return references, [clone(step) for step in listed if step.before_cutting == "time"]


def _flatten(steps: Steps) -> Iterator[BaseEstimator]:
    for listed in steps if isinstance(steps, list | tuple) else [steps]:
        for step in flatten_steps(listed):
            yield from _flatten(step.transformer) if isinstance(step, Batched) else [step]


class Signal:
    """The channels `rows` of a recording, in volts and with its projectors applied.

    The projectors leave out the channels named in `unusable`.
    """

    def __init__(self, recording: Recording, rows: np.ndarray, unusable: list[str]) -> None:
        self.recording, self.rows, self.projector = recording, rows, None
        if recording.projector is not None:
            matrix = recording.projector(unusable)[rows]
            self.rows = np.flatnonzero(matrix.any(axis=0))
            self.projector = matrix[:, self.rows]
        self.volts = recording.channels["volts"].fillna(1).to_numpy(float)[self.rows, None]
        # Most formats interleave the channels, so a reader holds them all whichever are asked for.
        self.read_size = recording.block or max(_READ_VALUES // len(recording.channels), 1)

    def read(self, start: int, stop: int, reader: Reader | None = None) -> np.ndarray:
        """The samples (channel, time), at the recording's own rate."""
        values = (reader or self.recording.read)(self.rows, start, stop)
        if (self.volts != 1).any():
            values = values * self.volts
        return values if self.projector is None else self.projector @ values

    def spread(self, n_pieces: int) -> Iterator[np.ndarray]:
        """Short pieces from all over the recording."""
        segments, size = self.recording.segments, min(round(self.recording.sfreq), self.read_size)
        ends = np.cumsum(np.diff(segments).ravel())
        for place in np.arange(n_pieces) * ends[-1] // n_pieces:
            number = ends.searchsorted(place, "right")
            stop = segments[number, 1]
            start = stop - (ends[number] - place)
            yield self.read(start, min(start + max(size, 1), stop), self.recording.preview)


class Cutter:
    """Cuts trials from `signals` after `steps`, which turn `channels` into its own `channels`.

    Those are one row of (trial, channel) with the labels and attributes of the trials.
    """

    def __init__(self, signals: Sequence[Signal], channels: xr.DataArray, steps: Steps) -> None:
        self.references, self.filters = split_steps(steps)
        if self.references:
            # They are fitted once, and not on the trials, so that all runs and windows get the
            # same reference. As they know nothing of time, each sample is a row.
            n_pieces = math.ceil(_FIT_PIECES / len(signals))
            rows = np.hstack([piece for signal in signals for piece in signal.spread(n_pieces)]).T
            channels = channels.isel(trial=np.zeros(len(rows), int)).copy(data=rows)
            for step in self.references:
                channels = step.fit_transform(channels)
        self.channels, self.attrs = channels[:1], channels.attrs
        rates = sorted({self._filtered_rate(signal.recording.sfreq) for signal in signals})
        if not math.isclose(rates[0], rates[-1], rel_tol=1e-8):
            raise ValueError(f"The runs have the rates {rates} Hz. Pass steps=Resample(rate).")
        self.sfreq = rates[0]

    def _filtered_rate(self, sfreq: float) -> float:
        """By a short try, which also shows bad parameters before the long read."""
        if not self.filters:
            return sfreq
        with warnings.catch_warnings(action="ignore"):
            start = self._label(np.zeros((1, math.ceil(10 * sfreq))), sfreq, 0)
            times = make_pipeline(*self.filters).fit_transform(start)["time"].values
        return TimeAxis.from_times(times).sfreq

    def held(self, signal: Signal) -> int:
        """How many values of `signal` are held at once, besides the trials."""
        longest = np.diff(signal.recording.segments).max(initial=0)
        return self.channels.shape[1] * int(longest) if self.filters else 0

    def cut(
        self,
        signal: Signal,
        segment: range,
        starts: np.ndarray,
        out: list[np.ndarray],
        folder: Path | None,
    ) -> None:
        """Fill `out` with the trials (channel, time) that begin at `starts`, counted at `sfreq`.

        They lie within `segment`, the samples of the recording that filters may reach. `folder`
        takes the signal while it is filtered, if memory should not.
        """
        shape = (self.channels.shape[1], len(segment))
        if not self.filters:
            self._cut_unfiltered(signal, segment, starts, out)
        elif folder is None:
            self._cut_filtered(signal, segment, starts, out, np.empty(shape, out[0].dtype))
        else:
            with tempfile.TemporaryFile(dir=folder) as file:  # which a killed run does not leave
                whole = np.memmap(file, out[0].dtype, "w+", shape=shape)
                self._cut_filtered(signal, segment, starts, out, whole)

    def _cut_unfiltered(
        self, signal: Signal, segment: range, starts: np.ndarray, out: list[np.ndarray]
    ) -> None:
        """Read what the trials cover of each block, so that overlaps are read only once."""
        ends = starts + out[0].shape[-1]

        def fill(block: int) -> None:
            trials = np.flatnonzero((starts < block + signal.read_size) & (ends > block))
            if not trials.size:
                return
            first = max(block, starts[trials].min())
            stop = min(block + signal.read_size, ends[trials].max())
            values = self._read(signal, first, stop)
            for trial in trials:
                start = starts[trial]
                a, b = max(start, first), min(ends[trial], stop)
                out[trial][:, a - start : b - start] = values[:, a - first : b - first]

        thread_map(fill, segment[:: signal.read_size])

    def _read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        values = signal.read(start, stop)
        for step in self.references:
            values = step.transform(values.T).T
        return values

    def _cut_filtered(
        self,
        signal: Signal,
        segment: range,
        starts: np.ndarray,
        out: list[np.ndarray],
        whole: np.ndarray,
    ) -> None:
        sfreq = signal.recording.sfreq
        for offset in range(0, len(segment), signal.read_size):
            part = segment[offset : offset + signal.read_size]
            values = self._read(signal, part.start, part.stop)
            whole[:, offset : offset + len(part)] = values
            if not np.isfinite(values).all():
                channel, sample = np.argwhere(~np.isfinite(values))[0]
                raise ValueError(
                    f"Channel {self.channels.channel.values[channel]} is NaN or infinite at "
                    f"{part[sample] / sfreq:g} s, which steps would spread. Leave it out with "
                    "picks, or annotate that stretch as 'BAD_ACQ_SKIP'."
                )
        # Fitted once, so that all channels lose the same line frequency and harmonics.
        some = whole[:: math.ceil(len(whole) / _FIT_CHANNELS)]
        filters = make_pipeline(*self.filters).fit(self._label(some, sfreq, segment.start))
        n_channels = max(_FILTER_VALUES // len(segment), 1)
        for channel in range(0, len(whole), n_channels):
            block = slice(channel, channel + n_channels)
            filtered = filters.transform(self._label(whole[block], sfreq, segment.start))
            values, first = filtered.values, round(filtered["time"].values[0] * self.sfreq)
            for trial, start in enumerate(starts - first):
                out[trial][block] = values[:, start : start + out[0].shape[-1]]
        self.attrs = filtered.attrs  # with the steps' record of what they did

    def _label(self, values: np.ndarray, sfreq: float, first: int) -> xr.DataArray:
        """Channels take the place of trials, which the filters work on one at a time."""
        return as_trials(values, sfreq=sfreq, tmin=first / sfreq).assign_attrs(self.channels.attrs)
