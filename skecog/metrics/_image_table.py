"""Image metrics as scorers, and all of them in one table beside the baselines."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skecog._parameters import count
from skecog.images import read_images
from skecog.model_selection import refuse_training_stimuli, repeat_groups, validation_split
from skecog.trials import FittedInput, find_absent, read_trials

from ._fid import fid as _fid
from ._identification import (
    find_candidates,
    pairwise_identification,
    rank_by_correlation,
    top_k_retrieval,
)
from ._image_pairs import ImageShape, ValueRange, last_step, read_pairs, read_reconstructions
from ._image_quality import SSIM_WINDOW, pixel_correlation, psnr, ssim

_METRICS: dict[str, Callable[..., float]] = {
    "pixel_correlation": pixel_correlation,
    "psnr": psnr,
    "ssim": ssim,
    "pairwise_identification": pairwise_identification,
    "top_k_retrieval": top_k_retrieval,
    "neg_fid": lambda *pair, **settings: -_fid(*pair, **settings),
}
_BASELINES = ("mean image", "ridge to pixels")
_ABSENT = "Leave out that trial or channel, or use average_repeats."


def image_scorer(metric: str = "pixel_correlation", **settings: Any) -> Callable[..., float]:
    """An image metric as ``scoring=`` for `GridSearchCV` and `cross_val_score`.

    Parameters
    ----------
    metric : str, default="pixel_correlation"
        Or ``"psnr"``, ``"ssim"``, ``"pairwise_identification"``, ``"top_k_retrieval"`` or
        ``"neg_fid"``. Larger is better for all.
    **settings : dict
        Passed to the metric, such as ``k=5``. ``image_shape`` and ``value_range`` default to those
        of an `ImageReconstructor`.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> rows = np.random.default_rng(0).uniform(size=(30, 4))
    >>> scorer = image_scorer("pairwise_identification", image_shape=(2, 2))
    >>> scorer(LinearRegression().fit(rows, rows), rows, rows)
    1.0
    """
    if metric not in _METRICS:
        raise ValueError(f"metric={metric!r} is unknown. Pass one of {list(_METRICS)}.")
    return partial(_score, metric, settings)


def reconstruction_table(
    models: Mapping[str, Any],
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    *,
    features: Any = None,
    k: int = 5,
    fid: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
) -> pd.DataFrame:
    """Score reconstructions by every image metric, below the baselines that they have to beat.

    The first two rows are always the mean training image, which ignores the signals, and ridge
    regression from the standardised signals to the pixels.

    Parameters
    ----------
    models : mapping from str to estimator or images
        Fitted estimators, or their reconstructions of `X_test`, all of one size.
    X_train, X_test : array, DataArray or Epochs of shape (trial, channel, ...)
        The signals, from which the ridge baseline is fitted and predicted.
    y_train, y_test : images
        The image of each trial.
    features : transformer, optional
        Adds pairwise identification in these features, such as a `CNNFeatures`.
    k : int, default=5
        Retrieval is scored at 1 and at `k`.
    fid : bool, default=True
        Whether to include `fid`, which runs Inception-v3 on every row's images.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.

    Returns
    -------
    pandas.DataFrame
        One row for each model. SSIM is left out for images under 11 pixels.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(60, 2, 2))
    >>> X = images.reshape(60, 4)
    >>> table = reconstruction_table({}, X[:50], images[:50], X[50:], images[50:], fid=False)
    >>> table["pairwise"].round(1).to_dict()
    {'mean image': 0.5, 'ridge to pixels': 1.0}
    """
    if not isinstance(models, Mapping) or set(models) & set(_BASELINES):
        raise ValueError(
            f"models must map names, other than {_BASELINES}, to estimators or images."
        )
    count("k", k)
    form: dict[str, Any] = {"image_shape": image_shape, "value_range": value_range}
    with refuse_training_stimuli():
        made = {name: read_reconstructions(model, X_test, **form) for name, model in models.items()}
    sizes = {name: stack.shape[1:3] for name, stack in made.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"models draw different sizes, {sizes}. Scores compare only at one size.")
    size = next(iter(sizes.values()), None)
    trained, shown = (read_images(y, **form).stack(size) for y in (y_train, y_test))
    mean = np.broadcast_to(trained.mean(axis=0), (len(shown), *trained.shape[1:]))
    ridge = _ridge_to_pixels(X_train, trained, X_test)
    rows = dict(zip(_BASELINES, (mean, ridge), strict=True)) | made
    scores = [_table_row(shown, stack, k, fid, features) for stack in rows.values()]
    return pd.DataFrame(scores, pd.Index(list(rows), name="model"))


def _table_row(
    shown: np.ndarray, made: np.ndarray, k: int, fid: bool, features: Any
) -> dict[str, float]:
    shown, made = read_pairs(shown, made, None, (0, 1))
    candidates, truth = find_candidates(shown)
    ranks = rank_by_correlation(candidates, made, truth)
    row = {
        "pixel r": pixel_correlation(shown, made),
        "MSE": np.square(shown - made).mean(dtype=float),
        "PSNR": psnr(shown, made),
    }
    if min(made.shape[1:3]) >= SSIM_WINDOW:
        row["SSIM"] = ssim(shown, made)
    row |= {"pairwise": ranks.pairwise(), "top-1": ranks.top(1), f"top-{k}": ranks.top(k)}
    if fid:
        row["FID"] = _fid(shown, made)
    if features is not None:
        row["pairwise (features)"] = pairwise_identification(shown, made, features=features)
    return row


def _score(metric: str, settings: dict[str, Any], estimator: Any, X: Any, y: Any) -> float:
    settings, last = dict(settings), last_step(estimator)
    defaults = {"image_shape": None, "value_range": (0, 1)}
    form = {name: settings.pop(name, getattr(last, name, defaults[name])) for name in defaults}
    with refuse_training_stimuli():
        made = read_reconstructions(estimator, X, **form)
    return _METRICS[metric](read_images(y, **form), made, **settings)


def _ridge_to_pixels(X_train: Any, images: np.ndarray, X_test: Any) -> np.ndarray:
    fitted = FittedInput.learn(read_trials(X_train, name="X_train").unstacked(), "X_train")

    def read(X: Any, name: str) -> np.ndarray:
        trials = fitted.select(read_trials(X, name=name).unstacked(), "The ridge baseline", name)
        find_absent(values := trials.read(), trials.layout, refuse=_ABSENT, name=name)
        return values.reshape(len(values), -1).astype(float)

    known, new = read(X_train, "X_train"), read(X_test, "X_test")
    groups = repeat_groups(X_train, images)
    # Leave-one-out is exact and quick, but would keep a trial's repeats in training.
    repeats = 0 < groups.max() < len(groups) - 1
    cv = [validation_split(X_train, groups=groups, random_state=0)] if repeats else None
    alphas = known.shape[1] * np.logspace(-4, 3, 15)
    ridge = RidgeCV(alphas, cv=cv, scoring="neg_mean_squared_error" if repeats else None)
    model = make_pipeline(StandardScaler(), ridge).fit(known, images.reshape(len(images), -1))
    return model.predict(new).reshape(-1, *images.shape[1:]).clip(0, 1)
