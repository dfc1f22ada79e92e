"""Tell one network from another, so that the cache never serves the wrong one's features."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_PLAIN: tuple[type, ...] = (bool, int, float, complex, str, type(None), type(...), np.generic)
_PLAIN += (torch.dtype, torch.device, torch.memory_format, torch.layout)
# Calls that return no tensor, but read only a tensor's shape or type, or write to it.
_READ_NO_VALUES = {"__get__", "__len__", "__setitem__", "dim", "numel", "size", "stride"}
_READ_NO_VALUES |= {"is_complex", "is_contiguous", "is_floating_point"}


def weights_digest(module: nn.Module) -> str:
    """A hash of every parameter and buffer."""
    digest = hashlib.sha256()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(_content(tensor))
    return digest.hexdigest()


def computation_digest(run: Callable[[Tensor], Mapping[str, Tensor]], pixels: Tensor) -> str | None:
    """A hash of every torch operation by which `run` computes its results from `pixels`.

    A module's attributes, hooks, source code and global variables all act through these
    operations and their arguments, so the hash changes whenever one of them changes the result.
    It is None if the module takes values out of a tensor, to branch on them or to work on them in
    NumPy: other images could then be treated in a way that this pass has not shown.
    """
    with torch.no_grad(), _Recorder(pixels) as recorder:
        results = run(pixels)
    recorder.record(dict(results))
    return recorder.digest.hexdigest() if recorder.is_complete else None


class _Recorder(TorchFunctionMode):
    """Hashes each operation in this thread, with earlier results known by their number."""

    def __init__(self, pixels: Tensor) -> None:
        super().__init__()
        self.digest, self.is_complete = hashlib.sha256(), True
        self._results = [pixels]  # kept alive, so that no id is used twice
        self._numbers = {id(pixels): 0}

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(func, "__name__", str(func))
        # Reading an attribute, such as x.mT, is a call of that attribute's __get__.
        attribute = getattr(getattr(func, "__self__", None), "__name__", "")
        self.record([name, attribute, args, kwargs])
        result = func(*args, **kwargs or {})
        parts = result if isinstance(result, tuple | list) else [result]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        for tensor in tensors:
            self._numbers[id(tensor)] = len(self._results)
            self._results.append(tensor)
        if not tensors and name not in _READ_NO_VALUES and any(map(torch.is_tensor, args)):
            self.is_complete = False
        return result

    def record(self, value: object) -> None:
        if isinstance(value, Tensor) and id(value) in self._numbers:
            self.digest.update(f"result {self._numbers[id(value)]},".encode())
        elif isinstance(value, Tensor | np.ndarray):
            self.digest.update(f"{tuple(value.shape)}{value.dtype},".encode())
            self.digest.update(_content(value) if isinstance(value, Tensor) else value.tobytes())
        elif isinstance(value, tuple | list | dict):
            self.digest.update(f"{len(value)} items,".encode())
            for item in value.items() if isinstance(value, dict) else value:
                self.record(item)
        elif isinstance(value, slice):
            self.record(["slice", value.start, value.stop, value.step])
        elif isinstance(value, _PLAIN):
            self.digest.update(f"{value!r},".encode())
        else:
            self.is_complete = False


def _content(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
