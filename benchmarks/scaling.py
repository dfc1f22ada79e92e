"""Latency, growth with the number of trials, and nesting: ``python -m benchmarks.scaling``.

With ``--thesis FOLDER``, it runs one thesis-size subject instead, from a 15.5 GB file there.
"""

import argparse
import tempfile
import time

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skecog as se

from .harness import PeakMemory, best_time, peak_megabytes

GRID = (16, 8)


def spectral(**batching):
    steps = se.NotchFilter(50), se.BipolarReref(grid=GRID), se.MorletAmplitude(), se.BaselineDB()
    return se.Batched(make_pipeline(*steps, se.WindowAverage()), **batching)


def simulate(n_images, **settings):
    return se.datasets.make_visual_ecog(n_images, 5, grids=GRID, random_state=0, **settings)


def thesis_size(folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        trials = simulate(4048, folder=scratch).trials["A"][:20_237]
        start = time.perf_counter()
        try:
            spectral().transformer.fit_transform(trials)
        except MemoryError as error:
            print(f"Without Batched, after {time.perf_counter() - start:.2f} s: {error}")
        with PeakMemory() as memory:
            seconds, result = best_time(lambda: spectral(verbose=False).fit_transform(trials))
        working = memory.megabytes - result.nbytes / 1e6
        print(
            f"{trials.shape} to {result.shape}: {seconds:.0f} s, {working:.0f} MB of working memory"
        )


def latency():
    trials = simulate(24, tmin=-0.5, duration=1.0).trials["A"]
    steps = se.NotchFilter(50), se.BaselineZScore(), se.Crop((0.001, 0.3))
    model = make_pipeline(*steps, se.SetDecoder(verbose=False, random_state=0))
    model.fit(trials, trials.label.values)
    times = [best_time(lambda i=i: model.predict(trials[i : i + 1]), 1e-9)[0] for i in range(100)]
    median, worst = np.percentile(times, [50, 99]) * 1e3
    print(f"One trial of 128 channels x 1 s to a label: median {median:.1f} ms, 99% {worst:.1f} ms")


def growth():
    trials = simulate(120).trials["A"]
    amplitudes = abs(trials)
    for step, X in [
        (se.NotchFilter(50), trials),
        (se.BandpassFilter(1, 30), trials),
        (se.Resample(250), trials),
        (se.BipolarReref(grid=GRID), trials),
        (se.CommonAverageReref(), trials),
        (se.RejectArtifacts(), trials),
        (se.FindBadChannels(), trials),
        (se.MorletAmplitude([10, 40]), trials),
        (se.BaselineDB(), amplitudes),
        (se.BaselineZScore(), trials),
        (se.Crop((0, 0.3)), trials),
        (se.WindowAverage(), trials),
        (se.Flatten(), trials),
        (spectral(verbose=False), trials),
    ]:
        step.fit(X[:60])
        (small, low), (large, high) = (_cost(step, X[:n]) for n in (60, 600))
        print(
            f"{type(step).__name__:20} 10x the trials: {large / small:4.1f}x the time; working "
            f"memory {low:3.0f} and {high:3.0f} MB"
        )


def _cost(step, X):
    seconds, result = best_time(lambda: step.transform(X), 0.3)
    return seconds, peak_megabytes(lambda: step.transform(X)) - result.nbytes / 1e6


def nesting():
    trials = simulate(40).trials["A"]
    for outer, inner in [(1, 1), (1, 2), (2, 1), (2, 2)]:
        model = make_pipeline(spectral(n_jobs=inner, verbose=False), se.RidgeEncoder())
        grid = {"ridgeencoder__standardize": [True, False]}
        search = GridSearchCV(model, grid, cv=se.StimulusKFold(3), n_jobs=outer, refit=False)
        search.fit(trials[:60], trials.onset.values[:60])  # starts the workers
        seconds = best_time(lambda s=search: s.fit(trials, trials.onset.values))[0]
        print(f"Batched(n_jobs={inner}) in GridSearchCV(n_jobs={outer}): {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thesis", metavar="FOLDER")
    args = parser.parse_args()
    if args.thesis:
        thesis_size(args.thesis)
    else:
        latency()
        growth()
        nesting()
