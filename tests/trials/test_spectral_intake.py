"""MNE's EpochsTFR and EpochsSpectrum, and its objects that hold no trials."""

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import skecog as se

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BASELINE = (-0.5, -0.2)
FREQS = [20.0, 40.0]


@pytest.fixture(scope="module")
def epochs():
    """A 40 Hz sine whose amplitude rises tenfold at the onset in A1, and stays as it is in A3."""
    times = np.arange(-200, 200) / 200
    values = np.random.default_rng(0).normal(0, 0.05, (12, 3, 400))
    values += np.sin(2 * np.pi * 40 * times) * np.where(times > 0, [[10], [1], [1]], 1)
    info = mne.create_info(["A1", "A2", "A3"], 200.0, "ecog")
    info["bads"], info["line_freq"] = ["A2"], 60
    info["chs"][0]["loc"][:3] = [0.01, 0.02, 0.03]
    metadata = pd.DataFrame({"stimulus": np.arange(12) // 2, "freq": 1})
    return mne.EpochsArray(values, info, tmin=-1, metadata=metadata)


def compute_tfr(epochs, method="morlet", **options):
    tfr = epochs.compute_tfr(method, FREQS, n_cycles=5, picks=[0, 1, 2], decim=2, **options)
    return tfr.crop(-0.5, 0.7)


def response(decibels):
    return decibels.sel(channel="A1", freq=40, time=slice(0.2, None)).mean().item()


def test_labels_are_those_of_the_epochs(epochs):
    tfr, spectrum = compute_tfr(epochs), epochs.compute_psd(picks=[0, 1, 2])
    expected = se.as_trials(epochs).drop_vars("time").coords.to_dataset()
    for given, axes in [(tfr, ("freq", "time")), (spectrum, ("freq",))]:
        before, trials = given.data.copy(), se.as_trials(given)
        assert trials.dims == ("trial", "channel", *axes)
        assert trials.attrs == {"line_freq": 60, "units": "amplitude"}
        xr.testing.assert_equal(trials.drop_vars(axes).coords.to_dataset(), expected)
        assert_array_equal(trials.freq, given.freqs)
        assert_allclose(trials**2, before)
        assert_array_equal(given.data, before)
        xr.testing.assert_identical(se.as_trials([given[3], given[0]]), trials[[3, 0]])
    assert_array_equal(se.as_trials(tfr).time, tfr.times)
    with pytest.raises(ValueError, match="differ in channels, times or frequencies"):
        se.as_trials([tfr, tfr.copy().crop(fmin=30)])


def test_steps_and_tests_take_them_as_they_are(epochs):
    tfr = compute_tfr(epochs)
    decibels = se.BaselineDB().fit_transform(tfr)
    assert response(decibels) == pytest.approx(10, abs=0.05)
    assert decibels.units == "dB of amplitude"
    assert se.stats.responsive(tfr).significant.values.tolist() == [True, False, False]
    assert se.BandAverage().fit_transform(epochs.compute_psd()).sizes["freq"] == 5


@pytest.mark.parametrize("method", ["morlet", "multitaper"])
def test_complex_coefficients_give_the_amplitudes_of_power(epochs, method):
    coefficients, power = (compute_tfr(epochs, method, output=o) for o in ("complex", "power"))
    assert_allclose(se.as_trials(coefficients) ** 2, power.data)


@pytest.mark.parametrize(
    ("method", "options"), [("multitaper", {"output": "complex"}), ("welch", {"average": None})]
)
def test_tapers_and_segments_of_a_spectrum_are_combined_as_in_mne(epochs, method, options):
    shared = {"n_fft": 100} if method == "welch" else {}
    parts, whole = (epochs.compute_psd(method, 1, 90, **shared, **own) for own in (options, {}))
    assert parts.data.ndim == 4
    assert_allclose(se.as_trials(parts) ** 2, whole.data)


@pytest.mark.parametrize("mode", ["ratio", "percent", "logratio", "meanlogratio"])
def test_a_baseline_that_was_applied_gives_the_same_decibels(epochs, mode):
    tfr = compute_tfr(epochs).apply_baseline(BASELINE, mode)
    with pytest.raises(ValueError, match="does not record in which mode.*tfr_units="):
        se.BaselineDB().fit(tfr)
    decibels = se.as_trials(tfr, tfr_units=mode)
    assert response(decibels) == pytest.approx(10, abs=0.05)
    assert decibels.units == "dB of amplitude"
    with pytest.raises(ValueError, match="relative to a baseline already"):
        se.BaselineDB().fit(decibels)


@pytest.mark.parametrize("mode", ["zscore", "zlogratio", "mean"])
def test_other_baselines_keep_their_values(epochs, mode):
    tfr = compute_tfr(epochs).apply_baseline(BASELINE, mode)
    assert_array_equal(se.as_trials(tfr, tfr_units=mode), tfr.data)
    with pytest.raises(ValueError, match="negative values"):
        se.as_trials(tfr, tfr_units="power")


def test_an_unknown_unit_is_asked_for(epochs):
    power, coefficients = compute_tfr(epochs), compute_tfr(epochs, output="complex")
    amplitude, logged = se.as_trials(power), power.copy()
    logged.data = np.log10(power.data)
    for tfr in (se.io.to_tfr(amplitude), abs(coefficients), logged):
        with pytest.raises(ValueError, match="unit is unknown.*tfr_units="):
            se.as_trials(tfr)
    for tfr in (se.io.to_tfr(amplitude), abs(coefficients)):
        assert_allclose(se.as_trials(tfr, tfr_units="amplitude"), amplitude)
    with pytest.raises(ValueError, match="holds phases"):
        se.as_trials(compute_tfr(epochs, output="phase"))
    with pytest.raises(ValueError, match="is complex"):
        se.as_trials(coefficients, tfr_units="amplitude")
    with pytest.raises(ValueError, match="tfr_units='volts' must be one of"):
        se.as_trials(power, tfr_units="volts")


def test_ends_that_would_pass_for_a_response_are_reported():
    noise = np.random.default_rng(0).normal(size=(100, 8, 300))
    epochs = mne.EpochsArray(noise, mne.create_info(8, 200.0, "ecog"), tmin=-0.5)
    tfr = epochs.compute_tfr("morlet", FREQS, n_cycles=5, decim=2)
    with pytest.warns(UserWarning, match="at 20 to 40 Hz.*tfr.crop"):
        assert se.stats.responsive(tfr).significant.any()
    assert not se.stats.responsive(tfr.crop(-0.375, 0.87)).significant.any()


def test_data_without_trials_are_named(epochs):
    raw = mne.io.RawArray(epochs.get_data()[0], epochs.info)
    averages = [epochs.average(), compute_tfr(epochs).average(), raw.compute_psd(n_fft=100)]
    continuous = [raw, raw.compute_tfr("morlet", FREQS)]
    for given, cause in [(averages, "is an average"), (continuous, "is continuous")]:
        for data in (*given, given):
            for function in (se.as_trials, se.stats.responsive, se.NotchFilter().fit):
                with pytest.raises(ValueError, match=cause):
                    function(data)
