"""Mark the channels of a trial that hold an artefact."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from .._parameters import positive
from ..trials import Layout
from ._step import Batch, Stage, Step, Stream, check_gain

_MAD_TO_SD = 1.4826
_LEAST_SPREAD = 0.1  # in steady noise the range hardly varies, and a response would stand out
_DROPOUT = 0.1  # of the median range
_CHANCE = 0.02  # at most, that an artefact is taken for a response


class RejectArtifacts(Step):
    """Mark a channel absent (NaN) in the trials where its range is extreme.

    `fit` takes each channel's peak-to-peak range in every trial. With ``m`` their median, and
    ``s`` the standard deviation of their logarithms (from the median absolute deviation, and at
    least 0.1), the limits are ``m / 10``, for dropouts, and ``m exp(threshold s)``. The artefacts
    themselves hardly move them. What repeats with its ``stimulus`` is a response, and is kept.

    No trial is dropped, so labels stay aligned. :func:`average_repeats` and :class:`SetDecoder`
    skip absent channels; other estimators need an imputer before them. Later trials in another
    unit, or at a gain that would have most of them rejected, are an error.

    Parameters
    ----------
    threshold : float, default=5
        How many robust standard deviations above the median a range may lie.

    Attributes
    ----------
    limits_ : ndarray of shape (channel, 2)
        The least and the greatest range that is kept, in the data's unit.
    stimulus_limits_ : dict
        From each stimulus seen in `fit` to the greatest ranges, (channel,), for its own trials.

    Notes
    -----
    A range is large if it is over ``m exp(threshold s / 2)``. A stimulus evokes a response at a
    channel if most of its repeats, and at least two, are large there, and if chance would put that
    many large trials with peaks that close in time beside an artefact in under 2% of cases. Their
    median range then takes the place of ``m`` for that stimulus. A stimulus that `fit` did not see
    may evoke as much, so `limits_` allows for the channel's largest response, among those that
    stay below 2% when the chance is multiplied by the channel's number of large trials.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3, 200))
    >>> X[7, 1, 100] = 40
    >>> np.argwhere(np.isnan(RejectArtifacts().fit_transform(X)).all(axis=2))
    array([[7, 1]])
    """

    def __init__(self, threshold: float = 5.0) -> None:
        self.threshold = threshold

    def _by_channel(self) -> bool:
        return True

    def _fit(self, stream: Stream) -> None:
        threshold = positive("threshold", self.threshold, "standard deviations")
        stream.refuse_stack("RejectArtifacts")
        ranges, peak_times = _measure(stream)
        logs = pd.DataFrame(np.log(np.where(ranges > 0, ranges, np.nan), dtype=float))
        middle = logs.median()  # of the trials in which a channel is neither absent nor flat
        margin = threshold * np.maximum(robust_spread(logs), _LEAST_SPREAD)
        usual, self.stimulus_limits_ = middle, {}
        if "stimulus" in stream.trials.coords:
            stimulus = stream.trials.coords["stimulus"][1]
            large = logs.where(logs > middle + margin / 2)
            sizes, chance = _repeated(large, logs.notna(), peak_times, stimulus)
            own = np.exp(sizes.where(chance < _CHANCE).fillna(middle) + margin).fillna(np.inf)
            self.stimulus_limits_ = dict(zip(own.index, own.to_numpy(), strict=True))
            usual = sizes.where(chance * large.count() < _CHANCE).max().fillna(middle)
        limits = np.exp(np.column_stack([middle + np.log(_DROPOUT), usual + margin]))
        # Nothing is known of a channel that was never live, so nothing of it is rejected.
        self.limits_ = np.where(np.isnan(limits), [0, np.inf], limits)
        self._median = np.exp(middle.to_numpy())

    def _check_later(self, stream: Stream) -> None:
        gains = _measure(stream, stream.spaced_rows(16))[0] / self._median
        check_gain(gains, _DROPOUT, self.limits_[:, 1] / self._median, "RejectArtifacts")

    def _describe(self) -> str:
        return (
            f"Left a channel out of the trials in which its range lay over {self.threshold:g} "
            "robust standard deviations above its median, or under a tenth of it."
        )

    def _stage(self, layout: Layout) -> Stage:
        return _Rejection(layout, self.limits_, self.stimulus_limits_)


@dataclass
class _Rejection(Stage):
    limits: np.ndarray
    stimulus_limits: dict[Hashable, np.ndarray]

    def __call__(self, batch: Batch) -> np.ndarray:
        least, greatest = self.limits.T
        if "stimulus" in batch.coords:
            stimuli = batch.coords["stimulus"][1].tolist()
            greatest = np.array([self.stimulus_limits.get(s, greatest) for s in stimuli])
        series = batch.values.reshape(len(batch.values), len(least), -1).copy()
        ranges = np.ptp(series, axis=2)
        series[(ranges < least) | (ranges > greatest)] = np.nan
        return series.reshape(batch.values.shape)


def robust_spread(table: pd.DataFrame) -> pd.Series:
    """Each column's standard deviation, from its median absolute deviation. NaN is skipped."""
    return _MAD_TO_SD * (table - table.median()).abs().median()


def _measure(stream: Stream, rows: np.ndarray | None = None) -> np.ndarray:
    """The ranges and the times of the peaks, as shares of the trial: (2, trial, channel)."""
    n_channels = stream.layout.shape[0] if stream.layout.dims[0] == "channel" else 1

    def measure(values: np.ndarray) -> np.ndarray:
        series = values.reshape(len(values), n_channels, -1)
        places = np.stack([series.argmin(axis=2), series.argmax(axis=2)], axis=2)
        low, high = np.moveaxis(np.take_along_axis(series, places, axis=2), 2, 0)
        peaks = np.where(low + high > 2 * series.mean(axis=2), places[..., 1], places[..., 0])
        return np.stack([high - low, peaks / series.shape[2]], axis=1)

    return stream.measure(measure, (2, n_channels), rows).swapaxes(0, 1)


def _repeated(
    large: pd.DataFrame, present: pd.DataFrame, peak_times: np.ndarray, stimulus: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By stimulus and channel: the median of the `large` ranges, and the chance that they coincide.

    `large` is (trial, channel), and NaN where a range is not large. So is the median, where most
    repeats are not.
    """
    repeats = large.groupby(stimulus, sort=False)
    k, n = repeats.count(), present.groupby(stimulus, sort=False).sum()
    times = pd.DataFrame(peak_times).where(large.notna()).groupby(stimulus, sort=False)
    # Given one artefact, that k - 1 of the other repeats have one too, and that k uniform times
    # lie within as short a stretch. No stretch counts as shorter than a hundredth of the trial.
    others = bdtrc(k - 2, n - 1, (large.count() / present.sum()).to_numpy()[None])
    stretch = (times.max() - times.min()).clip(lower=0.01)
    together = k * stretch ** (k - 1) - (k - 1) * stretch**k
    sizes = repeats.quantile(0.5, interpolation="lower")
    return sizes.where((k >= 2) & (k > n / 2)), others * together
