"""Find the signal, the events and the images in an NWB file."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import h5py
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._atomic import FilePath
from .._optional import require
from ._source import Clock, Recording, channel_table, with_columns
from ._table import as_text

if TYPE_CHECKING:
    import pynwb

T = TypeVar("T")
Pixels = dict[str, tuple["h5py.Dataset", int | tuple[()]]]  # by id: where an image is stored

_NAME_COLUMNS = ("label", "channel_name", "name", "channel_label", "electrode_name")
_CHUNK_CACHE = 2**25  # bytes, so that a compressed chunk is not unpacked for each read within it
_TIMESTAMPS = 2**18  # per read
_KNOT = 256  # samples between the timestamps that are kept


def open_nwb(
    path: Path, files: ExitStack, series: object, table: str | None, with_events: bool
) -> Recording:
    """The electrical series named `series`, and `with_events` those of the file's `table`."""
    pynwb, nwb = require("pynwb"), _open(path, files)
    signals = {
        _place(item): item
        for item in nwb.all_children()
        if isinstance(item, pynwb.ecephys.ElectricalSeries)
        and not isinstance(item, pynwb.ecephys.SpikeEventSeries)
    }
    recording = _from_series(_choose("series", series, signals, path), path)
    recording = replace(recording, date=pd.Timestamp(nwb.timestamps_reference_time))
    if nwb.invalid_times is not None:
        starts, stops = nwb.invalid_times["start_time"][:], nwb.invalid_times["stop_time"][:]
        recording = replace(recording, bad_spans=np.column_stack([starts, stops]))
    if not with_events:
        return recording
    tables = {
        item.name: item
        for item in nwb.all_children()
        if isinstance(item, pynwb.epoch.TimeIntervals) and item is not nwb.invalid_times
    } | _presentations(nwb)
    if table is None and "trials" in tables:
        table = "trials"
    chosen = _choose("events", table, tables, path)
    is_table = isinstance(chosen, pynwb.epoch.TimeIntervals)
    events = _intervals(chosen, _presentations(nwb)) if is_table else _shown(chosen)
    return replace(recording, events=events)


def _open(path: Path, files: ExitStack) -> "pynwb.NWBFile":
    if not path.is_file():
        raise FileNotFoundError(f"There is no NWB file at {path}.")
    try:
        file = files.enter_context(h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE))
        return files.enter_context(require("pynwb").NWBHDF5IO(file=file, mode="r")).read()
    except (OSError, TypeError) as error:
        raise ValueError(f"Cannot read {path} as an NWB 2 file in HDF5: {error}") from error


def _place(item: "pynwb.NWBContainer") -> str:
    """Its name after those of its containers, such as ``ecephys/LFP/ElectricalSeries``."""
    return item.name if item.parent.parent is None else f"{_place(item.parent)}/{item.name}"


def _choose(parameter: str, name: object, there: Mapping[str, T], path: Path) -> T:
    """The one entry that `name`, or one of the parts of its place, stands for."""
    named = [key for key in there if name is None or f"/{name}/" in f"/{key}/"]
    if name in there:
        named = [str(name)]
    if len(named) != 1:
        raise ValueError(
            f"{parameter}={name!r}, but {path} has {sorted(there) or 'none'}. Name one, as "
            f"in read_nwb(path, {parameter}=...)."
        )
    return there[named[0]]


def _from_series(series: "pynwb.ecephys.ElectricalSeries", path: Path) -> Recording:
    data, channels = series.data, _channels(series.electrodes)
    if (data.shape[1:] or (1,)) != (len(channels),):
        raise ValueError(
            f"The series {series.name!r} of {path} has the shape {data.shape}, but NWB prescribes "
            f"(time, {len(channels)} electrodes). Ask the file's author."
        )
    gains = np.full(len(channels), float(series.conversion))
    if series.channel_conversion is not None:
        gains *= series.channel_conversion[:]

    def read(picks: np.ndarray, start: int, stop: int) -> np.ndarray:
        # HDF5 is quick at slices and slow at lists of columns.
        columns = (slice(picks.min(), picks.max() + 1),)[: data.ndim - 1]
        values = data[(slice(start, stop), *columns)].reshape(stop - start, -1)
        volts = values.T[picks - picks.min()] * gains[picks, None]
        return volts + series.offset if series.offset else volts

    if series.timestamps is None:
        clock = Clock(times=np.array([series.starting_time or 0.0], float))
        return Recording(read, float(series.rate), len(data), channels, clock=clock)
    if len(series.timestamps) != len(data) or len(data) < 2:
        raise ValueError(
            f"The series {series.name!r} of {path} has {len(data)} samples and "
            f"{len(series.timestamps)} timestamps, so its events cannot be placed."
        )
    sfreq, clock, joins = _from_timestamps(series)
    return Recording(read, sfreq, len(data), channels, clock=clock).with_gaps(joins, joins)


def _from_timestamps(series: "pynwb.TimeSeries") -> tuple[float, Clock, np.ndarray]:
    """The mean rate, the clock, and the samples that follow a pause or a lost sample."""
    timestamps = series.timestamps
    step = np.median(np.diff(timestamps[:_TIMESTAMPS]))
    knots: dict[int, float] = {}
    joins: list[int] = []
    paused = 0.0
    for start in range(0, len(timestamps) - 1, _TIMESTAMPS):
        times = timestamps[start : start + _TIMESTAMPS + 1].astype(float)
        steps = np.diff(times)
        if not (steps > 0).all():
            raise ValueError(
                f"The timestamps of {series.name!r} do not rise at sample "
                f"{start + 1 + np.argmin(steps > 0)}, so its events cannot be placed."
            )
        before = np.flatnonzero(steps > 1.5 * step)
        kept = np.r_[0 : len(times) : _KNOT, before, before + 1, len(times) - 1]
        knots |= zip((start + kept).tolist(), times[kept].tolist(), strict=True)
        joins += (start + before + 1).tolist()
        paused += steps[before].sum()
    samples, times = np.array(sorted(knots.items())).T
    sfreq = float(f"{(samples[-1] - len(joins)) / (times[-1] - times[0] - paused):.9g}")
    return sfreq, Clock(samples / sfreq, times), np.array(joins)


def _columns(table: "pynwb.core.DynamicTable") -> pd.DataFrame:
    """The columns that hold numbers or text, with lists of those joined by commas."""
    columns = {}
    for name in table.colnames:
        column = table[name]
        if hasattr(getattr(column, "target", column), "table"):  # it points into another table
            continue
        cells = column[:]
        if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "biuf":
            columns[name] = cells
        elif all(isinstance(cell, str | bytes) for cell in cells):
            columns[name] = np.array([as_text(cell) for cell in cells], object)
        elif all(isinstance(cell, np.ndarray | list) for cell in cells) and all(
            isinstance(part, str | bytes | np.number) for cell in cells for part in cell
        ):
            columns[name] = np.array([",".join(map(as_text, cell)) for cell in cells], object)
    return pd.DataFrame(columns, index=range(len(table)))


def _channels(region: "pynwb.core.DynamicTableRegion") -> pd.DataFrame:
    rows = np.asarray(region.data[:])
    table = _columns(region.table).iloc[rows].reset_index(drop=True)
    ids = np.asarray(region.table.id[:])[rows]
    # NWB names no electrode, so writers add a column of their own. It may repeat across leads.
    column = next((name for name in _NAME_COLUMNS if name in table), None)
    names = table.pop(column) if column and table[column].is_unique else ids
    bad = np.zeros(len(table), bool)
    for name, means_bad in [("bad", True), ("good", False)]:
        if name in table and table[name].isin([0, 1]).all():
            bad |= table.pop(name).to_numpy(bool) == means_bad
    return with_columns(channel_table(names, bad=bad), table)


def _intervals(
    table: "pynwb.epoch.TimeIntervals", presentations: "dict[str, pynwb.TimeSeries]"
) -> pd.DataFrame:
    """Its rows, with the image of each series that shows no more than one in any of them."""
    events = _columns(table)
    starts, stops = events["start_time"].to_numpy(), events["stop_time"].to_numpy()
    for name, series in presentations.items():
        times = np.asarray(series.get_timestamps())
        first, stop = times.searchsorted([starts - 1e-6, stops - 1e-6])
        if (stop - first).max(initial=0) == 1 and name not in events:
            shown = _shown(series).reindex(np.where(stop > first, first, -1))
            events[name] = shown["stimulus"].convert_dtypes().array
            events[f"{name}_onset"] = shown["onset"].to_numpy()
    return events


def _presentations(nwb: "pynwb.NWBFile") -> "dict[str, pynwb.TimeSeries]":
    image = require("pynwb").image
    kinds = (image.IndexSeries, image.ImageSeries)
    return {name: item for name, item in nwb.stimulus.items() if isinstance(item, kinds)}


def _shown(series: "pynwb.TimeSeries") -> pd.DataFrame:
    """When a series of stimuli showed each image, and the image's id."""
    ids, _ = _frames(series)
    return pd.DataFrame({"onset": np.asarray(series.get_timestamps()), "stimulus": ids})


def _frames(series: "pynwb.TimeSeries") -> tuple[list[str | int], Pixels]:
    """An id for each frame, and where the pixels of each id are."""
    if getattr(series, "indexed_images", None) is not None:
        images = series.indexed_images.order_of_images[:]
        places: Pixels = {image.name: (image.data, ()) for image in images}
        return [images[number].name for number in series.data[:]], places
    if getattr(series, "indexed_timeseries", None) is not None:
        ids, places = _frames(series.indexed_timeseries)
        return [ids[number] for number in series.data[:]], places
    if series.external_file is not None:  # the files' names, which match_images can look up
        firsts = np.asarray(series.starting_frame if series.starting_frame is not None else [0])
        files = firsts.searchsorted(range(series.num_samples or len(firsts)), "right") - 1
        return [as_text(series.external_file[number]) for number in files], {}
    # A repeated image is stored again. It takes the number of its first frame.
    first: dict[bytes, int] = {}
    digests = (hashlib.sha256(frame.tobytes()).digest() for frame in series.data)
    numbers: list[str | int] = [first.setdefault(digest, n) for n, digest in enumerate(digests)]
    return numbers, {str(n): (series.data, n) for n in range(len(numbers))}


def read_nwb_images(
    path: FilePath, stimuli: ArrayLike, *, source: str | None = None
) -> list[np.ndarray]:
    """Read the stimulus images that an NWB file holds, one for each trial.

    Parameters
    ----------
    path : path
        The NWB file.
    stimuli : sequence of str or int
        The images' ids, such as ``trials.stimulus``. Text is the name of an image. Integers count
        the frames of an ``ImageSeries``, or the images of an ordered ``Images``, from 0.
    source : str, optional
        The name of the ``Images``, ``ImageSeries`` or ``IndexSeries`` among the file's stimuli and
        templates. It is needed only if several of them have all these ids.

    Returns
    -------
    list of ndarray
        The pixels as they are stored. Repeats of an image share one array.

    Examples
    --------
    >>> trials = read_nwb("sub-01.nwb", stimulus="image")  # doctest: +SKIP
    >>> images = read_nwb_images("sub-01.nwb", trials.stimulus)  # doctest: +SKIP
    """
    pynwb, path = require("pynwb"), Path(path).expanduser()
    ids = [as_text(stimulus) for stimulus in np.asarray(stimuli, object).ravel()]
    with ExitStack() as files:
        nwb = _open(path, files)
        stores: dict[str, Pixels] = {}
        for name, item in {**nwb.stimulus, **nwb.stimulus_template}.items():
            if isinstance(item, pynwb.base.Images):
                ordered = [] if item.order_of_images is None else item.order_of_images[:]
                images = {str(n): image for n, image in enumerate(ordered)} | dict(item.images)
                stores[name] = {key: (image.data, ()) for key, image in images.items()}
            elif isinstance(item, pynwb.image.ImageSeries) or (
                name == source and isinstance(item, pynwb.image.IndexSeries)
            ):
                stores[name] = _frames(item)[1]
        whole = {name: store for name, store in stores.items() if store.keys() >= set(ids)}
        if not whole:
            examples = {name: list(store)[-3:] for name, store in stores.items()}
            raise ValueError(
                f"No stimuli in {path} have all of the ids {ids[:3]}, ... Its ids are like "
                f"{examples}. For images in a folder, use skecog.images.match_images."
            )
        store = _choose("source", source, whole, path)
        pixels = {key: np.asarray(store[key][0][store[key][1]]) for key in set(ids)}
    return [pixels[key] for key in ids]
