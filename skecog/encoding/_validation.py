"""Estimate each target's held-out error at each penalty, without refitting."""

from functools import cached_property
from typing import Protocol

import numpy as np

from .._device import Array, namespace, to_device, to_numpy
from ._design import column_squares
from ._spectrum import Factored, shrinkage

_LEAST_FREEDOM = 10
_TILE_VALUES = 2**20  # residuals formed at a time


class Validation(Protocol):
    def assess(self, Y: np.ndarray) -> tuple[np.ndarray, Array, np.ndarray]:
        """The targets' means, their ``z = U'y``, and their squared errors (alpha, target)."""

    def residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """Held-out residuals (sample, target) at the penalties numbered `choice`."""


def trustworthy(whole: Factored, alphas: np.ndarray) -> np.ndarray:
    """Which penalties leave enough residual degrees of freedom to estimate an error.

    With about as many features as rows, the residual of a tiny penalty lies along one or two
    directions. It is then small by chance for some targets, whose predictions would be wild.
    """
    squares = shrinkage(alphas, whole.spectrum.values) ** 2  # of a / (s + a)
    total, peaked = squares.sum(axis=1) + whole.unfitted, (squares**2).sum(axis=1) + whole.unfitted
    freedom = total**2 / (peaked + 1e-300)
    return (freedom >= min(_LEAST_FREEDOM, len(whole.rows.root) / 4)) | (alphas == alphas.max())


class Generalised:
    """``RSS / (1 - df / n)^2``: leave-one-out as if all rows had the mean leverage.

    It needs only the rotated targets, so that all penalties together cost next to nothing.
    """

    def __init__(self, whole: Factored, alphas: np.ndarray) -> None:
        self.whole, spectrum = whole, whole.spectrum
        left_over = shrinkage(alphas, spectrum.values)  # a / (s + a), of shape (alpha, direction)
        freedom = left_over.sum(axis=1) + whole.unfitted
        factor = (len(whole.rows.root) / np.where(freedom > 0, freedom, 1))[:, None] ** 2
        self._inside, self._outside = spectrum.move(factor * left_over**2), spectrum.move(factor)
        self._left_over = spectrum.move(left_over)

    def assess(self, Y: np.ndarray) -> tuple[np.ndarray, Array, np.ndarray]:
        mean, y, z = self.whole.rotate(Y)
        return mean, z, self._errors(y, z)

    def _errors(self, y: Array, z: Array) -> np.ndarray:
        squares = z * z
        errors = self._inside @ squares
        if self.whole.unfitted:
            errors += self._outside * (column_squares(y) - squares.sum(0)).clip(min=0)
        return to_numpy(errors)

    def residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        mean, y, z = self.whole.rotate(Y)
        residuals, rows = to_numpy(self._left_out(y.T, z.T, choice)).T, self.whole.rows
        if rows.codes is None:
            return residuals
        predicted = (to_numpy(y) - residuals) / rows.root[:, None]
        return (Y - mean - predicted[rows.codes]).astype(residuals.dtype, copy=False)

    def _left_out(self, y: Array, z: Array, choice: np.ndarray) -> Array:
        """Each row's residual over one minus its leverage. All arrays have a target in each row."""
        chosen = to_device(choice, self.whole.device)
        missed = self._left_over[chosen] * z
        # Where the features reach every direction, a difference of near equals can be avoided.
        residuals = (missed - z if self.whole.unfitted else missed) @ self.whole.left.T
        if self.whole.unfitted:
            residuals += y
        residuals /= self._slack[chosen]
        return residuals

    @cached_property
    def _slack(self) -> Array:
        """One minus the leverage, of shape (alpha, row)."""
        whole = self.whole
        squares = (whole.left * whole.left).T
        slack, outside = self._left_over @ squares, 0
        if whole.unfitted:
            unexplained = whole.spectrum.move(1 - whole.rows.root**2 / whole.rows.n_samples)
            outside = (unexplained - column_squares(whole.left.T)).clip(min=0)
        slack += outside + 1e-30
        return slack


class LeaveOneOut(Generalised):
    """Exact, at the price of a matrix product for each penalty that a target tries.

    With `exhaustive` it tries them all. Otherwise it starts from its generalised choice and the
    largest, and goes on until the penalties on both sides of its best are worse.
    """

    def __init__(self, whole: Factored, alphas: np.ndarray, exhaustive: bool) -> None:
        super().__init__(whole, alphas)
        self._reach = len(alphas) if exhaustive else 1
        _ = self._slack  # before any threads start

    def _errors(self, y: Array, z: Array) -> np.ndarray:
        guide = super()._errors(y, z)
        errors, tried = np.full(guide.shape, np.inf), np.zeros(guide.shape, bool)
        places, best = np.arange(len(guide))[:, None], guide.argmin(axis=0)
        # Copies with a target in each row, from which some are quickly taken.
        y, z = (v.T[to_device(np.arange(len(best)), self.whole.device)] for v in (y, z))
        while (wanted := ((abs(places - best) <= self._reach) | (places == 0)) & ~tried).any():
            errors[wanted] = self._try(y, z, *np.nonzero(wanted))
            tried |= wanted
            best = errors.argmin(axis=0)
        return errors

    def _try(self, y: Array, z: Array, choice: np.ndarray, targets: np.ndarray) -> np.ndarray:
        step, errors = max(_TILE_VALUES // y.shape[1], 128), []
        for start in range(0, len(choice), step):
            some = to_device(targets[start : start + step], self.whole.device)
            errors.append(
                column_squares(self._left_out(y[some], z[some], choice[start : start + step]).T)
            )
        return to_numpy(namespace(y).concat(errors))
