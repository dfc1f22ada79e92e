import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from skecog import as_trials
from skecog.model_selection import repeat_groups, validation_split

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
