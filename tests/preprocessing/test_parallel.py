import threading

import cloudpickle
import joblib
import numpy as np
import pytest
import xarray as xr
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

import skecog as se
from skecog._parallel import blas_threads, n_threads, thread_map

X = np.random.default_rng(0).normal(size=(48, 8, 1100))
X[:, 3] = 1
TRIALS = se.as_trials(X, sfreq=1000, tmin=-0.5)
STEPS = se.NotchFilter(50), se.MorletAmplitude(), se.BaselineDB(mode="pooled"), se.WindowAverage()
CHAIN = se.Batched(make_pipeline(*STEPS), batch_size=4)


@pytest.mark.parametrize("kill", [False, True])
def test_a_cluster_gives_the_local_result_and_warning(kill, cluster, kill_a_worker):
    marker = kill_a_worker() if kill else None
    with joblib.parallel_config(backend="dask"), pytest.warns(UserWarning, match="flat.*: 3"):
        remote = CHAIN.fit_transform(TRIALS)
    with pytest.warns(UserWarning, match="flat"):
        xr.testing.assert_allclose(remote, CHAIN.fit_transform(TRIALS))
    assert marker.exists() if kill else sum(cluster.run(count_tasks()).values()) >= 24


def count_tasks():
    return lambda dask_worker: dask_worker.state.executed_count


def test_a_task_carries_only_its_own_trials(cluster, monkeypatch):
    sizes, delayed = [], joblib.delayed

    def measure(task):
        sizes.append(len(cloudpickle.dumps(task)))
        return delayed(task)

    monkeypatch.setattr(joblib, "delayed", measure)
    with joblib.parallel_config(backend="dask"):
        se.Batched(se.NotchFilter(50), batch_size=4).fit_transform(TRIALS)
    assert len(sizes) == 12
    assert max(sizes) < X.nbytes / 8


def test_workers_of_a_parallel_search_keep_to_their_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        shares = joblib.Parallel(2)(joblib.delayed(n_threads)(2) for _ in range(2))
    assert shares == [1, 1]


def test_threads_use_one_core_each_and_restore_the_limit_after_an_error():
    def blas(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        assert list(thread_map(blas, range(3))) == [{1}] * 3
        assert list(thread_map(lambda n: sum(thread_map(abs, range(n))), range(5))) == [
            0,
            0,
            1,
            3,
            6,
        ]
        with pytest.raises(ZeroDivisionError):
            list(thread_map(lambda n: 1 / n, range(9)))
        assert blas() == {2}


def test_the_calling_thread_works_too_and_the_first_error_is_raised():
    meeting = threading.Barrier(2, timeout=30)

    def fail(n):
        meeting.wait()
        raise ValueError(n)

    with threadpool_limits(2, "blas"):
        names = set(thread_map(lambda _: (meeting.wait(), threading.get_ident())[1], range(2)))
        assert len(names) == 2
        assert threading.get_ident() in names
        with pytest.raises(ValueError, match="0"):
            list(thread_map(fail, range(2)))


def test_limits_that_overlap_as_in_two_threads_leave_all_cores():
    with threadpool_limits(2, "blas"):
        first, second = blas_threads(1), blas_threads(1)
        assert n_threads() == 1
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert n_threads() == 2
