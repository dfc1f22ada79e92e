"""Date (2020), tables 4.1 and 4.2, simulated: ``python -m benchmarks.decoding_tables``."""

import argparse
import itertools
import tempfile
from typing import Any

import pandas as pd
import xarray as xr
from sklearn.pipeline import make_pipeline

import skecog as se

SIZES: dict[str, dict[str, Any]] = {
    "small": {
        "data": {"n_images": 360, "n_repeats": 3, "sfreq": 200, "snr": 3},
        "grids": {"S1": (2, 4), "S2": (3, 4)},
        "training": {"max_epochs": 20, "halve_after": 10, "batch_size": 32, "learning_rate": 1e-3},
        "seeds": 3,
    },
    "thesis": {
        "data": {"n_images": 4048, "n_repeats": 5},
        "grids": {"S1": (16, 8), "S2": (24, 8)},
        "training": {},
        "seeds": 8,
    },
}


def simulate(size: dict[str, Any]) -> xr.DataArray:
    steps = se.NotchFilter(50), se.BaselineZScore(), se.Crop((0.001, 0.3))
    chain = se.Batched(make_pipeline(*steps))
    with tempfile.TemporaryDirectory() as folder:
        data = se.datasets.make_visual_ecog(
            **size["data"],
            grids=size["grids"],
            tmin=-0.5,
            duration=1,
            folder=folder,
            random_state=0,
        )
        return se.stack_subjects({name: chain.fit_transform(X) for name, X in data.trials.items()})


def run(size: dict[str, Any]) -> pd.DataFrame:
    """One row for each model and seed. The decoder validates on a quarter of its 80% of images."""
    X = simulate(size)
    train, test = (
        X[rows] for rows in se.stimulus_split(X, X["label"], sizes=(0.8, 0.2), random_state=0)
    )
    rows = []
    for seed in range(size["seeds"]):
        common = {"validation_fraction": 0.25, "verbose": False, "random_state": seed}
        models = {("default", "mean"): se.SetDecoder(**common)}
        for mixing, pooling in itertools.product(se.nn.MIXINGS, se.nn.POOLINGS):
            models[mixing, pooling] = se.SetDecoder.from_thesis(
                channel_mixing=mixing, pooling=pooling, **size["training"], **common
            )
        for (mixing, pooling), model in models.items():
            scores = 100 * se.metrics.subject_scores(
                model.fit(train, train["label"]), test, test["label"]
            )
            count = sum(weights.numel() for weights in model.net_.module_.parameters())
            facts = {"parameters": count, "valid_loss": model.history_["valid_loss"].min()}
            rows.append(
                {"mixing": mixing, "pooling": pooling, "mean": scores.mean(), **scores, **facts}
            )
            print(f"seed {seed}, {mixing} + {pooling}: {scores.mean():.1f}", flush=True)
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="small")
    groups = run(SIZES[parser.parse_args().size]).groupby(["mixing", "pooling"], sort=False)
    table = groups[["parameters"]].first()
    for column in "mean", "S1", "S2":
        table[column] = groups[column].agg(lambda v: f"{v.mean():.1f} +- {v.sem():.1f}")
    best = groups["valid_loss"].mean().groupby("mixing", sort=False).idxmin()
    print("\nTable 4.1: accuracy (%) of each mixing, with the pooling that validates best")
    print(table.loc[best].to_string())
    print("\nTable 4.2: accuracy (%) of each pooling, with attention")
    print(table.loc["attention"].to_string())


if __name__ == "__main__":
    main()
