import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import calibration
from skecog import as_trials, average_repeats
from skecog.datasets import fetch_macaque_v4
from skecog.stats import noise_ceiling


def test_the_ceiling_is_the_r_of_the_true_signal_with_unequal_counts_and_absent_channels():
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(4000), rng.integers(1, 8, 4000)))
    signal = rng.normal(size=(4000, 3))
    trials = signal[ids] + rng.normal(size=(len(ids), 3)) * [0.5, 1.5, 1.5]
    trials[rng.random(len(ids)) < 0.4, 2] = np.nan
    means = average_repeats(trials, ids)
    present = ~np.isnan(means)
    perfect = [np.corrcoef(signal[ok, i], means[ok, i])[0, 1] for i, ok in enumerate(present.T)]
    np.testing.assert_allclose(noise_ceiling(trials, ids), perfect, atol=0.02)


@given(st.integers(2, 5), st.sampled_from([1e-12, 1, 1e6]), st.sampled_from([0, 1e3]))
def test_equal_counts_agree_with_anova_in_any_unit(n_repeats, gain, offset):
    rng = np.random.default_rng(0)
    trials = rng.normal(size=(30, 1, 2, 3)) + rng.normal(size=(30, n_repeats, 2, 3))
    expected = np.sqrt((1 - 1 / stats.f_oneway(*trials).statistic).clip(min=0))
    scaled = gain * (trials.reshape(-1, 2, 3) + offset)
    found = noise_ceiling(scaled, np.repeat(np.arange(30), n_repeats))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_labels_are_kept_and_degenerate_channels_are_marked():
    values = np.c_[np.tile([1.0, 2, 3], 2), np.full(6, 0.1), [1, 2, 3, np.nan, np.nan, np.nan]]
    ceiling = noise_ceiling(as_trials(values, channels=list("abc"), stimulus=[0, 1, 2] * 2))
    assert ceiling.channel.values.tolist() == list("abc")
    np.testing.assert_array_equal(ceiling, [1, 0, np.nan])
    with pytest.raises(ValueError, match="single trials, not averages"):
        noise_ceiling(values, np.arange(6))
    with pytest.raises(ValueError, match="stimulus="):
        noise_ceiling(values)


def test_v4_units_are_reliable(data_dir):
    data = fetch_macaque_v4(
        "210325", single_trials=True, data_home=data_dir, download_if_missing=False
    )
    ceiling = noise_ceiling(data.responses)
    assert 0.65 < ceiling.min() < 0.75
    assert 0.95 < ceiling.max() < 0.99


@pytest.mark.parametrize("design", calibration.CEILINGS)
def test_runs_and_drift_are_neither_signal_nor_noise(design):
    rng = np.random.default_rng(0)
    found, true = np.mean([calibration.ceiling(rng, design, 0.7) for _ in range(5)], axis=0)
    assert found == pytest.approx(true, abs=0.025)
    assert np.mean([calibration.ceiling(rng, design, 0)[0] for _ in range(5)]) < 0.3
