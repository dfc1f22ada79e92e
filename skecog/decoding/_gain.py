"""Undo a change of gain between the trials of fit and later ones.

Band powers and mean responses shift with the gain: in V1, a gain of 0.8 took a linear decoder from
81% to 25%. So each trial is divided by its own size. Where that size tells the classes apart, as
with spike counts, only the trials of a whole call can show a gain, and they are divided together.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from .._warnings import warn
from ._subjects import SHARED, UNSEEN, Batch, Reader, as_one_electrode, inverse, present_only

GAIN_CORRECTIONS = ("auto", "trial", "batch", None)

_FEWEST_VALUES = 32  # in a trial; from fewer, its size says more of chance than of any gain
_FEWEST_TRIALS = 20  # in a batch
_LEAST_CHANGE = np.log(1.1)


@dataclass(frozen=True)
class Gain:
    """How the gain is corrected, and the usual sizes that it is judged by."""

    mode: str | None = None  # "trial", "batch" or None
    weights: np.ndarray | None = None  # on `_amplitudes`, by electrode number
    # By subject, of the log sizes: the median, the lowest and highest class's, and their spread.
    usual: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)

    @classmethod
    def learn(cls, mode: str | None, reader: Reader, y: np.ndarray) -> "Gain":
        """Measure the training trials. ``"auto"`` is ``"trial"`` where a trial can show a gain."""
        if mode is None:
            return cls()
        values, present = as_one_electrode(reader)
        if mode == "auto":
            n_values = np.median(reader.present.sum(axis=1)) * np.prod(reader.shape)
            are_counts = values.min() == 0
            mode = "batch" if are_counts or n_values < _FEWEST_VALUES else "trial"
        return cls(mode, _weights(values, present)).extend(reader, y)

    def extend(self, reader: Reader, y: np.ndarray) -> "Gain":
        """Add the subjects of `reader`, who come last in its roster."""
        if self.weights is None:
            return self
        weights, usual = [self.weights], dict(self.usual)
        for subject, rows in reader.by_subject().items():
            if subject >= 0:
                batch = reader.read(reader.sample(rows)).arrange(reader.roster.numbers(subject))
                weights.append(_weights(batch.values, batch.present))
        gain = replace(self, weights=np.concatenate(weights))
        if self.mode == "trial":
            return gain
        sizes = gain.sizes(reader)
        for subject, rows in reader.by_subject(np.flatnonzero(sizes)).items():
            logs = np.log(sizes[rows])
            by_class = [float(np.median(logs[y[rows] == label])) for label in np.unique(y[rows])]
            usual[subject] = float(np.median(logs)), min(by_class), max(by_class), float(logs.std())
        return replace(gain, usual=usual)

    def sizes(self, reader: Reader) -> np.ndarray:
        """Each trial's size beside those in fit. A gain multiplies it, and about 1 is usual."""
        sizes = np.empty(len(reader))
        for rows in reader.batches():
            sizes[rows] = self._sizes(reader.read(rows))
        return sizes

    def correct_trials(self, batch: Batch) -> Batch:
        """In the mode ``"trial"``, overwrite the batch with trials of size 1."""
        if self.mode == "trial":
            batch.values[...] *= inverse(self._sizes(batch))[:, None, None, None]
        return batch

    def correct_batch(self, reader: Reader) -> Reader:
        """In the mode ``"batch"``, rescale each subject whose size no mix of classes explains."""
        if self.mode != "batch" or len(reader) < _FEWEST_TRIALS:
            return reader
        sizes, factors = self.sizes(reader), {}
        for subject, rows in reader.by_subject(np.flatnonzero(sizes)).items():
            if subject in self.usual and len(rows) >= _FEWEST_TRIALS:
                usual, low, high, spread = self.usual[subject]
                margin = max(4 * spread / np.sqrt(len(rows)), _LEAST_CHANGE)
                if not low - margin <= (found := np.median(np.log(sizes[rows]))) <= high + margin:
                    factors[subject] = float(np.exp(found - usual))
        if factors:
            names = (None if s == UNSEEN else reader.roster.subjects[s] for s in factors)
            whose = ("X" if name is None else f"subject {name!r}" for name in names)
            shown = ", ".join(f"{factor:.2g}" for factor in factors.values())
            warn(
                f"The trials of {', '.join(whose)} are {shown} times as large as in fit, and are "
                "divided by that. If this is no change of gain, fit with gain_correction=None."
            )
        return replace(reader, gains=factors)

    def _sizes(self, batch: Batch) -> np.ndarray:
        """The mean over channels, in which none counts for more than 4 times their upper quartile.

        Otherwise an artefact on one channel would shrink all the others.
        """
        assert self.weights is not None
        weights = self.weights[batch.electrodes]
        counted = batch.present & weights.any(axis=(2, 3))
        known = counted & (batch.electrodes != SHARED)
        counted = np.where(known.any(axis=1, keepdims=True), known, counted)
        sizes = (_amplitudes(batch.values) * weights).sum(axis=(2, 3)) * counted
        n = counted.sum(axis=1, keepdims=True).clip(1)
        quartile = np.take_along_axis(np.sort(sizes), -1 - (n + 1) // 4, axis=1)
        return np.minimum(sizes, np.where(quartile > 0, 4 * quartile, np.inf)).sum(axis=1) / n[:, 0]


def _amplitudes(values: np.ndarray) -> np.ndarray:
    """The mean absolute value, and the mean absolute step in time: (trial, channel, 2, freq)."""
    steps = np.diff(values) if values.shape[3] > 1 else np.zeros_like(values)
    return np.stack([np.abs(values).mean(axis=3), np.abs(steps).mean(axis=3)], axis=2)


def _weights(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Weights on `_amplitudes` that give a size near 1: (channel, 2, freq).

    Only the steadier of the two amplitudes is used. Steps are steadier in field potentials, whose
    slow waves vary most. Values are steadier under a large offset, which a wrong gain would turn
    into noise.
    """
    amplitudes = present_only(_amplitudes(values), present)
    usual = np.minimum(amplitudes, np.quantile(amplitudes, 0.95, axis=0)).mean(axis=0)
    weights = inverse(usual * (usual > 0).sum(axis=2, keepdims=True))
    low, high = np.quantile((amplitudes * weights).sum(axis=(1, 3)), [0.25, 0.75], axis=0)
    unsteadiness = np.divide(high - low, high, out=np.full(2, np.inf), where=high > 0)
    return (weights * np.eye(2)[unsteadiness.argmin(), :, None]).astype(np.float32)
