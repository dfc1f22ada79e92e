"""A quick form of benchmarks/calibration.py."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration

N_SETS = 16


@pytest.mark.parametrize("design", ["repeated_stimuli", "drift", "unequal_proportions"])
def test_false_positives_are_rare_where_scikit_learns_are_common(design):
    design = getattr(calibration, design)
    found = [calibration.permutation_tests(design, seed, 19) for seed in range(N_SETS)]
    ours, theirs = np.sum(found, axis=0)
    assert ours <= stats.binom.ppf(0.99, N_SETS, 0.05)
    assert theirs > N_SETS / 2
