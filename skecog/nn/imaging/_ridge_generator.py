"""The default generator: a kernel ridge regression, and a network that learns a correction."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..._device import Array, namespace
from ._generator import ImageDecoder
from ._resampling import plan

_N_HIDDEN = 64
_N_STRETCHES = 8


def summarize(signals: Tensor) -> Tensor:
    """Describe trials by their waveforms, and by the mean and spread of eight stretches.

    The waveform is averaged down to about 8,192 values, but no fewer than 64 for each channel.
    The stretches, in trials of 16 samples or more, follow slow shifts and the strength of rhythms
    whose phase varies.

    Parameters
    ----------
    signals : Tensor of shape (n, channels, times)
        The trials.

    Returns
    -------
    Tensor of shape (n, features)
        What the ridge regression reads.

    Examples
    --------
    >>> summarize(torch.zeros(5, 128, 300)).shape
    torch.Size([5, 10240])
    """
    _, n_channels, n_times = signals.shape
    parts = [F.adaptive_avg_pool1d(signals, min(n_times, max(64, 8192 // n_channels)))]
    if n_times >= 2 * _N_STRETCHES:
        for stretch in signals.tensor_split(_N_STRETCHES, dim=2):
            parts += torch.std_mean(stretch, dim=2, correction=0, keepdim=True)
    return torch.cat(parts, 2).flatten(1)


def kernel_features(z: Array, landmarks: Array) -> Array:
    """Append to each row its likeness to each landmark, ``exp(-|z - l|^2)``.

    Parameters
    ----------
    z : array or Tensor of shape (n, n_directions)
        The trials.
    landmarks : array or Tensor of shape (n_landmarks, n_directions)
        Some training trials.

    Returns
    -------
    array or Tensor of shape (n, n_directions + n_landmarks)
        What the regression's coefficients multiply.

    Examples
    --------
    >>> kernel_features(torch.ones(1, 2), torch.ones(1, 2))
    tensor([[1., 1., 1.]])
    """
    xp, distances = namespace(z), (z * z).sum(1)[:, None] + (landmarks * landmarks).sum(1)
    return xp.concat([z, xp.exp(2 * z @ landmarks.T - distances)], axis=1)


class RidgeStage(nn.Module):
    """A fitted kernel ridge regression, from a trial's summary to an image's code.

    With z the whitened summary and l the landmarks, the code is
    ``[z, exp(-|z - l|^2)] @ coef + intercept``.

    Parameters
    ----------
    n_features, n_directions, n_landmarks, n_codes : int
        The lengths of the summary, of z, of the list of landmarks and of the code.

    Examples
    --------
    >>> RidgeStage(6, 3, 4, 2)(torch.zeros(5, 6)).shape
    torch.Size([5, 2])
    """

    mean: Tensor
    directions: Tensor
    landmarks: Tensor
    coef: Tensor
    intercept: Tensor

    def __init__(self, n_features: int, n_directions: int, n_landmarks: int, n_codes: int) -> None:
        super().__init__()
        self.sizes = n_features, n_directions, n_landmarks, n_codes
        shapes = {
            "mean": (n_features,),
            "directions": (n_features, n_directions),
            "landmarks": (n_landmarks, n_directions),
            "coef": (n_directions + n_landmarks, n_codes),
            "intercept": (n_codes,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def forward(self, summary: Tensor) -> Tensor:
        """Map (n, n_features) to (n, n_codes)."""
        z = (summary - self.mean) @ self.directions
        return kernel_features(z, self.landmarks) @ self.coef + self.intercept


class RidgeGenerator(nn.Module):
    """Draws the image that ridge regression predicts, plus a correction that starts at zero.

    Parameters
    ----------
    ridge : RidgeStage
        Predicts the code: an image's standardised principal components.
    image_shape : (int, int, int)
        Height, width and colour channels.
    width : int, default=8
        Channels of the last block.

    Examples
    --------
    >>> generator = RidgeGenerator(RidgeStage(6, 3, 4, 2), (8, 8, 1))
    >>> generator(generator.encode(torch.zeros(5, 6, 1)).float()).shape
    torch.Size([5, 1, 8, 8])
    """

    mean_image: Tensor
    components: Tensor

    def __init__(
        self, ridge: RidgeStage, image_shape: tuple[int, int, int], width: int = 8
    ) -> None:
        super().__init__()
        rows, columns, colours = image_shape
        self.ridge, self.n_hidden = ridge, _N_HIDDEN
        self.register_buffer("mean_image", torch.zeros(image_shape))
        self.register_buffer("components", torch.zeros(ridge.sizes[-1], rows * columns * colours))
        self.encoder = self.new_encoder()
        widths = [width * 2 ** min(depth, 3) for depth in range(plan((rows, columns))[0], -1, -1)]
        self.decoder = ImageDecoder(_N_HIDDEN, widths, (rows, columns))
        self.local = nn.Conv2d(2 * colours, width, 5, padding=2, padding_mode="replicate")
        self.last = nn.Conv2d(2 * width + 2 * colours, colours, 3, padding=1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def new_encoder(self) -> nn.Module:
        """A network from this generator's input to `n_hidden` values, for a discriminator too."""
        return nn.Sequential(nn.Linear(self.ridge.sizes[-1], _N_HIDDEN), nn.ReLU())

    def encode(self, signals: Tensor) -> Tensor:
        """The part that is not trained: predict codes from (n, channels, times)."""
        return self.ridge(summarize(signals))

    def forward(self, codes: Tensor) -> Tensor:
        """Map codes to images (n, colours, height, width), which may overshoot 0..1."""
        change = (codes @ self.components).unflatten(1, self.mean_image.shape)
        start = change + self.mean_image
        both = torch.cat([start - 0.5, change], 3).permute(0, 3, 1, 2)
        maps = [both, F.relu(self.local(4 * both)), self.decoder(self.encoder(codes)) / 4]
        return start.permute(0, 3, 1, 2) + self.last(torch.cat(maps, 1))
