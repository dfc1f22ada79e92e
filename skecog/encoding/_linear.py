"""A fitted linear map, kept as a product of matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from .._device import Array


@dataclass
class LinearModel:
    """``(X - mean) @ factors[0] @ factors[1] ... + offset``."""

    mean: np.ndarray
    factors: list[np.ndarray]
    offset: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        centred = (X - self.mean).astype(self.mean.dtype, copy=False)
        return shifted(chain([centred, *self.factors]), self.offset)

    def coef(self) -> np.ndarray:
        return np.array(chain(self.factors).T)

    def intercept(self) -> np.ndarray:
        return self.predict(np.zeros((1, len(self.mean)), self.mean.dtype))[0]


def chain(matrices: Sequence[Array]) -> Array:
    """The product of `matrices`, from whichever end is narrower."""
    if matrices[0].shape[0] <= matrices[-1].shape[1]:
        return reduce(lambda product, matrix: product @ matrix, matrices)
    return reduce(lambda product, matrix: matrix @ product, matrices[::-1])


def shifted(centred: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Add `offset`: in place, unless it has the wider type."""
    result = centred.astype(np.result_type(centred, offset), copy=False)
    result += offset
    return result
