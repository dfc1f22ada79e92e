"""A network's losses over the epochs."""

from typing import Self

import pandas as pd
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator

from .._captions import plain
from .._pipelines import last_step
from ._panels import Panels, panels


class TrainingCurveDisplay:
    """Each loss over the epochs, with the epoch whose weights were kept.

    Parameters
    ----------
    history : pandas.DataFrame
        One row per epoch. Every column whose name ends in ``loss`` is drawn.
    best_epoch : int, optional
        The epoch to mark.

    Attributes
    ----------
    lines_ : dict of matplotlib.lines.Line2D
        The curves, by column.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> history = pd.DataFrame({"train_loss": [2, 1], "valid_loss": [2, 3]}, index=[1, 2])
    >>> list(TrainingCurveDisplay(history, best_epoch=1).plot().lines_)
    ['train_loss', 'valid_loss']
    """

    def __init__(self, history: pd.DataFrame, best_epoch: int | None = None) -> None:
        self.history = history
        self.best_epoch = best_epoch

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Panels = None) -> Self:
        """Draw the training of a fitted network.

        Parameters
        ----------
        estimator : SetDecoder, ImageReconstructor, or a Pipeline that ends in one
            The fitted model.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        TrainingCurveDisplay
            The display.
        """
        network = last_step(estimator)
        return cls(network.history_, network.best_epoch_).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        TrainingCurveDisplay
            This display.
        """
        losses = self.history.filter(regex="loss$")
        if losses.empty:
            raise ValueError("history holds no losses. Fit the network with max_epochs above 0.")
        (ax,) = panels(ax, 1, 1)
        self.lines_ = {
            name: ax.plot(loss, marker=".", label=plain(name).replace("_", " "))[0]
            for name, loss in losses.items()
        }
        if self.best_epoch is not None:
            ax.axvline(self.best_epoch, color="0.4", linestyle=":", label="epoch kept")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.legend(fontsize="small")
        self.ax_, self.figure_ = ax, ax.figure
        return self
