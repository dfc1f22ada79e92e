"""Each layer's predictions of unseen images, with the work shared between the folds.

Two kinds of prediction are made. *Held-out* predictions come from all the other folds, and give
the scores. They cannot be tested as they are: every fold trains on the others, so a chance
likeness between two folds counts twice, and a test at 5% errs 25% of the time or more.
*Forward* predictions come from earlier images only. Without an effect, each one's product with
its response has mean zero whatever came before, and so their sum can be tested without refitting.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from sklearn.base import clone

from .._arrays import pearson
from .._device import Array, namespace, to_device, to_numpy
from ..encoding import GCV, RidgeSolver
from ._data import StudyData
from ._design import Design, Folds

_FEWEST_TO_FIT = 10  # images for an encoder


class Predictions(NamedTuple):
    """One layer's predictions. The last axis of each array is the targets."""

    held_out: list[np.ndarray]  # for each of `Folds.held_out`
    inner_r: np.ndarray  # (fold, target): r as estimated from the fold's training images
    alpha: np.ndarray  # (fold, target)
    forward: np.ndarray | None  # (image, target); not needed with a single split

    def of_targets(self, targets: slice) -> "Predictions":
        forward = None if self.forward is None else self.forward[:, targets]
        held_out = [values[:, targets] for values in self.held_out]
        return Predictions(held_out, self.inner_r[:, targets], self.alpha[:, targets], forward)


class Responses:
    """A block of targets (image, target) without NaN, and the sums that every layer needs."""

    def __init__(self, y: np.ndarray, folds: Folds, device: str | None) -> None:
        self.y = to_device(y, device)
        self.means, self.totals = [], []  # of each fit's training images
        for held_out in folds.held_out():
            parts = y[: held_out.start], y[held_out.stop :]
            n_train = sum(map(len, parts))
            mean = np.add(*(part.sum(axis=0) for part in parts)) / n_train
            squares = np.add(*(np.einsum("ij,ij->j", part, part) for part in parts))
            self.means.append(to_device(mean, device))
            self.totals.append((squares - n_train * mean**2).clip(min=0))
        steps = folds.steps()
        sums = np.cumsum([y[step].sum(axis=0) for step in steps], axis=0)
        counts = np.array([[step.stop] for step in steps], np.float32)
        self.earlier_means = to_device(sums / counts, device)  # up to the end of each step


@dataclass
class _Fit:
    """What is kept of one training set's decomposition."""

    rotation: Array  # to ``z = U'y``: from ``x'y`` if the layer is tall, and else from ``y``
    sums: Array  # of the training features, if the layer is tall
    projected: Array  # the held-out features, in the coordinates of ``U``
    gcv: GCV
    n_train: int


class RidgeLayer:
    """Ridge from one layer's features to any block of targets.

    Held-out predictions are those of `RidgeSolver` on each fold's training images. A tall layer
    (fewer features than images) reads the targets once, for each step's ``x'y``, and adds those
    up for every fold and every forward step.

    Forward predictions have one penalty, which the features alone decide. Early steps have too
    few images to choose one, and a weak effect, which is what a test must find, calls for a large
    one. For a wide layer they are then a single triangular matrix times the targets.
    """

    def __init__(self, X: np.ndarray, folds: Folds, device: str | None) -> None:
        self._folds, self._steps, self._device = folds, folds.steps(), device
        trains = [folds.training(held_out) for held_out in folds.held_out()]
        # A single split has nothing to share, and treats every layer as a wide one.
        self._tall = folds.valid is None and X.shape[1] < min(map(len, trains)) - 1
        self._fits = []
        for train, held_out in zip(trains, folds.held_out(), strict=True):
            x = X[train]
            solver = RidgeSolver(x, groups=np.arange(len(train)), cv="gcv", device=device)
            whole = solver.decomposition
            rotation = _single(whole.basis[0] if self._tall else whole.left)
            sums, projected = self._move(x.sum(axis=0)[:, None]), solver.project(X[held_out])
            self._fits.append(_Fit(rotation, sums, _single(projected), solver.gcv, len(train)))
        self._X = self._move(X if self._tall else X[:0].copy())
        self._forward = [] if folds.valid else [*map(self._move, self._forward_matrices(X))]

    def predict(self, responses: Responses) -> Predictions:
        y, xp = responses.y, namespace(responses.y)
        # ``running[k]`` is x'y over the first k + 1 steps.
        running: list[Array] = []
        for step in self._steps if self._tall else ():
            running.append(self._X[step].T @ y[step])
            if len(running) > 1:
                running[-1] += running[-2]
        up_to = dict(zip((step.stop for step in self._steps), running, strict=False))

        held_out, inner_r, alphas = [], [], []
        for fit, rows, mean, total in zip(
            self._fits, self._folds.held_out(), responses.means, responses.totals, strict=True
        ):
            if self._tall:
                xy = up_to.get(rows.start, 0) - fit.sums * mean
                if rows.stop < len(y):
                    xy += running[-1] - up_to[rows.stop]
                z = fit.rotation.T @ xy
            else:
                z = fit.rotation[: rows.start].T @ y[: rows.start]
                if rows.stop < len(y):
                    z += fit.rotation[rows.start :].T @ y[rows.stop :]
            z = xp.astype(z, fit.gcv.kept.dtype, copy=False)
            weights, alpha, error = fit.gcv.shrink(z, to_device(total, self._device))
            held_out.append(to_numpy(fit.projected @ _single(weights)))
            # The error of predicting the mean is the total, and GCV's factor for one parameter.
            with np.errstate(invalid="ignore", divide="ignore"):
                explained = np.nan_to_num(1 - error / total * (1 - 1 / fit.n_train) ** 2, neginf=0)
            inner_r.append(np.sign(explained) * np.sqrt(np.abs(explained)))
            alphas.append(alpha)

        forward = None
        if self._forward:
            forward = np.zeros(y.shape, np.float32)
            for k, (step, matrix) in enumerate(zip(self._steps[1:], self._forward, strict=True)):
                if self._tall:  # the last column takes the earlier images' mean out of x'y
                    values = matrix[:, :-1] @ running[k]
                    values -= matrix[:, -1:] * responses.earlier_means[k]
                else:
                    values = matrix @ y[: step.start]
                forward[step] = to_numpy(values)
        return Predictions(held_out, np.array(inner_r), np.array(alphas), forward)

    def _forward_matrices(self, X: np.ndarray) -> list[np.ndarray]:
        """For each step but the first, the matrix that predicts it from ``x'y`` or from ``y``."""
        spread = X.std(axis=0)
        scale = np.where(spread > 0, 1 / np.where(spread > 0, spread, 1), 0).astype(X.dtype)
        x = X * scale
        # The penalty that suits an effect near the limit of detection, which falls with the root
        # of the number of images. Power changes little within a factor of five of it.
        alpha = max(int(np.count_nonzero(scale)), 1) * math.sqrt(len(x)) / 4
        matrices = []
        if self._tall:
            gram = alpha * np.eye(x.shape[1], dtype=x.dtype)
            for before, step in zip(self._steps, self._steps[1:], strict=False):
                gram += x[before].T @ x[before]
                factor = scipy.linalg.cho_factor(gram, check_finite=False)
                matrix = scipy.linalg.cho_solve(factor, x[step].T, check_finite=False).T * scale
                matrices.append(np.c_[matrix, matrix @ X[: step.start].sum(axis=0)])
            return matrices
        # The Cholesky factor of the earlier images' kernel is a corner of that of all images.
        kernel = x @ x.T
        kernel[np.diag_indices(len(x))] += alpha
        lower = scipy.linalg.cholesky(kernel, lower=True, overwrite_a=True, check_finite=False)
        for step in self._steps[1:]:
            earlier = slice(step.start)
            matrix = scipy.linalg.solve_triangular(
                lower[earlier, earlier], lower[step, earlier].T, lower=True, trans="T"
            ).T
            matrices.append(matrix - matrix.mean(axis=1, keepdims=True))
        return matrices

    def _move(self, values: np.ndarray) -> Array:
        return to_device(values.astype(np.float32, copy=False), self._device)


def fit_encoder(
    data: StudyData, model: str, design: Design, folds: Folds, y: np.ndarray, has_choice: bool
) -> Predictions:
    """Fit an encoder to all targets `y` (image, site, freq, window), for each fold and step."""
    from ..encoding import ReceptiveFieldEncoder  # loads torch, which ridge does without

    stimuli, y = design.first[folds.order], np.nan_to_num(y)
    table = y.reshape(len(y), -1)
    # The targets of one site share its receptive field. Other regressors may take only a table.
    targets = y if isinstance(data.models[model], ReceptiveFieldEncoder) else table

    def fit(train: np.ndarray, test: np.ndarray | slice) -> tuple[np.ndarray, Any]:
        encoder = clone(data.models[model])
        encoder.fit(data.images_for(model, stimuli[train]), targets[train])
        predicted = np.asarray(encoder.predict(data.images_for(model, stimuli[test])), np.float32)
        if not np.isfinite(predicted).all():
            raise ValueError(f"features[{model!r}] predicted NaN or infinity.")
        return predicted.reshape(len(predicted), -1) - table[train].mean(axis=0), encoder

    held_out, inner_r = [], np.zeros((len(folds.tests), table.shape[1]), np.float32)
    for k, rows in enumerate(folds.held_out()):
        train = folds.training(rows)
        predicted, encoder = fit(train, rows)
        held_out.append(predicted)
        if hasattr(encoder, "held_out_predictions_"):
            inner = np.asarray(encoder.held_out_predictions_).reshape(len(train), -1)
            inner_r[k] = pearson(inner, table[train])
        elif has_choice and folds.valid is None:  # the images are in random order
            inner_train, valid = np.split(train, [len(train) * 3 // 4])
            inner_r[k] = pearson(fit(inner_train, valid)[0], table[valid])

    forward = None
    if folds.valid is None:
        forward = np.zeros(table.shape, np.float32)
        for step in folds.steps(10 if len(y) < 300 else 5):
            if step.start >= min(_FEWEST_TO_FIT, len(y) // 2):
                forward[step] = fit(np.arange(step.start), step)[0]
    return Predictions(held_out, inner_r, np.full(inner_r.shape, np.nan), forward)


def _single(values: Array) -> Array:
    xp = namespace(values)
    return xp.astype(values, xp.float32, copy=False)
