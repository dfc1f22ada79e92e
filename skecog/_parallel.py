"""Spread independent tasks over threads, or over the Dask cluster that joblib is set to use."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


def on_cluster() -> bool:
    """Whether ``joblib.parallel_config(backend="dask")`` is in force."""
    return type(get_active_backend()[0]).__name__ == "DaskDistributedBackend"


def n_threads(n_jobs: int | None = None) -> int:
    """How many threads to use: `n_jobs`, but no more than this process's share of the cores.

    joblib, Dask and ``OMP_NUM_THREADS`` all state that share through the BLAS thread limit.
    """
    share = min([pool["num_threads"] for pool in _blas().info()] or [joblib.cpu_count()])
    if n_jobs is None:
        return share
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning. Pass None for all cores, or a number of cores.")
    return min(n_jobs, share) if n_jobs > 0 else max(share + 1 + n_jobs, 1)


def parallel_map(
    function: Callable[[T], R], items: Iterable[T], n_jobs: int | None = None
) -> Iterator[R]:
    """Yield ``function(item)`` in order, drawing only a few items ahead.

    On a cluster, `function` and one item travel with each task, so neither should hold the
    whole data set.
    """
    if not on_cluster():
        return thread_map(function, items, n_jobs)
    run = joblib.Parallel(n_jobs=-1, batch_size=1, return_as="generator")
    return run(joblib.delayed(function)(item) for item in items)


def thread_map(
    function: Callable[[T], R], items: Iterable[T], n_jobs: int | None = None
) -> Iterator[R]:
    """Like `parallel_map`, but always in this process, so that tasks may share arrays."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    items = itertools.chain(first, items)
    workers = n_threads(n_jobs) if len(first) > 1 else 1
    if workers == 1:
        yield from map(function, items)
        return
    # Not joblib's threads: they poll for results, which adds 10 ms to every call.
    with _blas().limit(limits=1), ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
