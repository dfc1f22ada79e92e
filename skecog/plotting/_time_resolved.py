"""Decoding scores over time, and their generalisation from one time to another."""

from typing import Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import CenteredNorm

from .._captions import plain
from ._panels import Panels, axis_label, panels, window_dim

_SCORE_NAMES = {"roc_auc": "AUC", "r2": "$R^2$", "": "Score"}


class TimeResolvedDisplay:
    """The result of `~skecog.time_resolved_scores`, with chance and the significant times.

    A stack is drawn as the mean over subjects, with a thin line for each. Temporal generalisation
    gets a second panel, in which the significant pairs of times are outlined.

    Parameters
    ----------
    scores : xarray.Dataset
        What `time_resolved_scores` returned, or a part of it.
    alpha : float, default=0.05
        The largest corrected p-value that is marked.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The score over time.
    mesh_ : matplotlib.collections.QuadMesh or None
        The generalisation matrix.
    ax_ : list of matplotlib.axes.Axes
        The panels.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skecog import time_resolved_scores
    >>> X = np.random.default_rng(0).normal(size=(20, 3, 8))
    >>> scores = time_resolved_scores(X, np.arange(20) % 2, generalize=True)
    >>> len(TimeResolvedDisplay.from_scores(scores).ax_)
    2
    """

    def __init__(self, scores: xr.Dataset, alpha: float = 0.05) -> None:
        self.scores = scores
        self.alpha = alpha

    @classmethod
    def from_scores(cls, scores: xr.Dataset, *, alpha: float = 0.05, ax: Panels = None) -> Self:
        """Draw the scores.

        Parameters
        ----------
        scores : xarray.Dataset
            What `time_resolved_scores` returned.
        alpha : float, default=0.05
            The largest corrected p-value that is marked.
        ax : matplotlib.axes.Axes, or two for temporal generalisation, optional
            Where to draw.

        Returns
        -------
        TimeResolvedDisplay
            The display.
        """
        return cls(scores, alpha).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw the scores.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, or two for temporal generalisation, optional
            Where to draw.

        Returns
        -------
        TimeResolvedDisplay
            This display.
        """
        scores = self.scores
        time = window_dim(scores["score"]) or "time"
        generalised = f"test_{time}" in scores.dims
        self.ax_ = panels(ax, 1, 1 + generalised)
        self.figure_ = self.ax_[0].figure
        self.mesh_: QuadMesh | None = None
        if generalised:
            self._draw_matrix(self.ax_[1], time)
            diagonal = xr.Variable(time, np.arange(scores.sizes[time]))
            scores = scores.isel({time: diagonal, f"test_{time}": diagonal})
        self._draw_curve(self.ax_[0], scores, time)
        return self

    def _overall(self, scores: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray | None]:
        """The score to draw, and where it is significant if that was tested."""
        prefix = "mean_" if "subject" in scores.dims else ""
        p_value = scores.get(f"{prefix}p_value")
        return scores[f"{prefix}score"], None if p_value is None else p_value <= self.alpha

    @property
    def _score_name(self) -> str:
        name = self.scores.attrs.get("scoring", "")
        return _SCORE_NAMES.get(name, plain(name).replace("_", " ").capitalize())

    def _draw_curve(self, ax: Axes, scores: xr.Dataset, time: str) -> None:
        score, significant = self._overall(scores)
        times, name = scores[time].values, "decoder"
        if "subject" in scores.dims:
            lines = ax.plot(times, scores["score"].transpose(time, ...), color="0.75", lw=0.7)
            lines[0].set_label("each subject")
            name = f"mean of {len(lines)}"
        (self.line_,) = ax.plot(times, score, color="C0", label=name)
        ax.axhline(float(scores["chance"].mean()), color="0.3", ls="--", lw=1, label="chance")
        if significant is not None:
            label = f"corrected p \N{LESS-THAN OR EQUAL TO} {self.alpha:g}"
            ax.plot(times, score.where(significant), ".", color="C3", ms=5, label=label)
        ax.set(xlabel=axis_label(score, time), ylabel=self._score_name)
        ax.legend(fontsize="small")

    def _draw_matrix(self, ax: Axes, time: str) -> None:
        score, significant = self._overall(self.scores)
        times, norm = self.scores[time].values, CenteredNorm(float(self.scores["chance"].mean()))
        self.mesh_ = ax.pcolormesh(times, times, score, cmap="RdBu_r", norm=norm, rasterized=True)
        ax.figure.colorbar(self.mesh_, ax=ax, label=self._score_name)
        if significant is not None and significant.any() and len(times) > 1:
            ax.contour(times, times, significant, [0.5], colors="k", linewidths=0.7)
        label = axis_label(score, time).lower()
        ax.set(xlabel=f"Testing {label}", ylabel=f"Training {label}", aspect="equal")
