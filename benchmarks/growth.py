"""How time and memory grow with the trials, in each form of input: ``python -m benchmarks.growth``.

The data are simulated. Names after the command choose rows, and ``--trials`` the sizes.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

import skecog as se

from .harness import PeakMemory

N_CHANNELS, N_TIMES, N_REPEATS, N_RUNS, N_CONDITIONS = 32, 100, 5, 5, 20
AXIS = {"sfreq": 100, "tmin": -0.4}


def simulate(n_trials: int) -> Bunch:
    """Trials whose late response follows the pixels of 8 x 8 images, and a class among four."""
    rng, ids = np.random.default_rng(0), np.arange(n_trials // N_REPEATS)
    stimulus = np.concatenate([rng.permutation(ids) for _ in range(N_REPEATS)])
    images = rng.random((len(ids), 8, 8), np.float32)[stimulus]
    pixels, y = images.reshape(n_trials, -1), stimulus % 4
    values = rng.standard_normal((n_trials, N_CHANNELS, N_TIMES), np.float32)
    response = pixels[:, :N_CHANNELS] + (np.arange(N_CHANNELS) % 4 == y[:, None])
    values += response[..., None] * np.exp(-(((np.arange(N_TIMES) - 60) / 8) ** 2))
    run, place = np.divmod(np.arange(n_trials), n_trials // N_RUNS)
    trials = se.as_trials(1e-5 * values, stimulus=stimulus, run=run, onset=1.5 * place, **AXIS)
    return Bunch(trials=trials, stimulus=stimulus, y=y, images=images, pixels=pixels)


def timed(X: Any) -> Any:
    """What needs a time axis takes a plain array through `as_trials`."""
    return se.as_trials(X, **AXIS) if isinstance(X, np.ndarray) else X


def fit_and_predict(model: Any, X: Any, y: Any) -> Any:
    return model.fit(X, y).predict(X)


def pixel_encoder() -> Any:
    return make_pipeline(se.PixelFeatures(8), se.RidgeEncoder())


def study(X: Any, data: Bunch) -> Any:
    models = {"top": data.pixels[:, :32], "bottom": data.pixels[:, 32:]}
    result = se.run_encoding_study(None, X, features=models, verbose=False, random_state=0)
    return result.compare("top", "bottom")


def similarity(X: Any, data: Bunch) -> Any:
    rdms = se.rsa.rdm(X, "crossnobis", stimulus=data.stimulus % N_CONDITIONS)
    return se.rsa.compare(rdms, {"class": se.rsa.rdm(np.eye(4)[np.arange(N_CONDITIONS) % 4])})


def importance(X: Any, data: Bunch) -> Any:
    few, model = data.stimulus < 12, se.LinearSetDecoder("waveform", verbose=False, random_state=0)
    model.fit(X[few], data.y[few])
    return se.inspection.importance(model, X[~few], data.y[~few], n_repeats=1, verbose=False)


CALLS: dict[str, Callable[[Any, Bunch], Any]] = {
    "FindBadChannels": lambda X, _: se.FindBadChannels().fit_transform(timed(X)),
    "responsive": lambda X, _: se.stats.responsive(timed(X)),
    "selective": lambda X, data: se.stats.selective(timed(X), data.y),
    "latency": lambda X, _: se.stats.latency(timed(X)),
    "cluster_test": lambda X, data: se.stats.cluster_test(X, data.y),
    "time_resolved_scores": lambda X, data: se.time_resolved_scores(X, data.y, generalize=True),
    "LinearSetDecoder": lambda X, data: fit_and_predict(
        se.LinearSetDecoder(verbose=False, random_state=0), X, data.y
    ),
    "importance": importance,
    "rsa": similarity,
    "study": study,
    "partition_variance": lambda X, data: se.partition_variance(
        {"top": data.pixels[:, :32], "bottom": data.pixels[:, 32:]}, X
    ),
    "ReceptiveFieldEncoder": lambda X, data: fit_and_predict(
        se.ReceptiveFieldEncoder(se.GaborFeatures(), verbose=False), data.images, X
    ),
    "KernelRidgeReconstructor": lambda X, data: fit_and_predict(
        se.KernelRidgeReconstructor(), X, data.images
    ),
    "BayesianReconstructor": lambda X, data: fit_and_predict(
        se.BayesianReconstructor(encoder=pixel_encoder(), verbose=False), X, data.images
    ),
}


def measure(call: Callable[[Any, Bunch], Any], X: Any, data: Bunch) -> str:
    start = time.perf_counter()
    with PeakMemory() as rise, warnings.catch_warnings(action="ignore", category=UserWarning):
        call(X, data)
    return f"{time.perf_counter() - start:7.2f} s {rise.megabytes:5.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CALLS, help=f"any of {', '.join(CALLS)}")
    parser.add_argument("--trials", type=int, nargs="+", default=[100, 500, 5000])
    args = parser.parse_args()
    sets, warm_up = [simulate(n) for n in args.trials], simulate(100)
    print(f"{'trials':34}" + "".join(f"{n:>18}" for n in args.trials))
    for name in args.names:
        measure(CALLS[name], warm_up.trials, warm_up)  # imports are not timed
        forms = {"array": np.asarray, "labelled": lambda X: X, "Epochs": se.io.to_epochs}
        for form, convert in forms.items():
            cells = [measure(CALLS[name], convert(data.trials), data) for data in sets]
            print(f"{name:25}{form:9}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
