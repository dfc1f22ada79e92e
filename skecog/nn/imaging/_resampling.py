"""Convolutions merged with the resampling beside them: the same result from 4/9 of the work."""

import math

from torch import Tensor
from torch.nn import functional as F

N_BLOCKS = 5


def plan(size: tuple[int, int]) -> tuple[int, tuple[int, int]]:
    """How many blocks resample by two, and the size of the smallest map (4 x 4 if it can be)."""
    steps = min(max(math.ceil(math.log2(max(size) / 4)), 0), N_BLOCKS)
    return steps, (math.ceil(size[0] / 2**steps), math.ceil(size[1] / 2**steps))


def upsample_then_convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Nearest-neighbour doubling, then a padded 3 x 3 convolution."""
    kernel = _spread(weight.flip(2, 3)).transpose(0, 1)
    return F.conv_transpose2d(x, kernel, bias, stride=2, padding=1)


def convolve_then_downsample(x: Tensor, weight: Tensor) -> Tensor:
    """A padded 3 x 3 convolution, then the mean of each 2 x 2 cell."""
    return F.conv2d(x, _spread(weight / 4), stride=2, padding=1)


def _spread(weight: Tensor) -> Tensor:
    """The sum of a 3 x 3 kernel's four placements in 4 x 4."""
    return F.avg_pool2d(weight, 2, stride=1, padding=1, divisor_override=1)
