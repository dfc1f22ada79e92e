"""A recording as the rest of this package sees it, whatever its format."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# Takes channel numbers and a span of samples, and returns float64 of shape (channel, time).
Reader = Callable[[np.ndarray, int, int], np.ndarray]

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6}
_PREFIXES = {"": 1.0, "m": 1e-3, "milli": 1e-3, "u": 1e-6, "micro": 1e-6, "n": 1e-9, "nano": 1e-9}

# The marks of MNE, EEGLAB and BrainVision. They are whole words, so "badger" and "edges" are not.
_MARKS = {
    "gap": re.compile(r"bad_acq_skip", re.IGNORECASE),
    "join": re.compile(
        r"EDGE([ _].*)?|(?i:((bad|edge)[ _])?boundary(/.*)?|(new segment|dc correction)(/.*)?)"
    ),
    "bad": re.compile(r"(?i:bad)([\W_].*)?|Bad[A-Z].*"),
}
_FILE_NAME = re.compile(r".*\.[a-z][a-z0-9]{1,3}", re.IGNORECASE)


def volts_per(unit: str) -> float:
    """The volts in one `unit`, such as ``"uv"`` or ``"microV"``, or NaN if it is no voltage."""
    # casefold turns the micro sign into the Greek letter; the two bytes are Shift JIS for it.
    unit = unit.strip().replace("\x83\xca", "u").casefold().replace("\u03bc", "u")
    found = re.fullmatch(r"\u00e2?(.*?)v(olts?)?", unit)
    return _PREFIXES.get(found[1], np.nan) if found else np.nan


def mark_kinds(descriptions: Iterable[object]) -> np.ndarray:
    """What each annotation marks: a ``"join"``, a ``"gap"``, a ``"bad"`` span, or ``""``."""

    def kind(text: str) -> str:
        text = text.strip().removeprefix("Comment/")  # as BrainVision files store MNE's marks
        matching = (name for name, pattern in _MARKS.items() if pattern.fullmatch(text))
        return "" if _FILE_NAME.fullmatch(text) else next(matching, "")

    return np.array([kind(str(text)) for text in descriptions], "U4")


def channel_table(names: Iterable[object], **columns: object) -> pd.DataFrame:
    """The `Recording.channels` of untyped, good channels in volts, unless `columns` differ."""
    table = pd.DataFrame({"name": [str(name) for name in names]}, dtype=object)
    return table.assign(**{"channel_type": "", "bad": False, "volts": 1.0} | columns)


def with_columns(channels: pd.DataFrame, electrodes: pd.DataFrame) -> pd.DataFrame:
    """`channels` with the columns of `electrodes`, which has the same rows."""
    clashing = {name: f"electrode_{name}" for name in channels}
    return pd.concat([channels, electrodes.rename(columns=clashing)], axis=1)


@dataclass(frozen=True)
class Clock:
    """Relates a file's own time to the time in its stored samples, which leaves out pauses.

    `stored` and `times` are the same rising moments on both, in seconds. By default they agree.
    """

    stored: np.ndarray = field(default_factory=lambda: np.zeros(1))
    times: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def to_stored(self, times: np.ndarray) -> np.ndarray:
        return times - np.interp(times, self.times, self.times - self.stored)

    def to_time(self, stored: np.ndarray) -> np.ndarray:
        return stored + np.interp(stored, self.stored, self.times - self.stored)


@dataclass(frozen=True)
class Recording:
    """A signal that is read on demand, with all that its file says about it.

    `channels` has the columns of `channel_table`, and any others that describe electrodes. Its
    ``volts`` converts what `read` gives, and is NaN where the file states no voltage.
    """

    read: Reader
    sfreq: float
    n_times: int
    channels: pd.DataFrame
    # Some signals are worked out in blocks of a fixed size. A look at many short pieces can then
    # take the cheaper and less exact `preview`.
    block: int | None = None
    preview: Reader | None = None
    clock: Clock = field(default_factory=Clock)
    # Rows of (start, stop): samples that hold no signal, of which a join has none...
    gaps: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    # ...and the times of spans that someone has marked as bad.
    bad_spans: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    events: pd.DataFrame | None = None  # its own, with ``onset`` on its clock
    mark_columns: tuple[str, ...] = ("description",)  # of events, in which text may be a mark
    epoch: tuple[float, float] | None = None  # the first and last time, if it is already cut
    line_freq: float | None = None
    first_samp: int = 0  # MNE counts events from this many samples before the first
    date: pd.Timestamp | None = None  # and dates that same moment
    projector: Callable[[list[str]], np.ndarray] | None = None  # from the bad channels' names

    @property
    def span(self) -> tuple[float, float]:
        """The times at which it starts and ends."""
        start, end = self.clock.to_time(np.array([0, self.n_times / self.sfreq]))
        return start, end

    @cached_property
    def segments(self) -> np.ndarray:
        """Rows of (start, stop): the samples that were recorded without a break."""
        gaps = self.gaps[np.argsort(self.gaps[:, 0])].clip(0, self.n_times)
        starts = np.r_[0, np.maximum.accumulate(gaps[:, 1])]
        segments = np.column_stack([starts, np.r_[gaps[:, 0], self.n_times]])
        return segments[segments[:, 1] > segments[:, 0]]

    def with_gaps(self, starts: ArrayLike, stops: ArrayLike) -> "Recording":
        gaps = np.column_stack([starts, stops]).astype(int)
        return replace(self, gaps=np.vstack([self.gaps, gaps]))

    def with_marks(
        self, onsets: np.ndarray, durations: np.ndarray, kinds: np.ndarray
    ) -> "Recording":
        """This recording with the spans, in seconds, that `kinds` (see `mark_kinds`) name."""
        # BrainVision and EEGLAB give a join one sample, or the length of what was cut out.
        durations = np.where(kinds == "join", 0, np.nan_to_num(durations))
        spans = np.column_stack([onsets, onsets + durations])
        kinds = np.where(np.isnan(onsets), "", kinds)
        # EEGLAB and Nihon Kohden put a join half a sample before the first one after it.
        gaps = self.clock.to_stored(spans[np.isin(kinds, ["join", "gap"])]) * self.sfreq + 0.75
        marked = replace(self, bad_spans=np.vstack([self.bad_spans, spans[kinds == "bad"]]))
        return marked.with_gaps(*np.floor(gaps).T)


def from_arrays(
    parts: Sequence[np.ndarray],
    tmins: np.ndarray,
    sfreq: float,
    channels: pd.DataFrame,
    labels: pd.DataFrame,
) -> Recording:
    """Lay epochs, each (channel, time), end to end with a join between each two.

    The events' ``onset`` is then a place in that signal; any true onset waits in ``trial_onset``.
    """
    lengths = np.array([part.shape[1] for part in parts])
    starts = np.cumsum(lengths) - lengths

    def read(picks: np.ndarray, start: int, stop: int) -> np.ndarray:
        number = starts.searchsorted(start, "right") - 1  # no read crosses a join
        return parts[number][picks, start - starts[number] : stop - starts[number]].astype(float)

    tmin = tmins.max()
    tmax = (tmins + (lengths - 1) / sfreq).min()
    onsets = (starts + np.round((tmin - tmins) * sfreq) - round(tmin * sfreq)) / sfreq
    events = labels.rename(columns={"onset": "trial_onset"}).assign(onset=onsets)
    recording = Recording(read, sfreq, lengths.sum(), channels, events=events, epoch=(tmin, tmax))
    return recording.with_gaps(starts, starts)
