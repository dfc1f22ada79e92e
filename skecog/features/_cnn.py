"""The transformer from images to a network's activations."""

import copy
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from .._parameters import one_of, within
from ..images import as_size
from ._base import ImageFeatures
from ._cache import FeatureCache, default_folder
from ._network import NamedNetwork, Network, Scaling, Settings, as_network, build_by_name
from ._weights import full_name

# A VGG's own submodules, which can be asked for instead of the paper's names.
_VGG_PARTS = "features|avgpool|classifier|pre_logits|head|output"


class CNNFeatures(ImageFeatures):
    """Activations of an image network, averaged over space.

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
        The network's input in pixels. By default its training size, or 224. A transformer's
        position embeddings are resampled to it.
    pretrained : bool, default=True
        ``False`` gives the named `model` random weights: a control for what its training adds.
    random_state : int, RandomState or None, default=0
        Seeds those weights. With ``None``, each fit draws another network.
    labelled : bool, default=False
        Whether `transform` returns a DataArray, which labels a ridge model's ``coef_``.
    precision : {"float32", "bfloat16"}, default="float32"
        ``"bfloat16"`` is good to about 1% and twice as fast, on hardware that supports it.
    device : str, default="auto"
        A torch device. ``"auto"`` takes a GPU if there is one.
    cache : bool or path, default=True
        Whether, or where, to keep activations on disk. ``True`` means the folder in
        ``SKECOG_CACHE``, or else the user's cache folder. A search over `layers` needs at most
        two passes over each image. A module that branches on its activations is not cached.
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
        Whether long runs show a progress bar.

    Attributes
    ----------
    layer_slices_ : dict of str to slice
        Each layer's columns.
    layer_shapes_ : dict of str to tuple of int
        The shape over which those columns run: (channels, rows, columns), or (units,).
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

    def __init__(
        self,
        model: str | torch.nn.Module = "vgg16",
        layers: str | Sequence[str] = "all",
        *,
        pool_size: int | None = 1,
        image_size: int | tuple[int, int] | None = None,
        pretrained: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        labelled: bool = False,
        precision: str = "float32",
        device: str = "auto",
        cache: bool | str | os.PathLike[str] = True,
        cache_size: float = 10,
        weights: str | os.PathLike[str] | None = None,
        normalize: str | tuple[ArrayLike, ArrayLike] | None = "auto",
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        batch_size: int = 16,
        verbose: bool = True,
    ) -> None:
        self.model = model
        self.layers = layers
        self.pool_size = pool_size
        self.image_size = image_size
        self.pretrained = pretrained
        self.random_state = random_state
        self.labelled = labelled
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

    @staticmethod
    def unload() -> None:
        """Free the memory of all networks that were loaded by name: 0.8 GB for VGG-16.

        A process keeps the last four. Each loads again, in a few seconds, when it is next needed.
        """
        build_by_name.cache_clear()

    def _loader(self) -> Network | NamedNetwork:
        one_of("precision", self.precision, ("float32", "bfloat16"))
        if not isinstance(self.cache, bool | str | os.PathLike | None):
            raise ValueError(f"cache={self.cache!r} must be True, False or a folder.")
        within("cache_size", self.cache_size, 0, ends="(]")
        settings = Settings(
            size=None if self.image_size is None else as_size(self.image_size),
            normalize=_as_scaling(self.normalize),
            precision=self.precision,
            device=self.device or "cpu",
            vgg_names=not any(re.match(_VGG_PARTS, str(name)) for name in np.ravel(self.layers)),
        )
        one_of("pretrained", self.pretrained, (True, False))
        if not self.pretrained and (self.weights is not None or not isinstance(self.model, str)):
            raise ValueError(
                "pretrained=False needs a timm name as the model, and no weights=. To use a module "
                "untrained, pass one that is newly made."
            )
        if isinstance(self.model, str):
            name, seed = full_name(self.model, self.pretrained), None
            if not self.pretrained:
                seed = check_random_state(self.random_state).randint(2**31 - 1)
            named = NamedNetwork(name, self.weights, seed, settings)
            return replace(named, weights=named.load().weights)
        if not isinstance(self.model, torch.nn.Module):
            raise ValueError(f"model={self.model!r} must be a timm name or a torch.nn.Module.")
        if self.weights is not None:
            raise ValueError(f"weights={self.weights!r} needs a model's name. Load it yourself.")
        return as_network(copy.deepcopy(self.model), settings)

    def _open_cache(self) -> FeatureCache | None:
        network = self._extraction.loader.load()
        key = network.cache_key() if self.cache and isinstance(network, Network) else None
        if key is None:
            return None
        folder = default_folder() if isinstance(self.cache, bool) else Path(self.cache)
        return FeatureCache(folder, f"{key} {self._extraction.pool_size}", self.cache_size * 1e9)


def _as_scaling(normalize: str | tuple[ArrayLike, ArrayLike] | None) -> Scaling:
    """`normalize`, checked and hashable."""
    if normalize is None:
        return None
    if isinstance(normalize, str) and normalize == "auto":
        return "auto"
    try:
        mean, std = (np.broadcast_to(np.asarray(values, float), 3) for values in normalize)
    except (TypeError, ValueError):
        mean = std = np.zeros(3)
    if not (std > 0).all():
        raise ValueError(f"normalize={normalize!r} must be 'auto', None or (mean, std > 0).")
    return tuple(mean.tolist()), tuple(std.tolist())
