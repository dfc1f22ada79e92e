"""Read a small table as people save it, and refuse what could be read in two ways."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from itertools import chain, compress, filterfalse
from numbers import Real
from pathlib import Path
from typing import TypeAlias
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from pandas.api.extensions import ExtensionArray

from .._atomic import FilePath
from .._optional import require
from .._parameters import one_of
from ._logs import is_presentation, table_lines

Cells = list[str]  # a column's text, with "" where it is missing
Column: TypeAlias = np.ndarray | ExtensionArray

TRUTH = {"true": True, "false": False}

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # a short table cannot tell more of them apart
_TITLE_LINES = 100
_SEPARATORS = "\t;,|"
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?")
_MISSING = {"", "n/a", "#n/a"}
_MISSING_NUMBER = {"", "na", "nan", "null", "none", "-"}  # among words, these may be words too
_NUMBER = r"[+-]?(\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # only those that give their text back
_WHOLE = re.compile(r"(0|[1-9]\d{0,14})[.,]0")
_ID = re.compile(r"0\d+|\d{16,}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 is over a thousand in some countries


def column_name(name: object) -> str:
    """One spelling for a header, whatever its letter case and spaces."""
    return re.sub(r"\s+", "_", str(name).strip().lower())


def as_text(cell: object) -> str:
    """A cell as a user would write it: 7.0 is "7", and the bytes that HDF5 gives are decoded."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer() and -1e16 < cell < 1e16:
        return str(int(cell))
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def with_one_type(column: pd.Series) -> pd.Series:
    """Make a column of mixed objects numbers, if all of them are, and otherwise text."""
    if column.dtype.kind != "O":
        return column
    cells = column.astype(object)
    text = [cell for cell in cells.dropna() if not isinstance(cell, Real | np.bool_)]
    if not text:
        numbers = cells.where(cells.notna(), np.nan).infer_objects()
        return numbers.astype(float) if numbers.dtype == object else numbers
    # pandas writes the id 7 as 7.0 in a run that has an empty cell, and as 7 in the others.
    if len(text) < cells.count() and all(isinstance(c, str) and _WHOLE.fullmatch(c) for c in text):
        return with_one_type(cells.map(lambda c: int(c[:-2]) if isinstance(c, str) else c))
    return cells.map(as_text, na_action="ignore").astype(object)


def as_coordinate(column: pd.Series) -> np.ndarray:
    """An array of numbers, or else of text in which a missing cell is empty."""
    column = with_one_type(column)
    if column.dtype.kind in "biu" and column.hasnans:
        return column.to_numpy(float, na_value=np.nan)
    return (
        np.array(column.fillna("").tolist(), str) if column.dtype == object else column.to_numpy()
    )


def read_table(
    source: FilePath | pd.DataFrame,
    numbers: list[str],
    ids: list[str],
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Return a table that has the columns `numbers`, as floats or dates, and `ids`, as written.

    Other columns become numbers if all their cells are. The names are those of `column_name`.
    """
    one_of("decimal", decimal, [".", ",", None])
    numbers, ids = [*map(column_name, numbers)], [*map(column_name, ids)]
    where, usual, key = "the table", ".", (numbers + ids)[0]
    if isinstance(source, pd.DataFrame):
        table = source.rename(columns=column_name)
    elif (path := Path(source).expanduser()).suffix.lower() in _WORKBOOKS:
        where, table, decimal = str(path), _read_sheet(path, key, sheet), decimal or "."
    else:
        where, (table, separator) = str(path), _read_text(path, key, encoding)
        usual = "," if separator == ";" else "."
    repeated = table.columns.duplicated(keep=False)
    if needed := sorted(set(table.columns[repeated]) & {*numbers, *ids}):
        raise ValueError(f"The columns {needed} occur twice in {where}. Rename one of each.")
    counts = table.columns.to_series().groupby(level=0).cumcount() + 1
    table.columns = table.columns.where(~repeated, [f"{name}_{n}" for name, n in counts.items()])
    if missing := [name for name in numbers + ids if name not in table]:
        raise ValueError(
            f"There is no column {missing[0]!r} in {where}. Its columns are {list(table.columns)}."
        )

    names = list(table.columns)
    if isinstance(source, pd.DataFrame):  # its other columns have the types that the user chose
        for name in table.columns.intersection(ids or ["stimulus"]):
            if table[name].dtype.kind == "O":
                table[name] = table[name].astype(object).map(_clean_id)
        lags = [name for name in numbers if table[name].dtype.kind == "m"]
        table = table.assign(**{name: table[name].dt.total_seconds() for name in lags})
        names = [name for name in numbers if not pd.api.types.is_numeric_dtype(table[name])]
        table = table.astype(dict.fromkeys(names, "string"))  # decodes the bytes that HDF5 gives
        table = table.astype({name: float for name in numbers if name not in names})
    text = {name: _clean(table[name]) for name in names}
    place = lambda row: f"{table.index.name or 'row'} {table.index[row]} of {where}"  # noqa: E731
    mark = decimal or _decimal_mark(text, numbers, usual, place)
    columns = dict(table.items())
    if not ids and (_parse(text.get("stimulus", []), mark) % 1 > 0).any():
        ids = ["stimulus"]  # it gives the ids by its name alone, and 3.10 is not 3.1
    for name, cells in text.items():
        if name in numbers:
            values = _numbers(name, cells, mark, place)
        else:
            values = _typed(cells, mark, exact=name in ids)
        columns[name] = pd.Series(values, table.index, values.dtype)
    return pd.DataFrame(columns)


def _read_sheet(path: Path, key: str, sheet: str | None) -> pd.DataFrame:
    """The text under the header that holds `key`, in the one sheet that has such a header."""
    require("openpyxl")
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    except (ValueError, KeyError, BadZipFile) as error:
        raise ValueError(f"Cannot read {path} as a workbook ({error}). Save it as .xlsx.") from None
    headers = {
        name: np.flatnonzero((cells.head(_TITLE_LINES).map(column_name) == key).any(axis=1))
        for name, cells in sheets.items()
        if sheet in (None, name)
    }
    found = [name for name, rows in headers.items() if rows.size]
    if len(found) > 1:
        raise ValueError(
            f"The sheets {found} of {path} all have a column {key!r}. Choose one with "
            "skecog.io.read_events(path, sheet=...)."
        )
    if not found:
        starts = {name: cells.head(1).to_numpy().ravel().tolist() for name, cells in sheets.items()}
        raise ValueError(
            f"There is no column {key!r} in {path}, with sheet={sheet!r}. Its sheets begin with "
            f"{starts}{_remedy(key, starts)}"
        )
    start = headers[found[0]][0]
    return _under_header(sheets[found[0]].iloc[start:].map(as_text), start, "row")


def _read_text(path: Path, key: str, encoding: str | None) -> tuple[pd.DataFrame, str]:
    """The text under the header that holds `key`, and the separator."""
    encodings = _ENCODINGS if encoding is None else [encoding.replace("-sig", "")]
    possible = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=np.inf)
    # Almost any bytes are valid cp1252, and in a short table they may even look likelier.
    decoded = min(possible, key=lambda match: match.encoding == "cp1252", default=None)
    if decoded is None:
        raise ValueError(
            f"{path} is not text in {' or '.join(encodings)}. Save it as CSV in UTF-8, or read it "
            "with skecog.io.read_events(path, encoding=...)."
        )
    lines = table_lines(unicodedata.normalize("NFC", str(decoded)))  # one id, however it was typed
    start, separator = _find_header(lines, key, path)
    try:
        cells = pd.read_csv(
            io.StringIO("\n" * start + "\n".join(lines[start:])),  # a title may hold a quote
            sep=separator,
            header=None,
            skiprows=start,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path} is not one table separated by {separator!r}: {str(error).strip()}. Quote the "
            "cells that hold that character, decimal commas included, and close every quote."
        ) from None
    for place, cell in enumerate(cells.to_numpy().flat):
        if "\n" in cell and cell.count(separator) >= cells.shape[1] - 1:
            line = start + 1 + place // cells.shape[1]
            raise ValueError(f"A quote in line {line} of {path} takes in the next rows. Close it.")
    return _under_header(cells, start, "line"), separator


def _under_header(cells: pd.DataFrame, start: int, unit: str) -> pd.DataFrame:
    """Name the columns by the first row, number the rows as the file does, and drop empty ones."""
    grid = np.frompyfunc(str.strip, 1, 1)(cells.to_numpy())
    rows, columns = (np.flatnonzero(grid.astype(bool).any(axis)) for axis in (1, 0))
    header = [column_name(grid[rows[0], i]) or f"column_{i + 1}" for i in columns]
    index = pd.Index(rows[1:] + start + 1, name=unit)
    return pd.DataFrame(grid[np.ix_(rows[1:], columns)], index, header, object)


def _find_header(lines: list[str], key: str, path: Path) -> tuple[int, str]:
    """The first line that names the column `key`, below any title, and its separator."""
    widest: list[str] = []
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            if key in map(column_name, cells):
                return number, separator
            widest = max(widest, cells, key=len)
    raise ValueError(
        f"There is no column {key!r} in {path}, between tabs, commas or semicolons. Its columns "
        f"seem to be {widest}{_remedy(key, widest)}"
    )


def _remedy(key: str, columns: object) -> str:
    if key in ("name", "x"):
        return ": rename one."
    if is_presentation(columns):
        return ". For a log of Presentation's, pass onset='Time' and onset_unit=1e-4."
    return ": rename one, or name it, as in onset='start'."


def _clean(column: pd.Series) -> Cells:
    cells = map(str.strip, map(str, column.to_numpy(object, na_value="")))
    return ["" if cell.lower() in _MISSING else cell for cell in cells]


def _clean_id(cell: object) -> object:
    """A DataFrame's id as a file would give it: without spaces around it, and missing if empty."""
    if not isinstance(cell, str):
        return cell
    return np.nan if cell.strip().lower() in _MISSING else cell.strip()


def _given(cells: Cells) -> np.ndarray:
    """Where a column of numbers should hold one."""
    return np.array([cell.lower() not in _MISSING_NUMBER for cell in cells], bool)


def _parse(cells: Cells, mark: str) -> np.ndarray:
    """The cells as floats, NaN where they are not numbers with this decimal mark."""
    is_number = re.compile(_NUMBER.format(re.escape(mark))).fullmatch
    plain = (cell.replace("\u2212", "-") for cell in cells)
    return np.array([float(c.replace(mark, ".")) if is_number(c) else np.nan for c in plain])


def _numbers(name: str, cells: Cells, mark: str, place: Callable[[int], str]) -> Column:
    if any(cells) and all(map(_DATE.fullmatch, filter(None, cells))):  # as MNE saves annotations
        return pd.to_datetime(cells, format="ISO8601", utc=True).array
    values = _parse(cells, mark)
    if (wrong := np.flatnonzero(np.isnan(values) & _given(cells))).size:
        raise ValueError(
            f"{name} is {cells[wrong[0]]!r} in {place(wrong[0])}. Write a plain number there, "
            f"with {mark!r} as its decimal mark and no unit or thousands separator."
        )
    return values


def _decimal_mark(
    text: dict[str, Cells], numbers: list[str], usual: str, place: Callable[[int], str]
) -> str:
    """The mark that the table's numbers prove, or else the `usual` one for its separator."""
    needed = [text[name] for name in numbers if name in text]
    for columns in (needed, list(text.values())):
        cells = list(filterfalse(_GROUPED.fullmatch, chain(*columns)))
        counts = {m: np.sum(~np.isnan(_parse([c for c in cells if m in c], m))) for m in ".,"}
        if counts["."] != counts[","]:
            return max(counts, key=counts.__getitem__)
    for row, cell in chain(*map(enumerate, needed)):
        if _GROUPED.fullmatch(cell) and usual not in cell:
            raise ValueError(
                f"{cell!r} in {place(row)} may have decimals or thousands. For decimals, read it "
                f"with skecog.io.read_events(..., decimal={cell[-4]!r}); otherwise save it "
                "without thousands separators."
            )
    return usual


def _typed(cells: Cells, mark: str, exact: bool) -> Column:
    """Integers, floats, booleans or text: whichever loses nothing. `exact` ids are never floats."""
    given = _given(cells)
    if not exact and given.any() and all(cell.lower() in TRUTH for cell in compress(cells, given)):
        truths = [TRUTH.get(cell.lower()) for cell in cells]
        return np.array(truths) if given.all() else pd.array(truths, "boolean")
    if given.any() and all(map(_INTEGER.fullmatch, compress(cells, given))):
        integers = [int(cell) if there else None for cell, there in zip(cells, given, strict=True)]
        return np.array(integers, np.int64) if given.all() else pd.array(integers, "Int64")
    if not (exact or any(map(_ID.fullmatch, cells))):
        values = _parse(cells, mark)
        if not np.isnan(values[given]).any():
            return values
    return np.array([cell or np.nan for cell in cells], object)
