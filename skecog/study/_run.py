"""The encoding study in one call."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from .. import __version__
from .._device import to_device
from .._parameters import count
from ..stats import Permutations, bootstrap_weights, fdr_p_values, max_p_values, noise_ceiling
from ._assemble import assemble
from ._data import read_study
from ._engine import Engine, decompose, run_blocks
from ._plan import PARTS, plan_targets, split_stimuli
from ._result import EncodingResult
from ._wording import outside_bands


def run_encoding_study(
    images: Any,
    responses: Any,
    *,
    features: Any = None,
    stimulus: ArrayLike | None = None,
    split: Sequence[Any] = (0.6, 0.2, 0.2),
    bands: Mapping[str, tuple[float, float]] | None = None,
    correction: str = "max",
    level: float = 0.05,
    n_permutations: int = 1000,
    n_bootstrap: int = 200,
    device: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
    random_state: int | None = None,
) -> EncodingResult:
    """Predict every response from every layer, and test each prediction on unseen images.

    One ridge model is fitted for each layer and target on the training images, with its own
    penalty. Each site's best layer and window are chosen on the validation images. Pearson's r
    and its permutation p-value come from the test images alone.

    Parameters
    ----------
    images : array, sequence, folder or None
        One image for each row of `responses`; or a set that their integer ``stimulus`` indexes;
        or one for each stimulus in the sorted order of the ids. Files are matched to the ids by
        name. ``None`` with given matrices.
    responses : array or DataArray of shape (trial, ...)
        One subject's responses, usually ``(trial, channel, freq, window)``. Single trials are
        averaged by stimulus, and give noise ceilings. Where a channel is absent in all repeats,
        training uses its mean and r leaves that stimulus out.
    features : CNNFeatures or mapping, optional
        The network (by default all 16 layers of VGG-16), or a matrix for each layer name, with
        rows like `images`.
    stimulus : array of shape (trial,), optional
        Stimulus ids, in place of the coordinate. Without either, equal images (or equal rows of
        features) are repeats.
    split : three floats or three arrays, default=(0.6, 0.2, 0.2)
        The shares of stimuli for training, validation and testing, or those rows of `responses`.
    bands : mapping from name to (low, high), optional
        In hertz, ends included. By default theta (4-7) and gamma (17-26), or the bands of
        `BandAverage`. If no band applies, each frequency has its own choice.
    correction : {"max", "fdr"}, default="max"
        Hold the family-wise error over all models, or the false discovery rate.
    level : float, default=0.05
        The corrected p-value up to which a model is significant.
    n_permutations : int, default=1000
        Permutations of the test images. No p-value is below ``1 / (n_permutations + 1)``.
    n_bootstrap : int, default=200
        Resamples of the validation images, for the stability of the best layer and window.
    device : str, optional
        A torch device for ridge and the permutations. By default NumPy on the CPU.
    n_jobs : int, optional
        Blocks of sites to run at once; by default one per core. Under
        ``joblib.parallel_config(backend="dask")`` they run on the cluster.
    verbose : bool, default=True
        Show a progress bar once the models have taken three seconds.
    random_state : int, optional
        Seed of the split, permutations and bootstrap. If none is given, one is drawn and
        recorded in the result's settings.

    Returns
    -------
    EncodingResult
        Scores, p-values and assignments, with methods to save, plot and report them.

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
    """
    _check_settings(correction, level, n_permutations, n_bootstrap, random_state)
    to_device(np.zeros(1), device)  # a missing GPU is reported before the network runs
    seed = int(np.random.default_rng().integers(2**32) if random_state is None else random_state)
    data = read_study(images, responses, features, stimulus)
    targets = plan_targets(data.responses, bands)
    parts = split_stimuli(split, data, seed)
    matrices = data.features()
    values, rng = targets.arrange(data.responses), np.random.default_rng(seed)

    total = len(matrices) * values[0].size
    with tqdm(total=total, unit="model", unit_scale=True, delay=3, disable=not verbose) as bar:
        n_train, n_valid, n_test = map(len, parts)
        has_choice = len(matrices) * targets.shape[2] > 1
        engine = Engine(
            layers=decompose(matrices, parts, data.pictures, values[0].size, device),
            sizes=(n_train, n_valid, n_test),
            inside=targets.inside,
            permutations=Permutations(n_test, n_permutations, rng),
            weights=bootstrap_weights(n_valid, n_bootstrap if has_choice else 0, rng),
            device=device,
        )
        found = run_blocks(engine, values, np.concatenate(parts), n_jobs, bar)
    if correction == "max":
        found["p_value"] = max_p_values(found["statistic"], found["null_max"])
    else:
        found["p_value"] = fdr_p_values(found["uncorrected_p_value"])
    found["significant"] = found["p_value"] <= level

    ceiling = None if data.trials is None else noise_ceiling(data.trials)
    settings = {
        "features": data.describe(),
        "n_features": {name: matrix.shape[1] for name, matrix in matrices.items()},
        "n_trials": len(data.rows),
        "n_stimuli": dict(zip(PARTS, engine.sizes, strict=True)),
        "bands": {name: list(edges) for name, edges in targets.bands.items()},
        "correction": correction,
        "level": float(level),
        "n_permutations": int(n_permutations),
        "n_bootstrap": int(n_bootstrap),
        "random_state": seed,
        "skecog_version": __version__,
    }
    dataset = assemble(found, data.responses, targets, list(matrices), parts, ceiling)
    result = EncodingResult(dataset, settings, data)
    if not dataset["best_significant"].values.any() and (outside := outside_bands(result)):
        warnings.warn(outside, stacklevel=2)
    return result


def _check_settings(
    correction: str, level: float, n_permutations: int, n_bootstrap: int, random_state: int | None
) -> None:
    if correction not in ("max", "fdr"):
        raise ValueError(f"correction={correction!r} must be 'max' or 'fdr'.")
    if not 0 < level < 1:
        raise ValueError(f"level={level!r} must lie between 0 and 1, such as 0.05.")
    count("n_permutations", n_permutations)
    count("n_bootstrap", n_bootstrap)
    if not isinstance(random_state, Integral | None):
        raise ValueError(f"random_state={random_state!r} must be an integer, which can be saved.")
    if 1 / (n_permutations + 1) > level:
        warnings.warn(
            f"With n_permutations={n_permutations}, no p-value can reach level={level}.",
            stacklevel=3,
        )
