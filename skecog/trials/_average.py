"""Average the repeats of each stimulus."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._parallel import thread_map
from ._read import Trials, find_absent, read_trials

_BLOCK_VALUES = 2**20


def average_repeats(X: Any, stimulus: ArrayLike | None = None) -> Any:
    """Average the trials of each stimulus, skipping absent channels.

    Parameters
    ----------
    X : array, DataArray or mne.Epochs of shape (trial, ...)
        Single trials.
    stimulus : array of shape (trial,), optional
        Each trial's stimulus id. By default, the ``stimulus`` coordinate.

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
    ids = trials.get("stimulus") if stimulus is None else np.asarray(stimulus)
    if ids is None or ids.shape != (len(trials),):
        raise ValueError(
            f"average_repeats needs one stimulus id for each of the {len(trials)} trials. Pass "
            "stimulus=..., or label the data with as_trials(..., stimulus=...)."
        )
    codes = pd.factorize(ids, sort=True)[0]
    if codes.min() < 0:
        raise ValueError(f"stimulus is missing in trial {codes.argmin()}. Select trials with one.")
    if "subject" in trials.coords:
        codes = codes + len(codes) * pd.factorize(trials.coords["subject"][1])[0]
    order = np.argsort(codes, kind="stable")
    bounds = np.append(np.flatnonzero(np.diff(codes[order], prepend=-1)), len(order))
    first = order[bounds[:-1]]

    means = np.empty((len(first), *trials.layout.shape), trials.dtype)
    step = max(_BLOCK_VALUES * len(first) // trials.values.size, 1)

    def fill(start: int) -> None:
        edges = bounds[start : start + step + 1]
        means[start : start + step] = _means(trials, order[edges[0] : edges[-1]], edges - edges[0])

    list(thread_map(fill, range(0, len(first), step)))

    counts = np.diff(bounds)
    coords = {
        name: (dims, values[first])
        for name, (dims, values) in trials.coords.items()
        if name != "trial" and dims[0] == "trial"
        if _equal(values[order], np.repeat(values[first], counts, axis=0))
    }
    coords |= {"stimulus": (("trial",), ids[first]), "n_repeats": (("trial",), counts)}
    return trials.layout.wrap(means, coords)


def _means(trials: Trials, rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The mean of ``rows[bounds[i]:bounds[i + 1]]`` for each i."""
    block = trials.read(rows)
    absent = find_absent(block, trials.layout, rows)
    series = block.reshape(*absent.shape, -1)
    series[absent] = 0  # `block` is a copy, as `rows` is an array
    member = sparse.csr_array((np.ones(len(rows), block.dtype), np.arange(len(rows)), bounds))
    sums = (member @ series.reshape(len(rows), -1)).reshape(-1, *series.shape[1:])
    with np.errstate(invalid="ignore"):
        sums /= (member @ ~absent)[..., None]
    return sums.reshape(-1, *block.shape[1:])


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    missing = pd.isna(a)
    return np.array_equal(missing, pd.isna(b)) and np.array_equal(a[~missing], b[~missing])
