"""How well responses are predicted: by frequency and window, by layer, and by model."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .._captions import band_label, plain
from ._panels import (
    Panels,
    check_one_subject,
    draw_time_frequency,
    is_logarithmic,
    label_x,
    layer_places,
    logarithmic,
    name_all,
    panels,
    say_empty,
    window_dim,
)

_LEAST_CEILING = 0.3  # below which a ratio to the ceiling is mostly the ceiling's own error


class EncodingScoreDisplay:
    """Held-out r of the sites, each at the layer that its training images choose.

    With frequencies and windows there are two panels: the mean over sites as a map, and each
    site at its best window, with their mean. With one of the two axes
    there is only the second panel, and with neither, the sites are ranked. Make one with
    `from_result`.

    Parameters
    ----------
    by_site : DataArray of shape (site[, freq or window])
        Scores; NaN where none is shown.
    by_window : DataArray of shape (freq, window), optional
        Their mean over the sites.
    label : str, default="Held-out r"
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
        self,
        by_site: xr.DataArray,
        by_window: xr.DataArray | None = None,
        label: str = "Held-out r",
    ) -> None:
        self.by_site = by_site
        self.by_window = by_window
        self.label = label

    @classmethod
    def from_result(
        cls,
        result: Any,
        *,
        relative: bool = False,
        significant_only: bool = False,
        ax: Panels = None,
    ) -> Self:
        """Draw a study's scores.

        Parameters
        ----------
        result : EncodingResult
            The study.
        relative : bool, default=False
            Divide r by the noise ceiling, so that noisy and reliable responses compare fairly.
            Responses whose ceiling is below 0.3 are left out.
        significant_only : bool, default=False
            Show only responses that some layer predicts significantly. Their scores are too high
            on average, since they were selected for being high.
        ax : Axes or sequence of Axes, optional
            One for each panel. By default a new figure.

        Returns
        -------
        EncodingScoreDisplay
            The drawn display.
        """
        check_one_subject(result)
        if relative and result.noise_ceiling is None:
            raise ValueError("relative=True needs noise ceilings. Run the study on single trials.")
        fold_r = result.dataset["fold_r"]
        if relative:
            fold_r = fold_r / result.noise_ceiling.where(result.noise_ceiling >= _LEAST_CEILING)
        if significant_only:
            fold_r = fold_r.where(result.significant.any("layer"))
        shown = type(result)(result.dataset.assign(fold_r=fold_r), result.settings)
        scores = result.r
        inner = [dim for dim in ("freq", window_dim(scores)) if dim in scores.dims]
        sites = [dim for dim in scores.dims[1:] if dim not in inner]
        by_site, by_window = shown.r_at_best("layer", *inner[1:]), None
        if len(inner) == 2:
            by_window = shown.r_at_best("layer").mean(sites)
        shape = [scores.sizes[dim] for dim in inner[:1]]
        values = by_site.transpose(*sites, ...).values.reshape(-1, *shape)
        coords = {dim: scores[dim].values for dim in inner[:1] if dim in scores.coords}
        label = "Held-out r / noise ceiling" if relative else "Held-out r"
        return cls(xr.DataArray(values, coords, ["site", *inner[:1]]), by_window, label).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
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
            axes[0].set_title("Mean over sites")
            if self.by_window.isnull().all():
                say_empty(axes[0], "No site to show")
        (self._ranked if self.by_site.ndim == 1 else self._along)(axes[-1])
        if self.by_site.isnull().all():
            say_empty(axes[-1], "No site to show")
        scores = self.by_site.fillna(0).values
        axes[-1].axhline(0, color="0.6", lw=0.6)
        axes[-1].set(
            ylabel=self.label, ylim=(1.1 * min(scores.min(), 0), 1.2 * max(scores.max(), 0.1))
        )
        self.ax_, self.figure_ = axes, axes[0].figure
        return self

    def _ranked(self, ax: Axes) -> None:
        scores = np.sort(self.by_site.dropna("site").values)[::-1]
        self.points_ = ax.scatter(1 + np.arange(len(scores)), scores, s=10, color="C3")
        ax.set(xlabel="Sites, ranked", title=f"{len(scores)} of {len(self.by_site)} sites")

    def _along(self, ax: Axes) -> None:
        dim = str(self.by_site.dims[1])
        by_site = self.by_site.sortby(self.by_site[dim])
        x, scores = by_site[dim].values, by_site.values
        sites, places = np.nonzero(~np.isnan(scores))
        style: dict[str, Any] = {"s": 7, "color": "C3", "alpha": 0.5, "lw": 0, "label": "site"}
        self.points_ = ax.scatter(x[places], scores[sites, places], **style)
        ax.plot(x, by_site.mean(axis=0), ".-", color="C0", label="mean")
        ax.update_datalim(np.c_[x, np.zeros(len(x))])  # the whole axis, even where it is empty
        if dim == "freq" and is_logarithmic(self.by_site):
            logarithmic(ax, "x")
        ax.autoscale_view()
        label_x(ax, self.by_site, dim)
        ax.set_title("Each site")
        ax.legend(fontsize="small", loc="upper right", ncols=2, frameon=False)


class LayerProfileDisplay:
    """Held-out r against the layer: the median over sites, and its quartiles.

    Make one with `from_result`.

    Parameters
    ----------
    layers : sequence of str
        From the input upwards.
    scores : mapping from band to array of shape (layer, site)
        One curve each.
    models : sequence of str, optional
        Each layer's model. Curves break between models that have several layers.
    bands : mapping from band to (low, high), optional
        The edges in hertz, for the legend.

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

    def __init__(
        self,
        layers: Sequence[str],
        scores: Mapping[str, np.ndarray],
        *,
        models: Sequence[str] | None = None,
        bands: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.layers = layers
        self.scores = scores
        self.models = models
        self.bands = bands

    @classmethod
    def from_result(
        cls, result: Any, *, significant_only: bool = False, ax: Axes | None = None
    ) -> Self:
        """Draw a study's profile for each band, at windows chosen on training images.

        Parameters
        ----------
        result : EncodingResult
            The study.
        significant_only : bool, default=False
            Leave out the sites whose best model in the band is not significant. The scores of
            the others are then too high on average.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        LayerProfileDisplay
            The drawn display.
        """
        check_one_subject(result)
        window, bands, scores = window_dim(result.r), result.settings["bands"], {}
        r = result.r_at_best(*[window] * bool(window), by_band=True)
        kept = result.best_r.notnull() & (result.best_significant | (not significant_only))
        for name in bands or [""]:
            own, mask = (r.sel(band=name), kept.sel(band=name)) if bands else (r, kept)
            table = own.transpose("layer", *mask.dims).values.reshape(own.sizes["layer"], -1)
            scores[name] = table[:, mask.values.ravel()]
        layers, models = (result.r[name].values.tolist() for name in ("layer", "model"))
        return cls(layers, scores, models=models, bands=bands).plot(ax)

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
        places = layer_places(self.models or [""] * len(self.layers))
        x, self.lines_, labels = np.arange(places[-1] + 1), {}, []
        for number, (name, table) in enumerate(self.scores.items()):
            if table.size:
                quartiles = np.full((3, len(x)), np.nan)  # NaN breaks the curves between models
                quartiles[:, places] = np.quantile(table, [0.25, 0.5, 0.75], axis=1)
                low, median, high = quartiles
                (self.lines_[name],) = ax.plot(x, median, ".-", color=f"C{number}")
                ax.fill_between(x, low, high, color=f"C{number}", alpha=0.15, lw=0)
                ax.vlines(x, low, high, color=f"C{number}", alpha=0.3, lw=0.8)
                band = plain(band_label(name, self.bands or {}))
                labels.append(f"{band}, " * bool(name) + f"{table.shape[1]} sites")
        if labels:
            ax.legend(self.lines_.values(), labels, fontsize="x-small", framealpha=0.6)
        else:
            say_empty(ax)
        name_all(ax.xaxis, places, self.layers)
        ax.set(ylabel="Held-out r", title="Median and quartiles over sites")
        ax.set(xlim=(-0.5, len(x) - 0.5), ylim=(min(ax.get_ylim()[0], 0), None))
        self.ax_, self.figure_ = ax, ax.figure
        return self


class ModelComparisonDisplay:
    """Each model's mean held-out r over sites, with its interval, by band.

    The intervals are those of each score alone. Two models see the same images, so they can differ
    significantly although their intervals overlap: a star marks a model that is significantly
    worse than the band's best. Make one with `from_result`.

    Parameters
    ----------
    scores : xarray.Dataset
        ``r``, ``low`` and ``high`` over ``model``, and ``band`` if there are bands. If present,
        ``worse`` is marked with stars, and ``subject_r`` is drawn as a dot for each subject.
    bands : mapping from band to (low, high), optional
        The edges in hertz, for the labels.

    Attributes
    ----------
    bars_ : dict of matplotlib.container.BarContainer
        By model.
    ax_ : matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> r = xr.DataArray([0.5, 0.3], {"model": ["vgg", "gabor"]})
    >>> scores = xr.Dataset({"r": r, "low": r - 0.05, "high": r + 0.05})
    >>> ModelComparisonDisplay(scores).plot().bars_["gabor"].datavalues
    array([0.3])
    """

    def __init__(
        self, scores: xr.Dataset, bands: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        self.scores = scores
        self.bands = bands

    @classmethod
    def from_result(
        cls,
        result: Any,
        *,
        bands: Sequence[str] | None = None,
        sites: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a study's models, each at its sites' best layers and windows.

        The stars come from the result's ``compare``, with Bonferroni's correction for all pairs of
        models and for the bands that are shown.

        Parameters
        ----------
        result : EncodingResult or GroupResult
            The study. A group is shown by its mean, with a dot for each subject.
        bands : sequence of str, optional
            The bands to show. By default all.
        sites : mapping or array of bool, optional
            The sites to average, as in :meth:`~skecog.EncodingResult.compare`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        ModelComparisonDisplay
            The drawn display.
        """
        settings = (next(iter(result.values())) if isinstance(result, Mapping) else result).settings
        edges = getattr(result, "bands", settings["bands"])  # a group's span all its subjects'
        scores = result.model_scores(sites=sites)
        if bands is not None:
            if not set(bands) <= set(edges):
                raise ValueError(f"bands={bands!r} must be among {list(edges)}.")
            scores = scores.sel(band=list(bands))
        models, best = scores["model"].values.tolist(), scores["r"].idxmax("model")
        n_tests = max(best.size * len(models) * (len(models) - 1) // 2, 1)
        worse = xr.zeros_like(scores["r"], bool)
        for leader, other in itertools.product(np.unique(best).tolist(), models):
            if leader != other:
                p_value = result.compare(leader, other, sites=sites)["p_value"]
                beaten = (best == leader) & (p_value * n_tests <= settings["level"])
                worse |= beaten & (scores["model"] == other)
        return cls(scores.assign(worse=worse), edges).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the bars.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        ModelComparisonDisplay
            This display.
        """
        (ax,) = panels(ax, 1, 1)
        scores, models = self.scores, self.scores["model"].values.tolist()
        dim = next((dim for dim in scores["r"].dims if dim != "model"), None)
        bands = [""] if dim is None else scores[dim].values.tolist()
        places = np.arange(len(bands))[:, None] * (len(models) + 1) + np.arange(len(models))
        self.bars_, small = {}, "x-small" if places.size > 8 else "small"
        for number, model in enumerate(models):
            own, x = scores.sel(model=model), places[:, number]
            r, low, high = (np.ravel(own[name]) for name in ("r", "low", "high"))
            self.bars_[model] = ax.bar(x, r, yerr=[r - low, high - r], color=f"C{number}")
            if "subject_r" in own:
                each = own["subject_r"].transpose("subject", ...).values.reshape(-1, len(x))
                ax.plot(x + 0.22, each.T, ".", color="0.2", ms=3)
                high = np.maximum(high, each.max(axis=0))
            stars = np.ravel(own["worse"]) if "worse" in own else np.zeros(len(x), bool)
            for place, value, top, star in zip(x, r, high, stars, strict=True):
                text = f" {value:.2f}" + " *" * bool(star)
                turn = 90 * (places.size > 8)
                ax.text(
                    place, max(top, 0), text, size=small, ha="center", va="bottom", rotation=turn
                )
        if dim is None:
            ax.set_xticks(places[0], [*map(plain, models)], rotation=30, ha="right")
        else:
            names = [band_label(str(band), self.bands or {}) for band in bands]
            names = [plain(name).replace(" (", "\n(") for name in names]
            ax.set_xticks(places.mean(axis=1), names, size=small)
            ax.legend(self.bars_.values(), map(plain, models), fontsize="x-small", ncols=3, loc=9)
        ax.axhline(0, color="0.4", lw=0.6)
        ax.margins(y=0.15 if dim is None else 0.4)
        ax.set_ylabel("Mean held-out r over sites")
        if "worse" in scores and scores["worse"].any():
            ax.set_xlabel("* significantly worse than the best", size="small")
        self.ax_, self.figure_ = ax, ax.figure
        return self
