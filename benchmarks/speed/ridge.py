"""The ridge estimators, beside scikit-learn and himalaya."""

import warnings
from functools import partial

import mne
import numpy as np
from himalaya.backend import set_backend
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import GroupRidgeCV
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import skecog as se
from skecog.metrics import pearson_r

from .. import harness
from ..harness import Case

ON_DEVICE = True

warnings.filterwarnings("ignore", module="himalaya")
# Peers get two per decade over the range that matters here; RidgeEncoder's default has more.
ALPHAS = np.logspace(-1, 7, 17)
N_TEST, N_RUNS, N_REPEATS = 400, 8, 5


class Problem:
    """Correlated features, and targets from pure noise to well predicted.

    `form` is "array", "labelled", "Epochs", "runs" (labelled with them) or "repeats" (equal rows,
    which nothing labels).
    """

    def __init__(self, n, n_features, n_targets, dtype="float32", form="array", n_bands=1):
        rng = np.random.default_rng(0)
        mixing = rng.standard_normal((n_features, n_features), dtype)
        mixing /= np.sqrt(np.arange(1, n_features + 1, dtype=dtype))[:, None]
        X = rng.standard_normal((n + N_TEST, n_features), dtype)
        if n_bands == 1:
            X = X @ mixing
        stimulus = np.arange(n) % (n // N_REPEATS) if "repeats" in form else np.arange(n)
        X[:n] = X[stimulus]
        weights = rng.standard_normal((n_features, n_targets), dtype)
        # With bands, each target depends on one of them.
        weights *= (
            np.arange(n_features)[:, None] * n_bands // n_features == np.arange(n_targets) % n_bands
        )
        Y = X @ weights
        Y *= np.linspace(0, 1.5, n_targets, dtype=dtype) / Y.std(axis=0)
        Y += rng.standard_normal(Y.shape, dtype)
        self.X, self.X_test, self.Y, self.Y_test = X[:n], X[n:], Y[:n], Y[n:]
        self.groups = np.arange(n) * N_RUNS // n if form == "runs" else stimulus
        self.y, self.n_bands = self._dress(form), n_bands
        self.name = f"{n} x {n_features}, {n_targets} targets, {dtype}, {form}"

    def _dress(self, form):
        if form == "Epochs":
            info = mne.create_info(2, 100.0, "ecog")
            return mne.EpochsArray(self.Y.reshape(len(self.Y), 2, -1), info, verbose=False)
        if form == "runs":
            return se.as_trials(self.Y, run=self.groups)
        return se.as_trials(self.Y) if form == "labelled" else self.Y

    def folds(self):
        """Five folds of whole runs or stimuli, which himalaya gets ready-made."""
        return list(GroupKFold(5).split(self.X, groups=self.groups))

    def peer(self, model):
        return lambda: (
            make_pipeline(StandardScaler(), model).fit(self.X, self.Y).predict(self.X_test)
        )

    def ours(self, model):
        return lambda: model.fit(self.X, self.y).predict(self.X_test)

    def r_lost(self, ours, theirs):
        r = [
            pearson_r(self.Y_test, np.reshape(np.asarray(p), (N_TEST, -1))) for p in (theirs, ours)
        ]
        return float(np.mean(r[0] - r[1]))


def on_one_thread(peers):
    """On small matrices, NumPy's and SciPy's threads get in each other's way."""
    return {f"{name}, 1 thread": threadpool_limits.wrap(1)(peer) for name, peer in peers.items()}


def himalaya_peers(p, model):
    name, peer = f"himalaya {type(model).__name__}", p.peer(model)
    if harness.DEVICE is None:
        return {name: peer}

    def on_device():
        backend = set_backend("torch_cuda" if harness.DEVICE.startswith("cuda") else "torch")
        try:
            return backend.to_numpy(peer())
        finally:
            set_backend("numpy")

    return {f"{name}, torch": on_device}


def ridge(p, target, cv=None, himalaya=True):
    """himalaya gets the folds. scikit-learn has a penalty per target only with leave-one-out."""
    kind = KernelRidgeCV if p.X.shape[1] > len(p.X) else HimalayaRidgeCV
    peers = himalaya_peers(p, kind(ALPHAS, fit_intercept=True, cv=p.folds())) if himalaya else {}
    if harness.DEVICE is None:
        peers["scikit-learn RidgeCV"] = p.peer(RidgeCV(ALPHAS, alpha_per_target=True))
        if p.X.size * p.Y.shape[1] < 1e9:
            peers |= on_one_thread(peers)
    name = "RidgeEncoder" if cv is None else f"RidgeEncoder, cv={cv!r}"
    ours = p.ours(se.RidgeEncoder(cv=cv, device=harness.DEVICE))
    return Case(name, p.name, ours, peers, p.r_lost, 0.002, target)


def weighted_ridges(p, groups):
    """Banded ridge from scikit-learn: each target keeps the best of 30 weightings."""
    scaler = StandardScaler().fit(p.X)
    X, X_test = scaler.transform(p.X), scaler.transform(p.X_test)
    mixtures = np.random.default_rng(0).dirichlet(np.ones(p.n_bands), 30 - p.n_bands)
    best, predicted = np.full(p.Y.shape[1], -np.inf), np.empty_like(p.Y_test)
    for weights in np.vstack([np.eye(p.n_bands), mixtures]):
        root = np.sqrt(weights[groups], dtype=X.dtype)
        model = RidgeCV(ALPHAS, alpha_per_target=True).fit(X * root, p.Y)
        better = model.best_score_ > best
        predicted[:, better] = model.predict(X_test * root)[:, better]
        best[better] = model.best_score_[better]
    return predicted


def banded_pair(p, n_iter=30):
    ours = se.BandedRidgeEncoder(p.n_bands, n_iter=n_iter, device=harness.DEVICE, verbose=False)
    groups = np.arange(p.X.shape[1]) * p.n_bands // p.X.shape[1]
    solver = {"n_iter": n_iter, "alphas": ALPHAS, "progress_bar": False}
    options = {"solver_params": solver, "fit_intercept": True, "random_state": 0}
    return ours, GroupRidgeCV(groups, **options)


def banded(p, target=2, himalaya=True):
    ours, theirs = banded_pair(p)
    peers = himalaya_peers(p, theirs.set_params(cv=p.folds())) if himalaya else {}
    if harness.DEVICE is None:
        peers["scikit-learn RidgeCV loop"] = partial(weighted_ridges, p, theirs.groups)
        peers |= on_one_thread(peers)
    name = f"BandedRidgeEncoder, {p.n_bands} bands"
    return Case(name, p.name, p.ours(ours), peers, p.r_lost, 0.002, target)


def grid_search(p, target):
    ours, theirs = se.RidgeEncoder(), RidgeCV(ALPHAS, alpha_per_target=True)
    search = GridSearchCV(ours, {"standardize": [True, False]}, cv=3)
    pipeline = make_pipeline(StandardScaler(), theirs)
    peer = GridSearchCV(pipeline, {"standardscaler__with_std": [True, False]}, scoring="r2", cv=3)
    peers = {"scikit-learn RidgeCV": lambda: peer.fit(p.X, p.Y).predict(p.X_test)}
    if p.X.size * p.Y.shape[1] < 1e8:
        peers |= on_one_thread(peers)
    what = f"{type(ours).__name__} in GridSearchCV"
    return Case(what, p.name, p.ours(search), peers, p.r_lost, 0.002, target)


def one_trial(p):
    ours = se.RidgeEncoder(100.0).fit(p.X, p.y)
    theirs = make_pipeline(StandardScaler(), RidgeCV([100.0])).fit(p.X, p.Y)
    peers = {"scikit-learn RidgeCV": partial(theirs.predict, p.X_test[:1])}
    predict = partial(ours.predict, p.X_test[:1])
    return Case("RidgeEncoder, one trial", p.name, predict, peers, tolerance=1e-3, target=0)


def device_cases(quick):
    first = ridge(Problem(50, 5, 2), 2)
    for run in (first.ours, *first.peers.values()):  # loads torch and starts the device
        run()
    yield ridge(Problem(1000, 256, 1000), 2)
    yield banded(Problem(300, 90, 100, n_bands=3))
    if quick:
        return
    yield ridge(Problem(20_000, 64, 1000), 2)
    yield ridge(Problem(2431, 512, 6048), 2)
    yield ridge(Problem(2431, 512, 6048, form="runs"), 2)
    yield ridge(Problem(2431, 4096, 6048), 2)
    yield banded(Problem(1000, 400, 500, n_bands=4))


def cases(quick):
    if harness.DEVICE is not None:
        yield from device_cases(quick)
        return
    medium = Problem(1000, 256, 1000, form="labelled")
    yield ridge(medium, 2)
    yield one_trial(medium)
    yield banded(Problem(300, 90, 100, n_bands=3))
    if quick:
        return
    yield ridge(Problem(2431, 512, 6048), 10)
    yield ridge(Problem(2431, 512, 6048, form="runs"), 4)
    yield ridge(Problem(2431, 512, 6048, form="repeats"), 10)
    yield ridge(Problem(2431, 512, 6048), 1, "loo")
    yield ridge(Problem(2431, 4096, 6048), 10)
    yield ridge(Problem(2431, 4096, 6048, form="runs"), 2)
    yield ridge(Problem(1000, 4096, 100), 1)
    # With this many rows, himalaya takes 50 times as long as scikit-learn.
    yield ridge(Problem(20_000, 64, 1000, form="Epochs"), 2, himalaya=False)
    yield grid_search(medium, 2)
    yield banded(Problem(1000, 400, 500, n_bands=4))
