"""Whether a reconstruction is more like its own image than like the others."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from skecog.images import read_images

from ._image_pairs import ImageShape, ValueRange, read_pair, unit_rows

_TIE = 1e-12  # of the largest score in a row: equal but for rounding


def pairwise_identification(
    y_true: Any,
    y_pred: Any,
    *,
    features: Any = None,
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
    scores, truth = _similarities(y_true, y_pred, features, image_shape, value_range)
    above, tied = _rivals(scores, truth)
    return float(1 - np.mean(above + tied / 2) / (scores.shape[1] - 1))


def top_k_retrieval(
    y_true: Any,
    y_pred: Any,
    k: int = 1,
    *,
    features: Any = None,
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
    _check_k(k)
    return top_k_accuracy(*_similarities(y_true, y_pred, features, image_shape, value_range), k)


def top_k_accuracy(scores: Any, truth: Any, k: int = 1) -> float:
    """How often the true candidate is among the `k` best, with ties shared out evenly.

    Parameters
    ----------
    scores : array of shape (n, n_candidates)
        Larger is better, as from `ImageIdentifier.decision_function`.
    truth : array of int, of shape (n,)
        The position of each row's true candidate.
    k : int, default=1
        The length of the shortlist.

    Returns
    -------
    float
        The accuracy to expect if ties were broken at random.

    Examples
    --------
    >>> top_k_accuracy([[3, 1, 2], [5, 5, 0]], [0, 1])
    0.75
    """
    _check_k(k)
    scores, truth = np.asarray(scores, float), np.asarray(truth)
    if scores.ndim != 2 or not np.isfinite(scores).all():
        raise ValueError(f"scores of shape {scores.shape} must be a finite (n, n_candidates).")
    if truth.shape != scores.shape[:1] or not np.isin(truth, range(scores.shape[1])).all():
        raise ValueError(f"truth must hold {len(scores)} positions below {scores.shape[1]}.")
    above, tied = _rivals(scores, truth.astype(int))
    return float(np.clip((k - above) / (tied + 1), 0, 1).mean())


def _check_k(k: int) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k={k!r} must be a positive integer.")


def _rivals(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many other candidates score more than the true one, and how many the same."""
    lead = scores - scores[np.arange(len(scores)), truth, None]
    slack = _TIE * np.abs(scores).max(axis=1, keepdims=True)
    return (lead > slack).sum(axis=1), (np.abs(lead) <= slack).sum(axis=1) - 1


def _similarities(
    y_true: Any, y_pred: Any, features: Any, image_shape: ImageShape, value_range: ValueRange
) -> tuple[np.ndarray, np.ndarray]:
    """Correlations (reconstruction, distinct image), and each reconstruction's own column."""
    shown, made = read_pair(y_true, y_pred, image_shape, value_range)
    images, truth = read_images(shown, value_range=None).distinct()
    if len(images) < 2:
        raise ValueError("y_true holds one distinct image. Identification needs at least two.")
    candidates = images.as_given()
    if features is not None:
        fitted = clone(features).fit(candidates)
        candidates, made = (np.asarray(fitted.transform(stack)) for stack in (candidates, made))
    return unit_rows(made) @ unit_rows(candidates).T, truth
