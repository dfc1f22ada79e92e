"""The given images that a model responds to most and least."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skecog._parameters import count
from skecog.images import read_images

from ._target import select_target


def preferred_images(model: Any, images: Any, target: Any = None, *, n_images: int = 9) -> Bunch:
    """Find the images with the highest and the lowest predictions for one target.

    Parameters
    ----------
    model : Pipeline
        A fitted ``make_pipeline(CNNFeatures(...), RidgeEncoder())``, or a search over one.
    images : images
        To choose from; usually the test images. A repeated one is listed once.
    target : int, tuple of int, str or dict, optional
        A position among the responses, a channel's name, or labels such as
        ``{"channel": "G1-G2", "freq": 5, "window": 0.4}`` (the nearest, for numbers). Not needed
        where there is only one target.
    n_images : int, default=9
        How many of each, up to half of the distinct images.

    Returns
    -------
    sklearn.utils.Bunch
        highest, lowest : ndarray of int
            Positions in `images`, the most extreme first.
        highest_images, lowest_images : ndarray of shape (n_images, H, W, 3)
            Those images in 0..1, as the network sees them.
        predictions : ndarray of shape (n,)
            For every one of `images`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog import CNNFeatures, RidgeEncoder
    >>> from torch.nn import Identity
    >>> images = np.random.default_rng(0).uniform(size=(20, 1, 1, 3))
    >>> model = make_pipeline(CNNFeatures(Identity(), image_size=8, cache=False), RidgeEncoder())
    >>> model = model.fit(images, images[:, 0, 0])  # each target is one colour
    >>> bool(preferred_images(model, images, 0).highest[0] == images[..., 0].argmax())
    True
    """
    count("n_images", n_images)
    chosen = select_target(model, target)
    features = chosen.features
    given = read_images(images, image_shape=features.image_shape, value_range=features.value_range)
    distinct, index = given.distinct()
    predictions = chosen.predict(distinct)
    rising = np.unique(index, return_index=True)[1][np.argsort(predictions, kind="stable")]
    n_each = min(n_images, max(len(rising) // 2, 1))
    result = Bunch(highest=rising[::-1][:n_each], lowest=rising[:n_each])
    for end in ("highest", "lowest"):
        result[f"{end}_images"] = given.take(result[end]).stack(features.image_size_, 3)
    result.predictions = predictions[index]
    return result
