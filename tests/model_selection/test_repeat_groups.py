import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from skecog import StimulusKFold, as_trials
from skecog.datasets import make_visual_ecog
from skecog.images import load_images
from skecog.model_selection import inner_folds, repeat_groups, validation_split

RNG = np.random.default_rng(0)
DISTINCT = {
    "normal": RNG.normal(size=(300, 40)),
    "sparse": np.maximum(RNG.normal(size=(300, 2000)) - 1.5, 0),
    "one-hot": np.eye(300),
    "volts": RNG.normal(size=(300, 5)) * 1e-9,
    "offset": RNG.normal(size=(300, 5)) + 1e9,
    "mixed scales": np.c_[np.arange(300) % 2 * 1e9, RNG.normal(size=(300, 3))],
    "outlier": np.r_[RNG.normal(size=(299, 8)), np.full((1, 8), 1e9)],
    "one column differs": np.c_[np.ones((300, 500)), np.arange(300)],
    "images": RNG.integers(256, size=(300, 8, 8, 3), dtype=np.uint8),
}


@pytest.mark.parametrize("kind", DISTINCT)
def test_copies_are_joined_and_nothing_else(kind):
    ids = RNG.integers(300, size=900)
    np.testing.assert_array_equal(repeat_groups(DISTINCT[kind]), np.arange(300))
    np.testing.assert_array_equal(repeat_groups(DISTINCT[kind][ids]), pd.factorize(ids)[0])


@pytest.mark.parametrize("kind", ["normal", "sparse", "volts"])
def test_rounding_is_ignored(kind):
    ids = np.tile(np.arange(300), 3)
    rows = DISTINCT[kind][ids]
    rows += 1e-6 * rows.std() * np.random.default_rng(1).normal(size=rows.shape)
    np.testing.assert_array_equal(repeat_groups(rows.astype(np.float32)), ids)


@given(st.integers(1, 60), st.integers(1, 40), st.integers(0, 99))
def test_agrees_with_unique_rows(n, width, seed):
    rows = np.random.default_rng(seed).poisson(0.1, size=(n, width)).astype(float)
    expected = np.unique(rows, axis=0, return_inverse=True)[1]
    np.testing.assert_array_equal(repeat_groups(rows), pd.factorize(expected)[0])


def test_many_rows_of_one_feature_stay_apart():
    assert repeat_groups(RNG.normal(size=(20_000, 1))).max() == 19_999


def test_sources_in_order_of_precedence():
    X = np.ones((4, 3))
    y = as_trials(X, stimulus=["b", "a", "b", "c"])
    assert repeat_groups(X, y, groups=[5, 5, 2, 2]).tolist() == [0, 0, 1, 1]
    assert repeat_groups(X, y).tolist() == [0, 1, 0, 2]
    assert repeat_groups(np.eye(4), ["face"] * 4).tolist() == [0, 1, 2, 3]
    assert repeat_groups(np.eye(4), X).tolist() == [0, 1, 2, 3]


def test_files_and_pil_images_of_mixed_sizes(tmp_path):
    images = [Image.new("L", (size, size), size) for size in (3, 4, 3)]
    paths = [tmp_path / f"{image.width}.png" for image in images]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    for shown in [images, paths, np.array(paths, dtype=str), [np.array(i) for i in images]]:
        assert repeat_groups(np.eye(3), shown).tolist() == [0, 1, 0]


def test_validation_keeps_repeated_images_together_and_classes_balanced():
    ids = np.tile(np.arange(100), 3)
    train, valid = validation_split(RNG.normal(size=(300, 4)), DISTINCT["images"][ids])
    assert len(valid) == 60
    assert not set(ids[train]) & set(ids[valid])
    X = as_trials(np.zeros((300, 2)), stimulus=ids)
    _, valid = validation_split(X, ids % 4, stratify=True)
    assert np.bincount(ids[valid] % 4).tolist() == [15] * 4


@pytest.mark.parametrize(
    ("stimulus", "whole_runs"),
    [
        (np.arange(200) // 2, True),
        (np.where(np.arange(200) % 10, np.arange(200), -1), True),  # a filler in every run
        (np.arange(200) % 20, False),  # every run shows every image
    ],
)
def test_validation_takes_whole_runs_where_repeats_allow(stimulus, whole_runs):
    run = np.arange(200) // 20
    X = as_trials(np.zeros((200, 2)), stimulus=stimulus, run=run)
    train, valid = validation_split(X, random_state=0)
    assert 36 <= len(valid) <= 40
    assert not set(stimulus[train]) & set(stimulus[valid])
    assert set(run[train]).isdisjoint(run[valid]) == whole_runs


def test_validation_where_classes_are_single_stimuli():
    y = np.arange(60) % 3
    _, valid = validation_split(as_trials(np.eye(60), stimulus=y), y, stratify=True)
    assert np.bincount(y[valid]).tolist() == [4, 4, 4]
    y[0] = 7
    for seed in range(10):
        assert 0 in validation_split(np.eye(60), y, stratify=True, random_state=seed)[0]
    assert [len(part) for part in validation_split(np.ones((5, 3)))] == [5, 0]


def test_jpeg_copies_are_joined_in_pixels_and_across_ids(tmp_path):
    images = make_visual_ecog(40, 1, grids=(1, 1), sfreq=200, random_state=0).images
    paths = [tmp_path / f"{i}.{'png' if i < 40 else 'jpg'}" for i in range(50)]
    for i, path in enumerate(paths):
        Image.fromarray(images[i % 40]).save(path, quality=60)
    expected, trials = np.arange(50) % 40, as_trials(np.eye(50), stimulus=np.arange(50))
    np.testing.assert_array_equal(repeat_groups(paths), expected)
    np.testing.assert_array_equal(repeat_groups(trials, load_images(paths)), expected)
    for train, test in StimulusKFold(3).split(paths, trials):
        assert not set(expected[train]) & set(expected[test])


@pytest.mark.parametrize(("n", "width"), [(40, 10), (300, 2000), (2500, 30)])
def test_near_copies_of_features_are_joined(n, width):
    rng = np.random.default_rng(0)
    rows = np.tile(rng.normal(size=(n, width)), (2, 1)) + 0.03 * rng.normal(size=(2 * n, width))
    found = repeat_groups(rows)
    np.testing.assert_array_equal(found[:n], np.arange(n))
    assert (found[n:] == found[:n]).mean() > 0.995


@given(st.integers(2, 6), st.integers(1, 8), st.integers(4, 40), st.booleans())
def test_inner_folds_never_part_a_stimulus(n_splits, n_runs, n_stimuli, complete):
    ids = np.random.default_rng(0).permutation(np.arange(48) % n_stimuli)
    runs = np.arange(48) * n_runs // 48
    folds = inner_folds(ids, groups=ids, runs=runs, n_splits=n_splits, complete=complete)
    validated = np.bincount(np.concatenate([valid for _, valid in folds]), minlength=48)
    assert validated.max() == 1
    assert validated.all() or not complete
    assert not any(set(ids[train]) & set(ids[valid]) for train, valid in folds)


def test_a_subject_with_few_runs_is_on_both_sides():
    subject, run = np.repeat(["a", "b"], [100, 20]), np.arange(120) // 20
    X = as_trials(np.zeros((120, 1)), stimulus=np.arange(120), subject=subject, run=run)
    for train, valid in [*inner_folds(X), validation_split(X)]:
        assert set(subject[train]) == set(subject[valid]) == {"a", "b"}
        assert set(run[train]) & set(run[valid]) == {5}


def test_a_graded_series_of_pictures_is_not_one_image():
    greys = np.broadcast_to(8 * np.arange(30, dtype=np.uint8)[:, None, None, None], (30, 8, 8, 3))
    np.testing.assert_array_equal(repeat_groups(greys), np.arange(30))
