"""Each site's best layer or window, as maps and proportions."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap

from .._captions import band_label, milliseconds, plain
from ..preprocessing import Grid
from ._electrodes import ElectrodeMapDisplay, place_sites
from ._panels import (
    Panels,
    check_one_subject,
    layer_places,
    name_all,
    panels,
    say_empty,
    window_dim,
)

_HUES = ("Blues", "Oranges", "Greens", "Purples", "Reds", "Greys", "RdPu", "YlOrBr")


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
    sites : sequence of str, optional
        The sites' names, for the maps.
    models : sequence of str, optional
        The model of each of `names`. Each model's layers get a hue of their own, and stand apart.
    bands : mapping from band to (low, high), optional
        The edges in hertz, for the titles.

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
        *,
        sites: Sequence[str] | None = None,
        models: Sequence[str] | None = None,
        bands: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.choices = choices
        self.names = names
        self.points = points
        self.label = label
        self.sites = sites
        self.models = models
        self.bands = bands

    @classmethod
    def from_result(
        cls,
        result: Any,
        kind: str = "layer",
        *,
        grid: Grid | None = None,
        ax: Panels = None,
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
        check_one_subject(result)
        dim = {"layer": "layer", "window": window_dim(result.r)}.get(kind)
        if dim is None:
            raise ValueError(f"kind={kind!r} must be 'layer', or 'window' if there are windows.")
        options, best = result.r[dim].values, getattr(result, f"best_{kind}")
        index = (best.values[..., None] == options).argmax(axis=-1)
        bands = list(result.settings["bands"]) or [""]
        rows = np.where(result.best_significant, index, -1).reshape(len(bands), -1)
        names, label, models = options.astype(str).tolist(), "Window number", None
        if kind == "layer":
            label, models = "Layer", result.r["model"].values.tolist()
        elif dim in result.r.coords:
            names, label = [milliseconds(time) for time in options.tolist()], "Window centre (ms)"
        one_band = best.isel(band=0, missing_dims="ignore")
        sites = one_band[one_band.dims[0]].values.tolist() if one_band.ndim == 1 else None
        return cls(
            dict(zip(bands, rows, strict=True)),
            names,
            place_sites(one_band, grid),
            label,
            sites=sites,
            models=models,
            bands=result.settings["bands"],
        ).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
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
        models = list(self.models or [""] * n)
        colours, places = _colours(models), layer_places(models)
        self.sites_, self.proportions_ = {}, {}
        for number, (band, choice) in enumerate(self.choices.items()):
            top, bottom = axes[number], axes[number + len(self.choices)]
            counts = np.bincount(choice[choice >= 0], minlength=n)
            title = f"{plain(band_label(band, self.bands or {}))}: " * bool(band)
            title += f"{counts.sum()} of {len(choice)} sites"
            labels = {} if self.sites is None else {"site": list(self.sites)}
            display = ElectrodeMapDisplay(
                xr.DataArray(choice, labels, "site"), points=self.points, categories=np.arange(n)
            ).plot(
                top, label=self.label, names=None if labels else False, cmap=ListedColormap(colours)
            )
            assert display.colorbar_ is not None
            size = min(max(170 / n, 4), 8)
            display.colorbar_.set_ticks(range(n), labels=[*map(plain, self.names)], size=size)
            top.set_title(title)
            self.sites_[band] = display.sites_
            self.proportions_[band] = counts / (counts.sum() or 1)
            bars = bottom.bar(places, self.proportions_[band], color=colours, ec="0.3", lw=0.5)
            bottom.bar_label(bars, [str(count or "") for count in counts], size="x-small")
            name_all(bottom.xaxis, places, self.names)
            bottom.set(xlabel=self.label, ylabel="Proportion of sites", title=title)
            bottom.set_ylim(0, 1.15 * self.proportions_[band].max() or 1)
            if not counts.any():
                say_empty(bottom)
        self.ax_, self.figure_ = axes, axes[0].figure
        return self


def _colours(models: list[str]) -> np.ndarray:
    """One scale for a single sequence of layers, and otherwise a hue for each model."""
    distinct = list(dict.fromkeys(models))
    if len(distinct) in (1, len(models)):
        return matplotlib.colormaps["plasma"](np.linspace(0, 1, len(models)))
    colours = np.empty((len(models), 4))
    for number, model in enumerate(distinct):
        own = np.array(models) == model
        hue = matplotlib.colormaps[_HUES[number % len(_HUES)]]
        colours[own] = hue(np.linspace(0.2, 1, own.sum() + 2)[1:-1])
    return colours
