"""What a fitted step does to a few trials."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._device import Array
from ..trials import Layout

Mask = np.ndarray | None  # over the last axis; None is every sample

BLOCK_BYTES = 2**22  # of input at a time: a core's share of the cache, and enough to hide Python


class Block(NamedTuple):
    """A few trials, or one tile of them. Its `values` may be the user's: never write to them."""

    values: Array  # a tensor only for a `portable` kernel
    rows: np.ndarray  # the trials' overall numbers
    coords: dict  # their coordinates
    notes: dict[str, dict[str, None]]  # the channels to name in each warning
    where: slice | None = None  # a tile is (series, time), and these of the trials' series
    samples: np.ndarray | None = None  # the samples that it holds, if not all
    out: np.ndarray | None = None  # where a kernel may put its result

    def locate(self, span: slice) -> slice:
        """Where the samples `span` lie in `values`."""
        if self.samples is None:
            return span
        return slice(*self.samples.searchsorted((span.start, span.stop)))

    def cut(self, span: slice, shift: int = 0) -> "Block":
        """Keep what is held of the samples `span`, and lower their numbers by `shift`."""
        part = self.locate(span)
        held = np.arange(part.start, part.stop) if self.samples is None else self.samples[part]
        return self._replace(values=self.values[..., part], samples=held - shift)

    def only(self, samples: np.ndarray) -> "Block":
        """Keep just these `samples`, all of which it holds."""
        index = samples if self.samples is None else self.samples.searchsorted(samples)
        return self._replace(values=self.values[..., index], samples=samples)

    def split(self, size: int) -> list["Block"]:
        """Tiles of `size` series each."""
        series = self.values.reshape(-1, self.values.shape[-1])
        spans = [slice(i, min(i + size, len(series))) for i in range(0, len(series), size)]
        return [self._replace(values=series[span], where=span) for span in spans]

    def numbers(self) -> np.ndarray:
        """Each series's place among all those of the block's trials."""
        if self.where is None:
            return np.arange(math.prod(self.values.shape[:-1])).reshape(self.values.shape[:-1])
        return np.arange(self.where.start, self.where.stop, self.where.step)

    def note(self, message: str, marked: np.ndarray, layout: Layout) -> None:
        """Add the channels of the `marked` series to a warning, which is given once per call."""
        names = self.notes.setdefault(message, {})
        if len(layout.dims) == 1 or layout.dims[0] != "channel":
            names["0"] = None
            return
        shape = (len(self.rows), *layout.shape[:-1])
        trials, channels = np.unravel_index(self.numbers()[marked], shape)[:2]
        if "electrode" in self.coords:
            found = self.coords["electrode"][1][trials, channels]
            subjects = self.coords["subject"][1][trials]
            names |= {f"{e} of {s}": None for e, s in zip(found, subjects, strict=True)}
        else:
            found = channels if layout.channels is None else layout.channels[channels]
            names |= dict.fromkeys(map(str, found))


class Kernel:
    """Turns blocks of trials into blocks that have `layout`."""

    layout: Layout
    rowwise = False  # whether it treats each series alone, and so can work on tiles
    portable = False  # whether it also takes the tiles of a kernel that has a `device`
    device: str | None = None
    passes = 1  # how much sooner than for a copy a second thread pays

    def reads(self, wanted: Mask) -> Mask:
        """The input samples that the output samples `wanted` depend on."""
        return None

    def apply(self, block: Block, wanted: Mask) -> Block:
        """The result, which holds at least the samples `wanted`."""
        raise NotImplementedError

    def parts(self, block: Block, wanted: Mask) -> list[Block]:
        """Pieces of `block` that can be computed one by one."""
        values = block.values
        if not self.rowwise or values.nbytes <= BLOCK_BYTES:
            return [block]
        return block.split(max(BLOCK_BYTES // (values.shape[-1] * values.itemsize), 1))

    def tiles(self, block: Block, wanted: Mask) -> Iterator[Block]:
        """The result for one of the `parts`, in pieces."""
        yield self.apply(block, wanted)


@dataclass
class Function(Kernel):
    """A kernel from a function of whole trials, ``(trial, ...)`` to ``(trial, *layout.shape)``."""

    layout: Layout
    function: Callable[[np.ndarray], np.ndarray]
    rowwise: bool = False
    passes: int = 1

    def apply(self, block: Block, wanted: Mask) -> Block:
        return block._replace(values=self.function(block.values))


@dataclass
class Into(Kernel):
    """Like `Function`, but it fills a contiguous ``out``, which saves the cheap steps a copy."""

    layout: Layout
    function: Callable[[Block, np.ndarray], None]
    passes: int = 1

    def apply(self, block: Block, wanted: Mask) -> Block:
        out = block.out
        if out is None:
            out = np.empty((len(block.values), *self.layout.shape), block.values.dtype)
        self.function(block, out)
        return block._replace(values=out)
