"""Ridge with a penalty for each block of features and each target."""

import numbers
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from .._parameters import whole_number
from .._progress import progress
from ._ridge import CrossValidation, LinearEncoder, as_table
from ._solver import LinearModel, RidgeSolver, Splits, column_squares, feature_scale, repeats_differ

ColumnGroups = int | Sequence[int | slice | ArrayLike] | Mapping[Hashable, int | slice | ArrayLike]


class BandedRidgeEncoder(LinearEncoder):
    """Fit several blocks of features, such as layers, jointly, each with its own penalty.

    For each target, it minimises ``|y - sum_b X_b w_b - c|^2 + sum_b alpha_b |w_b|^2``. It tries
    `n_iter` weightings of the bands: plain ridge, each band alone, and random mixtures. Each takes
    one eigendecomposition for all targets and overall penalties, and each target keeps the
    weighting with the lowest held-out error [1]_.

    Parameters
    ----------
    bands : mapping, sequence or int
        The columns of each band, which together hold every column once: slices or index arrays,
        in a list or by name (such as ``CNNFeatures.layer_slices_``); the bands' sizes; or a
        number of equal bands.
    alphas : float or array of float, optional
        Overall penalties, which a weighting divides by each band's weight (at most 1). By default
        they follow the spectrum.
    n_iter : int, default=30
        Weightings to try. Plain ridge and each band alone are always tried.
    cv : {"gcv", "loo"}, int, splitter or list of (train, test), optional
        As in `RidgeEncoder`.
    standardize : bool, default=True
        As in `RidgeEncoder`.
    device : str, optional
        A torch device for `fit`, such as ``"cuda"``, or ``"auto"``. By default NumPy on the CPU.
    random_state : int, RandomState or None, default=0
        Seed of the mixtures.
    verbose : bool, default=True
        Show a progress bar once a fit has lasted three seconds.

    Attributes
    ----------
    bands_ : dict
        From each band's name or number to its columns.
    alpha_ : ndarray
        The trailing shape of `y`, then bands. Infinite where a target does without a band.
    coef_, intercept_, cv_, excluded_, training_stimuli_
        As in `RidgeEncoder`.
    alphas_ : ndarray
        The overall penalties that were tried for plain ridge.

    References
    ----------
    .. [1] Dupre la Tour, Eickenberg, Nunez-Elizalde and Gallant (2022). Feature-space selection
       with banded ridge regression. NeuroImage 264, 119728.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> encoder = BandedRidgeEncoder({"low": slice(0, 3), "high": slice(3, 6)}).fit(X, X[:, 4])
    >>> encoder.predict_bands(X).std(axis=1).round(1)
    array([0., 1.])
    """

    def __init__(
        self,
        bands: ColumnGroups,
        alphas: ArrayLike | None = None,
        *,
        n_iter: int = 30,
        cv: CrossValidation = None,
        standardize: bool = True,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = True,
    ) -> None:
        self.bands = bands
        self.alphas = alphas
        self.n_iter = n_iter
        self.cv = cv
        self.standardize = standardize
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _solve(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        stimuli: np.ndarray,
        runs: np.ndarray | None,
        cv: str | int | Splits | None,
    ) -> LinearModel:
        whole_number("n_iter", self.n_iter)
        self.bands_ = _read_bands(self.bands, X.shape[1])
        band_of = np.empty(X.shape[1], int)
        for number, columns in enumerate(self.bands_.values()):
            band_of[columns] = number
        if not repeats_differ(X, stimuli, self.standardize):
            # Repeats are made exactly equal, so that no weighting magnifies their rounding.
            X = X[np.unique(stimuli, return_index=True)[1][stimuli]]
        mean = X.mean(axis=0, dtype=float).astype(X.dtype)
        scaled = X - mean
        scale = feature_scale(X, stimuli, mean, column_squares(scaled) / len(X), self.standardize)
        scaled *= scale
        variances = np.bincount(band_of, column_squares(scaled))

        coef = np.zeros((Y.shape[1], X.shape[1]), X.dtype)
        alpha, least = np.empty((Y.shape[1], len(variances))), np.full(Y.shape[1], np.inf)
        weightings = list(self._weightings(variances))
        for weights in progress("Weightings", self.verbose, weightings):
            columns = np.flatnonzero(weights[band_of])
            root = np.sqrt(weights[band_of[columns]]).astype(X.dtype)
            solver = RidgeSolver(
                scaled.take(columns, axis=1) * root,
                groups=stimuli,
                runs=runs,
                alphas=self.alphas,
                cv=cv,
                standardize=False,
                device=self.device,
            )
            if weights is weightings[0]:
                self.cv_, self.alphas_ = solver.cv, solver.alphas
                cv = solver.cv  # errors compare only if every weighting is judged in the same way
            fit = solver.solve(Y)
            if len(better := np.flatnonzero(fit.error < least)):
                coef[better] = 0
                coef[np.ix_(better, columns)] = fit.model(better).coef() * root
                with np.errstate(divide="ignore"):
                    alpha[better] = fit.alpha[better, None] / weights
                least[better] = fit.error[better]
        self.alpha_ = self._per_target(alpha)
        return LinearModel(mean, [(coef * scale).T], fit.mean)

    def _weightings(self, variances: np.ndarray) -> Iterator[np.ndarray]:
        n_bands, rng = len(variances), check_random_state(self.random_state)
        yield np.ones(n_bands)
        if n_bands == 1:
            return
        yield from np.eye(n_bands)
        for i in range(self.n_iter - n_bands - 1):
            # Shares of the total variance, so that a wide band is no likelier to lead. In turn,
            # a few bands have most of it, or all have some.
            shares = rng.dirichlet(np.full(n_bands, 1.0 if i % 2 else min(1.5 / n_bands, 0.5)))
            shares[shares < 1e-4] = 0
            weights = shares / np.where(variances > 0, variances, variances.max() or 1)
            yield weights / weights.max()

    def predict_bands(self, X: ArrayLike) -> Any:
        """Split the prediction by band.

        Parameters
        ----------
        X : array or DataArray of shape (n_samples, n_features)
            Features.

        Returns
        -------
        array or DataArray of shape (band, n_samples, ...)
            Each band's part. Their sum plus the training mean of `y` is the prediction.
        """
        features = self._read_features(X)
        table, model = as_table(features), self._model
        parts = []
        for columns in self.bands_.values():
            no_offset = np.zeros_like(model.offset)
            band = LinearModel(model.mean[columns], [model.factors[0][columns]], no_offset)
            parts.append(self._label(band.predict(table[:, columns]), features.coords))
        if not self._responses.layout.labelled:
            return np.stack(parts)
        return xr.concat(parts, "band").assign_coords(band=list(self.bands_))


def _read_bands(bands: Any, n_features: int) -> dict[Hashable, np.ndarray]:
    everything = np.arange(n_features)
    problem = ValueError(
        f"bands={bands!r} must hold each of the n_features={n_features} columns once, with no "
        "band empty. Pass slices, index arrays or sizes, such as CNNFeatures's layer_slices_."
    )
    try:
        if isinstance(bands, numbers.Integral):
            bands = np.array_split(everything, int(bands))
        named = dict(bands) if isinstance(bands, Mapping) else dict(enumerate(bands))
        if all(isinstance(size, numbers.Integral) for size in named.values()):
            ends = np.cumsum([0, *named.values()])
            named = dict(zip(named, map(np.arange, ends[:-1], ends[1:]), strict=True))
        found = {name: np.atleast_1d(everything[columns]) for name, columns in named.items()}
        held = np.sort(np.concatenate(list(found.values())))
    except (TypeError, IndexError, ValueError) as error:
        raise problem from error
    if not (np.array_equal(held, everything) and all(map(len, found.values()))):
        raise problem
    return found
