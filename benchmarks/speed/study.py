"""The encoding study and its result, beside scikit-learn, NumPy and xarray.

``python -m benchmarks.speed.study`` times the thesis-size study alone.
"""

import resource
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se
from skecog.stats import Permutations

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


def study(n, widths, shape, dtype="float32"):
    layers, responses = simulate(n, widths, shape)
    layers = {name: X.astype(dtype, copy=False) for name, X in layers.items()}
    responses = responses.astype(dtype, copy=False)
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
    data = f"{n} images, {len(widths)} layers, {models} models, {dtype}"
    return Case("run_encoding_study", data, ours, {"RidgeCV + einsum": peer}, difference, 0.002, 10)


def results(n_layers, shape):
    """A finished study, beside xarray's own methods with HDF5's checksums."""
    layers, responses = simulate(100, [8] * n_layers, shape)
    result = se.run_encoding_study(
        None, responses, features=layers, n_permutations=20, verbose=False, random_state=0
    )
    dataset, data = result.dataset, f"{result.r.size} models"
    table = dataset[list(result.to_frame().columns[result.r.ndim :])]
    peers = {"xarray": lambda: table.to_dataframe(result.r.dims).reset_index()}
    yield Case(
        "EncodingResult.to_frame", data, result.to_frame, peers, lambda a, b: 1 - a.equals(b)
    )

    def read(path):
        return xr.load_dataset(path, engine="h5netcdf")

    def differ(ours, theirs):
        return 1 - ours.equals(theirs)

    with TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.nc"), Path(folder, "theirs.nc")
        checked = {name: {"fletcher32": True} for name in table}
        write = partial(dataset.to_netcdf, theirs, engine="h5netcdf", encoding=checked)
        save = partial(result.save, ours)
        peers = {"xarray": write}
        yield Case(
            "EncodingResult.save", data, save, peers, lambda *_: differ(read(ours), read(theirs))
        )
        save(), write()
        peers = {"xarray": partial(read, theirs)}
        yield Case("EncodingResult.load", data, lambda: result.load(ours).dataset, peers, differ)


def cases(quick):
    yield study(600, [64, 256, 512], (4, 30, 9))
    yield study(20_000, [64], (10,))
    if quick:
        return
    yield study(20_000, [64], (10,), "float64")
    yield study(20_000, [64] * 4, (10,), "float64")
    yield study(20_000, [64] * 4, (200,))
    yield study(1200, VGG16, (89,))
    yield from results(len(VGG16), THESIS[2])
    yield study(4047, VGG16, (28, 30, 9))
    yield study(*THESIS)  # the peer takes minutes


if __name__ == "__main__":
    seconds, _ = best_time(study(*THESIS).ours)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"483,840 models: {seconds:.1f} s; the whole process peaks at {peak:.2f} GB")
