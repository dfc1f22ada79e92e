"""The encoding study, the splitters and the permutation test, beside scikit-learn and NumPy.

``python -m benchmarks.speed.study`` times the thesis-size study alone.
"""

import resource

import numpy as np
import xarray as xr
from sklearn.linear_model import RidgeClassifier, RidgeCV
from sklearn.model_selection import StratifiedGroupKFold, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se
from skecog.stats import Permutations, noise_ceiling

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


def ridge_and_loop(layers, Y, train, test, permutations):
    """Test r and each model's threshold. It leaves out the validation r and the bootstrap."""

    def unit(values):
        centred = values - values.mean(axis=0)
        return (centred / np.linalg.norm(centred, axis=0)).astype("f4", copy=False)

    model = make_pipeline(StandardScaler(), RidgeCV(ALPHAS, alpha_per_target=True))
    fitted, observed = Y[train], unit(Y[test])
    predicted = np.empty((len(layers), *observed.shape), "f4")
    for row, X in zip(predicted, layers.values(), strict=True):
        row[:] = unit(model.fit(X[train], fitted).predict(X[test]))
    r = np.einsum("lnt,nt->lt", predicted, observed)
    threshold, maxima = np.full_like(r, -1), []
    for permutation in permutations:
        null = np.einsum("lnt,nt->lt", predicted, observed[permutation])
        np.maximum(threshold, null, out=threshold)
        maxima.append(null.max())
    return r, threshold


def study(n, widths, shape):
    layers, responses = simulate(n, widths, shape)
    split = se.stimulus_split(responses, groups=np.arange(n), random_state=0)
    # The study's own, so that the thresholds can be compared.
    permutations = Permutations(len(split[2]), 1000, random_state=0).indices()

    def ours():
        result = se.run_encoding_study(
            None, responses, features=layers, split=split, verbose=False, random_state=0
        )
        return result.r.values, result.uncorrected_threshold.values

    def peer():
        return ridge_and_loop(layers, responses.values.reshape(n, -1), *split[::2], permutations)

    def difference(ours, theirs):
        """The mean r that is lost, or the gap between the mean thresholds."""
        return max(theirs[0].mean() - ours[0].mean(), abs(theirs[1].mean() - ours[1].mean()))

    models = len(widths) * responses[0].size
    data = f"{n} images, {len(widths)} layers, {models} models"
    return Case("run_encoding_study", data, ours, {"RidgeCV + einsum": peer}, difference, 0.002, 10)


def labelled_trials(n_stimuli, n_features):
    ids = np.tile(np.arange(n_stimuli), 5)
    X = np.random.default_rng(0).standard_normal((len(ids), n_features)) + (ids % 6)[:, None]
    return X, ids % 6, ids, f"{len(ids)} x {n_features}, {n_stimuli} stimuli"


def folds(n_stimuli):
    X, y, ids, data = labelled_trials(n_stimuli, 1)

    def sizes(cv):
        return lambda: sorted(len(test) for _, test in cv.split(X, y, ids))

    peers = {"StratifiedGroupKFold": sizes(StratifiedGroupKFold())}
    return Case("StimulusKFold", data, sizes(se.StimulusKFold()), peers, tolerance=0.05)


def permutation_test(n_stimuli, n_features):
    X, y, ids, data = labelled_trials(n_stimuli, n_features)

    def run(test, cv):
        return lambda: test(RidgeClassifier(), X, y, groups=ids, cv=cv, n_permutations=20)[0]

    ours = run(se.stimulus_permutation_test_score, 5)
    peers = {"permutation_test_score": run(permutation_test_score, StratifiedGroupKFold())}
    return Case("stimulus_permutation_test_score", data, ours, peers, tolerance=0.05)


def ceiling(n_stimuli, n_targets):
    X, _, ids, data = labelled_trials(n_stimuli, n_targets)
    X = X.astype("f4")

    def peer():  # equal repeats in a known order, and no NaN
        repeats = X.reshape(5, n_stimuli, n_targets)
        noise = repeats.var(axis=0, ddof=1).mean(axis=0) / 5
        return np.sqrt(1 - noise / repeats.mean(axis=0).var(axis=0, ddof=1))

    return Case("noise_ceiling", data, lambda: noise_ceiling(X, ids), {"NumPy": peer})


def cases(quick):
    yield study(600, [64, 256, 512], (4, 30, 9))
    yield folds(4000)
    yield permutation_test(120, 64)
    yield ceiling(1000, 2000)
    if quick:
        return
    yield study(20_000, [64], (10,))
    yield study(20_000, [64] * 4, (200,))
    yield study(1200, VGG16, (89,))
    yield study(4047, VGG16, (28, 30, 9))
    yield study(*THESIS)  # the peer takes minutes


if __name__ == "__main__":
    seconds, _ = best_time(study(*THESIS).ours)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"483,840 models: {seconds:.1f} s; the whole process peaks at {peak:.2f} GB")
