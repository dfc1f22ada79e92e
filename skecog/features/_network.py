"""A frozen network with its input scaling, its layers' axes and its identity."""

import copy
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, Self

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from .._device import pick_device
from ._extract import as_grey, average_maps, is_out_of_memory
from ._fingerprint import computation_digest, weights_digest
from ._taps import HookTaps, VGGTaps
from ._weights import create_untrained, load_pretrained, local_file

Scaling = tuple[tuple[float, ...], tuple[float, ...]] | Literal["auto"] | None


@dataclass(frozen=True)
class Settings:
    """All that decides a network's activations, apart from its weights."""

    size: tuple[int, int] | None
    normalize: Scaling
    precision: str
    device: str
    vgg_names: bool


class Network:
    """Takes over `module`, and gives its layers' pooled activations for images in 0..1.

    `name` is timm's name, if this package built the module and so no user can have changed it.
    """

    def __init__(self, module: nn.Module, settings: Settings, name: str | None = None) -> None:
        config = getattr(module, "pretrained_cfg", {})
        self.size = settings.size or tuple(config.get("input_size", (3, 224, 224))[1:])
        first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
        self.n_channels = 1 if first is not None and first.in_channels == 1 else 3
        self.weights = weights_digest(module) if name else None
        self._name, self._settings = name, settings
        self._scaling = _scaling(settings.normalize, config, self.n_channels)
        self._device = pick_device(settings.device, fall_back=True)
        self._dtype = getattr(torch, settings.precision)
        is_vgg = settings.vgg_names and type(module) in VGGTaps.KINDS
        self._taps = VGGTaps(module, is_ours=name is not None) if is_vgg else HookTaps(module)
        # Hooks are shared by all threads, and nothing is known of a user's module.
        self.runs_in_threads = is_vgg and name is not None and self._device.type == "cpu"
        self._taps.eval().requires_grad_(False).to(self._device, self._dtype)
        try:
            self._survey(channels_last=True)
        except RuntimeError:  # a module that calls `view` needs the plain memory format
            self._survey(channels_last=False)

    @property
    def layers(self) -> list[str]:
        """Every layer that can be read, in the order of the pass."""
        return list(self._axes)

    def load(self) -> Self:
        """Itself: see `NamedNetwork.load`."""
        return self

    def layer_shape(self, layer: str, pool_size: int | None) -> tuple[int, ...]:
        """(channels, rows, columns) of a map after pooling, or else (units,)."""
        axes = self._axes[layer]
        axes.check(layer, pool_size)
        output = torch.empty(axes.shape, device="meta").unsqueeze(axes.batch)
        shape = tuple(axes.arrange(output, 1, pool_size).shape[1:])
        return (shape[0], pool_size, pool_size) if pool_size and len(shape) == 3 else shape

    def activations(
        self, pixels: Tensor, layers: Sequence[str], pool_size: int | None
    ) -> dict[str, Tensor]:
        """float32 (n, features) for each layer, from (n, channels, H, W). Differentiable."""
        in_order = [name for name in self._axes if name in layers]
        with _full_precision(self._device):
            return self._taps(self._prepare(pixels), in_order, partial(self._pool, pool_size))

    def cache_key(self) -> str | None:
        """What identifies the activations, or None if nothing can."""
        mode = self._settings.precision, self._device.type
        scaling = tuple(torch.tensor(values).tolist() for values in self._scaling)
        if self._name:
            identity = self._name, timm.__version__, self.weights, self.size, scaling, mode
            return hashlib.sha256(repr(identity).encode()).hexdigest()
        # Anew for each call, since a user's module may read what has changed since the last.
        run = partial(self._taps, layers=self.layers, pool=lambda _, output, __: output.clone())
        computation = computation_digest(run, self._test_images(1, self.size))
        return computation and repr((computation, self.size, self.n_channels, scaling, mode))

    def __getstate__(self) -> dict[str, object]:
        # A pickle holds the weights on the CPU, so that it opens on a machine without a GPU.
        on_cpu = self._taps if self._device.type == "cpu" else copy.deepcopy(self._taps).cpu()
        return vars(self) | {"_taps": on_cpu}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._device = pick_device(self._settings.device, fall_back=True)
        self._taps.to(self._device)

    @property
    def _memory_format(self) -> torch.memory_format:
        # Not stored, since its pickle names any imported module that has a `torch` attribute.
        return torch.channels_last if self._channels_last else torch.contiguous_format

    def _survey(self, channels_last: bool) -> None:
        self._channels_last = channels_last
        for part in self._taps.modules():
            if isinstance(part, nn.Conv2d):
                part.to(memory_format=self._memory_format)
        self._axes, self.main_layers = self._taps.survey(self.size, self._test_images)

    def _test_images(self, n_images: int, size: tuple[int, int]) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return self._prepare(torch.rand(n_images, self.n_channels, *size, generator=generator))

    def _prepare(self, pixels: Tensor) -> Tensor:
        pixels = pixels.to(self._device)
        pixels = as_grey(pixels) if self.n_channels == 1 else pixels
        mean, std = torch.tensor(self._scaling, device=self._device)[..., None, None]
        return ((pixels - mean) / std).to(self._dtype, memory_format=self._memory_format, copy=True)

    def _pool(self, pool_size: int | None, layer: str, output: Tensor, n_images: int) -> Tensor:
        return average_maps(self._axes[layer].arrange(output, n_images, pool_size), pool_size)


@dataclass(frozen=True)
class NamedNetwork:
    """Names a network, so that a pickle or a task on a cluster need not carry its weights."""

    name: str
    file: str | os.PathLike[str] | None
    seed: int | None  # of random weights, in place of the published ones
    settings: Settings
    weights: str | None = None  # their digest, once a fit has seen them

    def load(self) -> Network:
        """The network, which is built once per process."""
        file = local_file(self.name, self.file) if self.seed is None else None
        stamp = (file.stat().st_ctime_ns, file.stat().st_mtime_ns) if file else None
        network = build_by_name(self.name, file, stamp, self.seed, self.settings)
        if self.weights not in (None, network.weights):
            raise ValueError("The model's weights differ from those seen in fit. Call fit again.")
        return network


@lru_cache(maxsize=4)
def build_by_name(
    name: str, file: Path | None, _stamp: object, seed: int | None, settings: Settings
) -> Network:
    """The network of a timm name. The last few are kept for the whole process."""
    if seed is None:
        return as_network(load_pretrained(name, file, settings.size), settings, name)
    return as_network(create_untrained(name, seed, settings.size), settings, name)


def as_network(module: nn.Module, settings: Settings, name: str | None = None) -> Network:
    """A `Network` that takes over `module`, or an error that says why it cannot run."""
    try:
        return Network(module, settings, name)
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise MemoryError(
                f"The model does not fit in the memory of device={settings.device!r} ({error}). "
                "Free some memory, or pass another device or a smaller model."
            ) from error
        if "CUDA" in str(error):  # a fault of the device, not of the images
            raise
        raise ValueError(
            f"The model cannot take images of image_size={settings.size} ({error}). "
            "Pass the size that it was built for."
        ) from error


def _scaling(
    normalize: Scaling, config: dict[str, tuple[float, ...]], n_channels: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the standard deviation of each channel."""
    if normalize is None:
        mean, std = (0.0,) * n_channels, (1.0,) * n_channels
    elif normalize == "auto":
        mean = config.get("mean", IMAGENET_DEFAULT_MEAN)
        std = config.get("std", IMAGENET_DEFAULT_STD)
    else:
        mean, std = normalize
    return tuple(map(float, mean[:n_channels])), tuple(map(float, std[:n_channels]))


@contextmanager
def _full_precision(device: torch.device) -> Iterator[None]:
    """A context in which a GPU does not round float32 to TF32, which has 10 bits of mantissa."""
    if device.type != "cuda":
        yield
        return
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before
