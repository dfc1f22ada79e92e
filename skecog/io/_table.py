"""Read a small table as people save it, and refuse what could be read in two ways."""

import csv
import io
import os
import re
from collections.abc import Callable
from itertools import chain, compress, filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FilePath = str | os.PathLike[str]
Cells = list[str]  # a column's text, with "" where it is missing

_SEPARATORS = "\t;,|"
_MISSING = {"", "n/a", "#n/a"}
_MISSING_NUMBER = {"", "na", "nan", "null", "none", "-"}  # among words, these may be words too
_NUMBER = r"[+-]?(\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # only those that give their text back
_ID = re.compile(r"0\d+|\d{16,}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 is over a thousand in some countries


def column_name(name: Any) -> str:
    """One spelling for a header, whatever its letter case and spaces."""
    return re.sub(r"\s+", "_", str(name).strip().lower())


def read_table(
    source: FilePath | pd.DataFrame,
    numbers: list[str],
    ids: list[str],
    *,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Return a table that has the columns `numbers`, as floats, and `ids`, exactly as written.

    Other columns become numbers if all their cells are. The names are those of `column_name`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal={decimal!r} must be '.' or ','.")
    numbers, ids = [*map(column_name, numbers)], [*map(column_name, ids)]
    if isinstance(source, pd.DataFrame):
        where, usual, table = "the table", ".", source.rename(columns=column_name)
    else:
        where = str(source)
        table, separator = _read_cells(Path(source), numbers[0], encoding)
        usual = "," if separator == ";" else "."
    if repeated := sorted(set(table.columns[table.columns.duplicated()])):
        raise ValueError(f"The columns {repeated} occur twice in {where}. Rename one of each.")
    if missing := [name for name in numbers + ids if name not in table]:
        raise ValueError(
            f"There is no column {missing[0]!r} in {where}. Its columns are {list(table.columns)}."
        )

    if isinstance(source, pd.DataFrame):  # its other columns have the types that the user chose
        names = [name for name in numbers if not pd.api.types.is_numeric_dtype(table[name])]
        table = table.astype(dict.fromkeys(names, "string"))  # decodes the bytes that HDF5 gives
    else:
        names = list(table.columns)
    text = {name: _clean(table[name]) for name in names}
    place = lambda row: f"{table.index.name or 'row'} {table.index[row]} of {where}"  # noqa: E731
    mark = decimal or _decimal_mark(text, numbers, usual, place)
    columns = dict(table.items())
    for name, cells in text.items():
        is_number = name in numbers
        values = (
            _numbers(name, cells, mark, place) if is_number else _typed(cells, mark, name in ids)
        )
        columns[name] = pd.Series(values, table.index, values.dtype)
    return pd.DataFrame(columns | {name: columns[name].astype(float) for name in numbers})


def _read_cells(path: Path, key: str, encoding: str) -> tuple[pd.DataFrame, str]:
    """The text under the header that holds `key`, indexed by line, and the separator."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook. Save it as CSV, or pass pandas.read_excel(path).")
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as CSV in UTF-8, or read it with "
            "skecog.io.read_events(path, encoding=...), often 'cp1252' or 'utf-16'."
        ) from None
    lines = text.split("\n")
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
    grid = np.frompyfunc(str.strip, 1, 1)(cells.to_numpy())
    numbers = np.arange(len(grid)) + start + 1
    for place, cell in enumerate(grid.flat):
        if "\n" in cell and cell.count(separator) >= grid.shape[1] - 1:
            line = numbers[place // grid.shape[1]]
            raise ValueError(f"A quote in line {line} of {path} takes in the next rows. Close it.")
    rows, columns = (np.flatnonzero(grid.astype(bool).any(axis)) for axis in (1, 0))
    header = [column_name(grid[rows[0], i]) or f"column_{i + 1}" for i in columns]
    index = pd.Index(numbers[rows[1:]], name="line")
    return pd.DataFrame(grid[np.ix_(rows[1:], columns)], index, header, object), separator


def _find_header(lines: list[str], key: str, path: Path) -> tuple[int, str]:
    """The first line that names the column `key`, below any title, and its separator."""
    widest: list[str] = []
    for number, line in enumerate(lines[:100]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            if key in map(column_name, cells):
                return number, separator
            widest = max(widest, cells, key=len)
    raise ValueError(
        f"There is no column {key!r} in {path}, between tabs, commas or semicolons. Its columns "
        f"seem to be {widest}: rename one, or name it, as in onset='start'."
    )


def _clean(column: pd.Series) -> Cells:
    cells = map(str.strip, map(str, column.to_numpy(object, na_value="")))
    return ["" if cell.lower() in _MISSING else cell for cell in cells]


def _given(cells: Cells) -> np.ndarray:
    """Where a column of numbers should hold one."""
    return np.array([cell.lower() not in _MISSING_NUMBER for cell in cells], bool)


def _parse(cells: Cells, mark: str) -> np.ndarray:
    """The cells as floats, NaN where they are not numbers with this decimal mark."""
    is_number = re.compile(_NUMBER.format(re.escape(mark))).fullmatch
    plain = (cell.replace("\u2212", "-") for cell in cells)
    return np.array([float(c.replace(mark, ".")) if is_number(c) else np.nan for c in plain])


def _numbers(name: str, cells: Cells, mark: str, place: Callable[[int], str]) -> np.ndarray:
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
    if not needed:
        return usual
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


def _typed(cells: Cells, mark: str, exact: bool) -> Any:
    """Integers, floats or text: whichever loses nothing. `exact` ids are never floats."""
    given = _given(cells)
    if given.any() and all(map(_INTEGER.fullmatch, compress(cells, given))):
        integers = [int(cell) if there else None for cell, there in zip(cells, given, strict=True)]
        return np.array(integers, np.int64) if given.all() else pd.array(integers, "Int64")
    if not (exact or any(map(_ID.fullmatch, cells))):
        values = _parse(cells, mark)
        if not np.isnan(values[given]).any():
            return values
    return np.array([cell or np.nan for cell in cells], object)
