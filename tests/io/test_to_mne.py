import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.io import to_epochs, to_tfr


@pytest.fixture
def trials():
    return se.as_trials(
        np.random.default_rng(0).normal(size=(4, 3, 300)),
        sfreq=200,
        tmin=-0.5,
        channels=["A1", "A2", "EKG"],
        channel_type=["seeg", "seeg", "ecg"],
        bad=["A2"],
        x=[0.01, 0.02, np.nan],
        y=[0.03, 0.03, np.nan],
        z=[0.0, 0.0, np.nan],
        line_freq=50,
        stimulus=[7, 8, 7, 9],
    )


def test_there_and_back(trials):
    epochs = to_epochs(trials)
    xr.testing.assert_allclose(se.as_trials(epochs), trials)
    assert epochs.info["line_freq"] == 50
    assert not np.shares_memory(epochs.get_data(copy=False), trials.values)


def test_positions_are_rescaled_only_by_a_given_unit(trials):
    trials = trials.assign_coords({axis: trials[axis] * 100 for axis in "xyz"})
    assert_allclose(
        to_epochs(trials, position_unit="cm").info["chs"][1]["loc"][:3], [0.02, 0.03, 0]
    )
    with pytest.warns(UserWarning, match="position_unit="):
        assert np.isnan(to_epochs(trials).info["chs"][1]["loc"][:3]).all()


def test_a_label_becomes_the_events(trials):
    epochs = to_epochs(se.as_trials(trials, kind=["house", "face", "face", ""]), events="kind")
    assert_array_equal(epochs["face"].get_data(), trials[1:3])
    assert to_epochs(trials, events="stimulus").events[:, 2].tolist() == [7, 8, 7, 9]
    with pytest.raises(ValueError, match="events='kind'.*stimulus"):
        to_epochs(trials, events="kind")


def test_time_frequency(trials):
    amplitude = se.MorletAmplitude([20, 40], 5).fit_transform(trials)
    ours, theirs = to_tfr(amplitude), to_epochs(trials).compute_tfr("morlet", [20, 40], n_cycles=5)
    assert_array_equal(ours.data, amplitude)
    assert_array_equal(ours.freqs, theirs.freqs)
    assert_allclose(ours.times, theirs.times)
    assert len(ours["stimulus == 7"]) == 2
    mean = to_tfr(amplitude.mean("trial"))
    assert_allclose(mean.data, ours.average().data)
    assert mean.plot("A1", show=False, verbose=False)[0].axes[0].get_ylabel() == "Frequency (Hz)"


def test_windows_stand_for_times(trials):
    windows = make_pipeline(se.MorletAmplitude([20, 40]), se.WindowAverage()).fit_transform(trials)
    assert_allclose(to_tfr(windows).times, windows.window)
    assert to_epochs(windows.sel(freq=20)).info["sfreq"] == pytest.approx(20)


def test_bad_input(trials):
    with pytest.raises(ValueError, match="as_trials"):
        to_epochs(trials.values)
    with pytest.raises(ValueError, match="use to_epochs"):
        to_tfr(trials)
    with pytest.raises(ValueError, match="before stack_subjects"):
        to_epochs(se.stack_subjects({"a": trials}))
