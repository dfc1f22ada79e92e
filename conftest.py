"""Settings for the tests and for the examples in docstrings."""

import os
import signal
from pathlib import Path
from unittest.mock import patch

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    if "SKECOG_DATA" not in os.environ:
        pytest.skip("set SKECOG_DATA to the folder of public recordings")
    return Path(os.environ["SKECOG_DATA"])


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the tests out of the user's feature cache."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SKECOG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Make ``device="cuda"`` run, on tensors that fail where a GPU's would.

    Assert that its `n_operations` rose. It holds in the test's own thread alone.
    """
    import torch

    from tests.pretend_gpu import PretendGPU

    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "is_bf16_supported": lambda **_: False,
        "current_device": lambda: 0,
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: None,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    with PretendGPU() as gpu:
        yield gpu


@pytest.fixture(scope="module")
def cluster():
    """A client of two Dask workers on loopback."""
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        patch.dict(os.environ),  # Dask leaves thread limits there, which later processes inherit
        LocalCluster(n_workers=2, **options) as workers,
        Client(workers) as client,
    ):
        yield client


@pytest.fixture
def kill_a_worker(cluster, tmp_path):
    """Call it, and the first of `cluster`'s workers to start a second task kills itself.

    It returns a path, which exists once that has happened.
    """
    from distributed import WorkerPlugin

    marker = tmp_path / "killed"

    class KillOnce(WorkerPlugin):  # local, so that it travels by value
        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing" and str(key).startswith("batch")
            if self.started == 2 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    def arm():
        cluster.register_plugin(KillOnce(), name="killer")
        return marker

    cluster.wait_for_workers(2)
    return arm
