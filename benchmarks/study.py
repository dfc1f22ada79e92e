"""The study on simulated and on real recordings: ``python -m benchmarks.study``."""

import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se
from skecog.metrics import pearson_r

from . import recordings


def planted() -> None:
    data = se.datasets.make_visual_ecog(240, 4, grids=(8, 4), random_state=0)
    steps = [se.NotchFilter(), se.BipolarReref(grid=(8, 4)), se.MorletAmplitude()]
    spectral = se.Batched(make_pipeline(*steps, se.BaselineDB(), se.WindowAverage()))
    responses = spectral.fit_transform(data.trials["A"])
    result = se.run_encoding_study(data.images, responses, random_state=0)
    anodes = [name.split("-")[0] for name in responses.channel.values]
    responsive = data.truth["A"].responsive.sel(channel=anodes).values
    print(f"Simulated: {responsive.sum()} responsive sites, {(~responsive).sum()} silent")
    print(f"  significant models at silent sites: {int(result.significant[:, ~responsive].sum())}")
    order = result.r.layer.values.tolist().index
    for band, sites in result.to_frame("site").query("best_significant").groupby("band"):
        layers = sorted(sites.best_layer, key=order)
        print(
            f"  {band}: {len(sites)} sites, layers {layers[0]} to {layers[-1]} (median "
            f"{layers[len(layers) // 2]}), windows {sites.best_window.min():.2f} to "
            f"{sites.best_window.max():.2f} s, median r {sites.best_r.median():.2f}"
        )


def adam(X, Y, train, valid, test, from_zero):
    """Test r of the thesis's procedure. Each unit stops by itself, and keeps its best epoch."""
    X, Y = (
        torch.tensor(StandardScaler().fit(values[train]).transform(values), dtype=torch.float32)
        for values in (X, Y)
    )
    torch.manual_seed(0)
    model = torch.nn.Linear(X.shape[1], Y.shape[1])
    if from_zero:
        torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=1e-6)
    least, waited = torch.full((Y.shape[1],), torch.inf), torch.zeros(Y.shape[1])
    predicted = torch.zeros_like(Y[test])
    for _ in range(100):
        for batch in torch.tensor(train)[torch.randperm(len(train))].split(128):
            optimizer.zero_grad()
            ((model(X[batch]) - Y[batch]) ** 2).mean(dim=0).sum().backward()
            optimizer.step()
        with torch.no_grad():
            error = ((model(X[valid]) - Y[valid]) ** 2).mean(dim=0)
            better = (error < least) & (waited < 10)
            least[better], predicted[:, better] = error[better], model(X[test])[:, better]
            waited = torch.where(better, 0, waited + 1)
    return pearson_r(Y[test].numpy(), predicted.numpy())


def v4() -> None:
    data = recordings.macaque_v4("201025")
    place = np.arange(len(data.images)) % 6
    split = [np.flatnonzero(mask) for mask in (place < 4, place == 4, place == 5)]
    result = se.run_encoding_study(data.images, data.responses, split=split, random_state=0)
    network = se.CNNFeatures("vgg16")
    X, Y = network.fit_transform(data.images), data.responses.values
    table = pd.DataFrame({"ridge": result.r.median("channel").to_series()})
    for name, from_zero in [("Adam", False), ("Adam from zero", True)]:
        scores = [adam(X[:, part], Y, *split, from_zero) for part in network.layer_slices_.values()]
        table[name] = np.median(scores, axis=1)
    table.loc["mean"] = table.mean()
    print(f"V4 201025, median test r of {Y.shape[1]} units\n{table.round(3)}")
    print(f"  at each unit's best layer: {float(result.best_r.median()):.3f}")
    print(f"  significant units: {int(result.best_significant.sum())}")
    # The same test images, with nearly all the others for training.
    split = [np.append(split[0], split[1][20:]), split[1][:20], split[2]]
    profile = se.run_encoding_study(data.images, data.responses, split=split).r.median("channel")
    print(
        f"  with {len(split[0])} training images: conv1_1 {profile[0]:.3f}, "
        f"peak {profile.max():.3f} at {profile.idxmax().item()}"
    )


def ceilings() -> None:
    ceiling = se.stats.noise_ceiling(recordings.macaque_v4("210325", single_trials=True).responses)
    low, median, high = np.quantile(ceiling, [0, 0.5, 1])
    print(f"V4 210325 ceilings: {low:.2f} to {high:.2f}, median {median:.2f}")


if __name__ == "__main__":
    planted()
    v4()
    ceilings()
