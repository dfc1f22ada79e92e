"""A frozen network with its input scaling, its layers' shapes and its identity."""

import copy
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F

from .._device import pick_device
from ._taps import HookTaps, VGGTaps
from ._weights import load_pretrained, local_file, weights_digest


@dataclass(frozen=True)
class Settings:
    """All that decides a network's activations, apart from its weights."""

    size: tuple[int, int] | None
    normalize: Any
    precision: str
    device: str
    vgg_names: bool


class Network:
    """Takes over `module`, and gives its layers' pooled activations for images in 0..1."""

    def __init__(self, module: nn.Module, settings: Settings) -> None:
        config = getattr(module, "pretrained_cfg", {})
        self.size = settings.size or tuple(config.get("input_size", (3, 224, 224))[1:])
        first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
        self.n_channels = 1 if first is not None and first.in_channels == 1 else 3
        self._device = pick_device(settings.device, fall_back=True)
        self._dtype = getattr(torch, settings.precision)
        self._mean, self._std = (
            torch.tensor(values, device=self._device).reshape(-1, 1, 1)[: self.n_channels]
            for values in _scaling(settings.normalize, config)
        )
        self.weights = weights_digest(module)
        is_vgg = settings.vgg_names and type(module) in VGGTaps.KINDS
        self._taps = VGGTaps(module) if is_vgg else HookTaps(module)
        self._taps.eval().requires_grad_(False).to(self._device, self._dtype)
        self._layout = torch.channels_last
        try:
            response = self._survey()
        except RuntimeError:  # a module that calls `view` needs the plain layout
            self._layout = torch.contiguous_format
            response = self._survey()
        self.main_layers = self._taps.main_layers()
        # A test image's response shows changes that weights do not, such as an edited `forward`.
        behaviour = "" if is_vgg else f"{response:.3e}"
        scaling = self._mean.tolist(), self._std.tolist()
        identity = self.weights, _structure(self._taps), behaviour, self.size, scaling
        mode = settings.precision, self._device.type
        self.key = hashlib.sha256(repr((identity, mode)).encode()).hexdigest()

    def load(self) -> "Network":
        """Itself: see `Pretrained.load`."""
        return self

    def width(self, layer: str, pool_size: int | None) -> int:
        """The number of features that `layer` gives."""
        return self._pool(torch.empty(self.shapes[layer], device="meta"), pool_size).shape[1]

    def activations(
        self, pixels: Tensor, layers: Sequence[str], pool_size: int | None
    ) -> dict[str, Tensor]:
        """float32 (n, features) for each layer, from (n, channels, H, W). Differentiable."""
        in_order = [name for name in self.shapes if name in layers]
        return self._taps(self._prepare(pixels), in_order, partial(self._pool, size=pool_size))

    def _prepare(self, pixels: Tensor) -> Tensor:
        pixels = pixels.mean(1, keepdim=True) if self.n_channels == 1 else pixels
        scaled = (pixels.to(self._device) - self._mean) / self._std
        return scaled.expand(-1, self.n_channels, -1, -1).to(
            self._dtype, memory_format=self._layout, copy=True
        )

    def _survey(self) -> float:
        """Learn the layers' shapes from a test image, and sum up their response to it."""
        for part in self._taps.modules():
            if isinstance(part, nn.Conv2d):
                part.to(memory_format=self._layout)
        shape = (1, self.n_channels, *self.size)
        probe = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            outputs = self._taps.survey(self._prepare(probe), torch.clone)
        self.shapes = {name: tuple(output.shape) for name, output in outputs.items()}
        return sum(output.float().abs().mean().item() for output in outputs.values())

    def _pool(self, output: Tensor, size: int | None) -> Tensor:
        if size is not None and output.ndim in (3, 4):
            maps = self._as_map(output)
            if size == 1:  # torch's mean would first copy bfloat16 maps to float32
                return maps.sum((2, 3)).float() / math.prod(maps.shape[2:])
            output = F.adaptive_avg_pool2d(maps, size)
        return output.reshape(len(output), -1).to(torch.float32, copy=True)

    def _as_map(self, output: Tensor) -> Tensor:
        """View a layer's output as (n, channels, height, width)."""
        height, width = self.size
        if output.ndim == 3:  # a transformer's tokens, after any class tokens
            rows = max(1, math.isqrt(output.shape[1] * height // width))
            columns = max(1, min(rows * width // height, output.shape[1]))
            return output[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        _, a, b, c = output.shape
        last = a * width == b * height and b * width != c * height  # as Swin transformers have it
        return output.permute(0, 3, 1, 2) if last else output


@dataclass(frozen=True)
class Pretrained:
    """Names a network, so that a pickle or a task on a cluster need not carry its weights."""

    name: str
    weights: str | os.PathLike[str] | None
    settings: Settings

    def load(self) -> Network:
        """The network, which is built once per process."""
        file = local_file(self.name, self.weights)
        stamp = (file.stat().st_ctime_ns, file.stat().st_mtime_ns) if file else None
        return _build(self.name, file, stamp, self.settings)


@lru_cache(maxsize=3)
def _build(name: str, file: Path | None, _stamp: object, settings: Settings) -> Network:
    network = _checked(load_pretrained(name, file), settings)
    scaling = network._mean.flatten().tolist(), network._std.flatten().tolist()
    mode = settings.precision, network._device.type
    identity = name, timm.__version__, network.weights, network.size, scaling, mode
    network.key = hashlib.sha256(repr(identity).encode()).hexdigest()
    return network


def from_module(module: nn.Module, settings: Settings) -> Network:
    """A network made of a copy of the user's module, which is left as it was."""
    return _checked(copy.deepcopy(module), settings)


def _checked(module: nn.Module, settings: Settings) -> Network:
    try:
        return Network(module, settings)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"The model cannot take images of image_size={settings.size} ({error}). "
            "Pass the size that it was built for."
        ) from error


def _scaling(normalize: Any, config: dict[str, Any]) -> Any:
    if normalize == "auto":
        return config.get("mean", IMAGENET_DEFAULT_MEAN), config.get("std", IMAGENET_DEFAULT_STD)
    return (0.0, 1.0) if normalize is None else normalize


def _structure(module: nn.Module) -> list[Any]:
    """Each submodule's class and plain settings."""
    plain = (bool, int, float, str)

    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if type(value) is tuple else isinstance(value, plain)

    return [
        (name, type(part).__name__, [item for item in vars(part).items() if is_plain(item[1])])
        for name, part in module.named_modules()
    ]
