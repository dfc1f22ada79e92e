"""Accept images in every form in which they are passed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.utils import check_array

from ._decode import check_pixel_count
from ._folder import list_images
from ._images import Images, Item
from ._pixels import ROUNDING, ValueRange, as_size, channels_last, check_values

ImagesLike = ArrayLike | Sequence[object] | os.PathLike[str] | Images


def read_images(
    images: Any,
    *,
    image_shape: Sequence[int] | None = None,
    value_range: ValueRange = (0, 1),
    overshoot: float = ROUNDING,
) -> Images:
    """Check images in any accepted form, without decoding or copying them.

    Parameters
    ----------
    images : array, sequence or path
        An array ``(n, H, W[, C])`` or ``(n, C, H, W)``; a sequence of paths, PIL images or arrays
        of any sizes, kept in order; or a folder, read in natural order.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. ``None`` takes the values as they are.
    overshoot : float, default=0.001
        How far values may lie beyond black and white, as a share of the range. They are clipped.

    Returns
    -------
    Images
        The images, to be read one at a time.

    Examples
    --------
    >>> images = read_images(np.zeros((5, 64), np.uint8), image_shape=(8, 8))
    >>> len(images), images.read(0, size=(4, 4)).shape
    (5, (4, 4, 1))
    """
    if isinstance(images, Images):
        return images
    value_range = _check_range(value_range)
    if isinstance(images, str | os.PathLike):
        images = list_images(images)[0]
    if hasattr(images, "dims"):  # a DataArray, whose items would be DataArrays too
        images = np.asarray(images)
    if not _is_collection(images):
        return _from_array(images, image_shape, value_range, overshoot)
    items = [_check_item(item, index, value_range, overshoot) for index, item in enumerate(images)]
    return Images(items, value_range)


def load_images(
    images: ImagesLike,
    image_size: int | tuple[int, int] | None = None,
    *,
    image_shape: Sequence[int] | None = None,
    value_range: ValueRange = (0, 1),
) -> np.ndarray:
    """Read images into one array, as a viewer would show them.

    EXIF rotation and colour profiles are applied, and transparency lies over mid-grey.

    Parameters
    ----------
    images : array, sequence or path
        Anything that `read_images` takes.
    image_size : int or (int, int), optional
        Height and width to which each whole image is resized. Needed if sizes differ.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    ndarray of shape (n, H, W) or (n, H, W, 3)
        float32 in 0..1, grey only if every image is.

    Examples
    --------
    >>> load_images([Image.new("RGB", (20, 10)), Image.new("L", (5, 5))], 8).shape
    (2, 8, 8, 3)
    """
    size = None if image_size is None else as_size(image_size)
    stack = read_images(images, image_shape=image_shape, value_range=value_range).stack(size)
    return stack[..., 0] if stack.shape[-1] == 1 else stack


def _check_range(value_range: ValueRange) -> ValueRange:
    if value_range is None:
        return None
    if np.shape(value_range) != (2,) or not -np.inf < value_range[0] < value_range[1] < np.inf:
        raise ValueError(f"value_range={value_range!r} must be (black, white), rising, or None.")
    return float(value_range[0]), float(value_range[1])


def _is_collection(images: Any) -> bool:
    """Whether `images` holds separate images, as opposed to being one block of numbers."""
    if isinstance(images, Image.Image):
        raise ValueError("Expected several images, but got one PIL image. Pass [image].")
    if not isinstance(images, list | tuple) and getattr(images, "ndim", None) != 1:
        return False
    first = next(iter(images), None)
    if isinstance(first, str | os.PathLike | Image.Image):
        return True
    return getattr(first, "ndim", 0) >= 2


def _check_item(item: Any, index: int, value_range: ValueRange, overshoot: float) -> Item:
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, str | os.PathLike):
        if not os.path.isfile(item):
            raise ValueError(
                f"Image {index} is {str(item)!r}, which is not a file. Check the path, or find "
                "stimulus names' files with skecog.images.match_images(names, folder)."
            )
        return Path(item)
    if np.ndim(item) not in (2, 3):
        raise ValueError(f"Image {index} is {item!r:.60}. Pass a path, a PIL image or an array.")
    return _check_stack(np.asarray(item)[None], value_range, f"Image {index}", overshoot)[0]


def _check_stack(
    stack: np.ndarray, value_range: ValueRange, name: str, overshoot: float
) -> np.ndarray:
    stack = channels_last(stack)
    check_pixel_count(stack.shape[1], stack.shape[2], name)
    check_values(stack, value_range, name, overshoot)
    return stack


def _from_array(
    array: Any, image_shape: Sequence[int] | None, value_range: ValueRange, overshoot: float
) -> Images:
    # This converts what it can, and otherwise raises the errors that scikit-learn users know.
    array = check_array(array, ensure_2d=False, allow_nd=True, ensure_all_finite=False)
    stack = array
    if array.ndim < 3:
        stack = _unflatten(array, image_shape)
    elif image_shape is None and array.ndim == 3 and 3 <= array.shape[2] <= 4 < array.shape[1]:
        raise ValueError(
            f"An array of shape {array.shape} looks like one colour image. Pass [image], or "
            f"image_shape={array.shape[1:]} if these are {len(array)} grey images."
        )
    checked = _check_stack(stack, value_range, "The image array", overshoot)
    return Images(checked, value_range, array.shape[1:], checked.shape[:3] != stack.shape[:3])


def _unflatten(rows: np.ndarray, image_shape: Sequence[int] | None) -> np.ndarray:
    if image_shape is None:
        remedy = (
            "For flattened images, pass image_shape=(height, width[, channels])."
            if rows.ndim == 2
            else "For stimulus ids, pass images[ids] or skecog.images.match_images(ids, folder)."
        )
        raise ValueError(
            f"Images must have shape (n, height, width[, channels]), but got {rows.shape}. {remedy}"
        )
    try:
        return rows.reshape(len(rows), *image_shape)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"image_shape={image_shape!r} does not fit rows of n_features={rows[0].size}. "
            "Pass (height, width[, channels]) with that product."
        ) from error
