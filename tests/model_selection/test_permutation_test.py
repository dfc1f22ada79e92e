import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import cross_val_score, permutation_test_score

from skecog import RunKFold, StimulusKFold, as_trials, stimulus_permutation_test_score

RNG = np.random.default_rng(0)


class Idle(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        return self


def permuted_labels(y, coords, **options):
    """The labels that each permutation gives to the trials."""
    seen, n = [], len(y)
    X = as_trials(np.c_[np.arange(n), np.zeros(n)], **coords)

    def record(estimator, X, y):
        seen.append(pd.Series(y, np.asarray(X)[:, 0]))
        return 0.0

    options = {"cv": 2, "n_permutations": 10, "scoring": record} | options
    stimulus_permutation_test_score(Idle(), X, y, **options)
    labels = np.array([pd.concat(seen[i : i + 2]).sort_index() for i in range(2, 22, 2)])
    assert (labels != y).any()
    return labels


def n_labels(labels, units):
    return pd.DataFrame(labels.T).groupby(units).nunique().max(axis=None)


def test_a_perfect_classifier_is_significant_where_scikit_learn_moves_nothing():
    ids = np.repeat(np.arange(30), 3)
    X, y = RNG.normal(size=(90, 3)) + 6 * (ids % 2)[:, None], ids % 2
    options = {"groups": ids, "cv": StimulusKFold(3), "n_permutations": 19}
    score, null, p = stimulus_permutation_test_score(RidgeClassifier(), X, y, **options)
    assert (score, null.shape, p) == (1.0, (19,), 0.05)
    assert 0.35 < null.mean() < 0.65
    assert permutation_test_score(RidgeClassifier(), X, y, **options)[2] == 1


def test_stimuli_move_whole_and_subjects_keep_their_proportions():
    stimulus = np.repeat(np.r_[0:40, 20:60], 2)
    subject = np.repeat(["a", "b"], 80)
    y = (stimulus % 10 < 1 + 4 * (stimulus // 20)).astype(int)
    labels = permuted_labels(y, {"stimulus": stimulus, "subject": subject})
    assert n_labels(labels, stimulus) == 1
    assert (labels[:, :80].sum(1) == y[:80].sum()).all()
    assert (labels[:, 80:].sum(1) == y[80:].sum()).all()


def test_unequal_repeats_keep_the_class_proportions_in_trials():
    stimulus = np.repeat(np.arange(40), np.repeat([6, 2], 20))
    y = np.isin(stimulus, np.r_[0:16, 20:24]).astype(int)
    assert (permuted_labels(y, {"stimulus": stimulus}).sum(1) == y.sum()).all()


@pytest.mark.parametrize("as_runs", [False, True])
def test_blocks_confine_the_permutation(as_runs):
    blocks, y = np.arange(60) // 20, (np.arange(60) % 20 < np.repeat([3, 10, 17], 20)).astype(int)
    coords = {"stimulus": np.arange(60), "run": blocks if as_runs else None}
    labels = permuted_labels(y, coords, blocks=None if as_runs else blocks)
    assert (labels.reshape(10, 3, 20).sum(2) == [3, 10, 17]).all()


@pytest.mark.parametrize("said_by", ["run", "blocks", "groups"])
def test_a_block_design_is_permuted_by_whole_blocks(said_by):
    block = np.arange(120) // 10
    coords = {"stimulus": np.arange(120)} | ({"run": block} if said_by == "run" else {})
    options = {} if said_by == "run" else {said_by: block}
    assert (
        n_labels(permuted_labels(block % 2, coords, cv=RunKFold(2, gap=0), **options), block) == 1
    )


def test_an_encoder_is_tested_by_moving_its_images():
    ids = np.repeat(np.arange(40), RNG.integers(1, 5, 40))
    X = RNG.normal(size=(40, 3))[ids]
    y = X @ RNG.normal(size=(3, 2)) + RNG.normal(size=(len(ids), 2)) / 3
    options = {"groups": ids, "cv": 3, "n_permutations": 19}
    score, null, p = stimulus_permutation_test_score(Ridge(), X, y, **options)
    assert score == cross_val_score(Ridge(), X, y, groups=ids, cv=StimulusKFold(3)).mean()
    assert p == 0.05
    assert np.median(null) < 0
    again = stimulus_permutation_test_score(Ridge(), X, y, n_jobs=2, **options)[1]
    np.testing.assert_allclose(again, null)
    with sklearn.config_context(enable_metadata_routing=True):
        options["params"] = {"groups": options.pop("groups")}
        routed = stimulus_permutation_test_score(Ridge(), X, y, **options)[1]
    np.testing.assert_allclose(routed, null)


@pytest.mark.parametrize(
    ("coords", "options", "message"),
    [
        ({}, {}, "No stimulus ids"),
        ({}, {"cv": RunKFold(2)}, "pass each trial's block"),
        ({"stimulus": np.arange(40) % 2}, {"cv": RunKFold(2)}, "only rename"),
        ({"stimulus": np.arange(40), "subject": np.arange(40) % 2}, {}, "No permutation would"),
        ({"stimulus": np.arange(40)}, {"n_permutations": 0}, "n_permutations=0"),
    ],
)
def test_designs_that_cannot_be_tested_are_refused(coords, options, message):
    X = as_trials(np.zeros((40, 2)), **coords)
    with pytest.raises(ValueError, match=message):
        stimulus_permutation_test_score(RidgeClassifier(), X, np.arange(40) % 2, **options)


@pytest.mark.parametrize("routing", [False, True])
def test_the_score_is_that_of_cross_val_score_with_weights_and_a_kernel(routing):
    rng, ids = np.random.default_rng(0), np.tile(np.arange(20), 3)
    X = rng.normal(size=(60, 4))
    y, model = X[:20, 0][ids] + X[:20, 1][ids], KernelRidge(kernel="precomputed")
    options = {"cv": StimulusKFold(4), "params": {"sample_weight": rng.lognormal(size=60)}}
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        (options["params"] if routing else options)["groups"] = ids
        expected = cross_val_score(model, X @ X.T, y, **options).mean()
        found = stimulus_permutation_test_score(model, X @ X.T, y, n_permutations=1, **options)
    assert found[0] == pytest.approx(expected)


@pytest.mark.parametrize("scoring", [["r2"], lambda model, X, y: np.ones(2)])
def test_several_scores_are_refused_and_not_averaged(scoring):
    X = np.random.default_rng(0).normal(size=(20, 2))
    with pytest.raises(ValueError, match="scoring"):
        stimulus_permutation_test_score(Ridge(), X, X[:, 0], groups=range(20), scoring=scoring)


def test_folds_and_weights_may_be_any_sequence():
    X = np.random.default_rng(0).normal(size=(20, 2))
    folds = [(tuple(range(12)), tuple(range(12, 20)))]
    options = {"cv": folds, "groups": range(20), "params": {"sample_weight": range(20)}}
    found = stimulus_permutation_test_score(Ridge(), X, X[:, 0], n_permutations=1, **options)
    assert found[0] == pytest.approx(cross_val_score(Ridge(), X, X[:, 0], **options).mean())
