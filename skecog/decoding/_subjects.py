"""Tell which subject and which electrodes a trial comes from, and read trials in batches."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..trials import Trials, find_absent, match_names, sample_rows

SHARED = 0  # the number of every electrode that the decoder has not seen
UNSEEN = -1  # the number of every subject that it has not seen

_SAMPLE_VALUES, _SAMPLE_TRIALS = 2**22, 32
_BATCH_VALUES = 2**18
_MOST_IN_MEMORY = 2**26  # values: 256 MB
_REACH = 0.75  # of the spacing, which is just over half the diagonal of a grid's cell

Names = tuple[str, ...]


class Montage(NamedTuple):
    """A subject's name, and the channels that some of its trials have. Either may be unknown."""

    subject: str | None
    names: Names | None  # "" for the padding of a stack
    positions: np.ndarray  # (channel, 3), NaN where unknown


@dataclass(frozen=True)
class Roster:
    """The subjects that a model knows (``None``: unnamed), and the electrodes of each.

    Electrodes are numbered from 1, subject after subject. Unnamed ones are called "0", "1", ...
    """

    subjects: list[str | None] = field(default_factory=list)
    electrodes: list[Names] = field(default_factory=list)
    unused: list[int] = field(default_factory=list)  # bad, not neural, or always absent in fit
    positions: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))

    def extend(self, montages: list[Montage], width: int) -> "Roster":
        """Add the subjects of `montages`, in order of appearance."""
        found: dict[str | None, dict[str, np.ndarray]] = {}
        for subject, names, positions in montages:
            located = zip(names or numbered(width), positions, strict=True)
            found.setdefault(subject, {}).update({name: at for name, at in located if name})
        positions = np.vstack([self.positions, *(list(own.values()) for own in found.values())])
        electrodes = [*self.electrodes, *map(tuple, found.values())]
        return Roster([*self.subjects, *found], electrodes, self.unused, positions)

    @property
    def n_electrodes(self) -> int:
        return sum(map(len, self.electrodes))

    def numbers(self, subject: int) -> np.ndarray:
        """The numbers of one subject's electrodes."""
        first = 1 + sum(map(len, self.electrodes[:subject]))
        return np.arange(first, first + len(self.electrodes[subject]))

    def identify(
        self, label: str | None, names: Names | None, present: np.ndarray
    ) -> tuple[int, np.ndarray]:
        """A trial's subject, and the number of each of its channels."""
        if label is not None and label in self.subjects:
            subject = self.subjects.index(label)
        else:
            # A new name is a new subject, unless the model was fitted without names.
            possible = [i for i, s in enumerate(self.subjects) if label is None or s is None]
            subject = self._recognise(possible, names, present)
        if subject != UNSEEN and (numbers := self._match(subject, names, len(present))).any():
            return subject, numbers
        return UNSEEN, np.full(len(present), SHARED)

    def counterparts(self, donor: int, montage: Montage, by: str) -> np.ndarray:
        """For each channel of another subject, the donor's electrode that it stands for, or 0.

        Where both have positions, ``"auto"`` goes by them alone: every patient has a contact G1.
        """
        numbers, width = self.numbers(donor), len(montage.positions)
        own = self.positions[numbers - 1]
        located = all(np.isfinite(at).all(axis=1).sum() > 1 for at in (own, montage.positions))
        found = np.full(width, SHARED)
        if located and by != "names":
            apart = np.nan_to_num(cdist(own, own), nan=np.inf)
            nearest = np.where(apart > 0, apart, np.inf).min(axis=1)
            reach = _REACH * np.median(nearest[nearest < np.inf]) if nearest.min() < np.inf else 0
            distances = np.fmin(cdist(montage.positions, own), reach)
            channels, electrodes = linear_sum_assignment(distances**2)
            close = distances[channels, electrodes] < reach
            found[channels[close]] = numbers[electrodes[close]]
        elif by != "positions":
            names, known = montage.names or numbered(width), self.electrodes[donor]
            # Channels that are only numbered are alike at most if there are as many of them.
            if known != numbered(len(known)) or set(names) - {""} == set(known):
                found = self._match_names(donor, names)
        return np.where(np.isin(found, self.unused), SHARED, found)

    def _match(self, subject: int, names: Names | None, width: int) -> np.ndarray:
        """Electrode numbers by name, or by position if either side has no names."""
        own = self.electrodes[subject]
        if names is not None:
            matched = self._match_names(subject, names)
            if matched.any() or own != numbered(sum(map(bool, names))):
                return matched
        if width < len(own):
            return np.full(width, SHARED)
        return np.append(self.numbers(subject), np.full(width - len(own), SHARED))

    def _match_names(self, subject: int, names: Names) -> np.ndarray:
        numbers = np.append(self.numbers(subject), SHARED)  # which no match, -1, then selects
        matched = np.full(len(names), SHARED)
        real = [channel for channel, name in enumerate(names) if name]
        matched[real] = numbers[match_names(filter(None, names), self.electrodes[subject])]
        return matched

    def _recognise(self, possible: list[int], names: Names | None, present: np.ndarray) -> int:
        """The one subject among `possible` whose electrodes these are."""
        known = {i: self._match(i, names, len(present)) != SHARED for i in possible}
        sizes = {i: len(self.electrodes[i]) for i in possible}
        fitting = [i for i in possible if known[i].sum() == sizes[i] and known[i][present].all()]
        if fitting:
            smallest = [i for i in fitting if sizes[i] == min(sizes[j] for j in fitting)]
            # An unnamed subject can only be the first, and unnamed trials are then its own.
            if len(smallest) > 1 and self.subjects[smallest[0]] is not None:
                raise ValueError(
                    "X has no subject coordinate, and its channels fit each of the subjects "
                    f"{[self.subjects[i] for i in smallest]}. Name the subject with "
                    "as_trials(X, subject=...)."
                )
            return smallest[0]
        # A few names in common prove nothing, so most must be.
        likely = [
            i
            for i in possible
            if known[i][present].sum() > 0.75 * present.sum()
            and (2 * known[i].sum() >= sizes[i] or self.subjects[i] is None)
        ]
        return likely[0] if names is not None and len(likely) == 1 else UNSEEN


class Batch(NamedTuple):
    """Some trials of one subject. Absent channels hold zeros."""

    values: np.ndarray  # (trial, channel, freq, time)
    present: np.ndarray  # (trial, channel)
    electrodes: np.ndarray  # (trial or 1, channel): their numbers
    subject: int

    def arrange(self, numbers: np.ndarray) -> "Batch":
        """A copy with the electrodes `numbers` in order, and no others."""
        trial, channel = np.nonzero(self.present & (self.electrodes != SHARED))
        present = np.zeros((len(self.present), len(numbers)), bool)
        origin = np.zeros(present.shape, int)
        place = trial, self.electrodes[trial, channel] - numbers[0]
        present[place], origin[place] = True, channel
        values = self.values[np.arange(len(origin))[:, None], origin]
        values[~present] = 0
        return Batch(values, present, numbers[None], self.subject)


@dataclass(frozen=True)
class Reader:
    """Checked trials, each matched to a roster. Their values are read a batch at a time."""

    trials: Trials
    roster: Roster
    dtype: type
    subjects: np.ndarray  # (trial,): places in the roster
    electrodes: np.ndarray  # (trial, channel): their numbers
    present: np.ndarray  # (trial, channel): whether a model may read the channel
    gains: dict[int, float] = field(default_factory=dict)  # by subject, to divide the values by

    @classmethod
    def for_fit(cls, trials: Trials, known: Roster) -> Self:
        """Read trials of subjects who join the `known` ones."""
        roster = known.extend(read_montages(trials)[0], trials.layout.shape[0])
        reader = cls._identified(trials, roster, np.float32, ~trials.neural_mask())
        numbers = np.arange(known.n_electrodes, roster.n_electrodes) + 1
        unused = np.setdiff1d(numbers, reader.electrodes[reader.present]).tolist()
        return replace(reader._checked(), roster=replace(roster, unused=known.unused + unused))

    @classmethod
    def for_predict(cls, trials: Trials, roster: Roster, dtype: type = np.float64) -> Self:
        """Read trials of any subjects. In float64, a result does not depend on its batch."""
        marked = np.asarray(trials.get("bad"), bool) | (trials.get("channel_type") == "stim")
        reader = cls._identified(trials, roster, dtype, marked)
        present = reader.present & ~np.isin(reader.electrodes, roster.unused)
        if (unknown := present & (reader.electrodes == SHARED)).any():
            present &= ~unknown | trials.neural_mask()
        return replace(reader, present=present)._checked()

    @classmethod
    def _identified(cls, trials: Trials, roster: Roster, dtype: type, ignored: np.ndarray) -> Self:
        present = np.empty(trials.values.shape[:2], bool)
        ignored = np.broadcast_to(ignored, present.shape)
        for rows in batches(np.arange(len(trials)), trials.layout.shape):
            values = trials.read(rows)
            values[ignored[rows]] = np.nan
            present[rows] = ~find_absent(values, trials.layout, rows)
        montages, codes = read_montages(trials)
        subjects, electrodes = np.empty(len(trials), int), np.empty(present.shape, np.int32)
        found: dict[tuple[int, bytes], tuple[int, np.ndarray]] = {}
        for row, code in enumerate(codes.tolist()):
            label, names = montages[code].subject, montages[code].names
            # Without a subject's name, the channels that are present tell who it is.
            named = label is not None and label in roster.subjects
            if (key := (code, b"" if named else present[row].tobytes())) not in found:
                found[key] = roster.identify(label, names, present[row])
            subjects[row], electrodes[row] = found[key]
        return cls(trials, roster, dtype, subjects, electrodes, present)

    def _checked(self) -> Self:
        if len(empty := np.flatnonzero(~self.present.any(axis=1))):
            raise ValueError(
                f"X has no channel to read in trial {empty[0]} (and {len(empty) - 1} more): each "
                "is absent (NaN), bad or not neural. Leave such trials out."
            )
        return self

    def __len__(self) -> int:
        return len(self.trials)

    @property
    def shape(self) -> tuple[int, int]:
        """One channel's values as ``(freq, time)``."""
        dims, shape = self.trials.layout.dims[1:], self.trials.layout.shape[1:]
        n_times = shape[-1] if dims and dims[-1] != "freq" else 1
        return math.prod(shape) // n_times, n_times

    def by_subject(self, rows: np.ndarray | None = None) -> dict[int, np.ndarray]:
        """Each subject's part of `rows`, or of all trials."""
        rows = np.arange(len(self)) if rows is None else rows
        subjects = self.subjects[rows]
        return {subject: rows[subjects == subject] for subject in np.unique(subjects).tolist()}

    def batches(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        """Cut `rows`, or all trials, into what `read` takes."""
        parts = self.by_subject(rows).values()
        return [batch for own in parts for batch in batches(own, self.trials.layout.shape)]

    def sample(self, rows: np.ndarray) -> np.ndarray:
        """Enough of `rows` to measure each electrode's statistics on."""
        size = _SAMPLE_VALUES // math.prod(self.trials.layout.shape)
        return sample(rows, max(size, _SAMPLE_TRIALS))

    def read(self, rows: np.ndarray) -> Batch:
        """Load the trials `rows`, which are one subject's."""
        present = self.present[rows]
        values: np.ndarray = np.asarray(self.trials.values[rows], dtype=self.dtype)
        values[~present] = 0
        if (subject := int(self.subjects[rows[0]])) in self.gains:
            values /= self.gains[subject]
        values = values.reshape(*present.shape, *self.shape)
        return Batch(values, present, self.electrodes[rows], subject)

    def as_donors(
        self, rows: np.ndarray, donors: list[int], by: str
    ) -> Iterator[tuple["Reader", np.ndarray]]:
        """Read `rows` as if they were each other subject's who has matching electrodes.

        With each reader comes the donor's share in every trial. A trial's shares follow how many
        of each donor's electrodes it has, and sum to 1 if any donor matches.
        """
        montages, codes = read_montages(self.trials)
        tables, shares = {}, np.zeros((len(donors), len(self)))
        for donor, share in zip(donors, shares, strict=True):
            tables[donor] = np.full((len(montages), self.present.shape[1]), SHARED, np.int32)
            others = rows[self.subjects[rows] != donor]
            for code in np.unique(codes[others]):
                tables[donor][code] = self.roster.counterparts(donor, montages[code], by)
            n_own = len(np.setdiff1d(self.roster.numbers(donor), self.roster.unused))
            n_matched = (self.present[others] & (tables[donor][codes[others]] != SHARED)).sum(1)
            share[others] = np.where(n_matched >= min(2, n_own), n_matched / n_own, 0)
        shares /= np.maximum(shares.sum(axis=0), 1e-12)
        for donor, share in zip(donors, shares, strict=True):
            if share.any():
                subjects, electrodes = np.full(len(self), donor), tables[donor][codes]
                yield replace(self, subjects=subjects, electrodes=electrodes, gains={}), share


def read_montages(trials: Trials) -> tuple[list[Montage], np.ndarray]:
    """The distinct montages in order of appearance, and which of them each trial has."""
    n, subjects, names = len(trials), trials.get("subject"), trials.get("electrode")
    names = trials.layout.channels if names is None else names
    labels = [None] * n if subjects is None else np.broadcast_to(subjects, n).astype(str).tolist()
    if names is None or names.ndim == 1:
        channels = [None if names is None else tuple(names.tolist())] * n
    else:
        channels = list(map(tuple, names.tolist()))
    first_rows: dict[tuple[str | None, Names | None], int] = {}
    keys = enumerate(zip(labels, channels, strict=True))
    codes = np.unique([first_rows.setdefault(key, row) for row, key in keys], return_inverse=True)
    montages = [
        Montage(label, own and tuple(map(str, own)), _positions(trials, row))
        for (label, own), row in first_rows.items()
    ]
    return montages, codes[1]


def _positions(trials: Trials, row: int) -> np.ndarray:
    positions = np.tile([np.nan, np.nan, 0], (trials.layout.shape[0], 1))  # a flat grid has no z
    for column, axis in zip(positions.T, "xyz", strict=True):
        dims, values = {**trials.layout.coords, **trials.coords}.get(axis, ((), np.empty(0)))
        if "channel" in dims:
            values = values[row] if "trial" in dims else values
            column[:] = column if np.isnan(values.astype(float)).all() else values
    # Zeros stand for "unknown", though one contact may be the origin.
    if (unplaced := ~positions.any(axis=1)).sum() > 1:
        positions[unplaced] = np.nan
    return positions


def numbered(n_channels: int) -> Names:
    """The names of channels that have none."""
    return tuple(map(str, range(n_channels)))


def batches(rows: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Cut the numbers of `rows` that each have `shape` into parts which fit the cache."""
    size = max(_BATCH_VALUES // math.prod(shape), 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def sample(rows: np.ndarray, size: int) -> np.ndarray:
    """At most `size` of `rows`, the same on every call."""
    return rows[sample_rows(len(rows), size)]


def scratch(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros in float32, which lie in a temporary file if they are many."""
    if math.prod(shape) <= _MOST_IN_MEMORY:
        return np.zeros(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        # Written out, since a full disk then raises. Writing to a sparse map would crash.
        file.writelines([bytes(4 * math.prod(shape[1:]))] * shape[0])
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+", shape=shape))


def as_one_electrode(
    reader: Reader, prepare: Callable[[Batch], Batch] = lambda batch: batch
) -> tuple[np.ndarray, np.ndarray]:
    """The values and presence of a sample of trials, with each channel as a trial of its own."""
    parts = reader.by_subject(reader.sample(np.arange(len(reader)))).values()
    values = np.concatenate([prepare(reader.read(r)).values[reader.present[r]] for r in parts])
    return values[:, None], np.ones((len(values), 1), bool)


def present_only(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For each electrode, its present trials over and over, so that statistics need no mask."""
    if present.all():
        return values
    turns = np.arange(len(present))[:, None] % np.maximum(present.sum(axis=0), 1)
    trials = np.take_along_axis(np.argsort(~present, axis=0, kind="stable"), turns, axis=0)
    return values[trials, np.arange(present.shape[1])]


def inverse(scale: np.ndarray) -> np.ndarray:
    """``1 / scale``, and 0 for a flat channel."""
    return np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
