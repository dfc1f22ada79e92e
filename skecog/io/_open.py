"""Open a recording in any format, and refuse a damaged one, which MNE would read in part."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import scipy.io

from .._atomic import FilePath
from .._optional import require
from ..trials import channel_labels
from . import _edf
from ._fieldtrip import open_fieldtrip
from ._nwb import open_nwb
from ._source import Recording, channel_table, from_arrays, mark_kinds, volts_per

if TYPE_CHECKING:
    import mne

Source: TypeAlias = "FilePath | mne.io.BaseRaw | mne.BaseEpochs | Recording"

# What the readers say, as a warning or an error, when a file ends early.
_ENDS_EARLY = re.compile(
    "tag directory missing|Invalid tag|could not read bytes|Incorrect number of samples|truncated"
)
_OUTSIDE = re.compile("Omitted.*annotation.* outside (the )?data range")
_BLACKROCK = re.compile(r"\.ns[1-6]")


def open_recording(
    source: Source, options: Mapping[str, object], files: ExitStack, with_events: bool
) -> Recording:
    """Open a path with its reader's `options`, or accept MNE's Raw or Epochs.

    `files` closes what has to stay open while the signal is read. Without `with_events`, a file
    that has several tables of events need not choose among them.
    """
    if isinstance(source, Recording):
        return source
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
        if path.suffix.lower() == ".nwb":
            return open_nwb(path, files, options.get("series"), None, with_events)
        if path.suffix.lower() == ".mat":
            with _reading(path):
                return open_fieldtrip(path, options.get("data_name"))
        source = _read_with_mne(path, options)
    mne = require("mne")
    if isinstance(source, mne.BaseEpochs):
        return _from_epochs(source)
    if not isinstance(source, mne.io.BaseRaw):
        raise ValueError(
            f"recording is a {type(source).__name__}. Pass a path or an mne Raw, which "
            "mne.io.RawArray makes of an array."
        )
    return _from_raw(source)


def _read_with_mne(path: Path, given: Mapping[str, object]) -> "mne.io.BaseRaw | mne.BaseEpochs":
    mne, suffix = require("mne"), path.suffix.lower()
    reader, target, options = mne.io.read_raw, path, {}
    if suffix in _edf.SUFFIXES:
        options = _edf.reader_options(_whole_edf(path))
    elif re.search(r"[-_]epo\.fif(\.gz)?$", path.name):
        reader = mne.read_epochs
    elif _BLACKROCK.fullmatch(suffix):
        reader = mne.io.read_raw_nsx
    elif suffix == ".data":  # Nicolet files state no type, and "eeg" stands for that here
        options = {"ch_type": "eeg"}
    elif suffix == ".raw":
        reader = mne.io.read_raw_egi
    elif suffix == ".cnt":  # two makers share it, and read_raw would hide what either reader says
        with path.open("rb") as file:
            is_ant = file.read(4) in (b"RIFF", b"RF64")
        reader = mne.io.read_raw_ant if is_ant else mne.io.read_raw_cnt
    elif suffix == ".ncs" or any(path.glob("*.ncs")):
        # MNE would read these files whole again for every piece.
        reader, options = mne.io.read_raw_neuralynx, {"preload": True}
        if path.is_file():
            target = path.parent
            others = [glob.escape(file.name) for file in target.iterdir() if file != path]
            options["exclude_fname_patterns"] = others
    read = partial(reader, target, **{"verbose": "warning", **options, **given})
    with _reading(path):
        try:
            opened = read()
        except Exception as error:
            if "number of trials" in str(error):  # EEGLAB has one extension for both kinds
                return mne.read_epochs_eeglab(path, verbose="warning", **given)
            if suffix == ".set":  # MNE stumbles over what is missing, where SciPy names the cause
                with suppress(NotImplementedError):  # MATLAB's newer format
                    scipy.io.loadmat(path, appendmat=False)
            if "encoding='latin1'" not in str(error):  # older EDF+ annotations are not UTF-8
                raise
            opened = read(encoding="latin1")
        if not (opened.preload or suffix in (*_edf.SUFFIXES, ".gdf")):
            opened.get_data(start=opened.n_times - 1)  # which fails if the file ends early
    if suffix == ".vhdr":
        _check_brainvision(opened, path)
    return opened


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name `path` in a reader's errors, and stop where it only warns that the file ends early."""
    failure = None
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
            failure = error
    messages = [str(warning.message) for warning in caught]
    for message in [*messages, str(failure)]:
        if _ENDS_EARLY.search(message.replace(str(path), "")):
            raise _truncated(path, message) from failure
    if failure is not None:
        raise ValueError(
            f"Cannot read {path}: {failure!r}. If its reader needs an option, such as "
            "data_format='int32' for Neuroscan, pass it in reader_options."
        ) from failure
    suffix = path.suffix.lower()
    for message, warning in zip(messages, caught, strict=True):
        if message.startswith("MarkerFile") and "no annotations" in message:
            raise FileNotFoundError(
                f"{path} lacks its markers, which also show pauses ({message}) Restore them or, to "
                "do without, pass mne.io.read_raw(path) to read_recording."
            )
        if _OUTSIDE.search(message):
            # Markers past the end are the only sign of a cut where the header states no length.
            if suffix == ".vhdr" and "DataPoints=" not in path.read_text("latin-1"):
                raise _truncated(path, message)
            if suffix in _edf.SUFFIXES and _edf.Header.read(path).pauses()[0].size:
                continue  # they lie after a pause, and are read again
        if "'boundary' events" not in message:  # no trial will span one
            warnings.warn_explicit(message, warning.category, warning.filename, warning.lineno)


def _whole_edf(path: Path) -> _edf.Header:
    try:
        header = _edf.Header.read(path)
        n_records = header.n_records
    except (ValueError, IndexError, ZeroDivisionError) as error:
        if path.stat().st_size >= 256:
            with path.open("rb") as file:
                stated = file.read(192)[184:].strip()
            if not stated.isdigit() or int(stated) <= path.stat().st_size:
                raise ValueError(f"{path} has no valid EDF or BDF header ({error}).") from error
        raise _truncated(path, "it ends within its header") from error
    if n_records < max(header.n_stated, 1):
        raise _truncated(path, f"it has {n_records} of {header.n_stated} data records")
    return header


def _check_brainvision(raw: "mne.io.BaseRaw", path: Path) -> None:
    """MNE takes the length from the file's size, without a word."""
    header, size = path.read_text("latin-1"), Path(raw.filenames[0]).stat().st_size
    stated = re.search(r"^DataPoints=(\d+)", header, re.MULTILINE)
    bits = re.search(r"^BinaryFormat=\D+(\d+)", header, re.MULTILINE)
    if stated and int(stated[1]) > raw.n_times:
        raise _truncated(path, f"it has {raw.n_times} of {stated[1]} samples")
    if bits and size % (len(raw.ch_names) * int(bits[1]) // 8):
        raise _truncated(path, "it ends in the middle of a sample")


def _truncated(path: Path, evidence: str) -> ValueError:
    return ValueError(
        f"{path} seems to be truncated ({evidence}). Copy it again or, to use the part that is "
        "there, pass mne.io.read_raw(path) to read_recording."
    )


def _from_epochs(epochs: "mne.BaseEpochs") -> Recording:
    # Loading drops rejected epochs in place, so it is done on a copy.
    epochs = epochs if epochs.preload else epochs.copy().load_data()
    names = {code: name for name, code in epochs.event_id.items()}
    labels = pd.DataFrame({"description": [names[code] for code in epochs.events[:, 2]]})
    if epochs.metadata is not None:
        labels = labels.assign(**epochs.metadata.reset_index(drop=True).rename(columns=str))
    parts, tmins = list(epochs.get_data(copy=False)), np.full(len(epochs), epochs.times[0])
    channels = channel_table(epochs.ch_names, **channel_labels(epochs.info))
    recording = from_arrays(parts, tmins, epochs.info["sfreq"], channels, labels)
    return replace(recording, line_freq=epochs.info["line_freq"])


def _from_raw(raw: "mne.io.BaseRaw") -> Recording:
    path = Path(raw.filenames[0] or "")
    suffix = path.suffix.lower()
    if suffix == ".gdf" and not raw.preload:  # its channels may differ in rate, as in EDF
        raw = raw.copy().load_data(verbose="warning")
    notes, date = raw.annotations, raw.info["meas_date"]
    events = pd.DataFrame({"onset": notes.onset - raw.first_time, "duration": notes.duration})
    pending = any(not projector["active"] for projector in raw.info["projs"])
    recording = Recording(
        lambda picks, start, stop: raw.get_data(picks, int(start), int(stop)),
        raw.info["sfreq"],
        int(raw.n_times),
        channel_table(raw.ch_names, **channel_labels(raw.info)),
        events=events.assign(description=np.array(notes.description.tolist(), object)),
        line_freq=raw.info["line_freq"],
        first_samp=raw.first_samp,
        date=None if date is None else pd.Timestamp(date),
        projector=partial(_projector, raw.info) if pending else None,
    )
    files = [Path(name or "") for name in raw.filenames]
    if all(file.suffix.lower() in _edf.SUFFIXES and file.is_file() for file in files):
        recording = _edf.corrected(recording, raw)
    elif suffix in (".eeg", ".dat") and (header := path.with_suffix(".vhdr")).is_file():
        recording = _with_brainvision_units(recording, header)
        if len(raw.filenames) == 1:
            recording = _with_first_segment(recording, header)
    elif suffix == ".dat" and len(raw.filenames) == 1 and path.with_suffix(".lay").is_file():
        recording = _with_persyst_joins(recording, path.with_suffix(".lay"))

    assert recording.events is not None
    onsets, durations, texts = (recording.events[name].to_numpy() for name in recording.events)
    if suffix in (".set", ".fdt"):  # EEGLAB's boundary, among events whose types are numbers
        texts = np.where(np.isin(texts, ["-99", "-99.0"]), "boundary", texts)
    kinds = mark_kinds(texts)
    if _BLACKROCK.fullmatch(suffix) or "Neuralynx" in type(raw).__name__:
        # MNE fills their pauses with zeros, and its annotation misses the outermost of those.
        sample = (kinds == "gap") / recording.sfreq
        onsets, durations = onsets - sample, durations + 2 * sample
    recording = replace(recording, events=recording.events.assign(description=texts))
    return recording.with_marks(onsets, durations, kinds)


def _projector(info: "mne.Info", bads: list[str]) -> np.ndarray:
    """The matrix by which ``mne.Epochs`` would multiply the channels, if `bads` were marked."""
    identity = require("mne").io.RawArray(np.eye(info["nchan"]), info.copy(), verbose="error")
    identity.info["bads"] = bads
    return identity.apply_proj(verbose="error").get_data()


def _with_brainvision_units(recording: Recording, header: Path) -> Recording:
    """MNE leaves a unit that is spelled another way as it is, and types its channel "misc"."""
    text = header.read_text("utf-8", errors="replace")
    units = dict(re.findall(r"^Ch\d+=([^,\n]*),[^,\n]*,[^,\n]*,([^,\n]+)", text, re.MULTILINE))
    channels = recording.channels.copy()
    for row, name in channels["name"][channels["channel_type"] == "misc"].items():
        unit = units.get(name, "V").strip()
        if unit not in ("V", "mV", "\u00b5V", "uV", "nV") and volts_per(unit) > 0:
            channels.loc[row, ["volts", "channel_type"]] = volts_per(unit), "eeg"
    return replace(recording, channels=channels)


def _with_first_segment(recording: Recording, header: Path) -> Recording:
    """MNE drops a first marker "New Segment", even where it is a pause and not the start."""
    markers = header.with_suffix(".vmrk")
    text = markers.read_text("latin-1") if markers.is_file() else ""
    first = re.search(r"^Mk\d+=New Segment,[^,]*,(\d+)", text, re.MULTILINE)
    interval = re.search(
        r"^SamplingInterval=([\d.eE+]+)", header.read_text("latin-1"), re.MULTILINE
    )
    if not (first and interval):
        return recording
    join = round((int(first[1]) - 1) * float(interval[1]) * 1e-6 * recording.sfreq)
    return recording.with_gaps([join - recording.first_samp], [join - recording.first_samp])


def _with_persyst_joins(recording: Recording, layout: Path) -> Recording:
    """A layout gives the time of day at some samples, and MNE does not compare them."""
    text = layout.read_text("latin-1")
    section = re.search(r"\[SampleTimes\]([^\[]*)", text, re.IGNORECASE)
    rate = re.search(r"SamplingRate=([\d.]+)", text, re.IGNORECASE)
    pairs = re.findall(r"(\d+)=([\d.]+)", section[1]) if section else []
    if not (rate and pairs):
        return recording
    samples, times = np.array(pairs, float).T
    stored = samples / float(rate[1])
    paused = np.abs(np.diff(times - stored)) > 0.05 + 1e-4 * np.diff(stored)  # clocks drift
    joins = np.round(stored[1:][paused] * recording.sfreq) - recording.first_samp
    return recording.with_gaps(joins, joins)
