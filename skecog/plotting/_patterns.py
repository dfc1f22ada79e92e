"""Where, when and at which frequencies the classes differ, as a linear decoder sees it."""

from typing import Any, Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from sklearn.base import BaseEstimator

from .._captions import plain
from .._parameters import one_of
from .._pipelines import last_step
from ..trials import subject_rows
from ._panels import AXIS_LABELS, Panels, name_ticks, panels


class PatternDisplay:
    """A linear decoder's activation patterns, with a row of panels for each subject.

    Each panel shows the electrodes against one other axis: time for the waveform, and frequency
    and time for the power. Of any third axis it shows the value of largest magnitude.

    Parameters
    ----------
    patterns : xarray.Dataset
        The ``patterns_`` of a decoder, or a selection from them.
    label : optional
        The class whose signed pattern to show. By default, the root mean square of all classes.

    Attributes
    ----------
    meshes_ : dict of matplotlib.collections.QuadMesh
        The maps drawn, by (subject, view, axis). An unnamed subject is ``None``.
    axes_ : list of matplotlib.axes.Axes
        The panels, row by row.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skecog import LinearSetDecoder
    >>> X, y = np.random.default_rng(0).normal(size=(40, 3, 10)), np.arange(40) % 2
    >>> list(PatternDisplay.from_estimator(LinearSetDecoder().fit(X, y)).meshes_)
    [(None, 'waveform', 'time')]
    """

    def __init__(self, patterns: xr.Dataset, label: Any = None) -> None:
        self.patterns = patterns
        self.label = label

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, label: Any = None, ax: Panels = None
    ) -> Self:
        """Draw the patterns of a fitted decoder.

        Parameters
        ----------
        estimator : LinearSetDecoder, SetDecoder, or a Pipeline that ends in one
            The fitted model.
        label : optional
            The class whose signed pattern to show.
        ax : array of matplotlib.axes.Axes, optional
            One per panel.

        Returns
        -------
        PatternDisplay
            The display.
        """
        return cls(last_step(estimator).patterns_, label).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw the maps, all on one colour scale.

        Parameters
        ----------
        ax : array of matplotlib.axes.Axes, optional
            One per panel.

        Returns
        -------
        PatternDisplay
            This display.
        """
        if self.label is None:
            shown, name = (self.patterns**2).mean("label") ** 0.5, "RMS over classes"
        else:
            one_of("label", self.label, self.patterns["label"].values.tolist())
            shown, name = self.patterns.sel(label=self.label), plain(self.label)
        rows = subject_rows(shown.coords.get("subject"), shown.sizes["electrode"])
        columns = [(view, dim) for view in shown for dim in shown[view].dims[1:] or [None]]
        top = max(float(abs(values).max()) for values in shown.values()) or 1
        signed = self.label is not None
        style = {"cmap": "RdBu_r" if signed else "viridis", "vmin": -top * signed, "vmax": top}

        self.axes_, self.meshes_ = panels(ax, len(rows), len(columns)), {}
        keys = [(subject, view, dim) for subject in rows for view, dim in columns]
        for panel, (subject, view, dim) in zip(self.axes_, keys, strict=True):
            values = shown[view].isel(electrode=rows[subject])
            self.meshes_[subject, view, dim] = mesh = _draw(panel, values, dim, style)
            panel.set_title(str(view) if subject is None else f"Subject {plain(subject)}: {view}")
        self.figure_ = self.axes_[0].figure
        self.figure_.colorbar(mesh, ax=self.axes_, label=f"Pattern (SD), {name}", aspect=30)
        return self


def _draw(ax: Axes, values: xr.DataArray, dim: Any, style: dict[str, Any]) -> QuadMesh:
    others = [d for d in values.dims if d not in ("electrode", dim)]
    high, low = values.max(others), values.min(others)
    peaks = high.where(high >= -low, low).values.reshape(len(values), -1)
    # Bands are evenly spaced on the page, whatever their centres.
    centres = values[dim].values if dim in ("time", "window") else np.arange(peaks.shape[1])
    mesh = ax.pcolormesh(centres, np.arange(len(peaks)), peaks, rasterized=True, **style)
    if dim == "freq":
        name_ticks(ax.xaxis, [f"{freq:.3g}" for freq in values[dim].values], 8)
    elif dim is None:
        ax.set_xticks([])
    name_ticks(ax.yaxis, values["electrode"].values.tolist(), 16, fontsize="small")
    ax.set(xlabel=AXIS_LABELS.get(dim, ""), ylabel="Electrode", ylim=(len(peaks) - 0.5, -0.5))
    return mesh
