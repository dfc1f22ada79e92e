"""Correlate one set of responses with many sets of predictions."""

import numpy as np

from .._device import Array, beside, namespace, to_device, to_numpy

_MOST_GROUPS = 256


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


class Bootstrap:
    """Pearson's r in bootstrap samples, with absent responses at their mean.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_targets)
        Responses.
    weights : ndarray of shape (n_resamples, n_groups)
        From `bootstrap_weights`.

    Examples
    --------
    >>> y = np.arange(20.0)[:, None]
    >>> Bootstrap(y, bootstrap_weights(20, 3, random_state=0)).correlate(-y).round(3).ravel()
    array([-1., -1., -1.], dtype=float32)
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self._unit, self._weights = Observed(values).unit, weights
        self._mean, self._scale = _moments(self._unit, weights)

    def correlate(self, predicted: np.ndarray) -> np.ndarray:
        """Correlate the predictions with the responses in each resample.

        Parameters
        ----------
        predicted : ndarray of shape (n_samples, n_targets)
            Finite predictions.

        Returns
        -------
        ndarray of shape (n_resamples, n_targets)
        """
        unit = unit_columns(predicted)
        mean, scale = _moments(unit, self._weights)
        return (_weigh(unit * self._unit, self._weights) - mean * self._mean) * scale * self._scale


def bootstrap_weights(
    n_samples: int, n_resamples: int, random_state: int | np.random.Generator | None = None
) -> np.ndarray:
    """The share of each sample in draws with replacement.

    More than 256 samples are dealt into that many groups, which are drawn whole. For independent
    samples that gives the same spread, at a cost that hardly grows with their number.

    Parameters
    ----------
    n_samples : int
        Size of the data, and of each draw.
    n_resamples : int
        Number of draws.
    random_state : int or Generator, optional
        Seed.

    Returns
    -------
    ndarray of shape (n_resamples, n_groups)
        float32. Sample ``i`` has the weight in column ``i % n_groups``; over the samples, a
        row's weights add up to 1.

    Examples
    --------
    >>> bootstrap_weights(4, 2, random_state=0).sum(axis=1)
    array([1., 1.], dtype=float32)
    """
    sizes = np.bincount(np.arange(n_samples) % _MOST_GROUPS)
    chances = np.full(len(sizes), 1 / len(sizes))
    counts = np.random.default_rng(random_state).multinomial(len(sizes), chances, n_resamples)
    return (counts / (counts @ sizes)[:, None]).astype(np.float32)


def unit_columns(values: np.ndarray, device: str | None = None) -> Array:
    """Columns of mean 0 and length 1, in float32 on `device`. A constant one becomes exactly 0."""
    moved = to_device(values.astype(np.result_type(values, np.float32), copy=False), device)
    unit, xp = moved - moved[0], namespace(moved)
    unit -= beside(np.full(len(unit), 1 / len(unit)), unit) @ unit
    unit *= inverse_length(_dot(unit, unit))
    return xp.astype(unit, xp.float32, copy=False)


def _dot(a: Array, b: Array) -> Array:
    return namespace(a).einsum("ij,ij->j", a, b)


def _moments(unit: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = _weigh(unit, weights)
    return mean, inverse_length(_weigh(unit**2, weights) - mean**2, 1e-5 / len(unit))


def _weigh(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    n_groups = weights.shape[1]
    whole = len(values) // n_groups * n_groups
    sums = values[:whole].reshape(-1, n_groups, values.shape[1]).sum(axis=0)
    sums[: len(values) - whole] += values[whole:]
    return weights @ sums


def inverse_length(squares: Array, floor: float = 0) -> Array:
    """One over the roots of sums of squares, and 0 for those no more than `floor`."""
    xp = namespace(squares)
    return 1 / xp.sqrt(xp.where(squares > floor, squares, xp.inf))
