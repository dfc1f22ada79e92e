"""The optimised and the preferred images of one target (thesis figure 2-11)."""

import math
from typing import Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils import Bunch

from ._panels import Panels
from ._tiles import draw_tiles


class PreferredImagesDisplay:
    """What raises (top row) and lowers (bottom row) one target's prediction.

    Parameters
    ----------
    preferred : Bunch
        From `skecog.inspection.preferred_images`.
    optimized : Bunch, optional
        From `skecog.inspection.optimize_images`; drawn in a column on the left.

    Attributes
    ----------
    axes_ : ndarray of matplotlib.axes.Axes, of shape (2, 1 or 2)
        The panels, whose titles give the predictions.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(4, 8, 8, 3))
    >>> preferred = Bunch(highest=[3, 2], lowest=[0, 1], predictions=np.arange(4.0))
    >>> preferred.update(highest_images=images[[3, 2]], lowest_images=images[:2])
    >>> PreferredImagesDisplay(preferred).plot().axes_[0, 0].get_title()
    'Highest: 3 to 2'
    """

    def __init__(self, preferred: Bunch, optimized: Bunch | None = None) -> None:
        self.preferred = preferred
        self.optimized = optimized

    def plot(self, axes: Panels = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        axes : array of matplotlib.axes.Axes, optional
            Two, or 2 x 2 with `optimized`. By default a new figure.

        Returns
        -------
        self
        """
        shape = (2, 1 if self.optimized is None else 2)
        if axes is None:
            _, axes = plt.subplots(*shape, figsize=(3 * shape[1], 6.4), layout="constrained")
        if (given := np.array(axes)).size != math.prod(shape):
            raise ValueError(f"axes holds {given.size} axes, but {shape} panels are drawn.")
        self.axes_ = given.reshape(shape)
        for row, (end, goal) in enumerate([("highest", "maximized"), ("lowest", "minimized")]):
            self._draw_preferred(self.axes_[row, -1], end)
            if self.optimized is not None:
                draw_tiles(self.axes_[row, 0], [self.optimized[goal][None]])
                title = f"{('Maximised', 'Minimised')[row]}: {self.optimized.predictions[row]:.3g}"
                self.axes_[row, 0].set_title(title)
        self.figure_ = self.axes_[0, 0].figure
        return self

    def _draw_preferred(self, ax: Axes, end: str) -> None:
        images, values = self.preferred[f"{end}_images"], self.preferred.predictions
        side = math.ceil(math.sqrt(len(images)))
        draw_tiles(ax, [images[start : start + side] for start in range(0, len(images), side)])
        first, last = values[self.preferred[end][0]], values[self.preferred[end][-1]]
        ax.set_title(f"{end.capitalize()}: {first:.3g} to {last:.3g}")
