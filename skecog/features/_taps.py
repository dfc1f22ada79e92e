"""Run a network as far as some layer, and collect pooled activations on the way."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import timm
import torch
import torchvision
from torch import Tensor, nn

from ._axes import Axes, find_axes, first_tensor, hooked, named_layers
from ._winograd import WinogradConv2d

Pool = Callable[[str, Tensor, int], Tensor]  # takes a layer's name, its output and the batch's size
TestImages = Callable[[int, tuple[int, int]], Tensor]

_PIXELS_AT_ONCE = 2**17
_EARLY_BLOCKS = 3  # of a VGG: those whose maps are larger than their weights
_HOOKS = threading.RLock()  # a loaded network is shared by every estimator in the process


class _Finished(Exception):
    """Leaves a forward pass once the last wanted layer has run."""


class HookTaps(nn.Module):
    """Reads any submodule of any network through forward hooks.

    A submodule that is called several times, as a ResNet's ReLU is, gives its last output.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.calls: Counter[str] = Counter()

    def survey(
        self, size: tuple[int, int], test_images: TestImages
    ) -> tuple[dict[str, Axes], list[str]]:
        """Every layer's axes, in the order of the pass, and the layers that ``"all"`` means.

        Those are the stages that timm lists, or else the outermost submodules that run.
        """
        axes, self.calls = find_axes(self.module, size, test_images)
        stages = [stage["module"] for stage in getattr(self.module, "feature_info", [])]
        parts = named_layers(self.module)
        inner = [name for name in axes if parts[name] is not self.module]
        outermost = [name for name in inner if not any(name.startswith(f"{o}.") for o in inner)]
        return axes, [name for name in stages if name in axes] or outermost or ["output"]

    def forward(self, pixels: Tensor, layers: Sequence[str], pool: Pool) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        calls: Counter[str] = Counter()

        def record(name: str, _part: nn.Module, _inputs: object, output: object) -> None:
            if (tensor := first_tensor(output)) is None:
                return
            calls[name] += 1
            if calls[name] == self.calls[name]:
                # An in-place ReLU may follow, which would spoil what the backward pass reads.
                tensor = tensor.clone() if tensor.requires_grad else tensor
                found[name] = pool(name, tensor, len(pixels))
            if len(found) == len(layers):
                raise _Finished

        with _HOOKS, hooked(self.module, layers, record), suppress(_Finished):
            self.module(pixels)
        return found


class VGGTaps(nn.Module):
    """A timm or torchvision VGG as a chain of the paper's layers, each with its ReLU.

    `is_ours` says that no user has had the module, and so none can have hooked its convolutions.
    """

    KINDS = (timm.models.VGG, torchvision.models.VGG)

    def __init__(self, vgg: timm.models.VGG | torchvision.models.VGG, is_ours: bool) -> None:
        super().__init__()
        self.early, self.late = nn.ModuleDict(), nn.ModuleDict()
        block, number = 1, 0
        pending: list[nn.Module] = []
        for part in vgg.features:
            pending.append(WinogradConv2d(part) if is_ours and WinogradConv2d.suits(part) else part)
            if isinstance(part, nn.MaxPool2d):
                block, number = block + 1, 0
            elif isinstance(part, nn.ReLU):
                number += 1
                chain = self.early if block <= _EARLY_BLOCKS else self.late
                chain[f"conv{block}_{number}"] = nn.Sequential(*pending)
                pending = []
        if len(dense := _dense_layers(vgg)) == 3:  # or else the user has replaced the classifier
            flatten = [*pending, nn.AdaptiveAvgPool2d(7), nn.Flatten()]
            self.late["fc6"] = nn.Sequential(*flatten, dense[0], nn.ReLU())
            self.late["fc7"] = nn.Sequential(dense[1], nn.ReLU())
            self.late["fc8"] = dense[2]

    def survey(
        self, size: tuple[int, int], test_images: TestImages
    ) -> tuple[dict[str, Axes], list[str]]:
        """Every layer's axes, in the order of the pass, and the names of them all."""
        layers = [*self.early, *self.late]
        with torch.no_grad():
            outputs = self.forward(test_images(1, size), layers, lambda _, output, __: output)
        return {
            name: Axes(tuple(output.shape[1:]), channels_last=False if output.ndim == 4 else None)
            for name, output in outputs.items()
        }, layers

    def forward(self, pixels: Tensor, layers: Sequence[str], pool: Pool) -> dict[str, Tensor]:
        # On a CPU, large maps go through a few at a time: a whole batch of them spends its time
        # on page faults. The late layers want the whole batch, to read their weights once.
        at_once = max(1, _PIXELS_AT_ONCE // pixels[0, 0].numel()) if pixels.is_cpu else len(pixels)
        parts = [_walk(self.early, part, layers, pool) for part in pixels.split(at_once)]
        found = {name: torch.cat([part[1][name] for part in parts]) for name in parts[0][1]}
        if len(found) < len(layers):
            found |= _walk(self.late, torch.cat([part[0] for part in parts]), layers, pool)[1]
        return found


def _walk(
    chain: nn.ModuleDict, x: Tensor, layers: Sequence[str], pool: Pool
) -> tuple[Tensor, dict[str, Tensor]]:
    found = {}
    for name, layer in chain.items():
        x = layer(x)
        if name in layers:
            found[name] = pool(name, x, len(x))
        if name == layers[-1]:
            break
    return x, found


def _dense_layers(vgg: timm.models.VGG | torchvision.models.VGG) -> list[nn.Module]:
    if isinstance(vgg, torchvision.models.VGG):
        return [part for part in vgg.classifier.modules() if isinstance(part, nn.Linear)]
    convolutions = (part for part in vgg.pre_logits.modules() if isinstance(part, nn.Conv2d))
    return [*map(_as_linear, convolutions), vgg.head.fc]


def _as_linear(convolution: nn.Conv2d) -> nn.Linear:
    # timm stores these as convolutions, which run ten times slower.
    weight = convolution.weight.flatten(1)
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight, linear.bias = nn.Parameter(weight), convolution.bias  # type: ignore[assignment]
    return linear
