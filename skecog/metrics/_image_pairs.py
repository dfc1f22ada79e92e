"""Bring shown and reconstructed images to one form."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skecog.images import read_images

ImageShape = Sequence[int] | None
ValueRange = tuple[float, float] | None


def read_pair(
    y_true: Any, y_pred: Any, image_shape: ImageShape, value_range: ValueRange
) -> tuple[np.ndarray, np.ndarray]:
    """Both sets as float64 (n, H, W, C) in 0..1, at the size of the reconstructions."""
    made = read_reconstructions(y_pred, image_shape, value_range)
    images = read_images(y_true, image_shape=image_shape, value_range=value_range)
    if len(images) != len(made):
        raise ValueError(
            f"y_true has {len(images)} images and y_pred has {len(made)}. Pass one shown image "
            "for each reconstruction."
        )
    shown = images.stack((made.shape[1], made.shape[2]))
    shape = np.broadcast_shapes(shown.shape, made.shape)  # grey, if compared with colour
    return np.broadcast_to(shown, shape).astype(float), np.broadcast_to(made, shape).astype(float)


def read_reconstructions(y_pred: Any, image_shape: ImageShape, value_range: ValueRange) -> Any:
    """float32 (n, H, W, C) in 0..1. A linear model's overshoot is clipped, as a screen would."""
    if isinstance(y_pred, np.ndarray) and y_pred.dtype.kind == "f" and value_range is not None:
        low, high = value_range
        # Far beyond that, it is no overshoot but another scale, which `read_images` refuses.
        if np.abs(y_pred - low).max(initial=0) < 10 * (high - low):
            y_pred = y_pred.clip(low, high)
    return read_images(y_pred, image_shape=image_shape, value_range=value_range).stack()


def unit_rows(values: np.ndarray) -> np.ndarray:
    """Flat rows whose dot products are correlations. A constant row becomes 0."""
    rows = values.reshape(len(values), -1).astype(float)
    rows -= rows[:, :1].copy()
    rows -= rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, lengths, out=rows, where=lengths > 0)
