"""Optimised images against the test images of V4: ``python -m benchmarks.inspection [PNG]``."""

import sys

import numpy as np
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.inspection import optimize_images, preferred_images
from skecog.plotting import PreferredImagesDisplay

from .reconstruction import v4


def main() -> None:
    responses, images, test_responses, test_images = v4()
    model = make_pipeline(se.CNNFeatures("vgg16", "conv4_3"), se.RidgeEncoder())
    model.fit(images, responses)
    r = np.asarray(se.metrics.pearson_r(test_responses, model.predict(test_images)))
    unit = int(np.argsort(r)[len(r) // 2])  # a typical unit, not the best
    preferred = preferred_images(model, test_images, unit)
    optimized = optimize_images(model, unit, random_state=0)
    print(f"unit {unit}, test r {r[unit]:.2f}")
    print(f"test images: {preferred.predictions.min():.1f} to {preferred.predictions.max():.1f}")
    print("maximised: {:.1f}, minimised: {:.1f}".format(*optimized.predictions))
    if len(sys.argv) > 1:
        PreferredImagesDisplay(preferred, optimized).plot().figure_.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
