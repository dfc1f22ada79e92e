"""Convolutions merged with the resampling beside them: the same result from 4/9 of the work."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

N_BLOCKS = 5


def halvings(size: tuple[int, int]) -> tuple[int, tuple[int, int]]:
    """How many blocks resample by two, and the size of the smallest map (4 x 4 if it can be)."""
    steps = min(max(math.ceil(math.log2(max(size) / 4)), 0), N_BLOCKS)
    return steps, (math.ceil(size[0] / 2**steps), math.ceil(size[1] / 2**steps))


def upsample_then_convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Nearest-neighbour doubling, then a padded 3 x 3 convolution."""
    n_out, n_in = weight.shape[:2]
    # Built in the layout that the convolution reads: reordering it can cost as much as using it.
    taps = weight.permute(0, 2, 3, 1).reshape(-1, n_in).T.contiguous().view(n_in, n_out, 9)
    single = torch.eye(9, dtype=weight.dtype, device=weight.device).view(9, 1, 3, 3)
    placements = _spread(single.flip(2, 3)).view(9, 16).T.expand(n_in, 16, 9)
    kernel = torch.bmm(placements, taps.mT).view(n_in, 4, 4, n_out).permute(0, 3, 1, 2)
    return F.conv_transpose2d(x, kernel, bias, stride=2, padding=1)


def convolve_then_downsample(x: Tensor, weight: Tensor) -> Tensor:
    """A padded 3 x 3 convolution, then the mean of each 2 x 2 cell."""
    return F.conv2d(x, _spread(weight / 4), stride=2, padding=1)


def _spread(weight: Tensor) -> Tensor:
    """The sum of a 3 x 3 kernel's four placements in 4 x 4."""
    return F.avg_pool2d(weight, 2, stride=1, padding=1, divisor_override=1)
