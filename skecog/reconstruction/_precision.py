"""Invert the Ledoit-Wolf covariance, without ever forming it where features outnumber rows."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

_LEAST_SHRINKAGE = 1e-6  # keeps noise-free data invertible


@dataclass(frozen=True)
class Precision:
    """Multiplies by the inverse of a covariance: a multiple of I, plus a part of low rank."""

    scale: np.ndarray
    axes: np.ndarray  # (rank, feature), orthonormal
    gains: np.ndarray  # along each axis, less the gain elsewhere
    shrinkage: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = values * self.scale
        weighed = scaled / self.shrinkage + (scaled @ self.axes.T * self.gains) @ self.axes
        return weighed * self.scale

    def norms(self, values: np.ndarray) -> np.ndarray:
        """Each row's ``x' S^-1 x``, at half the cost of ``S^-1 x``."""
        scaled = values * self.scale
        along = np.square(scaled @ self.axes.T) @ self.gains
        return np.vecdot(scaled, scaled) / self.shrinkage + along


def fit_precision(residuals: np.ndarray) -> Precision:
    """Shrink the correlations of zero-mean `residuals` (n, features) toward I. Overwrites them."""
    n = len(residuals)
    spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / n)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    residuals *= scale
    n_live = max(np.count_nonzero(scale), 1)

    wide = residuals.shape[1] > n
    product = residuals @ residuals.T if wide else residuals.T @ residuals
    variances, vectors = scipy.linalg.eigh(product / n, driver="evd")
    keep = variances > 1e-10 * variances[-1]
    variances, vectors = variances[keep], vectors[:, keep]
    axes = (vectors / np.sqrt(n * variances)).T @ residuals if wide else vectors.T

    # Ledoit and Wolf (2004) need only the covariance's norm, which its eigenvalues give.
    norm = np.square(variances).sum()
    noise = (np.square(np.einsum("ij,ij->i", residuals, residuals)).mean() - norm) / n
    distance = norm - n_live
    shrinkage = float(max(noise / distance, _LEAST_SHRINKAGE)) if distance > max(noise, 0) else 1.0
    gains = 1 / ((1 - shrinkage) * variances + shrinkage) - 1 / shrinkage
    return Precision(scale, axes, gains, shrinkage)
