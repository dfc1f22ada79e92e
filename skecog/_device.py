"""Move arrays to the device that `device=` names, so that one code path serves CPU and GPU."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

Array = Any  # a NumPy array or a torch tensor


def to_device(values: np.ndarray, device: str | None) -> Array:
    """Return `values` for ``None``, and otherwise a torch tensor on `device`."""
    if device is None:
        return values
    import torch

    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError(f"device={device!r}, but torch finds no GPU. Pass device=None.")
    # torch refuses negative strides and warns of read-only memory.
    return torch.as_tensor(np.require(values, requirements=["C", "W"]), device=device)


def to_numpy(values: Array) -> np.ndarray:
    """Bring an array back from its device."""
    return values.cpu().numpy() if is_torch_array(values) else values


def namespace(values: Array) -> Any:
    """The array API functions for `values`."""
    return np if isinstance(values, np.ndarray) else array_namespace(values)
