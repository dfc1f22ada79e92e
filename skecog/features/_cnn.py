"""The transformer from images to a network's activations."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skecog.images import Images, as_size, read_images

from .._device import pick_device
from .._parameters import count, one_of, within
from ._cache import FeatureCache, default_folder
from ._extract import Extraction
from ._network import Network, Pretrained, Settings, from_module
from ._weights import full_name


class CNNFeatures(TransformerMixin, BaseEstimator):
    """Activations of a pretrained image network, averaged over space.

    Each whole image is resized, not cropped. One pass gives all the layers asked for and stops
    after the last of them. A repeated image is computed once. Nothing is learned in `fit`.

    Parameters
    ----------
    model : str or torch.nn.Module, default="vgg16"
        A timm name, whose published weights are downloaded on first use, or any module that takes
        ``(n, channels, H, W)``. A module is copied, and run in evaluation mode.
    layers : str or list of str, default="all"
        One name or several, in the order of the output. VGG-16 has ``conv1_1`` ... ``conv5_3``,
        ``fc6`` and ``fc7``, each after its ReLU, and ``fc8``. Other networks use the names of
        ``named_modules()``; ``"all"`` is then timm's stages, or a module's outermost parts.
    pool_size : int or None, default=1
        Each channel is averaged to a map of this many cells a side. ``None`` keeps it whole.
    image_size : int or (int, int), optional
        The network's input in pixels. By default its training size, or 224.
    precision : {"float32", "bfloat16"}, default="float32"
        ``"bfloat16"`` is good to about 1% and twice as fast, on hardware that supports it.
    device : str, default="auto"
        A torch device. ``"auto"`` takes a GPU if there is one.
    cache : bool or path, default=True
        Whether, or where, to keep activations on disk. ``True`` means the folder in
        ``SKECOG_CACHE``, or else the user's cache folder. In a search over `layers` the first pass
        runs to the network's end, so that it is the only one.
    cache_size : float, default=10
        Gigabytes beyond which the entries longest unused are deleted.
    weights : path, optional
        A local file (safetensors or a torch state dict) with the weights of the named `model`.
    normalize : "auto", (mean, std) or None, default="auto"
        The scaling of pixels in 0..1, per channel. ``"auto"`` is timm's for the model, or else
        ImageNet's.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. ``None`` takes the values as they are.
    batch_size : int, default=16
        Images per pass, and per task on a Dask cluster.
    verbose : bool, default=True
        Whether long runs show a progress bar in a terminal or notebook.

    Attributes
    ----------
    layer_slices_ : dict of str to slice
        Each layer's columns, which run over (channel, row, column).
    image_size_ : (int, int)
        The network's input height and width.
    n_features_in_ : int
        The length of a row, if images were flattened.

    Examples
    --------
    >>> from torch import nn
    >>> network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 6, 3))
    >>> features = CNNFeatures(network, ["1", "2"], pool_size=2, image_size=16, cache=False)
    >>> features.fit_transform(np.zeros((5, 32, 32, 3), np.uint8)).shape
    (5, 40)
    >>> features.layer_slices_["2"]
    slice(16, 40, None)
    """

    _searching = False

    def __init__(
        self,
        model: str | torch.nn.Module = "vgg16",
        layers: str | Sequence[str] = "all",
        *,
        pool_size: int | None = 1,
        image_size: int | tuple[int, int] | None = None,
        precision: str = "float32",
        device: str = "auto",
        cache: bool | str | os.PathLike[str] = True,
        cache_size: float = 10,
        weights: str | os.PathLike[str] | None = None,
        normalize: Any = "auto",
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        batch_size: int = 16,
        verbose: bool = True,
    ) -> None:
        self.model = model
        self.layers = layers
        self.pool_size = pool_size
        self.image_size = image_size
        self.precision = precision
        self.device = device
        self.cache = cache
        self.cache_size = cache_size
        self.weights = weights
        self.normalize = normalize
        self.image_shape = image_shape
        self.value_range = value_range
        self.batch_size = batch_size
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            New values. Searches set `layers` this way, which tells the cache to expect others.

        Returns
        -------
        self
        """
        if "layers" in params and str(params["layers"]) != str(self.layers):
            self._searching = True
        return super().set_params(**params)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the images and settings, and load the network.

        Parameters
        ----------
        X : images
            An array ``(n, H, W[, C])``, or a sequence of paths or PIL images of any sizes.
        y : ignored

        Returns
        -------
        self
        """
        self._check_params()
        self._read(X, reset=True)
        source = self._source()
        network = source.load()
        self.layer_slices_, start = {}, 0
        for name in self._layer_names(network):
            self.layer_slices_[name] = slice(start, start + network.width(name, self.pool_size))
            start = self.layer_slices_[name].stop
        self.image_size_ = network.size
        self._extraction = Extraction(source, network.weights, self.layer_slices_, self.pool_size)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the activations.

        Parameters
        ----------
        X : images
            As in `fit`.

        Returns
        -------
        ndarray of shape (n, features)
            float32, with the layers side by side.
        """
        check_is_fitted(self)
        return self._extraction.run(
            self._read(X, reset=False),
            self._open_cache(),
            batch_size=self.batch_size,
            searching=self._searching,
            verbose=self.verbose,
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute the activations differentiably, without resizing or caching.

        Parameters
        ----------
        pixels : Tensor of shape (n, 1 or 3, H, W)
            Images in 0..1. At `image_size_`, the result is that of `transform`.

        Returns
        -------
        Tensor of shape (n, features)
            On the network's device.
        """
        check_is_fitted(self)
        layers, plan = list(self.layer_slices_), self._extraction
        found = plan.network().activations(pixels, layers, plan.pool_size)
        return torch.cat([found[name] for name in layers], dim=1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each column by its layer and its number there.

        Parameters
        ----------
        input_features : ignored

        Returns
        -------
        ndarray of str
            Such as ``"conv1_1:0"``.
        """
        check_is_fitted(self)
        widths = {name: part.stop - part.start for name, part in self.layer_slices_.items()}
        return np.array([f"{name}:{i}" for name in widths for i in range(widths[name])], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _read(self, X: Any, reset: bool) -> Images:
        images = read_images(X, image_shape=self.image_shape, value_range=self.value_range)
        if images is X:  # another estimator has checked them
            return images
        if images.row_shape == ():
            raise ValueError("Expected images, but got a 1-D array. Reshape your data to (n, -1).")
        if images.row_shape and len(images.row_shape) == 1:
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset and hasattr(self, "n_features_in_"):
            del self.n_features_in_
        return images

    def _check_params(self) -> None:
        pick_device(self.device or "cpu")
        count("batch_size", self.batch_size)
        if self.pool_size is not None:
            count("pool_size", self.pool_size)
        one_of("precision", self.precision, ("float32", "bfloat16"))
        if not isinstance(self.cache, bool | str | os.PathLike | None):
            raise ValueError(f"cache={self.cache!r} must be True, False or a folder.")
        within("cache_size", self.cache_size, 0, ends="(]")

    def _source(self) -> Network | Pretrained:
        settings = Settings(
            size=None if self.image_size is None else as_size(self.image_size),
            normalize=_as_scaling(self.normalize),
            precision=self.precision,
            device=self.device or "cpu",
            vgg_names=not any(re.match(_VGG_PARTS, str(name)) for name in np.ravel(self.layers)),
        )
        if isinstance(self.model, str):
            return Pretrained(full_name(self.model), self.weights, settings)
        if not isinstance(self.model, torch.nn.Module):
            raise ValueError(f"model={self.model!r} must be a timm name or a torch.nn.Module.")
        if self.weights is not None:
            raise ValueError(f"weights={self.weights!r} needs a model's name. Load it yourself.")
        return from_module(self.model, settings)

    def _layer_names(self, network: Network) -> list[str]:
        names = [str(name) for name in np.ravel(self.layers)]
        if names == ["all"]:
            return network.main_layers
        if not names or len(set(names)) < len(names):
            raise ValueError(f"layers={self.layers!r} must name one or more layers, each once.")
        for name in names:
            if name not in network.shapes:
                near = difflib.get_close_matches(name, network.shapes)
                known = ", ".join(dict.fromkeys([*network.main_layers, *near]))
                raise ValueError(f"layers names {name!r}, which the model lacks. It has {known}.")
        return names

    def _open_cache(self) -> FeatureCache | None:
        if not self.cache:
            return None
        folder = default_folder() if self.cache is True else Path(self.cache)
        setting = f"{self._extraction.network().key} {self._extraction.pool_size}"
        return FeatureCache(folder, setting, self.cache_size * 1e9)


# A VGG's own submodules, which can be asked for instead of the paper's names.
_VGG_PARTS = "features|avgpool|classifier|pre_logits|head|output"


def _as_scaling(normalize: Any) -> Any:
    """`normalize`, checked and hashable."""
    if normalize is None or (isinstance(normalize, str) and normalize == "auto"):
        return normalize
    try:
        mean, std = (np.broadcast_to(np.asarray(values, float), 3) for values in normalize)
    except (TypeError, ValueError):
        mean = std = np.zeros(3)
    if not (std > 0).all():
        raise ValueError(f"normalize={normalize!r} must be 'auto', None or (mean, std > 0).")
    return tuple(mean.tolist()), tuple(std.tolist())
