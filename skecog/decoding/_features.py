"""Describe each channel by its waveform and its band power, scaled robustly per electrode."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft

from .._parallel import blas_threads, thread_map
from ._covariance import MAX_CHANNELS, inverse_root, shrink
from ._roster import SHARED, Batch, Source

# "damped" is the waveform divided by its variance, so that trials with artefacts count less.
# "local power" is the power after decorrelating the channels, which removes what they share.
VIEWS = ("waveform", "damped", "power", "local power")

_MAX_BINS, _MAX_FEATURES = 64, 320
_WINDOWS = 7  # each a quarter of the trial, overlapping by half
_LIMIT = 4  # robust standard deviations
_SAMPLE_VALUES, _SAMPLE_TRIALS = 2**22, 32
_CACHED_VALUES = 2**17  # what stays in the processor's cache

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
        """Measure all channels as if they were one electrode, in the network's views."""
        batch = _sample(source, np.arange(len(source)))
        values = batch.values[batch.present if batch.present.any() else ~batch.present][:, None]
        return cls(_measure(values, np.ones((len(values), 1), bool), views[::2])[0], [])

    def extend(self, source: Source, views: tuple[str, ...]) -> "Scaling":
        """Add the electrodes of the roster's subjects that have not been measured yet."""
        tables, whiteners = [self.tables], list(self.whiteners)
        for subject in range(len(whiteners), len(source.roster.subjects)):
            batch = _sample(source, np.flatnonzero(source.subjects == subject))
            own = _measure(*batch.arrange(subject, source.roster.numbers(subject))[:2], views)
            tables.append(own[0])
            whiteners.append(own[1])
        # The other views serve known electrodes alone, so their row 0 is blank.
        tables[0] = {name: np.zeros_like(rows[:1]) for name, rows in tables[-1].items()} | tables[0]
        joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        return Scaling(joined, whiteners)

    def relative_sizes(self, batch: Batch) -> np.ndarray:
        """Each trial's magnitude over that of the training trials. Empty trials are left out."""
        offset, gain = (self.tables[name][batch.electrode][..., 0] for name in ("offset", "gain"))
        found = (np.abs(batch.values).mean(axis=3) * gain).sum(axis=(1, 2))
        expected = ((np.abs(offset) * gain + 1) * batch.present[..., None]).sum(axis=(1, 2))
        return found[found > 0] / expected[found > 0]


class Features:
    """The views of a batch as ``(trial, channel, freq, time)``, each computed once."""

    def __init__(self, scaling: Scaling, batch: Batch) -> None:
        self.scaling, self.batch = scaling, batch
        self._views: dict[str, np.ndarray] = {}

    def signals(self) -> np.ndarray:
        """The values in robust standard deviations."""
        return self._once(
            "signals", lambda: _standardise(*self.batch[:2], self._stored(self.batch))
        )

    def anonymous(self, trials: np.ndarray | bool) -> "Features":
        """The views as they are if these trials' electrodes are unknown."""
        electrode = np.where(np.reshape(trials, (-1, 1)), SHARED, self.batch.electrode)
        if (electrode == self.batch.electrode).all():
            return self
        return Features(self.scaling, self.batch._replace(electrode=electrode))

    def of_channels(self, view: str) -> np.ndarray:
        """A view that describes each channel on its own."""
        is_power, batch = view.endswith("power"), self.batch
        values = self.signals() if is_power else self._once("bins", lambda: _bin(self.signals()))
        return self._once(view, lambda: _view(view, values, batch.present, self._stored(batch), {}))

    def of_subject(self, view: str, subject: int, numbers: np.ndarray) -> np.ndarray:
        """The subject's trials and electrodes `numbers`, with absent ones filled in from others."""
        whiteners, joint = self.scaling.whiteners[subject], view == "local power"
        values = self.signals() if joint else self.of_channels(view)
        own = self.batch._replace(values=values).arrange(subject, numbers)
        x = _view(view, *own[:2], self._stored(own), whiteners) if joint else own.values
        return _impute(x, own.present, whiteners.get(view))

    def _once(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if name not in self._views:  # not cached_property, whose lock all threads would share
            self._views[name] = compute()
        return self._views[name]

    def _stored(self, batch: Batch) -> Statistic:
        # Trials mostly share their electrodes, and then one row of each statistic serves them all.
        alike = (batch.electrode == batch.electrode[0]).all()
        electrode = batch.electrode[:1] if alike else batch.electrode
        return lambda name, *_: self.scaling.tables[name][electrode]


def _sample(source: Source, rows: np.ndarray) -> Batch:
    size = _SAMPLE_VALUES // math.prod(source.trials.layout.shape)
    with blas_threads(1):  # its threads would go on spinning, and stall those that follow
        return source.read(source.sample(rows, max(size, _SAMPLE_TRIALS)))


def _measure(
    values: np.ndarray, present: np.ndarray, views: tuple[str, ...]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    n, n_channels = present.shape
    # For each electrode, its present trials over and over: statistics then need no mask.
    turns = np.arange(n)[:, None] % np.maximum(present.sum(axis=0), 1)
    donors = np.take_along_axis(np.argsort(~present, axis=0, kind="stable"), turns, axis=0)
    table: dict[str, np.ndarray] = {}

    def statistic(name: str, measure: Callable, values: np.ndarray) -> np.ndarray:
        filled = values if present.all() else values[donors, np.arange(n_channels)]
        table[name] = measure(filled).astype(np.float32)
        return table[name]

    signals = _standardise(values, present, statistic)
    whiteners: dict[str, np.ndarray] = {}

    def measure(view: str) -> None:
        if view == "local power" and n_channels <= MAX_CHANNELS:
            # Differences in time, so that the slowest drifts do not decide for all bands.
            whiteners["signals"] = _whitener(np.diff(signals))
        values = signals if view.endswith("power") else _bin(signals)
        features = _view(view, values, present, statistic, whiteners)
        if n_channels <= MAX_CHANNELS:
            whiteners[view] = _whitener(features)

    list(thread_map(measure, views[::-1]))  # the slowest first
    return dict(sorted(table.items())), dict(sorted(whiteners.items()))


def _standardise(values: np.ndarray, present: np.ndarray, statistic: Statistic) -> np.ndarray:
    values = values - statistic("offset", _offset, values)
    values *= statistic("gain", lambda v: _inverse(_spread(v)), values) * present[..., None, None]
    return values


def _view(
    view: str,
    signals: np.ndarray,
    present: np.ndarray,
    statistic: Statistic,
    whiteners: dict[str, np.ndarray],
) -> np.ndarray:
    """`signals` come binned for the waveforms, and at their full rate for the powers."""

    def own(name: str, measure: Callable, values: np.ndarray) -> np.ndarray:
        return statistic(f"{view} {name}", measure, values)

    if view == "local power" and "signals" in whiteners:
        filled = _impute(signals.copy(), present, whiteners["signals"])
        signals = (whiteners["signals"] @ filled[:, :, 0])[:, :, None]
    if view.endswith("power"):
        power = _band_power(signals[:, :, 0])
        x = np.log(np.add(power, own("floor", _floor, power), order="C"))
    else:
        x = signals.copy()
    x -= own("median", _median, x)
    if view == "damped":
        variance = np.square(x).mean(axis=(2, 3), keepdims=True)
        x /= 1 + variance * own("precision", lambda v: _inverse(_typical(v)), variance)
    limit = own("limit", _limit, x)
    np.maximum(np.minimum(x, limit, out=x), -limit, out=x)
    x -= own("mean", lambda v: v.mean(axis=0), x)
    x *= own("gain", lambda v: _inverse(v.std(axis=(0, 3))[..., None]), x)
    x[~present] = 0
    return x


def _median(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """By sorting, which is vectorised and several times as fast as NumPy's own median."""
    n = values.shape[axis]
    return np.sort(values, axis).take([(n - 1) // 2, n // 2], axis).mean(axis)


def _offset(values: np.ndarray) -> np.ndarray:
    return _median(np.moveaxis(values, 0, 2).reshape(*values.shape[1:3], -1), axis=2)[..., None]


def _spread(centred: np.ndarray) -> np.ndarray:
    """The standard deviation from mean absolute values, which sparse counts do not make 0."""
    parts = np.array_split(centred, min(math.ceil(centred.size / _CACHED_VALUES), len(centred)))
    total = sum(np.abs(part).sum(axis=3, keepdims=True).sum(axis=0, dtype=float) for part in parts)
    return 1.25 * np.divide(total, len(centred) * centred.shape[3])


def _typical(sizes: np.ndarray) -> np.ndarray:
    """The median over trials, kept above 0 where most trials are empty."""
    return np.maximum(_median(sizes), 0.1 * sizes.mean(axis=0))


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
    n_fft, taper = scipy.fft.next_fast_len(length, real=True), np.hanning(length + 2)[1:-1]
    series, bands = signals.reshape(-1, signals.shape[-1]), _band_matrix(n_fft // 2 + 1)
    views = np.lib.stride_tricks.sliding_window_view(series, length, axis=-1)
    power = np.empty((len(series) * _WINDOWS, bands.shape[1]), signals.dtype)
    step = max(_CACHED_VALUES // (length * _WINDOWS), 1)
    for first in range(0, len(series), step):
        windows = views[np.arange(len(series))[first : first + step, None], starts]
        windows = windows.reshape(-1, length)
        windows -= (windows @ np.ones(length, windows.dtype) / length)[:, None]
        windows *= taper.astype(windows.dtype)
        parts = scipy.fft.rfft(windows, n_fft).view(windows.dtype)
        power[first * _WINDOWS :][: len(parts)] = np.square(parts, out=parts) @ bands
    return power.reshape(*signals.shape[:2], _WINDOWS, -1).mT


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
