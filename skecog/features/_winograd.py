"""3 x 3 convolutions with a quarter of the multiplications, for VGG on a CPU."""

import itertools
import math
from typing import TypeGuard

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import gen_batches
from torch import Tensor, nn

_FEWEST_CHANNELS = 64  # with fewer, the transforms cost more than they save
_FEWEST_CELLS = 196  # in a batch's maps; with fewer, reading the larger weights costs more
_TILES_AT_ONCE = 256  # few enough for the processor's cache


def _evaluation(n_coefficients: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at five points and at infinity.

    Any points would do in exact arithmetic. These keep the rounding error small.
    """
    finite = np.vander([0, 1, -1, 0.5, -2], n_coefficients, increasing=True)
    return np.vstack([finite, np.eye(n_coefficients)[-1]])


# Each acts on both axes of a flattened tile.
_INPUT, _KERNEL, _OUTPUT = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (np.linalg.inv(_evaluation(6)).T, _evaluation(3), _evaluation(4).T)
)  # (36, 36), (36, 9) and (16, 36)
_ONE = 7  # the point (1, 1), whose product enters every output with the weight 1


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
    gradients torch's own convolution is faster. The products are NumPy's, because on AMD processors
    its BLAS is up to twice as fast as torch's. The two libraries' threads would compete for the
    cores, so the method is used only where torch runs on one thread, as it does when each core has
    its own images.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution
        self._kernels: np.ndarray | None = None  # four times the weights, so made when needed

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
        if not is_plain or n * height * width < _FEWEST_CELLS or torch.get_num_threads() > 1:
            return self.convolution(maps)
        weight, bias = self.convolution.weight, self.convolution.bias
        if self._kernels is None:
            flat = weight.permute(2, 3, 1, 0).reshape(9, -1).numpy(force=True)
            self._kernels = (_KERNEL @ flat).reshape(36, n_in, -1)
        offsets = 0 if bias is None else bias.numpy(force=True)
        out = _convolve(maps.permute(0, 2, 3, 1).numpy(), self._kernels, offsets)
        return torch.from_numpy(out).permute(0, 3, 1, 2)


def _convolve(maps: np.ndarray, kernels: np.ndarray, bias: np.ndarray | int) -> np.ndarray:
    """Convolve maps (image, row, column, in) with transformed kernels (36, in, out)."""
    n, height, width, n_in = maps.shape
    rows, columns, n_out = math.ceil(height / 4), math.ceil(width / 4), kernels.shape[2]
    padded = np.pad(
        maps, [(0, 0), (1, 4 * rows + 1 - height), (1, 4 * columns + 1 - width), (0, 0)]
    )
    # (6, 6, image, tile row, tile column, channel): neighbouring tiles overlap by two cells.
    tiles = sliding_window_view(padded, (6, 6), (1, 2))[:, ::4, ::4].transpose(4, 5, 0, 1, 2, 3)
    out = np.empty((n, rows, 4, columns, 4, n_out), np.float32)
    n_rows = max(_TILES_AT_ONCE // columns, 1)
    for part in itertools.product(
        gen_batches(n, max(n_rows // rows, 1)), gen_batches(rows, n_rows)
    ):
        some = tiles[:, :, *part]
        products = (_INPUT @ some.reshape(36, -1)).reshape(36, -1, n_in) @ kernels
        products[_ONE] += bias
        cells = (_OUTPUT @ products.reshape(36, -1)).reshape(4, 4, *some.shape[2:5], n_out)
        out[part] = cells.transpose(2, 3, 0, 4, 1, 5)
    return out.reshape(n, 4 * rows, 4 * columns, n_out)[:, :height, :width]
