"""One lazy collection for every form in which images are passed."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._parallel import BLOCK_VALUES, even_blocks, thread_map
from ._decode import decode, verify
from ._pixels import ROUNDING, ValueRange, to_unit, with_channels
from ._separable import resize

Size = tuple[int, int] | None


@dataclass(frozen=True, eq=False)
class Images:
    """Checked images, each decoded only when it is read. Made by `read_images`.

    Attributes
    ----------
    items : sequence
        A path, a PIL image or an array (height, width, channels) for each image.
    value_range : (float, float) or None
        Black and white in floating-point pixels.
    row_shape : tuple of int or None
        The shape in which each image was passed, if they came as one array.
    channels_first : bool
        Whether that array had its channels before the height and width.
    slack : float
        By how many ranges floats may overshoot black and white. They are then clipped.
    """

    items: Sequence[Any] | np.ndarray
    value_range: ValueRange
    row_shape: tuple[int, ...] | None = None
    channels_first: bool = False
    slack: float = ROUNDING

    def __len__(self) -> int:
        return len(self.items)

    def read(self, index: int, size: Size = None, n_channels: int | None = None) -> np.ndarray:
        """Image `index` as float32 (height, width, 1 or 3) in 0..1, resized if `size` is given."""
        return self._convert(self._pixels(index)[None], self._name(index), size, n_channels)[0]

    def blocks(self, size: Size = None) -> list[slice]:
        """Runs of images that are few enough to work on at once, at `size` and at their own."""
        own = self.items[0].size if isinstance(self.items, np.ndarray) else BLOCK_VALUES // 8
        return even_blocks(len(self), max(own, math.prod(size or ())))

    def block(self, rows: slice, size: Size = None, n_channels: int | None = None) -> np.ndarray:
        """Like `stack` for some images, but not to be written to: it may be the caller's array."""
        if isinstance(self.items, np.ndarray):
            return self._convert(self.items[rows], "The image array", size, n_channels)
        indices = range(len(self))[rows]
        units = list(thread_map(partial(self.read, size=size, n_channels=n_channels), indices))
        for index, unit in zip(indices, units, strict=True):
            if unit.shape[:2] != units[0].shape[:2]:
                raise ValueError(
                    f"The images differ in size: {self._name(indices[0])} is {units[0].shape[:2]} "
                    f"and {self._name(index)} is {unit.shape[:2]}. Pass image_size to resize them."
                )
        n_channels = max(unit.shape[-1] for unit in units)
        return np.array([with_channels(unit, n_channels) for unit in units])

    def stack(self, size: Size = None, n_channels: int | None = None) -> np.ndarray:
        """All images as float32 (n, height, width, 1 or 3); colour if any of them is."""
        if not isinstance(self.items, np.ndarray):
            return self.block(slice(None), size, n_channels)
        n, height, width, depth = self.items.shape
        colours = n_channels or (1 if depth < 3 else 3)
        out = np.empty((n, *(size or (height, width)), colours), np.float32)

        def fill(rows: slice) -> None:
            out[rows] = self.block(rows, size, n_channels)

        list(thread_map(fill, self.blocks(size)))
        return out

    def digests(self) -> list[str]:
        """A hash of each image's content, equal for repeats."""
        files = {item for item in self.items if isinstance(item, Path)}
        hashes = {file: self._file_digest(file) for file in files}
        return [
            hashes[item] if isinstance(item, Path) else self._pixel_digest(index)
            for index, item in enumerate(self.items)
        ]

    def distinct(self) -> tuple["Images", np.ndarray]:
        """The images without repeats, in order of first appearance, and each one's place there."""
        keys: Any = self.items
        if isinstance(keys, np.ndarray) and self.channels_first:
            keys = np.moveaxis(keys, 3, 1)
        if not (isinstance(keys, np.ndarray) and keys.flags.c_contiguous):
            keys = np.array(self.digests())  # a copy of a memory map might not fit in memory
        # As strings of bytes, whose comparison ends at the first difference.
        keys = keys.reshape(len(self), -1).view(f"V{keys.nbytes // len(self)}").ravel()
        order = keys.argsort(kind="stable")
        firsts, index = np.unique(order[keys.searchsorted(keys, sorter=order)], return_inverse=True)
        return self if len(firsts) == len(self) else self.take(firsts), index

    def take(self, rows: slice | np.ndarray) -> "Images":
        """Some of the images."""
        return replace(self, items=[self.items[row] for row in np.arange(len(self))[rows]])

    def as_given(self) -> Any:
        """A copy in the form in which they were passed, for other libraries' estimators."""
        if self.row_shape is None:
            return list(self.items)
        stack = np.moveaxis(np.array(self.items), 3, 1 if self.channels_first else 3)
        return stack.reshape(len(self), *self.row_shape)

    def verify(self, indices: Iterable[int]) -> None:
        """Refuse a damaged or oversized file among `indices` now, not midway through long work."""
        items = (self.items[index] for index in indices)
        list(thread_map(verify, (item for item in items if isinstance(item, Path))))

    def _name(self, index: int) -> str:
        item = self.items[index]
        return str(item if isinstance(item, Path) else getattr(item, "filename", "")) or (
            f"image {index}"
        )

    def _pixels(self, index: int) -> np.ndarray:
        item = self.items[index]
        return item if isinstance(item, np.ndarray) else decode(item, self._name(index))

    def _convert(
        self, pixels: np.ndarray, name: str, size: Size, n_channels: int | None
    ) -> np.ndarray:
        unit = to_unit(pixels, self.value_range, name, self.slack)
        unit = resize(unit, size) if size else unit
        return with_channels(unit, n_channels) if n_channels else unit

    def _file_digest(self, path: Path) -> str:
        with path.open("rb") as file:
            salted = hashlib.sha256(repr(self.value_range).encode())
            return hashlib.file_digest(file, lambda: salted).hexdigest()

    def _pixel_digest(self, index: int) -> str:
        pixels = np.ascontiguousarray(self._pixels(index))
        digest = hashlib.sha256(repr((pixels.shape, pixels.dtype.str, self.value_range)).encode())
        digest.update(pixels.data)
        return digest.hexdigest()
