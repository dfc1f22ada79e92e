"""Shown images above their reconstructions, their samples or their best matches in a library."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from .._arrays import take_rows
from .._parameters import whole_number
from .._pipelines import check_library, last_input, last_step
from ..images import Images, paired, read_images
from ..metrics import read_reconstructions
from ..trials import trial_coord
from ._tiles import draw_tiles

Seed = int | np.random.RandomState | None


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
        """Reconstruct some of the trials, and draw them.

        Parameters
        ----------
        models : estimator, or mapping from str to estimator
            Fitted reconstructors, or pipelines that end in one.
        X : array, DataArray or Epochs
            Test trials.
        y : images
            The image of each trial.
        **settings : dict
            As in `from_predictions`.

        Returns
        -------
        ReconstructionDisplay
            Already drawn.
        """
        models = models if isinstance(models, Mapping) else {"reconstructed": models}
        ax = settings.pop("ax", None)
        X, shown, rows, form = _pick_trials(X, y, **settings)
        made = {}
        for name, model in models.items():
            check_library(model, X, shown)
            made[name] = read_reconstructions(model, X, **form)
        return cls._at_one_size(shown, made, rows).plot(ax)

    @classmethod
    def from_samples(
        cls, model: BaseEstimator, X: Any, y: Any, n_samples: int = 4, **settings: Any
    ) -> Self:
        """Draw several samples for each of some trials, and their mean.

        What the samples share is what the signals say. The rest is the prior's invention.

        Parameters
        ----------
        model : estimator
            A fitted `BayesianReconstructor`, or a pipeline that ends in one.
        X : array, DataArray or Epochs
            Test trials.
        y : images
            The image of each trial.
        n_samples : int, default=4
            Samples for each trial.
        **settings : dict
            As in `from_predictions`.

        Returns
        -------
        ReconstructionDisplay
            Already drawn.
        """
        ax, last = settings.pop("ax", None), _bayesian(model)
        X, shown, rows, _ = _pick_trials(X, y, **settings)
        check_library(model, X, shown)
        samples = last.sample(last_input(model, X), n_samples)
        stacks = [last.image_format_.as_stack(samples[:, i]) for i in range(n_samples)]
        made = {f"sample {i}": stack for i, stack in enumerate(stacks, 1)}
        return cls._at_one_size(shown, made | {"mean": np.mean(stacks, axis=0)}, rows).plot(ax)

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
        random_state: Seed = None,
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
        rows = _pick(shown, n_images, indices, random_state)
        picked = {name: stack[rows] for name, stack in made.items()}
        return cls._at_one_size(shown.take(rows), picked, rows).plot(ax)

    @classmethod
    def _at_one_size(cls, shown: Images, made: Mapping[str, np.ndarray], rows: np.ndarray) -> Self:
        size = max(stack.shape[1:3] for stack in made.values())
        enlarged = {name: Images(stack, None).stack(size) for name, stack in made.items()}
        return cls(shown.stack(size), enlarged, rows)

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
        self.im_, self.ax_ = _draw_rows(ax, rows, ["shown", *map(str, self.reconstructions)])
        self.figure_ = self.ax_.figure
        return self


class RetrievalDisplay:
    """A grid with the images shown in its first row, and a library's best matches below each.

    Each match bears its probability.

    Parameters
    ----------
    shown : ndarray of shape (n, H, W, C)
        The images, in 0..1.
    matches : ndarray of shape (n, k, H, W, C)
        The library's images, the best first.
    probabilities : ndarray of shape (n, k)
        Each match's share of the posterior over the library.
    indices : ndarray of shape (n,), optional
        The trials that the columns come from.

    Attributes
    ----------
    im_ : matplotlib.image.AxesImage
        The grid.
    text_ : ndarray of matplotlib.text.Text, of shape (n, k)
        The probabilities.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(3, 8, 8, 3))
    >>> display = RetrievalDisplay(images[:1], images[None, 1:], np.array([[0.7, 0.2]])).plot()
    >>> display.text_[0, 0].get_text()
    '70%'
    """

    def __init__(
        self,
        shown: np.ndarray,
        matches: np.ndarray,
        probabilities: np.ndarray,
        indices: np.ndarray | None = None,
    ) -> None:
        self.shown = shown
        self.matches = matches
        self.probabilities = probabilities
        self.indices = indices

    @classmethod
    def from_estimator(
        cls, model: BaseEstimator, X: Any, y: Any, k: int = 4, **settings: Any
    ) -> Self:
        """Find the best matches for trials picked at random, and draw them.

        Parameters
        ----------
        model : estimator
            A fitted `BayesianReconstructor` with a library, or a pipeline that ends in one.
        X : array, DataArray or Epochs
            Test trials.
        y : images
            The image of each trial.
        k : int, default=4
            Matches for each trial.
        **settings : dict
            As in `ReconstructionDisplay.from_predictions`.

        Returns
        -------
        RetrievalDisplay
            Already drawn.
        """
        ax, last = settings.pop("ax", None), _bayesian(model)
        X, shown, rows, _ = _pick_trials(X, y, **settings)
        check_library(model, X, shown)
        found = last.retrieve(last_input(model, X), k)
        stack = shown.stack(found.images.shape[2:4])
        return cls(stack, found.images, found.probabilities, rows).plot(ax)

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
        names = ["shown", *(f"match {rank + 1}" for rank in range(self.matches.shape[1]))]
        self.im_, ax = _draw_rows(ax, [self.shown, *self.matches.swapaxes(0, 1)], names)
        box = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}
        self.text_ = np.empty(self.probabilities.shape, object)
        for (column, rank), share in np.ndenumerate(self.probabilities):
            label = f"{share:.0%}" if share >= 0.01 else "<1%"
            self.text_[column, rank] = ax.text(
                column + 0.07,
                rank + 1.93,
                label,
                color="white",
                size="small",
                va="bottom",
                bbox=box,
            )
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _draw_rows(
    ax: Axes | None, rows: Sequence[np.ndarray], names: Sequence[str]
) -> tuple[AxesImage, Axes]:
    if ax is None:
        size = 0.8 * len(rows[0]) + 0.1 * max(map(len, names)) + 0.5, 0.8 * len(rows) + 0.2
        _, ax = plt.subplots(figsize=size, layout="compressed")
    image = draw_tiles(ax, rows)
    ax.set_yticks(np.arange(len(rows)) + 0.5, names, parse_math=False)
    return image, ax


def _bayesian(model: BaseEstimator) -> Any:
    if not hasattr(last := last_step(model), "retrieve"):
        raise ValueError(f"model ends in {last!r}. Pass a fitted BayesianReconstructor.")
    return last


def _pick(
    shown: Images, n_images: int, indices: Sequence[int] | None, random_state: Seed
) -> np.ndarray:
    """The trials `indices`, or else one trial each of random images."""
    if indices is not None:
        return np.asarray(indices)
    index = shown.distinct()[1]
    order = check_random_state(random_state).permutation(len(index))
    firsts = np.sort(np.unique(index[order], return_index=True)[1])
    return order[firsts[: whole_number("n_images", n_images)]]


def _pick_trials(
    X: Any,
    y: Any,
    *,
    n_images: int = 10,
    indices: Sequence[int] | None = None,
    image_shape: Sequence[int] | None = None,
    value_range: tuple[float, float] | None = (0, 1),
    random_state: Seed = None,
) -> tuple[Any, Images, np.ndarray, dict[str, Any]]:
    """The trials to draw, their images and positions, and the images' form.

    They are picked before any is reconstructed, which may take seconds for each.
    """
    form: dict[str, Any] = {"image_shape": image_shape, "value_range": value_range}
    shown = read_images(paired(y, trial_coord(X, "stimulus")), **form)
    if len(shown) != len(X):
        raise ValueError(f"X has {len(X)} trials, but y has {len(shown)} images.")
    rows = _pick(shown, n_images, indices, random_state)
    X = np.asarray(X) if isinstance(X, list | tuple) else X
    return take_rows(X, rows), shown.take(rows), rows, form
