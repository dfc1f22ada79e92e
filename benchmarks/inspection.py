"""Optimised images against the test images of V4: ``python -m benchmarks.inspection [PNG]``."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.inspection import optimize_images, preferred_images
from skecog.plotting import PreferredImagesDisplay

from . import recordings

THESIS = {"basis": "pixels", "n_steps": 200, "jitter": 8, "rotation": 45, "scale": (1, 1.8)}


def fine_share(image: np.ndarray) -> float:
    """The share of an image's variance in waves shorter than 8 pixels."""
    power = (np.abs(np.fft.fft2(image - image.mean(axis=(0, 1)), axes=(0, 1))) ** 2).sum(axis=2)
    frequency = np.hypot(np.fft.fftfreq(len(power))[:, None], np.fft.fftfreq(power.shape[1]))
    return power[frequency > 1 / 8].sum() / power.sum()


def main() -> None:
    data = recordings.macaque_v4("201025")
    images, test = data.images[data.responses.stimulus.values], np.arange(1200) % 6 == 5
    features = se.CNNFeatures("vgg16", "conv4_1", pool_size=7, image_size=112)
    model = make_pipeline(features, se.RidgeEncoder()).fit(images[~test], data.responses[~test])
    r = np.asarray(se.metrics.pearson_r(data.responses[test], model.predict(images[test])))
    unit = int(np.argsort(r)[len(r) // 2])  # a typical unit, not the best
    preferred = preferred_images(model, images[test], unit)
    print(f"unit {unit}, test r {r[unit]:.2f}")
    low, high = preferred.predictions.min(), preferred.predictions.max()
    share = np.median([fine_share(image) for image in images[test].astype(float)])
    print(f"test images: {high:.1f}, {low:.1f}; fine detail {share:.0%}")
    figure, axes = plt.subplots(2, 4, figsize=(12, 6.4), layout="constrained")
    for (name, settings), panels in zip(
        {"default": {}, "thesis": THESIS}.items(), np.hsplit(axes, 2), strict=True
    ):
        found = optimize_images(model, unit, random_state=0, **settings)
        high, low = found.predictions
        print(f"{name}: {high:.1f}, {low:.1f}; fine detail {fine_share(found.maximized):.0%}")
        PreferredImagesDisplay(preferred, found).plot(panels)
    if len(sys.argv) > 1:
        figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
