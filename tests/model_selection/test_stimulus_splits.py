import mne
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_score,
    learning_curve,
    permutation_test_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skecog import RunKFold, StimulusKFold, as_trials, stimulus_split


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
