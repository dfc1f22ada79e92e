"""Say when each stimulus was shown: from a table, an array or a recording's annotations."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ._table import FilePath, column_name, read_table

Selection = str | Mapping[str, Any] | None

# Annotations that mark a join in the signal, and those that mark any stretch not to be used.
JOIN = re.compile(r"edge|bad_acq_skip|bad boundary|boundary$|new segment/", re.IGNORECASE)
UNUSABLE = re.compile(rf"bad|{JOIN.pattern}", re.IGNORECASE)


def read_events(
    table: FilePath | pd.DataFrame,
    *,
    onset: str = "onset",
    stimulus: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read an events table, as `read_recording` does.

    Tabs, commas or semicolons may separate the cells. A title above the header, empty rows and
    decimal commas are fine. Empty and ``n/a`` cells are missing values, and ids such as ``007``
    stay text. What could be read in two ways is an error that names the line.

    Parameters
    ----------
    table : path or DataFrame
        A CSV or TSV file with one row per event.
    onset : str, default="onset"
        The column of onsets. Letter case and spaces do not matter in column names.
    stimulus : str, optional
        A column of ids to keep exactly as written, so that ``1.10`` is not ``1.1``.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers leave it open, such as ``1,234``.
    encoding : str, default="utf-8-sig"
        The file's text encoding. The default is UTF-8, with or without a byte-order mark.

    Returns
    -------
    pandas.DataFrame
        The same columns, named in lower case with ``_`` for spaces.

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
    events = read_table(table, [onset], ids, decimal=decimal, encoding=encoding)
    return events.reset_index(drop=True)


def events_of(raw: Any, events: Any, onset: str, unit: str, stimulus: str | None) -> pd.DataFrame:
    """One row per event, with ``onset`` in seconds from the first sample of `raw`."""
    sfreq = raw.info["sfreq"]
    per_second = {"s": 1.0, "ms": 1000.0, "samples": sfreq}
    if unit not in per_second:
        raise ValueError(f"onset_unit={unit!r} must be one of {list(per_second)}.")
    if events is None:
        events, onset, unit = _annotated_events(raw), "onset", "s"
    elif not isinstance(events, str | os.PathLike | pd.DataFrame):
        array, onset = np.asarray(events), "onset"
        if array.ndim == 2 and array.shape[1] == 3 and array.dtype.kind == "i":  # MNE's events
            events = pd.DataFrame({"onset": array[:, 0] - raw.first_samp, "value": array[:, 2]})
            unit = "samples"
        elif array.ndim == 1:
            events = pd.DataFrame({"onset": array})
        else:
            raise ValueError(
                f"events has the shape {array.shape}. Pass a file, a DataFrame, a sequence of "
                "onsets, or the integers of mne.find_events."
            )
    table = read_events(events, onset=onset, stimulus=stimulus)
    onsets = table[column_name(onset)]
    if unit == "samples" and (onsets % 1).any():
        raise ValueError(
            f"onset_unit='samples', but {onsets[onsets % 1 > 0].iloc[0]} is not a whole sample. "
            "Pass onset_unit='s' or 'ms'."
        )
    if column_name(onset) != "onset":
        table = table.rename(columns={"onset": "trial_onset"})
    return table.assign(onset=onsets / per_second[unit])


def marked(raw: Any, kind: re.Pattern[str]) -> np.ndarray:
    """A mask of the annotations whose text starts like `kind`."""
    return np.array([bool(kind.match(text)) for text in raw.annotations.description], bool)


def _annotated_events(raw: Any) -> pd.DataFrame:
    notes = raw.annotations
    columns = {"onset": notes.onset - raw.first_time, "duration": notes.duration}
    events = pd.DataFrame({**columns, "description": np.array(notes.description.tolist(), object)})
    events = events[~marked(raw, UNUSABLE)]
    if events.empty:
        raise ValueError(
            "events=None, but the recording has no annotations to take them from. Pass a table, "
            "a sequence of onsets, or for a trigger channel mne.find_events(raw)."
        )
    return events


def selected(table: pd.DataFrame, select: Selection) -> np.ndarray:
    """A mask of the rows that `select` asks for."""
    mask = np.ones(len(table), bool)
    try:
        if isinstance(select, str):
            mask = table.index.isin(table.query(select).index)
        elif select is not None:
            for name, values in select.items():
                wanted = values if pd.api.types.is_list_like(values) else [values]
                mask &= table[column_name(name)].isin(wanted).to_numpy(bool)
    except (KeyError, NameError, SyntaxError, TypeError, AttributeError) as error:
        raise ValueError(
            f"select={select!r} failed ({error}). Pass {{column: values}} or a query such as "
            f"'onset < 600', with the columns {list(table.columns)}."
        ) from None
    if select is not None and not mask.any():
        examples = {name: cells.unique()[:4].tolist() for name, cells in table.items()}
        raise ValueError(f"select={select!r} keeps no event. The columns start with {examples}.")
    return mask
