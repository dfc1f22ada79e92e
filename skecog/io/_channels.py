"""Agree on the channels of several runs: which are read, what they are, and their labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._atomic import FilePath
from .._parameters import one_of
from .._warnings import warn
from ..trials import channel_kinds, match_names
from ._source import METRES, Recording, volts_per, with_columns
from ._table import as_text, read_table

Names = str | Sequence[str] | None

_AXES = ["x", "y", "z"]
_AXIS_WITH_UNIT = re.compile(r"([xyz])_*[(\[]?(m|cm|mm|um)?[)\]]?")
_LISTED = 20  # names in a warning
_OWN_COLUMNS = ["name", "channel_type", "bad", "volts"]
_BAD_MARKS = {"status": ["bad"], "bad": ["bad", "true", "yes", "y", "x", "1", "1.0"]}
_GOOD_MARKS = {"status": ["good", "ok"], "bad": ["good", "ok", "false", "no", "n", "0", "0.0"]}


class Picked(NamedTuple):
    """The channels to read."""

    table: pd.DataFrame  # their labels, under the names of the first recording
    rows: list[np.ndarray]  # where each recording has them
    unusable: list[list[str]]  # each recording's bad channels and triggers, picked or not


def with_electrodes(
    recording: Recording,
    electrodes: FilePath | pd.DataFrame,
    unit: str | None,
    required: bool = True,
) -> Recording:
    """Give the channels the positions and the other columns of a table of electrodes.

    A table that matches no channel is an error if it is `required`.
    """
    one_of("position_unit", unit, [None, *METRES])
    table = _read_electrodes(electrodes, unit)
    names = recording.channels["name"]
    rows = match_names(names, table["name"])
    if required and (rows < 0).all():
        raise ValueError(
            f"electrodes lists {table['name'].tolist()}, but the recording has none of them: "
            f"{names.tolist()}."
        )
    neural = channel_kinds(names, recording.channels["channel_type"]).neural
    lacking, unused = names[(rows < 0) & neural], table["name"].drop(rows[rows >= 0])
    if len(lacking) or len(unused):
        warn(
            "The table of electrodes does not match the recording in full. Channels without a "
            f"row: {_some(lacking)}. Rows without a channel: {_some(unused)}."
        )
    table = table.drop(columns="name").reindex(rows).reset_index(drop=True)
    bad = recording.channels["bad"].to_numpy().copy()
    for column in table.columns.intersection(list(_BAD_MARKS)):
        marks = table.pop(column).dropna().map(as_text).astype(str).str.strip().str.lower()
        bad[marks.index[marks.isin(_BAD_MARKS[column])]] = True
        if len(unknown := marks[~marks.isin([*_BAD_MARKS[column], *_GOOD_MARKS[column], "", "-"])]):
            warn(
                f"In the electrodes' column {column!r}, {unknown.unique().tolist()} are neither "
                f"'good' nor 'bad', so {_some(names[unknown.index])} are not marked bad. If they "
                "are, list them in bads."
            )
    # Positions from two sources could be in two spaces or units, so the table's replace all.
    replaced = {*table, *(_AXES if "x" in table else [])} - set(_OWN_COLUMNS)
    channels = recording.channels.drop(columns=list(replaced), errors="ignore").assign(bad=bad)
    return replace(recording, channels=with_columns(channels, table))


def _read_electrodes(electrodes: FilePath | pd.DataFrame, unit: str | None) -> pd.DataFrame:
    """The table with one row for each name, and positions in metres if their unit is known."""
    headers = map(_AXIS_WITH_UNIT.fullmatch, read_table(electrodes, [], ["name"]))
    axes = {found[0]: found for found in headers if found}
    table = read_table(electrodes, list(axes), ["name"]).dropna(subset="name").drop_duplicates()
    table = table.assign(name=table["name"].astype(str)).reset_index(drop=True)
    if repeated := table["name"][table["name"].duplicated()].unique().tolist():
        raise ValueError(f"electrodes has different rows for {repeated}. Keep one for each name.")
    if sorted(found[1] for found in axes.values()) not in ([], ["x", "y"], _AXES):
        raise ValueError(f"electrodes has the columns {list(axes)}, but positions are x, y and z.")
    for column, found in axes.items():
        if unit and found[2] not in (None, unit):
            raise ValueError(f"position_unit={unit!r}, but electrodes has the column {column!r}.")
        table[found[1]] = table.pop(column) * METRES.get(found[2] or unit or "", 1)
    return table.assign(z=np.nan) if axes and "z" not in table else table


def with_units(recording: Recording, unit: str | None, position_unit: str | None) -> Recording:
    """Apply the units that the user gives for a recording that does not state its own."""
    channels = recording.channels.copy()
    if unit is not None:
        if np.isnan(volts_per(unit)):
            raise ValueError(f"unit={unit!r} must be 'V', 'mV', 'uV' or 'nV'.")
        if channels["volts"].notna().all():
            raise ValueError(
                f"unit={unit!r}, but the unit of every channel is known, and MNE's objects are in "
                "volts. Leave it out."
            )
        channels["volts"] = channels["volts"].fillna(volts_per(unit))
    if position_unit is not None:
        one_of("position_unit", position_unit, METRES)
        channels[channels.columns.intersection(_AXES)] *= METRES[position_unit]
    return replace(recording, channels=channels)


def with_triggers(
    recording: Recording, sample: np.ndarray | None, sfreq: float, triggers: Names
) -> Recording:
    """Give the triggers the type "stim": those named, or else those that `channel_kinds` finds.

    `sample` is the signal around some onsets, (trial, channel, time), at `sfreq` hertz.
    """
    names, types = recording.channels["name"], recording.channels["channel_type"].to_numpy(object)
    kinds = channel_kinds(names, types, None, sample, sfreq, declared=triggers is not None).kinds
    is_trigger = kinds == "trigger"
    if triggers is not None:
        is_trigger[_find("triggers", triggers, names)] = True
    elif (misc := types == "misc").any():  # that type says too little to overrule a name
        is_trigger[misc] |= channel_kinds(names[misc]).kinds == "trigger"
    channels = recording.channels.assign(channel_type=np.where(is_trigger, "stim", types))
    return replace(recording, channels=channels)


def pick_channels(recordings: Sequence[Recording], picks: Names, bads: Names) -> Picked:
    """Choose the same channels in all recordings, however each orders and spells them."""
    table = recordings[0].channels.copy()
    table.loc[_find("bads", bads, table["name"]), "bad"] = True
    places = [match_names(table["name"], other.channels["name"]) for other in recordings]
    for number, (other, rows) in enumerate(zip(recordings[1:], places[1:], strict=True), 2):
        theirs = other.channels.reindex(rows).reset_index(drop=True)
        _check_positions(table, theirs, number)
        table["bad"] |= theirs["bad"].eq(True)
        table.loc[theirs["channel_type"] == "stim", "channel_type"] = "stim"
        table["volts"] = table["volts"].mask((rows >= 0) & theirs["volts"].isna())
        for column in theirs.columns.difference(_OWN_COLUMNS):
            known = table.get(column, theirs[column]).astype(object)
            table[column] = known.where(known.notna(), theirs[column].astype(object))
    picked = _pick(table, picks)
    for number, (other, rows) in enumerate(zip(recordings, places, strict=True), 1):
        extra = other.channels.drop(rows[rows >= 0])
        odd = [*table["name"][picked[rows[picked] < 0]], *extra["name"][_of_types(extra, picks)]]
        if odd:
            raise ValueError(
                f"Recordings 1 and {number} do not both have the channels {odd}. Pass "
                "picks=[the names that all have], or read them apart."
            )
    unusable = (table["bad"] | (table["channel_type"] == "stim")).to_numpy()
    names = [
        other.channels["name"][rows[unusable & (rows >= 0)]].tolist()
        for other, rows in zip(recordings, places, strict=True)
    ]
    table = table.iloc[picked]
    unknown = table["volts"].isna() & channel_kinds(table["name"], table["channel_type"]).neural
    if unknown.any():
        warn(
            f"The recording states no unit of voltage for {_some(table['name'][unknown])}, so "
            "their values are as stored, and may not be volts. If you know it, pass it, as in "
            "unit='uV'."
        )
    return Picked(table.drop(columns="volts"), [rows[picked] for rows in places], names)


def _some(names: pd.Series) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return f"{names[:_LISTED].tolist()}{more}"


def _check_positions(ours: pd.DataFrame, theirs: pd.DataFrame, number: int) -> None:
    """Refuse to treat as one channel what has been in two places."""
    a, b = (
        table.reindex(columns=_AXES).astype("Float64").to_numpy(float, na_value=np.nan)
        for table in (ours, theirs)
    )
    # A thousandth of the largest coordinate allows for rounding, in any unit.
    moved = (np.abs(a - b) > 1e-3 * np.abs(np.nan_to_num(a)).max()).any(axis=1)
    if moved.any():
        raise ValueError(
            f"The electrodes {ours['name'][moved].tolist()} have other positions in recording "
            f"{number} than before it, so they may record other tissue. Read each session apart "
            "(in BIDS, with session=...) or, if they did not move, pass one table as electrodes."
        )


def _find(parameter: str, wanted: Names, names: pd.Series) -> np.ndarray:
    listed = np.atleast_1d([] if wanted is None else wanted)
    rows = match_names(listed, names)
    if (rows < 0).any():
        raise ValueError(
            f"{parameter} has {listed[rows < 0].tolist()}, which are not among the channels "
            f"{names.tolist()}, or could be two of them."
        )
    return rows


def _of_types(table: pd.DataFrame, picks: Names) -> np.ndarray:
    """A mask of the channels that `picks` takes without naming them."""
    if picks is None:  # a trigger channel would tell a decoder the answer
        return (table["channel_type"] != "stim").to_numpy()
    listed = np.atleast_1d(picks).tolist()
    return table["channel_type"].isin(listed).to_numpy() | ("all" in listed)


def _pick(table: pd.DataFrame, picks: Names) -> np.ndarray:
    if picks is None:
        if not (kept := _of_types(table, None)).any():
            raise ValueError("Every channel is a trigger. To read them, pass picks='all'.")
        return np.flatnonzero(kept)
    listed = np.atleast_1d(picks).tolist() or [""]
    chosen: list[int] = []
    for pick, row in zip(listed, match_names(listed, table["name"]), strict=True):
        of_type = np.flatnonzero(_of_types(table, pick)).tolist()
        # "ecg" is the type, even where a channel is named "ECG".
        rows = [row] if row >= 0 and (not of_type or table["name"][row] == pick) else of_type
        if not (rows and pick != ""):
            raise ValueError(
                f"picks has {pick!r}, which is not 'all', one of the types "
                f"{sorted(set(table['channel_type']))} or one of the channels "
                f"{table['name'].tolist()}."
            )
        chosen += rows
    return np.array(list(dict.fromkeys(chosen)))
