"""From recordings and their events to labelled trials, in one call."""

import math
import os
import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from .._atomic import FilePath, atomic_path
from .._memory import check_memory
from .._parameters import positive
from ._channels import Names, pick_channels, with_electrodes, with_triggers, with_units
from ._edf import MIXED_RATES_WARNING
from ._events import Events, RunEvents, events_of
from ._nwb import open_nwb
from ._open import Source, open_recording
from ._runs import Run, Window, compare_runs, plan_run, report, sample_trials, warn_of_copies
from ._select import Selection, selected
from ._signal import Cutter, Signal, Steps
from ._table import as_coordinate, column_name, with_one_type

# The names of skecog's own axes and coordinates.
_CHANNEL_LABELS = {"x", "y", "z", "bad", "channel_type"}
_TAKEN = {"trial", "channel", "freq", "time", "window", "edge", "band", "electrode", "n_repeats"}
_TRIAL_LABELS = {"stimulus", "subject", "session", "run", "onset"}


def read_recording(
    recording: "Source | Sequence[Source]",
    events: "Events | Sequence[Events]" = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    stimulus: str | None = None,
    select: Selection = None,
    onset: str = "onset",
    onset_unit: str | float = "s",
    onset_offset: float | Sequence[float] = 0.0,
    steps: Steps = None,
    picks: Names = None,
    bads: Names = None,
    triggers: Names = None,
    electrodes: FilePath | pd.DataFrame | None = None,
    position_unit: str | None = None,
    unit: str | None = None,
    line_freq: float | None = None,
    subject: str | int | None = None,
    runs: Sequence[str | int] | None = None,
    keep_bad: bool = False,
    dtype: DTypeLike = "float32",
    memmap: FilePath | None = None,
    overwrite: bool = False,
    reader_options: Mapping[str, object] | None = None,
) -> xr.DataArray:
    """Cut a recording into labelled trials, one for each event.

    An event whose trial would pass an end of the recording, span a pause or touch a ``BAD``
    annotation gives no trial; nor does one without an onset or a stimulus. One warning lists
    them, and another says if the time before onset overlaps the previous stimulus.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs, or a list of them
        A file such as EDF, BDF, BrainVision, FIF, EEGLAB, FieldTrip, Blackrock or Neuralynx. A
        list holds the runs of one subject. A channel that is bad in any run is bad in all.
    events : path, DataFrame, array or mne.Annotations, optional
        A table (see `read_events`), a sequence of onsets, or the result of ``mne.find_events``;
        for several recordings, a list of these. By default the annotations, whose columns are
        ``onset``, ``duration`` and ``description``.
    tmin, tmax : float, optional
        Each trial's first and last time, in seconds from onset. By default -0.5 and 1, or the
        ends of epochs that are already cut.
    stimulus : str, optional
        The column that says which image was shown, and becomes ``stimulus``. It is not guessed.
    select : mapping or str, optional
        The rows to use: ``{"trial_type": ["face", "house"]}``, or a ``DataFrame.query`` such as
        ``"correct and stim_file != 'blank.png'"``. Onsets are in seconds there.
    onset : str, default="onset"
        The column of onsets. They count from the recording's first sample, on the clock of its own
        annotations, which in EDF+ runs on through a pause.
    onset_unit : {"s", "ms", "samples"} or float, default="s"
        Their unit, or its length in seconds, such as ``1e-4`` for Presentation. Samples count from
        0, but those of EEGLAB's ``latency`` from 1.
    onset_offset : float or sequence of float, default=0
        Seconds to add to the onsets, for a log whose clock started at another moment. A sequence
        has one for each run.
    steps : step, list or Pipeline, optional
        Applied before cutting, so that no trial has filter edges: any of ``NotchFilter``,
        ``BandpassFilter``, ``Resample``, ``BipolarReref`` and ``CommonAverageReref``. Filters
        stop at pauses, and hold one run in memory (or, with `memmap`, on disk).
    picks : str or sequence of str, optional
        Channel names or types, or ``"all"``. By default all but the triggers.
    bads : sequence of str, optional
        Bad channels, besides those that the recording marks.
    triggers : sequence of str, optional
        The trigger and photodiode channels, besides those typed so; the list may be empty. By
        default they are also known by their names, and by their signal around the onsets.
    electrodes : path or DataFrame, optional
        A table with the column ``name``. Its ``x``, ``y`` and ``z`` and its other columns, such as
        a region, become coordinates. ``G01``, ``g1`` and ``EEG G1-Ref`` are one electrode.
    position_unit : {"m", "cm", "mm", "um"}, optional
        The unit of positions whose source states none, which then become metres. Without it they
        are kept as they are.
    unit : {"V", "mV", "uV", "nV"}, optional
        The unit of the channels for which the file states none.
    line_freq : float, optional
        Mains frequency in hertz, if the recording does not state it.
    subject : str or int, optional
        A name for the ``subject`` coordinate.
    runs : sequence, optional
        A ``run`` label for each recording. By default 1, 2, ..., or one table's own column.
    keep_bad : bool, default=False
        Keep the trials that touch a ``BAD`` annotation.
    dtype : {"float32", "float64"}, default="float32"
        The first holds 24-bit samples in half the memory. The second is exactly what MNE gives.
    memmap : path, optional
        Write the values to this new ``.npy`` file, and return them mapped from it. Without it,
        trials that would not fit in the free memory are refused at once.
    overwrite : bool, default=False
        Let `memmap` replace a file. Trials that were mapped from it must not be used afterwards.
    reader_options : dict, optional
        Keywords for MNE's reader of the format, such as ``{"data_format": "int32"}``.

    Returns
    -------
    xarray.DataArray of shape (trial, channel, time)
        Volts, in the order of the events, with their columns as coordinates. Where two names
        would clash, a column of the events gets the prefix ``trial_``, and one of the electrodes
        ``electrode_``.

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
    path = None if memmap is None else _check_memmap(memmap, overwrite)
    sources, tables, labels, offsets = _one_per_run(recording, events, runs, onset_offset)
    with ExitStack() as files, warnings.catch_warnings():
        warnings.filterwarnings("ignore", MIXED_RATES_WARNING)
        opened = [
            open_recording(source, reader_options or {}, files, table is None)
            for source, table in zip(sources, tables, strict=True)
        ]
        if any(part.epoch for part in opened) and (events is not None or steps is not None):
            raise ValueError(
                "This recording is already cut into epochs. Leave out events, and apply the steps "
                "to the trials."
            )
        described = []
        for part, table, offset in zip(opened, tables, offsets, strict=True):
            part = with_units(part, unit, position_unit if electrodes is None else None)
            run = events_of(
                part, table, onset=onset, unit=onset_unit, offset=offset, stimulus=stimulus
            )
            sample, rate = sample_trials(run.recording, run.table["onset"].to_numpy())
            part = with_triggers(run.recording, sample, rate, triggers)
            if electrodes is not None:
                part = with_electrodes(part, electrodes, position_unit)
            described.append(run._replace(recording=part))
        recordings = [run.recording for run in described]
        described, chosen = _select(described, select)

        picked = pick_channels(recordings, picks, bads)
        channels = _channel_labels(picked.table, described[0].table.columns)
        if line_freq := line_freq or next((r.line_freq for r in recordings if r.line_freq), None):
            channels.attrs["line_freq"] = positive("line_freq", line_freq, "hertz")
        if triggers is not None:  # so that no later step looks for others
            channels.attrs["triggers"] = "declared"
        signals = list(map(Signal, recordings, picked.rows, picked.unusable))
        cutter = Cutter(signals, channels, steps)

        window = Window.between(tmin, tmax, cutter.sfreq, recordings)
        column = column_name(stimulus or "stimulus")
        ids = column if column in described[0].table else None
        planned = [
            plan_run(label, run, mask, window, stimulus=ids, unit=onset_unit, keep_bad=keep_bad)
            for label, run, mask in zip(labels, described, chosen, strict=True)
        ]
        report(planned, window)
        values = _cut(cutter, signals, planned, window, np.dtype(dtype), path, overwrite)
    warn_of_copies(planned)
    compare_runs(planned, values, ids)

    given = {} if subject is None else {"subject": [subject] * len(labels)}
    if len(labels) > 1 or runs is not None or "run" not in planned[0].events:
        given["run"] = labels
    coords = {**_trial_labels(planned, ids, given), **cutter.channels.coords, "time": window.times}
    return xr.DataArray(values, coords, ("trial", "channel", "time"), attrs=cutter.attrs)


def read_nwb(
    path: FilePath | Sequence[FilePath],
    events: "Events | Sequence[Events]" = None,
    *,
    series: str | None = None,
    **options: Any,
) -> xr.DataArray:
    """Cut an electrical series of an NWB file into labelled trials.

    Only the samples that are needed are read. The series' conversion factors and offset give
    volts, and a jump in its timestamps is a pause. The file's ``invalid_times`` count as ``BAD``.

    Parameters
    ----------
    path : path or list of paths
        The file, or one for each run.
    events : str, path, DataFrame or array, optional
        The name of one of the file's intervals tables or series of stimuli, or any events that
        `read_recording` takes, in seconds on the session's clock. By default the ``trials`` table,
        or else the only table or series that there is.
    series : str, optional
        The electrical series' name, or that of its container, such as ``"LFP"``. It is needed
        only if the file has several.
    **options : dict
        Any keyword of `read_recording`, such as `tmin`, `tmax`, `stimulus`, `select`, `steps` and
        `memmap`. Trials are cut at ``start_time``, unless the table has a column ``onset`` or
        `onset` names another.

    Returns
    -------
    xarray.DataArray of shape (trial, channel, time)
        Volts, with the columns of the events and of the electrodes table, such as ``x``, ``y``,
        ``z`` and ``location``. Channels are named by a ``label``, ``channel_name`` or ``name``
        column, or else by the electrodes' ids.

    See Also
    --------
    read_nwb_images : The stimulus images that the file holds.

    Notes
    -----
    A series of stimuli (``IndexSeries`` or ``ImageSeries``) gives events with the columns ``onset``
    and ``stimulus``. If it shows at most one image in each row of an intervals table, that table
    also gets the image in a column named after the series, and its time in ``<name>_onset``.

    Examples
    --------
    >>> trials = read_nwb("sub-01.nwb", series="LFP", stimulus="image")  # doctest: +SKIP
    """
    table = events if isinstance(events, str) and not os.path.isfile(events) else None
    events = None if table else events
    several = isinstance(path, list | tuple)
    with ExitStack() as files:
        paths = [Path(file).expanduser() for file in np.atleast_1d(np.array(path, object))]
        recordings = [open_nwb(file, files, series, table, events is None) for file in paths]
        return read_recording(recordings if several else recordings[0], events, **options)


def _one_per_run(
    recording: object,
    events: object,
    runs: Sequence[str | int] | None,
    offset: float | Sequence[float],
) -> tuple[list, list, list, list[float]]:
    if not isinstance(recording, list | tuple):
        recording, events = [recording], [events]
    elif len(recording) == 1 and not _is_list_of_tables(events):
        events = [events]
    if not recording:
        raise ValueError("recording is an empty list. Check the folder or pattern that filled it.")
    events = [None] * len(recording) if events is None else events
    labels = list(range(1, len(recording) + 1)) if runs is None else np.atleast_1d(runs).tolist()
    if not (isinstance(events, list | tuple) and len(recording) == len(events) == len(labels)):
        raise ValueError(
            f"recording lists {len(recording)} runs, so events and runs must be lists of as many, "
            "or None."
        )
    offsets = np.asarray(offset)
    if offsets.shape not in ((), (len(labels),)) or offsets.dtype.kind not in "fiu":
        raise ValueError(
            f"onset_offset={offset!r} must be seconds: one number, or one for each run."
        )
    return list(recording), list(events), labels, np.resize(offsets, len(labels)).tolist()


def _is_list_of_tables(events: object) -> bool:
    """Whether `events` has an entry for each run, and is not one table or one list of onsets."""
    return isinstance(events, list | tuple) and not any(isinstance(item, Real) for item in events)


def _select(runs: list[RunEvents], select: Selection) -> tuple[list[RunEvents], list[np.ndarray]]:
    """Give each column one type in all runs, and then mark the rows that `select` asks for."""
    joined = pd.concat([run.table for run in runs], ignore_index=True)
    joined = pd.DataFrame({name: with_one_type(column) for name, column in joined.items()})
    ends = np.cumsum([len(run.table) for run in runs])
    tables = [joined[end - len(run.table) : end] for run, end in zip(runs, ends, strict=True)]
    runs = [run._replace(table=table) for run, table in zip(runs, tables, strict=True)]
    return runs, np.split(selected(joined, select), ends[:-1])


def _channel_labels(table: pd.DataFrame, event_columns: Iterable[str]) -> xr.DataArray:
    """One row of zeros, (trial, channel), with the columns of `table` as coordinates."""
    clashing = {*_TAKEN, *_TRIAL_LABELS, "contact", *event_columns} - _CHANNEL_LABELS
    coords = {
        f"electrode_{name}" if name in clashing else name: ("channel", as_coordinate(column))
        for name, column in table.drop(columns="name").items()
        if name in _CHANNEL_LABELS or column.notna().any()
    }
    coords |= {axis: ("channel", coords[axis][1].astype(float)) for axis in "xyz" if axis in coords}
    coords["channel"] = ("channel", as_coordinate(table["name"]))
    return xr.DataArray(np.zeros((1, len(table))), coords, ("trial", "channel"))


def _trial_labels(runs: Sequence[Run], stimulus: str | None, given: dict[str, list]) -> dict:
    """The coordinates along ``trial``. `given` has one value for each run, by name."""
    table = pd.concat([run.events for run in runs if len(run.events)], ignore_index=True)
    labels = {name: as_coordinate(table[name]) for name in table}
    counts = [len(run.events) for run in runs]
    ours = {name: np.repeat(values, counts) for name, values in given.items()}
    if stimulus not in (None, "stimulus"):
        ours["stimulus"] = labels[stimulus]
    taken = {*_TAKEN, *_CHANNEL_LABELS, *ours}
    theirs = {f"trial_{name}" if name in taken else name: cells for name, cells in labels.items()}
    return {name: ("trial", values) for name, values in (theirs | ours).items()}


def _check_memmap(memmap: FilePath, overwrite: bool) -> Path:
    path = Path(memmap).expanduser().absolute()  # workers open it by name, from any folder
    if path.suffix != ".npy":
        raise ValueError(f"memmap={os.fspath(memmap)!r} must be a file name that ends in .npy.")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"memmap={path} exists, and trials that were read before may still be mapped from it. "
            "Give each recording a name of its own, or pass overwrite=True."
        )
    return path


def _cut(
    cutter: Cutter,
    signals: list[Signal],
    runs: list[Run],
    window: Window,
    dtype: np.dtype,
    path: Path | None,
    overwrite: bool,
) -> np.ndarray:
    shape = (sum(len(run.events) for run in runs), cutter.channels.shape[1], window.n)
    size = (math.prod(shape) + max(map(cutter.held, signals))) * dtype.itemsize
    job = f"Cutting {shape} trials in {dtype}"

    def fill(out: np.ndarray, folder: Path | None) -> np.ndarray:
        done = 0
        for signal, run in zip(signals, runs, strict=True):
            for number, rows in run.events.groupby(run.segment).indices.items():
                segment = range(*signal.recording.segments[number])
                cutter.cut(signal, segment, run.starts[rows], [out[done + n] for n in rows], folder)
            done += len(run.events)
        return out

    if path is None:
        check_memory(size, job, "Pass memmap='trials.npy'.")
        return fill(np.empty(shape, dtype), None)
    if overwrite:  # Windows refuses to remove a mapped file, and should say so before the long read
        path.unlink(missing_ok=True)
    with atomic_path(path) as partial:
        if size > (free := shutil.disk_usage(path.parent).free):
            raise OSError(
                f"{job} takes {size / 1e9:.1f} GB, and the disk of memmap={path} has "
                f"{free / 1e9:.1f} GB free."
            )
        # No reference to the map is kept, as Windows cannot rename a file that is mapped.
        fill(_new_map(partial, dtype, shape), path.parent)
        _check_memmap(path, overwrite)  # another process may have taken the name meanwhile
    return np.load(path, mmap_mode="r")


def _new_map(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    values = np.lib.format.open_memmap(path, "w+", dtype, shape)
    # Filling a sparse file claims the disk page by page, which takes six times as long. Not every
    # system can claim it all beforehand.
    with path.open("r+b") as file, suppress(AttributeError, OSError):
        os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return np.asarray(values)
