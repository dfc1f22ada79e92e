import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse

from skecog import as_trials
from skecog.stats import cluster_test, find_clusters

CHAIN = sparse.eye_array(3, k=1)


def smooth_noise(n_trials, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n_trials, 3, 6, 12))
    return 2 * ndimage.gaussian_filter(noise, (0, 0, 0.7, 0.7))


@given(st.integers(0, 999), st.sampled_from([1, -1, 0]))
def test_clusters_are_those_of_ndimage_in_each_map(seed, tail):
    maps = np.random.default_rng(seed).normal(size=(3, 4, 5))
    found = find_clusters(maps, 0.5, tail=tail)
    expected = np.zeros(maps.shape)
    for sign in [tail] if tail else [1, -1]:
        for own, values in zip(expected, sign * maps, strict=True):
            labels, n = ndimage.label(values > 0.5)
            own += np.append(0, ndimage.sum_labels(values, labels, 1 + np.arange(n)))[labels]
    np.testing.assert_allclose(found.paint(found.masses), expected)
    np.testing.assert_allclose(found.largest(), expected.max(axis=(1, 2)))


@pytest.mark.parametrize(
    ("n_classes", "tail", "sites"),
    [(1, 0, CHAIN), (1, 0, None), (1, -1, CHAIN), (2, 1, CHAIN), (3, 1, None)],
)
def test_agrees_with_mne(n_classes, tail, sites):
    X, y = smooth_noise(41), np.arange(41) % n_classes
    X[y == 0, :2, 2:4, 3:7] -= 0.45
    graph = sparse.coo_array((3, 3)) if sites is None else sites + sites.T
    options = {"n_permutations": 500, "tail": tail, "out_type": "indices", "verbose": "error"}
    options["adjacency"] = mne.stats.combine_adjacency(graph, 6, 12)
    if n_classes == 1:
        theirs = mne.stats.permutation_cluster_1samp_test(X, seed=0, **options)
        ours = cluster_test(X, adjacency=sites, tail=tail)
    else:
        groups = [X[y == label] for label in range(n_classes)]
        theirs = mne.stats.permutation_cluster_test(groups, seed=0, **options)
        ours = cluster_test(X, y, adjacency=sites)
    np.testing.assert_allclose(ours.statistic, theirs[0], atol=1e-4, rtol=1e-4)
    assert ours.cluster.max() == len(theirs[1])
    for cells, p_value in zip(theirs[1], theirs[2], strict=True):
        number = ours.cluster.values[cells][0]
        assert (ours.cluster.values[cells] == number).all()
        assert (ours.cluster == number).sum() == len(cells[0])
        assert ours.p_value.values[cells][0] == pytest.approx(p_value, abs=0.09)
    assert ours.p_value.where(ours.cluster == 1).max() == ours.p_value.min()


def test_labels_bad_channels_and_absent_trials():
    values = smooth_noise(40)[:, :, 0] + 1
    values[:10, 2] = np.nan
    X = as_trials(values, sfreq=10, tmin=0, channels=list("abc"), bad=["b"], x=[0, 1, 2], y=0)
    apart, joined = (cluster_test(X, adjacency=reach, n_permutations=99) for reach in (1, 2))
    assert apart.statistic.dims == ("channel", "time")
    assert apart.statistic.sel(channel="b").isnull().all()
    assert (apart.cluster.max(), joined.cluster.max()) == (2, 1)  # no cluster crosses the bad one
    alone = cluster_test(values[10:, 2], n_permutations=99)
    np.testing.assert_allclose(apart.statistic.sel(channel="c"), alone.statistic, rtol=1e-4)


def test_repeats_count_once_in_any_unit_and_on_any_number_of_threads():
    X, ids = smooth_noise(60)[:, :, 0], np.arange(60) % 20
    means = pd.DataFrame(X.reshape(60, -1)).groupby(ids).mean().values.reshape(20, 3, 12)
    found = cluster_test(as_trials(X * 1e-12, sfreq=10, tmin=0, stimulus=ids), n_jobs=2)
    expected = cluster_test(means, n_jobs=1)
    np.testing.assert_allclose(found.statistic, expected.statistic, atol=1e-4)
    np.testing.assert_allclose(found.p_value, expected.p_value, atol=0.003)


def test_flat_data_have_no_cluster():
    for y in None, np.arange(10) % 2:
        assert (cluster_test(np.zeros((10, 2, 3)), y, n_permutations=9).p_value == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjacency": np.eye(4)}, "adjacency has the shape"),
        ({"adjacency": 2.5}, "positions"),
        ({"threshold": -1}, "threshold=-1"),
        ({"y": np.arange(10) / 3}, "10 distinct labels"),
        ({"y": "kind"}, "name one of their coordinates"),
    ],
)
def test_unusable_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cluster_test(smooth_noise(10), **options)


def test_neighbouring_frequencies_are_joined_in_whatever_order_they_stand():
    values = smooth_noise(30)
    values[:, 0, 1:4, 3:6] += 1
    trials = as_trials(values, sfreq=100, tmin=0, freqs=10 * np.arange(1, 7))
    order = [3, 0, 5, 1, 4, 2]
    found, expected = (cluster_test(X, n_permutations=99) for X in (trials[:, :, order], trials))
    assert found.identical(expected.isel(freq=order))
