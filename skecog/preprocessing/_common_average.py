"""Subtract the mean over channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..trials import Layout, not_neural
from ._kernel import Block, Into, Kernel
from ._leads import find_leads
from ._reference import Channels, bad_mask, summarise
from ._step import Step
from ._stream import Stream


class CommonAverageReref(Step):
    """Subtract the mean of the good neural channels from each of them.

    ``out[c] = x[c] - mean(x[good])`` at every sample. Bad and non-neural channels, which are
    recognised as in :class:`BipolarReref`, are in neither the mean nor the output. An absent
    channel is skipped in that trial's mean, and stays absent.

    Parameters
    ----------
    per_lead : bool, default=False
        Take one mean for each strip, grid or depth electrode, as told by the channels' names.
    channels : sequence of str, optional
        Channel names, for a plain array.
    bads : sequence of str or int, optional
        Bad channels, besides those that the data mark.

    Attributes
    ----------
    channels_ : list
        The output's channels, by name or, for unnamed channels, by index.
    excluded_ : dict
        From each other channel to the reason.

    Examples
    --------
    >>> CommonAverageReref(bads=[3]).fit_transform(np.array([[1.0, 2.0, 6.0, 99.0]]))
    array([[-2., -1.,  3.]])
    """

    before_cutting = "channels"
    _columns = "channel"

    def __init__(
        self,
        *,
        per_lead: bool = False,
        channels: Sequence[str] | None = None,
        bads: Sequence[Any] | None = None,
    ) -> None:
        self.per_lead = per_lead
        self.channels = channels
        self.bads = bads

    def _fit(self, stream: Stream) -> None:
        channels = Channels.read(stream, self.channels, self.bads, "CommonAverageReref")
        groups, reasons = self._groups(channels)
        reasons = dict.fromkeys(channels.bads, "marked bad") | reasons
        group_of: dict[int, int] = {}
        for number, group in enumerate(groups):
            good = [channel for channel in group if channel not in reasons]
            if len(good) == 1:
                reasons[good[0]] = "no other good channel to average with"
            else:
                group_of |= dict.fromkeys(good, number)
        if not group_of:
            raise ValueError(
                f"CommonAverageReref(per_lead={self.per_lead}) finds no two channels to average: "
                f"{summarise(channels.by_label(reasons))}. State their types with "
                "as_trials(channel_type=...)."
            )
        self._kept = np.array(sorted(group_of))
        self._group = np.unique([group_of[c] for c in self._kept], return_inverse=True)[1]
        self.channels_ = [channels.labels[channel] for channel in self._kept]
        self.excluded_ = channels.by_label(reasons)

    def _groups(self, channels: Channels) -> tuple[list[Any], dict[int, str]]:
        if not self.per_lead:
            return [range(len(channels.labels))], not_neural(channels.names, channels.types)
        if not channels.named:
            raise ValueError("per_lead=True reads the leads from names. Pass channels=[...].")
        leads, reasons = find_leads(channels.names, channels.types)
        return [lead.contacts.values() for lead in leads], reasons

    def _kernel(self, layout: Layout) -> Kernel:
        kept = slice(None) if len(self._kept) == layout.shape[0] else self._kept
        # The data to transform may mark more bad channels than fit's did.
        member = (np.arange(self._group.max() + 1)[:, None] == self._group) & ~bad_mask(layout)[
            kept
        ]
        group = self._group if len(member) > 1 else slice(None)

        def subtract(block: Block, out: np.ndarray) -> None:
            series = block.values.reshape(*block.values.shape[:2], -1)[:, kept]
            absent = np.isnan(series[..., :1])
            counted = member & ~absent.mT  # (trial, group, channel)
            counts = counted.sum(axis=2, keepdims=True)
            # A channel left alone would be all zeros, so it becomes absent.
            weights = (counted / np.where(counts > 1, counts, np.nan)).astype(out.dtype)
            means = weights @ (np.where(absent, 0, series) if absent.any() else series)
            np.subtract(series, means[:, group], out=out.reshape(series.shape))

        return Into(layout.take("channel", kept), subtract)
