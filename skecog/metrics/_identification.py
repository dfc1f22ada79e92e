"""Whether a reconstruction is more like its own image than like the others."""

from typing import Any

import numpy as np

from .._parameters import count
from ._image_pairs import ImageShape, Pairs, ValueRange
from ._ranks import rank_images, rank_scores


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
    return rank_images(Pairs(y_true, y_pred, image_shape, value_range), features).pairwise()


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
    count("k", k)
    return rank_images(Pairs(y_true, y_pred, image_shape, value_range), features).top(k)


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
    count("k", k)
    scores, truth = np.asarray(scores), np.asarray(truth)
    truth = np.array(truth.tolist()) if truth.dtype == object else truth
    if scores.ndim != 2 or not scores.size:
        raise ValueError(f"scores of shape {scores.shape} must be (n, n_candidates).")
    n, width = scores.shape
    if (
        truth.shape != (n,)
        or truth.dtype.kind not in "biuf"
        or (truth // 1 % float(width) != truth).any()
    ):
        raise ValueError(f"truth must hold {n} positions below {width}.")
    scores = scores if scores.dtype == np.float32 else scores.astype(float, copy=False)
    return rank_scores(scores, truth.astype(int)).top(k)
