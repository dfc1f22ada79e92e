"""Remove mains noise."""

import warnings

import numpy as np

from .._parameters import count, positive
from ..trials import Layout, TimeAxis
from ._kernel import Function, Kernel
from ._step import Step
from ._stream import Stream
from ._zero_phase import PASSES, apply_gain, butterworth_gain, cosine_freqs

_MAINS = (50.0, 60.0)
_SAMPLE_TRIALS = 64
_LONG = 100  # duration x width, beyond which a linear change says nothing of the ends
_FLANKS = np.array([2.5, 3, 3.5, 4, 4.5])  # in frequency bins: just outside a Hann window's peak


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
        stated = stream.layout.attrs.get("line_freq", 0)
        self.freq_: float | None
        self._design: tuple[np.ndarray, ...] | None = None
        if self.freq is not None:
            self.freq_ = positive("freq", self.freq, "hertz")
            if not width / 2 < self.freq_ < (sfreq - width) / 2:
                raise ValueError(
                    f"freq={self.freq!r} with width={width:g} does not lie between 0 and the "
                    f"Nyquist frequency, {sfreq / 2:g} Hz. Filter before resampling."
                )
            if self.freq_ in _MAINS and stated and self.freq_ not in np.ravel(stated):
                warnings.warn(
                    f"freq={self.freq!r}, but the recording's line_freq is {stated}, which stays "
                    "in the data. To remove it, leave freq out.",
                    stacklevel=4,
                )
            return
        if np.size(stated) > 1:
            raise ValueError(
                f"freq=None, but these subjects have different line frequencies, {stated}. "
                "Filter each before stack_subjects."
            )
        possible = [f for f in ([float(stated)] if stated else _MAINS) if f < (sfreq - width) / 2]
        self.freq_ = possible[0] if stated and possible else _find_peak(stream, sfreq, possible)
        if self.freq_ is None:
            warnings.warn(
                "NotchFilter found no mains peak at 50 or 60 Hz and filters nothing. To filter "
                "anyway, pass freq.",
                stacklevel=4,
            )

    def _kernel(self, layout: Layout) -> Kernel:
        if self.freq_ is None:
            return Function(layout, lambda values: values)
        axis = TimeAxis(layout.rate(self.sfreq), 0.0, layout.shape[-1])
        if self._design is None:  # kept, since a long signal is filtered a few channels a call
            self._design = self._make_design(self.freq_, axis)
        gain, waves, weights = self._design

        def remove(values: np.ndarray) -> np.ndarray:
            series = values.reshape(-1, axis.n)
            # From the first sample, so that a constant leaves no rounding noise.
            sizes = (series - series[:, :1]) @ weights.astype(series.dtype, copy=False)
            hum = sizes @ waves.astype(series.dtype, copy=False)
            return apply_gain(np.subtract(series, hum, out=hum), gain).reshape(values.shape)

        return Function(layout, remove, rowwise=True, passes=PASSES)

    def _make_design(self, freq: float, axis: TimeAxis) -> tuple[np.ndarray, ...]:
        lines = freq * np.arange(1, self.n_harmonics + 1)
        lines = lines[lines < (axis.sfreq - self.width) / 2]
        freqs = cosine_freqs(axis.n, axis.sfreq)
        gain = np.ones_like(freqs)
        for line in lines:
            band = (line - self.width / 2, line + self.width / 2)
            gain *= 1 - butterworth_gain(freqs, axis.sfreq, *band, self.order)
        return gain, *_sinusoids(axis, lines, self.width)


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

    rows = stream.spread(_SAMPLE_TRIALS)
    powers = stream.then(Function(Layout(("series", "line", "freq"), shape), power)).collect(rows)
    spectrum = np.nansum(powers, axis=0)
    sides = np.median(spectrum[..., 1:].reshape(*shape[:2], 2, -1), axis=3).max(axis=2)
    live = (sides > 0).all(axis=1)
    if not live.any():
        return None
    ratios = (spectrum[live, :, 0] / sides[live]).mean(axis=0)
    # Few trials give a noisy spectrum, in which chance peaks are higher.
    threshold = 1.5 + 8 / np.sqrt(len(rows) * n_pieces)
    return candidates[ratios.argmax()] if ratios.max() > threshold else None
