"""Correct p-values for the number of models tested."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control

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
    ranked = np.sort(maxima)
    below = np.searchsorted(ranked, np.asarray(statistic) - TIE)
    return (1 + len(ranked) - below) / (1 + len(ranked))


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
    return false_discovery_control(np.ravel(p_values)).reshape(np.shape(p_values))
