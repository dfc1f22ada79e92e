"""Learn where and when classes differ, by maximising the marginal likelihood of their means.

A subject's class means are taken as Gaussian with the covariance G (x) S, under noise A (x) B. G
(channels) is the subject's own, and S (frequencies and times) is shared by all subjects. The
gradient of the likelihood in G or S is half of ``observed - expected``, and each update multiplies
by the ratio of those two terms, as in MacKay's evidence framework.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ._covariance import Moments, inverse_root

_SMOOTH_STEPS, _FREE_STEPS = 12, 2
# Pseudo-counts: how many well-determined weights it takes to move each part of the prior.
_SCALE_INERTIA, _KERNEL_INERTIA, _TEMPORAL_INERTIA, _ELECTRODE_INERTIA = 0.5, 0.01, 15, 3


class Axes(NamedTuple):
    """Directions (columns) in which the noise is white and the prior has these variances."""

    variances: np.ndarray
    directions: np.ndarray

    @classmethod
    def of(cls, prior: np.ndarray, noise: np.ndarray) -> "Axes":
        variances, directions = scipy.linalg.eigh(prior, noise, check_finite=False)
        return cls(variances.clip(0), directions)


@dataclass
class Prior:
    """One subject's prior, on axes that make every weight independent of the others."""

    moments: Moments
    space: Axes
    time: Axes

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
    moments: list[Moments], shape: tuple[int, int], known: np.ndarray | None
) -> tuple[list[Prior], list[Prior], np.ndarray]:
    """Each subject's smooth prior and its freer one, and the S of both, unless they are `known`."""
    bases = [Axes.of(np.eye(len(m.spatial)), m.spatial) for m in moments]
    if known is None:
        smooth, temporal = _learn_smooth(moments, bases, shape)
        free, freer = smooth, temporal
        for _ in range(_FREE_STEPS):
            freer = _free_update(freer, _shared_terms(free))
            free = [Prior(p.moments, p.space, Axes.of(freer, p.moments.temporal)) for p in free]
        known = np.stack([temporal, freer])
    else:
        smooth, free = (list(map(partial(_learn_scales, S), moments, bases)) for S in known)
    return smooth, [_weigh_electrodes(prior) for prior in free], known


def _learn_scales(temporal: np.ndarray, m: Moments, basis: Axes) -> Prior:
    time, scales = Axes.of(temporal, m.temporal), np.full(2, 0.01)
    for _ in range(_SMOOTH_STEPS):
        scales = _update_scales(m, basis, time, scales)
    return Prior(m, _mix_space(basis, scales), time)


def _learn_smooth(
    moments: list[Moments], bases: list[Axes], shape: tuple[int, int]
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
            time = Axes.of(temporal, m.temporal)
            scales[i] = _update_scales(m, basis, time, scales[i])
            priors.append(Prior(m, _mix_space(basis, scales[i]), time))
        terms = _shared_terms(priors).reshape(2, *shape, *shape)
        terms = by_freq @ terms.swapaxes(2, 3).reshape(2, n_freqs**2, n_times**2) @ by_time.T
        weights = weights * _ratio(weights * terms, _KERNEL_INERTIA)
    return priors, temporal


def _shared_terms(priors: list[Prior]) -> np.ndarray:
    return np.sum([prior.terms(1) for prior in priors], axis=0)


def _mix_space(basis: Axes, scales: np.ndarray) -> Axes:
    return Axes(scales[0] * basis.variances + scales[1], basis.directions)


def _update_scales(m: Moments, basis: Axes, time: Axes, scales: np.ndarray) -> np.ndarray:
    """One step for a and b, in which G's axes do not move."""
    prior = Prior(m, _mix_space(basis, scales), time)
    noise_share = 1 - prior.reliability
    observed = np.tensordot(m.counts, np.square(prior.rotate(m.contrasts)), 1) * noise_share**2
    terms = np.stack([observed, m.n_contrasts * noise_share]) @ (m.per_class * time.variances)
    parts = np.stack([basis.variances, np.ones_like(basis.variances)], axis=1)
    return scales * _ratio(terms @ parts * scales, _SCALE_INERTIA)


def _weigh_electrodes(prior: Prior) -> Prior:
    """Give each electrode its own scale within G."""
    noise = prior.moments.spatial
    patterns = noise @ prior.space.directions
    spatial = patterns * prior.space.variances @ patterns.T
    for _ in range(_FREE_STEPS):
        terms = (prior.terms(0) * spatial).sum(axis=-1)
        gains = np.sqrt(_ratio(terms, _ELECTRODE_INERTIA))
        spatial = spatial * np.outer(gains, gains)
        prior = Prior(prior.moments, Axes.of(spatial, noise), prior.time)
    return prior


def _free_update(covariance: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The multiplicative step for a whole matrix."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(values.clip(0))
    observed, expected = root.T @ terms @ root + _TEMPORAL_INERTIA * np.eye(len(root))
    half = root @ inverse_root(expected)
    return half @ observed @ half.T


def _ratio(terms: np.ndarray, inertia: float) -> np.ndarray:
    observed, expected = terms.clip(0) + inertia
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
