import dask.array as da
import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import skecog as se
from skecog.trials import TimeAxis, read_trials, unwrap

rng = np.random.default_rng(0)


@pytest.fixture
def epochs():
    info = mne.create_info(["A1", "A2", "ECG"], 200.0, ["ecog", "ecog", "ecg"])
    info["bads"], info["line_freq"] = ["A2"], 60
    info["chs"][0]["loc"][:3] = [0.01, 0.02, 0.03]
    metadata = pd.DataFrame({"stimulus": list("abab"), "run": [1, 1, 2, 2], "time": range(4)})
    return mne.EpochsArray(rng.normal(size=(4, 3, 50)), info, tmin=-0.1, metadata=metadata)


def test_loaded_epochs_are_not_copied():
    epochs = mne.EpochsArray(np.ones((2, 3, 5)), mne.create_info(3, 100.0, "ecog"))
    assert np.shares_memory(se.as_trials(epochs).values, epochs.get_data(copy=False))


def test_an_array_is_labelled_and_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", rng.normal(size=(4, 2, 10)))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    trials = se.as_trials(
        x, sfreq=10, tmin=-0.5, channels=["a", "b"], bad=["b"], subject="S", label=[0, 1, 0, 1]
    )
    assert np.shares_memory(trials.values, x)
    assert_allclose(trials.time, np.arange(-5, 5) / 10, atol=1e-12)
    assert trials.bad.values.tolist() == [False, True]
    assert trials.subject.values.tolist() == ["S"] * 4
    assert trials.label.dims == ("trial",)


def test_a_dask_array_stays_lazy():
    assert se.as_trials(da.ones((4, 2, 10)), sfreq=10, tmin=0).chunks is not None


def test_two_axes_are_time_with_a_rate_and_channels_without():
    assert se.as_trials(np.ones((3, 5))).dims == ("trial", "channel")
    assert se.as_trials(np.ones((3, 5)), sfreq=5, tmin=0).dims == ("trial", "time")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sfreq": None, "tmin": None}, "sfreq and tmin"),
        ({"tmin": None}, "tmin"),
        ({"sfreq": -1}, "sfreq=-1"),
        ({"stimulus": [1, 2]}, r"stimulus has the shape \(2,\)"),
        ({"channels": ["a", "a"]}, "repeats the names"),
        ({"channels": ["a", "b"], "bad": ["c"]}, "not channels"),
        ({"freqs": [1, 2]}, "freq axis"),
        ({"region": ["V1", "V2"]}, r'assign_coords\(region=\("channel", values\)\)'),
        ({"tfr_units": "power"}, "is for MNE's EpochsTFR"),
    ],
)
def test_bad_labels_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        se.as_trials(np.ones((3, 2, 5)), **{"sfreq": 10, "tmin": 0} | arguments)


def test_epochs_bring_their_labels(epochs):
    trials = se.as_trials(epochs)
    assert_array_equal(trials, epochs.get_data())
    assert_array_equal(trials.time, epochs.times)
    assert trials.channel_type.values.tolist() == ["ecog", "ecog", "ecg"]
    assert trials.bad.values.tolist() == [False, True, False]
    assert_array_equal(trials.y, [0.02, np.nan, np.nan])
    assert trials.stimulus.values.tolist() == list("abab")
    assert trials.trial_time.values.tolist() == [0, 1, 2, 3]
    assert trials.attrs["line_freq"] == 60
    with pytest.raises(ValueError, match="sfreq=100 contradicts"):
        se.as_trials(epochs, sfreq=100)


def test_a_list_of_single_epochs_equals_the_selection(epochs):
    xr.testing.assert_identical(unwrap([epochs[3], epochs[0]]), unwrap(epochs[[3, 0]]))


def test_a_channel_that_is_bad_in_any_of_a_list_of_epochs_is_bad(epochs):
    later = epochs.copy()
    later.info["bads"] = ["A1"]
    assert se.as_trials([epochs, later]).bad.values.tolist() == [True, True, False]


def test_a_trigger_in_any_of_a_list_of_epochs_is_one_in_all(epochs):
    later = epochs.copy().set_channel_types({"A2": "stim"}, on_unit_change="ignore")
    assert se.as_trials([epochs, later]).channel_type.values.tolist() == ["ecog", "stim", "ecg"]


def test_masked_values_are_absent():
    counts = np.ma.masked_greater([[1, 2], [99, 4]], 50)
    assert se.average_repeats(counts, [0, 0]).tolist() == [[1, 3]]
    assert_array_equal(se.as_trials(counts), [[1, 2], [np.nan, 4]])


def test_epochs_without_metadata_do_not_take_the_labels_of_the_others(epochs):
    later = epochs.copy()
    later.metadata = None
    trials = se.as_trials([epochs, later])
    assert trials.stimulus.values[:4].tolist() == list("abab")
    with pytest.raises(ValueError, match="stimulus is missing in trial 4"):
        se.average_repeats(trials)


def test_a_missing_id_in_a_list_of_names_stays_missing():
    trials = se.as_trials(np.ones((3, 2)), stimulus=["cat", np.nan, np.nan])
    with pytest.raises(ValueError, match="stimulus is missing in trial 1"):
        se.average_repeats(trials)


def test_axes_are_read_by_name():
    trials = se.as_trials(rng.normal(size=(4, 2, 10)), sfreq=10, tmin=0)
    crop = se.Crop((0.2, 0.5))
    assert_array_equal(crop.fit_transform(trials.T), crop.fit_transform(trials))
    with pytest.raises(ValueError, match="none named 'trial'"):
        crop.transform(trials[0])
    with pytest.raises(ValueError, match="even steps"):
        crop.fit(trials.isel(time=[0, 1, 2, 5, 6, 7]))


@given(st.floats(50, 5000), st.integers(-500, 0), st.integers(0, 99), st.integers(0, 99))
def test_an_interval_holds_the_samples_at_its_ends(sfreq, first, a, b):
    axis = TimeAxis.from_times((first + np.arange(100)) / sfreq)
    a, b = sorted((a, b))
    assert axis.samples(((first + a) / sfreq, (first + b) / sfreq), "w") == slice(a, b + 1)


def test_stacking_pads_by_position_and_keeps_names():
    a = se.as_trials(np.ones((2, 3, 4), "f4"), sfreq=4, tmin=0, channels=list("xyz"), run=[7, 8])
    b = se.as_trials(2 * np.ones((1, 2, 4), "i2"), sfreq=4, tmin=0, channels=list("yq"), x=[1, 2])
    both = se.stack_subjects({"B": b, "A": a})
    assert both.dtype == np.float32
    assert both.subject.values.tolist() == ["B", "A", "A"]
    assert both.electrode.values.tolist() == [["y", "q", ""], list("xyz"), list("xyz")]
    assert_array_equal(both[:, :, 0], [[2, 2, np.nan], [1, 1, 1], [1, 1, 1]])
    assert_array_equal(both.x[0], [1, 2, np.nan])
    assert both.run.values.tolist() == [7, 7, 8]
    assert "channel" not in both.coords


def test_stacking_refuses_other_times_and_unlike_ids():
    a = se.as_trials(np.ones((2, 3, 4)), sfreq=4, tmin=0, stimulus=[1, 2])
    with pytest.raises(ValueError, match="Resample and Crop"):
        se.stack_subjects({"A": a, "B": a.assign_coords(time=a.time + 0.1)})
    for other in (a.drop_vars("stimulus"), se.as_trials(a, stimulus=["1", "2"])):
        with pytest.raises(ValueError, match="stimulus ids of one kind"):
            se.stack_subjects({"A": a, "B": other})


def test_stacking_refuses_two_spellings_of_one_file():
    def stack(a, b):
        subjects = {"A": a, "B": b}
        return se.stack_subjects(
            {s: se.as_trials(np.ones((2, 1)), stimulus=ids) for s, ids in subjects.items()}
        )

    for spelling in ("stimuli\\face_1.png", "FACE_1.PNG", "face_1"):
        with pytest.raises(ValueError, match="one id"):
            stack(["face_1.png", "x"], [spelling, "y"])
    with pytest.raises(ValueError, match="one id"):
        stack(["007.png", "x"], ["7", "y"])
    assert len(stack(["cats/1.png", "1.5"], ["dogs/1.png", "1.25"])) == 4


def test_stacking_subjects_that_were_labelled_in_different_ways():
    plain = se.as_trials(np.ones((2, 3)))
    a = se.as_trials(plain, label=[1, 2]).assign_coords(bad=("channel", [0, 1, 0]))
    both = se.stack_subjects({"A": a, "B": se.as_trials(plain, label=["1", "rest"]), "C": plain})
    assert read_trials(both).neural_mask().sum(axis=1).tolist() == [2, 2, 3, 3, 3, 3]
    assert both.label.values[:4].tolist() == ["1", "2", "1", "rest"]
    assert both.label[4:].isnull().all()
    with pytest.warns(UserWarning, match="'B' has the units 'dB', but 'A' has 'amplitude'"):
        se.stack_subjects({"A": a.assign_attrs(units="amplitude"), "B": a.assign_attrs(units="dB")})


def test_a_trigger_that_an_edf_file_types_as_eeg_is_marked():
    info = mne.create_info(
        ["POL DC01", "EEG G1-Ref", "Photo", "DC1"], 100.0, ["eeg"] * 3 + ["seeg"]
    )
    trials = se.as_trials(mne.EpochsArray(np.zeros((1, 4, 5)), info))
    assert trials.channel_type.values.tolist() == ["stim", "eeg", "stim", "seeg"]


@given(st.integers(0, 2**16), st.integers(1, 40))
def test_averaging_equals_pandas_and_skips_absent_channels(seed, n):
    rng = np.random.default_rng(seed)
    x, ids = rng.normal(size=(n, 3, 2)), rng.integers(0, 6, n)
    x[rng.random((n, 3)) < 0.3] = np.nan
    before = x.copy()
    expected = pd.DataFrame(x.reshape(n, -1)).groupby(ids).mean()
    assert_allclose(se.average_repeats(x, ids).reshape(-1, 6), expected, atol=1e-12)
    assert_array_equal(x, before)


def test_averaging_is_per_subject_and_keeps_shared_labels():
    def subject(value, width):
        x = value + np.arange(3.0)[:, None] * np.ones(width)
        return se.as_trials(x, stimulus=[9, 2, 9], label=list("aba"), onset=[0, 1, 2])

    means = se.average_repeats(se.stack_subjects({"B": subject(0, 1), "A": subject(10, 2)}))
    assert_array_equal(means, [[1, np.nan], [1, np.nan], [11, 11], [11, 11]])
    assert means.subject.values.tolist() == list("BBAA")
    assert means.stimulus.values.tolist() == [2, 9, 2, 9]
    assert means.n_repeats.values.tolist() == [1, 2, 1, 2]
    assert means.label.values.tolist() == list("baba")
    assert "onset" not in means.coords
    assert "electrode" in means.coords


@pytest.mark.parametrize("ids", [None, [1, 2], [1, np.nan, 2]])
def test_averaging_needs_an_id_for_every_trial(ids):
    with pytest.raises(ValueError, match="stimulus"):
        se.average_repeats(np.ones((3, 2)), ids)


def test_nan_in_one_selected_channel_is_placed_by_its_frequency():
    values = np.ones((2, 3, 2, 9))
    values[1, 0, 1, 4] = np.nan
    trials = se.as_trials(values, sfreq=10, tmin=0, channels=["A", "B", "C"], freqs=[2, 4])
    with pytest.raises(ValueError, match="trial 1, freq 4"):
        se.Crop((0, 0.5)).fit(trials.sel(channel="A"))


def test_one_subject_of_a_stack_keeps_its_labels():
    trials = se.as_trials(np.ones((2, 3, 4)), sfreq=1, tmin=0, channels=list("abc"), bad=["b"])
    stack = se.stack_subjects({"A": trials[:, :2], "B": trials})
    stack = stack.assign_coords(pupil=(("trial", "time"), np.ones((4, 4))))
    own = read_trials(stack[:2]).unstacked()
    assert own.layout.channels.tolist() == ["a", "b"]
    assert own.get("bad").tolist() == [False, True]
    assert own.get("pupil").shape == (2, 4)
    assert read_trials(stack[:2].isel(channel=0)).unstacked().values.shape == (2, 4)
    with pytest.raises(ValueError, match="stacks subjects"):
        read_trials(stack.isel(channel=0)).unstacked()
