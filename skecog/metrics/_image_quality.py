"""How close each reconstruction is to the image that was shown."""

from typing import Any

import numpy as np
from skimage.metrics import structural_similarity

from ._image_pairs import ImageShape, ValueRange, read_pair, unit_rows

SSIM_WINDOW = 11


def psnr(
    y_true: Any,
    y_pred: Any,
    *,
    average: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> Any:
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
    shown, made = read_pair(y_true, y_pred, image_shape, value_range)
    with np.errstate(divide="ignore"):
        return _summary(-10 * np.log10(np.square(shown - made).mean(axis=(1, 2, 3))), average)


def ssim(
    y_true: Any,
    y_pred: Any,
    *,
    average: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> Any:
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
    shown, made = read_pair(y_true, y_pred, image_shape, value_range)
    if min(made.shape[1:3]) < SSIM_WINDOW:
        raise ValueError(
            f"y_pred has images of {made.shape[1:3]} pixels, smaller than SSIM's window of "
            f"{SSIM_WINDOW}. Use larger images, or psnr."
        )
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    values = [
        structural_similarity(a, b, data_range=1, channel_axis=-1, **window)
        for a, b in zip(shown, made, strict=True)
    ]
    return _summary(np.array(values), average)


def pixel_correlation(
    y_true: Any,
    y_pred: Any,
    *,
    average: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> Any:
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
    shown, made = read_pair(y_true, y_pred, image_shape, value_range)
    return _summary(np.einsum("ij,ij->i", unit_rows(shown), unit_rows(made)), average)


def _summary(values: np.ndarray, average: bool) -> Any:
    return float(values.mean()) if average else values
