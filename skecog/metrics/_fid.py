"""The Fréchet Inception distance."""

import numpy as np
from sklearn.base import BaseEstimator, clone

from ..images import ImagesLike, ValueRange
from ._image_pairs import ImageShape, read_pairs

INCEPTION = "inception_v3.tv_in1k"


def fid(
    y_true: ImagesLike,
    y_pred: ImagesLike,
    *,
    features: BaseEstimator | None = None,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> float:
    """Fréchet Inception distance: how unlike the shown images the reconstructions look, as a set.

    ``|m1 - m2|^2 + tr(S1 + S2 - 2 (S1 S2)^(1/2))``, from the means and covariances of
    Inception-v3's 2,048 pooled features. The weights are torchvision's ImageNet ones
    (``timm/inception_v3.tv_in1k``), not the TensorFlow weights of most published figures. The
    distance rises as images get fewer, so compare values only at equal n, size and weights.

    Parameters
    ----------
    y_true : images
        The images shown. They are resized to the reconstructions' size.
    y_pred : images
        One reconstruction of each. Floats that overshoot `value_range` are clipped.
    features : transformer, optional
        Use these features instead, such as a `CNNFeatures` with another `device` or `cache`.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    float
        0 or more; lower is better.

    Examples
    --------
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> images = np.random.default_rng(0).uniform(0, 0.5, size=(20, 2, 2))
    >>> round(fid(images, images + 0.5, features=FunctionTransformer()), 4)
    1.0
    """
    from ..features import CNNFeatures  # loads torch

    shown, made = (s.astype(float) for s in read_pairs(y_true, y_pred, image_shape, value_range))
    if len(made) < 2:
        raise ValueError("y_pred holds one image. A covariance needs at least two.")
    network = CNNFeatures(INCEPTION, "global_pool") if features is None else clone(features)
    network.fit(shown)
    return frechet_distance(*(np.asarray(network.transform(stack)) for stack in (shown, made)))


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between Gaussians fitted to two sets of rows."""
    (mean1, root1), (mean2, root2) = _moments(first), _moments(second)
    # With S = R'R, the trace of (S1 S2)^(1/2) is the sum of the singular values of R1 R2'.
    # That is real even where there are fewer images than features.
    shared = np.linalg.svdvals(root1 @ root2.T).sum()
    total = np.square(mean1 - mean2).sum() + np.square(root1).sum() + np.square(root2).sum()
    return float(max(total - 2 * shared, 0))


def _moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = features.reshape(len(features), -1).astype(float)
    mean = rows.mean(axis=0)
    root = (rows - mean) / np.sqrt(len(rows) - 1)
    return mean, np.asarray(np.linalg.qr(root, mode="r")) if len(root) > root.shape[1] else root
