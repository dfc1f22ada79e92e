import time

import joblib
import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import RidgeClassifier

from skecog import run_encoding_study, stimulus_permutation_test_score

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 500))
RESPONSES, DECOMPOSITIONS = 200 * 5000 * 4, 10**6  # bytes, in float32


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


@pytest.mark.parametrize("analysis", [study, permutation_test])
@pytest.mark.parametrize("kill", [False, True])
def test_a_cluster_gives_the_local_result(kill_a_worker, analysis, kill):
    marker = kill_a_worker() if kill else None
    with joblib.parallel_config(backend="dask"):
        found = analysis()
    xr.testing.assert_allclose(found, analysis(), atol=1e-5)
    assert not kill or marker.exists()


@pytest.mark.parametrize(
    ("analysis", "size"), [(study, RESPONSES + DECOMPOSITIONS), (permutation_test, X.nbytes)]
)
def test_the_data_travel_once(cluster, analysis, size):
    cluster.wait_for_workers(2)

    def received(dask_scheduler):
        return sum(dask_scheduler.sizes)

    def count(dask_scheduler):
        dask_scheduler.sizes, handlers = [], dask_scheduler.stream_handlers
        update = dask_scheduler.update_graph

        async def counting(**message):
            dask_scheduler.sizes.append(sum(map(len, message["expr_ser"].frames)))
            await update(**message)

        handlers["update-graph"] = counting

    cluster.run_on_scheduler(count)
    with joblib.parallel_config(backend="dask"):
        analysis()
    assert size < cluster.run_on_scheduler(received) < 1.3 * size


@pytest.mark.parametrize("analysis", [study, permutation_test])
def test_a_cluster_of_one_worker_gives_the_local_result(cluster, analysis):
    cluster.cluster.scale(1)
    while len(cluster.nthreads()) != 1:
        time.sleep(0.05)
    with joblib.parallel_config(backend="dask"):
        found = analysis()
    cluster.cluster.scale(2)
    xr.testing.assert_allclose(found, analysis(), atol=1e-5)
