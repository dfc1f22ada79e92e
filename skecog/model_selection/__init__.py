"""Splits and permutation tests that respect stimuli, runs and subjects."""

from ._exchange import Exchangeability
from ._permutation import stimulus_permutation_test_score
from ._repeats import TrainingStimuli, refuse_training_stimuli, repeat_groups
from ._splits import RunKFold, Split, StimulusKFold, inner_folds, stimulus_split, validation_split

__all__ = [
    "Exchangeability",
    "RunKFold",
    "Split",
    "StimulusKFold",
    "TrainingStimuli",
    "inner_folds",
    "refuse_training_stimuli",
    "repeat_groups",
    "stimulus_permutation_test_score",
    "stimulus_split",
    "validation_split",
]
