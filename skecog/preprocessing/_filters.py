"""Remove mains noise, or keep a band of frequencies.

Both are zero-phase Butterworth filters, applied as a gain on the cosine transform. The gain is
that of filtering forwards and backwards. The cosine transform mirrors the signal at its ends, so
nothing wraps from the end of an epoch into its baseline, and the cost does not depend on the order
or on the number of bands.
"""

import math
from functools import partial

import numpy as np
from scipy import fft
from scipy.special import ndtr

from .._parameters import positive, whole_number
from .._warnings import warn
from ..trials import Layout, TimeAxis
from ._step import Apply, Stage, Step, Stream

_MAINS = (50.0, 60.0)
_MAINS_ERROR = 0.002  # relative: 0.1 Hz at 50 Hz
_SAMPLE_TRIALS = 64
# In units of one over the stop band's width: a series that is longer than the first has sinusoids
# fitted only to its ends, which are as long as the second.
_LONG, _END = 40, 8
_MOST_SINUSOIDS = 20  # higher harmonics are too faint to ring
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
        sfreq = stream.layout.rate(self.sfreq)
        nyquist = sfreq / 2
        whole_number("order", self.order)
        low = 0 if self.low is None else positive("low", self.low, "hertz, or None")
        high = None if self.high is None else positive("high", self.high, "hertz, or None")
        if not (0 < low < nyquist if high is None else low < high < nyquist):
            raise ValueError(
                f"low={self.low!r} and high={self.high!r} must rise, and lie below the Nyquist "
                f"frequency, {nyquist:g} Hz. Pass None for one of them to leave that side open."
            )
        freqs = cosine_freqs(stream.layout.shape[-1], sfreq)
        self._gain = butterworth_gain(freqs, sfreq, self.low, self.high, self.order)

    def _describe(self) -> str:
        edges = {"High-pass": self.low, "low-pass": self.high}
        kept = " and ".join(f"{kind} at {edge:g} Hz" for kind, edge in edges.items() if edge)
        return f"{kept[0].upper()}{kept[1:]} (zero-phase Butterworth of order {self.order})."

    def _stage(self, layout: Layout) -> Stage:
        return Apply(layout, partial(apply_gain, gain=self._gain))


class NotchFilter(Step):
    """Remove mains noise and its harmonics with zero-phase Butterworth band stops.

    A narrow filter rings for longer than a short epoch lasts, which leaves noise at the ends. So
    the best-fitting sinusoid is subtracted from each series first.

    Parameters
    ----------
    freq : float, optional
        Mains frequency in hertz. By default the recording's ``line_freq``, or else whichever of
        50 and 60 Hz shows a narrow peak in 64 evenly spaced trials; or its third harmonic, where
        the amplifier has removed the mains itself. With no peak, nothing is filtered and a
        warning says so, since gamma lies there too.
    width : float, default=2
        Width of each stop band in hertz.
    order : int, default=3
        Order of the Butterworth filter, which acts forwards and backwards.
    n_harmonics : "auto" or int, default="auto"
        ``"auto"`` removes each multiple of `freq` that shows a narrow peak in `fit`, on average or
        strongly in one channel. A number removes that many, `freq` included, as far as they lie
        below the Nyquist frequency. The thesis used 1.
    sfreq : float, optional
        Sampling rate in hertz, for a plain array.

    Attributes
    ----------
    freq_ : float or None
        The mains frequency.
    freqs_ : ndarray
        The frequencies that are removed.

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
        n_harmonics: int | str = "auto",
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
        whole_number("order", self.order)
        auto = self.n_harmonics == "auto"
        n_lines = None if auto else whole_number("n_harmonics", self.n_harmonics)
        mains = self._known_mains(stream.layout, sfreq, width)
        if mains is None or auto:
            mains, lines = find_mains(stream, sfreq, mains, width)
        if mains is not None and not auto:
            lines = _multiples(mains, sfreq, width)[:n_lines]
        if not len(lines):
            warn(
                "NotchFilter found no mains peak at 50 or 60 Hz and filters nothing. To filter "
                "anyway, pass freq."
            )
        self.freq_, self.freqs_ = mains if len(lines) else None, lines
        self._notch = Notch(TimeAxis(sfreq, 0.0, stream.layout.shape[-1]), lines, width, self.order)

    def _known_mains(self, layout: Layout, sfreq: float, width: float) -> float | None:
        """The mains frequency, if the user or the recording states it."""
        stated = layout.attrs.get("line_freq", 0)
        if self.freq is None:
            if np.size(stated) > 1:
                raise ValueError(
                    f"freq=None, but these subjects have different line frequencies, {stated}. "
                    "Filter each before stack_subjects."
                )
            return float(stated) if stated else None
        freq = positive("freq", self.freq, "hertz")
        if not width / 2 < freq < (sfreq - width) / 2:
            raise ValueError(
                f"freq={self.freq!r} with width={width:g} does not lie between 0 and the "
                f"Nyquist frequency, {sfreq / 2:g} Hz. Filter before resampling."
            )
        if freq in _MAINS and stated and freq not in np.ravel(stated):
            warn(
                f"freq={self.freq!r}, but the recording's line_freq is {stated}, which stays "
                "in the data. To remove it, leave freq out."
            )
        return freq

    def _describe(self) -> str:
        if not len(self.freqs_):
            return "No mains noise was found, and none was removed."
        lines = ", ".join(f"{line:g}" for line in self.freqs_)
        return f"Notch filter at {lines} Hz, {self.width:g} Hz wide."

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
        long = axis.n / axis.sfreq * width > _LONG
        n = round(_END / width * axis.sfreq) if long else axis.n
        fitted = TimeAxis(axis.sfreq, 0.0, n)
        self.waves, self.weights = _sinusoids(fitted, lines[:_MOST_SINUSOIDS], width)
        if long:  # they fade inwards so slowly that they stay within the stop bands
            self.waves *= ndtr(np.linspace(4.5, -4.5, n))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not len(self.waves):
            return values
        series, n = values.reshape(-1, values.shape[-1]).copy(), len(self.weights)
        waves, weights = self.waves.astype(series.dtype), self.weights.astype(series.dtype)
        for end in [series] if n == series.shape[1] else [series[:, :n], series[:, : -n - 1 : -1]]:
            # From the first sample, so that a constant leaves no rounding noise.
            end -= (end - end[:, :1]) @ weights @ waves
        return apply_gain(series, self.gain).reshape(values.shape)


def _sinusoids(axis: TimeAxis, lines: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and sines (wave, time), and the weights (time, wave) that fit them to a series."""
    ramp, phase = np.linspace(-1, 1, axis.n), 2 * np.pi * lines[:, None] * axis.times
    # Mains drifts, so each sinusoid may change linearly, if that stays within the stop band.
    waves = np.vstack([np.cos(phase), np.sin(phase)])
    drifts = [waves * ramp] if axis.n / axis.sfreq * width > 1.8 else []
    # An offset and a slope are fitted too, and the ends count less, or slow waves would leak in.
    basis = np.vstack([waves, *drifts, np.ones(axis.n), ramp])
    tapered = basis * np.sin(np.minimum(1.001 - np.abs(ramp), 0.2) * 2.5 * np.pi) ** 2
    inverse = np.linalg.pinv(tapered @ basis.T, rcond=1e-10, hermitian=True)
    return basis[:-2], tapered.T @ inverse[:, :-2]


def find_mains(
    stream: Stream, sfreq: float, known: float | None, width: float
) -> tuple[float | None, np.ndarray]:
    """The mains frequency, and its multiples that show a peak. A `known` one counts as a peak."""
    multiples = {f: _multiples(f, sfreq, width) for f in ([known] if known else _MAINS)}
    lines = np.concatenate(list(multiples.values()))
    # A mains that is slightly off moves its high harmonics, so each is sought across its stop band.
    nearby = lines + np.outer([0, -1, 1], np.minimum(_MAINS_ERROR * lines, width / 3))
    heights = _peaks(stream, sfreq, nearby.ravel()).reshape(2, *nearby.shape).max(axis=1)
    average, highest = (dict(zip(lines, height, strict=True)) for height in heights)
    if known:
        average[known] = np.inf
    # Gamma lies at the mains frequency, so a peak there in a few channels is not worth a filter.
    for harmonic in (1, 3):
        height, mains = max((average.get(harmonic * f, 0), f) for f in multiples)
        if height > 1:
            return mains, np.array([f for f in multiples[mains] if max(average[f], highest[f]) > 1])
    return None, np.empty(0)


def _multiples(freq: float, sfreq: float, width: float) -> np.ndarray:
    """The multiples of `freq` whose stop bands lie below the Nyquist frequency."""
    return freq * np.arange(1, np.ceil((sfreq - width) / 2 / freq))


def _peaks(stream: Stream, sfreq: float, lines: np.ndarray) -> np.ndarray:
    """How far the power at each line stands out from both its sides: over 1 is a clear peak.

    The result is (2, line): on average over the channels, and in the channel where it is highest.
    """
    n_times = stream.layout.shape[-1]
    n_pieces = max(int(n_times / (2 * sfreq)), 1)  # two seconds tolerate a drifting mains
    length = n_times // n_pieces
    pieces = np.linspace(0, n_pieces - 1, min(n_pieces, 32)).astype(int)
    n_fft = fft.next_fast_len(2 * length, real=True)  # so that every line is close to a bin
    freqs = np.add.outer(lines / sfreq, np.r_[0, -_FLANKS, _FLANKS] / length)
    bins = np.round(freqs * n_fft).astype(int).clip(0, n_fft // 2)
    shape = (math.prod(stream.layout.shape[:-1]), *bins.shape)

    def power(values: np.ndarray) -> np.ndarray:
        cut = values[..., : n_pieces * length].reshape(-1, n_pieces, length)[:, pieces]
        tapered = (cut - cut[..., :1]) * np.hanning(length).astype(values.dtype)
        powers = (np.abs(fft.rfft(tapered, n_fft)[..., bins]).astype(float) ** 2).sum(axis=1)
        with np.errstate(invalid="ignore"):  # scaled, so that an artefact counts as one trial
            return (powers / powers.sum(axis=(1, 2), keepdims=True)).reshape(len(values), *shape)

    rows = stream.spaced_rows(_SAMPLE_TRIALS)
    spectrum = np.nansum(stream.measure(power, shape, rows), axis=0)  # (series, line, bin)
    sides = np.median(spectrum[..., 1:].reshape(*shape[:2], 2, len(_FLANKS)), axis=3).max(axis=2)
    live = (sides > 0).all(axis=1)
    if not live.any():
        return np.zeros((2, len(lines)))
    ratios = spectrum[live, :, 0] / sides[live]
    # Few trials give a noisy spectrum with higher chance peaks, and so does a single channel.
    threshold = 1.5 + 8 / np.sqrt(len(rows) * len(pieces))
    return np.array([ratios.mean(axis=0) / threshold, ratios.max(axis=0) / threshold**2])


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
