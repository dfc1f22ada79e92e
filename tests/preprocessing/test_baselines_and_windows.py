import warnings

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skecog as se

rng = np.random.default_rng(0)
TIMING = {"sfreq": 1000, "tmin": -0.5}
TIMES = np.arange(-500, 501) / 1000


def labelled(x, **labels):
    return se.as_trials(x, **TIMING, channels=list("abc"), **labels)


def test_decibels_and_z_scores_equal_mne():
    x = rng.rayleigh(size=(4, 3, 2, 1001))
    expected = 10 * mne.baseline.rescale(x, TIMES, (-0.5, -0.201), "logratio")
    assert_allclose(se.BaselineDB(mode="trial", **TIMING).fit_transform(x), expected, atol=1e-12)
    expected = mne.baseline.rescale(x, TIMES, (-0.5, -0.2), "zscore")
    assert_allclose(se.BaselineZScore(**TIMING).fit_transform(x), expected, atol=1e-12)


def test_the_default_baseline_has_no_bias():
    x = rng.rayleigh(size=(200, 1001))
    logs = 10 * np.log10(x)
    decibels = se.BaselineDB(**TIMING).fit_transform(x)
    assert_allclose(decibels, logs - logs[:, :300].mean(axis=1, keepdims=True), atol=1e-12)
    assert abs(decibels.mean()) < 0.03
    assert se.BaselineDB(mode="trial", **TIMING).fit_transform(x).mean() < -0.6


def test_a_pooled_baseline_is_learned_and_matched_by_name():
    x = rng.rayleigh(size=(6, 3, 2, 1001)) * np.array([1, 10, 100])[:, None, None]
    x[0, 1] = np.nan
    trials = labelled(x)
    step = se.BaselineDB(mode="pooled").fit(trials[:4])
    level = np.nanmean(x[:4, ..., :300], axis=(0, 3))
    assert_allclose(step.baseline_, level)
    assert_allclose(
        step.transform(trials[:, ::-1]), 10 * np.log10(x / level[..., None]), atol=1e-12
    )
    with pytest.raises(ValueError, match=r"lacks the channels \['c'\]"):
        step.transform(trials[:, :2])
    with pytest.raises(ValueError, match="stack_subjects"):
        step.fit(se.stack_subjects({"A": trials, "B": trials}))


@given(st.floats(-8, 8), st.floats(-100, 100), st.sampled_from(["trial", "mean-log", "pooled"]))
def test_gain_changes_nothing(exponent, offset, mode):
    x = np.random.default_rng(0).rayleigh(size=(2, 2, 1001)).astype("f4")
    decibels, scores = se.BaselineDB(mode=mode, **TIMING), se.BaselineZScore(**TIMING)
    gain = 10**exponent
    assert_allclose(decibels.fit_transform(gain * x), decibels.fit_transform(x), atol=1e-4)
    assert_allclose(scores.fit_transform(gain * (x + offset)), scores.fit_transform(x), atol=2e-4)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 1e-5, 123.456])
@pytest.mark.parametrize("mode", ["trial", "mean-log", "pooled", "z"])
def test_a_flat_channel_gives_zero_and_one_warning(mode, offset, dtype, batched):
    x = rng.normal(size=(5, 3, 1001)).astype(dtype)
    x[:, 1], x[2, 2] = offset, np.nan
    last = (
        [se.BaselineZScore()]
        if mode == "z"
        else [se.MorletAmplitude([9, 50]), se.BaselineDB(mode=mode)]
    )
    chain = make_pipeline(se.NotchFilter(50), *last)
    with pytest.warns(UserWarning, match=r": b\.$") as caught:
        result = (se.Batched(chain, batch_size=2) if batched else chain).fit_transform(labelled(x))
    assert len(caught) == 1
    assert (result[:, 1] == 0).all()
    assert result[2, 2].isnull().all()
    assert np.isfinite(result[[0, 1, 3, 4]]).all()


def test_a_flat_electrode_of_a_stack_is_named_with_its_subject():
    x = rng.normal(size=(2, 3, 1001))
    both = se.stack_subjects({"A": labelled(x), "B": labelled(x * [[1], [1], [0]])})
    with pytest.warns(UserWarning, match=": c of B"):
        se.BaselineZScore().fit_transform(both)


def test_voltages_are_refused_as_amplitudes():
    with pytest.raises(ValueError, match="MorletAmplitude before"):
        se.BaselineDB(**TIMING).fit_transform(rng.normal(size=(2, 1001)))


@pytest.mark.parametrize(
    ("interval", "problem"),
    [
        ((-0.6, 0), "outside"),
        ((0, 0.501), "outside"),
        ((-500, -200), "outside"),
        ((0.7, None), "outside"),
        ((0.2, 0.1), "reversed"),
        ((0.1002, 0.1008), "no sample"),
        ((np.nan, 0), "must be"),
        ((0, 0.1, 0.2), "must be"),
    ],
)
@pytest.mark.parametrize("step", [se.BaselineDB, se.BaselineZScore, se.Crop, se.WindowAverage])
def test_a_bad_interval_shows_the_epoch(step, interval, problem):
    with pytest.raises(ValueError, match=f"{problem}.*-0.5 to 0.5 s"):
        step(interval, **TIMING).fit(np.ones((2, 1001)))


def test_the_default_baseline_fits_an_epoch_that_starts_within_a_sample_of_it():
    trials = se.as_trials(rng.rayleigh(size=(2, 1, 700)), sfreq=610.35, tmin=-305 / 610.35)
    chain = make_pipeline(se.BaselineDB(), se.WindowAverage())
    assert chain.fit_transform(trials).shape == (2, 1, 9)


def test_the_default_windows_are_the_thesis_nine():
    x = rng.normal(size=(2, 3, 1001))
    means = se.WindowAverage().fit_transform(labelled(x))
    expected = [x[..., 501 + 50 * i : 601 + 50 * i].mean(axis=-1) for i in range(9)]
    assert_allclose(means, np.stack(expected, axis=-1), atol=1e-12)
    assert_allclose(means.window, 0.0505 + 0.05 * np.arange(9))


@given(st.integers(1, 60), st.integers(1, 20), st.floats(100, 3000))
def test_sliding_windows_equal_a_rolling_mean(width, step, sfreq):
    x = np.random.default_rng(width).normal(size=(2, 200))
    ours = se.WindowAverage(width=width / sfreq, step=step / sfreq, sfreq=sfreq, tmin=-0.3)
    expected = pd.DataFrame(x.T).rolling(width).mean()[width - 1 :: step].T
    assert_allclose(ours.fit_transform(x), expected, atol=1e-12)


@pytest.mark.parametrize("bad", [{"width": 100}, {"step": 0.1}, {"windows": [(0, 1)], "width": 1}])
def test_bad_sliding_windows_are_refused(bad):
    with pytest.raises(ValueError, match="width"):
        se.WindowAverage(**bad, **TIMING).fit(np.ones((2, 1001)))


def test_crop_includes_both_ends_and_copies():
    trials = labelled(rng.normal(size=(2, 3, 1001)))
    cropped = se.Crop((0.001, 0.3)).fit_transform(trials)
    assert_array_equal(cropped, trials[..., 501:801])
    assert_array_equal(cropped.time, trials.time[501:801])
    assert not np.shares_memory(cropped.values, trials.values)


def test_parameters_may_not_contradict_labels_nor_times_change_after_fit():
    trials = labelled(rng.normal(size=(2, 3, 1001)))
    with pytest.raises(ValueError, match="tmin=0 contradicts"):
        se.Crop((0, 0.1), tmin=0).fit(trials)
    crop = se.Crop((0, 0.1)).fit(trials)
    with pytest.raises(ValueError, match="was fitted on"):
        crop.transform(trials.assign_coords(time=trials.time + 0.1))
    with pytest.raises(ValueError, match="works along time"):
        crop.fit(se.WindowAverage().fit_transform(trials))


def test_flatten_names_its_columns_and_matches_channels():
    trials = labelled(rng.normal(size=(4, 3, 1001)), stimulus=[1, 2, 1, 2])
    steps = se.MorletAmplitude([10, 45.1]), se.WindowAverage([(0, 0.1)]), se.Flatten()
    chain = se.Batched(make_pipeline(*steps))
    rows = chain.fit_transform(trials)
    assert rows.stimulus.values.tolist() == [1, 2, 1, 2]
    assert_allclose(chain.transform(trials[:, ::-1]), rows)
    table = make_pipeline(*steps).set_output(transform="pandas").fit_transform(trials)
    assert_allclose(table, rows)
    assert list(table) == list(chain.get_feature_names_out())
    assert list(table)[:3] == ["a|10Hz|0.05s", "a|45.1Hz|0.05s", "b|10Hz|0.05s"]


def response_read(baseline, freqs):
    """The decibels read of a tenfold rise in power at the onset, which is 5 dB of amplitude."""
    times = np.arange(-600, 600) / 200
    x = np.random.default_rng(0).normal(size=(1500, 1, 1200)) * np.where(times < 0, 1, 10**0.5)
    steps = se.MorletAmplitude(freqs), se.BaselineDB(baseline), se.WindowAverage([(1, 2)])
    trials = se.as_trials(x.astype("f4"), sfreq=200, tmin=-3)
    return se.Batched(make_pipeline(*steps)).fit_transform(trials).mean(("trial", "channel"))


def test_a_response_that_leaks_into_the_baseline_is_marked_with_the_safe_end():
    with pytest.warns(UserWarning, match=r"4 to 10 Hz.*ends by -0\.281 s"):
        read = response_read((-0.4, 0), [4, 10, 70])
    assert_array_equal(read.baseline_leak, [True, True, False])
    assert_array_equal(read.edge[:, 0], read.baseline_leak)
    assert_array_equal(read[:, 0] < 4.7, read.baseline_leak)
    with warnings.catch_warnings(action="error"):
        read = response_read((-0.7, -0.281), [4, 10, 70])
    assert not read.edge.any()
    assert_allclose(read, 5, atol=0.25)


def test_the_default_chain_marks_only_its_slowest_wavelets_and_says_what_it_did():
    trials = labelled(rng.normal(size=(4, 3, 1001)), stimulus=[1, 2, 1, 2])
    steps = se.NotchFilter(50), se.MorletAmplitude(), se.BaselineDB(), se.WindowAverage()
    with warnings.catch_warnings(action="error"):
        responses = se.average_repeats(se.Batched(make_pipeline(*steps)).fit_transform(trials))
    assert 2 < responses.freq[responses.baseline_leak].max() < 4
    assert_allclose(responses.wavelet_sd, np.geomspace(3, 14, 30) / (2 * np.pi * responses.freq))
    assert responses.attrs == make_pipeline(*steps).fit_transform(trials).attrs
    assert responses.units == "dB of amplitude"
    lines = responses.preprocessing.splitlines()
    assert [line.split()[0] for line in lines] == ["Notch", "Amplitudes", "Decibels,", "Averaged"]
    assert "preprocessing" not in trials.attrs
    bands = se.BandAverage({"slow": (1, 10), "fast": (20, 90)}).fit_transform(responses)
    assert_array_equal(bands.baseline_leak, [True, False])
    assert bands.wavelet_sd[0] == responses.wavelet_sd[0]


@pytest.mark.parametrize(("gain", "n"), [(2, 20), (0.5, 20), (1e-6, 1)])
def test_a_pooled_baseline_refuses_another_gain(gain, n):
    trials = labelled(rng.normal(size=(20, 3, 1001)))
    steps = se.MorletAmplitude([20, 80]), se.BaselineDB(mode="pooled"), se.WindowAverage()
    chain = se.Batched(make_pipeline(*steps)).fit(trials)
    shift = chain.transform(1.1 * trials) - chain.transform(trials)
    assert_allclose(shift, 10 * np.log10(1.1))
    with pytest.raises(ValueError, match="same unit and at the same gain"):
        chain.transform(gain * trials[:n])


def test_a_doubled_gain_is_refused_however_noisy_single_baselines_are():
    for seed in range(10):
        levels = np.random.default_rng(seed).lognormal(0, 0.4, (20, 32, 1))
        trials = se.as_trials(levels.repeat(1001, axis=2), **TIMING)
        step = se.BaselineDB(mode="pooled").fit(trials)
        step.transform(1.2 * trials)
        with pytest.raises(ValueError, match="same unit and at the same gain"):
            step.transform(2 * trials)
