"""The estimator that draws the image a trial showed."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skecog._parallel import blas_threads
from skecog._parameters import count, one_of, within
from skecog.model_selection import repeat_groups, validation_split
from skecog.nn import NetworkEstimator, Rows
from skecog.nn.imaging import ReconstructionNet
from skecog.trials import Layout, trial_coord

from ._generators import ARCHITECTURES, Start, build_generator, start_from_noise, start_from_ridge
from ._intake import Signals, check_enough, held_out_units, read_shown, read_signals
from ._objectives import LOSSES, Perceiver, make_objective
from ._targets import ImageFormat, Targets, read_targets

_CACHED_PIXELS = 2**14


class ImageReconstructor(RegressorMixin, NetworkEstimator):
    """Reconstruct the image that was shown from the signals of one trial.

    By default, kernel ridge regression predicts the image and a small network learns a correction.
    The weights with the lowest mean squared error on held-out images are kept; with ``"l1"`` the
    uncorrected regression competes too. `from_thesis` gives the networks of Date (2020).

    Parameters
    ----------
    loss : {"l1", "l1-vgg-gan", "cgan"}, default="l1"
        The mean absolute error; that, plus the same in VGG-16's conv5_3 and an adversarial loss;
        or a conditional adversarial loss alone. The last two look sharper, but invent detail.
    image_size : int or (int, int), optional
        The size at which images are learned and predicted. By default predictions have the
        training images' size (64 x 64 if those differ), and are enlarged from at most 64 pixels.
    architecture : {"ridge", "thesis"}, default="ridge"
        The corrected regression, or a temporal convolutional network and a residual generator.
    width : int, default=8
        Channels of the networks' narrowest blocks. All others are multiples of it.
    contrast : float, default=0.25
        Regression pulls every image toward the mean image. With ``"ridge"`` and ``"l1"``, this
        undoes part of that: 0 gives the least squared error, and 1 the variance of real images.
    l1_weight, vgg_weight, adversarial_weight : float, default=1, 0.1, 0.05
        The weights of the three terms of ``"l1-vgg-gan"``.
    penalty_weight : float, default=0.3
        The weight of the zero-centred gradient penalties on real and on generated images.
    learning_rate : float, default=1e-3
        Adam's step size, for both players.
    decay : bool, default=True
        Whether the step size falls linearly over the second half of `max_epochs`.
    betas : (float, float), default=(0.0, 0.9)
        Adam's decay rates.
    batch_size : int, default=32
        Trials per step.
    max_epochs : int, default=40
        Passes over the training trials.
    min_epochs : int, optional
        Earlier epochs cannot be kept. By default 0 for ``"l1"``, and otherwise three quarters of
        `max_epochs`, since the squared error always prefers the blur of the first epochs.
    patience : int or None, default=5
        With ``"l1"``, stop after this many epochs without improvement.
    validation_fraction : float, default=0.15
        The share of images held out to choose the epoch. With 0, the last one is kept.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images. ``None`` neither checks nor clips.
    callbacks : list of skorch callbacks, optional
        Added to the net.
    checkpoint : path, optional
        A folder that is written after each epoch. The same `fit` resumes from it.
    device : str, default="auto"
        A torch device. ``"auto"`` takes a GPU if there is one.
    verbose : bool, default=True
        Whether long fits show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the splits, the weights and the shuffling.

    Attributes
    ----------
    net_ : skecog.nn.Net
        The trained skorch net.
    best_epoch_ : int
        The epoch that was kept; 0 is the uncorrected regression.
    mean_image_ : ndarray of shape (H, W, C)
        The mean training image.
    gain_ : float
        The factor that `contrast` puts on a prediction's difference from the mean image.
    n_features_in_ : int
        The number of channels.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> images = rng.uniform(size=(80, 4, 4))
    >>> voxels = images.reshape(80, 16) @ rng.normal(size=(16, 40))
    >>> model = ImageReconstructor(max_epochs=1, random_state=0).fit(voxels[:70], images[:70])
    >>> model.predict(voxels[70:]).shape
    (10, 4, 4)
    >>> model.score(voxels[70:], images[70:]) > 0.9
    True
    """

    _saved_types: ClassVar[tuple[type, ...]] = (Layout, ImageFormat)

    def __init__(
        self,
        loss: str = "l1",
        *,
        image_size: int | tuple[int, int] | None = None,
        architecture: str = "ridge",
        width: int = 8,
        contrast: float = 0.25,
        l1_weight: float = 1.0,
        vgg_weight: float = 0.1,
        adversarial_weight: float = 0.05,
        penalty_weight: float = 0.3,
        learning_rate: float = 1e-3,
        decay: bool = True,
        betas: tuple[float, float] = (0.0, 0.9),
        batch_size: int = 32,
        max_epochs: int = 40,
        min_epochs: int | None = None,
        patience: int | None = 5,
        validation_fraction: float = 0.15,
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = (0, 1),
        callbacks: Sequence[Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "auto",
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.loss = loss
        self.image_size = image_size
        self.architecture = architecture
        self.width = width
        self.contrast = contrast
        self.l1_weight = l1_weight
        self.vgg_weight = vgg_weight
        self.adversarial_weight = adversarial_weight
        self.penalty_weight = penalty_weight
        self.learning_rate = learning_rate
        self.decay = decay
        self.betas = betas
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.min_epochs = min_epochs
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.image_shape = image_shape
        self.value_range = value_range
        self.callbacks = callbacks
        self.checkpoint = checkpoint
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_thesis(cls, **overrides: Any) -> Self:
        """The architecture and schedule of Date (2020), chapter 3, which call for a GPU.

        Parameters
        ----------
        **overrides : dict
            Any parameters to set otherwise, such as `loss`.

        Returns
        -------
        ImageReconstructor
            Not yet fitted.

        Examples
        --------
        >>> ImageReconstructor.from_thesis(loss="cgan").max_epochs
        1000
        """
        networks = {"architecture": "thesis", "width": 64, "image_size": 64}
        adam = {"learning_rate": 1e-4, "decay": False, "batch_size": 64}
        epochs = {"max_epochs": 1000, "min_epochs": 0, "patience": None}
        settings: dict[str, Any] = {**networks, **adam, **epochs, "validation_fraction": 0.25}
        return cls(**settings | overrides)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn to draw the images from the signals.

        Parameters
        ----------
        X : array, DataArray or Epochs of shape (trial, channel[, freq][, time])
            Signals, spike counts or voxels, in any units.
        y : images
            One for each trial: an array ``(n, H, W[, C])``, or paths or PIL images.
        groups : array of shape (trial,), optional
            Stimulus ids. By default ``X.stimulus``, or else equal images are repeats.

        Returns
        -------
        self
        """
        seed = self._begin_fit()
        self._check_params()
        signals = read_signals(self, X, reset=True)
        images = read_shown(y, len(signals), self.image_shape, self.value_range)
        targets = read_targets(images, self.image_size)
        self.image_format_, self.mean_image_ = targets.format, targets.mean_image
        X = signals.trials.wrap(signals.trials.values)
        groups = _repeats(X, targets, groups)
        check_enough(groups.max() + 1, len(signals), least=3)
        perceiver = Perceiver(self.device) if self.loss == "l1-vgg-gan" else None
        if self.architecture == "ridge":
            start = start_from_ridge(self, signals, targets, held_out_units(signals, groups), seed)
        else:
            start = start_from_noise(self, signals, seed)
        self.gain_ = start.variance_kept ** (-self.contrast / 2) if self.loss == "l1" else 1.0
        train, valid = np.arange(len(signals)), np.arange(0)
        if self.validation_fraction:
            share = self.validation_fraction
            train, valid = validation_split(X, groups=groups, fraction=share, random_state=seed)
        load = _loader(start, targets, perceiver)
        self._train(
            self._make_net(start, perceiver),
            Rows(load, train),
            Rows(load, valid) if len(valid) else None,
            seed=seed,
            data=(signals.trials.values, targets.pixels, targets.index, groups),
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Reconstruct the images.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Prepared as in `fit`. Named channels may come in any order.

        Returns
        -------
        ndarray
            Floats in 0..1, laid out like the training images.
        """
        check_is_fitted(self)
        return self.image_format_.lay_out(self._draw(read_signals(self, X, reset=False)))

    def score(self, X: Any, y: Any) -> float:
        """1 - SSE / (SSE of the mean training image), so that always drawing that scores 0.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Signals.
        y : images
            Those shown, which are resized to the predictions' size.

        Returns
        -------
        float
            1 is perfect.
        """
        check_is_fitted(self)
        made = self._draw(read_signals(self, X, reset=False))
        images = read_shown(y, len(made), self.image_shape, self.value_range)
        shown = images.stack(self.image_format_.size, made.shape[3])
        error, baseline = (np.square(guess - shown).sum() for guess in (made, self.mean_image_))
        return float(1 - error / baseline) if baseline else 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = True
        # The checks' targets lie outside the 0..1 that the thesis's tanh can draw.
        tags.regressor_tags.poor_score = self.architecture == "thesis"
        return tags

    def _build_module(self) -> torch.nn.Module:
        return build_generator(self)

    def _make_net(self, start: Start, perceiver: Perceiver | None) -> ReconstructionNet:
        adversarial = self.loss != "l1"
        usual = int(np.ceil(0.75 * self.max_epochs)) if adversarial else 0
        return ReconstructionNet(
            start.generator,
            make_objective(self, start.generator, perceiver),
            lr=self.learning_rate,
            schedule=self._rate_factor,
            betas=self.betas,
            min_epochs=usual if self.min_epochs is None else self.min_epochs,
            patience=None if adversarial or self.min_epochs else self.patience,
            keep_initial=self.architecture == "ridge",
        )

    def _rate_factor(self, epoch: int) -> float:
        return min(2 - 2 * epoch / self.max_epochs, 1) if self.decay else 1

    def _draw(self, signals: Signals) -> np.ndarray:
        module, device = self._predictor()
        form = self.image_format_
        made = np.empty((len(signals), *form.size, form.working[2]))
        # On a CPU, the small network is fastest on what fits the cache. The thesis's has so many
        # weights that it had better read them once for all.
        small = self.architecture == "ridge" and device.type == "cpu"
        at_once = max(_CACHED_PIXELS // (form.working[0] * form.working[1]), 1) if small else 32
        done = 0
        with torch.inference_mode(), blas_threads(1):  # idle BLAS threads would spin beside torch's
            for block in signals.blocks(most=32):
                for inputs in module.encode(torch.from_numpy(block).to(device)).split(at_once):
                    made[done : done + len(inputs)] = form.resize(module(inputs))
                    done += len(inputs)
        made *= self.gain_
        made += (1 - self.gain_) * self.mean_image_
        return made if self.value_range is None else made.clip(0, 1, out=made)

    def _check_params(self) -> None:
        one_of("loss", self.loss, LOSSES)
        one_of("architecture", self.architecture, ARCHITECTURES)
        for name in ("l1_weight", "vgg_weight", "adversarial_weight", "penalty_weight"):
            within(name, getattr(self, name), 0)
        within("learning_rate", self.learning_rate, 0)
        within("contrast", self.contrast, 0, 1)
        within("validation_fraction", self.validation_fraction, 0, 0.9)
        count("width", self.width)
        if self.patience is not None:
            count("patience", self.patience)
        if self.min_epochs is not None:
            within("min_epochs", count("min_epochs", self.min_epochs, 0), 0, self.max_epochs)
        if np.shape(self.betas) != (2,) or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas={self.betas!r}. Pass two numbers from 0 to below 1.")


def _loader(start: Start, targets: Targets, perceiver: Perceiver | None) -> Any:
    per_image = {"images": torch.from_numpy(targets.pixels).permute(0, 3, 1, 2)}
    if perceiver is not None:
        per_image["features"] = perceiver.of_all(per_image["images"])

    def load(rows: np.ndarray) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        shown = targets.index[rows]
        return start.inputs(rows), {name: values[shown] for name, values in per_image.items()}

    return load


def _repeats(X: Any, targets: Targets, groups: Any) -> np.ndarray:
    """Stimulus ids as given, or else from images that are equal within rounding."""
    if groups is not None or trial_coord(X, "stimulus") is not None:
        return repeat_groups(X, groups=groups)
    ids = repeat_groups(targets.pixels.reshape(len(targets.pixels), -1))[targets.index]
    # With two images there is nothing new to generalise to, and trials are held out instead.
    return ids if ids.max() >= 2 else np.arange(len(ids))
