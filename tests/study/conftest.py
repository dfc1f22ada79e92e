import numpy as np
import pytest
import xarray as xr
from sklearn.utils import Bunch

from skecog import run_encoding_study


@pytest.fixture(scope="session")
def planted():
    """Single trials: early beta follows the low layer, late theta the high one; G4 is silent."""
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=(300, 6)) for name in ["low", "middle", "high"]}
    ids = np.tile(np.arange(300), 2)
    values = rng.normal(size=(600, 4, 4, 3))
    values[:, :3, 2:, 0] += 1.5 * features["low"][ids, :3, None]
    values[:, :3, 0, 2] += 1.5 * features["high"][ids, :3]
    coords = {
        "stimulus": ("trial", ids),
        "channel": ["G1", "G2", "G3", "G4"],
        "x": ("channel", [0.0, 1, 0, 1]),
        "y": ("channel", [0.0, 0, 1, 1]),
        "freq": [5.0, 10, 20, 25],
        "window": [0.05, 0.15, 0.25],
        "edge": (("freq", "window"), np.arange(12).reshape(4, 3) == 2),
    }
    trials = xr.DataArray(values, coords, ["trial", "channel", "freq", "window"])
    result = run_encoding_study(None, trials, features=features, level=0.01, random_state=0)
    return Bunch(features=features, trials=trials, result=result)
