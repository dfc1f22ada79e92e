"""The encoding study in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import __version__
from .._device import to_device
from .._parameters import one_of, whole_number, within
from .._progress import progress
from .._warnings import warn
from ..preprocessing import Bands
from ..stats import Permutations, SignFlips, fdr_p_values, max_p_values
from ._assemble import assemble
from ._data import StudyData, match_stimuli, read_study, split_subjects
from ._design import (
    N_GROUPS,
    PARTS,
    TargetAxes,
    check_enough_images,
    check_folds,
    make_folds,
    read_design,
    read_targets,
)
from ._engine import N_FLIPPED, Arrays, Engine, run_blocks, tested_steps
from ._group import GroupResult
from ._predict import RidgeLayer, fit_encoder
from ._result import EncodingResult
from ._wording import outside_bands


def run_encoding_study(
    images: Any,
    responses: Any,
    *,
    features: Any = None,
    stimulus: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    cv: Any = 5,
    split: Sequence[Any] | None = None,
    bands: Bands = None,
    correction: str = "max",
    level: float = 0.05,
    n_permutations: int = 1000,
    n_bootstrap: int = 200,
    reject_outliers: bool = True,
    device: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
    random_state: int | None = 0,
) -> Any:
    """Predict every response from every layer, and test each prediction on unseen images.

    One ridge model is fitted for each layer and target, with its own penalty, and scored by
    cross-validation over the images. Each site's best layer and window are chosen within the
    training images. The trials' ``stimulus``, ``run``, ``onset`` and ``bad`` labels are taken into
    account without being asked.

    Parameters
    ----------
    images : array, sequence, folder or None
        One image for each row of `responses`; or a set that their integer ``stimulus`` indexes;
        or one for each stimulus in the sorted order of the ids. Files are matched to the ids by
        name. ``None`` if all `features` are matrices. For several subjects, also a mapping.
    responses : array or DataArray of shape (trial, ...), or a mapping from subject to that
        Usually ``(trial, channel, freq, window)``. Single trials are averaged by stimulus, and
        give noise ceilings. Where a channel is absent in all repeats, training uses its mean and
        r leaves that stimulus out. A stack of subjects counts as a mapping.
    features : transformer or mapping from name to model, optional
        By default all 16 layers of VGG-16. A model is an image transformer such as `CNNFeatures`
        or `GaborFeatures`; a matrix with rows like `images`, or a mapping from layer to such
        matrices; or a regressor from images to responses, such as `ReceptiveFieldEncoder`. In a
        mapping, a model's layers are named ``"model/layer"``.
    stimulus : array of shape (trial,), optional
        Stimulus ids, in place of the coordinate. Without either, equal images (or equal rows of
        features) are repeats. For several subjects, also a mapping.
    cv : int, splitter or list of (train, test), default=5
        The number of folds, or folds of the rows of `responses` that test every image once.
    split : three floats or three arrays, optional
        A single split in place of `cv`: the shares of images for training, validation and
        testing, or those rows of `responses`. The thesis has ``(0.6, 0.2, 0.2)``.
    bands : mapping from name to (low, high), or "thesis", optional
        In hertz, ends included. By default theta, alpha, beta, gamma and high gamma, as far as the
        frequencies reach, or the bands of `BandAverage`. If no band applies, each frequency has
        its own choice of layer and window.
    correction : {"max", "fdr", "cluster"}, default="max"
        Hold the family-wise error over all of a subject's models; their false discovery rate; or
        the family-wise error over clusters of neighbouring frequencies and windows.
    level : float, default=0.05
        The corrected p-value up to which a model is significant. Intervals cover ``1 - level``.
    n_permutations : int, default=1000
        Random sign flips. No family-wise p-value is below ``1 / (n_permutations + 1)``.
    n_bootstrap : int, default=200
        Resamples of the images, for the stability of the best layer and window.
    reject_outliers : bool, default=True
        Treat as absent the rare value that lies further beyond all of a target's others than
        their whole range. ``n_outliers`` counts them.
    device : str, optional
        A torch device for ridge and the sign flips. By default NumPy on the CPU.
    n_jobs : int, optional
        Blocks of sites to run at once; by default one per core. Under
        ``joblib.parallel_config(backend="dask")`` they run on the cluster.
    verbose : bool, default=True
        Show a progress bar once the models have taken three seconds.
    random_state : int or None, default=0
        Seed of the folds, sign flips and resamples. With None, one is drawn and recorded in the
        result's settings. Do not choose the seed by its result.

    Returns
    -------
    EncodingResult or GroupResult
        Scores, intervals, p-values and assignments, with methods to compare, save and report
        them. A `GroupResult` if `responses` hold several subjects.

    Notes
    -----
    ``r`` is the mean over the folds of Pearson's r. Those scores cannot be tested by permuting the
    predictions, since each fold trains on the others. The test instead puts the images in random
    order, and predicts each few from those before them, as in prequential assessment [1]_. Without
    an effect, the products of these predictions and the responses are a martingale difference
    sequence. The ``statistic`` is their sum over the root of their sum of squares, and its null
    distribution comes from flipping their signs [2]_. This tests for zero correlation, and so it
    holds where noise differs between images. With `split`, the same test is applied to the test
    images.

    Each run's mean is subtracted. Where like images were shown in the same runs or close together
    in time, images are compared only within such sets, as
    :class:`~skecog.model_selection.Exchangeability` finds them. ``result.notes`` says so.

    References
    ----------
    .. [1] Dawid (1984). Statistical theory: the prequential approach. Journal of the Royal
       Statistical Society A 147, 278-292.
    .. [2] Winkler, Ridgway, Webster, Smith and Nichols (2014). Permutation inference for the
       general linear model. NeuroImage 92, 381-397.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> layers = {"low": rng.normal(size=(200, 5)), "high": rng.normal(size=(200, 5))}
    >>> responses = layers["high"][:, :2] + rng.normal(size=(200, 2))
    >>> result = run_encoding_study(None, responses, features=layers, random_state=0)
    >>> result.significant.values
    array([[False, False],
           [ True,  True]])
    >>> result.best_layer.values.tolist()
    ['high', 'high']
    >>> bool(result.compare("high", "low").p_value < 0.001)
    True
    """
    one_of("correction", correction, ["max", "fdr", "cluster"])
    within("level", level, 0, 1, "()")
    whole_number("n_permutations", n_permutations)
    whole_number("n_bootstrap", n_bootstrap)
    check_folds(cv, split)
    if not isinstance(random_state, Integral | None):
        raise ValueError(f"random_state={random_state!r} must be an integer, which can be saved.")
    if 1 / (n_permutations + 1) > level and correction != "fdr":
        warn(f"With n_permutations={n_permutations}, no p-value can reach level={level}.")
    to_device(np.zeros(1), device)  # a missing GPU is reported before the network runs
    seed = int(np.random.default_rng().integers(2**32) if random_state is None else random_state)
    options = _Options(
        cv, split, correction, float(level), int(n_permutations), int(n_bootstrap),
        bool(reject_outliers), device, n_jobs, verbose, seed,
    )  # fmt: skip

    # Every subject is checked before the first one is run.
    subjects, checked, targets = split_subjects(images, responses, features, stimulus), {}, {}
    for name, arguments in (subjects or {"": (images, responses, features, stimulus)}).items():
        try:
            checked[name] = data = read_study(*arguments)
            check_enough_images(len(data.ids), cv, split)
            targets[name] = read_targets(data.trials, bands)
        except ValueError as error:
            if subjects is None:
                raise
            raise ValueError(f"Subject {name!r}: {error}") from error
    # Only in a stack, or with images of its own, can a subject have its own order of the stimuli.
    if subjects and (isinstance(images, Mapping) or not isinstance(responses, Mapping)):
        checked = match_stimuli(checked)
    results = {name: _run(data, targets[name], options) for name, data in checked.items()}
    for result in results.values():
        if not result.best_significant.values.any() and (outside := outside_bands(result)):
            warn(outside)
    return results[""] if subjects is None else GroupResult(results)


@dataclass(frozen=True)
class _Options:
    cv: Any
    split: Sequence[Any] | None
    correction: str
    level: float
    n_permutations: int
    n_bootstrap: int
    reject_outliers: bool
    device: str | None
    n_jobs: int | None
    verbose: bool
    seed: int


def _run(data: StudyData, targets: TargetAxes, options: _Options) -> EncodingResult:
    """One subject's study."""
    layers, seed, device = data.layers(), options.seed, options.device
    design = read_design(data, layers)
    folds = make_folds(options.cv, options.split, data, design, options.level, seed)
    values = targets.arrange(data.trials)
    y, mean, scale, n_outliers = design.responses(
        values.reshape(len(values), -1), folds.order, options.reject_outliers
    )
    y, neural = y.reshape(-1, *targets.shape), targets.arrange(data.neural)[0, :, 0, 0]
    y[:, ~neural] = 0

    total = len(layers) * y[0].size
    with progress("Study", options.verbose, total=total, unit="model", unit_scale=True) as bar:
        has_choice = len(layers) * targets.shape[2] > 1
        given = {
            number: fit_encoder(data, layer.model, design, folds, y, has_choice)
            for number, layer in enumerate(layers)
            if layer.matrix is None
        }
        rng = np.random.default_rng(seed)
        n_tested = folds.n_images - tested_steps(folds)[0].start
        ridges = {
            number: RidgeLayer(design.features(layer, folds.order, seed), folds, device)
            for number, layer in enumerate(layers)
            if number not in given
        }
        permutations = Permutations(n_tested, options.n_permutations, rng) if folds.valid else None
        engine = Engine(
            layers=[ridges.get(number) for number in range(len(layers))],
            models=pd.factorize(np.array([layer.model for layer in layers]))[0],
            folds=folds,
            groups=design.groups[folds.order],
            inside=targets.inside,
            permutations=permutations,
            flips=SignFlips(min(n_tested, N_FLIPPED), options.n_permutations, rng),
            multipliers=rng.standard_normal((options.n_bootstrap, N_GROUPS), np.float32),
            clusters=options.correction == "cluster",
            device=device,
        )
        found = run_blocks(engine, y, given, options.n_jobs, bar)

    found["p_value"] = _corrected_p_values(found, neural, options.correction)
    found["significant"] = found["p_value"] <= options.level
    found["modelled"] = neural
    found["mean_response"] = mean.reshape(targets.shape)
    found["n_outliers"] = n_outliers.reshape(targets.shape) * neural[:, None, None]
    if len(design.first) < len(values):
        found["noise_ceiling"] = design.ceilings(data.trials, targets, found["n_outliers"])
    dataset = assemble(found, data, targets, layers, design, folds, options.level)

    notes = list(design.notes)
    if n_rejected := int(found["n_outliers"].sum()):
        notes.append(f"{n_rejected:,} of {values.size:,} values were left out as extreme outliers.")
    flat = ~scale.reshape(targets.shape).any(axis=(1, 2))
    if n_thin := int((neural & (flat | folds.lacks_responses(y[:, :, 0, 0]))).sum()):
        notes.append(
            f"{n_thin:,} of {neural.sum():,} sites are constant, or have too few responses in some "
            "fold. Their r and its interval are too near 0, and so are means over sites that "
            "include them. Marking them as bad would leave them out."
        )
    if data.excluded:
        reasons = "; ".join(f"{name} ({reason})" for name, reason in data.excluded.items())
        notes.append(f"These channels were not modelled: {reasons}.")
    n_stimuli = dict.fromkeys(PARTS, folds.n_images) | {"valid": 0}
    if folds.valid:
        sizes = np.diff([0, folds.valid.start, folds.valid.stop, folds.n_images]).tolist()
        n_stimuli = dict(zip(PARTS, sizes, strict=True))
    settings = {
        "models": data.describe(),
        "n_features": {
            item.name: item.matrix.shape[1] for item in layers if item.matrix is not None
        },
        "n_trials": len(values),
        "n_stimuli": n_stimuli,
        "cv": None if folds.valid else len(folds.tests),
        "bands": {name: list(edges) for name, edges in targets.bands.items()},
        "correction": options.correction,
        "level": options.level,
        "n_permutations": options.n_permutations,
        "n_bootstrap": options.n_bootstrap,
        "reject_outliers": options.reject_outliers,
        "null": "sign flips",
        "notes": notes,
        "image_digest": data.image_digest(),
        "random_state": seed,
        "skecog_version": __version__,
    }
    result = EncodingResult(dataset, settings, data)
    result._design = design  # which would take every layer's features to find again
    return result


def _corrected_p_values(found: Arrays, neural: np.ndarray, correction: str) -> np.ndarray:
    p_values = np.ones(found["statistic"].shape)
    if correction == "fdr":
        p_values[:, neural] = fdr_p_values(found["uncorrected_p_value"][:, neural])
    else:
        statistic = found["cluster_mass" if correction == "cluster" else "statistic"]
        p_values[:, neural] = max_p_values(statistic[:, neural], found["null_max"])
    return p_values
