"""False positives on data with no effect: ``python -m benchmarks.calibration [N_DATA_SETS]``."""

import sys
from functools import cache

import numpy as np
from scipy import signal, stats
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, permutation_test_score

import skecog as se

from . import recordings

LEVEL, N_FOLDS = 0.05, 3


def repeated_stimuli(rng):
    """Each stimulus has a response of its own, and a label that means nothing."""
    ids = np.tile(np.arange(40), 4)
    X = rng.normal(size=(40, 20))[ids] + rng.normal(size=(160, 20))
    return se.as_trials(X, stimulus=ids), rng.permutation(np.arange(40) % 2)[ids], {"cv": N_FOLDS}


def in_blocks(X, rng):
    """Labels given at random to blocks of 30 trials."""
    blocks = np.arange(len(X)) // 30
    y = rng.permutation(np.arange(blocks[-1] + 1) % 2)[blocks]
    return X, y, {"cv": se.RunKFold(N_FOLDS), "blocks": blocks}


def drift(rng):
    slow = signal.lfilter([0.2], [1, -0.98], rng.normal(size=(360, 10)), axis=0)
    return in_blocks(slow + rng.normal(size=slow.shape), rng)


@cache
def prestimulus_power():
    trials = recordings.eeg_n170(tmin=-0.4, tmax=0.0)
    return np.log(trials.var("time").values)[: len(trials) // 30 * 30]


def real_drift(rng):
    return in_blocks(prestimulus_power(), rng)


def unequal_proportions(rng):
    """Only the subject can be decoded, and the subjects saw different shares of the classes."""
    subject = np.repeat([0, 1], 60)
    y = np.concatenate([rng.permutation(60) < 15, rng.permutation(60) < 45])
    X = rng.normal(size=(120, 10)) + 2 * subject[:, None]
    return se.as_trials(X, stimulus=np.arange(120), subject=subject), y, {"cv": N_FOLDS}


def permutation_tests(design, seed, n_permutations=39):
    """Whether skecog's test, and scikit-learn's with shuffled folds, find an effect."""
    X, y, options = design(np.random.default_rng(seed))
    common = {"n_permutations": n_permutations, "random_state": seed}
    ours = se.stimulus_permutation_test_score(RidgeClassifier(), X, y, **options, **common)
    cv = StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed)
    theirs = permutation_test_score(RidgeClassifier(), np.asarray(X), y, cv=cv, **common)
    return ours[2] <= LEVEL, theirs[2] <= LEVEL


def study(seed):
    """Whether any model is significant: by the maximum, by FDR, and by the thesis's threshold.

    The responses are skewed, correlated and reliable, but unrelated to the features.
    """
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(200), rng.integers(1, 5, 200))
    layers = {f"layer{width}": rng.lognormal(size=(200, width)) for width in (8, 64, 300)}
    own = rng.lognormal(size=(200, 6, 5, 4)) + rng.normal(size=(200, 6, 1, 1))
    responses = own[ids] + rng.normal(size=(len(ids), 6, 5, 4))
    result = se.run_encoding_study(
        None, responses, features=layers, stimulus=ids, random_state=seed
    )
    fdr = se.stats.fdr_p_values(result.uncorrected_p_value) <= LEVEL
    return result.significant.any(), fdr.any(), (result.r > result.uncorrected_threshold).any()


def show(name, found, methods):
    cells = []
    for method, count in zip(methods, np.sum(found, axis=0), strict=True):
        low, high = stats.binomtest(int(count), len(found)).proportion_ci()
        cells.append(f"{method} {count / len(found):6.1%} ({low:.1%}-{high:.1%})")
    print(f"{name:20} {len(found):5} sets  " + "  ".join(cells), flush=True)


def main(n_sets: int = 200) -> None:
    show("study", [study(seed) for seed in range(5 * n_sets)], ["max", "fdr", "uncorrected"])
    for design in (repeated_stimuli, drift, real_drift, unequal_proportions):
        found = [permutation_tests(design, seed) for seed in range(n_sets)]
        show(design.__name__, found, ["skecog", "scikit-learn"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
