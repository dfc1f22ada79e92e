"""Score and test every layer's predictions, and choose layers and windows, in blocks of sites."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from .._arrays import centre_for_sign_flips, inverse_length, summing_matrix, unit_vectors
from .._parallel import n_threads, parallel_map
from ..stats import CorrelationNull, Permutations, SignFlips, find_clusters
from ._design import N_GROUPS, Folds
from ._predict import Predictions, Responses, RidgeLayer

CLUSTER_THRESHOLD = 1.96  # what the statistic of every model in a cluster exceeds
N_FLIPPED = 128  # sets of images whose signs are flipped together; more would add little power

_BLOCK_TARGETS = 768
_FEWEST_TARGETS = 64  # below which a block is not worth a core of its own
_CLIP = 1.2  # forward predictions, in units of their root mean square

Arrays = dict[str, np.ndarray]
Block = tuple[np.ndarray, dict[int, Predictions]]


@dataclass(frozen=True)
class Engine:
    """All that the blocks have in common. A cluster's workers each receive it once."""

    layers: list[RidgeLayer | None]  # None for an encoder, whose predictions come with each block
    models: np.ndarray  # (layer,): each layer's model, from 0
    folds: Folds
    groups: np.ndarray  # (image,): for resampling, in the order of the folds
    inside: np.ndarray  # (band, freq)
    flips: SignFlips
    permutations: Permutations | None  # for the thesis's threshold, with a single split
    multipliers: np.ndarray  # (resample, group), for the stability of the choices
    clusters: bool
    device: str | None


def tested_steps(folds: Folds) -> list[slice]:
    """The images whose predictions are tested."""
    return folds.tests if folds.valid else folds.steps()[1:]


def run_blocks(
    engine: Engine, y: np.ndarray, given: dict[int, Predictions], n_jobs: int | None, bar: tqdm
) -> Arrays:
    """Run all sites of `y` (image, site, freq, window). `given` has the encoders' predictions."""
    n_sites, per_site = y.shape[1], math.prod(y.shape[2:])
    n_blocks = math.ceil(n_sites * per_site / _BLOCK_TARGETS)
    n_blocks += -n_blocks % n_threads(n_jobs)
    step = max(math.ceil(n_sites / n_blocks), _FEWEST_TARGETS // per_site)

    def blocks() -> Iterator[Block]:
        for start in range(0, n_sites, step):
            targets = slice(start * per_site, (start + step) * per_site)
            own = {layer: predictions.of_targets(targets) for layer, predictions in given.items()}
            yield y[:, start : start + step], own

    found = []
    for block in parallel_map(_run_block, blocks(), n_jobs, shared=(engine,)):
        found.append(block)
        bar.update(block["statistic"].size)
    maxima = np.max([block.pop("null_max") for block in found], axis=0)
    joined = {name: np.concatenate([block[name] for block in found], axis=-3) for name in found[0]}
    return joined | {"null_max": maxima}


def _run_block(engine: Engine, block: Block) -> Arrays:
    """Arrays that end in (site, freq or band, window or 1), and ``null_max``."""
    values, given = block
    folds, shape = engine.folds, values.shape[1:]
    table = np.ascontiguousarray(values).reshape(len(values), -1)
    y = np.nan_to_num(table) if np.isnan(table).any() else table  # an absent response is the mean
    responses, test = Responses(y, folds, engine.device), _Test(engine, table, y, shape)
    scorers = [_Scorer(table[rows], engine.groups[rows]) for rows in folds.tests]
    validator = folds.valid and _Scorer(table[folds.valid], engine.groups[folds.valid])

    def by_band(scores: np.ndarray) -> np.ndarray:
        scores = scores.reshape(*scores.shape[:-1], *shape)
        weights = (engine.inside / engine.inside.sum(axis=1, keepdims=True)).astype(np.float32)
        return scores if shape[1] == 1 == len(weights) else weights @ scores

    per_layer, scores, criteria, resampled, maxima = [], [], [], [], []
    for number, layer in enumerate(engine.layers):
        predicted = given[number] if layer is None else layer.predict(responses)
        held_out, forward = predicted.held_out, predicted.forward
        if validator:
            for_valid, forward = np.split(held_out[0], [validator.n_images])
            held_out, valid = [forward], validator.score(for_valid)
        # (fold, 1 + group, target): r, and then each group's share of its sampling error
        score = np.array([s.score(p) for s, p in zip(scorers, held_out, strict=True)])
        r_valid = valid[:1] if validator else predicted.inner_r.astype(np.float32)
        deviations = score[:, 1:].mean(axis=0)
        inflation = 1.0 if validator else _inflation(score[:, 0].mean(axis=0), folds.n_images)
        score[:, 1:] *= inflation
        assert forward is not None
        tested, highest = test.run(forward)
        per_layer.append(
            tested
            | {
                "fold_r": score[:, 0].copy(),
                "fold_r_valid": r_valid,
                "error": inflation * np.linalg.norm(deviations, axis=0),
                "alpha": np.exp(np.log(predicted.alpha).mean(axis=0)),
            }
        )
        maxima.append(highest)
        scores.append(by_band(score))
        criteria.append(by_band(r_valid))
        resampled.append(by_band(valid[1:] if validator else deviations))

    found = {
        name: np.stack([layer[name].reshape(*first.shape[:-1], *shape) for layer in per_layer], -4)
        for name, first in per_layer[0].items()
    }
    all_scores, criterion = np.stack(scores, axis=2), np.stack(criteria, axis=1)
    found |= _nested_scores(all_scores, criterion[:, None], engine.models)
    found |= _choose(criterion.mean(axis=0), np.stack(resampled, axis=1), engine.multipliers)
    return found | {"null_max": np.max(maxima, axis=0)}


def _inflation(r: np.ndarray, n_images: int) -> np.ndarray:
    """By how much a cross-validated r varies more than its images' influences suggest.

    Each fold trains on the others, so the chance likeness of two folds counts twice, which up to
    doubles the variance. Where r is within reach of chance, the choice of the penalty follows that
    likeness too: simulations then gave a factor of 2.1 to 2.5 with heavy tails, which 3 covers.
    """
    near_chance = 1 / (1 + (r * math.sqrt(n_images) / 6) ** 4)
    return np.sqrt(2 + near_chance)


class _Scorer:
    """Pearson's r within one set of images, and how much each group of images moves it.

    For unit vectors ``p`` and ``y``, an image's influence on ``r = p'y`` is
    ``p y - r (p^2 + y^2) / 2``. The influences add up to 0, and their squares to the variance of r.
    """

    def __init__(self, values: np.ndarray, groups: np.ndarray) -> None:
        self.n_images, self._add = len(values), summing_matrix(groups, N_GROUPS)
        absent = np.isnan(values)
        self._partial = np.flatnonzero(absent.any(axis=0))
        self._present = ~absent[:, self._partial]
        self._unit = unit_vectors(self._fill(np.nan_to_num(values)))
        self._squares = self._add @ np.square(self._unit)

    def _fill(self, values: np.ndarray) -> np.ndarray:
        """Give the images without a response the mean of the others, so that they do not count."""
        if len(self._partial):
            some = values[:, self._partial]
            some -= some[self._present.argmax(axis=0), np.arange(some.shape[1])]
            mean = (some * self._present).sum(axis=0) / self._present.sum(axis=0).clip(min=1)
            values[:, self._partial] = np.where(self._present, some, mean)
        return values

    def score(self, predicted: np.ndarray) -> np.ndarray:
        """An array (1 + group, target) of r and the groups' influences; 0 for a constant."""
        p = self._fill(predicted - predicted[0])
        p -= np.full(len(p), 1 / len(p), np.float32) @ p
        products = self._add @ (p * self._unit)
        squares = self._add @ np.square(p, out=p)
        scale = inverse_length(squares.sum(axis=0), 1e-30)
        r = (products.sum(axis=0) * scale).clip(-1, 1)
        squares *= scale**2
        influence = products * scale - r / 2 * (squares + self._squares)
        # A group with much of the variance pulls r towards itself, which hides its influence.
        leverage = np.maximum(squares, self._squares).clip(max=0.8)
        return np.vstack([r, influence / (1 - leverage)])


class _Test:
    """Test whether the products of forward predictions and responses have a positive mean."""

    def __init__(
        self, engine: Engine, table: np.ndarray, y: np.ndarray, shape: tuple[int, ...]
    ) -> None:
        self._engine, self._shape, self._steps = engine, shape, tested_steps(engine.folds)
        rows = slice(self._steps[0].start, len(y))
        # The weights add up to 0, so the centre matters to the flips alone, and not to the sum.
        self._y, n_flipped = y[rows] - centre_for_sign_flips(y), engine.flips.signs.shape[1]
        self._add = summing_matrix(np.arange(len(self._y)) % n_flipped, n_flipped)
        self._thesis = None
        if engine.permutations is not None:
            self._thesis = CorrelationNull(table[rows], engine.permutations, engine.device)

    def run(self, forward: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Each target's test, and the largest statistic (or cluster) of each sign flip."""
        engine = self._engine
        if self._thesis is not None:
            threshold = self._thesis.threshold(forward)
            forward = forward - forward[0]
            forward -= forward.mean(axis=0)
        products = self._weights(forward[-len(self._y) :])
        products *= self._y
        found = engine.flips.test(self._add @ products, engine.device, temper=True)
        if self._thesis is None:
            threshold = (found.null.max(axis=0) * math.sqrt(2 / engine.folds.n_images)).clip(max=1)
        tested = {
            "statistic": found.statistic,
            "uncorrected_p_value": found.p_value,
            "uncorrected_threshold": threshold,
        }
        if not engine.clusters:
            return tested, found.null.max(axis=1)
        observed, null = (
            find_clusters(maps.reshape(-1, *self._shape[1:]), CLUSTER_THRESHOLD)
            for maps in (found.statistic, found.null)
        )
        tested["cluster_mass"] = observed.paint(observed.masses).ravel()
        return tested, null.largest().reshape(len(found.null), -1).max(axis=1)

    def _weights(self, forward: np.ndarray) -> np.ndarray:
        """What each response is multiplied by. A step's weights depend on no later prediction."""
        weights, total = np.empty_like(self._y), np.zeros(forward.shape[1], np.float32)
        for step in self._steps:
            rows = slice(step.start - self._steps[0].start, step.stop - self._steps[0].start)
            p, w = forward[rows], weights[rows]
            # Every step gets a fixed size, larger for later steps, which have learned more. A few
            # extreme predictions would make the sum noisy, so they are clipped.
            size = step.start**0.25
            scale = inverse_length(np.einsum("ij,ij->j", p, p) / len(p), 1e-30) * size
            np.clip(np.multiply(p, scale, out=w), -_CLIP * size, _CLIP * size, out=w)
            # The weights must add up to 0, or the error in the responses' mean would count as an
            # effect. Any excess so far is spread over the images that are left.
            total += np.ones(len(w), np.float32) @ w
            share = total / (len(weights) - rows.start)
            w -= share
            total -= len(w) * share
        return weights


def _nested_scores(scores: np.ndarray, criterion: np.ndarray, models: np.ndarray) -> Arrays:
    """Scores at the choices that each fold makes from its training images, averaged over folds.

    `scores` are (fold, 1 + group, layer, site, band, window), and `criterion` has a 1 in place of
    the second axis.
    """

    def at_best(values: np.ndarray, by: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
        best = by.argmax(axis=axis, keepdims=True)
        return np.take_along_axis(values, best, axis), np.take_along_axis(by, best, axis)

    by_layer, by = at_best(scores, criterion, -1)
    by_model = [
        at_best(by_layer[:, :, models == model], by[:, :, models == model], 2)[0]
        for model in range(models.max() + 1)
    ]
    return {
        "by_layer": by_layer.mean(axis=0),
        "by_window": at_best(scores, criterion, 2)[0].mean(axis=0),
        "by_model": np.concatenate(by_model, axis=2).mean(axis=0),
        "at_best": at_best(by_layer, by, 2)[0].mean(axis=0),
    }


def _choose(criterion: np.ndarray, deviations: np.ndarray, multipliers: np.ndarray) -> Arrays:
    """Each (site, band)'s best layer and window, and the share of resamples that agree.

    `criterion` is (layer, site, band, window), and `deviations` has the groups before those.
    """
    _, n_sites, n_bands, n_windows = criterion.shape
    options = criterion.transpose(1, 2, 0, 3).reshape(n_sites, n_bands, -1)
    moves = deviations.transpose(0, 2, 3, 1, 4).reshape(len(deviations), -1)
    votes = (options + (multipliers @ moves).reshape(-1, *options.shape)).argmax(axis=-1)
    found = {}
    for name, chosen, voted in zip(
        ["layer", "window"],
        np.divmod(options.argmax(axis=-1), n_windows),
        np.divmod(votes, n_windows),
        strict=True,
    ):
        found[f"{name}_index"] = chosen[..., None]
        found[f"{name}_stability"] = (voted == chosen).mean(axis=0)[..., None]
    return found
