"""Ridge regression as an estimator, and what the encoders share: responses, labels and scores."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .._fitting import whole_fit
from ..model_selection import RunKFold, TrainingStimuli, refuse_training_stimuli, repeat_groups
from ..trials import Coords, FittedInput, Trials, find_absent, read_trials, trial_coord
from ._solver import LinearModel, RidgeSolver, Splits

CrossValidation: TypeAlias = (
    str | int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None
)

_FEWEST_STIMULI = 10
_FEATURE_TOLERANCE = 100  # an unusual image can change features far more than it changes signals
_ABSENT = (
    "An encoder needs every channel in every trial: use average_repeats, which skips absent "
    "channels, or leave out those trials or channels."
)


class BaseEncoder(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor whose responses have any trailing shape, and keep their labels."""

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean over targets of R^2.

        New trials of stimuli that the model was trained on are refused, since a model can
        remember the response to an image.

        Parameters
        ----------
        X : array, DataArray or images
            As in `predict`.
        y : array or DataArray of shape (n_samples, ...)
            Responses. Named channels are matched by name.
        sample_weight : array of shape (n_samples,), optional
            Weights of the samples.

        Returns
        -------
        float
            1 is perfect, and 0 is as good as the mean of `y`.
        """
        check_is_fitted(self)
        with refuse_training_stimuli():
            self.training_stimuli_.check(y)
        responses = read_trials(y, name="y", vector=True).unstacked("y")
        if responses.layout.dims and self._responses.layout.dims:
            responses = self._responses.select(responses, type(self).__name__, "y")
        true, predicted = as_table(_complete(responses, "y")), np.asarray(self.predict(X))
        if predicted.size != true.size or len(predicted) != len(true):
            raise ValueError(
                f"X gives predictions of shape {predicted.shape}, but y has "
                f"{responses.values.shape}. Pass the same samples, and the targets of fit."
            )
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        return float(r2_score(true, predicted.reshape(true.shape), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _learn_responses(self, y: ArrayLike | None, n_samples: int) -> Trials:
        """Record the layout and stimuli of `y`, and load it without bad and trigger channels."""
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        responses = read_trials(y, name="y", vector=True).unstacked("y")
        if len(responses) != n_samples:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n_samples} and "
                f"{len(responses)}. After average_repeats, pass images[y.stimulus.values]."
            )
        record = FittedInput.learn(responses, "y")
        if not responses.layout.labelled:  # nothing could tell which columns had been left out
            record = replace(record, excluded={})
        self._responses, self.excluded_ = record, record.excluded
        self.training_stimuli_ = TrainingStimuli.from_trials(y)
        return _complete(
            responses.take_channels(record.used) if record.excluded else responses, "y"
        )

    def _per_target(self, values: np.ndarray) -> np.ndarray:
        """Give the first axis of `values`, which runs over targets, the trailing shape of `y`."""
        return values.reshape(self._responses.layout.shape + values.shape[1:])[()]

    def _per_target_labelled(
        self, values: np.ndarray, dims: list[str], coords: Coords
    ) -> xr.DataArray:
        """The same with the labels of `y`, and `dims` and `coords` for the further axes."""
        layout = self._responses.layout
        own = {name: coord for name, coord in layout.coords.items() if name not in [*dims, *coords]}
        return xr.DataArray(self._per_target(values), own | coords, [*layout.dims, *dims])

    def _label(self, predicted: np.ndarray, coords: Coords) -> Any:
        """Shape and label predictions (sample, target) like `y`, with the trials' `coords`."""
        layout = self._responses.layout
        by_trial = {name: coord for name, coord in coords.items() if coord[0] == ("trial",)}
        return layout.wrap(predicted.reshape(len(predicted), *layout.shape), by_trial)


class LinearEncoder(BaseEncoder):
    """An encoder that is linear in a table of features."""

    cv: CrossValidation
    standardize: bool

    def _solve(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        stimuli: np.ndarray,
        runs: np.ndarray | None,
        cv: str | int | Splits | None,
    ) -> LinearModel:
        """Fit 2-D arrays, and set the subclass's own attributes."""
        raise NotImplementedError

    @whole_fit
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose each target's penalty on held-out stimuli, and fit.

        Parameters
        ----------
        X : array or DataArray of shape (n_samples, n_features)
            Features. Further axes are flattened.
        y : array, DataArray or mne.Epochs of shape (n_samples, ...)
            Responses. Channels that are labelled as bad or as triggers are not predicted.
        groups : array of shape (n_samples,), optional
            Stimulus ids. By default the ``stimulus`` coordinate of `X` or `y`, joined with rows
            that are equal or nearly so.

        Returns
        -------
        self
            The fitted estimator.
        """
        features = read_trials(X).unstacked()
        self._features = FittedInput.learn(features)
        features = _complete(features.take_channels(self._features.used), "X")
        table = as_table(features)
        validate_data(self, X if hasattr(X, "columns") else table, skip_check_array=True)
        responses = self._learn_responses(y, len(features))
        self.excluded_ = self._features.excluded | self.excluded_
        X, y = features.wrap(features.values), responses.wrap(responses.values)

        # Copied responses, as with augmented images, mark repeats. Most data need no such search.
        copied = pd.DataFrame(as_table(responses)[:, :32]).duplicated().any()
        stimuli = repeat_groups(X, y if copied or responses.coords else None, groups=groups)
        told = groups is not None or "stimulus" in features.coords | responses.coords
        if not told and _are_conditions(table, stimuli):
            stimuli = np.arange(len(table))
        runs = trial_coord(X if "run" in features.coords else y, "run")
        cv: Any = self.cv
        if not isinstance(cv, str) and hasattr(cv, "split"):
            cv = list(cv.split(X, y, _groups_for(cv, stimuli, runs, groups)))
        if not self.standardize and table.dtype == np.float32 and _scales_differ(table):
            table = table.astype(float)
        self._model = self._solve(table, as_table(responses), stimuli, runs, cv)
        self.intercept_ = self._per_target(self._model.intercept())
        return self

    @property
    def coef_(self) -> np.ndarray | xr.DataArray:
        """Coefficients in the features' own units, of shape (..., n_features)."""
        check_is_fitted(self)
        coef, features = self._model.coef(), self._features.layout
        if features.labelled and features.dims == ("feature",):
            return self._per_target_labelled(coef, ["feature"], features.coords)
        return self._per_target(coef)

    def predict(self, X: ArrayLike) -> Any:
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
        features = self._read_features(X)
        return self._label(self._model.predict(as_table(features)), features.coords)

    def _read_features(self, X: ArrayLike) -> Trials:
        check_is_fitted(self)
        features, fitted = read_trials(X).unstacked(), self._features
        if len(fitted.given.shape) == 1 and fitted.given.channels is None and not fitted.excluded:
            table = X if hasattr(X, "columns") else as_table(features)
            validate_data(self, table, reset=False, skip_check_array=True)
        name = type(self).__name__
        return _complete(fitted.select(features, name, tolerance=_FEATURE_TOLERANCE), "X")


class RidgeEncoder(LinearEncoder):
    """Ridge regression from features to responses, with a penalty for each target.

    For each target, it minimises ``|y - X w - b|^2 + alpha |w|^2`` exactly. One eigendecomposition
    serves all targets and penalties. The repeats of a stimulus stay together in choosing
    `alpha`. The work is done in the type of `X`: float32 is twice as fast.

    Parameters
    ----------
    alphas : float or array of float, optional
        Penalties to choose from. By default four per decade, reaching well past both ends of the
        features' spectrum.
    cv : {"gcv", "loo"}, int, splitter or list of (train, test), optional
        How the penalty is chosen. By default, generalised cross-validation over stimuli; or up to
        five folds of whole runs where a ``run`` coordinate allows it, or of whole stimuli where
        the features of repeats differ. ``"loo"`` is exact leave-one-stimulus-out, which takes a
        matrix product for each penalty. A number is that many folds of runs or stimuli.
    standardize : bool, default=True
        Whether to scale each feature to unit variance on the training set. One that is active for
        at most ten stimuli, and a tenth of them, is scaled up no more than the median feature: a
        nearly dead ReLU would otherwise swamp the prediction for a new image that drives it.
    device : str, optional
        A torch device for `fit`, such as ``"cuda"``, or ``"auto"``. By default NumPy on the CPU.

    Attributes
    ----------
    alpha_, intercept_ : ndarray
        Each target's penalty and intercept, in the trailing shape of `y`.
    coef_ : ndarray or DataArray
        That shape, then features. It is multiplied out each time that it is read. If `X` has a
        labelled ``feature`` axis, as from ``CNNFeatures(labelled=True)``, so has `coef_`.
    alphas_ : ndarray
        The penalties that were tried, largest first.
    cv_ : "gcv", "loo" or list of (train, test)
        How they were compared.
    excluded_ : dict
        The bad and trigger channels that were left out, each with its reason.
    training_stimuli_ : TrainingStimuli
        The stimuli whose new trials `score` refuses.

    See Also
    --------
    skecog.encoding.RidgeSolver : The solver on plain arrays, with the derivations.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> y = (X @ rng.normal(size=(10, 6))).reshape(200, 2, 3)
    >>> encoder = RidgeEncoder().fit(X[:150], y[:150])
    >>> encoder.coef_.shape, round(encoder.score(X[150:], y[150:]), 3)
    ((2, 3, 10), 1.0)
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: CrossValidation = None,
        standardize: bool = True,
        device: str | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.standardize = standardize
        self.device = device

    def _solve(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        stimuli: np.ndarray,
        runs: np.ndarray | None,
        cv: str | int | Splits | None,
    ) -> LinearModel:
        solver = RidgeSolver(
            X,
            groups=stimuli,
            runs=runs,
            alphas=self.alphas,
            cv=cv,
            standardize=self.standardize,
            device=self.device,
        )
        fit = solver.solve(Y)
        self.cv_, self.alphas_, self.alpha_ = solver.cv, solver.alphas, self._per_target(fit.alpha)
        return fit.model()


def as_table(trials: Trials) -> np.ndarray:
    """The values with one row for each trial."""
    return trials.values.reshape(len(trials), -1)


def _complete(trials: Trials, name: str) -> Trials:
    """Load the values as floats, and refuse NaN."""
    values = trials.read()
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(np.einsum(values, range(values.ndim), [])):  # the sum, in one pass
            find_absent(values, trials.layout, refuse=_ABSENT, name=name)
    return replace(trials, values=values)


def _groups_for(
    splitter: object, stimuli: np.ndarray, runs: np.ndarray | None, given: ArrayLike | None
) -> ArrayLike | None:
    """What to pass as ``groups`` to a splitter."""
    if isinstance(splitter, RunKFold):  # its groups are runs
        return given if runs is None else runs
    if hasattr(splitter, "get_metadata_routing"):  # scikit-learn's warn of groups that they ignore
        return stimuli if splitter.get_metadata_routing().consumes("split", ["groups"]) else None
    return stimuli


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
