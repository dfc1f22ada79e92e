"""What both set decoders record of their training trials, and how they predict from logits."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from .._saving import State
from .._warnings import warn
from ..model_selection import TrainingStimuli, refuse_training_stimuli, repeat_groups
from ..trials import Coords, Layout, Trials, TrialsLike, read_trials, trial_coord
from ._empirical_bayes import log_shares
from ._features import Scaling
from ._gain import Gain
from ._subjects import Reader, Roster

ClassWeight = dict[Any, float] | str | None


class LabelledTrials(NamedTuple):
    """Trials to learn from."""

    reader: Reader
    y: np.ndarray  # places in the classes
    design: xr.DataArray  # each trial's stimulus number, with the subject and run that splits need


@dataclass(frozen=True)
class TrainingRecord:
    """All that a decoder knows of its training trials, apart from the models."""

    classes: np.ndarray
    class_weight: np.ndarray
    log_priors: np.ndarray
    layout: Layout  # of which only the axes after the channels count
    shape: tuple[int, int]  # of a channel, as (freq, time)
    roster: Roster
    scaling: Scaling
    stimuli: TrainingStimuli

    @classmethod
    def learn(
        cls,
        trials: Trials,
        y: ArrayLike,
        groups: ArrayLike | None,
        class_weight: ClassWeight,
        *,
        by_electrode: bool = True,
        gain_correction: str | None,
    ) -> tuple["TrainingRecord", LabelledTrials]:
        """Record the trials. Without `by_electrode`, the roster stays empty."""
        labels = _check_labels(trials, y)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y holds one class, {labels[0]}. Pass trials of at least two.")
        weights = compute_class_weight(class_weight, classes=classes, y=labels)
        if not (weights >= 0).all() or not weights.any():
            raise ValueError(f"class_weight={class_weight!r}. Pass positive weights.")
        if by_electrode:
            reader = Reader.for_fit(trials, Roster())
        else:
            reader = Reader.for_predict(trials, Roster(), np.float32)
        data = LabelledTrials(reader, codes, _design(trials, groups))
        given = trials.layout
        axes = {dim: given.coords[dim] for dim in given.dims[1:] if dim in given.coords}
        record = cls(
            classes,
            weights,
            log_shares(np.bincount(codes)),
            Layout(given.dims, given.shape, axes, labelled=given.labelled),
            reader.shape,
            reader.roster,
            Scaling.learn(reader, codes, gain_correction),
            TrainingStimuli.from_trials(trials.wrap(trials.values), labels),
        )
        return record, data

    def extend(
        self, trials: Trials, y: ArrayLike, groups: ArrayLike | None
    ) -> tuple["TrainingRecord", LabelledTrials]:
        """Add the trials of new subjects."""
        labels, reader = _check_labels(trials, y), Reader.for_fit(trials, Roster())
        if unknown := set(labels.tolist()) - set(self.classes.tolist()):
            raise ValueError(f"y holds {unknown}, which fit did not see. Use only {self.classes}.")
        if set(reader.roster.subjects) & {None, *self.roster.subjects}:
            raise ValueError(
                f"X has the subjects {reader.roster.subjects}, and the decoder knows "
                f"{self.roster.subjects}. Give a new name with as_trials(X, subject=...)."
            )
        reader = Reader.for_fit(trials, self.roster)
        new = asdict(TrainingStimuli.from_trials(trials.wrap(trials.values), labels))
        stimuli = TrainingStimuli(**{k: old + new[k] for k, old in asdict(self.stimuli).items()})
        data = LabelledTrials(
            reader, np.searchsorted(self.classes, labels), _design(trials, groups)
        )
        scaling = self.scaling.extend(reader, data.y)
        return replace(self, roster=reader.roster, scaling=scaling, stimuli=stimuli), data


class BaseSetDecoder(ClassifierMixin, BaseEstimator):
    """Base of the decoders for sets of channels. A subclass sets `_record`, and has `_logits`."""

    _record: TrainingRecord
    n_features_in_: int

    def _logits(self, reader: Reader) -> np.ndarray:
        raise NotImplementedError

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`."""
        return self._record.classes

    @property
    def excluded_(self) -> dict[str | None, list[str]]:
        """Each subject's channels that are not read: bad, not neural, or always absent in fit."""
        roster, excluded = self._record.roster, {}
        for i, subject in enumerate(roster.subjects):
            unused = np.isin(roster.numbers(i), roster.unused)
            excluded[subject] = np.array(roster.electrodes[i])[unused].tolist()
        return excluded

    @property
    def gain_correction_(self) -> str | None:
        """How a change of gain is undone: ``"trial"``, ``"batch"``, or ``None`` for not at all."""
        return self._record.scaling.gain.mode

    def predict_proba(self, X: TrialsLike) -> np.ndarray:
        """Each class's probability.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials with the times of `fit`, and any channels. Without a ``subject`` coordinate,
            the subject is recognised by its channels.

        Returns
        -------
        ndarray of shape (trial, class)
            Probabilities, in the order of `classes_`.
        """
        reader = self._reader(X)
        self._record.stimuli.check(reader.trials.wrap(reader.trials.values))
        with np.errstate(divide="ignore"):
            log_weights = np.log(self._record.class_weight)
        return scipy.special.softmax(self._logits(reader) + log_weights, axis=1)

    def predict(self, X: TrialsLike) -> np.ndarray:
        """The most probable class of each trial.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (trial,)
            Labels.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: TrialsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. New trials of the stimuli that were trained on are refused.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            As in `predict_proba`.
        y : array-like of shape (trial,)
            The true labels.
        sample_weight : array-like of shape (trial,), optional
            How much each trial counts.

        Returns
        -------
        float
            The share of trials that are predicted correctly.
        """
        with refuse_training_stimuli():
            return super().score(X, y, sample_weight)

    def _check_trials(self, X: TrialsLike, *, reset: bool) -> Trials:
        """Read `X`. Unless this is a new fit, its axes must be those of the last one."""
        if not reset:
            check_is_fitted(self)
        trials = read_trials(X)
        layout = trials.layout
        if layout.dims[0] != "channel":
            raise ValueError(f"X has the axes {layout.dims} after trial. Name the first 'channel'.")
        if reset:
            self.n_features_in_ = layout.shape[0]
        else:
            self._record.layout.check_like(layout, type(self).__name__, skip="channel")
        if len(layout.dims) == 1 and not layout.labelled:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return trials

    def _reader(self, X: TrialsLike) -> Reader:
        reader = Reader.for_predict(self._check_trials(X, reset=False), self._record.roster)
        self._record.scaling.check_unit(reader, type(self).__name__)
        return self._record.scaling.gain.correct_batch(reader)

    def _warn_of_new_subjects(self, n_trials: int, outcome: str) -> None:
        warn(
            f"{n_trials} trials are of none of the subjects {self._record.roster.subjects}, and "
            f"{outcome}. Name a known subject with as_trials(X, subject=...), or teach a new one "
            "with adapt(X, y)."
        )

    def _input_state(self) -> State:
        record, roster, scaling = self._record, self._record.roster, self._record.scaling
        return {
            "classes": record.classes,
            "class_weight": record.class_weight,
            "log_priors": record.log_priors,
            "dims": record.layout.dims,
            "sizes": record.layout.shape,
            "axis_labels": {dim: labels for dim, (_, labels) in record.layout.coords.items()},
            "labelled": record.layout.labelled,
            "feature_names": getattr(self, "feature_names_in_", None),
            "channel_shape": record.shape,
            "subjects": roster.subjects,
            "electrodes": roster.electrodes,
            "unused": roster.unused,
            "positions": roster.positions,
            "statistics": scaling.tables,
            "whiteners": scaling.whiteners,
            "magnitudes": scaling.magnitudes,
            "gain_correction": scaling.gain.mode,
            "size_weights": scaling.gain.weights,
            "usual_sizes": scaling.gain.usual,
            "training_stimuli": asdict(record.stimuli),
        }

    def _set_input_state(self, state: State) -> None:
        axes: Coords = {dim: ((dim,), labels) for dim, labels in state["axis_labels"].items()}
        gain = Gain(state["gain_correction"], state["size_weights"], state["usual_sizes"])
        self._record = TrainingRecord(
            state["classes"],
            state["class_weight"],
            state["log_priors"],
            Layout(state["dims"], state["sizes"], axes, labelled=state["labelled"]),
            state["channel_shape"],
            Roster(state["subjects"], state["electrodes"], state["unused"], state["positions"]),
            Scaling(state["statistics"], state["whiteners"], state["magnitudes"], gain),
            TrainingStimuli(**state["training_stimuli"]),
        )
        self.n_features_in_ = state["sizes"][0]
        if state["feature_names"] is not None:
            self.feature_names_in_ = state["feature_names"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def _check_labels(trials: Trials, y: ArrayLike | None) -> np.ndarray:
    if y is None:
        raise ValueError("The decoder requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    check_consistent_length(range(len(trials)), labels)
    check_classification_targets(labels)
    return labels


def _design(trials: Trials, groups: ArrayLike | None) -> xr.DataArray:
    X = trials.wrap(trials.values)
    labels = {name: trial_coord(X, name) for name in ("subject", "run")}
    coords = {name: ("trial", values) for name, values in labels.items() if values is not None}
    return xr.DataArray(repeat_groups(X, groups=groups), coords, "trial")
