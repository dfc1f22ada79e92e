"""Place each event's trial in the signal, and say which events cannot have one."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ._events import JOIN, UNUSABLE, marked


@dataclass(frozen=True)
class Window:
    """The samples of a trial at `sfreq` hertz, counted from its onset."""

    sfreq: float
    first: int
    n: int

    @classmethod
    def between(cls, tmin: float, tmax: float, sfreq: float, duration: float) -> "Window":
        """From the sample nearest `tmin` to that nearest `tmax`, as in MNE."""
        if not (tmin <= tmax and tmax - tmin < duration):
            raise ValueError(
                f"tmin={tmin!r} and tmax={tmax!r} must rise, in seconds, and span less than the "
                f"recording's {duration:g} s."
            )
        return cls(sfreq, round(tmin * sfreq), round(tmax * sfreq) - round(tmin * sfreq) + 1)

    @property
    def times(self) -> np.ndarray:
        return np.arange(self.first, self.first + self.n) / self.sfreq

    def starts(self, onsets: np.ndarray) -> np.ndarray:
        """The first sample of each trial."""
        return np.round(onsets * self.sfreq).astype(int) + self.first


def check_onsets(onsets: np.ndarray, raw: Any, window: Window, unit: str, where: str) -> None:
    """Refuse onsets that lie further outside the recording than a trial is long."""
    duration, slack = raw.duration, window.n / window.sfreq
    outside = (onsets < -slack) | (onsets > duration + slack)
    if not outside.any():
        return
    last = onsets.max()
    rates = {"ms": 1000, "samples": raw.info["sfreq"]} if unit == "s" else {}
    fits = [f"onset_unit={name!r}" for name, rate in rates.items() if 0 < last / rate <= duration]
    units = f"If they are in milliseconds or samples, pass {' or '.join(fits)}. " if fits else ""
    raise ValueError(
        f"With onset_unit={unit!r}, {outside.sum()} of {len(onsets)} onsets lie outside {where}: "
        f"they run from {onsets.min():g} to {last:g} s, and it lasts {duration:g} s. {units}"
        "Otherwise the recording is truncated, or these events are another run's or on another "
        f"clock. To use those inside, pass select='0 <= onset < {duration:g}'."
    )


def stretches(raw: Any) -> list[range]:
    """The samples of `raw` between its joins and gaps."""
    notes, joins = raw.annotations, marked(raw, JOIN)
    # BrainVision and EEGLAB give a join one sample, or the length of what was cut out.
    is_gap = [text.upper() == "BAD_ACQ_SKIP" for text in notes.description[joins]]
    begins, skipped = notes.onset[joins] - raw.first_time, notes.duration[joins] * is_gap
    edges = np.column_stack([begins, begins + skipped]) * raw.info["sfreq"]
    edges = np.maximum.accumulate(edges.round().astype(int).ravel()).clip(0, raw.n_times)
    bounds = [0, *edges.tolist(), raw.n_times]
    return [range(a, b) for a, b in list(itertools.pairwise(bounds))[::2] if b > a]


def place(onsets: np.ndarray, raw: Any, window: Window) -> np.ndarray:
    """For each trial, the number of the stretch that holds it whole, or -1."""
    starts, ratio = window.starts(onsets), window.sfreq / raw.info["sfreq"]
    bounds = np.array([(part.start, part.stop) for part in stretches(raw)]) * ratio
    number = bounds[:, 0].searchsorted(starts + 1e-6) - 1
    return np.where(starts + window.n <= bounds[number, 1] + 1e-6, number, -1)


def in_bad_stretch(onsets: np.ndarray, raw: Any, window: Window) -> np.ndarray:
    """Which trials overlap an annotation that starts with BAD."""
    bad = marked(raw, UNUSABLE) & ~marked(raw, JOIN)
    begins = raw.annotations.onset[bad] - raw.first_time
    ends = begins + raw.annotations.duration[bad]
    starts = window.starts(onsets)[:, None] / window.sfreq
    return ((begins < starts + window.n / window.sfreq) & (ends > starts)).any(axis=1)


def free_time(onsets: np.ndarray, shown: pd.DataFrame, timed: bool) -> np.ndarray:
    """The seconds before each onset since the last of `shown` ended (or began, if not `timed`)."""
    shown = shown.sort_values("onset")
    ends = shown["onset"].to_numpy()
    if timed and pd.api.types.is_numeric_dtype(shown.get("duration")):
        ends = ends + shown["duration"].fillna(0).to_numpy(float)
    previous = shown["onset"].to_numpy().searchsorted(onsets) - 1
    return np.where(previous < 0, np.inf, onsets - ends[previous])
