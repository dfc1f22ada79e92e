"""Convolve with Morlet wavelets, at only the samples that are wanted.

A wavelet's output is narrow-band, and a Gaussian is the convolution of two narrower ones. So one
half of the wavelet is applied in the frequency domain, where a short inverse FFT of its band gives
the demodulated result at a low rate. The other half is a real Gaussian of about a dozen taps, which
restores the full rate as a matrix product. Together they are the convolution itself, to within
the Gaussian's tail at `_REACH` standard deviations.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, special

from .._device import Array, namespace, to_device, to_numpy
from ..trials import Layout, TimeAxis
from ._kernel import Block, Kernel, Mask
from ._means import centre
from ._scratch import scratch

_REACH = {np.dtype("float32"): 5.0, np.dtype("float64"): 6.0}  # tails of 4e-6 and 2e-8
_TILE_BYTES = 3 * 2**19  # of amplitudes at a time on the CPU
_SEGMENT = 40  # samples per matrix product: longer ones waste work, shorter ones time


@dataclass
class _Band:
    """One wavelet, prepared for one length of signal and one set of wanted samples."""

    n_fft: int
    bins: Array  # (low-rate sample,) of the real FFT
    mirrored: Array | None  # those among `bins` that stand for negative frequencies
    response: Array  # (low-rate sample, 1)
    taps: Array  # (segment, tap) low-rate samples
    weights: Array  # (sample in segment, tap)
    samples: np.ndarray  # of the output, which the segments cover
    edges: list[tuple[slice, Array]]  # gains for the samples near the epoch's ends

    def amplitude(self, spectrum: Array) -> Array:
        """From spectra (bin, series) to amplitudes (sample, series)."""
        xp = namespace(spectrum)
        band = spectrum[self.bins]
        if self.mirrored is not None:
            band[self.mirrored] = xp.conj(band[self.mirrored])
        band *= self.response
        coarse = xp.fft.ifft(band, axis=0, out=scratch("coarse", band.shape, band))
        # The weights are real, so real and imaginary parts are just further columns.
        nearby = coarse[self.taps].view(self.weights.dtype)
        shape = (len(nearby), len(self.weights), nearby.shape[-1])
        parts = xp.matmul(self.weights, nearby, out=scratch("parts", shape, nearby))
        fine = parts.reshape(-1, parts.shape[-1])[: len(self.samples)].view(coarse.dtype)
        amplitude = xp.abs(fine, out=scratch("amplitude", fine.shape, parts))
        for span, gain in self.edges:
            amplitude[span] *= gain
        return amplitude


@dataclass
class MorletKernel(Kernel):
    """Amplitudes at `freqs` (Hz) with the widths `sigmas` (s), at the input samples `positions`."""

    layout: Layout
    axis: TimeAxis
    freqs: np.ndarray
    sigmas: np.ndarray
    positions: range
    device: str | None

    def __post_init__(self) -> None:
        self._bands: dict[tuple, list[_Band]] = {}

    def tiles(self, block: Block, wanted: Mask) -> Iterator[Block]:
        values, n_times = block.values, self.axis.n
        key = (values.dtype, None if wanted is None else wanted.tobytes())
        if key not in self._bands:
            self._bands[key] = self._prepare(values.dtype, wanted)
        bands = self._bands[key]
        sizes = {band.n_fft for band in bands}
        length = max(len(self.positions) if wanted is None else wanted.sum(), max(sizes) // 4)
        n_series = _TILE_BYTES // (length * values.itemsize) * (1 if self.device is None else 64)
        for where in _partition(values.shape[:-1], max(n_series, 8)):
            part = values[where]
            spectra = self._spectra(part.reshape(-1, n_times), sizes)
            for i, band in enumerate(bands):
                amplitude = to_numpy(band.amplitude(spectra[band.n_fft]))
                yield replace(
                    block,
                    values=amplitude.T.reshape(*part.shape[:-1], 1, -1),
                    where=(*where, slice(i, i + 1)),
                    samples=band.samples,
                )

    def _spectra(self, series: np.ndarray, sizes: set[int]) -> dict[int, Array]:
        """Of shape (bin, series): the later FFTs and matrix products then run across series."""
        n_series, n_times = series.shape
        padded = scratch("padded", (n_series, max(sizes)), series)
        centre(series, out=padded[:, :n_times])
        padded[:, n_times:] = 0
        signal = to_device(padded, self.device).T
        xp, spectra = namespace(signal), {}
        like = xp.zeros_like(signal[:1, :1]) * 1j
        for i, size in enumerate(sizes):
            out = scratch(f"spectrum {i}", (size // 2 + 1, n_series), like)
            # With the default norm, NumPy would compute float32 in float64.
            spectra[size] = xp.fft.rfft(signal[:size], axis=0, norm="forward", out=out)
        return spectra

    def _prepare(self, dtype: np.dtype, wanted: Mask) -> list[_Band]:
        n_times, widths = self.axis.n, self.sigmas * self.axis.sfreq
        # Enough zeros that no wavelet wraps around; short wavelets share a shorter FFT.
        lengths = n_times + _REACH[dtype] * widths
        long = _fft_size(lengths.max())
        short = min(_fft_size(1.15 * n_times), long)
        needed = np.arange(len(self.positions)) if wanted is None else np.flatnonzero(wanted)
        return [
            self._band(freq, width, short if length <= short else long, needed, dtype)
            for freq, width, length in zip(self.freqs, widths, lengths, strict=True)
        ]

    def _band(
        self, freq: float, width: float, n_fft: int, needed: np.ndarray, dtype: np.dtype
    ) -> _Band:
        """`width` is the wavelet's standard deviation in samples."""
        reach, cycles = _REACH[dtype], freq / self.axis.sfreq
        # The band spans `reach` deviations on either side, and up to half a bin off centre.
        stride = max(int(1 / (reach / (np.pi * width) + 1 / n_fft)), 1)
        while n_fft % stride:
            stride -= 1
        n_coarse = n_fft // stride
        half = width / math.sqrt(2) if stride > 1 else 0.0

        offsets = (np.arange(n_coarse) + n_coarse // 2) % n_coarse - n_coarse // 2
        bins = round(cycles * n_fft) + offsets
        # A sampled wavelet's spectrum repeats, which matters if its band is as wide as the rate.
        distance = bins / n_fft - cycles + np.array([[-1], [0], [1]])
        exponent = (half * offsets / n_fft) ** 2 - (width * distance) ** 2
        height = math.sqrt(2 * math.sqrt(math.pi) * width / self.axis.sfreq)
        response = np.exp(2 * np.pi**2 * exponent).sum(axis=0) * height * n_coarse
        bins %= n_fft
        mirrored = np.flatnonzero(bins > n_fft // 2)

        start, step = self.positions.start, self.positions.step
        period = stride // math.gcd(stride, step)  # output samples until the weights repeat
        size = period * max(min(_SEGMENT // period, 8 * stride // (period * step)), 1)
        covered = np.zeros(needed[-1] // size + 1, bool)
        covered[needed // size] = True
        segments = np.flatnonzero(covered)[:, None]
        first = math.ceil((start - reach * half) / stride)
        taps = np.arange(first, math.floor((start + (size - 1) * step + reach * half) / stride) + 1)
        lags = start + step * np.arange(size)[:, None] - stride * taps
        weights = stride * _gaussian(lags, half) if half else lags == 0
        samples = (segments * size + np.arange(size)).ravel()
        samples = samples[samples < len(self.positions)]

        def move(values: np.ndarray) -> Array:
            return to_device(values.astype(dtype), self.device)

        gains = _edge_gains(start + step * samples, width, self.axis.n)
        return _Band(
            n_fft,
            to_device(np.minimum(bins, n_fft - bins), self.device),
            to_device(mirrored, self.device) if len(mirrored) else None,
            move(np.where(response > 1e-16 * height, response, 0)[:, None]),
            to_device((segments * (size * step // stride) + taps) % n_coarse, self.device),
            move(weights),
            samples,
            [(span, move(gain[:, None])) for span, gain in gains],
        )


def _gaussian(lags: np.ndarray, sigma: float) -> np.ndarray:
    # Floored, since denormal numbers are slow to multiply.
    return np.exp(np.maximum(-0.5 * (lags / sigma) ** 2, -40)) / (sigma * math.sqrt(2 * math.pi))


def _edge_gains(positions: np.ndarray, width: float, n: int) -> list[tuple[slice, np.ndarray]]:
    """One over the root of the wavelet's energy inside the epoch, where that is not 1.

    Without it, the zeros past the ends would lower the baseline and fake a response.
    """
    head, tail = positions.searchsorted((4 * width, n - 1 - 4 * width))
    gains = []
    for span in [slice(0, head), slice(tail, None)] if head < tail else [slice(None)]:
        if len(at := positions[span]):
            inside = special.erf((at + 0.5) / width) + special.erf((n - 0.5 - at) / width)
            gains.append((span, np.sqrt(2 / inside)))
    return gains


def _fft_size(length: float) -> int:
    """A fast size with many divisors, so that every wavelet finds a stride near its best."""
    return 60 * fft.next_fast_len(math.ceil(length / 60), real=True)


def _partition(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """Split leading axes into even, rectangular parts of about `size` entries."""
    inner = math.prod(shape[1:])
    if inner > 1.5 * size:
        for i in range(shape[0]):
            yield from ((slice(i, i + 1), *rest) for rest in _partition(shape[1:], size))
        return
    step = math.ceil(shape[0] / max(round(shape[0] * inner / size), 1))
    for start in range(0, shape[0], step):
        yield (slice(start, start + step), *(slice(0, n) for n in shape[1:]))
