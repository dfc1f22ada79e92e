"""Encoders on real recordings, and at the thesis's size: ``python -m benchmarks.encoding PART``."""

import argparse
import resource
import time
from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.encoding import ReceptiveFieldEncoder
from skecog.metrics import pearson_r, pearson_scorer

from . import recordings

VGG_LAYERS = ["conv1_2", "conv2_2", "conv3_2", "conv4_1", "conv4_2", "conv4_3"]


def held_out_r(model, data, test):
    model.fit(data.images[~test], data.responses[~test])
    return pearson_r(data.responses[test], model.predict(data.images[test])).values


def every_sixth(data):
    return np.arange(len(data.images)) % 6 == 5


def pooled() -> None:
    """Ridge on the one layer of VGG-16 that a search on the training images chooses."""
    data = recordings.macaque_v4("201025")
    for pool_size in (1, 3):
        features = se.CNNFeatures("vgg16", pool_size=pool_size).fit(data.images)
        features.transform(data.images)  # one pass fills the cache for all layers
        search = GridSearchCV(
            make_pipeline(features, se.RidgeEncoder()),
            {"cnnfeatures__layers": list(features.layer_slices_)},
            cv=se.StimulusKFold(5),
            scoring=pearson_scorer,
        )
        r = held_out_r(search, data, every_sixth(data))
        print(f"V4 201025, pool_size={pool_size}, {search.best_params_}: r {np.median(r):.3f}")


def v4(names) -> None:
    """Median test r of the default receptive fields."""
    for name in names:
        data = recordings.macaque_v4(name)
        r = held_out_r(ReceptiveFieldEncoder(), data, every_sixth(data))
        print(f"V4 {name}, every sixth image: median r {np.median(r):.3f}", flush=True)
        if name == "201025":
            r = held_out_r(ReceptiveFieldEncoder(), data, np.arange(len(data.images)) >= 600)
            print(f"  first 600 against the rest: {np.median(r):.3f}", flush=True)
            print(f"  the same, every third unit: {np.median(r[::3]):.3f}")
            vgg = ReceptiveFieldEncoder(se.CNNFeatures("vgg16", VGG_LAYERS, image_size=112))
            r = held_out_r(vgg, data, every_sixth(data))
            print(f"  every sixth image, VGG-16 alone: {np.median(r):.3f}", flush=True)


def v1() -> None:
    """Gamma power in V1: fields against the measured ones, and r against the best pooled layer."""
    data = np.load(recordings.folder("macaque_v1_images") / "spectra_and_images.npz")
    images, session = data["images"], data["session"]
    gamma = (data["freqs"] >= 32) & (data["freqs"] <= 80)
    folds = KFold(8, shuffle=True, random_state=0)
    features = se.CNNFeatures("vgg16", image_size=112)
    table, found, measured = features.fit_transform(images), [], []
    for monkey in ("alpaH", "kesariH"):
        y = 10 * np.log10(data[f"{monkey}_power"][..., gamma]).mean(axis=-1)
        for day in np.unique(session):
            y[session == day] -= y[session == day].mean(axis=0)

        def median_r(model, X, y=y):
            return np.median(pearson_r(y, cross_val_predict(model, X, y, cv=folds)))

        slices = features.layer_slices_.items()
        r, layer = max((median_r(se.RidgeEncoder(), table[:, s]), name) for name, s in slices)
        ours = median_r(ReceptiveFieldEncoder(), images)
        print(f"V1 {monkey}: median r {ours:.3f}; best pooled layer, {layer}, {r:.3f}")
        found.append(ReceptiveFieldEncoder().fit(images, y).centers_ * images.shape[1])
        measured.append(data[f"{monkey}_rf"])
        print_distances(monkey, found[-1], measured[-1])
    print_distances("both", np.vstack(found), np.vstack(measured))


def print_distances(name, found, measured) -> None:
    rng = np.random.default_rng(0)
    orders = [np.arange(len(found)), *(rng.permutation(len(found)) for _ in range(999))]
    medians = np.median(np.linalg.norm(found[orders] - measured, axis=-1), axis=1)
    print(
        f"  {name}: median distance {medians[0]:.1f} px, shuffled {medians[1:].mean():.1f} "
        f"(p = {np.mean(medians <= medians[0]):.3f}); r of x and y "
        f"{pearson_r(found, measured).round(2)}; median offset "
        f"{np.median(found - measured, axis=0).round(1)}",
        flush=True,
    )


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def cached_fit() -> None:
    """The default fit of 1,000 images and 89 units, once `v4` has cached their features."""
    data = recordings.macaque_v4("201025")
    test, encoder = every_sixth(data), ReceptiveFieldEncoder()
    for which in ("first", "second"):
        _, seconds = timed(partial(encoder.fit, data.images[~test], data.responses[~test]))
        print(f"1,000 images x 89 units, {which} fit in this process: {seconds:.1f} s", flush=True)
    print(f"Predicting 200 images: {timed(partial(encoder.predict, data.images[test]))[1]:.1f} s")


def mosaics(n, rng):
    """Any number of distinct images: V4 photographs, each with a part of another pasted in."""
    photographs = recordings.macaque_v4("201025").images
    images = photographs[np.arange(n) % len(photographs)]
    for image in images[len(photographs) :]:
        image[:] = np.roll(image[:, ::-1], rng.integers(112, size=2), axis=(0, 1))
        top, left = rng.integers(48, size=2)
        image[top : top + 64, left : left + 64] = rng.choice(photographs)[24:88, 24:88]
    return images


def planted_responses(images, n_sites, rng):
    """(image, site, 30, 8): each site pools three layers under its own Gaussian window.

    Each layer drives ten frequencies, and the signal runs from none to as strong as the noise.
    """
    features = se.CNNFeatures(
        "vgg16", ["conv3_2", "conv4_1", "conv4_3"], pool_size=7, image_size=112
    )
    table, cells = features.fit_transform(images), (np.arange(7) + 0.5) / 7
    y, x = rng.uniform(0.2, 0.8, (2, n_sites, 1, 1))
    windows = np.exp(-((cells[:, None] - y) ** 2 + (cells - x) ** 2) / (2 * 0.12**2))
    responses = rng.standard_normal((len(images), n_sites, 30, 8), np.float32)
    for number, columns in enumerate(features.layer_slices_.values()):
        n_channels = (columns.stop - columns.start) // 49
        weights = rng.normal(size=(n_sites, n_channels, 1)) * windows.reshape(n_sites, 1, 49)
        signal = table[:, columns] @ weights.reshape(n_sites, -1).T.astype(np.float32)
        signal /= signal.std(axis=0)
        band = slice(10 * number, 10 * number + 10)
        responses[:, :, band] += signal[..., None, None] * np.linspace(0, 1, 8, dtype=np.float32)
    return responses


def thesis(n_images, n_sites) -> None:
    """Simulated responses of the thesis's size. A first run also fills the feature cache."""
    rng = np.random.default_rng(0)
    images = mosaics(n_images + 400, rng)
    y = planted_responses(images, n_sites, rng)
    for features in ReceptiveFieldEncoder().fit(images[:8], y[:8, 0, 0, 0]).features_:
        for start in range(0, len(images), 256):
            features.transform(images[start : start + 256])
    encoder, seconds = timed(partial(ReceptiveFieldEncoder().fit, images[400:], y[400:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    r = pearson_r(y[:400], encoder.predict(images[:400]))
    print(
        f"{n_images} images x {r.size} targets: {seconds:.0f} s, peak {peak:.1f} GB; mean test r "
        f"{r.mean():.3f}, and {r[:1].mean():.3f} at the first site"
    )


def himalaya_r(encoder, images, y, test, n_iter):
    """himalaya's banded ridge on the encoder's layers: seconds, given kernels' features, and r."""
    from himalaya.kernel_ridge import MultipleKernelRidgeCV

    kernels, seconds = [], 0.0
    for features in encoder.features_:
        for layer in features.layer_slices_:
            x = se.CNNFeatures(**features.get_params() | {"layers": layer}).fit_transform(images)
            start = time.perf_counter()
            x = np.sqrt(x, out=x)  # as the encoder does, which raises himalaya's r too
            x -= x[~test].mean(axis=0)
            kernel = x @ x[~test].T
            kernels.append(kernel / kernel[~test].diagonal().mean())
            seconds += time.perf_counter() - start
    kernels, table = np.array(kernels), np.asarray(y, np.float32).reshape(len(y), -1)
    solver = {"n_iter": n_iter, "alphas": np.logspace(-2, 3, 11), "progress_bar": False}
    solver |= {"n_targets_batch": 2000, "n_alphas_batch": 2, "n_targets_batch_refit": 2000}
    model = MultipleKernelRidgeCV("precomputed", solver_params=solver, cv=5, random_state=0)
    centred = table[~test] - table[~test].mean(axis=0)
    seconds += timed(partial(model.fit, kernels[:, ~test], centred))[1]
    return seconds, pearson_r(table[test], model.predict(kernels[:, test]))


def himalaya(n_iter, n_images, n_sites) -> None:
    """Both models on V4, or with `n_sites` on simulated responses."""
    if n_sites:
        rng = np.random.default_rng(0)
        images = mosaics(n_images + 400, rng)
        y, test = planted_responses(images, n_sites, rng), np.arange(len(images)) < 400
    else:
        data = recordings.macaque_v4("201025")
        images, y, test = data.images, data.responses.values, every_sixth(data)
    encoder = ReceptiveFieldEncoder().fit(images[:8], y[:8])
    theirs = himalaya_r(encoder, images, y, test, n_iter)  # first, since it fills the cache
    _, seconds = timed(partial(encoder.fit, images[~test], y[~test]))
    ours = seconds, pearson_r(y[test], encoder.predict(images[test]))
    for name, (seconds, r) in {f"himalaya, {n_iter} weightings": theirs, "skecog": ours}.items():
        print(f"{name}: {seconds:.0f} s, test r mean {r.mean():.3f}, median {np.median(r):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["pooled", "v4", "v1", "cached", "thesis", "himalaya"])
    parser.add_argument("--recordings", nargs="+", default=["201025", "190923", "210322", "210325"])
    parser.add_argument("--images", type=int, default=4047)
    parser.add_argument("--sites", type=int, help="each has 240 targets; the thesis has 126")
    parser.add_argument("--weightings", type=int, default=20, help="that himalaya tries")
    args = parser.parse_args()
    {
        "pooled": pooled,
        "v4": partial(v4, args.recordings),
        "v1": v1,
        "cached": cached_fit,
        "thesis": partial(thesis, args.images, args.sites or 126),
        "himalaya": partial(himalaya, args.weightings, args.images, args.sites),
    }[args.part]()
