"""A GPU that is not there: its tensors live on the CPU, but refuse what a GPU's refuse.

It finds tensors that are on the wrong device. It says nothing of CUDA's kernels or their speed.
"""

import torch
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
# Functions that take tensors from both devices in CUDA too.
MAY_MIX = ("copy_", "new_tensor", "shallow_copy", "__set__", "padded_sequence", "packed_sequence")


def on_gpu(tensor):
    """The mark is on the storage, which views and parameters share."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


class PretendGPU(TorchFunctionMode):
    """`n_operations` counts the calls whose result was on the GPU."""

    n_operations = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        args, kwargs, name = list(args), dict(kwargs or {}), func.__name__
        if name == "__get__" and on_gpu(args[0]):
            answers = {"device": GPU, "is_cpu": False}
            if func.__self__.__name__ in answers:
                return answers[func.__self__.__name__]
        if name in {"device", "_parse_to"}:
            return func(*args, **kwargs)

        inputs = tensors_in([args, kwargs])
        from_gpu = any(map(on_gpu, inputs))
        destination = self._take_destination(name, args, kwargs)
        if from_gpu and name not in {"to", "cpu"}:
            self._check(name, args, inputs)
        result = func(*args, **kwargs)

        to_gpu = from_gpu if destination is None else destination == "cuda"
        if destination is not None and torch.is_tensor(result) and on_gpu(result) != to_gpu:
            result = result.clone()  # a real move makes a copy
        if to_gpu and name != "copy_":
            self.n_operations += 1
            for tensor in tensors_in(result):
                lengths = "pack" in name and not tensor.is_floating_point()  # these stay behind
                tensor.untyped_storage().on_gpu = not lengths
        return result

    @staticmethod
    def _take_destination(name, args, kwargs):
        """The type of device that the call asks for, if any. The call then asks for the CPU."""
        if name == "cpu":
            return "cpu"
        if kwargs.get("device") is not None:
            asked, kwargs["device"] = kwargs["device"], "cpu"
            return torch.device(asked).type
        if name == "to" and len(args) > 1 and torch.is_tensor(args[1]):
            return "cuda" if on_gpu(args[1]) else "cpu"
        if name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            asked, args[1] = args[1], "cpu"
            return torch.device(asked).type
        return None

    @staticmethod
    def _check(name, args, inputs):
        if name in {"numpy", "__array__"}:
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        if name in {"__getitem__", "__setitem__"}:
            inputs = tensors_in([args[0], args[2:]])  # an index may be on the CPU
        if name == "lstm":
            inputs = [tensor for tensor in inputs if tensor.is_floating_point()]
        mixed = any(tensor.ndim and not on_gpu(tensor) for tensor in inputs)
        if mixed and not any(part in name for part in MAY_MIX):
            raise RuntimeError(f"{name} got tensors from the CPU and from the GPU.")
