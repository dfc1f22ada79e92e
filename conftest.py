"""Settings for the tests and for the examples in docstrings."""

import os
from pathlib import Path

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
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKECOG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
