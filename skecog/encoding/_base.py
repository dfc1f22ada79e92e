"""What the ridge estimators share: reading features and responses, and inner folds."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..model_selection import repeat_groups
from ..trials import Layout, Trials, read_complete, trial_coord
from ._design import column_squares
from ._linear import LinearModel
from ._splits import N_FOLDS, Folds, group_folds, run_folds

_FEWEST_STIMULI = 10
_ABSENT = (
    "Ridge needs every channel in every trial: use average_repeats, which skips absent channels, "
    "or leave out those trials or channels."
)


class BaseEncoder(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A linear map from features to responses of any trailing shape."""

    cv: Any
    standardize: bool

    def _solve(self, X: np.ndarray, Y: np.ndarray, groups: np.ndarray, cv: Any) -> LinearModel:
        """Fit 2-D arrays, and set the subclass's own attributes."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose each target's penalty on held-out stimuli, and fit.

        Parameters
        ----------
        X : array or DataArray of shape (n_samples, n_features)
            Features. Further axes are flattened.
        y : array, DataArray or mne.Epochs of shape (n_samples, ...)
            Responses.
        groups : array of shape (n_samples,), optional
            Stimulus ids. By default the ``stimulus`` coordinate of `X` or `y`, or else rows that
            are equal within rounding count as repeats.

        Returns
        -------
        self
            The fitted estimator.
        """
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        self.__dict__.pop("_model", None)  # a fit that fails leaves no half of an earlier one
        features = self._read_features(X, reset=True)
        responses = read_complete(y, name="y", remedy=_ABSENT, vector=True)
        if len(features) != len(responses):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {len(features)} and "
                f"{len(responses)}. After average_repeats, pass images[y.stimulus.values]."
            )
        X, y = features.wrap(features.values), responses.wrap(responses.values)
        table, stimuli = _table(features), repeat_groups(X, y, groups=groups)
        told = groups is not None or "stimulus" in features.coords | responses.coords
        if not told and _are_conditions(table, stimuli):
            stimuli = np.arange(len(table))
        if not self.standardize and table.dtype == np.float32 and _scales_differ(table):
            table = table.astype(float)
        self._features, self._responses = features.layout, responses.layout
        cv = self._inner_cv(X, y, stimuli, groups)
        self._model = self._solve(table, _table(responses), stimuli, cv)
        self.intercept_ = self._per_target(self._model.intercept())
        return self

    @property
    def coef_(self) -> np.ndarray:
        """Coefficients in the features' own units, of shape (..., n_features)."""
        check_is_fitted(self)
        return self._per_target(self._model.coef())

    def predict(self, X: Any) -> Any:
        """Predict the responses.

        Parameters
        ----------
        X : array or DataArray of shape (n_samples, n_features)
            Features.

        Returns
        -------
        array or DataArray of shape (n_samples, ...)
            With the trailing shape and the labels of `y` in `fit`.
        """
        features = self._read_features(X, reset=False)
        return self._label(self._model.predict(_table(features)), features)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean over targets of R^2.

        Parameters
        ----------
        X : array or DataArray of shape (n_samples, n_features)
            Features.
        y : array or DataArray of shape (n_samples, ...)
            Responses. Named channels are matched by name.
        sample_weight : array of shape (n_samples,), optional
            Weights of the samples.

        Returns
        -------
        float
            1 is perfect, and 0 is as good as the mean of `y`.
        """
        features = self._read_features(X, reset=False)
        predicted = self._model.predict(_table(features))
        responses = read_complete(y, name="y", remedy=_ABSENT, vector=True)
        if predicted.shape[1] > 1:
            responses = responses.aligned(self._responses, type(self).__name__, "y")
        return _mean_r2(_table(responses), predicted, sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _read_features(self, X: Any, reset: bool) -> Trials:
        if not reset:
            check_is_fitted(self)
        features = read_complete(X, remedy=_ABSENT).without_triggers()
        if reset or (len(self._features.shape) == 1 and self._features.channels is None):
            table = X if hasattr(X, "columns") else _table(features)
            validate_data(self, table, reset=reset, skip_check_array=True)
        return features if reset else features.aligned(self._features, type(self).__name__)

    def _per_target(self, values: np.ndarray) -> Any:
        return values.reshape(self._responses.shape + values.shape[1:])[()]

    def _label(self, predicted: np.ndarray, features: Trials) -> Any:
        layout: Layout = self._responses
        coords = {name: c for name, c in features.coords.items() if c[0] == ("trial",)}
        return layout.wrap(predicted.reshape(len(predicted), *layout.shape), coords)

    def _inner_cv(self, X: Any, y: Any, stimuli: np.ndarray, groups: Any) -> str | Folds | None:
        if isinstance(self.cv, str):
            if self.cv != "loo":
                raise ValueError(f'cv={self.cv!r} must be None, "loo", a number or a splitter.')
            return self.cv
        if self.cv is not None and not isinstance(self.cv, numbers.Integral):
            splitter = check_cv(self.cv)
            # Splitters that take groups ask for them in their metadata request.
            takes_groups = splitter.get_metadata_routing().consumes("split", ["groups"])
            folds = splitter.split(X, y, stimuli if takes_groups else groups)
            samples = np.arange(len(stimuli))  # given folds may be masks or lists
            return [(samples[train], samples[test]) for train, test in folds]
        n_folds = N_FOLDS if self.cv is None else int(self.cv)
        runs = next(
            (r for r in (trial_coord(X, "run"), trial_coord(y, "run")) if r is not None), None
        )
        folds = None if runs is None else run_folds(runs, stimuli, n_folds)
        if folds is not None or self.cv is None:
            return folds
        if not 2 <= n_folds <= stimuli.max() + 1:
            raise ValueError(
                f"cv={self.cv!r} must be from 2 to the number of stimuli, {stimuli.max() + 1} "
                f"(n_samples={len(stimuli)})."
            )
        return group_folds(stimuli, n_folds)


def _are_conditions(X: np.ndarray, stimuli: np.ndarray) -> bool:
    """Whether equal rows are a few conditions or one-hot classes, and so not repeated images.

    New trials will have the same rows, and a condition that is left out could not be learned.
    """
    n_distinct = stimuli.max() + 1
    if not X.shape[1] <= n_distinct < len(X):
        return False
    one_hot = (np.count_nonzero(rows, axis=1).max() <= 1 for rows in (X[:1], X))
    return n_distinct < _FEWEST_STIMULI or all(one_hot)


def _scales_differ(X: np.ndarray) -> bool:
    """Whether float32 would lose the narrow columns beside the wide ones."""
    ranges = np.ptp(X, axis=0)
    return bool(ranges.max() > 30 * ranges.min(where=ranges > 0, initial=np.inf))


def _mean_r2(true: np.ndarray, predicted: np.ndarray, sample_weight: Any) -> float:
    """scikit-learn's ``r2_score``, whose checks and copies cost more than predicting."""
    weights = np.ones(len(true)) if sample_weight is None else np.asarray(sample_weight, float)
    if true.shape != predicted.shape or weights.shape != (len(true),):
        raise ValueError(
            f"X gives predictions of shape {predicted.shape}, but y has {true.shape} and the "
            f"weights {weights.shape}. Pass the same samples, and the targets of fit."
        )
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("sample_weight must be finite, none of it negative and not all of it 0.")

    def squares(gaps: np.ndarray) -> np.ndarray:
        if sample_weight is not None:
            gaps *= np.sqrt(weights)[:, None]
        return column_squares(gaps)

    gaps = true - true[0]  # first, so that a constant becomes exactly 0
    gaps -= np.einsum("i,ij->j", (weights / weights.sum()).astype(gaps.dtype), gaps)
    total, missed = squares(gaps), squares(np.subtract(true, predicted, out=gaps))
    with np.errstate(invalid="ignore", divide="ignore"):
        r2 = np.where(total > 0, 1 - missed / total, missed == 0)
    return float(r2.mean()) if len(true) > 1 else np.nan


def _table(trials: Trials) -> np.ndarray:
    return trials.values.reshape(len(trials), -1)
