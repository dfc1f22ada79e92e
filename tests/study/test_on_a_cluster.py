import os
import signal

import joblib
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, WorkerPlugin
from sklearn.linear_model import RidgeClassifier

from skecog import run_encoding_study, stimulus_permutation_test_score

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 500))


def study():
    responses = np.random.default_rng(1).normal(size=(200, 5000)) + X[:, :1]
    features = {"narrow": X[:, :3], "wide": X}
    options = {"n_permutations": 50, "n_bootstrap": 10, "random_state": 0}
    return run_encoding_study(None, responses, features=features, **options).dataset


def permutation_test():
    ids = np.arange(200) // 2
    found = stimulus_permutation_test_score(
        RidgeClassifier(), X, ids % 2, groups=ids, cv=2, n_permutations=24, n_jobs=1
    )
    return xr.DataArray(np.hstack(found))


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def make_killer(marker):
    # Defined here so that it travels by value: workers cannot import this file.
    class KillOnce(WorkerPlugin):
        """The first of this cluster's workers to start a second batch kills itself."""

        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing" and str(key).startswith("batch")
            if self.started == 2 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    return KillOnce()


@pytest.mark.parametrize("analysis", [study, permutation_test])
@pytest.mark.parametrize("kill", [False, True])
def test_a_cluster_gives_the_local_result(client, analysis, kill, tmp_path):
    client.wait_for_workers(2)
    marker = tmp_path / "killed"
    if kill:
        client.register_plugin(make_killer(marker), name="killer")
    with joblib.parallel_config(backend="dask"):
        found = analysis()
    xr.testing.assert_allclose(found, analysis(), atol=1e-5)
    assert marker.exists() == kill


def test_the_data_travel_once(client):
    def received(dask_scheduler):
        return sum(dask_scheduler.sizes)

    def count(dask_scheduler):
        dask_scheduler.sizes, handlers = [], dask_scheduler.stream_handlers
        update = handlers["update-graph"]

        async def counting(**message):
            dask_scheduler.sizes.append(sum(map(len, message["expr_ser"].frames)))
            await update(**message)

        handlers["update-graph"] = counting

    client.run_on_scheduler(count)
    with joblib.parallel_config(backend="dask"):
        permutation_test()
    assert X.nbytes < client.run_on_scheduler(received) < 1.5 * X.nbytes
