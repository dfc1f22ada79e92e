"""Put subjects with different electrodes into one array."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._stimulus_names import lenient_names, plain_name
from .._warnings import warn
from ._layout import AXES
from ._read import Trials, read_trials


def stack_subjects(subjects: Mapping[Any, Any]) -> xr.DataArray:
    """Join the trials of several subjects, padding with absent (NaN) channels.

    Channels are padded by position. Their names move to the (trial, channel) coordinate
    ``electrode``, and so do their other labels, such as types, positions, regions and bad marks.
    Equal stimulus ids mean the same image in all subjects. Trigger channels are left out.
    Re-reference each subject first.

    Parameters
    ----------
    subjects : mapping
        From each subject's name to its trials (DataArray, Epochs or array), which must agree in
        their times and frequencies.

    Returns
    -------
    xarray.DataArray
        All trials in the mapping's order, with a ``subject`` coordinate.

    Examples
    --------
    >>> both = stack_subjects({"A": np.ones((2, 3)), "B": np.ones((1, 2))})
    >>> both.values[-1], both.subject.values
    (array([ 1.,  1., nan]), array(['A', 'A', 'B'], dtype='<U1'))
    """
    if not isinstance(subjects, Mapping) or not subjects:
        raise ValueError("subjects must map at least one name to its trials: {'A': trials_a}.")
    parts = {}
    for name, X in subjects.items():
        part = read_trials(X, name=f"Subject {name!r}")
        kinds = part.layout.kinds(part.values).kinds
        parts[name] = part.take_channels(np.flatnonzero(kinds != "trigger"))
        _check_alike(name, parts[name], *next(iter(parts.items())))
    lengths = [len(part) for part in parts.values()]
    width = max(part.layout.shape[0] for part in parts.values())
    layout = next(iter(parts.values())).layout.swap("channel", {"channel": width})
    dtype = np.result_type(*(part.dtype for part in parts.values()))

    values = np.empty((sum(lengths), *layout.shape), dtype)
    for part, rows in zip(parts.values(), np.split(values, np.cumsum(lengths)), strict=False):
        rows[:, : part.layout.shape[0]] = part.values
        rows[:, part.layout.shape[0] :] = np.nan

    coords = _trial_coords(parts) | _electrode_coords(list(parts.values()), width)
    coords["subject"] = (("trial",), np.repeat(list(parts), lengths))
    shared = {name: coord for name, coord in layout.coords.items() if name not in coords}
    # Subjects from different countries keep both values, which NotchFilter will not guess between.
    lines = sorted({f for part in parts.values() if (f := part.layout.attrs.get("line_freq"))})
    attrs: dict[str, Any] = {"line_freq": lines[0] if len(lines) == 1 else lines} if lines else {}
    for key in layout.attrs:  # text, such as the record of preprocessing, keeps every version
        texts = [part.layout.attrs.get(key) for part in parts.values()]
        if all(isinstance(text, str) for text in texts):
            attrs[key] = "\n".join(dict.fromkeys("\n".join(map(str, texts)).splitlines()))
    return replace(layout, coords=shared, attrs=attrs, labelled=True).wrap(values, coords)


def _check_alike(name: Any, part: Trials, first_name: Any, first: Trials) -> None:
    if part.layout.dims[0] != "channel" or "electrode" in part.coords:
        raise ValueError(f"Subject {name!r} must be one subject's (trial, channel, ...) data.")
    ours, theirs = part.layout, first.layout
    if not theirs.is_like(ours, skip="channel"):
        raise ValueError(
            f"Subject {name!r} has {ours.describe('channel')}, but {first_name!r} has "
            f"{theirs.describe('channel')}. Make their times and frequencies agree first, with "
            "Resample and Crop."
        )
    units = ours.attrs.get("units"), theirs.attrs.get("units")
    if all(units) and units[0] != units[1]:
        warn(
            f"Subject {name!r} has the units {units[0]!r}, but {first_name!r} has {units[1]!r}. "
            "Prepare both in the same way before you compare or pool them."
        )


def _trial_coords(parts: Mapping[Any, Trials]) -> dict[str, Any]:
    tables = {
        name: pd.DataFrame(
            {
                key: np.broadcast_to(values, len(part))
                for key, (dims, values) in (part.layout.coords | part.coords).items()
                if dims == ("trial",) or (dims == () and key not in AXES)
            },
            index=range(len(part)),
        )
        for name, part in parts.items()
    }
    kinds = {
        name: pd.api.types.is_numeric_dtype(table["stimulus"]) if "stimulus" in table else None
        for name, table in tables.items()
    }
    if len(set(kinds.values())) > 1:
        words = {None: "none", True: "numbers", False: "text"}
        raise ValueError(
            "Either every subject has stimulus ids of one kind or none has, but they have "
            f"{ {name: words[kind] for name, kind in kinds.items()} }. Set them with as_trials."
        )
    if not any(kinds.values()) and None not in kinds.values():
        _check_spellings({name: table["stimulus"].dropna() for name, table in tables.items()})
    if any("run" in table for table in tables.values()):
        # A subject without runs is one run, named like the others' so that they sort together.
        run = next(table["run"].iloc[0] for table in tables.values() if "run" in table)
        tables = {name: t if "run" in t else t.assign(run=run) for name, t in tables.items()}
    joined = pd.concat(tables.values()).drop(columns="trial", errors="ignore")
    return {str(key): (("trial",), _with_one_type(column)) for key, column in joined.items()}


def _with_one_type(column: pd.Series) -> np.ndarray:
    """Make numbers text where other subjects have text, since 1 would never equal "1"."""
    if column.dtype == object and any(isinstance(cell, str) for cell in column):
        column = column.map(lambda c: plain_name(c) if isinstance(c, Real) else c, "ignore")
    return column.to_numpy()


def _check_spellings(ids: Mapping[Any, Iterable[Any]]) -> None:
    if found := find_respelled(ids):
        raise ValueError(
            "Subject {!r} has the stimulus {!r} and {!r} has {!r}. If they are one image, give "
            "them one id with as_trials(X, stimulus=...), or it will leak across splits; if not, "
            "name them apart.".format(*found)
        )


def find_respelled(ids: Mapping[Any, Iterable[Any]]) -> tuple[Any, Any, Any, Any] | None:
    """One file that two subjects or runs name in two ways, which a split would take for two.

    >>> find_respelled({"A": ["007.png", "cat"], "B": ["7", "cat"]})
    ('A', '007.png', 'B', '7')
    """
    owners: dict[Any, list[Any]] = defaultdict(list)
    for owner, stimuli in ids.items():
        for stimulus in dict.fromkeys(stimuli):
            owners[stimulus].append(owner)
    names, spelled = {stimulus: lenient_names(stimulus) for stimulus in owners}, defaultdict(list)
    for stimulus in owners:
        spelled[names[stimulus][0]].append(stimulus)
    for stimulus, own in owners.items():
        for twin in (twin for name in names[stimulus] for twin in spelled[name]):
            # Whoever has both spellings tells them apart.
            ours, theirs = set(own) - set(owners[twin]), set(owners[twin]) - set(own)
            if ours and theirs:
                return min(ours, key=str), stimulus, min(theirs, key=str), twin
    return None


def _electrode_coords(parts: list[Trials], width: int) -> dict[str, Any]:
    padding = {
        name: {"b": False, "i": np.nan, "u": np.nan, "f": np.nan}.get(labels.dtype.kind, "")
        for part in parts
        for name, (dims, labels) in part.layout.coords.items()
        if dims == ("channel",)
    }
    if "bad" in padding:  # it may be 0 and 1, and NaN would count as bad
        padding["bad"] = False
    coords = {}
    for name, fill in (padding | {"channel": ""}).items():
        table = np.full((len(parts), width), fill, object if fill == "" else type(fill))
        for row, part in zip(table, parts, strict=True):
            labels = part.get(name)
            if name == "channel":
                labels = (np.arange(part.layout.shape[0]) if labels is None else labels).astype(str)
            if labels is not None:
                row[: len(labels)] = labels
        by_trial = np.repeat(table, [len(part) for part in parts], axis=0)
        coords["electrode" if name == "channel" else name] = (("trial", "channel"), by_trial)
    return coords
