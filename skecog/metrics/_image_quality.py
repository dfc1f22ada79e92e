"""How close each reconstruction is to the image that was shown."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter

from .._arrays import even_blocks, pearson
from ..images import ImagesLike, ValueRange
from ._image_pairs import ImageShape, read_pairs

SSIM_WINDOW = 11

_SSIM_SIGMA, _SSIM_C1, _SSIM_C2 = 1.5, 0.01**2, 0.03**2


def psnr(
    y_true: ImagesLike,
    y_pred: ImagesLike,
    *,
    average: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> float | np.ndarray:
    """Peak signal-to-noise ratio, ``-10 log10(MSE)`` of each image in 0..1.

    Parameters
    ----------
    y_true : images
        The images shown. They are resized to the reconstructions' size.
    y_pred : images
        One reconstruction of each. Floats that overshoot `value_range` are clipped.
    average : bool, default=True
        Whether to return the mean over images, or each one's value.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    float or ndarray of shape (n,)
        Decibels; infinite for a perfect reconstruction.

    Examples
    --------
    >>> round(psnr(np.zeros((2, 8, 8)), np.full((2, 8, 8), 0.1)), 3)
    20.0
    """
    shown, made = read_pairs(y_true, y_pred, image_shape, value_range)
    return _each_pair(_decibels, shown, made, average)


def ssim(
    y_true: ImagesLike,
    y_pred: ImagesLike,
    *,
    average: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> float | np.ndarray:
    """Structural similarity (Wang et al. 2004), in an 11 x 11 Gaussian window of sigma 1.5.

    Parameters
    ----------
    y_true : images
        The images shown. They are resized to the reconstructions' size.
    y_pred : images
        One reconstruction of each. Floats that overshoot `value_range` are clipped.
    average : bool, default=True
        Whether to return the mean over images, or each one's value.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    float or ndarray of shape (n,)
        From -1 to 1, averaged over colour channels.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(2, 16, 16))
    >>> ssim(images, images)
    1.0
    """
    shown, made = read_pairs(y_true, y_pred, image_shape, value_range)
    if min(made.shape[1:3]) < SSIM_WINDOW:
        raise ValueError(
            f"y_pred has images of {made.shape[1:3]} pixels, smaller than SSIM's window of "
            f"{SSIM_WINDOW}. Use larger images, or psnr."
        )
    return _each_pair(_similarities, shown, made, average)


def pixel_correlation(
    y_true: ImagesLike,
    y_pred: ImagesLike,
    *,
    average: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> float | np.ndarray:
    """Pearson r between each image and its reconstruction, over all pixels and colours.

    Parameters
    ----------
    y_true : images
        The images shown. They are resized to the reconstructions' size.
    y_pred : images
        One reconstruction of each. Floats that overshoot `value_range` are clipped.
    average : bool, default=True
        Whether to return the mean over images, or each one's value.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    float or ndarray of shape (n,)
        From -1 to 1; 0 where either image is uniform.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(2, 8, 8))
    >>> round(pixel_correlation(images, 1 - images / 2), 6)
    -1.0
    """
    shown, made = read_pairs(y_true, y_pred, image_shape, value_range)
    return _each_pair(_correlations, shown, made, average)


def _each_pair(
    metric: Callable[..., np.ndarray], shown: np.ndarray, made: np.ndarray, average: bool
) -> float | np.ndarray:
    """Apply `metric` in float64, to a few pairs (n, H, W, C) at a time to save memory."""
    blocks = even_blocks(len(made), made[0].size)
    values = np.concatenate([metric(shown[b].astype(float), made[b].astype(float)) for b in blocks])
    return float(values.mean()) if average else values


def _decibels(shown: np.ndarray, made: np.ndarray) -> np.ndarray:
    """The PSNR of each pair."""
    with np.errstate(divide="ignore"):
        return -10 * np.log10(np.square(shown - made).mean(axis=(1, 2, 3)))


def _correlations(shown: np.ndarray, made: np.ndarray) -> np.ndarray:
    """Pearson's r of each pair."""
    return pearson(shown.reshape(len(made), -1), made.reshape(len(made), -1), axis=1)


def _similarities(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The SSIM of each pair, over the windows that lie wholly within the images."""
    edge = SSIM_WINDOW // 2
    mean_a, mean_b, mean_squares, mean_product = (
        gaussian_filter(values, _SSIM_SIGMA, radius=edge, axes=(1, 2))[:, edge:-edge, edge:-edge]
        for values in (a, b, a * a + b * b, a * b)
    )
    squares, product = mean_a**2 + mean_b**2, mean_a * mean_b
    luminance = (2 * product + _SSIM_C1) / (squares + _SSIM_C1)
    structure = (2 * (mean_product - product) + _SSIM_C2) / (mean_squares - squares + _SSIM_C2)
    return (luminance * structure).mean(axis=(1, 2, 3))
