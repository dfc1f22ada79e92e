"""The estimator that tells which of some candidate images was seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import gen_batches

from .._arrays import group_sums
from .._fitting import whole_fit
from .._parameters import within
from .._pipelines import best_model
from ..encoding import BandedRidgeEncoder, ReceptiveFieldEncoder, RidgeEncoder, RidgeSolver
from ..features import ImageFeatures
from ..images import Images, ImagesLike, ValueRange, read_images
from ..metrics import top_k_accuracy
from ..model_selection import inner_folds, refuse_training_stimuli
from ..trials import Coords, Layout, TrialsLike, trial_coord
from ._base import ImageModel, Shown, Signals
from ._likelihood import Likelihood

_MAX_RANK = 3000  # the most residuals that enter the covariance, where features outnumber them
_AT_ONCE = 256  # candidates whose features are held in memory


class ImageIdentifier(ImageModel):
    """Tell which of some candidate images was seen, by inverting an encoding model.

    An encoder predicts the responses to each candidate. The candidate whose prediction best
    explains a trial, given the encoder's errors on held-out images, is the answer.

    Parameters
    ----------
    features : transformer, optional
        Maps images to a matrix, from which ridge regression then predicts the responses.
    encoder : regressor, optional
        Any model from images to responses, in place of `features`. By default
        `ReceptiveFieldEncoder`. One without a ``held_out_predictions_`` attribute is fitted five
        more times, to find its errors on held-out images.
    gain_sd : float, default=0.3
        How far a trial's overall gain may stray from 1; see the Notes. With 0 it is fixed.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. By default the encoder's own.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. Left as it is, the encoder's own applies.

    Attributes
    ----------
    encoder_ : estimator
        The fitted encoding model.
    features_ : transformer
        The fitted copy of `features`, if they were given.
    shrinkage_ : float
        The weight, from 0 to 1, of the diagonal in S.
    excluded_ : dict
        Why each channel that is not read was left out.
    n_features_in_ : int
        The number of channels.

    Notes
    -----
    Let ``x`` be a trial and ``m`` a candidate's predicted response, both less the mean response.
    The model is ``x = g m + noise``, after Kay and colleagues [1]_. The noise is Gaussian, and its
    covariance ``S`` is the Ledoit-Wolf estimate [2]_ from the encoder's held-out residuals. The
    score is the log-likelihood at the best gain ``g``, under a Gaussian prior on that gain::

        max over g of  -(x - g m)' S^-1 (x - g m) / 2 - (g - 1)^2 / (2 gain_sd^2)

    With a few features the prior holds ``g`` near 1, and the score is the Mahalanobis distance.
    With thousands, only the pattern of ``m`` counts. That matters because ``S`` and ``m`` are then
    fitted to the same noise, which inflates the length of ``m``. A negative gain is no match.

    References
    ----------
    .. [1] Kay, Naselaris, Prenger and Gallant (2008). Identifying natural images from human brain
       activity. Nature 452, 352-355.
    .. [2] Ledoit and Wolf (2004). A well-conditioned estimator for large-dimensional covariance
       matrices. Journal of Multivariate Analysis 88, 365-411.

    Examples
    --------
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> rng = np.random.default_rng(0)
    >>> images = rng.uniform(size=(80, 5, 5))
    >>> units = images.reshape(80, 25) @ rng.normal(size=(25, 30)) + rng.normal(0, 0.1, (80, 30))
    >>> pixels = FunctionTransformer(lambda images: images.reshape(len(images), -1))
    >>> identifier = ImageIdentifier(pixels).fit(units[:70], images[:70])
    >>> identifier.predict(units[[73, 71]], candidates=images[70:])
    array([3, 1])
    """

    def __init__(
        self,
        features: BaseEstimator | None = None,
        *,
        encoder: BaseEstimator | None = None,
        gain_sd: float = 0.3,
        image_shape: Sequence[int] | None = None,
        value_range: ValueRange = (0, 1),
    ) -> None:
        self.features = features
        self.encoder = encoder
        self.gain_sd = gain_sd
        self.image_shape = image_shape
        self.value_range = value_range

    @whole_fit
    def fit(self, X: TrialsLike, y: ImagesLike, groups: ArrayLike | None = None) -> Self:
        """Fit the encoding model and the covariance of its errors.

        Parameters
        ----------
        X : array, DataArray or Epochs of shape (trial, channel, ...)
            Responses: single trials or averages, as they will be when identifying.
        y : images
            One for each trial: an array ``(n, H, W[, C])``, or paths or PIL images.
        groups : array of shape (trial,), optional
            Stimulus ids. By default ``X.stimulus``, and copies of an image are repeats.

        Returns
        -------
        self
        """
        if self.features is not None and not hasattr(self.features, "fit_transform"):
            raise ValueError(
                f"features={self.features!r} must be a transformer. Pass a network or its name as "
                "CNNFeatures(model, pool_size=7)."
            )
        if self.encoder is not None and self.features is not None:
            raise ValueError("features and encoder are both given. Pass only one of them.")
        if self.encoder is not None and not hasattr(self.encoder, "predict"):
            raise ValueError(
                f"encoder={self.encoder!r} must be a regressor from images to responses, such as "
                "ReceptiveFieldEncoder(). Pass a transformer as features."
            )
        gain_sd = within("gain_sd", self.gain_sd, 0, ends="[)")
        signals, _, shown = self._read_training(X, y, groups)
        means, varies = _mean_responses(signals, shown.index)
        held_out = self._fit_encoder(shown.images, means, _image_labels(shown))

        n_rows = len(signals) if means.shape[1] <= _MAX_RANK else min(len(signals), _MAX_RANK)
        rows = np.linspace(0, len(signals) - 1, n_rows).round().astype(int)
        residuals = signals.read(rows).reshape(n_rows, -1)
        residuals -= held_out[shown.index[rows]]
        residuals *= varies  # or rounding errors would pass for a flat channel's noise
        mean = np.average(means, axis=0, weights=np.bincount(shown.index))
        self._likelihood = Likelihood.fit(mean, residuals, gain_sd)
        self.shrinkage_ = self._likelihood.shrinkage
        self._training_expected = self._expect(shown.images)
        self._held_out_expected = self._likelihood.whiten(held_out)
        return self

    def decision_function(self, X: TrialsLike, candidates: Any = None) -> np.ndarray:
        """The log-likelihood of each candidate, up to a constant.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Responses, prepared as in `fit`.
        candidates : images, optional
            By default the distinct training images, in order of first appearance.

        Returns
        -------
        ndarray of shape (trial, n_candidates)
            Larger is likelier.
        """
        signals = self._read_signals(X)
        if candidates is None:
            return self._log_likelihood(signals, self._training_expected)
        images, index = read_images(candidates, **self._image_form).distinct()
        return self._log_likelihood(signals, self._expect(images))[:, index]

    def predict(self, X: TrialsLike, candidates: Any = None) -> np.ndarray:
        """The likeliest candidate.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Responses, prepared as in `fit`.
        candidates : images, optional
            As in `decision_function`.

        Returns
        -------
        ndarray of int, of shape (trial,)
            Positions among the candidates.
        """
        return self.decision_function(X, candidates).argmax(axis=1)

    def score(self, X: TrialsLike, y: ImagesLike, sample_weight: ArrayLike | None = None) -> float:
        """Top-1 accuracy among the distinct images of `y`. A tie of two counts half.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Responses, prepared as in `fit`. New trials of the training stimuli are refused.
        y : images
            The image of each trial.
        sample_weight : array of shape (trial,), optional
            The weight of each trial.

        Returns
        -------
        float
            Chance is one over the number of distinct images.
        """
        with refuse_training_stimuli():
            signals = self._read_signals(X)
        images, index = self._read_shown(X, y, len(signals)).distinct()
        scores = self._log_likelihood(signals, self._expect(images))
        return top_k_accuracy(scores, index, sample_weight=sample_weight)

    def _fit_encoder(self, images: Images, means: np.ndarray, labels: xr.DataArray) -> np.ndarray:
        """Fit ``encoder_``, and return its prediction for each image from a fit without it."""
        if self.features is not None:
            self.features_ = clone(self.features)
            matrix = self.features_.fit_transform(_for_encoder(self.features_, images), means)
            ridge = _Ridge().fit(matrix, means, labels)
            self.encoder_ = make_pipeline(self.features_, ridge)
            return ridge.held_out_predictions_

        encoder = ReceptiveFieldEncoder() if self.encoder is None else self.encoder
        targets = _targets_for(encoder, means, self._input.layout, labels)

        self.encoder_ = clone(encoder).fit(_for_encoder(encoder, images), targets)
        best = best_model(self.encoder_)
        if hasattr(best, "held_out_predictions_"):
            return _as_matrix(best.held_out_predictions_)
        held_out = np.empty_like(means)
        for train, test in inner_folds(labels, groups=labels.stimulus.values, complete=True):
            fitted = clone(best).fit(_for_encoder(best, images.take(train)), targets[train])
            held_out[test] = _as_matrix(fitted.predict(_for_encoder(best, images.take(test))))
        return held_out

    def _expect(self, images: Images) -> np.ndarray:
        """The whitened responses that the encoder expects for `images`."""
        expected = np.empty((len(images), len(self._likelihood.mean)))
        for rows in gen_batches(len(images), _AT_ONCE):
            predicted = self.encoder_.predict(_for_encoder(self.encoder_, images.take(rows)))
            expected[rows] = self._likelihood.whiten(_as_matrix(predicted))
        return expected

    def _log_likelihood(self, signals: Signals, expected: np.ndarray) -> np.ndarray:
        seen = (self._likelihood.whiten(_as_matrix(block)) for block in signals.blocks())
        return np.concatenate([self._likelihood.of_all(block, expected) for block in seen])


class _Ridge(RegressorMixin, BaseEstimator):
    """Ridge regression that keeps its held-out predictions, which `RidgeEncoder` does not."""

    def fit(self, X: ArrayLike, y: np.ndarray, labels: xr.DataArray) -> Self:
        stimuli, runs = labels.stimulus.values, trial_coord(labels, "run")
        fit = RidgeSolver(_as_matrix(X), groups=stimuli, runs=runs).solve(y)
        self._model, self.intercept_ = fit.model(), fit.intercept()
        self.held_out_predictions_ = y - fit.held_out_residuals()
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._model.predict(_as_matrix(X))

    @property
    def coef_(self) -> np.ndarray:
        return self._model.coef()


def _mean_responses(signals: Signals, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean response (image, feature) to each image, and which features ever vary."""
    first = signals.read(np.arange(1)).ravel()
    sums, varies, done = np.zeros((index.max() + 1, len(first))), np.zeros(len(first), bool), 0
    for block in map(_as_matrix, signals.blocks()):
        images, groups = np.unique(index[done : done + len(block)], return_inverse=True)
        sums[images] += group_sums(block, groups)
        varies |= (block != first).any(axis=0)
        done += len(block)
    return sums / np.bincount(index)[:, None], varies


def _image_labels(shown: Shown) -> xr.DataArray:
    """The trials' labels for each distinct image. It has a run only if every image has just one."""
    labels = shown.labels[np.unique(shown.index, return_index=True)[1]]
    if "run" in labels.coords and (labels.run.values[shown.index] != shown.labels.run.values).any():
        return labels.drop_vars("run")
    return labels


def _targets_for(
    encoder: BaseEstimator, means: np.ndarray, layout: Layout, labels: xr.DataArray
) -> np.ndarray | xr.DataArray:
    """The responses with their axes and labels for skecog's encoders, and as a table for others."""
    own = ReceptiveFieldEncoder, RidgeEncoder, BandedRidgeEncoder
    if not any(isinstance(part, own) for part in (encoder, *encoder.get_params().values())):
        return means
    # As numbers, the ids could be taken for the names of the images' files.
    labels = labels.assign_coords(stimulus=("trial", [f"#{i}" for i in labels.stimulus.values]))
    coords: Coords = {name: (("trial",), labels[name].values) for name in map(str, labels.coords)}
    # Triggers are gone already, and none must be looked for in the averages.
    layout = replace(layout, labelled=True, attrs={"triggers": "declared"})
    return layout.wrap(means.reshape(len(means), *layout.shape), coords)


def _for_encoder(encoder: BaseEstimator, images: Images) -> Any:
    """`images` as they are for skecog's own estimators, and as the user gave them for others."""
    first = encoder[0] if isinstance(encoder, Pipeline) else encoder
    return images if isinstance(first, ImageFeatures | ReceptiveFieldEncoder) else images.as_given()


def _as_matrix(values: Any) -> np.ndarray:
    return np.asarray(values).reshape(len(values), -1)
