"""Draw the leads with their bad channels and bipolar pairs, to be checked by eye."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..preprocessing import Channel, flatten_steps

_GAP = 1.7  # between leads, in steps between contacts
_INCHES = 0.36  # per step
_COLOURS = {
    "flat": "#9ecae1",
    "noisy": "#f4877c",
    "disconnected": "#fdc46b",
    "marked bad": "#c5a5d6",
}
_GREY = "0.85"
_LONGEST_ROW = 20  # contacts
_MOST_REASONS = 12  # lines below the figure


class MontageDisplay:
    """The contacts of each lead, with the bad ones in colour and a line for each bipolar pair.

    Each lead is laid flat by itself, in its recorded shape if it has positions, so that none hides
    another. The reasons for leaving channels out stand below. Make one with `from_estimator`.

    Parameters
    ----------
    leads : mapping
        From each lead's name to its ``{contact number: channel}``.
    pairs : sequence of (anode, cathode)
        Channels.
    excluded : mapping
        From each channel that is bad or in no pair to the reason.
    positions : mapping, optional
        From channel to (x, y, z).
    cells : mapping, optional
        From channel to (row, column), for the grids without positions.

    Attributes
    ----------
    points_ : dict
        Where each contact is drawn.
    contacts_ : matplotlib.collections.PathCollection
    lines_ : matplotlib.collections.LineCollection
    ax_ : matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> from skecog import BipolarReref
    >>> reref = BipolarReref(grid=(4, 8), bads=[10]).fit(np.zeros((1, 32)))
    >>> len(MontageDisplay.from_estimator(reref).lines_.get_segments())
    26
    """

    def __init__(
        self,
        leads: Mapping[str, Mapping[int | str, Channel]],
        pairs: Sequence[tuple[Channel, Channel]],
        excluded: Mapping[Channel, str],
        positions: Mapping[Channel, np.ndarray] | None = None,
        cells: Mapping[Channel, tuple[int, int]] | None = None,
    ) -> None:
        self.leads = leads
        self.pairs = pairs
        self.excluded = excluded
        self.positions = positions or {}
        self.cells = cells or {}

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw the pairs that `BipolarReref` chose, or the channels that `FindBadChannels` marked.

        Parameters
        ----------
        estimator : BipolarReref or FindBadChannels, or a Pipeline or Batched that holds them
            Fitted. After `FindBadChannels`, a `BipolarReref` knows its reasons too.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        MontageDisplay
            The drawn display.
        """
        check_is_fitted(estimator)
        steps = [step for step in flatten_steps(estimator, fitted=True) if hasattr(step, "leads_")]
        if not steps:
            raise ValueError(
                f"estimator is a {type(estimator).__name__}. Pass a BipolarReref or a "
                "FindBadChannels, or a pipeline that holds one."
            )
        step = next((step for step in steps if hasattr(step, "pairs_")), steps[0])
        if hasattr(step, "pairs_"):
            pairs, excluded, cells = step.pairs_, step.excluded_, step.cells_
            channels = [channel for pair in pairs for channel in pair]
        else:
            pairs, excluded, cells, channels = [], step.reasons_, {}, step.levels_.index
        # Explicit pairs and scalp electrodes are on no lead, so they are shown together, by name.
        leads = step.leads_ or {"": {str(channel): channel for channel in channels}}
        return cls(leads, pairs, excluded, step.positions_, cells).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the montage.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        MontageDisplay
            This display.
        """
        shapes = _pack([self._flatten(contacts) for contacts in self.leads.values()])
        channels = [channel for contacts in self.leads.values() for channel in contacts.values()]
        points = np.vstack(shapes)
        self.points_ = dict(zip(channels, points, strict=True))
        low, high = points.min(axis=0) - [0.7, 1.3], points.max(axis=0) + 0.7
        size = np.maximum((high - low) * _INCHES, [6, 1])
        note = self._note(width=int(14 * size[0]))
        if ax is None:
            height = size[1] + 1.2 + 0.16 * note.count("\n")
            ax = plt.figure(figsize=(size[0], height), layout="compressed").add_subplot()

        segments = [(self.points_[anode], self.points_[cathode]) for anode, cathode in self.pairs]
        self.lines_ = ax.add_collection(LineCollection(segments, color="C0", lw=3, zorder=1))
        kinds = [self.excluded.get(channel, "").split(":")[0] for channel in channels]
        fill = [_COLOURS.get(kind, _GREY) if kind else "w" for kind in kinds]
        edge = ["0.5" if kind else "C0" for kind in kinds]
        self.contacts_ = ax.scatter(
            points[:, 0], points[:, 1], 170, fill, edgecolors=edge, zorder=2
        )
        keys = {colour: kind for kind, colour in _COLOURS.items()} | {_GREY: "in no pair"}
        if handles := [Patch(color=c, label=kind) for c, kind in keys.items() if c in fill]:
            ax.legend(
                handles=handles,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                borderaxespad=0,
                ncols=len(handles),
                fontsize=8,
                frameon=False,
            )
        for (name, contacts), shape in zip(self.leads.items(), shapes, strict=True):
            x, y = shape.min(axis=0)
            ax.text(x - 0.3, y - 0.45, name, weight="bold", va="bottom", parse_math=False)
            for number, (x, y) in zip(map(str, contacts), shape, strict=True):
                ax.text(x, y, number, size=6, ha="center", va="center_baseline", parse_math=False)
        ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[], aspect="equal")
        counted = "Bipolar pairs" if self.pairs else "Bad channels"
        ax.set_title(f"{counted}: {len(self.pairs or self.excluded)}", pad=20)
        ax.set_xlabel(note, size=8, parse_math=False)
        ax.set_frame_on(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _flatten(self, contacts: Mapping[int | str, Channel]) -> np.ndarray:
        """Where to draw one lead's contacts (contact, 2), about 1 apart."""
        known = np.array([channel in self.positions for channel in contacts.values()])
        recorded = np.array([self.positions[c] for c in contacts.values() if c in self.positions])
        if len(np.unique(recorded, axis=0)) < 2:
            return self._sketch(contacts)
        points = np.empty((len(contacts), 2))
        points[known] = _project(recorded)
        # Those without a position go in a row below.
        points[~known, 0] = points[known, 0].min() + np.arange((~known).sum())
        points[~known, 1] = points[known, 1].max() + 1.2
        return points

    def _sketch(self, contacts: Mapping[int | str, Channel]) -> np.ndarray:
        """A grid's cells or one row; or a circle, for contacts without numbers."""
        if isinstance(next(iter(contacts)), str):
            angles = np.linspace(0, 2 * np.pi, len(contacts), endpoint=False)
            return np.column_stack([np.sin(angles), -np.cos(angles)]) * max(len(angles) / 5, 1)
        if all(channel in self.cells for channel in contacts.values()):
            return np.array([self.cells[channel][::-1] for channel in contacts.values()], float)
        places = np.array(list(contacts)) - min(contacts)
        # A lead that is longer than any strip is wrapped, as text is.
        return np.column_stack(np.divmod(places, _LONGEST_ROW)[::-1]).astype(float)

    def _note(self, width: int) -> str:
        """Each reason, after its channels."""
        channels: dict[str, list[str]] = {}
        for channel, reason in self.excluded.items():
            channels.setdefault(reason, []).append(str(channel))
        lines = []
        for reason, names in channels.items():
            listed = textwrap.shorten(", ".join(names), max(width - len(reason), 30))
            lines.append(f"{listed} ({reason})")
        more = [f"and {len(lines) - _MOST_REASONS} more"] if len(lines) > _MOST_REASONS else []
        return "\n".join(lines[:_MOST_REASONS] + more)


def _project(positions: np.ndarray) -> np.ndarray:
    """Onto the plane that fits best, with the usual step pointing right and of length 1."""
    centred = positions - positions.mean(axis=0)
    plane = centred @ np.linalg.svd(centred)[2][:2].T @ [1, 1j]
    steps = np.diff(plane)
    steps = steps[steps != 0]
    length = np.median(np.abs(steps))
    plane *= np.exp(-1j * np.angle(steps[np.abs(steps) <= 1.2 * length].sum())) / length
    return np.column_stack([plane.real, plane.imag * np.copysign(1, (plane[-1] - plane[0]).imag)])


def _pack(shapes: list[np.ndarray]) -> list[np.ndarray]:
    """Move the shapes onto shelves, the tallest first."""
    sizes = np.array([np.ptp(shape, axis=0) + _GAP for shape in shapes])
    width = max(sizes[:, 0].max(), 1.4 * math.sqrt(sizes.prod(axis=1).sum()))
    placed, x, top, bottom = list(shapes), 0.0, 0.0, 0.0
    for i in np.argsort(-sizes[:, 1].round(), kind="stable"):
        if x + sizes[i, 0] > width:
            x, top = 0.0, bottom
        placed[i] = shapes[i] - shapes[i].min(axis=0) + [x, top]
        x, bottom = x + sizes[i, 0], max(bottom, top + sizes[i, 1])
    return placed
