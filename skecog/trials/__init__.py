"""Validate, label, stack and average trials."""

from ._average import average_repeats
from ._epochs import channel_coords
from ._intake import as_trials, column_names, trial_coord, unwrap
from ._kinds import INTRACRANIAL, UNSTATED, ChannelKinds, channel_kinds, not_neural, sample_rows
from ._layout import Coords, Interval, Layout, TimeAxis
from ._names import bare_names, electrode_keys, lead_key, match_names
from ._read import (
    FittedInput,
    Trials,
    check_unit,
    find_absent,
    match_channels,
    read_complete,
    read_trials,
    usual_magnitude,
)
from ._stack import stack_subjects

__all__ = [
    "INTRACRANIAL",
    "UNSTATED",
    "ChannelKinds",
    "Coords",
    "FittedInput",
    "Interval",
    "Layout",
    "TimeAxis",
    "Trials",
    "as_trials",
    "average_repeats",
    "bare_names",
    "channel_coords",
    "channel_kinds",
    "check_unit",
    "column_names",
    "electrode_keys",
    "find_absent",
    "lead_key",
    "match_channels",
    "match_names",
    "not_neural",
    "read_complete",
    "read_trials",
    "sample_rows",
    "stack_subjects",
    "trial_coord",
    "unwrap",
    "usual_magnitude",
]
