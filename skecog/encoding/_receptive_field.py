"""The encoder that learns where in the image each target looks, and which layers it follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import matmul, methodcaller
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from .._arrays import group_means
from .._device import Array, beside, pick_device
from .._fitting import whole_fit
from .._parallel import thread_map
from .._parameters import whole_number
from .._progress import progress
from ..features import CNNFeatures, ImageFeatures, PixelFeatures, image_coords, validate_images
from ..images import Images, ImagesLike, paired
from ..model_selection import repeat_groups
from ..trials import Coords, trial_coord
from ._fields import RESOLUTION, Grid, field_centers, fit_fields
from ._ridge import BaseEncoder, as_table
from ._solver import Decomposition

if TYPE_CHECKING:
    from torch import Tensor

_DEFAULT_MAPS = [  # the network, its layers, and their cells a side
    ("vgg16", ["conv1_2", "conv2_2"], 14),
    ("vgg16", ["conv3_2", "conv4_1", "conv4_3"], 7),
    ("resnet50", ["layer2", "layer3.0", "layer3.2"], 7),
]
_DEFAULT_SIZE, _DEFAULT_CELLS = 112, 7
_MAX_CELLS = 32 * 32
_BATCH = 256  # images whose features are in memory at a time; the first batch sets the components
_PREDICT_BATCH = 32
_LARGE = 2**29  # bytes of data, beside which the networks' memory matters more than reloading them
_SHORTEST_RUN = 8  # trials; the mean of fewer is too noisy to subtract


class ReceptiveFieldEncoder(BaseEncoder):
    """Predict responses from images, learning where each target looks and which layers it follows.

    A site in visual cortex sees only a part of the image, so averaging a network's layer over all
    of it leaves much unexplained. This model keeps coarse maps of several layers, fits a
    regression for each of about forty candidate receptive fields, and combines them for each
    target. Its defaults need no tuning for the number of images or targets.

    Parameters
    ----------
    features : CNNFeatures, GaborFeatures, PixelFeatures or a list of them, optional
        The maps. By default five layers of VGG-16 and three of ResNet-50, at 112 pixels, with
        14 x 14 cells in the first two and 7 x 7 in the others. Where ``pool_size=1`` would leave
        no positions, or ``None`` more than 32 x 32, 7 is used.
    n_components : int, default=128
        The most principal components to keep of each layer's channels. Beyond 16, no more are
        kept than hold 98% of the variance.
    n_landmarks : int, default=1500
        The most training images with which a new image is compared. With no more training images
        than this, the regressions are exact. All of them are trained on in any case.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. By default that of `features`.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. Left as it is, that of `features` applies.
    device : str, optional
        A torch device for the ridge regressions in `fit`. By default NumPy on the CPU. The
        networks run on the device of `features`.
    random_state : int, RandomState or None, default=0
        Seeds the choice of landmarks and the clustering of fields.
    verbose : bool, default=True
        Whether long fits show a progress bar.

    Attributes
    ----------
    receptive_fields_ : ndarray or DataArray of shape (..., y, x)
        For each target, the share of its prediction that comes from each of 28 x 28 points, which
        span the whole image from its top left. Each map sums to 1. The leading axes, and any
        labels, are those of `y`.
    centers_ : ndarray or DataArray of shape (..., 2)
        Each field's x and y, as fractions of the image's width and height from its top left.
    layer_weights_ : ndarray or DataArray of shape (..., layer)
        The share of each target's prediction that comes from each layer. They sum to 1.
    layers_ : list of str
        The layers' names. With several `features`, each starts with its model's name.
    held_out_predictions_ : ndarray or DataArray
        In the shape of `y`: each training trial as predicted by regressions without its image.
        The fields and their weights did see it, so use cross-validation for a score to report.
    features_ : transformer or list of transformers
        The fitted copy of `features`.
    image_size_ : (int, int)
        The height and width that `forward` works at.
    excluded_, training_stimuli_
        As in `RidgeEncoder`.

    See Also
    --------
    skecog.plotting.ReceptiveFieldDisplay : Draws the fields and the layers' weights.

    Notes
    -----
    *Maps.* Rectified features are replaced by their square roots, which tames rare large values.
    Each layer's channels are then reduced to principal components. Repeats of an image are
    averaged, and if the trials carry a ``run``, each run's mean response is removed first.

    *Fields.* A candidate field is a Gaussian window with a weight for each layer, as in [1]_. It
    sets the prior of a regression whose coefficients may differ between positions, but vary
    smoothly and fade outside the window. The regression has a broad Gaussian kernel, and so is
    nearly linear. `RidgeSolver` fits it for all targets at once, each with its own penalty. With
    many images it uses Nystroem's approximation [2]_.

    *Search.* The first candidates are single layers, and a 3 x 3 grid of windows. Three times, the
    targets are then clustered by their present field and layers, and each of eight clusters adds
    a smaller window. The search uses up to 3,000 images and 256 targets.

    *Stacking.* A target's prediction is a non-negative mixture of the regressions, fitted to their
    leave-one-out predictions [3]_. Its weights are drawn towards those of its site (the first
    axis of `y` after trials), and those towards the weights of all sites. Lastly, an output
    nonlinearity with one parameter allows for responses that have a floor or a ceiling.

    A target that the images do not predict gets about the average field of the others. Check its
    score before you interpret its field.

    References
    ----------
    .. [1] St-Yves and Naselaris (2018). The feature-weighted receptive field. NeuroImage 180.
    .. [2] Williams and Seeger (2001). Using the Nystroem method to speed up kernel machines.
    .. [3] Breiman (1996). Stacked regressions. Machine Learning 24, 49-64.

    Examples
    --------
    >>> from skecog.features import PixelFeatures
    >>> images = np.random.default_rng(0).random((150, 10, 10))
    >>> y = images[:, 1:3, 7:9].mean(axis=(1, 2))  # a patch at the top right
    >>> encoder = ReceptiveFieldEncoder(PixelFeatures(10)).fit(images[:100], y[:100])
    >>> encoder.centers_.round(1), encoder.score(images[100:], y[100:]) > 0.9
    (array([0.8, 0.2]), True)
    """

    def __init__(
        self,
        features: ImageFeatures | Sequence[ImageFeatures] | None = None,
        *,
        n_components: int = 128,
        n_landmarks: int = 1500,
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        device: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = True,
    ) -> None:
        self.features = features
        self.n_components = n_components
        self.n_landmarks = n_landmarks
        self.image_shape = image_shape
        self.value_range = value_range
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @whole_fit
    def fit(self, X: ImagesLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn each target's field and layers, and fit.

        Parameters
        ----------
        X : images
            One for each trial: an array ``(n, H, W[, C])``, or a sequence of paths or PIL images.
            A folder is paired with `y` by its ``stimulus`` coordinate.
        y : array, DataArray or mne.Epochs of shape (n, ...)
            Responses. Channels that are labelled as bad or as triggers are not predicted.
        groups : array of shape (n,), optional
            Ids of trials that are held out together; by default the ``stimulus`` coordinate.
            Copies of an image always are. Groups of differing images take five times as long.

        Returns
        -------
        self
        """
        whole_number("n_components", self.n_components)
        whole_number("n_landmarks", self.n_landmarks, 2)
        pick_device(self.device or "cpu")
        rng, features = check_random_state(self.random_state), self._unfitted_features()
        self._reading = self._image_form(features[0])
        X = paired(X, trial_coord(y, "stimulus"))
        images = validate_images(self, X, reset=True, **self._reading)
        responses = self._learn_responses(y, len(images))

        # One row for each image, in random order, so that the first rows are a fair sample.
        row = repeat_groups(images)
        if row.max() < 2:
            raise ValueError(
                f"X shows only {row.max() + 1} different images (n_samples={len(images)}). A "
                "receptive field needs at least 3, and in practice 50 or more."
            )
        row = rng.permutation(row.max() + 1)[row]
        first = np.unique(row, return_index=True)[1]
        stimuli = repeat_groups(row, responses.wrap(responses.values), groups=groups)
        Y, self._mean, self._scale = _standardise(as_table(responses), row, trial_coord(y, "run"))
        maps = self._learn_maps(features, images.take(first))
        if Y.nbytes + sum(layer.nbytes for layer in maps) > _LARGE:
            CNNFeatures.unload()

        shape = responses.layout.shape
        with progress("Fields", self.verbose, unit=" steps") as bar:
            fit = fit_fields(
                maps,
                [layer.grid for layer in self._layers],
                Y,
                groups=stimuli[first],
                sites=np.arange(Y.shape[1]) // math.prod(shape[1:]),
                n_landmarks=self.n_landmarks,
                device=self.device,
                seed=rng.randint(2**31),
                progress=bar.update,
            )
        del Y
        self._model = fit.model
        held_out = fit.held_out[row].astype(self._mean.dtype, copy=False)
        held_out *= self._scale
        held_out += self._mean
        self.held_out_predictions_ = self._label(held_out, responses.coords)
        points = (np.arange(RESOLUTION) + 0.5) / RESOLUTION
        self.receptive_fields_ = self._describe(fit.places, y=points, x=points)
        self.centers_ = self._describe(field_centers(fit.places)[:, ::-1], axis=["x", "y"])
        self.layer_weights_ = self._describe(fit.layers, layer=self.layers_)
        return self

    def predict(self, X: ImagesLike) -> Any:
        """Predict the responses.

        Parameters
        ----------
        X : images
            As in `fit`.

        Returns
        -------
        array or DataArray of shape (n, ...)
            With the trailing shape and the labels of `y` in `fit`.
        """
        check_is_fitted(self)
        images, index = validate_images(self, X, reset=False, **self._reading).distinct()
        predicted = np.empty((len(images), len(self._mean)), self._mean.dtype)
        # Rounding in float32 depends on an image's place in its batch. A small model can avoid it.
        dtype = float if sum(x.size for x in self._model.landmarks) < 2**20 else np.float32
        for batch in gen_batches(len(images), _PREDICT_BATCH):
            maps = self._reduce([x.astype(dtype) for x in self._transform(images.take(batch))])
            predicted[batch] = self._model.predict(maps) * self._scale + self._mean
        return self._label(predicted[index], image_coords(X))

    def score(self, X: ImagesLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean over targets of R^2. New trials of training stimuli are refused.

        Parameters
        ----------
        X : images
            As in `fit`.
        y : array or DataArray of shape (n, ...)
            Responses. Named channels are matched by name.
        sample_weight : array of shape (n,), optional
            Weights of the trials.

        Returns
        -------
        float
            1 is perfect, and 0 is as good as the mean of `y`.
        """
        return super().score(paired(X, trial_coord(y, "stimulus")), y, sample_weight)

    def forward(self, pixels: "Tensor", targets: ArrayLike | None = None) -> "Tensor":
        """Predict differentiably, to optimise or reconstruct images.

        Parameters
        ----------
        pixels : Tensor of shape (n, 1 or 3, H, W)
            Images in 0..1. At `image_size_`, the result is that of `predict`.
        targets : array of int, optional
            Positions among the flattened targets. By default all.

        Returns
        -------
        Tensor of shape (n, n_targets)
            float32, on the device of the first of `features`.
        """
        from torch.nn.functional import interpolate

        check_is_fitted(self)
        found = []
        for features in self._transformers:
            sized = pixels
            if features.image_size_ != tuple(pixels.shape[2:]):
                sized = interpolate(pixels, features.image_size_, mode="bilinear", antialias=True)
            found.append(features.forward(sized))
        predicted = self._model.predict(self._reduce([part.to(found[0].device) for part in found]))
        predicted = predicted * predicted.new_tensor(self._scale) + predicted.new_tensor(self._mean)
        return predicted if targets is None else predicted[:, np.atleast_1d(targets).tolist()]

    def _unfitted_features(self) -> list[ImageFeatures]:
        if self.features is None:
            return [
                CNNFeatures(model, layers, pool_size=cells, image_size=_DEFAULT_SIZE)
                for model, layers, cells in _DEFAULT_MAPS
            ]
        given = self.features if isinstance(self.features, list | tuple) else [self.features]
        if not given or not all(isinstance(features, ImageFeatures) for features in given):
            raise ValueError(
                f"features={self.features!r} must be CNNFeatures, GaborFeatures, PixelFeatures or "
                "a list of them, whose maps have known positions. Pass a network as "
                "CNNFeatures(model); for a table of features, use RidgeEncoder."
            )
        return [clone(features) for features in given]

    def _image_form(self, features: ImageFeatures) -> dict[str, Any]:
        as_default = self.value_range is not None and tuple(self.value_range) == (0, 1)
        return {
            "image_shape": features.image_shape if self.image_shape is None else self.image_shape,
            "value_range": features.value_range if as_default else self.value_range,
        }

    def _learn_maps(self, transformers: list[ImageFeatures], images: Images) -> list[np.ndarray]:
        """Fit the transformers and the layers' components, and return the images' maps."""
        for features in transformers:
            features.set_params(labelled=False, verbose=False).set_output(transform="default")
            if features.pool_size == 1 or (
                features.pool_size is None and _most_cells(features.fit(images)) > _MAX_CELLS
            ):
                features.set_params(pool_size=_DEFAULT_CELLS)
            features.fit(images)
        if max(map(_most_cells, transformers)) == 1:
            raise ValueError(
                f"features={self.features!r} has no layer with positions, so no receptive field "
                "can be learned. Include a convolutional layer, or use RidgeEncoder."
            )
        self._transformers, self.image_size_ = transformers, transformers[0].image_size_
        self.features_ = (
            transformers[0] if isinstance(self.features, ImageFeatures) else transformers
        )
        self.layers_ = _layer_names(transformers)

        maps: list[np.ndarray] = []
        for batch in progress("Features", self.verbose, list(gen_batches(len(images), _BATCH))):
            tables = self._transform(images.take(batch))
            if not maps:
                samples = [
                    (source, features, name, tables[source], self.n_components)
                    for source, features in enumerate(transformers)
                    for name in features.layer_shapes_
                ]
                self._layers = thread_map(lambda sample: _Layer.learn(*sample), samples)
                maps = [np.empty((len(images), *layer.shape), np.float32) for layer in self._layers]
            parts = thread_map(methodcaller("reduce", tables), self._layers)
            for whole, part in zip(maps, parts, strict=True):
                whole[batch] = part
        return maps

    def _transform(self, images: Images) -> list[np.ndarray]:
        return [np.asarray(features.transform(images)) for features in self._transformers]

    def _reduce(self, tables: Sequence[Array]) -> list[Array]:
        return [layer.reduce(tables) for layer in self._layers]

    def _describe(self, values: np.ndarray, **axes: ArrayLike) -> np.ndarray | xr.DataArray:
        """Shape `values` (target, ...) like `y`. If that was labelled, label these `axes` too."""
        if not self._responses.layout.labelled:
            return self._per_target(values)
        coords: Coords = {name: ((name,), np.asarray(labels)) for name, labels in axes.items()}
        return self._per_target_labelled(values, list(axes), coords)


@dataclass
class _Layer:
    """How one layer's columns become a centred map of principal components."""

    source: int  # which transformer it belongs to
    columns: slice
    grid: Grid
    floor: float | None  # added before the square root, to keep its gradient finite; None: no root
    mean: np.ndarray  # (channel, cell)
    components: np.ndarray  # (component, channel)

    @classmethod
    def learn(
        cls, source: int, features: ImageFeatures, name: str, table: np.ndarray, n_components: int
    ) -> Self:
        """Learn it from a sample of the transformer's output."""
        n_channels, rows, columns = (*features.layer_shapes_[name], 1, 1)[:3]
        x = table[:, features.layer_slices_[name]].reshape(len(table), n_channels, -1)
        rectified = x.min() >= 0 < x.max() and not isinstance(features, PixelFeatures)
        floor = float(x.mean()) / 100 if rectified else None
        x = _root(x, floor)
        mean = x.mean(axis=0)
        sample = (x - mean).mT.reshape(-1, n_channels)
        sample = sample[np.random.default_rng(0).permutation(len(sample))[:4096]]
        pca = Decomposition(sample, np.arange(len(sample)), False, False, None)
        components = np.zeros((1, n_channels), np.float32)  # for a layer that never changes
        if len(variances := pca.eigenvalues):
            needed = np.searchsorted(np.cumsum(variances[::-1]), 0.98 * variances.sum()) + 1
            kept = slice(-min(max(needed, 16), n_components), None)
            vectors = reduce(matmul, pca.basis)[:, kept] * np.sqrt(variances[kept])
            # Scaling the maps to about 1 keeps their squares within float32 in any unit.
            components = (vectors.T / math.sqrt(variances[-1] / len(sample))).astype(np.float32)
        return cls(source, features.layer_slices_[name], (rows, columns), floor, mean, components)

    @property
    def shape(self) -> tuple[int, int]:
        """Components and cells."""
        return len(self.components), self.mean.shape[1]

    def reduce(self, tables: Sequence[Array]) -> Array:
        """The maps (image, component, cell), from each transformer's array or tensor."""
        x = _root(tables[self.source][:, self.columns].reshape(-1, *self.mean.shape), self.floor)
        return beside(self.components, x) @ (x - beside(self.mean, x))


def _root(x: Array, floor: float | None) -> Array:
    return x if floor is None else (x.clip(min=0) + floor) ** 0.5


def _most_cells(features: ImageFeatures) -> int:
    return max(math.prod(shape[1:]) for shape in features.layer_shapes_.values())


def _layer_names(transformers: list[ImageFeatures]) -> list[str]:
    if len(transformers) == 1:
        return list(transformers[0].layer_shapes_)
    models = [getattr(features, "model", None) for features in transformers]
    prefixes = [
        model if isinstance(model, str) else type(features).__name__
        for model, features in zip(models, transformers, strict=True)
    ]
    pairs = list(zip(prefixes, transformers, strict=True))
    names = [f"{prefix}/{name}" for prefix, features in pairs for name in features.layer_shapes_]
    return names if len(set(names)) == len(names) else [f"{n}/{i}" for i, n in enumerate(names)]


def _standardise(
    Y: np.ndarray, row: np.ndarray, runs: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's mean response as float32 z-scores, and each target's mean and scale."""
    centred = Y - Y[0]  # first, so that a constant becomes exactly 0
    if runs is not None:
        # Neighbouring trials share a run's offset, which leaving out one image would not expose.
        codes = repeat_groups(runs, groups=runs)
        codes = repeat_groups(
            codes, groups=np.where(np.bincount(codes)[codes] < _SHORTEST_RUN, -1, codes)
        )
        offsets = group_means(centred, codes) - centred.mean(axis=0)
        for code, offset in enumerate(offsets):
            centred[codes == code] -= offset
    centred = group_means(centred, row)
    mean = centred.mean(axis=0)
    centred -= mean
    scale = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=float) / len(centred))
    centred /= np.where(scale > 0, scale, 1)
    return centred.astype(np.float32, copy=False), Y[0] + mean, scale.astype(Y.dtype)
