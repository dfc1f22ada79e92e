"""Read clinical channel names: their core, and what they say of a channel's kind."""

import re
from collections import Counter
from collections.abc import Sequence

# "eeg" is what EDF files call every channel, so with that type, or none, the name decides.
UNSTATED = {"", "eeg"}
INTRACRANIAL = {"ecog", "seeg", "dbs", "ieeg", "lfp"}

_TYPE_PREFIX = re.compile(r"^((pol|eeg)[\s_-]+|(seeg|ecog|ieeg)\s+)(?=.*[a-z])", re.IGNORECASE)
_REFERENCE = re.compile(r"[\s_-]+(ref\d*|avg?|car|le|re|org)$", re.IGNORECASE)
_PRIMES = str.maketrans(dict.fromkeys("\u2032\u2019\u2018\u00b4`", "'"))
_TRIGGER = re.compile(
    r".*trig.*|sti\d{3}"
    r"|(dc|trg|stim|status|mkr|mark|marker|event|sync|photo|photic|photodiode)\d*"
)
_NOT_NEURAL = re.compile(
    rf"{_TRIGGER.pattern}|.*(ecg|ekg|emg|eog|pulse|pleth|annot|spo2|sao2|co2).*|\$.*"
    r"|((right|left)?aux|osat|resp|thor|abdo|chin|ref|gnd|ground|ainp|analog|misc|empty|pr|hr)\d*"
)


def bare_names(names: Sequence[str]) -> list[str]:
    """The names without type prefixes and reference suffixes."""
    bare = [_REFERENCE.sub("", name.translate(_PRIMES).strip(" .+")) for name in names]
    # A contact that most names end in, as in "A1-G2", is the reference too.
    endings = Counter(found[1] for name in bare if (found := re.search(r"\d(-\D.*)", name)))
    for ending, count in endings.most_common(1):
        if count > max(len(bare) / 2, 1):
            bare = [name.removesuffix(ending) for name in bare]
    return [_TYPE_PREFIX.sub("", name) for name in bare]


def lead_key(name: str) -> str:
    """One spelling for a lead's name, whatever its case, separators and kind of prime."""
    return re.sub(r"[\s_.+-]", "", name.translate(_PRIMES)).lower()


def not_neural(names: Sequence[str], types: Sequence[str]) -> dict[int, str]:
    """The channels that do not record the brain, each with the reason."""
    reasons = {}
    for channel, (name, kind) in enumerate(zip(bare_names(names), types, strict=True)):
        if kind.lower() not in UNSTATED | INTRACRANIAL:
            reasons[channel] = f"not neural: its type is {kind}"
        elif kind.lower() in UNSTATED and _NOT_NEURAL.fullmatch(lead_key(name)):
            reasons[channel] = "not neural, by its name"
    return reasons


def mark_triggers(names: Sequence[str], types: Sequence[str]) -> list[str]:
    """The types, with ``"stim"`` for the channels that only their names show to be triggers."""
    return [
        "stim" if kind in UNSTATED and _TRIGGER.fullmatch(lead_key(name)) else kind
        for name, kind in zip(bare_names(names), types, strict=True)
    ]
