"""What this package's estimators share: reading trials and images, and returning images."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from .._saving import State
from ..images import Images, ImagesLike, ValueRange, as_size, paired, read_images
from ..model_selection import TrainingStimuli, refuse_training_stimuli, repeat_groups
from ..trials import (
    FittedInput,
    Layout,
    Trials,
    TrialsLike,
    find_absent,
    read_trials,
    trial_coord,
    unwrap,
)

ImageSize = int | tuple[int, int] | None
Seed = int | np.random.RandomState | None

_VALUES_AT_ONCE = 2**22
_LARGEST = 64  # pixels a side at which images are learned, unless `image_size` asks for more
_ABSENT = "Leave out that trial or channel, or use average_repeats, which skips it."


@dataclass(frozen=True)
class Signals:
    """Trials, to be read a few at a time with only the `channels` that the model uses."""

    trials: Trials
    channels: np.ndarray | slice

    def __len__(self) -> int:
        return len(self.trials)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """A checked float64 copy of some trials, as (n, channels and frequencies, times)."""
        values = self.trials.read(rows)[:, self.channels]
        layout = self.trials.layout
        find_absent(values, layout.take(layout.dims[0], self.channels), rows, refuse=_ABSENT)
        n_times = values.shape[-1] if values.ndim > 2 else 1
        return values.reshape(len(values), -1, n_times).astype(np.float64)

    def blocks(self, most: int = 1024) -> Iterator[np.ndarray]:
        """Read all trials in order, at most `most` at a time."""
        step = int(np.clip(_VALUES_AT_ONCE // np.prod(self.trials.layout.shape), 1, most))
        return (self.read(np.arange(len(self))[rows]) for rows in gen_batches(len(self), step))


@dataclass(frozen=True)
class Shown:
    """The distinct `images`, and for each trial its image's `index` there and its `labels`.

    `labels` is a vector with the coordinates that splits read: ``stimulus``, numbered from 0 with
    near copies joined, and ``run`` if the trials have one.
    """

    images: Images
    index: np.ndarray
    labels: xr.DataArray

    @classmethod
    def of(cls, images: Images, signals: Signals, groups: ArrayLike | None) -> Self:
        """Find the repeats among `images`, of which there is one for each trial."""
        coords = {name: signals.trials.get(name) for name in ("stimulus", "run")}
        labels = xr.DataArray(np.arange(len(images)), dims="trial").assign_coords(
            {
                name: ("trial", np.broadcast_to(values, len(images)))
                for name, values in coords.items()
                if values is not None
            }
        )
        stimuli = repeat_groups(images, labels, groups=groups)
        if stimuli.max() < 2 and groups is None and coords["stimulus"] is None:
            # With two images there is nothing new to generalise to, so trials are held out.
            stimuli = np.arange(len(images))
        if stimuli.max() < 2:
            raise ValueError(
                f"The n_samples={len(images)} trials show only {stimuli.max() + 1} distinct "
                "images, and at least 3 are needed, since settings are chosen on held-out images. "
                "To tell a few images apart, use a classifier such as SetDecoder."
            )
        return cls(*images.distinct(), labels.assign_coords(stimulus=("trial", stimuli)))

    @property
    def stimuli(self) -> np.ndarray:
        """Each trial's stimulus."""
        return self.labels.stimulus.values


@dataclass(frozen=True)
class ImageFormat:
    """The (H, W, C) at which a model works, the (H, W) that it returns, and each row's shape."""

    working: tuple[int, int, int]
    size: tuple[int, int]
    row_shape: tuple[int, ...]
    channels_first: bool

    @classmethod
    def of(cls, images: Images, image_size: ImageSize) -> Self:
        """The format that returns predictions in the form of `images`."""
        shapes = {images.read(i).shape for i in range(len(images))}
        sizes, colours = {shape[:2] for shape in shapes}, max(shape[2] for shape in shapes)
        if image_size is None:
            size = sizes.pop() if len(sizes) == 1 else (_LARGEST, _LARGEST)
            shrink = min(_LARGEST / max(size), 1)
            working = max(round(size[0] * shrink), 1), max(round(size[1] * shrink), 1)
        else:
            size = working = as_size(image_size)

        given, n_values = images.row_shape, size[0] * size[1] * colours
        row_shape: tuple[int, ...]
        if given is None or len(given) == 2:
            row_shape = size if colours == 1 else (*size, colours)
        elif len(given) < 2:
            row_shape = () if given == () and n_values == 1 else (n_values,)
        else:
            row_shape = (colours, *size) if images.channels_first else (*size, colours)
        return cls((*working, colours), size, row_shape, images.channels_first)

    def resize(self, stack: np.ndarray) -> np.ndarray:
        """Bring (n, h, w, C) to the size of predictions, as float64."""
        if stack.shape[1:3] != self.size:
            stack = Images(stack, None).stack(self.size)
        return np.asarray(stack, float)

    def lay_out(self, stack: np.ndarray) -> np.ndarray:
        """(n, H, W, C) in the form of the training images."""
        stack = np.moveaxis(stack, 3, 1) if self.channels_first else stack
        return stack.reshape(len(stack), *self.row_shape)

    def as_stack(self, laid_out: np.ndarray) -> np.ndarray:
        """Undo `lay_out`."""
        if self.channels_first:
            return np.moveaxis(laid_out.reshape(len(laid_out), -1, *self.size), 1, 3)
        return laid_out.reshape(len(laid_out), *self.size, -1)


class ImageModel(BaseEstimator):
    """Base of the estimators whose ``X`` is brain signals and whose ``y`` is images."""

    image_shape: Sequence[int] | None
    value_range: ValueRange

    def _read_training(
        self, X: TrialsLike, y: ImagesLike, groups: ArrayLike | None
    ) -> tuple[Signals, Images, Shown]:
        """Read the arguments of ``fit``, and record what later input has to be like."""
        X = unwrap(X)
        trials = read_trials(X).unstacked()
        self._check_width(X, trials, reset=True)
        self._input, self._image_form = FittedInput.learn(trials), self._choose_image_form()
        self.excluded_ = self._input.excluded
        self.training_stimuli_ = TrainingStimuli.from_trials(X)
        signals, images = Signals(trials, self._input.used), self._read_shown(X, y, len(trials))
        return signals, images, Shown.of(images, signals, groups)

    def _read_signals(self, X: TrialsLike) -> Signals:
        """Read trials after ``fit``, with their channels in its order."""
        check_is_fitted(self)
        X = unwrap(X)
        trials = read_trials(X).unstacked()
        if trials.layout.channels is None or self._input.given.channels is None:
            self._check_width(X, trials, reset=False)
        channels = self._input.channels(trials, type(self).__name__)
        self.training_stimuli_.check(X)
        return Signals(trials, channels)

    def _read_shown(self, X: TrialsLike, y: ImagesLike, n_trials: int) -> Images:
        """The image of each trial of `X`."""
        if y is None:
            raise ValueError(
                "This requires y to be passed, but the target y is None. Pass the images."
            )
        images = read_images(paired(y, trial_coord(X, "stimulus")), **self._image_form)
        if len(images) != n_trials:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n_trials} trials and "
                f"{len(images)} images. Pass one image for each trial, such as images[X.stimulus]."
            )
        return images

    def _choose_image_form(self) -> dict[str, Any]:
        """``image_shape`` and ``value_range``. Those left as they are may be set on an encoder."""
        form: dict[str, Any] = {"image_shape": self.image_shape, "value_range": self.value_range}
        defaults: dict[str, Any] = {"image_shape": None, "value_range": (0, 1)}
        for key, value in self.get_params().items():
            name = key.rpartition("__")[2]
            inherited = key.startswith(("features__", "encoder__")) and name in form
            if inherited and np.array_equal(form[name], defaults[name]):
                form[name] = value
        return form

    def _check_width(self, X: TrialsLike, trials: Trials, reset: bool) -> None:
        plain = trials.values if isinstance(X, xr.DataArray) else X
        validate_data(self, plain, reset=reset, skip_check_array=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


class Reconstructor(RegressorMixin, ImageModel):
    """Base of the estimators that draw an image for each trial."""

    image_format_: ImageFormat
    mean_image_: np.ndarray

    def _draw(self, signals: Signals) -> np.ndarray:
        """The images (n, H, W, C) at the size of predictions."""
        raise NotImplementedError

    def predict(self, X: TrialsLike) -> np.ndarray:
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
        made = self._draw(self._read_signals(X))
        return self.image_format_.lay_out(made)

    def score(self, X: TrialsLike, y: ImagesLike, sample_weight: ArrayLike | None = None) -> float:
        """1 - SSE / (SSE of the mean training image), so that always drawing that scores 0.

        Parameters
        ----------
        X : array, DataArray or Epochs
            Signals. New trials of the training stimuli are refused.
        y : images
            Those shown, which are resized to the predictions' size.
        sample_weight : array of shape (trial,), optional
            The weight of each trial.

        Returns
        -------
        float
            1 is perfect.
        """
        with refuse_training_stimuli():
            signals = self._read_signals(X)
        images, made = self._read_shown(X, y, len(signals)), self._draw(signals)
        shown = images.stack(self.image_format_.size, made.shape[3])
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        error, baseline = (
            np.average(np.square(guess - shown).sum(axis=(1, 2, 3)), weights=weights)
            for guess in (made, self.mean_image_)
        )
        return float(1 - error / baseline) if baseline else 0.0

    def _learn_image_format(self, shown: Shown, image_size: ImageSize) -> None:
        self.image_format_ = form = ImageFormat.of(shown.images, image_size)
        self.mean_image_ = np.zeros((*form.size, form.working[2]))
        for i, share in enumerate(np.bincount(shown.index) / len(shown.index)):
            self.mean_image_ += share * shown.images.read(i, form.size, form.working[2])

    def _get_data_state(self) -> State:
        """The part of a saved state that describes the training trials and images."""
        return {
            "layout": asdict(self._input.given),
            "used_channels": self._input.used,
            "excluded_channels": self.excluded_,
            "magnitude": self._input.magnitude,
            "column_names": getattr(self, "feature_names_in_", None),
            "training_stimuli": asdict(self.training_stimuli_),
            "image_form": self._image_form,
            "image_format": asdict(self.image_format_),
            "mean_image": self.mean_image_,
        }

    def _set_data_state(self, state: State) -> None:
        layout, self.excluded_ = Layout(**state["layout"]), state["excluded_channels"]
        self._input = FittedInput(
            layout, state["used_channels"], self.excluded_, state["magnitude"]
        )
        self.n_features_in_ = layout.shape[0]
        if state["column_names"] is not None:
            self.feature_names_in_ = state["column_names"]
        self.training_stimuli_ = TrainingStimuli(**state["training_stimuli"])
        self._image_form = state["image_form"]
        self.image_format_ = ImageFormat(**state["image_format"])
        self.mean_image_ = state["mean_image"]
