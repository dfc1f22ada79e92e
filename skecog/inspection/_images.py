"""The images that one target of an encoding model responds to: given ones, and optimised ones."""

import math
from collections.abc import Mapping

import numpy as np
import torch
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn import functional as F

from .._arrays import nearest_label
from .._parameters import one_of, whole_number, within
from .._pipelines import all_steps, best_model
from .._progress import progress
from ..features import DifferentiableEncoder, FourierImages
from ..images import ImagesLike, read_images

Target = int | tuple[int, ...] | str | Mapping[str, object] | None

_FOURIER_DISTANCE = 5.0  # that a coefficient can travel in all steps, in units of its prior spread
_PIXEL_RATE = 0.01  # the thesis's


def preferred_images(
    model: BaseEstimator, images: ImagesLike, target: Target = None, *, n_images: int = 9
) -> Bunch:
    """Find the images with the highest and the lowest predictions for one target.

    Parameters
    ----------
    model : estimator
        A fitted `ReceptiveFieldEncoder`, a fitted pipeline that begins with image features, such
        as ``make_pipeline(CNNFeatures(...), RidgeEncoder())``, or a search over either.
    images : images
        To choose from; usually the test images. A repeated one is listed once.
    target : int, tuple of int, str or dict, optional
        A position among the responses, a channel's name, or labels such as
        ``{"channel": "G1-G2", "freq": 5, "window": 0.4}`` (the nearest, for numbers). Not needed
        where there is only one target.
    n_images : int, default=9
        How many of each, up to half of the distinct images.

    Returns
    -------
    sklearn.utils.Bunch
        highest, lowest : ndarray of int
            Positions in `images`, the most extreme first.
        highest_images, lowest_images : ndarray of shape (n_images, H, W, 3)
            Those images in 0..1, at the model's input size.
        predictions : ndarray of shape (n,)
            For every one of `images`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog import PixelFeatures, RidgeEncoder
    >>> images = np.random.default_rng(0).uniform(size=(20, 1, 1, 3))
    >>> model = make_pipeline(PixelFeatures(1), RidgeEncoder())
    >>> model = model.fit(images, images[:, 0, 0])  # each target is one colour
    >>> bool(preferred_images(model, images, 0).highest[0] == images[..., 0].argmax())
    True
    """
    whole_number("n_images", n_images)
    model, reader = _model_and_reader(model)
    given = read_images(images, image_shape=reader.image_shape, value_range=reader.value_range)
    distinct, index = given.distinct()
    responses = model.predict(distinct)
    predictions = np.asarray(responses).reshape(len(distinct), -1)[:, _locate(target, responses)]
    rising = np.unique(index, return_index=True)[1][np.argsort(predictions, kind="stable")]
    n_each = min(n_images, max(len(rising) // 2, 1))
    result = Bunch(highest=rising[::-1][:n_each], lowest=rising[:n_each])
    for end in ("highest", "lowest"):
        result[f"{end}_images"] = given.take(result[end]).stack(reader.image_size_, 3)
    result.predictions = predictions[index]
    return result


def optimize_images(
    model: BaseEstimator,
    target: Target = None,
    *,
    basis: str = "fourier",
    n_steps: int = 100,
    learning_rate: float | None = None,
    jitter: float | None = None,
    rotation: float = 5,
    scale: tuple[float, float] = (0.95, 1.05),
    verbose: bool = True,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Grow two images from grey, which maximise and minimise one target's prediction.

    Adam follows the gradient of the prediction. At each step the model sees the images shifted,
    rotated and enlarged at random, which keeps them from becoming noise that only it responds to.

    Parameters
    ----------
    model : estimator
        A fitted `ReceptiveFieldEncoder`, a fitted pipeline of image features and a linear model,
        such as ``make_pipeline(CNNFeatures(...), RidgeEncoder())``, or a search over either.
    target : int, tuple of int, str or dict, optional
        A position among the responses, a channel's name, or labels such as
        ``{"channel": "G1-G2", "freq": 5, "window": 0.4}`` (the nearest, for numbers). Not needed
        where there is only one target.
    basis : {"fourier", "pixels"}, default="fourier"
        What is optimised. ``"fourier"`` moves spatial frequencies and colours in the proportions of
        natural images (see `~skecog.features.FourierImages`), and gives shapes that a person can
        read. ``"pixels"`` moves each pixel, and gives mostly fine texture.
    n_steps : int, default=100
        Steps of Adam.
    learning_rate : float, optional
        Its step size. By default ``5 / n_steps`` in the Fourier basis, so that the contrast does
        not depend on the number of steps, and 0.01 for pixels in 0..1.
    jitter : float, optional
        The largest shift, in pixels. By default a 28th of the image: 8 pixels of 224.
    rotation : float, default=5
        The largest rotation either way, in degrees.
    scale : (float, float), default=(0.95, 1.05)
        The least and the greatest enlargement.
    verbose : bool, default=True
        Whether long runs show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the starting noise and the transforms.

    Returns
    -------
    sklearn.utils.Bunch
        maximized, minimized : ndarray of shape (H, W, 3)
            The images in 0..1, at the model's input size.
        predictions : ndarray of shape (2,)
            The model's predictions for them, untransformed, in that order.

    Notes
    -----
    The thesis's method is ``basis="pixels", n_steps=200, jitter=8, rotation=45, scale=(1, 1.8)``.
    Such large transforms average away the position and orientation that a model prefers.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog import PixelFeatures, RidgeEncoder
    >>> images = np.random.default_rng(0).uniform(size=(20, 1, 1, 3))
    >>> model = make_pipeline(PixelFeatures(8, pool_size=1), RidgeEncoder())
    >>> model = model.fit(images, images[:, 0, 0])  # each target is one colour
    >>> optimize_images(model, 0, random_state=0).predictions.round() + 0
    array([1., 0.]...)
    """
    one_of("basis", basis, ("fourier", "pixels"))
    whole_number("n_steps", n_steps)
    amounts = {"learning_rate": learning_rate, "jitter": jitter, "rotation": rotation}
    for name, value in amounts.items():
        within(name, value or 0, 0, ends="[)")
    if np.shape(scale) != (2,) or not 0 < scale[0] <= scale[1]:
        raise ValueError(f"scale={scale!r} must be (least, greatest), both positive.")
    model, reader = _model_and_reader(model)
    size, rng = reader.image_size_, check_random_state(random_state)
    noise = rng.uniform(0.45, 0.55, (2, 3, *size))
    any_responses = model.predict(read_images(np.random.default_rng(0).random((1, *size, 3))))
    encoder = DifferentiableEncoder(model, [_locate(target, any_responses)])

    images = FourierImages(2, size, random_state=rng) if basis == "fourier" else _PixelImages(noise)
    if learning_rate is None:
        learning_rate = _FOURIER_DISTANCE / n_steps if basis == "fourier" else _PIXEL_RATE
    jitter = min(size) / 28 if jitter is None else jitter
    # Gradients are scaled to a root mean square of 1, whatever the responses' unit. Adam would move
    # every coefficient equally far. With an epsilon of 1, those that matter little stay behind.
    (parameter,), unit = images.parameters(), None
    epsilon = 1.0 if basis == "fourier" else 1e-8
    adam = torch.optim.Adam([parameter], learning_rate, eps=epsilon, maximize=True)
    for _ in progress("Optimising", verbose, range(n_steps)):
        with torch.enable_grad():
            raised, lowered = encoder(_transform(images(), jitter, rotation, scale, rng))[:, 0]
            (gradient,) = torch.autograd.grad(raised - lowered, parameter)
        if unit is None or basis == "fourier":  # the thesis's Adam sees one scale throughout
            unit = gradient.double().square().mean((1, 2, 3), keepdim=True).sqrt()
        parameter.grad = (gradient / unit.where(unit > 0, 1)).float()
        adam.step()
    with torch.no_grad():
        pixels = images()
        predictions = encoder(pixels)[:, 0].numpy()
    maximized, minimized = pixels.detach().permute(0, 2, 3, 1).contiguous().numpy()
    return Bunch(maximized=maximized, minimized=minimized, predictions=predictions)


class _PixelImages(nn.Module):
    """Images whose parameters are their pixels, put back into 0..1 after each step."""

    def __init__(self, start: np.ndarray) -> None:
        super().__init__()
        self.pixels = nn.Parameter(torch.tensor(start, dtype=torch.float32))

    def forward(self) -> Tensor:
        self.pixels.detach().clamp_(0, 1)
        return self.pixels


def _transform(
    pixels: Tensor,
    jitter: float,
    rotation: float,
    scale: tuple[float, float],
    rng: np.random.RandomState,
) -> Tensor:
    angle, zoom = math.radians(rng.uniform(-rotation, rotation)), rng.uniform(*scale)
    cos, sin = math.cos(angle) / zoom, math.sin(angle) / zoom
    height, width = pixels.shape[2:]
    x, y = 2 * rng.uniform(-jitter, jitter, 2) / (width, height)
    matrix = [[cos, -sin * height / width, x], [sin * width / height, cos, y]]
    matrices = torch.tensor([matrix] * len(pixels), dtype=pixels.dtype)
    grid = F.affine_grid(matrices, list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def _model_and_reader(model: BaseEstimator) -> tuple[BaseEstimator, BaseEstimator]:
    """The model out of any search, and the part of it that reads images."""
    model, reader = best_model(model), all_steps(model)[0]
    check_is_fitted(model)
    if not (
        hasattr(reader, "image_size_") and hasattr(reader, "forward") and hasattr(model, "predict")
    ):
        raise ValueError(
            f"model={model!r} must be a fitted ReceptiveFieldEncoder, a fitted "
            "make_pipeline(CNNFeatures(...), RidgeEncoder()), or a fitted search over one."
        )
    return model, reader


def _locate(target: Target, responses: np.ndarray | xr.DataArray) -> int:
    """The position of `target` among the flattened targets of `responses` (trial, ...)."""
    shape = responses.shape[1:]
    if target is None and math.prod(shape) == 1:
        return 0
    if isinstance(target, str):
        target = {"channel": target}
    if isinstance(target, Mapping):
        dims = list(map(str, responses.dims[1:])) if isinstance(responses, xr.DataArray) else []
        if set(target) != set(dims):
            raise ValueError(
                f"target={target!r} must give a label on each of the responses' axes, {dims}, "
                "or else be a tuple of positions."
            )
        target = tuple(
            nearest_label(responses[dim], target[dim], f"target's {dim}") for dim in dims
        )
    index = np.atleast_1d(np.array(target))
    fits = index.dtype.kind in "iu" and index.shape == (len(shape),)
    if not (fits and all(-size <= i < size for i, size in zip(index, shape, strict=True))):
        raise ValueError(f"target={target!r} must be a position among targets of shape {shape}.")
    return int(np.ravel_multi_index(tuple(index), shape, mode="wrap"))
