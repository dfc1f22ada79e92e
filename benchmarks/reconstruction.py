"""How good reconstructions are: ``python -m benchmarks.reconstruction STUDY [options]``."""

import argparse
import inspect
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.metrics import pairwise_identification, pixel_correlation, psnr, reconstruction_table
from skecog.plotting import ReconstructionDisplay

from . import recordings

# The thesis's networks at an eighth of their width, with a schedule for 1,000 trials.
NARROW = {"width": 8, "image_size": 32, "learning_rate": 1e-3, "batch_size": 32, "decay": True}
EPOCHS = {"l1": 40, "l1-vgg-gan": 40, "cgan": 120}


def v4(recording: str = "201025"):
    """Training responses and images, then every sixth as the test set."""
    data = recordings.macaque_v4(recording)
    return every_sixth(data.responses, data.images[data.responses.stimulus.values])


def every_sixth(X, images):
    test = np.arange(len(images)) % 6 == 5
    return X[~test], images[~test], X[test], images[test]


def digits():
    data = recordings.fmri_digits()
    X, y, test = data.responses, data.images, data.test
    return X[~test], y[~test], X[test], y[test]


def v1(monkey: str = "alpaH"):
    """Power in five bands, in dB less each session's mean. Every fourth image is tested."""
    data = np.load(recordings.folder("macaque_v1_images") / "spectra_and_images.npz")
    freqs, session, power = data["freqs"], data["session"], data[f"{monkey}_power"]
    bands = [(8, 28), (32, 56), (56, 80), (80, 150), (150, 250)]
    X = [power[..., (low <= freqs) & (freqs < high)].mean(axis=2) for low, high in bands]
    X, test = 10 * np.log10(np.stack(X, axis=2)), np.arange(len(power)) % 4 == 3
    for name in np.unique(session):
        X[session == name] -= X[(session == name) & ~test].mean(axis=0)
    return X[~test], data["images"][~test], X[test], data["images"][test]


DATA = {name: partial(v4, name) for name in ("201025", "190923", "210322")}
DATA |= {"digits": digits, "alpaH": v1, "kesariH": partial(v1, "kesariH")}


def fitted(name: str, model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    print(f"{name}: {time.perf_counter() - start:.0f} s, epoch {model.best_epoch_}", flush=True)
    return model


def default():
    """ImageReconstructor() on V4 and on the fMRI digits."""
    for name, size in {"201025": 32, "digits": None}.items():
        split = DATA[name]()
        model = fitted(name, se.ImageReconstructor(image_size=size, random_state=0), *split[:2])
        print(reconstruction_table({"default": model}, *split, network=None, fid=False))
    return split[3], {"default": model.predict(split[2])}


def identify(data: str):
    """ImageIdentifier() among the test images, beside ridge on all of VGG-16's layers."""
    X, y, X_test, y_test = DATA[data]()
    ridge = se.ImageIdentifier(se.CNNFeatures(pool_size=7), gain_sd=0)
    for name, model in {"default": se.ImageIdentifier(), "ridge on VGG-16": ridge}.items():
        print(f"{name}: top-1 {model.fit(X, y).score(X_test, y_test):.3f}", flush=True)


def bayesian(data: str, prior: str | None, trials: int | None, samples: int):
    """BayesianReconstructor beside the regression, on the first `trials` test images."""
    X, y, X_test, y_test = DATA[data]()
    X_test, y_test, model = X_test[:trials], y_test[:trials], se.BayesianReconstructor(prior)
    made = {"regression": se.KernelRidgeReconstructor().fit(X, y).predict(X_test)}
    model.fit(X, y).check_library(X_test, y_test)
    start = time.perf_counter()
    made["Bayesian"] = model.predict(X_test)
    print(f"{(time.perf_counter() - start) / len(y_test):.3f} s an image")
    if samples:
        made[f"mean of {samples} samples"] = model.sample(X_test, samples).mean(axis=1)
    report(made, y_test)
    return y_test, made


def report(made, shown) -> None:
    """Pairwise identification in ResNet-18's layer2, and scores in at most 32 x 32 pixels."""
    judge = se.CNNFeatures("resnet18", "layer2", pool_size=4, image_size=112)
    rows, order = {}, np.random.default_rng(0).permutation(len(shown))
    for name, images in made.items():
        small = se.images.load_images(images, min(images.shape[1], 32))
        rows[name] = {
            "features": pairwise_identification(shown, images, features=judge),
            "shuffled": pairwise_identification(shown, images[order], features=judge),
            "pixel r": pixel_correlation(shown, small),
            "pixels": pairwise_identification(shown, small),
        }
    print(pd.DataFrame(rows).T, flush=True)


def losses():
    """The trade-off of the thesis's table 3.3, on V4."""
    X, y, X_test, y_test = v4()
    models = {}
    for loss, epochs in EPOCHS.items():
        settings = {"max_epochs": epochs, "min_epochs": None, "validation_fraction": 0.15}
        model = se.ImageReconstructor.from_thesis(loss=loss, random_state=0, **NARROW, **settings)
        models[loss] = fitted(loss, model, X, y)
    made = {name: model.predict(X_test) for name, model in models.items()}
    print(reconstruction_table(made, X, y, X_test, y_test, network=None))
    rng = np.random.default_rng(0)
    shuffled = [
        pairwise_identification(y_test, models["cgan"].predict(X_test[rng.permutation(200)]))
        for _ in range(20)
    ]
    print(f"cgan, 20 shuffles of the signals: {np.mean(shuffled):.3f} (SD {np.std(shuffled):.3f})")
    return y_test, made


def controls():
    """Averaging over time, and classes left out of training, on simulated trials."""
    data = se.datasets.make_visual_ecog(1200, 2, grids=(8, 4), image_size=32, random_state=0)
    steps = make_pipeline(se.NotchFilter(50), se.BaselineZScore(), se.Crop((0.001, 0.3)))
    X = se.Batched(steps).fit_transform(data.trials["A"])
    y, known = data.images[X.stimulus.values], np.isin(X.label, np.unique(X.label)[:3])
    held = X.stimulus.values // 6 % 4 == 0
    train, test, novel = known & ~held, known & held, ~known & held
    inputs = {"1 ms": X}
    for width in (100, 300):
        windows = [((start + 1) / 1000, (start + width) / 1000) for start in range(0, 300, width)]
        inputs[f"{width} ms"] = se.WindowAverage(windows).fit_transform(X)

    rows, made = {}, {}

    def add(name, model, signals, trials):
        drawn, shown = model.predict(signals[trials]), y[trials]
        score, pairwise = model.score(signals[trials], shown), pairwise_identification(shown, drawn)
        rows[name] = {"score": score, "PSNR": psnr(shown, drawn), "pairwise": pairwise}
        return drawn

    narrow = se.ImageReconstructor.from_thesis(max_epochs=20, **NARROW)
    for kind, model in {"thesis": narrow, "default": se.ImageReconstructor()}.items():
        for name, signals in inputs.items():
            fitted(f"{kind}, {name}", model.set_params(random_state=0), signals[train], y[train])
            made[f"{kind}, {name}"] = add((kind, name), model, signals, test)
            if signals is X:
                add((kind, "1 ms, new classes"), model, X, novel)
    for name, trials in {"": test, "new classes": novel}.items():
        mean = np.broadcast_to(model.mean_image_, y[trials].shape)
        pairwise = pairwise_identification(y[trials], mean)
        rows["mean image", name] = {"PSNR": psnr(y[trials], mean), "pairwise": pairwise}
    print(pd.DataFrame(rows).T)
    return y[test], made


def main() -> None:
    studies = {study.__name__: study for study in (default, identify, bayesian, losses, controls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--figure", help="draw random test images and their reconstructions here")
    parser.add_argument("--data", choices=DATA, default="201025", help="for identify and bayesian")
    parser.add_argument("--prior", help="smooth, a folder or a diffusers model")
    parser.add_argument("--trials", type=int, help="reconstruct only this many test images")
    parser.add_argument("--samples", type=int, default=0, help="score the mean of this many too")
    args = parser.parse_args()
    pd.set_option("display.precision", 4, "display.width", 120, "display.max_columns", None)
    study = studies[args.study]
    pictures = study(*(getattr(args, name) for name in inspect.signature(study).parameters))
    if pictures and args.figure:
        display = ReconstructionDisplay.from_predictions(*pictures, n_images=14, random_state=0)
        display.figure_.savefig(args.figure)


if __name__ == "__main__":
    main()
