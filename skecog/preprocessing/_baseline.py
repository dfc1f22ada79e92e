"""Express each series relative to its pre-stimulus baseline."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from .._device import Array, beside, namespace, to_numpy
from .._parameters import one_of
from ..trials import Interval, Layout, read_trials
from ._kernel import Block, Kernel, Mask
from ._means import SpanMeans, centre
from ._scratch import scratch
from ._step import Step
from ._stream import Stream

_MODES = ("trial", "mean-log", "pooled")
_FLOOR = 1e-10  # of the baseline: stands for an amplitude of exactly 0, whose dB is infinite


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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the baseline and the amplitudes, and learn the pooled baseline if asked to.

        Parameters
        ----------
        X : array or DataArray
            Amplitudes, as from `MorletAmplitude`.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        _has_zeros(np.asarray(read_trials(X).values))
        return super().fit(X)

    def _by_channel(self) -> bool:
        return self.mode == "pooled"

    def _fit(self, stream: Stream) -> None:
        one_of("mode", self.mode, _MODES)
        layout = stream.layout
        self._span = layout.time_axis(self.sfreq, self.tmin).samples(self.baseline, "baseline")
        self.baseline_ = None
        if self.mode == "pooled":
            stream.refuse_stack('BaselineDB(mode="pooled")')
            each = layout.swap(layout.dims[-1], {"window": 1})
            means = stream.then(SpanMeans(each, [self._span], layout.shape[-1])).collect()[..., 0]
            live = means > 0  # neither absent nor flat
            total = means.sum(axis=0, where=live, dtype=float)
            self.baseline_ = np.asarray(total / np.maximum(live.sum(axis=0), 1))

    def _kernel(self, layout: Layout) -> Kernel:
        return _Decibels(layout, self._span, self.mode == "mean-log", self.baseline_)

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

    def _kernel(self, layout: Layout) -> Kernel:
        return _ZScores(layout, self._span)


@dataclass
class _Baselined(Kernel):
    layout: Layout
    span: slice
    rowwise = True
    passes = 4

    def reads(self, wanted: Mask) -> Mask:
        if wanted is None:
            return None
        needed = wanted.copy()
        needed[self.span] = True
        return needed

    def split(self, block: Block, wanted: Mask) -> tuple[np.ndarray, Block]:
        """The baseline's values, and the part of `block` that later steps read."""
        baseline = block.values[..., block.locate(self.span)]
        if wanted is None:
            return baseline, block
        return baseline, block.cut(slice(wanted.argmax(), len(wanted) - wanted[::-1].argmax()))


class _ZScores(_Baselined):
    def apply(self, block: Block, wanted: Mask) -> Block:
        baseline, block = self.split(block, wanted)
        _, mean, spread = centre(baseline)
        if (flat := spread == 0).any():
            message = "BaselineZScore: these channels have a flat baseline and give z = 0: {}."
            block.note(message, flat[..., 0], self.layout)
            spread[flat] = np.inf
        scores = np.subtract(block.values, mean, out=block.out)
        scores *= 1 / spread
        return block._replace(values=scores)


@dataclass
class _Decibels(_Baselined):
    mean_log: bool
    pooled: np.ndarray | None
    portable = True

    def reads(self, wanted: Mask) -> Mask:
        return super().reads(wanted) if self.pooled is None else wanted

    def apply(self, block: Block, wanted: Mask) -> Block:
        has_zeros = _has_zeros(block.values)
        baseline, block = self.split(block, wanted)
        if self.pooled is None:
            level = baseline.sum(-1)[..., None] / baseline.shape[-1]
        else:
            level = beside(
                self.pooled.take(block.numbers() % self.pooled.size)[..., None], baseline
            )
        flat = level == 0
        scale = 1 / (level + flat)
        if self.mean_log:
            scale = scale / 10 ** _bels(baseline, scale, has_zeros).mean(-1)[..., None]
        decibels = _bels(block.values, scale, has_zeros, _room(block))
        decibels *= 10
        if has_zeros and self.pooled is not None:
            flat = flat | (block.values == 0).all(-1)[..., None]
        if flat.any():
            message = "BaselineDB: these channels are flat and give 0 dB: {}."
            block.note(message, to_numpy(flat)[..., 0], self.layout)
            decibels *= ~flat  # an absent channel stays NaN
        return block._replace(values=decibels)


def _has_zeros(amplitudes: Array) -> bool:
    """Whether an amplitude is 0. A negative one is refused."""
    if amplitudes.min() > 0:  # not if any is NaN
        return False
    if (amplitudes < 0).any():
        raise ValueError(
            "Negative values in data passed to BaselineDB, which takes amplitudes. Put "
            "MorletAmplitude before it, or use BaselineZScore for voltages."
        )
    return bool((amplitudes == 0).any())


def _room(block: Block) -> np.ndarray | None:
    """Where to put a result that has the shape of `block`."""
    values = block.values
    if block.out is not None or not isinstance(values, np.ndarray):
        return block.out
    # In a wavelet's tile, time varies slowest.
    transposed = values.strides[-1] > values.itemsize
    return scratch("decibels", values.T.shape, values).T if transposed else None


def _bels(amplitudes: Array, scale: Array, has_zeros: bool, out: np.ndarray | None = None) -> Array:
    xp = namespace(amplitudes)
    ratio = xp.multiply(amplitudes, scale, out=out)
    if has_zeros:
        ratio[ratio == 0] = _FLOOR
    return xp.log10(ratio, out=ratio)
