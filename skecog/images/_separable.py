"""Resize and blur images by matrix products, which outrun a loop over a kernel's taps."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .._parallel import blas_threads

# A banded matrix, as its dense parts: the pixels that each reads, and its weights (read, made).
Tiles = list[tuple[slice, np.ndarray]]

_TILE = 16  # pixels made by one product: more would multiply too many zeros


def resize(stack: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize float32 (n, H, W, C) bilinearly, with antialiasing and without rounding to 8 bits."""
    if stack.shape[1:3] == size:
        return stack
    planes = _filter(stack, *map(_triangles, stack.shape[1:3], size))
    # Rounding must neither leave the range nor put a pattern on a uniform image.
    low, high = (extreme(stack, (1, 2, 3), keepdims=True) for extreme in (np.min, np.max))
    return np.stack(list(planes.clip(low, high, out=planes).swapaxes(0, 1)), axis=3)


def blur(stack: np.ndarray, sigma: float, radius: int) -> np.ndarray:
    """Take Gaussian means of the windows that lie wholly within the images.

    Parameters
    ----------
    stack : ndarray of shape (n, H, W, C)
        float32 images.
    sigma : float
        The Gaussian's standard deviation in pixels.
    radius : int
        Pixels on each side of a window's centre.

    Returns
    -------
    ndarray of shape (n, C, H - 2 * radius, W - 2 * radius)
        The means, with the channels first.

    Examples
    --------
    >>> blur(np.ones((4, 20, 30, 3), np.float32), sigma=1.5, radius=5).shape
    (4, 3, 10, 20)
    """
    return _filter(stack, *(_bells(length, sigma, radius) for length in stack.shape[1:3]))


def _filter(stack: np.ndarray, down: Tiles, across: Tiles) -> np.ndarray:
    n, height, width, n_channels = stack.shape
    with blas_threads(1):  # too thin to share out, and woken threads would spin beside torch's
        columns = _weigh_rows(stack.reshape(n, height, -1), down)
        planes = _weigh_rows(columns.reshape(n, width, -1), across)
    return planes.reshape(n, n_channels, columns.shape[2], -1)


def _weigh_rows(values: np.ndarray, tiles: Tiles) -> np.ndarray:
    """From (n, row, other) to (n, other, new row), so that the next axis comes first."""
    length = sum(weights.shape[1] for _, weights in tiles)
    out = np.empty((len(values), values.shape[2], length), np.float32)
    for start, (rows, weights) in zip(range(0, length, _TILE), tiles, strict=True):
        np.matmul(values[:, rows].mT, weights, out=out[:, :, start : start + _TILE])
    return out


@lru_cache(maxsize=32)
def _triangles(length: int, new_length: int) -> Tiles:
    step = length / new_length
    centres, radius = (np.arange(new_length) + 0.5) * step - 0.5, max(step, 1)
    return _tiles(length, centres, radius, lambda distance: radius - distance)


@lru_cache(maxsize=8)
def _bells(length: int, sigma: float, radius: int) -> Tiles:
    centres = np.arange(radius, length - radius)
    return _tiles(length, centres, radius, lambda distance: np.exp(-((distance / sigma) ** 2) / 2))


def _tiles(length: int, centres: np.ndarray, radius: float, kernel: Callable) -> Tiles:
    tiles = []
    for some in np.split(centres, range(_TILE, len(centres), _TILE)):
        start, stop = max(math.ceil(some[0] - radius), 0), min(int(some[-1] + radius) + 1, length)
        distances = np.abs(np.arange(start, stop)[:, None] - some)
        weights = np.where(distances <= radius, kernel(distances), 0)
        tiles.append((slice(start, stop), (weights / weights.sum(axis=0)).astype(np.float32)))
    return tiles
