"""Images grown from noise to raise or lower a model's prediction."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.utils import Bunch, check_random_state
from torch.nn import functional as F
from tqdm.auto import trange

from skecog._parameters import count, within
from skecog.images import read_images

from ._target import select_target


def optimize_images(
    model: Any,
    target: Any = None,
    *,
    n_steps: int = 200,
    learning_rate: float = 0.01,
    jitter: float = 8,
    rotation: float = 45,
    scale: tuple[float, float] = (1.0, 1.8),
    verbose: bool = True,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Grow two images from noise, which maximise and minimise one target's prediction.

    Adam moves the pixels. At each step the network sees them shifted, rotated and enlarged at
    random, which keeps the result from being noise that only the network responds to.

    Parameters
    ----------
    model : Pipeline
        A fitted ``make_pipeline(CNNFeatures(...), RidgeEncoder())``, or a search over one.
    target : int, tuple of int, str or dict, optional
        A position among the responses, a channel's name, or labels such as
        ``{"channel": "G1-G2", "freq": 5, "window": 0.4}`` (the nearest, for numbers). Not needed
        where there is only one target.
    n_steps : int, default=200
        Steps of Adam.
    learning_rate : float, default=0.01
        Its step size, for pixels in 0..1.
    jitter : float, default=8
        The largest shift, in pixels.
    rotation : float, default=45
        The largest rotation either way, in degrees.
    scale : (float, float), default=(1.0, 1.8)
        The least and the greatest enlargement. To see where a model with ``pool_size > 1``
        looks, pass ``scale=(1, 1)`` and ``rotation=0``.
    verbose : bool, default=True
        Whether long runs show a progress bar in a terminal or notebook.
    random_state : int, RandomState or None, default=None
        Seeds the noise and the transforms.

    Returns
    -------
    sklearn.utils.Bunch
        maximized, minimized : ndarray of shape (H, W, 3)
            The images in 0..1, at the network's input size.
        predictions : ndarray of shape (2,)
            The model's predictions for them, untransformed, in that order.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog import CNNFeatures, RidgeEncoder
    >>> from torch.nn import Identity
    >>> images = np.random.default_rng(0).uniform(size=(20, 1, 1, 3))
    >>> model = make_pipeline(CNNFeatures(Identity(), image_size=8, cache=False), RidgeEncoder())
    >>> model = model.fit(images, images[:, 0, 0])  # each target is one colour
    >>> result = optimize_images(model, 0, n_steps=100, jitter=0, scale=(1, 1), random_state=0)
    >>> result.predictions.round(1) + 0
    array([1., 0.]...)
    """
    _check_settings(n_steps, learning_rate, jitter, rotation, scale)
    chosen, rng = select_target(model, target), check_random_state(random_state)
    # Scaled, or responses in volts would vanish beside Adam's epsilon.
    weights = chosen.weights / (np.abs(chosen.weights).max() or 1)
    opposed = torch.tensor(np.stack([weights, -weights]), dtype=torch.float32)
    noise = rng.uniform(0.45, 0.55, (2, 3, *chosen.features.image_size_))
    pixels = torch.tensor(noise, dtype=torch.float32, requires_grad=True)
    adam = torch.optim.Adam([pixels], learning_rate, maximize=True)
    for _ in trange(n_steps, desc="Optimising", delay=2, disable=None if verbose else True):
        adam.zero_grad()
        with torch.enable_grad():
            seen = _transform(pixels, jitter, rotation, scale, rng)
            (chosen.features.forward(seen).cpu() * opposed).sum().backward()
        adam.step()
        pixels.detach().clamp_(0, 1)
    images = pixels.detach().permute(0, 2, 3, 1).contiguous().numpy()
    predictions = chosen.predict(read_images(images))
    return Bunch(maximized=images[0], minimized=images[1], predictions=predictions)


def _transform(
    pixels: torch.Tensor,
    jitter: float,
    rotation: float,
    scale: tuple[float, float],
    rng: np.random.RandomState,
) -> torch.Tensor:
    angle, zoom = math.radians(rng.uniform(-rotation, rotation)), rng.uniform(*scale)
    cos, sin = math.cos(angle) / zoom, math.sin(angle) / zoom
    height, width = pixels.shape[2:]
    x, y = 2 * rng.uniform(-jitter, jitter, 2) / (width, height)
    matrix = [[cos, -sin * height / width, x], [sin * width / height, cos, y]]
    matrices = torch.tensor([matrix] * len(pixels), dtype=pixels.dtype)
    grid = F.affine_grid(matrices, list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def _check_settings(n_steps: Any, rate: float, jitter: float, rotation: float, scale: Any) -> None:
    count("n_steps", n_steps)
    for name, value in (("learning_rate", rate), ("jitter", jitter), ("rotation", rotation)):
        within(name, value, 0, ends="[)")
    if np.shape(scale) != (2,) or not 0 < scale[0] <= scale[1]:
        raise ValueError(f"scale={scale!r} must be (least, greatest), both positive.")
