import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skecog._parallel import blas_threads, n_threads, parallel_map, thread_map


def blas(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_workers_of_a_parallel_search_keep_to_their_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        shares = joblib.Parallel(2)(joblib.delayed(n_threads)() for _ in range(2))
    assert shares == [1, 1]


def test_an_explicit_number_of_threads_is_believed(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (n_threads(), n_threads(-1), n_threads(8)) == (1, 1, 8)


def test_threads_use_one_core_each_and_restore_the_limit_after_an_error():
    with threadpool_limits(2, "blas"):
        assert thread_map(blas, range(3), 2) == [{1}] * 3
        assert thread_map(lambda n: sum(thread_map(abs, range(n), 2)), range(4), 2) == [0, 0, 1, 3]
        with pytest.raises(ZeroDivisionError):
            thread_map(lambda n: 1 / n, range(9), 2)
        assert blas() == {2}


def test_tasks_run_at_once_and_the_first_error_is_raised():
    meeting = threading.Barrier(2, timeout=30)

    def fail(n):
        meeting.wait()
        raise ValueError(n)

    with pytest.raises(ValueError, match="0"):
        thread_map(fail, range(2), 2)


def test_no_limit_is_held_while_the_caller_takes_a_result():
    items = iter(range(100))
    with threadpool_limits(2, "blas"):
        results = parallel_map(abs, items, 2)
        assert next(results) == 0
        assert blas() == {2}
    assert next(items) < 10


def test_limits_that_overlap_as_in_two_threads_leave_all_cores():
    with threadpool_limits(2, "blas"):
        first, second = blas_threads(1), blas_threads(1)
        assert blas() == {1}
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert blas() == {2}
