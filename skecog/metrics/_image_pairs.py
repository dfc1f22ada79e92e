"""Bring shown and reconstructed images to one form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skecog._parallel import thread_map
from skecog.images import Images, read_images

ImageShape = Sequence[int] | None
ValueRange = tuple[float, float] | None

_OVERSHOOT = 10  # ranges: far beyond that, it is another scale


class Pairs:
    """Shown images and their reconstructions, read as float32 in 0..1 at the latter's size."""

    def __init__(
        self, y_true: Any, y_pred: Any, image_shape: ImageShape, value_range: ValueRange
    ) -> None:
        self.made = open_reconstructions(y_pred, None, image_shape, value_range)
        self.shown = read_images(
            y_true, image_shape=image_shape, value_range=value_range, lazy=True
        )
        if len(self.shown) != len(self.made):
            raise ValueError(
                f"y_true has {len(self.shown)} images and y_pred has {len(self.made)}. Pass one "
                "shown image for each reconstruction."
            )
        self.size = self.made.items[0].shape[:2]

    def each(self, metric: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Join the results of `metric` for a few pairs (n, H, W, C) at a time, on all cores."""

        def measure(rows: slice) -> np.ndarray:
            return metric(*_alike(self.shown.block(rows, self.size), self.made.block(rows)))

        blocks = max(self.shown.blocks(), self.made.blocks(), key=len)
        return np.concatenate(list(thread_map(measure, blocks)))

    def stacks(self) -> tuple[np.ndarray, ...]:
        """All shown images and all reconstructions, as (n, H, W, C). Not to be written to."""
        return _alike(self.shown.stack(self.size), self.made.block(slice(None)))


def _alike(shown: np.ndarray, made: np.ndarray) -> tuple[np.ndarray, ...]:
    """Grey becomes colour, if it is compared with colour."""
    return (shown, made) if shown.shape == made.shape else np.broadcast_arrays(shown, made)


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
    return open_reconstructions(source, X, image_shape, value_range).stack()


def open_reconstructions(
    source: Any, X: Any, image_shape: ImageShape, value_range: ValueRange
) -> Images:
    """What `read_reconstructions` reads, held as one array that is yet to be converted."""
    drawn = source.predict(X) if hasattr(source, "predict") else source
    form = getattr(last_step(source), "image_format_", None)
    if form is not None:  # an ImageReconstructor draws in 0..1 and at its own size
        shape = (-1, *form.size) if form.channels_first else (*form.size, -1)
        drawn, value_range = drawn.reshape(len(drawn), *shape), (0, 1)
    images = read_images(drawn, image_shape=image_shape, value_range=value_range, lazy=True)
    images = replace(images, slack=_OVERSHOOT)
    return images if isinstance(images.items, np.ndarray) else Images(images.stack(), None)


def last_step(model: Any) -> Any:
    """The final estimator within any searches and pipelines."""
    model = getattr(model, "best_estimator_", model)
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot product of each pair of images."""
    return np.vecdot(_bands(first), _bands(second)).sum(axis=1, dtype=float)


def centred(stack: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Each image (H, W, C) less its mean. A uniform one becomes exactly 0."""
    out = np.subtract(stack, stack[:, :1, :1, :1], out=out, order="C")
    bands = _bands(out)
    sums = np.vecdot(bands, np.ones(bands.shape[2], out.dtype)).sum(axis=1)
    bands -= sums[:, None, None] / out[0].size
    return out


def _bands(stack: np.ndarray) -> np.ndarray:
    """A few lines of pixels each: float32 would lose digits in a sum over a whole image."""
    return stack.reshape(len(stack), stack.shape[1] // math.gcd(stack.shape[1], 4), -1)
