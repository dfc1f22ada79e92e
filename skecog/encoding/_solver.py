"""Ridge with a penalty per target, on plain arrays."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._device import Array, namespace, to_device, to_numpy
from .._parallel import n_threads, thread_map
from ..model_selection import repeat_groups
from ._design import Design
from ._kfolds import KFolds
from ._linear import LinearModel, chain, shifted
from ._refits import TallRefits, WideRefits
from ._spectrum import Factored, shrinkage
from ._splits import Folds, suit_groups
from ._validation import Generalised, LeaveOneOut, Validation, trustworthy

_TARGET_BLOCK = 768  # targets at a time on each core


class RidgeSolver:
    """Decompose the features once, then solve ridge for any number of targets.

    This is the array-level solver under `RidgeEncoder`. It does not validate its input.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Finite floats. All work is done in their type.
    groups : array of shape (n_samples,), optional
        Stimulus ids, which are held out whole. By default, equal rows are repeats.
    alphas : float or array of float, optional
        Penalties to choose from. By default four per decade, well past both ends of the spectrum.
    cv : {None, "loo"} or list of (train, test), default=None
        Generalised cross-validation, exact leave-one-out, or these folds. Groups whose rows differ
        turn the first two into five folds of whole groups.
    standardize : bool, default=True
        Whether to scale each feature to unit variance.
    device : str, optional
        A torch device. By default NumPy on the CPU.

    Attributes
    ----------
    alphas : ndarray
        The penalties that are tried, largest first.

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
        alphas: ArrayLike | None = None,
        cv: str | Folds | None = None,
        standardize: bool = True,
        device: str | None = None,
    ) -> None:
        X = np.asarray(X, np.result_type(X.dtype, np.float32))
        given = None if alphas is None else check_alphas(alphas)
        design = Design(X, repeat_groups(X, groups=groups), standardize, device)
        cv = suit_groups(cv, design)
        self.validation: Validation
        self._whole, self._device = None, device
        if cv is None or isinstance(cv, str):
            self._whole = whole = Factored(design)
            self.spectrum = whole.spectrum
            tried = self.spectrum.default_alphas() if given is None else given
            trusted = trustworthy(whole, tried)
            self.alphas = tried[trusted] if given is None else given
            # The user's penalties all get their chance, by the estimate that fails less there.
            if cv is None and (given is None or trusted.all()):
                self.validation = Generalised(whole, self.alphas)
            else:
                self.validation = LeaveOneOut(whole, self.alphas, exhaustive=given is not None)
        else:
            refits = (WideRefits if design.is_wide() else TallRefits)(design, cv)
            self.spectrum = refits.spectrum
            self.alphas = self.spectrum.default_alphas() if given is None else given
            self.validation = KFolds(design, cv, refits, self.alphas)
        self._shrinkage = design.move(shrinkage(self.spectrum.values, self.alphas))

    def expect(self, n_targets: int) -> None:
        """Prepare for that many targets in all: with more than rows, U is worth forming."""
        if self._whole is not None and n_targets > len(self._whole.rows.root):
            _ = self._whole.left

    def solve(self, Y: np.ndarray) -> "RidgeFit":
        """Choose a penalty for each column of `Y` (n_samples, n_targets), and fit it."""
        Y = np.asarray(Y, np.result_type(Y.dtype, np.float32))
        table, device, n_targets = self._shrinkage, self._device, Y.shape[1]
        self.expect(n_targets)
        xp = namespace(table)
        weights = xp.empty((len(table), n_targets), dtype=table.dtype, device=table.device)
        choice, error = np.empty(n_targets, int), np.empty(n_targets)
        mean = np.empty(n_targets, Y.dtype)

        def solve_block(block: slice) -> None:
            mean[block], z, errors = self.validation.assess(Y[:, block])
            choice[block], error[block] = errors.argmin(axis=0), errors.min(axis=0)
            factors = xp.take(table, to_device(choice[block], device), axis=1)
            xp.multiply(z, factors, out=weights[:, block])

        list(thread_map(solve_block, _blocks(n_targets), None if device is None else 1))
        return RidgeFit(self, Y, weights, choice, mean, error)

    def project(self, X: np.ndarray, n_targets: int) -> list[Array]:
        """New features for `RidgeFit.predict_projected`, in the form best for that many targets."""
        factors = self.spectrum.factors(X)
        size = sum(math.prod(factor.shape) for factor in self.spectrum.basis)
        saved = size + len(X) * (X.shape[1] - len(self.spectrum.values))  # products per target
        return [chain(factors)] if saved * n_targets > len(X) * size else factors


@dataclass
class RidgeFit:
    """The solution for some targets, from `RidgeSolver.solve`."""

    solver: RidgeSolver
    Y: np.ndarray
    weights: Array  # (direction, target)
    choice: np.ndarray  # each target's index into the solver's penalties
    mean: np.ndarray
    error: np.ndarray  # each target's sum of squared held-out errors, up to a constant

    @property
    def alpha(self) -> np.ndarray:
        """Each target's penalty."""
        return self.solver.alphas[self.choice]

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predictions (n_samples, n_targets)."""
        return self.predict_projected(self.solver.spectrum.factors(X))

    def predict_projected(self, projected: list[Array]) -> np.ndarray:
        """Predictions from the result of `RidgeSolver.project`."""
        return shifted(to_numpy(chain([*projected, self.weights])), self.mean)

    def model(self, targets: slice | np.ndarray = slice(None)) -> LinearModel:
        """The fitted function of some targets alone, in NumPy and free of the training targets."""
        spectrum = self.solver.spectrum
        factors = [*spectrum.basis, self.weights[:, targets]]
        # With wide features and many targets, multiplying out would cost as much as the fit.
        if len(spectrum.basis) == 1 or 2 * factors[-1].shape[1] <= factors[-1].shape[0]:
            factors = [chain(factors)]
        factors = [*map(to_numpy, factors)]
        return LinearModel(spectrum.mean, factors, self.mean[targets])

    def coef(self) -> np.ndarray:
        """Coefficients (n_targets, n_features), in the units of the features."""
        return self.model().coef()

    def intercept(self) -> np.ndarray:
        """Intercepts (n_targets,)."""
        return self.model().intercept()

    def held_out_residuals(self) -> np.ndarray:
        """Each training sample less its prediction from a fit without its stimulus or fold."""
        return np.hstack(
            [
                self.solver.validation.residuals(self.Y[:, block], self.choice[block])
                for block in _blocks(len(self.choice))
            ]
        )


def check_alphas(alphas: ArrayLike) -> np.ndarray:
    """Penalties as floats, largest first, so that a tie goes to the simpler model."""
    values = np.asarray(alphas, float)
    if values.ndim > 1 or not values.size or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"alphas={alphas!r} must be one or more positive numbers, or None.")
    return np.unique(values)[::-1].copy()


def _blocks(n_targets: int) -> Iterable[slice]:
    """Even blocks of targets, as many as keep all cores busy to the end."""
    n_blocks = math.ceil(n_targets / _TARGET_BLOCK)
    if n_blocks > 1:
        n_blocks += -n_blocks % n_threads()
    size = math.ceil(n_targets / n_blocks)
    return [slice(start, start + size) for start in range(0, n_targets, size)]
