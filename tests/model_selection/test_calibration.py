"""A quick form of benchmarks/calibration.py."""

import pytest
from scipy import stats

from benchmarks import calibration

CASES = [
    (name, design)
    for name, (_, designs) in calibration.TESTS.items()
    for design in designs
    if not design.__name__.startswith("real")
    and (name != "decoder" or design is calibration.labels_in_blocks)
]


@pytest.mark.parametrize(("name", "design"), CASES)
def test_false_positives_are_rare_and_effects_are_found(name, design):
    test, n_sets = calibration.TESTS[name][0], 12 if name.endswith("coder") else 30
    assert calibration.detections(test, design, 0, n_sets) <= stats.binom.ppf(0.999, n_sets, 0.05)
    assert calibration.detections(test, design, 2, 3) >= 2
