"""Spread independent tasks over threads, or over the Dask cluster that joblib is set to use."""

import itertools
import math
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import cache, partial
from numbers import Integral
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

BLOCK_VALUES = 2**19  # at a time: what stays in the processor's cache

_busy = threading.Lock()  # held while the threads run, so that nested calls start no more
_limiting = threading.Lock()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    # Kept, since new threads start with cold memory; per process, since a fork has no threads.
    # Not joblib's threads: they poll for results, which adds 10 ms to every call.
    return ThreadPoolExecutor(workers, "skecog")


def on_cluster() -> bool:
    """Whether ``joblib.parallel_config(backend="dask")`` is in force."""
    return type(get_active_backend()[0]).__name__ == "DaskDistributedBackend"


def n_threads(n_jobs: int | None = None) -> int:
    """How many threads to use: `n_jobs`, but no more than this process's share of the cores.

    joblib, Dask and ``OMP_NUM_THREADS`` all state that share through the BLAS thread limit.
    """
    cores = min([pool.num_threads for pool in _blas().lib_controllers] or [joblib.cpu_count()])
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs={n_jobs!r} must be a number of cores, or None for all.")
    return min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1)


def blas_threads(limit: int | None) -> Any:
    """A context in which linear algebra uses at most `limit` threads."""
    return nullcontext() if limit is None or _busy.locked() else _lower_limit(limit)


def _lower_limit(limit: int) -> Any:
    # Of several threads, only the first may: a later one would restore the lowered limit for good.
    with _limiting:
        return _blas().limit(limits=limit) if n_threads() > limit else nullcontext()


def share(value: Any) -> Any:
    """Send `value` to the cluster once. Pass the result to joblib's tasks, which `receive` it."""
    if not on_cluster():
        return value
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # As a task, which the scheduler can run again: scattered data die with their worker.
        return get_active_backend()[0].client.submit(partial(_same, value), pure=False)


def receive(shared: Any) -> Any:
    """The value that `share` sent."""
    # With a single worker, joblib runs the tasks in this process, where nothing has fetched it.
    return shared.result() if type(shared).__module__.startswith("distributed.") else shared


def _same(value: T) -> T:
    return value


def even_blocks(n_rows: int, row_size: int) -> list[slice]:
    """Cut rows of `row_size` values into runs of equal length, each of which fits the cache.

    >>> even_blocks(10, 100_000)
    [slice(0, 5, None), slice(5, 10, None)]
    """
    count = min(math.ceil(n_rows * row_size / BLOCK_VALUES), n_rows)
    return [slice(i * n_rows // count, (i + 1) * n_rows // count) for i in range(count)]


def parallel_map(
    function: Callable[..., R],
    items: Iterable[Any],
    n_jobs: int | None = None,
    *,
    shared: Iterable[Any] = (),
) -> Iterator[R]:
    """Yield ``function(*shared, item)`` in order, drawing only a few items ahead.

    On a cluster, `shared` is sent once, while `function` and one item travel with each task.
    """
    if not on_cluster():
        return thread_map(partial(function, *shared), items, n_jobs)
    sent = [share(value) for value in shared]
    run = joblib.Parallel(n_jobs=-1, batch_size=1, return_as="generator")
    # The item is bound in, or joblib would scatter it if it is a large array.
    return run(joblib.delayed(partial(_call, function, item))(*sent) for item in items)


def _call(function: Callable[..., R], item: Any, *shared: Any) -> R:
    return function(*map(receive, shared), item)


def thread_map(
    function: Callable[[T], R], items: Iterable[T], n_jobs: int | None = None
) -> Iterator[R]:
    """Like `parallel_map`, but always in this process, so that tasks may share arrays."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    items = itertools.chain(first, items)
    workers = n_threads(n_jobs) if len(first) > 1 else 1
    if workers == 1 or not _busy.acquire(blocking=False):
        yield from map(function, items)
        return
    pool = _pool(workers - 1, os.getpid())
    pending: deque[tuple[T, Future[R]]] = deque()
    limit = _lower_limit(1)
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > 2 * workers:
                yield _oldest(function, pending)
        while pending:
            yield _oldest(function, pending)
    finally:
        try:
            if running := [task for _, task in pending if not task.cancel()]:
                wait(running)
        finally:
            limit.__exit__(None, None, None)
            _busy.release()


def _oldest(function: Callable[[T], R], pending: deque[tuple[T, Future[R]]]) -> R:
    """Pop the first result. Until it is there, this thread takes on tasks that none has begun.

    Sleeping instead would leave short tasks waiting for one thread after another to wake.
    """
    for i in range(len(pending)):
        item, task = pending[i]
        if pending[0][1].done():
            break
        if task.cancel():
            taken: Future[R] = Future()
            try:
                taken.set_result(function(item))
            except Exception as error:  # raised in its turn, so that the first error is reported
                taken.set_exception(error)
            pending[i] = item, taken
    result = pending[0][1].result()
    pending.popleft()
    return result
