"""A library of images to choose from, and the checks that keep test images out of it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax

from .._stimulus_names import lenient_names
from .._warnings import warn
from ..images import Images
from ..model_selection import repeat_groups

_THUMBNAIL = (32, 32)
_N_SUSPECTS = 3  # library images that are opened for each image that might be among them
_N_CONTEXT = 200  # other library images, which show how close unrelated images lie
_TEMPERATURES = np.logspace(0, 7, 43)

REMEDY = (
    "Choosing it would be identification, not reconstruction. Take the test images out of the "
    "library, or pass allow_test_images=True."
)


@dataclass(frozen=True)
class Library:
    """Images, which stay on disk, and the whitened responses (image, feature) expected for them.

    `predicted` is what the fitted encoder gives. `expected` is what trials are compared with: the
    same array, except that the default library has the training images' held-out predictions.
    """

    images: Images
    predicted: np.ndarray
    expected: np.ndarray

    def find(self, images: Images, predicted: np.ndarray) -> np.ndarray:
        """The position of a copy or near copy of each of `images`, or -1.

        A copy has nearly the same `predicted` responses, so only the nearest few need be opened.
        """
        lengths = np.vecdot(self.predicted, self.predicted)
        n_suspects = min(_N_SUSPECTS, len(lengths))
        nearest = [
            np.argpartition(lengths - 2 * self.predicted @ row, n_suspects - 1)[:n_suspects]
            for row in predicted.astype(self.predicted.dtype)
        ]
        context = np.linspace(0, len(lengths) - 1, _N_CONTEXT).astype(int)
        suspects = np.union1d(nearest, context)
        thumbnails = [part.stack(_THUMBNAIL, 3) for part in (self.images.take(suspects), images)]
        labels = repeat_groups(np.concatenate(thumbnails)).tolist()
        position = dict(zip(labels[: len(suspects)], suspects.tolist(), strict=True))
        return np.array([position.get(label, -1) for label in labels[len(suspects) :]])

    def stimulus_names(self, ids: np.ndarray | None, positions: np.ndarray) -> set[str]:
        """The stimulus ids by which the library's images would be known, less the training `ids`.

        An image's name is that of its file, or else its position. `positions` says where each
        training trial's image is in the library, which shows whether equal names mean equal images.
        Without such evidence, words are taken to, and numbers are not.
        """
        names = [
            lenient_names(item if isinstance(item, Path) else i)[-1]
            for i, item in enumerate(self.images.items)
        ]
        trained = [] if ids is None else [lenient_names(i)[-1] for i in ids.tolist()]
        known = set(names)
        pairs = zip(positions, trained, strict=False)
        agree = [at >= 0 and names[at] == name for at, name in pairs if name in known]
        if agree:
            return known - set(trained) if np.mean(agree) > 0.5 else set()
        return {name for name in known if not name.isdecimal()}


def warn_of_whole_set(library: Library, positions: np.ndarray) -> None:
    """Warn if a library looks like all of an experiment's images, the test images among them."""
    found = len(set(positions[positions >= 0].tolist()))
    if np.mean(positions >= 0) > 0.9 and len(library.images) > found:
        warn(
            f"prior holds the training images and {len(library.images) - found} others. If those "
            "include the test images, take them out: the model would otherwise only identify "
            "them. allow_test_images=True silences this."
        )


def choose_temperature(log_likelihood: np.ndarray, pixels: np.ndarray, shown: np.ndarray) -> float:
    """The temperature at which the posterior mean of a library is nearest to the images `shown`.

    `log_likelihood` is (trial, library image), and the other two hold flat images. The highest
    temperature within a standard error of the best is taken, so that chance gives no certainty.
    """
    means = (softmax(log_likelihood / t, axis=1) @ pixels for t in _TEMPERATURES)
    errors = np.array([np.square(mean - shown).sum(axis=1) for mean in means])
    excess = errors - errors[errors.mean(axis=1).argmin()]
    as_good = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(shown))
    return float(_TEMPERATURES[as_good].max())
