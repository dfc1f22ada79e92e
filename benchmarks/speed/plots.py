"""The simulator, and each Display from its input to a drawn figure. No library does the same."""

from collections.abc import Iterator
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from sklearn.utils import Bunch

import skecog as se
from skecog import plotting

from ..harness import Case


def drawn(make, *inputs) -> None:
    figure = make(*inputs).figure_
    figure.canvas.draw()
    plt.close(figure)


def cases(quick: bool) -> Iterator[Case]:
    n, grid = (60, (4, 4)) if quick else (240, (16, 8))
    size = f"{2 * n} trials x {grid[0] * grid[1]} ch"
    simulate = partial(se.datasets.make_visual_ecog, n, 2, grids=grid, random_state=0)
    yield Case("make_visual_ecog", f"{size} x 1 kHz x 1.5 s", simulate)

    data = simulate()
    (X,) = data.trials.values()
    y, images = X.label.values, data.images
    reref = se.BipolarReref(grid=grid).fit(X)
    spectra = se.MorletAmplitude(decim=10).fit_transform(reref.transform(X))
    responses = se.WindowAverage().fit_transform(spectra)
    layers = {f"every {step}": images[:, ::step, ::step].reshape(n, -1) for step in (8, 16)}
    result = se.run_encoding_study(None, responses, features=layers, n_permutations=50)
    decoder = se.SetDecoder(max_epochs=2, linear_path=False, verbose=False).fit(X, y)
    preferred = Bunch(highest=range(9), lowest=range(9, 18), predictions=np.arange(n))
    preferred.update(highest_images=images[:9] / 255, lowest_images=images[9:18] / 255)
    table = {
        "AssignmentDisplay": ("from_result", result),
        "AttentionMapDisplay": ("from_estimator", decoder, X),
        "EncodingScoreDisplay": ("from_result", result),
        "ERSPDisplay": ("from_trials", spectra),
        "LayerProfileDisplay": ("from_result", result),
        "MontageDisplay": ("from_estimator", reref),
        "PreferredImagesDisplay": ("plot", plotting.PreferredImagesDisplay(preferred)),
        "ReconstructionDisplay": ("from_predictions", images, images[::-1]),
        "SubjectConfusionDisplay": ("from_estimator", decoder, X, y),
        "TrainingCurveDisplay": ("from_estimator", decoder),
    }
    for name, (method, *inputs) in table.items():
        make = getattr(getattr(plotting, name), method)
        yield Case(name, f"{method}, {size}", partial(drawn, make, *inputs))
