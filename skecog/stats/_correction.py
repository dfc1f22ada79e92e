"""Correct p-values for the number of tests."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control

TIE = 1e-5  # statistics this close count as equal, since float32 cannot order them


def max_p_values(statistic: ArrayLike, maxima: ArrayLike) -> np.ndarray:
    """P-values that hold the family-wise error, by the maximum statistic.

    ``p = (1 + number of maxima that reach the statistic) / (1 + n_permutations)``

    Parameters
    ----------
    statistic : array
        Each test's observed statistic.
    maxima : array of shape (n_permutations,)
        The largest statistic among all the tests, in each permutation.

    Returns
    -------
    ndarray
        With the shape of `statistic`.

    Examples
    --------
    >>> max_p_values([0.1, 0.25, 0.9], [0.2, 0.3, 0.1])
    array([1.  , 0.5 , 0.25])
    """
    ranked = np.sort(maxima).astype(float)
    return (1 + len(ranked) - np.searchsorted(ranked, _less_ties(statistic))) / (1 + len(ranked))


def step_down_p_values(statistic: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Westfall and Young's family-wise p-values, from `null` of shape (permutation, test).

    Each test is compared with the maximum over itself and the weaker tests only, so that a few
    strong effects do not raise the bar for the rest.
    """
    order = np.argsort(statistic)
    maxima = np.maximum.accumulate(null[:, order], axis=1)
    p_values = (1 + (maxima >= _less_ties(statistic[order])).sum(axis=0)) / (1 + len(null))
    return np.maximum.accumulate(p_values[::-1])[::-1][np.argsort(order)]


def _less_ties(statistic: ArrayLike) -> np.ndarray:
    return np.minimum(np.subtract(statistic, TIE), np.multiply(statistic, 1 - TIE))


def fdr_p_values(p_values: ArrayLike) -> np.ndarray:
    """SciPy's ``false_discovery_control`` (Benjamini and Hochberg) over an array of any shape.

    Parameters
    ----------
    p_values : array
        Uncorrected p-values, which form one family.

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
    return np.reshape(false_discovery_control(np.ravel(p_values)), np.shape(p_values))
