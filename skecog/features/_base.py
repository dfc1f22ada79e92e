"""What the transformers from images to features share."""

import difflib
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._device import pick_device
from .._fitting import whole_fit
from .._parameters import whole_number
from ..images import Images, ImagesLike, check_paired, read_images
from ..trials import Coords, trial_coord
from ._cache import FeatureCache
from ._extract import Extraction, Extractor, Loader


class ImageFeatures(TransformerMixin, BaseEstimator):
    """The base class of `CNNFeatures`, `GaborFeatures` and `PixelFeatures`.

    Each turns an image into named layers of maps, averages the maps over space, and sets the
    layers side by side. Nothing is learned in `fit`.

    Attributes
    ----------
    layer_slices_ : dict of str to slice
        Each layer's columns.
    layer_shapes_ : dict of str to tuple of int
        The shape over which those columns run: (channels, rows, columns), or (units,).
    image_size_ : (int, int)
        The height and width to which images are resized.

    Examples
    --------
    >>> from skecog.features import CNNFeatures
    >>> isinstance(CNNFeatures(), ImageFeatures)
    True
    """

    layers: str | Sequence[str]
    pool_size: int | None
    labelled: bool
    device: str
    image_shape: Sequence[int] | None
    value_range: tuple[float, float] | None
    batch_size: int
    verbose: bool

    def _loader(self) -> Loader:
        """Check the subclass's own parameters, and return what computes its layers."""
        raise NotImplementedError

    def _open_cache(self) -> FeatureCache | None:
        return None

    @whole_fit
    def fit(self, X: ImagesLike, y: object = None) -> Self:
        """Check the images and settings, and find the layers' shapes.

        Parameters
        ----------
        X : images
            An array ``(n, H, W[, C])``, or a sequence of paths or PIL images of any sizes.
        y : array or DataArray, optional
            Only used to refuse files that are not in the order of its ``stimulus`` coordinate.

        Returns
        -------
        self
        """
        pick_device(self.device or "cpu")
        whole_number("batch_size", self.batch_size)
        if self.pool_size is not None:
            whole_number("pool_size", self.pool_size)
        check_paired(X, trial_coord(y, "stimulus"))
        self._reading = {"image_shape": self.image_shape, "value_range": self.value_range}
        validate_images(self, X, reset=True, **self._reading)
        loader = self._loader()
        extractor = loader.load()
        names = _layer_names(self.layers, extractor)
        self.layer_shapes_ = {name: extractor.layer_shape(name, self.pool_size) for name in names}
        self.layer_slices_, start = {}, 0
        for name, shape in self.layer_shapes_.items():
            self.layer_slices_[name] = slice(start, start := start + math.prod(shape))
        self.image_size_ = extractor.size
        self._extraction = Extraction(loader, self.layer_slices_, self.pool_size)
        return self

    def transform(self, X: ImagesLike) -> np.ndarray | xr.DataArray:
        """Compute the features.

        Parameters
        ----------
        X : images
            As in `fit`.

        Returns
        -------
        ndarray or DataArray of shape (n, features)
            float32, with the layers side by side. With ``labelled=True``, the axes are ``trial``
            and ``feature``, and along the second run the coordinates ``layer``,
            ``feature_channel``, ``row`` and ``column``.
        """
        check_is_fitted(self)
        images = validate_images(self, X, reset=False, **self._reading)
        values = self._extraction.run(images, self._open_cache(), self.batch_size, self.verbose)
        return _with_labels(values, self.layer_shapes_, X) if self.labelled else values

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute the features differentiably, without resizing or caching.

        Parameters
        ----------
        pixels : Tensor of shape (n, 1 or 3, H, W)
            Images in 0..1. At `image_size_`, the result is that of `transform`.

        Returns
        -------
        Tensor of shape (n, features)
            On the transformer's device.
        """
        check_is_fitted(self)
        layers, extraction = list(self.layer_slices_), self._extraction
        found = extraction.loader.load().activations(pixels, layers, extraction.pool_size)
        return torch.cat([found[name] for name in layers], dim=1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name each column by its layer, its channel and its place in the map.

        Parameters
        ----------
        input_features : ignored

        Returns
        -------
        ndarray of str
            Such as ``"conv1_1:5:r0c2"``, or ``"conv1_1:5"`` where a channel is one number.
        """
        check_is_fitted(self)
        names = []
        for layer, shape in self.layer_shapes_.items():
            is_map = math.prod(shape[1:]) > 1
            places = [f":r{r}c{c}" for r, c in np.ndindex(shape[1:])] if is_map else [""]
            names += [f"{layer}:{k}{place}" for k in range(shape[0]) for place in places]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def validate_images(estimator: BaseEstimator, X: ImagesLike, reset: bool, **form: Any) -> Images:
    """Read an estimator's `X`, and record or check the width of images that are flat rows."""
    images = read_images(X, **form)
    if images is X:  # another estimator has checked them
        return images
    if images.row_shape == ():
        raise ValueError("Expected images, but got a 1-D array. Reshape your data to (n, -1).")
    if images.row_shape and len(images.row_shape) == 1:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return images


def image_coords(X: ImagesLike) -> Coords:
    """The labels that images in a DataArray have along their first axis, as labels of trials."""
    if not isinstance(X, xr.DataArray):
        return {}
    return {str(k): (("trial",), c.values) for k, c in X.coords.items() if c.dims == X.dims[:1]}


def _with_labels(
    values: np.ndarray, shapes: dict[str, tuple[int, ...]], images: ImagesLike
) -> xr.DataArray:
    """Label each column, and keep the labels that the images have along their first axis."""
    indices = [np.indices((*shape, 1, 1)[:3]).reshape(3, -1) for shape in shapes.values()]
    layers = np.repeat(list(shapes), [index.shape[1] for index in indices])
    names = "layer", "feature_channel", "row", "column"
    coords = {
        name: ("feature", labels)
        for name, labels in zip(names, [layers, *np.hstack(indices)], strict=True)
    }
    return xr.DataArray(values, coords | image_coords(images), ("trial", "feature"))


def _layer_names(layers: str | Sequence[str], extractor: Extractor) -> list[str]:
    names = [str(name) for name in np.ravel(layers)]
    if names == ["all"]:
        return extractor.main_layers
    if not names or len(set(names)) < len(names):
        raise ValueError(f"layers={layers!r} must name one or more layers, each once.")
    for name in names:
        if name not in extractor.layers:
            near = difflib.get_close_matches(name, extractor.layers)
            known = ", ".join(dict.fromkeys([*extractor.main_layers, *near]))
            raise ValueError(f"layers names {name!r}, which the model lacks. It has {known}.")
    return names
