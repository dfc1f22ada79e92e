"""Re-reference channels: to their neighbours, or to their common average."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from .._parameters import within
from .._warnings import warn
from ..trials import Layout, match_names
from ._baseline import centre
from ._leads import Channel, Grid, Lead, check_shape, find_leads, leads_by_name, pair_neighbours
from ._step import Apply, Stage, Step, Stream

_LEAST_SAMPLES, _LEAST_PEERS = 100, 3  # for a channel to be called noisy among the others


def bipolar(values: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The differences within `pairs`, (pair, 2), of the channels of (trial, channel, ...)."""
    differences = values.take(pairs[:, 0], axis=1)
    differences -= values.take(pairs[:, 1], axis=1)
    return differences


def common_average(values: np.ndarray, groups: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Subtract from each channel of (trial, channel, ...) the mean of its group.

    `groups` numbers each channel's group from 0, and `counted` marks those that enter the means.
    """
    series = values.reshape(*values.shape[:2], -1)
    absent = np.isnan(series[..., :1])
    members = (np.arange(groups.max() + 1)[:, None] == groups) & counted & ~absent.mT
    counts = members.sum(axis=2, keepdims=True)  # (trial, group, 1)
    # A channel left alone would be all zeros, so it becomes absent.
    weights = (members / np.where(counts > 1, counts, np.nan)).astype(values.dtype)
    means = weights @ (np.where(absent, 0, series) if absent.any() else series)
    return (series - (means[:, groups] if groups.any() else means)).reshape(values.shape)


def relative_noise(series: np.ndarray) -> np.ndarray:
    """For each channel of (trial, channel, time), how many times the usual noise it has."""
    if series.shape[1] < _LEAST_PEERS or series[:, 0].size < _LEAST_SAMPLES or series.shape[2] < 2:
        return np.ones(series.shape[1])
    centred = np.nan_to_num(centre(series)[0])
    live = centred.any(axis=2, keepdims=True)  # neither absent nor flat
    # What all channels share, such as the reference and the mains, would hide their own noise.
    own = (centred - np.median(centred, axis=1, keepdims=True)) * live
    ratios, n_live = [], np.maximum(live.sum(axis=(0, 2)), 1)
    for part in (own, np.diff(own)):
        power = np.vecdot(part, part).sum(axis=0, dtype=float) / n_live
        ratios.append(power / np.median(power[power > 0]) if power.any() else power)
    return np.sqrt(np.max(ratios, axis=0))


@dataclass(frozen=True)
class Channels:
    """Names (or else indices) and types, in the data's order, and why some are not to be used."""

    labels: list[Channel]
    named: bool
    types: list[str]
    bads: dict[int, str]
    others: dict[int, str]  # triggers and other sensors

    @classmethod
    def read(
        cls,
        stream: Stream,
        names: Sequence[str] | None,
        bads: Sequence[Channel] | None,
        step: str,
        least: int = 2,
    ) -> "Channels":
        """Join a step's `channels` and `bads` with the labels of its input."""
        stream.refuse_stack(step)
        layout = stream.layout
        size = layout.shape[0] if layout.dims[0] == "channel" else 1
        if size < least:
            raise ValueError(
                f"{step} needs two or more channels, but X has {layout.describe()} after trial "
                f"(n_features={layout.shape[0]})."
            )
        given = _labels(layout, names)
        types, found = (_texts(layout, name, size) for name in ("channel_type", "bad_reason"))
        labels: list[Channel] = given or list(range(size))
        kinds = stream.kinds(layout if given is None else layout.named(given))
        others = {c: why for c, why in kinds.reasons.items() if kinds.kinds[c] != "bad"}
        listed = [] if bads is None else [bads] if isinstance(bads, str) else bads
        marked = np.flatnonzero(kinds.kinds == "bad").tolist()
        marked += [index_of(bad, labels, "bads") for bad in listed]
        reasons = {channel: found[channel] or "marked bad" for channel in marked}
        return cls(labels, given is not None, types, reasons, others)

    @property
    def names(self) -> list[str]:
        """Names to parse. Unnamed channels read as one lead, numbered from 1."""
        return [str(label if self.named else n) for n, label in enumerate(self.labels, 1)]

    def by_label(self, reasons: dict[int, str]) -> dict[Channel, str]:
        """`reasons` in the data's order, under the channels' own labels."""
        return {self.labels[channel]: reasons[channel] for channel in sorted(reasons)}


class BipolarReref(Step):
    """Subtract from each contact its neighbour, which cancels the shared reference.

    The output channel ``"A1-A2"`` is ``A1 - A2``, placed at their midpoint. It is absent where
    either contact is. Its coordinates ``lead`` and ``contact`` are those of ``A1``.

    Leads and contact numbers are read from the names, whatever their order, case, padding, type
    prefix (``POL``, ``EEG``) or reference suffix (``-Ref``). No pair spans a gap in the numbers,
    uses a bad, scalp or non-neural channel, or is longer than twice its lead's median step. A
    lead that may be a grid (numbered past 12 if its type is ECoG, and past 18 otherwise) needs
    `grid` or positions, and so does a smaller one whose signals are correlated as a grid's are.
    :class:`skecog.plotting.MontageDisplay` draws the result.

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
    cells_ : dict
        From each channel on a lead that `grid` describes to its (row, column).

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
        pairs: str | Sequence[tuple[Channel, Channel]] = "auto",
        *,
        grid: Grid = None,
        channels: Sequence[str] | None = None,
        bads: Sequence[Channel] | None = None,
    ) -> None:
        self.pairs = pairs
        self.grid = grid
        self.channels = channels
        self.bads = bads

    def _fit(self, stream: Stream) -> None:
        channels = Channels.read(stream, self.channels, self.bads, "BipolarReref")
        positions = _positions(stream.layout)
        leads: list[Lead] = []
        cells: dict[int, tuple[int, int]] = {}
        if isinstance(self.pairs, str) and self.pairs == "auto":
            leads, reasons = self._find_leads(channels)
            sample = cache(stream.sample_series)
            pairs, cells = pair_neighbours(leads, channels.bads, positions, self.grid, sample)
            other = "no good neighbour on its lead"
        else:
            pairs, reasons, other = self._listed_pairs(channels), {}, "not in pairs"
        reasons = channels.bads | reasons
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
        self.leads_ = leads_by_name(leads, labels)
        self.positions_ = known_positions(stream.layout, labels)
        self.cells_ = {labels[channel]: cell for channel, cell in cells.items()}

    def _find_leads(self, channels: Channels) -> tuple[list[Lead], dict[int, str]]:
        if channels.named:
            return find_leads(channels.names, channels.types, channels.others)
        reasons = channels.others
        neural = [channel for channel in range(len(channels.labels)) if channel not in reasons]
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
        if bad := [labels[c] for c in sorted(channels.bads.keys() & np.ravel(pairs).tolist())]:
            warn(f"The pairs with the bad channels {bad} are left out.")
        return [pair for pair in pairs if channels.bads.keys().isdisjoint(pair)]

    def _describe(self) -> str:
        return f"Re-referenced to {len(self.pairs_)} bipolar pairs.{_left_out(self.excluded_)}"

    def _stage(self, layout: Layout) -> Stage:
        return Apply(self._paired(layout), partial(bipolar, pairs=self._pairs))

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
            if _has_position(layout, axis):
                labels[axis] = values[self._pairs].mean(axis=1)
        kept = {name: coord for name, coord in paired.coords.items() if name != "bad_reason"}
        return replace(paired, coords=kept).along("channel", **labels)


class CommonAverageReref(Step):
    """Subtract the mean of the good neural channels from each of them.

    ``out[c] = x[c] - mean(x[good])`` at every sample. Bad and non-neural channels, which are
    recognised as in :class:`BipolarReref`, are in neither the mean nor the output. An absent
    channel is skipped in that trial's mean, and stays absent.

    One noisy channel would add its noise to all others. So `fit` measures how far each channel
    lies from the median of the channels, and how much that changes between samples. A channel in
    which either is over `max_noise` times the usual stays in the output, but not in the mean.

    Parameters
    ----------
    per_lead : bool, default=False
        Take one mean for each strip, grid or depth electrode, as told by the channels' names.
    max_noise : float or None, default=4
        The limit for a channel to count in the mean. With ``None``, all good channels count.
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
    noisy_ : dict
        From each channel that is left out of the mean to how many times the usual its noise is.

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
        max_noise: float | None = 4.0,
        channels: Sequence[str] | None = None,
        bads: Sequence[Channel] | None = None,
    ) -> None:
        self.per_lead = per_lead
        self.max_noise = max_noise
        self.channels = channels
        self.bads = bads

    def _fit(self, stream: Stream) -> None:
        channels = Channels.read(stream, self.channels, self.bads, "CommonAverageReref")
        groups, reasons = self._groups(channels)
        reasons = channels.bads | reasons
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
        limit = np.inf if self.max_noise is None else within("max_noise", self.max_noise, 2)
        noise = np.ones(len(self._kept))
        if limit < np.inf:
            sample = stream.take_channels(self._kept).sample_series()
            for number in range(self._group.max() + 1):
                noise[self._group == number] = relative_noise(sample[:, self._group == number])
        self._quiet = noise <= limit
        self.noisy_ = {self.channels_[c]: float(noise[c]) for c in np.flatnonzero(~self._quiet)}

    def _describe(self) -> str:
        mean = "each lead's average" if self.per_lead else "the common average"
        noisy = f", without the noisy {', '.join(map(str, self.noisy_))}" if self.noisy_ else ""
        return f"Re-referenced to {mean}{noisy}.{_left_out(self.excluded_)}"

    def _groups(self, channels: Channels) -> tuple[list[Iterable[int]], dict[int, str]]:
        if not self.per_lead:
            return [range(len(channels.labels))], channels.others
        if not channels.named:
            raise ValueError("per_lead=True reads the leads from names. Pass channels=[...].")
        leads, reasons = find_leads(channels.names, channels.types, channels.others)
        return [lead.contacts.values() for lead in leads], reasons

    def _add_stage(self, stream: Stream) -> Stream:
        return super()._add_stage(stream.take_channels(self._kept) if self.excluded_ else stream)

    def _stage(self, layout: Layout) -> Stage:
        counted = self._quiet & ~bad_mask(layout)  # later data may mark more than fit's did
        return Apply(layout, partial(common_average, groups=self._group, counted=counted))


def index_of(channel: Channel, labels: list[Channel], parameter: str) -> int:
    """The place of a channel that the user gave by name or by index."""
    if not isinstance(channel, bool | np.bool_):
        if channel in labels:
            return labels.index(channel)
        if isinstance(labels[0], str) and isinstance(channel, str):
            if (found := match_names([channel], labels)[0]) >= 0:
                return int(found)
        elif isinstance(labels[0], str) and channel in range(len(labels)):
            return int(channel)
    raise ValueError(
        f"{parameter} has {channel!r}, which is not among the n_features={len(labels)} channels "
        f"{labels}. Give their names or, counting from 0, their indices."
    )


def summarise(excluded: dict[Channel, str]) -> str:
    """Each reason once, with its first few channels."""
    groups: dict[str, list[str]] = {}
    for channel, reason in excluded.items():
        groups.setdefault(reason, []).append(str(channel))
    return "; ".join(
        f"{', '.join(names[:4])}{', ...' if names[4:] else ''} ({reason})"
        for reason, names in groups.items()
    )


def _left_out(excluded: dict[Channel, str]) -> str:
    return f" Left out: {summarise(excluded)}." if excluded else ""


def bad_mask(layout: Layout) -> np.ndarray:
    """Which channels the labels mark as bad."""
    bad = layout.get("bad")
    return np.zeros(layout.shape[0], bool) if bad is None else bad.astype(bool)


def _texts(layout: Layout, name: str, size: int) -> list[str]:
    """Each channel's text in the coordinate `name`, or "" where it has none."""
    values = np.broadcast_to(layout.coords[name][1] if name in layout.coords else "", size)
    return [value if isinstance(value, str) else "" for value in values.tolist()]


def _labels(layout: Layout, names: Sequence[str] | None) -> list[Channel] | None:
    known = None if layout.channels is None else layout.channels.tolist()
    if names is None:
        return known
    given = np.atleast_1d(names).tolist()
    if known is not None and given != known:
        raise ValueError(f"channels={given} contradicts the data's labels, {known}. Leave it out.")
    if not len(given) == len(set(given)) == layout.shape[0]:
        raise ValueError(
            f"channels has {len(set(given))} distinct names among {len(given)}, but X has "
            f"n_features={layout.shape[0]} channels. Give each channel its own."
        )
    return given


def known_positions(layout: Layout, labels: list[Channel]) -> dict[Channel, np.ndarray]:
    """The (x, y, z) of each channel that has a position."""
    placed = zip(labels, _positions(layout), strict=False)
    return {label: position for label, position in placed if np.isfinite(position).all()}


def _has_position(layout: Layout, axis: str) -> bool:
    """Whether any channel has a value along `axis`. The z of a flat table of electrodes is NaN."""
    return axis in layout.coords and not np.isnan(layout.coords[axis][1].astype(float)).all()


def _positions(layout: Layout) -> np.ndarray:
    """(channel, 3), NaN where unknown. A flat layout may give x and y alone."""
    positions = np.zeros((layout.shape[0], 3))
    for column, axis in zip(positions.T, "xyz", strict=True):
        if _has_position(layout, axis):
            column[:] = layout.get(axis)
    unplaced = ~positions.any(axis=1)
    # Zeros stand for "unknown", though one contact may be the origin.
    if unplaced.sum() > 1 or unplaced.all():
        positions[unplaced] = np.nan
    return positions
