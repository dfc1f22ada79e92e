"""The permutation null of Pearson's r, for very many models at once."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from .._device import Array, namespace, to_device, to_numpy
from ._correlation import Observed, unit_columns

TIE = 1e-5  # values of r this close count as equal, since float32 cannot order them
_TILE_VALUES = 2**17  # what a core's cache holds comfortably
_DEVICE_TILE_VALUES = 2**25


class Permutations:
    """Random permutations, arranged so that a Fourier transform evaluates many at once.

    The samples are set in a ring in random order. Turning the responses' ring against the
    predictions' gives ``n_samples`` permutations, whose correlations are one circular
    cross-correlation. Further rings, each shuffled afresh, supply as many more as are needed.
    The turns form a group and the other rings are its cosets, so the test stays exact.

    Parameters
    ----------
    n_samples : int
        Number of exchangeable samples.
    n_permutations : int, default=1000
        Number of permutations.
    random_state : int or Generator, optional
        Seed.

    Examples
    --------
    >>> np.sort(Permutations(4, 2, random_state=0).indices())
    array([[0, 1, 2, 3],
           [0, 1, 2, 3]])
    """

    def __init__(
        self,
        n_samples: int,
        n_permutations: int = 1000,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        rng = np.random.default_rng(random_state)
        n_rings = math.ceil((n_permutations + 1) / n_samples)
        self.rings = np.array([rng.permutation(n_samples) for _ in range(n_rings)])
        # Number 0, the first ring unturned, is the data as observed.
        chosen = 1 + rng.choice(self.rings.size - 1, n_permutations, replace=False)
        self.ring, self.turn = np.divmod(np.sort(chosen), n_samples)

    def indices(self) -> np.ndarray:
        """Write the permutations out.

        Returns
        -------
        ndarray of shape (n_permutations, n_samples)
            In row k, the response that is paired with each prediction.
        """
        places = np.argsort(self.rings[0]) + self.turn[:, None]
        return self.rings[self.ring[:, None], places % self.rings.shape[1]]


class CorrelationTest(NamedTuple):
    """The result of `CorrelationNull.test`."""

    r: np.ndarray  # (n_targets,)
    p_value: np.ndarray  # (n_targets,): one-sided and uncorrected
    threshold: np.ndarray  # (n_targets,): the largest r among the permutations
    statistic: np.ndarray  # (n_targets,): what is permuted; r, unless responses are absent
    maxima: np.ndarray  # (n_permutations,): the largest statistic among the targets


class CorrelationNull:
    """Test predictions against permutations of one set of responses.

    All targets, and all calls to `test`, see the same permutations, so that their maxima can be
    combined for `max_p_values`.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_targets)
        Responses; NaN where absent.
    permutations : Permutations
        For the same number of samples.
    device : str, optional
        A torch device. By default NumPy on the CPU.

    Examples
    --------
    >>> y = np.random.default_rng(0).normal(size=(50, 1))
    >>> CorrelationNull(y, Permutations(50, 99, random_state=0)).test(y).p_value
    array([0.01])
    """

    def __init__(
        self, values: np.ndarray, permutations: Permutations, device: str | None = None
    ) -> None:
        self._observed, self._device = Observed(values, device), device
        rings, (n, n_targets) = permutations.rings, values.shape
        # An awkward length, such as a prime, is slower than a convenient one twice as long.
        fast = scipy.fft.next_fast_len(n, real=True) == n
        self._length = n if fast else scipy.fft.next_fast_len(2 * n - 1, real=True)
        self._order = to_device(rings[0], device)
        self._chosen = to_device(permutations.ring * self._length + permutations.turn, device)
        budget = _TILE_VALUES if device is None else _DEVICE_TILE_VALUES
        width = max(budget // (len(rings) * self._length) // 8 * 8, 8)
        self._tiles = [slice(start, start + width) for start in range(0, n_targets, width)]
        around = to_device(rings[:, np.arange(self._length) % n], device)
        self._spectra = [self._spectrum(self._observed.unit[:, t][around]) for t in self._tiles]

    def test(self, predicted: np.ndarray) -> CorrelationTest:
        """Correlate each target's predictions with its responses, as observed and permuted.

        Parameters
        ----------
        predicted : ndarray of shape (n_samples, n_targets)
            Finite predictions, from models that have not seen these responses.

        Returns
        -------
        CorrelationTest
            ``r``, ``p_value`` (one-sided, uncorrected), ``threshold`` (the largest permuted r)
            and ``statistic`` for each target, and ``maxima`` for each permutation.
        """
        unit = unit_columns(predicted, self._device)
        statistic, gain = self._observed.compare(unit)
        xp, bar = namespace(unit), statistic - TIE
        counts, highest, maxima = [], [], []
        for tile, responses in zip(self._tiles, self._spectra, strict=True):
            product = responses * xp.conj(self._spectrum(unit[:, tile][self._order]))
            turns = _fft(product).irfft(product, n=self._length, axis=-2)
            null = xp.take(turns.reshape(-1, turns.shape[-1]), self._chosen, axis=0)
            counts.append(xp.sum(null >= bar[tile], axis=0, dtype=xp.int32))
            highest.append(xp.max(null, axis=0))
            maxima.append(xp.max(null, axis=1))
        return CorrelationTest(
            r=to_numpy(statistic * gain),
            p_value=(1 + to_numpy(xp.concat(counts))) / (1 + len(self._chosen)),
            threshold=to_numpy(xp.concat(highest) * gain),
            statistic=to_numpy(statistic),
            maxima=to_numpy(xp.max(xp.stack(maxima), axis=0)),
        )

    def _spectrum(self, columns: Array) -> Array:
        return _fft(columns).rfft(columns, n=self._length, axis=-2)


def _fft(values: Array) -> Any:
    # NumPy's own forward transform is several times slower on float32.
    return scipy.fft if isinstance(values, np.ndarray) else namespace(values).fft
