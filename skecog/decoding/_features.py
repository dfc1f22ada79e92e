"""Describe each channel by its waveform and its band power, scaled robustly per electrode."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft

from ._covariance import MAX_CHANNELS, inverse_root, shrink
from ._roster import Batch, Source

# "damped" is the waveform divided by its variance, so that trials with artefacts count less.
# "local power" is the power after decorrelating the channels, which removes what they share.
VIEWS = ("waveform", "damped", "power", "local power")

_MAX_BINS, _MAX_FEATURES = 64, 320
_WINDOWS = 7  # each a quarter of the trial, overlapping by half
_LIMIT = 4  # robust standard deviations
_SAMPLE_VALUES, _SAMPLE_TRIALS = 2**22, 32

# Returns the statistic called `name`, of shape (channel, ...): either `measure(values)`, or the
# value stored in fitting. One description of the steps thus serves both.
Statistic = Callable[[str, Callable[[np.ndarray], np.ndarray], np.ndarray], np.ndarray]


def views_for(shape: tuple[int, int]) -> tuple[str, ...]:
    """The views that make sense for channels of ``(features, time)``."""
    if shape[0] == 1 and shape[1] >= 32:
        return VIEWS
    return VIEWS[:2] if math.prod(shape) >= 8 else VIEWS[:1]


@dataclass
class Scaling:
    """Statistics of every electrode, and how each subject's electrodes covary.

    Row 0 of each of `tables` serves unseen electrodes. `whiteners` has, for each subject and
    view, the inverse square root of the channels' covariance.
    """

    tables: dict[str, np.ndarray]
    whiteners: list[dict[str, np.ndarray]]

    @classmethod
    def shared(cls, source: Source, views: tuple[str, ...]) -> "Scaling":
        """Measure all channels as if they were one electrode."""
        batch = source.read(_sample(source, np.arange(len(source))))
        values = batch.values[batch.present if batch.present.any() else ~batch.present][:, None]
        return cls(_measure(values, np.ones((len(values), 1), bool), views)[0], [])

    def extend(self, source: Source, views: tuple[str, ...]) -> "Scaling":
        """Add the electrodes of the roster's subjects that have not been measured yet."""
        tables, whiteners = [self.tables], list(self.whiteners)
        for subject in range(len(whiteners), len(source.roster.subjects)):
            batch = source.read(_sample(source, np.flatnonzero(source.subjects == subject)))
            own = _measure(*batch.arrange(source.roster.numbers(subject))[:2], views)
            tables.append(own[0])
            whiteners.append(own[1])
        joined = {name: np.concatenate([table[name] for table in tables]) for name in self.tables}
        return Scaling(joined, whiteners)

    def signals(self, batch: Batch) -> np.ndarray:
        """The values in robust standard deviations."""
        return _standardise(batch.values, batch.present, self._stored(batch))

    def features(self, view: str, batch: Batch, subject: int | None = None) -> np.ndarray:
        """``(trial, channel, freq, time)`` features.

        With `subject`, whose electrodes the batch has in order, absent channels are filled in
        from the others.
        """
        whiteners = {} if subject is None else self.whiteners[subject]
        features = _view(view, self.signals(batch), batch.present, self._stored(batch), whiteners)
        return _impute(features, batch.present, whiteners.get(view))

    def relative_sizes(self, batch: Batch) -> np.ndarray:
        """Each trial's magnitude over that of the training trials. Empty trials are left out."""
        offset, gain = (self.tables[name][batch.electrode][..., 0] for name in ("offset", "gain"))
        found = (np.abs(batch.values).mean(axis=3) * gain).sum(axis=(1, 2))
        expected = ((np.abs(offset) * gain + 1) * batch.present[..., None]).sum(axis=(1, 2))
        return found[found > 0] / expected[found > 0]

    def _stored(self, batch: Batch) -> Statistic:
        return lambda name, *_: self.tables[name][batch.electrode]


def _sample(source: Source, rows: np.ndarray) -> np.ndarray:
    size = _SAMPLE_VALUES // math.prod(source.trials.layout.shape)
    return source.sample(rows, max(size, _SAMPLE_TRIALS))


def _measure(
    values: np.ndarray, present: np.ndarray, views: tuple[str, ...]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    n, n_channels = present.shape
    # For each electrode, its present trials over and over: statistics then need no mask.
    turns = np.arange(n)[:, None] % np.maximum(present.sum(axis=0), 1)
    donors = np.take_along_axis(np.argsort(~present, axis=0, kind="stable"), turns, axis=0)
    table: dict[str, np.ndarray] = {}

    def statistic(name: str, measure: Callable, values: np.ndarray) -> np.ndarray:
        table[name] = measure(values[donors, np.arange(n_channels)]).astype(np.float32)
        return table[name]

    signals = _standardise(values, present, statistic)
    whiteners, affordable = {}, n_channels <= MAX_CHANNELS
    if "local power" in views and affordable:
        # Differences in time, so that the slowest drifts do not decide for all bands.
        whiteners["signals"] = _whitener(np.diff(signals))
    for view in views:
        features = _view(view, signals, present, statistic, whiteners)
        if affordable:
            whiteners[view] = _whitener(features)
    return table, whiteners


def _standardise(values: np.ndarray, present: np.ndarray, statistic: Statistic) -> np.ndarray:
    values = values - statistic("offset", lambda v: np.median(v, axis=(0, 3))[..., None], values)
    values *= statistic("gain", lambda v: _inverse(_spread(v)), values) * present[..., None, None]
    return values


def _view(
    view: str,
    signals: np.ndarray,
    present: np.ndarray,
    statistic: Statistic,
    whiteners: dict[str, np.ndarray],
) -> np.ndarray:
    def own(name: str, measure: Callable, values: np.ndarray) -> np.ndarray:
        return statistic(f"{view} {name}", measure, values)

    if view == "local power" and "signals" in whiteners:
        filled = _impute(signals.copy(), present, whiteners["signals"])
        signals = (whiteners["signals"] @ filled[:, :, 0])[:, :, None]
    if view.endswith("power"):
        power = _band_power(signals[:, :, 0])
        x = np.log(power + own("floor", _floor, power))
    else:
        x = _bin(signals)
    x -= own("median", lambda v: np.median(v, axis=0), x)
    if view == "damped":
        variance = np.square(x).mean(axis=(2, 3), keepdims=True)
        x /= 1 + variance * own("precision", lambda v: _inverse(_typical(v)), variance)
    limit = own("limit", _limit, x)
    np.clip(x, -limit, limit, out=x)
    x -= own("mean", lambda v: v.mean(axis=0), x)
    x *= own("gain", lambda v: _inverse(v.std(axis=(0, 3))[..., None]), x)
    return x * present[..., None, None]


def _spread(centred: np.ndarray) -> np.ndarray:
    """The standard deviation from mean absolute values, which sparse counts do not make 0."""
    return 1.25 * np.abs(centred).mean(axis=(0, 3), dtype=float)[..., None]


def _typical(sizes: np.ndarray) -> np.ndarray:
    """The median over trials, kept above 0 where most trials are empty."""
    return np.maximum(np.median(sizes, axis=0), 0.1 * sizes.mean(axis=0))


def _floor(power: np.ndarray) -> np.ndarray:
    typical = _typical(power.mean(axis=-1, keepdims=True))
    return np.where(typical > 0, 0.01 * typical, 1)


def _limit(centred: np.ndarray) -> np.ndarray:
    """Where to clamp: not below a peak that many trials reach, as a burst of spikes does."""
    peaks = np.quantile(np.abs(centred).max(axis=3, keepdims=True), 0.8, axis=0)
    return np.maximum(_LIMIT * _spread(centred), peaks)


def _inverse(scale: np.ndarray) -> np.ndarray:
    """``1 / scale``, and 0 for a flat channel."""
    return np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)


def _bin(signals: np.ndarray) -> np.ndarray:
    """Average neighbours in frequency and in time, down to a few hundred values."""
    if signals.shape[2] > _MAX_BINS:
        signals = _bin_matrix(signals.shape[2], _MAX_BINS).T @ signals
    matrix = _bin_matrix(signals.shape[3], min(_MAX_BINS, _MAX_FEATURES // signals.shape[2]))
    return (signals.reshape(-1, len(matrix)) @ matrix).reshape(*signals.shape[:3], -1)


@lru_cache(maxsize=8)
def _bin_matrix(n: int, most: int) -> np.ndarray:
    """Weights of `n` samples in at most `most` equal bins; a sample on an edge is shared."""
    edges = np.linspace(0, n, math.ceil(n / math.ceil(n / most)) + 1)
    starts = np.arange(n)[:, None]
    overlap = np.minimum(starts + 1, edges[1:]) - np.maximum(starts, edges[:-1])
    return (overlap.clip(0) / edges[1]).astype(np.float32)


def _band_power(signals: np.ndarray) -> np.ndarray:
    """Power in half-octave bands and overlapping windows: ``(trial, channel, band, window)``."""
    length = signals.shape[-1] // 4
    starts = np.linspace(0, signals.shape[-1] - length, _WINDOWS).round().astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(signals, length, axis=-1)[:, :, starts]
    windows -= windows.mean(axis=-1, keepdims=True)
    windows *= np.hanning(length + 2)[1:-1].astype(windows.dtype)
    spectra = scipy.fft.rfft(windows, scipy.fft.next_fast_len(length, real=True))
    parts = np.square(np.ascontiguousarray(spectra).view(windows.dtype))
    bands = _band_matrix(spectra.shape[-1])
    return (parts.reshape(-1, len(bands)) @ bands).reshape(*parts.shape[:3], -1).mT


@lru_cache(maxsize=8)
def _band_matrix(n_freqs: int) -> np.ndarray:
    """Which band each real and imaginary part belongs to. 0 Hz belongs to none."""
    starts = np.unique(np.round(2 ** np.arange(0, np.log2(n_freqs - 1) - 0.25, 0.5)))
    band = np.searchsorted(starts, np.arange(n_freqs), side="right") - 1
    return (band.repeat(2)[:, None] == np.arange(len(starts))).astype(np.float32)


def _whitener(centred: np.ndarray) -> np.ndarray:
    by_channel = centred.swapaxes(0, 1).reshape(centred.shape[1], -1)
    covariance = shrink(by_channel @ by_channel.T, by_channel.shape[1], least=0.01)
    return inverse_root(covariance).astype(np.float32)


def _impute(values: np.ndarray, present: np.ndarray, whitener: np.ndarray | None) -> np.ndarray:
    """Replace the zeros of absent channels by their expected values, given the others.

    A linear model cancels shared noise across channels, and a zero would let that noise through.
    """
    if whitener is None:
        return values
    for trial in np.flatnonzero(~present.all(axis=1)):
        absent = ~present[trial]
        precision = whitener[absent].astype(float) @ whitener
        pull = precision @ values[trial].reshape(len(absent), -1)
        filled = -np.linalg.solve(precision[:, absent], pull)
        values[trial, absent] = filled.reshape(-1, *values.shape[2:])
    return values
