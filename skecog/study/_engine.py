"""Fit, score and test every layer's models, a block of sites at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from .._parallel import n_threads, parallel_map, thread_map
from ..encoding import RidgeSolver
from ..stats import Bootstrap, CorrelationNull, Observed, Permutations

_BLOCK_TARGETS = 768
_FEWEST_TARGETS = 64  # below which a block is not worth a core of its own
_GLIMPSE = 256  # rows that show the size of a target

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Engine:
    """All that the blocks have in common. A cluster's workers each receive it once."""

    layers: list[tuple[RidgeSolver, Any]]  # with the projected validation and test features
    sizes: tuple[int, int, int]  # of the parts
    inside: np.ndarray  # (band, freq)
    permutations: Permutations
    weights: np.ndarray  # of the bootstrap; no rows if there is nothing to choose
    device: str | None


def decompose(
    features: Mapping[str, np.ndarray],
    parts: list[np.ndarray],
    pictures: np.ndarray,
    n_targets: int,
    device: str | None,
) -> list[tuple[RidgeSolver, Any]]:
    """One solver per layer, which serves every target."""
    train, held_out = parts[0], np.concatenate(parts[1:])

    def one(name: str) -> tuple[RidgeSolver, Any]:
        solver = RidgeSolver(features[name][train], groups=pictures[train], device=device)
        return solver, solver.project(features[name][held_out])

    widest_first = sorted(features, key=lambda name: -features[name].shape[1])
    # In turn on a device: CUDA's linear algebra must not be first used by two threads at once.
    solvers = thread_map(one, widest_first, None if device is None else 1)
    solved = dict(zip(widest_first, solvers, strict=True))
    return [solved[name] for name in features]


def run_blocks(
    engine: Engine, values: np.ndarray, rows: np.ndarray, n_jobs: int | None, bar: tqdm
) -> Arrays:
    """Run all sites of `values` (stimulus, site, freq, window); `rows` are the parts in turn."""
    n_sites, per_site = values.shape[1], math.prod(values.shape[2:])
    n_blocks = math.ceil(n_sites * per_site / _BLOCK_TARGETS)
    n_blocks += -n_blocks % n_threads(n_jobs)
    step = max(math.ceil(n_sites / n_blocks), _FEWEST_TARGETS // per_site)

    blocks = (values[rows, start : start + step] for start in range(0, n_sites, step))
    found = []
    for block in parallel_map(_run_block, blocks, n_jobs, shared=(engine,)):
        found.append(block)
        bar.update(block["r"].size)
    maxima = np.max([block.pop("null_max") for block in found], axis=0)
    joined = {name: np.concatenate([block[name] for block in found], axis=1) for name in found[0]}
    return joined | {"null_max": maxima}


def _run_block(engine: Engine, values: np.ndarray) -> Arrays:
    """Arrays with sites as their second axis, and ``null_max``."""
    shape = values.shape[1:]
    table, mean = _standardise(values.reshape(len(values), -1))
    train, valid, test = np.split(table, np.cumsum(engine.sizes[:2]))
    train = _fill_absent(train)
    observed, null = Observed(valid), CorrelationNull(test, engine.permutations, engine.device)
    votes = _Votes(valid.reshape(-1, *shape), engine.inside, engine.weights)

    def model(layer: tuple[RidgeSolver, Any]) -> tuple[Arrays, np.ndarray, np.ndarray]:
        fit = layer[0].solve(train)
        for_valid, for_test = np.split(fit.predict_projected(layer[1]), [len(valid)])
        tested = null.test(for_test)
        scores = {
            "r": tested.r,
            "r_valid": observed.correlate(for_valid),
            "statistic": tested.statistic,
            "uncorrected_p_value": tested.p_value,
            "uncorrected_threshold": tested.threshold,
            "alpha": fit.alpha,
        }
        return scores, tested.maxima, for_valid

    models, maxima = [], []
    for scores, highest, for_valid in thread_map(model, engine.layers):  # if a block is alone
        models.append(scores)
        maxima.append(highest)
        votes.add(for_valid.reshape(-1, *shape))
    found = {name: np.reshape([m[name] for m in models], (-1, *shape)) for name in models[0]}
    found |= _choose(found["r_valid"], engine.inside, votes.choices)
    return found | {"mean_response": mean.reshape(1, *shape), "null_max": np.max(maxima, axis=0)}


def _standardise(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Targets near 0 and of about size 1, so that no unit or offset costs digits; and the means.

    Ridge and r ignore both changes, so nothing passes from the test rows to the fit.
    """
    table = table.astype(np.result_type(table, np.float32), copy=False)
    mean = _present_mean(table)
    centred = table - mean
    size = np.fmax.reduce(np.abs(centred[:_GLIMPSE]))
    centred /= np.where(size > 0, size, 1)
    return centred, mean


def _present_mean(table: np.ndarray) -> np.ndarray:
    mean = np.full(len(table), 1 / len(table), table.dtype) @ table
    if (partial := np.isnan(mean)).any():
        with np.errstate(invalid="ignore"):
            columns = table[:, partial]
            mean[partial] = np.nansum(columns, axis=0) / (~np.isnan(columns)).sum(axis=0)
    return mean


def _fill_absent(train: np.ndarray) -> np.ndarray:
    absent = np.isnan(train)
    return np.where(absent, np.nan_to_num(_present_mean(train)), train) if absent.any() else train


def _band_means(r: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """From (..., site, freq, window) to (..., site, band, window)."""
    return np.stack([r[..., band, :].mean(axis=-2) for band in inside], axis=-2)


class _Votes:
    """The (layer, window) that each bootstrap sample would choose, as the layers go by."""

    def __init__(self, valid: np.ndarray, inside: np.ndarray, weights: np.ndarray) -> None:
        self._used = inside.any(axis=0)
        self._inside, self._seen = inside[:, self._used], 0
        self._bootstrap = Bootstrap(self._table(valid), weights) if len(weights) else None
        self._best = np.full((len(weights), valid.shape[1], len(inside)), -np.inf)
        self.choices = np.zeros(self._best.shape, dtype=int)  # layer * n_windows + window

    def _table(self, values: np.ndarray) -> np.ndarray:
        return (values if self._used.all() else values[:, :, self._used]).reshape(len(values), -1)

    def add(self, predicted: np.ndarray) -> None:
        if self._bootstrap is None:
            return
        _, n_sites, _, n_windows = predicted.shape
        r = self._bootstrap.correlate(self._table(predicted))
        scores = _band_means(r.reshape(len(r), n_sites, -1, n_windows), self._inside)
        better = scores.max(axis=-1) > self._best
        self._best[better] = scores.max(axis=-1)[better]
        self.choices[better] = self._seen + scores.argmax(axis=-1)[better]
        self._seen += n_windows


def _choose(r_valid: np.ndarray, inside: np.ndarray, votes: np.ndarray) -> Arrays:
    """Each (band, site)'s best layer and window, and the share of `votes` that agree."""
    scores = _band_means(r_valid, inside).transpose(2, 1, 0, 3)
    layer, window = np.divmod(scores.reshape(*scores.shape[:2], -1).argmax(-1), scores.shape[-1])
    voted = np.divmod(votes.transpose(0, 2, 1), scores.shape[-1])
    found = {"layer_index": layer, "window_index": window}
    for name, chosen, others in zip(["layer", "window"], [layer, window], voted, strict=True):
        agree = (others == chosen).mean(axis=0) if len(votes) else np.ones(chosen.shape)
        found[f"{name}_stability"] = agree
    return found
