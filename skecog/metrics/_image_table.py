"""Image metrics as scorers, and all of them in one table beside the baselines."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state

from .._parameters import one_of, whole_number
from .._pipelines import check_library, last_step
from ..images import ImagesLike, ValueRange, paired, read_images
from ..model_selection import refuse_training_stimuli, repeat_groups, validation_split
from ..trials import FittedInput, TrialsLike, find_absent, read_trials, trial_coord
from ._fid import fid as _fid
from ._identification import (
    find_candidates,
    pairwise_identification,
    rank_by_correlation,
    top_k_retrieval,
)
from ._image_pairs import ImageShape, read_pairs, read_reconstructions
from ._image_quality import SSIM_WINDOW, pixel_correlation, psnr, ssim

#: Maps images (n, H, W, C) to their features, by the name of the column that they score.
Describe = Callable[[np.ndarray], dict[str, np.ndarray]]

_METRICS: dict[str, Callable[..., float | np.ndarray]] = {
    "pixel_correlation": pixel_correlation,
    "psnr": psnr,
    "ssim": ssim,
    "pairwise_identification": pairwise_identification,
    "top_k_retrieval": top_k_retrieval,
    "neg_fid": lambda *pair, **settings: -_fid(*pair, **settings),
}
_BASELINES = ("mean image", "ridge to pixels")
# Networks that can judge, in order of preference, after what the names of their family contain.
_JUDGES = {"resne": "resnet18", "convnext": "convnext_tiny", "vgg": "vgg16"}
_SHUFFLED_PAIRS = 400  # a small test set is shuffled several times, to give at least as many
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
        of skecog's reconstructors.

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
    one_of("metric", metric, _METRICS)
    return partial(_score, metric, settings)


def reconstruction_table(
    models: Mapping[str, Any],
    X_train: TrialsLike,
    y_train: ImagesLike,
    X_test: TrialsLike,
    y_test: ImagesLike,
    *,
    network: str | BaseEstimator | None = "auto",
    features: BaseEstimator | None = None,
    k: int = 5,
    fid: bool = True,
    shuffled: bool = True,
    image_shape: ImageShape = None,
    value_range: ValueRange = (0, 1),
    random_state: int | np.random.RandomState | None = 0,
) -> pd.DataFrame:
    """Score reconstructions by every image metric, below the baselines that they have to beat.

    The first two rows are always the mean training image, which ignores the signals, and ridge
    regression from the standardised signals to the pixels. The models follow, and then each model
    with its trials shuffled, which shows what it scores without any information about the image.

    Parameters
    ----------
    models : mapping from str to estimator or images
        Fitted estimators, or their reconstructions of `X_test`, all of one size.
    X_train, X_test : array, DataArray or Epochs of shape (trial, channel, ...)
        The signals, from which the ridge baseline is fitted and predicted.
    y_train, y_test : images
        The image of each trial.
    network : str, CNNFeatures or None, default="auto"
        The network in whose early, middle and late layers pairwise identification is scored too.
        It must not be one that a model uses, since that model could have learned to please it.
        ``"auto"`` takes the first of ResNet-18, ConvNeXt-T and VGG-16 whose family no model uses.
        A timm name is run at 112 pixels and pooled to 4 x 4. Nothing is known of models that are
        passed as images, so choose for those yourself. ``None`` leaves these scores out.
    features : transformer, optional
        Adds pairwise identification in these features, such as a `CNNFeatures`.
    k : int, default=5
        Retrieval is scored at 1 and at `k`.
    fid : bool, default=True
        Whether to include `fid`, which runs Inception-v3 on every row's images.
    shuffled : bool, default=True
        Whether to add the rows ``"NAME, shuffled"``, in which each image is paired with the
        reconstruction of a random trial. Under 400 trials, they are means of several shuffles.
    image_shape : tuple of int, optional
        ``(H, W[, C])`` of images that are flattened to rows.
    value_range : (float, float) or None, default=(0, 1)
        Black and white in floating-point images.
    random_state : int, RandomState or None, default=0
        Seeds the shuffling.

    Returns
    -------
    pandas.DataFrame
        One row for each model. SSIM is left out for images under 11 pixels. ``attrs["network"]``
        and ``attrs["layers"]`` say what gave the columns ``pairwise (early)``, ``pairwise
        (middle)`` and ``pairwise (late)``.

    Examples
    --------
    >>> images = np.random.default_rng(0).uniform(size=(60, 2, 2))
    >>> X = images.reshape(60, 4)
    >>> split = X[:50], images[:50], X[50:], images[50:]
    >>> table = reconstruction_table({"dim": images[50:] / 2}, *split, network=None, fid=False)
    >>> table["pairwise"].round(1).to_dict()
    {'mean image': 0.5, 'ridge to pixels': 1.0, 'dim': 1.0, 'dim, shuffled': 0.5}
    """
    if not isinstance(models, Mapping) or set(models) & set(_BASELINES):
        raise ValueError(
            f"models must map names, other than {_BASELINES}, to estimators or images."
        )
    whole_number("k", k)
    if shuffled and (taken := {f"{name}, shuffled" for name in models} & set(models)):
        raise ValueError(f"models has {taken}, which the table adds itself. Pass shuffled=False.")
    y_train = paired(y_train, trial_coord(X_train, "stimulus"))
    y_test = paired(y_test, trial_coord(X_test, "stimulus"))
    judge = None if network is None else _choose_judge(network, set(_networks_in(models)))
    form: dict[str, Any] = {"image_shape": image_shape, "value_range": value_range}
    made = {name: _reconstruct(model, X_test, y_test, form) for name, model in models.items()}
    sizes = {name: stack.shape[1:3] for name, stack in made.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"models draw different sizes, {sizes}. Scores compare only at one size.")
    size = next(iter(sizes.values()), None)
    trained, shown = (read_images(y, **form).stack(size) for y in (y_train, y_test))
    mean = np.broadcast_to(trained.mean(axis=0), (len(shown), *trained.shape[1:]))
    ridge = _ridge_to_pixels(X_train, trained, X_test)
    baselines = dict(zip(_BASELINES, (mean, ridge), strict=True))

    layers = {} if judge is None else _three_layers(judge.fit(shown))
    extra = None if features is None else clone(features).fit(shown.astype(float))

    def describe(stack: np.ndarray) -> dict[str, np.ndarray]:
        found = {}
        if judge is not None:
            values = np.asarray(judge.transform(stack))
            found = {column: values[:, judge.layer_slices_[layers[column]]] for column in layers}
        if extra is not None:
            found["pairwise (features)"] = np.asarray(extra.transform(stack.astype(float)))
        return found

    rng, n = check_random_state(random_state), len(shown)
    shuffles = [rng.permutation(n) for _ in range(math.ceil(_SHUFFLED_PAIRS / n))]
    rows, controls = {}, {}
    for name, stack in (baselines | made).items():
        score = _scorer_of_pairings(shown, stack, describe, k, fid)
        rows[name] = score(np.arange(n))
        if shuffled and name in made:
            controls[f"{name}, shuffled"] = score(np.concatenate(shuffles))
    table = pd.DataFrame.from_dict(rows | controls, orient="index").rename_axis("model")
    if judge is not None:
        table.attrs = {"network": str(judge.model), "layers": list(layers.values())}
    return table


def _scorer_of_pairings(
    shown: np.ndarray, made: np.ndarray, describe: Describe, k: int, fid: bool
) -> Callable[[np.ndarray], dict[str, float]]:
    """A function that scores ``made[order]`` against `shown`, repeated as often as needed."""
    shown, made = read_pairs(shown, made, None, (0, 1))
    candidates, truth = find_candidates(shown)
    known, drawn = describe(candidates), describe(made)
    distance = {"FID": _fid(shown, made)} if fid else {}

    def score(order: np.ndarray) -> dict[str, float]:
        trials = np.arange(len(order)) % len(shown)
        pair = shown[trials], made[order]
        row = {
            "pixel r": pixel_correlation(*pair),
            "MSE": np.square(pair[0] - pair[1]).mean(dtype=float),
            "PSNR": psnr(*pair),
        }
        if min(made.shape[1:3]) >= SSIM_WINDOW:
            row["SSIM"] = ssim(*pair)
        ranks = rank_by_correlation(candidates, pair[1], truth[trials])
        row |= {"pairwise": ranks.pairwise(), "top-1": ranks.top(1), f"top-{k}": ranks.top(k)}
        for name in known:
            ranks = rank_by_correlation(known[name], drawn[name][order], truth[trials])
            row[name] = ranks.pairwise()
        return {name: float(value) for name, value in (row | distance).items()}

    return score


def _choose_judge(network: str | BaseEstimator, used: set[str]) -> Any:
    """Unfitted `CNNFeatures` of a network that is not among those `used`."""
    from ..features import CNNFeatures  # loads torch

    if network == "auto":
        free = (name for family, name in _JUDGES.items() if not any(family in u for u in used))
        if (network := next(free, None)) is None:
            raise ValueError(f"The models use {sorted(used)}. Pass another timm name as network.")
    judge = (
        CNNFeatures(network, pool_size=4, image_size=112) if isinstance(network, str) else network
    )
    if not isinstance(judge, CNNFeatures):
        raise ValueError(f"network={network!r} must be a timm name, CNNFeatures or None.")
    if used & set(_networks_in(judge)):
        raise ValueError(
            f"network={network!r} is used by one of the models, so it cannot judge them. Pass "
            'another network, or "auto".'
        )
    return clone(judge).set_params(image_shape=None, value_range=(0, 1))


def _networks_in(value: object) -> Iterator[str]:
    """The architectures of the named networks in an estimator's parameters and fitted parts."""
    if isinstance(value, BaseEstimator):
        if isinstance(name := getattr(value, "model", None), str):
            yield name.rpartition("/")[2].partition(".")[0]
        if getattr(value, "loss", None) == "l1-vgg-gan":
            yield "vgg16"
        value = vars(value)
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _networks_in(part)


def _three_layers(judge: Any) -> dict[str, str]:
    """The layers a quarter of the way, half of the way and all the way through a fitted network."""
    names = list(judge.layer_slices_)
    depths = {"early": 0.25, "middle": 0.5, "late": 1}
    return {f"pairwise ({key})": names[round(d * (len(names) - 1))] for key, d in depths.items()}


def _reconstruct(model: Any, X: Any, y: Any, form: dict[str, Any]) -> np.ndarray:
    check_library(model, X, y)
    with refuse_training_stimuli():
        return read_reconstructions(model, X, **form)


def _score(metric: str, settings: dict[str, Any], estimator: Any, X: Any, y: Any) -> float:
    settings, last = dict(settings), last_step(estimator)
    defaults = {"image_shape": None, "value_range": (0, 1)}
    form = {name: settings.pop(name, getattr(last, name, defaults[name])) for name in defaults}
    shown = read_images(paired(y, trial_coord(X, "stimulus")), **form)
    return float(_METRICS[metric](shown, _reconstruct(estimator, X, shown, form), **settings))


def _ridge_to_pixels(X_train: TrialsLike, images: np.ndarray, X_test: TrialsLike) -> np.ndarray:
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
