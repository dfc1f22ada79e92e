"""One estimator for each subject."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from .._fitting import whole_fit
from ..trials import Layout, Trials, match_channels, read_trials, trial_coord, unwrap
from ._subjects import UNSEEN, Names, Roster, numbered

Part = tuple[Any, Any, Any, Any]  # a subject, its rows, its trials, and what its clone returned


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class PerSubject(MetaEstimatorMixin, BaseEstimator):
    """Fit one clone of an estimator to each subject.

    With a classifier, this is the baseline for a joint decoder.

    Each clone gets its subject's trials as they were before `stack_subjects`: without padding,
    and with their channel names. Trials without a ``subject`` coordinate are one subject's.

    Parameters
    ----------
    estimator : estimator
        A classifier, a regressor, or a pipeline that ends in one.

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

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @whole_fit
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit each subject's clone.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials, usually from `stack_subjects`.
        y : array-like of shape (trial, ...)
            Targets.

        Returns
        -------
        PerSubject
            This estimator.
        """
        if y is None:
            raise ValueError("PerSubject requires y to be passed, but the target y is None.")
        X, y = unwrap(X), np.asarray(y)
        check_consistent_length(X, y)
        parts = list(_subjects(X))
        self.estimators_ = {s: clone(self.estimator).fit(own, y[rows]) for s, rows, own in parts}
        self.channels_ = {subject: _channels(own) for subject, _, own in parts}
        if is_classifier(self.estimator):
            self.classes_ = np.unique(
                np.concatenate([e.classes_ for e in self.estimators_.values()])
            )
        return self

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

    def score(self, X: Any, y: ArrayLike) -> float:
        """Accuracy over all trials, or R^2 for a regressor.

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
        return (accuracy_score if is_classifier(self) else r2_score)(y, self.predict(X))

    @property
    def n_features_in_(self) -> int:
        """The most features that any clone takes."""
        return max(estimator.n_features_in_ for estimator in self.estimators_.values())

    def _apply(self, X: Any, apply: Callable[[Any, Any], Any]) -> list[Part]:
        check_is_fitted(self)
        parts = []
        for label, rows, own in _subjects(X):
            subject = self._recognise(label, own)
            if (names := self.channels_[subject]) and (given := _channels(own)) and names != given:
                fitted, found = (Layout(("channel",), (len(n),)).named(n) for n in (names, given))
                own = own.isel(channel=match_channels(fitted, found))
            parts.append((label, rows, own, apply(self.estimators_[subject], own)))
        return parts

    def _gather(self, X: Any, apply: Callable[[Any, Any], Any]) -> np.ndarray:
        _, rows, _, outputs = zip(*self._apply(unwrap(X), apply), strict=True)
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
        tags.target_tags.required = True
        return tags


def _subjects(X: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each subject's name, rows and unpadded trials."""
    if (subjects := trial_coord(X, "subject")) is None:
        yield None, slice(None), X
        return
    codes, names = pd.factorize(subjects, use_na_sentinel=False)
    stack = read_trials(X) if "electrode" in X.coords else None
    for code, name in enumerate(names.tolist()):
        rows = np.flatnonzero(codes == code)
        if stack is None:  # and perhaps not numbers, but the paths of images
            yield name, rows, X[rows]
            continue
        coords = {
            k: (dims, v.take(rows, dims.index("trial"))) for k, (dims, v) in stack.coords.items()
        }
        own = Trials(stack.values[rows], stack.layout, coords).unstacked(f"Subject {name!r} of X")
        yield name, rows, own.wrap(own.values)


def _channels(X: Any) -> Names:
    named = isinstance(X, xr.DataArray) and "channel" in X.coords
    return tuple(map(str, X["channel"].values)) if named else ()
