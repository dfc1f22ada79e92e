"""Means and spreads along time, for the kernels of several steps."""

from collections.abc import Sequence

import numpy as np

from .._device import beside, namespace
from ..trials import Layout
from ._kernel import Block, Kernel, Mask

_GROUP = 16  # spans per matrix product, so that many short ones do not make a large matrix


class SpanMeans(Kernel):
    """The mean of each series over each of `spans`, along a new last axis."""

    rowwise = portable = True

    def __init__(self, layout: Layout, spans: Sequence[slice], n_times: int) -> None:
        self.layout, self.spans, self.n_times = layout, spans, n_times
        self.groups = []
        for start in range(0, len(spans), _GROUP):
            group = spans[start : start + _GROUP]
            weights = np.zeros((n_times, len(group)))
            for column, span in zip(weights.T, group, strict=True):
                column[span] = 1 / (span.stop - span.start)
            hull = slice(min(s.start for s in group), max(s.stop for s in group))
            self.groups.append((hull, weights[hull].copy()))

    def reads(self, wanted: Mask) -> Mask:
        needed = np.zeros(self.n_times, bool)
        for span in self.spans:
            needed[span] = True
        return needed

    def apply(self, block: Block, wanted: Mask) -> Block:
        series = block.values.reshape(-1, block.values.shape[-1])
        means = []
        for hull, weights in self.groups:
            part = block.locate(hull)
            if block.samples is not None and part.stop - part.start < len(weights):
                weights = weights[block.samples[part] - hull.start]
            means.append(series[:, part] @ beside(weights, series))
        values = namespace(series).concat(means, axis=1).reshape(*block.values.shape[:-1], -1)
        return block._replace(values=values, samples=None)


def centre(
    values: np.ndarray, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each series less its mean, with that mean and the standard deviation (last axis kept).

    A series that varies by no more than the rounding of its offset is flat: it becomes exactly 0.
    """
    ones = np.full(values.shape[-1], 1 / values.shape[-1], values.dtype)
    centred = np.subtract(values, values[..., :1], out=out)  # so an offset costs no precision
    shift = (centred @ ones)[..., None]
    centred -= shift
    mean = values[..., :1] + shift
    spread = np.sqrt(np.vecdot(centred, centred) / values.shape[-1])[..., None]
    flat = (spread <= 2 * np.finfo(values.dtype).eps * np.abs(mean))[..., 0]
    if flat.any():
        centred[flat], spread[flat] = 0, 0
    return centred, mean, spread
