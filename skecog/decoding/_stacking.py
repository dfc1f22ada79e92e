"""Fit several linear classifiers to each view of each subject, and combine them by stacking."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._parallel import thread_map
from .._progress import progress
from ..model_selection import Split
from ._empirical_bayes import (
    Linear,
    cross_entropy,
    discriminant,
    learn_priors,
    log_shares,
    logistic,
    measure,
    minimise,
    share_temporal_noise,
)
from ._features import Scaling, Tables, channel_views
from ._subjects import SHARED, Montage, Reader, Roster, batches, sample, scratch

Temporal = tuple[np.ndarray, np.ndarray]  # covariances over features: of noise, and of both priors
ByView = dict[str, Linear]

_N_CANDIDATES = 3  # logistic regression under either prior, and the discriminant
_SAMPLE_VALUES, _SAMPLE_TRIALS = 2**21, 200
# Prior strengths. The stacking weights of all subjects together are pulled toward equal ones, and
# each subject's toward those of all. A subject who joins later had no say in those.
_SHARED_STRENGTH, _SUBJECT_STRENGTH, _LATER_STRENGTH = 3, 30, 10


@dataclass(frozen=True)
class SubjectModel:
    """One subject's logits are its `log_priors` plus the output of the model of each view."""

    log_priors: np.ndarray
    views: ByView
    alone: ByView  # without what other subjects' trials taught; empty if that is `views`
    patterns: Tables  # by view: (class, electrode, feature)


@dataclass(frozen=True)
class LinearModels:
    """The subjects' models, by their places in the roster, and what they have in common."""

    subjects: dict[int, SubjectModel] = field(default_factory=dict)
    temporal: dict[str, Temporal] = field(default_factory=dict)
    weights: np.ndarray | None = None  # for stacking the candidates of all views


class HeldOut(NamedTuple):
    """The two parts of the logits, (trial, class), of trials that their models had not seen."""

    rows: np.ndarray  # the trials that were held out; the logits of the others are 0
    log_priors: np.ndarray
    logits: np.ndarray


class Task(NamedTuple):
    """Labelled trials, and the folds on which candidates are weighed."""

    reader: Reader
    y: np.ndarray
    n_classes: int
    folds: list[Split]
    stimuli: np.ndarray


def fit_subjects(
    known: LinearModels, task: Task, scaling: Scaling, views: tuple[str, ...], verbose: bool
) -> tuple[LinearModels, HeldOut]:
    """Add a model for each subject of `task` to the `known` ones."""
    reader, y, n_classes, folds, stimuli = task
    features, rows_of = _features(reader, scaling, views), reader.by_subject()
    candidates, temporal, outputs = {}, dict(known.temporal), []
    for view in progress("Linear models", verbose, views, unit="view"):
        shape = scaling.tables[f"{view} mean"].shape[1:]
        fitted = _fit_view(features[view], shape, task, known.temporal.get(view))
        candidates[view], temporal[view], output = fitted
        outputs.append(output)

    # One more candidate is the mean model of earlier subjects, which has seen none of the trials.
    borrowed = {s: _borrow(known, reader.roster, s) for s in rows_of}
    log_priors, from_others = np.zeros((2, len(y), n_classes))
    for subject, rows in rows_of.items():
        log_priors[rows] = expected_log_priors(class_counts(y[rows], stimuli[rows], n_classes))
        from_others[rows] = _apply(borrowed[subject], features, rows, n_classes)
    logits = np.dstack([*outputs, from_others])
    valid = np.sort(np.concatenate([np.arange(0), *(valid for _, valid in folds)]))

    shared, strength = known.weights, _LATER_STRENGTH
    if shared is None:
        equal = np.full(logits.shape[2] - 1, 0.5 / (logits.shape[2] - 1))
        shared = stack(logits[valid, :, :-1], log_priors[valid], y[valid], equal, _SHARED_STRENGTH)
        strength = _SUBJECT_STRENGTH
    # The borrowed model is a whole decoder, so its weight must be free to travel further.
    start, strengths = np.append(shared, 0), [strength] * len(shared) + [1]

    subjects, held_out = dict(known.subjects), np.zeros_like(log_priors)
    for subject, rows in rows_of.items():
        own = np.intersect1d(rows, valid)
        weights = stack(logits[own], log_priors[own], y[own], start, strengths)
        held_out[own] = logits[own] @ weights
        models = {}
        alone, is_alone = {}, not borrowed[subject]
        for view, of_view in zip(views, weights[:-1].reshape(len(views), 2, -1), strict=True):
            parts = candidates[view][subject]
            models[view] = _weighted_sum(parts, of_view.ravel())
            if other := borrowed[subject].get(view):
                models[view] = _weighted_sum([models[view], other], np.array([1, weights[-1]]))
            alone[view] = _weighted_sum(parts[:_N_CANDIDATES], of_view.sum(axis=0))
            is_alone &= parts[0] is parts[_N_CANDIDATES]
        shown = {view: features[view] for view in channel_views(reader.shape) if view in views}
        width = len(reader.roster.electrodes[subject])
        patterns = _patterns(_apply(models, features, rows, n_classes), shown, rows, width)
        alone = {} if is_alone else alone
        subjects[subject] = SubjectModel(log_priors[rows[0]], models, alone, patterns)
    return LinearModels(subjects, temporal, shared), HeldOut(valid, log_priors, held_out)


def predict_logits(
    models: dict[int, ByView], scaling: Scaling, reader: Reader, rows: np.ndarray, n_classes: int
) -> np.ndarray:
    """The output of their subjects' models for the trials `rows`, and 0 for all other trials."""
    logits = np.zeros((len(reader), n_classes))

    def fill(part: np.ndarray) -> None:
        subject = int(reader.subjects[part[0]])
        used = {view: model for view, model in models[subject].items() if model.coef.any()}
        numbers = reader.roster.numbers(subject)
        features = scaling.features(reader, part).of_subject(tuple(used), numbers)
        logits[part] = sum(model(features[view]) for view, model in used.items())

    thread_map(fill, reader.batches(rows))
    return logits


def stack(
    logits: np.ndarray, offset: np.ndarray, y: np.ndarray, start: np.ndarray, strength: ArrayLike
) -> np.ndarray:
    """Non-negative weights for held-out `logits` of shape ``(trial, class, model)``.

    They minimise the cross-entropy of ``offset + logits @ w`` plus ``strength |w - start|^2``.
    """

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = cross_entropy(offset + logits @ weights, y)
        pull = np.multiply(strength, weights - start)
        return loss + pull @ (weights - start), np.tensordot(slope, logits, 2) + 2 * pull

    return minimise(objective, start, lower_bound=0)


def class_counts(y: np.ndarray, stimuli: np.ndarray, n_classes: int) -> np.ndarray:
    """Each class's trials, as if a split had not left some classes one stimulus short."""
    counts, first = np.bincount(y, minlength=n_classes), np.unique(stimuli, return_index=True)[1]
    n_stimuli = np.bincount(y[first], minlength=n_classes)
    if np.ptp(n_stimuli[counts > 0]) != 1 or len(set(zip(stimuli, y, strict=True))) > len(first):
        return counts
    return counts / n_stimuli.clip(1) * n_stimuli[counts > 0].mean()


def expected_log_priors(counts: np.ndarray) -> np.ndarray:
    """The log of each class's share in new trials: an imbalance counts only beyond chance.

    Otherwise a class that a split left short in training, and so in surplus in testing, would
    be predicted least, and a decoder without signal would score below chance.
    """
    shown = counts > 0
    even = shown * counts.sum() / shown.sum()
    chi_squared, by_chance = np.square(counts - even).sum() / even.max(), shown.sum() - 1
    real = 1 - by_chance / chi_squared if chi_squared > by_chance else 0
    return log_shares(even + real * (counts - even))


def _features(reader: Reader, scaling: Scaling, views: tuple[str, ...]) -> Tables:
    """Every trial's views, (trial, electrode, feature), padded to the widest subject."""
    width = max(len(reader.roster.electrodes[subject]) for subject in reader.by_subject())
    ends = np.cumsum([scaling.tables[f"{view} mean"][0].size for view in views])
    joined = scratch((len(reader), width, int(ends[-1])))
    features = dict(zip(views, np.split(joined, ends[:-1], axis=2), strict=True))

    def fill(rows: np.ndarray) -> None:
        numbers = reader.roster.numbers(reader.subjects[rows[0]])
        for view, values in scaling.features(reader, rows).of_subject(views, numbers).items():
            features[view][rows, : len(numbers)] = values

    thread_map(fill, reader.batches())
    return features


def _read(features: np.ndarray, rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    return (features[part, :width] for part in batches(rows, (width, features.shape[2])))


def _apply(models: ByView, features: Tables, rows: np.ndarray, n_classes: int) -> np.ndarray:
    logits = np.zeros((len(rows), n_classes))
    for view, model in models.items():
        logits += np.concatenate(list(map(model, _read(features[view], rows, model.coef.shape[1]))))
    return logits


def _fit_view(
    features: np.ndarray, shape: tuple[int, ...], task: Task, known: Temporal | None
) -> tuple[dict[int, list[Linear]], Temporal, np.ndarray]:
    """Each subject's candidates fitted on all trials, and their held-out (trial, class, model).

    A subject's candidates are its own, and then those of all subjects with the same electrodes.
    """
    reader, y, n_classes, folds, _ = task
    names = {subject: reader.roster.electrodes[subject] for subject in reader.by_subject()}
    alike = {s: tuple(t for t in names if names[t] == names[s]) for s in names}
    groups = list(dict.fromkeys([*((s,) for s in names), *alike.values()]))
    held_out = np.zeros((len(y), n_classes, 2 * _N_CANDIDATES))

    def fit(fold: Split) -> tuple[dict[int, list[Linear]], Temporal]:
        train, valid = fold
        parts = [(train[np.isin(reader.subjects[train], g)], len(names[g[0]])) for g in groups]
        fitted, temporal = _fit_groups(features, shape, y, n_classes, parts, known)
        by_group = dict(zip(groups, fitted, strict=True))
        models = {s: by_group[s,] + by_group[alike[s]] for s in names}
        for subject, rows in reader.by_subject(valid).items():
            parts_read = _read(features, rows, len(names[subject]))
            held_out[rows] = np.vstack(
                [np.dstack([m(x) for m in models[subject]]) for x in parts_read]
            )
        return models, temporal

    return *thread_map(fit, [(np.arange(len(y)), np.arange(0)), *folds])[0], held_out


def _fit_groups(
    features: np.ndarray,
    shape: tuple[int, ...],
    y: np.ndarray,
    n_classes: int,
    groups: list[tuple[np.ndarray, int]],
    known: Temporal | None,
) -> tuple[list[list[Linear]], Temporal]:
    """The candidates of each group of (rows, width). With under two classes, they are zero."""
    size = features.shape[2]
    zeros = [Linear(np.zeros((n_classes, width, size)), np.zeros(n_classes)) for _, width in groups]
    models = [[zero] * _N_CANDIDATES for zero in zeros]
    usable = {i: group for i, group in enumerate(groups) if len(np.unique(y[group[0]])) > 1}
    if not usable:
        return models, known or (np.eye(size), np.stack([np.eye(size)] * 2))
    moments = []
    for rows, width in usable.values():
        sums = np.zeros((n_classes, width, size))
        for part in batches(rows, (width, size)):
            one_hot = np.eye(n_classes, dtype=np.float32)[:, y[part]]
            sums += np.tensordot(one_hot, features[part, :width], 1)
        few = sample(rows, max(_SAMPLE_VALUES // (width * size), _SAMPLE_TRIALS))
        counts = np.bincount(y[rows], minlength=n_classes)
        moments.append(measure(sums, counts, features[few, :width], y[few]))
    known_noise, known_signal = known or (None, None)
    noise = share_temporal_noise(moments, shape, known_noise)
    smooth, free, signal = learn_priors(moments, shape, known_signal)
    for (i, (rows, width)), *priors in zip(usable.items(), smooth, free, strict=True):
        models[i] = [logistic(p, _read(features, rows, width), y[rows], width) for p in priors]
        models[i].append(discriminant(priors[1], width))
    return models, (noise, signal)


def _weighted_sum(models: list[Linear], weights: np.ndarray) -> Linear:
    coef = np.tensordot(weights, [model.coef for model in models], 1)
    return Linear(coef.astype(np.float32), weights @ [model.intercept for model in models])


def _borrow(known: LinearModels, roster: Roster, subject: int) -> ByView:
    """The mean model of the earlier subjects, on those of this one's electrodes that match."""
    positions = roster.positions[roster.numbers(subject) - 1]
    montage, alike = Montage(None, roster.electrodes[subject], positions), []
    for donor, model in known.subjects.items():
        numbers = roster.counterparts(donor, montage, "auto")
        if (matched := numbers != SHARED).any():
            columns = np.where(matched, numbers - roster.numbers(donor)[0], 0)
            moved = {v: m.coef[:, columns] * matched[:, None] for v, m in model.views.items()}
            alike.append({v: Linear(moved[v], m.intercept) for v, m in model.views.items()})
    shares = np.ones(len(alike)) / max(len(alike), 1)
    views = alike[0] if alike else ()
    return {view: _weighted_sum([models[view] for models in alike], shares) for view in views}


def _patterns(logits: np.ndarray, features: Tables, rows: np.ndarray, width: int) -> Tables:
    """The covariance of each feature with each class's standardised logit."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=0)
    weights = centred / np.maximum(centred.std(axis=0), 1e-12) / len(rows)
    patterns = {}
    for view, values in features.items():
        parts = batches(np.arange(len(rows)), values.shape[1:])
        total = sum(np.tensordot(weights[part].T, values[rows[part], :width], 1) for part in parts)
        patterns[view] = np.asarray(total, np.float32)
    return patterns
