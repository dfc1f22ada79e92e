"""What the re-referencing steps know of the channels, from labels and from their parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..trials import Layout
from ._stream import Stream


@dataclass(frozen=True)
class Channels:
    """Names (or else indices), types and bad marks, in the data's order."""

    labels: list[Any]
    named: bool
    types: list[str]
    bads: frozenset[int]

    @classmethod
    def read(
        cls, stream: Stream, names: Sequence[str] | None, bads: Sequence[Any] | None, step: str
    ) -> "Channels":
        """Join a step's `channels` and `bads` with the labels of its input."""
        stream.refuse_stack(step)
        layout, size = stream.layout, stream.layout.shape[0]
        if layout.dims[0] != "channel" or size < 2:
            raise ValueError(
                f"{step} needs two or more channels, but X has {layout.describe()} after trial "
                f"(n_features={size})."
            )
        labels = _labels(layout, names)
        named, types = labels is not None, layout.get("channel_type")
        labels = list(range(size)) if labels is None else labels
        marked = np.flatnonzero(bad_mask(layout)).tolist()
        listed = [] if bads is None else [bads] if isinstance(bads, str) else bads
        return cls(
            labels,
            named,
            [""] * size if types is None else [t if isinstance(t, str) else "" for t in types],
            frozenset(marked + [index_of(bad, labels, "bads") for bad in listed]),
        )

    @property
    def names(self) -> list[str]:
        """Names to parse. Unnamed channels read as one lead, numbered from 1."""
        return [str(label if self.named else label + 1) for label in self.labels]

    def by_label(self, reasons: dict[int, str]) -> dict[Any, str]:
        """`reasons` in the data's order, under the channels' own labels."""
        return {self.labels[channel]: reasons[channel] for channel in sorted(reasons)}


def index_of(channel: Any, labels: list[Any], parameter: str) -> int:
    """The place of a channel that the user gave by name or by index."""
    if not isinstance(channel, bool | np.bool_):
        if channel in labels:
            return labels.index(channel)
        if isinstance(channel, int | np.integer) and isinstance(labels[0], str):
            labels = list(range(len(labels)))
            return index_of(channel, labels, parameter)
    raise ValueError(
        f"{parameter} has {channel!r}, which is not among the n_features={len(labels)} channels "
        f"{labels}. Give their names or, counting from 0, their indices."
    )


def summarise(excluded: dict[Any, str]) -> str:
    """Each reason once, with its first few channels."""
    groups: dict[str, list[str]] = {}
    for channel, reason in excluded.items():
        groups.setdefault(reason, []).append(str(channel))
    return "; ".join(
        f"{', '.join(names[:4])}{', ...' if names[4:] else ''} ({reason})"
        for reason, names in groups.items()
    )


def bad_mask(layout: Layout) -> np.ndarray:
    """Which channels the labels mark as bad."""
    bad = layout.get("bad")
    return np.zeros(layout.shape[0], bool) if bad is None else bad.astype(bool)


def _labels(layout: Layout, names: Sequence[str] | None) -> list[Any] | None:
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
