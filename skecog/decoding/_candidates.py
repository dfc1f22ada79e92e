"""Fit every candidate linear model of one view, on each inner split and on all trials."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._parallel import thread_map
from ._classifiers import Linear, discriminant, logistic
from ._covariance import measure, share_temporal_noise
from ._features import Features, Scaling
from ._prior import learn_priors
from ._roster import Source
from ._splits import Split

N_MODELS = 3  # for each group: logistic under either prior, and the discriminant

_CACHE_VALUES, _SAMPLE_VALUES, _SAMPLE_TRIALS = 2**25, 2**21, 200

Temporal = tuple[np.ndarray, np.ndarray]  # covariances: of the noise, and of both priors


class Candidates(NamedTuple):
    """Each subject's models: its own, and then those shared with subjects of the same montage."""

    models: dict[int, list[Linear]]  # fitted on all trials
    held_out: np.ndarray  # (valid trial of each split in turn, class, model)
    temporal: Temporal


class ViewReader:
    """One view's features as ``(trial, channel, feature)``. The first 128 MB are kept."""

    def __init__(self, source: Source, scaling: Scaling, view: str) -> None:
        self.source, self.scaling, self.view = source, scaling, view
        self.shape = self._compute(np.arange(1)).shape[2:]
        self.size = self.shape[0] * self.shape[1]
        self._cache: dict[int, np.ndarray] = {}
        n_kept = _CACHE_VALUES // (source.trials.layout.shape[0] * self.size)
        batches = list(self._batches(np.arange(len(source))[:n_kept]))
        for rows, features in zip(batches, thread_map(self._read, batches), strict=True):
            self._cache.update(zip(rows.tolist(), features, strict=True))

    def __call__(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of the trials `rows`, in that order."""
        return map(self._read, self._batches(rows))

    def _batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        changes = np.flatnonzero(np.diff(self.source.subjects[rows])) + 1
        for of_one_subject in np.split(rows, changes):
            yield from self.source.split(of_one_subject)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        if rows.max() in self._cache:
            return np.array([self._cache[row] for row in rows.tolist()])
        return self._compute(rows).reshape(len(rows), -1, self.size)

    def _compute(self, rows: np.ndarray) -> np.ndarray:
        subject = self.source.subjects[rows[0]]
        features = Features(self.scaling, self.source.read(rows))
        return features.of_subject(self.view, subject, self.source.roster.numbers(subject))


def fit_candidates(
    read: ViewReader, y: np.ndarray, n_classes: int, splits: list[Split], known: Temporal | None
) -> Candidates:
    """Fit the models of every subject in the data. `known` is what earlier subjects taught."""
    subjects, electrodes = read.source.subjects, read.source.roster.electrodes
    listed = np.unique(subjects).tolist()
    alike = {s: tuple(t for t in listed if electrodes[t] == electrodes[s]) for s in listed}
    groups = list(dict.fromkeys([*((s,) for s in listed), *alike.values()]))

    def fit(train: np.ndarray) -> tuple[dict[int, list[Linear]], Temporal]:
        rows = [np.concatenate([train[subjects[train] == s] for s in group]) for group in groups]
        widths = [len(electrodes[group[0]]) for group in groups]
        models, temporal = _fit_groups(read, y, n_classes, rows, widths, known)
        by_group = dict(zip(groups, models, strict=True))
        return {s: by_group[s,] + by_group[alike[s]] for s in listed}, temporal

    def hold_out(split: Split) -> Candidates:
        (models, temporal), valid = fit(split[0]), split[1]
        evidence = np.zeros((len(valid), n_classes, 2 * N_MODELS))
        for subject in np.unique(subjects[valid]):
            own = subjects[valid] == subject
            evidence[own] = np.concatenate(
                [np.stack([m(x) for m in models[subject]], axis=-1) for x in read(valid[own])]
            )
        return Candidates(models, evidence, temporal)

    everything = np.arange(len(y)), np.arange(0)
    final, *inner = thread_map(hold_out, [everything, *splits])
    return final._replace(held_out=np.concatenate([fold.held_out for fold in inner]))


def _fit_groups(
    read: ViewReader,
    y: np.ndarray,
    n_classes: int,
    groups: list[np.ndarray],
    widths: list[int],
    known: Temporal | None,
) -> tuple[list[list[Linear]], Temporal]:
    """The models of each group of rows. A group with under two classes gives no evidence."""
    models = [
        [Linear(np.zeros((n_classes, width, read.size)), np.zeros(n_classes))] * N_MODELS
        for width in widths
    ]
    usable = [i for i, rows in enumerate(groups) if len(np.unique(y[rows])) > 1]
    if not usable:
        return models, known or (np.eye(read.size), np.stack([np.eye(read.size)] * 2))
    moments = []
    for i in usable:
        rows, sums, start = groups[i], np.zeros((n_classes, widths[i], read.size)), 0
        for features in read(rows):
            labels = y[rows[start : start + len(features)]]
            sums += np.tensordot(np.float32(np.arange(n_classes)[:, None] == labels), features, 1)
            start += len(features)
        size = max(_SAMPLE_VALUES // (widths[i] * read.size), _SAMPLE_TRIALS)
        sample = rows[read.source.sample(np.arange(len(rows)), size)]
        counts = np.bincount(y[rows], minlength=n_classes)
        moments.append(measure(sums, counts, np.concatenate(list(read(sample))), y[sample]))
    known_noise, known_signal = known or (None, None)
    noise = share_temporal_noise(moments, read.shape, known_noise)
    smooth, free, signal = learn_priors(moments, read.shape, known_signal)
    for i, *priors in zip(usable, smooth, free, strict=True):
        models[i] = [logistic(p, read(groups[i]), y[groups[i]], widths[i]) for p in priors]
        models[i].append(discriminant(priors[1], widths[i]))
    return models, (noise, signal)
