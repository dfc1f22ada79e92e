"""Keep a band of frequencies."""

from .._parameters import count, positive
from ..trials import Layout
from ._kernel import Function, Kernel
from ._step import Step
from ._stream import Stream
from ._zero_phase import PASSES, apply_gain, butterworth_gain, cosine_freqs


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

    def _kernel(self, layout: Layout) -> Kernel:
        sfreq = layout.rate(self.sfreq)
        freqs = cosine_freqs(layout.shape[-1], sfreq)
        gain = butterworth_gain(freqs, sfreq, self.low, self.high, self.order)
        return Function(
            layout, lambda values: apply_gain(values, gain), rowwise=True, passes=PASSES
        )
