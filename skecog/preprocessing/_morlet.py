"""Time-frequency amplitudes from Morlet wavelets. `MorletAmplitude`'s Notes derive the method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from .._device import Array, copy_to, namespace, to_device
from .._parameters import positive_values, whole_number
from ..trials import Interval, Layout, TimeAxis
from ._bands import BandMeans
from ._baseline import Decibels, centre
from ._step import Batch, Stage, Step, Stream, with_attrs
from ._windows import Cut, Spans, WindowMeans, geometric_means, mean_amplitudes, shifted

_THESIS_FREQS = np.geomspace(1, 250, 30)
_LONGEST = 1000  # the most that a wavelet's standard deviation may be, in epochs
# In standard deviations of a wavelet: its bandwidth on either side, how far an end of the epoch
# distorts it, and where it is cut off, which leaves a tail of 4e-6 or 2e-8.
_BANDWIDTH, _EDGE, _CUTOFF = 2, 3, {np.dtype("float32"): 5.0, np.dtype("float64"): 6.0}
_LOCAL = 0.5  # the width of the local mean at an end, in periods
_LEAST_ENERGY = 0.01  # an epoch far shorter than the wavelet holds next to none
_SEGMENT = 40  # samples per matrix product: longer ones waste work, shorter ones time
_TILE_BYTES = 2**21  # of amplitudes at a time on the CPU
_DEVICE_TILES = 64  # a GPU needs far more work per call


class MorletAmplitude(Step):
    """The amplitude of the convolution with complex Morlet wavelets.

    ``A = |W * x|`` with ``W(t) = (s sqrt(pi))^(-1/2) exp(2 pi i f t) exp(-t^2 / 2 s^2)`` and
    ``s = n_cycles / (2 pi f)``. The convolution is an integral over seconds, so `A` does not
    depend on the sampling rate. Each series's mean is removed first. Where a wavelet reaches past
    the epoch, the series is continued at its local mean and `A` is scaled so that steady noise
    keeps its level. Output is ``(trial, channel, freq, time)``. Labelled output has `s`, by
    which each wavelet smears a response in time, as the coordinate ``wavelet_sd``.

    Parameters
    ----------
    freqs : array of float, optional
        Frequencies in hertz. Each wavelet's band, ``f (1 + 2 / n_cycles)``, must lie below the
        Nyquist frequency. By default those that do of the thesis's 30, log-spaced from 1 to 250.
    n_cycles : float or array of float, optional
        For all frequencies or for each. By default the thesis's: from 3 at 1 Hz to 14 at 250 Hz,
        log-spaced, and constant outside that range.
    crop : (float or None, float or None), optional
        Compute only this interval, in seconds. The whole epoch still feeds the wavelets.
    decim : int, default=1
        Compute only every so many samples.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds, for a plain array. `tmin` is needed only
        with `crop`; without it, `times_` count from the first sample.
    device : str, optional
        A torch device such as ``"cuda"``, or ``"auto"``. By default NumPy on the CPU.

    Attributes
    ----------
    freqs_, n_cycles_ : ndarray of shape (freq,)
        The wavelets.
    times_ : ndarray of shape (time,)
        The output's times.
    edge_mask_ : ndarray of bool, shape (freq, time)
        True within three standard deviations of an end of the epoch. Labelled output has it as
        the coordinate ``edge``.

    Notes
    -----
    The result is the convolution itself, to within 4e-6 in float32 and 2e-8 in float64, but it is
    computed at a low rate. The wavelet's spectrum is a Gaussian around `f` with a standard
    deviation of ``1 / (2 pi s)``, so only a narrow band of the signal's FFT matters. Moved to
    0 Hz, which leaves the amplitude as it is, that band gives every k-th sample of the result
    through an inverse FFT that is k times shorter.

    The samples between are restored exactly, because a Gaussian of width `s` is the convolution
    of two with the widths ``s cos(a)`` and ``s sin(a)``. The first is applied to the band. The
    second is applied in time, as a matrix product with about a dozen low-rate samples, and only
    where a later step reads the result. The same split underlies the non-uniform FFT [1]_. The
    angle `a` is the least for which the second Gaussian removes the band's aliases.

    Zeros past the ends would fake a response twice over. They lower the level of steady noise
    there, and so the baseline. And since brain signals drift, they add a step, which raises it at
    every frequency: by 0.6 dB on ECoG. So each end is continued at its local mean, and the result
    is divided by the root of the energy that white noise would give there.

    References
    ----------
    .. [1] L. Greengard and J.-Y. Lee, "Accelerating the nonuniform fast Fourier transform", SIAM
       Review 46(3), 2004.

    Examples
    --------
    >>> wave = np.sin(2 * np.pi * 20 * np.arange(500) / 500)[None, None]
    >>> amplitude = MorletAmplitude([10, 20, 40], 7, sfreq=500).fit_transform(wave)
    >>> amplitude.shape, amplitude[0, 0, :, 250].round(2)
    ((1, 1, 3, 500), array([0.  , 0.22, 0.  ]))
    """

    _memory_share = 0.5  # the next step's output has to fit beside this one

    def __init__(
        self,
        freqs: ArrayLike | None = None,
        n_cycles: ArrayLike | None = None,
        *,
        crop: Interval | None = None,
        decim: int = 1,
        sfreq: float | None = None,
        tmin: float | None = None,
        device: str | None = None,
    ) -> None:
        self.freqs = freqs
        self.n_cycles = n_cycles
        self.crop = crop
        self.decim = decim
        self.sfreq = sfreq
        self.tmin = tmin
        self.device = device

    def _fit(self, stream: Stream) -> None:
        layout = stream.layout
        if len(layout.dims) > 2:
            raise ValueError(
                f"MorletAmplitude takes (trial, channel, time), but X has {layout.describe()} "
                "after trial. Apply it once, to voltages."
            )
        untimed = self.tmin is None and self.crop is None and "time" not in layout.coords
        axis = layout.time_axis(self.sfreq, 0.0 if untimed else self.tmin)
        span = axis.samples((None, None) if self.crop is None else self.crop, "crop")
        kept = range(span.start, span.stop, whole_number("decim", self.decim))
        self.freqs_, self.n_cycles_ = self._choose_wavelets(axis.sfreq / 2)
        sds = self.n_cycles_ / (2 * np.pi * self.freqs_)
        if sds.max() * axis.sfreq > _LONGEST * axis.n:
            raise ValueError(
                f"freqs down to {self.freqs_.min():g} Hz cannot be measured in an epoch of "
                f"{axis.n / axis.sfreq:g} s (n_features={axis.n} samples). Give freqs in hertz."
            )
        positions = np.arange(kept.start, kept.stop, kept.step)
        self.times_ = axis.times[positions]
        self.edge_mask_ = _near_an_end(positions, sds[:, None] * axis.sfreq, axis.n)
        self._bank = Bank(axis, tuple(self.freqs_), tuple(sds), kept, self.device)

    def _choose_wavelets(self, nyquist: float) -> tuple[np.ndarray, np.ndarray]:
        freqs = _THESIS_FREQS if self.freqs is None else positive_values("freqs", self.freqs)
        if self.n_cycles is None:
            cycles = 3 * np.clip(freqs, 1, 250) ** (np.log(14 / 3) / np.log(250))
        else:
            cycles = positive_values("n_cycles", self.n_cycles)
        if len(cycles) not in (1, len(freqs)):
            raise ValueError(
                f"n_cycles has {len(cycles)} values for {len(freqs)} freqs. Give one, or one each."
            )
        cycles = np.broadcast_to(cycles, freqs.shape)
        fits = freqs * (1 + _BANDWIDTH / cycles) < nyquist
        if not (fits.any() if self.freqs is None else fits.all()):
            raise ValueError(
                f"freqs has {freqs[~fits][0]:g} Hz, whose band at {cycles[~fits][0]:.3g} cycles "
                f"reaches the Nyquist frequency, {nyquist:g} Hz. Leave it out, or raise n_cycles."
            )
        return freqs[fits], cycles[fits]

    def _describe(self) -> str:
        return (
            f"Amplitudes of {len(self.freqs_)} Morlet wavelets, from {self.freqs_[0]:.3g} Hz with "
            f"{self.n_cycles_[0]:.3g} cycles to {self.freqs_[-1]:.3g} Hz with "
            f"{self.n_cycles_[-1]:.3g}."
        )

    def _stage(self, layout: Layout) -> Stage:
        times = layout.get("time")
        spectral = layout.swap(
            layout.dims[-1],
            {"freq": len(self.freqs_), "time": len(self.times_)},
            freq=("freq", self.freqs_),
            wavelet_sd=("freq", self._bank.sds),
            time=("time", self.times_ if times is None else times[self._bank.positions]),
            edge=(("freq", "time"), self.edge_mask_),
        )
        spectral = with_attrs(spectral, units="amplitude")
        return _Wavelets(spectral, self._bank, ((0, len(self.times_)),), device=self._bank.device)


@dataclass(frozen=True)
class Bank:
    """Wavelets at `freqs` (Hz) with the standard deviations `sds` (s), read at `positions`."""

    axis: TimeAxis
    freqs: tuple[float, ...]
    sds: tuple[float, ...]
    positions: range
    device: str | None


@dataclass
class _Wavelets(Stage):
    """The amplitudes or their `decibels`, within one span or `averaged` over each of several."""

    bank: Bank
    spans: Spans
    averaged: bool = False
    decibels: Decibels | None = None

    def fuse(self, later: list[Stage]) -> list[Stage]:
        """Take over the crops, decibels and windows that follow."""
        first, decibels, layout, later = 0, None, self.layout, list(later)
        while later:
            if isinstance(stage := later[0], Cut):
                first += stage.span.start
            elif isinstance(stage, Decibels) and decibels is None:
                decibels = replace(stage, baseline=shifted(stage.baseline, first))
            else:
                break
            layout = later.pop(0).layout
        spans: Spans = ((0, layout.shape[-1]),)
        averaged = False
        # Means over bands commute with means over windows, and so can wait for them.
        bands = list(takewhile(lambda stage: isinstance(stage, BandMeans), later))
        if later[len(bands) :] and isinstance(windows := later[len(bands)], WindowMeans):
            spans, averaged = windows.spans, True
            layout = layout.swap("time", {"window": len(spans)})
            later[: len(bands) + 1] = [replace(stage, layout=windows.layout) for stage in bands]
        spans = shifted(spans, first)
        return [_Wavelets(layout, self.bank, spans, averaged, decibels, device=self.device), *later]

    def __call__(self, batch: Batch) -> np.ndarray:
        baseline = self.decibels.baseline if self.decibels else ()
        summary = morlet_amplitudes(batch.values, self.bank, self.spans + baseline, self._summarise)
        if self.decibels is None:
            return summary
        if not baseline:
            return self.decibels.convert(batch, summary, None)
        return self.decibels.convert(batch, summary[..., :-1], summary[..., -1:])

    def _summarise(self, coefficients: Array) -> Array:
        """A tile's amplitudes or their means, and then the baseline's level if it is needed."""
        decibels = self.decibels
        if not self.averaged:
            values = abs(coefficients[:, slice(*self.spans[0])])
        elif decibels is None:
            values = mean_amplitudes(coefficients, self.spans)
        elif decibels.mean is geometric_means:
            return geometric_means(coefficients, self.spans + decibels.baseline)
        else:
            values = geometric_means(coefficients, self.spans)
        if decibels is None or not decibels.baseline:
            return values
        level = decibels.mean(coefficients, decibels.baseline)
        return namespace(values).concat([values.T, level.T]).T


def morlet_amplitudes(
    values: np.ndarray, bank: Bank, needed: Spans, summarise: Callable[[Array], Array]
) -> np.ndarray:
    """The amplitudes of (..., time), each series summarised in n values: (..., freq, n).

    `summarise` gets one wavelet's complex coefficients for a tile of series, (series, time), while
    they are still in the processor's cache. Only the samples in the spans `needed` are valid there.
    Each series comes divided by its largest amplitude, by which the summary is then multiplied.
    """
    series = values.reshape(-1, values.shape[-1])
    wavelets = prepare_wavelets(bank, series.dtype, needed)
    length = max(sum(b - a for a, b in needed), max(wavelet.n_fft for wavelet in wavelets) // 4)
    size = _tile_size(len(series), min(length, bank.axis.n), series.itemsize, bank.device)
    out = np.empty(0)
    for start in range(0, len(series), size):
        tile = slice(start, start + size)
        for i, (coefficients, largest) in enumerate(_convolve(series[tile], wavelets, bank)):
            summary = summarise(coefficients)
            summary *= largest[:, None]
            if not out.size:
                out = np.empty((len(series), len(wavelets), summary.shape[1]), series.dtype)
            copy_to(out[tile, i], summary)
    return out.reshape(*values.shape[:-1], *out.shape[1:])


def _tile_size(n_series: int, length: int, itemsize: int, device: str | None) -> int:
    """How many series to convolve at a time."""
    room = _TILE_BYTES // (length * itemsize) * (_DEVICE_TILES if device else 1)
    # Series lie last, and with a power of two of them, such as 256 channels, each column falls on
    # a few sets of the cache. Transforms and transposes then take three times as long.
    fewest = 1 if n_series * itemsize % 1024 else 2
    size = math.ceil(n_series / max(round(n_series / max(room, 8)), fewest))
    return size + (8 - size) % 16 if size >= 32 else size  # an odd multiple of 8


def _convolve(
    series: np.ndarray, wavelets: list["_Wavelet"], bank: Bank
) -> Iterator[tuple[Array, Array]]:
    """Yield what each wavelet's `convolve` gives, in an array that the next one overwrites."""
    sizes = {wavelet.n_fft for wavelet in wavelets}
    padded = np.zeros((len(series), max(sizes)), series.dtype)  # faster than the FFT's own padding
    padded[:, : bank.axis.n] = centre(series)[0]
    # From here on series lie last, so that all products run across them.
    padded = to_device(padded, bank.device).T
    xp, signal = namespace(padded), padded[: bank.axis.n]
    dtype = xp.complex64 if series.dtype == np.float32 else xp.complex128

    def scratch(n_rows: int) -> Array:
        # Fresh arrays for each wavelet would come from the system page by page, which is slow.
        return xp.zeros((n_rows, len(series)), dtype=dtype, device=signal.device)

    spectra = {n: scratch(n // 2 + 1) for n in sizes}
    for n in sizes:  # with the default norm, NumPy would compute float32 in float64
        xp.fft.rfft(padded[:n], axis=0, norm="forward", out=spectra[n])
    coarse = scratch(max(wavelet.n_coarse for wavelet in wavelets) + 4)
    fine = scratch(max(wavelet.n_rows for wavelet in wavelets))
    for wavelet in wavelets:
        largest = wavelet.convolve(signal, spectra[wavelet.n_fft], coarse, fine)
        yield fine[: len(bank.positions)].T, largest


@lru_cache(maxsize=4)  # so that one trial at a time does not pay for it each time
def prepare_wavelets(bank: Bank, dtype: np.dtype, needed: Spans) -> list["_Wavelet"]:
    """The bank's wavelets, ready to compute the samples in the spans `needed`."""
    n_times, sds = bank.axis.n, np.array(bank.sds)
    # Enough zeros that no wavelet wraps around; short wavelets share a shorter FFT.
    lengths = n_times + _CUTOFF[dtype] * sds * bank.axis.sfreq
    long = _fft_size(lengths.max())
    short = min(_fft_size(1.15 * n_times), long)
    samples = np.concatenate([np.arange(*span) for span in needed])
    return [
        _Wavelet(bank, freq, sd, short if length <= short else long, samples, dtype)
        for freq, sd, length in zip(bank.freqs, sds, lengths, strict=True)
    ]


def _fft_size(length: float) -> int:
    """A fast size with many divisors, so that every wavelet finds a stride near its best."""
    return 60 * fft.next_fast_len(math.ceil(length / 60), real=True)


class _Wavelet:
    """One wavelet of `bank`, prepared to compute the output samples `needed`.

    Its output is cut into segments of equal length, each of which is one matrix product of
    weights with rows of the low-rate result. Within the constructor, times are in samples.
    """

    def __init__(
        self, bank: Bank, freq: float, sd: float, n_fft: int, needed: np.ndarray, dtype: np.dtype
    ) -> None:
        def move(values: np.ndarray) -> Array:
            return to_device(values.astype(dtype), bank.device)

        peak_gain = math.sqrt(2 * math.sqrt(math.pi) * sd)
        freq, sd, positions = freq / bank.axis.sfreq, sd * bank.axis.sfreq, bank.positions
        stride, second_sd = _split_gaussian(sd, n_fft, _CUTOFF[dtype])
        self.n_fft, self.n_coarse = n_fft, n_fft // stride
        bins, gain = _band_gain(freq, sd, second_sd, n_fft, stride)
        self._gain = move(gain[:, None] * (peak_gain * self.n_coarse))
        # A real FFT holds the negative frequencies as the conjugates of the positive ones.
        self._bins = to_device(np.minimum(bins, n_fft - bins), bank.device)
        self._negative = to_device(np.flatnonzero(bins > n_fft // 2), bank.device)

        weights, taps = _interpolation(positions, stride, second_sd, _CUTOFF[dtype])
        size = len(weights)
        segments = np.flatnonzero(np.bincount(needed // size))
        self.n_rows = size * math.ceil(len(positions) / size)
        rows = np.minimum(segments[:, None] * size + np.arange(size), len(positions) - 1)
        at = positions.start + positions.step * rows  # (segment, sample)
        taps = (segments[:, None] * (size * positions.step // stride) + taps) % self.n_coarse
        near = np.asarray(_near_an_end(at, sd, bank.axis.n).any(axis=1))
        local_means, tails, scale = _end_corrections(at[near], freq, sd, bank.axis.n)
        self._first_mean, self._last_mean = move(local_means), move(local_means[::-1])
        tails *= peak_gain * np.exp(-2j * np.pi * round(freq * n_fft) / n_fft * at[near, :, None])
        # Near an end, each segment has weights of its own, which also take in the four rows that
        # `convolve` puts after the low-rate result.
        shared = np.broadcast_to(weights, (len(tails), *weights.shape))
        own = np.concatenate([shared, tails.real, tails.imag], axis=2) * scale[..., None]
        taps = np.hstack([taps, np.broadcast_to(self.n_coarse + np.arange(4), (len(taps), 4))])

        self._runs = []  # of neighbouring segments: their output rows, taps and weights
        breaks = np.flatnonzero((np.diff(segments) > 1) | np.diff(near)) + 1
        for run in np.split(np.arange(len(segments)), breaks):
            used = own[near.cumsum()[run] - 1] if near[run[0]] else weights
            span = slice(segments[run[0]] * size, (segments[run[-1]] + 1) * size)
            index = to_device(taps[run, : used.shape[-1]], bank.device)
            self._runs.append((span, index, move(used)))

    def convolve(self, signal: Array, spectrum: Array, coarse: Array, out: Array) -> Array:
        """Fill `out` with the coefficients of `signal`, both (time, series); `coarse` is room.

        Each series is divided by its largest amplitude at the low rate, which is returned.
        """
        xp, n = namespace(signal), self.n_coarse
        band = spectrum[self._bins]
        band[self._negative] = xp.conj(band[self._negative])
        band *= self._gain
        xp.fft.ifft(band, axis=0, out=coarse[:n])
        coarse[n] = self._first_mean @ signal[: len(self._first_mean)]
        coarse[n + 1] = self._last_mean @ signal[-len(self._last_mean) :]
        coarse[n + 2 : n + 4] = 1j * coarse[n : n + 2]
        largest = xp.max(abs(coarse[:n]), axis=0)
        with np.errstate(invalid="ignore"):  # an absent channel is NaN
            coarse[: n + 4] *= 1 / (largest + (largest == 0)) + 0j
        for span, taps, weights in self._runs:
            # The weights are real, so real and imaginary parts are just further columns.
            columns = out[span].view(weights.dtype).reshape(len(taps), weights.shape[-2], -1)
            xp.matmul(weights, coarse[taps].view(weights.dtype), out=columns)
        return largest


def _split_gaussian(sd: float, n_fft: int, cutoff: float) -> tuple[int, float]:
    """The low rate's stride, and the width of the Gaussian that restores the full rate.

    With the wavelet's width split into ``sd cos(a)`` and ``sd sin(a)``, aliases of the band stay
    within the tail if ``sin(2 a)`` is at least the share of the low rate that the band fills.
    The least such `a` needs the fewest taps.
    """
    bandwidth = cutoff / (np.pi * sd)
    slack = 1 / n_fft  # the band is up to half a bin off centre
    stride = max(int(1 / (bandwidth + slack)), 1)
    while n_fft % stride:
        stride -= 1
    if stride == 1:
        return 1, 0.0
    share = 1.1 * bandwidth / (1 / stride - slack)  # with a margin that costs less than one tap
    return stride, sd * math.sin(math.asin(min(share, 1)) / 2)


def _band_gain(
    freq: float, sd: float, second_sd: float, n_fft: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """The FFT bins around `freq`, and the wavelet's gain there over the second Gaussian's."""
    n = n_fft // stride
    offsets = (np.arange(n) + n // 2) % n - n // 2
    bins = round(freq * n_fft) + offsets
    # A sampled wavelet's spectrum repeats, which matters if its band is as wide as the rate.
    distances = bins / n_fft - freq + np.array([[-1], [0], [1]] if stride == 1 else [[0]])
    exponents = 2 * np.pi**2 * ((second_sd * offsets / n_fft) ** 2 - (sd * distances) ** 2)
    return bins % n_fft, _floored_exp(exponents).sum(axis=0)


def _interpolation(
    positions: range, stride: int, sd: float, cutoff: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weights (sample, tap) that all segments share, and the first segment's low-rate rows."""
    start, step = positions.start, positions.step
    period = stride // math.gcd(stride, step)  # output samples until the weights repeat
    at = start + step * np.arange(period * max(min(_SEGMENT, 6 * stride // step) // period, 1))
    first, last = (at[0] - cutoff * sd) / stride, (at[-1] + cutoff * sd) / stride
    taps = np.arange(math.ceil(first), math.floor(last) + 1)
    lags = at[:, None] - stride * taps
    if stride == 1:  # every sample is there already
        return (lags == 0).astype(float), taps
    return _floored_exp(-0.5 * (lags / sd) ** 2) * (stride / sd / math.sqrt(2 * math.pi)), taps


def _floored_exp(exponents: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponents, -30))  # smaller values would make slow, denormal products


def _near_an_end(positions: np.ndarray, sd: np.ndarray | float, n_times: int) -> np.ndarray:
    """Whether a wavelet `sd` samples wide reaches an end from each of `positions`."""
    return np.minimum(positions, n_times - 1 - positions) + 0.5 < _EDGE * sd


def _end_corrections(
    positions: np.ndarray, freq: float, sd: float, n_times: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How to continue the ends, for a wavelet of unit peak gain. Times are in samples.

    Returns the weights of the local mean, from an end inwards; the wavelet's response (..., end)
    at `positions` to a continuation of 1; and the factors that keep white noise at its level.
    """
    lags = np.arange(math.ceil(5 * sd) + 2)
    wavelet = np.exp(lags * (2j * np.pi * freq - lags / (2 * sd**2))) / (
        sd * math.sqrt(2 * math.pi)
    )
    power = np.abs(wavelet) ** 2
    inwards = np.arange(min(math.ceil(4 * _LOCAL / freq), n_times))
    local = np.exp(-0.5 * (inwards * freq / _LOCAL) ** 2)
    local /= local.sum()

    # All by distance from the first sample; the last one's are their complex conjugates.
    distances = np.arange(min(math.ceil(_EDGE * sd), n_times - 1) + 1)
    tail, lost = (np.cumsum(values[:0:-1])[::-1][distances] for values in (wavelet, power))
    # Faded out, so that away from the ends the result is exactly the plain convolution.
    fade = np.clip(_EDGE - (distances + 0.5) / sd, 0, 1)
    tail, lost = tail * fade, lost * (fade > 0)
    # White noise gives the squared norm of the weights, which are the wavelet's within the epoch
    # plus its tail times the local mean's.
    before = wavelet[min(len(local) - 1, len(lags) - 2) : 0 : -1].conj()
    both_sides = np.concatenate([before, wavelet[distances]])
    size = fft.next_fast_len(len(both_sides) + len(local))
    overlap = fft.ifft(fft.fft(both_sides, size) * fft.fft(local, size))[len(before) + distances]
    change = 2 * (tail.conj() * overlap).real + np.abs(tail) ** 2 * (local @ local) - lost

    left, right = (np.minimum(d, distances[-1]) for d in (positions, n_times - 1 - positions))
    shared = local[n_times - len(local) :]  # the samples that are in the means of both ends
    cross = 2 * (tail[left] * tail[right]).real * (shared @ shared[::-1])
    energy = 1 + (change[left] + change[right] + cross) / (2 * power.sum() - power[0])
    tails = np.stack([tail[left], tail[right].conj()], axis=-1)
    return local, tails, np.maximum(energy, _LEAST_ENERGY) ** -0.5
