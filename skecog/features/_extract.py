"""Fill a feature matrix from the cache, and from the network for the images that it lacks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from tqdm.auto import tqdm

from skecog._parallel import parallel_map, thread_map
from skecog.images import Images

from ._cache import FeatureCache
from ._network import Network, Pretrained

_CHEAP_PIXELS = 2**16
_MAX_SPARE_FEATURES = 2**20  # per image: layers not asked for are kept only while they are small


@dataclass(frozen=True)
class Extraction:
    """What to compute for each image."""

    source: Network | Pretrained
    weights: str
    slices: dict[str, slice]
    pool_size: int | None

    def network(self) -> Network:
        """The network, provided that it still has the weights it had in `fit`."""
        network = self.source.load()
        if network.weights != self.weights:
            raise ValueError("The model's weights differ from those seen in fit. Call fit again.")
        return network

    def run(
        self,
        images: Images,
        cache: FeatureCache | None,
        *,
        batch_size: int,
        searching: bool,
        verbose: bool,
    ) -> np.ndarray:
        """The (n, features) matrix. `searching` says that other layers will be asked for next."""
        rows = defaultdict(list)
        for index, digest in enumerate(images.digests()):
            rows[digest].append(index)
        width = max(columns.stop for columns in self.slices.values())
        out = np.empty((len(images), width), dtype=np.float32)

        def fill(digest: str, found: dict[str, np.ndarray]) -> None:
            out[rows[digest]] = np.concatenate([found[name] for name in self.slices])

        def not_cached(digests: Iterable[str]) -> Iterator[str]:
            for digest in digests:
                found = cache.read(digest, list(self.slices)) if cache else {}
                if len(found) == len(self.slices):
                    fill(digest, found)
                else:
                    yield digest

        missing, layers = list(not_cached(rows)), list(self.slices)
        if not missing:
            return out
        images.verify(rows[digest][0] for digest in missing)
        if cache:
            # Coming back to an image for a deeper layer is a search too.
            layers = self._with_spare_layers(searching or any(map(cache.knows, missing)))
        if cache and searching:
            # A search's other processes lack the same images. In random orders, and with a second
            # look at the cache, they share the work.
            np.random.default_rng().shuffle(missing)
        bar = tqdm(missing, "Features", unit="image", delay=3, disable=None if verbose else True)
        wanted = ((digest, rows[digest][0]) for digest in not_cached(bar))
        for digest, found in self._compute(images, wanted, layers, batch_size):
            fill(digest, found)
            if cache:
                cache.write(digest, found)
        if cache:
            cache.trim()
        return out

    def _with_spare_layers(self, to_the_end: bool) -> list[str]:
        """The layers asked for, and the main ones that the same pass can give."""
        network = self.network()
        order = list(network.shapes)
        passed = order if to_the_end else order[: max(map(order.index, self.slices))]
        spare = [name for name in network.main_layers if name in passed and name not in self.slices]
        small = sum(network.width(name, self.pool_size) for name in spare) <= _MAX_SPARE_FEATURES
        return [*self.slices, *spare] if small else list(self.slices)

    def _compute(
        self, images: Images, wanted: Iterator[tuple[str, int]], layers: list[str], batch_size: int
    ) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        """Each layer's activations for each (digest, index) that is `wanted`."""
        network = self.network()
        read = partial(images.read, size=network.size, n_channels=network.n_channels)

        def next_batch() -> dict[str, np.ndarray]:
            indices = dict(islice(wanted, batch_size))
            return dict(zip(indices, list(thread_map(read, indices.values())), strict=True))

        batches = iter(next_batch, {})
        # One batch at a time in this process, since torch already uses every core.
        for found in parallel_map(partial(self._forward, layers, batch_size), batches, n_jobs=1):
            yield from found.items()

    def _forward(
        self, layers: Sequence[str], batch_size: int, batch: dict[str, np.ndarray]
    ) -> dict[str, dict[str, np.ndarray]]:
        network, stack = self.network(), np.stack(list(batch.values()))
        # torch's kernels, and so its rounding, depend on the batch's size. Where a full batch
        # costs little, filling it up keeps an image's features independent of its company.
        if batch_size * math.prod(network.size) <= _CHEAP_PIXELS:
            stack = np.resize(stack, (batch_size, *stack.shape[1:]))
        pixels = torch.from_numpy(stack).permute(0, 3, 1, 2)
        with torch.inference_mode():
            found = network.activations(pixels, layers, self.pool_size)
        joined = torch.cat(list(found.values()), dim=1).cpu().numpy()  # one wait for a GPU
        ends = np.cumsum([rows.shape[1] for rows in found.values()])
        arrays = dict(zip(found, np.split(joined, ends[:-1], axis=1), strict=True))
        return {key: {name: arrays[name][i] for name in arrays} for i, key in enumerate(batch)}
