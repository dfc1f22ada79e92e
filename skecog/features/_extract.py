"""Fill a feature matrix from the cache, and by computing the images that it lacks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .._memory import check_memory
from .._parallel import on_cluster, parallel_map, thread_map
from .._progress import progress
from ..images import Images
from ._cache import FeatureCache

_CHEAP_PIXELS = 2**16  # in a batch
_MOST_STREAMS = 8  # each holds some 200 MB of maps
_MAX_SPARE_FEATURES = 2**20  # per image: layers not asked for are kept only while they are small


class Extractor(Protocol):
    """Anything that turns pixels into named layers of features."""

    @property
    def size(self) -> tuple[int, int]:
        """The input's height and width."""

    @property
    def n_channels(self) -> int:
        """1 for grey input, or 3 for colour."""

    @property
    def layers(self) -> list[str]:
        """Every layer that can be read, in the order in which they are computed."""

    @property
    def main_layers(self) -> list[str]:
        """The layers that ``"all"`` stands for."""

    @property
    def runs_in_threads(self) -> bool:
        """Whether several threads of the CPU should each compute their own images."""

    def layer_shape(self, layer: str, pool_size: int | None) -> tuple[int, ...]:
        """(channels, rows, columns) of a map after pooling, or else (units,)."""

    def activations(
        self, pixels: Tensor, layers: Sequence[str], pool_size: int | None
    ) -> dict[str, Tensor]:
        """float32 (n, features) for each layer, from (n, channels, H, W) in 0..1."""


class Loader(Protocol):
    """What a fitted transformer keeps, and sends to a cluster, in place of a large extractor."""

    def load(self) -> Extractor:
        """The extractor."""


def average_maps(output: Tensor, pool_size: int | None) -> Tensor:
    """Average (n, channels, H, W) to `pool_size` cells a side, and flatten to a float32 copy."""
    if output.ndim == 4 and pool_size == 1:  # torch's mean would first copy bfloat16 to float32
        return output.sum((2, 3)).float() / math.prod(output.shape[2:])
    if output.ndim == 4 and pool_size is not None:
        output = F.adaptive_avg_pool2d(output, pool_size)
    return output.flatten(1).to(torch.float32, copy=True)


def as_grey(pixels: Tensor) -> Tensor:
    """The luminance (n, 1, H, W) of grey or colour images, weighted as when images are read."""
    if pixels.shape[1] == 1:
        return pixels
    return 0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]


def is_out_of_memory(error: Exception) -> bool:
    """Whether torch ran out of memory, which on the CPU is a plain RuntimeError."""
    return isinstance(error, torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


@dataclass(frozen=True)
class Extraction:
    """What to compute for each image, and in which columns to put it."""

    loader: Loader
    slices: dict[str, slice]
    pool_size: int | None

    def run(
        self, images: Images, cache: FeatureCache | None, batch_size: int, verbose: bool
    ) -> np.ndarray:
        """The (n, features) matrix."""
        width = max(columns.stop for columns in self.slices.values())
        remedy = "Pass a smaller pool_size, or fewer layers."
        check_memory(4 * len(images) * width, f"{len(images)} x {width} features", remedy)
        out = np.empty((len(images), width), dtype=np.float32)
        rows = defaultdict(list)
        for index, digest in enumerate(images.digests()):
            rows[digest].append(index)

        def fill(digest: str, found: Mapping[str, np.ndarray]) -> None:
            out[rows[digest]] = np.concatenate([found[name] for name in self.slices])

        missing = {}
        for digest, indices in rows.items():
            found = cache.read(digest, list(self.slices)) if cache else {}
            if len(found) == len(self.slices):
                fill(digest, found)
            else:
                missing[digest] = indices[0]
        if not missing:
            return out
        images.verify(missing.values())
        layers = list(self.slices)
        if cache:
            # An image that comes back for a deeper layer is likely to come back again, as in a
            # search over layers. Its second pass runs to the end, and so is its last.
            layers += self._spare_layers(to_the_end=any(map(cache.knows, missing)))
        computed = self._compute(images, list(missing.values()), layers, batch_size)
        bar = progress("Features", verbose, missing, unit="image")
        for digest, found in zip(bar, computed, strict=True):
            fill(digest, found)
            if cache:
                cache.write(digest, found)
        if cache:
            cache.trim()
        return out

    def _spare_layers(self, to_the_end: bool) -> list[str]:
        """The main layers that were not asked for, but that the same pass can give."""
        extractor = self.loader.load()
        order = extractor.layers
        passed = order if to_the_end else order[: max(map(order.index, self.slices))]
        spare = [
            name for name in extractor.main_layers if name in passed and name not in self.slices
        ]
        try:
            size = sum(math.prod(extractor.layer_shape(name, self.pool_size)) for name in spare)
        except ValueError:  # one of them cannot be pooled
            return []
        return spare if size <= _MAX_SPARE_FEATURES else []

    def _compute(
        self, images: Images, indices: list[int], layers: list[str], batch_size: int
    ) -> Iterator[dict[str, np.ndarray]]:
        """Each layer's activations, for one image after another."""
        extractor = self.loader.load()

        def read(index: int) -> np.ndarray:
            return images.read(index, extractor.size, extractor.n_channels)

        # torch spreads each operation over its threads. Where it can be done, it is a fifth faster
        # to give each thread batches of its own, as many to each.
        n_threads, n_streams = torch.get_num_threads(), 1
        if extractor.runs_in_threads and not on_cluster():
            n_streams = min(n_threads, _MOST_STREAMS, len(indices))
        n_batches = n_streams * math.ceil(len(indices) / (n_streams * batch_size))
        parts = np.array_split(indices, min(n_batches, len(indices)))
        batches = (np.stack(thread_map(read, part)) for part in parts)
        threads_each = n_threads // n_streams if n_streams > 1 else None
        shared = self.loader, layers, self.pool_size, batch_size, threads_each
        try:
            for found in parallel_map(_compute_batch, batches, n_streams, shared=shared):
                yield from found
        finally:
            if n_streams > 1:
                torch.set_num_threads(n_threads)


def _compute_batch(
    loader: Loader,
    layers: list[str],
    pool_size: int | None,
    batch_size: int,
    n_threads: int | None,
    batch: np.ndarray,
) -> list[dict[str, np.ndarray]]:
    if n_threads is not None:
        torch.set_num_threads(n_threads)
    extractor, n_images = loader.load(), len(batch)
    # torch's kernels, and so its rounding, depend on the batch's size. Where a full batch costs
    # little, filling it up gives an image the same features whichever others come with it.
    if batch_size * math.prod(extractor.size) <= _CHEAP_PIXELS:
        batch = np.resize(batch, (batch_size, *batch.shape[1:]))
    pixels = torch.from_numpy(batch).permute(0, 3, 1, 2)
    try:
        with torch.inference_mode():
            found = extractor.activations(pixels, layers, pool_size)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise MemoryError(
            f"batch_size={batch_size} images do not fit in the device's memory ({error}). "
            "Pass a smaller batch_size, or another device."
        ) from error
    arrays = {name: rows.cpu().numpy() for name, rows in found.items()}
    return [{name: arrays[name][index] for name in arrays} for index in range(n_images)]
