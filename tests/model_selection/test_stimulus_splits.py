import mne
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_predict,
    cross_val_score,
    learning_curve,
    permutation_test_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skecog import (
    RunKFold,
    StimulusKFold,
    as_trials,
    stimulus_permutation_test_score,
    stimulus_split,
)
from skecog.model_selection import inner_folds


def labelled(n, **coords):
    return as_trials(np.zeros((n, 2)), **coords)


@given(st.lists(st.integers(1, 9), min_size=5, max_size=40), st.integers(2, 5), st.booleans())
def test_folds_partition_trials_by_stimulus(repeats, n_splits, shuffle):
    ids = np.random.default_rng(0).permutation(np.repeat(np.arange(len(repeats)), repeats))
    folds = list(StimulusKFold(n_splits, shuffle=shuffle).split(ids[:, None], groups=ids))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(ids)))
    assert np.ptp([len(set(ids[test])) for _, test in folds]) <= 1
    for train, test in folds:
        assert len(train) + len(test) == len(ids)
        assert not set(ids[train]) & set(ids[test])


def test_classes_and_subjects_are_balanced():
    stimulus = np.concatenate([np.arange(60), np.arange(30, 120)])
    subject = np.repeat(["a", "b"], [60, 90])
    y = np.where(stimulus % 3 == 0, "rare", "common")
    X = labelled(150, stimulus=stimulus, subject=subject)
    for train, test in StimulusKFold(5, shuffle=True, random_state=0).split(X, y):
        assert not set(stimulus[train]) & set(stimulus[test])
        np.testing.assert_array_equal(pd.crosstab(subject[test], y[test]), [[8, 4], [12, 6]])


def test_every_source_of_ids_gives_the_same_folds():
    ids = np.tile(list("abcdef"), 2)
    info, table = mne.create_info(2, 100.0), pd.DataFrame({"stimulus": ids})
    epochs = mne.EpochsArray(np.zeros((12, 2, 5)), info, metadata=table, verbose=False)
    plain, trials = np.zeros((12, 2)), labelled(12, stimulus=ids)
    expected = [test for _, test in StimulusKFold(3).split(plain, groups=ids)]
    for args in [(trials,), (plain, trials), (epochs,), ([epochs[i] for i in range(12)],)]:
        np.testing.assert_array_equal([t for _, t in StimulusKFold(3).split(*args)], expected)


def test_meaningless_labels_score_at_chance_only_with_stimuli_together():
    rng = np.random.default_rng(0)
    ids = np.tile(np.arange(100), 5)
    X, y = rng.normal(size=(100, 20))[ids] + rng.normal(size=(500, 20)) / 2, ids % 2
    model = KNeighborsClassifier(1)
    assert cross_val_score(model, X, y, cv=5).mean() > 0.9
    assert cross_val_score(model, X, y, groups=ids, cv=StimulusKFold()).mean() < 0.62


def test_works_in_scikit_learns_tools():
    rng = np.random.default_rng(0)
    ids = np.tile(np.arange(20), 3)
    X, y = rng.normal(size=(60, 2)) + 5 * (ids % 2)[:, None], ids % 2
    with sklearn.config_context(enable_metadata_routing=True):
        GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=StimulusKFold(2)).fit(X, y, groups=ids)
    model = make_pipeline(FunctionTransformer(np.asarray), KNeighborsClassifier(1))
    trials = as_trials(X, stimulus=ids)
    assert permutation_test_score(model, trials, y, cv=StimulusKFold(2), n_permutations=9)[2] == 0.1


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        (None, None, "No stimulus ids.*RunKFold"),
        (list("aabbccdd"), [0, 0, 1, 1, 2, 2, 3, 3], "'a' has a single stimulus.*RunKFold"),
        (None, [0] * 8, "1 stimuli cannot fill 2"),
        (None, [0, 1], "groups has shape"),
        (None, [0, 1, 2, np.nan] * 2, "missing .* trial 3"),
    ],
)
def test_unusable_ids_are_refused(y, groups, message):
    with pytest.raises(ValueError, match=message):
        next(StimulusKFold(2).split(np.zeros((8, 1)), y, groups))


def test_spike_counts_are_not_taken_for_classes():
    counts = np.array([0.0, 1, 1, 2, 2, 0, 9, 1])
    assert len(list(StimulusKFold(2).split(counts[:, None], counts, np.arange(8)))) == 2


def test_stimulus_split_has_the_shares_asked_for():
    ids = np.tile(np.arange(300), 5)
    parts = stimulus_split(labelled(1500, stimulus=ids), ids % 6, random_state=0)
    for part, share in zip(parts, [30, 10, 10], strict=True):
        np.testing.assert_array_equal(np.bincount(ids[part] % 6), 5 * share)
        assert len(set(ids[part])) == 6 * share
    other = stimulus_split(labelled(1500, stimulus=ids), ids % 6, random_state=1)
    assert set(other[2]) != set(parts[2])
    with pytest.raises(ValueError, match="sizes=.*add up to 1"):
        stimulus_split(ids, groups=ids, sizes=(60, 20, 20))


def test_run_folds_hold_whole_runs_of_every_subject():
    run, subject = np.tile(np.repeat(np.arange(6), 4), 2), np.repeat(["a", "b"], 24)
    for train, test in RunKFold(3).split(labelled(48, run=run, subject=subject)):
        assert (len(train), len(test), set(subject[test])) == (32, 16, {"a", "b"})
        assert not set(run[train]) & set(run[test])
    with pytest.raises(ValueError, match="only 6 runs. Pass n_splits=6"):
        next(RunKFold(7).split(run, groups=run))


@given(st.integers(0, 4), st.integers(2, 5))
def test_stretches_follow_onsets_and_keep_the_gap(gap, n_splits):
    onset = np.random.default_rng(0).permutation(40)
    for train, test in RunKFold(n_splits, gap=gap).split(labelled(40, onset=onset)):
        assert np.ptp(onset[test]) == len(test) - 1
        assert np.abs(onset[train, None] - onset[test]).min() == gap + 1


@pytest.mark.parametrize("cv", [StimulusKFold(2), RunKFold(2, gap=0)])
def test_learning_curves_take_trials_of_every_subject(cv):
    subject = np.repeat([0, 1, 2], [80, 40, 40])
    X = as_trials(subject[:, None], stimulus=np.arange(160), subject=subject)
    options = {"cv": cv, "train_sizes": [8, 40], "scoring": lambda _, X, y: len(np.unique(X))}
    assert (learning_curve(Ridge(), X, np.arange(160) / 7, **options)[1] == 3).all()


@given(st.integers(2, 7), st.integers(2, 9), st.integers(2, 12), st.booleans())
def test_classes_of_one_size_stay_equal_in_training(n_classes, n_images, n_splits, shuffle):
    ids = np.tile(np.arange(n_classes * n_images), 2)
    X, y, n_splits = labelled(len(ids), stimulus=ids), ids % n_classes, min(n_splits, len(ids) // 2)
    outer = list(StimulusKFold(n_splits, shuffle=shuffle).split(X, y))
    inner = inner_folds(X, y, n_splits=n_splits, stratify=True)
    assert (len(outer), len(inner)) == (n_splits, min(n_splits, n_images))
    for folds in outer, inner:
        assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(ids)))
    for train, test in *outer, *inner, stimulus_split(X, y, sizes=(0.8, 0.2), random_state=0):
        assert len(test)
        assert not set(ids[train]) & set(ids[test])
        assert np.ptp(np.bincount(y[train], minlength=n_classes)) == 0


@given(st.lists(st.integers(2, 12), min_size=2, max_size=6), st.integers(2, 4))
def test_classes_of_any_sizes_fill_every_fold(sizes, n_splits):
    y = np.repeat(np.arange(len(sizes)), sizes)
    folds = list(StimulusKFold(n_splits).split(y, y, np.arange(len(y))))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(y)))
    assert all(len(test) and len(set(y[train])) == len(sizes) for train, test in folds)


def test_a_rare_class_takes_no_training_trials_from_the_others():
    y = np.repeat([0, 1], [2, 50])
    for train, test in StimulusKFold(5).split(y, y, np.arange(52)):
        assert (y[train].sum(), len(train) + len(test)) == (40, 52)


def test_subjects_with_images_of_their_own_each_keep_equal_classes():
    ids, subject = np.arange(21 + 140), np.repeat(["a", "b"], [21, 140])
    y = ids % 7
    for train, _ in StimulusKFold(5).split(labelled(161, stimulus=ids, subject=subject), y):
        assert not np.ptp(pd.crosstab(subject[train], y[train]).values, axis=1).any()


def test_noise_scores_at_chance_with_three_images_in_each_class():
    ids = np.tile(np.arange(21), 20)
    X, y = np.random.default_rng(0).normal(size=(420, 5)), ids % 7
    score, null, _ = stimulus_permutation_test_score(
        LogisticRegression(), X, y, groups=ids, n_permutations=9
    )
    assert score == pytest.approx(1 / 7, abs=0.05)
    assert null.mean() == pytest.approx(1 / 7, abs=0.02)


@pytest.mark.parametrize("order", ["ababab", "aaabbb", "abcabcabc", "abbaabbaabba"])
def test_runs_of_one_class_each_are_held_out_evenly(order):
    run = np.repeat(np.arange(len(order)), 4)
    X, y = labelled(len(run), run=run), np.array(list(order))[run]
    for train, test in RunKFold(5).split(X, y):
        assert not set(run[train]) & set(run[test])
        assert np.ptp([np.sum(y[train] == label) for label in order]) == 0
    predicted = cross_val_predict(DummyClassifier(), X, y, cv=RunKFold(5))
    assert (predicted == y).mean() == 1 / len(set(order))


def test_blocks_within_one_run_are_held_out_evenly_and_with_a_gap():
    onset = np.random.default_rng(0).permutation(180)
    X, y = labelled(180, onset=onset), np.array(list("abcbcacab"))[onset // 20]
    for train, test in RunKFold(5, gap=0).split(X, y):
        assert [np.sum(y[train] == label) for label in "abc"] == [40] * 3
        assert not set(onset[train] // 20) & set(onset[test] // 20)
    for train, test in RunKFold(5).split(X, y):
        assert np.abs(onset[train, None] - onset[test]).min() > 5
    values = np.random.default_rng(0).normal(size=(10, 180, 5))
    scores = [
        cross_val_score(LogisticRegression(), X[:, [0] * 5] + v, y, cv=RunKFold()) for v in values
    ]
    assert np.mean(scores) == pytest.approx(1 / 3, abs=0.05)


def test_a_subjects_only_image_of_a_class_is_never_held_out():
    y, subject = np.tile([0, 1, 1, 2, 2], 2), np.repeat(["a", "b"], 5)
    for train, _ in inner_folds(
        labelled(10, stimulus=np.arange(10), subject=subject), y, stratify=True
    ):
        assert {0, 5} <= set(train)
