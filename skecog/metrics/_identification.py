"""Whether a reconstruction is more like its own image than like the others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import gen_batches

from .._arrays import unit_vectors
from .._parameters import whole_number
from ..images import Images, ImagesLike, ValueRange
from ._image_pairs import ImageShape, read_pairs

_TIE = 1e-12  # scores within this share of a row's largest are equal but for rounding
_ROWS_AT_ONCE = 256  # so that memory does not grow with the square of the images


def pairwise_identification(
    y_true: ImagesLike,
    y_pred: ImagesLike,
    *,
    features: BaseEstimator | None = None,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> float:
    """How often a reconstruction correlates more with its own image than with one other.

    The others are the distinct images of `y_true`, so a repeat is no rival. Ties count half.

    Parameters
    ----------
    y_true : images
        The images shown. They are resized to the reconstructions' size.
    y_pred : images
        One reconstruction of each. Floats that overshoot `value_range` are clipped.
    features : transformer, optional
        Compare in these features, such as ``CNNFeatures("vgg16", "conv5_3")``, instead of pixels.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    float
        Chance is 0.5.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(6, 8, 8))
    >>> pairwise_identification(images, images), pairwise_identification(images, images[[0] * 6])
    (1.0, 0.5)
    """
    shown, made = read_pairs(y_true, y_pred, image_shape, value_range)
    return _rank_images(shown, made, features).pairwise()


def top_k_retrieval(
    y_true: ImagesLike,
    y_pred: ImagesLike,
    k: int = 1,
    *,
    features: BaseEstimator | None = None,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> float:
    """How often a reconstruction's own image is among the `k` that correlate best with it.

    Parameters
    ----------
    y_true : images
        The images shown. They are resized to the reconstructions' size.
    y_pred : images
        One reconstruction of each. Floats that overshoot `value_range` are clipped.
    k : int, default=1
        The length of the shortlist, drawn from the distinct images of `y_true`.
    features : transformer, optional
        Compare in these features, such as ``CNNFeatures("vgg16", "conv5_3")``, instead of pixels.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    float
        Chance is `k` over the number of distinct images.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(4, 8, 8))
    >>> top_k_retrieval(images, images[[0, 1, 3, 2]])
    0.5
    """
    whole_number("k", k)
    shown, made = read_pairs(y_true, y_pred, image_shape, value_range)
    return _rank_images(shown, made, features).top(k)


def top_k_accuracy(
    scores: ArrayLike, truth: ArrayLike, k: int = 1, *, sample_weight: ArrayLike | None = None
) -> float:
    """How often the true candidate is among the `k` best, with ties shared out evenly.

    Parameters
    ----------
    scores : array of shape (n, n_candidates)
        Larger is better, as from `ImageIdentifier.decision_function`.
    truth : array of int, of shape (n,)
        The position of each row's true candidate.
    k : int, default=1
        The length of the shortlist.
    sample_weight : array of shape (n,), optional
        The weight of each row.

    Returns
    -------
    float
        The accuracy to expect if ties were broken at random.

    Examples
    --------
    >>> top_k_accuracy([[3, 1, 2], [5, 5, 0]], [0, 1])
    0.75
    """
    whole_number("k", k)
    scores, truth = np.asarray(scores, float), np.array(np.asarray(truth).tolist())
    if scores.ndim != 2 or not scores.size:
        raise ValueError(f"scores of shape {scores.shape} must be (n, n_candidates).")
    n, width = scores.shape
    if truth.shape != (n,) or not np.isin(truth, np.arange(width)).all():
        raise ValueError(f"truth must hold {n} positions below {width}.")
    return Ranks(*_count_rivals(scores, truth.astype(int)), width - 1).top(k, sample_weight)


class Ranks(NamedTuple):
    """For each trial, how many of the `n_rivals` other candidates score higher, or tie."""

    above: np.ndarray
    tied: np.ndarray
    n_rivals: int

    def pairwise(self) -> float:
        """The share of rivals that lose, with ties counting half."""
        return float(1 - np.mean(self.above + self.tied / 2) / self.n_rivals)

    def top(self, k: int, weights: ArrayLike | None = None) -> float:
        """The share of trials within the first `k`, if ties were broken at random."""
        weights = None if weights is None else np.asarray(weights, float)
        return float(np.average(((k - self.above) / (self.tied + 1)).clip(0, 1), weights=weights))


def find_candidates(shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct images of a stack, and the position among them of each image."""
    images, truth = Images(shown, None).distinct()
    if len(images) < 2:
        raise ValueError("y_true holds one distinct image. Identification needs at least two.")
    return np.asarray(images.items), truth


def rank_by_correlation(candidates: np.ndarray, made: np.ndarray, truth: np.ndarray) -> Ranks:
    """Rank each true candidate among all of them, by their correlation with its reconstruction."""

    def unit_rows(stack: np.ndarray) -> np.ndarray:
        return unit_vectors(stack.reshape(len(stack), -1).astype(float), axis=1)

    rivals = unit_rows(candidates).T
    counts = [
        _count_rivals(unit_rows(made[rows]) @ rivals, truth[rows])
        for rows in gen_batches(len(made), _ROWS_AT_ONCE)
    ]
    above, tied = np.concatenate(counts, axis=1)
    return Ranks(above, tied, len(candidates) - 1)


def _rank_images(shown: np.ndarray, made: np.ndarray, features: BaseEstimator | None) -> Ranks:
    candidates, truth = find_candidates(shown)
    if features is not None:
        fitted = clone(features).fit(candidates.astype(float))
        candidates, made = (
            np.asarray(fitted.transform(s.astype(float))) for s in (candidates, made)
        )
    return rank_by_correlation(candidates, made, truth)


def _count_rivals(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In each row, how many other columns score higher than column `truth`, and how many tie."""
    tolerance = _TIE * np.abs(scores).max(axis=1, keepdims=True)
    if not np.isfinite(tolerance).all():
        raise ValueError("scores holds NaN or infinity. Pass finite scores.")
    own = scores[np.arange(len(scores)), truth, None]
    above = (scores > own + tolerance).sum(axis=1)
    return above, (scores >= own - tolerance).sum(axis=1) - above - 1
