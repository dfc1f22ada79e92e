"""A kernel that writes its result where it belongs, which saves the cheap steps a copy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..trials import Layout
from ._kernel import Block, Kernel, Mask


@dataclass
class Into(Kernel):
    """A kernel from a function that fills a contiguous ``out`` from a block of whole trials."""

    layout: Layout
    function: Callable[[Block, np.ndarray], None]

    def apply(self, block: Block, wanted: Mask) -> Block:
        out = block.out
        if out is None:
            out = np.empty((len(block.values), *self.layout.shape), block.values.dtype)
        self.function(block, out)
        return replace(block, values=out)
