"""The generator of Date (2020), table 3.1, and a small one that corrects a regression."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ._resampling import halvings, upsample_then_convolve


class TemporalEncoder(nn.Module):
    """A convolution, six pre-activation residual blocks and a linear layer, `width` wide.

    Maps (n, channels, times) to (n, width). Kernels have three taps, and their dilation doubles
    from block to block.
    """

    def __init__(self, n_channels: int, n_times: int, width: int) -> None:
        super().__init__()
        self.first = _convolution(n_channels, width, 1, n_times)
        self.blocks = nn.ModuleList(
            nn.Sequential(*_unit(width, 2**depth, n_times), *_unit(width, 2**depth, n_times))
            for depth in range(6)
        )
        self.last = nn.Linear(width * n_times, width)

    def forward(self, signals: Tensor) -> Tensor:
        # As images one row high, since only 2-D convolutions have the faster channels-last form.
        x = self.first(signals[:, :, None].contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            x = x + block(x)
        return self.last(x.permute(0, 2, 3, 1).flatten(1))


class BatchNorm(nn.BatchNorm2d):
    """Uses its running statistics for a batch of one value, which has no variance."""

    def forward(self, x: Tensor) -> Tensor:
        if x[:, 0].numel() > 1:
            return super().forward(x)
        return nn.functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def _unit(width: int, dilation: int, n_times: int) -> list[nn.Module]:
    return [BatchNorm(width), nn.ReLU(inplace=True), _convolution(width, width, dilation, n_times)]


def _convolution(n_in: int, n_out: int, dilation: int, n_times: int) -> nn.Conv2d:
    if dilation >= n_times:  # the outer taps would read only padding
        return nn.Conv2d(n_in, n_out, 1)
    return nn.Conv2d(n_in, n_out, (1, 3), padding=(0, dilation), dilation=(1, dilation))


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
        steps, self.base = halvings(size)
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


class RidgeGenerator(nn.Module):
    """Draws the image that a regression predicts, plus a correction that starts at zero.

    Parameters
    ----------
    mean_image : ndarray of shape (height, width, colours)
        The image for a code of zeros.
    components : ndarray of shape (n_codes, height, width, colours)
        What each entry of a code adds to it.
    width : int, default=8
        Channels of the last block.

    Examples
    --------
    >>> RidgeGenerator(np.zeros((8, 8, 1)), np.zeros((2, 8, 8, 1)))(torch.zeros(5, 2)).shape
    torch.Size([5, 1, 8, 8])
    """

    mean_image: Tensor
    components: Tensor
    n_hidden = 64

    def __init__(self, mean_image: np.ndarray, components: np.ndarray, width: int = 8) -> None:
        super().__init__()
        rows, columns, colours = mean_image.shape
        # These two belong to the regression, which saves them.
        self.register_buffer("mean_image", torch.tensor(mean_image).float(), persistent=False)
        self.register_buffer("components", torch.tensor(components).float().flatten(1), False)
        self.encoder = self.new_encoder()
        n_doublings = halvings((rows, columns))[0]
        widths = [width * 2 ** min(depth, 3) for depth in range(n_doublings, -1, -1)]
        self.decoder = ImageDecoder(self.n_hidden, widths, (rows, columns))
        self.local = nn.Conv2d(2 * colours, width, 5, padding=2, padding_mode="replicate")
        self.last = nn.Conv2d(2 * width + 2 * colours, colours, 3, padding=1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def new_encoder(self) -> nn.Module:
        """A network from this generator's input to `n_hidden` values, for a discriminator too."""
        return nn.Sequential(nn.Linear(len(self.components), self.n_hidden), nn.ReLU())

    def forward(self, codes: Tensor) -> Tensor:
        """Map codes to images (n, colours, height, width), which may overshoot 0..1."""
        change = (codes @ self.components).unflatten(1, self.mean_image.shape)
        start = change + self.mean_image
        both = torch.cat([start - 0.5, change], 3).permute(0, 3, 1, 2)
        maps = [both, F.relu(self.local(4 * both)), self.decoder(self.encoder(codes)) / 4]
        return start.permute(0, 3, 1, 2) + self.last(torch.cat(maps, 1))
