"""Ridge on each fold's training samples, centred and scaled by those alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._device import Array, namespace
from ._design import ALL, Design, Index, Rows
from ._linear import chain
from ._spectrum import Factored, Spectrum, primal
from ._splits import Folds


class Rotated(NamedTuple):
    """Targets as one fold sees them. With P for the U of its test features:"""

    mean: np.ndarray  # over the training samples
    z: Array  # U'y
    seen: Array  # P'y, of the test samples less `mean`


class WideRefits:
    """With few rows, each fold is factored on its own.

    Attributes
    ----------
    spectrum : Spectrum
        That of all samples.
    folds : list of (Spectrum, array)
        Each fold's, and its ``P'P``.
    """

    def __init__(self, design: Design, folds: Folds) -> None:
        def factor(fold: tuple[Index, Index]) -> tuple[Factored, Index, Array, Array]:
            part = Factored(design, fold[0])
            P = chain(part.spectrum.factors(design.X[fold[1]]))
            return part, fold[1], P, P.T @ P

        tasks: list[tuple[Index, Index]] = [(ALL, slice(0)), *folds]
        whole, *parts = design.map(factor, tasks, design.X.size)
        self._whole, self._parts = whole[0], [part[:3] for part in parts]
        self.spectrum = self._whole.spectrum
        self.folds = [(part.spectrum, M) for part, _, _, M in parts]

    def rotate(self, Y: np.ndarray) -> tuple[np.ndarray, Array, Iterator[Rotated]]:
        """The targets' means and ``U'y`` over all samples, and then in each fold."""

        def in_fold(part: Factored, test: Index, P: Array) -> Rotated:
            mean, _, z = part.rotate(Y)
            return Rotated(mean, z, P.T @ part.spectrum.move(Y[test] - mean.astype(Y.dtype)))

        mean, _, z = self._whole.rotate(Y)
        return mean, z, (in_fold(*part) for part in self._parts)


@dataclass
class _Sums:
    """For some columns, in each piece: their means, and their centred products with features."""

    means: np.ndarray  # (piece, column)
    products: Array  # (piece, feature, column)


class TallRefits:
    """With many rows, the samples are read once, in pieces whose products add up to each fold's.

    Each piece is centred on its own, and none is ever subtracted from a total, so that held-out
    samples leave not even rounding errors in a fold. The attributes are those of `WideRefits`.
    """

    def __init__(self, design: Design, folds: Folds) -> None:
        indices, self._sides = _cut(len(design.X), folds)
        self._design, self._pieces = design, [design.rows(index) for index in indices]
        self._counts = np.array([piece.n_samples for piece in self._pieces])

        def read(piece: Rows) -> tuple[Array, np.ndarray, Array]:
            centred, mean = piece.centre(design.X)
            x = design.move(centred)
            return x, mean, x.T @ x

        def factor(fold: tuple[Index, np.ndarray]) -> tuple[Spectrum, Array]:
            mean, (gram, tested) = self._pool(self._features, fold[1])
            spectrum = primal(design, fold[0], mean, gram, self._counts @ fold[1][0])
            return spectrum, spectrum.basis[0].T @ tested @ spectrum.basis[0]

        self._x, means, grams = zip(*design.map(read, self._pieces, design.X.size), strict=True)
        self._features = _Sums(np.array(means), namespace(grams[0]).stack(grams))
        trained: list[Index] = [ALL, *(train for train, _ in folds)]
        tasks = zip(trained, self._sides, strict=True)
        (self.spectrum, _), *self.folds = design.map(factor, tasks, design.X.shape[1] ** 2)

    def rotate(self, Y: np.ndarray) -> tuple[np.ndarray, Array, Iterator[Rotated]]:
        """The targets' means and ``U'y`` over all samples, and then in each fold."""

        def read(i: int) -> tuple[np.ndarray, Array]:
            centred, mean = self._pieces[i].centre(Y)
            return mean, self._x[i].T @ self._design.move(centred)

        def in_fold(fold: tuple[Spectrum, Array], sides: np.ndarray) -> Rotated:
            mean, products = self._pool(sums, sides)
            return Rotated(mean, *(fold[0].basis[0].T @ product for product in products))

        pieces = self._design.map(read, range(len(self._x)), Y.size)
        means, products = zip(*pieces, strict=True)
        sums = _Sums(np.array(means), namespace(products[0]).stack(products))
        mean, (product,) = self._pool(sums, self._sides[0, :1])
        return mean, self.spectrum.basis[0].T @ product, map(in_fold, self.folds, self._sides[1:])

    def _pool(self, sums: _Sums, sides: np.ndarray) -> tuple[np.ndarray, Array]:
        """The columns' training means, and each side's ``x'y`` about the training means."""
        move, counts = self._design.move, self._counts * sides
        (_, x), (mean, y) = (_about_mean(each.means, counts[0]) for each in (self._features, sums))
        pooled = move(counts[:, None] * x.T) @ move(y)
        pooled += (move(sides) @ sums.products.reshape(len(x), -1)).reshape(pooled.shape)
        return mean, pooled


def _about_mean(means: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The overall mean, exact for a constant, and each of `means` less it."""
    origin = means[counts.argmax()]
    mean = origin + (counts / counts.sum()) @ (means - origin)
    return mean, means - mean


def _cut(n: int, folds: Folds) -> tuple[list[np.ndarray], np.ndarray]:
    """Pieces of the samples, and masks (1 + fold, train or test, piece) of what they make up.

    The test sets are the pieces. What they do not make up of a side is a further piece. The
    first fold is an added one, which trains on everything.
    """
    label = np.full(n, len(folds))
    for number, (_, test) in enumerate(folds):
        label[test] = number
    sizes = np.bincount(label)
    pieces = [np.flatnonzero(label == number) for number in np.flatnonzero(sizes)]
    label, sizes = (np.cumsum(sizes > 0) - 1)[label], sizes[sizes > 0]
    masks = np.zeros((2 + 2 * len(folds), len(sizes) + 2 * len(folds)), bool)
    masks[0, : len(sizes)] = True
    for mask, side in zip(masks[2:], (side for fold in folds for side in fold), strict=True):
        once = np.bincount(side, minlength=n) == 1
        mask[: len(sizes)] = whole = np.bincount(label[once], minlength=len(sizes)) == sizes
        if sizes @ whole < len(side):
            mask[len(pieces)] = True
            pieces.append(side[~whole[label[side]]])
    return pieces, masks[:, : len(pieces)].reshape(-1, 2, len(pieces))
