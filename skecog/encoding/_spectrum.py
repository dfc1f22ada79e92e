"""One eigendecomposition, from which ridge follows for every penalty and target."""

import math

import numpy as np
from scipy import linalg

from .._device import Array, namespace, to_device, to_numpy
from .._parallel import blas_threads

_PER_DECADE = 4
_MARGIN = 1e4  # past the spectrum by this factor, a penalty changes nothing more
_LEAST_FREEDOM = 10
_THREADED_SIZE = 1200


class Spectrum:
    """The singular directions of centred features ``x = U S V'``, through ``x'x`` or ``x x'``.

    With ``z = U'y``, the fit at a penalty ``a`` is ``U (s / (s + a) z)``, where `values` are
    ``s = S^2``. `root` is the direction of the intercept among the rows.
    """

    def __init__(self, x: np.ndarray, root: np.ndarray, device: str | None) -> None:
        self.device, self.dtype, self.n = device, x.dtype, len(x)
        self.x = to_device(x, device)
        self.dual = x.shape[1] >= self.n - 1
        gram = self.x @ self.x.T if self.dual else self.x.T @ self.x
        xp = namespace(gram)
        if self.dual:
            # Moves the intercept's direction from eigenvalue 0 to below all others, to be dropped.
            depth = float(xp.linalg.trace(gram)) / self.n or 1.0
            unit = self.move(root / np.linalg.norm(root))
            gram -= (depth * unit[:, None]) * unit
        values, vectors = _eigh(gram) if device is None else xp.linalg.eigh(gram)
        values = to_numpy(values).astype(float)
        self.resolution = 8 * np.finfo(x.dtype).eps * max(values[-1], 0)
        first = int(values.searchsorted(self.resolution, side="right"))
        self.values, vectors = values[first:], vectors[:, first:]
        self.unfitted = self.n - 1 - len(self.values)  # directions that no feature reaches
        # Both make predictions `new @ ... @ (z / (s + a))`.
        if self.dual:
            self.basis = [self.x.T, vectors]
        else:
            self.basis = [vectors * self.move(np.sqrt(self.values))]
        self._vectors, self._left = vectors, vectors if self.dual else None

    def move(self, values: np.ndarray) -> Array:
        """`values` in this problem's type and on its device."""
        return to_device(values.astype(self.dtype, copy=False), self.device)

    @property
    def left(self) -> Array:
        """U, of shape (row, direction)."""
        if self._left is None:
            self._left = self.x @ (self._vectors / self.move(np.sqrt(self.values)))
        return self._left

    def rotate(self, y: Array) -> Array:
        """``z = U'y``."""
        if self._left is not None:
            return self._left.T @ y
        return (self._vectors.T @ (self.x.T @ y)) / self.move(np.sqrt(self.values))[:, None]

    def default_alphas(self) -> np.ndarray:
        """Penalties from well below the spectrum, as far as rounding allows, to well above it."""
        if not len(self.values):
            return np.ones(1)
        low = max(self.values[0] / _MARGIN, self.resolution)
        high = self.values[-1] * _MARGIN
        return np.geomspace(high, low, math.ceil(_PER_DECADE * math.log10(high / low)) + 1)

    def inverse(self, alphas: np.ndarray) -> np.ndarray:
        """``1 / (s + a)``, of shape (direction, alpha)."""
        return 1 / (self.values[:, None] + alphas)

    def trustworthy(self, alphas: np.ndarray) -> np.ndarray:
        """Which penalties leave enough residual degrees of freedom to estimate an error.

        With about as many features as rows, the residual of a tiny penalty lies along one or two
        directions. It is then small by chance for some targets, whose predictions would be wild.
        """
        squares = (alphas * self.inverse(alphas)) ** 2
        total, peaked = (
            squares.sum(axis=0) + self.unfitted,
            (squares**2).sum(axis=0) + self.unfitted,
        )
        freedom = total**2 / (peaked + 1e-300)
        return (freedom >= min(_LEAST_FREEDOM, self.n / 4)) | (alphas == alphas.max())


def _eigh(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # SciPy's, as NumPy's works in float64 whatever it is given. On a small matrix its threads
    # would only compete with NumPy's, which are still spinning after the product.
    with blas_threads(1 if len(gram) < _THREADED_SIZE else None):
        return linalg.eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")
