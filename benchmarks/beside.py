"""The heavy jobs beside another checkout of skecog: ``python -m benchmarks.beside FOLDER``.

The two checkouts take turns, each in a process of its own, with equal settings and simulated data.
Names after the folder choose jobs.
"""

import argparse
import inspect
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import make_pipeline

import skecog as se

from .harness import best_time
from .speed import ridge, study

Job = Callable[[], ArrayLike]


def chain() -> Job:
    """Brown noise with some mains, through the thesis's steps."""
    x = np.random.default_rng(0).standard_normal((300, 128, 1500), "f4").cumsum(axis=2)
    x += sum(np.sin(np.pi / 10 * k * np.arange(1500)) / k for k in (1, 3, 5))
    trials = se.as_trials(x, sfreq=1000, tmin=-0.5)
    steps = se.NotchFilter(50, n_harmonics=1), se.BipolarReref(grid=(16, 8)), se.MorletAmplitude()
    whole = make_pipeline(*steps, se.BaselineDB(mode="trial"), se.WindowAverage())
    return lambda: se.Batched(whole, verbose=False).fit_transform(trials)


def encoder(form: str) -> Job:
    return ridge.Problem(2431, 512, 6048, form=form).ours(se.RidgeEncoder())


def single_split() -> Job:
    layers, responses = study.simulate(*study.THESIS)
    known = inspect.signature(se.run_encoding_study).parameters
    options = {"reject_outliers": False} if "reject_outliers" in known else {}
    return lambda: study.run(layers, responses, split=(0.6, 0.2, 0.2), **options).r


def vgg16() -> Job:
    images = np.random.default_rng(0).integers(256, size=(64, 224, 224, 3), dtype="u1")
    features = se.CNNFeatures(cache=None, verbose=False).fit(images)
    return lambda: features.transform(images)


JOBS: dict[str, Callable[[], Job]] = {
    "chain": chain,
    "ridge": lambda: encoder("array"),
    "ridge-runs": lambda: encoder("runs"),
    "split": single_split,
    "vgg16": vgg16,
}


def record(name: str, path: str) -> None:
    seconds, result = best_time(JOBS[name](), 4)
    np.savez(path, seconds=seconds, result=result)


def run(checkout: Path, name: str) -> tuple[float, np.ndarray]:
    """A job's time and result with the skecog of `checkout`, and with these benchmarks."""
    code = (
        "import sys, skecog; sys.path.insert(0, sys.argv[1]); "
        "from benchmarks.beside import record; record(*sys.argv[2:])"
    )
    with TemporaryDirectory() as scratch:
        path, env = Path(scratch, "run.npz"), os.environ | {"PYTHONPATH": str(checkout)}
        command = [
            sys.executable,
            "-P",
            "-c",
            code,
            str(Path(__file__).parents[1]),
            name,
            str(path),
        ]
        subprocess.run(command, env=env, check=True)
        with np.load(path) as saved:
            return float(saved["seconds"]), saved["result"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=JOBS, help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    for name in args.names:
        # The best of several turns, since a machine's speed drifts by more than the differences.
        checkouts = args.folder, Path(__file__).parents[1]
        turns = [[run(checkout, name) for checkout in checkouts] for _ in range(args.turns)]
        (theirs, expected), (ours, result) = (
            min(runs, key=lambda found: found[0]) for runs in zip(*turns, strict=True)
        )
        print(
            f"{name:11}{ours:7.2f} s against {theirs:6.2f} s: {theirs / ours:.2f} times as fast; "
            f"the results differ by {abs(result - expected).mean():.0e} on average",
            flush=True,
        )


if __name__ == "__main__":
    main()
