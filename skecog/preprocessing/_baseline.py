"""Express each series relative to its pre-stimulus baseline."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import Tags

from .._device import Array, namespace
from .._parameters import one_of
from ..trials import Interval, Layout
from ._step import Batch, Stage, Step, Stream
from ._windows import FLOOR, Spans, WindowMeans, geometric_means, mean_amplitudes, shifted

_MODES = ("trial", "mean-log", "pooled")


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

    The mean of decibels over a window is the decibels of the window's geometric mean. So where
    windows follow, the wavelets call `summarise` and then `from_summary` in its place.
    """

    baseline: Spans  # none if it is pooled
    geometric: bool  # whether the baseline's level is its geometric mean
    pooled: np.ndarray | None

    def __call__(self, batch: Batch) -> np.ndarray:
        _refuse_negative(batch.values)
        if self.pooled is not None:
            return self.from_summary(batch, batch.values)
        ((start, stop),) = self.baseline
        baseline = batch.values[..., start:stop]
        largest = baseline.max(axis=-1, keepdims=True)
        mean = geometric_means if self.geometric else mean_amplitudes
        level = mean(baseline / (largest + (largest == 0)), shifted(self.baseline, -start))
        return self._convert(batch, batch.values, level * largest)

    def summarise(self, coefficients: Array, windows: Spans) -> Array:
        """Each window's geometric mean and then, unless it is pooled, the baseline's level."""
        if self.geometric or self.pooled is not None:
            return geometric_means(coefficients, windows + self.baseline)
        means = geometric_means(coefficients, windows), mean_amplitudes(coefficients, self.baseline)
        return namespace(coefficients).concat(means, axis=-1)

    def from_summary(self, batch: Batch, summary: np.ndarray) -> np.ndarray:
        """The decibels of what `summarise` gave."""
        if self.pooled is None:
            return self._convert(batch, summary[..., :-1], summary[..., -1:])
        level = self.pooled[..., None] * summary.any(axis=-1, keepdims=True)
        return self._convert(batch, summary, level.astype(summary.dtype))

    def _convert(self, batch: Batch, amplitudes: np.ndarray, level: np.ndarray) -> np.ndarray:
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


class BaselineDB(Step):
    """Express amplitudes in decibels relative to a baseline: ``10 log10(A / mean(A_baseline))``.

    This is the thesis's dB of amplitude, which is half the usual dB of power. A flat channel gives
    0 dB and a warning.

    Parameters
    ----------
    baseline : (float or None, float or None), default=(-0.5, -0.201)
        Start and stop in seconds, both included.
    mode : {"trial", "mean-log", "pooled"}, default="trial"
        ``"trial"`` divides by each trial's own baseline, as the thesis does; pure noise then
        reads up to -0.7 dB at high frequencies. ``"mean-log"`` subtracts the baseline's mean dB,
        which has no such bias. ``"pooled"`` learns one baseline per channel and frequency in
        `fit`; it adds no baseline noise to single trials, and so suits decoding.
    sfreq, tmin : float, optional
        Sampling rate in hertz and first time in seconds of this step's input, for a plain array.

    Attributes
    ----------
    baseline_ : ndarray of shape (channel, freq) or None
        The pooled baseline amplitude.

    Examples
    --------
    >>> BaselineDB((0, 1), sfreq=1, tmin=0).fit_transform(np.array([[2.0, 2.0, 20.0]]))
    array([[ 0.,  0., 10.]])
    """

    def __init__(
        self,
        baseline: Interval = (-0.5, -0.201),
        *,
        mode: str = "trial",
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
        layout = stream.layout
        span = layout.time_axis(self.sfreq, self.tmin).samples(self.baseline, "baseline")
        self._spans, self._mode = ((span.start, span.stop),), self.mode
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

    def _stage(self, layout: Layout) -> Stage:
        own = () if self._mode == "pooled" else self._spans
        return Decibels(layout, own, self._mode == "mean-log", self.baseline_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class BaselineZScore(Step):
    """Standardise each trial and channel by the mean and standard deviation of its baseline.

    A channel with a flat baseline gives 0 and a warning.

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

    def __init__(
        self,
        baseline: Interval = (-0.5, -0.2),
        *,
        sfreq: float | None = None,
        tmin: float | None = None,
    ) -> None:
        self.baseline = baseline
        self.sfreq = sfreq
        self.tmin = tmin

    def _fit(self, stream: Stream) -> None:
        axis = stream.layout.time_axis(self.sfreq, self.tmin)
        self._span = axis.samples(self.baseline, "baseline")
        if self._span.stop - self._span.start < 2:
            raise ValueError(
                f"baseline={self.baseline!r} holds one of the n_features={axis.n} samples, and a "
                "standard deviation needs two. Widen it."
            )

    def _stage(self, layout: Layout) -> Stage:
        return _ZScores(layout, self._span)


def _refuse_negative(amplitudes: np.ndarray) -> None:
    if (amplitudes < 0).any():
        raise ValueError(
            "Negative values in data passed to BaselineDB, which takes amplitudes. Put "
            "MorletAmplitude before it, or use BaselineZScore for voltages."
        )
