"""One estimator for each subject."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, has_fit_parameter

from .._fitting import whole_fit
from .._pipelines import best_model, last_step
from ..model_selection import TrainingStimuli, refuse_training_stimuli
from ..trials import (
    Layout,
    check_unit,
    match_channels,
    read_trials,
    stack_subjects,
    subject_rows,
    trial_coord,
    unwrap,
    usual_magnitude,
)
from ._subjects import UNSEEN, Names, Roster, numbered


class Part(NamedTuple):
    """One subject's share of the trials, and what its clone made of them."""

    subject: Any
    rows: Any
    trials: Any
    output: Any


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class PerSubject(MetaEstimatorMixin, BaseEstimator):
    """Fit one clone of an estimator to each subject.

    With a classifier, this is the baseline for a joint decoder.
    With a transformer, it is a step that cleans or re-references each subject on its own and
    stacks them again, so that a pipeline cross-validates what the step learns.

    Each clone gets its subject's trials as they were before `stack_subjects`: without padding,
    and with their channel names. Trials without a ``subject`` coordinate are one subject's.

    Parameters
    ----------
    estimator : estimator
        A classifier, a regressor, a transformer, or a pipeline that ends in one.

    Attributes
    ----------
    estimators_ : dict
        The fitted clone of each subject.
    classes_ : ndarray
        For classifiers, the labels of all subjects together.

    Examples
    --------
    >>> import skecog as se
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = se.stack_subjects({"A": [[0.0], [1.0]], "B": [[1.0, 1.0], [0.0, 0.0]]})
    >>> PerSubject(LogisticRegression()).fit(X, ["face", "tool"] * 2).predict(X)
    array(['face', 'tool', 'face', 'tool'], dtype='<U4')
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    @whole_fit
    def fit(self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fit each subject's clone.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials, usually from `stack_subjects`.
        y : array-like of shape (trial, ...)
            Targets, which a transformer may not need.
        groups : array-like of shape (trial,), optional
            Stimulus ids, for the estimator or those of its steps that take ``groups``.

        Returns
        -------
        PerSubject
            This estimator.
        """
        self._fit("fit", unwrap(X), y, groups)
        return self

    @_inner_has("transform")
    @whole_fit
    def fit_transform(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Any:
        """Fit each subject's clone, and transform its trials.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials, usually from `stack_subjects`.
        y : array-like of shape (trial, ...), optional
            Targets.
        groups : array-like of shape (trial,), optional
            As in `fit`.

        Returns
        -------
        DataArray of shape (trial, channel, ...)
            As from `transform`.
        """
        X = unwrap(X)
        return _stacked(X, self._fit("fit_transform", X, y, groups))

    @_inner_has("transform")
    def transform(self, X: Any) -> Any:
        """Transform each trial with its subject's clone.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials of subjects that `fit` saw.

        Returns
        -------
        DataArray of shape (trial, channel, ...)
            The subjects' results in one stack, in the order of `X`. For one subject that was
            not stacked, whatever the clone returns.
        """
        X = unwrap(X)
        return _stacked(X, self._apply(X, lambda estimator, own: estimator.transform(own)))

    @_inner_has("predict")
    def predict(self, X: Any) -> np.ndarray:
        """Predict each trial with its subject's clone.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials of subjects that `fit` saw.

        Returns
        -------
        ndarray of shape (trial, ...)
            Predictions.
        """
        return self._gather(X, lambda estimator, own: estimator.predict(own))

    @_inner_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, which is 0 for a class that the subject never showed.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials of subjects that `fit` saw.

        Returns
        -------
        ndarray of shape (trial, class)
            Probabilities, in the order of `classes_`.
        """
        return self._gather(
            X, lambda e, own: e.predict_proba(own) @ (e.classes_[:, None] == self.classes_)
        )

    @_inner_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """The clones' scores, which needs every subject to have shown every class.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials of subjects that `fit` saw.

        Returns
        -------
        ndarray of shape (trial,) or (trial, class)
            Scores.
        """
        check_is_fitted(self)
        if any(len(e.classes_) < len(self.classes_) for e in self.estimators_.values()):
            raise ValueError("The subjects showed different classes in fit. Use predict_proba.")
        return self._gather(X, lambda estimator, own: estimator.decision_function(own))

    @_inner_has("predict")
    def score(self, X: Any, y: ArrayLike) -> float:
        """The mean of the subjects' scores, weighted by their trials.

        A subject's score is accuracy or R^2, or the clone's own for skecog's encoders and models of
        images. So differences between the subjects' means never count as explained variance.
        New trials of the stimuli that were trained on are refused.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials of subjects that `fit` saw.
        y : array-like of shape (trial, ...)
            Targets.

        Returns
        -------
        float
            The score.
        """
        check_is_fitted(self)
        if all(hasattr(last_step(e), "training_stimuli_") for e in self.estimators_.values()):
            # Only these know how to read y: its channels by name, and its images in any form.
            check_consistent_length(X := unwrap(X), y := _targets(y))
            parts = self._apply(X, lambda estimator, own: partial(best_model(estimator).score, own))
            scores = [part.output(y[part.rows]) for part in parts]
            return float(np.average(scores, weights=[len(part.trials) for part in parts]))
        with refuse_training_stimuli():
            predicted = self.predict(X)
            self._response_stimuli.check(y)
        if is_classifier(self):
            return accuracy_score(y, predicted)
        check_consistent_length(y, predicted)
        true, predicted = (np.asarray(a).reshape(len(predicted), -1) for a in (y, predicted))
        by_subject = subject_rows(trial_coord(X, "subject"), len(true)).values()
        scores = [r2_score(true[rows], predicted[rows]) for rows in by_subject]
        return float(np.average(scores, weights=list(map(len, by_subject))))

    @property
    def n_features_in_(self) -> int:
        """The most features that any clone takes."""
        return max(estimator.n_features_in_ for estimator in self.estimators_.values())

    def _fit(
        self, method: str, X: Any, y: ArrayLike | None, groups: ArrayLike | None
    ) -> list[Part]:
        if y is None and get_tags(self).target_tags.required:
            raise ValueError("PerSubject requires y to be passed, but the target y is None.")
        y = _targets(y)
        check_consistent_length(X, y, groups)
        keys = [] if groups is None else _group_keys(self.estimator)
        self.estimators_, self.channels_, parts = {}, {}, []
        for subject, rows, own in _subjects(X):
            self.estimators_[subject] = estimator = clone(self.estimator)
            self.channels_[subject] = _channels(own)
            extra = {key: np.asarray(groups)[rows] for key in keys}
            output = getattr(estimator, method)(own, None if y is None else y[rows], **extra)
            parts.append(Part(subject, rows, own, output))
        self._stimuli, self._magnitudes = TrainingStimuli(), {}
        # An encoder's trials are its targets, which its `predict` never sees.
        self._response_stimuli = TrainingStimuli.from_trials(y)
        if is_classifier(self.estimator):
            self.classes_ = np.unique(np.hstack([e.classes_ for e in self.estimators_.values()]))
            # A regressor may be given images, whose repeats and ranges are its own business.
            if isinstance(X, np.ndarray | xr.DataArray) and X.dtype.kind in "fiub" and X.ndim > 1:
                self._stimuli = TrainingStimuli.from_trials(X, y)
                for subject, _, own, _ in parts:
                    self._magnitudes[subject] = usual_magnitude(read_trials(own), slice(None))
        return parts

    def _apply(self, X: Any, apply: Callable[[Any, Any], Any]) -> list[Part]:
        check_is_fitted(self)
        parts = []
        for label, rows, own in _subjects(X):
            subject = self._recognise(label, own)
            if (names := self.channels_[subject]) and (given := _channels(own)) and names != given:
                fitted, found = (Layout(("channel",), (len(n),)).named(n) for n in (names, given))
                own = own.isel(channel=match_channels(fitted, found))
            parts.append(Part(label, rows, own, apply(self.estimators_[subject], own)))
            if subject in self._magnitudes:
                check_unit(read_trials(own), slice(None), self._magnitudes[subject], "PerSubject")
        return parts

    def _gather(self, X: Any, apply: Callable[[Any, Any], Any]) -> np.ndarray:
        X = unwrap(X)
        _, rows, _, outputs = zip(*self._apply(X, apply), strict=True)
        self._stimuli.check(X)
        if len(outputs) == 1:
            return np.asarray(outputs[0])
        return np.concatenate(outputs)[np.argsort(np.concatenate(rows))]

    def _recognise(self, label: Any, own: Any) -> Any:
        """The fitted subject of these trials: by name, or else by their channels."""
        known = list(self.estimators_)
        if label in known:
            return label
        if len(known) == 1 and None in (label, known[0]):
            return known[0]
        if label is None and all(self.channels_.values()):
            roster = Roster(list(map(str, known)), list(self.channels_.values()))
            names = _channels(own) or numbered(np.shape(own)[1])
            if (found := roster.identify(None, names, np.ones(len(names), bool))[0]) != UNSEEN:
                return known[found]
        raise ValueError(
            f"X has subject={label!r}, but fit saw {known}. Name one of these with "
            "as_trials(X, subject=...); for new subjects, use SetDecoder."
        )

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.input_tags = inner.estimator_type, inner.input_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.transformer_tags = inner.transformer_tags
        tags.target_tags.required = inner.target_tags.required or hasattr(self, "predict")
        return tags


def _subjects(X: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each subject's name, rows and unpadded trials."""
    if (subjects := trial_coord(X, "subject")) is None:
        yield None, slice(None), X
        return
    stack = read_trials(X) if "electrode" in X.coords else None
    for name, rows in subject_rows(subjects, len(X)).items():
        if stack is None:  # and perhaps not numbers, but the paths of images
            yield name, rows, X[rows]
            continue
        own = stack.take_trials(rows).unstacked(f"Subject {name!r} of X")
        yield name, rows, own.wrap(own.values)


def _targets(y: ArrayLike | None) -> Any:
    """`y` as an array. An encoder's responses alone keep their labels."""
    return y if y is None or (isinstance(y, xr.DataArray) and y.ndim > 1) else np.asarray(y)


def _channels(X: Any) -> Names:
    named = isinstance(X, xr.DataArray) and "channel" in X.coords
    return tuple(map(str, X["channel"].values)) if named else ()


def _group_keys(estimator: BaseEstimator) -> list[str]:
    """The keywords under which an estimator's ``fit`` takes groups."""
    if isinstance(estimator, Pipeline):
        keys = [f"{name}__{key}" for name, step in estimator.steps for key in _group_keys(step)]
        return ["groups"] if keys and get_config()["enable_metadata_routing"] else keys
    is_search = hasattr(estimator, "cv") and has_fit_parameter(estimator, "params")
    return ["groups"] if has_fit_parameter(estimator, "groups") or is_search else []


def _stacked(X: Any, parts: list[Part]) -> Any:
    """The subjects' transformed trials in one stack, in the order of `X`."""
    if len(parts) == 1 and (parts[0].subject is None or "electrode" not in X.coords):
        return parts[0].output
    both = stack_subjects({subject: _labelled(own, output) for subject, _, own, output in parts})
    order = np.concatenate([part.rows for part in parts])
    return both if (np.diff(order) > 0).all() else both[np.argsort(order)]


def _labelled(own: xr.DataArray, output: Any) -> xr.DataArray:
    """A clone's output with the labels of its trials, which scikit-learn's transformers drop."""
    if isinstance(output, xr.DataArray) and output.dims[1:2] == ("channel",):
        return output
    values = np.asarray(output)
    coords = {name: coord for name, coord in own.coords.items() if set(coord.dims) <= {"trial"}}
    return xr.DataArray(values, coords, ("trial", *Layout.plain(values.shape[1:], "channel").dims))
