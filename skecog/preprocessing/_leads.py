"""Tell from names, numbers and positions which contacts are neighbours on which lead."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..trials import INTRACRANIAL, UNSTATED, bare_names, lead_key

Shape = tuple[int, int]
Grid = Shape | Mapping[str, Shape] | None

# On implanted leads, neighbours lie up to 1.6 median steps apart, and row ends 3 or more.
MAX_STEP = 2.0
# On a real grid, the partial correlation between rows is 0.1 to 0.3, and that across a row's end
# is under 0.7 of the one within rows. Strips show at most one of the two.
_LEAST_COUPLING, _ROW_END = 0.09, 0.7
_LEAST_SAMPLES = 1000

Channel = str | int  # a name or, among unnamed channels, an index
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


def find_leads(
    names: Sequence[str], types: Sequence[str], others: Mapping[int, str]
) -> tuple[list[Lead], dict[int, str]]:
    """Group the channels into leads, and give the reason for each that is on none.

    `others` has the reasons for the channels that are not neural.
    """
    excluded, bare = dict(others), bare_names(names)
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
            elif _is_repeated_name(contacts):
                excluded |= {contact.channel: "its name occurs twice" for contact in contacts}
            else:
                numbered = dict(sorted((contact.number, contact.channel) for contact in contacts))
                leads.append(Lead(contacts[0].lead.strip(" _-"), kind, numbered))
    return leads, excluded


def leads_by_name(
    leads: Sequence[Lead], labels: Sequence[Channel]
) -> dict[str, dict[int, Channel]]:
    """From each lead's name to its ``{contact number: channel}``, for a fitted attribute."""
    named: dict[str, dict[int, Channel]] = {}
    for lead in leads:
        contacts = {number: labels[channel] for number, channel in lead.contacts.items()}
        taken = lead.name in named  # by a lead of another type or spelling
        named[f"{lead.name} ({min(contacts.values())})" if taken else lead.name] = contacts
    return named


def _scalp_names(bare: Sequence[str], types: Iterable[str]) -> re.Pattern[str] | None:
    """What scalp electrodes are called here. C3 and C4 alone could as well be on a lead C."""
    n_midline = sum(bool(_MIDLINE.fullmatch(lead_key(name))) for name in bare)
    if n_midline > 5:  # a whole cap
        return _TEN_TEN
    return _TEN_TWENTY if n_midline or INTRACRANIAL & set(map(str.lower, types)) else None


def _is_repeated_name(contacts: list[Contact]) -> bool:
    """Whether these are A2-0 and A2-1, as MNE renames channels that a file calls A2.

    Leads may be named so too, as in L1-0 to L1-3, but none is made with under four contacts.
    """
    numbers = sorted(contact.number for contact in contacts)
    return numbers in ([0, 1], [0, 1, 2]) and bool(re.search(r"\d.*-$", contacts[0].lead))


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


def pair_neighbours(
    leads: Sequence[Lead],
    bads: Collection[int],
    positions: np.ndarray,
    grid: Grid,
    sample: Callable[[], np.ndarray],
) -> tuple[list[tuple[int, int]], dict[int, tuple[int, int]]]:
    """The (anode, cathode) channels, and the (row, column) of each channel that `grid` places.

    `positions` is (channel, 3), NaN if unknown. `sample` gives some of the signal, as (trial,
    channel, time), and is called only if a lead's shape cannot be told otherwise.
    """
    pairs: list[tuple[int, int]] = []
    cells: dict[int, tuple[int, int]] = {}
    for lead, shape in zip(leads, _shapes(leads, grid), strict=True):
        good = {n: channel for n, channel in lead.contacts.items() if channel not in bads}
        if shape is not None:
            places = _cells(lead, shape, np.array(list(lead.contacts))).tolist()
            cells |= dict(zip(lead.contacts.values(), map(tuple, places), strict=True))
        if len(good) < 2:
            continue
        anodes = [n for n in _anodes(lead, shape, positions) if n in good and n + 1 in good]
        steps = _distances(lead, positions, 1)[1]
        unplaced = shape is None and 2 * np.isfinite(steps).sum() < len(steps)
        if unplaced and len(good) >= 5 and lead.kind not in ("seeg", "dbs"):
            _refuse_hidden_grid(lead, good, sample()[:, list(good.values())])
        pairs += [(good[n], good[n + 1]) for n in anodes]
    return pairs, cells


def _refuse_hidden_grid(lead: Lead, good: Collection[int], signal: np.ndarray) -> None:
    """Raise if the `signal` of the contacts numbered `good` is that of a grid and not of a strip.

    The partial correlation of two contacts, given all others, is high only if they are neighbours.
    In a grid it peaks one row apart, and falls between a row's last contact and the next. A depth
    lead may show such a peak where it passes a source twice, but it has no row ends.
    """
    changes = np.hstack(list(np.nan_to_num(np.diff(signal))), dtype=float)  # without slow waves
    if changes.shape[1] < _LEAST_SAMPLES:
        return
    covariance = changes @ changes.T
    scale = np.sqrt(covariance.diagonal())
    scale[scale == 0] = 1
    precision = np.linalg.inv(covariance / scale / scale[:, None] + 1e-4 * np.eye(len(scale)))
    partial = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    places = np.array(list(good)) - lead.first
    apart, fits = places - places[:, None], []
    for columns in range(2, (lead.size + 1) // 2 + 1):
        last = (places % columns == columns - 1)[:, None]
        groups = (
            partial[apart == columns],
            partial[(apart == 1) & last],
            partial[(apart == 1) & ~last],
        )
        if -lead.size % columns > 1 or not all(map(len, groups)):  # at most a corner is missing
            continue
        across, ends, within = map(np.median, groups)
        if min(across, within) > _LEAST_COUPLING and ends < min(_ROW_END * within, across - 0.02):
            fits.append((across - ends, columns))
    if fits:
        columns = max(fits)[1]
        shape = (math.ceil(lead.size / columns), columns)
        raise ValueError(_unknown_layout(lead, f"its signals are correlated as in a {shape} grid"))


def _anodes(lead: Lead, shape: Shape | None, positions: np.ndarray) -> list[int]:
    """The numbers of the contacts whose successor is also their neighbour."""
    numbers, steps = _distances(lead, positions, 1)
    known, usual = np.isfinite(steps), _median(steps)
    keep = ~(steps > MAX_STEP * usual)
    # In two columns the row ends are only 1.4 steps long, but every second contact is adjacent.
    if shape is None and _median(_distances(lead, positions, 2)[1]) < 1.2 * usual:
        shape = (max(lead.contacts), 2)

    if shape is not None:
        keep &= _cells(lead, shape, numbers)[:, 1] < shape[1] - 1
    elif lead.may_be_grid and 2 * known.sum() < len(known):
        raise ValueError(_unknown_layout(lead, f"has contacts up to number {max(lead.contacts)}"))
    elif lead.may_be_grid or not keep.all():
        keep &= known  # a step that cannot be measured may be a row's end
    return numbers[keep].tolist()


def _distances(lead: Lead, positions: np.ndarray, apart: int) -> tuple[np.ndarray, np.ndarray]:
    """Each number that has a contact `apart` further on, and the distance to it, or NaN."""
    numbers = [number for number in lead.contacts if number + apart in lead.contacts]
    start, end = ([lead.contacts[number + n] for number in numbers] for n in (0, apart))
    distances = np.linalg.norm(positions[start] - positions[end], axis=1)
    # Files fill unknown positions with one value, usually zero.
    return np.array(numbers, int), np.where(distances > 0, distances, np.nan)


def _median(distances: np.ndarray) -> float:
    """The lower median, so that one row's end among two steps still stands out."""
    known = distances[np.isfinite(distances)]
    return float(np.quantile(known, 0.5, method="lower")) if len(known) else np.nan


def grid_cells(sites: xr.DataArray, grid: Grid) -> np.ndarray:
    """Find each site's row and column, by the rule with which `BipolarReref` pairs contacts.

    Parameters
    ----------
    sites : DataArray of shape (site,)
        Only its labels are read. A bipolar pair lies at its first contact, and a named contact
        where its number says. Unnamed sites fill the grid, or all but its last column, in order.
    grid : (rows, columns) or mapping from lead to that
        As in :class:`~skecog.BipolarReref`. A lead that it does not describe is a single row.

    Returns
    -------
    ndarray of int, shape (site, 2)
        Rows and columns from 0. The leads lie one below another, with an empty row between them.

    Examples
    --------
    >>> sites = xr.DataArray(np.zeros(3), {"channel": ["G4", "G1", "S2"]})
    >>> grid_cells(sites, {"G": (2, 2)}).tolist()
    [[1, 1], [0, 0], [3, 1]]
    """
    leads, paired = [], {"lead", "contact"} <= set(sites.coords)
    if sites.dims == ("channel",) and paired:
        names, numbers = sites["lead"].values.tolist(), sites["contact"].values.tolist()
        for name in dict.fromkeys(names):
            own = {numbers[site]: site for site in range(len(names)) if names[site] == name}
            leads.append(Lead(name, "", {max(own) + 1: -1} | own))  # -1 is the last second contact
    elif sites.dims == ("channel",) and sites["channel"].dtype.kind in "OU":
        leads, others = find_leads(sites["channel"].values.tolist(), ["ecog"] * sites.size, {})
        leads = [] if others else leads
    if not leads:
        n_rows, n_columns = (1, 0) if isinstance(grid, Mapping) else check_shape(grid)
        if sites.size not in (n_rows * n_columns, n_rows * (n_columns - 1)):
            raise ValueError(
                f"grid={grid!r} does not fit {sites.size} sites. Give the (rows, columns) of the "
                "sites or of their contacts, or leave it out."
            )
        return np.column_stack(np.divmod(np.arange(sites.size), sites.size // n_rows))
    cells, top = np.empty((sites.size, 2), int), 0
    for lead, shape in zip(leads, _shapes(leads, grid), strict=True):
        own = {number: site for number, site in lead.contacts.items() if site >= 0}
        shape = shape or (1, lead.size)
        found = _cells(lead, shape, np.array(list(own)))
        if paired and (found[:, 1] == shape[1] - 1).any():
            raise ValueError(
                f"grid={grid!r} does not fit the pairs of lead {lead.name!r}. Give BipolarReref's."
            )
        cells[list(own.values())] = found + np.array([top, 0])
        top += found[:, 0].max() + 2
    return cells


def _cells(lead: Lead, shape: Shape, numbers: np.ndarray) -> np.ndarray:
    """The row and column of each contact number: grids are numbered row by row."""
    return np.column_stack(np.divmod(numbers - _origin(lead, shape), shape[1]))


def _origin(lead: Lead, shape: Shape) -> int:
    """The number of the grid's first contact."""
    low, high, size = min(lead.contacts), max(lead.contacts), shape[0] * shape[1]
    if lead.size <= size:
        return lead.first
    if high - low + 1 == size or (shape[0] == 1 and high - low < size):  # numbered from 65, say
        return low
    raise ValueError(
        f"grid={shape} has room for {size} contacts, but lead {lead.name!r} is numbered from {low} "
        f"to {high}. Pass its (rows, columns), as in grid={{{lead.name!r}: (rows, columns)}}."
    )


def _unknown_layout(lead: Lead, sign: str) -> str:
    what = f"Lead {lead.name!r}" if lead.name else "The unnamed lead"
    grid = f"{{{lead.name!r}: (rows, columns)}}" if lead.name else "(rows, columns)"
    return (
        f"{what} has no positions, and {sign}. If it is a grid, its rows must not be joined. "
        f"Pass grid={grid}, with (1, {lead.size}) for a "
        "single row; or give the trials x, y and z; or pass pairs=[(anode, cathode), ...]."
    )


def _shapes(leads: Sequence[Lead], grid: Grid) -> list[Shape | None]:
    """What `grid` says of each lead."""
    if grid is None:
        return [None] * len(leads)
    sizes = {lead.name: lead.size for lead in leads}
    if isinstance(grid, Mapping):
        shapes = {lead_key(str(name)): check_shape(shape) for name, shape in grid.items()}
        if unknown := [name for name in grid if lead_key(str(name)) not in map(lead_key, sizes)]:
            raise ValueError(f"grid names {unknown}, but the leads are {list(sizes)}.")
        return [
            check_shape(grid[lead.name]) if lead.name in grid else shapes.get(lead_key(lead.name))
            for lead in leads
        ]

    rows, columns = shape = check_shape(grid)
    large = [lead for lead in leads if lead.may_be_grid or len(leads) == 1]
    # A bare shape is not stretched over a second, smaller grid, whose rows may be shorter.
    filled = [lead for lead in large or leads if 0 <= rows * columns - lead.size < columns]
    meant = large if len(large) == 1 else filled
    if not meant and list(sizes.values()) != [columns] * rows:  # or else each row has a name
        raise ValueError(
            f"grid={shape} fits none of the leads, whose sizes are {sizes}. "
            "Pass grid={lead: (rows, columns), ...}."
        )
    return [shape if lead in meant else None for lead in leads]


def check_shape(shape: Any) -> Shape:
    """Return `shape` as (rows, columns)."""
    if np.shape(shape) != (2,) or not all(isinstance(n, Integral) and int(n) > 0 for n in shape):
        raise ValueError(
            f"grid has the shape {shape!r}. Pass (rows, columns) as two positive integers, or a "
            "mapping from lead to that."
        )
    return int(shape[0]), int(shape[1])
