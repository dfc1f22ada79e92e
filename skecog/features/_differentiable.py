"""Gradients of a fitted encoder's predictions with respect to the image, and images to optimise."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.cross_decomposition import CCA, PLSCanonical, PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn import functional as F

from .._pipelines import all_steps, best_model
from ._base import ImageFeatures

# In photographs, neighbouring colours vary together, and red and blue somewhat less.
_COLOUR_CORRELATION = np.array([[1.0, 0.9, 0.8], [0.9, 1.0, 0.9], [0.8, 0.9, 1.0]])


class DifferentiableEncoder:
    """A fitted encoding model as a torch function from pixels to predictions.

    Parameters
    ----------
    model : estimator
        A fitted `ReceptiveFieldEncoder`, or a fitted pipeline of image features, any
        ``StandardScaler`` or ``PCA`` steps and a linear model, or a fitted search over either.
    targets : array of int, optional
        Positions among the flattened targets. By default all.

    Attributes
    ----------
    model : estimator
        The model itself, out of any search.
    image_size : (int, int)
        The height and width to which images are resized.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog.features import PixelFeatures
    >>> images = np.random.default_rng(0).random((40, 2, 2))
    >>> model = make_pipeline(PixelFeatures(2, grey=True), Ridge(1e-4)).fit(images, images[:, 0, 1])
    >>> pixels = torch.zeros((1, 1, 2, 2), requires_grad=True)
    >>> DifferentiableEncoder(model)(pixels).sum().backward()
    >>> pixels.grad[0, 0].abs().round(decimals=2)
    tensor([[0., 1.],
            [0., 0.]])
    """

    def __init__(self, model: BaseEstimator, targets: ArrayLike | None = None) -> None:
        self.model = best_model(model)
        self._targets = None if targets is None else np.atleast_1d(targets)
        self._features, *steps = all_steps(model)
        is_pipeline = isinstance(self._features, ImageFeatures)
        if is_pipeline != bool(steps) or not hasattr(self._features, "forward"):
            raise ValueError(
                f"model={model!r} cannot be differentiated. Pass a fitted ReceptiveFieldEncoder, "
                "a fitted make_pipeline(CNNFeatures(...), RidgeEncoder()), or a search over one."
            )
        check_is_fitted(self.model)
        self.image_size: tuple[int, int] = self._features.image_size_
        self._readout = _linear_readout(steps, self._targets) if is_pipeline else None
        self._exponential = is_pipeline and _has_log_link(steps[-1])

    def __call__(self, pixels: Tensor) -> Tensor:
        """Predict the responses.

        Parameters
        ----------
        pixels : Tensor of shape (n, 1 or 3, H, W)
            Images in 0..1, of any size.

        Returns
        -------
        Tensor of shape (n, targets)
            What ``predict`` gives, flattened, on the device of `pixels`.
        """
        pixels = pixels.float()
        if tuple(pixels.shape[2:]) != self.image_size:
            pixels = F.interpolate(pixels, self.image_size, mode="bilinear", antialias=True)
        if self._readout is None:
            return self._features.forward(pixels, self._targets).to(pixels.device)
        features = self._features.forward(pixels)
        weights, intercept = (part.to(features.device) for part in self._readout)
        self._readout = weights, intercept  # moved only once
        linear = F.linear(features, weights, intercept).to(pixels.device)
        return linear.exp() if self._exponential else linear


def _has_log_link(model: BaseEstimator) -> bool:
    """Whether this is a generalised linear model that predicts the exponential of a line."""
    if isinstance(model, TweedieRegressor):
        return model.link == "log" or (model.link == "auto" and model.power > 0)
    return isinstance(model, PoissonRegressor | GammaRegressor)


def _linear_readout(
    steps: list[BaseEstimator], targets: np.ndarray | None
) -> tuple[Tensor, Tensor]:
    """The weights (targets, features) and intercepts of linear steps, as one linear map."""
    coef = getattr(steps[-1], "coef_", None)
    if coef is None:
        raise ValueError(f"model ends in {steps[-1]!r}, which is not linear. Use RidgeEncoder.")
    weights, intercept = np.asarray(coef).reshape(-1, np.shape(coef)[-1]), steps[-1].intercept_
    if isinstance(steps[-1], PLSRegression | PLSCanonical | CCA):
        # Their `intercept_` is the prediction at the features' mean, and not at 0.
        intercept = steps[-1].predict(np.zeros((1, weights.shape[1])))
    intercept = np.broadcast_to(np.ravel(intercept), len(weights))
    if targets is not None:
        weights, intercept = weights[targets], intercept[targets]
    for step in reversed(steps[:-1]):
        if isinstance(step, StandardScaler):
            weights = weights / step.scale_ if step.with_std else weights
            intercept = intercept - weights @ step.mean_ if step.with_mean else intercept
        elif isinstance(step, PCA):
            weights = weights / np.sqrt(step.explained_variance_) if step.whiten else weights
            weights = weights @ step.components_
            intercept = intercept - weights @ step.mean_
        else:
            raise ValueError(
                f"model has the step {step!r}, which cannot be differentiated. Between the "
                "features and the linear model, use only StandardScaler and PCA."
            )
    return torch.tensor(weights, dtype=torch.float32), torch.tensor(intercept, dtype=torch.float32)


class FourierImages(nn.Module):
    """Images to optimise, held as the spectrum of a natural image would vary.

    A gradient step on raw pixels mostly adds fine, colourful noise. Here the parameters are
    spatial frequencies, scaled by 1/f and mixed across the colours as in photographs, so that a
    step of equal size in each makes a change that looks natural.

    Parameters
    ----------
    n_images : int
        How many images.
    size : (int, int)
        Their height and width.
    n_channels : {1, 3}, default=3
        Grey or colour.
    contrast : float, default=1.0
        The standard deviation of the pixels' logits, for standard normal coefficients.
    start : Tensor of shape (n_images, n_channels, H, W), optional
        The images, in 0..1, for coefficients of zero. By default mid-grey.
    random_state : int, RandomState or None, default=None
        Seeds the faint noise with which the coefficients begin.

    Attributes
    ----------
    coefficients : Parameter of shape (n_images, n_channels, H, W)
        Standard normal values give noise with the spectrum of natural images.

    Notes
    -----
    The basis is Hartley's, the real form of the Fourier basis. It is orthonormal, so `penalty` is
    exactly the negative log density of a Gaussian prior with that spectrum, up to a constant.

    Examples
    --------
    >>> images = FourierImages(2, (8, 12), random_state=0)
    >>> optimizer = torch.optim.Adam(images.parameters(), lr=0.1)
    >>> images().shape
    torch.Size([2, 3, 8, 12])
    """

    _amplitudes: Tensor
    _colours: Tensor
    _start: Tensor

    def __init__(
        self,
        n_images: int,
        size: tuple[int, int],
        *,
        n_channels: int = 3,
        contrast: float = 1.0,
        start: Tensor | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__()
        self.contrast = contrast
        noise = check_random_state(random_state).normal(0, 0.01, (n_images, n_channels, *size))
        self.coefficients = nn.Parameter(torch.tensor(noise, dtype=torch.float32))
        frequencies = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.fftfreq(size[1]))
        amplitudes = 1 / np.maximum(frequencies, 1 / max(size))
        amplitudes /= math.sqrt(np.mean(amplitudes**2))
        variances, directions = np.linalg.eigh(_COLOUR_CORRELATION[:n_channels, :n_channels])
        self.register_buffer("_amplitudes", torch.tensor(amplitudes).float())
        self.register_buffer("_colours", torch.tensor(directions * np.sqrt(variances)).float())
        logits = torch.zeros(()) if start is None else start.detach().float().logit(eps=0.01)
        self.register_buffer("_start", logits)

    def forward(self) -> Tensor:
        """The images.

        Returns
        -------
        Tensor of shape (n_images, n_channels, H, W)
            ``sigmoid(logit(start) + contrast * pattern())``, which lies in 0..1.
        """
        return torch.sigmoid(self._start + self.contrast * self.pattern())

    def pattern(self) -> Tensor:
        """The part of the images that is linear in the coefficients.

        Returns
        -------
        Tensor of shape (n_images, n_channels, H, W)
            With mean 0 and variance 1, for standard normal coefficients.
        """
        waves = torch.fft.fft2(self.coefficients * self._amplitudes, norm="ortho")
        return torch.einsum("ck,nkhw->nchw", self._colours, waves.real - waves.imag)

    def penalty(self) -> Tensor:
        """How unlike a natural image each pattern is.

        Returns
        -------
        Tensor of shape (n_images,)
            Half the sum of the squared coefficients.
        """
        return self.coefficients.square().sum((1, 2, 3)) / 2
