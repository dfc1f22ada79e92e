"""Check a study's inputs, and pair each stimulus with its image or its row of features."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from natsort import natsorted
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array

from .._arrays import even_blocks, group_means, take_rows
from .._stimulus_names import names_stimuli
from .._warnings import warn
from ..images import Images, find_by_name, paired, read_images
from ..model_selection import repeat_groups
from ..trials import find_absent, read_trials, subject_rows, unwrap

Matrices = dict[str, np.ndarray]

_LARGE = 2**29  # bytes of responses, beside which a network's memory matters more than reloading it
_NO_EFFECT = ("batch_size", "cache", "cache_size", "device", "memory", "n_jobs", "verbose")


@dataclass(frozen=True)
class Layer:
    """One entry of a result's ``layer`` axis. It has a `matrix`, unless its model is an encoder."""

    name: str
    model: str
    matrix: np.ndarray | None


@dataclass(frozen=True)
class StudyData:
    """One subject's trials, and the images or features of the stimuli that they show."""

    trials: xr.DataArray  # with a ``stimulus`` coordinate
    ids: np.ndarray  # (stimulus,)
    rows: np.ndarray  # (trial,): each trial's place in `ids`
    keys: np.ndarray | None  # (stimulus,): equal for one image in all subjects, if that is known
    excluded: dict[str, str]  # why each bad or trigger channel is not modelled
    neural: xr.DataArray  # like one trial: True, but for those channels
    images: Images | None  # one for each stimulus, if a model reads images
    models: dict[str, Matrices | BaseEstimator]  # matrices have one row for each stimulus
    prefixed: bool  # whether the name of a model's layer starts with the model's

    def layers(self) -> list[Layer]:
        """Every model's layers. With a network, this is the slow step."""
        layers = []
        for model, source in self.models.items():
            if is_encoder(source):
                layers.append(Layer(model, model, None))
                continue
            matrices = source if isinstance(source, dict) else self._transform(model)
            for own, matrix in matrices.items():
                name = f"{model}/{own}" if self.prefixed and own else own or model
                layers.append(Layer(name, model, matrix))
        if len({layer.name for layer in layers}) < len(layers):
            raise ValueError(f"features names a layer twice: {[layer.name for layer in layers]}.")
        return layers

    def images_for(self, model: str, rows: np.ndarray) -> Any:
        """Some stimuli's images, in the form that this model reads."""
        assert self.images is not None
        images = self.images.take(rows)
        own = type(self.models[model]).__module__.startswith("skecog.")
        return images if own else images.as_given()

    def describe(self) -> dict[str, dict[str, Any] | None]:
        """Each model's settings that affect the result, in plain values; None for matrices."""
        return {
            name: None if isinstance(source, dict) else _describe(source)
            for name, source in self.models.items()
        }

    def image_digest(self) -> str | None:
        """A hash of the images, in the order of the stimuli."""
        if self.images is None:
            return None
        return hashlib.sha256("".join(self.images.digests()).encode()).hexdigest()

    def fingerprint(self) -> np.ndarray:
        """A weighted sum of each stimulus's responses and of each given matrix: (sum, stimulus).

        Unlike a hash, it still matches when the same data have been computed again, with other
        rounding errors.
        """
        given = [m for s in self.models.values() if isinstance(s, dict) for m in s.values()]
        responses = group_means(_weighted_sums(self.trials.values), self.rows)
        return np.array([responses, *map(_weighted_sums, given)], float)

    def _transform(self, model: str) -> Matrices:
        transformer = clone(self.models[model])
        values = transformer.fit_transform(self.images_for(model, np.arange(len(self.ids))))
        values = _read_matrix(values, f"The output of features[{model!r}]")
        if self.trials.nbytes > _LARGE and hasattr(transformer, "unload"):
            transformer.unload()
        slices = getattr(transformer, "layer_slices_", {"": slice(None)})
        return {name: values[:, columns] for name, columns in slices.items()}


def is_encoder(source: object) -> bool:
    """Whether a model predicts responses itself, in place of giving features to ridge."""
    return hasattr(source, "predict") and not hasattr(source, "transform")


def split_subjects(
    images: Any, responses: Any, features: Any, stimulus: Any
) -> dict[str, tuple[Any, Any, Any, Any]] | None:
    """Each subject's arguments to `read_study`; None if `responses` are of one subject."""
    if isinstance(responses, Mapping) and not isinstance(responses, xr.Dataset):
        if not responses or len(set(map(str, responses))) < len(responses):
            raise ValueError("responses must map one or more distinct subjects to their trials.")

        def own(value: Any, name: str, subject: Any) -> Any:
            if isinstance(value, Mapping) and subject not in value:
                raise ValueError(f"{name} lacks subject {subject!r}. It has {list(value)}.")
            return value[subject] if isinstance(value, Mapping) else value

        return {
            str(name): (own(images, "images", name), X, features, own(stimulus, "stimulus", name))
            for name, X in responses.items()
        }
    stack = unwrap(responses)
    if not isinstance(stack, xr.DataArray) or "subject" not in stack.coords:
        return None
    n_trials = stack["subject"].size
    if len(by_subject := subject_rows(stack["subject"].values, n_trials)) < 2:
        return None

    def take(value: Any, rows: np.ndarray) -> Any:
        """The subject's part of whatever has one entry for each trial of the stack."""
        if isinstance(value, Mapping):
            return {key: take(item, rows) for key, item in value.items()}
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        return take_rows(value, rows) if shape[:1] == (n_trials,) else value

    subjects = {}
    for name, rows in by_subject.items():
        shown = images[name] if isinstance(images, Mapping) else take(images, rows)
        trials = stack.isel({stack["subject"].dims[0]: rows})
        subjects[str(name)] = (shown, trials, take(features, rows), take(stimulus, rows))
    return subjects


def read_study(images: Any, responses: Any, features: Any, stimulus: Any) -> StudyData:
    """Do everything that needs no long computation."""
    trials, ids, neural, excluded = _read_responses(responses, stimulus)
    models, n_trials = _read_models(features, images), len(trials)

    # `shown` has each trial's row of the images, and of every matrix.
    shown: dict[tuple[str, str] | None, np.ndarray] = {}
    contents, read = [], None
    estimators = [source for source in models.values() if not isinstance(source, dict)]
    if estimators:
        named = isinstance(images, str | os.PathLike) and ids is not None
        read = read_images(
            paired(images, ids) if named else images,
            image_shape=getattr(estimators[0], "image_shape", None),
            value_range=getattr(estimators[0], "value_range", None),
        )
        by_name = np.arange(n_trials) if named else _by_file_name(read, ids)
        shown[None] = _by_position(ids, n_trials, len(read)) if by_name is None else by_name
        contents.append(read.distinct()[1][shown[None]])
    for model, source in models.items():
        for own, values in source.items() if isinstance(source, dict) else ():
            label = f"features[{model!r}]" + f"[{own!r}]" * bool(own)
            source[own], rows = _read_matrix(values, label), _by_label(values, ids, label)
            if rows is None:
                rows = _by_position(ids, n_trials, len(source[own]))
            shown[model, own] = rows

    repeated = ids is not None and not pd.Index(ids).is_unique
    if not contents and (ids is None or repeated):
        given = [models[model][own] for model, own in filter(None, shown)]
        contents = _equal_rows([matrix for matrix in given if len(matrix) == n_trials])
    has_ids = ids is not None
    if ids is None:
        ids = contents[0]
    if pd.Index(ids).is_unique:
        rows = first = np.arange(n_trials)
    else:
        rows = pd.factorize(ids, sort=True)[0]
        first = np.unique(rows, return_index=True)[1]
    if contents and (differs := contents[0][first][rows] != contents[0]).any():
        raise ValueError(
            f"Trial {differs.argmax()} has another image (or other features) than an earlier "
            f"trial of stimulus {ids[differs].tolist()[0]!r}. Pass one for each trial, in the "
            "trials' order, or one for each stimulus."
        )
    for model, own in filter(None, shown):
        if not np.array_equal(kept := shown[model, own][first], range(len(models[model][own]))):
            models[model][own] = models[model][own][kept]
    return StudyData(
        trials=trials.assign_coords(stimulus=("trial", ids)),
        ids=ids[first],
        rows=rows,
        keys=ids[first] if has_ids else None,
        excluded=excluded,
        neural=neural,
        images=None if read is None else read.take(shown[None][first]),
        models=models,
        prefixed=isinstance(features, Mapping),
    )


def match_stimuli(subjects: dict[str, StudyData]) -> dict[str, StudyData]:
    """Unless all subjects have ids, know their stimuli by their images or features.

    Each subject may have seen them in its own order, and a mean over subjects is less certain if
    they saw the same ones.
    """
    each = list(subjects.values())
    if all(data.keys is not None for data in each):
        return subjects
    if digests := [data.images.digests() for data in each if data.images is not None]:
        keys = pd.factorize(np.concatenate(digests))[0]
    else:
        layers = zip(*(data.layers() for data in each), strict=True)
        (keys,) = _equal_rows([np.concatenate([own.matrix for own in same]) for same in layers])
    ends = np.cumsum([len(data.ids) for data in each])
    parts = zip(subjects, np.split(keys, ends[:-1]), strict=True)
    return {name: replace(subjects[name], keys=own) for name, own in parts}


def _read_responses(
    responses: Any, stimulus: ArrayLike | None
) -> tuple[xr.DataArray, np.ndarray | None, xr.DataArray, dict[str, str]]:
    """The trials, their ids if they have any, and `StudyData`'s ``neural`` and ``excluded``."""
    responses = unwrap(responses)
    if isinstance(responses, xr.DataArray) and responses.ndim == 1:
        responses = responses.expand_dims("channel", axis=1)
    elif np.ndim(responses) == 1:
        responses = np.asarray(responses)[:, None]
    read = read_trials(responses, name="responses")
    if len(subject_rows(read.get("subject"), len(read))) > 1:
        raise ValueError("responses stacks subjects, whose electrodes differ. Pass one at a time.")
    ids = read.stimulus_ids(stimulus)
    read = read.unstacked("responses")
    if read.layout.labelled:
        trials = read.wrap(np.asarray(read.values))
    else:
        dims = ["window" if dim == "time" else dim for dim in read.layout.dims]
        trials = xr.DataArray(np.asarray(read.values), dims=["trial", *dims])
    kinds = read.layout.kinds(read.values)
    names = trials[trials.dims[1]].values
    excluded = {str(names[place]): reason for place, reason in kinds.reasons.items()}
    if not kinds.neural.any():
        raise ValueError(f"responses has no channel that may be modelled: {excluded}.")
    for rows in even_blocks(len(read), trials[0].size):
        find_absent(read.read(rows), read.layout, np.arange(len(read))[rows], name="responses")
    neural = xr.DataArray(kinds.neural, dims=trials.dims[1]).broadcast_like(trials[:1])
    return trials, ids, neural, excluded


def _read_models(features: Any, images: Any) -> dict[str, Any]:
    """From each model's name to an unfitted estimator, or to its layers' unchecked matrices."""
    if features is None and images is not None:
        from ..features import CNNFeatures  # loads torch, which a study of matrices does without

        features = CNNFeatures()
    if hasattr(features, "fit"):
        network = getattr(features, "model", None)
        features = {network if isinstance(network, str) else type(features).__name__: features}
    if not isinstance(features, Mapping) or not 0 < len(features) == len(set(map(str, features))):
        raise ValueError(
            f"features is a {type(features).__name__}. Pass images and a transformer such as "
            'CNNFeatures, or a mapping of distinct names to models, such as {"pixels": matrix}.'
        )
    models: dict[str, Any] = {}
    for name, source in features.items():
        if hasattr(source, "fit") and images is None:
            raise ValueError(f"features[{name!r}] reads images, but images=None. Pass them.")
        if hasattr(source, "fit"):
            models[str(name)] = clone(source)
        elif isinstance(source, Mapping) and source:
            models[str(name)] = {str(layer): matrix for layer, matrix in source.items()}
        else:
            models[str(name)] = {"": source}
    return models


def _read_matrix(values: Any, label: str) -> np.ndarray:
    if isinstance(values, str | Mapping) or not np.ndim(values):
        raise ValueError(f"{label} must be a matrix, a transformer or an encoder, not {values!r}.")
    types = [np.float64, np.float32]
    values = check_array(values, dtype=types, ensure_2d=False, allow_nd=True, input_name=label)
    return values.reshape(len(values), -1)


def _equal_rows(matrices: list[np.ndarray]) -> list[np.ndarray]:
    """Codes that rows share if they are equal in every matrix; an empty list without matrices."""
    codes: list[np.ndarray] = []
    for values in sorted(matrices, key=lambda values: -values.shape[1]):
        found = repeat_groups(values)
        codes = [pd.factorize(codes[0] * len(found) + found)[0] if codes else found]
        if codes[0].max() == len(found) - 1:
            break
    return codes


def _by_label(values: Any, ids: np.ndarray | None, label: str) -> np.ndarray | None:
    """Each trial's row of a matrix whose rows carry stimulus ids."""
    if isinstance(values, xr.DataArray) and "stimulus" in values.coords:
        own = pd.Index(values["stimulus"].values)
    elif isinstance(values, pd.DataFrame | pd.Series) and names_stimuli(values.index):
        own = values.index
    else:
        if isinstance(values, pd.DataFrame | pd.Series) and _may_be_ids(values.index, ids):
            raise ValueError(
                f"The index of {label} is not sorted, and may or may not hold the stimulus ids. "
                "If it does, name it with rename_axis('stimulus'); otherwise pass to_numpy()."
            )
        return None
    if ids is None:
        return None
    if not own.is_unique:
        if not np.array_equal(own, ids):
            raise ValueError(f"{label} repeats stimuli, but not in the order of the responses.")
        return np.arange(len(ids))
    if ((rows := own.get_indexer(ids)) < 0).any():
        raise ValueError(f"{label} has no row for stimulus {ids[rows < 0].tolist()[0]!r}.")
    return rows


def _may_be_ids(index: pd.Index, ids: np.ndarray | None) -> bool:
    """Whether a table's index holds all the ids, in another order than its rows would be given."""
    if ids is None or index.is_monotonic_increasing:
        return False
    if len(index) == len(ids) and (not pd.Index(ids).is_unique or np.array_equal(index, ids)):
        return False  # one row for each trial
    return bool(pd.Index(ids).isin(index).all())


def _by_file_name(images: Images, ids: np.ndarray | None) -> np.ndarray | None:
    """Each trial's file, if the ids name them all."""
    files = [item for item in images.items if isinstance(item, Path)]
    if ids is None or len(files) < len(images):
        return None
    named = find_by_name(files, ids)
    if all(len(candidates) == 1 for candidates in named):
        place = {file.as_posix(): number for number, file in enumerate(files)}
        return np.array([place[file] for (file,) in named])
    paired(files, ids)  # refuses names that show another order
    return None


def _by_position(ids: np.ndarray | None, n_trials: int, n_shown: int) -> np.ndarray:
    """Each trial's row among `n_shown` images or rows of features that have no names."""
    if n_shown == n_trials:
        if ids is not None and pd.Index(ids).is_unique and not _in_natural_order(ids):
            raise ValueError(
                "The stimulus ids of responses are shuffled, so the images (or features) may be "
                "in the order of the rows or of the ids. For the first, pass "
                f"stimulus=np.arange({n_trials}); for the second, put the responses in that order, "
                "as with responses.sortby('stimulus')."
            )
        return np.arange(n_trials)
    if ids is not None:
        if ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < n_shown:
            if ids.min() > 0 and len(np.unique(ids)) >= 0.9 * n_shown:
                warn(
                    f"The stimulus ids, {ids.min()} to {ids.max()}, were taken to number the "
                    f"{n_shown} images (or rows of features) from 0, so the first is not used. If "
                    "they count from 1, subtract 1 from them."
                )
            return ids
        codes, ordered = pd.factorize(ids, sort=True)
        if len(ordered) == n_shown and not _in_natural_order(ordered):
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


def _in_natural_order(ids: np.ndarray) -> bool:
    if ids.dtype.kind in "iuf":
        return bool((ids[1:] > ids[:-1]).all())
    return natsorted(ids.tolist()) == ids.tolist()


def _describe(estimator: BaseEstimator) -> dict[str, Any]:
    def plain(value: object) -> object:
        if isinstance(value, BaseEstimator):
            return _describe(value)
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size < 100):
            return plain(value.tolist())
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value if isinstance(value, str | int | float | None) else type(value).__name__

    settings = estimator.get_params(deep=False).items()
    kept = {name: plain(value) for name, value in settings if name not in _NO_EFFECT}
    return {"class": type(estimator).__name__} | kept


def _weighted_sums(values: np.ndarray) -> np.ndarray:
    table = values.reshape(len(values), -1)
    weights = np.cos(np.arange(table.shape[1]) ** 2.0).astype(np.result_type(table, np.float32))
    sums = table @ weights
    absent = np.isnan(sums)
    sums[absent] = np.nan_to_num(table[absent]) @ weights
    return sums
