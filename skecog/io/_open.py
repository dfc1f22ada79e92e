"""Open a recording with MNE, and refuse a damaged one, which MNE would read in part."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._optional import require
from ..trials import as_trials
from ._table import FilePath

# What MNE warns of when an EDF, BDF or FIF file ends early.
_ENDS_EARLY = re.compile("does not match the file size|tag directory missing|Invalid tag")
OUTSIDE = "annotation.* outside (the )?data range"


@dataclass(frozen=True)
class Recording:
    """An unread `raw`. One that was saved as epochs brings their `events` and `window`."""

    raw: Any
    events: pd.DataFrame | None = None
    window: tuple[float, float] = (-0.5, 1.0)


def open_recording(source: Any) -> Recording:
    """Open a path, or accept MNE's Raw or Epochs."""
    mne = require("mne")
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if hasattr(source, "entities") or (path / "dataset_description.json").exists():
            raise ValueError(f"recording={path} is in BIDS. Use read_bids, which reads sidecars.")
        if not path.exists():
            raise FileNotFoundError(f"There is no recording at {path}.")
        if path.suffix in (".eeg", ".vmrk") and (header := path.with_suffix(".vhdr")).exists():
            raise ValueError(
                f"recording={path} is a part of a BrainVision recording. Pass {header}."
            )
        with reading(path):
            source = _read(path)
        check_complete(source, path)
    if isinstance(source, mne.BaseEpochs):
        return _end_to_end(source)
    if not isinstance(source, mne.io.BaseRaw):
        raise ValueError(
            f"recording is a {type(source).__name__}. Pass a path or an mne Raw, which "
            "mne.io.RawArray makes of an array."
        )
    return Recording(source)


def _read(path: Path) -> Any:
    mne = require("mne")
    if re.search(r"[-_]epo\.fif(\.gz)?$", path.name):
        return mne.read_epochs(path, verbose="warning")
    try:
        return mne.io.read_raw(path, verbose="warning")
    except TypeError as error:
        if "number of trials" not in str(error):  # EEGLAB has one extension for both kinds
            raise
        return mne.read_epochs_eeglab(path, verbose="warning")


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Name `path` in MNE's errors, and stop where it only warns that the file ends early."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{path} needs another file, which is missing ({error}). Keep the parts of a "
                "recording together, under the names that its header gives."
            ) from error
        except (ImportError, MemoryError, PermissionError):
            raise
        except Exception as error:  # each reader fails in its own way
            raise ValueError(
                f"MNE cannot read {path}, which may be truncated or of another format ({error!r})."
            ) from error
    for warning in caught:
        message = str(warning.message)
        if _ENDS_EARLY.search(message) or re.search(f"Omitted.*{OUTSIDE}", message):
            raise _truncated(path, message)
        if message.startswith("MarkerFile") and "no annotations" in message:
            raise FileNotFoundError(
                f"{path} lacks its markers, which also show pauses ({message}) Restore them or, to "
                "do without, pass mne.io.read_raw(path) to read_recording."
            )
        warnings.warn_explicit(message, warning.category, warning.filename, warning.lineno)


def check_complete(raw: Any, path: Path) -> None:
    """Refuse a recording whose samples end before its header says."""
    if raw.preload:
        return
    if path.suffix == ".vhdr":  # MNE takes the length from the file's size, without a word
        header, size = path.read_text("latin-1"), Path(raw.filenames[0]).stat().st_size
        stated = re.search(r"^DataPoints=(\d+)", header, re.MULTILINE)
        bits = re.search(r"^BinaryFormat=\D+(\d+)", header, re.MULTILINE)
        if stated and int(stated[1]) > raw.n_times:
            raise _truncated(path, f"it has {raw.n_times} of {stated[1]} samples")
        if bits and size % (len(raw.ch_names) * int(bits[1]) // 8):
            raise _truncated(path, "it ends in the middle of a sample")
    with reading(path):
        warnings.filterwarnings("ignore", "Loading an EDF with mixed")
        raw.get_data(start=raw.n_times - 1)


def _truncated(path: FilePath, evidence: str) -> ValueError:
    return ValueError(
        f"{path} seems to be truncated ({evidence}). Copy it again or, to use the part that is "
        "there, pass mne.io.read_raw(path) to read_recording."
    )


def _end_to_end(epochs: Any) -> Recording:
    """Lay epochs out as one signal with a join between each two, so that all else applies.

    ``onset`` is then a place in that signal, and any true onset waits in ``trial_onset``.
    """
    mne = require("mne")
    epochs = epochs if epochs.preload else epochs.copy().load_data()
    trials, sfreq = as_trials(epochs), epochs.info["sfreq"]
    raw = mne.io.RawArray(np.hstack(list(trials.values)), epochs.info, verbose=False)
    starts = np.arange(len(epochs)) * len(epochs.times) / sfreq
    raw.set_annotations(mne.Annotations(starts[1:], 0, "EDGE boundary"))
    names = {code: name for name, code in epochs.event_id.items()}
    events = pd.DataFrame({"description": [names[code] for code in epochs.events[:, 2]]})
    if epochs.metadata is not None:
        events = events.assign(**epochs.metadata.reset_index(drop=True))
    events = events.rename(columns={"onset": "trial_onset"}).assign(onset=starts - epochs.tmin)
    return Recording(raw, events, (epochs.tmin, epochs.tmax))
