"""The channel-wise temporal convolutional network of Date (2020), section 4.3.2."""

from collections import OrderedDict

import torch
from torch import nn

from ._set import Dropout

_FEATURES, _BLOCKS, _KERNEL, _DILATION = 16, 6, 5, 2


class ChannelTCN(nn.Module):
    """Turn each channel's signal into one vector, with weights that all channels share.

    One convolution to 16 features is followed by six pre-activation residual blocks (layer
    normalisation over features and time, ReLU, dropout and a dilated convolution, twice each),
    and by a linear map of the flattened result.

    Parameters
    ----------
    n_inputs : int
        Values per channel and sample: 1 for voltages, or the number of frequencies.
    n_samples : int
        The length of the signals.
    width : int
        The length of each channel's vector.
    dropout : float
        The probability of dropping an activation, to the nearest 1/256.

    Examples
    --------
    >>> ChannelTCN(1, 50, width=8, dropout=0.3)(torch.randn(3, 1, 50)).shape
    torch.Size([3, 8])
    """

    def __init__(self, n_inputs: int, n_samples: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embed = _convolution(n_inputs, dilation=1)
        self.blocks = nn.ModuleList(_block(dropout) for _ in range(_BLOCKS))
        self.project = nn.Linear(_FEATURES * n_samples, width)
        self.activations = _FEATURES * n_samples

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map ``(channel, input, time)`` to ``(channel, width)``."""
        # As images one pixel high with features last in memory, convolutions run 3x as fast.
        hidden = self.embed(x[:, :, None]).contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            hidden = block(hidden).add_(hidden)
        return self.project(hidden.relu_().permute(0, 2, 3, 1).flatten(1))


class _Activation(nn.GroupNorm):
    """Layer normalisation, ReLU and dropout, in as few passes as they can take."""

    def __init__(self, dropout: float) -> None:
        super().__init__(1, _FEATURES)
        self.dropout = Dropout(dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gain = self.dropout.gain
        x = nn.functional.group_norm(x, 1, gain * self.weight, gain * self.bias)
        if gain != 1:
            # Hidden from autograd: the ReLU already stops the gradient wherever it gives 0.
            x.detach().mul_(self.dropout.kept(x))
        return x.relu_()


def _block(dropout: float) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for norm, convolution in (("0", "3"), ("4", "7")):  # their names in saved files
        layers[norm], layers[convolution] = _Activation(dropout), _convolution(_FEATURES, _DILATION)
    return nn.Sequential(layers)


def _convolution(n_inputs: int, dilation: int) -> nn.Conv2d:
    padding = (0, dilation * (_KERNEL // 2))
    return nn.Conv2d(n_inputs, _FEATURES, (1, _KERNEL), dilation=(1, dilation), padding=padding)
