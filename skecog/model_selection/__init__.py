"""Splits and permutation tests that respect stimuli, runs and subjects."""

from ._permutation import stimulus_permutation_test_score
from ._repeats import repeat_groups
from ._runs import RunKFold
from ._stimuli import StimulusKFold, stimulus_split
from ._validation import validation_split

__all__ = [
    "RunKFold",
    "StimulusKFold",
    "repeat_groups",
    "stimulus_permutation_test_score",
    "stimulus_split",
    "validation_split",
]
