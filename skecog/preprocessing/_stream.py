"""Trials with a chain of kernels still to be applied, and the running of that chain."""

import math
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._memory import check_memory
from .._parallel import n_threads, on_cluster, parallel_map
from ..trials import Layout, Trials, find_absent
from ._chain import Plan, plan, run
from ._kernel import BLOCK_BYTES, Block, Kernel

_THREAD_BYTES = 2**22  # to copy, or as much work: the least that is worth waking a thread for
_DEVICE_BLOCKS, _DEVICE_THREADS = 8, 4  # a GPU needs more work per call, and holds each block
_EXPANSION = 6  # blocks' worth, the most that an intermediate may take: more would be fresh pages
_BUFFER = 512  # in broadcasting, NumPy copies rows shorter than its buffer, at half the speed
_CLUSTER_BLOCKS = 8  # per task, to outweigh the cost of sending one
_MOST_NAMED = 20
_PATIENCE = 3  # seconds before a progress bar appears

_Result = tuple[np.ndarray, dict[str, dict[str, None]]]  # with the notes for warnings


class _Task(NamedTuple):
    values: Any
    rows: np.ndarray
    coords: dict
    out: np.ndarray | None


class Stream(NamedTuple):
    """A step's input, which is computed only when asked for, a few trials at a time."""

    trials: Trials
    layout: Layout  # after the kernels
    kernels: tuple[Kernel, ...] = ()
    batch_size: int | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def then(self, kernel: Kernel) -> "Stream":
        """This stream with one more kernel."""
        return self._replace(layout=kernel.layout, kernels=(*self.kernels, kernel))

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
        check_memory(size, f"The output, {shape} in {self.trials.dtype},", remedy, share)

    def collect(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Compute the trials `rows`, or all of them. NaN is checked for on the way."""
        n = len(self.trials) if rows is None else len(rows)
        out = np.empty((n, *self.layout.shape), self.trials.dtype)
        size, threads = self._share(n, out.itemsize)
        job = _Job(plan(self.kernels), self.trials.layout, size, threads, out.shape[1:], out.dtype)
        results = parallel_map(job.run, self._tasks(rows, size, out), threads)
        notes: dict[str, dict[str, None]] = {}
        done = 0
        for result, found in _counted(results, n) if self.verbose and n > size else results:
            if result.base is not out:
                out[done : done + len(result)] = result
            for message, names in found.items():
                notes.setdefault(message, {}).update(names)
            done += len(result)
        for message, names in notes.items():
            listed = ", ".join(sorted(names, key=lambda name: (len(name), name))[:_MOST_NAMED])
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            warnings.warn(message.format(listed + more), stacklevel=4)
        return out

    def _share(self, n: int, itemsize: int) -> tuple[int, int]:
        """The trials in each of even blocks, and as many threads as the work is worth."""
        size = math.prod(self.trials.layout.shape) * itemsize
        work = n * size * sum(kernel.passes for kernel in self.kernels)
        threads = max(min(n_threads(self.n_jobs), work // _THREAD_BYTES), 1)
        room = BLOCK_BYTES
        if any(kernel.device for kernel in self.kernels):
            room, threads = room * _DEVICE_BLOCKS, min(threads, _DEVICE_THREADS)
        for kernel, following in pairwise(self.kernels):
            if not following.rowwise:
                size = max(size, math.prod(kernel.layout.shape) * itemsize // _EXPANSION)
        rounds = math.ceil(n / threads / (self.batch_size or max(room // size, 1)))
        return math.ceil(n / threads / rounds), threads

    def _tasks(self, rows: np.ndarray | None, size: int, out: np.ndarray) -> Iterator[_Task]:
        values, remote = self.trials.values, on_cluster()
        if hasattr(values, "dask"):
            size = max(size, values.chunksize[0])  # any read computes a whole chunk
        elif remote and self.batch_size is None:
            size *= _CLUSTER_BLOCKS
        numbers = np.arange(len(out)) if rows is None else rows
        for start in range(0, len(out), size):
            part = slice(start, start + size)
            index = part if rows is None else rows[part]
            # A worker elsewhere gets its own trials alone, and sends its result back.
            given = np.asarray(values[index]) if remote else values[index]
            yield _Task(given, numbers[part], self.coords_of(index), None if remote else out[part])


def _coords_of(coords: dict, index: slice | np.ndarray) -> dict:
    return {name: (dims, values[index]) for name, (dims, values) in coords.items()}


def _counted(results: Iterator[_Result], n: int) -> Iterator[_Result]:
    with tqdm(total=n, unit="trial", delay=_PATIENCE) as bar:
        for result in results:
            yield result
            bar.update(len(result[0]))


class _Job(NamedTuple):
    """What all tasks have in common."""

    steps: Plan
    source: Layout
    size: int  # of a block, in trials
    threads: int
    shape: tuple[int, ...]  # of one trial's result
    dtype: np.dtype

    def run(self, task: _Task) -> _Result:
        values, out = np.asarray(task.values), task.out
        if out is None:
            out = np.empty((len(values), *self.shape), self.dtype)
        notes: dict[str, dict[str, None]] = {}
        with np.errstate():  # which restores the buffer's size
            np.setbufsize(_BUFFER)
            for start in range(0, len(values), self.size):
                part = slice(start, start + self.size)
                floats, rows = values[part].astype(self.dtype, copy=False), task.rows[part]
                find_absent(floats, self.source, rows)
                block = Block(floats, rows, _coords_of(task.coords, part), notes)
                run(self.steps, block, out[part], self.threads)
        return out, notes
