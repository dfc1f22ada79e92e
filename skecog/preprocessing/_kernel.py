"""What a fitted step does to a few trials, and how such kernels chain.

Two things make a chain fast. Each kernel says which samples it reads, so that those before it
can skip the rest. And a kernel that expands the data hands over small tiles, which the kernels
after it reduce while they are still in the processor's cache.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..trials import Layout

Mask = np.ndarray | None  # over the last axis; None is every sample


@dataclass(frozen=True)
class Block:
    """A few trials, or one tile of them. Its `values` may be the user's: never write to them."""

    values: np.ndarray
    rows: np.ndarray  # the trials' overall numbers
    coords: dict  # their coordinates
    where: tuple[slice, ...] = ()  # a tile's place along the leading axes
    samples: np.ndarray | None = None  # the samples that it holds, if not all
    out: np.ndarray | None = None  # where the chain's last kernel may put its result
    notes: dict[str, dict[str, None]] = field(default_factory=dict)

    def locate(self, span: slice) -> slice:
        """Where the samples `span` lie in `values`."""
        if self.samples is None:
            return span
        return slice(*self.samples.searchsorted((span.start, span.stop)))

    def cut(self, span: slice, shift: int = 0) -> "Block":
        """Keep what is held of the samples `span`, and lower their numbers by `shift`."""
        part = self.locate(span)
        held = np.arange(part.start, part.stop) if self.samples is None else self.samples[part]
        return replace(self, values=self.values[..., part], samples=held - shift)

    def note(self, message: str, marked: np.ndarray, layout: Layout) -> None:
        """Add the channels of the `marked` series to a warning, which is given once per call."""
        names = self.notes.setdefault(message, {})
        if marked.ndim == 1 or layout.dims[0] != "channel":
            names["0"] = None
            return
        trials, channels = np.nonzero(marked.reshape(*marked.shape[:2], -1).any(axis=2))
        if self.where:
            trials, channels = trials + self.where[0].start, channels + self.where[1].start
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

    def reads(self, wanted: Mask) -> Mask:
        """The input samples that the output samples `wanted` depend on."""
        return None

    def apply(self, block: Block, wanted: Mask) -> Block:
        """The result, which holds at least the samples `wanted`."""
        raise NotImplementedError

    def tiles(self, block: Block, wanted: Mask) -> Iterator[Block]:
        """The result in pieces."""
        yield self.apply(block, wanted)


@dataclass
class Function(Kernel):
    """A kernel from a function of whole trials, ``(trial, ...)`` to ``(trial, *layout.shape)``."""

    layout: Layout
    function: Callable[[np.ndarray], np.ndarray]

    def apply(self, block: Block, wanted: Mask) -> Block:
        return replace(block, values=self.function(block.values))


@dataclass
class Into(Kernel):
    """Like `Function`, but it fills a contiguous ``out``, which saves the cheap steps a copy."""

    layout: Layout
    function: Callable[[Block, np.ndarray], None]

    def apply(self, block: Block, wanted: Mask) -> Block:
        out = block.out
        if out is None:
            out = np.empty((len(block.values), *self.layout.shape), block.values.dtype)
        self.function(block, out)
        return replace(block, values=out)


def plan(kernels: Sequence[Kernel]) -> list[tuple[Kernel, Mask]]:
    """Pair each kernel with the samples that later ones want from it."""
    wanted: Mask = None
    steps = []
    for kernel in reversed(kernels):
        steps.append((kernel, wanted))
        wanted = kernel.reads(wanted)
    return steps[::-1]


def run(steps: Sequence[tuple[Kernel, Mask]], block: Block, out: np.ndarray) -> None:
    """Pass whole trials through a `plan`, into `out`."""
    if not steps:
        out[...] = block.values
        return
    end = next((i for i, (k, _) in enumerate(steps) if i and not k.rowwise), len(steps))
    (first, wanted), last = steps[0], steps[end - 1][0]
    whole = out if end == len(steps) else None
    for tile in first.tiles(replace(block, out=out) if len(steps) == 1 else block, wanted):
        for kernel, samples in steps[1:end]:
            if kernel is last and whole is out:
                tile = replace(tile, out=out[tile.where])
            tile = kernel.apply(tile, samples)
        if whole is None and not tile.where:
            whole = tile.values
        elif tile.values is not tile.out:
            if whole is None:
                whole = np.empty((len(out), *last.layout.shape), out.dtype)
            whole[tile.where] = tile.values
    if whole is not None and end < len(steps):
        run(steps[end:], replace(block, values=whole), out)
