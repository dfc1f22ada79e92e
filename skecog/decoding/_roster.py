"""Tell which subject and which electrodes a trial comes from, and read trials in batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from .._parallel import blas_threads, thread_map
from ..trials import Trials, find_absent

SHARED = 0  # the number of every electrode that the decoder has not seen
UNSEEN = -1  # the number of every subject that it has not seen

_BATCH_VALUES, _TASK_VALUES = 2**20, 2**18
_AT_ONCE = 16  # tasks that threads work on while the caller waits

Names = tuple[str, ...]
T = TypeVar("T")


@dataclass
class Roster:
    """The subjects that a decoder knows (``None``: unnamed), and the electrodes of each.

    Electrodes are numbered from 1, subject after subject.
    """

    subjects: list[str | None]
    electrodes: list[Names]

    @classmethod
    def of(cls, trials: Trials) -> "Roster":
        """List the subjects and electrodes of `trials`, in order of appearance."""
        found: dict[str | None, dict[str, None]] = {}
        positions = tuple(map(str, range(trials.layout.shape[0])))
        for subject, names in dict.fromkeys(_labels(trials, np.arange(len(trials)))):
            found.setdefault(subject, {}).update(dict.fromkeys(filter(None, names or positions)))
        return cls(list(found), [tuple(names) for names in found.values()])

    def __add__(self, other: "Roster") -> "Roster":
        return Roster(self.subjects + other.subjects, self.electrodes + other.electrodes)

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
            # A new name is a new subject, unless the decoder was fitted without names.
            possible = [i for i, s in enumerate(self.subjects) if label is None or s is None]
            subject = self._recognise(possible, names, present)
        if subject != UNSEEN:
            numbers = self._match(subject, names, len(present))
            if numbers.any():
                return subject, numbers
        return UNSEEN, np.full(len(present), SHARED)

    def _match(self, subject: int, names: Names | None, width: int) -> np.ndarray:
        """Electrode numbers by name, or by position if either side has no names."""
        own, numbers = self.electrodes[subject], self.numbers(subject)
        if names is not None:
            by_name = dict(zip(own, numbers.tolist(), strict=True))
            matched = np.array([by_name.get(name, SHARED) for name in names])
            if matched.any() or own != tuple(map(str, range(sum(map(bool, names))))):
                return matched
        if width < len(own):
            return np.full(width, SHARED)
        return np.append(numbers, np.full(width - len(own), SHARED))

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
        overlapping = [i for i in possible if known[i].any()]
        return overlapping[0] if names is not None and len(overlapping) == 1 else UNSEEN


class Batch(NamedTuple):
    """Some trials. Absent channels hold zeros."""

    values: np.ndarray  # (trial, channel, freq, time)
    present: np.ndarray  # (trial, channel)
    electrode: np.ndarray  # (trial, channel)
    subject: np.ndarray  # (trial,)

    def arrange(self, subject: int, numbers: np.ndarray) -> "Batch":
        """A copy of one subject's trials, with the electrodes `numbers` in order and no others."""
        rows = np.flatnonzero(self.subject == subject)
        trial, channel = np.nonzero((self.present & (self.electrode != SHARED))[rows])
        present, origin = (np.zeros((len(rows), len(numbers)), kind) for kind in (bool, int))
        place = trial, self.electrode[rows[trial], channel] - numbers[0]
        present[place], origin[place] = True, channel
        values = self.values[rows[:, None], origin]
        values[~present] = 0
        return Batch(values, present, numbers[None], self.subject[rows])


class Source:
    """Trials that are read, checked and matched to a roster only when a batch is asked for."""

    def __init__(self, trials: Trials, roster: Roster, dtype: type) -> None:
        self.trials, self.roster, self.dtype = trials, roster, dtype
        self.shape = channel_shape(trials)
        # A trigger channel spells out the label, so a decoder that read it would seem perfect.
        ignored = np.asarray(trials.get("bad"), bool) | (trials.get("channel_type") == "stim")
        self.ignored = np.broadcast_to(ignored, trials.values.shape[:2])
        self._identified: dict[tuple, tuple[int, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.trials)

    @cached_property
    def subjects(self) -> np.ndarray:
        """Each trial's subject. This reads, and so checks, all the data."""
        return np.concatenate(list(self.map(lambda batch: batch.subject)))

    def split(
        self, rows: np.ndarray | None = None, n_values: int = _BATCH_VALUES
    ) -> list[np.ndarray]:
        """Cut `rows`, or all trials, into batches of a few megabytes."""
        rows = np.arange(len(self)) if rows is None else rows
        size = max(n_values // math.prod(self.trials.layout.shape), 1)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def map(self, function: Callable[[Batch], T], rows: np.ndarray | None = None) -> Iterator[T]:
        """Apply `function` to batches on all cores, which are idle whenever a result is yielded."""

        def task(part: np.ndarray) -> T:
            with blas_threads(1):  # its threads would go on spinning, and stall torch's
                return function(self.read(part))

        parts = self.split(rows, _TASK_VALUES)
        for start in range(0, len(parts), _AT_ONCE):
            yield from list(thread_map(task, parts[start : start + _AT_ONCE]))

    def sample(self, rows: np.ndarray, size: int) -> np.ndarray:
        """At most `size` of `rows`, the same on every call."""
        return np.sort(np.random.default_rng(0).permutation(rows)[:size])

    def read(self, rows: np.ndarray) -> Batch:
        """Load the trials `rows`."""
        values: np.ndarray = np.asarray(self.trials.values[rows], dtype=self.dtype)
        values[self.ignored[rows]] = np.nan
        present = ~find_absent(values, self.trials.layout, rows)
        values[~present] = 0
        found = map(self._identify, _labels(self.trials, rows), present)
        subject, electrode = map(np.array, zip(*found, strict=True))
        return Batch(values.reshape(*present.shape, *self.shape), present, electrode, subject)

    def _identify(self, label: tuple, present: np.ndarray) -> tuple[int, np.ndarray]:
        named = label[0] is not None and label[0] in self.roster.subjects
        key = label if named else (*label, present.tobytes())
        if key not in self._identified:
            self._identified[key] = self.roster.identify(label[0], label[1], present)
        return self._identified[key]


def channel_shape(trials: Trials) -> tuple[int, int]:
    """One channel's values as ``(features, time)``."""
    dims, shape = trials.layout.dims[1:], trials.layout.shape[1:]
    n_times = shape[-1] if dims and dims[-1] != "freq" else 1
    return math.prod(shape) // n_times, n_times


def _labels(trials: Trials, rows: np.ndarray) -> Iterator[tuple[str | None, Names | None]]:
    """Each trial's subject and channel names, as text."""
    subjects, names = trials.get("subject"), trials.get("electrode")
    names = trials.layout.channels if names is None else names
    if subjects is not None:
        subjects = np.broadcast_to(subjects, len(trials))
    shared = None if names is None or names.ndim == 2 else tuple(map(str, names.tolist()))
    for row in rows:
        own = shared if names is None or shared else tuple(map(str, names[row].tolist()))
        yield None if subjects is None else str(subjects[row]), own
