"""Reconstruction by kernel ridge regression, which needs no torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from .._fitting import whole_fit
from .._parallel import thread_map
from .._parameters import one_of, whole_number, within
from .._saving import Saveable, State
from ..encoding import RidgeSolver
from ..images import ImagesLike, ValueRange
from ..model_selection import Split, inner_folds
from ..trials import TrialsLike, trial_coord
from ._base import ImageSize, Reconstructor, Seed, Signals

_N_SEGMENTS = 8
_N_JUDGING = 10  # image components by which a feature's relevance is judged


@dataclass(frozen=True)
class _Regression:
    """``[z, exp(-|z - landmarks|^2)] @ coef + intercept``, for ``z = (x - mean) @ directions``."""

    mean: np.ndarray
    directions: np.ndarray
    landmarks: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        z = (features - self.mean) @ self.directions
        return np.hstack([z, rbf_kernel(z, self.landmarks, gamma=1)]) @ self.coef + self.intercept

    def mean_slope(self) -> np.ndarray:
        """The gradient (feature, code) of the prediction, averaged over the landmarks."""
        points, rank = self.landmarks, self.directions.shape[1]
        kernel = rbf_kernel(points, gamma=1)
        bumps = 2 * (points.T * kernel.sum(axis=0) - points.T @ kernel) / len(points)
        return self.directions @ (self.coef[:rank] + bumps @ self.coef[rank:])


class KernelRidgeReconstructor(Reconstructor, Saveable):
    """Reconstruct the image by kernel ridge regression from a trial to its principal components.

    This gives the colours and the coarse layout, with the least squared error of skecog's models.
    It takes seconds, and does not load torch.

    Parameters
    ----------
    image_size : int or (int, int), optional
        The size at which images are learned and predicted. By default predictions have the
        training images' size (64 x 64 if those differ), and are enlarged from at most 64 pixels.
    n_components : int, default=256
        The most principal components of the images that are predicted.
    n_directions : int, default=512
        The most principal components of the signals that are read.
    n_landmarks : int, default=1000
        The most training trials on which the Gaussian kernel is centred.
    gamma : float, default=0.25
        The Gaussian kernel's sharpness, in units of one over the signals' total variance. Smaller
        values give a smoother regression.
    weigh_features : bool or "auto", default="auto"
        Whether to weight each feature by its signal-to-noise ratio. That helps with thousands of
        voxels and harms with a few dozen units, so ``"auto"`` decides on held-out images.
    contrast : float, default=0.25
        Regression pulls every image toward the mean image, and this undoes part of that: 0 gives
        the least squared error, and 1 the variance of real images.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. ``None`` neither checks nor clips.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the principal components and the landmarks.

    Attributes
    ----------
    components_ : array of shape (component, y, x, color)
        The images' principal components, each scaled to its standard deviation. This and the
        next two are DataArrays if the trials were labelled.
    coef_ : array of shape (component, channel, ...)
        The regression's slope, averaged over the landmarks. With 16 or more times, its last axis
        is ``feature``; see the Notes.
    held_out_codes_ : array of shape (trial, component)
        Each training image's weights on `components_`, as predicted without that image. It is
        not saved.
    weigh_features_ : bool
        Whether the features were weighted.
    mean_image_ : ndarray of shape (H, W, C)
        The mean training image.
    gain_ : float
        The factor that `contrast` puts on a prediction's difference from the mean image.
    excluded_ : dict
        Why each channel that is not read was left out.
    n_features_in_ : int
        The number of channels.

    Notes
    -----
    A trial's features are its values, averaged down in time to about 8,192 in all but to no fewer
    than 64 for each channel. With 16 or more times, the mean and the standard deviation of eight
    segments join them, which follow slow shifts and rhythms whose phase varies. The standardised
    features are reduced to their principal components ``z``. The kernel is the sum of a linear
    one, ``z . z'``, and a Gaussian one in the Nystrom approximation [1]_. Each image component
    gets its own penalty.

    References
    ----------
    .. [1] Williams and Seeger (2001). Using the Nystrom method to speed up kernel machines.
       Advances in Neural Information Processing Systems 13.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> images = rng.uniform(size=(80, 4, 4))
    >>> voxels = images.reshape(80, 16) @ rng.normal(size=(16, 40))
    >>> model = KernelRidgeReconstructor().fit(voxels[:70], images[:70])
    >>> model.predict(voxels[70:]).shape
    (10, 4, 4)
    >>> model.score(voxels[70:], images[70:]) > 0.9
    True
    """

    def __init__(
        self,
        image_size: ImageSize = None,
        *,
        n_components: int = 256,
        n_directions: int = 512,
        n_landmarks: int = 1000,
        gamma: float = 0.25,
        weigh_features: bool | str = "auto",
        contrast: float = 0.25,
        image_shape: Sequence[int] | None = None,
        value_range: ValueRange = (0, 1),
        random_state: Seed = 0,
    ) -> None:
        self.image_size = image_size
        self.n_components = n_components
        self.n_directions = n_directions
        self.n_landmarks = n_landmarks
        self.gamma = gamma
        self.weigh_features = weigh_features
        self.contrast = contrast
        self.image_shape = image_shape
        self.value_range = value_range
        self.random_state = random_state

    @whole_fit
    def fit(self, X: TrialsLike, y: ImagesLike, groups: ArrayLike | None = None) -> Self:
        """Learn to draw the images from the signals.

        Parameters
        ----------
        X : array, DataArray or Epochs of shape (trial, channel[, freq][, time])
            Signals, spike counts or voxels, in any unit.
        y : images
            One for each trial: an array ``(n, H, W[, C])``, or paths or PIL images.
        groups : array of shape (trial,), optional
            Stimulus ids. By default ``X.stimulus``, and copies of an image are repeats.

        Returns
        -------
        self
        """
        self._check_params()
        seed = int(check_random_state(self.random_state).randint(2**31))
        signals, _, shown = self._read_training(X, y, groups)
        features = np.concatenate([_summarize(block) for block in signals.blocks()])
        self._learn_image_format(shown, self.image_size)
        pixels = shown.images.stack(self.image_format_.working[:2])
        self._centre, self._components, codes = _image_components(
            pixels, shown.index, self.n_components, seed
        )
        variances = np.square(self._components, dtype=float).sum(axis=(1, 2, 3))

        def regress(rows: np.ndarray | slice, weigh: bool) -> _Regression:
            return self._regress(features[rows], codes[rows], shown.labels[rows], weigh, seed)

        n_splits = 5 if len(codes) > 200 else 10
        folds = inner_folds(
            shown.labels, groups=shown.stimuli, n_splits=n_splits, complete=True, random_state=seed
        )
        options = [False, True] if self.weigh_features == "auto" else [bool(self.weigh_features)]
        held_out = {weigh: np.zeros_like(codes) for weigh in options}

        def hold_out(task: tuple[bool, Split]) -> None:
            weigh, (train, test) = task
            held_out[weigh][test] = regress(train, weigh).predict(features[test])

        thread_map(hold_out, product(options, folds))
        errors = {w: np.square(held_out[w] - codes).sum(axis=0) @ variances for w in options}
        self.weigh_features_ = min(errors, key=errors.__getitem__)
        self._regression = regress(slice(None), self.weigh_features_)

        best = held_out[self.weigh_features_]
        predicted, total = (values.var(axis=0) @ variances for values in (best, codes))
        share = np.clip(predicted / total, 0.01, 1) if total else 1
        self.gain_ = float(share ** (-self.contrast / 2))
        self.held_out_codes_ = self._label(best, ("trial", "component"))
        return self

    @property
    def components_(self) -> np.ndarray | xr.DataArray:
        """The images' principal components."""
        check_is_fitted(self)
        return self._label(self._components, ("component", "y", "x", "color"))

    @property
    def coef_(self) -> np.ndarray | xr.DataArray:
        """The mean slope of each component's weight in a trial's features."""
        check_is_fitted(self)
        coef, layout = self._regression.mean_slope().T, self._input.layout
        if len(layout.dims) > 1 and layout.shape[-1] >= 2 * _N_SEGMENTS:
            n_features = coef.shape[1] // int(np.prod(layout.shape[:-1]))
            statistic = ["value"] * (n_features - 2 * _N_SEGMENTS) + ["sd", "mean"] * _N_SEGMENTS
            sizes = {"feature": n_features}
            layout = layout.swap(layout.dims[-1], sizes, statistic=("feature", statistic))
        coef = layout.wrap(coef.reshape(len(coef), *layout.shape), {})
        return coef.rename(trial="component") if layout.labelled else coef

    def _check_params(self) -> None:
        for name in ("n_components", "n_directions", "n_landmarks"):
            whole_number(name, getattr(self, name))
        within("gamma", self.gamma, 0, ends="()")
        within("contrast", self.contrast, 0, 1)
        one_of("weigh_features", self.weigh_features, ("auto", True, False))

    def _regress(
        self, features: np.ndarray, codes: np.ndarray, labels: xr.DataArray, weigh: bool, seed: int
    ) -> _Regression:
        scaler = StandardScaler().set_output(transform="default").fit(features)
        scaled = scaler.transform(features)
        weights = _relevance(scaled, codes) if weigh else np.ones(scaled.shape[1])
        scaled *= weights
        rank = min(self.n_directions, *scaled.shape)
        _, lengths, axes = randomized_svd(scaled, rank, n_iter=2, random_state=seed)
        # With z scaled to a mean squared length of gamma, the kernel's own gamma is 1.
        size = np.sqrt(np.square(lengths).sum() / len(scaled) / self.gamma) or 1.0
        directions = (axes * weights / scaler.scale_ / size).T
        z = (features - scaler.mean_) @ directions

        kernel = Nystroem(gamma=1, n_components=min(self.n_landmarks, len(z)), random_state=seed)
        design = np.hstack([z, kernel.fit_transform(z)], dtype=np.float32)
        stimuli, runs = labels.stimulus.values, trial_coord(labels, "run")
        fit = RidgeSolver(design, groups=stimuli, runs=runs, standardize=False).solve(codes)
        coef = np.array(fit.coef().T, dtype=float)
        coef[rank:] = kernel.normalization_.T @ coef[rank:]
        return _Regression(scaler.mean_, directions, kernel.components_, coef, fit.intercept())

    def _predict_codes(self, block: np.ndarray) -> np.ndarray:
        """The weights on the components, for trials (n, channels, times)."""
        return self._regression.predict(_summarize(block))

    def _draw(self, signals: Signals) -> np.ndarray:
        codes = np.concatenate([self._predict_codes(block) for block in signals.blocks()])
        return self._finish(self._centre + np.tensordot(codes, self._components, 1))

    def _finish(self, stack: np.ndarray) -> np.ndarray:
        """Enlarge images of the working size, and raise their contrast."""
        difference = self.image_format_.resize(stack) - self.mean_image_
        made = self.mean_image_ + self.gain_ * difference
        return made if self._image_form["value_range"] is None else made.clip(0, 1)

    def _label(self, values: np.ndarray, dims: tuple[str, ...]) -> np.ndarray | xr.DataArray:
        return xr.DataArray(values, dims=dims) if self._input.given.labelled else values

    def _get_state(self) -> State:
        return self._get_data_state() | {
            "working_mean_image": self._centre,
            "components": self._components,
            "regression": asdict(self._regression),
            "weigh_features": self.weigh_features_,
            "gain": self.gain_,
        }

    def _set_state(self, state: State) -> None:
        self._set_data_state(state)
        self._centre, self._components = state["working_mean_image"], state["components"]
        self._regression = _Regression(**state["regression"])
        self.weigh_features_, self.gain_ = state["weigh_features"], state["gain"]


def _summarize(signals: np.ndarray) -> np.ndarray:
    """The features (n, features) of trials (n, channels, times). See the Notes of the class."""
    _, n_channels, n_times = signals.shape
    n_bins, parts = min(n_times, max(64, 8192 // n_channels)), [signals]
    if n_bins < n_times:
        # A sample that an edge cuts through counts in both of its bins.
        edges = np.arange(n_bins + 1) * n_times
        starts, stops = edges[:-1] // n_bins, -(-edges[1:] // n_bins)
        bins = (signals[:, :, start:stop] for start, stop in zip(starts, stops, strict=True))
        parts = [samples.mean(axis=2, keepdims=True) for samples in bins]
    if n_times >= 2 * _N_SEGMENTS:
        for segment in np.array_split(signals, _N_SEGMENTS, axis=2):
            # Measured from its first sample, a flat segment has a spread of exactly 0.
            spread = (segment - segment[:, :, :1]).std(axis=2, keepdims=True)
            parts += [spread, segment.mean(axis=2, keepdims=True)]
    return np.concatenate(parts, axis=2).reshape(len(signals), -1)


def _image_components(
    pixels: np.ndarray, index: np.ndarray, n_components: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the components and each trial's codes, with image = mean + codes @ components.

    Codes have unit variance, so each component's length is its standard deviation.
    """
    mean = np.average(pixels, axis=0, weights=np.bincount(index))
    rows = (pixels - mean).reshape(len(pixels), -1)
    rank = max(min(n_components, len(rows) - 1, rows.shape[1]), 1)
    left, lengths, right = randomized_svd(rows, rank, n_iter=3, random_state=seed)
    root = np.sqrt(len(rows))
    components = (right * lengths[:, None] / root).reshape(rank, *mean.shape)
    return mean, components.astype(np.float32), left[index] * root


def _relevance(scaled: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The root of each feature's signal-to-noise ratio, for a signal that is linear in `codes`."""
    n = len(scaled)
    leading = codes[:, : max(min(_N_JUDGING, n // 4), 1)]
    basis = np.linalg.qr(leading - leading.mean(axis=0))[0]
    chance = basis.shape[1] / n
    explained = (np.square(basis.T @ scaled).sum(axis=0) / n - chance) / (1 - chance)
    explained = explained.clip(1e-4, 0.9)
    return np.sqrt(explained / (1 - explained))
