"""Decoding over time on public recordings, and its test's error rate and power.

``python -m benchmarks.time_resolved [it] [n170] [calibration] [--figures FOLDER]``
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import skecog as se

from . import recordings


def describe(name: str, scores: xr.Dataset, figures: Path | None) -> None:
    prefix = "mean_" if "subject" in scores.dims else ""
    score, found = scores[f"{prefix}score"], scores[f"{prefix}p_value"] <= 0.05
    times = scores["time"][found].values
    span = f"from {times.min():.3f} to {times.max():.3f} s" if len(times) else "nowhere"
    print(
        f"{name}: {score.sel(time=slice(None, 0)).mean():.3f} before onset (chance "
        f"{scores['chance'].mean():.3f}), peak {score.max():.3f} at {score.idxmax():.3f} s, "
        f"significant {span}"
    )
    if figures:
        se.plotting.TimeResolvedDisplay.from_scores(scores).figure_.savefig(figures / f"{name}.png")


def it(figures: Path | None) -> None:
    stack = se.stack_subjects(recordings.macaque_it(bin_ms=50))
    scores = se.time_resolved_scores(stack, stack["label"], n_permutations=199)
    describe("IT", scores, figures)
    found = (scores["p_value"] <= 0.05).any("time")
    print(f"  {int(found.sum())} of {found.size} recordings are significant on their own")


def n170(figures: Path | None) -> None:
    for person in (1, 2):
        X = se.RejectArtifacts().fit_transform(recordings.eeg_n170(person))
        X = se.Resample(64).fit_transform(X[X.notnull().all("time").any("channel")])
        scores = se.time_resolved_scores(X, X["label"], scoring="roc_auc", n_permutations=499)
        describe(f"N170 person {person}", scores, figures)
        peak = X.sel(time=[scores["score"].idxmax()])
        for name, one in peak.groupby("channel"):
            one = one.dropna("trial")
            auc = se.time_resolved_scores(one, one["label"], scoring="roc_auc")["score"].item()
            print(f"  {name} alone at the peak: {auc:.2f}")


def simulate(
    design: str, effect: float, rng: np.random.Generator
) -> tuple[xr.DataArray, np.ndarray]:
    """Four runs of 40 trials with drift. Each image has its own response, whatever its class."""
    t = np.arange(160)
    stimulus, y = t, rng.permutation(160) % 2
    if design == "repeats":
        stimulus = np.concatenate([rng.permutation(40) for _ in range(4)])
        y = stimulus % 2
    elif design == "labels in blocks":
        y = np.concatenate([rng.permutation(4) % 2 for _ in range(4)])[t // 10]
    values = rng.normal(size=(160, 4, 5)) + 0.7 * rng.normal(size=(160, 4, 5))[stimulus]
    values += lfilter([0.3], [1, -0.95], rng.normal(size=(160, 4, 1)), axis=0)
    values[:, :, 2] += effect * y[:, None]
    labels = {"stimulus": stimulus, "run": t // 40, "onset": 1.5 * (t % 40)}
    X = se.as_trials(values, sfreq=10, tmin=0, **labels)
    if design == "two subjects":
        return se.stack_subjects({"A": X[:80], "B": X[80:, :3]}), y
    return X, y


def calibration(_: Path | None) -> None:
    def rate(design: str, effect: float, n: int) -> float:
        data = (simulate(design, effect, np.random.default_rng(seed)) for seed in range(n))
        tests = (
            se.time_resolved_scores(X, y, n_permutations=39, random_state=seed, n_jobs=1)
            for seed, (X, y) in enumerate(data)
        )
        return np.mean([test["p_value"].min() <= 0.05 for test in tests])

    with warnings.catch_warnings(action="ignore"):
        rows = {
            design: {"false positives": rate(design, 0, 400), "power": rate(design, 1, 50)}
            for design in ("drift", "repeats", "labels in blocks", "two subjects")
        }
    print(pd.DataFrame(rows).T)


def main() -> None:
    parts = {part.__name__: part for part in (it, n170, calibration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--figures", type=Path, help="save the figures in this folder")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.figures)


if __name__ == "__main__":
    main()
