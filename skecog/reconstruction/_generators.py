"""Build each kind of generator, and fit the part of it that gradient descent does not train."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler

from skecog.nn.imaging import RidgeGenerator, RidgeStage, ThesisGenerator, summarize

from ._intake import Signals
from ._ridge_start import fit_ridge_stage, image_components
from ._targets import Targets

ARCHITECTURES = ("ridge", "thesis")


@dataclass(frozen=True)
class Start:
    """An untrained generator, and a function from row numbers to its float32 training input."""

    generator: Any
    inputs: Callable[[np.ndarray], torch.Tensor]
    variance_kept: float = 1.0  # of the images, in the regression's held-out predictions


def build_generator(model: Any) -> RidgeGenerator | ThesisGenerator:
    """An empty generator, from the reconstructor's parameters and fitted attributes."""
    image_shape, shape = model.image_format_.working, model.layout_.shape
    if model.architecture == "ridge":
        return RidgeGenerator(RidgeStage(*model.ridge_sizes_), image_shape, model.width)
    signal_shape = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (shape[0], 1)
    return ThesisGenerator(signal_shape, image_shape, model.width)


def start_from_ridge(
    model: Any, signals: Signals, targets: Targets, groups: np.ndarray, seed: int
) -> Start:
    """A generator that draws what kernel ridge regression predicts."""
    blocks = (summarize(torch.from_numpy(block)) for block in signals.blocks())
    summary = torch.cat(list(blocks)).numpy()
    mean, components, codes = image_components(targets.pixels, targets.index, seed)
    spreads = np.linalg.norm(components, axis=1)
    stage, held_out = fit_ridge_stage(summary, codes, spreads, groups, seed)
    model.ridge_sizes_ = stage.sizes
    generator = model._new_module(seed)
    generator.ridge = stage
    generator.mean_image.copy_(torch.from_numpy(mean.reshape(targets.format.working)))
    generator.components.copy_(torch.from_numpy(components))
    inputs = torch.from_numpy(held_out).float()
    predicted, total = (values.var(axis=0) @ spreads**2 for values in (held_out, codes))
    kept = float(np.clip(predicted / total, 0.01, 1)) if total else 1.0
    return Start(generator, lambda rows: inputs[rows], kept)


def start_from_noise(model: Any, signals: Signals, seed: int) -> Start:
    """The thesis's generator, told each channel's mean and spread so that units do not matter."""
    scaler = StandardScaler()
    for block in signals.blocks():
        scaler.partial_fit(block.swapaxes(1, 2).reshape(-1, block.shape[1]))
    generator = model._new_module(seed)
    generator.mean.copy_(torch.from_numpy(scaler.mean_[:, None]))
    generator.scale.copy_(torch.from_numpy(scaler.scale_[:, None]))
    return Start(
        generator, lambda rows: generator.encode(torch.from_numpy(signals.read(rows))).float()
    )
