"""Splitters, permutation tests and corrections, beside scikit-learn, SciPy, NumPy and torch."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    StratifiedGroupKFold,
    permutation_test_score,
)

import skecog as se
from skecog.model_selection import repeat_groups, validation_split
from skecog.stats import CorrelationNull, Permutations, fdr_p_values, max_p_values, noise_ceiling

from .. import harness
from ..harness import Case

ON_DEVICE = True


def labelled_trials(n_stimuli, n_features):
    ids = np.tile(np.arange(n_stimuli), 5)
    X = np.random.default_rng(0).standard_normal((len(ids), n_features)) + (ids % 6)[:, None]
    return X, ids % 6, ids, f"{len(ids)} x {n_features}, {n_stimuli} stimuli"


def folds(n_stimuli):
    X, y, ids, data = labelled_trials(n_stimuli, 1)

    def sizes(cv):
        return lambda: sorted(len(test) for _, test in cv.split(X, y, ids))

    peers = {"StratifiedGroupKFold": sizes(StratifiedGroupKFold())}
    return Case("StimulusKFold", data, sizes(se.StimulusKFold()), peers, tolerance=0.05)


def permutation_test(n_stimuli, n_features):
    X, y, ids, data = labelled_trials(n_stimuli, n_features)

    def run(test, cv):
        return lambda: test(RidgeClassifier(), X, y, groups=ids, cv=cv, n_permutations=20)[0]

    ours = run(se.stimulus_permutation_test_score, 5)
    peers = {
        f"scikit-learn, {type(cv).__name__}": run(permutation_test_score, cv)
        for cv in (StratifiedGroupKFold(), se.StimulusKFold())
    }
    return Case("stimulus_permutation_test_score", data, ours, peers, tolerance=0.05)


def ceiling(n_stimuli, n_targets):
    X, _, ids, data = labelled_trials(n_stimuli, n_targets)
    X = X.astype("f4")

    def peer():  # equal repeats in a known order, and no NaN
        repeats = X.reshape(5, n_stimuli, n_targets)
        noise = repeats.var(axis=0, ddof=1).mean(axis=0) / 5
        return np.sqrt(1 - noise / repeats.mean(axis=0).var(axis=0, ddof=1))

    return Case("noise_ceiling", data, lambda: noise_ceiling(X, ids), {"NumPy": peer})


def run_folds(n, n_runs):
    X, runs = np.zeros((n, 1)), np.arange(n) * n_runs // n

    def sizes(cv):
        return lambda: [len(test) for _, test in cv.split(X, groups=runs)]

    peers = {"GroupKFold": sizes(GroupKFold())}
    return Case("RunKFold", f"{n} trials, {n_runs} runs", sizes(se.RunKFold()), peers)


def hold_out(ids, share):
    return next(GroupShuffleSplit(1, test_size=share, random_state=0).split(ids, groups=ids))


def three_parts(n_stimuli):
    X, _, ids, data = labelled_trials(n_stimuli, 1)

    def peer():
        train, rest = hold_out(ids, 0.4)
        return [len(part) for part in (train, *(rest[i] for i in hold_out(ids[rest], 0.5)))]

    def ours():
        return [len(part) for part in se.stimulus_split(X, groups=ids, random_state=0)]

    return Case("stimulus_split", data, ours, {"GroupShuffleSplit twice": peer})


def repeats(n_stimuli, n_features, dtype):
    """The peers find exact copies only."""
    X = np.tile(np.random.default_rng(0).standard_normal((n_stimuli, n_features), dtype), (5, 1))
    data = f"{len(X)} x {n_features}, {n_stimuli} stimuli, {dtype}"

    def hashed():
        return pd.factorize(np.array([row.tobytes() for row in X], object))[0]

    def unique():
        rows = X.view(f"V{X[0].nbytes}").ravel()
        return pd.factorize(np.unique(rows, return_inverse=True)[1])[0]

    def split(find):
        return [len(part) for part in hold_out(find(), 0.2)]

    finders = {"pandas on bytes": hashed, "np.unique on bytes": unique}
    yield Case("repeat_groups", data, lambda: repeat_groups(X), finders)
    peers = {f"{name}, then split": partial(split, find) for name, find in finders.items()}
    yield Case("validation_split", data, lambda: list(map(len, validation_split(X))), peers)


def null(n, n_targets, dtype="float32", target=1):
    """Each target's threshold and count, and each permutation's maximum."""
    y, predicted = np.random.default_rng(0).standard_normal((2, n, n_targets), dtype)
    indices, device = Permutations(n, 1000, random_state=0).indices(), harness.DEVICE

    def ours():
        found = CorrelationNull(y, Permutations(n, 1000, random_state=0), device).test(predicted)
        return np.r_[found.threshold, found.maxima, found.p_value / 100]

    def loop(xp, move, back):
        a, b = (move(v.astype("f4", copy=False)) for v in (y, predicted))
        a, b = (v / xp.linalg.norm(v, axis=0) for v in (a - a.mean(0), b - b.mean(0)))
        dot = partial(np.einsum, "nt,nt->t") if xp is np else lambda u, v: (u * v).sum(0)
        r = xp.stack([dot(a[order], b) for order in move(indices)])
        p_value = (1 + back((r >= dot(a, b)).sum(0))) / 1001
        return np.r_[back(xp.amax(r, 0)), back(xp.amax(r, 1)), p_value / 100]

    if device is None:
        peers = {"NumPy loop": partial(loop, np, np.asarray, np.asarray)}
    else:
        import torch

        move = partial(torch.as_tensor, device=device)
        peers = {"torch loop": partial(loop, torch, move, lambda tensor: tensor.cpu().numpy())}
    data = f"{n} x {n_targets}, {dtype}, 1000 permutations"
    return Case("Permutations, CorrelationNull", data, ours, peers, tolerance=1e-3, target=target)


def corrections(n_models):
    """On the null of 809 test images."""
    rng = np.random.default_rng(0)
    r, maxima = rng.normal(0, 0.035, n_models).astype("f4"), rng.gumbel(0.16, 0.008, 1000)
    r[: n_models // 10] += 0.15
    p_values, data = rng.integers(1, 1002, n_models) / 1001, f"{n_models} models"
    peers = {"NumPy": lambda: (1001 - np.searchsorted(np.sort(maxima), r)) / 1001}
    yield Case("max_p_values", data, lambda: max_p_values(r, maxima), peers, tolerance=0.01)
    peers = {"SciPy": lambda: false_discovery_control(p_values)}
    yield Case("fdr_p_values", data, lambda: fdr_p_values(p_values), peers)


def cases(quick):
    if harness.DEVICE is not None:
        yield null(240, 1000, target=2)
        if not quick:
            yield null(809, 6048, target=2)
        return
    yield folds(400 if quick else 4000)
    yield permutation_test(120, 64)
    yield ceiling(1000, 2000)
    yield null(240, 1000)
    if quick:
        return
    yield null(809, 6048)
    yield null(4000, 10, "float64")
    yield run_folds(20_000, 40)
    yield three_parts(4000)
    yield from repeats(4000, 64, "float64")
    yield from repeats(500, 4096, "float32")
    yield from corrections(483_840)
