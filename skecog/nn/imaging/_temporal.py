"""The temporal convolutional network (TCN) that turns a trial into a vector."""

import torch
from torch import Tensor, nn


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
