"""The generator of Date (2020), table 3.1."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ._resampling import plan, upsample_then_convolve
from ._temporal import BatchNorm, TemporalEncoder


class UpBlock(nn.Module):
    """Optional doubling of the map, then a pre-activation residual block."""

    def __init__(self, n_in: int, n_out: int, upsample: bool) -> None:
        super().__init__()
        self.upsample = upsample
        self.norm1, self.conv1 = BatchNorm(n_in), nn.Conv2d(n_in, n_out, 3, padding=1)
        self.norm2, self.conv2 = BatchNorm(n_out), nn.Conv2d(n_out, n_out, 3, padding=1)
        self.shortcut = nn.Identity() if n_in == n_out else nn.Conv2d(n_in, n_out, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Whatever treats pixels one by one is done before the doubling, on a quarter as many.
        skip, x = self.shortcut(x), self.norm1(x).relu_()
        if self.upsample:
            skip = F.interpolate(skip, scale_factor=2)
            x = upsample_then_convolve(x, self.conv1.weight, self.conv1.bias)
        else:
            x = self.conv1(x)
        return self.conv2(self.norm2(x).relu_()).add_(skip)


class ImageDecoder(nn.Module):
    """A linear layer and residual blocks, from a vector to a feature map.

    Parameters
    ----------
    n_in : int
        The vector's length.
    widths : list of int
        Channels of the smallest map, and then after each block.
    size : (int, int)
        Height and width of the result. The first blocks double the map until it is reached.

    Examples
    --------
    >>> ImageDecoder(5, [8, 4, 2], (14, 14))(torch.zeros(3, 5)).shape
    torch.Size([3, 2, 14, 14])
    """

    def __init__(self, n_in: int, widths: list[int], size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        steps, self.base = plan(size)
        self.first = nn.Linear(n_in, widths[0] * self.base[0] * self.base[1])
        self.blocks = nn.Sequential(
            *(UpBlock(a, b, depth < steps) for depth, (a, b) in enumerate(pairwise(widths)))
        )
        self.norm = BatchNorm(widths[-1])

    def forward(self, vectors: Tensor) -> Tensor:
        """Map (n, n_in) to (n, widths[-1], height, width)."""
        x = self.first(vectors).unflatten(1, (*self.base, -1)).permute(0, 3, 1, 2)
        return self.norm(self.blocks(x)).relu_()[..., : self.size[0], : self.size[1]]


class ThesisGenerator(nn.Module):
    """A temporal convolutional network, then a residual network that draws the image.

    Parameters
    ----------
    signal_shape : (int, int)
        Channels and times.
    image_shape : (int, int, int)
        Height, width and colour channels.
    width : int, default=64
        Channels of the last block; all others are multiples of it. The thesis has 64.

    Examples
    --------
    >>> generator = ThesisGenerator((6, 20), (16, 16, 3), width=2)
    >>> generator(generator.encode(torch.zeros(4, 6, 20))).shape
    torch.Size([4, 3, 16, 16])
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, signal_shape: tuple[int, int], image_shape: tuple[int, int, int], width: int = 64
    ) -> None:
        super().__init__()
        self.signal_shape, self.n_hidden = signal_shape, 4 * width
        self.register_buffer("mean", torch.zeros(signal_shape[0], 1))
        self.register_buffer("scale", torch.ones(signal_shape[0], 1))
        self.encoder = self.new_encoder()
        widths = [factor * width for factor in (16, 8, 4, 2, 1, 1)]
        self.decoder = ImageDecoder(self.n_hidden, widths, image_shape[:2])
        self.last = nn.Conv2d(width, image_shape[2], 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def new_encoder(self) -> nn.Module:
        """A network from this generator's input to `n_hidden` values, for a discriminator too."""
        return TemporalEncoder(*self.signal_shape, self.n_hidden)

    def encode(self, signals: Tensor) -> Tensor:
        """The part that is not trained: standardise (n, channels, times) by channel."""
        return (signals - self.mean.to(signals)) / self.scale.to(signals)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map what `encode` gives to images (n, colours, height, width) in 0..1."""
        return (self.last(self.decoder(self.encoder(inputs))).tanh() + 1) / 2
