"""3 x 3 convolutions with a quarter of the multiplications, for VGG on a CPU."""

import math
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEWEST_CHANNELS = 64  # with fewer, the transforms cost more than they save
_FEWEST_CELLS = 196  # in a batch's maps; with fewer, reading the larger weights costs more
_TILES_AT_ONCE = 196  # few enough for the processor's cache


def _evaluation(n_coefficients: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at five points and at infinity.

    Any points would do in exact arithmetic. These keep the rounding error small.
    """
    finite = np.vander([0, 1, -1, 0.5, -2], n_coefficients, increasing=True)
    return np.vstack([finite, np.eye(n_coefficients)[-1]])


_INPUT = torch.tensor(np.linalg.inv(_evaluation(6)).T.copy(), dtype=torch.float32)  # (6, 6)
_KERNEL = torch.tensor(_evaluation(3), dtype=torch.float32)  # (6, 3)
_OUTPUT = torch.tensor(_evaluation(4).T.copy(), dtype=torch.float32)  # (4, 6)


class WinogradConv2d(nn.Module):
    """A frozen ``Conv2d`` that runs by Winograd's method where that is faster.

    Notes
    -----
    Convolving is multiplying polynomials, which can be done by multiplying their values at a few
    points. Each 6 x 6 tile of the input and each 3 x 3 kernel is transformed to 36 such values.
    Their 36 products give a 4 x 4 tile of the output, for which the direct sum needs 144. The sum
    over input channels is then one matrix product for each of the 36 points. The result differs
    from the direct one by about 2e-6 of its largest value.

    On a GPU, cuDNN makes this choice itself. For bfloat16 the method is too inexact, and for
    gradients torch's own convolution is faster.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution
        self._kernels: Tensor | None = None  # four times the weights' size, so made when needed

    @staticmethod
    def suits(module: nn.Module) -> TypeGuard[nn.Conv2d]:
        """Whether `module` is a plain, wide 3 x 3 convolution that keeps the map's size."""
        return (
            type(module) is nn.Conv2d
            and module.kernel_size == (3, 3)
            and module.stride == module.padding == module.dilation == (1, 1)
            and (module.groups, module.padding_mode) == (1, "zeros")
            and module.in_channels >= _FEWEST_CHANNELS
        )

    def forward(self, maps: Tensor) -> Tensor:
        n, n_in, height, width = maps.shape
        is_plain = maps.is_cpu and maps.dtype == torch.float32 and not maps.requires_grad
        if not is_plain or n * height * width < _FEWEST_CELLS:
            return self.convolution(maps)
        if self._kernels is None:
            weight = self.convolution.weight.permute(2, 3, 1, 0)
            self._kernels = _transform(_KERNEL, weight).view(36, n_in, -1)
        n_out, bias = self.convolution.out_channels, self.convolution.bias
        rows, columns = math.ceil(height / 4), math.ceil(width / 4)
        margins = 0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height
        padded = F.pad(maps.permute(0, 2, 3, 1), margins)
        # (6, 6, image, tile row, tile column, channel): neighbouring tiles overlap by two cells.
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        out = maps.new_empty(n, rows, 4, columns, 4, n_out)
        step = max(1, _TILES_AT_ONCE // (n * columns))
        for start in range(0, rows, step):
            values = _transform(_INPUT, tiles[:, :, :, start : start + step])
            products = values.view(36, -1, n_in) @ self._kernels
            cells = _transform(_OUTPUT, products.view(6, 6, n, -1, columns, n_out))
            cells = cells.permute(2, 3, 0, 4, 1, 5)
            torch.add(cells, 0 if bias is None else bias, out=out[:, start : start + step])
        return out.view(n, 4 * rows, 4 * columns, n_out)[:, :height, :width].permute(0, 3, 1, 2)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Multiply `tiles` by `matrix` along each of its first two axes."""
    n_out, n_in = matrix.shape
    along_first = matrix @ tiles.reshape(n_in, -1)
    return (matrix @ along_first.view(n_out, n_in, -1)).view(n_out, n_out, *tiles.shape[2:])
