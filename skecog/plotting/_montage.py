"""Draw a bipolar montage, to be checked by eye."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

_GAP = 1.7  # between leads, in steps between contacts
_INCHES = 0.36  # per step


class MontageDisplay:
    """The contacts of each lead, with a line for each bipolar pair.

    Each lead is laid flat by itself, in its recorded shape if it has positions, so that none hides
    another. Make one with `from_estimator`.

    Parameters
    ----------
    leads : mapping
        From each lead's name to its ``{contact number: channel}``.
    pairs : sequence of (anode, cathode)
        Channels.
    excluded : mapping
        From each channel that is in no pair to the reason.
    positions : mapping, optional
        From channel to (x, y, z).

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
        leads: Mapping[str, Mapping[Any, Any]],
        pairs: Sequence[tuple[Any, Any]],
        excluded: Mapping[Any, str],
        positions: Mapping[Any, np.ndarray] | None = None,
    ) -> None:
        self.leads = leads
        self.pairs = pairs
        self.excluded = excluded
        self.positions = positions or {}

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Draw the pairs that a `BipolarReref` chose.

        Parameters
        ----------
        estimator : BipolarReref
            Fitted.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        MontageDisplay
            The drawn display.
        """
        check_is_fitted(estimator)
        if not hasattr(estimator, "pairs_"):
            raise ValueError(f"estimator is a {type(estimator).__name__}. Pass its BipolarReref.")
        # Explicit pairs know of no leads, so their channels are shown together, by name.
        leads = estimator.leads_ or {"": {str(c): c for pair in estimator.pairs_ for c in pair}}
        return cls(leads, estimator.pairs_, estimator.excluded_, estimator.positions_).plot(ax)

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
            height = size[1] + 0.9 + 0.16 * note.count("\n")
            ax = plt.figure(figsize=(size[0], height), layout="compressed").add_subplot()

        segments = [(self.points_[anode], self.points_[cathode]) for anode, cathode in self.pairs]
        self.lines_ = ax.add_collection(LineCollection(segments, color="C0", lw=3, zorder=1))
        unused = np.array([channel in self.excluded for channel in channels])
        fill, edge = np.where(unused, "0.85", "w").tolist(), np.where(unused, "0.6", "C0").tolist()
        self.contacts_ = ax.scatter(
            points[:, 0], points[:, 1], 170, fill, edgecolors=edge, zorder=2
        )
        for (name, contacts), shape in zip(self.leads.items(), shapes, strict=True):
            x, y = shape.min(axis=0)
            ax.text(x - 0.3, y - 0.45, name, weight="bold", va="bottom", parse_math=False)
            for number, (x, y) in zip(contacts, shape, strict=True):
                ax.text(x, y, number, size=6, ha="center", va="center_baseline", parse_math=False)
        ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), xticks=[], yticks=[], aspect="equal")
        ax.set_title(f"{len(self.pairs)} bipolar pairs")
        ax.set_xlabel(note, size=8, parse_math=False)
        ax.set_frame_on(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _flatten(self, contacts: Mapping[Any, Any]) -> np.ndarray:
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

    def _sketch(self, contacts: Mapping[Any, Any]) -> np.ndarray:
        """Rows that end where the pairs do; or a circle, for contacts without numbers."""
        if isinstance(next(iter(contacts)), str):
            angles = np.linspace(0, 2 * np.pi, len(contacts), endpoint=False)
            return np.column_stack([np.sin(angles), -np.cos(angles)]) * max(len(angles) / 5, 1)
        ends = [
            after
            for (number, anode), (after, cathode) in itertools.pairwise(contacts.items())
            if after == number + 1 and (anode, cathode) not in self.pairs
            if anode not in self.excluded and cathode not in self.excluded
        ]
        numbers = np.array(list(contacts))
        columns = math.gcd(*(end - min(numbers[0], 1) for end in ends))
        if columns < 2:
            return np.column_stack([numbers - numbers[0], 0 * numbers]).astype(float)
        return np.column_stack(np.divmod(numbers - min(numbers[0], 1), columns)[::-1]).astype(float)

    def _note(self, width: int) -> str:
        others = [str(channel) for channel in self.excluded if channel not in self.points_]
        lines = ["Grey contacts are in no pair."] * (len(others) < len(self.excluded))
        if others:
            lines.append(textwrap.fill(f"Also left out: {', '.join(others)}", width, max_lines=5))
        return "\n".join(lines)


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
