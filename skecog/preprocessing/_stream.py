"""Trials with a chain of kernels still to be applied, and the running of that chain."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psutil
from tqdm import tqdm

from .._parallel import n_threads, on_cluster, parallel_map
from ..trials import Layout, Trials, find_absent
from ._kernel import Block, Kernel, Mask, plan, run

_BLOCK_VALUES = 400_000  # of input at a time: about what a core's cache holds
_CLUSTER_BLOCKS = 16  # per task, to outweigh the cost of sending one
_SMALL_BYTES = 2**24  # an output for which asking about memory would take longer than the step
_MOST_NAMED = 20
_PATIENCE = 3  # seconds before a progress bar appears


@dataclass(frozen=True)
class Stream:
    """A step's input, which is computed only when asked for, a few trials at a time."""

    trials: Trials
    layout: Layout  # after the kernels
    kernels: tuple[Kernel, ...] = ()
    batch_size: int | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def then(self, kernel: Kernel) -> "Stream":
        """This stream with one more kernel."""
        return replace(self, layout=kernel.layout, kernels=(*self.kernels, kernel))

    def spread(self, n: int) -> np.ndarray:
        """The numbers of at most `n` evenly spaced trials."""
        return np.linspace(0, len(self.trials) - 1, min(n, len(self.trials))).astype(int)

    def coords_of(self, rows: slice | np.ndarray) -> dict:
        """The coordinates of some trials."""
        return _coords_of(self.trials.coords, rows)

    def refuse_stack(self, what: str) -> None:
        """Raise if the trials are stacked subjects, whose columns are not one electrode each."""
        if "electrode" in self.trials.coords:
            raise ValueError(
                f"{what} depends on which electrode is which, so it cannot take stacked "
                "subjects. Apply it to each subject before stack_subjects."
            )

    def check_memory(self, share: float, remedy: str) -> None:
        """Refuse an output that needs more than `share` of the machine's memory, or is not free."""
        shape = (len(self.trials), *self.layout.shape)
        size = math.prod(shape) * self.trials.dtype.itemsize
        if size < _SMALL_BYTES:
            return
        memory = psutil.virtual_memory()
        limit = min(share * memory.total, memory.available)
        if size > limit:
            raise MemoryError(
                f"The output, {shape} in {self.trials.dtype}, would take {size / 1e9:.1f} GB, and "
                f"{limit / 1e9:.1f} GB can be spared. {remedy}"
            )

    def collect(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Compute the trials `rows`, or all of them. NaN is checked for on the way."""
        n = len(self.trials) if rows is None else len(rows)
        out = np.empty((n, *self.layout.shape), self.trials.dtype)
        size = self.batch_size or max(_BLOCK_VALUES // math.prod(self.trials.layout.shape), 1)
        size = min(size, math.ceil(n / n_threads(self.n_jobs))) if n > 1 else 1
        work = partial(
            _work, plan(self.kernels), self.trials.layout, size, out.shape[1:], out.dtype
        )
        notes: dict[str, dict[str, None]] = {}
        with tqdm(total=n, unit="trial", delay=_PATIENCE, disable=not self.verbose) as bar:
            done = 0
            for result, found in parallel_map(work, self._tasks(rows, size, out), self.n_jobs):
                if result.base is not out:
                    out[done : done + len(result)] = result
                for message, names in found.items():
                    notes.setdefault(message, {}).update(names)
                done += len(result)
                bar.update(len(result))
        for message, names in notes.items():
            listed = ", ".join(sorted(names, key=lambda name: (len(name), name))[:_MOST_NAMED])
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            warnings.warn(message.format(listed + more), stacklevel=4)
        return out

    def _tasks(
        self, rows: np.ndarray | None, size: int, out: np.ndarray
    ) -> Iterator[tuple[Block, np.ndarray | None]]:
        values, remote = self.trials.values, on_cluster()
        if hasattr(values, "dask"):
            size = max(size, values.chunksize[0])  # any read computes a whole chunk
        elif remote and self.batch_size is None:
            size *= _CLUSTER_BLOCKS
        numbers = np.arange(len(out)) if rows is None else rows
        for start in range(0, len(out), size):
            part = slice(start, start + size)
            index = part if rows is None else rows[part]
            block = Block(values[index], numbers[part], self.coords_of(index))
            # A worker elsewhere gets its own trials alone, and sends its result back.
            yield (
                (replace(block, values=np.asarray(block.values)), None)
                if remote
                else (block, out[part])
            )


def _coords_of(coords: dict, index: slice | np.ndarray) -> dict:
    return {name: (dims, values[index]) for name, (dims, values) in coords.items()}


def _work(
    steps: list[tuple[Kernel, Mask]],
    layout: Layout,
    size: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    task: tuple[Block, np.ndarray | None],
) -> tuple[np.ndarray, dict[str, dict[str, None]]]:
    batch, out = task
    values = np.asarray(batch.values)
    if out is None:
        out = np.empty((len(values), *shape), dtype)
    for start in range(0, len(values), size):
        part = slice(start, start + size)
        floats, rows = values[part].astype(dtype, copy=False), batch.rows[part]
        find_absent(floats, layout, rows)
        block = replace(batch, values=floats, rows=rows, coords=_coords_of(batch.coords, part))
        run(steps, block, out[part])
    return out, batch.notes
