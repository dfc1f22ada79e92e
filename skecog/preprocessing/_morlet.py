"""Time-frequency amplitudes."""

import numpy as np
from numpy.typing import ArrayLike

from .._parameters import count
from ..trials import Interval, Layout
from ._edges import touches
from ._kernel import Kernel
from ._step import Step
from ._stream import Stream
from ._wavelets import Bank, MorletKernel

_THESIS_FREQS = np.geomspace(1, 250, 30)
_BAND = 2  # a wavelet's band, in standard deviations on either side of its frequency
_LONGEST = 1000  # the most that a wavelet's standard deviation may be, in epochs


class MorletAmplitude(Step):
    """The amplitude of the convolution with complex Morlet wavelets.

    ``A = |W * x|`` with ``W(t) = (s sqrt(pi))^(-1/2) exp(2 pi i f t) exp(-t^2 / 2 s^2)`` and
    ``s = n_cycles / (2 pi f)``. The convolution is an integral over seconds, so `A` does not
    depend on the sampling rate. Each series's mean is removed first. Where a wavelet reaches past
    the epoch, the series is continued at its local mean and `A` is scaled so that steady noise
    keeps its level. Output is ``(trial, channel, freq, time)``.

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

    Examples
    --------
    >>> wave = np.sin(2 * np.pi * 20 * np.arange(500) / 500)[None, None]
    >>> amplitude = MorletAmplitude([10, 20, 40], 7, sfreq=500).fit_transform(wave)
    >>> amplitude.shape, amplitude[0, 0, :, 250].round(2)
    ((1, 1, 3, 500), array([0.  , 0.22, 0.  ]))
    """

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
        kept = range(span.start, span.stop, count("decim", self.decim))
        self.freqs_, self.n_cycles_ = self._choose_wavelets(axis.sfreq / 2)
        sigmas = self.n_cycles_ / (2 * np.pi * self.freqs_)
        if sigmas.max() * axis.sfreq > _LONGEST * axis.n:
            raise ValueError(
                f"freqs down to {self.freqs_.min():g} Hz cannot be measured in an epoch of "
                f"{axis.n / axis.sfreq:g} s (n_features={axis.n} samples). Give freqs in hertz."
            )
        positions = np.arange(kept.start, kept.stop, kept.step)
        self.times_ = axis.times[positions]
        self.edge_mask_ = touches(positions, sigmas[:, None] * axis.sfreq, axis.n)
        self._bank = Bank(axis, tuple(self.freqs_), tuple(sigmas), kept, self.device)

    def _choose_wavelets(self, nyquist: float) -> tuple[np.ndarray, np.ndarray]:
        freqs = _THESIS_FREQS if self.freqs is None else _positives("freqs", self.freqs)
        if self.n_cycles is None:
            cycles = 3 * np.clip(freqs, 1, 250) ** (np.log(14 / 3) / np.log(250))
        else:
            cycles = _positives("n_cycles", self.n_cycles)
        if len(cycles) not in (1, len(freqs)):
            raise ValueError(
                f"n_cycles has {len(cycles)} values for {len(freqs)} freqs. Give one, or one each."
            )
        cycles = np.broadcast_to(cycles, freqs.shape)
        fits = freqs * (1 + _BAND / cycles) < nyquist
        if not (fits.any() if self.freqs is None else fits.all()):
            raise ValueError(
                f"freqs has {freqs[~fits][0]:g} Hz, whose band at {cycles[~fits][0]:.3g} cycles "
                f"reaches the Nyquist frequency, {nyquist:g} Hz. Leave it out, or raise n_cycles."
            )
        return freqs[fits], cycles[fits]

    def _kernel(self, layout: Layout) -> Kernel:
        times = layout.get("time")
        spectral = layout.swap(
            layout.dims[-1],
            {"freq": len(self.freqs_), "time": len(self.times_)},
            freq=("freq", self.freqs_),
            time=("time", self.times_ if times is None else times[self._bank.positions]),
            edge=(("freq", "time"), self.edge_mask_),
        )
        return MorletKernel(spectral, self._bank)


def _positives(name: str, given: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(np.asarray(given, float))
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name}={given!r} must be one or more positive numbers.")
    return values
