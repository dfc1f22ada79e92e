"""The estimator that tells which of some candidate images was seen."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skecog.encoding import RidgeSolver
from skecog.features import CNNFeatures
from skecog.images import Images, read_images
from skecog.metrics import top_k_accuracy
from skecog.model_selection import repeat_groups
from skecog.trials import trial_coord

from ._intake import Signals, check_enough, held_out_units, read_shown, read_signals
from ._precision import fit_precision

_MAX_RANK = 3000  # residuals that enter the covariance, where features outnumber them
_FEW = 32  # response features, whose pattern alone says too little
_AT_ONCE = 256  # candidates whose features are held in memory

Templates = tuple[np.ndarray, np.ndarray]  # the expected responses m, and each m' S^-1 m


class ImageIdentifier(BaseEstimator):
    """Tell which of some candidate images was seen, by inverting an encoding model.

    Ridge regression predicts the responses ``m(c)`` to each candidate from its features. A trial
    ``x`` then gives it the Gaussian log-likelihood ``-(x - m(c))' S^-1 (x - m(c)) / 2``, where S is
    the Ledoit-Wolf covariance of the model's residuals on held-out images.

    There may be many more response features than images, as S is never formed. But S and m are
    then fitted to the same noise, which inflates the length of ``m(c)``. So beyond half as many
    features as images, its gain is left free: the score is ``x' S^-1 m / sqrt(m' S^-1 m)``, with
    both measured from the mean response.

    Parameters
    ----------
    features : transformer, optional
        Maps images to a matrix. By default ``CNNFeatures("vgg16", pool_size=7)``: all layers.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. By default that of `features`.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. Left as it is, that of `features` applies.

    Attributes
    ----------
    features_ : transformer
        The fitted copy of `features`.
    shrinkage_ : float
        The weight, from 0 to 1, of the diagonal in S.
    free_gain_ : bool
        Whether the second score is used.
    n_features_in_ : int
        The number of channels.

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
        features: Any = None,
        *,
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
    ) -> None:
        self.features = features
        self.image_shape = image_shape
        self.value_range = value_range

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the encoding model and the covariance of its errors.

        Parameters
        ----------
        X : array, DataArray or Epochs of shape (trial, channel, ...)
            Responses: single trials or averages, as they will be when identifying.
        y : images
            One for each trial: an array ``(n, H, W[, C])``, or paths or PIL images.
        groups : array of shape (trial,), optional
            Stimulus ids. By default ``X.stimulus``, or else equal images are repeats.

        Returns
        -------
        self
        """
        if self.features is not None and not hasattr(self.features, "fit_transform"):
            raise ValueError(
                f"features={self.features!r} must be a transformer. Pass a network or its name as "
                "CNNFeatures(model, pool_size=7)."
            )
        signals = read_signals(self, X, reset=True)
        images, index = read_shown(y, len(signals), **self._image_form()).distinct()
        check_enough(len(images), len(signals), least=2)
        ids = trial_coord(X, "stimulus") if groups is None else groups
        units = held_out_units(signals, index if ids is None else repeat_groups(index, groups=ids))
        units = units[np.unique(index, return_index=True)[1]]
        self._origin = signals.read(np.arange(1)).ravel()
        means = self._mean_responses(signals, index)
        centre = np.average(means, axis=0, weights=np.bincount(index))
        self._origin, means = self._origin + centre, means - centre
        self.free_gain_ = means.shape[1] > max(len(images) / 2, _FEW)

        features = CNNFeatures(pool_size=7) if self.features is None else self.features
        self.features_ = clone(features)
        matrix = _as_matrix(self.features_.fit_transform(self._for_features(images), means))
        # With nothing else to keep together, the solver looks for images equal within rounding.
        solver = RidgeSolver(matrix, groups=None if len(set(units)) == len(units) else units)
        fit = solver.solve(means)
        self._encoder = fit.model()

        n_rows = len(signals) if means.shape[1] <= _MAX_RANK else min(len(signals), _MAX_RANK)
        rows = np.linspace(0, len(signals) - 1, n_rows).round().astype(int)
        residuals = np.concatenate([self._flat(block) for block in signals.blocks(rows)])
        residuals -= (means - fit.held_out_residuals())[index[rows]]
        self._precision = fit_precision(residuals)
        self.shrinkage_ = self._precision.shrinkage
        self._training_templates = self._with_norms(self._encoder.predict(matrix))
        return self

    def decision_function(self, X: Any, candidates: Any = None) -> np.ndarray:
        """The evidence for each candidate.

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
        check_is_fitted(self)
        signals = read_signals(self, X, reset=False)
        if candidates is None:
            return self._likelihoods(signals, self._training_templates)
        images, index = read_images(candidates, **self._image_form()).distinct()
        return self._likelihoods(signals, self._templates(images))[:, index]

    def predict(self, X: Any, candidates: Any = None) -> np.ndarray:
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

    def score(self, X: Any, y: Any) -> float:
        """Top-1 accuracy among the distinct images of `y`. A tie of two counts half.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Responses, prepared as in `fit`.
        y : images
            The image of each trial.

        Returns
        -------
        float
            Chance is one over the number of distinct images.
        """
        check_is_fitted(self)
        signals = read_signals(self, X, reset=False)
        images, index = read_shown(y, len(signals), **self._image_form()).distinct()
        return top_k_accuracy(self._likelihoods(signals, self._templates(images)), index)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "shrinkage_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _image_form(self) -> dict[str, Any]:
        shape, value_range = self.image_shape, self.value_range
        if isinstance(self.features, CNNFeatures):
            shape = self.features.image_shape if shape is None else shape
            if value_range is not None and tuple(value_range) == (0, 1):
                value_range = self.features.value_range
        return {"image_shape": shape, "value_range": value_range}

    def _for_features(self, images: Images) -> Any:
        return images if isinstance(self.features_, CNNFeatures) else images.as_given()

    def _flat(self, block: np.ndarray) -> np.ndarray:
        # The origin starts as the first trial, so that a flat channel is exactly 0 at any offset.
        return block.reshape(len(block), -1) - self._origin

    def _mean_responses(self, signals: Signals, index: np.ndarray) -> np.ndarray:
        sums = np.zeros((index.max() + 1, len(self._origin)))
        rows = (row for block in signals.blocks() for row in self._flat(block))
        for image, row in zip(index, rows, strict=True):
            sums[image] += row
        return sums / np.bincount(index)[:, None]

    def _templates(self, images: Images) -> Templates:
        starts = range(0, len(images), _AT_ONCE)
        parts = (self._for_features(images.take(slice(i, i + _AT_ONCE))) for i in starts)
        expected = [self._encoder.predict(_as_matrix(self.features_.transform(p))) for p in parts]
        return self._with_norms(np.concatenate(expected))

    def _with_norms(self, expected: np.ndarray) -> Templates:
        expected = expected.astype(float, copy=False)
        return expected, self._precision.norms(expected)

    def _likelihoods(self, signals: Signals, templates: Templates) -> np.ndarray:
        expected, norms = templates

        def scores(seen: np.ndarray) -> np.ndarray:
            weighed = self._precision(seen)
            products = weighed @ expected.T
            if self.free_gain_:
                return products / np.sqrt(np.where(norms > 0, norms, 1))
            return np.minimum(products - (norms + np.vecdot(weighed, seen)[:, None]) / 2, 0)

        return np.concatenate([scores(self._flat(block)) for block in signals.blocks()])


def _as_matrix(features: Any) -> np.ndarray:
    return np.asarray(features).reshape(len(features), -1)
