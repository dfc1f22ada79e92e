"""The encoding study, beside scikit-learn and NumPy on the same folds.

``python -m benchmarks.speed.study [cv] [split] [peer]`` times the thesis's size: the default
study, the single split, and the peer, whose time is scaled up from a part.
"""

import resource
import sys

import numpy as np
import xarray as xr
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se

from ..harness import Case, best_time

VGG16 = [64, 64, 128, 128, 256, 256, 256, *[512] * 6, 4096, 4096, 1000]
THESIS = (4047, VGG16, (112, 30, 9))
ALPHAS = np.logspace(0, 6, 7)  # few, for the peer's sake; the study tries about 40


def simulate(n, widths, shape):
    """Layers that share some causes, and responses from pure noise to well predicted."""
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((n, 32), "f4")
    layers = {
        f"layer{i}": causes @ rng.standard_normal((32, width), "f4")
        + 4 * rng.standard_normal((n, width), "f4")
        for i, width in enumerate(widths)
    }
    size = int(np.prod(shape))
    Y = causes @ (rng.standard_normal((32, size), "f4") * np.linspace(0, 0.15, size, dtype="f4"))
    Y += rng.standard_normal(Y.shape, "f4")
    dims = ["trial", "channel", "freq", "window"][: 1 + len(shape)]
    coords = {"freq": np.geomspace(1, 250, shape[1])} if len(shape) > 1 else {}
    return layers, xr.DataArray(Y.reshape(n, *shape), coords, dims)


def run(layers, responses, **options):
    return se.run_encoding_study(
        None, responses, features=layers, verbose=False, random_state=0, **options
    )


def ridge_and_loop(layers, Y, test):
    """One fold's r, and 1,000 permutations of its predictions.

    That is less than the study does: no refits, which a valid test of these scores would need,
    no choice of layers, and no intervals.
    """

    def unit(values):
        centred = values - values.mean(axis=0)
        return (centred / np.linalg.norm(centred, axis=0)).astype("f4", copy=False)

    model = make_pipeline(StandardScaler(), RidgeCV(ALPHAS, alpha_per_target=True))
    fitted, observed = Y[~test], unit(Y[test])
    predicted = np.empty((len(layers), *observed.shape), "f4")
    for row, X in zip(predicted, layers.values(), strict=True):
        row[:] = unit(model.fit(X[~test], fitted).predict(X[test]))
    rng = np.random.default_rng(0)
    for _ in range(1000):
        np.einsum("lnt,nt->lt", predicted, rng.permutation(observed)).max()
    return np.einsum("lnt,nt->lt", predicted, observed)


def scaled_up_peer(layers, Y, step):
    """The peer's seconds for five folds of all targets, and its r for every `step`-th on one fold.

    Its time is a fixed part, and a part that grows with the targets. The folds are alike.
    """
    test = np.arange(len(Y)) % 5 == 0
    few, many = (np.ascontiguousarray(Y[:, ::every]) for every in (8 * step, step))
    short, _ = best_time(lambda: ridge_and_loop(layers, few, test))
    long, r = best_time(lambda: ridge_and_loop(layers, many, test))
    slope = (long - short) / (many.shape[1] - few.shape[1])
    return 5 * (long + slope * (Y.shape[1] - many.shape[1])), r


def study(n, widths, shape):
    layers, responses = simulate(n, widths, shape)
    folds, Y = run(layers, responses).test_fold.values, responses.values.reshape(n, -1)

    def peer():
        return np.mean([ridge_and_loop(layers, Y, folds == fold) for fold in range(5)], axis=0)

    return Case(
        "run_encoding_study",
        f"{n} images, {len(widths)} layers, {len(widths) * Y.shape[1]} models",
        lambda: run(layers, responses).r.values,
        {"RidgeCV + einsum": peer},
        lambda ours, theirs: theirs.mean() - ours.mean(),  # the mean r that is lost
        0.002,
        10,
    )


def cases(quick):
    yield study(600, [64, 256, 512], (4, 30, 9))
    yield study(20_000, [64] * 2, (50,))
    if not quick:
        yield study(1200, VGG16, (89,))


def main(parts):
    layers, responses = simulate(*THESIS)
    for name, options in [("split", {"split": (0.6, 0.2, 0.2)}), ("cv", {})]:
        if name in parts:
            seconds, result = best_time(lambda options=options: run(layers, responses, **options))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            print(
                f"{name}: {result.r.size:,} models in {seconds:.1f} s, mean r "
                f"{float(result.r.mean()):.4f}; the whole process has peaked at {peak:.2f} GB"
            )
    if "peer" in parts:
        seconds, r = scaled_up_peer(layers, responses.values.reshape(len(responses), -1), 8)
        print(f"peer: {seconds:.0f} s; mean r {r.mean():.4f}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["split", "cv", "peer"])
