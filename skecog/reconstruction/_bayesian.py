"""Reconstruction through an encoder: the image that best explains a trial, under a prior."""

import copy
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch, Tags, check_random_state, gen_batches
from torch import Tensor

from .._device import pick_device
from .._fitting import whole_fit
from .._parameters import whole_number, within
from .._progress import progress
from .._stimulus_names import lenient_names
from ..encoding import ReceptiveFieldEncoder
from ..features import CNNFeatures, DifferentiableEncoder
from ..images import Images, ImagesLike, ValueRange, list_images, read_images
from ..model_selection import refuse_training_stimuli, validation_split
from ..trials import TrialsLike, trial_coord
from ._base import ImageSize, Reconstructor, Seed, Shown, Signals
from ._diffusion import Denoiser
from ._identifier import ImageIdentifier
from ._kernel_ridge import KernelRidgeReconstructor
from ._library import REMEDY, Library, choose_temperature, warn_of_whole_set
from ._synthesis import Evidence, Noise, draw_diffused, draw_smooth

_LAYERS = ["conv1_2", "conv2_2", "conv3_2", "conv4_1", "conv4_3"]
_SMOOTH_STEPS, _DIFFUSION_STEPS = 20, 8
_MOST_EVIDENCE = 150  # the squared length of a whitened prediction that counts in full
_FEWEST_CALIBRATING = 10  # stimuli in the fit on which the temperature is chosen
_MOST_CALIBRATING = 1000  # trials in that fit
_AT_ONCE = 256  # library images that are encoded at a time


class BayesianReconstructor(Reconstructor):
    """Reconstruct the image that best explains a trial under an encoder and a prior over images.

    The encoder says how likely the responses are for any image, as in `ImageIdentifier`. The prior
    supplies everything that the responses leave open, so much of a picture is its invention.
    `sample` shows which part: what the samples share is what the signals say.

    Parameters
    ----------
    prior : images, "smooth", or a diffusers model, optional
        What images may look like:

        - Images, or a folder of them: a library to choose from. By default the training images.
        - ``"smooth"``: the pixels are optimised under the 1/f spectrum of natural images.
        - The name, folder or pipeline of an unconditional diffusers model, such as
          ``"google/ddpm-cifar10-32"``. Latent models work too. This needs the ``diffusion`` extra.
    encoder : regressor, optional
        From images to responses. By default a `ReceptiveFieldEncoder` on five layers of VGG-16 at
        64 pixels. A library takes any encoder. The other priors need gradients, and so a
        `ReceptiveFieldEncoder` or a pipeline of skecog's image features and a linear model.
    image_size : int or (int, int), optional
        The size of the predictions. By default the training images' (64 x 64 if those differ).
    n_steps : int, optional
        Steps of optimisation (by default 20) or of denoising (by default 8).
    emphasis : float, default=1.6
        With the smooth and diffusion priors, the factor on a trial's difference from the mean
        response. Above 1, what sets the image apart is drawn more strongly than it was seen, which
        makes it easier to recognise.
    temperature : float or "auto", default="auto"
        With a library, what the log-likelihood is divided by to give probabilities and samples.
        It does not change `predict`. See the Notes.
    allow_test_images : bool, default=False
        Whether the library may hold the images of the trials that are reconstructed.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows. One entry may be -1.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.
    batch_size : int, default=8
        Images that are optimised or denoised together.
    device : str, default="auto"
        A torch device, for the prior and the default encoder. ``"auto"`` takes a GPU if there is
        one.
    verbose : bool, default=True
        Whether long runs show a progress bar.
    random_state : int, RandomState or None, default=0
        Seeds the noise. A trial's images do not depend on the trials that come with it.

    Attributes
    ----------
    identifier_ : ImageIdentifier
        The fitted encoder and its likelihood.
    encoder_ : estimator
        The fitted encoder.
    regression_ : KernelRidgeReconstructor or None
        The source of the coarse colours. None with a library, whose images are not altered.
    temperature_ : float
        With a library, the temperature that is used.
    mean_image_ : ndarray of shape (H, W, C)
        The mean training image.
    excluded_ : dict
        Why each channel that is not read was left out.
    n_features_in_ : int
        The number of channels.

    Notes
    -----
    *A library* [1]_. `fit` predicts the responses to each image once, and keeps only those and the
    files' names. `predict` returns the likeliest image. The image that was seen is not in the
    library, so each one stands for others like it, and the plain posterior is too sure of the
    best. The automatic temperature is the one at which the posterior mean comes nearest to a
    held-out fifth of the training images. That takes a second fit of the encoder. With under
    about a dozen images, the temperature is 1.

    *Smooth.* The image starts as the pixel regression's. Adam then adds a pattern, under a
    Gaussian prior with a 1/f spectrum, to raise the likelihood while the mean colours of 4 x 4
    cells stay near the regression's. A sample does the same from a random texture and for
    responses with fresh noise [2]_. The texture has about half the contrast of a photograph.

    *Diffusion.* Noise is added to the regression's image until only its coarse colours are left.
    Each step then denoises the image, restores those colours, takes three steps of the optimisation
    above, and puts less noise back [3]_. `predict` gives the first sample.

    With both, samples come in pairs with opposite noise, so that the mean of an even number
    settles quickly. They show the range of images that fit, but are not exact draws from the
    posterior. The likelihood's gain is held at 1, and thousands of response features are weighted
    down, so that they cannot overrule the prior.

    References
    ----------
    .. [1] Naselaris, Prenger, Kay, Oliver and Gallant (2009). Bayesian reconstruction of natural
       images from human brain activity. Neuron 63, 902-915.
    .. [2] Papandreou and Yuille (2010). Gaussian sampling by local perturbations. Advances in
       Neural Information Processing Systems 23.
    .. [3] Zhu and others (2023). Denoising diffusion models for plug-and-play image restoration.
       CVPR Workshops.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog import PixelFeatures, RidgeEncoder
    >>> rng = np.random.default_rng(0)
    >>> images = rng.uniform(size=(80, 2, 2, 3))
    >>> units = images.reshape(80, 12) @ rng.normal(size=(12, 30)) + rng.normal(0, 0.1, (80, 30))
    >>> encoder = make_pipeline(PixelFeatures(2), RidgeEncoder())
    >>> model = BayesianReconstructor(encoder=encoder).fit(units[:70], images[:70])
    >>> model.predict(units[70:]).shape, model.sample(units[70:], 4).shape
    ((10, 2, 2, 3), (10, 4, 2, 2, 3))
    """

    def __init__(
        self,
        prior: Any = None,
        *,
        encoder: BaseEstimator | None = None,
        image_size: ImageSize = None,
        n_steps: int | None = None,
        emphasis: float = 1.6,
        temperature: float | str = "auto",
        allow_test_images: bool = False,
        image_shape: Sequence[int] | None = None,
        value_range: ValueRange = (0, 1),
        batch_size: int = 8,
        device: str = "auto",
        verbose: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.prior = prior
        self.encoder = encoder
        self.image_size = image_size
        self.n_steps = n_steps
        self.emphasis = emphasis
        self.temperature = temperature
        self.allow_test_images = allow_test_images
        self.image_shape = image_shape
        self.value_range = value_range
        self.batch_size = batch_size
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @whole_fit
    def fit(self, X: TrialsLike, y: ImagesLike, groups: ArrayLike | None = None) -> Self:
        """Fit the encoder and its noise, and prepare the prior.

        Parameters
        ----------
        X : array, DataArray or Epochs of shape (trial, channel, ...)
            Responses of any kind: single trials or averages, as they will be when reconstructing.
        y : images
            One for each trial: an array ``(n, H, W[, C])``, or paths or PIL images.
        groups : array of shape (trial,), optional
            Stimulus ids. By default ``X.stimulus``, and copies of an image are repeats.

        Returns
        -------
        self
        """
        self._check_params()
        self._seed = int(check_random_state(self.random_state).randint(2**31))
        signals, images, shown = self._read_training(X, y, groups)
        library, self._denoiser = self._read_prior(shown)
        encoder = self._unfitted_encoder()
        if library is None and not hasattr(encoder, "refit"):  # a search's model is not known yet
            with suppress(NotFittedError):
                DifferentiableEncoder(encoder)
        self._learn_image_format(shown, self.image_size)
        self.identifier_ = ImageIdentifier(encoder=encoder, **self._image_form)
        self.encoder_ = self.identifier_.fit(X, images, shown.stimuli).encoder_
        self._library: Library | None = None
        self.regression_: KernelRidgeReconstructor | None = None
        if library is not None:
            self._fit_library(library, signals, shown, trial_coord(X, "stimulus"))
            return self
        DifferentiableEncoder(self.encoder_)
        regression = KernelRidgeReconstructor(
            self.image_size, random_state=self._seed, **self._image_form
        )
        self.regression_ = regression.fit(X, images, shown.stimuli)
        usual = _SMOOTH_STEPS if self._denoiser is None else _DIFFUSION_STEPS
        self._n_steps, self._emphasis = self.n_steps or usual, self.emphasis
        return self

    def sample(self, X: TrialsLike, n: int = 4, *, random_state: Seed = None) -> np.ndarray:
        """Draw several images that fit each trial.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Prepared as in `fit`.
        n : int, default=4
            Images for each trial. From a library, one image may be drawn more than once.
        random_state : int, RandomState or None, default=None
            Another seed than that of `fit`, to draw other samples.

        Returns
        -------
        ndarray of shape (trial, n, H, W, C)
            Floats in 0..1. Each image is laid out like the training images.
        """
        whole_number("n", n)
        signals, seed = self._read_signals(X), self._seed
        if random_state is not None:
            seed = int(check_random_state(random_state).randint(2**31))
        if self._library is None:
            made = self._synthesize(signals, n, seed, likeliest=False)
        else:
            chances = (row for block in self._probabilities(signals) for row in block)
            chosen = [
                np.random.default_rng([seed, key]).choice(len(row), n, p=row)
                for key, row in zip(_trial_keys(signals), chances, strict=True)
            ]
            made = self._open(np.ravel(chosen))
        return self.image_format_.lay_out(made).reshape(-1, n, *self.image_format_.row_shape)

    def retrieve(self, X: TrialsLike, k: int = 5) -> Bunch:
        """Find the library's best matches for each trial.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Prepared as in `fit`.
        k : int, default=5
            Matches for each trial, the best first. A smaller library gives all of its images.

        Returns
        -------
        sklearn.utils.Bunch
            indices : ndarray of shape (trial, k)
                Positions in the library: a folder's files in the order of `list_images`, or the
                distinct training images in order of first appearance.
            probabilities : ndarray of shape (trial, k)
                Each match's share of the posterior over the whole library.
            images : ndarray of shape (trial, k, H, W, 1 or 3)
                The matches, in 0..1.
        """
        whole_number("k", k)
        signals = self._read_signals(X)
        if self._library is None:
            raise ValueError(
                "This model's prior is no library. Use sample, or pass images as prior."
            )
        indices: list[np.ndarray] = []
        shares: list[np.ndarray] = []
        for block in self._probabilities(signals):
            indices.append(np.argsort(-block, axis=1, kind="stable")[:, :k].copy())
            shares.append(np.take_along_axis(block, indices[-1], axis=1))
        best = np.concatenate(indices)
        images = self._open(best.ravel())
        images = images.reshape(*best.shape, *images.shape[1:])
        return Bunch(indices=best, probabilities=np.concatenate(shares), images=images)

    def check_library(self, X: TrialsLike, y: ImagesLike) -> None:
        """Refuse test images of which the library holds a copy or a near copy.

        `score`, and skecog's image scorers, table and displays, call this. Call it yourself before
        you score the output of `predict` in another way. The training trials themselves pass.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Test trials.
        y : images
            The image of each trial.
        """
        with refuse_training_stimuli():
            signals = self._read_signals(X)
        images = self._read_shown(X, y, len(signals))
        if self._library is None or self.allow_test_images:
            return
        new = np.flatnonzero(~np.isin(_trial_keys(signals), self._training_keys))
        if not len(new):
            return
        images, index = images.take(new).distinct()
        positions = self._library.find(images, self.identifier_._expect(images))[index]
        if (held := positions >= 0).any():
            raise ValueError(
                f"The library (prior) holds the images of {held.sum()} of the {len(signals)} test "
                f"trials: that of trial {new[held][0]} is its image {positions[held][0]}. {REMEDY}"
            )

    def score(self, X: TrialsLike, y: ImagesLike, sample_weight: ArrayLike | None = None) -> float:
        """1 - SSE / (SSE of the mean training image), as for the other reconstructors.

        Invented detail counts as error here, so that a telling picture can score below 0. To
        compare models, use `skecog.metrics.reconstruction_table` or ``image_scorer``.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Signals. New trials of the training stimuli are refused.
        y : images
            Those shown, which a library must not hold.
        sample_weight : array of shape (trial,), optional
            The weight of each trial.

        Returns
        -------
        float
            1 is perfect.
        """
        self.check_library(X, y)
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # see `score`
        return tags

    def _check_params(self) -> None:
        pick_device(self.device)
        whole_number("batch_size", self.batch_size)
        within("emphasis", self.emphasis, 0, ends="()")
        if self.n_steps is not None:
            whole_number("n_steps", self.n_steps)
        if self.temperature != "auto":
            within("temperature", self.temperature, 0, ends="()")

    def _read_prior(self, shown: Shown) -> tuple[Images | None, Denoiser | None]:
        """The library and the diffusion model, of which the smooth prior has neither."""
        prior = self.prior
        if prior is None:
            return shown.images, None
        if isinstance(prior, str) and prior == "smooth":
            return None, None
        if hasattr(prior, "components"):
            return None, Denoiser(copy.deepcopy(prior))
        if isinstance(prior, str | os.PathLike):
            is_name = isinstance(prior, str) and not os.path.exists(prior)
            if is_name or Path(prior, "model_index.json").is_file():
                return None, Denoiser.load(prior)
            prior = list_images(Path(prior).absolute(), recursive=True)[0]
        return read_images(prior, **self._image_form), None

    def _unfitted_encoder(self) -> BaseEstimator:
        if self.encoder is not None:
            return self.encoder
        features = CNNFeatures("vgg16", _LAYERS, pool_size=7, image_size=64, device=self.device)
        return ReceptiveFieldEncoder(features, verbose=self.verbose)

    def _read_signals(self, X: TrialsLike) -> Signals:
        signals, ids = super()._read_signals(X), trial_coord(X, "stimulus")
        if self._library is not None and ids is not None and not self.allow_test_images:
            for stimulus in ids.tolist():
                if lenient_names(stimulus)[-1] in self._library_names:
                    raise ValueError(
                        f"The library (prior) holds the image of the test stimulus {stimulus!r}. "
                        f"{REMEDY}"
                    )
        return signals

    def _draw(self, signals: Signals) -> np.ndarray:
        if self._library is None:
            return self._synthesize(signals, 1, self._seed, likeliest=True)
        best = [block.argmax(axis=1) for block in self._library_scores(signals)]
        return self._open(np.concatenate(best))

    def _fit_library(
        self, images: Images, signals: Signals, shown: Shown, ids: np.ndarray | None
    ) -> None:
        # An encoder's fitted values hold some of the training trials' noise, and match less well.
        known, held_out = self.identifier_._training_expected, self.identifier_._held_out_expected
        self._training_keys, self._library_names = _trial_keys(signals), set()
        if self.prior is None:
            self._library = Library(images, known, held_out)
        else:
            predicted = self._encode_library(images, shown)
            self._library = Library(images, predicted, predicted)
            positions = self._library.find(shown.images, known)[shown.index]
            self._library_names = self._library.stimulus_names(ids, positions)
            if not self.allow_test_images:
                warn_of_whole_set(self._library, positions)
        automatic = self.temperature == "auto"
        self.temperature_ = (
            self._calibrate(signals, shown) if automatic else float(self.temperature)
        )

    def _calibrate(self, signals: Signals, shown: Shown) -> float:
        """Choose the temperature on trials that a second fit of the encoder has not seen.

        The first fit will not do: its predictions for like images hold each training trial's noise.
        """
        rng = np.random.default_rng(self._seed)
        split = validation_split(shown.labels, groups=shown.stimuli, random_state=self._seed)
        train, valid = (np.sort(rng.permutation(rows)[:_MOST_CALIBRATING]) for rows in split)
        if len(set(shown.stimuli[train])) < _FEWEST_CALIBRATING or not len(valid):
            return 1.0
        X, X_valid = (
            signals.read(r).reshape(-1, *self._input.layout.shape) for r in (train, valid)
        )
        y, y_valid = (shown.images.take(shown.index[rows]) for rows in (train, valid))
        scores = clone(self.identifier_).fit(X, y, shown.stimuli[train]).decision_function(X_valid)
        thumbnails = (images.stack((8, 8), 3) for images in (y.distinct()[0], y_valid))
        return choose_temperature(scores, *(stack.reshape(len(stack), -1) for stack in thumbnails))

    def _encode_library(self, images: Images, shown: Shown) -> np.ndarray:
        expected = np.empty((len(images), len(self.identifier_._likelihood.mean)), np.float32)
        is_grey, size = self.image_format_.working[2] == 1, shown.images.read(0).shape[:2]
        with progress("Library", self.verbose, total=len(images), unit="image") as bar:
            for rows in gen_batches(len(images), _AT_ONCE):
                part = images.take(rows)
                if is_grey and (stack := part.stack(size)).shape[3] == 3:
                    # The encoder has seen no colour, and the reconstructions will show none.
                    part = read_images(Images(stack, None).stack(n_channels=1), value_range=None)
                expected[rows] = self.identifier_._expect(part)
                bar.update(len(part))
        return expected

    def _library_scores(self, signals: Signals) -> Iterator[np.ndarray]:
        assert self._library is not None
        likelihood = self.identifier_._likelihood
        for block in signals.blocks(most=32):
            seen = likelihood.whiten(block.reshape(len(block), -1))
            yield likelihood.of_all(seen, self._library.expected)

    def _probabilities(self, signals: Signals) -> Iterator[np.ndarray]:
        for scores in self._library_scores(signals):
            yield softmax(scores.astype(float) / self.temperature_, axis=1)

    def _open(self, positions: np.ndarray) -> np.ndarray:
        """Library images (n, H, W, C), at the size of predictions."""
        assert self._library is not None
        form, (distinct, index) = self.image_format_, np.unique(positions, return_inverse=True)
        stack = self._library.images.take(distinct).stack(form.size, form.working[2])
        return stack[index].astype(float)

    @torch.no_grad()
    def _synthesize(self, signals: Signals, n: int, seed: int, likeliest: bool) -> np.ndarray:
        """`n` images in a row for each trial, as (trial * n, H, W, C)."""
        assert self.regression_ is not None
        device, form = pick_device(self.device, fall_back=True), self.image_format_
        encoder, fitted = DifferentiableEncoder(self.encoder_), self.identifier_._likelihood
        # With a free gain, the prior would fade the image at no cost.
        likelihood = replace(fitted, gain_sd=0).to(str(device))
        evidence_per_trial = np.square(self.identifier_._training_expected).sum(axis=1).mean()
        weight = _MOST_EVIDENCE / max(float(evidence_per_trial), _MOST_EVIDENCE)
        size = min(form.size[0], encoder.image_size[0]), min(form.size[1], encoder.image_size[1])
        coarse, keys = self.regression_._draw(signals), _trial_keys(signals)

        def draw(tasks: np.ndarray) -> Tensor:
            trials, samples = np.divmod(tasks, n)
            noise = _paired_noise(seed, keys[trials], samples, device)
            seen = fitted.whiten(signals.read(trials).reshape(len(trials), -1))
            target = torch.tensor(self._emphasis * seen, dtype=torch.float32, device=device)
            if self._denoiser is None and not likeliest:
                target += noise(target.shape[1:])

            def log_likelihood(images: Tensor) -> Tensor:
                return weight * likelihood.of_pairs(target, likelihood.whiten(encoder(images)))

            start = torch.tensor(coarse[trials], dtype=torch.float32, device=device)
            evidence = Evidence(
                log_likelihood, start.permute(0, 3, 1, 2), np.random.default_rng(seed)
            )
            if self._denoiser is None:
                return draw_smooth(evidence, size, self._n_steps, None if likeliest else noise)
            return draw_diffused(evidence, self._denoiser, self._n_steps, noise)

        made = np.empty((len(signals) * n, *form.size, form.working[2]))
        if self._denoiser is not None:
            self._denoiser.to(device)
        try:
            with progress("Images", self.verbose, total=len(made), unit="image") as bar:
                for rows in gen_batches(len(made), whole_number("batch_size", self.batch_size)):
                    images = draw(np.arange(len(made))[rows]).permute(0, 2, 3, 1).cpu().numpy()
                    made[rows] = form.resize(images)
                    bar.update(len(images))
        finally:
            if self._denoiser is not None:  # so that a pickle opens without a GPU
                self._denoiser.to("cpu")
        return made


def _trial_keys(signals: Signals) -> np.ndarray:
    """A checksum of each trial's values, which seeds its noise and tells a training trial."""
    return np.array(
        [zlib.crc32(trial.astype(np.float32).tobytes()) for b in signals.blocks() for trial in b]
    )


def _paired_noise(seed: int, keys: np.ndarray, samples: np.ndarray, device: torch.device) -> Noise:
    """Noise for each of some trials' numbered `samples`. An odd one has minus the one before's."""
    pairs = zip(keys.tolist(), (samples // 2).tolist(), strict=True)
    generators = [np.random.default_rng([seed, key, pair]) for key, pair in pairs]

    def noise(shape: Sequence[int]) -> Tensor:
        drawn = np.array([rng.standard_normal(tuple(shape), np.float32) for rng in generators])
        drawn[samples % 2 == 1] *= -1
        return torch.tensor(drawn, device=device)

    return noise
