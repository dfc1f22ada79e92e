"""Validate, label, stack and average trials."""

from ._average import average_repeats
from ._epochs import channel_coords
from ._intake import as_trials, trial_coord, unwrap
from ._layout import Interval, Layout, TimeAxis
from ._read import Trials, find_absent, match_channels, read_complete, read_trials
from ._stack import stack_subjects

__all__ = [
    "Interval",
    "Layout",
    "TimeAxis",
    "Trials",
    "as_trials",
    "average_repeats",
    "channel_coords",
    "find_absent",
    "match_channels",
    "read_complete",
    "read_trials",
    "stack_subjects",
    "trial_coord",
    "unwrap",
]
