"""Where in the image each site looks, and which layers it follows."""

from collections.abc import Sequence
from typing import Self

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._arrays import nearest_label
from .._captions import plain
from .._pipelines import last_step
from ..images import read_images
from ._panels import name_ticks, panels

_NAMED = 10  # sites that get a colour and a name of their own


class ReceptiveFieldDisplay:
    """Receptive fields over the image, beside each layer's weight.

    Each site's field is outlined at half of its peak, which a dot marks. A single site is also
    shaded. Use `from_estimator` to make one.

    Parameters
    ----------
    fields : array of shape (site, y, x)
        Maps that span the whole image.
    layer_weights : array of shape (site, layer)
        Each layer's share of each site's prediction.
    layers, sites : sequence of str
        Their names.
    image : array, path or PIL image, optional
        A stimulus to draw under the fields. The axes are then in its pixels.

    Attributes
    ----------
    axes_ : list of matplotlib.axes.Axes
        The fields' panel and the layers'.
    contours_ : list of matplotlib.contour.ContourSet
        Each site's outline.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skecog.encoding import ReceptiveFieldEncoder
    >>> from skecog.features import PixelFeatures
    >>> images = np.random.default_rng(0).random((60, 6, 6))
    >>> encoder = ReceptiveFieldEncoder(PixelFeatures(6)).fit(images, images[:, 1, [1, 4]])
    >>> len(ReceptiveFieldDisplay.from_estimator(encoder, images[0]).contours_)
    2
    """

    def __init__(
        self,
        fields: ArrayLike,
        layer_weights: ArrayLike,
        *,
        layers: Sequence[str],
        sites: Sequence[str],
        image: object = None,
    ) -> None:
        self.fields = np.asarray(fields)
        self.layer_weights = np.asarray(layer_weights)
        self.layers = layers
        self.sites = sites
        self.image = image

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        image: object = None,
        *,
        sites: ArrayLike | None = None,
        ax: Sequence[Axes] | None = None,
        **select: object,
    ) -> Self:
        """Draw the fields of a fitted encoder.

        Parameters
        ----------
        estimator : ReceptiveFieldEncoder
            Fitted, or a fitted search over one.
        image : array, path or PIL image, optional
            A stimulus to draw under the fields.
        sites : label, list of labels or boolean mask, optional
            Which entries of the responses' first axis to draw, such as ``r > 0.3``. For plain
            responses the labels are positions. By default all.
        ax : two matplotlib.axes.Axes, optional
            By default a new figure.
        **select : label
            One entry of another labelled axis, such as ``freq=40``. The rest are averaged.

        Returns
        -------
        ReceptiveFieldDisplay
        """
        estimator = last_step(estimator)
        check_is_fitted(estimator)
        if not hasattr(estimator, "receptive_fields_"):
            raise ValueError(f"estimator={estimator!r} must be a fitted ReceptiveFieldEncoder.")
        fields, weights = map(xr.DataArray, (estimator.receptive_fields_, estimator.layer_weights_))
        for dim, label in select.items():
            if dim not in weights.dims[:-1]:
                raise ValueError(
                    f"{dim}={label!r} is none of the responses' axes {weights.dims[:-1]}."
                )
            place = {dim: [nearest_label(weights[dim].values, label, dim)]}
            fields, weights = fields.isel(place), weights.isel(place)
        names = weights[weights.dims[0]].values if weights.ndim > 1 else np.zeros(1, int)
        chosen = np.atleast_1d(names if sites is None else sites)
        if chosen.dtype == bool and chosen.shape == names.shape:
            chosen = names[chosen]
        if not len(chosen) or chosen.dtype == bool:
            raise ValueError(f"sites={sites!r} must pick one or more of the {len(names)} sites.")
        rows = [nearest_label(names, site, "sites") for site in chosen.tolist()]
        return cls(
            fields.values.reshape(len(names), -1, *fields.shape[-2:])[rows].mean(axis=1),
            weights.values.reshape(len(names), -1, weights.shape[-1])[rows].mean(axis=1),
            layers=estimator.layers_,
            sites=[str(name) for name in names[rows]],
            image=image,
        ).plot(ax)

    def plot(self, ax: Sequence[Axes] | None = None) -> Self:
        """Draw both panels.

        Parameters
        ----------
        ax : two matplotlib.axes.Axes, optional
            By default a new figure.

        Returns
        -------
        self
        """
        self.axes_ = panels(ax, 1, 2)
        self.figure_ = self.axes_[0].figure
        self._draw_fields(self.axes_[0])
        self._draw_layers(self.axes_[1])
        return self

    def _draw_fields(self, ax: Axes) -> None:
        height, width, unit = 1, 1, "fraction of the image"
        if self.image is not None:
            pixels = read_images([self.image]).read(0, n_channels=3)
            (height, width), unit = pixels.shape[:2], "pixels"
            ax.imshow(pixels, extent=(0, width, height, 0), alpha=0.45)
        n_sites, n_rows, n_columns = self.fields.shape
        y, x = (np.arange(n_rows) + 0.5) / n_rows, (np.arange(n_columns) + 0.5) / n_columns
        y, x, few = y * height, x * width, n_sites <= _NAMED
        self.contours_ = []
        for number, (field, name) in enumerate(zip(self.fields, self.sites, strict=True)):
            field, color = field / field.max(), plt.colormaps["tab10"](number if few else 0)
            if n_sites == 1:
                shade = np.dstack([np.broadcast_to(color[:3], (*field.shape, 3)), 0.8 * field])
                ax.imshow(shade, extent=(0, width, height, 0), interpolation="bilinear")
            line = ax.contour(x, y, field, [0.5], colors=[color], linewidths=1.5 if few else 0.4)
            self.contours_.append(line)
            row, column = np.unravel_index(field.argmax(), field.shape)
            ax.plot(x[column], y[row], ".", color=color, label=plain(name))
        if 1 < n_sites <= _NAMED:
            ax.legend(
                handles=ax.lines[-n_sites:],
                fontsize="small",
                loc="upper left",
                bbox_to_anchor=(1, 1),
            )
        title = f"Site {plain(self.sites[0])}" if n_sites == 1 else f"{n_sites} sites"
        ax.set(
            xlim=(0, width), ylim=(height, 0), aspect="equal", title=f"{title}, at half of the peak"
        )
        ax.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})")

    def _draw_layers(self, ax: Axes) -> None:
        if len(self.sites) == 1:
            ax.bar(range(len(self.layers)), self.layer_weights[0])
            ax.set(ylabel="Share of the prediction")
        else:
            mesh = ax.imshow(self.layer_weights, aspect="auto", vmin=0, interpolation="nearest")
            ax.figure.colorbar(mesh, ax=ax, label="Share of the prediction")
            name_ticks(ax.yaxis, self.sites, most=12)
            ax.set(ylabel="Site")
        name_ticks(ax.xaxis, self.layers, rotation=45, ha="right", rotation_mode="anchor")
        ax.set(title="Layers")
