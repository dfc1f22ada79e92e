"""The encoding model: ridge with a penalty per target."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._base import BaseEncoder
from ._linear import LinearModel
from ._solver import RidgeSolver


class RidgeEncoder(BaseEncoder):
    """Ridge regression from features to responses, with a penalty for each target.

    For each target, it minimises ``|y - X w - b|^2 + alpha |w|^2`` exactly. One eigendecomposition
    serves all targets and penalties. The repeats of a stimulus are never parted in choosing
    `alpha`. The work is done in the type of `X`: float32 is twice as fast.

    Parameters
    ----------
    alphas : float or array of float, optional
        Penalties to choose from. By default four per decade, reaching well past both ends of the
        features' spectrum.
    cv : "loo", int or splitter, optional
        How to choose. By default, generalised cross-validation over stimuli; or up to five folds
        of whole runs where a ``run`` coordinate allows it, or of whole groups where the features
        within a group differ. ``"loo"`` is exact leave-one-stimulus-out, and a number is that many
        folds of runs or stimuli. Both take a few times as long.
    standardize : bool, default=True
        Whether to scale each feature to unit variance on the training set. One that is active for
        at most ten stimuli, and a tenth of them, is scaled up no more than the median feature: a
        nearly dead ReLU would otherwise swamp the prediction for a new image that drives it.
    device : str, optional
        A torch device for `fit`, such as ``"cuda"``, or ``"auto"``. By default NumPy on the CPU.

    Attributes
    ----------
    alpha_, intercept_ : ndarray
        Each target's penalty and intercept, in the trailing shape of `y`.
    coef_ : ndarray
        That shape, then features. It is multiplied out each time that it is read.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> y = (X @ rng.normal(size=(10, 6))).reshape(200, 2, 3)
    >>> encoder = RidgeEncoder().fit(X[:150], y[:150])
    >>> encoder.coef_.shape, round(encoder.score(X[150:], y[150:]), 3)
    ((2, 3, 10), 1.0)
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: Any = None,
        standardize: bool = True,
        device: str | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.standardize = standardize
        self.device = device

    def _solve(self, X: np.ndarray, Y: np.ndarray, groups: np.ndarray, cv: Any) -> LinearModel:
        fit = RidgeSolver(
            X,
            groups=groups,
            alphas=self.alphas,
            cv=cv,
            standardize=self.standardize,
            device=self.device,
        ).solve(Y)
        self.alpha_ = self._per_target(fit.alpha)
        return fit.model()
