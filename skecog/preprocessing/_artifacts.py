"""Mark the channels of a trial that hold an artefact."""

import numpy as np

from .._parameters import positive
from ..trials import Layout
from ._kernel import Block, Function, Into, Kernel
from ._step import Step
from ._stream import Stream

_MAD_TO_SD = 1.4826
_LEAST_SPREAD = 0.1  # in steady noise the range hardly varies, and a response would stand out
_DROPOUT = 0.1  # of the median range


class RejectArtifacts(Step):
    """Mark a channel absent (NaN) in the trials where its range is extreme.

    `fit` takes each channel's peak-to-peak range in every trial. With ``m`` their median, and
    ``s`` the standard deviation of their logarithms (from the median absolute deviation, and at
    least 0.1), the limits are ``m / 10``, for dropouts, and ``m exp(threshold s)``. They do not
    depend on the unit, and the artefacts themselves hardly move them.

    No trial is dropped, so labels stay aligned. :func:`average_repeats` and :class:`SetDecoder`
    skip absent channels; other estimators need an imputer before them.

    Parameters
    ----------
    threshold : float, default=5
        How many robust standard deviations above the median a range may lie.

    Attributes
    ----------
    limits_ : ndarray of shape (channel, 2)
        The least and the greatest range that is kept, in the data's unit.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3, 200))
    >>> X[7, 1, 100] = 40
    >>> np.argwhere(np.isnan(RejectArtifacts().fit_transform(X)).all(axis=2))
    array([[7, 1]])
    """

    def __init__(self, threshold: float = 5.0) -> None:
        self.threshold = threshold

    def _by_channel(self) -> bool:
        return True

    def _fit(self, stream: Stream) -> Kernel:
        threshold = positive("threshold", self.threshold, "standard deviations")
        stream.refuse_stack("RejectArtifacts")
        n_channels = _n_channels(stream.layout)
        each = Function(Layout(("channel",), (n_channels,)), lambda x: _ranges(x, n_channels))
        ranges = stream.then(each).collect().astype(float)
        logs = np.log(np.where(ranges > 0, ranges, np.nan))  # neither absent nor flat
        middle = _median(logs)
        spread = np.maximum(_MAD_TO_SD * _median(np.abs(logs - middle)), _LEAST_SPREAD)
        limits = np.exp(np.column_stack([middle + np.log(_DROPOUT), middle + threshold * spread]))
        # Nothing is known of a channel that was never live, so nothing of it is rejected.
        self.limits_ = np.where(np.isnan(limits), [0, np.inf], limits)
        return self._kernel(stream.layout, ranges)

    def _kernel(self, layout: Layout, measured: np.ndarray | None = None) -> Kernel:
        least, greatest = self.limits_.T

        def reject(block: Block, out: np.ndarray) -> None:
            out[...] = block.values
            ranges = _ranges(out, len(least)) if measured is None else measured[block.rows]
            out.reshape(*ranges.shape, -1)[(ranges < least) | (ranges > greatest)] = np.nan

        return Into(layout, reject)


def _n_channels(layout: Layout) -> int:
    return layout.shape[0] if layout.dims[0] == "channel" else 1


def _ranges(values: np.ndarray, n_channels: int) -> np.ndarray:
    flat = values.ravel()
    # As np.ptp, which takes twice as long over short series.
    starts = np.arange(0, flat.size, values[0].size // n_channels)
    ranges = np.maximum.reduceat(flat, starts) - np.minimum.reduceat(flat, starts)
    return ranges.reshape(len(values), n_channels)


def _median(values: np.ndarray) -> np.ndarray:
    """Of each column, skipping NaN: as np.nanmedian, but quick, and quiet where all are NaN."""
    ordered, n = np.sort(values, axis=0), np.isfinite(values).sum(axis=0)
    return np.take_along_axis(ordered, np.array([(n - 1) // 2, n // 2]), axis=0).mean(axis=0)
