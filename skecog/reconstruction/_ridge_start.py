"""Fit the kernel ridge regression that the default reconstructor starts from."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd

from skecog._parallel import blas_threads, thread_map
from skecog.encoding import RidgeSolver
from skecog.nn.imaging import RidgeStage, kernel_features

_N_CODES = 256  # principal components of the images
_N_DIRECTIONS = 512  # principal components of the signals
_N_LANDMARKS = 1000
_N_TELLING = 10  # image components by which a feature's relevance is judged
_SPREAD = 0.25  # mean squared length of z; the kernel then bends gently over the data


class _Regression(NamedTuple):
    """A `RidgeStage`'s buffers. Fitting keeps to NumPy, whose threads would stall torch's."""

    mean: np.ndarray
    directions: np.ndarray
    landmarks: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray


def image_components(
    pixels: np.ndarray, index: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, components and each trial's codes, with image = mean + codes @ components.

    Codes have unit variance, so each component's length is its standard deviation.
    """
    rows = pixels.reshape(len(pixels), -1).astype(float)
    mean = np.average(rows, axis=0, weights=np.bincount(index))
    rank = min(_N_CODES, len(rows) - 1, rows.shape[1])
    left, lengths, right = _svd(rows - mean, max(rank, 1), 3, seed)
    root = np.sqrt(len(rows))
    return mean, right * lengths[:, None] / root, left[index] * root


def fit_ridge_stage(
    summary: np.ndarray, codes: np.ndarray, spreads: np.ndarray, groups: np.ndarray, seed: int
) -> tuple[RidgeStage, np.ndarray]:
    """The regression on all trials, and each trial's codes as predicted without its image.

    The correction must learn from the second: fitted values are better than any new trial's.
    Whether features are weighted by their relevance is decided on them too. That helps with
    thousands of voxels, most of them noise, and harms with a few dozen units.
    """
    n_folds = min(5 if len(summary) > 200 else 10, groups.max() + 1)
    folds = list(GroupKFold(n_folds, shuffle=True, random_state=seed).split(summary, groups=groups))
    held_out = {weigh: np.empty_like(codes) for weigh in (False, True)}

    def hold_out(task: tuple[bool, tuple[np.ndarray, np.ndarray]]) -> None:
        weigh, (train, test) = task
        fit = _fit(summary[train], codes[train], groups[train], weigh, seed)
        features = kernel_features((summary[test] - fit.mean) @ fit.directions, fit.landmarks)
        held_out[weigh][test] = features @ fit.coef + fit.intercept

    list(thread_map(hold_out, product(held_out, folds)))
    weigh = min(held_out, key=lambda key: np.square((held_out[key] - codes) * spreads).sum())
    fit = _fit(summary, codes, groups, weigh, seed)
    stage = RidgeStage(len(fit.mean), fit.directions.shape[1], len(fit.landmarks), codes.shape[1])
    stage.load_state_dict({name: torch.tensor(part) for name, part in fit._asdict().items()})
    return stage, held_out[weigh]


def _fit(
    summary: np.ndarray, codes: np.ndarray, groups: np.ndarray, weigh: bool, seed: int
) -> _Regression:
    scaler = StandardScaler().fit(summary)
    scaled = scaler.transform(summary)
    weights = _relevance(scaled, codes) if weigh else np.ones(scaled.shape[1])
    scaled *= weights
    rank = min(_N_DIRECTIONS, *scaled.shape)
    _, lengths, axes = _svd(scaled, rank, 2, seed)
    size = np.sqrt(np.square(lengths).sum() / len(scaled) / _SPREAD) or 1.0

    directions = (axes * weights / scaler.scale_ / size).T
    z = (summary - scaler.mean_) @ directions
    kernel = Nystroem(gamma=1, n_components=min(_N_LANDMARKS, len(z)), random_state=seed).fit(z)

    features = kernel_features(z, kernel.components_)
    features[:, rank:] = features[:, rank:] @ kernel.normalization_.T
    fit = RidgeSolver(features, groups=groups, standardize=False).solve(codes)
    coef = np.array(fit.coef().T, dtype=float)
    coef[rank:] = kernel.normalization_.T @ coef[rank:]
    return _Regression(scaler.mean_, directions, kernel.components_, coef, fit.intercept())


def _svd(rows: np.ndarray, rank: int, n_iter: int, seed: int) -> tuple[np.ndarray, ...]:
    # It alternates between NumPy and SciPy, whose separate threads would stall each other.
    with blas_threads(1):
        return randomized_svd(rows, rank, n_iter=n_iter, random_state=seed)


def _relevance(scaled: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The root of each feature's signal-to-noise ratio, for a linear signal."""
    n = len(scaled)
    leading = codes[:, : max(min(_N_TELLING, n // 4), 1)]
    basis = np.linalg.qr(leading - leading.mean(axis=0))[0]
    chance = basis.shape[1] / n
    explained = (np.square(basis.T @ scaled).sum(axis=0) / n - chance) / (1 - chance)
    explained = explained.clip(1e-4, 0.9)
    return np.sqrt(explained / (1 - explained))
