"""The decoders with their defaults: ``python -m benchmarks.decoding [study ...]``."""

import argparse
import copy
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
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


def linear(seed: int, **settings: Any) -> se.LinearSetDecoder:
    return se.LinearSetDecoder(verbose=False, random_state=seed, **settings)


def it_folds(seed: int) -> Iterator[tuple[xr.DataArray, np.ndarray, np.ndarray, np.ndarray]]:
    X = se.stack_subjects(recordings.macaque_it())
    y = X["label"].values.astype(str)
    strata = np.char.add(y, X["subject"].values)
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(y, strata):
        yield X, y, train, test


def at_other_gains(model: Any, X: xr.DataArray, y: np.ndarray) -> Rows:
    for gain in 0.5, 0.8, 2:
        with warnings.catch_warnings(action="ignore"):
            yield {"model": f"LinearSetDecoder, gain {gain}", "score": model.score(gain * X, y)}


def macaque_it(seeds: range) -> Rows:
    """Accuracy over 7 objects: 11 recordings in one model, in 5 folds."""
    for seed in seeds:
        for X, y, train, test in it_folds(seed):
            decoder = se.SetDecoder(verbose=False, random_state=seed).fit(X[train], y[train])
            models = {
                "SetDecoder": decoder,
                "LinearSetDecoder": decoder.linear_,  # which is what it would be if fitted alone
                "logistic regression on counts": se.PerSubject(ON_COUNTS).fit(X[train], y[train]),
            }
            for name, model in models.items():
                yield {"model": name, "score": model.score(X[test], y[test])}
            yield from at_other_gains(decoder.linear_, X[test], y[test])
            yield {"model": "the network's weight", "score": max(decoder.network_weight_.values())}


def macaque_it_controls(seeds: range) -> Rows:
    """The same folds, for the first seed, with parts of the decoder left out."""
    network = se.SetDecoder(linear_path=False, verbose=False, random_state=seeds[0])
    for X, y, train, test in it_folds(seeds[0]):
        runs = {
            "shuffled labels": (linear(seeds[0]), shuffled(y, X, seeds[0])),
            "one decoder per recording": (se.PerSubject(linear(seeds[0])), y),
            "linear_path=False": (network, y),
            "electrode_embedding=False": (clone(network).set_params(electrode_embedding=False), y),
        }
        for name, (model, labels) in runs.items():
            model = clone(model).fit(X[train], labels[train])
            yield {"model": name, "score": model.score(X[test], labels[test])}


def n170_stack() -> tuple[xr.DataArray, np.ndarray]:
    X = se.stack_subjects({f"person {i}": recordings.eeg_n170(i, tmin=0) for i in (1, 2)})
    return X, X["label"].values.astype(str)


def eeg_n170(seeds: range) -> Rows:
    """AUC for faces against houses: both people in one model, each run left out in turn."""
    from pyriemann.estimation import ERPCovariances
    from pyriemann.tangentspace import TangentSpace

    X, y = n170_stack()
    subject, run = X["subject"].values, X["run"].values
    steps = FunctionTransformer(np.asarray), ERPCovariances(estimator="oas"), TangentSpace()
    runs = [("pyRiemann", se.PerSubject(make_pipeline(*steps, LogisticRegression())), y)]
    runs += [("LinearSetDecoder", linear(seed), y) for seed in seeds]
    runs += [("shuffled labels", linear(seeds[0]), shuffled(y, X, seeds[0]))]
    for person, left_out in dict.fromkeys(zip(subject, run, strict=True)):
        test = (subject == person) & (run == left_out)
        for name, model, labels in runs:
            model = clone(model).fit(X[~test], labels[~test])
            auc = se.metrics.subject_scores(model, X[test], labels[test], scoring="roc_auc").item()
            yield {"model": f"{person}: {name}", "score": auc}


def transfer(seeds: range) -> Rows:
    """AUC for faces against houses in one person, from the other person's trials alone."""
    from pyriemann.estimation import ERPCovariances
    from pyriemann.tangentspace import TangentSpace

    X, y = n170_stack()
    for person in np.unique(X["subject"]):
        test = X["subject"].values == person
        covariances = ERPCovariances(estimator="oas").fit(X.values[~test], y[~test])
        # Each person's covariances are recentred on their own mean, which uses no labels.
        known, new = (
            TangentSpace().fit_transform(covariances.transform(X.values[rows]))
            for rows in (~test, test)
        )
        peer = LogisticRegression().fit(known, y[~test]).decision_function(new)
        yield {"model": f"{person}: pyRiemann, recentred", "score": roc_auc_score(y[test], peer)}
        for seed in seeds:
            model = linear(seed, transfer="names").fit(X[~test], y[~test])
            auc = roc_auc_score(y[test], model.predict_proba(X[test])[:, 1])
            yield {"model": f"{person}: LinearSetDecoder", "score": auc}


def adapt(seeds: range) -> Rows:
    """Accuracy on each macaque_it recording, from 70 of its trials and the other ten recordings."""
    everyone = recordings.macaque_it()
    for name, new in everyone.items():
        others = se.stack_subjects({key: X for key, X in everyone.items() if key != name})
        base = linear(seeds[0]).fit(others, others["label"])
        new, y = new.assign_coords(subject=name), new["label"].values
        for seed in seeds:
            few, test = train_test_split(
                range(len(y)), train_size=70, stratify=y, random_state=seed
            )
            fits = {
                "adapt": copy.deepcopy(base).adapt,
                "LinearSetDecoder on the 70 alone": linear(seed).fit,
                "logistic regression on counts": clone(ON_COUNTS).fit,
            }
            for label, fit in fits.items():
                yield {"model": label, "score": fit(new[few], y[few]).score(new[test], y[test])}


def macaque_v1(seeds: range) -> Rows:
    """Accuracy over 6 orientations from raw voltages in 0.25-0.75 s, in 5 contiguous folds."""
    data = recordings.macaque_v1_lfp()
    X, y = data.trials.sel(time=slice(0.25, 0.75)), np.asarray(data.orientation).astype(str)
    null = np.random.default_rng(seeds[0]).permutation(y)
    for train, test in KFold(5).split(y):
        for name, labels in {"shuffled labels": null, "LinearSetDecoder": y}.items():
            model = linear(seeds[0]).fit(X[train], labels[train])
            yield {"model": name, "score": model.score(X[test], labels[test])}
        yield from at_other_gains(model, X[test], y[test])


def nonlinear(seeds: range) -> Rows:
    """Accuracy over 6 classes in the simulator, where only the lag between rows tells them."""
    for seed in seeds:
        data = se.datasets.make_visual_ecog(
            1200,
            1,
            grids=(4, 2),
            sfreq=250,
            tmin=-0.1,
            duration=0.6,
            line_freq=None,
            random_state=seed,
        )
        steps = make_pipeline(se.BandpassFilter(65, 85), se.Crop((0.1, 0.26)))
        X = steps.fit_transform(data.trials["A"])
        y = X["label"].values
        train, test = se.stimulus_split(X, y, sizes=(0.8, 0.2), random_state=seed)
        decoder = se.SetDecoder(verbose=False, random_state=seed).fit(X[train], y[train])
        for name, model in {"SetDecoder": decoder, "LinearSetDecoder": decoder.linear_}.items():
            yield {"model": name, "score": model.score(X[test], y[test])}
        yield {"model": "the network's weight", "score": decoder.network_weight_["A"]}


def throughput(seeds: range) -> Rows:
    """Training trials per second at 128 channels x 300 samples, validation included."""
    X = np.random.default_rng(seeds[0]).standard_normal((600, 128, 300), np.float32)
    y = np.arange(len(X)) % 6
    se.SetDecoder(max_epochs=1).fit(X[:12, :2], y[:12])  # torch's one-off imports
    for batch_size in 1, 8, 32:
        start = time.perf_counter()
        train_epoch(X[:40], y[:40], batch_size)
        seconds = time.perf_counter() - start
        yield {"model": f"plain torch, batch {batch_size}", "score": 32 / seconds}
    runs = {
        "from_thesis": (se.SetDecoder.from_thesis(max_epochs=1), 160),
        "default": (se.SetDecoder(), len(X)),
    }
    for name, (model, n) in runs.items():
        model, seconds = timed_fit(
            model.set_params(device="cpu", verbose=False, random_state=0), X[:n], y[:n]
        )
        seen, looping = 0.8 * n * len(model.history_), model.history_["dur"].sum()
        yield {"model": f"{name}, epochs only", "score": seen / looping}
        yield {"model": f"{name}, whole fit", "score": seen / seconds}


def main() -> None:
    real = macaque_it, macaque_it_controls, eeg_n170, transfer, adapt, macaque_v1
    studies = {f.__name__: f for f in (*real, nonlinear, throughput)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=studies, help=f"any of {', '.join(studies)}")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.studies:
        # The defaults were developed with seeds below 100.
        rows = pd.DataFrame(studies[name](range(100, 100 + args.seeds)))
        columns = {"mean": ("score", "mean"), "SE": ("score", "sem"), "n": ("score", "size")}
        table = rows.groupby("model", sort=False).agg(**columns)
        print(f"\n{studies[name].__doc__}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
