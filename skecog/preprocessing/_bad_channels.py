"""Find the channels that are flat, noisy or disconnected throughout a recording."""

import numpy as np
import pandas as pd

from .._parameters import within
from ..trials import Layout, TimeAxis, sample_rows
from ._artifacts import robust_spread
from ._baseline import centre
from ._filters import Notch, find_mains
from ._leads import Channel, find_leads, leads_by_name
from ._reference import Channels, bad_mask, known_positions
from ._step import Apply, Stage, Step, Stream

_NOTCH = (4.0, 3)  # width in hertz and order: wide enough for a drifting mains
_LEAST_BASELINE = 0.1  # seconds before the onset, for the levels to be measured there
_LEAST_SAMPLES = 100  # in all, for levels to be compared
_LEAST_PEERS = 4
_OUTLIER = 3.5  # robust standard deviations
_FAINT = 0.1  # of the usual level
_MAINS_DOMINATES = 3  # times the rest in amplitude, which is nine tenths of the power


class FindBadChannels(Step):
    """Mark the channels that are flat, noisy or disconnected as ``bad``, and keep the reasons.

    Each neural channel is compared with the others of its type. Labelled data keep their values,
    and gain the coordinates ``bad`` and ``bad_reason``, which re-referencing and the models
    follow. A plain array has no labels, so there the channels become absent (NaN). Put this step
    first, before any filter or reference. :class:`skecog.plotting.MontageDisplay` draws the result.

    Parameters
    ----------
    threshold : float, default=3
        How many times the usual amplitude a noisy channel has, at least.
    sfreq : float, optional
        Sampling rate in hertz, for a plain array.

    Attributes
    ----------
    bads_ : list
        The channels that were found, by name or, for unnamed channels, by index. Those that were
        marked before are not examined, and stay marked.
    reasons_ : dict
        From each of `bads_` to the reason, which begins with "flat", "noisy" or "disconnected".
    levels_ : pandas.DataFrame
        For each examined channel, the standard deviations in the data's unit: of its ``signal``
        without the mains, of that signal's ``changes`` between samples, and of the ``mains``.
    leads_, positions_ : dict
        As in :class:`BipolarReref`.

    Notes
    -----
    The levels are medians over at most 48 trials. Where the trials begin at least 0.1 s before the
    onset they are measured there, so that no site is marked for a strong response. A channel is

    - *disconnected* if the mains holds nine tenths of its power and its share is an outlier, or
      if the channel is flat but for a mains that is larger than the rest;
    - *flat* if its signal is constant, or under a tenth of the usual;
    - *noisy* if its signal or its changes, which weigh high frequencies, are an outlier.

    An outlier is over `threshold` times the median of the channels, and over 3.5 robust standard
    deviations above it in logarithms. Among fewer than four channels of a type, only constant
    ones are found. A fault in less than half of the trials is for :class:`RejectArtifacts`.

    Examples
    --------
    >>> from skecog import as_trials
    >>> X = np.random.default_rng(0).normal(size=(10, 6, 500)) * [[1], [1], [0], [1], [8], [1]]
    >>> step = FindBadChannels().fit(as_trials(X, sfreq=500, tmin=0, channels=list("abcdef")))
    >>> step.reasons_
    {'c': 'flat: constant', 'e': 'noisy: 8 times the usual amplitude'}
    """

    def __init__(self, threshold: float = 3.0, *, sfreq: float | None = None) -> None:
        self.threshold = threshold
        self.sfreq = sfreq

    def _by_channel(self) -> bool:
        return True

    def _fit(self, stream: Stream) -> None:
        threshold = within("threshold", self.threshold, 1, ends="(]")
        sfreq, layout = stream.layout.rate(self.sfreq), stream.layout
        if len(layout.dims) > 2:
            raise ValueError(
                f"FindBadChannels takes (trial, channel, time), but X has {layout.describe()} "
                "after trial. Apply it to voltages."
            )
        channels = Channels.read(stream, None, None, "FindBadChannels", least=1)
        levels = _measure_levels(stream, sfreq).drop(index=[*channels.bads | channels.others])
        enough = len(stream.trials) * layout.shape[-1] >= _LEAST_SAMPLES
        found: dict[int, str] = {}
        for _, peers in levels.groupby(np.array(channels.types)[levels.index]):
            found |= _diagnose(peers, threshold) if enough else {}
        self._reasons = np.array([found.get(i, "") for i in range(len(channels.labels))])
        self.reasons_: dict[Channel, str] = channels.by_label(found)
        self.bads_ = list(self.reasons_)
        self.levels_ = levels.rename(index=channels.labels.__getitem__)
        self.positions_ = known_positions(layout, channels.labels)
        try:
            leads = find_leads(channels.names, channels.types, channels.others)[0]
        except ValueError:  # names that read as one contact are no obstacle here
            leads = []
        self.leads_ = leads_by_name(leads, channels.labels)

    def _describe(self) -> str:
        found = ", ".join(f"{name} ({why.split(':')[0]})" for name, why in self.reasons_.items())
        return f"Searched for flat, noisy and disconnected channels, and found {found or 'none'}."

    def _stage(self, layout: Layout) -> Stage:
        found = self._reasons != ""
        if not layout.labelled or layout.dims[0] != "channel":
            return Apply(layout, lambda values: np.where(found[:, None], np.nan, values))
        earlier = layout.get("bad_reason")
        reasons = np.where(found, self._reasons, "" if earlier is None else earlier)
        marked = layout.along("channel", bad=bad_mask(layout) | found, bad_reason=reasons)
        return Apply(marked, lambda values: values)


def _measure_levels(stream: Stream, sfreq: float) -> pd.DataFrame:
    """Each channel's `levels_`."""
    layout, times = stream.layout, stream.layout.get("time")
    lines = find_mains(stream, sfreq, None, _NOTCH[0])[1]
    notch = Notch(TimeAxis(sfreq, 0.0, layout.shape[-1]), lines, *_NOTCH)
    stop = None if times is None or times[0] > -_LEAST_BASELINE else times.searchsorted(0)

    def measure(values: np.ndarray) -> np.ndarray:
        raw = centre(values.reshape(len(values), -1, values.shape[-1]))[0]
        signal = notch(raw)
        parts = signal, np.diff(signal, prepend=signal[..., :1]), raw - signal
        return np.stack([part[..., :stop].std(axis=-1) for part in parts], axis=-1)

    n_channels = layout.shape[0] if layout.dims[0] == "channel" else 1
    levels = stream.measure(measure, (n_channels, 3), sample_rows(len(stream.trials)))
    table = pd.DataFrame(levels.reshape(-1, 3).astype(float), None, ["signal", "changes", "mains"])
    return table.groupby(table.index % n_channels).median()  # which skips absent trials


def _diagnose(levels: pd.DataFrame, threshold: float) -> dict[int, str]:
    """The reason for each bad channel among `levels`, which are those of one type."""
    reasons = dict.fromkeys(levels.index[levels.signal == 0], "flat: constant")
    live = levels[levels.signal > 0]
    if len(live) < _LEAST_PEERS:
        return reasons
    live = live.assign(mains=(live.mains / live.signal).clip(lower=1e-3))
    ratios = live / live.median()
    limits = np.maximum(np.exp(_OUTLIER * robust_spread(np.log(ratios))), threshold)
    for channel, ratio in ratios.iterrows():
        mains, faint, high = live.mains[channel], ratio.signal < _FAINT, ratio > limits
        if (mains > _MAINS_DOMINATES and high.mains) or (mains > 1 and faint):
            reasons[channel] = f"disconnected: {1 - 1 / (1 + mains**2):.0%} of its power is mains"
        elif faint:
            reasons[channel] = f"flat: {ratio.signal:.2g} times the usual amplitude"
        elif high.signal or high.changes:
            size = round(ratio.signal if high.signal else ratio.changes, 1)
            where = "" if high.signal else " at high frequencies"
            reasons[channel] = f"noisy: {size:g} times the usual amplitude{where}"
    return reasons
