"""Each site's best layer or window, as maps and proportions (figures 2-9 and 2-10)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize
from scipy.spatial import KDTree

from ..trials import lead_key
from ._panels import axis_label, name_ticks, panels, plain, say_empty, window_dim

Grid = tuple[int, int] | Mapping[str, tuple[int, int]]


class AssignmentDisplay:
    """For each band, a map of the sites' best layer or window, above their proportions.

    Sites that are not significant are left open. Make one with `from_result`.

    Parameters
    ----------
    choices : mapping from band to array of shape (site,)
        Each site's index into `names`, or -1 if it has none.
    names : sequence of str
        The layers or windows, in order.
    points : array of shape (site, 2) or None
        Where to draw the sites. ``None`` puts them in rows, and says so.
    label : str
        What `names` are.

    Attributes
    ----------
    proportions_ : dict of ndarray
        By band, each name's share of the assigned sites.
    sites_ : dict of matplotlib.collections.EllipseCollection
    ax_ : list of matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> choices, points = {"gamma": np.array([0, 0, 1, -1])}, np.c_[0:4, 0:4]
    >>> AssignmentDisplay(choices, ["low", "high"], points, "Layer").plot().proportions_["gamma"]
    array([0.666..., 0.333...])
    """

    def __init__(
        self,
        choices: Mapping[str, np.ndarray],
        names: Sequence[str],
        points: np.ndarray | None,
        label: str,
    ) -> None:
        self.choices = choices
        self.names = names
        self.points = points
        self.label = label

    @classmethod
    def from_result(
        cls,
        result: Any,
        kind: str = "layer",
        *,
        grid: Grid | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a study's assignments.

        Parameters
        ----------
        result : EncodingResult
            The study.
        kind : {"layer", "window"}, default="layer"
            Which choice to show.
        grid : (rows, columns) or mapping from lead to that, optional
            Of the sites, or of the contacts that were paired within rows. By default the sites'
            positions are used, and without those the sites are drawn in rows, in their order.
        ax : array of Axes of shape (2, n_bands), optional
            The maps, then the proportions. By default a new figure.

        Returns
        -------
        AssignmentDisplay
            The drawn display.
        """
        dim = {"layer": "layer", "window": window_dim(result.r)}.get(kind)
        if dim is None:
            raise ValueError(f"kind={kind!r} must be 'layer', or 'window' if there are windows.")
        options, best = result.r[dim].values, getattr(result, f"best_{kind}")
        index = (best.values[..., None] == options).argmax(axis=-1)
        bands = list(result.settings["bands"]) or [""]
        rows = np.where(result.best_significant, index, -1).reshape(len(bands), -1)
        names = [name if kind == "layer" else f"{name:.4g}" for name in options.tolist()]
        label = "Layer" if kind == "layer" else axis_label(result.r, dim)
        points = _place(best.isel(band=0, missing_dims="ignore"), grid)
        return cls(dict(zip(bands, rows, strict=True)), names, points, label).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the maps and the proportions.

        Parameters
        ----------
        ax : array of Axes of shape (2, n_bands), optional
            The maps, then the proportions. By default a new figure.

        Returns
        -------
        AssignmentDisplay
            This display.
        """
        axes, n = panels(ax, 2, len(self.choices)), len(self.names)
        scale = ScalarMappable(
            Normalize(-0.5, n - 0.5), matplotlib.colormaps["plasma"].resampled(n)
        )
        colours = scale.to_rgba(np.arange(n))
        self.sites_, self.proportions_ = {}, {}
        for number, (band, choice) in enumerate(self.choices.items()):
            top, bottom = axes[number], axes[number + len(self.choices)]
            assigned = choice[choice >= 0]
            title = f"{plain(band)}: " * bool(band) + f"{len(assigned)} of {len(choice)} sites"
            self.sites_[band] = self._map(top, np.where(choice[:, None] < 0, 1.0, colours[choice]))
            bar = top.figure.colorbar(scale, ax=top, label=self.label)
            name_ticks(bar.ax.yaxis, self.names, size="small")
            top.set_title(title)
            self.proportions_[band] = np.bincount(assigned, minlength=n) / max(len(assigned), 1)
            bottom.bar(
                np.arange(n), self.proportions_[band], color=colours, edgecolor="0.3", lw=0.5
            )
            name_ticks(bottom.xaxis, self.names, rotation=90)
            bottom.set(xlabel=self.label, ylabel="Proportion of sites", title=title)
            bottom.set_ylim(0, 1.1 * self.proportions_[band].max() or 1)
            if not len(assigned):
                say_empty(bottom)
        self.ax_, self.figure_ = axes, axes[0].figure
        return self

    def _map(self, ax: Axes, colours: np.ndarray) -> EllipseCollection:
        points = self.points
        if points is None:
            points = _rows(np.arange(len(colours)), math.ceil(math.sqrt(len(colours))))
            ax.set_xlabel("In order, not by position")
        distinct, pitch = np.unique(points, axis=0), 1.0
        if len(distinct) > 1:
            pitch = np.median(KDTree(distinct).query(distinct, 2)[0][:, 1])
        sites = EllipseCollection(
            [0.85 * pitch],
            [0.85 * pitch],
            [0],
            units="xy",
            offsets=points,
            offset_transform=ax.transData,
            facecolors=colours,
            edgecolors="0.55",
            linewidths=0.5,
        )
        ax.add_collection(sites)
        low, high = points.min(axis=0) - pitch, points.max(axis=0) + pitch
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xticks=[], yticks=[])
        return sites


def _place(sites: xr.DataArray, grid: Grid | None) -> np.ndarray | None:
    """Where to draw each site, (site, 2), if that is known."""
    if grid is not None:
        return _on_grid(sites, grid)
    axes = [sites[name].broadcast_like(sites).values for name in "xyz" if name in sites.coords]
    positions = np.column_stack(axes) if sites.ndim == 1 and len(axes) > 1 else np.zeros((0, 2))
    positions = positions[:, np.isfinite(positions).any(axis=0)]
    known = np.isfinite(positions).all(axis=1)
    if positions.shape[1] < 2 or len(np.unique(positions[known], axis=0)) < 2:
        return None
    flat = positions[known] - positions[known].mean(axis=0)
    if flat[:, 2:].any():
        flat = flat @ np.linalg.svd(flat, full_matrices=False)[2].T  # onto the plane of best fit
    points, step = np.empty((sites.size, 2)), np.ptp(flat) / 10
    points[known] = flat[:, :2]
    # Those without a position go in rows below.
    below = flat[:, :2].min(axis=0) - [0, 2 * step]
    points[~known] = below + step * _rows(np.arange((~known).sum()), 10)
    return points


def _on_grid(sites: xr.DataArray, grid: Grid) -> np.ndarray:
    """Each site's column and row: bipolar pairs by lead and contact, and others by count."""
    if sites.dims == ("channel",) and "contact" in sites.coords:
        return _by_lead(sites["lead"].values, sites["contact"].values, grid)
    n_rows, n_columns = (0, 0) if isinstance(grid, Mapping) else grid
    if sites.size not in (n_rows * n_columns, n_rows * (n_columns - 1)):
        raise ValueError(
            f"grid={grid!r} does not fit {sites.size} sites. Give the (rows, columns) of the "
            "sites or of their contacts, or leave it out."
        )
    return _rows(np.arange(sites.size), sites.size // n_rows)


def _by_lead(leads: np.ndarray, contacts: np.ndarray, grid: Grid) -> np.ndarray:
    """The leads one below another. Those that `grid` does not describe are single rows."""
    sizes = {lead: contacts[leads == lead].max() for lead in dict.fromkeys(leads.tolist())}
    if not isinstance(grid, Mapping):
        grid = {
            lead: grid for lead, size in sizes.items() if size > 18 or size == max(sizes.values())
        }
    shapes = {lead_key(lead): shape for lead, shape in grid.items()}
    points, top = np.empty((len(leads), 2)), 0.0
    for lead, size in sizes.items():
        places = contacts[leads == lead] - min(contacts[leads == lead].min(), 1)
        n_rows, n_columns = shapes.get(lead_key(lead), (1, size + 2))
        if places.max() >= n_rows * n_columns or (places % n_columns == n_columns - 1).any():
            raise ValueError(
                f"grid={grid!r} does not fit the pairs of lead {lead!r}. Give BipolarReref's grid."
            )
        points[leads == lead] = _rows(places, n_columns) + np.array([0, top])
        top = points[leads == lead, 1].min() - 1.5
    return points


def _rows(places: np.ndarray, n_columns: int) -> np.ndarray:
    return np.column_stack([places % n_columns, -(places // n_columns)]).astype(float)
