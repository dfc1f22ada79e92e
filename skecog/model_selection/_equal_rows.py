"""Find the rows of an array that are equal within rounding, without comparing every pair."""

from typing import Any

import numpy as np

_TOLERANCE = 1e-4  # of a column's spread; float32 network outputs vary by about 1e-6
_SAMPLE = 32  # columns that nominate candidates, and rows that set the scales
_CHUNK = 2**16  # values compared at a time


def equal_rows(values: np.ndarray) -> np.ndarray:
    """For each row of a numeric array ``(n, ...)``, the index of a row that stands for it."""
    labels = np.arange(len(values))
    if len(values) < 2 or not values.size:
        return labels
    rng = np.random.default_rng(0)
    sample = values[rng.choice(len(values), min(_SAMPLE, len(values)), replace=False)]
    sample = sample.reshape(len(sample), -1)
    rows, groups = _candidates(values, sample, rng)
    if len(rows):
        tolerance = _tolerance(sample)
        weights = rng.standard_normal(len(tolerance))
    while len(rows):
        # A random leader, since the first row of sorted data would split off one row a round.
        order, leaders = rng.permutation(len(rows)), np.empty(groups[-1] + 1, dtype=int)
        leaders[groups[order]] = rows[order]
        leaders = leaders[groups]
        sides = _sides(values, rows, leaders, tolerance, weights)
        same = sides == 0
        labels[rows[same]] = leaders[same]
        rows, groups = _split(rows[~same], groups[~same], sides[~same], 1e-6)
    return labels


def _finite(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0)


def _tolerance(sample: np.ndarray) -> np.ndarray:
    """The largest difference in each column that counts as rounding."""
    if sample.dtype.kind != "f":
        return np.zeros(sample.shape[1])
    ranked = np.sort(_finite(sample), axis=0)
    trim = len(ranked) // _SAMPLE  # one outlying row must not set the scale
    low, middle, high = ranked[[trim, len(ranked) // 2, -1 - trim]]
    spread = (high - low) / 2
    # A unit that is mostly silent shows little of its range, so it borrows from the others.
    spread = np.maximum(spread, np.sort(spread)[(len(spread) - 1) * 3 // 4] / 4)
    # In one or two dimensions, distinct rows come that close by chance.
    relative = _TOLERANCE if sample.shape[1] > 2 else 0.0
    return relative * spread + 4 * np.finfo(ranked.dtype).eps * np.abs(middle)


def _candidates(
    values: np.ndarray, sample: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Groups of rows that a few projections of a few columns cannot tell apart."""
    width = sample.shape[1]
    columns = np.sort(rng.choice(width, min(_SAMPLE // 2, width), replace=False))
    index: tuple[Any, ...] = (slice(None), *np.unravel_index(columns, values.shape[1:]))
    tolerance = _tolerance(sample[:, columns])
    weights = rng.standard_normal((3, len(columns))) / np.where(tolerance > 0, tolerance, 1e-3)
    origin, step = _finite(sample[0, columns]).astype(float), _CHUNK // len(columns) // 2
    parts = (values[start : start + step][index] for start in range(0, len(values), step))
    projections = np.concatenate([weights @ (_finite(part) - origin).T for part in parts], axis=1)
    rows, groups = np.arange(len(values)), np.zeros(len(values), dtype=int)
    for weight, keys in zip(weights, projections, strict=True):
        rows, groups = _split(rows, groups, keys[rows], np.abs(weight) @ tolerance)
    return rows, groups


def _split(
    rows: np.ndarray, groups: np.ndarray, keys: np.ndarray, gap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Split groups where their sorted keys jump by more than `gap`, and drop rows left alone."""
    if not len(rows):
        return rows, groups
    # The groups are laid end to end, so that one sort serves all.
    stride = 4 * (np.abs(keys).max() + gap) or 1.0
    places = keys + stride * groups
    order = np.argsort(places)
    rounding = 1e-15 * stride * (groups[-1] + 3)
    starts = np.concatenate([[True], np.diff(places[order]) > gap + rounding, [True]])
    keep = np.flatnonzero(~(starts[:-1] & starts[1:]))
    return rows[order[keep]], np.cumsum(starts[keep]) - 1


def _sides(
    values: np.ndarray,
    rows: np.ndarray,
    leaders: np.ndarray,
    tolerance: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """A hash of the columns in which each row lies above and below its leader; 0 for none."""
    sides = np.zeros(len(rows))
    followers = np.flatnonzero(rows != leaders)
    step = max(_CHUNK // len(weights), 1)
    for start in range(0, len(followers), step):
        part = followers[start : start + step]
        own, led = (values[index[part]].reshape(len(part), -1) for index in (rows, leaders))
        unequal = np.flatnonzero((own != led).any(axis=1))  # most repeats are exact
        difference = _finite(own[unequal]) - _finite(led[unequal])
        beyond = np.abs(difference) > tolerance.astype(difference.dtype)
        other = beyond.any(axis=1)
        sides[part[unequal[other]]] = (np.sign(difference[other]) * beyond[other]) @ weights
    return sides
