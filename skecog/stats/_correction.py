"""Correct p-values for the number of models tested."""

import numpy as np
from numpy.typing import ArrayLike

from ._null import TIE


def max_p_values(statistic: ArrayLike, maxima: ArrayLike) -> np.ndarray:
    """P-values that hold the family-wise error, by the maximum statistic.

    ``p = (1 + number of maxima that reach the statistic) / (1 + n_permutations)``

    Parameters
    ----------
    statistic : array
        Each model's observed correlation.
    maxima : array of shape (n_permutations,)
        The largest correlation among all the models, in each permutation.

    Returns
    -------
    ndarray
        With the shape of `statistic`.

    Examples
    --------
    >>> max_p_values([0.1, 0.25, 0.9], [0.2, 0.3, 0.1])
    array([1.  , 0.5 , 0.25])
    """
    ranked, bars = np.sort(maxima).astype(float), np.asarray(statistic) - TIE
    p_values = np.ones(bars.shape)
    some = ~(bars <= ranked.min(initial=np.inf))  # most models reach none of the maxima
    p_values[some] = (1 + len(ranked) - np.searchsorted(ranked, bars[some])) / (1 + len(ranked))
    return p_values[()]


def fdr_p_values(p_values: ArrayLike) -> np.ndarray:
    """P-values that hold the false discovery rate, by Benjamini and Hochberg's procedure.

    Parameters
    ----------
    p_values : array
        Uncorrected p-values, which form one family whatever their shape.

    Returns
    -------
    ndarray
        With the shape of `p_values`.

    Examples
    --------
    >>> fdr_p_values([[0.01, 0.5], [0.04, 0.02]]).round(3)
    array([[0.04 , 0.5  ],
           [0.053, 0.04 ]])
    """
    flat = np.asarray(p_values, float).ravel()
    if not ((flat >= 0) & (flat <= 1)).all():
        raise ValueError("p_values must all lie from 0 to 1. Leave out the tests that have none.")
    order, adjusted = np.argsort(flat)[::-1], np.empty_like(flat)
    ranks = np.arange(len(flat), 0, -1)
    adjusted[order] = np.minimum.accumulate(flat[order] * (len(flat) / ranks))
    return adjusted.reshape(np.shape(p_values))
