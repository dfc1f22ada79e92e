"""Check arrays of pixels, and bring them to one form: (height, width, 1 or 3) floats in 0..1."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from PIL import Image

ValueRange = tuple[float, float] | None

_BACKGROUND = 0.5
_LUMA = np.array([[0.299], [0.587], [0.114]], dtype=np.float32)
ROUNDING = 1e-3  # of the range: what resizing or float16 may overshoot by


def as_size(size: int | Sequence[int], name: str = "image_size") -> tuple[int, int]:
    """Read a size in pixels as ``(height, width)``.

    Parameters
    ----------
    size : int or (int, int)
        A square's side, or height and width.
    name : str, default="image_size"
        The parameter that an error names.

    Returns
    -------
    (int, int)
        Height and width.

    Examples
    --------
    >>> as_size(32)
    (32, 32)
    """
    sides: list = np.ravel(size).tolist() if np.ndim(size) == 1 else [size, size]
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise ValueError(f"{name}={size!r} must be a positive integer or (height, width).")
    return int(sides[0]), int(sides[1])


def channels_last(stack: np.ndarray) -> np.ndarray:
    """View (n, H, W), (n, H, W, C) or (n, C, H, W) as (n, H, W, C)."""
    if stack.ndim == 3:
        return stack[..., None]
    if stack.ndim == 4 and stack.shape[-1] <= 4:
        return stack
    if stack.ndim == 4 and stack.shape[1] in (1, 3, 4):
        return np.moveaxis(stack, 1, -1)
    raise ValueError(
        f"Each image has shape {stack.shape[1:]}. Pass (height, width) or "
        "(height, width, channels), with 1 to 4 channels."
    )


def full_scale(dtype: np.dtype, value_range: ValueRange) -> ValueRange:
    """The values that stand for black and white in this type."""
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return 0, np.iinfo(dtype).max
    if dtype.kind != "f" and value_range is not None and value_range[1] <= 1:
        return 0, 255
    return value_range


def check_values(pixels: np.ndarray, value_range: ValueRange, name: str, overshoot: float) -> None:
    """Refuse pixels that lie beyond black or white by more than `overshoot` times their range."""
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"{name} must hold real numbers, not {pixels.dtype}.")
    if pixels.dtype in (np.uint8, np.uint16, bool):
        return
    low, high = float(pixels.min()), float(pixels.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{name} contains NaN or infinity. Replace those pixels.")
    scale = full_scale(pixels.dtype, value_range)
    if scale is None:
        return
    if max(scale[0] - low, high - scale[1]) > overshoot * (scale[1] - scale[0]):
        raise ValueError(
            f"{name} has values from {low:g} to {high:g}, outside {scale[0]:g}.."
            f"{scale[1]:g} (value_range={value_range}). Pass the values of black and white, "
            "such as value_range=(0, 255), or convert the images to uint8."
        )
    if pixels.dtype.kind != "f" and high == 1 < scale[1]:
        raise ValueError(
            f"{name} holds only the integers 0 and 1, which would be read as black on a scale to "
            f"{scale[1]:g}. Convert to bool or float if 1 is white, and to uint8 if it is not."
        )


def to_unit(pixels: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """(..., C) pixels as new float32 values in 0..1, with any transparency over mid-grey."""
    black, white = full_scale(pixels.dtype, value_range) or (0, 1)
    unit = pixels.astype(np.float32)
    unit -= np.float32(black)
    unit /= np.float32(white - black)
    if value_range is not None:
        unit.clip(0, 1, out=unit)
    if unit.shape[-1] in (2, 4):
        colour, alpha = unit[..., :-1], unit[..., -1:]
        unit = colour * alpha + _BACKGROUND * (1 - alpha)
    return unit


def with_channels(unit: np.ndarray, n_channels: int) -> np.ndarray:
    """Convert between grey (1) and colour (3)."""
    if unit.shape[-1] == n_channels:
        return unit
    return unit @ _LUMA if n_channels == 1 else unit.repeat(3, axis=-1)


def resize(unit: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize (H, W, C) floats bilinearly, with antialiasing and without rounding to 8 bits."""
    if unit.shape[:2] == size:
        return unit
    # Pillow's floating-point images have one channel.
    planes = (Image.fromarray(unit[..., i].astype(np.float32)) for i in range(unit.shape[2]))
    return np.dstack([np.asarray(p.resize(size[::-1], Image.Resampling.BILINEAR)) for p in planes])
