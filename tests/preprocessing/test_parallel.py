import cloudpickle
import joblib
import numpy as np
import pytest
import xarray as xr
from sklearn.pipeline import make_pipeline

import skecog as se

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
        se.Batched(se.NotchFilter(50, n_harmonics=1), batch_size=4).fit_transform(TRIALS)
    assert len(sizes) == 12
    assert max(sizes) < X.nbytes / 8
