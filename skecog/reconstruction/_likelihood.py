"""How likely a trial is, given the responses that an encoder expects for an image."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg

from .._arrays import ledoit_wolf_shrinkage
from .._device import Array, to_device

_LEAST_SHRINKAGE = 1e-6  # keeps noise-free data invertible


@dataclass(frozen=True)
class Likelihood:
    """Gaussian noise with a Ledoit-Wolf covariance, around expected responses of uncertain gain.

    `ImageIdentifier` gives the formula. The covariance of the standardised noise is `shrinkage`
    times the identity plus a part of low rank, so it is never formed. The methods take NumPy
    arrays, or after `to`, torch tensors.
    """

    mean: Array
    scale: Array  # one over each feature's noise, or 0 for a feature that never varies
    axes: Array  # (rank, feature), orthonormal
    factors: Array  # what whitening multiplies each axis by, less what it does elsewhere
    shrinkage: float
    gain_sd: float

    @classmethod
    def fit(cls, mean: np.ndarray, residuals: np.ndarray, gain_sd: float) -> Self:
        """Estimate the noise from zero-mean `residuals` (n, features), which are overwritten."""
        n = len(residuals)
        spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / n)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        residuals *= scale

        wide = residuals.shape[1] > n
        product = residuals @ residuals.T if wide else residuals.T @ residuals
        variances, vectors = scipy.linalg.eigh(product / n, driver="evd")
        keep = variances > 1e-10 * variances[-1]
        variances, vectors = variances[keep], vectors[:, keep]
        axes = (vectors / np.sqrt(n * variances)).T @ residuals if wide else vectors.T

        lengths, n_varying = np.vecdot(residuals, residuals), max(int(np.count_nonzero(scale)), 1)
        estimate = ledoit_wolf_shrinkage(lengths, np.square(variances).sum(), n_varying)
        shrinkage = max(float(estimate), _LEAST_SHRINKAGE)
        factors = ((1 - shrinkage) * variances + shrinkage) ** -0.5 - shrinkage**-0.5
        return cls(mean, scale, axes, factors, shrinkage, gain_sd)

    def to(self, device: str) -> Self:
        """This likelihood for float32 tensors on `device`."""
        arrays = (self.mean, self.scale, self.axes, self.factors)
        mean, scale, axes, factors = (to_device(a.astype(np.float32), device) for a in arrays)
        return replace(self, mean=mean, scale=scale, axes=axes, factors=factors)

    def whiten(self, responses: Array) -> Array:
        """Map (n, features) to coordinates in which the mean is 0 and the noise is N(0, I)."""
        scaled = (responses - self.mean) * self.scale
        return scaled * self.shrinkage**-0.5 + (scaled @ self.axes.T * self.factors) @ self.axes

    def of_all(self, seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The log-likelihood (trial, candidate), from whitened trials and expected responses."""
        seen = seen.astype(expected.dtype)
        lengths = np.vecdot(seen, seen)[:, None], np.vecdot(expected, expected)
        return self._from_products(seen @ expected.T, *lengths)

    def of_pairs(self, seen: Array, expected: Array) -> Array:
        """The log-likelihood of each whitened trial under the same row of `expected`."""
        products = (seen * expected, seen * seen, expected * expected)
        return self._from_products(*(product.sum(1) for product in products))

    def _from_products(self, xm: Array, xx: Array, mm: Array) -> Array:
        if not self.gain_sd:
            return xm - (xx + mm) / 2
        k = self.gain_sd**-2
        # The best gain is (xm + k) / (mm + k). Where that is negative, the absolute value keeps
        # the score falling, so that an opposite response is no match.
        return ((xm + k) * abs(xm + k) / (mm + k) - k - xx) / 2
