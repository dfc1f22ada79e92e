"""SetDecoder's defaults on real recordings: ``python -m benchmarks.decoding [study ...]``."""

import argparse
import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skecog as se

from . import recordings
from .plain_set_network import train_epoch

Rows = Iterator[dict[str, Any]]

ON_COUNTS = make_pipeline(
    FunctionTransformer(lambda X: X.sel(time=slice(0.1, 0.5)).sum("time").values),
    StandardScaler(),
    LogisticRegression(),
)


def timed_fit(model: Any, X: Any, y: np.ndarray) -> tuple[Any, float]:
    start = time.perf_counter()
    return clone(model).fit(X, y), time.perf_counter() - start


def shuffled(y: np.ndarray, X: xr.DataArray, seed: int) -> np.ndarray:
    """Labels permuted within each subject."""
    permute = np.random.default_rng(seed).permutation
    return pd.Series(y).groupby(X["subject"].values).transform(permute).to_numpy(str)


def macaque_it(seeds: range) -> Rows:
    """Accuracy over 7 objects: 11 recordings in one model, in 5 folds."""
    X = se.stack_subjects(recordings.macaque_it())
    y = X["label"].values.astype(str)
    for seed in seeds:
        strata = np.char.add(y, X["subject"].values)
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(y, strata):
            decoder, null = se.SetDecoder(verbose=False, random_state=seed), shuffled(y, X, seed)
            runs = {
                "SetDecoder": (decoder, y),
                "logistic regression on counts": (se.PerSubject(ON_COUNTS), y),
            }
            if seed == seeds[0]:
                runs |= {
                    "SetDecoder, shuffled labels": (decoder, null),
                    "SetDecoder per recording": (se.PerSubject(decoder), y),
                    "max_epochs=0": (clone(decoder).set_params(max_epochs=0), y),
                    "linear_path=False": (clone(decoder).set_params(linear_path=False), y),
                    "electrode_embedding=False": (
                        clone(decoder).set_params(electrode_embedding=False),
                        y,
                    ),
                }
            for name, (model, labels) in runs.items():
                model, seconds = timed_fit(model, X[train], labels[train])
                yield {"model": name, "score": model.score(X[test], labels[test]), "s": seconds}


def eeg_n170(seeds: range) -> Rows:
    """AUC for faces against houses: both people in one model, each run left out in turn."""
    from pyriemann.estimation import ERPCovariances
    from pyriemann.tangentspace import TangentSpace

    X = se.stack_subjects({f"person {i}": recordings.eeg_n170(i, tmin=0) for i in (1, 2)})
    y, subject, run = X["label"].values.astype(str), X["subject"].values, X["run"].values
    steps = FunctionTransformer(np.asarray), ERPCovariances(estimator="oas"), TangentSpace()
    peer = se.PerSubject(make_pipeline(*steps, LogisticRegression()))
    runs = [("pyRiemann", peer, y)]
    for seed in seeds:
        decoder = se.SetDecoder(verbose=False, random_state=seed)
        runs += [("SetDecoder", decoder, y), ("shuffled labels", decoder, shuffled(y, X, seed))]
    for person, left_out in dict.fromkeys(zip(subject, run, strict=True)):
        test = (subject == person) & (run == left_out)
        for name, model, labels in runs:
            model, seconds = timed_fit(model, X[~test], labels[~test])
            auc = se.metrics.subject_scores(model, X[test], labels[test], scoring="roc_auc").item()
            yield {"model": f"{person}: {name}", "score": auc, "s": seconds}


def adapt(seeds: range) -> Rows:
    """Accuracy on each macaque_it recording, from 70 of its trials and the other ten recordings."""
    everyone = recordings.macaque_it()
    for name, new in everyone.items():
        others = se.stack_subjects({key: X for key, X in everyone.items() if key != name})
        base = se.SetDecoder(verbose=False, random_state=seeds[0]).fit(others, others["label"])
        new, y = new.assign_coords(subject=name), new["label"].values
        for seed in seeds:
            few, test = train_test_split(
                range(len(y)), train_size=70, stratify=y, random_state=seed
            )
            fits = {
                "adapt": copy.deepcopy(base).adapt,
                "SetDecoder on the 70 alone": se.SetDecoder(verbose=False, random_state=seed).fit,
                "logistic regression on counts": clone(ON_COUNTS).fit,
            }
            for label, fit in fits.items():
                start = time.perf_counter()
                model, seconds = fit(new[few], y[few]), time.perf_counter() - start
                yield {"model": label, "score": model.score(new[test], y[test]), "s": seconds}


def macaque_v1(seeds: range) -> Rows:
    """Accuracy over 6 orientations from raw voltages in 0.25-0.75 s, in 5 contiguous folds."""
    data = recordings.macaque_v1_lfp()
    X, y = data.trials.sel(time=slice(0.25, 0.75)), np.asarray(data.orientation).astype(str)
    null = np.random.default_rng(seeds[0]).permutation(y)
    for train, test in KFold(5).split(y):
        for name, labels in {"SetDecoder": y, "shuffled labels": null}.items():
            model, seconds = timed_fit(
                se.SetDecoder(verbose=False, random_state=seeds[0]), X[train], labels[train]
            )
            yield {"model": name, "score": model.score(X[test], labels[test]), "s": seconds}


def throughput(seeds: range) -> Rows:
    """Training trials per second at 128 channels x 300 samples, validation included."""
    X = np.random.default_rng(seeds[0]).standard_normal((600, 128, 300), np.float32)
    y = np.arange(len(X)) % 6
    se.SetDecoder(max_epochs=1).fit(X[:12, :2], y[:12])  # torch's one-off imports
    for batch_size in 1, 8, 32:
        start = time.perf_counter()
        train_epoch(X[:40], y[:40], batch_size)
        seconds = time.perf_counter() - start
        yield {"model": f"plain torch, batch {batch_size}", "score": 32 / seconds, "s": seconds}
    runs = {
        "from_thesis": (se.SetDecoder.from_thesis(max_epochs=1), 160),
        "default": (se.SetDecoder(), len(X)),
    }
    for name, (model, n) in runs.items():
        model, seconds = timed_fit(
            model.set_params(device="cpu", verbose=False, random_state=0), X[:n], y[:n]
        )
        seen, looping = 0.8 * n * len(model.history_), model.history_["dur"].sum()
        yield {"model": f"{name}, epochs only", "score": seen / looping, "s": looping}
        yield {"model": f"{name}, whole fit", "score": seen / seconds, "s": seconds}


def main() -> None:
    studies = {f.__name__: f for f in (macaque_it, eeg_n170, adapt, macaque_v1, throughput)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=studies, help=f"any of {', '.join(studies)}")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.studies:
        # The defaults were developed with seeds below 100.
        rows = pd.DataFrame(studies[name](range(100, 100 + args.seeds)))
        columns = {"mean": ("score", "mean"), "SE": ("score", "sem"), "n": ("score", "size")}
        table = rows.groupby("model", sort=False).agg(**columns, longest_s=("s", "max"))
        print(f"\n{studies[name].__doc__}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
