"""How much of the responses' variance each model explains alone, and how much they share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..encoding import BandedRidgeEncoder, RidgeEncoder
from ._data import read_study
from ._design import check_folds, fill_absent, make_folds, read_design


def partition_variance(
    features: Mapping[str, ArrayLike],
    responses: Any,
    *,
    cv: Any = 5,
    stimulus: ArrayLike | None = None,
    reject_outliers: bool = True,
    device: str | None = None,
    random_state: int = 0,
) -> xr.Dataset:
    """Split each response's cross-validated R^2 into the models' unique and shared parts.

    A model's unique part is what the joint model of all loses without it. The folds, and the
    treatment of repeats, runs, drift and bad channels, are those of `run_encoding_study`.

    Parameters
    ----------
    features : mapping from name to array of shape (n, n_features)
        Two or three models' features, with one row for each trial or for each stimulus.
    responses : array or DataArray of shape (trial, ...)
        One subject's responses. Single trials are averaged by stimulus.
    cv : int, splitter or list of (train, test), default=5
        The number of folds, or folds of the rows of `responses` that test every image once.
    stimulus : array of shape (trial,), optional
        Stimulus ids, in place of the coordinate.
    reject_outliers : bool, default=True
        As in `run_encoding_study`.
    device : str, optional
        A torch device for ridge. By default NumPy on the CPU.
    random_state : int, default=0
        Seed of the folds, and of the search for the joint models' penalties.

    Returns
    -------
    xarray.Dataset
        With the responses' axes after ``trial``. ``total`` is the R^2 of all models together,
        ``alone`` (model, ...) that of each, ``unique`` (model, ...) what only that model explains,
        and ``shared`` what two or more do, so that ``unique.sum("model") + shared == total``.
        These are estimates, so a part that is truly 0 comes out slightly above or below it.
        ``attrs["notes"]`` says what the design confounds.

    Notes
    -----
    Joint models are fitted by `BandedRidgeEncoder`, with a penalty for each model [1]_. With one
    penalty, a wide model that explains nothing would spoil the others' fit, and the loss would be
    counted as shared variance.

    References
    ----------
    .. [1] Nunez-Elizalde, Huth and Gallant (2019). Voxelwise encoding models with non-spherical
       multivariate normal priors. NeuroImage 197, 482-492.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> common, own_a, own_b, noise = rng.normal(size=(4, 2000, 1))
    >>> models = {"a": np.hstack([common, own_a]), "b": np.hstack([common, own_b])}
    >>> parts = partition_variance(models, common + own_a + 3**0.5 * noise)
    >>> abs(parts.unique).values.round(1).ravel(), parts.shared.values.round(1)
    (array([0.2, 0. ]), array([0.2]))
    """
    if (
        not isinstance(features, Mapping)
        or len(features) not in (2, 3)
        or any(
            hasattr(source, "fit") or isinstance(source, Mapping) for source in features.values()
        )
    ):
        raise ValueError(
            "features must map two or three names to matrices. For a transformer, pass "
            "transformer.fit_transform(images)."
        )
    check_folds(cv, None)
    data = read_study(None, responses, features, stimulus)
    layers, trials = data.layers(), data.trials
    design = read_design(data, layers)
    folds = make_folds(cv, None, data, design, 0.05, random_state)
    y = design.responses(trials.values.reshape(len(trials), -1), folds.order, reject_outliers)[0]
    neural = data.neural.values.ravel()
    y = y[:, neural]
    matrices = [design.features(layer, folds.order, random_state) for layer in layers]

    def r_squared(models: tuple[int, ...]) -> np.ndarray:
        X = np.hstack([matrices[model] for model in models])
        encoder = RidgeEncoder(device=device)
        if len(models) > 1:
            bands = [matrices[model].shape[1] for model in models]
            encoder = BandedRidgeEncoder(
                bands, device=device, random_state=random_state, verbose=False
            )
        errors, spread = np.zeros((2, y.shape[1]))
        for test in folds.tests:
            train = folds.training(test)
            known = fill_absent(y[train])
            encoder.fit(X[train], known, groups=train)
            errors += np.nansum((y[test] - encoder.predict(X[test])) ** 2, axis=0)
            spread += np.nansum((y[test] - known.mean(axis=0)) ** 2, axis=0)
        scores = np.full(len(neural), np.nan)
        scores[neural] = (spread - errors) / np.where(spread > 0, spread, 1)
        return scores.reshape(trials.shape[1:])

    everything = tuple(range(len(layers)))
    without = [tuple(other for other in everything if other != one) for one in everything]
    singles = [(one,) for one in everything]
    scores = {models: r_squared(models) for models in {everything, *without, *singles}}
    unique = scores[everything] - np.array([scores[models] for models in without])
    dims = trials.dims[1:]
    labels = {name: coord for name, coord in trials.coords.items() if "trial" not in coord.dims}
    return xr.Dataset(
        {
            "unique": (("model", *dims), unique),
            "shared": (dims, scores[everything] - unique.sum(axis=0)),
            "total": (dims, scores[everything]),
            "alone": (("model", *dims), np.array([scores[models] for models in singles])),
        },
        labels | {"model": list(data.models)},
        {"notes": " ".join(design.notes)},
    )
