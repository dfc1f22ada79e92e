"""Compare dissimilarity matrices with those of models."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from natsort import natsorted
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform
from scipy.stats import norm, rankdata

from .._arrays import unit_vectors
from .._memory import check_memory
from .._parameters import one_of, whole_number
from .._warnings import warn
from ..model_selection import Exchangeability
from ..stats import find_clusters, max_p_values
from ._rdm import DESIGN

_AXES = "stimulus", "other"
_BLOCK_VALUES = 2**21
_CLUSTER_THRESHOLD = norm.isf(0.05)  # in standard deviations of the null


def compare(
    rdms: ArrayLike | Mapping[str, ArrayLike],
    models: Mapping[str, ArrayLike],
    method: str = "spearman",
    *,
    n_permutations: int = 1000,
    correction: str = "max",
    random_state: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Correlate dissimilarity matrices with each model's, and test that by permuting the stimuli.

    Parameters
    ----------
    rdms : array or DataArray of shape (..., stimulus, other)
        What `rdm` returns. Subjects are an axis named ``subject``, or a mapping from subject to
        matrices. They are compared on the stimuli that all of them saw.
    models : mapping from name to array of shape (stimulus, other)
        Each model's dissimilarities, square or condensed as by SciPy's ``pdist``. A DataArray or
        DataFrame is matched by its stimulus ids, and may hold further stimuli. A plain array
        follows the order of `rdms`.
    method : {"spearman", "pearson", "cosine", "rho_a"}, default="spearman"
        The measure of agreement over the pairs of stimuli. ``"rho_a"`` is Spearman's correlation
        without its correction for ties, so that a model of categories gains nothing by predicting
        ties. ``"cosine"`` suits crossnobis, whose zero has a meaning.
    n_permutations : int, default=1000
        The number of permutations. With 0 nothing is tested.
    correction : {"max", "cluster"}, default="max"
        How the chance of any false positive is held, over all times, frequencies, models and
        subjects. ``"cluster"`` sums over neighbouring times and frequencies. It finds weaker,
        longer effects, but does not say when they begin.
    random_state : int, Generator or None, default=0
        Seeds the permutations.

    Returns
    -------
    xarray.Dataset
        ``r``, the corrected one-sided ``p_value`` and ``p_uncorrected``, over (..., model). With
        subjects, also ``mean_r`` with its ``mean_p_value`` and ``mean_p_uncorrected``, and the
        noise ceiling's bounds ``ceiling_low`` and ``ceiling_high``.

    Notes
    -----
    The pairs of a matrix are not independent, so the test moves whole stimuli: the rows and
    columns of a model together. If `rdm` was given trials with runs, onsets or unequal repeats,
    stimuli trade places only as `~skecog.model_selection.Exchangeability` allows, and the
    attribute ``notes`` says what the design confounds. Each r is standardised by its own null
    before the correction, so that no model or time takes the others' power. The result holds for
    these subjects and for stimuli like these.

    The noise ceiling is the mean r that the true model could reach, given how subjects differ. Its
    lower bound compares each subject with the mean of the others, and its upper bound with the mean
    of all.

    Examples
    --------
    >>> from skecog.rsa import rdm
    >>> rng = np.random.default_rng(0)
    >>> features, unrelated = rng.normal(size=(2, 20, 5))
    >>> responses = features + 0.5 * rng.normal(size=(20, 5))
    >>> result = compare(rdm(responses), {"true": rdm(features), "unrelated": rdm(unrelated)})
    >>> (result.p_value < 0.05).values
    array([ True, False])
    """
    one_of("method", method, ("spearman", "pearson", "cosine", "rho_a"))
    one_of("correction", correction, ("max", "cluster"))
    whole_number("n_permutations", n_permutations, least=0)
    if not isinstance(models, Mapping) or not models:
        raise ValueError('models must map at least one name to a matrix: {"vgg": rdm(features)}.')
    data = _read_rdms(rdms)
    given = {name: _read_rdms(model) for name, model in models.items()}
    subjects = map(_read_rdms, rdms.values()) if isinstance(rdms, Mapping) else [data]
    _check_orders([*subjects, *given.values()])
    matrices = np.stack([_read_model(name, model, data) for name, model in given.items()])
    shared = _shared_stimuli(data)
    data, matrices = data.isel(dict.fromkeys(_AXES, shared)), matrices[:, shared[:, None], shared]
    _check_dissimilarities("rdms", data.values)
    rows, columns = np.triu_indices(len(shared), 1)
    predicted = _standardise(matrices[:, rows, columns], method)
    measured = _standardise(data.values[..., rows, columns], method)

    dims = (*data.dims[:-2], "model")
    coords = {name: c for name, c in data.coords.items() if not set(c.dims) & set(_AXES)}
    result = xr.Dataset({"r": (dims, measured @ predicted.T)}, coords | {"model": list(models)})
    result.attrs = {"method": method, "n_stimuli": len(shared)}
    has_subjects = "subject" in dims
    if has_subjects:
        result["mean_r"] = result["r"].mean("subject")
    if has_subjects and len(measured) > 1:
        low, high = _noise_ceiling(measured, method)
        result["ceiling_low"], result["ceiling_high"] = (dims[1:-1], low), (dims[1:-1], high)
    if not n_permutations:
        return result

    orders, notes = _draw_orders(data, matrices, n_permutations, random_state)
    result.attrs |= {"n_permutations": n_permutations, "correction": correction, "notes": notes}
    # A subject's r is linear in its vector, so the mean of the vectors gives the mean r.
    families = {"": measured if has_subjects else measured[None]}
    families |= {"mean_": measured.mean(axis=0, keepdims=True)} if has_subjects else {}
    for prefix, vectors in families.items():
        r = result[f"{prefix}r"]
        p_values = _test(vectors, predicted, orders, correction)
        for name, values in zip(["p_value", "p_uncorrected"], p_values, strict=True):
            result[prefix + name] = r.dims, values.reshape(r.shape)
    return result


def _read_rdms(rdms: ArrayLike | Mapping[str, ArrayLike]) -> xr.DataArray:
    """Matrices with the axes ([subject,] ..., stimulus, other)."""
    if isinstance(rdms, Mapping):
        parts = {name: _read_rdms(matrices) for name, matrices in rdms.items()}
        if len({part.shape[:-2] for part in parts.values()}) != 1:
            raise ValueError(
                "rdms must map subjects to matrices of the same times and frequencies."
            )
        stack = xr.concat(
            parts.values(),
            "subject",
            coords="minimal",
            compat="override",
            join="outer",
            combine_attrs="drop",
        )
        return stack.assign_coords(subject=list(parts)).assign_attrs(_join_designs(parts))
    if isinstance(rdms, pd.DataFrame):
        rdms = xr.DataArray(rdms.to_numpy(), [("stimulus", rdms.index), ("other", rdms.columns)])
    if not isinstance(rdms, xr.DataArray):
        values = np.asarray(rdms, float)
        rdms = xr.DataArray(squareform(values) if values.ndim == 1 else values)
    if not set(_AXES) <= set(rdms.dims):
        rdms = rdms.rename(dict(zip(rdms.dims[-2:], _AXES, strict=False)))
    rdms = rdms.transpose("subject", ..., *_AXES, missing_dims="ignore")
    if rdms.ndim < 2 or rdms.shape[-1] != rdms.shape[-2]:
        raise ValueError(
            f"A dissimilarity matrix is square, but this has shape {rdms.shape}. Make one from "
            "responses or features with rsa.rdm, and select stimuli on both of its axes."
        )
    if set(_AXES) <= set(rdms.indexes):
        rdms = rdms.sel(other=rdms["stimulus"].values)
    return rdms


def _join_designs(parts: Mapping[str, xr.DataArray]) -> dict[str, np.ndarray]:
    """The design of the trials of all subjects, as far as each one's matrices carry it."""
    keys, tables = [f"trial_{name}" for name in DESIGN], []
    for subject, part in enumerate(parts.values()):
        design = {key: part.attrs[key] for key in keys if key in part.attrs}
        tables.append(pd.DataFrame(design).assign(trial_subject=subject))
    table = pd.concat(tables, join="inner")
    return {str(key): column.to_numpy() for key, column in table.items()}


def _check_orders(matrices: list[xr.DataArray]) -> None:
    """Refuse a matrix without ids if the others give it more than one order to follow."""
    labelled = [matrix for matrix in matrices if "stimulus" in matrix.indexes]
    if len(labelled) == len(matrices):
        return
    for first, other in itertools.combinations([m.indexes["stimulus"] for m in labelled], 2):
        if not first[first.isin(other)].equals(other[other.isin(first)]):
            raise ValueError(
                "Some matrices have no stimulus ids, and the others have them in different "
                f"orders, {first.tolist()[:4]}... and {other.tolist()[:4]}.... Label them all, "
                "as with pandas.DataFrame(matrix, ids, ids)."
            )


def _read_model(name: str, matrix: xr.DataArray, data: xr.DataArray) -> np.ndarray:
    """A model's matrix, with its stimuli in the order of `data`."""
    ids = data.indexes.get("stimulus")
    if ids is not None and "stimulus" in matrix.indexes:
        places = matrix.indexes["stimulus"].get_indexer(ids)
        if places.min() < 0:
            raise ValueError(f"models[{name!r}] lacks the stimuli {ids[places < 0].tolist()[:5]}.")
        matrix = matrix.isel(dict.fromkeys(_AXES, places))
    elif ids is not None and _order_is_ambiguous(ids, data.attrs.get("trial_stimulus", ids)):
        raise ValueError(
            f"models[{name!r}] has no stimulus ids, and rdms has them in the order "
            f"{ids.tolist()[:4]}..., which need not be the order of its rows. Label it, as with "
            "rsa.rdm(as_trials(features, stimulus=ids))."
        )
    elif ids is None and _was_reordered(matrix.attrs.get("trial_stimulus", [])):
        raise ValueError(
            f"rdms has no stimulus ids, and models[{name!r}] was sorted by its own, so their "
            "orders may differ. Label rdms, as with pandas.DataFrame(matrix, ids, ids)."
        )
    if matrix.shape != data.shape[-2:]:
        raise ValueError(
            f"models[{name!r}] has shape {matrix.shape}, but each of rdms has {data.shape[-2:]}. "
            "Pass dissimilarities, such as rsa.rdm gives."
        )
    values = matrix.values.astype(float)
    _check_dissimilarities(f"models[{name!r}]", values)
    return values


def _check_dissimilarities(name: str, matrices: np.ndarray) -> None:
    values = matrices.astype(np.result_type(matrices, np.float32), copy=False)
    if not np.isfinite(values).all():
        problem = "holds NaN or infinity"
    elif np.abs(values - values.mT).max() > 1e-4 * np.abs(values).max():
        problem = "is not symmetric"
    elif values.diagonal(0, -2, -1).min() >= values.max() * (1 - 1e-6) > max(values.min(), 0):
        problem = "is largest on its diagonal, as similarities are"
    else:
        return
    raise ValueError(f"{name} {problem}. Pass dissimilarities, such as rsa.rdm gives.")


def _order_is_ambiguous(ids: pd.Index, by_trial: ArrayLike) -> bool:
    """Whether ``img10`` precedes ``img2``, or `rdm` reordered the rows that it was given."""
    return _was_reordered(by_trial) or ids.tolist() != natsorted(ids.tolist())


def _was_reordered(by_trial: ArrayLike) -> bool:
    """Whether there was one row for each stimulus, in another order than that of the ids."""
    rows = pd.Index(by_trial)
    return rows.is_unique and not rows.is_monotonic_increasing


def _shared_stimuli(data: xr.DataArray) -> np.ndarray:
    """The positions of the stimuli that every matrix has."""
    values = data.values.reshape(-1, *data.shape[-2:])
    absent = np.isnan(values).all(axis=2).any(axis=0)
    shared = np.flatnonzero(~absent)
    if len(shared) < 3 or not np.isfinite(values).all(axis=0)[shared[:, None], shared].all():
        raise ValueError(
            f"rdms must be finite for three or more stimuli that all subjects saw, but they share "
            f"{len(shared)}, or hold other NaN. Compare each subject on its own."
        )
    if absent.any():
        warn(f"{absent.sum()} of {len(absent)} stimuli are left out, as some subjects lack them.")
    return shared


def _standardise(pairs: np.ndarray, method: str) -> np.ndarray:
    """Vectors (..., pair) whose dot products are the measure `method`."""
    pairs, n_pairs = pairs.astype(float), pairs.shape[-1]
    if method == "cosine":
        length = np.linalg.norm(pairs, axis=-1, keepdims=True)
        return pairs / np.where(length > 0, length, 1)
    if method == "rho_a":
        return (rankdata(pairs, axis=-1) - (n_pairs + 1) / 2) / np.sqrt((n_pairs**3 - n_pairs) / 12)
    return unit_vectors(rankdata(pairs, axis=-1) if method == "spearman" else pairs, axis=-1)


def _noise_ceiling(subjects: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray]:
    """The bounds (...) from standardised vectors (subject, ..., pair)."""
    # Ranks are pooled as whole numbers, so that rounding does not break ties between their sums.
    pooled = rankdata(subjects, axis=-1) if method in ("spearman", "rho_a") else subjects
    total = pooled.sum(axis=0)
    low = np.vecdot(subjects, _standardise(total - pooled, method))
    return low.mean(axis=0), np.vecdot(subjects, _standardise(total, method)).mean(axis=0)


def _draw_orders(
    data: xr.DataArray,
    models: np.ndarray,
    n_permutations: int,
    random_state: int | np.random.Generator | None,
) -> tuple[np.ndarray, str]:
    """Orders of the stimuli (1 + permutation, stimulus), the true one first, and what they miss."""
    n_stimuli = data.shape[-1]
    design = {name: data.attrs.get(f"trial_{name}") for name in DESIGN}
    ids = design.pop("stimulus")
    index = np.zeros(0, int) if ids is None else data.get_index("stimulus").get_indexer(ids)
    if len(np.unique(index[index >= 0])) == n_stimuli:
        coords = {name: ("trial", values) for name, values in design.items() if values is not None}
        trials = xr.DataArray(index, coords, "trial")[index >= 0]
    else:
        trials = xr.DataArray(np.arange(n_stimuli), dims="trial")
    # A model's rows serve as its features: stimuli that it finds alike have like rows.
    index = trials.values
    exchange = Exchangeability.from_trials(
        trials, dict(enumerate(models)), index=index, groups=index
    )
    unit_of, stimulus_of = np.empty((2, n_stimuli), int)
    unit_of[index], stimulus_of[exchange.units] = exchange.units, index
    rng = np.random.default_rng(random_state)
    orders = [stimulus_of[exchange.draw_units(rng)[unit_of]] for _ in range(n_permutations)]
    notes = list(exchange.notes)
    if (n_strata := exchange.strata.max() + 1) > 1 and not notes:
        notes.append(
            f"The stimuli fall into {n_strata} sets by their runs and numbers of repeats. They "
            "were permuted within those, so differences between the sets are not tested."
        )
    return np.array([np.arange(n_stimuli), *orders]), " ".join(notes)


def _test(
    measured: np.ndarray, predicted: np.ndarray, orders: np.ndarray, correction: str
) -> tuple[np.ndarray, np.ndarray]:
    """Corrected and uncorrected p-values (subject, ..., model), for (subject, ..., pair)."""
    observed, uncorrected, maxima = [], [], np.full(len(orders), -np.inf)
    for vectors in measured:
        z = _permuted_r(vectors, predicted, orders)  # (order, model, ...)
        z -= z.mean(axis=0)
        spread = z.std(axis=0)
        z /= np.where(spread > 1e-10, spread, np.inf)  # 0 where no permutation changes r
        uncorrected.append((z >= z[0] - 1e-8).mean(axis=0))
        statistic, largest = z[0], z.reshape(len(z), -1).max(axis=1)
        if correction == "cluster":
            clusters = find_clusters(z.reshape(-1, *z.shape[2:]), _CLUSTER_THRESHOLD)
            statistic = clusters.paint(clusters.masses)[: len(predicted)]
            largest = clusters.largest().reshape(len(z), -1).max(axis=1)
        observed.append(statistic.copy())
        maxima = np.maximum(maxima, largest)
    corrected = max_p_values(observed, maxima[1:])
    return np.moveaxis(corrected, 1, -1), np.moveaxis(np.array(uncorrected), 1, -1)


def _permuted_r(measured: np.ndarray, predicted: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """r (order, model, ...) of vectors (..., pair), with the models' stimuli in each order."""
    shape = len(orders), len(predicted), *measured.shape[:-1]
    remedy = "Pass fewer permutations, or average over windows or bands first."
    check_memory(24 * math.prod(shape), "The permutations", remedy)
    rows, columns = np.triu_indices(orders.shape[1], 1)
    pair_of = squareform(np.arange(len(rows)))  # from two stimuli to their place among the pairs
    by_pair, flat = np.ascontiguousarray(predicted.T), measured.reshape(-1, len(rows))
    r, step = np.empty((len(flat), *shape[:2])), max(1, _BLOCK_VALUES // predicted.size)
    for start in range(0, len(orders), step):
        some = orders[start : start + step].T
        permuted = by_pair.take(pair_of[some[rows], some[columns]], axis=0)  # (pair, order, model)
        products = flat @ permuted.reshape(len(rows), -1)
        r[:, start : start + step] = products.reshape(len(flat), -1, len(predicted))
    return np.moveaxis(r, 0, -1).reshape(shape)
