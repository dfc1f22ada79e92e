"""Place each event's trial in the signal, and report the events that cannot have one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._warnings import warn
from ..trials import find_respelled, sample_rows
from ._events import RunEvents
from ._source import Recording

_SAMPLE_RATE = 2048  # hertz, which still shows a trigger of a millisecond
_SAMPLE_VALUES = 2**23
_FEWEST_SAMPLES = 4
_NEIGHBOURS = 12
_UNLIKE_SIZES = 100  # more than two sessions differ, and less than two units do


@dataclass(frozen=True)
class Window:
    """The `n` samples of a trial at `sfreq` hertz, of which the `first` is counted from onset."""

    sfreq: float
    first: int
    n: int
    shift: float = 0.0  # seconds by which the samples of saved epochs miss the onset

    @classmethod
    def between(
        cls, tmin: float | None, tmax: float | None, sfreq: float, recordings: Sequence[Recording]
    ) -> "Window":
        """From the sample nearest `tmin` to that nearest `tmax`, as in MNE."""
        start, end = recordings[0].epoch or (-0.5, 1.0)
        shifts = [r.epoch[0] - round(r.epoch[0] * sfreq) / sfreq for r in recordings if r.epoch]
        if shifts and (len(shifts) < len(recordings) or np.ptp(shifts) > 1e-3 / sfreq):
            raise ValueError("These recordings are not cut at the same times. Read them apart.")
        shift = shifts[0] if shifts else 0.0
        tmin, tmax = start if tmin is None else tmin, end if tmax is None else tmax
        duration = max(recording.n_times / recording.sfreq for recording in recordings)
        if not (tmin <= tmax and tmax - tmin < duration):
            raise ValueError(
                f"tmin={tmin!r} and tmax={tmax!r} must rise, in seconds, and span less than the "
                f"recording's {duration:g} s."
            )
        first, last = round((tmin - shift) * sfreq), round((tmax - shift) * sfreq)
        return cls(sfreq, first, last - first + 1, shift)

    @property
    def times(self) -> np.ndarray:
        return np.arange(self.first, self.first + self.n) / self.sfreq + self.shift

    def place(self, onsets: np.ndarray, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's first sample, and the number of the segment that holds it whole, or -1."""
        clock, lead = recording.clock, self.first / self.sfreq
        starts = np.round(clock.to_stored(onsets) * self.sfreq).astype(int) + self.first
        bounds = recording.segments * (self.sfreq / recording.sfreq)
        if not len(bounds):
            return starts, np.full(len(starts), -1)
        segment = bounds[:, 0].searchsorted(starts + 1e-6) - 1
        whole = starts + self.n <= bounds[segment, 1] + 1e-6
        # An onset within a pause has no sample, and falls on one that is from another time.
        error = np.abs(clock.to_time(starts / self.sfreq) - onsets - lead)
        on_time = error <= 0.6 / self.sfreq + 2e-3 * abs(lead)  # rounding, and a clock's drift
        return starts, np.where(whole & on_time, segment, -1)


@dataclass(frozen=True)
class Run:
    """The `events` of one run that give trials, and where those lie in its signal."""

    label: object
    events: pd.DataFrame
    starts: np.ndarray  # the trials' first samples
    segment: np.ndarray  # which of the recording's segments holds each
    free: np.ndarray  # seconds since the previous stimulus
    lost: dict[str, pd.Series]  # the onsets of the other events, by reason


def sample_trials(recording: Recording, onsets: np.ndarray) -> tuple[np.ndarray | None, float]:
    """All channels around some onsets, (trial, channel, time), and the rate at which they are kept.

    They show the triggers, whichever window and channels the user has asked for.
    """
    window = Window(recording.sfreq, round(-0.2 * recording.sfreq), math.ceil(recording.sfreq))
    if recording.epoch is not None:
        window = Window.between(None, None, recording.sfreq, [recording])
    onsets = onsets[np.isfinite(onsets)]
    if len(onsets) < _FEWEST_SAMPLES:
        onsets = np.r_[onsets, np.linspace(*recording.span, 2 * _FEWEST_SAMPLES)]
    starts, segment = window.place(onsets, recording)
    placed = pd.DataFrame({"start": starts, "segment": segment}).query("segment >= 0")
    placed = placed.drop_duplicates().sort_values("start")
    if len(placed) < _FEWEST_SAMPLES:
        return None, recording.sfreq
    channels, step = np.arange(len(recording.channels)), math.ceil(recording.sfreq / _SAMPLE_RATE)
    rows = sample_rows(len(placed))
    excess = len(rows) * len(channels) * window.n / step / _SAMPLE_VALUES
    rows = rows[:: int(np.clip(excess, 1, 4))]
    if recording.block:  # each read computes a whole block, so take a few groups of neighbours
        firsts = rows[::_NEIGHBOURS].clip(max=max(len(placed) - _NEIGHBOURS, 0))
        rows = np.unique((firsts[:, None] + range(_NEIGHBOURS)).clip(max=len(placed) - 1))
    placed, sample = placed.iloc[rows], []
    volts = recording.channels["volts"].fillna(1).to_numpy()[:, None]
    for _, group in placed.groupby(["segment", placed["start"] // (recording.block or 1)])["start"]:
        first, stop = group.min(), group.max() + window.n
        values = (recording.preview or recording.read)(channels, first, stop)
        for start in group - first:
            sample.append((volts * values[:, start : start + window.n : step]).astype(np.float32))
    return np.array(sample), recording.sfreq / step


def plan_run(
    label: object,
    run: RunEvents,
    chosen: np.ndarray,
    window: Window,
    *,
    stimulus: str | None,
    unit: str | float,
    keep_bad: bool,
) -> Run:
    """Of the rows that the mask `chosen` marks, find those that give whole trials."""
    recording, events, lost = run.recording, run.table[chosen], {}
    if len(run.doubtful):
        texts = run.doubtful["text"].unique()[:5].tolist()
        lost[f"taken to mark bad spans or pauses, by their text {texts}"] = run.doubtful["onset"]

    def drop(mask: np.ndarray | pd.Series, reason: str) -> pd.DataFrame:
        lost[reason] = events["onset"][mask]
        return events[~mask]

    # Unselected stimuli were still shown, but without their column a row may be anything.
    shown = events
    if stimulus is not None:
        shown = run.table[run.table[stimulus].notna()]
        events = drop(events[stimulus].isna(), f"without a value in {stimulus!r}")
    events = drop(events["onset"].isna(), "without an onset")
    if recording.epoch is None:
        _check_onsets(events["onset"].to_numpy(), recording, window, unit, label)
        _warn_of_other_runs(events, label)
    segment = window.place(events["onset"].to_numpy(), recording)[1]
    events = drop(segment < 0, "too near an end of the recording, or a pause in it")
    if not keep_bad:
        bad = _in_bad_span(events["onset"].to_numpy(), recording, window)
        events = drop(bad, "in a stretch annotated as BAD (keep_bad=True keeps them)")
    onsets = events["onset"].to_numpy()
    free = _free_time(onsets, shown, timed=unit == "s")
    if recording.epoch is not None:  # their onsets were made up when they were laid end to end
        events = events.drop(columns="onset").rename(columns={"trial_onset": "onset"})
        free = np.full(len(events), np.inf)
    return Run(label, events, *window.place(onsets, recording), free, lost)


def _check_onsets(
    onsets: np.ndarray, recording: Recording, window: Window, unit: str | float, label: object
) -> None:
    """Refuse onsets that lie further outside the recording than a trial is long."""
    (start, end), slack = recording.span, window.n / window.sfreq
    early, late = onsets < start - slack, onsets > end + slack
    if not late.any() and 2 * early.sum() <= len(onsets):  # a log may begin before the recording
        return
    last = onsets.max()
    units = {"ms": 1e-3, "samples": 1 / recording.sfreq, 1e-4: 1e-4, 1e-6: 1e-6}
    # A unit that would crowd all events into the first tenth of the recording is not offered.
    fits = [
        name
        for name, size in units.items()
        if (end - start) / 10 < last * size - start <= end - start
    ]
    advice = ""
    if unit == "s" and fits:
        choices = " or ".join(f"onset_unit={name!r}" for name in fits)
        advice = f"If their source says that they are in such a unit, pass {choices}. "
    raise ValueError(
        f"With onset_unit={unit!r}, {(early | late).sum()} of {len(onsets)} onsets lie outside run "
        f"{label}: they run from {onsets.min():g} to {last:g} s, and it lasts from {start:g} to "
        f"{end:g} s. {advice}They may also be on another clock, for which there is onset_offset, "
        "or belong to another run or to a part that was truncated. To use those inside, pass "
        f"select='{start:g} <= onset < {end:g}'."
    )


def _warn_of_other_runs(events: pd.DataFrame, label: object) -> None:
    """A table of the whole experiment starts its clock again for each recording."""
    for column in events.columns.intersection(["participant", "subject", "session", "run"]):
        spans = events.groupby(column)["onset"].agg(["min", "max"]).sort_values("min")
        if (spans["min"] < spans["max"].shift()).any():
            warn(
                f"The events of run {label} have the values {spans.index[:5].tolist()} in "
                f"{column!r}, and their onsets overlap. All were cut from this one recording. If "
                "some belong to others, give each recording its own rows."
            )
            return


def _in_bad_span(onsets: np.ndarray, recording: Recording, window: Window) -> np.ndarray:
    begins, ends = recording.bad_spans[np.argsort(recording.bad_spans[:, 0])].T
    starts = window.place(onsets, recording)[0] / window.sfreq
    # Of the spans that begin before a trial ends, the one that ends last decides.
    latest = np.r_[-np.inf, np.maximum.accumulate(recording.clock.to_stored(ends))]
    n_begun = recording.clock.to_stored(begins).searchsorted(starts + window.n / window.sfreq)
    return latest[n_begun] > starts


def _free_time(onsets: np.ndarray, shown: pd.DataFrame, timed: bool) -> np.ndarray:
    """The seconds before each onset since the last of `shown` ended (or began, if not `timed`)."""
    shown = shown.sort_values("onset")
    ends = shown["onset"].to_numpy()
    if timed and pd.api.types.is_numeric_dtype(shown.get("duration")):
        ends = ends + shown["duration"].fillna(0).to_numpy(float)
    previous = shown["onset"].to_numpy().searchsorted(onsets) - 1
    return np.where(previous < 0, np.inf, onsets - ends[previous])


def report(runs: Sequence[Run], window: Window) -> None:
    """Warn once of the events that give no trial, and once of baselines that overlap."""
    parts = [
        f"{len(onsets)} of run {run.label} {reason}{_at(onsets)}"
        for run in runs
        for reason, onsets in run.lost.items()
        if len(onsets)
    ]
    free, tmin = np.concatenate([run.free for run in runs]), window.times[0]
    if not len(free):
        raise ValueError(
            f"No event gives a trial from {tmin:g} to {window.times[-1]:g} s: "
            f"{'; '.join(parts) or 'there are none'}. Check events, tmin and tmax."
        )
    if parts:
        warn(f"Some events give no trial: {'; '.join(parts)}.")
    if tmin < 0 and (overlap := free < -tmin - 1 / window.sfreq).any():
        warn(
            f"In {overlap.sum()} of {len(free)} trials, the time before onset (from {tmin:g} s) "
            f"overlaps the previous stimulus: as little as {max(free.min(), 0):.3g} s lies between "
            "them. A baseline taken there holds that stimulus's response. Choose a later "
            "baseline, or BaselineDB(mode='pooled')."
        )


def warn_of_copies(runs: Sequence[Run]) -> None:
    """Warn once of the events that give the same trial as another."""
    copies = [
        f"{repeated.sum()} of run {run.label}{_at(run.events['onset'][repeated])}"
        for run in runs
        if (repeated := pd.Index(run.starts).duplicated()).any()
    ]
    if copies:
        warn(
            f"Some events fall on the same sample as another: {'; '.join(copies)}. Their trials "
            "are copies. Keep one row for each showing, and check that no onset was rounded."
        )


def compare_runs(runs: Sequence[Run], values: np.ndarray, stimulus: str | None) -> None:
    """Warn if the runs seem to differ in how they spell a stimulus, or in their unit."""
    if len(runs := [run for run in runs if len(run.events)]) < 2:
        return
    if stimulus and (found := find_respelled({run.label: run.events[stimulus] for run in runs})):
        warn(
            "Run {} has the stimulus {!r} and run {} has {!r}. If they are one image, give them "
            "one id, or it will leak across splits.".format(*found)
        )
    parts = np.split(values, np.cumsum([len(run.events) for run in runs])[:-1])
    spreads = (pd.Series(np.ptp(part[sample_rows(len(part), 4)], axis=2).ravel()) for part in parts)
    sizes = pd.Series([own[own > 0].median() for own in spreads], [run.label for run in runs])
    if sizes.max() > _UNLIKE_SIZES * sizes.min():
        warn(
            f"The signal of run {sizes.idxmax()} is {sizes.max() / sizes.min():.2g} times as large "
            f"as that of run {sizes.idxmin()}, so one of them may not be in the unit that it "
            "states. Rescale it, or read them apart."
        )


def _at(onsets: pd.Series) -> str:
    times = [f"{onset:g}" for onset in onsets.dropna()]
    return f" (at {', '.join(times[:5])}{', ...' if times[5:] else ''} s)" if times else ""
