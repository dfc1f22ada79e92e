"""Ridge regression with a penalty for each target, on plain arrays."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import scipy.linalg
from numpy.typing import ArrayLike
from scipy import sparse

from .._device import Array, beside, namespace, to_device, to_numpy
from .._parallel import blas_threads, n_threads, thread_map
from .._parameters import positive_values
from ..model_selection import Split, inner_folds, repeat_groups

Splits = Sequence[Split]

_N_FOLDS = 5
_ALPHAS_PER_DECADE = 4
_MARGIN = 1e4  # a penalty this many times past the eigenvalues changes nothing more
_LEAST_FREEDOM = 10  # residual degrees of freedom that an estimate of the error needs
_EQUAL_REPEATS = 1e-6  # the share of the variance within groups, below which rows count as equal
_RARE = 10  # a rare feature is active for at most this many stimuli, and one in this many
_LARGE = 800  # the side from which one eigendecomposition is worth all cores
_TARGET_BLOCK = 768  # targets that a core solves at a time


class RidgeSolver:
    """Decompose the features once, then solve ridge for any number of targets.

    For each column ``y`` of the targets it minimises ``|y - x w - b|^2 + alpha |w|^2``, where ``x``
    is `X` centred and, by default, standardised. Each target gets the `alpha` with the lowest
    held-out error. This is the solver under every encoder. It does not validate `X` or the targets.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Finite floats. All work is done in their type.
    groups : array of shape (n_samples,), optional
        Stimulus ids, which are held out whole. By default, equal rows are repeats.
    runs : array of shape (n_samples,), optional
        Each sample's run. The default `cv`, and a number of folds, then hold out whole runs.
    alphas : float or array of float, optional
        Penalties to choose from. By default four per decade, well past both ends of the spectrum.
    cv : {"gcv", "loo"}, int or list of (train, test), optional
        Generalised cross-validation, exact leave-one-stimulus-out, a number of folds, or these
        folds. By default, up to five folds of `runs` if `inner_folds` can hold them out, and
        otherwise ``"gcv"``. Groups whose rows differ cannot be left out as one row, and get five
        folds of whole groups in place of ``"gcv"`` or ``"loo"``.
    standardize : bool, default=True
        Whether to scale each feature to unit variance.
    device : str, optional
        A torch device. By default NumPy on the CPU.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The penalties that are tried, largest first.
    cv : "gcv", "loo" or list of (train, test)
        How one of them is chosen.
    decomposition : Decomposition
        That of all samples: its ``eigenvalues``, ``left`` (``U``), ``mean`` and ``basis``.
    gcv : GCV
        Chooses penalties from rotated targets, for callers that compute those themselves.

    Notes
    -----
    With the singular value decomposition ``x = U S V'``, the eigenvalues ``s = S^2`` and the
    rotated target ``z = U'y``, the fitted values are ``U (h z)`` for ``h = s / (s + alpha)``. Only
    ``h`` depends on the penalty, and only ``z`` on the target.

    *Leave-one-out.* A row's residual in a fit without it is its ordinary residual divided by one
    minus its leverage, ``1 - 1/n - sum_j U_ij^2 h_j`` [1]_. This takes one matrix product for each
    penalty.

    *Generalised cross-validation* [2]_ gives every row the mean leverage. The error becomes
    ``RSS / (1 - df / n)^2`` with ``df = 1 + sum h``, and ``RSS = sum (1 - h)^2 z^2`` plus the part
    of ``y`` outside ``U``. One small product then serves all penalties. With about as many features
    as rows, the residual of a tiny penalty lies along one or two directions, and is small by chance
    for some targets. Default penalties whose residual has under ten degrees of freedom are
    therefore dropped. If one of the user's is like that, the default `cv` becomes ``"loo"``.

    *Folds.* Each fold is centred, scaled and decomposed on its training samples. With ``P`` for its
    test features in the coordinates of ``U``, and ``M = P'P``, its error ``|y - P (h z)|^2`` is
    ``|y|^2 - 2 sum_i h_i z_i (P'y)_i + sum_ij M_ij z_i z_j h_i h_j``. In partial fractions,
    ``h_i h_j = (s_j h_i - s_i h_j) / (s_j - s_i)``. The sum over ``j`` then no longer depends on
    the penalty, so that the whole curve of errors costs about as much as one of its points.

    References
    ----------
    .. [1] Rifkin and Lippert (2007). Notes on regularized least squares. MIT-CSAIL-TR-2007-025.
    .. [2] Golub, Heath and Wahba (1979). Generalized cross-validation as a method for choosing a
       good ridge parameter. Technometrics 21, 215-223.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> RidgeSolver(X).solve(X @ [[1.0], [0.0], [-2.0]]).coef().round(2) + 0
    array([[ 1.,  0., -2.]])
    """

    def __init__(
        self,
        X: np.ndarray,
        *,
        groups: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        alphas: ArrayLike | None = None,
        cv: str | int | Splits | None = None,
        standardize: bool = True,
        device: str | None = None,
    ) -> None:
        X = np.asarray(X, np.result_type(X.dtype, np.float32))
        given = None
        if alphas is not None:  # largest first, so that a tie goes to the simpler model
            given = np.unique(positive_values("alphas", alphas))[::-1].copy()
        stimuli = repeat_groups(X, groups=groups)
        merge = not repeats_differ(X, stimuli, standardize)
        self.cv = _choose_cv(cv, stimuli, runs, merge)

        def decompose(rows: np.ndarray | slice) -> Decomposition:
            return Decomposition(X[rows], stimuli[rows], merge, standardize, device)

        self._n_jobs = None if device is None else 1  # a device runs one task at a time
        folds = [] if isinstance(self.cv, str) else self.cv
        n_jobs = 1 if min(X.shape) >= _LARGE else self._n_jobs
        trained: list[np.ndarray | slice] = [slice(None), *(train for train, _ in folds)]
        whole, *parts = thread_map(decompose, trained, n_jobs)
        self.decomposition = whole
        self.alphas = _default_alphas(whole) if given is None else given
        if not folds and given is None:
            self.alphas = self.alphas[_leave_enough_freedom(whole, self.alphas)]
        elif not folds and cv is None and not _leave_enough_freedom(whole, self.alphas).all():
            self.cv = "loo"
        self._folds = thread_map(
            lambda i: _Fold(X, *folds[i], parts[i], whole, self.alphas), range(len(folds)), n_jobs
        )
        self.gcv = GCV(whole, self.alphas)

    def solve(self, Y: np.ndarray) -> "RidgeFit":
        """Choose a penalty for each target, and fit it.

        Parameters
        ----------
        Y : ndarray of shape (n_samples, n_targets)
            Finite targets.

        Returns
        -------
        RidgeFit
            The solution, which predicts and gives coefficients and held-out residuals.
        """
        Y = np.asarray(Y, np.result_type(Y.dtype, np.float32))
        n_targets, kept = Y.shape[1], self.gcv.kept
        weights = namespace(kept).empty(
            (len(kept), n_targets), dtype=kept.dtype, device=kept.device
        )
        choice, error = np.empty(n_targets, int), np.empty(n_targets)
        mean = np.empty(n_targets, Y.dtype)

        def solve_block(block: slice) -> None:
            mean[block], y, z = self.decomposition.rotate(Y[:, block])
            errors = to_numpy(self._errors(Y[:, block], mean[block], y, z))
            choice[block], error[block] = errors.argmin(axis=0), errors.min(axis=0)
            z *= _columns(kept, choice[block])
            weights[:, block] = z

        thread_map(solve_block, _blocks(n_targets), self._n_jobs)
        return RidgeFit(self, Y, weights, choice, mean, error)

    def project(self, X: np.ndarray) -> Array:
        """Express features in the coordinates of ``U``, once for any number of fits.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            Features. The training features give ``U`` itself.

        Returns
        -------
        array of shape (n_samples, n_directions)
            On the solver's device, for `RidgeFit.predict_projected`.
        """
        return self.decomposition.project(X)

    def _errors(self, Y: np.ndarray, mean: np.ndarray, y: Array, z: Array) -> Array:
        """The held-out sums of squares (alpha, target), each target's up to a constant."""
        if self._folds:
            return sum(fold.errors(Y, mean, z) for fold in self._folds)
        if self.cv == "loo":
            each = (self._left_out(y, z, np.array([i])) for i in range(len(self.alphas)))
            return namespace(z).stack([column_squares(residuals) for residuals in each])
        return self.gcv.errors(z, column_squares(y))

    def _residuals(self, Y: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """Held-out residuals (sample, target) at the penalties numbered `choice`."""
        if self._folds:
            residuals = np.full(Y.shape, np.nan, Y.dtype)
            for fold in self._folds:
                residuals[fold.test] = Y[fold.test] - fold.predict(Y, self.alphas[choice])
            return residuals
        whole = self.decomposition
        mean, y, z = whole.rotate(Y)
        residuals = self._left_out(y, z, choice)
        if whole.codes is None:
            return to_numpy(residuals)
        predicted = to_numpy(y - residuals) / whole.root[:, None]
        return (Y - mean - predicted[whole.codes]).astype(Y.dtype)

    def _left_out(self, y: Array, z: Array, choice: np.ndarray) -> Array:
        """Each row's residual over one minus its leverage."""
        if self.decomposition.n_unfitted:
            residuals = y - self.decomposition.left @ (_columns(self.gcv.kept, choice) * z)
        else:  # U spans the targets, and so a difference of near equals can be avoided
            residuals = self.decomposition.left @ (_columns(self.gcv.lost, choice) * z)
        residuals /= _columns(self._one_minus_leverage, choice)
        return residuals

    @cached_property
    def _one_minus_leverage(self) -> Array:
        """Of shape (row, alpha)."""
        whole = self.decomposition
        squares = whole.left * whole.left
        slack = squares @ self.gcv.lost + 1e-30
        if whole.n_unfitted:
            outside = whole.move(1 - whole.root**2 / whole.n_samples) - squares.sum(1)
            slack += outside.clip(min=0)[:, None]
        return slack


class Decomposition:
    """The singular value decomposition ``x = U S V'`` of centred and scaled features.

    It goes through the eigenvectors of ``x'x`` or ``x x'``, whichever is smaller. With `merge`, the
    repeats of a stimulus become one row, times the root of their number. Ridge has the same
    solution on those rows, and leaving out one of them leaves out a whole stimulus.

    Attributes
    ----------
    eigenvalues : ndarray of shape (n_directions,)
        ``S^2``, rising, without those that rounding cannot tell from 0.
    left : array of shape (n_rows, n_directions)
        ``U``.
    mean, basis : ndarray of shape (n_features,), and list of arrays
        Any features, less `mean` and times each of `basis`, are in the coordinates of ``U``.
    loadings : array of shape (n_features, n_directions)
        Only with fewer features than rows: the centred features are ``left @ loadings.T``.
    codes : ndarray of shape (n_samples,) or None
        Each sample's row, if repeats were merged.
    root : ndarray of shape (n_rows,)
        The root of the number of samples in each row.
    n_unfitted : int
        The dimensions of a target that neither a feature nor the intercept reaches.
    """

    def __init__(
        self, X: np.ndarray, stimuli: np.ndarray, merge: bool, standardize: bool, device: str | None
    ) -> None:
        codes, self.n_samples = pd.factorize(stimuli)[0], len(X)
        self.codes = codes if merge and codes.max() + 1 < len(X) else None
        self._counts = np.ones(len(X)) if self.codes is None else np.bincount(codes)
        self.root = np.sqrt(self._counts, dtype=X.dtype)
        centred, mean = self.centre(X)
        variance = column_squares(centred) / len(X)
        scale = feature_scale(X, codes, mean, variance, standardize)
        centred *= scale
        x, self.mean = to_device(centred, device), mean.astype(X.dtype)
        if x.shape[1] < len(x) - 1:
            self.eigenvalues, right = _eigenvectors(x.T @ x)
            whitener = right / beside(np.sqrt(self.eigenvalues), x)
            self.left, self.basis = x @ whitener, [beside(scale, x)[:, None] * whitener]
            spread = beside(np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0), x)
            self.loadings = spread[:, None] * whitener * beside(self.eigenvalues, x)
        else:
            gram, unit = x @ x.T, beside(self.root / math.sqrt(len(X)), x)
            # Centring leaves the intercept's direction an eigenvalue of 0 plus rounding. Making it
            # clearly negative ensures that it is dropped.
            gram -= (gram.diagonal().mean() * unit[:, None]) * unit
            self.eigenvalues, self.left = _eigenvectors(gram)
            x *= beside(scale, x)
            self.basis = [x.T, self.left / beside(self.eigenvalues, x)]
        self.n_unfitted = len(self.root) - 1 - len(self.eigenvalues)

    def move(self, values: np.ndarray) -> Array:
        """`values` in the features' type and on their device."""
        return beside(values, self.left)

    def project(self, X: np.ndarray) -> Array:
        """New features in the coordinates of ``U``, of shape (n_samples, n_directions)."""
        return reduce(operator.matmul, self.basis, self.move(X - self.mean))

    def rotate(self, Y: np.ndarray) -> tuple[np.ndarray, Array, Array]:
        """The targets' means, their centred rows ``y``, and ``z = U'y``."""
        centred, mean = self.centre(Y)
        y = self.move(centred)
        return mean, y, self.left.T @ y

    def centre(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The samples of `values` as centred and weighted rows, and their mean in float64."""
        # Starting from the first sample makes a constant exactly 0, and an offset costs no digits.
        centred = (values - values[0]).astype(self.root.dtype, copy=False)
        if self.codes is not None:
            shares = (1 / self._counts[self.codes]).astype(centred.dtype)
            centred = sparse.csc_array((shares, self.codes, np.arange(len(values) + 1))) @ centred
        shift = np.einsum("i,ij->j", (self._counts / len(values)).astype(centred.dtype), centred)
        centred -= shift
        if self.codes is not None:
            centred *= self.root[:, None]
        return centred, values[0] + shift.astype(float)


class GCV:
    """The penalties' shrinkage and generalised cross-validation, without the features.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The penalties.
    kept, lost : array of shape (n_directions, n_alphas)
        ``h`` and ``1 - h`` in `RidgeSolver`'s notes.
    """

    def __init__(self, whole: Decomposition, alphas: np.ndarray) -> None:
        lost = _shrinkage(alphas, whole.eigenvalues).T  # subtracting from 1 would lose small values
        freedom = lost.sum(axis=0) + whole.n_unfitted
        factor = (len(whole.root) / np.where(freedom > 0, freedom, 1))[:, None] ** 2
        self.alphas, self.lost = alphas, whole.move(lost)
        self.kept = whole.move(_shrinkage(whole.eigenvalues, alphas))
        self._inside = whole.move(factor * lost.T**2)
        self._outside = whole.move(factor * (whole.n_unfitted > 0))

    def errors(self, z: Array, total: Array) -> Array:
        """The errors (alpha, target), from ``z = U'y`` and each centred target's sum of squares."""
        squares = z * z
        return self._inside @ squares + self._outside * (total - squares.sum(0)).clip(min=0)

    def shrink(self, z: Array, total: Array) -> tuple[Array, np.ndarray, np.ndarray]:
        """Each target's `RidgeFit.weights`, penalty and error, from the arguments of `errors`."""
        errors = to_numpy(self.errors(z, total))
        choice = errors.argmin(axis=0)
        return z * _columns(self.kept, choice), self.alphas[choice], errors.min(axis=0)


@dataclass
class RidgeFit:
    """The solution for some targets, from `RidgeSolver.solve`.

    Attributes
    ----------
    solver : RidgeSolver
        What it came from.
    Y : ndarray of shape (n_samples, n_targets)
        The training targets.
    weights : array of shape (n_directions, n_targets)
        ``h z`` in the solver's notes, on its device.
    choice : ndarray of shape (n_targets,)
        Each target's index into the solver's penalties.
    mean : ndarray of shape (n_targets,)
        The training means.
    error : ndarray of shape (n_targets,)
        The held-out sum of squares. With folds, that of predicting the mean is subtracted.
    """

    solver: RidgeSolver
    Y: np.ndarray
    weights: Array
    choice: np.ndarray
    mean: np.ndarray
    error: np.ndarray

    @property
    def alpha(self) -> np.ndarray:
        """Each target's penalty."""
        return self.solver.alphas[self.choice]

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predictions (n_samples, n_targets)."""
        return self.predict_projected(self.solver.project(X))

    def predict_projected(self, projected: Array) -> np.ndarray:
        """Predictions from the result of `RidgeSolver.project`."""
        return to_numpy(projected @ self.weights) + self.mean

    def model(self, targets: slice | np.ndarray = slice(None)) -> "LinearModel":
        """The fitted function of some targets, in NumPy and free of the training targets."""
        whole = self.solver.decomposition
        factors = [to_numpy(factor) for factor in (*whole.basis, self.weights[:, targets])]
        # With wide features and many targets, multiplying out would cost as much as the fit.
        if len(factors) == 2 or 2 * factors[-1].shape[1] <= factors[-1].shape[0]:
            factors = [np.linalg.multi_dot(factors)]
        return LinearModel(whole.mean, factors, self.mean[targets])

    def coef(self) -> np.ndarray:
        """Coefficients (n_targets, n_features), in the units of the features."""
        return self.model().coef()

    def intercept(self) -> np.ndarray:
        """Intercepts (n_targets,)."""
        return self.model().intercept()

    def held_out_residuals(self) -> np.ndarray:
        """Each training sample less its prediction from a fit without its stimulus or fold.

        A sample that no fold tests gets NaN.
        """
        blocks = _blocks(len(self.choice))
        return np.hstack([self.solver._residuals(self.Y[:, b], self.choice[b]) for b in blocks])


@dataclass
class LinearModel:
    """The function ``(X - mean) @ factors[0] @ factors[1] ... + offset``."""

    mean: np.ndarray
    factors: list[np.ndarray]
    offset: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predictions (n_samples, n_targets)."""
        centred = (X - self.mean).astype(self.mean.dtype, copy=False)
        return np.linalg.multi_dot([centred, *self.factors]) + self.offset

    def coef(self) -> np.ndarray:
        """Coefficients (n_targets, n_features)."""
        single = len(self.factors) == 1
        return (self.factors[0].copy() if single else np.linalg.multi_dot(self.factors)).T

    def intercept(self) -> np.ndarray:
        """Intercepts (n_targets,)."""
        return self.predict(np.zeros((1, len(self.mean)), self.mean.dtype))[0]


class _Fold:
    """Ridge on one fold's training samples, and its error curve: see `RidgeSolver`'s notes."""

    def __init__(
        self,
        X: np.ndarray,
        train: np.ndarray,
        test: np.ndarray,
        part: Decomposition,
        whole: Decomposition,
        alphas: np.ndarray,
    ) -> None:
        self.train, self.test, self._part = train, test, part
        self._P = part.project(X[test])
        M = self._P.T @ self._P
        eigenvalues = _break_ties(part.eigenvalues, X.dtype)
        h, s = _shrinkage(eigenvalues, alphas).T, part.move(eigenvalues)
        self._linear, self._square = part.move(2 * h), part.move(h**2) * M.diagonal()
        gaps = s - s[:, None]
        gaps[gaps == 0] = math.inf  # the terms with i = j are in `_square`
        self._coupling = s / gaps * ((M + M.T) / 2)  # small gaps would magnify any asymmetry
        # With far more samples than features, a fold's U'y is quicker to get as the sum over all
        # samples less that over the test samples. `_from_whole` turns the overall z into the first.
        self._from_whole = None
        if 2 * X.shape[1] < len(part.root) and _cover_once(train, test, len(X)):
            self._from_whole = part.basis[0].T @ whole.loadings

    def errors(self, Y: np.ndarray, mean: np.ndarray, z_whole: Array) -> Array:
        """The test samples' sums of squares (alpha, target), less that of the training mean."""
        move = self._part.move
        if self._from_whole is None:
            mean, _, z = self._part.rotate(Y[self.train])
            tested = self._P.T @ move(Y[self.test] - mean.astype(Y.dtype))
        else:
            y = move(Y[self.test] - mean)
            tested = self._P.T @ y
            z = self._from_whole @ z_whole - tested
            tested += self._P.sum(0)[:, None] * (y.sum(0) / len(self.train))  # the fold's own mean
        terms = self._coupling @ z
        terms -= tested
        terms *= z
        return self._linear @ terms + self._square @ (z * z)

    def predict(self, Y: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Predict the test samples of each target at its own penalty."""
        mean, _, z = self._part.rotate(Y[self.train])
        weights = z * self._part.move(_shrinkage(self._part.eigenvalues, alpha))
        return to_numpy(self._P @ weights) + mean


def _choose_cv(
    cv: str | int | Splits | None, stimuli: np.ndarray, runs: ArrayLike | None, merged: bool
) -> str | Splits:
    """Turn the parameter `cv` into ``"gcv"``, ``"loo"`` or folds."""
    n_stimuli = stimuli.max() + 1
    if isinstance(cv, int | np.integer):
        if not 2 <= int(cv) <= n_stimuli:
            raise ValueError(
                f"cv={cv!r} must be from 2 to the number of stimuli, {n_stimuli} "
                f"(n_samples={len(stimuli)})."
            )
        return inner_folds(stimuli, groups=stimuli, runs=runs, n_splits=int(cv))
    if cv is not None and not isinstance(cv, str):
        samples = np.arange(len(stimuli))  # a fold may be given as masks or lists
        folds = [(samples[train], samples[test]) for train, test in cv]
        if not folds or not all(len(side) for fold in folds for side in fold):
            raise ValueError("cv must give at least one fold, with samples on both of its sides.")
        return folds
    if cv not in (None, "gcv", "loo"):
        raise ValueError(f'cv={cv!r} must be None, "gcv", "loo", a number or a splitter.')
    if cv is None and runs is not None:
        runs = np.asarray(runs)
        folds = inner_folds(stimuli, groups=stimuli, runs=runs, n_splits=_N_FOLDS)
        if folds and all(set(runs[train]).isdisjoint(runs[test]) for train, test in folds):
            return folds
    if not merged and n_stimuli > 1:
        return inner_folds(stimuli, groups=stimuli, n_splits=_N_FOLDS)
    return cv or "gcv"


def _default_alphas(whole: Decomposition) -> np.ndarray:
    """Penalties from well above the eigenvalues to well below them, as far as rounding allows."""
    if not len(values := whole.eigenvalues):
        return np.ones(1)
    low = max(values[0] / _MARGIN, _resolution(values[-1], whole.mean.dtype))
    high = values[-1] * _MARGIN
    return np.geomspace(high, low, math.ceil(_ALPHAS_PER_DECADE * math.log10(high / low)) + 1)


def _leave_enough_freedom(whole: Decomposition, alphas: np.ndarray) -> np.ndarray:
    """Which penalties leave a residual with enough degrees of freedom, by Satterthwaite's rule."""
    variances = _shrinkage(alphas, whole.eigenvalues) ** 2  # of the residual, by direction
    total, squares = (np.sum(variances**k, axis=1) + whole.n_unfitted for k in (1, 2))
    freedom = total**2 / (squares + 1e-300)
    return (freedom >= min(_LEAST_FREEDOM, len(whole.root) / 4)) | (alphas == alphas.max())


def _shrinkage(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``value / (value + other)``, of shape (value, other)."""
    return values[:, None] / (values[:, None] + others)


def _columns(table: Array, choice: np.ndarray) -> Array:
    xp = namespace(table)
    return xp.take(table, xp.asarray(choice, device=table.device), axis=1)


def feature_scale(
    X: np.ndarray, stimuli: np.ndarray, mean: np.ndarray, variance: np.ndarray, standardize: bool
) -> np.ndarray:
    """Each feature's factor, which is 0 for a constant.

    A nearly dead ReLU has a tiny variance. Divided by it, the feature would be huge for a new image
    that drives it. So a rarely active feature is scaled up no more than the median one.
    """
    varies = variance > (2 * np.finfo(X.dtype).eps * mean) ** 2
    scale = varies.astype(X.dtype)
    if standardize:
        rare = _rarely_active(X, np.unique(stimuli, return_index=True)[1])
        usual = variance[varies & ~rare]
        floor = rare * (np.median(usual) if len(usual) else 0)
        scale[varies] = np.maximum(variance, floor)[varies] ** -0.5
    return scale


def repeats_differ(X: np.ndarray, stimuli: np.ndarray, standardize: bool) -> bool:
    """Whether the rows of one stimulus differ by more than rounding. Ids count from 0."""
    first = np.unique(stimuli, return_index=True)[1]
    if len(first) == len(X):
        return False
    within = column_squares(X[first[stimuli]] - X) / len(X)
    variance = (X[first] - X[0]).var(axis=0) + within
    scale = feature_scale(X, stimuli, X[first].mean(axis=0), variance, standardize)
    return bool((within * scale) @ scale > _EQUAL_REPEATS * (variance * scale) @ scale)


def column_squares(values: Array) -> Array:
    """Each column's sum of squares."""
    return namespace(values).einsum("ij,ij->j", values, values)


def _resolution(largest: float, dtype: np.dtype) -> float:
    """The smallest eigenvalue that can be told from 0 beside the `largest`."""
    return 8 * float(np.finfo(dtype).eps) * max(largest, 0)


def _rarely_active(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which columns leave their lowest value in only a few of `rows`."""

    def few(values: np.ndarray) -> np.ndarray:
        return (values > values.min(axis=0)).sum(axis=0) <= min(_RARE, len(rows) // _RARE)

    rare = few(X[rows[: 5 * _RARE]])  # the first rows already rule out most columns
    rare[rare] = few(X[:, rare][rows])
    return rare


def _eigenvectors(gram: Array) -> tuple[np.ndarray, Array]:
    """The eigenvalues that rounding leaves distinct from 0, rising, and their vectors."""
    if isinstance(gram, np.ndarray):
        # NumPy would widen float32, and take twice as long. SciPy has threads of its own, which
        # compete with NumPy's for a tenth of a second, and so pay only for a large matrix.
        with blas_threads(1 if len(gram) < _LARGE else None):
            values, vectors = scipy.linalg.eigh(gram.T, driver="evd", overwrite_a=True)
    else:
        values, vectors = namespace(gram).linalg.eigh(gram)
    values = to_numpy(values)
    first = int(values.searchsorted(_resolution(values[-1], values.dtype), side="right"))
    return values[first:].astype(float), vectors[:, first:]


def _break_ties(eigenvalues: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Move rising eigenvalues slightly apart, since the partial fractions divide by their gaps.

    A relative gap of g changes the result by about g, and magnifies rounding to about eps / g. The
    least gap is therefore of the order of the root of eps.
    """
    steps = np.arange(len(eigenvalues)) * math.sqrt(np.finfo(dtype).eps / max(len(eigenvalues), 1))
    apart = np.exp(np.maximum.accumulate(np.log(eigenvalues) - steps) + steps)
    return apart.astype(dtype).astype(float)


def _cover_once(train: np.ndarray, test: np.ndarray, n_samples: int) -> bool:
    return np.array_equal(np.sort(np.r_[train, test]), np.arange(n_samples))


def _blocks(n_targets: int) -> list[slice]:
    """Even blocks of targets, as many as keep all cores busy to the end."""
    n_blocks = math.ceil(n_targets / _TARGET_BLOCK)
    if n_blocks > 1:
        n_blocks += -n_blocks % n_threads()
    size = math.ceil(n_targets / n_blocks)
    return [slice(start, start + size) for start in range(0, n_targets, size)]
