"""Linear classifiers whose prior is learned from the class means, by empirical Bayes.

A trial's features are a matrix of channels by features (frequencies and times). Its noise has the
covariance A (x) B, a Kronecker product of one over channels and one over features. A subject's
class means are Gaussian with the covariance G (x) S. G is the subject's own, and S is shared.

In the basis that whitens A and B and makes G and S diagonal, all weights are independent, so the
marginal likelihood is cheap. Its gradient in G or S is half of ``observed - expected``, and each
update multiplies by the ratio of those two terms, as in MacKay's evidence framework.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
from scipy.optimize import minimize

MAX_CHANNELS = 1024  # the largest covariance to decompose

_MAX_COMPONENTS = 1024  # of a logistic regression
_SMOOTH_STEPS, _FREE_STEPS = 12, 2
# Prior strengths: how many well-determined weights it takes to move each part of the prior.
_SCALE_STRENGTH, _KERNEL_STRENGTH, _TEMPORAL_STRENGTH, _ELECTRODE_STRENGTH = 0.5, 0.01, 15, 3


@dataclass
class Linear:
    """Each class's logit without its log prior: ``features . coef + intercept``."""

    coef: np.ndarray  # (class, channel, feature)
    intercept: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        flat = features.reshape(len(features), -1)
        return flat @ self.coef.reshape(len(self.coef), -1).T + self.intercept


@dataclass
class Moments:
    """One subject's class means and noise, for features of shape ``(channel, feature)``."""

    channels: np.ndarray  # those described here
    counts: np.ndarray  # (class,)
    mean: np.ndarray  # (channel, feature)
    contrasts: np.ndarray  # (class, channel, feature): class means less `mean`
    spatial: np.ndarray  # (channel, channel)
    temporal: np.ndarray  # (feature, feature)
    n_series: int  # the samples behind `temporal`

    @property
    def per_class(self) -> float:
        return self.counts.sum() / np.count_nonzero(self.counts)

    @property
    def n_contrasts(self) -> int:
        return int(np.count_nonzero(self.counts)) - 1


def measure(sums: np.ndarray, counts: np.ndarray, sample: np.ndarray, y: np.ndarray) -> Moments:
    """Means from each class's `sums` over all trials, and noise from a `sample` with labels `y`."""
    mean = sums.sum(axis=0) / counts.sum()
    means = np.where(counts[:, None, None] > 0, sums / np.maximum(counts, 1)[:, None, None], mean)
    effect = counts @ np.square(means - mean).sum(axis=2)
    channels = np.sort(np.argsort(-effect, kind="stable")[:MAX_CHANNELS])
    residuals = sample[:, channels] - means[:, channels].astype(sample.dtype)[y]
    _, n_channels, n_features = residuals.shape
    dof = max(round(len(y) * (1 - np.count_nonzero(counts) / counts.sum())), 1)

    def temporal_of(values: np.ndarray) -> np.ndarray:
        series = values.reshape(-1, n_features)
        return shrink(series.T @ series, dof * n_channels)

    # Each factor is measured with the other one whitened.
    whitened = residuals.reshape(-1, n_features) @ np.float32(inverse_root(temporal_of(residuals)))
    patterns = whitened.reshape(residuals.shape).swapaxes(0, 1).reshape(n_channels, -1)
    spatial = shrink(patterns @ patterns.T, dof * n_features)
    temporal = temporal_of(
        np.float32(inverse_root(spatial)) @ residuals if n_features > 1 else residuals
    )
    mean, means = mean[channels], means[:, channels]
    return Moments(channels, counts, mean, means - mean, spatial, temporal, dof * n_channels)


def share_temporal_noise(
    moments: list[Moments], shape: tuple[int, ...], known: np.ndarray | None
) -> np.ndarray:
    """Pull each subject's temporal covariance toward that of all, or a `known` one; return it."""
    total = sum(m.n_series for m in moments)
    own = np.average([m.temporal for m in moments], 0, [m.n_series for m in moments])
    pooled = own if known is None else known
    borrowed = 10 * len(pooled)
    cosines = reduce(np.kron, [scipy.fft.dct(np.eye(n), axis=0, norm="ortho") for n in shape])
    for m in moments:
        n = m.n_series + borrowed
        mixed = (m.temporal * m.n_series + pooled * borrowed) / n
        n = n if known is not None else min(n, total)
        m.temporal = cosines.T @ _drop_chance_correlations(cosines @ mixed @ cosines.T, n) @ cosines
    return pooled


def _drop_chance_correlations(covariance: np.ndarray, n: int) -> np.ndarray:
    """Zero the correlations within two standard errors of 0, and shrink the others.

    In a cosine basis stationary noise has almost none, so this removes most of the sampling error.
    """
    sd = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sd, sd)
    chance = 4 / n
    correlation *= 1 - chance / np.maximum(np.square(correlation), chance)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    return (vectors * np.maximum(values, 0.02) @ vectors.T) * np.outer(sd, sd)


def shrink(scatter: np.ndarray, n: int, least: float = 1e-4) -> np.ndarray:
    """The covariance from the `scatter` of `n` samples, with oracle approximating shrinkage."""
    covariance, size = scatter.astype(float) / n, len(scatter)
    variance, energy = np.trace(covariance) / size, np.square(covariance).mean()
    excess = (n + 1) * (energy - variance**2 / size)
    weight = np.clip((energy + variance**2) / excess, least, 1) if excess > 0 else 1
    # The features have a variance near 1, so this floor only matters for noise-free data.
    return (1 - weight) * covariance + max(weight * variance, 1e-6) * np.eye(size)


def inverse_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric matrix that whitens `covariance`."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors / np.sqrt(values) @ vectors.T


class Eigenbasis(NamedTuple):
    """Directions (columns) in which the noise is white and the prior has these variances."""

    variances: np.ndarray
    directions: np.ndarray

    @classmethod
    def of(cls, prior: np.ndarray, noise: np.ndarray) -> "Eigenbasis":
        variances, directions = scipy.linalg.eigh(prior, noise, check_finite=False)
        return cls(variances.clip(0), directions)


@dataclass
class Prior:
    """One subject's prior, on axes that make every weight independent of the others."""

    moments: Moments
    space: Eigenbasis
    time: Eigenbasis

    @property
    def variances(self) -> np.ndarray:
        return np.outer(self.space.variances, self.time.variances)

    @property
    def reliability(self) -> np.ndarray:
        """The share of each component of a class mean that is signal."""
        return 1 - 1 / (1 + self.moments.per_class * self.variances)

    def rotate(self, values: np.ndarray) -> np.ndarray:
        """``(n, channel, feature)`` values on these axes."""
        return self.space.directions.T @ values @ self.time.directions

    def terms(self, axis: int) -> np.ndarray:
        """The observed and expected terms of the gradient in G (axis 0) or in S (axis 1)."""
        m, noise_share = self.moments, 1 - self.reliability
        residuals = self.rotate(m.contrasts) * np.sqrt(m.counts)[:, None, None] * noise_share
        own, other = (self.time, self.space) if axis else (self.space, self.time)
        if not axis:
            residuals, noise_share = residuals.mT, noise_share.T
        weights = m.per_class * other.variances
        rows = (residuals * np.sqrt(weights)[:, None]).reshape(-1, len(own.variances))
        rows = rows @ own.directions.T
        root = own.directions * np.sqrt(m.n_contrasts * weights @ noise_share)
        return np.stack([rows.T @ rows, root @ root.T])


def learn_priors(
    moments: list[Moments], shape: tuple[int, ...], known: np.ndarray | None
) -> tuple[list[Prior], list[Prior], np.ndarray]:
    """Each subject's smooth prior and its freer one, and the S of both, unless they are `known`."""
    bases = [Eigenbasis.of(np.eye(len(m.spatial)), m.spatial) for m in moments]
    if known is None:
        smooth, temporal = _learn_smooth(moments, bases, shape)
        free, freer = smooth, temporal
        for _ in range(_FREE_STEPS):
            freer = _free_update(freer, _shared_terms(free))
            free = [
                Prior(p.moments, p.space, Eigenbasis.of(freer, p.moments.temporal)) for p in free
            ]
        known = np.stack([temporal, freer])
    else:
        smooth, free = (list(map(partial(_learn_scales, S), moments, bases)) for S in known)
    return smooth, [_weigh_electrodes(prior) for prior in free], known


def _learn_scales(temporal: np.ndarray, m: Moments, basis: Eigenbasis) -> Prior:
    time, scales = Eigenbasis.of(temporal, m.temporal), np.full(2, 0.01)
    for _ in range(_SMOOTH_STEPS):
        scales = _update_scales(m, basis, time, scales)
    return Prior(m, _mix_space(basis, scales), time)


def _learn_smooth(
    moments: list[Moments], bases: list[Eigenbasis], shape: tuple[int, ...]
) -> tuple[list[Prior], np.ndarray]:
    """G = a I + b A, and S a weighted sum of smooth kernels, each confined to one interval."""
    (n_freqs, n_times), size = shape, shape[0] * shape[1]
    by_freq, by_time = _kernels(n_freqs), _kernels(n_times)
    weights = np.full((len(by_freq), len(by_time)), 1 / (len(by_freq) * len(by_time)))
    scales = [np.full(2, 0.01) for _ in moments]
    for _ in range(_SMOOTH_STEPS):
        pairs = (by_freq.T @ weights @ by_time).reshape(n_freqs, n_freqs, n_times, n_times)
        temporal = pairs.swapaxes(1, 2).reshape(size, size)
        priors = []
        for i, (m, basis) in enumerate(zip(moments, bases, strict=True)):
            time = Eigenbasis.of(temporal, m.temporal)
            scales[i] = _update_scales(m, basis, time, scales[i])
            priors.append(Prior(m, _mix_space(basis, scales[i]), time))
        terms = _shared_terms(priors).reshape(2, *shape, *shape)
        terms = by_freq @ terms.swapaxes(2, 3).reshape(2, n_freqs**2, n_times**2) @ by_time.T
        weights = weights * _ratio(weights * terms, _KERNEL_STRENGTH)
    return priors, temporal


def _shared_terms(priors: list[Prior]) -> np.ndarray:
    return np.sum([prior.terms(1) for prior in priors], axis=0)


def _mix_space(basis: Eigenbasis, scales: np.ndarray) -> Eigenbasis:
    return Eigenbasis(scales[0] * basis.variances + scales[1], basis.directions)


def _update_scales(
    m: Moments, basis: Eigenbasis, time: Eigenbasis, scales: np.ndarray
) -> np.ndarray:
    """One step for a and b, in which G's axes do not move."""
    prior = Prior(m, _mix_space(basis, scales), time)
    noise_share = 1 - prior.reliability
    observed = np.tensordot(m.counts, np.square(prior.rotate(m.contrasts)), 1) * noise_share**2
    terms = np.stack([observed, m.n_contrasts * noise_share]) @ (m.per_class * time.variances)
    parts = np.stack([basis.variances, np.ones_like(basis.variances)], axis=1)
    return scales * _ratio(terms @ parts * scales, _SCALE_STRENGTH)


def _weigh_electrodes(prior: Prior) -> Prior:
    """Give each electrode its own scale within G."""
    noise = prior.moments.spatial
    patterns = noise @ prior.space.directions
    spatial = patterns * prior.space.variances @ patterns.T
    for _ in range(_FREE_STEPS):
        terms = (prior.terms(0) * spatial).sum(axis=-1)
        gains = np.sqrt(_ratio(terms, _ELECTRODE_STRENGTH))
        spatial = spatial * np.outer(gains, gains)
        prior = Prior(prior.moments, Eigenbasis.of(spatial, noise), prior.time)
    return prior


def _free_update(covariance: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The multiplicative step for a whole matrix."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(values.clip(0))
    observed, expected = root.T @ terms @ root + _TEMPORAL_STRENGTH * np.eye(len(root))
    half = root @ inverse_root(expected)
    return half @ observed @ half.T


def _ratio(terms: np.ndarray, strength: float) -> np.ndarray:
    observed, expected = terms.clip(0) + strength
    return observed / expected


@lru_cache(maxsize=8)
def _kernels(n: int) -> np.ndarray:
    """Flattened covariances over `n` bins: constant or smooth within an interval, else 0."""
    bins, kernels = np.arange(n), []
    for start, stop in itertools.combinations(np.unique(np.linspace(0, n, 11).round()), 2):
        inside = (bins >= start) & (bins < stop)
        for length in [np.inf, *(x for x in (0.3, 1.5, 5) if x < (stop - start) / 2)]:
            smooth = np.exp(-0.5 * np.square((bins[:, None] - bins) / length))
            kernels.append((np.outer(inside, inside) * smooth).ravel())
    return np.array(kernels)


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
    log_priors = log_shares(m.counts)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(len(log_priors), -1)
        loss, slope = cross_entropy(components @ np.float32(weights.T) + log_priors, y)
        gradient = np.float32(slope.T) @ components + precision * weights
        return loss + 0.5 * (precision * weights**2).sum(), gradient.ravel()

    solution = minimise(objective, np.zeros(len(log_priors) * len(unit)))
    solution = solution.reshape(len(log_priors), -1) * unit
    coef = np.zeros((len(log_priors), reliability.size))
    coef[:, kept] = solution[:, :-1]
    return _rotate_back(prior, coef.reshape(-1, *reliability.shape), solution[:, -1], n_channels)


def log_shares(counts: np.ndarray) -> np.ndarray:
    """The log of each class's share. A class without trials is unlikely, not impossible."""
    return np.log((counts + 0.01) / (counts + 0.01).sum())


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


def cross_entropy(logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss, and its gradient in the logits."""
    logits = np.asfortranarray(logits)  # reductions over a few classes are slow otherwise
    logits = logits - logits.max(axis=1, keepdims=True, initial=-np.inf)
    slope, truth = np.exp(logits), (np.arange(len(y)), y)
    total = slope.sum(axis=1, keepdims=True)
    slope /= total
    slope[truth] -= 1
    return np.log(total).sum() - logits[truth].sum(), slope


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    lower_bound: float | None = None,
) -> np.ndarray:
    """The minimum of an `objective` that returns its value and its gradient."""
    bounds = None if lower_bound is None else [(lower_bound, None)] * len(start)
    options = {"maxiter": 200, "ftol": 1e-7, "gtol": 1e-3}
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
