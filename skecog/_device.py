"""Move arrays to the device that `device=` names, so that one code path serves CPU and GPU."""

from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

if TYPE_CHECKING:
    import torch

Array = Any  # a NumPy array or a torch tensor


def pick_device(device: str, *, fall_back: bool = False) -> "torch.device":
    """Resolve ``"auto"``. With `fall_back`, a GPU that is not there gives the CPU."""
    import torch

    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f'device={device!r} is unknown. Pass "auto", "cpu" or "cuda".') from error
    if chosen.type == "cpu":
        return chosen
    if chosen.type != "cuda":
        problem = "skecog needs float64, and runs only on the CPU and on CUDA"
    # With a driver that is too old, torch counts a GPU that it cannot use.
    elif not torch.cuda.is_available() or (chosen.index or 0) >= torch.cuda.device_count():
        problem = "torch finds no such GPU, or its driver is too old"
    else:
        return chosen
    if fall_back:
        return torch.device("cpu")
    raise ValueError(f'device={device!r}, but {problem}. Pass device="auto".')


def to_device(values: np.ndarray, device: str | None) -> Array:
    """Return `values` for ``None``, and otherwise a torch tensor on `device`."""
    if device is None:
        return values
    import torch

    # torch refuses negative strides and warns of read-only memory.
    return torch.as_tensor(np.require(values, requirements=["C", "W"]), device=pick_device(device))


def to_numpy(values: Array) -> np.ndarray:
    """Bring an array back from its device."""
    return values.cpu().numpy() if is_torch_array(values) else values


def beside(values: np.ndarray, other: Array) -> Array:
    """`values` in the type of `other`, and on its device."""
    if isinstance(other, np.ndarray):
        return values.astype(other.dtype, copy=False)
    return other.new_tensor(values)


def copy_to(out: np.ndarray, values: Array) -> None:
    """``out[...] = values``. A GPU does any transposing itself, which is slow on the host."""
    if isinstance(values, np.ndarray):
        out[...] = values
    else:
        namespace(values).asarray(out, device="cpu").copy_(values)


def namespace(values: Array) -> Any:
    """The array API functions for `values`."""
    return np if isinstance(values, np.ndarray) else array_namespace(values)
