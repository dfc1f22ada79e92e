import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.stats import latency, region_table, responsive, selective

TIMES = np.arange(-30, 50) / 100
BUMP = np.exp(-(((TIMES - 0.2) / 0.04) ** 2) / 2)


def planted(n_trials=80, response=BUMP, seed=0, **coords):
    """The first two of four channels respond, and the first only to class 1."""
    values = np.random.default_rng(seed).normal(size=(n_trials, 4, len(TIMES)))
    y = np.arange(n_trials) % 2
    values[:, 0] += 2 * y[:, None] * response
    values[:, 1] -= response
    return se.as_trials(values, sfreq=100, tmin=-0.3, channels=list("abcd"), kind=y, **coords)


@pytest.fixture(scope="module")
def simulated():
    data = se.datasets.make_visual_ecog(grids=(4, 2), sfreq=250, random_state=0)
    return data.trials["A"], data.truth["A"]


def test_the_simulators_sites_are_found_in_voltages(simulated):
    trials, truth = simulated
    for result in responsive(trials), selective(trials, "label"):
        np.testing.assert_array_equal(result.significant, truth.responsive)
        assert result.effect[truth.responsive].min() > result.effect[~truth.responsive].max()


@pytest.mark.parametrize("source", ["gamma", "theta"])
def test_the_simulators_latencies_are_found_in_power(simulated, source):
    trials, truth = simulated
    wavelet = se.MorletAmplitude([truth.attrs[f"{source}_freq"]])
    result = latency(
        make_pipeline(se.NotchFilter(), wavelet, se.BaselineDB()).fit_transform(trials)
    )
    np.testing.assert_array_equal(result.latency.notnull(), truth.responsive)
    assert abs(result.latency - truth.attrs[f"{source}_latency"]).max() < 0.015
    assert (result.smearing[truth.responsive] > 0.02).all()


def test_single_values_agree_with_t_and_with_adjusted_r_squared():
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    values = np.tile(rng.uniform(-1, 1, size=(30, 3)) + 0.2 * y[:30, None], (2, 1))
    values[30:] = 0.6 - values[30:]  # nothing is extreme or skewed
    np.testing.assert_allclose(responsive(values).effect, values.mean(axis=0))
    t = stats.ttest_1samp(values, 0).statistic
    np.testing.assert_allclose(responsive(values).statistic, abs(t), rtol=1e-4)
    left = np.mean([values[y == k].var(axis=0, ddof=1) for k in range(3)], axis=0)
    expected = 1 - left / values.var(axis=0, ddof=1)
    np.testing.assert_allclose(selective(values, y).effect, expected, atol=1e-5)


@settings(max_examples=6)
@given(st.sampled_from([1e-12, 1, 1e6]), st.sampled_from([0, 1e3]))
def test_gain_and_offset_change_nothing(gain, offset):
    X, options = planted(), {"n_permutations": 99, "voltage": True}
    for test in responsive, lambda X, **options: selective(X, "kind", **options):
        found, expected = test((X + offset) * gain, **options), test(X, **options)
        np.testing.assert_allclose(found.statistic, expected.statistic, rtol=1e-3)


def test_a_stack_with_bad_absent_and_flat_channels():
    first = planted(bad=["b"]).assign_coords(region=("channel", ["V1", "V1", "V4", "V4"]))
    second = planted(seed=1)[:, :3].assign_coords(region=("channel", ["V1", "V1", "IT"]))
    first[:20, 0], first[:, 3], second[:, 2] = np.nan, np.nan, 0.1
    stack = se.stack_subjects({"A": first, "B": second})
    result = responsive(stack)
    assert result.channel[result.significant].values.tolist() == ["A/a", "B/a", "B/b"]
    assert result.channel[result.p_value.isnull()].values.tolist() == ["A/b", "A/d"]
    np.testing.assert_array_equal(result.p_value, responsive({"A": first, "B": second}).p_value)
    chosen = selective(stack, stack.kind.values)
    assert chosen.channel[chosen.significant].values.tolist() == ["A/a", "B/a"]
    table = region_table(latency(stack))
    assert table.loc["V1", ["n_sites", "n_significant"]].tolist() == [3, 3]
    assert table.loc["V1", "median"] == pytest.approx(0.2, abs=0.01)
    assert region_table(result, ["subject", "region"]).n_sites.tolist() == [1, 1, 1, 2]
    assert se.plotting.ElectrodeMapDisplay.from_values(result, by="region").mask.sum() == 3


def test_one_huge_artefact_hides_nothing():
    X = planted()
    X[3, :, 30:] += 1e4
    assert responsive(X).significant.values.tolist() == [True, True, False, False]
    assert selective(X, "kind").significant.values.tolist() == [True, False, False, False]


def test_an_onset_does_not_move_with_the_number_of_trials():
    ramp = np.clip((TIMES - 0.1) / 0.1, 0, 1)
    few, many = (latency(planted(n, ramp), kind="onset").sel(channel="b") for n in (100, 1600))
    assert few.low <= 0.15 <= few.high
    assert many.latency == pytest.approx(0.15, abs=0.005)
    assert many.high - many.low < few.high - few.low


def test_selectivity_where_classes_are_stimuli_or_vary_within_them():
    for stimulus in np.arange(80) % 2, np.arange(80) // 4:
        result = selective(planted(stimulus=stimulus), "kind", voltage=False)
        assert result.significant.values.tolist() == [True, False, False, False]
        assert result.preferred[0] == 1


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [3, 4, 0, 1, 2]])
def test_uneven_windows_are_chosen_by_their_own_times(order):
    windows = np.array([(-0.3, -0.01), (0, 0.04), (0.05, 0.09), (0.1, 0.14), (0.15, 0.19)])
    early = 1.0 * (abs(TIMES - 0.02) < 0.025)
    X = se.WindowAverage(windows[order].tolist()).fit_transform(planted(response=early))
    means = X.sortby("window").mean("trial").values
    result = responsive(X)
    np.testing.assert_allclose(result.effect, means[:, 1:].mean(axis=1) - means[:, 0])
    np.testing.assert_array_equal(result.significant, [True, True, False, False])
    np.testing.assert_allclose(responsive(X, window=(0, 0.05)).effect, means[:, 1] - means[:, 0])
    assert selective(X, "kind").significant[0]
    with pytest.raises(ValueError, match=r"window=.*none of the times"):
        responsive(X, window=(50, 300))


def test_the_strongest_frequency_is_timed():
    bands = np.stack([planted(response=0 * BUMP, seed=1), planted()], axis=2)
    result = latency(se.as_trials(bands, sfreq=100, tmin=-0.3, freqs=[10, 40]))
    np.testing.assert_array_equal(result.peak_freq, [40, 40, np.nan, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: responsive(X.values), "as_trials"),
        (lambda X: responsive(X[..., 40:]), "no times before the onset"),
        (lambda X: responsive(abs(X[..., 0].values)), "no times before the onset"),
        (lambda X: responsive(X, window=(50, 300)), "window=.*outside"),
        (lambda X: responsive(X, window=(-0.2, -0.1)), "lies within baseline"),
        (lambda X: responsive(X, n_permutations=10), "at least 19"),
        (lambda X: selective(X, [0, 1]), "each of the 80 trials"),
        (lambda X: selective(X.assign_coords(run=X.kind), "kind"), "single run or block"),
        (lambda X: latency(X.mean("time")), "three or more times"),
        (lambda X: region_table(responsive(X)), "by='region'"),
    ],
)
def test_what_cannot_be_tested_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(planted())


def test_each_subjects_peak_frequency_is_one_of_its_own():
    def subject(freqs):
        values = np.random.default_rng(0).normal(size=(60, 1, len(freqs), len(TIMES)))
        values[:, :, -1] += BUMP
        return se.as_trials(values, sfreq=100, tmin=-0.3, freqs=freqs)

    for freqs in ([20, 80], [5, 20, 80]):
        result = latency({"A": subject([10, 40]), "B": subject(freqs)})
        assert result.peak_freq.values.tolist() == [40, 80]


@pytest.mark.parametrize("kind", ["peak", "onset"])
def test_the_latency_is_the_same_whether_trials_or_resamples_are_smoothed(kind):
    few, many = (latency(planted(), kind=kind, n_permutations=n).latency for n in (50, 200))
    np.testing.assert_allclose(few[:2], many[:2], equal_nan=False)
