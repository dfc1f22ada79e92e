"""How close each reconstruction is to the image that was shown."""

from typing import Any

import numpy as np

from skecog.images import blur
from skecog.stats import inverse_length

from ._image_pairs import ImageShape, Pairs, ValueRange, centred, dots

SSIM_WINDOW = 11

_SSIM_SIGMA, _SSIM_C1, _SSIM_C2 = 1.5, 0.01**2, 0.03**2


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
    errors = Pairs(y_true, y_pred, image_shape, value_range).each(squared_errors)
    return _summary(decibels(errors), average)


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
    pairs = Pairs(y_true, y_pred, image_shape, value_range)
    if min(pairs.size) < SSIM_WINDOW:
        raise ValueError(
            f"y_pred has images of {pairs.size} pixels, smaller than SSIM's window of "
            f"{SSIM_WINDOW}. Use larger images, or psnr."
        )
    return _summary(pairs.each(_similarities), average)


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
    return _summary(Pairs(y_true, y_pred, image_shape, value_range).each(_correlations), average)


def squared_errors(shown: np.ndarray, made: np.ndarray) -> np.ndarray:
    """The MSE of each pair."""
    errors = shown - made
    return dots(errors, errors) / errors[0].size


def decibels(errors: np.ndarray) -> np.ndarray:
    """PSNR from MSE."""
    with np.errstate(divide="ignore"):
        return -10 * np.log10(errors)


def _correlations(shown: np.ndarray, made: np.ndarray) -> np.ndarray:
    a, b = centred(shown), centred(made)
    return (dots(a, b) * inverse_length(dots(a, a) * dots(b, b))).clip(-1, 1)


def _similarities(shown: np.ndarray, made: np.ndarray) -> np.ndarray:
    # Both factors are (S - D + 2 C) / (S + D + 2 C), with S and D the squared means, or else the
    # variances, of the pair's sum and difference. That takes four blurs in place of five.
    sums, differences = _local_moments(shown + made), _local_moments(shown - made)
    for s, d, constant in zip(sums, differences, (_SSIM_C1, _SSIM_C2), strict=True):
        s += 2 * constant
        total = s + d
        s -= d
        s /= total
    luminance, structure = (factor.reshape(len(made), -1, factor.shape[3]) for factor in sums)
    return dots(luminance, structure) / luminance[0].size


def _local_moments(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared mean and the variance in each window. Overwrites `stack`."""
    # Measured from the corner, a plain background adds no rounding error to the variances.
    corner = stack[:, :1, :1, :1].copy()
    stack -= corner
    mean = blur(stack, _SSIM_SIGMA, SSIM_WINDOW // 2)
    variance = blur(np.square(stack, out=stack), _SSIM_SIGMA, SSIM_WINDOW // 2)
    variance -= np.square(mean)
    mean += corner
    return np.square(mean, out=mean), variance


def _summary(values: np.ndarray, average: bool) -> Any:
    return float(values.sum() / len(values)) if average else values
