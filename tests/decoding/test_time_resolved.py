import joblib
import mne
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from mne.decoding import GeneralizingEstimator, cross_val_multiscore
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

import skecog as se
from skecog.decoding._discriminant import Discriminants


def planted(n=90, n_channels=5, n_classes=3, size=1.5, seed=0, **labels):
    """One pattern at samples 3 and 4, and an unrelated one at sample 6."""
    rng = np.random.default_rng(seed)
    y, X = rng.permutation(n) % n_classes, rng.normal(size=(n, n_channels, 8))
    X[:, 0, 3:5] += size * y[:, None]
    X[:, 1, 6] += size * y
    return se.as_trials(X, sfreq=10, tmin=-0.2, **labels), y


@given(st.integers(0, 99), st.sampled_from([4, 50]), st.floats(1e-6, 1e3))
def test_the_weights_are_those_of_the_textbook_discriminant(seed, n_features, unit):
    rng = np.random.default_rng(seed)
    y = rng.permutation(30) % 4 % 3
    X = unit * (5 + (rng.normal(size=(30, n_features)) + y[:, None]).cumsum(axis=1))
    weights, intercepts = Discriminants(X[None]).fit(y[None], 3)

    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    means, shrinkage = (
        np.stack([Z[y == c].mean(axis=0) for c in range(3)]),
        ledoit_wolf_shrinkage(Z),
    )
    within = (1 - shrinkage) * np.cov((Z - means[y]).T, ddof=0) + shrinkage * np.eye(n_features)
    solved = np.linalg.solve(within, means.T)
    expected = Z @ solved - np.diag(means @ solved) / 2 + np.log(np.bincount(y) / 30)
    assert_allclose(X @ weights[0, 0].T + intercepts[0, 0], expected, atol=1e-6)


def test_the_planted_times_are_found_and_only_the_lasting_pattern_generalises():
    result = se.time_resolved_scores(*planted(size=3), generalize=True, n_permutations=99)
    assert result.score.dims == ("time", "test_time")
    assert_allclose(result.test_time, np.arange(-2, 6) / 10, atol=1e-9)
    found = np.argwhere(result.p_value.values <= 0.01).tolist()
    assert found == [[3, 3], [3, 4], [4, 3], [4, 4], [6, 6]]
    assert result.chance == pytest.approx(1 / 3)


def test_shuffled_labels_score_at_chance():
    X, y = planted(300)
    scores = se.time_resolved_scores(X, np.random.default_rng(1).permutation(y)).score
    assert abs(scores - 1 / 3).max() < 0.09


@pytest.mark.parametrize(("estimator", "scoring"), [(RidgeClassifier(), None), (Ridge(), "r2")])
def test_any_estimator_scores_as_in_mne(estimator, scoring):
    X, y = planted()
    ours = se.time_resolved_scores(X, y, estimator, cv=KFold(3), generalize=True, scoring=scoring)
    sliding = GeneralizingEstimator(estimator, scoring=scoring, verbose=False)
    assert_allclose(
        ours.score, cross_val_multiscore(sliding, X.values, y, cv=KFold(3)).mean(0), atol=1e-6
    )


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "roc_auc"])
def test_the_batched_scores_equal_scikit_learns_scorers(scoring):
    X, y = planted(n_classes=2 if scoring == "roc_auc" else 3)
    options = {"cv": StratifiedKFold(3), "generalize": True, "n_permutations": 1}
    names = np.array(["c", "a", "b"])[y]
    fast, slow = (
        se.time_resolved_scores(X, names, scoring=s, **options)
        for s in (scoring, get_scorer(scoring))
    )
    assert_allclose(fast.score, slow.score, atol=1e-6)
    assert_array_equal(fast.p_value, slow.p_value)


def test_a_stack_gives_each_subject_its_own_decoder_and_reads_no_bad_channel():
    (a, y_a), (b, y_b) = planted(size=3), planted(60, 3, size=3, seed=1, bad=[1])
    a[:9, 2] = np.nan
    stack = se.stack_subjects({"A": a, "B": b})
    result = se.time_resolved_scores(stack, np.r_[y_a, y_b], n_permutations=99)
    assert result.score.dims == ("subject", "time")
    assert np.flatnonzero(result.p_value.sel(subject="A") <= 0.01).tolist() == [3, 4, 6]
    assert np.flatnonzero(result.p_value.sel(subject="B") <= 0.01).tolist() == [3, 4]
    assert_allclose(result.mean_score, result.score.mean("subject"), atol=1e-6)
    display = se.plotting.TimeResolvedDisplay.from_scores(result)
    assert_allclose(display.line_.get_ydata(), result.mean_score)
    with pytest.raises(ValueError, match="subject 'A'"):
        se.time_resolved_scores(stack, np.r_[y_a, y_b], cv=[(np.arange(90, 150), np.arange(90))])


def test_arrays_epochs_and_another_unit_give_the_same_scores():
    X, y = planted()
    epochs = mne.EpochsArray(1e-6 * X.values, mne.create_info(5, 10.0, "ecog"), verbose=False)
    expected = se.time_resolved_scores(X, y).score
    for other in (X.values, epochs, X.assign_coords(stimulus=("trial", y))):
        assert_allclose(se.time_resolved_scores(other, y).score, expected)


def test_repeats_stay_together_and_folds_that_part_them_are_refused():
    rng = np.random.default_rng(0)
    stimulus = np.concatenate([rng.permutation(60) for _ in range(4)])
    values = 3 * rng.normal(size=(60, 80, 6))[stimulus] + rng.normal(size=(240, 80, 6))
    X, y = se.as_trials(values, sfreq=10, tmin=0, stimulus=stimulus), stimulus % 2
    assert se.time_resolved_scores(X, y).score.mean() < 0.58
    assert se.time_resolved_scores(values, y).score.mean() > 0.8
    with pytest.raises(ValueError, match="StimulusKFold"):
        se.time_resolved_scores(X, y, cv=KFold(5))
    with pytest.raises(ValueError, match="StimulusKFold"):
        se.time_resolved_scores(values, y, cv=list(KFold(5).split(y)), groups=stimulus)


def test_the_error_rate_and_power_with_drift_and_labels_in_blocks():
    def alarm(seed, effect):
        rng, t = np.random.default_rng(seed), np.arange(160)
        y = np.concatenate([rng.permutation(4) % 2 for _ in range(4)])[t // 10]
        drift = lfilter([0.3], [1, -0.95], rng.normal(size=(160, 4, 1)), axis=0)
        values = drift + rng.normal(size=(160, 4, 5))
        values[:, :, 2] += effect * y[:, None]
        X = se.as_trials(values, sfreq=10, tmin=0, run=t // 40, onset=1.5 * (t % 40))
        return (
            se.time_resolved_scores(X, y, n_permutations=39, random_state=seed).p_value.min()
            <= 0.05
        )

    assert sum(alarm(seed, 0) for seed in range(60)) <= 8
    assert sum(alarm(seed, 2) for seed in range(10)) >= 8


def test_a_cluster_gives_the_local_result(cluster):
    X, y = planted()
    with joblib.parallel_config(backend="dask"):
        remote = se.time_resolved_scores(X, y, n_permutations=19)
    xr.testing.assert_allclose(remote, se.time_resolved_scores(X, y, n_permutations=19))


def test_what_cannot_be_decoded_is_refused():
    X, y = planted()
    for data, target, message in [
        (X, y + 0.5, "regressor"),
        (X[..., 0], y, "time"),
        (X, y[1:], "90"),
    ]:
        with pytest.raises(ValueError, match=message):
            se.time_resolved_scores(data, target)


def noise(sizes, seed=0):
    """Classes with these numbers of images, each of which is shown 20 times."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    ids = np.tile(np.arange(len(labels)), 20)
    values = np.random.default_rng(seed).normal(size=(len(ids), 5, 40))
    return se.as_trials(values, sfreq=10, tmin=0, stimulus=ids), labels[ids]


@pytest.mark.parametrize("sizes", [[3] * 7, [8] * 6, [3, 3], [6, 6]], ids=str)
def test_noise_scores_at_chance_with_few_images_in_each_class(sizes):
    result = se.time_resolved_scores(*noise(sizes))
    assert result.chance == pytest.approx(1 / len(sizes))
    assert result.score.mean() == pytest.approx(1 / len(sizes), abs=0.02)


def test_chance_is_the_share_of_the_commonest_class():
    result = se.time_resolved_scores(*noise([3, 27]))
    assert result.chance == pytest.approx(0.9, abs=0.01)
    assert result.score.mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "roc_auc"])
def test_every_fold_tests_a_rare_class_if_the_score_needs_it(scoring):
    result = se.time_resolved_scores(*noise([2, 12]), scoring=scoring)
    assert result.chance == pytest.approx(0.5)
    assert result.score.mean() == pytest.approx(0.5, abs=0.03)


def test_the_priors_do_not_follow_the_imbalance_of_given_folds():
    X, y = noise([3] * 7)
    result = se.time_resolved_scores(X, y, cv=GroupKFold(5), groups=X.stimulus.values)
    assert result.chance == pytest.approx(1 / 7, abs=0.02)
    assert result.score.mean() == pytest.approx(1 / 7, abs=0.03)


def test_more_folds_than_images_in_a_class_give_a_valid_test():
    X, y = noise([3] * 7)
    X[:, 0, 5] += y
    result = se.time_resolved_scores(X, y, cv=se.StimulusKFold(21), n_permutations=99)
    assert np.flatnonzero(result.p_value <= 0.01).tolist() == [5]
    assert np.median(result.score) == pytest.approx(1 / 7, abs=0.02)


def test_subjects_who_each_saw_their_own_image_of_a_class():
    (a, y), (b, _) = noise([1, 1]), noise([1, 1], seed=1)
    X, y = se.stack_subjects({"A": a, "B": b.assign_coords(stimulus=b.stimulus + 2)}), np.r_[y, y]
    X[:, :, 5] += 9 * y[:, None]
    result = se.time_resolved_scores(X, y, n_permutations=99)
    assert np.flatnonzero(result.mean_p_value <= 0.01).tolist() == [5]
    assert result.score[:, 5].min() > 0.95
    assert_allclose(result.chance, 0.5)
