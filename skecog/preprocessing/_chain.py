"""Pass a block of trials through a chain of kernels.

Two things make a chain fast. Each kernel says which samples it reads, so that those before it
can skip the rest. And a kernel that expands the data hands over small tiles, which the kernels
after it reduce while they are still in the processor's cache.
"""

from collections.abc import Sequence

import numpy as np

from .._device import copy_to, to_numpy
from .._parallel import thread_map
from ._kernel import Block, Kernel, Mask

Plan = Sequence[tuple[Kernel, Mask]]


def plan(kernels: Sequence[Kernel]) -> Plan:
    """Pair each kernel with the samples that later ones want from it."""
    wanted: Mask = None
    steps = []
    for kernel in reversed(kernels):
        steps.append((kernel, wanted))
        wanted = kernel.reads(wanted)
    return steps[::-1]


def run(steps: Plan, block: Block, out: np.ndarray, threads: int) -> None:
    """Pass whole trials through `steps`, into `out`, which is contiguous."""
    if not steps:
        out[...] = block.values
        return
    start = 0
    for end in range(1, len(steps)):
        if not steps[end][0].rowwise:
            last, wanted = steps[end - 1]
            samples = None if wanted is None else np.flatnonzero(wanted)
            *series, n_times = last.layout.shape
            shape = (len(out), *series, n_times if samples is None else len(samples))
            whole = np.empty(shape, out.dtype)
            _run_tiles(steps[start:end], block, whole, samples, threads)
            start, block = end, block._replace(values=whole, samples=samples)
    _run_tiles(steps[start:], block, out, None, threads)


def _run_tiles(
    steps: Plan, block: Block, out: np.ndarray, samples: np.ndarray | None, threads: int
) -> None:
    """Apply one kernel and the rowwise ones after it, and put the result's `samples` in `out`."""
    first, wanted = steps[0]
    direct = steps[-1][0] if samples is None else None  # the kernel that may write to `out`

    def place(tile: Block) -> np.ndarray:
        return out if tile.where is None else out.reshape(-1, out.shape[-1])[tile.where]

    def fill(part: Block) -> None:
        if first is direct:
            part = part._replace(out=place(part))
        for tile in first.tiles(part, wanted):
            for kernel, needed in steps[1:]:
                values = tile.values if kernel.portable else to_numpy(tile.values)
                room = place(tile) if kernel is direct and isinstance(values, np.ndarray) else None
                tile = kernel.apply(tile._replace(values=values, out=room), needed)
            if tile.values is not tile.out:
                copy_to(place(tile), (tile if samples is None else tile.only(samples)).values)

    # Where there is one block, such as a single long trial, its parts get the threads.
    list(thread_map(fill, first.parts(block, wanted), threads))
