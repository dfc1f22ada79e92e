"""Turn a reconstructor's `loss` and weights into what its net minimises."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from skecog.features import CNNFeatures
from skecog.nn.imaging import Discriminator, Objective

LOSSES = ("l1", "l1-vgg-gan", "cgan")

_SMALLEST = 16  # pixels a side that survive the four poolings before conv5_3


class Perceiver:
    """ImageNet VGG-16's conv5_3 map of images (n, C, H, W), at their own size."""

    def __init__(self, device: str) -> None:
        features = CNNFeatures("vgg16", "conv5_3", pool_size=None, device=device, cache=False)
        self._features = features.fit(np.zeros((1, _SMALLEST, _SMALLEST)))

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        if min(images.shape[2:]) < _SMALLEST:
            size = [max(side, _SMALLEST) for side in images.shape[2:]]
            images = F.interpolate(images, size, mode="bilinear")
        return self._features.forward(images)

    def of_all(self, images: torch.Tensor) -> torch.Tensor:
        """The features of the training images, which are needed in every epoch."""
        with torch.no_grad():
            return torch.cat([self(batch).cpu() for batch in images.split(64)])


def make_objective(model: Any, generator: Any, perceiver: Perceiver | None) -> Objective:
    """The objective that the reconstructor `model` asks for."""
    if model.loss == "l1":
        return Objective(l1=1.0)
    build = partial(Discriminator, model.image_format_.working, model.width)
    if model.loss == "cgan":
        return Objective(
            adversarial=1.0,
            penalty=model.penalty_weight,
            new_discriminator=lambda: build(generator.new_encoder(), generator.n_hidden),
        )
    return Objective(
        l1=model.l1_weight,
        perceptual=model.vgg_weight,
        adversarial=model.adversarial_weight,
        penalty=model.penalty_weight,
        perceive=perceiver,
        new_discriminator=build,
    )
