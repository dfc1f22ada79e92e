"""Bring shown and reconstructed images to one form."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._pipelines import last_step
from ..images import ImagesLike, ValueRange, read_images

ImageShape = Sequence[int] | None

# A linear model overshoots black and white, but values ten ranges out are on another scale.
_OVERSHOOT = 10


def read_pairs(
    y_true: ImagesLike, y_pred: ImagesLike, image_shape: ImageShape, value_range: ValueRange
) -> tuple[np.ndarray, np.ndarray]:
    """The images shown and their reconstructions, both (n, H, W, C) at the latter's size.

    Grey becomes colour if it is compared with colour.
    """
    made = read_reconstructions(y_pred, image_shape=image_shape, value_range=value_range)
    shown = read_images(y_true, image_shape=image_shape, value_range=value_range)
    if len(shown) != len(made):
        raise ValueError(
            f"y_true has {len(shown)} images and y_pred has {len(made)}. Pass one shown image for "
            "each reconstruction."
        )
    both = np.broadcast_arrays(shown.stack(made.shape[1:3]), made)
    return both[0], both[1]


def read_reconstructions(
    source: Any, X: Any = None, *, image_shape: ImageShape = None, value_range: ValueRange = (0, 1)
) -> np.ndarray:
    """Reconstructions in the one form that metrics and plots use.

    A linear model's overshoot is clipped, as a screen would clip it.

    Parameters
    ----------
    source : images or estimator
        The reconstructions, or a fitted estimator that predicts them.
    X : array, DataArray or Epochs, optional
        The signals to predict from.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    ndarray of shape (n, H, W, 1 or 3)
        float32 in 0..1.

    Examples
    --------
    >>> read_reconstructions(np.array([[-0.1, 0.5, 1.2]]), image_shape=(1, 3)).ravel()
    array([0. , 0.5, 1. ], dtype=float32)
    """
    drawn = source.predict(X) if hasattr(source, "predict") else source
    form = getattr(last_step(source), "image_format_", None)
    if form is not None:  # skecog's reconstructors draw in 0..1 and at their own size
        drawn, value_range = form.as_stack(drawn), (0, 1)
    return read_images(
        drawn, image_shape=image_shape, value_range=value_range, overshoot=_OVERSHOOT
    ).stack()
