"""Reconstruction by a network: one that corrects the regression, or the thesis's."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from skorch.callbacks import Callback
from torch import Tensor
from torch.nn import functional as F

from .._fitting import whole_fit
from .._parameters import one_of, whole_number, within
from .._saving import State
from ..features import CNNFeatures
from ..images import ImagesLike, ValueRange
from ..model_selection import validation_split
from ..nn import NetworkEstimator, Rows
from ..nn.imaging import (
    Discriminator,
    Objective,
    ReconstructionNet,
    RidgeGenerator,
    ThesisGenerator,
)
from ..trials import TrialsLike
from ._base import ImageSize, Reconstructor, Seed, Signals
from ._kernel_ridge import KernelRidgeReconstructor

LOSSES = ("l1", "l1-vgg-gan", "cgan")

_SMALLEST = 16  # pixels a side that survive VGG-16's four poolings before conv5_3


class ImageReconstructor(Reconstructor, NetworkEstimator):
    """Reconstruct the image that was shown from the signals of one trial, with a network.

    By default, `KernelRidgeReconstructor` predicts the image and a small network learns a
    correction. The weights with the lowest mean squared error on held-out images are kept. With
    ``"l1"`` the uncorrected regression competes too, and if it wins the network is never run
    again. `from_thesis` gives the networks of Date (2020).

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
    regression : KernelRidgeReconstructor, optional
        With ``"ridge"``, the regression to correct. Its `image_size`, `contrast`, `image_shape`,
        `value_range` and `random_state` are replaced by those given here.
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
        With ``"l1"``, stop after this many epochs without improvement, counted from `min_epochs`.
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
    regression_ : KernelRidgeReconstructor or None
        The fitted regression, which also predicts on its own. None with ``"thesis"``.
    net_ : skecog.nn.Net
        The trained skorch net.
    best_epoch_ : int
        The epoch that was kept; 0 is the uncorrected regression.
    mean_image_ : ndarray of shape (H, W, C)
        The mean training image.
    gain_ : float
        The factor that `contrast` puts on a prediction's difference from the mean image.
    excluded_ : dict
        Why each channel that is not read was left out.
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

    def __init__(
        self,
        loss: str = "l1",
        *,
        image_size: ImageSize = None,
        architecture: str = "ridge",
        regression: KernelRidgeReconstructor | None = None,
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
        value_range: ValueRange = (0, 1),
        callbacks: Sequence[Callback] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "auto",
        verbose: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.loss = loss
        self.image_size = image_size
        self.architecture = architecture
        self.regression = regression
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
        seed = self._begin_fit()
        self._check_params()
        signals, images, shown = self._read_training(X, y, groups)
        perceive = conv5_3(self.device) if self.loss == "l1-vgg-gan" else None
        self._learn_image_format(shown, self.image_size)
        self.regression_ = None
        if self.architecture == "ridge":
            self.regression_ = self._new_regression(seed).fit(X, images, shown.stimuli)
        generator = self._new_module(seed)
        read_inputs = self._training_inputs(generator, signals)

        pixels = shown.images.stack(self.image_format_.working[:2])
        targets = {"images": torch.from_numpy(pixels).permute(0, 3, 1, 2)}
        if perceive is not None:  # once, since every epoch needs them
            with torch.no_grad():
                batches = targets["images"].split(64)
                targets["features"] = torch.cat([perceive(batch).cpu() for batch in batches])

        def load(rows: np.ndarray) -> tuple[Tensor, dict[str, Tensor]]:
            inputs = torch.from_numpy(read_inputs(rows)).float()
            return inputs, {name: values[shown.index[rows]] for name, values in targets.items()}

        train, valid = np.arange(len(signals)), np.arange(0)
        if share := self.validation_fraction:
            train, valid = validation_split(
                shown.labels, groups=shown.stimuli, fraction=share, random_state=seed
            )
        unread = np.delete(np.arange(self.n_features_in_), self._input.used)
        self._train(
            self._make_net(generator, perceive),
            Rows(load, train),
            Rows(load, valid) if len(valid) else None,
            seed=seed,
            data=(signals.trials.values, pixels, shown.index, shown.stimuli, unread),
        )
        return self

    @property
    def gain_(self) -> float:
        """The factor that `contrast` puts on a prediction's difference from the mean image."""
        return 1.0 if self.regression_ is None else self.regression_.gain_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # The checks' targets lie outside the 0..1 that the thesis's tanh can draw.
        tags.regressor_tags.poor_score = self.architecture == "thesis"
        return tags

    def _new_regression(self, seed: int) -> KernelRidgeReconstructor:
        given = KernelRidgeReconstructor() if self.regression is None else clone(self.regression)
        contrast = self.contrast if self.loss == "l1" else 0
        return given.set_params(
            image_size=self.image_size, contrast=contrast, random_state=seed, **self._image_form
        )

    def _build_module(self) -> RidgeGenerator | ThesisGenerator:
        if (regression := self.regression_) is not None:
            return RidgeGenerator(regression._centre, regression._components, self.width)
        shape = self._input.layout.shape
        signal_shape = (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (shape[0], 1)
        return ThesisGenerator(signal_shape, self.image_format_.working, self.width)

    def _training_inputs(
        self, generator: RidgeGenerator | ThesisGenerator, signals: Signals
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the numbers of training trials to the generator's input."""
        if self.regression_ is not None:
            # The regression's fitted values are better than any that it will give for a new trial,
            # so the correction has to learn from its held-out predictions.
            return np.asarray(self.regression_.held_out_codes_).__getitem__
        assert isinstance(generator, ThesisGenerator)
        scaler = StandardScaler()
        for block in signals.blocks():
            scaler.partial_fit(block.swapaxes(1, 2).reshape(-1, block.shape[1]))
        generator.mean.copy_(torch.from_numpy(scaler.mean_[:, None]))
        generator.scale.copy_(torch.from_numpy(scaler.scale_[:, None]))
        return lambda rows: generator.encode(torch.from_numpy(signals.read(rows))).numpy()

    def _make_net(
        self, generator: RidgeGenerator | ThesisGenerator, perceive: Callable | None
    ) -> ReconstructionNet:
        discriminator = partial(Discriminator, self.image_format_.working, self.width)
        objective = {
            "l1": Objective(l1=1.0),
            "l1-vgg-gan": Objective(
                l1=self.l1_weight,
                perceptual=self.vgg_weight,
                adversarial=self.adversarial_weight,
                penalty=self.penalty_weight,
                perceive=perceive,
                new_discriminator=discriminator,
            ),
            "cgan": Objective(
                adversarial=1.0,
                penalty=self.penalty_weight,
                new_discriminator=lambda: discriminator(
                    generator.new_encoder(), generator.n_hidden
                ),
            ),
        }[self.loss]
        usual = 0 if self.loss == "l1" else math.ceil(0.75 * self.max_epochs)
        return ReconstructionNet(
            generator,
            objective,
            lr=self.learning_rate,
            schedule=lambda epoch: min(2 - 2 * epoch / self.max_epochs, 1) if self.decay else 1,
            betas=self.betas,
            min_epochs=usual if self.min_epochs is None else self.min_epochs,
            patience=self.patience if self.loss == "l1" else None,
            keep_initial=self.architecture == "ridge",
        )

    def _draw(self, signals: Signals) -> np.ndarray:
        regression = self.regression_
        if regression is not None and self.best_epoch_ == 0:
            return regression._draw(signals)
        (module, device), made = self._predictor(), []
        with torch.inference_mode():
            for block in signals.blocks(most=32):
                if regression is None:
                    inputs = module.encode(torch.from_numpy(block).to(device))
                else:
                    inputs = torch.from_numpy(regression._predict_codes(block)).to(device)
                made.append(module(inputs).permute(0, 2, 3, 1).cpu().numpy())
        stack = np.concatenate(made)
        return self.image_format_.resize(stack) if regression is None else regression._finish(stack)

    def _saved_params(self) -> State:
        given = self.settings_["regression"]
        params = None if given is None else given.get_params() | {"random_state": None}
        return super()._saved_params() | {"regression": params}

    def _get_state(self) -> State:
        fitted = self.regression_
        regression = fitted and {"params": fitted.get_params(), "state": fitted._get_state()}
        return super()._get_state() | self._get_data_state() | {"regression": regression}

    def _set_state(self, state: State) -> None:
        self._set_data_state(state)
        if isinstance(self.regression, dict):  # as `_saved_params` wrote it
            self.regression = KernelRidgeReconstructor(**self.regression)
        self.regression_ = None
        if (saved := state["regression"]) is not None:
            self.regression_ = KernelRidgeReconstructor(**saved["params"])
            self.regression_._set_state(saved["state"])
        super()._set_state(state)

    @classmethod
    def _migrate(cls, old: State) -> State:
        """Format 1 kept the regression among the network's weights, and no record of the trials."""
        params, fitted, weights = old["params"], old["fitted"], old["weights"]
        form = {name: params[name] for name in ("image_shape", "value_range")}
        data = {
            "layout": fitted["layout_"],
            "used_channels": np.arange(fitted["layout_"]["shape"][0]),
            "excluded_channels": {},
            "magnitude": (0, math.inf),
            "column_names": fitted.get("feature_names_in_"),
            "training_stimuli": {},
            "image_form": form,
            "image_format": fitted["image_format_"],
            "mean_image": fitted["mean_image_"],
        }
        regression = None
        if "ridge.coef" in weights:
            parts = "mean", "directions", "landmarks", "coef", "intercept"
            centre = weights.pop("mean_image")
            state = {
                "working_mean_image": centre,
                "components": weights.pop("components").reshape(-1, *centre.shape),
                "regression": {name: weights.pop(f"ridge.{name}") for name in parts},
                "weigh_features": None,
                "gain": fitted["gain_"],
            }
            contrast = params["contrast"] if params["loss"] == "l1" else 0
            settings = form | {"image_size": params["image_size"], "contrast": contrast}
            regression = {"params": settings, "state": data | state}
        return super()._migrate(old) | data | {"regression": regression}

    def _check_params(self) -> None:
        one_of("loss", self.loss, LOSSES)
        one_of("architecture", self.architecture, ("ridge", "thesis"))
        if not isinstance(self.regression, KernelRidgeReconstructor | None):
            raise ValueError(f"regression={self.regression!r} must be a KernelRidgeReconstructor.")
        for name in ("l1_weight", "vgg_weight", "adversarial_weight", "penalty_weight"):
            within(name, getattr(self, name), 0)
        within("learning_rate", self.learning_rate, 0)
        within("contrast", self.contrast, 0, 1)
        within("validation_fraction", self.validation_fraction, 0, 0.9)
        whole_number("width", self.width)
        if self.patience is not None:
            whole_number("patience", self.patience)
        if self.min_epochs is not None:
            within("min_epochs", whole_number("min_epochs", self.min_epochs, 0), 0, self.max_epochs)
        if np.shape(self.betas) != (2,) or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas={self.betas!r}. Pass two numbers from 0 to below 1.")


def conv5_3(device: str) -> Callable[[Tensor], Tensor]:
    """A function from images (n, C, H, W) to ImageNet VGG-16's conv5_3 map, at their own size."""
    features = CNNFeatures("vgg16", "conv5_3", pool_size=None, device=device, cache=False)
    features.fit(np.zeros((1, _SMALLEST, _SMALLEST)))

    def perceive(images: Tensor) -> Tensor:
        if min(images.shape[2:]) < _SMALLEST:
            size = [max(side, _SMALLEST) for side in images.shape[2:]]
            images = F.interpolate(images, size, mode="bilinear")
        return features.forward(images)

    return perceive
