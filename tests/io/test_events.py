"""Which events give trials, and where: marks, `select`, and the tables of other programs."""

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skecog.io import read_recording

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def ramp(first_samp=0):
    """Each value is its sample's number."""
    return mne.io.RawArray(np.arange(6000.0)[None], mne.create_info(1, 100.0, "seeg"), first_samp)


def samples(events, raw=None, **options):
    return read_recording(raw or ramp(), events, tmin=0, tmax=0, **options).values.ravel().tolist()


@pytest.fixture
def file(tmp_path):
    def write(text, name="events.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return write


def test_words_that_begin_like_marks_are_stimuli():
    names = ["badger.jpg", "BADGE", "edges", "edge", "edge_01", "bad_apple.png", "boundary_line"]
    raw = ramp().set_annotations(mne.Annotations(5 * np.arange(1, 8), 1, names))
    assert read_recording(raw, stimulus="description").stimulus.values.tolist() == names


def test_a_mark_that_may_be_a_stimulus_is_reported():
    raw = ramp().set_annotations(mne.Annotations([5, 10, 20], 1, ["cat", "bad dog", "BAD_blink"]))
    with pytest.warns(UserWarning, match=r"1 of run 1 taken to mark.*'bad dog'\] \(at 10 s\)"):
        assert samples(None, raw) == [500]


TABLE = (
    "onset,correct,hit,code,Stim.RT,id\n1,0,True,255,0.5,007\n2,1,FALSE,3,None,7\n"
    "3,1,True,fix,0.2,a&b\n4,,True,3.0,0.9,\n"
)


@pytest.mark.parametrize(
    ("select", "onsets"),
    [
        ("correct", [2, 3]),
        ("~correct", [1]),
        ("not hit", [2]),
        ("Correct and hit", [3]),
        ("correct == '1'", [2, 3]),
        ("correct != 1", [1, 4]),
        ("hit == 'False'", [2]),
        ("code != 255", [2, 3, 4]),
        ("code in [255, 'fix']", [1, 3]),
        ("~code.isin([255])", [2, 3, 4]),
        ("code == 255 | correct == 1 & onset > 2", [1, 3]),
        ("stim.rt < 0.6", [1, 3]),
        ("`Stim.RT`.notna() and id == 'a&b'", [3]),
        ("code.str.startswith('f')", [3]),
        ("id.str.contains('7')", [1, 2]),
        ("-1 < onset <= 2", [1, 2]),
        ({"code": 255}, [1]),
        ({"correct": "1", "hit": 1}, [3]),
        ({"correct": True}, [2, 3]),
    ],
)
def test_select_gives_the_rows_that_were_meant(file, select, onsets):
    assert samples(file(TABLE), select=select) == [100 * onset for onset in onsets]


@pytest.mark.parametrize(
    "select",
    ["onset", "code", "onset - 1", "code < 100", "id != 7", "code == 3", "code != correct", "True"],
)
def test_select_refuses_what_types_would_distort(file, select):
    with pytest.raises(ValueError, match="select=.*failed"):
        samples(file(TABLE), select=select)


@settings(max_examples=8)
@given(st.lists(st.sampled_from([1, 2, 30, "fix"]), min_size=2, max_size=6), st.integers(1, 5))
def test_a_column_has_one_type_however_the_runs_fall(codes, cut):
    codes = [*codes, 2]
    table = pd.DataFrame({"onset": np.arange(1, len(codes) + 1), "code": codes})
    tables = [part.infer_objects() for part in (table[:cut], table[cut:])]
    for select in ("code == 2", "code == '2'", {"code": 2}):
        trials = read_recording([ramp()] * 2, tables, tmin=0, tmax=0, select=select)
        assert trials.onset.values.tolist() == [n for n, code in enumerate(codes, 1) if code == 2]


PRESENTATION = (
    "Scenario - view\nLogfile written - 01/01/2020 10:00:00\n\n"
    "Subject\tTrial\tEvent Type\tCode\tTime\tTTime\tUncertainty\tDuration\tUncertainty\n\n"
    "p\t1\tPicture\tcat\t50000\t0\t1\t3000\t2\t\np\t1\tResponse\t1\t55120\t5120\t1\n"
    "p\t2\tPicture\tdog\t100000\t0\t1\t3000\t2\n\n\n"
    "Event Type\tCode\tType\tResponse\tRT\tRT Uncertainty\tTime\n\n"
    "Picture\tcat\thit\t1\t5120\t2\t50000\n"
)


def test_presentation(file):
    log, options = (
        file(PRESENTATION, "a.log"),
        {"onset": "Time", "select": "event_type == 'Picture'"},
    )
    assert samples(log, onset_unit=1e-4, onset_offset=2.5, **options) == [750, 1250]
    for wrong in ({}, options, options | {"onset_unit": "ms"}):
        with pytest.raises(ValueError, match="onset_unit=1e-4"):
            samples(log, **wrong)


def test_eprime(file):
    def frame(level, *lines):
        body = ["*** LogFrame Start ***", *lines, "*** LogFrame End ***"]
        return "".join("\t" * (level - 1) + f"{line}\n" for line in [f"Level: {level}", *body])

    text = "*** Header Start ***\nLevelName: Session\n*** Header End ***\n"
    for block, onset in enumerate([5000, 9000]):
        text += frame(3, r"Image: C:\a.bmp", f"Stim.OnsetTime: {onset}", "Stim.RESP: ")
        text += frame(3, "Image: b.bmp", f"Stim.OnsetTime: {onset + 2000}") + frame(
            2, f"Block: {block}"
        )
    log = file(text + frame(1, "Subject: 4"), "a.txt", "utf-16")
    trials = read_recording(ramp(), log, onset="Stim.OnsetTime", onset_unit="ms", stimulus="Image")
    assert trials.onset.values.tolist() == [5, 7, 9, 11]
    assert trials.block.values.tolist() == [0, 0, 1, 1]
    assert trials.stimulus.values.tolist() == [r"C:\a.bmp", "b.bmp"] * 2


def test_psychopy(file):
    table = file(
        "image,image.started,keys,\n,,space,\na.png,5.0,None,\nb.png,7.0,\"['a', 'b']\",\n"
    )
    with pytest.warns(UserWarning, match="1 of run 1 without a value in 'image'"):
        assert samples(table, onset="image.started", stimulus="image") == [500, 700]
    log = file("1.5000 \tEXP \tstim: autoDraw = True\n2.0000 \tDATA \tKeypress: a\n", "a.log")
    assert samples(log, select="message.str.contains('autoDraw')") == [150]


def test_eeglab_counts_from_one_and_lists_boundaries(file):
    table = file(
        "number\ttype\tlatency\n1\tface\t501\n2\tboundary\t1000.5\n3\tface\t1001.2\n4\tface\t990\n"
    )
    with pytest.warns(UserWarning, match=r"\(at 9.89 s\)"):
        trials = read_recording(ramp(), table, onset="latency", onset_unit="samples", tmin=0)
    assert trials.values[:, 0, 0].tolist() == [500, 1000]


@pytest.mark.parametrize("date", [None, 1.6e9])
@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a-annot.fif", "a-eve.fif", "a.eve"])
def test_what_mne_saves(tmp_path, name, date):
    raw = ramp(first_samp=250).set_meas_date(date)
    raw.set_annotations(mne.Annotations([5, 9, 20], 0.2, ["cat", "BAD_x", "dog"]))
    if "eve" in name:
        mne.write_events(tmp_path / name, mne.events_from_annotations(raw)[0])
    else:
        raw.annotations.save(tmp_path / name)
    assert samples(tmp_path / name, raw) == samples(raw.annotations, raw) == [500, 2000]


def test_advice_on_units_fits_the_onsets():
    with pytest.raises(ValueError, match=r"pass onset_unit=0.0001\. "):
        samples([50_000, 500_000])
    with pytest.raises(ValueError, match=r"60 s\. They may also be on another clock"):
        samples([100, 150])


def test_a_column_named_stimulus_keeps_its_ids_as_written(file):
    trials = read_recording(ramp(), file("onset,stimulus\n2,3.1\n5,3.10\n8,3.0\n"))
    assert trials.stimulus.values.tolist() == ["3.1", "3.10", "3.0"]


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}])
def test_an_id_is_the_same_in_a_run_with_an_empty_cell(file, form):
    tables = [
        file(pd.DataFrame({"onset": [2.5, 5, 8], "image": ids}).to_csv(**form), f"{run}.csv")
        for run, ids in enumerate([[7, None, 10], [7, 9, 10]])
    ]
    with pytest.warns(UserWarning, match="without a value"):
        trials = read_recording([ramp(), ramp()], tables, stimulus="image")
    assert trials.stimulus.values.tolist() == [7, 10, 7, 9, 10]


def test_events_on_one_sample_are_reported():
    with pytest.warns(UserWarning, match=r"same sample as another: 1 of run 1 \(at 5.001 s\)"):
        assert samples([5, 5.001, 10]) == [500, 500, 1000]


def test_the_table_of_a_whole_experiment_is_reported():
    table = pd.DataFrame({"onset": [5, 25, 8, 28], "Run": [1, 1, 2, 2]})
    with pytest.warns(UserWarning, match=r"values \[1, 2\] in 'run', and their onsets overlap"):
        samples(table)
    assert samples(table, select="run == 2") == [800, 2800]
    assert samples(table.assign(onset=[25, 28, 5, 8])) == [2500, 2800, 500, 800]


@pytest.mark.parametrize(("first", "second"), [("007", "7"), ("faces/a.png", "faces\\A.PNG")])
def test_runs_that_spell_a_stimulus_in_two_ways_are_reported(file, first, second):
    tables = [
        file(f"onset,image\n5,{name}\n", f"{n}.csv") for n, name in enumerate([first, second])
    ]
    with pytest.warns(UserWarning, match=f"Run 1 has the stimulus '{first}' and run 2 has"):
        read_recording([ramp(), ramp()], tables, stimulus="image")


def test_ids_that_a_run_tells_apart_are_not_reported():
    tables = [pd.DataFrame({"onset": [5, 10], "image": list(ids)}) for ids in ("aA", "Ab", "aA")]
    read_recording([ramp()] * 3, tables, stimulus="image")


def test_a_dataframes_ids_are_read_as_a_files_are():
    table = pd.DataFrame({"onset": [5, 10, 15, 20], "image": ["cat", "", "cat ", "n/a"]})
    with pytest.warns(UserWarning, match="2 of run 1 without a value in 'image'"):
        trials = read_recording(ramp(), table, stimulus="image")
    assert trials.stimulus.values.tolist() == ["cat", "cat"]
    assert table["image"][2] == "cat "


def test_a_bad_span_lasts_however_durations_are_written(file):
    table = pd.DataFrame({"onset": [5, 10, 20], "description": ["a", "BAD", "b"]})
    for events in (
        table.assign(duration=pd.to_timedelta([1, 15, 1], "s")),
        file("onset;duration;description\n5;until key;a\n10;15,5;BAD\n20;0,5;b\n"),
    ):
        with pytest.warns(UserWarning, match="1 of run 1 in a stretch annotated as BAD"):
            assert samples(events) == [500]
    with pytest.raises(ValueError, match="duration is '15 s'"):
        samples(table.assign(duration=["1", "15 s", "1"]))


def test_a_unit_is_not_ignored_for_three_columns():
    with pytest.raises(ValueError, match="onset_unit='ms', but three columns"):
        samples(np.array([[5000, 500, 1]]), onset_unit="ms")
