"""Any value of each electrode, drawn where the electrode lies or by its region."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection, EllipseCollection
from matplotlib.colors import Colormap, Normalize
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from .._captions import plain
from ..preprocessing import Grid, grid_cells
from ._panels import name_ticks, panels

_MOST_NAMES = 150  # sites, beyond which their names cannot be read


class ElectrodeMapDisplay:
    """One value for each site, as a map of the electrodes or as a column for each region.

    Sites outside the mask, and those without a value, are left open. Make one with `from_values`.

    Parameters
    ----------
    values : DataArray of shape (site,)
        Numbers, or text such as the names of layers. Its name labels the colour bar.
    mask : ndarray of bool of shape (site,), optional
        The sites to fill. By default all.
    points : ndarray of shape (site, 2), optional
        Where to draw the sites. Without `points` or `regions` they are drawn in rows, in order.
    regions : ndarray of shape (site,), optional
        Each site's region. If given, the values are plotted against the regions.
    categories : sequence, optional
        The possible values in their order, for a colour bar in steps. By default numbers get a
        continuous scale, and text is sorted.

    Attributes
    ----------
    sites_ : matplotlib.collections.Collection
    colorbar_ : matplotlib.colorbar.Colorbar or None
    ax_ : matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> coords = {"channel": ["G1", "G2", "G3"], "region": ("channel", ["V1", "V1", "V4"])}
    >>> effect = xr.DataArray([2.0, 0.1, 1.0], coords, "channel", name="Effect (dB)")
    >>> ElectrodeMapDisplay.from_values(effect, mask=effect > 0.5).mask
    array([ True, False,  True])
    >>> ElectrodeMapDisplay.from_values(effect, by="region").ax_.get_ylabel()
    'Effect (dB)'
    """

    def __init__(
        self,
        values: xr.DataArray,
        mask: np.ndarray | None = None,
        points: np.ndarray | None = None,
        regions: np.ndarray | None = None,
        categories: ArrayLike | None = None,
    ) -> None:
        self.values = values
        self.mask = mask
        self.points = points
        self.regions = regions
        self.categories = categories

    @classmethod
    def from_values(
        cls,
        values: xr.DataArray | xr.Dataset | ArrayLike,
        variable: str | None = None,
        *,
        mask: xr.DataArray | ArrayLike | str | None = None,
        by: str = "position",
        grid: Grid | None = None,
        categories: ArrayLike | None = None,
        ax: Axes | None = None,
        **style: Any,
    ) -> Self:
        """Draw a value of each site, placed by the sites' own labels.

        Parameters
        ----------
        values : DataArray, Dataset or array of shape (site,)
            Such as ``result.best_r.sel(band="gamma")``, or what `skecog.stats.responsive` returns.
        variable : str, optional
            Which variable of a Dataset to draw. By default its first.
        mask : array of bool of shape (site,), or str, optional
            The sites to fill, or the name of such a variable of the Dataset. By default its
            ``significant``, if it has one. A labelled mask is matched by its labels.
        by : str, default="position"
            ``"position"`` draws a map, from `grid` or the coordinates ``x``, ``y`` and ``z``.
            Those are projected on their plane of best fit, with +y upwards and +x to the right.
            Where the plane faces along x or y, +z takes that axis's place. The name of another
            coordinate, such as ``"region"``, draws a column for each label.
        grid : (rows, columns) or mapping from lead to that, optional
            Of the sites, or of the contacts that were paired within rows.
        categories : sequence, optional
            The possible values in their order, such as a network's layers.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.
        **style : dict
            Passed to `plot`.

        Returns
        -------
        ElectrodeMapDisplay
            The drawn display.
        """
        if isinstance(values, xr.Dataset):
            names = list(values.data_vars)
            mask = "significant" if mask is None and "significant" in names else mask
            for parameter, name in [("variable", variable), ("mask", mask)]:
                if isinstance(name, str) and name not in names:
                    raise ValueError(f"{parameter}={name!r} must be one of {names}.")
            mask = values[mask] if isinstance(mask, str) else mask
            values = values[variable or names[0]]
        sites = _one_axis(values, "values")
        if mask is not None:
            mask = _one_axis(mask, "mask")
            if (dim := sites.dims[0]) in mask.indexes and dim in sites.indexes:
                mask = mask.reindex({dim: sites[dim].values}, fill_value=False)
            if mask.shape != sites.shape or mask.dtype != bool:
                raise ValueError(f"mask must be True or False for each of the {sites.size} sites.")
            mask = mask.values
        if "electrode" in sites.coords and sites.dims[0] not in sites.indexes:
            real = sites["electrode"].values != ""  # one subject of a stack, less its padding
            sites = sites.assign_coords({sites.dims[0]: sites["electrode"].values})[real]
            mask = None if mask is None else np.asarray(mask)[real]
        if by == "position":
            return cls(sites, mask, place_sites(sites, grid), None, categories).plot(ax, **style)
        if by not in sites.coords or sites[by].dims != sites.dims:
            raise ValueError(
                f"by={by!r} must be 'position' or a label of the sites: {list(sites.coords)}. "
                "Add one with assign_coords, or read it from an electrodes table."
            )
        return cls(sites, mask, None, sites[by].values, categories).plot(ax, **style)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        label: str | None = None,
        names: bool | None = None,
        cmap: str | Colormap | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
    ) -> Self:
        """Draw the sites.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.
        label : str, optional
            What the values are. By default their name and ``units``.
        names : bool, optional
            Write each site's name on the map. By default, if there are at most 150.
        cmap : str or Colormap, optional
            By default a diverging map about 0 if the filled sites have both signs.
        vmin, vmax : float, optional
            The ends of the colour scale.

        Returns
        -------
        ElectrodeMapDisplay
            This display.
        """
        (ax,) = panels(ax, 1, 1)
        if label is None:
            unit = self.values.attrs.get("units")
            label = f"{self.values.name or 'value'}" + (f" ({unit})" if unit else "")
        numbers, steps = self._as_numbers()
        filled = np.isfinite(numbers) & (True if self.mask is None else self.mask)
        scale = _colour_scale(numbers[filled], steps, cmap, vmin, vmax)
        colours = np.where(filled[:, None], scale.to_rgba(numbers), 1.0)
        self.colorbar_ = None
        if self.regions is None:
            self.sites_ = self._map(ax, colours, names)
            self.colorbar_ = ax.figure.colorbar(scale, ax=ax, label=plain(label))
            value_axis = self.colorbar_.ax.yaxis
        else:
            self.sites_, value_axis = self._columns(ax, numbers, filled, colours), ax.yaxis
            ax.set_ylabel(plain(label))
        if steps:
            name_ticks(value_axis, steps, size="small")
        if self.mask is not None:
            ax.set_title(f"{filled.sum()} of {len(filled)} sites")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _as_numbers(self) -> tuple[np.ndarray, list[str]]:
        """The values as floats, and the names of the categories that they number, if any."""
        values = self.values.values
        if self.categories is None and values.dtype.kind in "iuf":
            return values.astype(float), []
        if self.categories is None:
            codes, categories = pd.factorize(values, sort=True)
        else:
            categories = np.asarray(self.categories)
            codes = pd.Index(categories).get_indexer(values)
        names = [f"{c:.4g}" if isinstance(c, float) else str(c) for c in categories.tolist()]
        return np.where(codes < 0, np.nan, codes), names

    def _map(self, ax: Axes, colours: np.ndarray, names: bool | None) -> Collection:
        points = self.points
        if points is None:
            points = _in_rows(len(colours), math.ceil(math.sqrt(len(colours))))
            ax.set_xlabel("In order, not by position")
        pitch = _pitch(points)
        sites = EllipseCollection(
            [0.9 * pitch],
            [0.9 * pitch],
            [0],
            units="xy",
            offsets=points,
            offset_transform=ax.transData,
            facecolors=colours,
            edgecolors="0.55",
            linewidths=0.5,
        )
        ax.add_collection(sites)
        low, high = points.min(axis=0) - 0.7 * pitch, points.max(axis=0) + 0.7 * pitch
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xticks=[], yticks=[])
        if len(points) <= _MOST_NAMES if names is None else names:
            # A bipolar pair's name takes two lines, so that it fits into its circle.
            labels = self.values[self.values.dims[0]].values
            texts = [str(name).replace("-", "-\n", 1) for name in labels]
            longest = max(len(line) for text in texts for line in text.split("\n"))
            room = 0.65 * 72 * np.array(ax.bbox.size) / ax.figure.dpi
            size = np.clip(1.3 * pitch * (room / (high - low)).min() / max(longest, 3), 3, 8)
            for (x, y), text, colour in zip(points, texts, colours, strict=True):
                ink = "black" if colour[:3] @ [0.3, 0.59, 0.11] > 0.5 else "white"
                ax.text(x, y, plain(text), size=size, color=ink, ha="center", va="center")
        return sites

    def _columns(
        self, ax: Axes, numbers: np.ndarray, filled: np.ndarray, colours: np.ndarray
    ) -> Collection:
        labels = pd.Series(self.regions, dtype=object).fillna("").astype(str)
        codes, regions = pd.factorize(labels.replace("", "unknown"), sort=True)
        x, names = codes.astype(float), []
        for code, region in enumerate(regions):
            inside = codes == code
            x[inside] += np.linspace(-0.3, 0.3, inside.sum() + 2)[1:-1]
            if (shown := numbers[inside & filled]).size:
                ax.hlines(np.median(shown), code - 0.35, code + 0.35, color="black")
            names.append(f"{region} ({shown.size}/{inside.sum()})")
        name_ticks(ax.xaxis, names, most=40, rotation=90 if len(names) > 4 else 0)
        ax.set(xlim=(-0.6, len(names) - 0.4), xlabel="Lines are medians of the filled sites")
        return ax.scatter(x, numbers, s=24, c=colours, edgecolors="0.45", linewidths=0.6)


def place_sites(sites: xr.DataArray, grid: Grid | None) -> np.ndarray | None:
    """Where to draw each site, (site, 2), if that is known."""
    if grid is not None:
        return grid_cells(sites, grid)[:, ::-1] * [1.0, -1.0]
    axes = [sites[name].broadcast_like(sites).values for name in "xyz" if name in sites.coords]
    positions = np.column_stack(axes) if sites.ndim == 1 and len(axes) > 1 else np.zeros((0, 2))
    positions = positions[:, np.isfinite(positions).any(axis=0)]
    known = np.isfinite(positions).all(axis=1)
    if positions.shape[1] < 2 or len(np.unique(positions[known], axis=0)) < 2:
        return None
    flat = positions[known] - positions[known].mean(axis=0)
    if flat.shape[1] == 3:
        flat = _project(flat)
    points, step = np.empty((sites.size, 2)), _pitch(flat)
    points[known] = flat
    # Sites without a position go in rows below the others.
    below = flat.min(axis=0) - [0, 2 * step]
    points[~known] = below + step * _in_rows((~known).sum(), 10)
    return points


def _project(centred: np.ndarray) -> np.ndarray:
    """From (x, y, z) onto the plane of best fit, with +y upwards and +x to the right.

    Where the plane faces along x or y, +z takes that axis's place.
    """
    scatter = centred.T @ centred
    # Sites on a line fit many planes, of which this takes the one that is most nearly level.
    normal = np.linalg.eigh(scatter + 1e-6 * scatter.trace() * np.diag([1, 1, 0]))[1][:, 0]
    facing = np.abs(normal).argmax()
    up = np.eye(3)[2 if facing == 1 else 1]
    up -= (up @ normal) * normal
    up /= np.linalg.norm(up)
    right = np.cross(up, normal)
    right *= np.sign(right[2 if facing == 0 else 0])
    return centred @ np.column_stack([right, up])


def _pitch(points: np.ndarray) -> float:
    """The usual distance between neighbours."""
    distinct = np.unique(points, axis=0)
    return np.median(KDTree(distinct).query(distinct, k=2)[0][:, 1]) if len(distinct) > 1 else 1.0


def _in_rows(n_sites: int, n_columns: int) -> np.ndarray:
    rows, columns = np.divmod(np.arange(n_sites), n_columns)
    return np.column_stack([columns, -rows]).astype(float)


def _one_axis(values: xr.DataArray | ArrayLike, name: str) -> xr.DataArray:
    if isinstance(values, pd.Series) and values.index.inferred_type == "string":
        names = {"channel": values.index.to_numpy()}
        values = xr.DataArray(values.to_numpy(), names, "channel", name=values.name)
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(np.asarray(values))
    if array.ndim > 1:
        array = array.squeeze([d for d, n in array.sizes.items() if n == 1 and d != "channel"])
    if array.ndim != 1:
        raise ValueError(
            f"{name} has the axes {dict(array.sizes)}, but a map shows one value for each site. "
            "Select or average the others first, as in .sel(band='gamma') or .mean('time')."
        )
    return array


def _colour_scale(
    shown: np.ndarray,
    steps: list[str],
    cmap: str | Colormap | None,
    vmin: float | None,
    vmax: float | None,
) -> ScalarMappable:
    if steps:
        colours = ScalarMappable(cmap=cmap or "plasma").get_cmap().resampled(len(steps))
        return ScalarMappable(Normalize(-0.5, len(steps) - 0.5), colours)
    low, high = (shown.min(), shown.max()) if shown.size else (0, 1)
    if diverging := low < 0 < high:
        low, high = -max(-low, high), max(-low, high)
    elif low == high:
        low, high = min(low, 0), max(high, 0) or 1
    norm = Normalize(low if vmin is None else vmin, high if vmax is None else vmax)
    return ScalarMappable(norm, cmap or ("RdBu_r" if diverging else "viridis"))
