"""Run a network as far as some layer, and collect pooled activations on the way."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

Pool = Callable[[Tensor], Tensor]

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

    def survey(self, pixels: Tensor, pool: Pool) -> dict[str, Tensor]:
        """Every layer's output, in the order of the pass. Must come before `forward`."""
        found, self.calls = self._run(pixels, list(self._submodules()), pool)
        return found

    def main_layers(self) -> list[str]:
        """The stages that timm lists, or else the outermost submodules that run."""
        stages = [stage["module"] for stage in getattr(self.module, "feature_info", [])]
        inner = [name for name in self.calls if self._submodules()[name] is not self.module]
        outermost = [name for name in inner if not any(name.startswith(f"{o}.") for o in inner)]
        return [name for name in stages if name in self.calls] or outermost or ["output"]

    def forward(self, pixels: Tensor, layers: Sequence[str], pool: Pool) -> dict[str, Tensor]:
        return self._run(pixels, layers, pool)[0]

    def _submodules(self) -> dict[str, nn.Module]:
        return {name or "output": module for name, module in self.module.named_modules()}

    def _run(
        self, pixels: Tensor, layers: Sequence[str], pool: Pool
    ) -> tuple[dict[str, Tensor], Counter[str]]:
        found: dict[str, Tensor] = {}
        calls: Counter[str] = Counter()
        remaining = sum(self.calls[name] for name in layers)

        def record(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, tuple | list) and output:
                output = output[0]
            if not isinstance(output, Tensor) or output.shape[:1] != pixels.shape[:1]:
                return
            found.pop(name, None)
            # An in-place ReLU may follow, which would spoil what the backward pass reads.
            found[name] = pool(output.clone() if output.requires_grad else output)
            calls[name] += 1
            if calls.total() == remaining:
                raise _Finished

        submodules = self._submodules()
        with _HOOKS, ExitStack() as hooks, suppress(_Finished):
            for name in layers:
                hooks.enter_context(submodules[name].register_forward_hook(partial(record, name)))
            self.module(pixels)
        return found, calls


class VGGTaps(nn.Module):
    """A timm or torchvision VGG as a chain of the paper's layers, each with its ReLU."""

    KINDS = (timm.models.VGG, torchvision.models.VGG)

    def __init__(self, vgg: Any) -> None:
        super().__init__()
        self.convolutions = nn.ModuleDict()
        block, number = 1, 0
        pending: list[nn.Module] = []
        for part in vgg.features:
            pending.append(part)
            if isinstance(part, nn.MaxPool2d):
                block, number = block + 1, 0
            elif isinstance(part, nn.ReLU):
                number += 1
                self.convolutions[f"conv{block}_{number}"] = nn.Sequential(*pending)
                pending = []
        self.dense = nn.ModuleDict()
        if len(dense := _dense_layers(vgg)) == 3:  # or else the user has replaced the classifier
            flatten = [*pending, nn.AdaptiveAvgPool2d(7), nn.Flatten()]
            self.dense["fc6"] = nn.Sequential(*flatten, dense[0], nn.ReLU())
            self.dense["fc7"] = nn.Sequential(dense[1], nn.ReLU())
            self.dense["fc8"] = dense[2]

    def survey(self, pixels: Tensor, pool: Pool) -> dict[str, Tensor]:
        """Every layer's output, in the order of the pass."""
        return self.forward(pixels, self.main_layers(), pool)

    def main_layers(self) -> list[str]:
        """All of them."""
        return [*self.convolutions, *self.dense]

    def forward(self, pixels: Tensor, layers: Sequence[str], pool: Pool) -> dict[str, Tensor]:
        # On a CPU, large maps go through a few at a time: a whole batch of them spends its time
        # on page faults. The dense layers want the whole batch, to read their weights once.
        at_once = max(1, 2**17 // pixels[0, 0].numel()) if pixels.is_cpu else len(pixels)
        parts = [_walk(self.convolutions, part, layers, pool) for part in pixels.split(at_once)]
        found = {name: torch.cat([part[1][name] for part in parts]) for name in parts[0][1]}
        if len(found) < len(layers):
            found |= _walk(self.dense, torch.cat([part[0] for part in parts]), layers, pool)[1]
        return found


def _walk(
    chain: nn.ModuleDict, x: Tensor, layers: Sequence[str], pool: Pool
) -> tuple[Tensor, dict[str, Tensor]]:
    found = {}
    for name, layer in chain.items():
        x = layer(x)
        if name in layers:
            found[name] = pool(x)
        if name == layers[-1]:
            break
    return x, found


def _dense_layers(vgg: Any) -> list[nn.Module]:
    if isinstance(vgg, torchvision.models.VGG):
        return [part for part in vgg.classifier.modules() if isinstance(part, nn.Linear)]
    return [_as_linear(vgg.pre_logits.fc1), _as_linear(vgg.pre_logits.fc2), vgg.head.fc]


def _as_linear(convolution: nn.Conv2d) -> nn.Linear:
    # timm stores these as convolutions, which run ten times slower.
    weight = convolution.weight.flatten(1)
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight, linear.bias = nn.Parameter(weight), convolution.bias  # type: ignore[assignment]
    return linear
