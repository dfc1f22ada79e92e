"""Average the repeats of each stimulus."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import group_means
from ._read import TrialsLike, find_absent, read_trials

_BLOCK_VALUES = 2**20


def average_repeats(X: TrialsLike, stimulus: str | ArrayLike | None = None) -> Any:
    """Average the trials of each stimulus, skipping absent channels.

    Parameters
    ----------
    X : array, DataArray or mne.Epochs of shape (trial, ...)
        Single trials.
    stimulus : str or array of shape (trial,), optional
        Each trial's stimulus id, or the name of the coordinate that holds it. By default, the
        ``stimulus`` coordinate.

    Returns
    -------
    array or DataArray of shape (stimulus, ...)
        One row per stimulus, sorted by id; with several subjects, that for each in turn. A channel
        that is absent in every repeat stays absent. Labelled data gain ``n_repeats``, and keep
        the labels that all repeats of a stimulus share.

    Examples
    --------
    >>> average_repeats(np.array([[1.0], [5.0], [3.0]]), stimulus=["b", "a", "b"])
    array([[5.],
           [2.]])
    """
    trials = read_trials(X)
    if (ids := trials.stimulus_ids(stimulus)) is None:
        raise ValueError(
            f"average_repeats needs one stimulus id for each of the {len(trials)} trials. Pass "
            "stimulus=..., or label the data with as_trials(..., stimulus=...)."
        )
    codes = pd.factorize(ids, sort=True)[0]
    if "subject" in trials.coords:
        codes = codes + len(codes) * pd.factorize(trials.coords["subject"][1])[0]
    _, first, groups = np.unique(codes, return_index=True, return_inverse=True)

    means = np.empty((len(first), *trials.layout.shape), trials.dtype)
    step = max(_BLOCK_VALUES * len(first) // trials.values.size, 1)
    for start in range(0, len(first), step):  # in blocks, as the trials may be a memory map
        rows = np.flatnonzero((start <= groups) & (groups < start + step))
        values = trials.read(rows)
        find_absent(values, trials.layout, rows)
        means[start : start + step] = group_means(values, groups[rows] - start)

    coords = {
        name: (dims, values[first])
        for name, (dims, values) in trials.coords.items()
        if name != "trial" and dims[0] == "trial" and _equal(values, values[first[groups]])
    }
    coords |= {"stimulus": (("trial",), ids[first]), "n_repeats": (("trial",), np.bincount(groups))}
    return trials.layout.wrap(means, coords)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    missing = pd.isna(a)
    return np.array_equal(missing, pd.isna(b)) and np.array_equal(a[~missing], b[~missing])
