"""Describe each channel by its waveform and its band power, scaled robustly per electrode.

Each such description is called a view, and has the shape ``(trial, channel, freq, time)``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy.fft

from ..trials import Layout, Trials, check_unit, sample_rows, usual_magnitude
from ._empirical_bayes import MAX_CHANNELS, inverse_root, shrink
from ._gain import Gain
from ._subjects import SHARED, UNSEEN, Batch, Reader, as_one_electrode, inverse, present_only

# "damped" is the waveform divided by its variance, so that trials with artefacts count less.
# "local_power" is the power after decorrelating the channels, which removes what they share.
VIEWS = ("waveform", "damped", "power", "local_power")

_MAX_BINS, _MAX_FEATURES = 64, 320
_WINDOWS = 7  # each a quarter of the trial, overlapping by half
_LIMIT = 4  # robust standard deviations

Tables = dict[str, np.ndarray]
Measure = Callable[[np.ndarray], np.ndarray]
# Gives the statistic of this name for each channel: in fit it is measured on the values and
# stored, and later it is looked up. So one description of the steps serves both.
Statistic = Callable[[str, Measure, np.ndarray], np.ndarray]


def views_for(shape: tuple[int, int]) -> tuple[str, ...]:
    """The views that make sense for channels of ``(freq, time)``."""
    if shape[0] == 1 and shape[1] >= 32:
        return VIEWS
    return VIEWS[:2] if math.prod(shape) >= 8 else VIEWS[:1]


def channel_views(shape: tuple[int, int]) -> tuple[str, ...]:
    """The plain waveform and power, which mean the same on every electrode."""
    return views_for(shape)[::2]


@dataclass(frozen=True)
class Scaling:
    """What fit measured of every electrode and subject."""

    tables: Tables  # statistics by electrode number; row 0 serves unseen electrodes
    whiteners: list[Tables]  # by subject and view: the inverse root of the channels' covariance
    magnitudes: dict[int, tuple[float, float]]  # by subject: the usual range of a trial's size
    gain: Gain

    @classmethod
    def learn(cls, reader: Reader, y: np.ndarray, gain_correction: str | None) -> "Scaling":
        """Measure all channels as if they were one electrode, and then each on its own."""
        gain = Gain.learn(gain_correction, reader, y)
        pooled = as_one_electrode(reader, gain.correct_trials)
        magnitude = usual_magnitude(_readable(reader, np.arange(len(reader))), slice(None))
        shared = _measure(*pooled, channel_views(reader.shape), gain)[0]
        return cls(shared, [], {UNSEEN: magnitude}, gain)._with_subjects(reader)

    def extend(self, reader: Reader, y: np.ndarray) -> "Scaling":
        """Add the subjects of `reader`, who come last in its roster."""
        return replace(self, gain=self.gain.extend(reader, y))._with_subjects(reader)

    def _with_subjects(self, reader: Reader) -> "Scaling":
        tables, whiteners, magnitudes = self.tables, list(self.whiteners), dict(self.magnitudes)
        for subject in range(len(whiteners), len(reader.roster.subjects)):
            rows = np.flatnonzero(reader.subjects == subject)
            batch = self.gain.correct_trials(reader.read(reader.sample(rows)))
            batch = batch.arrange(reader.roster.numbers(subject))
            own, whitener = _measure(
                batch.values, batch.present, views_for(reader.shape), self.gain
            )
            # Some views serve known electrodes alone, so their row 0 is blank.
            tables = {
                name: np.concatenate([tables.get(name, np.zeros_like(new[:1])), new])
                for name, new in own.items()
            }
            whiteners.append(whitener)
            magnitudes[subject] = usual_magnitude(_readable(reader, rows), slice(None))
        return Scaling(tables, whiteners, magnitudes, self.gain)

    def features(self, reader: Reader, rows: np.ndarray) -> "Features":
        """The views of the trials `rows`, which are one subject's."""
        return Features(self, self.gain.correct_trials(reader.read(rows)))

    def check_unit(self, reader: Reader, estimator: str) -> None:
        """Refuse trials whose values are far larger or smaller than their subject's in fit."""
        if self.gain.mode == "trial":
            return
        for subject, own in reader.by_subject().items():
            check_unit(_readable(reader, own), slice(None), self.magnitudes[subject], estimator)


class Features:
    """The views of a batch, each computed when it is first needed."""

    def __init__(self, scaling: Scaling, batch: Batch) -> None:
        self.scaling, self.batch = scaling, batch
        self.signals = _standardise(batch.values, batch.present, self._stored(batch))

    def anonymous(self) -> "Features":
        """The views as they are if the electrodes are unknown."""
        unknown = np.full_like(self.batch.electrodes[:1], SHARED)
        return Features(self.scaling, self.batch._replace(electrodes=unknown))

    def of_channels(self, view: str) -> np.ndarray:
        """A view that describes each channel on its own, in the batch's order."""
        return _view(
            view, self.signals, self.batch.present, self._stored(self.batch), {}, self.scaling.gain
        )

    def of_subject(self, views: tuple[str, ...], numbers: np.ndarray) -> Tables:
        """Views as (trial, electrode, feature), with absent electrodes filled in from others."""
        own = self.batch._replace(values=self.signals).arrange(numbers)
        whiteners, found = self.scaling.whiteners[own.subject], {}
        for view in views:
            x = _view(
                view, own.values, own.present, self._stored(own), whiteners, self.scaling.gain
            )
            found[view] = _impute(x, own.present, whiteners.get(view)).reshape(*x.shape[:2], -1)
        return found

    def _stored(self, batch: Batch) -> Statistic:
        tables = self.scaling.tables
        return lambda name, *_: tables[name][batch.electrodes]


def view_axes(view: str, layout: Layout, shape: tuple[int, int]) -> Tables:
    """The centres along a view's two axes: in hertz and seconds, or else counted in samples."""
    last = layout.dims[-1]
    times = layout.get(last) if last not in ("channel", "freq") else None
    freqs = layout.get("freq")
    freqs, times = (
        at if at is not None and at.dtype.kind in "fiu" and at.shape == (n,) else np.arange(n)
        for at, n in zip((freqs, times), shape, strict=True)
    )
    if not view.endswith("power"):
        by_freq, by_time = _bin_matrices(*shape)
        return {"freq": freqs @ by_freq, "time": times @ by_time}
    starts, length, bands = _windows(shape[1])
    step = (times[-1] - times[0]) / (len(times) - 1)
    hertz = np.fft.rfftfreq(scipy.fft.next_fast_len(length, real=True), step)
    centres = (times[starts] + times[starts + length - 1]) / 2
    return {"freq": hertz @ bands / bands.sum(axis=0), "window": centres}


def _readable(reader: Reader, rows: np.ndarray) -> Trials:
    """A few of the trials `rows`, with NaN in the channels that are not read."""
    rows = rows[sample_rows(len(rows))]
    values = reader.trials.read(rows)
    values[~reader.present[rows]] = np.nan
    return Trials(values, reader.trials.layout, {})


def _measure(
    values: np.ndarray, present: np.ndarray, views: tuple[str, ...], gain: Gain
) -> tuple[Tables, Tables]:
    """The statistics of each channel, and the whiteners of their views."""
    tables, whiteners = {}, {}

    def statistic(name: str, measure: Measure, values: np.ndarray) -> np.ndarray:
        tables[name] = measure(present_only(values, present)).astype(np.float32)
        return tables[name]

    signals, whiten = _standardise(values, present, statistic), present.shape[1] <= MAX_CHANNELS
    if whiten and "local_power" in views:
        # Of differences in time, so that the slowest drifts do not decide for all bands.
        whiteners["signals"] = _whitener(np.diff(signals))
    for view in views:
        features = _view(view, signals, present, statistic, whiteners, gain)
        if whiten:
            whiteners[view] = _whitener(features)
    return tables, whiteners


def _standardise(values: np.ndarray, present: np.ndarray, statistic: Statistic) -> np.ndarray:
    values = values - statistic("offset", lambda v: np.median(v, (0, 3))[..., None], values)
    values *= statistic("gain", lambda v: inverse(_spread(v)), values) * present[..., None, None]
    return values


def _view(
    view: str,
    signals: np.ndarray,
    present: np.ndarray,
    statistic: Statistic,
    whiteners: Tables,
    gain: Gain,
) -> np.ndarray:
    """Compute a view of standardised `signals`, and then centre, clamp and scale it."""

    def own(name: str, measure: Measure, values: np.ndarray) -> np.ndarray:
        return statistic(f"{view} {name}", measure, values)

    if view == "local_power" and "signals" in whiteners:
        filled = _impute(signals.copy(), present, whiteners["signals"])
        signals = (whiteners["signals"] @ filled[:, :, 0])[:, :, None]
    if view.endswith("power"):
        power = _band_power(signals[:, :, 0])
        x = np.log(power + own("floor", _floor, power))
    else:
        x = _bin(signals)
    x -= own("median", lambda v: np.median(v, axis=0), x)
    if view.endswith("power") and gain.mode == "trial":
        # An error in the trial's size shifts all log powers alike, which the model of the noise
        # cannot express. So the level of the median channel is removed.
        levels = np.ma.masked_array(x.mean(axis=(2, 3)), ~present)
        x -= np.ma.filled(np.ma.median(levels, axis=1), 0)[:, None, None, None]
    if view == "damped":
        variance = np.square(x).mean(axis=(2, 3), keepdims=True)
        x /= 1 + variance * own("precision", lambda v: inverse(_typical(v)), variance)
    limit = own("limit", _limit, x)
    np.clip(x, -limit, limit, out=x)
    x -= own("mean", lambda v: v.mean(axis=0), x)
    x *= own("gain", lambda v: inverse(v.std(axis=(0, 3))[..., None]), x)
    x[~present] = 0
    return x


def _spread(centred: np.ndarray) -> np.ndarray:
    """The standard deviation from mean absolute values, which sparse counts do not make 0."""
    return 1.25 * np.abs(centred).mean(axis=3, keepdims=True).mean(axis=0, dtype=float)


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


def _bin(signals: np.ndarray) -> np.ndarray:
    """Average neighbours in frequency and in time, down to a few hundred values."""
    by_freq, by_time = _bin_matrices(*signals.shape[2:])
    binned = (signals.reshape(-1, len(by_time)) @ by_time).reshape(*signals.shape[:3], -1)
    return by_freq.T @ binned if len(by_freq) > _MAX_BINS else binned


@lru_cache(maxsize=8)
def _bin_matrices(n_freqs: int, n_times: int) -> tuple[np.ndarray, np.ndarray]:
    def weights(n: int, most: int) -> np.ndarray:
        """Of `n` samples in at most `most` equal bins. A sample on an edge is shared."""
        edges = np.linspace(0, n, math.ceil(n / math.ceil(n / most)) + 1)
        starts = np.arange(n)[:, None]
        overlap = np.minimum(starts + 1, edges[1:]) - np.maximum(starts, edges[:-1])
        return (overlap.clip(0) / edges[1]).astype(np.float32)

    by_freq = weights(n_freqs, _MAX_BINS)
    return by_freq, weights(n_times, min(_MAX_BINS, _MAX_FEATURES // by_freq.shape[1]))


def _band_power(signals: np.ndarray) -> np.ndarray:
    """Power in half-octave bands and overlapping windows: ``(trial, channel, band, window)``."""
    starts, length, bands = _windows(signals.shape[-1])
    series, taper = signals.reshape(-1, signals.shape[-1]), np.hanning(length + 2)[1:-1]
    power = np.empty((len(series), bands.shape[1], _WINDOWS), signals.dtype)
    for i, start in enumerate(starts):
        window = series[:, start : start + length]
        window = (window - window.mean(axis=1, keepdims=True)) * taper.astype(signals.dtype)
        spectrum = scipy.fft.rfft(window, scipy.fft.next_fast_len(length, real=True))
        power[..., i] = (np.square(spectrum.real) + np.square(spectrum.imag)) @ bands
    return power.reshape(*signals.shape[:2], *power.shape[1:])


@lru_cache(maxsize=8)
def _windows(n_times: int) -> tuple[np.ndarray, int, np.ndarray]:
    """The windows' starts and length, and which band each frequency is in. 0 Hz is in none."""
    length = n_times // 4
    n_freqs = scipy.fft.next_fast_len(length, real=True) // 2 + 1
    lowest = np.unique(np.round(2 ** np.arange(0, np.log2(n_freqs - 1) - 0.25, 0.5)))
    band = np.searchsorted(lowest, np.arange(n_freqs), side="right") - 1
    starts = np.linspace(0, n_times - length, _WINDOWS).round().astype(int)
    return starts, length, (band[:, None] == np.arange(len(lowest))).astype(np.float32)


def _whitener(centred: np.ndarray) -> np.ndarray:
    by_channel = centred.swapaxes(0, 1).reshape(centred.shape[1], -1)
    covariance = shrink(by_channel @ by_channel.T, by_channel.shape[1], least=0.01)
    return inverse_root(covariance).astype(np.float32)


def _impute(values: np.ndarray, present: np.ndarray, whitener: np.ndarray | None) -> np.ndarray:
    """Replace the zeros of absent channels by their expected values, given the others.

    A linear model cancels shared noise across channels, and a zero would let that noise through.
    """
    if whitener is None or present.all():
        return values
    patterns, codes = np.unique(~present, axis=0, return_inverse=True)
    for code, absent in enumerate(patterns):
        trials = np.flatnonzero(codes.ravel() == code)
        precision = whitener[absent].astype(float) @ whitener
        regression = -np.linalg.solve(precision[:, absent], precision)
        filled = regression @ values[trials].reshape(len(trials), len(absent), -1)
        values[np.ix_(trials, absent)] = filled.reshape(len(trials), -1, *values.shape[2:])
    return values
