"""Nulls for very many models at once: by flipping signs, and by permuting the responses."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.special

from .._arrays import inverse_length, unit_vectors
from .._device import Array, namespace, to_device, to_numpy
from ._correction import TIE

_TILE_VALUES = 2**17  # what a core's cache holds comfortably
_DEVICE_TILE_VALUES = 2**25


class SignFlipTest(NamedTuple):
    """The result of `SignFlips.test`."""

    statistic: np.ndarray  # (n_targets,)
    p_value: np.ndarray  # (n_targets,): one-sided and uncorrected
    null: np.ndarray  # (n_permutations, n_targets): the statistic under each flip


class SignFlips:
    """Test whether independent terms have a positive mean, whatever their variances.

    The statistic is ``sum(u) / sqrt(sum(u ** 2))``. All targets, and all calls to `test`, see the
    same flips, so that their maxima can be combined for `max_p_values`.

    Parameters
    ----------
    n_samples : int
        Number of terms.
    n_permutations : int, default=1000
        Number of random flips of their signs.
    random_state : int or Generator, optional
        Seed.

    Attributes
    ----------
    signs : ndarray of shape (n_permutations, n_samples)
        1 or -1.

    Notes
    -----
    The test is exact if each term is symmetric about 0, and otherwise holds as their number grows.
    Flipping leaves the denominator as it is, so one matrix product gives the whole null.

    Terms of very uneven size give a null with light tails. Those tails are too light if the sizes
    depend on the signs, as when the terms share an estimated mean, or each is predicted from those
    before it. In simulations with very uneven noise, that up to doubled the error rate. With
    ``temper=True`` the flips use the sizes to the power 3/4, which removed the excess.

    A statistic that no flip reaches gets the normal tail probability, if that is below
    ``1 / (n_permutations + 1)``. Far out, the flips' tails are lighter than normal [1]_. Without
    such small p-values, the false discovery rate could not find a few effects among many tests.

    References
    ----------
    .. [1] Efron (1969). Student's t-test under symmetry conditions. Journal of the American
       Statistical Association 64, 1278-1302.

    Examples
    --------
    >>> terms = np.random.default_rng(0).normal(size=(50, 2)) + [1, 0]
    >>> SignFlips(50, random_state=0).test(terms).p_value < 0.001
    array([ True, False])
    """

    def __init__(
        self,
        n_samples: int,
        n_permutations: int = 1000,
        random_state: int | np.random.Generator | None = None,
    ) -> None:
        heads = np.random.default_rng(random_state).random((n_permutations, n_samples)) < 0.5
        self.signs = np.where(heads, np.float32(1), np.float32(-1))

    def test(
        self, terms: np.ndarray, device: str | None = None, *, temper: bool = False
    ) -> SignFlipTest:
        """Compute each target's statistic, as observed and under every flip.

        Parameters
        ----------
        terms : ndarray of shape (n_samples, n_targets)
            Finite values, such as products of predictions and responses.
        device : str, optional
            A torch device for the matrix product. By default NumPy on the CPU.
        temper : bool, default=False
            Allow for terms whose sizes depend on the others' signs. See the notes.

        Returns
        -------
        SignFlipTest
            ``statistic`` and ``p_value`` (one-sided, uncorrected) for each target, and ``null``
            of shape (n_permutations, n_targets).
        """

        def normalised(values: np.ndarray) -> np.ndarray:
            scale = inverse_length(np.einsum("ij,ij->j", values, values))
            return (values * scale).astype(np.float32, copy=False)

        unit = normalised(terms)
        statistic = unit.sum(axis=0)
        if temper:
            unit = normalised(unit / np.sqrt(np.sqrt(np.abs(unit) + 1e-30)))
        null = to_numpy(to_device(self.signs, device) @ to_device(unit, device))
        reached = (null >= statistic - TIE).sum(axis=0, dtype=np.int32)
        p_value = (1 + reached) / (1 + len(null))
        # All signs alike is one of the 2**n flips, so no p-value can be lower than its share.
        tail = np.maximum(scipy.special.ndtr(-statistic.astype(float)), 0.5 ** len(terms))
        return SignFlipTest(statistic, np.where(reached, p_value, np.minimum(p_value, tail)), null)


class Permutations:
    """Random permutations, arranged so that a Fourier transform evaluates many at once.

    Parameters
    ----------
    n_samples : int
        Number of exchangeable samples.
    n_permutations : int, default=1000
        Number of permutations.
    random_state : int or Generator, optional
        Seed.

    Notes
    -----
    The samples are set in a ring, in random order. Turning the responses' ring against that of the
    predictions gives ``n_samples`` permutations, and their correlations are one circular
    cross-correlation, which takes ``n log n`` operations in place of ``n ** 2``. Further rings,
    each shuffled afresh, supply as many more permutations as are needed.

    A permutation test is exact if the observed pairing is as likely to be any one of those that
    are compared [1]_. That holds here: it is one turn of a ring like any other, and every ring is
    in random order.

    References
    ----------
    .. [1] Hemerik and Goeman (2018). Exact testing with random permutations. TEST 27, 811-825.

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
        self._device, self._present = device, None
        if (absent := np.isnan(values)).any():  # an absent response stands at its target's mean
            values = values - values[absent.argmin(axis=0), np.arange(values.shape[1])]
            values[absent] = 0
            values -= values.sum(axis=0) / (~absent).sum(axis=0).clip(min=1)
            values[absent] = 0
            self._present = to_device((~absent).astype(np.float32), device)
        self._responses = self._unit_columns(values)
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
        self._spectra = [self._spectrum(self._responses[:, t][around]) for t in self._tiles]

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
        unit = self._unit_columns(predicted)
        statistic, gain = _column_products(self._responses, unit), self._gain(unit)
        xp, bar = namespace(unit), statistic - TIE
        counts, highest, maxima = [], [], []
        for tile, null in zip(self._tiles, self._nulls(unit), strict=True):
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

    def threshold(self, predicted: np.ndarray) -> np.ndarray:
        """The largest r of each target's permutations, without the rest of `test`.

        Parameters
        ----------
        predicted : ndarray of shape (n_samples, n_targets)
            As in `test`.

        Returns
        -------
        ndarray of shape (n_targets,)
        """
        unit = self._unit_columns(predicted)
        xp, gain = namespace(unit), self._gain(unit)
        return to_numpy(xp.concat([xp.max(null, axis=0) for null in self._nulls(unit)]) * gain)

    def _unit_columns(self, values: np.ndarray) -> Array:
        return to_device(unit_vectors(values).astype(np.float32, copy=False), self._device)

    def _gain(self, unit: Array) -> Array:
        """The factor from r with absent responses at their mean to r without them."""
        if self._present is None:
            return 1.0
        kept, counts = unit * self._present, self._present.sum(0).clip(min=1)
        return inverse_length(_column_products(kept, kept) - kept.sum(0) ** 2 / counts, 1e-6)

    def _nulls(self, unit: Array) -> Iterator[Array]:
        """The permuted correlations (permutation, target), a tile of targets at a time."""
        xp = namespace(unit)
        for tile, responses in zip(self._tiles, self._spectra, strict=True):
            product = responses * xp.conj(self._spectrum(unit[:, tile][self._order]))
            turns = _fft(product).irfft(product, n=self._length, axis=-2)
            yield xp.take(turns.reshape(-1, turns.shape[-1]), self._chosen, axis=0)

    def _spectrum(self, columns: Array) -> Array:
        return _fft(columns).rfft(columns, n=self._length, axis=-2)


def _column_products(a: Array, b: Array) -> Array:
    return namespace(a).einsum("ij,ij->j", a, b)


def _fft(values: Array) -> Any:
    # NumPy's own forward transform is several times slower on float32.
    return scipy.fft if isinstance(values, np.ndarray) else namespace(values).fft
