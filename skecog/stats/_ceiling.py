"""The highest correlation that the noise in the responses allows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._parallel import thread_map
from ..trials import Trials, find_absent, read_trials
from ._stimuli import stimulus_ids

_BLOCK_VALUES = 2**20


def noise_ceiling(responses: Any, stimulus: ArrayLike | None = None) -> Any:
    """The r that a perfect model would reach with the repeat-averaged responses.

    ``ceiling = sqrt(1 - s2 * mean(1 / n) / v)``, where ``s2`` is the pooled variance between
    repeats, ``n`` each stimulus's number of repeats and ``v`` the variance of the stimulus means.
    Counts may differ, and absent channels are skipped.

    Parameters
    ----------
    responses : array, DataArray or mne.Epochs of shape (trial, channel, ...)
        One subject's single trials.
    stimulus : array of shape (trial,), optional
        Each trial's stimulus id. By default, the ``stimulus`` coordinate.

    Returns
    -------
    array or DataArray of shape (channel, ...)
        In 0..1; 0 where the means vary no more than noise would, and NaN for a channel that
        is never present in two repeats.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> stimulus = np.repeat(np.arange(2000), 3)
    >>> responses = rng.normal(size=(2000, 1))[stimulus] + rng.normal(size=(6000, 1))
    >>> noise_ceiling(responses, stimulus).round(1)  # sqrt(1 / (1 + 1 / 3))
    array([0.9])
    """
    trials = read_trials(responses, name="responses")
    codes = _stimulus_codes(trials, stimulus)
    order = np.argsort(codes, kind="stable")
    bounds = np.append(0, np.cumsum(np.bincount(codes)))
    step = max(_BLOCK_VALUES * (len(bounds) - 1) // trials.values.size, 1)

    # Squares are taken about a value of each target's own, so that an offset costs no digits.
    origin = np.nan_to_num(np.fmax.reduce(trials.read(slice(32))))

    def sums(start: int) -> tuple[np.ndarray, ...]:
        edges = bounds[start : start + step + 1]
        rows = order[edges[0] : edges[-1]]
        block = trials.read(rows)
        absent = find_absent(block, trials.layout, rows, name="responses")
        block -= origin  # a copy, as `rows` is an array
        return _sums(block.reshape(*absent.shape, -1), absent, edges - edges[0])

    totals: list[Any] = [np.zeros(1)] * 6
    for part in thread_map(sums, range(0, len(bounds) - 1, step)):
        totals = [total + value for total, value in zip(totals, part, strict=True)]
    n_stimuli, freedom, inverse_counts, within, total, squares = totals
    with np.errstate(invalid="ignore", divide="ignore"):
        between = (squares - total**2 / n_stimuli) / (n_stimuli - 1)
        noise = within / freedom * inverse_counts / n_stimuli
        varies = between > 1e-6 * squares / n_stimuli
        ceiling = np.sqrt(np.where(varies, 1 - noise / between, 0).clip(min=0))
    ceiling = np.where(freedom > 0, ceiling, np.nan).reshape(1, *trials.layout.shape)
    return trials.layout.wrap(ceiling, {})[0]


def _stimulus_codes(trials: Trials, stimulus: ArrayLike | None) -> np.ndarray:
    if (ids := stimulus_ids(trials, stimulus)) is None:
        raise ValueError(
            f"A noise ceiling needs a stimulus id for each of the {len(trials)} trials. Pass "
            "stimulus=..., or label the data with as_trials(..., stimulus=...)."
        )
    codes = pd.factorize(ids)[0]
    if not 0 < codes.max() < len(codes) - 1:
        raise ValueError(
            "A noise ceiling needs several stimuli, and repeats. Pass single trials, not averages."
        )
    return codes


def _sums(values: np.ndarray, absent: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Totals over some stimuli, whose trials are ``values[bounds[i]:bounds[i + 1]]``."""
    values[absent] = 0
    member = sparse.csr_array((np.ones(len(values), values.dtype), np.arange(len(values)), bounds))
    sizes = np.diff(bounds)[:, None].astype(values.dtype)
    counts = (member @ (~absent).astype(values.dtype) if absent.any() else sizes)[..., None]
    inverse = (counts > 0) / counts.clip(min=1)
    means = (member @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:]) * inverse
    squares = means**2
    return (
        (counts > 0).sum(axis=0),
        (counts - 1).clip(min=0).sum(axis=0),
        inverse.sum(axis=0),
        (np.einsum("ijk,ijk->jk", values, values) - (counts * squares).sum(axis=0)).clip(min=0),
        means.sum(axis=0),
        squares.sum(axis=0),
    )
