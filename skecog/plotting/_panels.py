"""What the Displays share: axes, labels and time-frequency maps."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from .._captions import milliseconds, plain

Panels = Axes | Sequence[Axes] | np.ndarray | None  # where to draw; None for a new figure

PANEL = (4.8, 3.6)  # inches
AXIS_LABELS = {"freq": "Frequency (Hz)", "window": "Window centre (s)", "time": "Time (s)"}
_EDGE: dict[str, Any] = {"facecolor": (1, 1, 1, 0.3), "hatch": "///", "edgecolor": "0.45", "lw": 0}


def panels(ax: Panels, n_rows: int, n_columns: int) -> list[Axes]:
    """The axes given, or those of a new figure, as a flat list."""
    if ax is None:
        size = (PANEL[0] * n_columns, PANEL[1] * n_rows)
        ax = plt.figure(figsize=size, layout="constrained").subplots(n_rows, n_columns)
    axes = list(np.array(ax).flat)
    if len(axes) != n_rows * n_columns:
        raise ValueError(f"ax has {len(axes)} axes, but this plot needs {n_rows * n_columns}.")
    return axes


def wrapped_panels(ax: Panels, n_panels: int, most_columns: int) -> list[Axes]:
    """The axes given, or those of a new figure with as many rows as they need."""
    n_rows = math.ceil(n_panels / most_columns) if ax is None else 1
    axes = panels(ax, n_rows, math.ceil(n_panels / n_rows))
    for spare in axes[n_panels:]:
        spare.remove()
    return axes[:n_panels]


def subject_panels(ax: Panels, subjects: Collection[object]) -> list[Axes]:
    """One titled panel for each subject."""
    axes = wrapped_panels(ax, len(subjects), most_columns=3)
    for panel, subject in zip(axes, subjects, strict=True):
        panel.set_title("" if subject is None else f"Subject {plain(subject)}")
    return axes


def check_one_subject(result: Any) -> None:
    """Refuse a `GroupResult` where one subject's result is needed."""
    if isinstance(result, Mapping) and not isinstance(result, xr.Dataset):
        raise ValueError(
            "This display shows one subject, but result is a group. Pass group[name], with a "
            f"name among {list(result)}."
        )


def name_ticks(axis: Axis, names: Sequence[str], most: int = 20, **style: Any) -> None:
    """Label the positions 0, 1, ... of an axis, leaving some out if they would collide."""
    places = range(0, len(names), -(-len(names) // most))
    axis.set_ticks(places, [plain(names[i]) for i in places], **style)


def layer_places(models: Sequence[str]) -> np.ndarray:
    """Where to draw each layer along an axis, with a gap between models that have several."""
    changes = np.array(models[1:]) != np.array(models[:-1])
    gaps = np.append(0, np.cumsum(changes)) * (len(set(models)) < len(models))
    return np.arange(len(models)) + gaps


def name_all(axis: Axis, places: np.ndarray, names: Sequence[str]) -> None:
    """Label every place of a horizontal axis, in type that is small enough."""
    size = min(max(230 / (np.ptp(places) + 1), 4), 9)
    axis.set_ticks(places, [plain(name) for name in names], rotation=90, size=size)


def window_dim(values: xr.DataArray) -> str | None:
    """The name of the axis that runs along time."""
    return next((dim for dim in ("window", "time") if dim in values.dims), None)


def axis_label(values: xr.DataArray, dim: str) -> str:
    """The axis's name, with its unit if it has labels."""
    if dim not in values.coords:
        return {"freq": "Frequency number", "window": "Window number"}.get(dim, "Sample")
    return AXIS_LABELS[dim]


def label_x(ax: Axes, values: xr.DataArray, dim: str) -> None:
    """Label the horizontal axis. Windows are placed in seconds, and named in milliseconds."""
    ax.set_xlabel(axis_label(values, dim))
    if dim == "window" and dim in values.coords:
        ax.xaxis.set_major_formatter(lambda seconds, _: milliseconds(seconds))
        ax.set_xlabel("Window centre (ms)")


def is_logarithmic(values: xr.DataArray) -> bool:
    """Whether the frequencies are best shown on a logarithmic axis."""
    freqs = np.sort(values["freq"].values)
    steps = np.diff(freqs)
    if len(freqs) < 2 or freqs[0] <= 0:
        return False
    return steps[-1] > 1.5 * steps[0] or steps[0] > 2 * freqs[0]  # or the axis would reach below 0


def logarithmic(ax: Axes, which: str) -> None:
    """Make an axis logarithmic, with plain numbers at 1, 2, 5, 10, ..."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_time_frequency(ax: Axes, values: xr.DataArray, label: str, **style: Any) -> QuadMesh:
    """Draw (freq, time) values with a colour bar, and hatch what the ``edge`` coordinate marks."""
    dim = window_dim(values) or "time"
    values = values.transpose("freq", dim)
    values = values.isel({d: np.argsort(values[d].values) for d in values.dims})
    freqs, log = values["freq"].values.astype(float), is_logarithmic(values)
    x, y = _borders(values[dim].values), np.exp(_borders(np.log(freqs))) if log else _borders(freqs)
    mesh = ax.pcolormesh(x, y, values.values, rasterized=True, **style)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    if "edge" in values.coords and values["edge"].any():
        edge = values["edge"].broadcast_like(values).transpose("freq", dim).values
        for row, touched in enumerate(edge):
            ends = x[np.flatnonzero(np.diff(touched, prepend=False, append=False))].reshape(-1, 2)
            spans = [(start, stop - start) for start, stop in ends]
            ax.broken_barh(spans, (y[row], y[row + 1] - y[row]), **_EDGE)
        leaks = "baseline_leak" in values.coords and values["baseline_leak"].any()
        cause = "reached by the epoch's ends" + ", or leaking into the baseline" * bool(leaks)
        ax.legend(handles=[Patch(label=cause, **_EDGE)], loc="upper right", fontsize="x-small")
    if log:
        logarithmic(ax, "y")
    label_x(ax, values, dim)
    ax.set(ylabel=axis_label(values, "freq"), xlim=x[[0, -1]], ylim=y[[0, -1]])
    return mesh


def say_empty(ax: Axes, text: str = "No site is significant") -> None:
    """Explain a panel that has nothing to show."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center")


def _borders(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres[0] + np.array([-0.5, 0.5]) * (abs(centres[0]) or 1)
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])
