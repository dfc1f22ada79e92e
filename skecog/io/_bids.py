"""Read all runs of one subject and task in a BIDS folder."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._optional import require
from ._events import UNUSABLE, read_events
from ._open import OUTSIDE, check_complete, reading
from ._recording import read_recording
from ._table import FilePath

_EXTENSIONS = [".vhdr", ".edf", ".EDF", ".bdf", ".set", ".mefd", ".nwb"]
# Warnings of MNE-BIDS. The events are read and checked apart from it, and the rest is usual.
_HARMLESS = [
    f".*{OUTSIDE}",
    "Did not find any events",
    "participants.tsv",
    "There are channels without locations",
    "Not setting position",
    ".* is not an MNE-Python coordinate frame",  # only distances are used, in any unit
    'Coordinate unit is "n/a"',
]


def read_bids(
    root: FilePath,
    subject: str,
    task: str,
    *,
    session: str | None = None,
    acquisition: str | None = None,
    runs: Sequence[int] | None = None,
    events: Any = None,
    **options: Any,
) -> xr.DataArray:
    """Cut every run of one subject and task in a BIDS-iEEG or BIDS-EEG folder into trials.

    MNE-BIDS reads the channel types, bad channels, positions and line frequency. A channel that
    is bad in any run is bad in all.

    Parameters
    ----------
    root : path
        The folder that holds ``sub-*``.
    subject, task : str
        Their labels, such as ``"01"`` and ``"visual"``.
    session, acquisition : str, optional
        Read only this one. By default all sessions are read, and there must be one acquisition.
    runs : sequence of int, optional
        Read only these runs.
    events : optional
        One table per run, in place of the ``*_events.tsv`` files.
    **options : dict
        Any keyword of `read_recording`, such as `tmin`, `tmax`, `stimulus`, `select` and `steps`.

    Returns
    -------
    xarray.DataArray of shape (trial, channel, time)
        Volts, with ``subject``, ``run`` and any ``session``. Runs keep their numbers if these
        tell them apart, and are otherwise counted from 1.

    Examples
    --------
    >>> trials = read_bids("study", "01", "visual", stimulus="stim_file")  # doctest: +SKIP
    """
    subject = str(subject).removeprefix("sub-")
    paths = _find_runs(root, subject, task, session, acquisition, runs)
    raws = [_read_run(path) for path in paths]
    if events is None:
        events = [_read_run_events(path, options) for path in paths]
    numbers = [_number(path) for path in paths]
    if len(set(numbers)) < len(paths) or any(path.run is None for path in paths):
        numbers = list(range(1, len(paths) + 1))
    trials = read_recording(raws, events, subject=subject, runs=numbers, **options)
    if paths[0].session is None:
        return trials
    sessions = {number: path.session for number, path in zip(numbers, paths, strict=True)}
    return trials.assign_coords(session=("trial", [sessions[run] for run in trials.run.values]))


def _number(path: Any) -> int:
    return int(path.run or 1)


def _find_runs(
    root: FilePath,
    subject: str,
    task: str,
    session: str | None,
    acquisition: str | None,
    runs: Sequence[int] | None,
) -> list[Any]:
    """The BIDSPath of each run, in order. An error lists what is there."""
    root = Path(root).expanduser()
    if not (root / f"sub-{subject}").is_dir():
        there = sorted(folder.name for folder in root.glob("sub-*"))
        raise ValueError(f"subject={subject!r} is not in {root}, whose subjects are {there}.")
    find = require("mne_bids").find_matching_paths
    where = {"subjects": subject, "extensions": _EXTENSIONS, "ignore_nosub": True}
    paths = find(root, suffixes="ieeg", **where) or find(root, suffixes="eeg", **where)
    if not paths:
        raise ValueError(f"{root / f'sub-{subject}'} holds no iEEG or EEG recording.")
    for entity, value in {"task": task, "session": session, "acquisition": acquisition}.items():
        there = sorted({getattr(path, entity) for path in paths}, key=str)
        if value is not None:
            paths = [path for path in paths if getattr(path, entity) == str(value)]
        if not paths or (value is None and entity != "session" and len(there) > 1):
            raise ValueError(f"{entity}={value!r}, but sub-{subject} has {there}. Pass one.")
    if runs is not None:
        wanted, numbers = set(map(int, np.atleast_1d(runs))), set(map(_number, paths))
        if not wanted or wanted - numbers:
            raise ValueError(f"runs={runs!r}, but the runs are {sorted(numbers)}.")
        paths = [path for path in paths if _number(path) in wanted]
    if len({(path.session, path.run) for path in paths}) < len(paths):
        raise ValueError(
            f"A run occurs twice among {[path.fpath.name for path in paths]}. Pass the files that "
            "you want to read_recording."
        )
    return sorted(paths, key=lambda path: (path.session or "", _number(path)))


def _sidecar(path: Any, suffix: str, extension: str, holds: str) -> Path:
    found = path.find_matching_sidecar(suffix, extension, on_error="ignore")
    if found is None:
        raise FileNotFoundError(
            f"{path.fpath} has no sidecar *_{suffix}{extension}, which holds {holds}."
        )
    return Path(found)


def _read_run(path: Any) -> Any:
    remedy = "Restore it, or do without by passing the file to read_recording"
    _sidecar(path, "channels", ".tsv", f"the channel types and bad channels. {remedy}")
    settings = _sidecar(path, path.suffix, ".json", f"the line frequency. {remedy}")
    with reading(path.fpath):
        for message in _HARMLESS:
            warnings.filterwarnings("ignore", message)
        raw = require("mne_bids").read_raw_bids(path, verbose="warning")
    check_complete(raw, path.fpath)
    stated = json.loads(settings.read_text("utf-8-sig")).get("RecordingDuration")
    if isinstance(stated, int | float) and raw.duration < stated - 1:  # often rounded
        raise ValueError(
            f"{path.fpath} seems to be truncated: it lasts {raw.duration:g} s, but {settings.name} "
            f"states {stated:g} s. Copy it again, or correct RecordingDuration."
        )
    return raw


def _read_run_events(path: Any, options: dict[str, Any]) -> Any:
    file = _sidecar(path, "events", ".tsv", "the onsets. Restore it, or pass events=...")
    table = read_events(file, onset=options.get("onset", "onset"), stimulus=options.get("stimulus"))
    if "trial_type" not in table:
        return table
    # MNE-BIDS has made annotations of these rows, which mark stretches to leave out.
    return table.loc[[not UNUSABLE.match(str(kind)) for kind in table["trial_type"]]]
