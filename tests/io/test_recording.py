import shutil
import subprocess
import sys
import tracemalloc
import warnings

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.io import _signal, read_recording

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EVENTS = pd.DataFrame({"onset": [9.0, 2.0, 5.5], "image": ["007", "010", "007"], "rt": [1, 2, 3]})


def make_raw(seconds=12, sfreq=200.0, seed=0, first_samp=0):
    info = mne.create_info(["A1", "A2", "A3", "ECG", "STI"], sfreq, ["seeg"] * 3 + ["ecg", "stim"])
    info["bads"], info["line_freq"] = ["A3"], 50
    values = np.random.default_rng(seed).normal(size=(5, int(seconds * sfreq))) * 1e-5
    return mne.io.RawArray(values, info, first_samp)


def by_mne(raw, onsets, tmin=-0.5, tmax=1.0):
    """One by one, since MNE wants events distinct and in order."""
    samples = raw.time_as_index(onsets, use_rounding=True) + raw.first_samp
    options = {"baseline": None, "preload": True, "reject_by_annotation": False, "picks": "all"}
    epochs = (mne.Epochs(raw, [[s, 0, 1]], None, tmin, tmax, **options) for s in samples)
    return se.as_trials(list(epochs))


def test_trials_and_labels():
    raw = make_raw(first_samp=321)
    trials = read_recording(raw, EVENTS, stimulus="Image", subject="p1", dtype="float64")
    expected = by_mne(raw, EVENTS["onset"])[:, :4]
    assert_array_equal(trials, expected)
    assert_allclose(trials.time, expected.time)
    assert trials.line_freq == 50
    assert {name: trials[name].values.tolist() for name in trials.coords if name != "time"} == {
        **EVENTS.to_dict("list"),
        "stimulus": ["007", "010", "007"],
        "subject": ["p1"] * 3,
        "run": [1] * 3,
        "channel": ["A1", "A2", "A3", "ECG"],
        "channel_type": ["seeg", "seeg", "seeg", "ecg"],
        "bad": [False, False, True, False],
    }
    assert "stimulus" not in read_recording(raw, EVENTS).coords


@given(st.lists(st.floats(0.3, 11), min_size=1, max_size=8), st.integers(20, 4000))
def test_any_onsets_in_reads_of_any_size(onsets, size):
    raw = make_raw(sfreq=199.412)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(_signal, "_READ_VALUES", size)
        trials = read_recording(raw, onsets, tmin=-0.2, tmax=0.4, picks="all")
    assert_array_equal(trials, by_mne(raw, onsets, -0.2, 0.4).astype(np.float32))


def test_every_kind_of_events_gives_the_same_trials(tmp_path):
    raw, onsets = make_raw(first_samp=400), np.array([2.0, 5.5])
    expected = read_recording(raw, onsets)
    (tmp_path / "events.csv").write_text("\ufeffRun 1\r\nStart ;x\r\n2000,0;1\r\n\r\n5500;2\r\n")
    table = read_recording(raw, tmp_path / "events.csv", onset="start", onset_unit="ms")
    assert_array_equal(table.trial_x, [1, 2])
    for trials in [
        table,
        read_recording(raw, onsets * 200, onset_unit="samples"),
        read_recording(raw, np.array([[800, 0, 1], [1500, 0, 2]])),
        read_recording(raw.copy().set_annotations(mne.Annotations(onsets, 0.1, ["a", "b"]))),
    ]:
        assert_array_equal(trials, expected)
        assert_allclose(trials.onset, onsets)


@pytest.mark.parametrize("select", [{"Image": "007"}, {"rt": [1, 3]}, "image != '010'"])
def test_select(select):
    assert_array_equal(read_recording(make_raw(), EVENTS, select=select).onset, [9, 5.5])


def test_lost_events_are_reported_once_and_labels_stay_aligned():
    raw = make_raw(20).set_annotations(mne.Annotations([8.2, 13.5], [0.1, 0], ["BAD_x", "EDGE"]))
    onsets = [0.495, 2, 4, np.nan, 8, 13, 16, 19.0]
    events = pd.DataFrame({"onset": onsets, "stimulus": [0, 1, None, 3, 4, 5, 6, 7]})
    with pytest.warns(UserWarning, match="no trial") as caught:
        trials = read_recording(raw, events)
    (message,) = (str(warning.message) for warning in caught)
    for part in ["in 'stimulus' (at 4 s)", "without an onset", "(at 0.495, 13, 19 s)", "(at 8 s)"]:
        assert part in message
    assert_array_equal(trials.stimulus, [1, 6])
    assert_allclose(trials, by_mne(raw, [2, 16])[:, :4], rtol=1e-6)
    assert len(read_recording(raw, [0.5, 8, 18.995], keep_bad=True)) == 3


def test_overlapping_baselines_are_named_once():
    events = pd.DataFrame({"onset": [2, 2.9, 3.8], "duration": 0.3, "stimulus": [1, 2, 3]})
    read_recording(make_raw(), events, tmin=-0.6)
    with pytest.warns(UserWarning, match="In 2 of 2 trials.*previous stimulus.*0.6 s") as caught:
        read_recording([make_raw()] * 2, [events] * 2, tmin=-0.7, select={"stimulus": 2})
    assert len(caught) == 1


def test_runs_are_matched_by_channel_name(tmp_path):
    first, second = make_raw(), make_raw(seed=1)
    second.info["bads"] = ["A1"]
    for name, image in [("1.tsv", "007"), ("2.tsv", "100")]:
        (tmp_path / name).write_text(f"onset\timage\n2\t{image}\n")
    raws = [first, second.copy().reorder_channels(second.ch_names[::-1])]
    trials = read_recording(raws, sorted(tmp_path.iterdir()), stimulus="image")
    assert_array_equal(trials[1], read_recording(second, [2])[0])
    assert_array_equal(trials.bad, [True, False, True, False])
    assert (trials.run.values.tolist(), trials.stimulus.values.tolist()) == ([1, 2], ["007", "100"])
    with pytest.raises(ValueError, match=r"\['A2'\].*picks="):
        read_recording([second.copy().drop_channels("A2"), first], [[2], [2]])
    with pytest.raises(ValueError, match="Resample"):
        read_recording([first, make_raw(sfreq=250)], [[2], [2]])


@pytest.mark.parametrize("mapped", [False, True])
def test_steps_see_the_continuous_signal(mapped, tmp_path, monkeypatch):
    monkeypatch.setattr(_signal, "_FILTER_VALUES", 1)
    raw = make_raw(sfreq=610.35)
    raw.info["bads"] = []
    before = raw.get_data()
    steps = [se.NotchFilter(), se.BipolarReref(), se.BandpassFilter(0.5, 80), se.Resample(200)]
    memmap = tmp_path / "trials.npy" if mapped else None
    trials = read_recording(
        raw, EVENTS, steps=se.Batched(make_pipeline(*steps)), dtype="float64", memmap=memmap
    )
    assert not hasattr(steps[0], "freq_")
    assert_array_equal(raw.get_data(), before)
    whole = make_pipeline(*steps).fit_transform(by_mne(raw, [0], 0, raw.times[-1]))[0]
    assert trials.channel.values.tolist() == ["A1-A2", "A2-A3"]
    for trial in trials:
        expected = whole.sel(time=trial.time + trial.onset, method="nearest", tolerance=1e-9)
        assert_allclose(trial, expected, atol=1e-15)
    assert list(tmp_path.iterdir()) == [memmap] * mapped


def test_filters_stop_at_joins():
    loud = make_raw(seed=1).apply_function(lambda x: x + 1, picks="all")
    steps = [se.BandpassFilter(0.5, None), se.Resample(100)]
    alone = read_recording([make_raw(), loud], [[10.9], [0.6]], steps=steps, dtype=float)
    joined = mne.concatenate_raws([make_raw(), loud])
    assert_allclose(read_recording(joined, [12.6, 10.9], steps=steps, dtype=float)[::-1], alone)


def test_memory_map_holds_the_trials_in_place_of_memory(tmp_path):
    raw, onsets = make_raw(sfreq=2000), np.linspace(1, 10, 500)
    tracemalloc.start()
    trials = read_recording(raw, onsets, tmin=0, tmax=1.5, memmap=tmp_path / "trials.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < trials.nbytes / 5
    xr.testing.assert_identical(trials, read_recording(raw, onsets, tmin=0, tmax=1.5))


def test_trials_that_cannot_fit_are_refused(tmp_path):
    raw = mne.io.RawArray(np.broadcast_to(0.0, (1000, 10**6)), mne.create_info(1000, 1e3, "ecog"))
    onsets = np.linspace(1, 2, 10**5)
    with pytest.raises(MemoryError, match=r"360000\.\d GB.*memmap="):
        read_recording(raw, onsets, tmin=0, tmax=900)
    with pytest.raises(OSError, match="disk"):
        read_recording(raw, onsets, tmin=0, tmax=900, memmap=tmp_path / "trials.npy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": [2000, 9000]}, "last.* 12 s.*pass onset_unit='ms'\\."),
        ({"events": [400, 1800]}, "onset_unit='ms' or onset_unit='samples'"),
        ({"events": [2, 1e6]}, "1 of 2 onsets.*truncated"),
        ({"events": [2.5], "onset_unit": "samples"}, "whole sample"),
        ({"events": [11.9]}, "No event gives a trial.*too near an end"),
        ({"events": []}, "No event gives a trial"),
        ({"events": None}, "no annotations"),
        ({"onset_unit": "min"}, "onset_unit='min'"),
        ({"tmin": -500, "tmax": 1000}, "tmin=-500.*seconds"),
        ({"tmin": 2}, "must rise"),
        ({"stimulus": "stim_file"}, r"'stim_file'.*\['onset', 'image', 'rt'\]"),
        ({"select": {"image": 7}}, "keeps no event.*'007'"),
        ({"select": "kind == 1"}, "select=.*'image'"),
        ({"picks": ["ecog"]}, "picks has 'ecog'.*'seeg'"),
        ({"bads": ["A9"]}, "bads has"),
        ({"steps": se.BaselineZScore()}, "Apply it to the trials"),
        ({"steps": se.BandpassFilter(1, 150)}, "Nyquist"),
        ({"dtype": "int16"}, "dtype='int16'"),
        ({"memmap": "recording.edf"}, r"\.npy"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        read_recording(make_raw(), **{"events": EVENTS} | options)


@pytest.mark.parametrize("name", ["a.edf", "a.vhdr", "a_raw.fif", "a.set"])
@pytest.mark.parametrize("share", [0.05, 0.87])
def test_a_truncated_file_is_refused(tmp_path, name, share):
    raw, path = make_raw().pick("seeg").set_annotations(mne.Annotations(2, 0, "a")), tmp_path / name
    with warnings.catch_warnings(action="ignore"):
        raw.save(path) if name.endswith("fif") else raw.export(path)
        expected = by_mne(mne.io.read_raw(path), [2])
        assert_array_equal(read_recording(path, dtype=float), expected)
    data = path.with_suffix(".eeg") if name.endswith("vhdr") else path
    data.write_bytes(data.read_bytes()[: int(share * data.stat().st_size) | 1])
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        read_recording(path, [0.5], tmin=0, tmax=0.01)


@pytest.mark.parametrize("part", [".eeg", ".vmrk"])
def test_a_missing_part_is_named(data_dir, tmp_path, part):
    for path in data_dir.glob("other_formats/test_NO.*"):
        if path.suffix != part:
            shutil.copy(path, tmp_path)
    with pytest.raises(FileNotFoundError, match=f"test_NO{part}"):
        read_recording(tmp_path / "test_NO.vhdr", [0.1], tmin=0, tmax=0.1)


def test_saved_epochs_keep_their_cut_and_metadata(tmp_path):
    epochs = se.io.to_epochs(read_recording(make_raw(), EVENTS, tmin=0.1, tmax=0.3))
    epochs.save(tmp_path / "a-epo.fif")
    trials = read_recording(tmp_path / "a-epo.fif", stimulus="image")
    assert_array_equal(trials, epochs.get_data())
    assert_allclose(trials.time, epochs.times)
    assert trials.stimulus.values.tolist() == EVENTS["image"].tolist()
    assert_array_equal(trials.onset, EVENTS["onset"])


def test_clinical_ecog_from_its_files_to_pairs(data_dir):
    folder = data_dir / "clinical_ecog"
    with pytest.warns(UserWarning, match=r"without a row: \['BTM1'.*'BTP6'\]"):
        trials = read_recording(
            folder / "sample_ecog.edf",
            [5, 10],
            electrodes=folder / "sample_ecog_electrodes.tsv",
            steps=[se.NotchFilter(), se.BipolarReref()],
        )
    assert trials.shape == (2, 56 + 10, 1500)


def test_edf_names_mark_triggers_and_find_bad_contacts():
    info = mne.create_info(["EEG G1-Ref", "EEG G2-Ref", "POL DC01"], 100.0, "eeg")
    trials = read_recording(mne.io.RawArray(np.zeros((3, 500)), info), [2.0], bads=["G2"])
    assert trials.bad.to_series().to_dict() == {"EEG G1-Ref": False, "EEG G2-Ref": True}


def test_a_workbook_and_a_part_of_a_recording_are_named(tmp_path):
    for name in ("a.eeg", "a.vhdr", "events.xlsx"):
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"Pass .*a\.vhdr"):
        read_recording(tmp_path / "a.eeg")
    with pytest.raises(ValueError, match="workbook"):
        read_recording(make_raw(), tmp_path / "events.xlsx")


def test_a_subclass_is_a_step():
    class Highpass(se.BandpassFilter):
        pass

    ours, theirs = (
        read_recording(make_raw(), [5], steps=kind(1, None))
        for kind in (Highpass, se.BandpassFilter)
    )
    assert_array_equal(ours, theirs)


def test_a_memory_map_replaces_no_file_unasked(tmp_path):
    path = tmp_path / "trials.npy"
    first = np.array(read_recording(make_raw(), [5], memmap=path))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        read_recording(make_raw(seed=1), [5], memmap=path)
    assert_array_equal(np.load(path), first)
    second = read_recording(make_raw(seed=1), [5], memmap=path, overwrite=True)
    assert_array_equal(second, read_recording(make_raw(seed=1), [5]))


def test_a_killed_read_leaves_nothing_for_good(tmp_path):
    path = tmp_path / "trials.npy"
    script = f"""
import os, mne, numpy as np, skecog as se
raw = mne.io.RawArray(np.zeros((2, 1000)), mne.create_info(2, 100.0, "seeg"))
read = raw.get_data
raw.get_data = lambda *span: os._exit(9) if os.listdir({str(tmp_path)!r}) else read(*span)
se.io.read_recording(raw, [5], memmap={str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    read_recording(make_raw(), [5], memmap=path)
    assert list(tmp_path.iterdir()) == [path]


def test_memory_is_linear_in_trials_and_annotations():
    raw, onsets = make_raw(seconds=600, sfreq=100.0), 0.1 * np.arange(1, 5000)
    raw.set_annotations(mne.Annotations(onsets + 0.05, 0.01, "BAD_spike"))
    tracemalloc.start()
    trials = read_recording(raw, onsets, tmin=0, tmax=0.02)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(trials) == len(onsets)
    assert peak < len(onsets) ** 2 / 4


@pytest.mark.parametrize("bads", [[], ["Oz"]])
def test_a_pending_projector_gives_what_mne_gives(bads):
    values = np.random.default_rng(0).normal(5, 1, (4, 1000))
    raw = mne.io.RawArray(values, mne.create_info(["Fz", "Cz", "Pz", "Oz"], 100.0, "eeg"))
    raw.set_eeg_reference(projection=True)
    trials = read_recording(raw, [5], picks=["Pz", "Fz"], bads=bads, dtype=float)
    assert not raw.proj
    raw.info["bads"] = bads
    assert_allclose(trials, by_mne(raw, [5]).sel(channel=["Pz", "Fz"]), atol=1e-12)


def test_epochs_that_start_between_samples():
    events = np.array([[600, 0, 1], [1400, 0, 2]])
    epochs = mne.Epochs(make_raw(), events, None, -0.25, 1, None, preload=True).resample(50)
    trials = read_recording(epochs, picks="all", dtype=float)
    assert_array_equal(trials, epochs.get_data())
    assert_allclose(trials.time, epochs.times)
    part = read_recording(epochs, picks="all", tmin=0.01, tmax=0.31, dtype=float)
    xr.testing.assert_allclose(part, trials.sel(time=slice(0, 0.32)))
