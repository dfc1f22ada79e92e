"""The one rule for what a channel is: neural, a trigger, another sensor, or bad.

A trigger or photodiode tells a model the answer, and no list of their names can be complete. So
the rule goes by the stated type, then by the name, and then by the signal itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._warnings import warn
from ._names import bare_names, lead_key

# "eeg" is what EDF files call every channel, so with that type, or none, the name decides.
UNSTATED = {"", "eeg"}
INTRACRANIAL = {"ecog", "seeg", "dbs", "ieeg", "lfp"}
N_SAMPLE_TRIALS = 48  # enough to meet a trigger that fires for one class in six

# The type names of MNE and of BIDS.
_TRIGGER_TYPES = {"stim", "trig", "pd"}
_OTHER_TYPES = {
    *("adc", "audio", "bio", "chpi", "dac", "ecg", "emg", "eog", "exci", "eyegaze", "gsr", "heog"),
    *("ias", "misc", "other", "ppg", "pupil", "ref", "ref_meg", "resp", "sysclock", "syst"),
    *("temp", "temperature", "veog"),
}
_TRIGGER_NAME = re.compile(
    r".*(trig|diode).*|sti\d{3}|pd"
    r"|(dc|trg|ttl|din|stim|status|mkr|mark|marker|event|sync|photo|photic|photocell)(in|out)?\d*"
)
_OTHER_NAME = re.compile(
    r".*(ecg|ekg|emg|eog|pulse|pleth|annot|spo2|sao2|co2).*|\$.*|pr|hr"
    r"|((right|left)?aux|osat|resp|thor|abdo|chin|ref|gnd|ground|ainp|analog|misc|empty)\d*"
)
# No lead is named with one of these words, however many numbered channels bear it.
_SENSOR_WORD = re.compile(r"trig|trigger|sti|ttl|marker|e[ckmo]g|aux|ainp|analog|misc|empty|\$.*")
_FEWEST_CONTACTS = 3


class ChannelKinds(NamedTuple):
    """For each channel ``"neural"``, ``"trigger"``, ``"other"`` or ``"bad"``, and the reason."""

    kinds: np.ndarray
    reasons: dict[int, str]  # for the channels that are not neural

    @property
    def neural(self) -> np.ndarray:
        """A mask of the channels that a model may read."""
        return self.kinds == "neural"


def channel_kinds(
    names: Iterable[object],
    types: Iterable[str] | None = None,
    bad: Iterable[bool] | None = None,
    sample: np.ndarray | None = None,
    sfreq: float | None = None,
    *,
    declared: bool = False,
) -> ChannelKinds:
    """Say what each channel is, and warn of each trigger that only its signal gives away.

    `sample` is a few trials of the raw signal, (trial, channel, time), at `sfreq` hertz. With
    `declared`, the user has named the triggers, and no others are looked for.

    >>> channel_kinds(["HR1", "HR2", "HR", "TTL"], bad=[False, True, False, False]).kinds.tolist()
    ['neural', 'bad', 'other', 'trigger']
    """
    names = [str(name) for name in names]
    types = [""] * len(names) if types is None else [str(kind).lower() for kind in types]
    kinds, reasons = np.full(len(names), "neural", dtype=object), {}

    def mark(channels: Iterable[int], kind: str, reason: str) -> None:
        for channel in channels:
            kinds[channel], reasons[int(channel)] = kind, f"not neural{reason}"

    for channel, kind in enumerate(types):
        if kind in _TRIGGER_TYPES | _OTHER_TYPES:
            mark([channel], "other" if kind in _OTHER_TYPES else "trigger", f": its type is {kind}")
    steps = np.zeros(len(names), bool)
    if sample is not None and not declared:
        steps = find_steps(sample, sfreq)
    for kind, channels, may_be_lead in _named_like_sensors(names, types):
        if kind == "trigger" and declared:
            continue
        if not may_be_lead:
            mark(channels, kind, ", by its name")
        elif sample is not None and (steps[channels].any() or _out_of_scale(sample, channels)):
            mark(channels, kind, ", by its name and its signal")
    if (found := np.flatnonzero(steps & (kinds == "neural"))).size:
        warn(
            f"The channels {[names[i] for i in found]} jump between levels as triggers and "
            "photodiodes do, so no model will read them. If they record the brain, name the true "
            "triggers with triggers=[...] in as_trials or the reader. The list may be empty."
        )
    mark(np.flatnonzero(steps & (kinds != "trigger")), "trigger", ": it jumps as a trigger does")
    if not (kinds == "neural").any():
        # With nothing else to read, these are the data: MNE's default type is "misc", and a
        # control analysis may decode from the eyes alone.
        reasons = {channel: why for channel, why in reasons.items() if kinds[channel] == "trigger"}
        kinds[kinds == "other"] = "neural"
    if bad is not None:
        for channel in np.flatnonzero(np.array(list(bad), bool) & (kinds == "neural")).tolist():
            kinds[channel], reasons[channel] = "bad", "marked bad"
    return ChannelKinds(kinds, dict(sorted(reasons.items())))


def sample_rows(n_trials: int, size: int = N_SAMPLE_TRIALS) -> np.ndarray:
    """A fixed few of the trials. They are not evenly spaced, as the classes may alternate."""
    return np.sort(np.random.default_rng(0).permutation(n_trials)[:size])


def _named_like_sensors(names: list[str], types: list[str]) -> list[tuple[str, list[int], bool]]:
    """Groups of untyped channels named like triggers or sensors, and whether each may be a lead.

    DC1 to DC8 may be an amplifier's inputs, or a lead in the dorsal cingulate.
    """
    if all(map(str.isdigit, names)):  # thousands of voxels or targets may be merely numbered
        return []
    keys = [lead_key(name) for name in bare_names(names)]
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for channel, key in enumerate(keys):
        if types[channel] in UNSTATED:
            for kind, pattern in [("trigger", _TRIGGER_NAME), ("other", _OTHER_NAME)]:
                if pattern.fullmatch(key):
                    groups[kind, re.sub(r"\d+", "#", key)].append(channel)
                    break
    padded = {channel for channel, key in enumerate(keys) if re.search(r"(?<!\d)0\d", key)}
    return [
        (
            kind,
            channels,
            len(channels) >= _FEWEST_CONTACTS
            and not _SENSOR_WORD.fullmatch(stem.replace("#", ""))
            # Amplifiers number their own inputs DC01, DC02, ..., whatever the leads are called.
            and not (padded and padded <= set(channels)),
        )
        for (kind, stem), channels in groups.items()
    ]


def _out_of_scale(sample: np.ndarray, channels: list[int]) -> bool:
    """Whether these channels are over ten times as large as the others, or under a tenth."""
    sizes = np.nan_to_num(sample.std(axis=2)).mean(axis=0)
    others = np.delete(sizes, channels)
    return len(others) > 0 and not 0.1 < np.median(sizes[channels]) / np.median(others) < 10


def find_steps(sample: np.ndarray, sfreq: float | None) -> np.ndarray:
    """Mark the channels of `sample`, (trial, channel, time), that jump as triggers do.

    Notes
    -----
    A channel jumps in a trial in either of two cases. It stays near two levels that are ten
    standard deviations apart, as a photodiode does. Or it covers most of its height within 4 ms,
    by 18 times its usual change in 50 ms and only a few times, as a trigger does that has several
    codes or has been high-pass filtered. An evoked response in V1 can be as sharp, but it does not
    stand so far above the ongoing activity.

    An artefact may look the same. So the channel must jump in half of the trials, or at one
    latency in a tenth of them. A channel that never moves but to take a new value is marked too.
    Spike counts are all steps, so nothing is marked unless other channels are continuous.
    """
    channels = sample.transpose(1, 0, 2)
    if sample.shape[2] < 8:
        return np.zeros(len(channels), bool)
    lag = int(np.clip(round(0.004 * (sfreq or 100)), 1, sample.shape[2] // 8))
    found = np.array([_jumps_like_a_trigger(x, lag) for x in channels])
    if not found.any():
        return found
    n_continuous = sum(len(np.unique(_thinned(x))) > 40 for x in channels[~found])
    return found & (found.sum() <= 4 * n_continuous)


def _jumps_like_a_trigger(x: np.ndarray, lag: int) -> bool:
    """The test of `find_steps` for one channel's (trial, time). `lag` is 4 ms in samples."""
    x = x[np.isfinite(x[:, 0])].astype(np.result_type(x.dtype, np.float32), copy=False)
    change = np.abs(x[:, lag:] - x[:, :-lag])
    largest, usual = change.max(axis=1), np.median(_thinned(change), axis=1)
    if (largest >= 6 * usual).sum() <= len(x) / 10 or not np.ptp(x) > 0:
        return False  # most channels leave here, which saves the passes below
    low, span = x.min(axis=1), np.ptp(x, axis=1)
    rare = (change > largest[:, None] / 2).sum(axis=1) <= 6 * lag
    height = np.abs(x - np.median(_thinned(x), axis=1, keepdims=True)).max(axis=1)
    # The brain wanders far more in 50 ms than in 4 ms, and a cable's noise does not. A quartile is
    # taken, as a filtered trigger may be decaying for much of the trial.
    slow = min(12 * lag, x.shape[1] // 4)
    wander = np.quantile(_thinned(np.abs(x[:, slow:] - x[:, :-slow])), 0.25, axis=1)
    noise = np.median(usual)  # over the trials, since a short one may be calm by chance
    calm = largest > 18 * np.maximum(usual, max(noise, 2 * np.median(wander)))
    jumps = (calm & (largest > 0.7 * height) & rare) | _has_two_levels(x, noise)
    high = (x > (low + span / 2)[:, None])[jumps]
    edges = np.diff(high, axis=1).argmax(axis=1)
    n_locked = (np.abs(edges[:, None] - edges) <= 4 * lag).sum(axis=1).max(initial=0)
    return bool(jumps.mean() > 0.5 or n_locked >= max(len(x) / 10, 4) or all(jumps | (span == 0)))


def _thinned(x: np.ndarray) -> np.ndarray:
    """About 64 samples of each trial, which are enough for a median."""
    return x[:, :: max(x.shape[1] // 64, 1)]


def _has_two_levels(x: np.ndarray, noise: float) -> np.ndarray:
    """Whether each row's samples above and below the middle of its range form two tight groups."""
    x = x - (x.min(axis=1, keepdims=True) + x.max(axis=1, keepdims=True)) / 2
    means, variances = [], []
    for side in (x > 0, x <= 0):
        n, part = np.maximum(side.sum(axis=1), 1), x * side
        means.append(part.sum(axis=1) / n)
        variances.append(np.vecdot(part, part) / n - means[-1] ** 2)
    distance = means[0] - means[1]
    return (distance**2 > 100 * np.maximum(*variances)) & (distance > 15 * noise)
