"""Linear classifiers under a learned prior, and the weighing of several classifiers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ._prior import Prior

_MAX_COMPONENTS = 1024


@dataclass
class Linear:
    """Evidence for each class, frequencies left out: ``features . coef + intercept``."""

    coef: np.ndarray  # (class, channel, feature)
    intercept: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        flat = features.reshape(len(features), -1)
        return flat @ self.coef.reshape(len(self.coef), -1).T + self.intercept


def weighted_sum(models: list[Linear], weights: np.ndarray) -> Linear:
    """The one model whose evidence is that of `models`, weighted and added."""
    coef = np.tensordot(weights, [model.coef for model in models], 1)
    return Linear(coef.astype(np.float32), weights @ [model.intercept for model in models])


def discriminant(prior: Prior, n_channels: int) -> Linear:
    """Linear discriminant analysis with the posterior class means."""
    means = prior.rotate(prior.moments.contrasts) * prior.reliability
    return _rotate_back(prior, means, -0.5 * np.square(means).sum(axis=(1, 2)), n_channels)


def logistic(prior: Prior, batches: Iterable[np.ndarray], y: np.ndarray, n_channels: int) -> Linear:
    """Logistic regression whose weights have `prior`, on the components that matter."""
    m, reliability = prior.moments, prior.reliability
    # A component's share of the discriminability to expect.
    worth = (reliability * prior.variances).ravel()
    order = np.argsort(-worth, kind="stable")[:_MAX_COMPONENTS]
    kept = order[: 1 + np.searchsorted(np.cumsum(worth[order]), 0.999 * worth.sum())]
    components = _project(prior, np.unravel_index(kept, reliability.shape), batches, len(y))

    # Weights are counted in posterior standard deviations, so that few iterations suffice.
    unit = np.append(np.sqrt(reliability.ravel()[kept]), 1) / np.sqrt(m.per_class)
    precision = np.append(1 - reliability.ravel()[kept], 1e-4)
    components *= unit.astype(np.float32)
    frequencies = log_frequencies(m.counts)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(len(frequencies), -1)
        loss, slope = _cross_entropy(components @ np.float32(weights.T) + frequencies, y)
        gradient = np.float32(slope.T) @ components + precision * weights
        return loss + 0.5 * (precision * weights**2).sum(), gradient.ravel()

    solution = _minimise(objective, np.zeros(len(frequencies) * len(unit)))
    solution = solution.reshape(len(frequencies), -1) * unit
    coef = np.zeros((len(frequencies), reliability.size))
    coef[:, kept] = solution[:, :-1]
    return _rotate_back(prior, coef.reshape(-1, *reliability.shape), solution[:, -1], n_channels)


def stack(
    evidence: np.ndarray, offset: np.ndarray, y: np.ndarray, start: np.ndarray, inertia: float
) -> np.ndarray:
    """Non-negative weights for held-out ``(trial, class, model)`` evidence.

    They minimise the cross-entropy of ``offset + evidence @ w`` plus ``inertia |w - start|^2``.
    """

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = _cross_entropy(offset + evidence @ weights, y)
        gradient = np.tensordot(slope, evidence, 2) + 2 * inertia * (weights - start)
        return loss + inertia * np.square(weights - start).sum(), gradient

    return _minimise(objective, start, bounds=[(0, None)] * len(start))


def log_frequencies(counts: np.ndarray) -> np.ndarray:
    """The log of each class's share. A class without trials is unlikely, not impossible."""
    return np.log((counts + 0.01) / (counts + 0.01).sum())


def expected_frequencies(counts: np.ndarray) -> np.ndarray:
    """`log_frequencies` for new trials: an imbalance counts only as far as it exceeds chance.

    Otherwise a class that a split left short in training, and so in surplus in testing, would
    be predicted least, and a decoder without signal would score below chance.
    """
    shown = counts > 0
    even = shown * counts.sum() / shown.sum()
    chi_squared, by_chance = np.square(counts - even).sum() / even.max(), shown.sum() - 1
    real = 1 - by_chance / chi_squared if chi_squared > by_chance else 0
    return log_frequencies(even + real * (counts - even))


def _project(
    prior: Prior, kept: tuple[np.ndarray, ...], batches: Iterable[np.ndarray], n: int
) -> np.ndarray:
    """The `kept` components of all `n` trials, and a column of ones."""
    m = prior.moments
    (in_space, row), (in_time, column) = (np.unique(k, return_inverse=True) for k in kept)
    space = np.float32(prior.space.directions[:, in_space].T)
    time = np.float32(prior.time.directions[:, in_time])
    centre = (space @ m.mean @ time)[row, column]
    components, start = np.ones((n, len(row) + 1), np.float32), 0
    for features in batches:
        rotated = space @ (features @ time)[:, m.channels]
        components[start : start + len(features), :-1] = rotated[:, row, column] - centre
        start += len(features)
    return components


def _rotate_back(prior: Prior, coef: np.ndarray, intercept: np.ndarray, n_channels: int) -> Linear:
    m = prior.moments
    coef = prior.space.directions @ coef @ prior.time.directions.T
    full = np.zeros((len(coef), n_channels, coef.shape[2]), np.float32)
    full[:, m.channels] = coef
    return Linear(full, intercept - np.tensordot(coef, m.mean, 2))


def _cross_entropy(logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss, and its gradient in the logits."""
    logits = np.asfortranarray(logits)  # reductions over a few classes are slow otherwise
    logits = logits - logits.max(axis=1, keepdims=True, initial=-np.inf)
    slope, truth = np.exp(logits), (np.arange(len(y)), y)
    total = slope.sum(axis=1, keepdims=True)
    slope /= total
    slope[truth] -= 1
    return np.log(total).sum() - logits[truth].sum(), slope


def _minimise(objective: Callable, start: np.ndarray, bounds: list | None = None) -> np.ndarray:
    options = {"maxiter": 200, "ftol": 1e-7, "gtol": 1e-3}
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
