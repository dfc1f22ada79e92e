"""Dissimilarity matrices, and how well models explain them."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform
from scipy.stats import rankdata

from .._captions import plain
from ._panels import (
    Panels,
    axis_label,
    is_logarithmic,
    logarithmic,
    name_ticks,
    panels,
    wrapped_panels,
)

_MOST_PANELS = 16
_UNITS = {"time": " s", "window": " s", "freq": " Hz"}
_METHODS = {"spearman": "Spearman's r", "pearson": "Pearson's r", "rho_a": r"$\rho_a$"}


class RDMDisplay:
    """Dissimilarity matrices side by side, with the stimuli grouped by category.

    Parameters
    ----------
    rdms : array or DataArray of shape ([panel,] stimulus, other), or a mapping of matrices
        What `skecog.rsa.rdm` returns, at up to 16 times, frequencies or subjects, which share a
        colour bar. A mapping from names to matrices gives each its own.
    categories : str or array of shape (stimulus,), optional
        Each stimulus's category, or the name of the coordinate that holds it.
    percentiles : bool, default=False
        Whether to show each dissimilarity as its percentile within its matrix.

    Attributes
    ----------
    images_ : list of matplotlib.image.AxesImage
        The matrices.
    ax_ : list of matplotlib.axes.Axes
        The panels.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skecog.rsa import rdm
    >>> matrix = rdm(np.random.default_rng(0).normal(size=(6, 10)))
    >>> display = RDMDisplay(matrix, categories=["face", "house"] * 3).plot()
    >>> [label.get_text() for label in display.ax_[0].get_yticklabels()]
    ['face', 'house']
    """

    def __init__(
        self,
        rdms: ArrayLike | Mapping[str, ArrayLike],
        categories: str | ArrayLike | None = None,
        percentiles: bool = False,
    ) -> None:
        self.rdms = rdms
        self.categories = categories
        self.percentiles = percentiles

    @classmethod
    def from_rdms(
        cls,
        rdms: ArrayLike | Mapping[str, ArrayLike],
        categories: str | ArrayLike | None = None,
        *,
        percentiles: bool = False,
        ax: Panels = None,
    ) -> Self:
        """Draw the matrices.

        Parameters
        ----------
        rdms : array or DataArray of shape ([panel,] stimulus, other), or a mapping of matrices
            What `skecog.rsa.rdm` returns.
        categories : str or array of shape (stimulus,), optional
            Each stimulus's category, or the name of the coordinate that holds it.
        percentiles : bool, default=False
            Whether to show each dissimilarity as its percentile within its matrix.
        ax : matplotlib.axes.Axes, or one for each matrix, optional
            Where to draw. By default a new figure.

        Returns
        -------
        RDMDisplay
            The drawn display.
        """
        return cls(rdms, categories, percentiles).plot(ax)

    def plot(self, ax: Panels = None, *, cmap: str = "viridis") -> Self:
        """Draw the matrices.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, or one for each matrix, optional
            Where to draw. By default a new figure.
        cmap : str, default="viridis"
            The colour map.

        Returns
        -------
        RDMDisplay
            This display.
        """
        titled = _titled_matrices(self.rdms)
        first = titled[0][1]
        categories = self._categories(first)
        groups = np.zeros(len(first)) if categories is None else categories
        codes, names = pd.factorize(groups, sort=True, use_na_sentinel=False)
        order = np.argsort(codes, kind="stable")
        values = [self._shown(matrix, first)[np.ix_(order, order)] for _, matrix in titled]
        self.ax_ = wrapped_panels(ax, len(titled), most_columns=4)
        self.figure_, self.images_ = self.ax_[0].figure, []
        shares_scale = self.percentiles or not isinstance(self.rdms, Mapping)
        norm = Normalize(np.nanmin(values), np.nanmax(values)) if shares_scale else None
        for panel, (title, matrix), shown in zip(self.ax_, titled, values, strict=True):
            self.images_.append(panel.imshow(shown, cmap, norm, interpolation="nearest"))
            panel.set_title(plain(title))
            if categories is not None:
                _mark_categories(panel, names, np.bincount(codes))
            else:
                ids = first["stimulus"].values.tolist()
                name_ticks(panel.xaxis, ids, most=10, rotation=90)
                name_ticks(panel.yaxis, ids, most=10)
                panel.set(xlabel="Stimulus", ylabel="Stimulus")
            if not shares_scale or panel is self.ax_[-1]:
                metric = matrix.attrs.get("metric")
                label = f"{metric} distance".capitalize() if metric else "Dissimilarity"
                label = "Percentile of dissimilarity" if self.percentiles else plain(label)
                beside = self.ax_ if shares_scale else panel
                self.figure_.colorbar(self.images_[-1], ax=beside, label=label)
        return self

    def _categories(self, first: xr.DataArray) -> np.ndarray | None:
        categories = self.categories
        if isinstance(categories, str) and categories in first.coords:
            categories = first[categories]
        if categories is not None and np.shape(categories) != (len(first),):
            raise ValueError(
                f"categories must give one for each of the {len(first)} stimuli, or name a "
                f"coordinate of the first matrix: {list(first.coords)}."
            )
        return None if categories is None else np.asarray(categories)

    def _shown(self, matrix: xr.DataArray, first: xr.DataArray) -> np.ndarray:
        """The values in the order of the first matrix, without the diagonal's zeros."""
        if "stimulus" in matrix.indexes and "stimulus" in first.indexes:
            ids = first["stimulus"].values
            matrix = matrix.reindex(stimulus=ids, other=ids)
        if matrix.shape != first.shape:
            raise ValueError(f"rdms holds matrices of the shapes {first.shape} and {matrix.shape}.")
        pairs = matrix.values[np.triu_indices(len(matrix), 1)].astype(float)
        if self.percentiles:
            pairs = 100 * rankdata(pairs, nan_policy="omit") / np.isfinite(pairs).sum()
        return squareform(pairs) + np.diag(np.full(len(matrix), np.nan))


def _titled_matrices(rdms: ArrayLike | Mapping[str, ArrayLike]) -> list[tuple[str, xr.DataArray]]:
    if isinstance(rdms, Mapping):
        return [
            (f"{name} {title}".strip(), matrix)
            for name, matrices in rdms.items()
            for title, matrix in _titled_matrices(matrices)
        ]
    data = xr.DataArray(rdms)  # a DataFrame keeps its stimulus ids
    data = xr.DataArray(squareform(data.values)) if data.ndim == 1 else data
    if (
        data.ndim < 2
        or data.shape[-1] != data.shape[-2]
        or math.prod(data.shape[:-2]) > _MOST_PANELS
    ):
        raise ValueError(
            f"rdms has the shape {data.shape}, but must hold 1 to {_MOST_PANELS} square matrices. "
            'Select some, as with rdms.sel(time=[0.1, 0.2], method="nearest").'
        )
    if data.dims[-2:] != ("stimulus", "other"):
        data = data.rename({data.dims[-2]: "stimulus", data.dims[-1]: "other"})
    matrices = [data[index] for index in np.ndindex(data.shape[:-2])]
    return [(_describe(matrix), matrix) for matrix in matrices]


def _describe(selected: xr.DataArray) -> str:
    """The subject, band, frequency and time at which `selected` was taken from a larger array."""
    parts = []
    for name in ("subject", "band", "freq", "window", "time"):
        if name in selected.coords and selected[name].ndim == 0:
            value = selected[name].item()
            parts.append(
                f"{value:.3g}{_UNITS.get(name, '')}" if isinstance(value, float) else str(value)
            )
    return ", ".join(parts)


def _mark_categories(ax: Axes, names: np.ndarray, sizes: np.ndarray) -> None:
    ends = np.cumsum(sizes) - 0.5
    labels = [plain(name) for name in names]
    ax.set_xticks(ends - sizes / 2, labels, rotation=45, ha="right")
    ax.set_yticks(ends - sizes / 2, labels)
    for end in ends[:-1]:
        ax.axhline(end, color="white", lw=0.6)
        ax.axvline(end, color="white", lw=0.6)


class RDMComparisonDisplay:
    """The result of `skecog.rsa.compare`: a bar for each model, or a curve over time or frequency.

    With subjects it shows their mean, and the noise ceiling as a grey band.

    Parameters
    ----------
    result : xarray.Dataset
        What `skecog.rsa.compare` returned, with at most one axis besides models and subjects.
    alpha : float, default=0.05
        The largest corrected p-value that is marked.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The panel.
    figure_ : matplotlib.figure.Figure
        Its figure.

    Examples
    --------
    >>> from skecog.rsa import compare, rdm
    >>> X = np.random.default_rng(0).normal(size=(12, 5, 8))
    >>> result = compare(rdm(X), {"third sample": rdm(X[..., 2])})
    >>> RDMComparisonDisplay(result).plot().ax_.get_ylabel()
    "Spearman's r"
    """

    def __init__(self, result: xr.Dataset, alpha: float = 0.05) -> None:
        self.result = result
        self.alpha = alpha

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the models' agreement with the data.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        RDMComparisonDisplay
            This display.
        """
        result = self.result if "model" in self.result.dims else self.result.expand_dims("model")
        prefix = "mean_" if "subject" in result.dims else ""
        r = result[f"{prefix}r"].transpose("model", ...)
        if r.ndim > 2:
            raise ValueError(f"result has the axes {r.dims}. Select one of each but the last two.")
        p_value = result.get(f"{prefix}p_value", xr.ones_like(r)).transpose(*r.dims)
        bounds = [
            result[name].values.squeeze()
            for name in ("ceiling_low", "ceiling_high")
            if prefix and name in result
        ]
        (self.ax_,) = panels(ax, 1, 1)
        self.figure_ = self.ax_.figure
        draw = self._draw_bars if r.ndim == 1 else self._draw_curves
        draw(r, p_value.values <= self.alpha, bounds)
        self.ax_.axhline(0, color="0.3", lw=0.8)
        self.ax_.set_ylabel(_METHODS.get(result.attrs.get("method", "pearson"), "Cosine"))
        if f"{prefix}p_value" in result:
            label = f"corrected p \N{LESS-THAN OR EQUAL TO} {self.alpha:g}"
            self.ax_.plot([], [], "o", color="0.2", ms=3, label=label)
        if self.ax_.get_legend_handles_labels()[0]:
            self.ax_.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        return self

    def _draw_bars(
        self, r: xr.DataArray, significant: np.ndarray, bounds: list[np.ndarray]
    ) -> None:
        places = np.arange(len(r))
        self.ax_.bar(places, r, color="C0")
        self.ax_.plot(places, r.where(significant), "o", color="0.2", ms=4)
        name_ticks(self.ax_.xaxis, r["model"].values.tolist(), most=40, rotation=45, ha="right")
        if bounds:
            self.ax_.axhspan(
                float(bounds[0]), float(bounds[1]), color="0.85", zorder=0, label="noise ceiling"
            )

    def _draw_curves(
        self, r: xr.DataArray, significant: np.ndarray, bounds: list[np.ndarray]
    ) -> None:
        dim = str(r.dims[1])
        for curve, marked in zip(r, significant, strict=True):
            (line,) = self.ax_.plot(r[dim], curve, lw=1, label=plain(curve["model"].item()))
            self.ax_.plot(r[dim], curve.where(marked), "o", color=line.get_color(), ms=3)
        if bounds:
            self.ax_.fill_between(
                r[dim], bounds[0], bounds[1], color="0.85", zorder=0, label="noise ceiling"
            )
        self.ax_.set_xlabel(axis_label(r, dim) if dim in _UNITS else plain(dim))
        if dim == "freq" and dim in r.coords and is_logarithmic(r):
            logarithmic(self.ax_, "x")
