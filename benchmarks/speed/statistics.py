"""Cluster tests, tests of sites, splitters and ceilings, beside MNE, scikit-learn and NumPy."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedGroupKFold, permutation_test_score

import skecog as se
from skecog.model_selection import repeat_groups

from ..harness import Case


def labelled_trials(n_stimuli, n_features):
    ids = np.tile(np.arange(n_stimuli), 5)
    X = np.random.default_rng(0).standard_normal((len(ids), n_features), "f4")
    X += (ids % 6)[:, None]
    return X, ids % 6, ids, f"{len(ids)} x {n_features}, {n_stimuli} stimuli"


def clusters(shape, n_permutations=1000):
    """Sites on a grid. The clusters must be the same, and their p-values within sampling error."""
    import mne

    X = np.random.default_rng(0).standard_normal(shape)
    X[:, :4, 3:6, 5:10] += 0.2
    side = round(shape[1] ** 0.5)
    sites = sparse.csr_array(mne.stats.combine_adjacency(side, side))
    every_cell = mne.stats.combine_adjacency(sites, *shape[2:])

    def ours():
        return se.stats.cluster_test(X, adjacency=sites, n_permutations=n_permutations)

    def peer(n_jobs, lattice):
        # Without an adjacency MNE takes the array for a lattice, which it labels with SciPy.
        data = X.reshape(len(X), side, side, *shape[2:]) if lattice else X
        return mne.stats.permutation_cluster_1samp_test(
            data,
            n_permutations=n_permutations,
            adjacency=None if lattice else every_cell,
            n_jobs=n_jobs,
            seed=0,
            verbose="error",
        )

    def difference(found, theirs):
        statistic, masks, p_values, _ = theirs
        numbers, p_value = (
            found[v].values.reshape(statistic.shape) for v in ("cluster", "p_value")
        )
        sizes = np.bincount(numbers.ravel())
        for cells in masks:
            if np.ptp(own := numbers[cells]) or sizes[own[0]] != len(own):
                return np.inf
        return np.abs([p_value[cells][0] for cells in masks] - p_values).max()

    peers = {
        f"MNE, n_jobs={n_jobs}, {'lattice' if lattice else 'graph'}": partial(peer, n_jobs, lattice)
        for n_jobs in (1, -1)
        for lattice in (False, True)
    }
    data = f"{' x '.join(map(str, shape))}, {n_permutations} permutations"
    return Case("cluster_test", data, ours, peers, difference, tolerance=0.07, target=6)


def sites(n_trials):
    rng, ids = np.random.default_rng(0), np.arange(n_trials) % (n_trials // 3)
    values = rng.standard_normal((n_trials, 64, 375), "f4")
    values[:, :32, 150:200] += 0.5
    X = se.as_trials(values, sfreq=250, tmin=-0.5, stimulus=ids).assign_attrs(units="dB")
    data = f"{n_trials} x 64 x 375, 1000 permutations"
    yield Case("responsive", data, partial(se.stats.responsive, X))
    yield Case("selective, 6 classes", data, partial(se.stats.selective, X, ids % 6))
    yield Case("latency", data, partial(se.stats.latency, X))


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
    peers = {"scikit-learn": run(permutation_test_score, StratifiedGroupKFold())}
    return Case("stimulus_permutation_test_score", data, ours, peers, tolerance=0.05)


def ceiling(n_stimuli, n_targets):
    X, _, ids, data = labelled_trials(n_stimuli, n_targets)
    trials = se.as_trials(X, stimulus=ids, run=np.arange(len(ids)) // n_stimuli)
    return Case("noise_ceiling, 5 runs", data, partial(se.stats.noise_ceiling, trials))


def near_copies(n_rows, n_features):
    X = np.random.default_rng(0).standard_normal((n_rows, n_features), "f4")
    return Case("repeat_groups", f"{n_rows} x {n_features}", partial(repeat_groups, X))


def cases(quick):
    yield clusters((50, 16, 10, 20) if quick else (200, 64, 20, 40))
    yield from sites(360)
    yield folds(400 if quick else 4000)
    yield permutation_test(120, 64)
    yield ceiling(1000, 2000)
    if not quick:
        yield from sites(3600)
        yield near_copies(4000, 4096)
        yield near_copies(40_000, 4096)
