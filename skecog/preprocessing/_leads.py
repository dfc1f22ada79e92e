"""Tell from channel names which are contacts, on which lead, and with which number."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..trials import INTRACRANIAL, UNSTATED, bare_names, lead_key, not_neural

_NUMBERED = re.compile(r"(?P<lead>.*?)(?P<number>\d+)(?P<prime>'*)")
_MIDLINE = re.compile(r"(n|fp|af|f|fc|c|cp|p|po|o|i)z")
_TEN_TWENTY = re.compile(r"(fp|o|a|m)[12]|[fp][3478]|c[34]|t[3-8]")
_TEN_TEN = re.compile(r"(fp|af|f|ft|fc|t|c|tp|cp|p|po|o|a|m)([1-9]|10)")


class Contact(NamedTuple):
    channel: int  # its place in the data
    lead: str  # as spelled, without the type prefix
    number: int


@dataclass(frozen=True)
class Lead:
    """A strip, grid or depth electrode."""

    name: str
    kind: str  # the stated type, or ""
    contacts: dict[int, int]  # contact number -> channel, by rising number

    @property
    def first(self) -> int:
        """The number at which this lead's numbering starts, whether or not it was recorded."""
        return 0 if 0 in self.contacts else 1

    @property
    def size(self) -> int:
        """How many contacts the numbers imply."""
        return max(self.contacts) - self.first + 1

    @property
    def may_be_grid(self) -> bool:
        """Whether it has more contacts than strips and depth electrodes are made with."""
        return self.size > (12 if self.kind == "ecog" else 18) or "grid" in self.name.lower()


def find_leads(names: Sequence[str], types: Sequence[str]) -> tuple[list[Lead], dict[int, str]]:
    """Group the channels into leads, and give the reason for each that is on none."""
    excluded, bare = not_neural(names, types), bare_names(names)
    groups: dict[tuple[str, str], list[Contact]] = defaultdict(list)
    for channel, (name, kind) in enumerate(zip(bare, types, strict=True)):
        if channel in excluded:
            continue
        if parts := _NUMBERED.fullmatch(name):
            contact = Contact(channel, parts["lead"] + parts["prime"], int(parts["number"]))
            kind = "" if kind.lower() in UNSTATED else kind.lower()
            groups[lead_key(contact.lead), kind].append(contact)
        else:
            excluded[channel] = "no contact number in its name"

    leads, scalp = [], _scalp_names(bare, types)
    for (_, kind), group in groups.items():
        for contacts in _tell_apart(group, names):
            if not kind and scalp and all(scalp.fullmatch(lead_key(bare[c[0]])) for c in contacts):
                excluded |= {contact.channel: "a scalp electrode" for contact in contacts}
            else:
                numbered = dict(sorted((contact.number, contact.channel) for contact in contacts))
                leads.append(Lead(contacts[0].lead.strip(" _-"), kind, numbered))
    return leads, excluded


def _scalp_names(bare: Sequence[str], types: Iterable[str]) -> re.Pattern[str] | None:
    """What scalp electrodes are called here. C3 and C4 alone could as well be on a lead C."""
    n_midline = sum(bool(_MIDLINE.fullmatch(lead_key(name))) for name in bare)
    if n_midline > 5:  # a whole cap
        return _TEN_TEN
    return _TEN_TWENTY if n_midline or INTRACRANIAL & set(map(str.lower, types)) else None


def _tell_apart(group: list[Contact], names: Sequence[str]) -> list[list[Contact]]:
    """Split a lead in which a number occurs twice: there, v1 and V1 are on two leads."""
    spellings: list[Callable[[Contact], Hashable]] = [
        lambda contact: None,
        lambda contact: contact.lead,
        lambda contact: re.sub(r"\d+", "#", names[contact.channel]),
    ]
    for spelling in spellings:
        parts = defaultdict(list)
        for contact in group:
            parts[spelling(contact)].append(contact)
        if all(len({c.number for c in part}) == len(part) for part in parts.values()):
            return list(parts.values())
    number = Counter(contact.number for contact in group).most_common(1)[0][0]
    twins = [names[contact.channel] for contact in group if contact.number == number]
    raise ValueError(
        f"The channels {twins} all read as contact {number} of lead {group[0].lead!r}. "
        "Rename or drop all but one, or pass pairs=[(anode, cathode), ...]."
    )
