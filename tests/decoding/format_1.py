"""The decoders in ``tests/fixtures/set_decoders_v1``, and the trials that they predicted.

The files were written by running this module with release 3a23aa3 on the path. Never write them
with a later one.
"""

import warnings
from pathlib import Path

import numpy as np

import skecog as se
from tests.decoding.planted import stack, subject

FOLDER = Path(__file__).parents[1] / "fixtures" / "set_decoders_v1"
NETWORK_ALONE = {"linear_path": False, "max_epochs": 6}
SETTINGS = {
    "adapted": {},
    "counts": {"class_weight": {0: 2.0, 1: 1.0}, "max_epochs": 15, "learning_rate": 0.02},
    "features": {"pooling": "attention"},
    "ffn": {"channel_mixing": "ffn", "pooling": "max", **NETWORK_ALONE},
    "bilstm": {"channel_mixing": "bilstm", "pooling": "attention", **NETWORK_ALONE},
    "thesis_adapted": {"front_end": "tcn", "electrode_embedding": False, **NETWORK_ALONE},
}


def training_data(name):
    rng = np.random.default_rng(0)
    if name == "counts":  # exclusive or, so that the network counts
        high = rng.integers(2, size=(400, 2))
        return rng.poisson(3 + 15 * high), (high[:, 0] == high[:, 1]).astype(int)
    if name == "features":
        X, y = rng.normal(size=(60, 3, 2, 4)), np.arange(60) % 2
        X[:, 1, 0] += y[:, None]
        return se.as_trials(X, sfreq=10, tmin=0, freqs=[10, 20], channels=["a", "b", "c"]), y
    return stack(n=45, strength=0.4, n_times=8)


def later_subject():
    return subject(4, 0, n=60, strength=0.4, n_times=8, name="C")


def probabilities(name, decoder):
    """Of known subjects, of missing channels, and of a subject that is new or was adapted to."""
    X = training_data(name)[0][::6]
    holed = X.astype(float)
    holed[:, 0] = np.nan
    tests = [X, holed] if name in ("counts", "features") else [X, holed, later_subject()[30::3]]
    with warnings.catch_warnings(action="ignore"):
        return np.vstack([decoder.predict_proba(trials) for trials in tests])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, settings in SETTINGS.items():
        decoder = se.SetDecoder(**{"width": 8, "max_epochs": 3, "random_state": 0} | settings)
        decoder.fit(*training_data(name))
        if "adapted" in name:
            decoder.adapt(later_subject()[:30], later_subject().label[:30])
        decoder.save(FOLDER / f"{name}.safetensors")
        expected[name] = probabilities(name, decoder)
    np.savez(FOLDER / "probabilities.npz", **expected)
