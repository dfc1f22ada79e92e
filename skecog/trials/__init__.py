"""Validate, label, stack and average trials."""

from ._average import average_repeats
from ._epochs import channel_coords
from ._intake import as_trials, column_names, trial_coord, unwrap
from ._layout import Coords, Interval, Layout, TimeAxis
from ._names import INTRACRANIAL, UNSTATED, bare_names, lead_key, not_neural
from ._read import Trials, find_absent, match_channels, read_complete, read_trials
from ._stack import stack_subjects

__all__ = [
    "INTRACRANIAL",
    "UNSTATED",
    "Coords",
    "Interval",
    "Layout",
    "TimeAxis",
    "Trials",
    "as_trials",
    "average_repeats",
    "bare_names",
    "channel_coords",
    "column_names",
    "find_absent",
    "lead_key",
    "match_channels",
    "not_neural",
    "read_complete",
    "read_trials",
    "stack_subjects",
    "trial_coord",
    "unwrap",
]
