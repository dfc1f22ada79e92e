"""One eigendecomposition, from which ridge follows for every penalty and target."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.linalg._umath_linalg import eigh_lo

from .._device import Array, beside, namespace, to_numpy
from .._parallel import blas_threads
from ._design import ALL, Design, Index

_PER_DECADE = 4
_MARGIN = 1e4  # past the spectrum by this factor, a penalty changes nothing more
_THREADED_SIZE = 300


@dataclass
class Spectrum:
    """The singular directions of centred, scaled features ``x = U S V'``.

    With ``z = U'y``, the fit at a penalty ``a`` is ``U (s / (s + a) z)``, where `values` are
    ``s = S^2``. The product of `basis` turns any features, less `mean`, into their U.
    """

    mean: np.ndarray
    values: np.ndarray
    basis: list[Array]

    def move(self, values: np.ndarray) -> Array:
        """`values` in this problem's type and on its device."""
        return beside(values, self.basis[0])

    def factors(self, X: np.ndarray) -> list[Array]:
        """Matrices whose product is the U of new features."""
        return [self.move(X - self.mean), *self.basis]

    def default_alphas(self) -> np.ndarray:
        """Penalties from well below the spectrum, as far as rounding allows, to well above it."""
        if not len(self.values):
            return np.ones(1)
        low = max(self.values[0] / _MARGIN, _resolution(self.values[-1], self.mean.dtype))
        high = self.values[-1] * _MARGIN
        return np.geomspace(high, low, math.ceil(_PER_DECADE * math.log10(high / low)) + 1)


def shrinkage(values: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """``s / (s + a)``, of shape (direction, alpha)."""
    return values[:, None] / (values[:, None] + alphas)


def primal(design: Design, index: Index, mean: np.ndarray, gram: Array, n_samples: int) -> Spectrum:
    """The spectrum of some samples, from the ``x'x`` of their centred but unscaled features."""
    scale = design.scale(mean, to_numpy(gram.diagonal()) / n_samples, index)
    factors = design.move(scale)
    values, vectors = _directions(gram * factors * factors[:, None])
    whitener = factors[:, None] * vectors / design.move(np.sqrt(values))
    return Spectrum(mean.astype(scale.dtype), values, [whitener])


class Factored:
    """The `spectrum` of some `rows`, through ``x'x`` or ``x x'``, and their U."""

    def __init__(self, design: Design, index: Index = ALL) -> None:
        self.rows = rows = design.rows(index)
        self.device, self._left = design.device, None
        if design.is_wide(len(rows.root)):
            self._dual(design)
        else:
            x, mean = rows.centre(design.X)
            self._x = design.move(x)
            self.spectrum = primal(design, index, mean, self._x.T @ self._x, rows.n_samples)
        # Directions that neither a feature nor the intercept reaches.
        self.unfitted = len(rows.root) - 1 - len(self.spectrum.values)

    def _dual(self, design: Design) -> None:
        x, mean, scale = design.scaled(self.rows)
        x, unit = design.move(x), design.move(self.rows.root / math.sqrt(self.rows.n_samples))
        gram = x @ x.T
        # Moves the intercept's direction from eigenvalue 0 to below all others, to be dropped.
        gram -= (gram.diagonal().mean() * unit[:, None]) * unit
        values, self._left = _directions(gram)
        x *= design.move(scale)
        self.spectrum = Spectrum(mean, values, [x.T, self._left / design.move(values)])

    @property
    def left(self) -> Array:
        """U, of shape (row, direction)."""
        if self._left is None:
            self._left, self._x = self._x @ self.spectrum.basis[0], None
        return self._left

    def rotate(self, Y: np.ndarray) -> tuple[np.ndarray, Array, Array]:
        """The means of these rows of `Y`, the centred rows ``y``, and ``z = U'y``."""
        centred, mean = self.rows.centre(Y)
        y = self.spectrum.move(centred)
        if self._left is not None:
            return mean, y, self._left.T @ y
        return mean, y, self.spectrum.basis[0].T @ (self._x.T @ y)


def _resolution(largest: float, dtype: np.dtype) -> float:
    return 8 * float(np.finfo(dtype).eps) * max(largest, 0)


def _directions(gram: Array) -> tuple[np.ndarray, Array]:
    """The eigenvalues that rounding leaves distinct from 0, rising, and their vectors."""
    values, vectors = _eigh(gram)
    values = to_numpy(values)
    first = int(values.searchsorted(_resolution(values[-1], values.dtype), side="right"))
    return values[first:].astype(float), vectors[:, first:]


def _eigh(gram: Array) -> tuple[Array, Array]:
    if not isinstance(gram, np.ndarray):
        return namespace(gram).linalg.eigh(gram)
    # The ufunc under numpy.linalg.eigh, which would first widen float32 and take twice as long.
    # SciPy's holds the GIL, so that folds and layers could not be decomposed side by side.
    with blas_threads(1 if len(gram) < _THREADED_SIZE else None), np.errstate(invalid="raise"):
        return eigh_lo(gram.T)
