"""Convolve with one Morlet wavelet, at only the samples that are wanted.

A wavelet's output is narrow-band, and a Gaussian is the convolution of two narrower ones. So one
part of the wavelet is applied in the frequency domain, where a short inverse FFT of its band gives
the demodulated result at a low rate. The other part is a real Gaussian of about a dozen taps, which
restores the full rate as a matrix product. Together they are the convolution itself, to within
the Gaussian's tail at `REACH` standard deviations.
"""

import math

import numpy as np

from .._device import Array, namespace, to_device
from ._edges import edges
from ._scratch import scratch

REACH = {np.dtype("float32"): 5.0, np.dtype("float64"): 6.0}  # tails of 4e-6 and 2e-8
_SEGMENT = 40  # samples per matrix product: longer ones waste work, shorter ones time


class Band:
    """A wavelet of `cycles` per sample and a standard deviation of `width` samples.

    Its gain is `height` at the peak. Of the output, which lies at the input samples `positions`,
    it computes `samples`: whole segments, which cover those `needed`.
    """

    def __init__(
        self,
        cycles: float,
        width: float,
        height: float,
        *,
        n_times: int,
        n_fft: int,
        positions: range,
        needed: np.ndarray,
        dtype: np.dtype,
        device: str | None,
    ) -> None:
        self.n_fft, self._dtype, self._device = n_fft, dtype, device
        self._stride, smoother = _divide(width, n_fft, REACH[dtype])
        self._centre = round(cycles * n_fft)
        self._plan_spectrum(cycles, width, smoother, height)
        self._plan_segments(smoother, positions, needed)
        self._plan_edges(cycles, width, height, n_times, positions)

    def amplitude(self, spectrum: Array, means: Array) -> Array:
        """Amplitudes (sample, series), from spectra (bin, series) and local means (end, series)."""
        xp = namespace(spectrum)
        band = spectrum[self._bins]
        if len(self._mirrored):
            band[self._mirrored] = xp.conj(band[self._mirrored])
        band *= self._response
        coarse = xp.fft.ifft(band, axis=0, out=scratch("coarse", band.shape, band))
        # The weights are real, so real and imaginary parts are just further columns.
        parts = coarse[self._taps].view(self._weights.dtype)
        if self._stride > 1:
            shape = (len(parts), len(self._weights), parts.shape[-1])
            parts = xp.matmul(self._weights, parts, out=scratch("parts", shape, parts))
        fine = parts.reshape(-1, parts.shape[-1])[: len(self.samples)].view(coarse.dtype)
        for span, response, _ in self._edges:
            fine[span] += xp.matmul(response, means, out=scratch("edge", fine[span].shape, fine))
        amplitude = xp.abs(fine, out=scratch("amplitude", fine.shape, parts))
        for span, _, gain in self._edges:
            amplitude[span] *= gain
        return amplitude

    def _move(self, values: np.ndarray) -> Array:
        if values.dtype.kind in "fc":
            wider = np.complex64 if values.dtype.kind == "c" else np.float32
            values = values.astype(np.result_type(self._dtype, wider))
        return to_device(values, self._device)

    def _plan_spectrum(self, cycles: float, width: float, smoother: float, height: float) -> None:
        n_fft, n_coarse = self.n_fft, self.n_fft // self._stride
        offsets = (np.arange(n_coarse) + n_coarse // 2) % n_coarse - n_coarse // 2
        bins = self._centre + offsets
        # A sampled wavelet's spectrum repeats, which matters if its band is as wide as the rate.
        distance = (
            bins / n_fft - cycles + np.array([[-1], [0], [1]] if self._stride == 1 else [[0]])
        )
        exponent = 2 * np.pi**2 * ((smoother * offsets / n_fft) ** 2 - (width * distance) ** 2)
        self._response = self._move(_decay(exponent).sum(axis=0)[:, None] * (height * n_coarse))
        bins %= n_fft
        self._bins = self._move(np.minimum(bins, n_fft - bins))
        self._mirrored = self._move(np.flatnonzero(bins > n_fft // 2))  # negative frequencies

    def _plan_segments(self, smoother: float, positions: range, needed: np.ndarray) -> None:
        start, step, stride = positions.start, positions.step, self._stride
        period = stride // math.gcd(stride, step)  # output samples until the weights repeat
        longest = min(_SEGMENT, 6 * stride // step) if smoother else 1
        size = period * max(longest // period, 1)
        segments = np.flatnonzero(np.bincount(needed // size))[:, None]
        reach = REACH[self._dtype] * smoother
        last = start + (size - 1) * step
        taps = np.arange(
            math.ceil((start - reach) / stride), math.floor((last + reach) / stride) + 1
        )
        weights = np.ones((1, 1))  # at the full rate, a segment is one sample
        if smoother:
            lags = (start + step * np.arange(size)[:, None] - stride * taps) / smoother
            weights = _decay(-0.5 * lags**2) * (stride / smoother / math.sqrt(2 * math.pi))
        self._weights = self._move(weights)
        self._taps = self._move(
            (segments * (size * step // stride) + taps) % (self.n_fft // stride)
        )
        samples = (segments * size + np.arange(size)).ravel()
        self.samples = samples[samples < len(positions)]

    def _plan_edges(
        self, cycles: float, width: float, height: float, n_times: int, positions: range
    ) -> None:
        at = positions.start + positions.step * self.samples
        ends = edges(at, cycles, width, n_times)
        self.means = ends.means
        carrier = np.exp(-2j * np.pi * self._centre / self.n_fft * at[ends.touched])
        response = self._move(ends.response * (height * carrier[:, None]))
        gain = self._move(ends.gain[:, None])
        head = len(at) if ends.touched.all() else int(ends.touched.argmin())
        tail = len(gain) - head
        spans = [(slice(0, head), slice(0, head)), (slice(len(at) - tail, None), slice(head, None))]
        self._edges = [(span, response[own], gain[own]) for span, own in spans if len(gain[own])]


def _divide(width: float, n_fft: int, reach: float) -> tuple[int, float]:
    """The low rate's stride, and the width of the Gaussian that restores the full rate.

    With the wavelet's width split into ``width cos(a)`` and ``width sin(a)``, images of the band
    stay within the tail if ``sin(2 a)`` is at least the share of the low rate that the band fills.
    The least such `a` needs the fewest taps.
    """
    band = reach / (np.pi * width)
    slack = 1 / n_fft  # the band is up to half a bin off centre
    stride = max(int(1 / (band + slack)), 1)
    while n_fft % stride:
        stride -= 1
    if stride == 1:
        return 1, 0.0
    share = 1.1 * band / (1 / stride - slack)  # with a margin that costs less than one tap
    return stride, width * math.sin(math.asin(min(share, 1)) / 2)


def _decay(exponent: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponent, -30))  # floored, since denormal numbers are slow
