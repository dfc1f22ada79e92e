"""Spread independent tasks over threads, or over the Dask cluster that joblib is set to use."""

import itertools
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from numbers import Integral
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_THREAD_NAME = "skecog"
_limiting = threading.Lock()


def n_threads(n_jobs: int | None = None) -> int:
    """How many threads to use: a positive `n_jobs`, or else this process's share of the cores."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs={n_jobs!r} must be a number of cores, or None for all.")
    if threading.current_thread().name.startswith(_THREAD_NAME):
        return 1  # a task of `thread_map` starts no threads of its own
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    # joblib, Dask and job schedulers state the share in OMP_NUM_THREADS. It is read here too,
    # because threadpoolctl cannot see every BLAS: Apple's Accelerate is hidden from it.
    stated = os.environ.get("OMP_NUM_THREADS", "")
    share = int(stated) if stated.isdigit() and int(stated) else math.inf
    cores = int(min(_n_cores(), share, *_blas_limits()))
    return cores if n_jobs is None else max(cores + 1 + n_jobs, 1)


def thread_map(
    function: Callable[[T], R], items: Iterable[T], n_jobs: int | None = None
) -> list[R]:
    """``[function(item) for item in items]``, on threads that each use one core."""
    items, workers = list(items), n_threads(n_jobs)
    if workers == 1 or len(items) < 2:
        return [function(item) for item in items]
    with blas_threads(1):
        tasks = [_pool(workers, os.getpid()).submit(function, item) for item in items]
        try:
            return [task.result() for task in tasks]
        finally:  # after an error or Ctrl-C, no task may go on writing to the caller's arrays
            wait([task for task in tasks if not task.cancel()])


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
    if on_cluster():
        sent = [share(value) for value in shared]
        run = joblib.Parallel(n_jobs=-1, batch_size=1, return_as="generator")
        # The item is bound in, or joblib would scatter it if it is a large array.
        yield from run(joblib.delayed(partial(_call, function, item))(*sent) for item in items)
        return
    items, workers, task = iter(items), n_threads(n_jobs), partial(function, *shared)
    while batch := list(itertools.islice(items, 1 if workers == 1 else 4 * workers)):
        yield from thread_map(task, batch, n_jobs)


def blas_threads(limit: int | None) -> AbstractContextManager[object]:
    """A context in which linear algebra uses at most `limit` threads."""
    # The limit is the whole process's. Of several threads only the first may lower it, since a
    # later one would take the lowered limit for the original and restore that.
    with _limiting:
        if limit is None or max(_blas_limits(), default=1) <= limit:
            return nullcontext()
        return _blas().limit(limits=limit)


def on_cluster() -> bool:
    """Whether ``joblib.parallel_config(backend="dask")`` is in force."""
    return type(get_active_backend()[0]).__name__ == "DaskDistributedBackend"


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


def _call(function: Callable[..., R], item: Any, *shared: Any) -> R:
    return function(*map(receive, shared), item)


_n_cores = cache(joblib.cpu_count)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


def _blas_limits() -> list[int]:
    return [library["num_threads"] for library in _blas().info()]


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    # The pool is kept, so that its threads keep their scratch arrays. Each process has its own,
    # since a fork does not copy threads.
    return ThreadPoolExecutor(workers, _THREAD_NAME)
