"""How good reconstructions are: ``python -m benchmarks.reconstruction STUDY [--figure PNG]``."""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.metrics import pairwise_identification, psnr, reconstruction_table
from skecog.plotting import ReconstructionDisplay

from . import recordings

# The thesis's networks at an eighth of their width, with a schedule for 1,000 trials.
NARROW = {"width": 8, "image_size": 32, "learning_rate": 1e-3, "batch_size": 32, "decay": True}
EPOCHS = {"l1": 40, "l1-vgg-gan": 40, "cgan": 120}


def v4():
    """Training responses and images, then every sixth as the test set."""
    data = recordings.macaque_v4("201025")
    images, test = data.images[data.responses.stimulus.values], np.arange(1200) % 6 == 5
    return data.responses[~test], images[~test], data.responses[test], images[test]


def fitted(name: str, model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    print(f"{name}: {time.perf_counter() - start:.0f} s, epoch {model.best_epoch_}", flush=True)
    return model


def default():
    """ImageReconstructor() on V4 and on the fMRI digits."""
    split = v4()
    model = fitted("V4", se.ImageReconstructor(image_size=32, random_state=0), *split[:2])
    print(reconstruction_table({"default": model}, *split, fid=False))
    digits = recordings.fmri_digits()
    X, y, test = digits.responses, digits.images, digits.test
    model = fitted("digits", se.ImageReconstructor(random_state=0), X[~test], y[~test])
    print(reconstruction_table({"default": model}, X[~test], y[~test], X[test], y[test], fid=False))
    return y[test], {"default": model.predict(X[test])}


def identify():
    """ImageIdentifier() among the 200 test images of V4."""
    X, y, X_test, y_test = v4()
    print(f"top-1: {se.ImageIdentifier().fit(X, y).score(X_test, y_test):.3f}")


def losses():
    """The trade-off of the thesis's table 3.3, on V4."""
    X, y, X_test, y_test = v4()
    models = {}
    for loss, epochs in EPOCHS.items():
        settings = {"max_epochs": epochs, "min_epochs": None, "validation_fraction": 0.15}
        model = se.ImageReconstructor.from_thesis(loss=loss, random_state=0, **NARROW, **settings)
        models[loss] = fitted(loss, model, X, y)
    made = {name: model.predict(X_test) for name, model in models.items()}
    print(reconstruction_table(made, X, y, X_test, y_test))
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
    studies = {study.__name__: study for study in (default, identify, losses, controls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--figure", help="draw random test images and their reconstructions here")
    args = parser.parse_args()
    pd.set_option("display.precision", 4, "display.width", 120, "display.max_columns", None)
    pictures = studies[args.study]()
    if pictures and args.figure:
        display = ReconstructionDisplay.from_predictions(*pictures, n_images=14, random_state=0)
        display.figure_.savefig(args.figure)


if __name__ == "__main__":
    main()
