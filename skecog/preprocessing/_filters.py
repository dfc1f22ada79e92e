"""Remove mains noise, or keep a band of frequencies.

Both are zero-phase Butterworth filters, applied as a gain on the cosine transform. The gain is
that of filtering forwards and backwards. The cosine transform mirrors the signal at its ends, so
nothing wraps from the end of an epoch into its baseline, and the cost does not depend on the order
or on the number of bands.
"""

import warnings
from functools import partial

import numpy as np
from scipy import fft

from .._parameters import count, positive
from ..trials import Layout, TimeAxis
from ._step import Apply, Stage, Step, Stream

_MAINS = (50.0, 60.0)
_SAMPLE_TRIALS = 64
_LONG = 100  # duration x width, beyond which a linear change says nothing of the ends
_FLANKS = np.array([2.5, 3, 3.5, 4, 4.5])  # in frequency bins: just outside a Hann window's peak


class BandpassFilter(Step):
    """Keep a band of frequencies with a zero-phase Butterworth filter.

    The gain is that of filtering forwards and backwards, so it is one half (-6 dB) at `low` and
    `high`. Each series is mirrored at its ends. An epoch should hold a few cycles of `low`; for
    lower edges, filter before cutting, with ``skecog.io.read_recording(..., steps=...)``.

    Parameters
    ----------
    low, high : float or None
        The band's edges in hertz. ``None`` leaves that side open, for a low or a high pass.
    order : int, default=4
        Order of the Butterworth filter.
    sfreq : float, optional
        Sampling rate in hertz, for a plain array.

    Examples
    --------
    >>> import numpy as np
    >>> t = np.arange(1000) / 500
    >>> slow, fast = np.sin(2 * np.pi * 10 * t), np.sin(2 * np.pi * 100 * t)
    >>> kept = BandpassFilter(None, 40, sfreq=500).fit_transform((slow + fast)[None])
    >>> bool(np.abs(kept - slow)[0, 100:-100].max() < 0.01)
    True
    """

    before_cutting = "time"

    def __init__(
        self, low: float | None, high: float | None, *, order: int = 4, sfreq: float | None = None
    ) -> None:
        self.low = low
        self.high = high
        self.order = order
        self.sfreq = sfreq

    def _fit(self, stream: Stream) -> None:
        nyquist = stream.layout.rate(self.sfreq) / 2
        count("order", self.order)
        low = 0 if self.low is None else positive("low", self.low, "hertz, or None")
        high = None if self.high is None else positive("high", self.high, "hertz, or None")
        if not (0 < low < nyquist if high is None else low < high < nyquist):
            raise ValueError(
                f"low={self.low!r} and high={self.high!r} must rise, and lie below the Nyquist "
                f"frequency, {nyquist:g} Hz. Pass None for one of them to leave that side open."
            )
        sfreq, freqs = 2 * nyquist, cosine_freqs(stream.layout.shape[-1], 2 * nyquist)
        self._gain = butterworth_gain(freqs, sfreq, self.low, self.high, self.order)

    def _stage(self, layout: Layout) -> Stage:
        return Apply(layout, partial(apply_gain, gain=self._gain))


class NotchFilter(Step):
    """Remove mains noise with a zero-phase Butterworth band stop.

    A narrow filter rings for longer than a short epoch lasts, which leaves noise at the ends. So
    the best-fitting sinusoid is subtracted from each series first.

    Parameters
    ----------
    freq : float, optional
        Mains frequency in hertz. By default the recording's ``line_freq``, or else whichever of
        50 and 60 Hz shows a narrow peak in 64 evenly spaced trials. With no peak, nothing is
        filtered and a warning says so, since gamma lies there too.
    width : float, default=2
        Width of each stop band in hertz.
    order : int, default=3
        Order of the Butterworth filter, which acts forwards and backwards.
    n_harmonics : int, default=1
        How many multiples of `freq` to remove, itself included. Those too near the Nyquist
        frequency are skipped.
    sfreq : float, optional
        Sampling rate in hertz, for a plain array.

    Attributes
    ----------
    freq_ : float or None
        The frequency that is removed.

    Examples
    --------
    >>> hum = np.sin(2 * np.pi * 50 * np.arange(500) / 500)[None, None]
    >>> bool(np.abs(NotchFilter(50, sfreq=500).fit_transform(hum)).max() < 1e-9)
    True
    """

    before_cutting = "time"

    def __init__(
        self,
        freq: float | None = None,
        *,
        width: float = 2.0,
        order: int = 3,
        n_harmonics: int = 1,
        sfreq: float | None = None,
    ) -> None:
        self.freq = freq
        self.width = width
        self.order = order
        self.n_harmonics = n_harmonics
        self.sfreq = sfreq

    def _fit(self, stream: Stream) -> None:
        sfreq = stream.layout.rate(self.sfreq)
        width = positive("width", self.width, "hertz")
        count("order", self.order)
        count("n_harmonics", self.n_harmonics)
        self.freq_ = self._choose_mains(stream, sfreq, width)
        lines = np.arange(1, self.n_harmonics + 1) * (self.freq_ or np.inf)
        axis = TimeAxis(sfreq, 0.0, stream.layout.shape[-1])
        self._notch = Notch(axis, lines[lines < (sfreq - width) / 2], width, self.order)

    def _choose_mains(self, stream: Stream, sfreq: float, width: float) -> float | None:
        stated = stream.layout.attrs.get("line_freq", 0)
        if self.freq is not None:
            mains = positive("freq", self.freq, "hertz")
            if not width / 2 < mains < (sfreq - width) / 2:
                raise ValueError(
                    f"freq={self.freq!r} with width={width:g} does not lie between 0 and the "
                    f"Nyquist frequency, {sfreq / 2:g} Hz. Filter before resampling."
                )
            if mains in _MAINS and stated and mains not in np.ravel(stated):
                warnings.warn(
                    f"freq={self.freq!r}, but the recording's line_freq is {stated}, which stays "
                    "in the data. To remove it, leave freq out.",
                    stacklevel=4,
                )
            return mains
        if np.size(stated) > 1:
            raise ValueError(
                f"freq=None, but these subjects have different line frequencies, {stated}. "
                "Filter each before stack_subjects."
            )
        possible = [f for f in ([float(stated)] if stated else _MAINS) if f < (sfreq - width) / 2]
        found = possible[0] if stated and possible else _find_peak(stream, sfreq, possible)
        if found is None:
            warnings.warn(
                "NotchFilter found no mains peak at 50 or 60 Hz and filters nothing. To filter "
                "anyway, pass freq.",
                stacklevel=4,
            )
        return found

    def _stage(self, layout: Layout) -> Stage:
        return Apply(layout, self._notch)


class Notch:
    """The function of (..., time) that removes the frequencies `lines`, in hertz."""

    def __init__(self, axis: TimeAxis, lines: np.ndarray, width: float, order: int) -> None:
        freqs = cosine_freqs(axis.n, axis.sfreq)
        self.gain = np.ones_like(freqs)
        for line in lines:
            band = (line - width / 2, line + width / 2)
            self.gain *= 1 - butterworth_gain(freqs, axis.sfreq, *band, order)
        self.waves, self.weights = _sinusoids(axis, lines, width)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not len(self.waves):
            return values
        series = values.reshape(-1, values.shape[-1])
        # From the first sample, so that a constant leaves no rounding noise.
        sizes = (series - series[:, :1]) @ self.weights.astype(series.dtype)
        hum = sizes @ self.waves.astype(series.dtype)
        return apply_gain(np.subtract(series, hum, out=hum), self.gain).reshape(values.shape)


def _sinusoids(axis: TimeAxis, lines: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and sines (wave, time), and the weights (time, wave) that fit them to a series."""
    ramp, phase = np.linspace(-1, 1, axis.n), 2 * np.pi * lines[:, None] * axis.times
    # Mains drifts, so each sinusoid may change linearly, if that stays within the stop band.
    waves = np.vstack([np.cos(phase), np.sin(phase)])
    drifts = [waves * ramp] if 1.8 < axis.n / axis.sfreq * width < _LONG else []
    # An offset and a slope are fitted too, and the ends count less, or slow waves would leak in.
    basis = np.vstack([waves, *drifts, np.ones(axis.n), ramp])
    tapered = basis * np.sin(np.minimum(1.001 - np.abs(ramp), 0.2) * 2.5 * np.pi) ** 2
    inverse = np.linalg.pinv(tapered @ basis.T, rcond=1e-10, hermitian=True)
    return basis[:-2], tapered.T @ inverse[:, :-2]


def _find_peak(stream: Stream, sfreq: float, candidates: list[float]) -> float | None:
    """The candidate whose power stands out most from both its sides, if any clearly does."""
    if not candidates:
        return None
    n_times = stream.layout.shape[-1]
    n_pieces = max(int(n_times / (2 * sfreq)), 1)  # two seconds tolerate a drifting mains
    length = n_times // n_pieces
    n_pieces = min(n_pieces, _SAMPLE_TRIALS)
    freqs = np.add.outer(candidates, np.r_[0, -_FLANKS, _FLANKS] * sfreq / length)
    phase = 2 * np.pi * np.outer(np.arange(length) / sfreq, freqs)
    probes = np.hanning(length)[:, None] * np.hstack([np.cos(phase), np.sin(phase)])
    shape = (int(np.prod(stream.layout.shape[:-1])), *freqs.shape)

    def power(values: np.ndarray) -> np.ndarray:
        pieces = values[..., : n_pieces * length].reshape(-1, length)
        parts = (pieces - pieces[:, :1]) @ probes.astype(values.dtype)
        squares = parts.reshape(len(values), -1, n_pieces, 2, freqs.size).astype(float) ** 2
        total = squares.sum(axis=(2, 3))
        with np.errstate(invalid="ignore"):  # scaled, so that no unit overflows float32
            return (total / total.sum(axis=2, keepdims=True)).reshape(-1, *shape)

    rows = stream.spaced_rows(_SAMPLE_TRIALS)
    powers = stream.measure(power, shape, rows)
    spectrum = np.nansum(powers, axis=0)
    sides = np.median(spectrum[..., 1:].reshape(*shape[:2], 2, -1), axis=3).max(axis=2)
    live = (sides > 0).all(axis=1)
    if not live.any():
        return None
    ratios = (spectrum[live, :, 0] / sides[live]).mean(axis=0)
    # Few trials give a noisy spectrum, in which chance peaks are higher.
    threshold = 1.5 + 8 / np.sqrt(len(rows) * n_pieces)
    return candidates[ratios.argmax()] if ratios.max() > threshold else None


def cosine_freqs(n_times: int, sfreq: float) -> np.ndarray:
    """The frequencies in hertz at which `apply_gain` needs a gain for `n_times` samples."""
    size = fft.next_fast_len(n_times, real=True)
    return np.arange(size) * (sfreq / (2 * size))


def butterworth_gain(
    freqs: np.ndarray, sfreq: float, low: float | None, high: float | None, order: int
) -> np.ndarray:
    """The squared magnitude of a digital Butterworth pass band; a stop band's is one minus this.

    With `low` or `high` as ``None``, it is a low pass or a high pass.
    """
    warped = np.tan(np.pi * freqs / sfreq)
    lower, upper = (np.tan(np.pi * (edge or 0) / sfreq) for edge in (low, high))
    with np.errstate(divide="ignore", over="ignore"):
        if not low:
            distance = warped / upper
        elif high is None:
            distance = lower / warped
        else:
            distance = (warped**2 - lower * upper) / (warped * (upper - lower))
        return 1 / (1 + (distance * distance) ** order)


def apply_gain(values: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Filter the last axis by `gain`, given at `cosine_freqs`. A constant stays exactly so."""
    n_times, offset = values.shape[-1], values[..., :1]
    padded = np.empty((*values.shape[:-1], len(gain)), values.dtype)
    np.subtract(values, offset, out=padded[..., :n_times])
    padded[..., n_times:] = padded[..., 2 * n_times - len(gain) : n_times][..., ::-1]
    spectrum = fft.dct(padded, overwrite_x=True)
    spectrum *= gain.astype(values.dtype, copy=False)
    filtered = fft.idct(spectrum, overwrite_x=True)[..., :n_times]
    filtered += offset * float(gain[0])
    return filtered
