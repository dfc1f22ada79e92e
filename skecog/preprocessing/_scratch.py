"""Working arrays that each thread reuses.

Fresh arrays of a megabyte or so come from the operating system page by page, which would cost a
third of the wavelets' time.
"""

import math
import threading
from typing import Any

import numpy as np

_KEPT_BYTES = 2**24
_buffers = threading.local()


def scratch(name: str, shape: tuple[int, ...], like: Any) -> Any:
    """An ``out=`` array of `like`'s type, valid until this thread asks for `name` again.

    For a tensor it is ``None``, since torch keeps its own pool.
    """
    if not isinstance(like, np.ndarray):
        return None
    size = math.prod(shape) * like.itemsize
    buffer = getattr(_buffers, name, None)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(size, np.uint8)
        if size <= _KEPT_BYTES:
            setattr(_buffers, name, buffer)
    return np.ndarray(shape, like.dtype, buffer)
