"""Estimate the noise around the class means as (channels) x (features)."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.fft

MAX_CHANNELS = 1024  # the largest covariance to decompose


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
    temporal = (
        temporal_of(np.float32(inverse_root(spatial)) @ residuals)
        if n_features > 1
        else (temporal_of(residuals))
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
