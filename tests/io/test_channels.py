import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skecog as se
from skecog.io import read_recording

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ONSETS = 2.0 * np.arange(1, 21)
NAMES = [f"EEG G{n:02}-Ref" for n in range(1, 5)]


def noise(names, kind="eeg"):
    values = np.random.default_rng(0).normal(0, 1e-5, (len(names), 22_000))
    return mne.io.RawArray(values, mne.create_info(list(names), 500.0, kind))


def with_photodiode(kind):
    raw = noise([*NAMES, "X7"], kind)
    for onset in ONSETS[::2]:
        raw[4, int(500 * onset) + 10 : int(500 * onset) + 150] = 1e-3
    return raw


@pytest.mark.parametrize("kind", ["eeg", "ecog"])
def test_a_photodiode_is_found_by_its_signal_whatever_the_window(kind):
    raw, late = with_photodiode(kind), {"tmin": 0.1, "tmax": 0.2}
    with pytest.warns(UserWarning, match="X7"):
        assert read_recording(raw, ONSETS, **late).channel.values.tolist() == NAMES
    with pytest.warns(UserWarning, match="X7"):
        trials = read_recording(raw, ONSETS, picks="all", steps=se.BandpassFilter(1, 5))
    assert trials.channel_type[4] == "stim"


def test_named_triggers_overrule_the_search():
    raw = with_photodiode("eeg")
    assert read_recording(raw, ONSETS, triggers=[]).channel.values.tolist() == raw.ch_names
    assert read_recording(raw, ONSETS, triggers=["g1", "x7"]).channel.values.tolist() == NAMES[1:]


def test_a_lead_is_not_dropped_for_its_name():
    names = [f"{lead}{n}" for lead in ("HR", "DC", "A") for n in range(1, 5)]
    assert read_recording(noise([*names, "TTL"]), ONSETS).channel.values.tolist() == names
    raw = noise(["A1", "A2", "DC01", "grip"], ["ecog", "ecog", "misc", "misc"])
    assert read_recording(raw, ONSETS).channel.values.tolist() == ["A1", "A2", "grip"]


def test_one_rule_for_spellings():
    other = noise(["g4", "G3", "G 2", "G01"])
    trials = read_recording([noise(NAMES), other], [[5], [5]], picks=["g2", "G1"], bads="G02")
    assert trials.bad.to_series().to_dict() == {NAMES[1]: True, NAMES[0]: False}
    assert_array_equal(trials[1], read_recording(other, [5])[0, 2:])


def test_the_table_of_electrodes(tmp_path):
    (path := tmp_path / "electrodes.csv").write_text(
        "Name;X (mm);Y (mm);Z (mm);Region;run;status;image\n"
        "g2;20,5;0;1;V1;1;bad;ct\nG1;10;0;1;V2;1;good;ct\nG1;10;0;1;V2;1;good;ct\n"
        "G3;n/a;n/a;n/a;;1;good;ct\nH1;0;0;0;V4;1;good;ct\n"
    )
    events = pd.DataFrame({"onset": [5], "image": "cat"})
    with pytest.warns(UserWarning, match=r"row: \['EEG G04-Ref'\].*channel: \['H1'\]"):
        trials = read_recording(noise(NAMES), events, electrodes=path)
    assert_allclose(trials.x, [0.01, 0.0205, np.nan, np.nan])
    assert trials.region.values.tolist() == ["V2", "V1", "", ""]
    assert trials.bad.values.tolist() == [False, True, False, False]
    assert trials.run.dims == trials.image.dims == ("trial",)
    assert trials.electrode_run.dims == trials.electrode_image.dims == ("channel",)


def test_marks_of_bad_electrodes_are_read_or_reported():
    def bad(**column):
        table = pd.DataFrame({"name": NAMES[::-1], **column})
        return read_recording(noise(NAMES), [5], electrodes=table).bad.values.tolist()

    for marks in (["x", None, "", "-"], ["Y ", "N", "no", None], [1, 0, 0, np.nan]):
        assert bad(bad=marks) == [False, False, False, True]
    assert not any(bad(bad=np.nan))
    with pytest.warns(UserWarning, match=r"\['noisy'\] are neither.*\['EEG G04-Ref'\]"):
        assert bad(status=["noisy", "Bad", "good", None]) == [False, False, True, False]


def test_runs_in_different_units_are_reported():
    volts = noise(NAMES)
    microvolts = mne.io.RawArray(volts.get_data() * 1e6, volts.info)
    with pytest.warns(UserWarning, match=r"run 2 is 1e\+06 times as large as that of run 1"):
        read_recording([volts, microvolts], [[5, 10]] * 2)


def test_positions_are_never_rescaled_by_a_guess():
    table = pd.DataFrame({"name": NAMES, "x": [10, 20, 30, 40], "y": 0, "z": 0})
    assert_allclose(read_recording(noise(NAMES), [5], electrodes=table).x, table["x"])
    trials = read_recording(noise(NAMES), [5], electrodes=table, position_unit="cm")
    assert_allclose(trials.x, table["x"] / 100)
    with pytest.raises(ValueError, match="different rows for"):
        read_recording(noise(NAMES), [5], electrodes=table.assign(name="G1"))


def test_a_table_without_z_shows_where_a_grids_rows_end():
    names, (y, x) = [f"G{n}" for n in range(1, 7)], np.divmod(np.arange(6.0), 3)
    table = pd.DataFrame({"name": names, "x": x, "y": y})
    trials = read_recording(noise(names, "ecog"), [5], electrodes=table, steps=se.BipolarReref())
    assert trials.channel.values.tolist() == ["G1-G2", "G2-G3", "G4-G5", "G5-G6"]
    assert_allclose(trials.x, [0.5, 1.5, 0.5, 1.5])
    assert trials.z.isnull().all()


def test_a_label_that_occurs_twice_gets_no_position(tmp_path):
    signals = [
        edfio.EdfSignal(np.arange(1000.0), 100, label=label, physical_dimension=unit)
        for label, unit in [("A1", "uV"), ("A2", "uv"), ("A2", "nV")]
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    table = pd.DataFrame({"name": ["A1", "A2"], "x": [1, 2], "y": 0, "z": 0})
    with pytest.warns(Warning, match="not unique|without a row") as caught:
        trials = read_recording(tmp_path / "a.edf", [5], electrodes=table)
    assert len(caught) == 2
    assert_allclose(trials.x, [1, np.nan, np.nan])
    assert_allclose(trials.sel(time=0)[0], [5e-4, 5e-4, 5e-7], 1e-3)


def test_a_reference_is_the_same_for_every_window():
    raw = noise(NAMES + [f"EEG G{n:02}-Ref" for n in range(5, 9)])
    options = {"steps": se.CommonAverageReref(), "tmin": 0}
    whole = read_recording(raw, [0], tmax=43, **options)
    assert_allclose(read_recording(raw, [20], tmax=0.1, **options), whole[..., 10_000:10_051])
    assert_allclose(whole.mean("channel"), 0, atol=1e-11)


def test_a_photodiode_among_mixed_rates(tmp_path):
    values = with_photodiode("eeg").get_data() * 1e6
    signals = [
        edfio.EdfSignal(row[::step], 500 / step, label=name, physical_dimension="uV")
        for row, name, step in zip(values, [*NAMES, "X7"], [2, 2, 2, 2, 1], strict=True)
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    with pytest.warns(UserWarning, match="X7"):
        assert read_recording(tmp_path / "a.edf", ONSETS).channel.values.tolist() == NAMES
