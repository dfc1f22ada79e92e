"""Each format: its values in any window, its units, and its pauses."""

import re
import shutil
import tracemalloc
import warnings
from datetime import UTC, datetime

import edfio
import mne
import numpy as np
import pynwb
import pytest
import scipy.io
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import skecog as se
from skecog.io import _edf, _signal, read_recording

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES, SFREQ, N = ["A1", "A2", "A3", "A4"], 100, 3000
COUNTS = np.random.default_rng(0).integers(-3000, 3000, (4, N)).astype(np.int16)
EXACT = {"physical_range": (-32768, 32767), "digital_range": (-32768, 32767)}


def write_edf(path, rates=(SFREQ,) * 4, unit="uV", values=COUNTS, names=NAMES, notes=None):
    signal, file = (
        (edfio.EdfSignal, edfio.Edf) if path.suffix == ".edf" else (edfio.BdfSignal, edfio.Bdf)
    )
    seconds = len(values[0]) // max(rates)
    signals = [
        signal(row[: seconds * rate] * 1.0, rate, label=name, physical_dimension=unit, **EXACT)
        for row, rate, name in zip(values, rates, names, strict=True)
    ]
    file(signals, annotations=notes and [edfio.EdfAnnotation(t, None, s) for t, s in notes]).write(
        path
    )
    return path


def write_with_mne(path, notes=None):
    raw = mne.io.RawArray(COUNTS * 1e-6, mne.create_info(NAMES, SFREQ, "eeg"))
    with warnings.catch_warnings(action="ignore"):
        raw.set_annotations(notes).save(path) if path.suffix == ".fif" else raw.set_annotations(
            notes
        ).export(path)
    return path


def write_nicolet(path):
    COUNTS.T.tofile(path)
    path.with_suffix(".head").write_text(
        f"elec_names=[{','.join(NAMES)}]\nsample_freq={SFREQ}\nnum_samples={N}\nnum_channels=4\n"
        "conversion_factor=1\nstart_ts=2020-01-01 10:00:00.000\n"
    )
    return path


def write_persyst(path, times="0=100\n"):
    COUNTS.T.tofile(path.with_suffix(".dat"))
    path.write_text(
        f"[FileInfo]\nFile={path.stem}.dat\nFileType=Interleaved\nSamplingRate={SFREQ}\n"
        "HeaderLength=0\nCalibration=1\nWaveformCount=4\nDataType=0\n[ChannelMap]\n"
        + "".join(f"{name}={n}\n" for n, name in enumerate(NAMES, 1))
        + "[Patient]\nFirst=a\nMiddle=b\nLast=c\nSex=f\nHand=r\nID=1\nBirthDate=01/01/90\n"
        f"TestDate=01/01/2020\nTestTime=10:00:00\n[SampleTimes]\n{times}"
    )
    return path


def write_fieldtrip(path, **fields):
    header = {"label": np.array(NAMES, object), "chanunit": np.array(["uV"] * 4, object)}
    data = {
        "label": header["label"],
        "fsample": SFREQ,
        "trial": COUNTS,
        "time": np.arange(N) / SFREQ,
    }
    scipy.io.savemat(path, {"cleaned": data | {"hdr": header} | fields})
    return path


def write_nwb(path, counts=COUNTS):
    nwb = pynwb.NWBFile("simulated", "1", datetime(2020, 1, 1, tzinfo=UTC))
    group = nwb.create_electrode_group("A", "lead", "V1", nwb.create_device("amplifier"))
    nwb.add_electrode_column("label", "name")
    for name in NAMES:
        nwb.add_electrode(group=group, location="V1", label=name)
    region = nwb.create_electrode_table_region([0, 1, 2, 3], "all")
    options = {"electrodes": region, "rate": float(SFREQ), "conversion": 1e-6}
    nwb.add_acquisition(pynwb.ecephys.ElectricalSeries(name="raw", data=counts.T, **options))
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(nwb)
    return path


def write_mixed(path, values=COUNTS):
    return write_edf(path, rates=(50, 100, 20, 50), values=values)


WRITERS = {
    "a.edf": write_edf,
    "a.bdf": write_edf,
    "mixed.edf": write_mixed,
    "mixed.bdf": write_mixed,
    "a.vhdr": write_with_mne,
    "a_raw.fif": write_with_mne,
    "a.set": write_with_mne,
    "a.data": write_nicolet,
    "a.lay": write_persyst,
    "a.mat": write_fieldtrip,
    "a.nwb": write_nwb,
}


@pytest.fixture(scope="module", params=WRITERS)
def written(request, tmp_path_factory):
    """A file, and its values when it is read whole."""
    path = WRITERS[request.param](tmp_path_factory.mktemp("format") / request.param)
    if "mixed" in path.name:
        return path, mne.io.read_raw(path, preload=True).get_data()
    return path, COUNTS * 1e-6


@settings(max_examples=6, phases=[Phase.generate])
@given(
    starts=st.lists(st.integers(0, N - 400), min_size=1, max_size=5),
    length=st.integers(1, 400),
    rows=st.lists(st.integers(0, 3), min_size=1, unique=True),
    size=st.integers(200, 4000),
)
@pytest.mark.parametrize("step", [None, se.BandpassFilter(1, 20)])
def test_any_window_is_that_part_of_the_whole_file(written, step, starts, length, rows, size):
    path, whole = written
    if step is not None:
        whole = se.as_trials(whole[None], sfreq=SFREQ, tmin=0)
        whole = step.fit_transform(whole).values[0]
    options = {"tmin": 0, "tmax": (length - 1) / SFREQ, "picks": np.take(NAMES, rows)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_signal, "_READ_VALUES", size)
        trials = read_recording(path, np.divide(starts, SFREQ), steps=step, dtype=float, **options)
    assert_allclose(trials, [whole[rows, start : start + length] for start in starts], atol=1e-9)


def test_mixed_rates_in_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(_edf, "_BLOCK_VALUES", 1)
    values = 1000 * np.sin(2 * np.pi * 7.3 * np.arange(80_000) / np.c_[[50, 100, 20, 50]])
    path = write_mixed(tmp_path / "a.edf", values)
    whole = read_recording(path, [10], tmin=0, tmax=780)[0]
    assert_allclose(
        whole, np.tile(1e-3 * np.sin(2 * np.pi * 7.3 * (whole.time + 10)), (4, 1)), atol=3e-6
    )
    assert_array_equal(read_recording(path, [245.5], tmin=0, tmax=1)[0], whole[:, 23550:23651])
    cropped = mne.io.read_raw(path).crop(100.3, 400.7)  # within data records
    assert_allclose(
        read_recording(cropped, [145.2], tmin=0, tmax=1)[0], whole[:, 23550:23651], atol=3e-6
    )


def test_a_faster_trigger_does_not_stretch_the_signal(tmp_path):
    path = write_edf(tmp_path / "a.edf", (50, 50, 50, 100), names=["A1", "A2", "A3", "Trigger"])
    trials = read_recording(path, [10], tmin=0, tmax=1)
    assert_allclose(trials[0, :, ::2], 1e-6 * COUNTS[:3, 500:551], atol=1e-9)
    slow = mne.io.read_raw(path, exclude=["Trigger"])
    assert_allclose(read_recording(slow, [10], tmin=0, tmax=1), trials[..., ::2], atol=1e-9)
    with pytest.raises(ValueError, match="different rates.*path"):
        read_recording(mne.io.read_raw(path), [10])


@pytest.mark.parametrize("write", [write_edf, write_mixed, write_nwb])
def test_memory_with_a_map_does_not_grow_with_length(tmp_path, monkeypatch, write):
    monkeypatch.setattr(_edf, "_BLOCK_VALUES", 2**16)
    monkeypatch.setattr(_signal, "_READ_VALUES", 2**16)
    peaks = []
    for repeats in (20, 200):
        path = tmp_path / f"{repeats}.{'nwb' if write is write_nwb else 'edf'}"
        write(path, **{"counts" if write is write_nwb else "values": np.tile(COUNTS, repeats)})
        tracemalloc.start()
        read_recording(
            path, 30 * np.arange(repeats), tmin=0, tmax=29, memmap=path.with_suffix(".npy")
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("unit", "volts"), [("uv", 1e-6), ("UV", 1e-6), ("nV", 1e-9), ("mv", 1e-3), ("V", 1)]
)
def test_edf_units(tmp_path, unit, volts):
    path = write_edf(tmp_path / "a.edf", unit=unit)
    converted = mne.io.read_raw(path, preload=True).apply_function(lambda x: x * volts)
    picked = mne.io.read_raw(path).pick(["A3", "A1"]).rename_channels({"A1": "B"})
    for source in (path, mne.io.read_raw(path, preload=True), converted):
        assert_allclose(
            read_recording(source, [5], tmin=0, tmax=0)[0, :, 0], volts * COUNTS[:, 500], 1e-6
        )
    assert_allclose(
        read_recording(picked, [5], tmin=0, tmax=0)[0, :, 0], volts * COUNTS[[2, 0], 500], 1e-6
    )


def test_an_unknown_unit_is_reported_and_can_be_given(tmp_path):
    path = write_edf(tmp_path / "a.edf", unit="")
    with pytest.warns(UserWarning, match=r"no unit of voltage for \['A1'.*unit='uV'"):
        stored = read_recording(path, [5])
    assert_allclose(read_recording(path, [5], unit="mV"), 1e-3 * stored, 1e-6)
    with pytest.raises(ValueError, match="unit of every channel is known"):
        read_recording(write_edf(tmp_path / "b.edf"), [5], unit="mV")


def test_a_brainvision_unit_in_lower_case(tmp_path):
    path = write_with_mne(tmp_path / "a.vhdr")
    expected = read_recording(path, [5])
    path.write_text(path.read_text("utf-8").replace("\u00b5V", "uv"), "utf-8")
    assert_allclose(read_recording(path, [5]), expected, 1e-6)


def write_paused(path, rates=(SFREQ,) * 4):
    """A minute passes after the tenth second, so 82 s is sample 2,200."""
    write_edf(path, rates, notes=[(5, "a"), (9.5, "spans"), (22, "b"), (28, "c")])
    data = path.read_bytes().replace(b"DF+C", b"DF+D")
    path.write_bytes(re.sub(rb"\+(\d\d)\x14", lambda m: b"+%d\x14" % (int(m[1]) + 60), data))
    return path


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
@pytest.mark.parametrize("rates", [(100, 100, 100, 100), (100, 50, 20, 100)])
def test_onsets_after_a_pause(tmp_path, name, rates):
    path = write_paused(tmp_path / name, rates)
    with pytest.warns(UserWarning, match=r"pause in it \(at 9.5 s\)"):
        trials = read_recording(path, dtype=float)
    assert trials.onset.values.tolist() == [5, 82, 88]
    expected = mne.io.read_raw(write_edf(tmp_path / f"b{name}", rates), preload=True).get_data()[0]
    assert_allclose(trials.sel(time=0)[:, 0], expected[[500, 2200, 2800]])
    by_sample = read_recording(path, [2200], onset_unit="samples", dtype=float)
    assert_array_equal(by_sample[0], trials[1])
    with pytest.warns(UserWarning, match=r"\(at 10, 40, 69.99 s\)"):
        around = read_recording(path, [9.99, 10, 40, 69.99, 70], tmin=0, tmax=0, dtype=float)
    assert_allclose(around[:, 0, 0], expected[[999, 1000]])


def test_a_raw_of_a_paused_file(tmp_path):
    raw = mne.io.read_raw(write_paused(tmp_path / "a.edf"), verbose="error")
    assert read_recording(raw, tmin=0, tmax=0.1).onset.values.tolist() == [5, 9.5, 82, 88]
    with pytest.raises(ValueError, match="has pauses.*path"):
        read_recording(raw.crop(2), [5])


def check_pause_at_ten_seconds(source, events=(8.99, 9, 10.49, 10.5)):
    with pytest.warns(UserWarning, match=r"\(at 9, 10.49 s\)|overlaps the previous"):
        assert read_recording(source, events).onset.values.tolist() == [8.99, 10.5]


@pytest.mark.parametrize(
    ("name", "onset", "text"),
    [
        ("a_raw.fif", 10, "EDGE boundary"),
        ("a.vhdr", 10, "BAD boundary"),
        ("a.set", 9.995, "boundary"),
        ("a.set", 9.995, "-99"),
    ],
)
def test_boundary_marks(tmp_path, name, onset, text):
    notes = mne.Annotations([onset, 20], [0, 0], [text, "face"])
    path = write_with_mne(tmp_path / name, notes)
    check_pause_at_ten_seconds(path)
    assert read_recording(path, tmin=0).onset.values.tolist() == [20]


def test_a_first_brainvision_segment_and_persyst_times(tmp_path):
    path = write_with_mne(tmp_path / "a.vhdr")
    with path.with_suffix(".vmrk").open("a") as markers:
        markers.write("Mk1=New Segment,,1001,1,0\n")
    check_pause_at_ten_seconds(path)
    check_pause_at_ten_seconds(write_persyst(tmp_path / "b.lay", "0=100\n500=105\n1000=170\n"))


def test_biosemi_status_bit(tmp_path):
    status = np.zeros(N)
    status[:100] = status[1000:1100] = 2**16
    status[2000:2010] = 7
    whole = (-(2**23), 2**23 - 1)
    signals = [
        edfio.BdfSignal(values, SFREQ, label=name, physical_dimension="uV", physical_range=whole)
        for name, values in [("A1", COUNTS[0] * 1.0), ("Status", status)]
    ]
    edfio.Bdf(signals).write(path := tmp_path / "a.bdf")
    check_pause_at_ten_seconds(path)
    events = mne.find_events(mne.io.read_raw(path), initial_event=True)
    assert read_recording(path, events, tmin=0).value.values.tolist() == [7]


def test_whole_files_are_not_called_truncated(tmp_path):
    path = write_edf(tmp_path / "a.edf", notes=[(5, "caf?"), (45, "after the end")])
    data = path.read_bytes().replace(b"caf?", b"caf\xe9")
    path.write_bytes(data[:236] + b"-1      " + data[244:])
    with pytest.warns(RuntimeWarning, match="Omitted|file size"):
        assert read_recording(path).description.item() == "caf\u00e9"
    scipy.io.savemat(tmp_path / "a.mat", {"x": COUNTS})
    for name in ("a.xyz", "b.edf", "a.cnt"):
        (tmp_path / name).write_bytes(b"x" * 5000)
    for name in ("a.mat", "a.xyz", "b.edf", "a.cnt"):
        with pytest.raises(ValueError, match=name) as caught:
            read_recording(tmp_path / name, [1])
        assert "truncated" not in str(caught.value).replace(str(tmp_path), "")


def test_fieldtrip_trials_of_unequal_length(tmp_path):
    trial, time = np.empty((2, 2), object)
    trial[0], trial[1] = COUNTS[:, :50], COUNTS[:, 100:180]
    time[0], time[1] = np.arange(-10, 40) / SFREQ, np.arange(-20, 60) / SFREQ
    elec = {"label": np.array(NAMES[::-1], object), "chanpos": np.eye(4, 3), "unit": "cm"}
    fields = {"trial": trial, "time": time, "trialinfo": [[3], [4]], "elec": elec}
    trials = read_recording(write_fieldtrip(tmp_path / "a.mat", **fields), stimulus="trialinfo_1")
    assert_allclose(trials, 1e-6 * np.array([COUNTS[:, :50], COUNTS[:, 110:160]]), 1e-6)
    assert_allclose(trials.time[[0, -1]], [-0.1, 0.39])
    assert (trials.stimulus.values.tolist(), trials.x.values.tolist()) == ([3, 4], [0, 0, 0, 0.01])


def test_public_files_give_the_samples_of_mne(data_dir, tmp_path):
    warnings.simplefilter("ignore")  # of MNE's readers, and that FieldTrip states no unit
    folder, exact = data_dir / "other_formats", {"dtype": "float64", "picks": "all"}
    shutil.copy(folder / "blackrock/test_NEURALCD_raw.ns3", tmp_path / "a.ns2")
    for path, reader in [
        (folder / "test_NO.vhdr", mne.io.read_raw),
        (folder / "test_edf_overlapping_annotations.edf", mne.io.read_raw),
        (folder / "blackrock/test_NEURALCD_raw.ns3", mne.io.read_raw),
        (tmp_path / "a.ns2", mne.io.read_raw_nsx),
        (folder / "neuralynx", mne.io.read_raw_neuralynx),
    ]:
        raw = reader(path)
        whole = read_recording(path, [0], tmin=0, tmax=raw.times[-1], **exact)
        assert_array_equal(whole[0], raw.get_data())
    one = read_recording(folder / "neuralynx/LAHC2.ncs", [0], tmin=0, tmax=raw.times[-1], **exact)
    assert_array_equal(one, whole[:, 1:])

    for name in (
        "test_epochs_onefile.set",
        "fieldtrip/epoched_v7.mat",
        "fieldtrip/epoched_v73.mat",
    ):
        path = folder / name
        is_eeglab = path.suffix == ".set"
        epochs = (
            mne.read_epochs_eeglab(path) if is_eeglab else mne.read_epochs_fieldtrip(path, None)
        )
        trials = read_recording(path, **exact)
        assert_array_equal(trials, epochs.get_data())
        assert_allclose(trials.time, epochs.times, atol=1e-12)
        assert trials.channel.values.tolist() == epochs.ch_names
