"""Permutation nulls, corrections for many tests, and noise ceilings."""

from ._ceiling import noise_ceiling
from ._correction import fdr_p_values, max_p_values
from ._correlation import Bootstrap, Observed, bootstrap_weights, inverse_length
from ._null import CorrelationNull, CorrelationTest, Permutations
from ._stimuli import stimulus_ids

__all__ = [
    "Bootstrap",
    "CorrelationNull",
    "CorrelationTest",
    "Observed",
    "Permutations",
    "bootstrap_weights",
    "fdr_p_values",
    "inverse_length",
    "max_p_values",
    "noise_ceiling",
    "stimulus_ids",
]
