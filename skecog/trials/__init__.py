"""Validate, label, stack and average trials."""

from ._average import average_repeats
from ._epochs import channel_labels
from ._fitted import FittedInput, check_unit, usual_magnitude
from ._kinds import INTRACRANIAL, UNSTATED, ChannelKinds, channel_kinds, sample_rows
from ._labelling import as_trials
from ._layout import Coords, Interval, Layout, TimeAxis, take_coords
from ._names import bare_names, lead_key, match_names
from ._read import (
    Trials,
    TrialsLike,
    column_names,
    find_absent,
    match_channels,
    read_trials,
    subject_rows,
    trial_coord,
    unwrap,
)
from ._stack import find_respelled, stack_subjects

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
    "TrialsLike",
    "as_trials",
    "average_repeats",
    "bare_names",
    "channel_kinds",
    "channel_labels",
    "check_unit",
    "column_names",
    "find_absent",
    "find_respelled",
    "lead_key",
    "match_channels",
    "match_names",
    "read_trials",
    "sample_rows",
    "stack_subjects",
    "subject_rows",
    "take_coords",
    "trial_coord",
    "unwrap",
    "usual_magnitude",
]
