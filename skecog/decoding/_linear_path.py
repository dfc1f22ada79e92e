"""One linear model per subject, and how much it and the network count."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ._candidates import N_MODELS, Temporal, ViewReader, fit_candidates
from ._classifiers import Linear, expected_frequencies, stack, weighted_sum
from ._features import Features, Scaling, views_for
from ._roster import Roster, Source
from ._splits import Split

# How firmly weights are held: all subjects' to an even start, each subject's to those of all,
# and the network's to 0.
_SHARED_INERTIA, _SUBJECT_INERTIA, _NETWORK_INERTIA = 3, 30, 10


class Training(NamedTuple):
    """Labelled trials, and how to read and split them."""

    source: Source
    scaling: Scaling
    y: np.ndarray
    splits: list[Split]
    verbose: bool


@dataclass
class SubjectModel:
    """The logits of one subject: ``frequencies + linear + network_weight * network``."""

    frequencies: np.ndarray
    linear: dict[str, Linear]
    network_weight: float


@dataclass
class LinearPath:
    """The subjects' models, by their numbers, and what they have in common."""

    subjects: dict[int, SubjectModel] = field(default_factory=dict)
    temporal: dict[str, Temporal] = field(default_factory=dict)
    weights: np.ndarray | None = None

    def terms(
        self, features: Features, roster: Roster, frequencies: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's logits without the network, and the weight of the network's evidence.

        A subject without a model gets the overall class `frequencies`, and the network in full.
        """
        subjects = features.batch.subject
        logits, weights = np.tile(frequencies, (len(subjects), 1)), np.ones((len(subjects), 1))
        for subject in set(subjects.tolist()) & self.subjects.keys():
            model, rows = self.subjects[subject], subjects == subject
            logits[rows] = model.frequencies + _evidence(model.linear, features, subject, roster)
            weights[rows] = model.network_weight
        return logits, weights

    @classmethod
    def fit(cls, data: Training, network: np.ndarray) -> "LinearPath":
        """Fit all subjects. `network` is its evidence on the first split's valid trials."""
        fitted = _Fit(data, network.shape[1], {})
        shared = fitted.stack(fitted.evidence, fitted.even, _SHARED_INERTIA)
        weights = {
            s: fitted.stack(fitted.evidence, shared, _SUBJECT_INERTIA, s)
            for s in fitted.frequencies
        }
        valid = data.splits[0][1]
        by_trial = np.reshape(
            [weights[s] for s in data.source.subjects[valid]], (-1, len(shared), 1)
        )
        both = np.dstack([fitted.evidence[: len(valid)] @ by_trial, network])
        blend = stack(
            both, fitted.offset[: len(valid)], data.y[valid], np.eye(2)[0], _NETWORK_INERTIA
        )
        subjects = {s: fitted.model(s, blend[0] * w, blend[1]) for s, w in weights.items()}
        return cls(subjects, fitted.temporal, shared)

    def extend(self, data: Training, network: np.ndarray) -> "LinearPath":
        """Add new subjects. `network` is the network's evidence on all their trials."""
        source, scaling = data.source, data.scaling
        fitted = _Fit(data, network.shape[1], self.temporal)
        start = fitted.even if self.weights is None else self.weights
        subjects = dict(self.subjects)
        for subject in fitted.frequencies:
            borrowed = self._of_same_montage(source.roster, subject)
            from_others = np.zeros_like(network)
            for rows in source.split(np.flatnonzero(source.subjects == subject)):
                features = Features(scaling, source.read(rows))
                from_others[rows] = _evidence(borrowed, features, subject, source.roster)
            evidence = np.dstack([fitted.evidence, from_others[fitted.rows], network[fitted.rows]])
            weights = fitted.stack(evidence, np.append(start, [0, 0]), _NETWORK_INERTIA, subject)
            subjects[subject] = model = fitted.model(subject, weights[:-2], weights[-1])
            for view, other in borrowed.items():
                pair = [model.linear[view], other]
                model.linear[view] = weighted_sum(pair, np.array([1, weights[-2]]))
        return LinearPath(subjects, self.temporal, self.weights)

    def _of_same_montage(self, roster: Roster, subject: int) -> dict[str, Linear]:
        """The mean model of the earlier subjects whose electrodes have the same names."""
        names = roster.electrodes[subject]
        alike = [m.linear for s, m in self.subjects.items() if roster.electrodes[s] == names]
        shares = np.ones(len(alike)) / max(len(alike), 1)
        views = alike[0] if alike else ()
        return {view: weighted_sum([models[view] for models in alike], shares) for view in views}


class _Fit:
    """The candidates of all views, with their evidence on the valid trials of all splits."""

    def __init__(self, data: Training, n_classes: int, known: dict[str, Temporal]) -> None:
        source, scaling, y, splits, verbose = data
        views = tqdm(
            views_for(source.shape), "Linear path", unit="view", delay=3, disable=not verbose
        )
        self.views = {
            view: fit_candidates(
                ViewReader(source, scaling, view), y, n_classes, splits, known.get(view)
            )
            for view in views
        }
        self.temporal = {name: view.temporal for name, view in self.views.items()}
        self.frequencies = {
            subject: expected_frequencies(
                np.bincount(y[source.subjects == subject], None, n_classes)
            )
            for subject in np.unique(source.subjects).tolist()
        }
        self.rows = np.concatenate([valid for _, valid in splits])
        self.y, self.subjects = y[self.rows], source.subjects[self.rows]
        self.offset = np.reshape([self.frequencies[s] for s in self.subjects], (-1, n_classes))
        self.evidence = np.dstack([view.held_out for view in self.views.values()])
        self.even = np.full(self.evidence.shape[2], 0.5 / self.evidence.shape[2])

    def stack(
        self, evidence: np.ndarray, start: np.ndarray, inertia: float, subject: int | None = None
    ) -> np.ndarray:
        rows = slice(None) if subject is None else self.subjects == subject
        return stack(evidence[rows], self.offset[rows], self.y[rows], start, inertia)

    def model(self, subject: int, weights: np.ndarray, network_weight: float) -> SubjectModel:
        by_view = zip(self.views.items(), weights.reshape(-1, 2 * N_MODELS), strict=True)
        linear = {name: weighted_sum(view.models[subject], w) for (name, view), w in by_view}
        return SubjectModel(self.frequencies[subject], linear, float(network_weight))


def _evidence(
    models: dict[str, Linear], features: Features, subject: int, roster: Roster
) -> np.ndarray | int:
    used = {view: model for view, model in models.items() if model.coef.any()}
    numbers = roster.numbers(subject)
    return sum(model(features.of_subject(view, subject, numbers)) for view, model in used.items())
