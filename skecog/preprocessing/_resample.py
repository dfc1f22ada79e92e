"""Change the sampling rate."""

import math
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import i0

from .._parameters import positive
from ..trials import Layout, TimeAxis
from ._step import Apply, Stage, Step, Stream

_LOBES, _KAISER = 10, 5.0  # the filter of scipy.signal.resample_poly
_CHUNK = 16  # outputs per matrix product: more would multiply mostly zeros
_ROUNDING = 0.01  # of a sample


class Resample(Step):
    """Change the sampling rate, filtering out what the new rate cannot hold.

    Each new sample is a Kaiser-windowed sinc interpolation of the old, which are mirrored at the
    ends. Frequencies up to 80% of the lower Nyquist frequency keep their amplitude within 0.5%,
    and those beyond 120% of it lose over 50 dB. Any two rates work. The new times are
    multiples of ``1 / rate``, so recordings made at different rates come to share their times.

    Parameters
    ----------
    rate : float
        The new sampling rate in hertz.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds, for a plain array. Without `tmin`,
        times count from the first sample.

    Attributes
    ----------
    times_ : ndarray
        The output's times.

    Examples
    --------
    >>> step = Resample(250, sfreq=999.412, tmin=-0.5)
    >>> step.fit_transform(np.ones((2, 3, 1499))).shape, step.times_[:3]
    ((2, 3, 375), array([-0.5  , -0.496, -0.492]))
    """

    before_cutting = "time"

    def __init__(
        self, rate: float, *, sfreq: float | None = None, tmin: float | None = None
    ) -> None:
        self.rate = rate
        self.sfreq = sfreq
        self.tmin = tmin

    def _fit(self, stream: Stream) -> None:
        layout, rate = stream.layout, positive("rate", self.rate, "hertz")
        untimed = self.tmin is None and "time" not in layout.coords
        axis = layout.time_axis(self.sfreq, 0.0 if untimed else self.tmin)
        if not 1e-3 <= rate / axis.sfreq <= 1e3:
            raise ValueError(
                f"rate={self.rate!r} is over a thousandfold from {axis.sfreq:g} Hz. Give the new "
                "sampling rate in hertz."
            )
        self.times_ = _new_times(axis, rate)
        if not len(self.times_):
            raise ValueError(
                f"rate={self.rate!r} leaves no sample of these n_features={axis.n} at "
                f"{axis.sfreq:g} Hz. Give the new sampling rate in hertz."
            )
        start = (self.times_[0] - axis.tmin) * axis.sfreq
        self._interpolate = _Interpolator(start, axis.sfreq / rate, len(self.times_), axis.n)

    def _describe(self) -> str:
        return f"Resampled to {self.rate:g} Hz."

    def _stage(self, layout: Layout) -> Stage:
        sampler = self._interpolate
        nearest = (sampler.start + sampler.step * np.arange(sampler.n)).round().astype(int)
        layout = layout.take(layout.dims[-1], nearest.clip(0, layout.shape[-1] - 1))
        if layout.labelled:
            layout = layout.along(layout.dims[-1], time=self.times_)
        return Apply(layout, sampler)


def _new_times(axis: TimeAxis, rate: float) -> np.ndarray:
    first = math.floor(axis.tmin * rate + _ROUNDING)
    # An epoch cut from -0.5 s may start up to a sample later. It starts at -0.5 s again.
    if (axis.tmin - first / rate) * axis.sfreq > 1 - _ROUNDING:
        first += 1
    return np.arange(first, math.ceil((axis.tmin + axis.n / axis.sfreq) * rate - _ROUNDING)) / rate


class _Interpolator:
    """The values at ``start + step * arange(n)`` along the last axis, as banded matrix products.

    The weights repeat after `period` outputs, or `stride` inputs, so only that many are made.
    """

    def __init__(self, start: float, step: float, n: int, n_inputs: int) -> None:
        self.start, self.step, self.n = start, step, n
        ratio = Fraction(step).limit_denominator(100_000)
        repeats = math.ceil(_CHUNK / ratio.denominator)
        self.period, self.stride = min(ratio.denominator * repeats, n), ratio.numerator * repeats
        self.n_periods = math.ceil(n / self.period)
        width = max(step, 1.0)
        self.chunks = []  # the first input of each, and its weights (input, output)
        positions = start + step * np.arange(self.period)
        for chunk in np.array_split(positions, max(self.period // _CHUNK, 1)):
            first = math.ceil(chunk[0] - _LOBES * width)
            inputs = np.arange(first, math.floor(chunk[-1] + _LOBES * width) + 1)
            self.chunks.append((first, _weights((inputs[:, None] - chunk) / width)))
        self.before = -self.chunks[0][0]
        end = (self.n_periods - 1) * self.stride + inputs[-1] + 1
        self.after = max(end - n_inputs, 0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        series = values.reshape(-1, values.shape[-1])
        inner = series - series[:, :1]  # so that a constant leaves no rounding noise
        padded = np.pad(inner, [(0, 0), (self.before, self.after)], "reflect")
        periods = []
        for first, weights in self.chunks:
            windows = sliding_window_view(padded[:, self.before + first :], len(weights), axis=1)
            windows = windows[:, :: self.stride][:, : self.n_periods].swapaxes(0, 1)
            periods.append((windows @ weights.astype(series.dtype)).swapaxes(0, 1))
        result = np.concatenate(periods, axis=2).reshape(len(series), -1)[:, : self.n]
        return (result + series[:, :1]).reshape(*values.shape[:-1], self.n)


def _weights(lobes: np.ndarray) -> np.ndarray:
    """A windowed sinc at these distances, each column summing to 1."""
    inside = 1 - (lobes / _LOBES) ** 2
    weights = np.where(inside > 0, np.sinc(lobes) * i0(_KAISER * np.sqrt(np.abs(inside))), 0)
    return weights / weights.sum(axis=0)
