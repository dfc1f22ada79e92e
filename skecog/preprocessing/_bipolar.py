"""Differences of neighbouring contacts."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..trials import Layout, not_neural
from ._kernel import Block, Into, Kernel
from ._leads import Lead, find_leads
from ._montage import Grid, check_shape, pair_neighbours
from ._reference import Channels, bad_mask, index_of, summarise
from ._step import Step
from ._stream import Stream


class BipolarReref(Step):
    """Subtract from each contact its neighbour, which cancels the shared reference.

    The output channel ``"A1-A2"`` is ``A1 - A2``, placed at their midpoint. It is absent where
    either contact is. Its coordinates ``lead`` and ``contact`` are those of ``A1``.

    Leads and contact numbers are read from the names, whatever their order, case, padding, type
    prefix (``POL``, ``EEG``) or reference suffix (``-Ref``). No pair spans a gap in the numbers,
    uses a bad, scalp or non-neural channel, or is longer than twice its lead's median step. A
    lead that may be a grid (numbered past 12 if its type is ECoG, and past 18 otherwise) needs
    `grid` or positions. :class:`skecog.plotting.MontageDisplay` draws the result.

    Parameters
    ----------
    pairs : "auto" or sequence of (anode, cathode), default="auto"
        ``"auto"`` pairs the neighbours within each lead; unnamed channels are one lead. Explicit
        pairs are names or indices; any with a bad contact are left out, with a warning.
    grid : (rows, columns) or mapping from lead to that, optional
        Contacts are numbered row by row and paired within rows, so the thesis's grid is
        ``(16, 8)``. A bare shape describes the one lead that may be a grid, or those it fits.
    channels : sequence of str, optional
        Channel names, for a plain array.
    bads : sequence of str or int, optional
        Bad channels, besides those that the data mark.

    Attributes
    ----------
    pairs_ : list of (anode, cathode)
        By name or, for unnamed channels, by index.
    excluded_ : dict
        From each channel that is in no pair to the reason.
    leads_ : dict
        From each lead's name to its ``{contact number: channel}``. Empty for explicit pairs.
    positions_ : dict
        From each channel with a position to its (x, y, z).

    Examples
    --------
    >>> step = BipolarReref(channels=["A2", "A1", "EKG", "A3"])
    >>> step.fit_transform(np.array([[2.0, 5.0, 9.0, 1.0]]))
    array([[3., 1.]])
    >>> step.pairs_, step.excluded_
    ([('A1', 'A2'), ('A2', 'A3')], {'EKG': 'not neural, by its name'})
    """

    before_cutting = "channels"
    _columns = "channel"

    def __init__(
        self,
        pairs: str | Sequence[tuple[Any, Any]] = "auto",
        *,
        grid: Grid = None,
        channels: Sequence[str] | None = None,
        bads: Sequence[Any] | None = None,
    ) -> None:
        self.pairs = pairs
        self.grid = grid
        self.channels = channels
        self.bads = bads

    def _fit(self, stream: Stream) -> None:
        channels = Channels.read(stream, self.channels, self.bads, "BipolarReref")
        positions = _positions(stream.layout)
        leads: list[Lead] = []
        if isinstance(self.pairs, str) and self.pairs == "auto":
            leads, reasons = self._find_leads(channels)
            pairs = pair_neighbours(leads, channels.bads, positions, self.grid)
            other = "no good neighbour on its lead"
        else:
            pairs, reasons, other = self._listed_pairs(channels), {}, "not in pairs"
        reasons = dict.fromkeys(channels.bads, "marked bad") | reasons
        unused = set(range(len(channels.labels))).difference(*pairs)
        excluded = channels.by_label({channel: reasons.get(channel, other) for channel in unused})
        if not pairs:
            raise ValueError(
                f"BipolarReref finds no pair among these n_features={len(unused)} channels: "
                f"{summarise(excluded)}. Pass pairs=[(anode, cathode), ...], or use "
                "CommonAverageReref."
            )
        labels = channels.labels
        self._pairs, self.excluded_ = np.array(pairs), excluded
        self.pairs_ = [(labels[anode], labels[cathode]) for anode, cathode in pairs]
        placed = np.flatnonzero(np.isfinite(positions).all(axis=1))
        self.positions_ = {labels[channel]: positions[channel] for channel in placed}
        self.leads_: dict[str, dict[int, Any]] = {}
        for lead in leads:
            contacts = {number: labels[channel] for number, channel in lead.contacts.items()}
            taken = lead.name in self.leads_  # by a lead of another type or spelling
            self.leads_[f"{lead.name} ({min(contacts.values())})" if taken else lead.name] = (
                contacts
            )

    def _find_leads(self, channels: Channels) -> tuple[list[Lead], dict[int, str]]:
        if channels.named:
            return find_leads(channels.names, channels.types)
        reasons = not_neural(channels.names, channels.types)
        neural = [channel for channel in channels.labels if channel not in reasons]
        if self.grid is not None and np.prod(check_shape(self.grid)) != len(neural):
            raise ValueError(
                f"grid={self.grid!r} does not hold the n_features={len(neural)} unnamed channels. "
                "Pass their (rows, columns), or name them with channels=..."
            )
        kind = "ecog" if "ecog" in channels.types else ""
        return [Lead("", kind, dict(enumerate(neural, 1)))] if neural else [], reasons

    def _listed_pairs(self, channels: Channels) -> list[tuple[int, int]]:
        listed = np.array(self.pairs, object)
        if listed.ndim != 2 or listed.shape[1] != 2 or self.grid is not None:
            raise ValueError(
                f"pairs={self.pairs!r} must be 'auto' or, without grid, a list of (anode, cathode)."
            )
        labels = channels.labels
        pairs = [(index_of(a, labels, "pairs"), index_of(c, labels, "pairs")) for a, c in listed]
        if len(set(pairs)) < len(pairs) or any(anode == cathode for anode, cathode in pairs):
            raise ValueError(f"pairs={self.pairs!r} repeats a pair, or a channel within one.")
        if bad := [labels[c] for c in sorted(channels.bads.intersection(np.ravel(pairs)))]:
            warnings.warn(f"The pairs with the bad channels {bad} are left out.", stacklevel=5)
        return [pair for pair in pairs if channels.bads.isdisjoint(pair)]

    def _kernel(self, layout: Layout) -> Kernel:
        pairs = self._pairs
        # Along a row both contacts step by one, so that one subtraction of slices does it all.
        starts = np.flatnonzero(np.r_[True, (np.diff(pairs, axis=0) != 1).any(axis=1)])
        rows = np.column_stack([starts, pairs[starts], np.diff(starts, append=len(pairs))]).tolist()

        def subtract(block: Block, out: np.ndarray) -> None:
            values = block.values
            for start, anode, cathode, n in rows:
                ends = values[:, anode : anode + n], values[:, cathode : cathode + n]
                np.subtract(*ends, out=out[:, start : start + n])

        return Into(self._paired(layout), subtract)

    def _paired(self, layout: Layout) -> Layout:
        """The layout with the pairs' labels: the anode's, but for names, bads and positions."""
        paired = layout.take("channel", self._pairs[:, 0])
        if not layout.labelled:
            return paired
        labels = {"channel": np.array([f"{anode}-{cathode}" for anode, cathode in self.pairs_])}
        if self.leads_:
            places = {
                c: (lead, n) for lead, contacts in self.leads_.items() for n, c in contacts.items()
            }
            anodes = zip(*(places[anode] for anode, _ in self.pairs_), strict=True)
            labels["lead"], labels["contact"] = map(np.array, anodes)
        if "bad" in layout.coords:  # the data to transform may mark more than fit's did
            labels["bad"] = bad_mask(layout)[self._pairs].any(axis=1)
        for axis, values in zip("xyz", _positions(layout).T, strict=True):
            if axis in layout.coords:
                labels[axis] = values[self._pairs].mean(axis=1)
        coords = {name: (("channel",), values) for name, values in labels.items()}
        return replace(paired, coords={**paired.coords, **coords})


def _positions(layout: Layout) -> np.ndarray:
    """(channel, 3), NaN where unknown. A flat layout may give x and y alone."""
    positions = np.zeros((layout.shape[0], 3))
    for column, axis in zip(positions.T, "xyz", strict=True):
        if axis in layout.coords:
            column[:] = layout.get(axis)
    unplaced = ~positions.any(axis=1)
    if unplaced.sum() > 1:  # zeros stand for "unknown", though one contact may be the origin
        positions[unplaced] = np.nan
    return positions
