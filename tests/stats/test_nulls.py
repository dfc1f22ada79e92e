import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skecog.stats import (
    CorrelationNull,
    Permutations,
    SignFlips,
    fdr_p_values,
    max_p_values,
)


def pearson(a, b):
    return stats.pearsonr(a, b, axis=0).statistic


@given(st.integers(4, 70), st.integers(1, 150), st.sampled_from([None, "cpu"]))
def test_the_fourier_null_equals_explicit_permutations(n, n_permutations, device):
    y, predicted = np.random.default_rng(n).exponential(size=(2, n, 11))
    permutations = Permutations(n, n_permutations, random_state=0)
    indices = permutations.indices()
    assert (np.sort(indices) == np.arange(n)).all()
    assert len(indices) == n_permutations
    r, null = pearson(y, predicted), np.array([pearson(y[i], predicted) for i in indices])
    found = CorrelationNull(y, permutations, device).test(predicted)
    np.testing.assert_allclose(found.r, r, atol=2e-6)
    np.testing.assert_allclose(found.threshold, null.max(axis=0), atol=2e-6)
    np.testing.assert_allclose(found.maxima, null.max(axis=1), atol=2e-6)
    expected = (1 + (null >= r - 1e-5).sum(axis=0)) / (1 + n_permutations)
    np.testing.assert_array_equal(found.p_value, expected)


@pytest.mark.parametrize("n", [12, 101, 256])
def test_p_values_are_uniform_even_for_skewed_data(n):
    y, predicted = np.random.default_rng(0).lognormal(size=(2, n, 4000))
    p = CorrelationNull(y, Permutations(n, 199, random_state=0)).test(predicted).p_value
    counts = np.histogram(p, np.arange(0.0025, 1.01, 0.05))[0]
    assert stats.chisquare(counts).pvalue > 0.001


def test_the_null_follows_theory_whatever_the_order_of_the_samples():
    # Both drift. Plain circular shifts would keep that; permutations must not.
    y = predicted = np.linspace(0, 1, 200)[:, None]
    null = CorrelationNull(y, Permutations(200, 2000, random_state=0)).test(predicted).maxima
    assert null.std() == pytest.approx(199**-0.5, rel=0.07)


@pytest.mark.parametrize("device", [None, "cuda"])
def test_constant_and_absent_responses(device, pretend_gpu):
    rng = np.random.default_rng(0)
    y, predicted = rng.normal(size=(2, 40, 4))
    y[:, 0], y[:, 1], y[::3, 2], predicted[:, 3] = 0.1, np.nan, np.nan, 0.7
    kept = ~np.isnan(y[:, 2])
    expected = [0, 0, pearson(y[kept, 2], predicted[kept, 2]), 0]
    found = CorrelationNull(y, Permutations(40, 50, random_state=0), device).test(predicted)
    np.testing.assert_allclose(found.r, expected, atol=1e-6)
    assert found.p_value[[0, 1, 3]].tolist() == [1, 1, 1]


@given(st.integers(2, 40), st.integers(0, 99))
def test_sign_flips_equal_their_definition_in_any_unit(n, seed):
    terms = np.random.default_rng(seed).normal(size=(n, 5))
    flips = SignFlips(n, 30, random_state=seed)
    found = flips.test(terms * [1, 1e-12, 1e9, 1, 0])
    t = np.array([stats.ttest_1samp(terms * s[:, None], 0).statistic for s in flips.signs])
    expected = t * np.sqrt(n / (n - 1 + t**2))
    np.testing.assert_allclose(found.null[:, :4], expected[:, :4], atol=1e-5)
    assert found.p_value[4] == 1


def test_sign_flips_hold_their_level_under_uneven_noise_and_resolve_small_p_values():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(60, 4000)) * rng.lognormal(size=(60, 1))
    flips = SignFlips(60, 999, random_state=0)
    assert np.mean(flips.test(terms).p_value <= 0.05) == pytest.approx(0.05, abs=0.015)
    assert (flips.test(rng.normal(size=(60, 100)) + 1).p_value < 1e-4).mean() > 0.95


@given(st.integers(0, 99))
def test_corrections_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    r, maxima = rng.integers(10, size=(3, 4)) / 10, rng.integers(10, size=19) / 10
    expected = (1 + (maxima >= r[..., None]).sum(axis=-1)) / 20
    np.testing.assert_array_equal(max_p_values(r, maxima), expected)
    p = rng.random((3, 4)) ** 4
    ranked = np.sort(p, axis=None)
    cut = ranked[ranked <= 0.05 * np.arange(1, 13) / 12].max(initial=-1)
    np.testing.assert_array_equal(fdr_p_values(p) <= 0.05, p <= cut)
    tied = p.round(1)
    expected = stats.false_discovery_control(tied, axis=None)
    np.testing.assert_allclose(fdr_p_values(tied).ravel(), expected)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fdr_p_values([0.1, np.nan])


def test_maxima_may_be_counts():
    assert max_p_values([1, 3, 9], [2, 3, 1]).tolist() == [1, 0.5, 0.25]
