"""Recognise repeats of a stimulus, within one set of trials and between training and test."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control

from .._warnings import warn
from ..images import Images, read_images
from ..trials import unwrap
from ._labels import (
    are_images,
    components,
    encode,
    find_coord,
    first_trials,
    is_constant,
    link,
    n_rows,
    one_stimulus_per_class,
)

_DISTINCTIVE = 32  # rows with fewer values, such as a few spike counts, coincide by chance
_SKETCH = 64  # columns to which wider rows are projected
_THUMBNAIL = (32, 32)
_ROUNDING = 1e-4  # of the typical distance; float32 network outputs vary by about 1e-6
_NEIGHBOURS = 10  # the neighbour that sets the local scale, and so the most near copies of an image
_FALSE_PAIRS = 1e-3  # the false discovery rate among near copies
_SAME_PICTURE = 1 / 3  # of the local scale: pictures this close are copies, whatever chance says
_LEAF = 4096  # rows that are compared with each other at once

_refusing = ContextVar("refusing", default=False)


def repeat_groups(*arrays: Any, groups: ArrayLike | None = None) -> np.ndarray:
    """Label the rows so that repeats and near copies of one stimulus share a label.

    `groups`, if given, is final. Otherwise rows belong together if they have the same
    ``stimulus`` coordinate in any of `arrays`, or if they hold the same image or nearly the same
    features, as after an image has been saved again as JPEG.

    Parameters
    ----------
    *arrays : array-like, DataArray, Epochs or images of shape (n, ...)
        Usually ``X`` and ``y``. The rows of the first are always compared. Those of the others
        are compared if they are images or hold 32 values or more, so that class labels and
        small counts join nothing.
    groups : array-like of shape (n,), optional
        Stimulus ids.

    Returns
    -------
    ndarray of int of shape (n,)
        Labels from 0, in order of first appearance: ``arange(n)`` where nothing repeats.

    Notes
    -----
    Image files are reduced to thumbnails, columns are scaled to a like spread, and wide rows are
    projected onto 64 random directions, which roughly keeps their distances [1]_. Rows within 1e-4
    of the typical distance are equal.

    No fixed distance defines a near copy, since distinct images lie close together in some
    feature spaces and far apart in others. A neighbour at distance ``d`` is a near copy if chance
    would hardly put one so close. Among points that fill ``m`` dimensions, a share ``(d / D)**m``
    of those within ``D`` lie within ``d``. ``D`` is the distance to the tenth neighbour, and ``m``
    is estimated from how much farther the twentieth lies [2]_. Pairs are accepted at a
    false discovery rate of 0.001, and only if ``d`` is under ``D / 2``. For pixels, ``D / 3`` is
    always close enough. Up to ten near copies of an image are found, and any number of equal ones.
    Crops and mirror images are different images. Pass the images themselves where you can, since a
    deep layer may change as much with heavy compression as it does between two images.

    More than 4,096 distinct rows are searched in random projection trees [3]_, so time and memory
    grow about linearly. Where trials have ids, rows are not compared if they differ between the
    repeats of a stimulus (they are responses), or if they take few values (they are categories).

    References
    ----------
    .. [1] Johnson and Lindenstrauss (1984). Extensions of Lipschitz mappings into a Hilbert space.
    .. [2] Levina and Bickel (2004). Maximum likelihood estimation of intrinsic dimension.
    .. [3] Dasgupta and Freund (2008). Random projection trees and low dimensional manifolds.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog.model_selection import repeat_groups
    >>> repeat_groups(np.array([[1.0, 2, 3], [4, 5, 6], [1, 2, 3 + 1e-7]]))
    array([0, 1, 0])
    """
    arrays = tuple(unwrap(array) for array in arrays if array is not None)
    n = n_rows(arrays[0])
    if groups is not None:
        return encode(groups, n, "groups", sort=False)
    ids = find_coord("stimulus", *arrays)
    labels = np.arange(n) if ids is None else pd.factorize(ids)[0]
    # A trial without an id shows a stimulus of its own.
    labels = stimuli = pd.factorize(np.where(labels < 0, n + np.arange(n), labels))[0]
    for place, array in enumerate(arrays):
        is_signal = not {"time", "freq", "window"}.isdisjoint(getattr(array, "dims", ()))
        if ids is not None and is_signal:
            continue
        if place and getattr(array, "ndim", 0) == 2:
            if "channel" in getattr(array, "dims", ()):
                continue  # responses
            # Targets are often very many, and some of them are enough to show a copy.
            array = np.asarray(array)[:, :: max(array.shape[1] // 256, 1)]
        points = sketch(array, _DISTINCTIVE if place and ids is None else 1)
        if points is not None:
            labels = link(labels, find_copies(array, points, None if ids is None else stimuli))
    return pd.factorize(labels)[0]


def find_copies(array: Any, points: np.ndarray, stimuli: np.ndarray | None) -> np.ndarray:
    """Codes that join rows which are equal, nearly equal or of one stimulus, given their sketch."""
    equal = _equal_rows(points)
    if stimuli is not None:
        are_categories = 4 * (equal.max() + 1) <= stimuli.max() + 1
        if (
            are_categories
            or _holds_codes(array)
            or points.shape[1] < 3
            or not is_constant(equal, stimuli)
        ):
            return stimuli
    is_table = getattr(array, "ndim", 0) == 2 or points.shape[1] < _SKETCH
    copies = _near_copies(points[first_trials(equal)], 0 if is_table else _SAME_PICTURE)[equal]
    return copies if stimuli is None else link(stimuli, copies)


def _holds_codes(array: Any) -> bool:
    """Whether a table holds only a few distinct values, as one-hot categories do."""
    return getattr(array, "ndim", 0) == 2 and len(pd.unique(np.ravel(array[:32]))) <= 8


def content_groups(array: Any) -> np.ndarray:
    """Codes of the rows that hold equal labels, values or images, whatever their ids say."""
    points = sketch(array)
    if points is not None:
        return _equal_rows(points)
    return pd.factorize(np.ravel(array))[0] if np.ndim(array) == 1 else np.arange(n_rows(array))


def sketch(array: Any, least: int = 1) -> np.ndarray | None:
    """At most 64 columns whose distances follow those between the images or the rows.

    Returns None for labels, and for rows of fewer than `least` values.
    """
    is_sequence = isinstance(array, list | tuple) or getattr(array, "ndim", None) == 1
    if isinstance(array, Images) or (is_sequence and (are_images(array) or _is_ragged(array))):
        images, index = read_images(array, value_range=None).distinct()
        return _project(images.stack(_THUMBNAIL, 3))[index]
    values = array if hasattr(array, "dims") else np.asarray(array)
    if values.dtype.kind not in "biuf" or values.ndim < 2 or not values.size:
        return None
    return _project(getattr(values, "variable", values)) if values[0].size >= least else None


def _is_ragged(rows: Any) -> bool:
    first = next(iter(rows), None)
    return getattr(first, "ndim", 0) >= 2 and len({np.shape(row) for row in rows}) > 1


def _project(values: Any) -> np.ndarray:
    """Centre and scale the columns, and project them if they are many, a few rows at a time."""

    def read(rows: slice | np.ndarray) -> np.ndarray:
        block = np.asarray(values[rows])
        block = block.reshape(len(block), -1).astype(np.result_type(block.dtype, np.float32))
        return block if np.isfinite(block).all() else np.nan_to_num(block, posinf=0, neginf=0)

    rng = np.random.default_rng(0)
    ranked = np.sort(read(np.sort(rng.permutation(len(values))[:32])), axis=0)
    trim = len(ranked) // 32  # one outlying row must not set the scale
    low, middle, high = ranked[[trim, len(ranked) // 2, -1 - trim]]
    # A unit that is mostly silent shows little of its range, so it borrows from the others.
    spread = np.maximum(high - low, np.quantile(high - low, 0.75, method="lower") / 4)
    spread[spread == 0] = spread.max() or 1
    if len(spread) <= _SKETCH:
        return ((read(slice(None)) - middle) / spread).astype(float)
    directions = rng.standard_normal((len(spread), _SKETCH), np.float32) / spread[:, None]
    step = max(2**22 // len(spread), 1)
    blocks = (read(slice(start, start + step)) for start in range(0, len(values), step))
    return np.concatenate([(block - middle) @ directions for block in blocks], dtype=float)


def _equal_rows(points: np.ndarray) -> np.ndarray:
    """Codes of rows that are equal within rounding."""
    rng = np.random.default_rng(0)
    apart = np.linalg.norm(points - points[rng.permutation(len(points))], axis=1)
    # If most rows are equal, their distances are mere rounding, and the scaled spread is the guide.
    typical = max(np.median(apart), min(apart.max(), 1))
    # In one or two dimensions, distinct rows come that close by chance.
    tolerance = _ROUNDING * typical if points.shape[1] > 2 else 1e-12
    # Equal rows are neighbours along any direction. A stranger seldom lies between them on three.
    pairs = []
    for direction in rng.standard_normal((3, points.shape[1])):
        order = np.argsort(points @ direction)
        close = np.linalg.norm(np.diff(points[order], axis=0), axis=1) <= tolerance
        pairs.append([order[:-1][close], order[1:][close]])
    return components(np.concatenate(pairs, axis=1), len(points))


def _near_copies(points: np.ndarray, always: float) -> np.ndarray:
    """Codes that join distinct rows which are far closer than chance (see `repeat_groups`)."""
    n, width = points.shape
    k = min(_NEIGHBOURS, (n - 1) // 2)
    if k < 3 or width < 3:
        return np.arange(n)
    rng, pairs = np.random.default_rng(0), []
    for _ in range(1 if n <= _LEAF else 2):  # a second tree finds the pairs that the first divided
        for rows in _leaves(points, np.arange(n), rng):
            pairs.append(rows[_close_pairs(points[rows], k, always)])
    copies = components(np.concatenate(pairs, axis=1), n)
    # A longer chain of neighbours is a graded series, such as contrasts or morphs, and not copies.
    chained = np.bincount(copies)[copies] > k
    return pd.factorize(np.where(chained, n + np.arange(n), copies))[0]


def _close_pairs(points: np.ndarray, k: int, always: float) -> np.ndarray:
    """Pairs (2, n_pairs) closer than chance, or than `always` times the k-th neighbour."""
    sample = np.arange(0, len(points), max(len(points) // 128, 1))
    ranked = np.sort(_squared_distances(points, sample), axis=1).clip(min=1e-24)
    growth = np.median(np.log(ranked[:, 2 * k - 1] / ranked[:, k - 1])) / 2
    dimension = np.log(2) / max(growth, np.log(2) / points.shape[1])
    # Ratios of squared distances from here on. This is the loosest that any pair could be allowed.
    loosest = max(min((_FALSE_PAIRS / k) ** (1 / dimension), 0.5), always) ** 2
    # Single precision is enough to find the few rows whose nearest neighbour stands out.
    rough = _squared_distances(points.astype(np.float32), np.arange(len(points)))
    reach = rough.min(axis=1, keepdims=True) / np.float32(loosest)
    suspects = np.flatnonzero((rough < reach).sum(axis=1, dtype=np.int32) < k)
    ratios = _squared_distances(points, suspects).clip(min=1e-24)
    ratios /= np.partition(ratios, k - 1, axis=1)[:, [k - 1]]
    p_values = np.ones(len(points))
    p_values[suspects] = (k * ratios.min(axis=1) ** (dimension / 2)).clip(max=1)
    share = np.mean(false_discovery_control(p_values) <= _FALSE_PAIRS)
    bar = max((share * _FALSE_PAIRS / k) ** (2 / dimension), always**2)
    row, other = np.nonzero(ratios < min(bar, loosest))
    return np.array([suspects[row], other])


def _squared_distances(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From some rows to all, and infinite from a row to itself, as one matrix product."""
    squares, ones = np.square(points).sum(axis=1), np.ones(len(points), points.dtype)
    distances = np.c_[-2 * points, squares, ones][rows] @ np.c_[points, ones, squares].T
    distances[np.arange(len(rows)), rows] = np.inf
    return distances


def _leaves(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Halve `rows` along random directions until each part is small enough to search."""
    if len(rows) <= _LEAF:
        return [rows]
    order = rows[np.argsort(points[rows] @ rng.standard_normal(points.shape[1]))]
    return [leaf for half in np.array_split(order, 2) for leaf in _leaves(points, half, rng)]


@dataclass(frozen=True)
class TrainingStimuli:
    """The stimuli that a model was trained on, so that it is not scored on their repeats.

    A model can recognise an image from the response to it, and recall the label or the pixels.
    Its score on new trials of that image says nothing about other images. An estimator calls
    `from_trials` in ``fit`` and `check` in ``predict``, and scores inside
    `refuse_training_stimuli`.

    The fields are plain lists with one entry for each training trial, so ``dataclasses.asdict``
    gives JSON, and ``TrainingStimuli(**saved)`` restores it.

    Parameters
    ----------
    stimuli : list of str
        Stimulus ids. Empty if there is nothing to guard.
    subjects : list of str
        Subjects, or ``""`` where the trials name none.
    fingerprints : list of list of float
        A few means of each trial's values, by which the training trials themselves are known.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog import as_trials
    >>> from skecog.model_selection import TrainingStimuli, refuse_training_stimuli
    >>> X = as_trials(np.random.default_rng(0).normal(size=(6, 4)), stimulus=[0, 1, 2, 0, 1, 2])
    >>> seen = TrainingStimuli.from_trials(X[:3])
    >>> with refuse_training_stimuli():
    ...     seen.check(X[:3])
    ...     seen.check(X[3:])
    Traceback (most recent call last):
    ValueError: 3 of the 3 trials are new trials of stimuli that the model was trained on...
    """

    stimuli: list[str] = field(default_factory=list)
    subjects: list[str] = field(default_factory=list)
    fingerprints: list[list[float]] = field(default_factory=list)

    @classmethod
    def from_trials(cls, trials: Any, classes: ArrayLike | None = None) -> Self:
        """Record the training trials.

        Parameters
        ----------
        trials : array-like, DataArray or Epochs of shape (n_trials, ...)
            The brain signals. Without a ``stimulus`` coordinate nothing is recorded.
        classes : array-like of shape (n_trials,), optional
            A classifier's labels. Where each class is one stimulus, nothing is recorded.

        Returns
        -------
        TrainingStimuli
            The record.
        """
        trials = unwrap(trials)
        if (ids := find_coord("stimulus", trials)) is None:
            return cls()
        if classes is not None and one_stimulus_per_class(classes, ids):
            return cls()
        rows = np.flatnonzero(~pd.isna(ids))
        subjects = _subject_names(trials)[rows].tolist()
        return cls(_names(ids[rows]).tolist(), subjects, _fingerprints(trials, rows).tolist())

    def check(self, trials: Any) -> None:
        """Warn of new trials of training stimuli, or refuse them in `refuse_training_stimuli`.

        The training trials themselves pass, and so does a subject who was not trained on them.

        Parameters
        ----------
        trials : array-like, DataArray or Epochs of shape (n_trials, ...)
            The brain signals.
        """
        trials = unwrap(trials)
        if not self.stimuli or (ids := find_coord("stimulus", trials)) is None:
            return
        trained: dict[str, list[int]] = defaultdict(list)
        for place, stimulus in enumerate(self.stimuli):
            trained[stimulus].append(place)
        names, subjects = _names(ids), _subject_names(trials)
        rows = np.flatnonzero([name in trained for name in names])
        repeats = []
        for row, fingerprint in zip(rows, _fingerprints(trials, rows), strict=True):
            earlier = [
                self.fingerprints[other]
                for other in trained[names[row]]
                if not subjects[row] or self.subjects[other] in ("", subjects[row])
            ]
            if earlier and np.abs(earlier - fingerprint).max(1).min() > 1e-4 * fingerprint.max():
                repeats.append(row)
        if not repeats:
            return
        message = (
            f"{len(repeats)} of the {len(names)} trials are new trials of stimuli that the model "
            f"was trained on, such as {str(names[repeats[0]])!r}, so a score on them does not hold "
            "for other stimuli. Split with cv=StimulusKFold() or stimulus_split. If new trials of "
            'known stimuli are what you want to test, pass trials.drop_vars("stimulus").'
        )
        if _refusing.get():
            raise ValueError(message)
        warn(message)


@contextmanager
def refuse_training_stimuli() -> Iterator[None]:
    """Turn the warning of `TrainingStimuli.check` into a ValueError, in this thread.

    A ``score`` method or a scorer predicts inside this context, which reaches the estimator
    through any pipeline or search around it.

    Yields
    ------
    None
        Nothing.

    Examples
    --------
    >>> from skecog.model_selection import refuse_training_stimuli
    >>> def score(model, X, y):
    ...     with refuse_training_stimuli():
    ...         return (model.predict(X) == y).mean()
    """
    token = _refusing.set(True)
    try:
        yield
    finally:
        _refusing.reset(token)


def _names(ids: np.ndarray) -> np.ndarray:
    """Ids as text. A table with gaps turns 3 into 3.0, which is still the same id."""
    whole = (int(i) if isinstance(i, float) and i.is_integer() else i for i in ids.tolist())
    return np.array([str(i) for i in whole], dtype=str)


def _subject_names(trials: Any) -> np.ndarray:
    subjects = find_coord("subject", trials)
    return np.full(len(trials), "") if subjects is None else _names(subjects)


def _fingerprints(trials: Any, rows: np.ndarray) -> np.ndarray:
    """Three means of each trial's values, which do not depend on the order of its channels."""
    prints = np.empty((len(rows), 3))
    values = trials.data
    if values.ndim > 2:
        values = values[..., :: max(values.shape[-1] // 16, 1)]
    for start in range(0, len(rows), 256):
        block = np.asarray(values[rows[start : start + 256]], dtype=float)
        block = block.reshape(len(block), -1)
        present = np.isfinite(block)
        block, size = np.where(present, block, 0), present.sum(axis=1).clip(min=1)
        mean = block.sum(axis=1) / size
        # The roots of the deviations tell trials apart even if each has been standardised.
        roots = np.sqrt(np.abs(block - mean[:, None])) * present
        spread = (roots**2).sum(axis=1) / size
        prints[start : start + 256] = np.c_[np.abs(mean), spread, (roots.sum(axis=1) / size) ** 2]
    return prints
