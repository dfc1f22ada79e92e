"""Say when each stimulus was shown: from a table, an array or a recording's annotations."""

import math
import os
import re
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._atomic import FilePath
from .._optional import require
from ._edf import NEW_EPOCH
from ._logs import is_presentation
from ._source import Recording, mark_kinds
from ._table import column_name, read_table

if TYPE_CHECKING:
    import mne

Events: TypeAlias = "FilePath | pd.DataFrame | mne.Annotations | ArrayLike | None"

_EPOCH = pd.Timestamp(0, tz="UTC")  # from which MNE dates annotations that have no date
_MNE_EVENTS = re.compile(r".*([-_]eve\.(fif|fif\.gz|txt|lst)|\.eve)")
_MNE_ANNOTATIONS = re.compile(r".*[-_]annot\.fif(\.gz)?")
_CONTROL_WORD = re.compile(r"(Comment/)?(BAD|EDGE|New Segment/|Bad Interval/|DC Correction/).*")


class RunEvents(NamedTuple):
    """The events of one run."""

    table: pd.DataFrame  # with ``onset`` in seconds on the recording's clock
    recording: Recording  # with the pauses and bad spans that the table marks
    doubtful: pd.DataFrame  # the onset and text of rows taken for marks that may be stimuli


def read_events(
    table: FilePath | pd.DataFrame,
    *,
    onset: str = "onset",
    stimulus: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read an events table, as `read_recording` does.

    Tabs, commas or semicolons may separate the cells. A title above the header, empty rows and
    decimal commas are fine. Empty and ``n/a`` cells are missing values, and ids such as ``007``
    stay text. What could be read in two ways is an error that names the line.

    Parameters
    ----------
    table : path or DataFrame
        A table with one row per event: text, a workbook, or a log of Presentation, E-Prime or
        PsychoPy. PsychoPy's ``.log`` gets the columns ``onset``, ``level`` and ``message``.
    onset : str, default="onset"
        The column of onsets, which are numbers or dates. Letter case and spaces do not matter in
        column names.
    stimulus : str, optional
        A column of ids to keep exactly as written, so that ``1.10`` is not ``1.1``. By default a
        column named ``stimulus``, unless it holds whole numbers.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers leave it open, such as ``1,234``.
    encoding : str, optional
        The file's text encoding, if it is not UTF-8, UTF-16 or Windows' Western one (cp1252).
    sheet : str, optional
        The sheet of a workbook, if several have the column of onsets.

    Returns
    -------
    pandas.DataFrame
        The same columns, named in lower case with ``_`` for spaces. Those that share a name get
        the endings ``_1``, ``_2``, ...

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "events.csv")
    ...     _ = path.write_text("Run 1\\nOnset;Image Id\\n1,5;007\\n\\n2,25;010\\n")
    ...     read_events(path)
       onset image_id
    0   1.50      007
    1   2.25      010
    """
    ids = [] if stimulus is None else [stimulus]
    events = read_table(table, [onset], ids, decimal=decimal, encoding=encoding, sheet=sheet)
    return events.reset_index(drop=True)


def seconds_per(unit: str | float) -> float:
    """The seconds in one ``onset_unit``, or NaN for samples."""
    if isinstance(unit, Real) and 0 < float(unit) < math.inf:
        return float(unit)
    if unit not in ("s", "ms", "samples"):
        raise ValueError(
            f"onset_unit={unit!r} must be 's', 'ms', 'samples' or a number of seconds."
        )
    return {"s": 1.0, "ms": 1e-3}.get(str(unit), math.nan)


def events_of(
    recording: Recording,
    events: Events,
    *,
    onset: str,
    unit: str | float,
    offset: float,
    stimulus: str | None,
) -> RunEvents:
    """Read the events of one run, put them on its clock, and take out the rows that are marks."""
    own = events is None
    if own and (recording.events is None or not len(recording.events)):
        raise ValueError(
            "events=None, but the recording has no annotations to take them from. Pass a table, "
            "a sequence of onsets, or for a trigger channel mne.find_events(raw)."
        )
    events = _loaded(recording.events if own else events)
    if isinstance(events, np.ndarray):
        (events, unit), onset = _from_array(events, unit, recording), "onset"
    elif own and isinstance(events, pd.DataFrame):
        unit = "s"
        if onset == "onset" and onset not in events:
            onset = "start_time"  # of NWB's intervals
    table = read_events(events, onset=onset, stimulus=stimulus)
    onsets = _in_seconds(table, column_name(onset), unit, recording) + offset
    if column_name(onset) != "onset":
        table = table.rename(columns={"onset": "trial_onset"})
    table = table.assign(onset=onsets)
    if recording.epoch is not None:
        return RunEvents(table, recording, table[:0].assign(text=""))
    # Annotations list marks among the events, and so do the tables of BIDS and EEGLAB.
    columns = ["type"] if {"type", "latency"} <= set(table) else recording.mark_columns
    run = without_marks(table, recording, columns, stimulus, seconds_per(unit))
    if own:  # a format's own word for a pause is in no doubt
        run = run._replace(doubtful=run.doubtful[mark_kinds(run.doubtful["text"]) == "bad"])
    return run


def without_marks(
    table: pd.DataFrame,
    recording: Recording,
    columns: Sequence[str],
    stimulus: str | None,
    seconds: float,
) -> RunEvents:
    """Move the rows whose text in one of `columns` is a mark from `table` to `recording`.

    `seconds` is the unit of any durations, or NaN for samples.
    """
    kinds, texts = np.full(len(table), "", "U4"), np.full(len(table), "", object)
    for column in (name for name in columns if name in table):
        found = mark_kinds(table[column])
        kinds = np.where(found == "", kinds, found)
        texts = np.where(found == "", texts, table[column])
    certain = np.array([bool(_CONTROL_WORD.fullmatch(text)) for text in texts], bool)
    if stimulus is not None and column_name(stimulus) not in columns:
        # A row that names an image is a trial, even if its condition is called "bad".
        shows = table[column_name(stimulus)].notna().to_numpy()
        kinds[shows & ~certain], certain = "", certain & ~shows
    durations, spans = np.zeros(len(table)), np.isin(kinds, ["bad", "gap"])
    if "duration" in table and spans.any():  # in other rows it need not be a number
        durations[spans] = read_table(table[spans], ["duration"], [])["duration"]
    durations = durations * (1 / recording.sfreq if math.isnan(seconds) else seconds)
    recording = recording.with_marks(table["onset"].to_numpy(), durations, kinds)
    doubtful = table[["onset"]].assign(text=texts)[(kinds != "") & ~certain]
    return RunEvents(table[kinds == ""], recording, doubtful)


def _loaded(events: Events) -> FilePath | pd.DataFrame | np.ndarray:
    """Read what only MNE can, and make an array of any sequence."""
    if isinstance(events, str | os.PathLike):
        path = Path(events).expanduser()
        if _MNE_EVENTS.fullmatch(path.name):
            return require("mne").read_events(path)
        with path.open("rb") as file:
            if not (_MNE_ANNOTATIONS.fullmatch(path.name) or file.read(17) == b"# MNE-Annotations"):
                return path
        events = require("mne").read_annotations(path)
    if to_frame := getattr(events, "to_data_frame", None):  # MNE's Annotations
        return to_frame()
    return events if isinstance(events, pd.DataFrame) else np.asarray(events)


def _from_array(
    array: np.ndarray, unit: str | float, recording: Recording
) -> tuple[pd.DataFrame, str | float]:
    if array.ndim == 1:
        return pd.DataFrame({"onset": array}), unit
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iu":
        raise ValueError(
            f"events has the shape {array.shape}. Pass a file, a DataFrame, a sequence of "
            "onsets, or the integers of mne.find_events."
        )
    if unit not in ("s", "samples"):
        raise ValueError(
            f"onset_unit={unit!r}, but three columns of integers are read as those of "
            "mne.find_events, in samples. Leave it out, or pass a DataFrame with an onset column."
        )
    samples, codes = array[:, 0].astype(int) - recording.first_samp, array[:, 2].astype(int)
    resumes = ((codes & NEW_EPOCH) > 0) & np.isin(samples, recording.segments[:, 0])
    return pd.DataFrame({"onset": samples, "value": codes})[~resumes], "samples"


def _in_seconds(
    table: pd.DataFrame, column: str, unit: str | float, recording: Recording
) -> np.ndarray:
    seconds = seconds_per(unit)
    if table[column].dtype.kind == "M":
        return _from_dates(table[column], recording)
    onsets = table[column].to_numpy()
    # Presentation's own times are whole numbers; others have been converted by the user.
    whole = not (onsets % 1 > 0).any()
    if is_presentation(list(table)) and column == "time" and whole and seconds != 1e-4:
        raise ValueError(
            f"onset_unit={unit!r}, but Presentation logs Time in tenths of a millisecond. Pass "
            "onset_unit=1e-4."
        )
    if not math.isnan(seconds):
        return onsets / (1 / seconds)  # exact for a whole number of steps per second
    if column == "latency" and "type" in table:  # EEGLAB counts from 1, and keeps fractions
        onsets = onsets - 1
    elif not whole:
        raise ValueError(
            f"onset_unit='samples', but {onsets[onsets % 1 > 0][0]} is not a whole sample. If they "
            f"are samples, round them or pass onset_unit=1 / {recording.sfreq:g}; otherwise pass "
            "their unit."
        )
    return recording.clock.to_time(onsets / recording.sfreq)


def _from_dates(dates: pd.Series, recording: Recording) -> np.ndarray:
    """MNE dates annotations from the start of the measurement, or from 1970 if it has no date."""
    first_time = recording.first_samp / recording.sfreq
    undated = dates.min().year == 1970 and (recording.date is None or recording.date.year != 1970)
    if not undated:
        if recording.date is None:
            raise ValueError(
                f"The onsets are dates, from {dates.min()}, but the recording has no date. Give "
                "them in seconds from its first sample."
            )
        return (dates - recording.date).dt.total_seconds().to_numpy() - first_time
    onsets = (dates - _EPOCH).dt.total_seconds().to_numpy()
    if first_time == 0 or recording.events is None:
        return onsets
    if np.isin((onsets - first_time).round(4), recording.events["onset"].round(4)).all():
        return onsets - first_time  # they are this recording's own
    raise ValueError(
        f"These annotations may count from the recording's first sample, or from {first_time:g} s "
        "before it, as a cropped Raw's do. Give them in seconds from its first sample."
    )
