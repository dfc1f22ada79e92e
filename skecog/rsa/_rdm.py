"""Representational dissimilarity matrices (RDMs), for every time and frequency at once."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from .._arrays import group_means, group_sums, unit_vectors
from .._memory import check_memory
from .._parameters import one_of
from .._stimulus_names import names_stimuli
from ..trials import Trials, find_absent, read_trials, stack_subjects, subject_rows

DESIGN = ("stimulus", "run", "onset", "subject")  # kept as attributes, for the permutation test

_BLOCK_VALUES = 2**19
_FEWEST_FOR_OFFSETS = 4  # stimuli; the mean of fewer would be too noisy to subtract


def rdm(
    X: ArrayLike | Mapping[str, ArrayLike],
    metric: str = "correlation",
    *,
    stimulus: str | ArrayLike | None = None,
    noise: str | ArrayLike | None = "shrinkage",
    correct_bias: bool = True,
) -> np.ndarray | xr.DataArray:
    """Measure how differently the channels respond to each pair of stimuli.

    There is one matrix for each time, frequency and subject. Repeats of a stimulus are averaged.
    Bad and trigger channels are left out.

    Parameters
    ----------
    X : array, DataArray or mne.Epochs of shape (trial, channel, ...)
        Responses, or a model's features of shape (stimulus, feature). For several subjects, a
        stack or a mapping from subject to trials.
    metric : {"correlation", "euclidean", "crossnobis"}, default="correlation"
        ``"correlation"`` is 1 - Pearson's r over the channels. ``"euclidean"`` is the *squared*
        distance, divided by the number of channels. ``"crossnobis"`` is the same in units of the
        noise, and cross-validated so that it is 0 on average where two stimuli do not differ. It
        needs at least two trials of each stimulus.
    stimulus : str or array of shape (trial,), optional
        Each trial's stimulus or condition, or the name of the coordinate that holds it. By default
        the ``stimulus`` coordinate. Without one, each row is a stimulus.
    noise : "shrinkage", None or array of shape (channel, channel), default="shrinkage"
        For crossnobis, the covariance of the noise. ``"shrinkage"`` estimates it for each matrix
        from the differences between repeats. ``None`` takes the channels as they are.
    correct_bias : bool, default=True
        Whether crossnobis allows for that estimate having come from the same trials. See Notes.

    Returns
    -------
    array or DataArray of shape ([subject,] ..., stimulus, other)
        Symmetric, with zeros on the diagonal, and the stimuli sorted by id. A stimulus that a
        subject did not see is NaN. A DataFrame whose index is text, or is named ``stimulus``,
        keeps its order and gives the matrix those ids.

    Notes
    -----
    Crossnobis multiplies the difference between two stimuli in one fold by their difference in
    another, and averages over all pairs of folds. Noise that is independent between the folds then
    adds nothing. The folds are the runs if each stimulus was shown in two or more, and otherwise
    each stimulus's first, second, ... trial. Stimuli may be missing from some folds.

    The noise's correlations are shrunk towards zero by Schäfer and Strimmer's rule. A covariance
    fits the trials that gave it better than new ones, which makes all distances too large, by a
    constant if all stimuli have equally many trials. That amount is estimated by leaving out each
    trial in turn, and subtracted. With ``correct_bias=False`` the distances are those of
    rsatoolbox with its ``prec_from_unbalanced``.

    Where a channel is absent from all trials of a stimulus, or for crossnobis from any trial, its
    mean over the stimuli stands in.

    Examples
    --------
    >>> rdm(np.array([[0.0, 0], [2, 2], [0, 4], [0, 0]]), "euclidean", stimulus=list("abca"))
    array([[0., 4., 8.],
           [4., 0., 4.],
           [8., 4., 0.]])
    """
    one_of("metric", metric, ("correlation", "euclidean", "crossnobis"))
    trials = read_trials(stack_subjects(X) if isinstance(X, Mapping) else X)
    ids = trials.stimulus_ids(stimulus)
    if ids is None and "electrode" in trials.coords:
        raise ValueError("X stacks subjects, so it needs a stimulus coordinate or stimulus=.")
    stimuli, names = pd.factorize(np.arange(len(trials)) if ids is None else ids, sort=True)
    subjects = subject_rows(trials.get("subject"), len(trials))

    shape = len(subjects), *trials.layout.shape[1:], len(names), len(names)
    remedy = "Average over windows or bands first, or pass some of the times."
    check_memory(math.prod(shape) * trials.dtype.itemsize, "The matrices", remedy)
    matrices = np.full(shape, np.nan, trials.dtype)
    neural = trials.neural_mask()
    runs = trials.coords["run"][1] if "run" in trials.coords else np.zeros(len(trials))
    by_subject = matrices.reshape(len(matrices), -1, *shape[-2:])
    for rows, out in zip(subjects.values(), by_subject, strict=True):
        values, rows, channels = _read_subject(trials, rows, neural, metric)
        seen, codes = np.unique(stimuli[rows], return_inverse=True)
        if metric == "crossnobis":
            folds, are_runs = _folds(codes, runs[rows], names[seen])
            covariance = _check_noise(noise, trials.layout.shape[0], channels)
        step = max(1, _BLOCK_VALUES // max(values[..., 0].size, len(seen) ** 2))
        for start in range(0, len(out), step):
            block = np.array(values[..., start : start + step].swapaxes(1, 2), float, order="C")
            if metric == "crossnobis":
                found = _crossnobis(block, codes, folds, are_runs, covariance, correct_bias)
            else:
                found = _between_means(_fill_absent(group_means(block, codes)), metric)
            out[start : start + step, seen[:, None], seen] = found
    if ids is None and isinstance(X, pd.DataFrame) and X.index.is_unique and names_stimuli(X.index):
        axes = [(dim, X.index.to_numpy()) for dim in ("stimulus", "other")]
        return xr.DataArray(matrices[0], axes, attrs={"metric": metric})
    if not trials.layout.labelled:
        return matrices[0]
    labelled = _label(matrices, trials, ids, names).assign_attrs(metric=metric)
    return labelled.assign_coords(subject=list(subjects)) if len(matrices) > 1 else labelled[0]


def _read_subject(
    trials: Trials, rows: np.ndarray, neural: np.ndarray, metric: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One subject's values (trial, channel, matrix), and the rows and channels that they hold."""
    values = trials.read(slice(None) if len(rows) == len(trials) else rows)
    usable = neural[rows] & ~find_absent(values, trials.layout, rows)
    kept, channels = np.flatnonzero(usable.any(1)), np.flatnonzero(usable.any(0))
    if len(channels) < (fewest := 3 if metric == "correlation" else 1):
        raise ValueError(
            f"metric={metric!r} needs at least {fewest} usable channels, but X has "
            f'{len(channels)}. Pass (trial, channel, ...) data, or metric="euclidean".'
        )
    values = values.reshape(*usable.shape, -1)
    if not usable.all():
        values = values[np.ix_(kept, channels)]
        values[~usable[np.ix_(kept, channels)]] = np.nan
    return values, rows[kept], channels


def _fill_absent(values: np.ndarray) -> np.ndarray:
    absent = np.isnan(values)
    return np.where(absent, np.nanmean(values, axis=0), values) if absent.any() else values


def _between_means(means: np.ndarray, metric: str) -> np.ndarray:
    """Distances (matrix, stimulus, other) between patterns (stimulus, matrix, channel)."""
    if metric == "correlation":
        patterns = unit_vectors(means, axis=2).swapaxes(0, 1)
        return (1 - patterns @ patterns.mT).clip(0, 2) * ~np.eye(len(means), dtype=bool)
    patterns = (means - means.mean(axis=0)).swapaxes(0, 1)  # centred, or an offset costs digits
    return _from_products(patterns @ patterns.mT).clip(min=0) / means.shape[2]


def _from_products(products: np.ndarray) -> np.ndarray:
    """Squared distances from inner products: ``|a - b|^2 = a.a + b.b - 2 a.b``."""
    own = products.diagonal(axis1=1, axis2=2)
    return own[:, :, None] + own[:, None, :] - (products + products.mT)


def _folds(stimuli: np.ndarray, runs: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each trial's fold, from 0, and whether the folds are runs."""
    counts = np.bincount(stimuli)
    if counts.min() < 2:
        raise ValueError(
            'metric="crossnobis" needs two or more trials of each stimulus, but '
            f"{(counts < 2).sum()} have one, such as {names.item(counts.argmin())!r}. Pass single "
            "trials with their stimulus ids, leave those stimuli out, or choose another metric."
        )
    table = pd.DataFrame({"stimulus": stimuli, "run": runs})
    if table.groupby("stimulus")["run"].nunique().min() >= 2:
        return pd.factorize(table["run"], use_na_sentinel=False)[0], True
    return table.groupby("stimulus").cumcount().to_numpy(), False


def _check_noise(
    noise: str | ArrayLike | None, n_channels: int, used: np.ndarray
) -> np.ndarray | None:
    """The covariance of the channels `used`, or None if it is to be estimated."""
    if noise is None:
        return np.eye(len(used))
    if isinstance(noise, str):
        one_of("noise", noise, ("shrinkage", None))
        return None
    if np.shape(noise) == (n_channels, n_channels):
        covariance = np.asarray(noise, float)[np.ix_(used, used)]
        if np.isfinite(covariance).all() and np.linalg.eigvalsh(covariance)[0] > 0:
            return covariance
    raise ValueError(
        f"noise must be a positive definite covariance of shape {(n_channels, n_channels)}, but "
        f'has shape {np.shape(noise)}. Regularise it, or pass noise="shrinkage".'
    )


def _crossnobis(
    trials: np.ndarray,
    stimuli: np.ndarray,
    folds: np.ndarray,
    are_runs: bool,
    covariance: np.ndarray | None,
    correct_bias: bool,
) -> np.ndarray:
    """Distances (matrix, stimulus, other) from single trials (trial, matrix, channel)."""
    counts, n_folds = np.bincount(stimuli), folds.max() + 1
    shown = np.zeros((len(counts), n_folds))
    shown[stimuli, folds] = 1
    cells = stimuli * n_folds + folds
    weights = 1 / np.bincount(cells)[cells, None, None]  # to average the repeats within a fold
    trials = _fill_absent(trials)
    trials = trials - trials[0]  # first, so that a flat channel becomes exactly 0
    trials -= trials.mean(axis=0)
    if covariance is None:
        residuals = (trials - group_means(trials, stimuli)[stimuli]).swapaxes(0, 1)
        whitener, bias = _shrinkage_whitener(residuals, counts[stimuli])
    else:
        whitener, bias = np.linalg.inv(np.linalg.cholesky(covariance)).T, np.zeros(1)
    in_every_fold = shown.sum(axis=1) == n_folds
    if are_runs and _FEWEST_FOR_OFFSETS <= in_every_fold.sum() < len(shown):
        # What is common to a run cancels by itself only between stimuli that every run shows.
        # Those same stimuli give each run's offset, free of any difference between stimuli.
        rows = in_every_fold[stimuli]
        trials -= group_sums((trials * weights)[rows], folds[rows])[folds] / in_every_fold.sum()

    # (matrix, stimulus, fold, channel), with zeros where a fold lacks a stimulus
    means = np.zeros((shown.size, *trials.shape[1:]))
    means[: cells.max() + 1] = group_sums(trials * weights, cells)
    patterns = (means.swapaxes(0, 1) @ whitener).reshape(-1, *shown.shape, trials.shape[2])
    # The products between different folds are those of the sums, less those within a fold.
    sums, side_by_side = patterns.sum(axis=2), patterns.reshape(len(patterns), len(counts), -1)
    products = sums @ sums.mT - side_by_side @ side_by_side.mT
    products /= np.outer(shown.sum(axis=1), shown.sum(axis=1)) - shown @ shown.T
    if correct_bias:
        products -= bias[:, None, None] * np.diag(1 / counts)
    return _from_products(products) / trials.shape[2]


def _shrinkage_whitener(
    residuals: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whitening matrices for residuals (matrix, trial, channel), and the bias of each.

    `repeats` counts the trials of each trial's stimulus. The bias is how much larger the whitened
    squared length of new noise is than that of the noise from which the matrix was estimated.
    """
    n_trials, n_channels = residuals.shape[1:]
    freedom = round((1 - 1 / repeats).sum())  # the number of trials less that of stimuli
    spread = np.sqrt(np.einsum("mtc,mtc->mc", residuals, residuals) / freedom)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    standard = residuals * scale[:, None]
    correlation = standard.mT @ standard / freedom * ~np.eye(n_channels, dtype=bool)

    # The shrinkage is the correlations' sampling variance over their square, each summed.
    squares = standard**2
    fourth_moments = (squares.sum(axis=2) ** 2 - np.einsum("mtc,mtc->mt", squares, squares)).sum(1)
    squared = (correlation**2).sum(axis=(1, 2))
    variance = n_trials / freedom**2 * (fourth_moments / freedom - squared)
    shrinkage = np.divide(variance, squared, out=np.ones_like(squared), where=squared > 0)
    shrinkage = shrinkage.clip(1e-3, 1)
    shrunk = (1 - shrinkage)[:, None, None] * correlation + np.eye(n_channels)
    whitener = np.linalg.inv(np.linalg.cholesky(shrunk)).mT

    # By the Sherman-Morrison formula, a squared length h becomes h / (1 - c h) once its own trial,
    # which has the weight c, is taken out of the covariance. The second term is the same effect
    # for the variances, towards which the covariance is shrunk.
    whitened = standard @ whitener
    lengths = np.einsum("mtc,mtc->mt", whitened, whitened) * repeats / (repeats - 1)
    leverage = ((1 - shrinkage)[:, None] / freedom * lengths).clip(max=0.99)
    excess = leverage / (1 - leverage) + 2 * shrinkage[:, None] / max(freedom - 2, 1)
    return scale[:, :, None] * whitener, (lengths * excess).mean(axis=1)


def _label(
    matrices: np.ndarray, trials: Trials, ids: np.ndarray | None, names: np.ndarray
) -> xr.DataArray:
    layout = trials.layout
    coords = {
        name: coord
        for name, coord in layout.coords.items()
        if layout.dims[0] not in coord[0] and name not in DESIGN
    }
    dims = "subject", *layout.dims[1:], "stimulus", "other"
    if ids is None:
        return xr.DataArray(matrices, coords, dims)
    coords |= {"stimulus": (("stimulus",), names), "other": (("other",), names)}
    by_trial = {
        name: values for name, (along, values) in trials.coords.items() if along == ("trial",)
    }
    # A label that all trials of each stimulus share, such as its category, stays with it.
    for name, values in by_trial.items():
        groups = pd.Series(values).groupby(ids)
        if name not in (*DESIGN, "trial") and groups.nunique(dropna=False).max() == 1:
            coords[name] = ("stimulus",), groups.first().to_numpy()
    design = {name: by_trial[name] for name in DESIGN if name in by_trial} | {"stimulus": ids}
    attrs = {  # netCDF stores text attributes only as lists
        f"trial_{name}": values.copy() if values.dtype.kind in "iuf" else values.tolist()
        for name, values in design.items()
    }
    return xr.DataArray(matrices, coords, dims, attrs=attrs)
