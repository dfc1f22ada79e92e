"""One lazy collection for every form in which images are passed."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from .._parallel import thread_map
from ._decode import decode, verify
from ._pixels import ROUNDING, ValueRange, check_values, resize, to_unit, with_channels

Item = Path | Image.Image | np.ndarray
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
    """

    items: Sequence[Item] | np.ndarray
    value_range: ValueRange
    row_shape: tuple[int, ...] | None = None
    channels_first: bool = False

    def __len__(self) -> int:
        return len(self.items)

    def read(self, index: int, size: Size = None, n_channels: int | None = None) -> np.ndarray:
        """Image `index` as float32 (height, width, 1 or 3) in 0..1, resized if `size` is given."""
        pixels = self._pixels(index)
        if pixels.dtype.kind == "f" and not isinstance(self.items[index], np.ndarray):
            check_values(pixels, self.value_range, self._name(index), ROUNDING)
        unit = to_unit(pixels, self.value_range)
        unit = resize(unit, size) if size else unit
        return with_channels(unit, n_channels) if n_channels else unit

    def stack(self, size: Size = None, n_channels: int | None = None) -> np.ndarray:
        """All images as float32 (n, height, width, 1 or 3); colour if any of them is."""
        if isinstance(self.items, np.ndarray) and size in (None, self.items.shape[1:3]):
            stack = to_unit(self.items, self.value_range)
            return np.ascontiguousarray(with_channels(stack, n_channels or stack.shape[-1]))
        units = thread_map(lambda i: self.read(i, size, n_channels), range(len(self)))
        for index, unit in enumerate(units):
            if unit.shape[:2] != units[0].shape[:2]:
                raise ValueError(
                    f"The images differ in size: {self._name(0)} is {units[0].shape[:2]} and "
                    f"{self._name(index)} is {unit.shape[:2]}. Pass image_size to resize them."
                )
        n_channels = max(unit.shape[-1] for unit in units)
        return np.array([with_channels(unit, n_channels) for unit in units])

    def digests(self) -> list[str]:
        """A hash of each image's content, equal for repeats."""
        files = {item for item in self.items if isinstance(item, Path)}
        hashes = {file: self._file_digest(file) for file in files}
        return [
            hashes[item] if isinstance(item, Path) else self._pixel_digest(index)
            for index, item in enumerate(self.items)
        ]

    def distinct(self) -> tuple["Images", np.ndarray]:
        """The images less exact copies, in order of first appearance, and each one's place there.

        This saves work. Whether images count as one stimulus is for `model_selection` to say.
        """
        index = pd.factorize(np.array(self.digests()))[0]
        firsts = np.unique(index, return_index=True)[1]
        return self if len(firsts) == len(self) else self.take(firsts), index

    def take(self, rows: slice | np.ndarray) -> "Images":
        """Some of the images."""
        return replace(self, items=[self.items[row] for row in np.arange(len(self))[rows]])

    def as_given(self) -> list[Item] | np.ndarray:
        """A copy in the form in which they were passed, for other libraries' estimators."""
        if self.row_shape is None:
            return list(self.items)
        stack = np.moveaxis(np.array(self.items), 3, 1 if self.channels_first else 3)
        return stack.reshape(len(self), *self.row_shape)

    def verify(self, indices: Iterable[int]) -> None:
        """Refuse a damaged or oversized file among `indices` now, not midway through long work."""
        items = (self.items[index] for index in indices)
        thread_map(verify, (item for item in items if isinstance(item, Path)))

    def _name(self, index: int) -> str:
        item = self.items[index]
        file = item if isinstance(item, Path) else getattr(item, "filename", "")
        return str(file) or f"image {index}"

    def _pixels(self, index: int) -> np.ndarray:
        item = self.items[index]
        return item if isinstance(item, np.ndarray) else decode(item, self._name(index))

    def _file_digest(self, path: Path) -> str:
        with path.open("rb") as file:
            salted = hashlib.sha256(repr(self.value_range).encode())
            return hashlib.file_digest(file, lambda: salted).hexdigest()

    def _pixel_digest(self, index: int) -> str:
        pixels = np.ascontiguousarray(self._pixels(index))
        digest = hashlib.sha256(repr((pixels.shape, pixels.dtype.str, self.value_range)).encode())
        digest.update(pixels.data)
        return digest.hexdigest()
