"""Shown images above each model's reconstructions (thesis figures 3-3 to 3-6)."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils import check_random_state

from skecog._parameters import count
from skecog.images import read_images
from skecog.metrics import read_reconstructions

from ._tiles import draw_tiles


class ReconstructionDisplay:
    """A grid with the images shown in its first row, and one row for each model below.

    Parameters
    ----------
    shown : ndarray of shape (n, H, W, C)
        The images, in 0..1.
    reconstructions : mapping from str to ndarray of that shape
        Each model's.
    indices : ndarray of shape (n,), optional
        The trials that the columns come from.

    Attributes
    ----------
    im_ : matplotlib.image.AxesImage
        The grid.
    ax_ : matplotlib.axes.Axes
        Its axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(30, 8, 8))
    >>> display = ReconstructionDisplay.from_predictions(images, {"dim": images / 2}, n_images=4)
    >>> display.shown.shape
    (4, 8, 8, 1)
    """

    def __init__(
        self,
        shown: np.ndarray,
        reconstructions: Mapping[str, np.ndarray],
        indices: np.ndarray | None = None,
    ) -> None:
        self.shown = shown
        self.reconstructions = reconstructions
        self.indices = indices

    @classmethod
    def from_estimator(cls, models: Any, X: Any, y: Any, **settings: Any) -> Self:
        """Reconstruct the trials, and draw some of them.

        Parameters
        ----------
        models : estimator, or mapping from str to estimator
            Fitted reconstructors, or pipelines that end in one.
        X : array, DataArray or Epochs
            Test trials.
        y : images
            The image of each trial.
        **settings : dict
            Passed to `from_predictions`.

        Returns
        -------
        ReconstructionDisplay
            Already drawn.
        """
        models = models if isinstance(models, Mapping) else {"reconstructed": models}
        form = {
            name: settings.pop(name) for name in ("image_shape", "value_range") & settings.keys()
        }
        made = {name: read_reconstructions(model, X, **form) for name, model in models.items()}
        return cls.from_predictions(read_images(y, **form), made, **settings)

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        *,
        n_images: int = 10,
        indices: Sequence[int] | None = None,
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        random_state: int | np.random.RandomState | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw trials picked at random, since the best ones would flatter the model.

        Parameters
        ----------
        y_true : images
            The image of each trial.
        y_pred : images, or mapping from str to images
            Each model's reconstructions. Smaller ones are enlarged to the largest.
        n_images : int, default=10
            Columns, each of another image.
        indices : sequence of int, optional
            The trials to draw instead.
        image_shape : tuple of int, optional
            ``(H, W[, C])`` of images that are flattened to rows.
        value_range : (float, float) or None, default=(0, 1)
            Black and white in floating-point images.
        random_state : int, RandomState or None, default=None
            Seeds the choice.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        ReconstructionDisplay
            Already drawn.
        """
        form: dict[str, Any] = {"image_shape": image_shape, "value_range": value_range}
        shown = read_images(y_true, **form)
        named = y_pred if isinstance(y_pred, Mapping) else {"reconstructed": y_pred}
        made = {name: read_reconstructions(images, **form) for name, images in named.items()}
        if {len(stack) for stack in made.values()} != {len(shown)}:
            counts = {name: len(stack) for name, stack in made.items()}
            raise ValueError(f"y_true has {len(shown)} images, but y_pred has {counts}.")
        rows = _pick(shown.distinct()[1], n_images, random_state) if indices is None else indices
        rows = np.asarray(rows)
        size = max(stack.shape[1:3] for stack in made.values())
        picked = {
            name: read_images(s[rows], value_range=None).stack(size) for name, s in made.items()
        }
        return cls(shown.take(rows).stack(size), picked, rows).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the grid.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        self
        """
        rows = [self.shown, *self.reconstructions.values()]
        names = ["shown", *map(str, self.reconstructions)]
        if ax is None:
            size = 0.8 * len(self.shown) + 0.1 * max(map(len, names)) + 0.5, 0.8 * len(rows) + 0.2
            _, ax = plt.subplots(figsize=size, layout="compressed")
        self.im_ = draw_tiles(ax, rows)
        ax.set_yticks(np.arange(len(rows)) + 0.5, names, parse_math=False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _pick(index: np.ndarray, n_images: int, random_state: Any) -> np.ndarray:
    """One trial each of random images."""
    count("n_images", n_images)
    order = check_random_state(random_state).permutation(len(index))
    return order[np.sort(np.unique(index[order], return_index=True)[1])[:n_images]]
