import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import skecog as se
from benchmarks import recordings, signals

rng = np.random.default_rng(0)


def hum(freq, shape, sfreq=500):
    phases = rng.uniform(0, 7, (*shape[:-1], 1))
    return np.sin(2 * np.pi * freq * np.arange(shape[-1]) / sfreq + phases)


@pytest.mark.parametrize(("order", "width", "n_harmonics"), [(3, 2, 1), (2, 4, 3), (5, 6, 9)])
def test_equals_forward_backward_filtering_away_from_the_ends(order, width, n_harmonics):
    x = expected = rng.normal(size=(2, 9001))
    for line in [60, 120, 180, 240][:n_harmonics]:
        band = (line - width / 2, line + width / 2)
        sos = signal.butter(order, band, "bandstop", fs=500, output="sos")
        expected = signal.sosfiltfilt(sos, expected)
    notch = se.NotchFilter(60, order=order, width=width, n_harmonics=n_harmonics, sfreq=500)
    assert_allclose(notch.fit_transform(x)[:, 3000:6000], expected[:, 3000:6000], atol=1e-6)


@given(st.integers(50, 600), st.floats(-1e3, 1e3), st.floats(0, 100), st.sampled_from([50, 100]))
def test_a_steady_hum_changes_nothing_and_an_offset_passes(n, offset, size, freq):
    x = np.random.default_rng(n).normal(size=(2, n))
    notch = se.NotchFilter(50, n_harmonics=2, sfreq=500).fit(x)
    noisy = x + offset + size * hum(freq, x.shape)
    assert_allclose(notch.transform(noisy) - offset, notch.transform(x), atol=1e-8)


@pytest.mark.parametrize("n_times", [150, 500, 20_000])
@pytest.mark.parametrize("freq", [50, 60])
def test_the_line_frequency_is_found_and_its_harmonics_removed(freq, n_times):
    shape = (10, 3, n_times)
    x = 1e-6 * (rng.normal(size=shape) + 2 * hum(freq, shape) + 2 * hum(2 * freq, shape))
    notch = se.NotchFilter(n_harmonics=2, sfreq=500)
    assert notch.fit_transform(x.astype("f4")).std() < 1.05e-6
    assert notch.freq_ == freq


@pytest.mark.parametrize("freq", [None, 50])
def test_by_default_just_the_harmonics_with_a_peak_are_removed(freq):
    shape = (40, 30, 1000)
    x = rng.normal(size=shape) + hum(50, shape, 1000) + 0.3 * hum(350, shape, 1000)
    x[:, 7] += 0.4 * hum(200, (40, 1000), 1000)  # which the average over channels would hide
    notch = se.NotchFilter(freq, sfreq=1000)
    assert notch.fit_transform(x).std(axis=(0, 2)).max() < 1.01
    assert notch.freqs_.tolist() == [50, 200, 350]
    assert notch.set_params(n_harmonics=1).fit(x).freqs_.tolist() == [50]


def test_the_harmonics_of_a_mains_that_is_slightly_off_are_found():
    shape = (20, 4, 5000)
    x = rng.normal(size=shape) + sum(hum(59.9 * k, shape, 1000) for k in (1, 3, 7))
    notch = se.NotchFilter(sfreq=1000)
    assert notch.fit_transform(x).std() < 1.02
    assert notch.freqs_.tolist() == [60, 180, 420]


def test_harmonics_are_found_where_the_amplifier_removed_the_mains():
    x = rng.normal(size=(30, 4, 500)) + hum(180, (30, 4, 500))
    notch = se.NotchFilter(sfreq=500).fit(x)
    assert (notch.freq_, notch.freqs_.tolist()) == (60, [180])


def test_the_ends_of_a_long_signal_do_not_ring_though_the_mains_drifts():
    times = np.arange(100_000) / 500
    phase = 2 * np.pi * 50 * times + 8 * np.sin(times / 50)  # by up to 0.025 Hz
    notch = se.NotchFilter(50, n_harmonics=3, sfreq=500)
    assert np.abs(notch.fit_transform([np.sin(phase + 1) + np.sin(3 * phase) / 3])).max() < 0.1


def test_a_stated_line_frequency_is_used_and_two_are_refused():
    trials = se.as_trials(hum(50, (5, 2, 500)), sfreq=500, tmin=0, line_freq=60)
    assert se.NotchFilter().fit(trials).freq_ == 60
    with pytest.warns(UserWarning, match="line_freq is 60"):
        se.NotchFilter(50).fit(trials)
    both = se.stack_subjects({"A": trials, "B": trials.assign_attrs(line_freq=50.0)})
    with pytest.raises(ValueError, match="different line frequencies"):
        se.NotchFilter().fit(both)


def test_broad_gamma_is_not_taken_for_mains():
    sos = signal.butter(1, (45, 55), "bandpass", fs=500, output="sos")
    x = signal.sosfilt(sos, rng.normal(size=(80, 4, 750)))
    notch = se.NotchFilter(sfreq=500)
    with pytest.warns(UserWarning, match="filters nothing"):
        assert_array_equal(notch.fit_transform(x), x)
    assert notch.freq_ is None


@pytest.mark.parametrize(
    "bad", [{"freq": 250}, {"freq": -1}, {"width": 0}, {"order": 0}, {"n_harmonics": 1.5}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))}="):
        se.NotchFilter(**{"freq": 50, "sfreq": 500} | bad).fit(np.ones((2, 100)))


@pytest.mark.usefixtures("data_dir")
def test_on_real_recordings():
    assert signals.notch_error_db() < -20
    assert signals.notch_error_db(n_harmonics=3) < -20
    assert {60, 180, 300} < set(se.NotchFilter().fit(recordings.clinical_ecog()).freqs_)
    with pytest.warns(UserWarning, match="filters nothing"):
        se.NotchFilter().fit(recordings.macaque_v1_lfp().trials)
