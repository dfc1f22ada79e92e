import json
import shutil
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from skecog.io import read_bids, read_recording

POSITIONS = {f"G{n}": [0.01 * n, 0.02, 0.03] for n in (1, 2, 3)}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Runs 2 and 10, in which each sample is its run's number in microvolts."""
    root = tmp_path_factory.mktemp("bids")
    for run in (2, 10):
        info = mne.create_info([*POSITIONS, "EKG"], 100.0, ["ecog"] * 3 + ["ecg"])
        info["line_freq"], info["bads"] = 60, ["G3"] * (run == 10)
        raw = mne.io.RawArray(np.full((4, 1000), run * 1e-6), info, verbose=False)
        raw.set_montage(
            mne.channels.make_dig_montage(POSITIONS, coord_frame="mni_tal"), verbose="error"
        )
        path = mne_bids.BIDSPath("01", "a", "visual", run=run, root=root, datatype="ieeg")
        options = {"format": "BrainVision", "allow_preload": True, "verbose": "error"}
        path = mne_bids.write_raw_bids(raw, path, **options)
        path.copy().update(suffix="events", extension=".tsv").fpath.write_text(
            "onset\tduration\ttrial_type\tstim_file\n2\t0.3\tface\t007\n4\t0.3\tblank\t000\n"
            "6\t0.3\thouse\t010\n8.5\t1\tBAD_movement\tn/a\n8\t0.3\tface\t011\n"
        )
    return root


@pytest.fixture
def root(written, tmp_path):
    return shutil.copytree(written, tmp_path / "bids")


def test_runs_of_a_task(root):
    with pytest.warns(UserWarning, match="1 of run 2 in a stretch annotated as BAD"):
        trials = read_bids(root, "sub-01", "visual", stimulus="stim_file", select="onset != 4")
    assert_array_equal(trials.run, [2, 2, 10, 10])
    assert_allclose(trials[:, 0, 0], 1e-6 * trials.run, rtol=1e-6)
    assert trials.stimulus.values.tolist() == ["007", "010"] * 2
    assert (trials.subject[0], trials.session[0], trials.line_freq) == ("01", "a", 60)
    assert trials.channel_type.values.tolist() == ["ecog"] * 3 + ["ecg"]
    assert_array_equal(trials.bad, [False, False, True, False])
    assert_allclose(trials.x, [0.01, 0.02, 0.03, np.nan])
    assert_array_equal(read_bids(root, "01", "visual", runs=[10], keep_bad=True).run, [10] * 4)


def test_one_run_takes_one_table(root, tmp_path):
    next(root.rglob("*run-10_events.tsv")).unlink()
    (path := tmp_path / "log.csv").write_text("onset\n3\n5\n")
    for events in (path, str(path), pd.read_csv(path), [3, 5], np.array([3, 5]), [path], [[3, 5]]):
        assert_array_equal(read_bids(root, "01", "visual", runs=[10], events=events).onset, [3, 5])
    with pytest.raises(ValueError, match="lists 2 runs"):
        read_bids(root, "01", "visual", events=path)


@pytest.mark.parametrize("sidecar", ["channels.tsv", "events.tsv", "ieeg.json", "ieeg.eeg"])
def test_a_missing_sidecar_is_named(root, sidecar):
    next(root.rglob(f"*run-10_{sidecar}")).unlink()
    with pytest.raises(FileNotFoundError, match=f"run-10.*{sidecar}"):
        read_bids(root, "01", "visual")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject": "1"}, r"subject='1'.*\['sub-01'\]"),
        ({"task": "rest"}, r"task='rest'.*\['visual'\]"),
        ({"session": "b"}, r"session='b'.*\['a'\]"),
        ({"runs": [1]}, r"runs=\[1\].*\[2, 10\]"),
    ],
)
def test_what_is_there_is_listed(root, options, message):
    with pytest.raises(ValueError, match=message):
        read_bids(root, **{"subject": "01", "task": "visual"} | options)


def test_sidecars_are_not_passed_over(root):
    for source in (root, mne_bids.find_matching_paths(root, extensions=".vhdr")[0]):
        with pytest.raises(ValueError, match="Use read_bids"):
            read_recording(source, [2])


def test_onsets_in_milliseconds(root):
    next(root.rglob("*run-2_events.tsv")).write_text("onset\tduration\ttrial_type\n2000\t0\ta\n")
    with pytest.raises(ValueError, match="run 2.*onset_unit='ms'"):
        read_bids(root, "01", "visual")


def test_a_recording_shorter_than_its_sidecar_says(root):
    path = next(root.rglob("*run-2_ieeg.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"RecordingDuration": 60}))
    with pytest.raises(ValueError, match="truncated.*10 s.*60 s"):
        read_bids(root, "01", "visual")


@pytest.mark.filterwarnings("ignore")
def test_bids_ecog_gives_the_samples_of_mne(data_dir):
    root = data_dir / "bids_ecog"
    trials = read_bids(root, "testsub", "gripforce", events=[[0]], tmin=0, tmax=19, dtype=float)
    raw = mne.io.read_raw(next(root.rglob("*.vhdr")))
    assert_array_equal(trials[0], raw.get_data())
    assert trials.channel_type.values.tolist() == ["dbs"] * 3 + ["ecog"] * 6 + ["misc"]
    assert_allclose(trials.x.sel(channel="ECOG_RIGHT_0"), 0.037318174)
    assert trials.line_freq == 60


def replace_text(path, old, new):
    path.write_text(path.read_text("utf-8-sig").replace(old, new), "utf-8")


def read(root, **options):
    return read_bids(root, "01", "visual", **{"keep_bad": True} | options)


def test_channels_are_matched_by_name_not_by_row(root):
    expected = read(root)
    for path in root.rglob("*_channels.tsv"):
        header, *rows = path.read_text("utf-8-sig").splitlines()
        path.write_text("\n".join([header, *rows[::-1]]).replace("G3", "g03"), "utf-8")
    xr.testing.assert_identical(read(root), expected)
    replace_text(path, "g03", "X9")
    with pytest.raises(ValueError, match=r"lists \['X9'\].*has \['G3'\]"):
        read(root)


def test_sidecars_are_inherited(root):
    expected = read(root, runs=[10])
    for ending, place in [("channels.tsv", "sub-01/sub-01"), ("events.tsv", "task-visual")]:
        next(root.rglob(f"*run-10_{ending}")).rename(root / f"{place}_{ending}")
    (root / "task-rest_ieeg.json").write_text('{"PowerLineFrequency": 50}')
    (root / "task-visual_ieeg.json").write_text('{"PowerLineFrequency": 60}')
    next(root.rglob("*run-10_ieeg.json")).write_text('{"RecordingDuration": 10}')
    xr.testing.assert_identical(read(root, runs=[10]), expected)
    assert not read(root, runs=[2]).bad.any()  # its own table comes first


def test_two_spaces_and_their_units(root):
    folder = root / "sub-01/ses-a/ieeg"
    (folder / "sub-01_ses-a_space-ACPC_electrodes.tsv").write_text(
        "name\tx\ty\tz\themisphere\n" + "".join(f"G{n}\t{n}\t0\t0\tL\n" for n in (3, 2, 1))
    )
    with pytest.warns(UserWarning, match="position_unit="):
        assert_allclose(read(root, space="ACPC").x[:3], [1, 2, 3])
    (folder / "sub-01_ses-a_space-ACPC_coordsystem.json").write_text(
        '{"iEEGCoordinateUnits": "cm"}'
    )
    with pytest.warns(UserWarning, match="'ACPC' was taken.*space="):
        trials = read(root)
    assert_allclose(trials.x[:3], [0.01, 0.02, 0.03])
    assert trials.hemisphere.values.tolist() == ["L", "L", "L", ""]
    assert_allclose(read(root, space="fsaverage").y[:3], 0.02)
    with pytest.raises(ValueError, match="space='MNI'.*ACPC"):
        read(root, space="MNI")


def copy_runs(folder, pattern, old, new):
    for path in list(folder.rglob(pattern)):
        target = Path(str(path).replace(old, new))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def test_runs_without_an_acquisition_beside_one(root):
    copy_runs(root, "*run-2_*", "_run-2", "_acq-high_run-3")
    with pytest.warns(UserWarning, match=r"also has \['high'\]"):
        assert set(read(root).run.values) == {2, 10}
    assert set(read(root, acquisition="").run.values) == {2, 10}
    assert set(read(root, acquisition="high").run.values) == {3}


def test_sessions_with_moved_electrodes_are_not_merged(root):
    copy_runs(root, "*_ses-a_*", "ses-a", "ses-b")
    assert read(root).session.values.tolist() == ["a"] * 8 + ["b"] * 8
    replace_text(next(root.rglob("*ses-b*electrodes.tsv")), "G1\t0.01", "G1\t0.015")
    with pytest.raises(ValueError, match=r"\['G1'\] have other positions.*session="):
        read(root)
    assert read(root, session="b").x[0] == pytest.approx(0.015)


def test_marks_in_the_recording_and_in_the_table_both_count(root):
    with next(root.rglob("*run-2_ieeg.vmrk")).open("a") as markers:
        markers.write("Mk9=New Segment,,421,1,0\n")
    next(root.rglob("*run-2_events.tsv")).write_text(
        "onset\tduration\ttrial_type\tstim_file\n2\t0\tbad\ta.png\n4\t0\tgood\tb.png\n"
        "6\t0\tgood\tc.png\n6.5\t0\tEDGE boundary\tn/a\n8\t0\tbadger\td.png\n"
    )
    with pytest.warns(UserWarning, match=r"2 of run 2 too near.*\(at 4, 6 s\)"):
        trials = read_bids(root, "01", "visual", runs=[2], stimulus="stim_file")
    assert trials.trial_type.values.tolist() == ["bad", "badger"]


@pytest.mark.parametrize("kind", ["PD", "TRIG"])
def test_triggers_by_their_type(root, kind):
    replace_text(next(root.rglob("*run-10_channels.tsv")), "\tECG", f"\t{kind}")
    assert read(root).channel.values.tolist() == list(POSITIONS)
