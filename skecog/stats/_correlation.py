"""Correlate one set of responses with many sets of predictions."""

import numpy as np

from .._arrays import unit_vectors
from .._device import Array, namespace, to_device, to_numpy


class Observed:
    """Responses, prepared once for correlation with the predictions of many models.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_targets)
        Responses. NaN marks an absent one, which is left out of its target's r.
    device : str, optional
        A torch device for `unit`. By default NumPy on the CPU.

    Attributes
    ----------
    unit : array of shape (n_samples, n_targets)
        The columns with mean 0 and length 1, in float32, and 0 where absent or constant.

    Examples
    --------
    >>> observed = Observed(np.array([[1.0], [2.0], [np.nan], [4.0]]))
    >>> observed.correlate(np.array([[2.0], [4.0], [0.0], [8.0]])).round(4)
    array([1.], dtype=float32)
    """

    def __init__(self, values: np.ndarray, device: str | None = None) -> None:
        self._device, self._present = device, None
        if (absent := np.isnan(values)).any():
            values = values - values[absent.argmin(axis=0), np.arange(values.shape[1])]
            values[absent] = 0
            values -= values.sum(axis=0) / (~absent).sum(axis=0).clip(min=1)
            values[absent] = 0
            self._present = to_device((~absent).astype(np.float32), device)
        self.unit = unit_columns(values, device)

    def correlate(self, predicted: np.ndarray) -> np.ndarray:
        """Pearson's r of each target; 0 where either side is constant.

        Parameters
        ----------
        predicted : ndarray of shape (n_samples, n_targets)
            Finite predictions.

        Returns
        -------
        ndarray of shape (n_targets,)
        """
        statistic, gain = self.compare(unit_columns(predicted, self._device))
        return to_numpy(statistic * gain)

    def compare(self, unit: Array) -> tuple[Array, Array]:
        """Pearson's r with absent responses at their mean, and the factor to r without them.

        Parameters
        ----------
        unit : array of shape (n_samples, n_targets)
            Predictions with mean 0 and length 1.

        Returns
        -------
        statistic, gain : array of shape (n_targets,)
        """
        statistic = _dot(self.unit, unit)
        if self._present is None:
            return statistic, namespace(unit).ones_like(statistic)
        kept, counts = unit * self._present, self._present.sum(0).clip(min=1)
        return statistic, inverse_length(_dot(kept, kept) - kept.sum(0) ** 2 / counts, 1e-6)


def unit_columns(values: np.ndarray, device: str | None = None) -> Array:
    """Columns of mean 0 and length 1, in float32 on `device`. A constant one becomes exactly 0."""
    return to_device(unit_vectors(values).astype(np.float32, copy=False), device)


def _dot(a: Array, b: Array) -> Array:
    return namespace(a).einsum("ij,ij->j", a, b)


def inverse_length(squares: Array, floor: float = 0) -> Array:
    """One over the roots of sums of squares, and 0 for those no more than `floor`."""
    xp = namespace(squares)
    return 1 / xp.sqrt(xp.where(squares > floor, squares, xp.inf))
