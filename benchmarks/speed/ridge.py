"""The ridge estimators and Pearson's r, beside scikit-learn, himalaya and SciPy."""

import warnings

import numpy as np
import xarray as xr
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import GroupRidgeCV
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import skecog as se
from skecog.metrics import pearson_r

from ..harness import Case

warnings.filterwarnings("ignore", module="himalaya")
# Peers get two per decade over the range that matters here; RidgeEncoder's default has more.
ALPHAS = np.logspace(-1, 7, 17)
N_TEST = 400


class Problem:
    """Correlated features, and targets from pure noise to well predicted."""

    def __init__(self, n, n_features, n_targets, dtype="float32", labelled=False, n_bands=1):
        rng = np.random.default_rng(0)
        mixing = rng.standard_normal((n_features, n_features), dtype)
        mixing /= np.sqrt(np.arange(1, n_features + 1, dtype=dtype))[:, None]
        X = rng.standard_normal((n + N_TEST, n_features), dtype)
        if n_bands == 1:
            X = X @ mixing
        weights = rng.standard_normal((n_features, n_targets), dtype)
        # With bands, each target depends on one of them.
        weights *= (
            np.arange(n_features)[:, None] * n_bands // n_features == np.arange(n_targets) % n_bands
        )
        Y = X @ weights
        Y *= np.linspace(0, 1.5, n_targets, dtype=dtype) / Y.std(axis=0)
        Y += rng.standard_normal(Y.shape, dtype)
        self.X, self.X_test, self.Y, self.Y_test = X[:n], X[n:], Y[:n], Y[n:]
        self.y = xr.DataArray(self.Y, dims=("trial", "channel")) if labelled else self.Y
        form = "labelled" if labelled else "array"
        self.name = f"{n} x {n_features}, {n_targets} targets, {dtype}, {form}"

    def peer(self, model):
        return lambda: (
            make_pipeline(StandardScaler(), model).fit(self.X, self.Y).predict(self.X_test)
        )

    def ours(self, model):
        return lambda: model.fit(self.X, self.y).predict(self.X_test)

    def r_lost(self, ours, theirs):
        return float(
            np.mean(pearson_r(self.Y_test, theirs)) - np.mean(pearson_r(self.Y_test, ours))
        )


def on_one_thread(peers):
    """On small matrices, NumPy's and SciPy's threads get in each other's way."""
    return {f"{name}, 1 thread": threadpool_limits.wrap(1)(peer) for name, peer in peers.items()}


def ridge(p, target):
    wide = p.X.shape[1] > len(p.X)
    himalaya = (KernelRidgeCV if wide else HimalayaRidgeCV)(ALPHAS, fit_intercept=True)
    peers = {
        "scikit-learn RidgeCV": p.peer(RidgeCV(ALPHAS, alpha_per_target=True)),
        f"himalaya {type(himalaya).__name__}": p.peer(himalaya),
    }
    if p.X.size * p.Y.shape[1] < 1e9:
        peers |= on_one_thread(peers)
    return Case("RidgeEncoder", p.name, p.ours(se.RidgeEncoder()), peers, p.r_lost, 0.002, target)


def banded(p, n_bands):
    groups = np.arange(p.X.shape[1]) * n_bands // p.X.shape[1]
    ours = se.BandedRidgeEncoder(n_bands, verbose=False)
    solver = {"n_iter": ours.n_iter, "alphas": ALPHAS, "progress_bar": False}
    peer = GroupRidgeCV(groups, solver_params=solver, fit_intercept=True, random_state=0)
    peers = {"himalaya GroupRidgeCV": p.peer(peer)}
    peers |= on_one_thread(peers)
    return Case(
        f"BandedRidgeEncoder, {n_bands} bands", p.name, p.ours(ours), peers, p.r_lost, 0.002, 2
    )


def grid_search(p):
    ours = GridSearchCV(se.RidgeEncoder(), {"standardize": [True, False]}, cv=3)
    theirs = GridSearchCV(
        make_pipeline(StandardScaler(), RidgeCV(ALPHAS, alpha_per_target=True)),
        {"standardscaler__with_std": [True, False]},
        cv=3,
    )
    peers = {"scikit-learn RidgeCV": lambda: theirs.fit(p.X, p.Y).predict(p.X_test)}
    return Case("RidgeEncoder in GridSearchCV", p.name, p.ours(ours), peers, p.r_lost, 0.002, 5)


def latency(p):
    ours = se.RidgeEncoder(100.0).fit(p.X, p.y)
    theirs = make_pipeline(StandardScaler(), RidgeCV([100.0])).fit(p.X, p.Y)
    peers = {"scikit-learn RidgeCV": lambda: theirs.predict(p.X_test[:1])}
    return Case(
        "RidgeEncoder, predict one trial",
        p.name,
        lambda: ours.predict(p.X_test[:1]),
        peers,
        tolerance=1e-3,
    )


def correlation(p):
    other = p.Y + p.Y[::-1]
    peers = {"SciPy": lambda: stats.pearsonr(p.Y, other).statistic}
    return Case("pearson_r", p.name, lambda: pearson_r(p.y, other), peers)


def cases(quick):
    medium = Problem(1000, 256, 1000, labelled=True)
    yield ridge(medium, 5)
    yield ridge(Problem(20_000, 64, 10), 10)
    yield latency(medium)
    yield correlation(medium)
    yield banded(Problem(300, 90, 100, n_bands=3), 3)
    if quick:
        return
    yield ridge(Problem(200, 50, 10, "float64"), 1)
    yield ridge(Problem(20_000, 64, 10, "float64", labelled=True), 10)
    yield ridge(Problem(20_000, 64, 1000), 10)
    yield ridge(Problem(2431, 512, 10), 1)
    yield ridge(Problem(2431, 512, 6048), 10)
    yield ridge(Problem(2431, 512, 6048, "float64", labelled=True), 10)
    yield ridge(Problem(2431, 4096, 6048), 10)
    yield grid_search(medium)
    yield banded(Problem(1000, 400, 500, n_bands=4), 4)
