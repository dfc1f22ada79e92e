"""Which channels attend to which: figure 4-3 of Date (2020)."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._pipelines import last_input, last_step
from ..trials import read_trials, subject_rows, trial_coord, unwrap
from ._panels import Panels, name_ticks, subject_panels

_BATCH_VALUES = 2**23


class AttentionMapDisplay:
    """Each subject's attention between channels, averaged over trials.

    Parameters
    ----------
    maps : mapping of pandas.DataFrame
        By subject, the weight that each channel (row) gives to each channel (column).

    Attributes
    ----------
    images_ : dict of matplotlib.image.AxesImage
        The maps drawn, by subject.
    axes_ : list of matplotlib.axes.Axes
        One per subject.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> weights = pd.DataFrame([[0.9, 0.1], [0.6, 0.4]], ["G1", "G2"], ["G1", "G2"])
    >>> AttentionMapDisplay({"A": weights}).plot().axes_[0].get_title()
    'Subject A'
    """

    def __init__(self, maps: Mapping[Any, pd.DataFrame]) -> None:
        self.maps = maps

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, X: Any, *, ax: Panels = None) -> Self:
        """Average a decoder's attention over the trials in which each channel is present.

        Parameters
        ----------
        estimator : SetDecoder, or a Pipeline that ends in one
            The fitted model.
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials, usually the test set.
        ax : array of matplotlib.axes.Axes, optional
            One per subject.

        Returns
        -------
        AttentionMapDisplay
            The display.
        """
        X, estimator = unwrap(last_input(estimator, X)), last_step(estimator)
        by_subject = subject_rows(trial_coord(X, "subject"), len(X))
        return cls({s: _mean_map(estimator, X, rows) for s, rows in by_subject.items()}).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw the maps.

        Parameters
        ----------
        ax : array of matplotlib.axes.Axes, optional
            One per subject.

        Returns
        -------
        AttentionMapDisplay
            This display.
        """
        self.axes_, self.images_ = subject_panels(ax, self.maps), {}
        self.figure_ = self.axes_[0].figure
        for panel, (subject, weights) in zip(self.axes_, self.maps.items(), strict=True):
            self.images_[subject] = image = panel.imshow(weights, interpolation="nearest")
            panel.figure.colorbar(image, ax=panel, label="Mean attention")
            name_ticks(panel.xaxis, list(weights.columns), 12, rotation=90, fontsize="small")
            name_ticks(panel.yaxis, list(weights.index), 12, fontsize="small")
            panel.set(xlabel="Attended channel", ylabel="Attending channel")
        return self


def _mean_map(decoder: BaseEstimator, X: Any, rows: np.ndarray) -> pd.DataFrame:
    trials = read_trials(X)
    n_channels = trials.layout.shape[0]
    total = np.zeros((n_channels, n_channels))
    for part in np.array_split(rows, min(-(-len(rows) * total.size // _BATCH_VALUES), len(rows))):
        total += np.asarray(decoder.attention_map(X[part] if len(part) < len(X) else X)).sum(axis=0)
    electrodes, names = trials.get("electrode"), trials.layout.channels
    if electrodes is not None:
        names = electrodes[rows[0]]
    # A present channel's weights sum to 1, so each row's total counts its trials.
    counts = total.sum(axis=1)
    shown = np.flatnonzero(counts)
    labels = shown if names is None else names[shown]
    return pd.DataFrame(total[np.ix_(shown, shown)] / counts[shown, None], labels, labels)
