"""The images that a reconstructor learns, and the form in which it gives them back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from skecog.images import Images, as_size

_LARGEST = 64  # pixels a side at which networks work, unless `image_size` asks for more


@dataclass(frozen=True)
class ImageFormat:
    """A network's (H, W, C), the (H, W) of predictions, and the shape of each one's row."""

    working: tuple[int, int, int]
    size: tuple[int, int]
    row_shape: tuple[int, ...]
    channels_first: bool

    def resize(self, made: torch.Tensor) -> np.ndarray:
        """A network's output (n, C, h, w) as (n, H, W, C)."""
        if made.shape[2:] != self.size:
            made = F.interpolate(made, self.size, mode="bilinear")
        return made.permute(0, 2, 3, 1).cpu().numpy()

    def lay_out(self, stack: np.ndarray) -> np.ndarray:
        """(n, H, W, C) in the form of the training images."""
        stack = np.moveaxis(stack, 3, 1) if self.channels_first else stack
        return stack.reshape(len(stack), *self.row_shape)


@dataclass(frozen=True)
class Targets:
    """The distinct images (k, H, W, C) at the working size, and which one each trial showed."""

    pixels: np.ndarray
    index: np.ndarray
    mean_image: np.ndarray
    format: ImageFormat


def read_targets(images: Images, image_size: Any) -> Targets:
    """Decode and resize each distinct image once."""
    distinct, index = images.distinct()
    if image_size is None:
        sizes = {distinct.read(i).shape[:2] for i in range(len(distinct))}
        size = sizes.pop() if len(sizes) == 1 else (_LARGEST, _LARGEST)
        shrink = min(_LARGEST / max(size), 1)
        working = max(round(size[0] * shrink), 1), max(round(size[1] * shrink), 1)
    else:
        size = working = as_size(image_size)
    pixels = distinct.stack(working)
    colours = pixels.shape[3]
    shares = np.bincount(index) / len(index)
    enlarged = (distinct.read(i, size, colours) for i in range(len(distinct)))
    full = pixels if size == working else enlarged
    mean_image = sum(share * image.astype(float) for share, image in zip(shares, full, strict=True))
    form = ImageFormat((*working, colours), size, *_row_shape(images, size, colours))
    return Targets(pixels, index, np.asarray(mean_image), form)


def _row_shape(images: Images, size: tuple[int, int], colours: int) -> tuple[tuple[int, ...], bool]:
    given, n_values = images.row_shape, size[0] * size[1] * colours
    if given is None or len(given) == 2:
        return (size if colours == 1 else (*size, colours)), False
    if len(given) < 2:
        return (() if given == () and n_values == 1 else (n_values,)), images.channels_first
    return ((colours, *size) if images.channels_first else (*size, colours)), images.channels_first
