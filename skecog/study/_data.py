"""Check a study's inputs, and line them up with one row per stimulus."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from natsort import natsorted
from sklearn.base import clone
from sklearn.utils import check_array

from .._parallel import thread_map
from ..images import Images, list_images, match_images, read_images
from ..model_selection import repeat_groups
from ..stats import stimulus_ids
from ..trials import average_repeats, find_absent, read_trials, unwrap


@dataclass(frozen=True)
class StudyData:
    """Responses, and the images or features that go with their rows."""

    responses: xr.DataArray  # (trial, ...), one row per stimulus
    trials: xr.DataArray | None  # the single trials, if any stimulus was repeated
    rows: np.ndarray  # for each row as given, its row in `responses`
    pictures: np.ndarray  # for each stimulus, a code that equal images share
    images: Images | None  # with `network`
    network: Any  # an unfitted CNNFeatures, or None
    matrices: Mapping[str, np.ndarray] | None  # in place of both

    def features(self) -> Mapping[str, np.ndarray]:
        """Each layer's matrix. With a network, this is the slow step."""
        if self.matrices is not None:
            return self.matrices
        network = clone(self.network)
        values = network.fit_transform(self.images)
        return {name: values[:, columns] for name, columns in network.layer_slices_.items()}

    def describe(self) -> dict[str, Any] | None:
        """The network's settings that affect the result, in plain values."""
        if (network := self.network) is None:
            return None
        model = network.model if isinstance(network.model, str) else type(network.model).__name__
        names = ("pool_size", "image_size", "precision")
        return {"model": model} | {n: np.asarray(getattr(network, n)).tolist() for n in names}


def read_study(images: Any, responses: Any, features: Any, stimulus: Any) -> StudyData:
    """Do everything that needs no long computation."""
    trials, ids = _read_responses(responses, stimulus)
    if isinstance(features, Mapping):
        matrices, network, images = _read_matrices(features), None, None
        n_shown = len(next(iter(matrices.values())))
    else:
        matrices, network = None, _read_network(features, images)
        if isinstance(images, str | os.PathLike) and ids is not None:
            images = _from_folder(images, ids)
        images = read_images(
            images, image_shape=network.image_shape, value_range=network.value_range
        )
        n_shown = len(images)

    shown = None if images is None or ids is None else _by_file_name(images, ids)
    shown = _match(ids, len(trials), n_shown) if shown is None else shown
    repeated = ids is not None and not pd.Index(ids).is_unique
    if images is not None:
        same = images.distinct()[1][shown]
    elif ids is None or (repeated and n_shown == len(trials)):
        same = _equal_in_all_layers(matrices or {})
    else:
        same = shown
    ids = same if ids is None else ids
    trials = trials.assign_coords(stimulus=("trial", ids))
    if pd.Index(ids).is_unique:
        means, singles, rows, first = trials, None, np.arange(len(ids)), np.arange(len(ids))
        read = read_trials(means)
        find_absent(read.read(), read.layout, name="responses")
    else:
        rows, first = _line_up(ids, same)
        means, singles = average_repeats(trials), trials
    kept = shown[first]
    if matrices is not None and not np.array_equal(kept, np.arange(n_shown)):
        matrices = {name: values[kept] for name, values in matrices.items()}
    images = None if images is None else images.take(kept)
    pictures = pd.factorize(same[first])[0]
    return StudyData(means, singles, rows, pictures, images, network, matrices)


def _line_up(ids: np.ndarray, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's row among the sorted stimuli, and each stimulus's first trial."""
    rows = pd.factorize(ids, sort=True)[0]
    first = np.unique(rows, return_index=True)[1]
    if (differs := pictures[first][rows] != pictures).any():
        raise ValueError(
            f"Trial {differs.argmax()} has another image (or other features) than an earlier "
            f"trial of stimulus {ids[differs].tolist()[0]!r}. Pass one for each trial, in the "
            "trials' order, or one for each stimulus."
        )
    return rows, first


def _read_responses(responses: Any, stimulus: Any) -> tuple[xr.DataArray, np.ndarray | None]:
    responses = unwrap(responses)
    if isinstance(responses, xr.DataArray) and responses.ndim == 1:
        responses = responses.expand_dims("channel", axis=1)
    elif np.ndim(responses) == 1:
        responses = np.asarray(responses)[:, None]
    read = read_trials(responses, name="responses")
    if not read.layout.labelled:
        dims = ["window" if dim == "time" else dim for dim in read.layout.dims]
        responses = xr.DataArray(read.values, dims=["trial", *dims])
    return responses, stimulus_ids(read, stimulus)


def _read_network(features: Any, images: Any) -> Any:
    if images is None:
        raise ValueError(
            "images=None needs features as a mapping from layer to matrix. Pass that, or images."
        )
    from ..features import CNNFeatures  # loads torch, which a study of matrices does without

    if features is not None and not isinstance(features, CNNFeatures):
        raise ValueError(
            f"features is a {type(features).__name__}. Pass a CNNFeatures, or a mapping from "
            'layer to matrix such as {"pixels": matrix}.'
        )
    return CNNFeatures() if features is None else clone(features)


def _read_matrices(features: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    def read(name: Any) -> np.ndarray:
        types, label = [np.float64, np.float32], f"features[{name!r}]"
        values = check_array(features[name], dtype=types, allow_nd=True, input_name=label)
        return values.reshape(len(values), -1)

    matrices = dict(zip(map(str, features), thread_map(read, features), strict=True))
    lengths = {name: len(values) for name, values in matrices.items()}
    if len(set(lengths.values())) != 1 or len(matrices) < len(features):
        raise ValueError(
            f"features has the layers and rows {lengths}. Pass one or more layers, with distinct "
            "names and equally many rows."
        )
    return matrices


def _equal_in_all_layers(matrices: Mapping[str, np.ndarray]) -> np.ndarray:
    codes = None
    for values in sorted(matrices.values(), key=lambda values: -values.shape[1]):
        found = repeat_groups(values)
        codes = found if codes is None else pd.factorize(codes * len(found) + found)[0]
        if codes.max() == len(codes) - 1:
            break
    assert codes is not None
    return codes


def _from_folder(folder: str | os.PathLike[str], ids: np.ndarray) -> Any:
    """Each trial's file, by name; or the whole folder if the ids count its files from 0."""
    files = list_images(folder, recursive=True)[0]
    counts_files = ids.dtype.kind in "iu" and np.array_equal(np.unique(ids), range(len(files)))
    return files if counts_files else match_images(ids, folder)


def _by_file_name(images: Images, ids: np.ndarray) -> np.ndarray | None:
    """For each row, the number of the file that its id names, if text ids name them all."""
    if ids.dtype.kind not in "UO" or not all(isinstance(item, Path) for item in images.items):
        return None
    place = {name: i for i, file in enumerate(images.items) for name in (file.name, file.stem)}
    distinct = len({file.stem for file in images.items}) == len(set(images.items))
    return np.array([place[name] for name in ids]) if distinct and set(ids) <= set(place) else None


def _match(ids: np.ndarray | None, n_trials: int, n_shown: int) -> np.ndarray:
    """For each row of the responses, the number of its image."""
    numbered = ids is not None and ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < n_shown
    if n_shown == n_trials:
        in_order = np.arange(n_trials)
        if ids is not None and numbered and pd.Index(ids).is_unique and (ids != in_order).any():
            raise ValueError(
                "The stimulus ids of responses are shuffled, so the images (or features) may be "
                "in the order of the rows or of the ids. For the first, pass "
                f"stimulus=np.arange({n_trials}); for the second, responses.sortby('stimulus')."
            )
        return in_order
    if ids is not None:
        codes, ordered = pd.factorize(ids, sort=True)
        if numbered:
            return ids
        if len(ordered) == n_shown and natsorted(ordered) != list(ordered):
            raise ValueError(
                "The stimulus ids sort one way as text and another by their numbers, so the order "
                "of the images (or features) is unclear. Pass one for each row, or their folder."
            )
        if len(ordered) == n_shown:
            return codes
    raise ValueError(
        f"There are {n_shown} images (or rows of features) for {n_trials} rows of responses. Pass "
        "one for each row, or label the responses with a stimulus that indexes the images."
    )
