"""Plan the trials of each run, and report those that are lost or overlap."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ._events import Selection, selected
from ._signal import Signal
from ._table import column_name
from ._timing import Window, check_onsets, free_time, in_bad_stretch, place

# The names of skecog's own axes and coordinates.
_TAKEN = {"trial", "channel", "freq", "time", "window", "x", "y", "z", "bad", "channel_type"}
_TAKEN |= {"edge", "band", "electrode", "n_repeats"}


@dataclass(frozen=True)
class Run:
    """The `events` of one run that give trials, and where those lie in its `signal`."""

    label: Any
    signal: Signal
    events: pd.DataFrame
    starts: np.ndarray  # the trials' first samples
    stretch: np.ndarray  # which of the stretches between joins holds each
    free: np.ndarray  # seconds since the previous stimulus
    lost: dict[str, pd.Series]  # the onsets of the other events, by reason

    def as_saved(self) -> "Run":
        """Forget the made-up onsets of epochs that were laid end to end."""
        events = self.events.drop(columns="onset").rename(columns={"trial_onset": "onset"})
        return replace(self, events=events, free=np.full(len(events), np.inf))


def plan_run(
    label: Any,
    signal: Signal,
    table: pd.DataFrame,
    window: Window,
    *,
    stimulus: str | None,
    select: Selection,
    unit: str,
    keep_bad: bool,
) -> Run:
    """Choose the events of `table` that give whole trials."""
    raw, events, lost = signal.raw, table[selected(table, select)], {}

    def drop(mask: Any, reason: str) -> pd.DataFrame:
        lost[reason] = events["onset"][mask]
        return events[~mask] if mask.any() else events

    # Unselected stimuli were still shown, but without their column a row may be anything.
    shown = events
    if column := (column_name(stimulus) if stimulus else "stimulus" if "stimulus" in table else ""):
        shown = table[table[column].notna()]
        events = drop(events[column].isna(), f"without a value in {column!r}")
    events = drop(events["onset"].isna(), "without an onset")
    check_onsets(events["onset"].to_numpy(), raw, window, unit, f"run {label}")
    cut_short = place(events["onset"].to_numpy(), raw, window) < 0
    events = drop(cut_short, "too near an end of the recording, or a join in it")
    if not keep_bad:
        bad = in_bad_stretch(events["onset"].to_numpy(), raw, window)
        events = drop(bad, "in a stretch annotated as BAD (keep_bad=True keeps them)")
    onsets = events["onset"].to_numpy()
    free = free_time(onsets, shown, timed=unit == "s")
    return Run(label, signal, events, window.starts(onsets), place(onsets, raw, window), free, lost)


def report(runs: Sequence[Run], window: Window) -> None:
    """Warn once of the events that give no trial, and once of baselines that overlap."""
    parts = [
        f"{len(onsets)} of run {run.label} {reason}{_at(onsets)}"
        for run in runs
        for reason, onsets in run.lost.items()
        if len(onsets)
    ]
    free, tmin = np.concatenate([run.free for run in runs]), window.first / window.sfreq
    if not len(free):
        raise ValueError(
            f"No event gives a trial from {tmin:g} to {window.times[-1]:g} s: "
            f"{'; '.join(parts) or 'there are none'}. Check events, tmin and tmax."
        )
    if parts:
        warnings.warn(f"Some events give no trial: {'; '.join(parts)}.", stacklevel=3)
    if tmin < 0 and (overlap := free < -tmin - 1 / window.sfreq).any():
        warnings.warn(
            f"In {overlap.sum()} of {len(free)} trials, the time before onset (from {tmin:g} s) "
            f"overlaps the previous stimulus: as little as {max(free.min(), 0):.3g} s lies between "
            "them. A baseline taken there holds that stimulus's response. Choose a later "
            "baseline, or BaselineDB(mode='pooled').",
            stacklevel=3,
        )


def _at(onsets: pd.Series) -> str:
    times = [f"{onset:g}" for onset in onsets.dropna()]
    return f" (at {', '.join(times[:5])}{', ...' if times[5:] else ''} s)" if times else ""


def trial_labels(runs: Sequence[Run], stimulus: str | None, given: dict[str, Any]) -> dict:
    """The coordinates along ``trial``. `given` has one value for each run, by name."""
    tables = [run.events for run in runs if len(run.events)]
    table = pd.concat(tables, ignore_index=True)
    labels = {name: _plain(table[name]) for name in table}
    ours = {
        name: np.repeat(values, [len(r.events) for r in runs]) for name, values in given.items()
    }
    if stimulus is not None and column_name(stimulus) != "stimulus":
        ours["stimulus"] = labels[column_name(stimulus)]
    theirs = {f"trial_{n}" if n in _TAKEN or n in ours else n: v for n, v in labels.items()}
    return {name: ("trial", values) for name, values in (theirs | ours).items()}


def _plain(column: pd.Series) -> np.ndarray:
    """Numbers stay numbers, unless another run has text there: 100 beside "007" is "100"."""
    values = column.to_numpy()
    if values.dtype.kind != "O" or not any(isinstance(value, str) for value in values):
        return values
    return np.array(["" if pd.isna(value) else str(value) for value in values])
