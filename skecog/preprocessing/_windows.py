"""Cut trials in time, and average them in windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._parameters import positive
from ..trials import Interval, Layout, TimeAxis
from ._kernel import Block, Kernel, Mask
from ._means import SpanMeans
from ._step import Step
from ._stream import Stream

_THESIS_WINDOWS = tuple(((start + 1) / 1000, (start + 100) / 1000) for start in range(0, 401, 50))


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

    def _kernel(self, layout: Layout) -> Kernel:
        return _Cut(layout.take(layout.dims[-1], self._span), self._span, layout.shape[-1])


@dataclass
class _Cut(Kernel):
    layout: Layout
    span: slice
    n_times: int
    rowwise = portable = True

    def reads(self, wanted: Mask) -> Mask:
        needed = np.zeros(self.n_times, bool)
        needed[self.span] = True if wanted is None else wanted
        return needed

    def apply(self, block: Block, wanted: Mask) -> Block:
        return block.cut(self.span, shift=self.span.start)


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
        if self.width is not None or self.step is not None:
            windows = self._sliding(axis)
        else:
            windows = _THESIS_WINDOWS if self.windows is None else self.windows
            if np.ndim(np.array(windows, object)) == 0 or len(windows) == 0:
                raise ValueError(f"windows={windows!r} must list (start, stop) pairs in seconds.")
            windows = [windows] if np.ndim(np.array(windows[0], object)) == 0 else windows
        self._spans = [axis.samples(window, "windows") for window in windows]
        ends = np.array(windows, float)  # None becomes NaN
        self.windows_ = np.where(np.isnan(ends), axis.times[[0, -1]], ends)

    def _sliding(self, axis: TimeAxis) -> Any:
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
        return axis.tmin + bounds / axis.sfreq

    def _kernel(self, layout: Layout) -> Kernel:
        coords: dict[str, Any] = {
            "window": ("window", self.windows_.mean(axis=1).round(12)),
            "window_start": ("window", self.windows_[:, 0]),
            "window_stop": ("window", self.windows_[:, 1]),
        }
        if "edge" in layout.coords:
            dims, edge = layout.coords["edge"]
            touched = np.stack([edge[..., span].any(axis=-1) for span in self._spans], axis=-1)
            coords["edge"] = ((*dims[:-1], "window"), touched)
        averaged = layout.swap(layout.dims[-1], {"window": len(self._spans)}, **coords)
        return SpanMeans(averaged, self._spans, layout.shape[-1])
