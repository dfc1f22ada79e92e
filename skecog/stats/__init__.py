"""Tests of sites, times and frequencies; corrections for many tests; noise ceilings."""

from ._ceiling import noise_ceiling
from ._clusters import Clusters, cluster_test, find_clusters
from ._correction import fdr_p_values, max_p_values
from ._latency import latency
from ._null import CorrelationNull, CorrelationTest, Permutations, SignFlips
from ._responses import responsive, selective
from ._sites import region_table

__all__ = [
    "Clusters",
    "CorrelationNull",
    "CorrelationTest",
    "Permutations",
    "SignFlips",
    "cluster_test",
    "fdr_p_values",
    "find_clusters",
    "latency",
    "max_p_values",
    "noise_ceiling",
    "region_table",
    "responsive",
    "selective",
]
