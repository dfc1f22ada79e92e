"""Mark the channels of a trial that hold an artefact."""

from functools import partial

import numpy as np
import pandas as pd

from .._parameters import positive
from ..trials import Layout
from ._step import Apply, Stage, Step, Stream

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

    def _fit(self, stream: Stream) -> None:
        threshold = positive("threshold", self.threshold, "standard deviations")
        stream.refuse_stack("RejectArtifacts")
        n = stream.layout.shape[0] if stream.layout.dims[0] == "channel" else 1
        ranges = stream.measure(lambda x: np.ptp(x.reshape(len(x), n, -1), axis=2), (n,))
        logs = pd.DataFrame(np.log(np.where(ranges > 0, ranges, np.nan), dtype=float))
        middle = logs.median()  # of the trials in which a channel is neither absent nor flat
        spread = np.maximum(_MAD_TO_SD * (logs - middle).abs().median(), _LEAST_SPREAD)
        limits = np.exp(np.column_stack([middle + np.log(_DROPOUT), middle + threshold * spread]))
        # Nothing is known of a channel that was never live, so nothing of it is rejected.
        self.limits_ = np.where(np.isnan(limits), [0, np.inf], limits)

    def _stage(self, layout: Layout) -> Stage:
        return Apply(layout, partial(reject, limits=self.limits_))


def reject(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Set to NaN the channels of each trial whose range lies outside `limits`, (channel, 2)."""
    series = values.reshape(len(values), len(limits), -1).copy()
    ranges = np.ptp(series, axis=2)
    series[(ranges < limits[:, 0]) | (ranges > limits[:, 1])] = np.nan
    return series.reshape(values.shape)
