"""Bring shown and reconstructed images to one form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skecog.images import read_images

ImageShape = Sequence[int] | None
ValueRange = tuple[float, float] | None


def read_pair(
    y_true: Any, y_pred: Any, image_shape: ImageShape, value_range: ValueRange
) -> tuple[np.ndarray, np.ndarray]:
    """Both sets as float64 (n, H, W, C) in 0..1, at the size of the reconstructions."""
    made = read_reconstructions(y_pred, image_shape=image_shape, value_range=value_range)
    images = read_images(y_true, image_shape=image_shape, value_range=value_range)
    if len(images) != len(made):
        raise ValueError(
            f"y_true has {len(images)} images and y_pred has {len(made)}. Pass one shown image "
            "for each reconstruction."
        )
    shown = images.stack((made.shape[1], made.shape[2]))
    shape = np.broadcast_shapes(shown.shape, made.shape)  # grey, if compared with colour
    return np.broadcast_to(shown, shape).astype(float), np.broadcast_to(made, shape).astype(float)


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
    if form is not None:  # an ImageReconstructor draws in 0..1 and at its own size
        shape = (-1, *form.size) if form.channels_first else (*form.size, -1)
        drawn, value_range = drawn.reshape(len(drawn), *shape), (0, 1)
    if isinstance(drawn, np.ndarray) and drawn.dtype.kind == "f" and value_range is not None:
        low, high = value_range
        # Far beyond that, it is no overshoot but another scale, which `read_images` refuses.
        if np.abs(drawn - low).max(initial=0) < 10 * (high - low):
            drawn = drawn.clip(low, high)
    return read_images(drawn, image_shape=image_shape, value_range=value_range).stack()


def last_step(model: Any) -> Any:
    """The final estimator within any searches and pipelines."""
    model = getattr(model, "best_estimator_", model)
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def unit_rows(values: np.ndarray) -> np.ndarray:
    """Flat rows whose dot products are correlations. A constant row becomes 0."""
    rows = values.reshape(len(values), -1).astype(float)
    rows -= rows[:, :1].copy()
    rows -= rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, lengths, out=rows, where=lengths > 0)
