"""Three ways to estimate each target's held-out error at each penalty."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from sklearn.model_selection import GroupKFold

from .._device import Array, namespace, to_numpy
from ._design import Design
from ._linear import chain
from ._spectrum import Spectrum

Folds = Sequence[tuple[np.ndarray, np.ndarray]]

N_FOLDS = 5
_EXHAUSTIVE = 24  # the most penalties that are all tried in folds


def suit_groups(cv: str | Folds | None, design: Design, groups: np.ndarray) -> str | Folds | None:
    """Folds of whole groups, where leaving out one row would leave the rest of its group in."""
    if design.splits_groups and (cv is None or isinstance(cv, str)) and groups.any():
        return list(GroupKFold(min(N_FOLDS, groups.max() + 1)).split(groups, groups=groups))
    return cv


class Validation(Protocol):
    def errors(self, Y: np.ndarray, y: Array, z: Array) -> Array:
        """Sums of squared errors (alpha, target), from the targets raw, centred and rotated."""

    def residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """Held-out residuals (sample, target) at the penalties numbered `choice`."""


class LeaveOneOut:
    """Exact: a row's held-out residual is its residual over one minus its leverage."""

    def __init__(self, design: Design, spectrum: Spectrum, alphas: np.ndarray) -> None:
        self.design, self.spectrum, self.n_alphas = design, spectrum, len(alphas)
        self.left_over = alphas * spectrum.inverse(alphas)  # (direction, alpha)

    def errors(self, Y: np.ndarray, y: Array, z: Array) -> Array:
        each = np.arange(self.n_alphas)[:, None]
        return namespace(y).stack([_squares(self._row_residuals(y, z, i)) for i in each])

    def residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        centred, mean = self.design.targets(Y)
        y = self.spectrum.move(centred)
        residuals = to_numpy(self._row_residuals(y, self.spectrum.rotate(y), choice))
        if self.design.codes is None:
            return residuals
        predicted = (centred - residuals) / self.design.root[:, None]
        return (Y - mean - predicted[self.design.codes]).astype(residuals.dtype, copy=False)

    def _row_residuals(self, y: Array, z: Array, choice: np.ndarray) -> Array:
        spectrum = self.spectrum
        missed = spectrum.move(self.left_over[:, choice]) * z
        # Where the features reach every direction, a difference of near equals can be avoided.
        residuals = (
            y - spectrum.left @ (z - missed) if spectrum.unfitted else spectrum.left @ missed
        )
        return residuals / self._slack[:, choice]

    @cached_property
    def _slack(self) -> Array:
        """One minus the leverage, of shape (row, alpha)."""
        spectrum, weights = self.spectrum, self.design.root**2
        squares = spectrum.left * spectrum.left
        slack = squares @ spectrum.move(self.left_over)
        if spectrum.unfitted:
            outside = spectrum.move(1 - weights / weights.sum()) - squares.sum(1)
            slack += outside.clip(min=0)[:, None]
        return slack.clip(min=1e-30)


class Generalised(LeaveOneOut):
    """``RSS / (1 - df / n)^2``: leave-one-out as if all rows had the mean leverage.

    It needs only the rotated targets, so that all penalties together cost next to nothing.
    """

    def __init__(self, design: Design, spectrum: Spectrum, alphas: np.ndarray) -> None:
        super().__init__(design, spectrum, alphas)
        freedom = self.left_over.sum(axis=0) + spectrum.unfitted
        factor = (spectrum.n / np.where(freedom > 0, freedom, 1))[:, None] ** 2
        self.inside = spectrum.move(factor * self.left_over.T**2)
        self.outside = spectrum.move(factor)

    def errors(self, Y: np.ndarray, y: Array, z: Array) -> Array:
        squares = z * z
        errors = self.inside @ squares
        if self.spectrum.unfitted:
            errors += self.outside * (_squares(y) - squares.sum(0)).clip(min=0)
        return errors


class KFolds:
    """Refit on each training set. Samples in no test set get NaN residuals."""

    def __init__(
        self,
        X: np.ndarray,
        groups: np.ndarray,
        folds: Folds,
        alphas: np.ndarray,
        standardize: bool,
        device: str | None,
    ) -> None:
        self.folds, self.n_alphas = [], len(alphas)
        for train, test in folds:
            design = Design(X[train], np.unique(groups[train], return_inverse=True)[1], standardize)
            spectrum = Spectrum(design.x, design.root, device)
            projected = chain([spectrum.move(design.features(X[test])), *spectrum.basis])
            inverse = spectrum.move(spectrum.inverse(alphas))
            self.folds.append((train, test, design, spectrum, projected, inverse))

    def errors(self, Y: np.ndarray, y: Array, z: Array) -> Array:
        folds = list(self._prepare(Y))
        errors = np.full((self.n_alphas, Y.shape[1]), np.inf)

        def attempt(choice: np.ndarray) -> None:
            gaps = (p @ (rotated * inverse[:, choice]) - t for _, p, inverse, rotated, t in folds)
            errors[choice, np.arange(Y.shape[1])] = to_numpy(sum(map(_squares, gaps)))

        # Each penalty costs a matrix product, so a fine grid is first crossed in strides, and
        # then each target closes in on its own best.
        stride = 1 if self.n_alphas <= _EXHAUSTIVE else 4
        for i in range(0, self.n_alphas, stride):
            attempt(np.array([i]))
        while stride := stride // 2:
            best = errors.argmin(axis=0)
            attempt((best - stride).clip(min=0))
            attempt((best + stride).clip(max=self.n_alphas - 1))
        return errors

    def residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        residuals = np.full(Y.shape, np.nan, Y.dtype)
        for test, projected, inverse, rotated, truth in self._prepare(Y):
            residuals[test] = to_numpy(truth - projected @ (rotated * inverse[:, choice]))
        return residuals

    def _prepare(self, Y: np.ndarray) -> Iterator[tuple[np.ndarray, Array, Array, Array, Array]]:
        for train, test, design, spectrum, projected, inverse in self.folds:
            centred, mean = design.targets(Y[train])
            rotated = spectrum.rotate(spectrum.move(centred))
            yield test, projected, inverse, rotated, spectrum.move(Y[test] - mean)


def _squares(values: Array) -> Array:
    return namespace(values).einsum("ij,ij->j", values, values)
