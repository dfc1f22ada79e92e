"""Cut trials in time, and average them in windows."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._captions import interval_label
from .._device import Array, beside, namespace
from .._parameters import positive
from ..trials import Interval, Layout, TimeAxis
from ._step import Batch, Stage, Step, Stream

Spans = tuple[tuple[int, int], ...]  # ranges of samples: the first, and the one after the last

FLOOR = 1e-10  # the ratio that stands for an amplitude of exactly 0, whose logarithm is infinite
_SPANS_PER_PRODUCT = 16  # so that many short spans do not make one large matrix
_FACTORS = 10  # amplitudes that are multiplied before a logarithm is taken
_THESIS_WINDOWS = tuple(((start + 1) / 1000, (start + 100) / 1000) for start in range(0, 401, 50))


def span_means(values: Array, spans: Spans) -> Array:
    """The mean of (..., time) over each span, as (..., span)."""
    series = values.reshape(-1, values.shape[-1])
    means = [series[:, hull] @ beside(weights, series) for hull, weights in _mean_weights(spans)]
    return namespace(values).concat(means, axis=1).reshape(*values.shape[:-1], len(spans))


def mean_amplitudes(coefficients: Array, spans: Spans) -> Array:
    """The mean absolute value of (..., time) over each span, as (..., span)."""
    first, stop = min(spans)[0], max(stop for _, stop in spans)
    return span_means(abs(coefficients[..., first:stop]), shifted(spans, -first))


def geometric_means(coefficients: Array, spans: Spans) -> Array:
    """The geometric mean of the absolute values of (..., time) over each span, as (..., span).

    The absolute value and its logarithm cost far more than a product, so they are taken of the
    product of every ten values. Each series must be scaled to a largest value of about 1, or
    products would overflow. The rare one that underflows is replaced by a sum of logarithms.
    """
    xp, series = namespace(coefficients), coefficients.reshape(-1, coefficients.shape[-1])
    index, padding, group_spans, group_sizes = _factor_groups(spans)
    factors = series[:, xp.asarray(index, device=series.device)]  # (series, factor, group)
    factors[:, xp.asarray(padding, device=series.device)] = 1
    products = abs(xp.prod(factors, axis=1))
    with np.errstate(divide="ignore"):
        logs = xp.log(products)
    if (underflown := products < xp.finfo(products.dtype).smallest_normal).any():
        logs[underflown] = xp.log(abs(factors.mT[underflown]).clip(FLOOR)).sum(-1)
    means = xp.exp(span_means(logs, group_spans) / beside(group_sizes, logs))
    return means.reshape(*coefficients.shape[:-1], len(spans))


def shifted(spans: Spans, by: int) -> Spans:
    """The spans, `by` samples later."""
    return tuple((start + by, stop + by) for start, stop in spans)


@lru_cache(maxsize=8)
def _mean_weights(spans: Spans) -> list[tuple[slice, np.ndarray]]:
    """For every few spans, the samples that they cover and the weights (sample, span) there."""
    blocks = []
    for first in range(0, len(spans), _SPANS_PER_PRODUCT):
        starts, stops = np.transpose(spans[first : first + _SPANS_PER_PRODUCT])
        samples = np.arange(starts.min(), stops.max())[:, None]
        weights = ((starts <= samples) & (samples < stops)) / (stops - starts)
        blocks.append((slice(starts.min(), stops.max()), weights))
    return blocks


@lru_cache(maxsize=8)
def _factor_groups(spans: Spans) -> tuple[np.ndarray, np.ndarray, Spans, np.ndarray]:
    """Cut the spans into groups of samples, which overlapping spans share.

    Returns the samples (factor, group), which of them only pad a short group, the groups that
    make up each span, and the mean number of samples in those groups.
    """
    starts, stops = np.transpose(spans)
    pieces = itertools.pairwise(np.union1d(starts, stops).tolist())
    firsts, ends = np.transpose(
        [
            (first, min(first + _FACTORS, stop))
            for start, stop in pieces
            if ((starts <= start) & (stop <= stops)).any()
            for first in range(start, stop, _FACTORS)
        ]
    )
    index = firsts + np.arange((ends - firsts).max())[:, None]
    low, high = firsts.searchsorted(starts), firsts.searchsorted(stops)
    group_spans = tuple(zip(low.tolist(), high.tolist(), strict=True))
    return np.minimum(index, ends - 1), index >= ends, group_spans, (stops - starts) / (high - low)


@dataclass
class Cut(Stage):
    """The stage of `Crop`."""

    span: slice

    def __call__(self, batch: Batch) -> np.ndarray:
        return batch.values[..., self.span]


@dataclass
class WindowMeans(Stage):
    """The stage of `WindowAverage`."""

    spans: Spans

    def __call__(self, batch: Batch) -> np.ndarray:
        return span_means(batch.values, self.spans)


class Crop(Step):
    """Keep the samples in a time interval.

    Parameters
    ----------
    window : (float or None, float or None)
        Start and stop in seconds, both included. ``None`` is the epoch's end.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds, for a plain array.

    Attributes
    ----------
    times_ : ndarray
        The times that are kept.

    Examples
    --------
    >>> Crop((0.001, 0.3), sfreq=1000, tmin=-0.5).fit_transform(np.ones((2, 3, 1500))).shape
    (2, 3, 300)
    """

    def __init__(
        self, window: Interval, *, sfreq: float | None = None, tmin: float | None = None
    ) -> None:
        self.window = window
        self.sfreq = sfreq
        self.tmin = tmin

    def _fit(self, stream: Stream) -> None:
        axis = stream.layout.time_axis(self.sfreq, self.tmin)
        self._span = axis.samples(self.window, "window")
        self.times_ = axis.times[self._span]

    def _describe(self) -> str:
        return f"Cropped to {interval_label(*self.times_[[0, -1]])}."

    def _stage(self, layout: Layout) -> Stage:
        return Cut(layout.take(layout.dims[-1], self._span), self._span)


class WindowAverage(Step):
    """Average in time windows, which replace the time axis.

    Parameters
    ----------
    windows : sequence of (start, stop), optional
        In seconds, both ends included. By default the thesis's nine: 1-100, 51-150, ...,
        401-500 ms.
    width : float, optional
        Instead of `windows`: slide a window of this many seconds from the first sample on, as
        often as it fits whole. Use `Crop` first to choose the range.
    step : float, optional
        Seconds between sliding windows; by default `width`.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds, for a plain array.

    Attributes
    ----------
    windows_ : ndarray of shape (window, 2)
        Start and stop of each window. Labelled output has their centres as ``window``, and these
        as ``window_start`` and ``window_stop``.

    Examples
    --------
    >>> WindowAverage(width=0.2, sfreq=10, tmin=0).fit_transform(np.arange(6.0)[None])
    array([[0.5, 2.5, 4.5]])
    """

    def __init__(
        self,
        windows: Sequence[Interval] | None = None,
        *,
        width: float | None = None,
        step: float | None = None,
        sfreq: float | None = None,
        tmin: float | None = None,
    ) -> None:
        self.windows = windows
        self.width = width
        self.step = step
        self.sfreq = sfreq
        self.tmin = tmin

    def _fit(self, stream: Stream) -> None:
        axis = stream.layout.time_axis(self.sfreq, self.tmin)
        windows: Sequence
        if self.width is not None or self.step is not None:
            windows = self._sliding(axis)
        else:
            windows = _THESIS_WINDOWS if self.windows is None else self.windows
            if np.ndim(np.array(windows, object)) == 0 or len(windows) == 0:
                raise ValueError(f"windows={windows!r} must list (start, stop) pairs in seconds.")
            windows = [windows] if np.ndim(np.array(windows[0], object)) == 0 else windows
        spans = (axis.samples(window, "windows") for window in windows)
        self._spans = tuple((span.start, span.stop) for span in spans)
        ends = np.array(windows, float)  # None becomes NaN
        self.windows_ = np.where(np.isnan(ends), axis.times[[0, -1]], ends)

    def _sliding(self, axis: TimeAxis) -> list[Interval]:
        if self.windows is not None:
            raise ValueError(f"Pass windows or width and step, not both: width={self.width!r}.")
        width = positive("width", self.width, "seconds") * axis.sfreq
        step = width if self.step is None else positive("step", self.step, "seconds") * axis.sfreq
        if not (0.99 <= width <= axis.n + 0.01 and step >= 0.99):
            raise ValueError(
                f"width={self.width!r} and step={self.step!r} must be in seconds, from one sample "
                f"({1 / axis.sfreq:g} s) to the epoch's {axis.n / axis.sfreq:g} s "
                f"(n_features={axis.n} samples)."
            )
        starts = step * np.arange(math.floor((axis.n + 0.01 - width) / step) + 1)
        bounds = np.ceil(np.column_stack([starts, starts + width]) - 0.01) - [0, 1]
        return (axis.tmin + bounds / axis.sfreq).tolist()

    def _describe(self) -> str:
        first, last = (interval_label(*window) for window in self.windows_[[0, -1]])
        if len(self.windows_) == 1:
            return f"Averaged over {first}."
        return f"Averaged in {len(self.windows_)} windows, the first {first} and the last {last}."

    def _stage(self, layout: Layout) -> Stage:
        coords: dict[str, object] = {
            "window": ("window", self.windows_.mean(axis=1).round(12)),
            "window_start": ("window", self.windows_[:, 0]),
            "window_stop": ("window", self.windows_[:, 1]),
        }
        if "edge" in layout.coords:
            dims, edge = layout.coords["edge"]
            touched = np.stack([edge[..., a:b].any(axis=-1) for a, b in self._spans], axis=-1)
            coords["edge"] = ((*dims[:-1], "window"), touched)
        averaged = layout.swap(layout.dims[-1], {"window": len(self._spans)}, **coords)
        return WindowMeans(averaged, self._spans)
