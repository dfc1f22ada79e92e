"""Read a continuous signal in pieces, pass it through steps, and cut trials from it."""

import math
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from ..preprocessing import Batched
from ..trials import TimeAxis, as_trials

_READ_VALUES = 2**20  # per read: what stays in the processor's cache
_FILTER_VALUES = 2**26  # per call of the filters, which amortises their set-up
_FIT_CHANNELS = 8


class Signal:
    """Chosen channels of `raw`, as `steps` give them: labelled by `channels`, at `sfreq` hertz."""

    def __init__(self, raw: Any, channels: xr.DataArray, steps: Any) -> None:
        """`channels` is one row of (trial, channel), with the labels of those to read."""
        index = {name: i for i, name in enumerate(raw.ch_names)}
        self.raw, self.picks = raw, np.array([index[name] for name in channels.channel.values])
        self.references, self.filters = _sort_steps(steps)
        for step in self.references:
            channels = step.fit_transform(channels)
        self.channels, self.sfreq = channels, raw.info["sfreq"]
        if self.filters:  # a short try, which also shows bad parameters before the long read
            with warnings.catch_warnings(action="ignore"):
                start = self._label(np.zeros((1, math.ceil(10 * self.sfreq))), 0)
                times = make_pipeline(*self.filters).fit_transform(start)["time"].values
            self.sfreq = TimeAxis.from_times(times).sfreq

    def read(self, start: int, stop: int) -> np.ndarray:
        """The re-referenced samples (channel, time), at the recording's own rate."""
        values = self.raw.get_data(self.picks, int(start), int(stop))
        for step in self.references:  # each sample is a row, as they know nothing of time
            values = step.transform(values.T).T
        return values

    def cut(
        self, starts: np.ndarray, out: list[np.ndarray], stretch: range, folder: Path | None
    ) -> None:
        """Fill `out` with the trials (channel, time) that begin at `starts`, counted at `sfreq`.

        They lie within `stretch`, the samples of `raw` that filters may reach. `folder` takes
        the signal while it is filtered, if memory should not.
        """
        if not self.filters:
            self._cut_unfiltered(starts, out)
        elif folder is None:
            self._cut_filtered(starts, out, stretch, np.empty(self.shape(stretch), out[0].dtype))
        else:
            with tempfile.TemporaryFile(dir=folder) as file:
                whole = np.memmap(file, out[0].dtype, "w+", shape=self.shape(stretch))
                self._cut_filtered(starts, out, stretch, whole)

    def shape(self, stretch: range) -> tuple[int, int]:
        """Of the signal that is held while `stretch` is cut."""
        return self.channels.shape[1], len(stretch) if self.filters else 0

    def _cut_unfiltered(self, starts: np.ndarray, out: list[np.ndarray]) -> None:
        length = out[0].shape[-1]
        for first, stop, trials in _pieces(starts, length, self._read_size):
            values = self.read(first, stop)
            for trial in trials:
                start = starts[trial]
                a, b = max(start, first), min(start + length, stop)
                out[trial][:, a - start : b - start] = values[:, a - first : b - first]

    def _cut_filtered(
        self, starts: np.ndarray, out: list[np.ndarray], stretch: range, whole: np.ndarray
    ) -> None:
        for offset in range(0, len(stretch), self._read_size):
            part = stretch[offset : offset + self._read_size]
            whole[:, offset : offset + len(part)] = values = self.read(part.start, part.stop)
            if not np.isfinite(values).all():
                channel, sample = np.argwhere(~np.isfinite(values))[0]
                raise ValueError(
                    f"Channel {self.channels.channel.values[channel]} is NaN or infinite at "
                    f"{part[sample] / self.raw.info['sfreq']:g} s, which steps would spread. Leave "
                    "it out with picks, or annotate that stretch as 'BAD_ACQ_SKIP'."
                )

        # Fitted once, so that all channels lose the same line frequency.
        some = whole[:: math.ceil(len(whole) / _FIT_CHANNELS)]
        filters = make_pipeline(*self.filters).fit(self._label(some, stretch.start))
        n_channels = max(_FILTER_VALUES // len(stretch), 1)
        for channel in range(0, len(whole), n_channels):
            block = slice(channel, channel + n_channels)
            filtered = filters.transform(self._label(whole[block], stretch.start))
            values, first = filtered.values, round(filtered["time"].values[0] * self.sfreq)
            for trial, start in enumerate(starts - first):
                out[trial][block] = values[:, start : start + out[0].shape[-1]]

    @property
    def _read_size(self) -> int:
        return max(_READ_VALUES // len(self.picks), 1)

    def _label(self, values: np.ndarray, first: int) -> xr.DataArray:
        """Channels in the place of trials, which the filters take one at a time on all cores."""
        sfreq = self.raw.info["sfreq"]
        return as_trials(values, sfreq=sfreq, tmin=first / sfreq, **self.channels.attrs)


def _pieces(starts: np.ndarray, length: int, size: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Cover the trials with spans of at most `size` samples, each with the trials that it meets.

    No sample is read twice, however much the trials overlap.
    """
    order = np.argsort(starts, kind="stable")
    begins, ends, stop = starts[order], starts[order] + length, starts.min()
    while stop < ends[-1]:
        low = ends.searchsorted(stop, "right")
        first = max(stop, begins[low])
        high = begins.searchsorted(first + size)
        stop = min(first + size, ends[high - 1])
        yield first, stop, order[low:high]


def _sort_steps(steps: Any) -> tuple[list[Any], list[Any]]:
    """Fresh copies of the re-referencing steps, and of the filters."""
    listed = [clone(step) for step in _flatten(steps)]
    if other := [step for step in listed if not getattr(step, "before_cutting", None)]:
        raise ValueError(f"steps holds {other[0]!r}, which needs trials. Apply it to the trials.")
    references = [step for step in listed if step.before_cutting == "channels"]
    return references, [step for step in listed if step.before_cutting == "time"]


def _flatten(steps: Any) -> Iterator[Any]:
    if isinstance(steps, Pipeline):
        steps = [step for _, step in steps.steps]
    if isinstance(steps, list | tuple):
        for step in steps:
            yield from _flatten(step)
    elif isinstance(steps, Batched):
        yield from _flatten(steps.transformer)
    elif steps not in (None, "passthrough"):
        yield steps
