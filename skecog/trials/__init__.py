"""Validate, label, stack and average trials."""

from ._average import average_repeats
from ._epochs import channel_coords
from ._fitted import FittedInput, check_unit, usual_magnitude
from ._kinds import INTRACRANIAL, UNSTATED, ChannelKinds, channel_kinds, sample_rows
from ._labelling import as_trials
from ._layout import Coords, Interval, Layout, TimeAxis
from ._names import bare_names, electrode_keys, lead_key, match_names
from ._read import (
    Trials,
    column_names,
    find_absent,
    match_channels,
    read_trials,
    trial_coord,
    unwrap,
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
    "read_trials",
    "sample_rows",
    "stack_subjects",
    "trial_coord",
    "unwrap",
    "usual_magnitude",
]
