"""Read all runs of one subject and task in a BIDS folder."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._atomic import FilePath
from .._warnings import warn
from ..trials import match_names
from ._channels import with_electrodes
from ._events import Events, read_events, without_marks
from ._open import open_recording
from ._recording import read_recording
from ._source import METRES, Recording, volts_per
from ._table import read_table

_EXTENSIONS = (".vhdr", ".edf", ".bdf", ".set", ".mefd", ".nwb")
# MNE's name for each of the specification's channel types. The others are "misc".
_TYPES = {kind: kind for kind in "eeg ecog seeg dbs ecg emg eog resp gsr pupil eyegaze".split()}  # noqa: SIM905
_TYPES |= {"trig": "stim", "pd": "stim", "veog": "eog", "heog": "eog", "temp": "temperature"}
_MARK_COLUMNS = ("trial_type", "value")
_OWN_SPACES = (None, "acpc", "scanras", "t1w", "individual", "captrak")  # not warped to a template


def read_bids(
    root: FilePath,
    subject: str,
    task: str,
    *,
    session: str | None = None,
    acquisition: str | None = None,
    runs: Sequence[int] | None = None,
    space: str | None = None,
    events: "Events | Sequence[Events]" = None,
    **options: Any,
) -> xr.DataArray:
    """Cut every run of one subject and task in a BIDS-iEEG or BIDS-EEG folder into trials.

    The sidecars give the events, channel types, bad channels, electrodes and line frequency. As
    the specification prescribes, a run inherits those of the folders above it. A channel that is
    bad in any run is bad in all.

    Parameters
    ----------
    root : path
        The folder that holds ``sub-*``.
    subject, task : str
        Their labels, such as ``"01"`` and ``"visual"``.
    session : str, optional
        Read only this one. By default all are read, unless their electrodes' positions differ.
    acquisition : str, optional
        The ``acq-`` label. By default the runs that have none, or else those of the only one.
    runs : sequence of int, optional
        Read only these runs.
    space : str, optional
        The ``space-`` label of the electrodes' table. Where there are several, the default is the
        subject's own space, and a warning says which was taken.
    events : path, DataFrame or array, or a list of them, optional
        A table for each run, in place of the ``*_events.tsv`` files. A single run needs no list.
    **options : dict
        Any keyword of `read_recording`, such as `tmin`, `tmax`, `stimulus`, `select` and `steps`.

    Returns
    -------
    xarray.DataArray of shape (trial, channel, time)
        Volts, with ``subject``, ``run``, any ``session``, and positions in metres. Runs keep their
        numbers if these tell them apart, and are otherwise counted from 1.

    Examples
    --------
    >>> trials = read_bids("study", "01", "visual", stimulus="stim_file")  # doctest: +SKIP
    """
    root, subject = Path(root).expanduser(), str(subject).removeprefix("sub-")
    paths = _find_runs(root, subject, task, session, acquisition, runs)
    numbers = [_number(path) for path in paths]
    if len(set(numbers)) < len(paths) or any("run" not in _entities(path) for path in paths):
        numbers = list(range(1, len(paths) + 1))
    own_electrodes = options.get("electrodes") is None
    position_unit = options.pop("position_unit", None) if own_electrodes else None
    with ExitStack() as files:
        recordings, tables = [], []
        for path in paths:
            recording = open_recording(path, options.get("reader_options") or {}, files, False)
            recording = _with_channels(_with_settings(recording, root, path), root, path)
            if own_electrodes:
                recording = _with_positions(recording, root, path, space, position_unit)
            table = _sidecars(root, path, "events.tsv")[-1:]
            if events is None and recording.epoch is None:
                tables.append(_required(root, path, "events.tsv", "the onsets, or pass events")[-1])
            elif table and recording.epoch is None:  # its bad spans hold for other events too
                marks = without_marks(read_events(table[0]), recording, _MARK_COLUMNS, None, 1.0)
                recording = marks.recording
            recordings.append(replace(recording, mark_columns=_MARK_COLUMNS))
        trials = read_recording(
            recordings, tables or events, subject=subject, runs=numbers, **options
        )
    sessions = {n: _entities(path).get("ses") for n, path in zip(numbers, paths, strict=True)}
    if None in sessions.values():
        return trials
    return trials.assign_coords(session=("trial", [sessions[run] for run in trials.run.values]))


def _entities(path: Path) -> dict[str, str]:
    """The labels in a file's name, such as ``{"sub": "01", "run": "2"}``. Run 02 is run 2."""
    entities = dict(part.split("-", 1) for part in path.name.split("_")[:-1] if "-" in part)
    if entities.get("run", "").isdecimal():
        entities["run"] = str(int(entities["run"]))
    return entities


def _number(path: Path) -> int:
    return int(_entities(path).get("run", 1))


def _find_runs(
    root: Path,
    subject: str,
    task: str,
    session: str | None,
    acquisition: str | None,
    runs: Sequence[int] | None,
) -> list[Path]:
    """The recording of each run, in order. An error lists what is there."""
    folder = root / f"sub-{subject}"
    if not folder.is_dir():
        subjects = sorted(folder.name for folder in root.glob("sub-*"))
        raise ValueError(f"subject={subject!r} is not in {root}, whose subjects are {subjects}.")
    ieeg, eeg = (
        [
            path
            for within in ("", "ses-*/")
            for path in folder.glob(f"{within}{kind}/sub-*_{kind}.*")
            if path.suffix.lower() in _EXTENSIONS
        ]
        for kind in ("ieeg", "eeg")
    )
    paths = ieeg or eeg
    if not paths:
        raise ValueError(f"{folder} holds no iEEG or EEG recording.")
    for parameter, key, value in [
        ("task", "task", task),
        ("session", "ses", session),
        ("acquisition", "acq", acquisition),
    ]:
        there = sorted({_entities(path).get(key, "") for path in paths})
        if value is None and (key == "ses" or len(there) == 1):
            continue
        label = "" if value is None else str(value).removeprefix(f"{key}-")
        paths = [path for path in paths if _entities(path).get(key, "") == label]
        if not paths:
            raise ValueError(f"{parameter}={value!r}, but sub-{subject} has {there}. Pass one.")
        if value is None:
            warn(
                f"Only the runs without acq- are read, and sub-{subject} also has {there[1:]}. "
                "Pass one of those as acquisition, or acquisition='' for these."
            )
    if runs is not None:
        wanted, numbers = set(map(int, np.atleast_1d(runs))), set(map(_number, paths))
        if not wanted or wanted - numbers:
            raise ValueError(f"runs={runs!r}, but the runs are {sorted(numbers)}.")
        paths = [path for path in paths if _number(path) in wanted]
    order = {path: (_entities(path).get("ses", ""), _number(path)) for path in paths}
    if len(set(order.values())) < len(paths):
        raise ValueError(
            f"A run occurs twice among {[path.name for path in paths]}. Pass the files that you "
            "want to read_recording."
        )
    return sorted(paths, key=order.__getitem__)


def _sidecars(root: Path, path: Path, ending: str, space: str | None = None) -> list[Path]:
    """The files that apply to the recording at `path`, from the most general to its own.

    By the inheritance principle, they lie in its folder or above, and have no label that it lacks.
    A label ``space-`` must be `space`, unless that is ``"*"``.
    """
    labels, found = _entities(path), []
    for folder in reversed(path.relative_to(root).parents):
        applying = [
            file
            for file in sorted((root / folder).glob(f"*{ending}"))
            if file.name.split("_")[-1] == ending and not file.name.startswith(".")
            if all(
                space in ("*", label) if key == "space" else labels.get(key) == label
                for key, label in _entities(file).items()
            )
        ]
        found += sorted(applying, key=lambda file: len(_entities(file)))
    return found


def _required(root: Path, path: Path, ending: str, holds: str) -> list[Path]:
    if not (found := _sidecars(root, path, ending)):
        raise FileNotFoundError(f"{path} has no sidecar *_{ending}. Restore it for {holds}.")
    return found


def _merged(files: list[Path]) -> dict[str, object]:
    """The fields of JSON sidecars, of which a later one overrides an earlier."""
    fields: dict[str, object] = {}
    for file in files:
        try:
            fields |= json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"{file} is not valid JSON ({error}). Correct it.") from None
    return fields


def _with_settings(recording: Recording, root: Path, path: Path) -> Recording:
    holds = "the line frequency, or pass the file to read_recording"
    files = _required(root, path, f"{path.parent.name}.json", holds)
    settings, duration = _merged(files), recording.span[1] - recording.span[0]
    stated, line_freq = settings.get("RecordingDuration"), settings.get("PowerLineFrequency")
    # An inherited duration cannot be meant for every run, and a run's own is often rounded.
    own = _entities(files[-1]) == _entities(path) and "RecordingDuration" in _merged(files[-1:])
    if own and isinstance(stated, int | float) and duration < stated - 1:
        raise ValueError(
            f"{path} seems to be truncated: it lasts {duration:g} s, but {files[-1].name} states "
            f"{stated:g} s. Copy it again, or correct RecordingDuration."
        )
    line_freq = pd.to_numeric(line_freq, errors="coerce")  # it may be "n/a"
    return replace(recording, line_freq=float(line_freq)) if line_freq > 0 else recording


def _with_channels(recording: Recording, root: Path, path: Path) -> Recording:
    """Take each channel's type, status and unit from the row with its name, wherever that is."""
    holds = "the channel types and bad channels, or pass the file to read_recording"
    file = _required(root, path, "channels.tsv", holds)[-1]
    table, channels = read_table(file, [], ["name"]), recording.channels.copy()
    table = table.reindex(columns=["name", "type", "status", "units"]).reset_index(drop=True)
    rows = match_names(channels["name"], table["name"])
    lacking, unused = channels["name"][rows < 0].tolist(), table["name"].drop(rows[rows >= 0])
    if lacking and len(unused):  # a renamed channel could lose its type, or its being bad
        raise ValueError(
            f"{file} lists {unused.tolist()}, where the recording has {lacking}. Give the rows "
            "the recording's names."
        )
    if lacking:
        warn(f"{file} has no row for {lacking}, so their types are unknown.")
    listed = table.reindex(rows).astype(object).fillna("").astype(str)
    for row, (_, kind, status, unit) in enumerate(listed.itertuples(index=False)):
        if kind:
            channels.loc[row, "channel_type"] = _TYPES.get(kind.lower(), "misc")
        if status:
            channels.loc[row, "bad"] = status.lower() == "bad"
        if np.isnan(channels.loc[row, "volts"]):  # the file's own unit comes first
            channels.loc[row, "volts"] = volts_per(unit)
    return replace(recording, channels=channels)


def _with_positions(
    recording: Recording, root: Path, path: Path, space: str | None, unit: str | None
) -> Recording:
    tables = {
        _entities(file).get("space"): file for file in _sidecars(root, path, "electrodes.tsv", "*")
    }
    if space is not None and space not in tables:
        raise ValueError(f"space={space!r}, but the spaces of {path.name} are {list(tables)}.")
    if not tables:
        return recording
    if space is None:
        space = min(
            tables, key=lambda name: ((name and name.lower()) not in _OWN_SPACES, name or "")
        )
        if len(tables) > 1:
            warn(
                f"The electrodes are given in the spaces {list(tables)}, and {space!r} was taken. "
                "Pass space=... to choose."
            )
    systems = [
        file
        for file in _sidecars(root, path, "coordsystem.json", space)
        if _entities(file).get("space") == space
    ]
    field = "iEEGCoordinateUnits" if path.parent.name == "ieeg" else "EEGCoordinateUnits"
    stated = str(_merged(systems).get(field))
    if stated in METRES and unit not in (None, stated):
        raise ValueError(f"position_unit={unit!r}, but {systems[-1]} states {stated!r}.")
    unit = stated if stated in METRES else unit
    # Channels may be pairs of electrodes, which have no rows of their own.
    recording = with_electrodes(recording, tables[space], unit, required=False)
    if unit is None and recording.channels.reindex(columns=["x"]).notna().any(axis=None):
        warn(
            f"No coordsystem.json gives the positions in {tables[space].name} a unit of length, so "
            "they are kept as they are. If you know it, pass it, as in position_unit='mm'."
        )
    return recording
