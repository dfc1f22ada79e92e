"""Express each series relative to its pre-stimulus baseline."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr
from sklearn.utils import Tags

from .._captions import interval_label
from .._device import Array
from .._parameters import one_of
from .._warnings import warn
from ..trials import Coords, Interval, Layout
from ._step import Batch, Stage, Step, Stream, check_gain, with_attrs
from ._windows import FLOOR, Spans, WindowMeans, geometric_means, mean_amplitudes

_MODES = {
    "mean-log": "each trial's mean dB",
    "trial": "each trial's mean amplitude",
    "pooled": "the mean amplitude of all trials",
}
_POOLED_GAIN = 1.5  # the most by which later trials may differ from a pooled baseline: 1.8 dB
_MOST_LEAKED = 0.05  # of a response's decibels
_SAFE_DISTANCE = 1.6  # wavelet standard deviations before the onset, where less than that leaks
_LOWEST_BAND = 4  # hertz


def decibels(amplitudes: np.ndarray, level: np.ndarray) -> np.ndarray:
    """``10 log10(amplitudes / level)``, or 0 where the level is 0."""
    flat = level == 0
    ratios = amplitudes * (1 / (level + flat))
    np.log(np.maximum(ratios, FLOOR, out=ratios), out=ratios)  # log10 takes three times as long
    ratios *= (~flat * (10 / np.log(10))).astype(ratios.dtype)
    return ratios


def centre(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each series less its mean, with that mean and the standard deviation (last axis kept).

    A series that varies by no more than the rounding of its offset is flat: it becomes exactly 0.
    """
    centred = values - values[..., :1]  # so that an offset costs no precision
    shift = centred.mean(axis=-1, keepdims=True)
    centred -= shift
    mean = values[..., :1] + shift
    spread = np.sqrt(np.vecdot(centred, centred) / values.shape[-1])[..., None]
    flat = (spread <= 2 * np.finfo(values.dtype).eps * np.abs(mean))[..., 0]
    centred[flat], spread[flat] = 0, 0
    return centred, mean, spread


@dataclass
class Decibels(Stage):
    """The stage of `BaselineDB`.

    The wavelets do not call it. They give `convert` the amplitudes that later steps read, or the
    geometric means of windows, whose decibels are the windows' mean decibels.
    """

    baseline: Spans  # none if it is pooled
    mean: Callable[[Array, Spans], Array]  # which gives the baseline's level
    pooled: np.ndarray | None

    def __call__(self, batch: Batch) -> np.ndarray:
        _refuse_negative(batch.values)
        if self.pooled is not None:
            return self.convert(batch, batch.values, None)
        baseline = batch.values[..., slice(*self.baseline[0])]
        largest = baseline.max(axis=-1, keepdims=True)
        level = self.mean(baseline / (largest + (largest == 0)), ((0, baseline.shape[-1]),))
        return self.convert(batch, batch.values, level * largest)

    def convert(self, batch: Batch, amplitudes: np.ndarray, level: np.ndarray | None) -> np.ndarray:
        """The decibels relative to the trials' own `level`, or else to the pooled one."""
        if level is None:
            live = amplitudes.any(axis=-1, keepdims=True)
            level = (np.asarray(self.pooled)[..., None] * live).astype(amplitudes.dtype)
        message = "BaselineDB: these channels are flat and give 0 dB: {}."
        batch.warn(message, level == 0, self.layout)
        return decibels(amplitudes, level)


@dataclass
class _ZScores(Stage):
    baseline: slice

    def __call__(self, batch: Batch) -> np.ndarray:
        _, mean, spread = centre(batch.values[..., self.baseline])
        message = "BaselineZScore: these channels have a flat baseline and give z = 0: {}."
        batch.warn(message, spread == 0, self.layout)
        scores = batch.values - mean
        scores *= 1 / np.where(spread == 0, np.inf, spread)
        return scores


class _BaselineStep(Step):
    """What the baseline steps share: the interval, and the wavelets that leak into it."""

    baseline: Interval
    sfreq: float | None
    tmin: float | None
    _default_baseline: Interval

    def _fit_baseline(self, layout: Layout) -> None:
        axis = layout.time_axis(self.sfreq, self.tmin)
        self._span = axis.samples(self.baseline, "baseline")
        self._times = axis.times[self._span]
        leaks = self._leaks(layout)
        if leaks is None or not leaks.any():
            return
        freqs, sds = layout.coords["freq"][1][leaks], layout.coords["wavelet_sd"][1][leaks]
        # No epoch of the usual length has a safe baseline for the slowest of the default wavelets.
        usual = tuple(self.baseline) == self._default_baseline and not leaks.all()
        if not (usual and freqs.max() < _LOWEST_BAND):
            warn(
                f"The wavelets of {freqs.min():.3g} to {freqs.max():.3g} Hz carry a response back "
                f"into baseline={self.baseline!r}, and it then reads too low. The coordinates "
                "baseline_leak and edge mark them. A baseline that ends by "
                f"{-_SAFE_DISTANCE * sds.max():.3f} s would be safe for all of them, and for each, "
                f"one that ends {_SAFE_DISTANCE} times its wavelet_sd before the onset."
            )

    def _leaks(self, layout: Layout) -> np.ndarray | None:
        """Whether each wavelet leaks; see the Notes of `BaselineDB`."""
        sds = layout.get("wavelet_sd")
        if sds is None or sds.ndim != 1:
            return None
        after_onset = ndtr(np.sqrt(2) * self._times / sds[:, None])  # the share of its energy
        return (np.log10(1 + 9 * after_onset).mean(axis=1) > _MOST_LEAKED) & (self._times[0] < 0)

    def _relative(self, layout: Layout, units: str) -> Layout:
        """The output's layout."""
        if (leaks := self._leaks(layout)) is not None:
            marks: Coords = {"baseline_leak": (("freq",), leaks)}
            if "edge" in layout.coords:
                marks["edge"] = (("freq", "time"), layout.coords["edge"][1] | leaks[:, None])
            layout = replace(layout, coords=layout.coords | marks)
        return with_attrs(layout, units=units)


class BaselineDB(_BaselineStep):
    """Express amplitudes in decibels relative to a baseline: ``10 log10(A / A_baseline)``.

    These are decibels of amplitude, as in the thesis, and half the usual decibels of power. A flat
    channel gives 0 dB and a warning.

    Parameters
    ----------
    baseline : (float or None, float or None), default=(-0.5, -0.201)
        Start and stop in seconds, both included.
    mode : {"mean-log", "trial", "pooled"}, default="mean-log"
        ``"mean-log"`` subtracts the mean dB of each trial's baseline, so that no response reads
        0 dB. ``"trial"`` divides by its mean amplitude, as the thesis does; no response then reads
        down to -0.7 dB. ``"pooled"`` learns one mean amplitude per channel and frequency in `fit`.
        It has that bias too, but adds no baseline noise to single trials, and so suits decoding.
        It refuses later trials whose baselines are 1.5 times larger or smaller.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds of this step's input, for a plain array.

    Attributes
    ----------
    baseline_ : ndarray of shape (channel, freq) or None
        The pooled baseline amplitude.

    Notes
    -----
    A wavelet centred in the baseline reaches past the onset, and so carries a response back into
    it. Suppose that the power rises tenfold at the onset, and that a share ``q(t)`` of the
    wavelet's energy lies after it. The response then loses ``mean(log10(1 + 9 q))`` of its
    decibels. Where that exceeds 5%, labelled output marks the frequency in the coordinates
    ``baseline_leak`` and ``edge``, and a warning tells where the baseline should end. With the
    default baseline, frequencies below 4 Hz are marked without the warning.

    Examples
    --------
    >>> BaselineDB((0, 1), sfreq=1, tmin=0).fit_transform(np.array([[2.0, 2.0, 20.0]]))
    array([[ 0.,  0., 10.]])
    """

    _default_baseline = (-0.5, -0.201)

    def __init__(
        self,
        baseline: Interval = _default_baseline,
        *,
        mode: str = "mean-log",
        sfreq: float | None = None,
        tmin: float | None = None,
    ) -> None:
        self.baseline = baseline
        self.mode = mode
        self.sfreq = sfreq
        self.tmin = tmin

    def _by_channel(self) -> bool:
        return self.baseline_ is not None

    def _fit(self, stream: Stream) -> None:
        one_of("mode", self.mode, _MODES)
        if not stream.stages:
            _refuse_negative(stream.trials.read(stream.spaced_rows(4)))
        self._fit_baseline(stream.layout)
        self._spans, self._mode = ((self._span.start, self._span.stop),), self.mode
        self.baseline_ = None
        if self.mode == "pooled":
            stream.refuse_stack('BaselineDB(mode="pooled")')
            means = self._trial_baselines(stream)
            live = means > 0  # neither absent nor flat
            total = means.sum(axis=0, where=live, dtype=float)
            self.baseline_ = np.asarray(total / np.maximum(live.sum(axis=0), 1))

    def _trial_baselines(self, stream: Stream, rows: np.ndarray | None = None) -> np.ndarray:
        layout = stream.layout.swap(stream.layout.dims[-1], {"window": 1})
        return stream.then(WindowMeans(layout, self._spans)).collect(rows)[..., 0]

    def _check_later(self, stream: Stream) -> None:
        if self.baseline_ is not None:
            means = self._trial_baselines(stream, stream.spaced_rows(8))
            gains = means / np.where(self.baseline_ > 0, self.baseline_, np.nan)
            # One baseline is too noisy to show a doubled gain, so each trial's median is judged.
            gains = np.ma.median(np.ma.masked_where(~(gains > 0), gains).reshape(len(gains), -1), 1)
            check_gain(
                gains.filled(np.nan), 1 / _POOLED_GAIN, _POOLED_GAIN, 'BaselineDB(mode="pooled")'
            )

    def _describe(self) -> str:
        interval = interval_label(*self._times[[0, -1]])
        return f"Decibels, 10 log10(A / A0), relative to {_MODES[self.mode]} over {interval}."

    def _stage(self, layout: Layout) -> Stage:
        own = () if self._mode == "pooled" else self._spans
        units = "dB of amplitude" if layout.attrs.get("units") == "amplitude" else "dB"
        mean = geometric_means if self._mode == "mean-log" else mean_amplitudes
        return Decibels(self._relative(layout, units), own, mean, self.baseline_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class BaselineZScore(_BaselineStep):
    """Standardise each trial and channel by the mean and standard deviation of its baseline.

    A channel with a flat baseline gives 0 and a warning. Wavelets that leak into the baseline are
    marked as in :class:`BaselineDB`.

    Parameters
    ----------
    baseline : (float or None, float or None), default=(-0.5, -0.2)
        Start and stop in seconds, both included.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds, for a plain array.

    Examples
    --------
    >>> BaselineZScore((0, 1), sfreq=1, tmin=0).fit_transform(np.array([[1.0, 3.0, 7.0]]))
    array([[-1.,  1.,  5.]])
    """

    _default_baseline = (-0.5, -0.2)

    def __init__(
        self,
        baseline: Interval = _default_baseline,
        *,
        sfreq: float | None = None,
        tmin: float | None = None,
    ) -> None:
        self.baseline = baseline
        self.sfreq = sfreq
        self.tmin = tmin

    def _fit(self, stream: Stream) -> None:
        self._fit_baseline(stream.layout)
        if len(self._times) < 2:
            raise ValueError(
                f"baseline={self.baseline!r} holds one of the n_features={stream.layout.shape[-1]} "
                "samples, and a standard deviation needs two. Widen it."
            )

    def _describe(self) -> str:
        return f"Z-scored on each trial's baseline, {interval_label(*self._times[[0, -1]])}."

    def _stage(self, layout: Layout) -> Stage:
        return _ZScores(self._relative(layout, "z-score"), self._span)


def _refuse_negative(amplitudes: np.ndarray) -> None:
    if (amplitudes < 0).any():
        raise ValueError(
            "Negative values in data passed to BaselineDB, which takes amplitudes. Put "
            "MorletAmplitude before it, or use BaselineZScore for voltages. Values that are "
            "relative to a baseline already need neither."
        )
