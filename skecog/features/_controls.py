"""Models without a network, against which a network's features are judged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._device import pick_device
from .._parameters import whole_number, within
from ..images import as_size
from ._base import ImageFeatures
from ._extract import as_grey, average_maps

_FEWEST_POSITIONS = 32  # a side, at which a Gabor filter is applied


class PixelFeatures(ImageFeatures):
    """The pixels themselves: the simplest model of a visual response.

    Each whole image is resized, not cropped. The one layer is called ``"pixels"``.

    Parameters
    ----------
    image_size : int or (int, int), default=32
        The height and width to which images are resized.
    grey : bool, default=False
        Whether to keep only the luminance, or else red, green and blue.
    layers : str or list of str, default="all"
        ``"pixels"`` or ``"all"``, which are the same.
    pool_size : int or None, default=None
        Each colour is averaged to a map of this many cells a side. ``None`` keeps it whole.
    labelled : bool, default=False
        Whether `transform` returns a DataArray, which labels a ridge model's ``coef_``.
    device : str, default="cpu"
        A torch device.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. ``None`` takes the values as they are.
    batch_size : int, default=16
        Images read at once.
    verbose : bool, default=True
        Whether long runs show a progress bar.

    Attributes
    ----------
    layer_slices_ : dict of str to slice
        The layer's columns.
    layer_shapes_ : dict of str to tuple of int
        The shape over which those columns run: (colours, rows, columns).
    image_size_ : (int, int)
        The height and width to which images are resized.
    n_features_in_ : int
        The length of a row, if images were flattened.

    Examples
    --------
    >>> white = np.full((5, 100, 150, 3), 255, np.uint8)
    >>> PixelFeatures(image_size=2, grey=True).fit_transform(white)[0].round(3)
    array([1., 1., 1., 1.], dtype=float32)
    """

    def __init__(
        self,
        image_size: int | tuple[int, int] = 32,
        *,
        grey: bool = False,
        layers: str | Sequence[str] = "all",
        pool_size: int | None = None,
        labelled: bool = False,
        device: str = "cpu",
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        batch_size: int = 16,
        verbose: bool = True,
    ) -> None:
        self.image_size = image_size
        self.grey = grey
        self.layers = layers
        self.pool_size = pool_size
        self.labelled = labelled
        self.device = device
        self.image_shape = image_shape
        self.value_range = value_range
        self.batch_size = batch_size
        self.verbose = verbose

    def _loader(self) -> "_Pixels":
        return _Pixels(as_size(self.image_size), 1 if self.grey else 3, self.device or "cpu")


class GaborFeatures(ImageFeatures):
    """Local contrast at several orientations and scales: the energy model of V1's complex cells.

    Each whole image is resized, not cropped, and turned grey. There is one layer for each spatial
    frequency, such as ``"cycles_8"``, and its channels are the orientations.

    Parameters
    ----------
    frequencies : sequence of float, optional
        In cycles over the image's shorter side. By default octaves from 2 to a quarter of that
        side in pixels: 2, 4, 8, 16 and 32 at the default `image_size`.
    n_orientations : int, default=8
        Channel ``k`` prefers stripes that are turned ``180 k / n_orientations`` degrees
        anticlockwise from the vertical.
    bandwidth : float, default=1.0
        The filters' full width at half of their peak amplitude, in octaves.
    layers : str or list of str, default="all"
        One name or several, in the order of the output.
    pool_size : int or None, default=8
        Each channel is averaged to a map of this many cells a side. ``None`` keeps every position.
    image_size : int or (int, int), default=128
        The height and width to which images are resized.
    labelled : bool, default=False
        Whether `transform` returns a DataArray, which labels a ridge model's ``coef_``.
    device : str, default="cpu"
        A torch device.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. ``None`` takes the values as they are.
    batch_size : int, default=16
        Images filtered at once.
    verbose : bool, default=True
        Whether long runs show a progress bar.

    Attributes
    ----------
    layer_slices_ : dict of str to slice
        Each layer's columns.
    layer_shapes_ : dict of str to tuple of int
        The shape over which those columns run: (orientations, rows, columns).
    image_size_ : (int, int)
        The height and width to which images are resized.
    n_features_in_ : int
        The length of a row, if images were flattened.

    Notes
    -----
    A filter is a complex wave under a round Gaussian window, and a feature is the magnitude of
    its response, which does not depend on the phase of the stripes. A grating of the preferred
    kind gives its own amplitude. The window is cut off at the image's border and the mean under it
    is subtracted, so that neither brightness nor the border counts as contrast. Filters stand at
    most half a wavelength apart.

    Examples
    --------
    >>> stripes = np.tile(0.5 + 0.25 * np.sin(2 * np.pi * np.arange(128) / 8), (1, 128, 1))
    >>> gabor = GaborFeatures([16], n_orientations=2, pool_size=1)
    >>> gabor.fit_transform(stripes).round(2)  # vertical and horizontal
    array([[0.25, 0.  ]], dtype=float32)
    """

    def __init__(
        self,
        frequencies: Sequence[float] | None = None,
        *,
        n_orientations: int = 8,
        bandwidth: float = 1.0,
        layers: str | Sequence[str] = "all",
        pool_size: int | None = 8,
        image_size: int | tuple[int, int] = 128,
        labelled: bool = False,
        device: str = "cpu",
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        batch_size: int = 16,
        verbose: bool = True,
    ) -> None:
        self.frequencies = frequencies
        self.n_orientations = n_orientations
        self.bandwidth = bandwidth
        self.layers = layers
        self.pool_size = pool_size
        self.image_size = image_size
        self.labelled = labelled
        self.device = device
        self.image_shape = image_shape
        self.value_range = value_range
        self.batch_size = batch_size
        self.verbose = verbose

    def _loader(self) -> "_GaborBank":
        size = as_size(self.image_size)
        octaves = 2.0 ** np.arange(1, max(int(math.log2(min(size))) - 1, 2))
        cycles = octaves if self.frequencies is None else np.ravel(self.frequencies)
        is_valid = cycles.dtype.kind in "iuf" and 0 < len(cycles) == len(set(cycles))
        if not (is_valid and ((cycles > 0) & (cycles < min(size) / 2)).all()):
            raise ValueError(
                f"frequencies={cycles.tolist()} must be distinct numbers of cycles, above 0 and "
                f"below half of image_size={self.image_size}. Lower them, or raise image_size."
            )
        return _GaborBank(
            size,
            {f"cycles_{value:g}": float(value) for value in cycles},
            whole_number("n_orientations", self.n_orientations),
            within("bandwidth", self.bandwidth, 0, 3, ends="(]"),
            self.device or "cpu",
        )


@dataclass(frozen=True)
class _Pixels:
    size: tuple[int, int]
    n_channels: int
    device: str
    runs_in_threads: bool = False

    @property
    def layers(self) -> list[str]:
        return ["pixels"]

    main_layers = layers

    def load(self) -> Self:
        return self

    def layer_shape(self, layer: str, pool_size: int | None) -> tuple[int, ...]:
        return self.n_channels, *((pool_size, pool_size) if pool_size else self.size)

    def activations(
        self, pixels: Tensor, layers: Sequence[str], pool_size: int | None
    ) -> dict[str, Tensor]:
        pixels = pixels.to(pick_device(self.device, fall_back=True))
        maps = as_grey(pixels) if self.n_channels == 1 else pixels.expand(-1, 3, -1, -1)
        return {"pixels": average_maps(maps, pool_size)}


@dataclass(frozen=True)
class _GaborBank:
    size: tuple[int, int]
    cycles: dict[str, float]
    n_orientations: int
    bandwidth: float
    device: str
    n_channels: int = 1
    runs_in_threads: bool = False

    @property
    def layers(self) -> list[str]:
        return list(self.cycles)

    main_layers = layers

    def load(self) -> Self:
        return self

    def layer_shape(self, layer: str, pool_size: int | None) -> tuple[int, ...]:
        positions = (self._n_positions(layer, side) for side in self.size)
        return self.n_orientations, *((pool_size, pool_size) if pool_size else positions)

    def activations(
        self, pixels: Tensor, layers: Sequence[str], pool_size: int | None
    ) -> dict[str, Tensor]:
        grey = as_grey(pixels.to(pick_device(self.device, fall_back=True), torch.float32))
        return {name: average_maps(self._energy(grey, name), pool_size) for name in layers}

    def _energy(self, grey: Tensor, layer: str) -> Tensor:
        """(n, orientations, rows, columns) from (n, 1, H, W).

        A Gabor filter with a round window is the product of a filter down the rows and one along
        the columns, so that all its responses are two matrix products.
        """
        angles = torch.arange(self.n_orientations, device=grey.device) * math.pi
        angles = angles / self.n_orientations
        # Rows run downwards, so an anticlockwise turn has a negative component along them.
        row_windows, row_waves = self._filters(layer, grey.shape[2], -angles.sin())
        column_windows, column_waves = self._filters(layer, grey.shape[3], angles.cos())
        response = row_waves @ grey.to(row_waves.dtype) @ column_waves.mT
        local_mean = row_windows @ grey @ column_windows.mT
        response_to_white = row_waves.sum(2)[:, :, None] * column_waves.sum(2)[:, None, :]
        return 2 * (response - local_mean * response_to_white).abs()

    def _filters(self, layer: str, side: int, components: Tensor) -> tuple[Tensor, Tensor]:
        """Along one axis, the windows (positions, side) and the waves (orientations, ...)."""
        wavelength = min(self.size) / self.cycles[layer]
        ratio = 2**self.bandwidth  # of the two frequencies at which the amplitude is halved
        sigma = wavelength / math.pi * math.sqrt(math.log(2) / 2) * (ratio + 1) / (ratio - 1)
        n_positions = self._n_positions(layer, side)
        centres = (torch.arange(n_positions, device=components.device) + 0.5) * side / n_positions
        offsets = torch.arange(side, device=components.device) + 0.5 - centres[:, None]
        windows = torch.exp(-0.5 * (offsets / sigma) ** 2)
        # The far tails would be denormal numbers, on which processors are very slow.
        windows = windows * (windows > 1e-7) / windows.sum(1, keepdim=True)
        phases = 2 * math.pi / wavelength * components[:, None, None] * offsets
        return windows, torch.polar(windows.expand_as(phases), phases)

    def _n_positions(self, layer: str, side: int) -> int:
        half_wavelengths = math.ceil(2 * self.cycles[layer] * side / min(self.size))
        return min(side, max(half_wavelengths, _FEWEST_POSITIONS))
