"""How well responses are predicted: by frequency and window (figure 2-8), and by layer."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from ._panels import (
    axis_label,
    draw_time_frequency,
    is_logarithmic,
    logarithmic,
    name_ticks,
    panels,
    plain,
    say_empty,
    window_dim,
)


class EncodingScoreDisplay:
    """Test r of the significant sites, each at the layer that suits it on validation images.

    With frequencies and windows there are two panels: the mean over sites as a map, and each
    site at its best window, with the mean and its standard error. With one of the two axes
    there is only the second panel, and with neither, the sites are ranked. Make one with
    `from_result`.

    Parameters
    ----------
    by_site : DataArray of shape (site[, freq or window])
        Scores; NaN where not significant.
    by_window : DataArray of shape (freq, window), optional
        Their mean over the significant sites.
    label : str, default="Test r"
        What the scores are.

    Attributes
    ----------
    mesh_ : matplotlib.collections.QuadMesh or None
    points_ : matplotlib.collections.PathCollection
    ax_ : list of matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> scores = xr.DataArray([[0.3, 0.5], [np.nan, 0.4]], dims=("site", "freq"))
    >>> len(EncodingScoreDisplay(scores).plot().points_.get_offsets())
    3
    """

    def __init__(
        self, by_site: xr.DataArray, by_window: xr.DataArray | None = None, label: str = "Test r"
    ) -> None:
        self.by_site = by_site
        self.by_window = by_window
        self.label = label

    @classmethod
    def from_result(cls, result: Any, *, relative: bool = False, ax: Any = None) -> Self:
        """Draw a study's scores.

        Parameters
        ----------
        result : EncodingResult
            The study.
        relative : bool, default=False
            Divide r by the noise ceiling, so that noisy and reliable responses compare fairly.
        ax : Axes or sequence of Axes, optional
            One for each panel. By default a new figure.

        Returns
        -------
        EncodingScoreDisplay
            The drawn display.
        """
        if relative and result.noise_ceiling is None:
            raise ValueError("relative=True needs noise ceilings. Run the study on single trials.")
        scores = (result.r_relative if relative else result.r).where(result.significant)
        inner = [dim for dim in ("freq", window_dim(scores)) if dim in scores.dims]
        sites = [dim for dim in scores.dims[1:] if dim not in inner]
        by_site = _chosen(scores, result.r_valid, ["layer", *inner[1:]])
        by_window = None
        if len(inner) == 2:
            by_window = _mean(_chosen(scores, result.r_valid, ["layer"]), sites)
        shape = [scores.sizes[dim] for dim in inner[:1]]
        values = by_site.transpose(*sites, ...).values.reshape(-1, *shape)
        coords = {dim: scores[dim].values for dim in inner[:1] if dim in scores.coords}
        label = "Test r / noise ceiling" if relative else "Test r"
        return cls(xr.DataArray(values, coords, ["site", *inner[:1]]), by_window, label).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            One for each panel. By default a new figure.

        Returns
        -------
        EncodingScoreDisplay
            This display.
        """
        axes = panels(ax, 1, 1 if self.by_window is None else 2)
        self.mesh_ = None
        if self.by_window is not None:
            top = float(self.by_window.fillna(0).max()) or 1.0
            self.mesh_ = draw_time_frequency(axes[0], self.by_window, self.label, vmin=0, vmax=top)
            axes[0].set_title("Mean over significant sites")
            if self.by_window.isnull().all():
                say_empty(axes[0])
        (self._ranked if self.by_site.ndim == 1 else self._along)(axes[-1])
        if self.by_site.isnull().all():
            say_empty(axes[-1])
        axes[-1].set(
            ylabel=self.label, ylim=(0, max(float(self.by_site.fillna(0).max()), 0.1) * 1.2)
        )
        self.ax_, self.figure_ = axes, axes[0].figure
        return self

    def _ranked(self, ax: Axes) -> None:
        scores = np.sort(self.by_site.dropna("site").values)[::-1]
        self.points_ = ax.scatter(1 + np.arange(len(scores)), scores, s=10, color="C3")
        ax.set(xlabel="Sites, ranked", title=f"{len(scores)} of {len(self.by_site)} significant")

    def _along(self, ax: Axes) -> None:
        dim = str(self.by_site.dims[1])
        x, table = self.by_site[dim].values, pd.DataFrame(self.by_site.values)
        sites, places = np.nonzero(table.notna().to_numpy())
        style: dict[str, Any] = {"s": 7, "color": "C3", "alpha": 0.5, "lw": 0, "label": "site"}
        self.points_ = ax.scatter(x[places], table.to_numpy()[sites, places], **style)
        ax.errorbar(x, table.mean(), table.sem(), fmt=".-", color="C0", label="mean ± SE")
        ax.update_datalim(np.c_[x, np.zeros(len(x))])  # the whole axis, significant or not
        if dim == "freq" and is_logarithmic(self.by_site):
            logarithmic(ax, "x")
        ax.autoscale_view()
        ax.set(xlabel=axis_label(self.by_site, dim), title="Each significant site")
        ax.legend(fontsize="small", loc="upper right", ncols=2, frameon=False)


class LayerProfileDisplay:
    """Test r against the layer: the median over sites, and its quartiles.

    Make one with `from_result`.

    Parameters
    ----------
    layers : sequence of str
        From the input upwards.
    scores : mapping from band to array of shape (layer, site)
        One curve each.

    Attributes
    ----------
    lines_ : dict of matplotlib.lines.Line2D
    ax_ : matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> scores = {"units": np.array([[0.1, 0.3], [0.5, 0.7]])}
    >>> LayerProfileDisplay(["low", "high"], scores).plot().lines_["units"].get_ydata()
    array([0.2, 0.6])
    """

    def __init__(self, layers: Sequence[str], scores: Mapping[str, np.ndarray]) -> None:
        self.layers = layers
        self.scores = scores

    @classmethod
    def from_result(
        cls, result: Any, *, significant_only: bool = True, ax: Axes | None = None
    ) -> Self:
        """Draw a study's profile for each band, at windows chosen on validation images.

        Parameters
        ----------
        result : EncodingResult
            The study.
        significant_only : bool, default=True
            Leave out the sites whose best model in the band is not significant.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        LayerProfileDisplay
            The drawn display.
        """
        r, r_valid, kept = result.r, result.r_valid, result.best_significant
        parts = {"": (r, r_valid, kept)}
        if result.in_band is not None:
            parts = {}
            for name, inside in zip(
                kept["band"].values.tolist(), result.in_band.values, strict=True
            ):
                means = [values.isel(freq=inside).mean("freq") for values in (r, r_valid)]
                parts[name] = (*means, kept.sel(band=name))
        scores = {}
        for name, (r, r_valid, kept) in parts.items():
            best = _chosen(r, r_valid, [dim]) if (dim := window_dim(r)) else r
            table = best.transpose("layer", *kept.dims).values.reshape(len(best["layer"]), -1)
            scores[name] = table[:, kept.values.ravel()] if significant_only else table
        return cls(result.r["layer"].values.tolist(), scores).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        LayerProfileDisplay
            This display.
        """
        (ax,) = panels(ax, 1, 1)
        x, self.lines_, labels = np.arange(len(self.layers)), {}, []
        for number, (name, table) in enumerate(self.scores.items()):
            if table.size:
                low, median, high = np.quantile(table, [0.25, 0.5, 0.75], axis=1)
                (self.lines_[name],) = ax.plot(x, median, ".-", color=f"C{number}")
                ax.fill_between(x, low, high, color=f"C{number}", alpha=0.2, lw=0)
                labels.append(f"{plain(name)}, " * bool(name) + f"{table.shape[1]} sites")
        if labels:
            ax.legend(self.lines_.values(), labels, fontsize="small", frameon=False)
        else:
            say_empty(ax)
        name_ticks(ax.xaxis, self.layers, rotation=90)
        ax.set(ylabel="Test r", title="Median and quartiles over sites", xlim=(-0.5, len(x) - 0.5))
        ax.set_ylim(bottom=min(ax.get_ylim()[0], 0))
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _chosen(scores: xr.DataArray, r_valid: xr.DataArray, dims: list[Any]) -> xr.DataArray:
    """The scores where the validation r is highest along `dims`."""
    return scores.isel(r_valid.argmax(dims), drop=True)


def _mean(scores: xr.DataArray, dims: list[Any]) -> xr.DataArray:
    return scores.sum(dims) / scores.count(dims).where(lambda count: count > 0)
