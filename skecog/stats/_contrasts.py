"""The t and F statistics of many cells under many permutations, as matrix products.

A *cell* is one tested value of a channel, such as a time and frequency. A *unit* is an independent
sample: the mean of a stimulus's repeats, of a block of trials, or a single trial. Arrays of units
have the shape (unit, channel, cell), and are NaN where a channel is absent.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import fft, stats

from .._arrays import group_means
from .._warnings import warn
from ..model_selection import Exchangeability
from ..trials import trial_coord
from ._null import SignFlips

_FEWEST_STIMULI = 20  # with fewer, a test across stimuli has hardly any power


class OneSample:
    """Student's t against zero, for any signs of the units.

    Flipping signs leaves each cell's sum of squares as it is. With that scaled to 1, the signed
    sum ``s`` is one matrix product, and ``t = s * sqrt((n - 1) / (n - s**2))``.
    """

    def __init__(self, means: np.ndarray) -> None:
        self.shape = means.shape[1:]
        self.n = (~np.isnan(means[:, :, :1])).sum(axis=0).astype(np.float32)
        self.scaled = _unit_columns(np.nan_to_num(means))

    def __call__(self, signs: np.ndarray) -> np.ndarray:
        """The statistic (draw, channel, cell) for `signs` of shape (draw, unit)."""
        sums = (signs @ self.scaled).reshape(-1, *self.shape)
        rest = np.maximum(self.n - sums * sums, 1e-6 * self.n.clip(min=1))
        return sums * np.sqrt((self.n - 1).clip(min=0) / rest)

    def less_skew(self) -> np.ndarray:
        """The observed statistic (channel, cell), made smaller where skewness inflates it.

        Sign flips assume symmetry. Values with a long lower tail, such as logarithms of power,
        give large positive t more often. Hall's transformation undoes that. A channel's cells
        share one estimate of the skewness, since a sample that gives a large t hides its own.
        """
        t = self(np.ones((1, len(self.scaled)), np.float32))[0]
        values, n = self.scaled.reshape(-1, *self.shape), self.n.clip(min=1)
        mean = values.sum(axis=0) / n  # and the sum of squares is 1
        third = (values**3).sum(axis=0) / n - 3 * mean / n + 2 * mean**3
        skewness = third / np.maximum(1 / n - mean**2, 1e-6 / n) ** 1.5
        bend = t * skewness.mean(axis=1, keepdims=True) / (3 * np.sqrt(n))
        bend = bend.clip(-1, 0)  # t is never raised, and keeps at least a third of its size
        return t * (1 + bend + bend**2 / 3)


class OneWay:
    """The F of a one-way analysis of variance, for any labelling of the units.

    Without `equal_var`, each class's sum of residuals is divided by its own standard error, as in
    a sandwich estimator, so that a small, noisy class does not pass for an effect. The two
    statistics have the same scale.
    """

    def __init__(self, means: np.ndarray, strata: np.ndarray, equal_var: bool) -> None:
        self.shape, self.equal_var = means.shape[1:], equal_var
        self.present = (~np.isnan(means[:, :, 0])).astype(np.float32)
        # Subtracting a value of the cell's own first makes a constant exactly 0.
        means = means - np.fmax.reduce(means)
        self.scaled = _unit_columns(np.nan_to_num(means - group_means(means, strata)[strata]))
        self.squares = None if equal_var else self.scaled**2

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        """The statistic (draw, channel, cell) for class codes `labels` of shape (draw, unit)."""
        n_classes, n = labels.max() + 1, self.present.sum(axis=0)[:, None].clip(min=1)
        explained = np.zeros((len(labels), *self.shape), np.float32)
        for label in range(n_classes):
            members = (labels == label).astype(np.float32)
            sizes = (members @ self.present)[..., None]
            sums = (members @ self.scaled).reshape(explained.shape)
            if self.squares is None:
                explained += sums * sums / sizes.clip(min=1)
            else:
                share, own = sizes / n, (members @ self.squares).reshape(explained.shape)
                variance = (1 - 2 * share) * own + share**2
                explained += sums * sums * (1 - share) / np.maximum(variance, 1e-6)
        freedom = np.float32(n_classes - 1)
        if self.squares is not None:
            return explained / freedom
        return explained / np.maximum(1 - explained, 1e-6) * (n - 1 - freedom).clip(min=0) / freedom

    def noise_differs(self, labels: np.ndarray) -> bool:
        """Whether classes of unequal size clearly differ in their variance, which misleads F."""
        sizes = np.bincount(labels)
        if sizes.min() < 2 or sizes.max() < 1.2 * sizes.min() or not self.scaled.any():
            return False
        residuals = self.scaled - group_means(self.scaled, labels)[labels]
        noise = np.einsum("ij,ij->i", residuals, residuals) * (sizes / (sizes - 1))[labels]
        return stats.kruskal(*(noise[labels == k] for k in range(len(sizes)))).pvalue < 1e-3


def _unit_columns(values: np.ndarray) -> np.ndarray:
    """`values` as a float32 matrix (unit, channel x cell) whose columns have length 1, or 0."""
    columns = values.reshape(len(values), -1)
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns, dtype=float))
    return np.divide(columns, np.where(lengths > 0, lengths, 1), out=np.empty(columns.shape, "f4"))


def independent_units(trials: xr.DataArray) -> np.ndarray:
    """Each trial's unit in a test against zero: its stimulus, if there are enough, or itself."""
    if len(trials) < 2:
        raise ValueError(f"X has {len(trials)} trial. Pass single trials, not their average.")
    units = Exchangeability.from_trials(trials).units
    return units if units.max() + 1 >= _FEWEST_STIMULI else np.arange(len(trials))


def draw_signs(n_units: int, n_permutations: int, rng: np.random.Generator) -> np.ndarray:
    """Random signs of shape (1 + n_permutations, unit). The first row is the data as observed."""
    return np.vstack([np.ones(n_units, np.float32), SignFlips(n_units, n_permutations, rng).signs])


def drift_factors(trials: xr.DataArray, levels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """By how much slow drift widens the standard error of each channel's mean. Mostly 1.

    `levels` is (trial, channel). Its mean is the zeroth term of its cosine transform over the
    trials in order of time, so the next two terms show how large drift alone would make it.
    """
    runs, onsets = trial_coord(trials, "run"), trial_coord(trials, "onset")
    keys = [pd.factorize(key, sort=True)[0] for key in (onsets, runs) if key is not None]
    centred = np.nan_to_num(levels - group_means(levels, np.zeros(len(levels), int)))
    varying = centred.any(axis=0)
    n, factors = len(levels), np.ones(levels.shape[1])
    if not keys or n < 20 or not varying.any():
        return factors
    order = np.lexsort([np.random.default_rng(0).random(n), *keys])
    scaled = _unit_columns(centred[:, varying])
    power = n * fft.dct(scaled[order], axis=0, norm="ortho")[1 : 1 + n // 10] ** 2
    # Without drift each term's power is 1. Correlated channels count as fewer.
    freedom = len(power) / np.square(scaled.T @ scaled).mean()
    if stats.chi2.sf(power.mean() * freedom, freedom) > 0.005:
        return factors
    # Two terms are few, and drift is strongest at the zeroth, so this errs on the high side.
    slowest = np.maximum(power[:2].mean(axis=0), 1.5 * max(power[:2].mean(), power.mean()))
    known = np.square(group_means(scaled, units)).sum(axis=0) / (units.max() + 1) ** 2
    factors[varying] = np.sqrt(1 + (slowest - 1).clip(min=0) / n**2 / known.clip(min=1e-12))
    warn(
        "The values drift from trial to trial, so their mean is less certain than the number of "
        f"trials suggests, and t was divided by about {np.median(factors):.1f}. Subtracting each "
        "trial's own baseline would remove the drift."
    )
    return factors


@dataclass(frozen=True)
class Labellings:
    """The classes of the units, as observed (the first row of `labels`) and as permuted."""

    names: np.ndarray  # (class,)
    labels: np.ndarray  # (1 + n_permutations, unit)
    units: np.ndarray  # (trial,)
    strata: np.ndarray  # (unit,)
    runs: np.ndarray | None  # (trial,): runs whose offsets can be removed

    @classmethod
    def draw(
        cls, trials: xr.DataArray, y: np.ndarray, n_permutations: int, rng: np.random.Generator
    ) -> Self:
        """Permute the labels `y` as the design of `trials` allows."""
        classes, names = pd.factorize(y, sort=True)
        if not 2 <= len(names) <= len(y) / 2 or classes.min() < 0:
            raise ValueError(
                f"y holds {len(names)} distinct labels for {len(y)} trials. Give every trial a "
                "class, with two or more classes that recur. For a measurement, bin it first."
            )
        y, single = classes.astype(str), np.arange(len(y))
        exchange = Exchangeability.from_trials(trials, y)
        if pd.Series(y).groupby(exchange.units).nunique().max() > 1:
            # The label changes between the repeats of a stimulus, so they trade with each other.
            exchange = Exchangeability(single, exchange.units, exchange.notes)
        elif exchange.units.max() + 1 == len(names):
            # Each class is one stimulus, so the question is whether these stimuli differ.
            exchange = Exchangeability.from_trials(trials, y, groups=single)
        if exchange.units.max() + 1 == len(names):
            raise ValueError(
                "Each class of y was shown in a single run or block, so it cannot be told from "
                "drift. The classes must alternate, or recur in several blocks."
            )
        exchange.check_something_moves(y)
        for note in exchange.notes:
            warn(note)
        observed = classes[np.unique(exchange.units, return_index=True)[1]]
        permuted = (observed[exchange.draw_units(rng)] for _ in range(n_permutations))
        runs = trial_coord(trials, "run")
        if runs is not None:
            runs = pd.factorize(runs)[0]
            mixed = pd.Series(classes).groupby(runs).nunique().min() > 1
            runs = runs if mixed else None
        labels = np.array([observed, *permuted])
        return cls(np.asarray(names), labels, exchange.units, exchange.strata, runs)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average trials into units, less each run's offset."""
        if self.runs is not None:
            values = values - np.fmax.reduce(values)  # so that a constant stays exactly constant
            values -= group_means(values, self.runs)[self.runs]
        return group_means(values, self.units)


def read_labels(trials: xr.DataArray, y: ArrayLike | str) -> np.ndarray:
    """One label for each trial, from an array or from the name of a coordinate."""
    labels = trial_coord(trials, y) if isinstance(y, str) else np.asarray(y)
    if labels is None or labels.shape != (len(trials),):
        known = [name for name, coord in trials.coords.items() if coord.dims == ("trial",)]
        raise ValueError(
            f"y must give a class to each of the {len(trials)} trials, or name one of their "
            f"coordinates {known}."
        )
    return labels
