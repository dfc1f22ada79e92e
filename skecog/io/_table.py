"""Read a small table as people save it, and refuse what could be read in two ways."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FilePath = str | os.PathLike[str]

_SEPARATORS = "\t;,|"
_MISSING = {"", "n/a", "#n/a"}
_MISSING_NUMBER = {"na", "nan", "null", "none", "-"}  # among words, these may be words too
_NUMBER = r"[+-]?(\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?"
_INTEGER = r"0|-?[1-9]\d{0,17}"  # only those that give their text back
_GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1.234 is over a thousand in some countries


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
    else:
        names = list(table.columns)
    text = {name: _clean(table[name]) for name in names}
    mark = decimal or _decimal_mark(text, numbers, usual, where)
    for name, cells in text.items():
        values = _parse(cells, mark)
        wrong = values.isna() & _given(cells)
        if name in numbers and wrong.any():
            raise ValueError(
                f"{name} is {cells[wrong].iloc[0]!r} in {table.index.name or 'row'} "
                f"{cells[wrong].index[0]} of {where}. Write a plain number there, with {mark!r} "
                "as its decimal mark and no unit or thousands separator."
            )
        table[name] = values if name in numbers else _typed(cells, values, exact=name in ids)
    return table.astype(dict.fromkeys(numbers, float))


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
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path} is not one table separated by {separator!r}: {str(error).strip()}. Quote the "
            "cells that hold that character, decimal commas included, and close every quote."
        ) from None
    cells = cells.set_axis(pd.Index(cells.index + start + 1, name="line")).map(str.strip)
    swallowed = cells.map(lambda cell: cell.count(separator) >= cells.shape[1] - 1 and "\n" in cell)
    if swallowed.any(axis=None):
        line = swallowed.any(axis=1).idxmax()
        raise ValueError(f"A quote in line {line} of {path} takes in the next rows. Close it.")
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any()]
    header = [column_name(name) or f"column_{i + 1}" for i, name in cells.iloc[0].items()]
    return cells.iloc[1:].set_axis(header, axis=1), separator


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


def _clean(cells: pd.Series) -> pd.Series:
    cells = cells.astype("string").str.strip()
    return cells.mask(cells.str.lower().isin(_MISSING))


def _given(cells: pd.Series) -> pd.Series:
    """Where a column of numbers should hold one."""
    return cells.notna() & ~cells.str.lower().isin(_MISSING_NUMBER)


def _parse(cells: pd.Series, mark: str) -> pd.Series:
    """The cells as floats, NaN where they are not numbers with this decimal mark."""
    cells = cells.str.replace("\u2212", "-")
    plain = cells.where(cells.str.fullmatch(_NUMBER.format(re.escape(mark)), na=False))
    return plain.str.replace(mark, ".").astype(float)


def _decimal_mark(text: dict[str, pd.Series], numbers: list[str], usual: str, where: str) -> str:
    """The mark that the table's numbers prove, or else the `usual` one for its separator."""
    needed = [text[name] for name in numbers if name in text]
    if not needed:
        return usual
    for columns in (needed, list(text.values())):
        cells = pd.concat(columns).dropna()
        cells = cells[~cells.str.fullmatch(_GROUPED)]
        counts = {m: _parse(cells[cells.str.contains(m, regex=False)], m).count() for m in ".,"}
        if counts["."] != counts[","]:
            return max(counts, key=counts.__getitem__)
    cells = pd.concat(needed).dropna()
    doubtful = cells[cells.str.fullmatch(_GROUPED) & ~cells.str.contains(usual, regex=False)]
    if len(doubtful):
        raise ValueError(
            f"{doubtful.iloc[0]!r} in {cells.index.name or 'row'} {doubtful.index[0]} of {where} "
            "may have decimals or thousands. For decimals, read it with skecog.io.read_events(..., "
            f"decimal={doubtful.iloc[0][-4]!r}); otherwise save it without thousands separators."
        )
    return usual


def _typed(cells: pd.Series, values: pd.Series, exact: bool) -> pd.Series:
    """Integers, floats or text: whichever loses nothing. `exact` ids are never floats."""
    given = _given(cells)
    if given.any() and cells[given].str.fullmatch(_INTEGER).all():
        return cells.astype(np.int64) if given.all() else cells.where(given).astype("Int64")
    is_id = cells.str.fullmatch(r"0\d+|\d{16,}", na=False).any()
    if not (exact or is_id) and values[given].notna().all():
        return values
    return cells.astype(object).where(cells.notna(), np.nan)
