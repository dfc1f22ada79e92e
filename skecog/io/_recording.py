"""From recordings and their events to labelled trials, in one call."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import xarray as xr
from numpy.typing import DTypeLike

from .._atomic import atomic_path
from ._channels import describe_channels
from ._events import Selection, events_of
from ._open import open_recording
from ._runs import Run, plan_run, report, trial_labels
from ._signal import Signal
from ._table import FilePath
from ._timing import Window, stretches


def read_recording(
    recording: Any,
    events: Any = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    stimulus: str | None = None,
    select: Selection = None,
    onset: str = "onset",
    onset_unit: str = "s",
    steps: Any = None,
    picks: str | Sequence[str] | None = None,
    bads: Sequence[str] | None = None,
    electrodes: FilePath | pd.DataFrame | None = None,
    line_freq: float | None = None,
    subject: Any = None,
    runs: Sequence[Any] | None = None,
    keep_bad: bool = False,
    dtype: DTypeLike = "float32",
    memmap: FilePath | None = None,
) -> xr.DataArray:
    """Cut a recording into labelled trials, one for each event.

    An event whose trial would pass an end of the recording, cross a join or touch a ``BAD``
    annotation gives no trial; nor does one without an onset or a stimulus. One warning lists
    them, and another says if the time before onset overlaps the previous stimulus.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs, or a list of them
        Any file that MNE reads, such as EDF, BrainVision, FIF or EEGLAB. A list holds the runs
        of one subject. A channel that is bad in any run is bad in all.
    events : path, DataFrame or array, optional
        A table (see `read_events`), a sequence of onsets, or the result of ``mne.find_events``;
        for a list of recordings, a list of these. By default the annotations, whose columns are
        ``onset``, ``duration`` and ``description``.
    tmin, tmax : float, optional
        Each trial's first and last time, in seconds from onset. By default -0.5 and 1, or the
        ends of epochs that are already cut.
    stimulus : str, optional
        The column that says which image was shown, and becomes ``stimulus``. It is not guessed.
    select : mapping or str, optional
        The rows to use: ``{"trial_type": ["face", "house"]}``, or a ``DataFrame.query`` such as
        ``"stim_file != 'blank.png'"``. Columns are in lower case there, and onsets in seconds.
    onset : str, default="onset"
        The column of onsets, which count from the recording's first sample.
    onset_unit : {"s", "ms", "samples"}, default="s"
        Their unit.
    steps : step, list or Pipeline, optional
        Applied before cutting, so that no trial has filter edges: any of ``NotchFilter``,
        ``BandpassFilter``, ``Resample``, ``BipolarReref`` and ``CommonAverageReref``. Filters
        stop at joins, and hold one run in memory (or, with `memmap`, on disk).
    picks : str or sequence of str, optional
        Channel names or types, or ``"all"``. By default all but those typed as triggers.
    bads : sequence of str, optional
        Bad channels, besides those that the recording marks.
    electrodes : path or DataFrame, optional
        A table of positions, with the columns ``name``, ``x``, ``y`` and ``z``.
    line_freq : float, optional
        Mains frequency in hertz, if the recording does not state it.
    subject : optional
        A name for the ``subject`` coordinate.
    runs : sequence, optional
        A ``run`` label for each recording. By default 1, 2, ..., or one table's own column.
    keep_bad : bool, default=False
        Keep the trials that touch a ``BAD`` annotation.
    dtype : {"float32", "float64"}, default="float32"
        The first holds 24-bit samples in half the memory. The second is exactly what MNE gives.
    memmap : path, optional
        Write the values to this ``.npy`` file, and return them mapped from it. Without it,
        trials that would not fit in the free memory are refused at once.

    Returns
    -------
    xarray.DataArray of shape (trial, channel, time)
        Volts, in the order of the events, with their columns as coordinates. A column named
        like another coordinate, such as ``time`` or ``x``, gets the prefix ``trial_``.

    Examples
    --------
    >>> import mne, pandas as pd
    >>> info = mne.create_info(["A1", "A2"], 100.0, "seeg")
    >>> raw = mne.io.RawArray(np.zeros((2, 1000)), info, verbose=False)
    >>> events = pd.DataFrame({"onset": [2.0, 5.0], "image": ["cat", "dog"]})
    >>> trials = read_recording(raw, events, stimulus="image")
    >>> trials.shape, trials.stimulus.values.tolist()
    ((2, 2, 151), ['cat', 'dog'])
    """
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype={dtype!r} must be 'float32' or 'float64'.")
    sources, tables, labels = _one_per_run(recording, events, runs)
    opened = [open_recording(source) for source in sources]
    if any(part.events is not None for part in opened) and (
        events is not None or steps is not None
    ):
        raise ValueError(
            "This recording is already cut into epochs. Leave out events, and apply the steps to "
            "the trials."
        )
    channels = describe_channels([part.raw for part in opened], picks, bads, electrodes, line_freq)
    signals = [Signal(part.raw, channels, steps) for part in opened]
    if len(rates := {signal.sfreq for signal in signals}) > 1:
        raise ValueError(f"The runs have the rates {sorted(rates)} Hz. Pass steps=Resample(rate).")
    window = Window.between(
        opened[0].window[0] if tmin is None else tmin,
        opened[0].window[1] if tmax is None else tmax,
        signals[0].sfreq,
        max(part.raw.duration for part in opened),
    )

    choices: Any = {"stimulus": stimulus, "select": select, "unit": onset_unit}
    planned = []
    for label, part, signal, table in zip(labels, opened, signals, tables, strict=True):
        table = table if part.events is None else part.events
        table = events_of(part.raw, table, onset, onset_unit, stimulus)
        run = plan_run(label, signal, table, window, keep_bad=keep_bad, **choices)
        planned.append(run if part.events is None else run.as_saved())
    report(planned, window)

    given = {} if subject is None else {"subject": [subject] * len(labels)}
    if len(labels) > 1 or runs is not None or "run" not in planned[0].events:
        given["run"] = labels
    channels = signals[0].channels
    coords = {**trial_labels(planned, stimulus, given), **channels.coords, "time": window.times}
    values = _cut(planned, window, np.dtype(dtype), memmap)
    return xr.DataArray(values, coords, ("trial", "channel", "time"), attrs=channels.attrs)


def _one_per_run(recording: Any, events: Any, runs: Any) -> tuple[list, list, list]:
    if not isinstance(recording, list | tuple):
        recording, events = [recording], [events]
    events = [None] * len(recording) if events is None else events
    labels = list(range(1, len(recording) + 1)) if runs is None else np.atleast_1d(runs).tolist()
    if not (isinstance(events, list | tuple) and 0 < len(recording) == len(events) == len(labels)):
        raise ValueError(
            f"recording lists {len(recording)} runs, so events and runs must be lists of as many, "
            "or None."
        )
    return list(recording), list(events), labels


def _cut(runs: list[Run], window: Window, dtype: np.dtype, memmap: FilePath | None) -> np.ndarray:
    shape = (sum(len(run.events) for run in runs), runs[0].signal.channels.shape[1], window.n)
    held = max(math.prod(run.signal.shape(range(run.signal.raw.n_times))) for run in runs)
    size = (math.prod(shape) + held) * dtype.itemsize
    need = f"Cutting {shape} trials in {dtype} takes {size / 1e9:.1f} GB"
    if memmap is None:
        if size > (free := psutil.virtual_memory().available):
            raise MemoryError(
                f"{need}, and {free / 1e9:.1f} GB of memory is free. Pass memmap='trials.npy'."
            )
        return _fill(np.empty(shape, dtype), runs, None)

    path = Path(memmap).expanduser()
    if path.suffix != ".npy":
        raise ValueError(f"memmap={os.fspath(memmap)!r} must be a file name that ends in .npy.")
    with atomic_path(path) as partial:
        if size > (free := shutil.disk_usage(path.parent).free):
            raise OSError(f"{need}, and the disk of memmap={path} has {free / 1e9:.1f} GB free.")
        _fill(np.lib.format.open_memmap(partial, "w+", dtype, shape), runs, path.parent)
    return np.load(path, mmap_mode="r")


def _fill(out: np.ndarray, runs: list[Run], folder: Path | None) -> np.ndarray:
    out, done = np.asarray(out), 0
    for run in runs:
        parts = stretches(run.signal.raw)
        for number in np.unique(run.stretch):
            rows = np.flatnonzero(run.stretch == number)
            run.signal.cut(
                run.starts[rows], [out[done + row] for row in rows], parts[number], folder
            )
        done += len(run.starts)
    return out
