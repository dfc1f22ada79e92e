"""Draw images that an encoder maps to given responses, under a smooth or a diffusion prior.

`BayesianReconstructor` describes the methods. Images here are tensors (n, C, H, W) in 0..1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..features import FourierImages
from ._diffusion import Denoiser

# These were chosen on held-out training images of a V4 recording.
_CELLS = 4  # the coarse colours are the means of this many cells a side
_COLOR_SD = 0.023  # how far a cell's colour may stray from the regression's
_PRIOR_WEIGHT = 0.25
_LEARNING_RATE = 0.1
_GUIDANCE_RATE = 0.2
_GUIDANCE_STEPS = 3
_JITTER = 1 / 32  # of the image's side
_SAMPLE_CONTRAST = 0.5  # of a smooth sample's random texture, in logits
_FIRST_SIGMA = 1 / 16  # for each pixel along a state's side, so that equally coarse colours survive

#: Draws standard normal noise of a given shape for each image.
Noise = Callable[[Sequence[int]], Tensor]


@dataclass(frozen=True)
class Evidence:
    """What some trials say about their images.

    `log_likelihood` maps images to one value each, and `coarse` are the regression's images.
    """

    log_likelihood: Callable[[Tensor], Tensor]
    coarse: Tensor
    rng: np.random.Generator

    def cost(self, images: Tensor) -> Tensor:
        """Minus the log-likelihood of the responses and of the coarse colours, for each image."""
        colors = self._color_errors(images).square().mean(1).sum((1, 2)) / (2 * _COLOR_SD**2)
        return colors - self.log_likelihood(self._jitter(images))

    def recolor(self, images: Tensor) -> Tensor:
        """Give `images` about the regression's coarse colours."""
        return (images - convert(self._color_errors(images), images.shape[1:])).clamp(0, 1)

    def _color_errors(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(images, _CELLS) - F.adaptive_avg_pool2d(self.coarse, _CELLS)

    def _jitter(self, images: Tensor) -> Tensor:
        """Shift at random, or the result would be a fine pattern that only this encoder sees."""
        height, width = images.shape[2:]
        down, across = round(height * _JITTER), round(width * _JITTER)
        top, left = self.rng.integers([2 * down + 1, 2 * across + 1])
        padded = F.pad(images, [across, across, down, down], mode="reflect")
        return padded[:, :, top : top + height, left : left + width]


def draw_smooth(
    evidence: Evidence, size: tuple[int, int], n_steps: int, noise: Noise | None
) -> Tensor:
    """The likeliest images under a 1/f spectrum, centred on a random texture if given `noise`."""
    start = convert(evidence.coarse, (evidence.coarse.shape[1], *size))
    if noise is not None:
        texture = _fourier(start, _SAMPLE_CONTRAST).requires_grad_(False)
        texture.coefficients.copy_(noise(start.shape[1:]))
        start = texture()
    rates = _LEARNING_RATE * np.minimum(2 - 2 * np.arange(n_steps) / n_steps, 1)
    return _optimize(evidence, start, rates)


def draw_diffused(evidence: Evidence, denoiser: Denoiser, n_steps: int, noise: Noise) -> Tensor:
    """Alternate between denoising, and moving the denoised images toward the evidence."""
    first = _FIRST_SIGMA * max(denoiser.state_shape[1:])
    shape = (evidence.coarse.shape[1], *denoiser.image_shape[1:])
    images, direction = evidence.coarse, noise(denoiser.state_shape)
    for sigma in (first * np.linspace(1, 0, n_steps, endpoint=False) ** 1.6).tolist():
        noisy = denoiser.encode(convert(images, denoiser.image_shape)) + sigma * direction
        clean = denoiser.denoise(noisy, sigma)
        direction = (noisy - clean) / sigma
        # Later corrections are smaller, since less denoising is left to make them look natural.
        rate = _GUIDANCE_RATE * (sigma**2 / (1 + sigma**2)) ** 0.25
        images = evidence.recolor(convert(denoiser.decode(clean), shape))
        images = _optimize(evidence, images, np.full(_GUIDANCE_STEPS, rate))
    return images


def convert(images: Tensor, shape: Sequence[int]) -> Tensor:
    """Bring images to the shape (C, H, W), between grey and colour too."""
    if images.shape[1] != shape[0]:
        images = images.mean(1, keepdim=True).expand(-1, shape[0], -1, -1)
    return F.interpolate(images, tuple(shape[1:]), mode="bilinear", antialias=True)


def _optimize(evidence: Evidence, start: Tensor, rates: np.ndarray) -> Tensor:
    """Take a step of Adam at each of `rates`, on a pattern with a 1/f prior that joins `start`."""
    images = _fourier(start, 1.0)
    adam = torch.optim.Adam(images.parameters(), betas=(0.8, 0.99))
    for rate in rates.tolist():
        adam.param_groups[0]["lr"] = rate
        adam.zero_grad()
        with torch.enable_grad():
            (evidence.cost(images()) + _PRIOR_WEIGHT * images.penalty()).sum().backward()
        adam.step()
    return images().detach()


def _fourier(start: Tensor, contrast: float) -> FourierImages:
    n, channels, height, width = start.shape
    images = FourierImages(
        n, (height, width), n_channels=channels, contrast=contrast, start=start, random_state=0
    ).to(start.device)
    # Its own faint noise would make an image depend on its place in the batch.
    images.coefficients.detach().zero_()
    return images
