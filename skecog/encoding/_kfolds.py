"""The held-out errors of folds, at all penalties for the price of one."""

import math

import numpy as np

from .._device import Array, to_numpy
from ._design import Design
from ._linear import chain
from ._refits import TallRefits, WideRefits
from ._spectrum import Spectrum, shrinkage
from ._splits import Folds


class KFolds:
    """Errors are counted from that of the training mean. Untested samples get NaN residuals."""

    def __init__(
        self, design: Design, folds: Folds, refits: TallRefits | WideRefits, alphas: np.ndarray
    ) -> None:
        self._X, self._tests = design.X, [test for _, test in folds]
        self._refits, self._alphas = refits, alphas
        self._curves = [_ErrorCurve(*fold, alphas) for fold in refits.folds]

    def assess(self, Y: np.ndarray) -> tuple[np.ndarray, Array, np.ndarray]:
        mean, z, folds = self._refits.rotate(Y)
        each = (curve(fold.z, fold.seen) for curve, fold in zip(self._curves, folds, strict=True))
        return mean, z, to_numpy(sum(each))

    def residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        residuals = np.full(Y.shape, np.nan, Y.dtype)
        folds = zip(self._tests, self._refits.folds, self._refits.rotate(Y)[2], strict=True)
        for test, (spectrum, _), fold in folds:
            weights = fold.z * spectrum.move(shrinkage(spectrum.values, self._alphas[choice]))
            predicted = to_numpy(chain([*spectrum.factors(self._X[test]), weights]))
            residuals[test] = Y[test] - fold.mean - predicted
        return residuals


class _ErrorCurve:
    """``|y - P (h z)|^2 - |y|^2`` on a fold's test samples, for each ``h = s / (s + a)``.

    That is ``sum_ij M_ij z_i z_j h_i h_j - 2 sum_i h_i z_i (P'y)_i``, with ``M = P'P``. In partial
    fractions, ``h_i h_j = (s_j h_i - s_i h_j) / (s_j - s_i)``. So the sum over j does not depend
    on the penalty, and is done once.
    """

    def __init__(self, spectrum: Spectrum, M: Array, alphas: np.ndarray) -> None:
        values = _apart(spectrum.values, spectrum.mean.dtype)
        h, s = shrinkage(values, alphas).T, spectrum.move(values)
        self._linear, self._square = spectrum.move(2 * h), spectrum.move(h**2) * M.diagonal()
        gaps = s - s[:, None]
        gaps[gaps == 0] = math.inf  # i = j is in `_square`
        self._coupling = s / gaps
        self._coupling *= (M + M.T) / 2  # any asymmetry from rounding would be magnified

    def __call__(self, z: Array, seen: Array) -> Array:
        terms = self._coupling @ z
        terms -= seen
        terms *= z
        return self._linear @ terms + self._square @ (z * z)


def _apart(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rising eigenvalues, with ties parted by the step that adds as much error as it saves."""
    steps = np.arange(len(values)) * math.sqrt(np.finfo(dtype).eps / max(len(values), 1))
    parted = np.exp(np.maximum.accumulate(np.log(values) - steps) + steps)
    return parted.astype(dtype).astype(float)
