import re

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

from benchmarks import recordings
from skecog import BipolarReref, as_trials, stack_subjects
from skecog.preprocessing import grid_cells


def named(names, **labels):
    names = names.split(",") if isinstance(names, str) else names
    values = np.random.default_rng(0).normal(size=(3, len(names), 5))
    return as_trials(values, sfreq=100, tmin=0, channels=names, **labels)


def pairs(names, grid=None, **labels):
    return BipolarReref(grid=grid).fit(named(names, **labels)).pairs_


def grid_of(rows, columns, lead="G", numbers=None):
    """Names and positions, 10 mm apart."""
    numbers = np.arange(1, rows * columns + 1) if numbers is None else np.array(numbers)
    y, x = np.divmod(numbers - 1, columns)
    return [f"{lead}{n}" for n in numbers], {"x": 10.0 * x, "y": 10.0 * y, "z": 50.0 + 0 * x}


def within_rows(numbers, columns, lead="G"):
    return [(f"{lead}{n}", f"{lead}{n + 1}") for n in numbers if n % columns and n + 1 in numbers]


def test_equals_mne():
    trials = named("A3,A1,B2,A2,B1")
    step = BipolarReref().fit(trials)
    info = mne.create_info(trials.channel.values.tolist(), 100, "seeg")
    epochs = mne.EpochsArray(trials.values, info, verbose=False)
    theirs = mne.set_bipolar_reference(epochs, ["A1", "A2", "B1"], ["A2", "A3", "B2"])
    assert step.transform(trials).channel.values.tolist() == theirs.ch_names
    assert_allclose(step.transform(trials), theirs.get_data())


def test_the_thesis_grid_on_a_plain_array():
    X = np.random.default_rng(0).normal(size=(2, 128, 7))
    step = BipolarReref(grid=(16, 8))
    expected = -np.diff(X.reshape(2, 16, 8, 7), axis=2).reshape(2, 112, 7)
    assert_array_equal(step.fit_transform(X), expected)
    assert step.pairs_[6:8] == [(6, 7), (8, 9)]


@given(st.permutations(range(7)), st.floats(-100, 100))
def test_ignores_a_shared_signal_and_the_order_of_channels(order, gain):
    trials = named("A1,A2,A3,A4,B1,B2,B3")
    changed = (trials + gain * trials.isel(channel=0, drop=True)).isel(channel=order)
    expected = (step := BipolarReref()).fit_transform(trials)
    assert_allclose(step.transform(changed), expected, atol=1e-12)
    refitted = BipolarReref().fit_transform(changed).sel(channel=expected.channel)
    assert_allclose(refitted, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("A1,A10,A2,A9", "A1/A2,A9/A10"),
        ("a01,A02,A 3,A_4", "a01/A02,A02/A 3,A 3/A_4"),
        ("POL A1,EEG A2-Ref,EEG A3-REF", "POL A1/EEG A2-Ref,EEG A2-Ref/EEG A3-REF"),
        ("A1-G2,A2-G2,B1-G2", "A1-G2/A2-G2"),
        ("B1,B2,B'3,B\u20324,B5'", "B1/B2,B'3/B\u20324,B\u20324/B5'"),
        ("v1,v2,V1,V2,V3", "v1/v2,V1/V2,V2/V3"),
        ("L1-HC1,L1-HC2,L2-HC3,L2-HC4", "L1-HC1/L1-HC2,L2-HC3/L2-HC4"),
        ("ECOG_0,ECOG_1,SEEG_2,SEEG_3", "ECOG_0/ECOG_1,SEEG_2/SEEG_3"),
        ("EEG 001,EEG 002", "EEG 001/EEG 002"),
        ("Cz,Fp1,Fp2,C3,C4,T1,T2,T3", "T1/T2,T2/T3"),
        ("DCL1,DCL2,DC1,DC2", "DCL1/DCL2"),
    ],
)
def test_clinical_names(names, expected):
    assert pairs(names) == [tuple(pair.split("/")) for pair in expected.split(",")]


def test_no_pair_spans_a_gap_or_a_bad_contact():
    step = BipolarReref(bads=["A7"]).fit(named("A1,A2,A4,A5,A6,A7,A8,A9,A10", bad=["A9"]))
    assert step.pairs_ == [("A1", "A2"), ("A4", "A5"), ("A5", "A6")]
    assert list(step.excluded_) == ["A7", "A8", "A9", "A10"]
    assert "bad" in step.excluded_["A7"]
    assert "neighbour" in step.excluded_["A8"]


def test_other_signals_are_known_by_name_unless_typed():
    other = "ECG1,ECG2,POL EKG1,POL EKG2,emg1+,emg2+,LEOG1,LEOG2,DC01,DC02,TRIG1,TRIG2,$A1,$A2"
    step = BipolarReref().fit(named(f"A1,A2,{other}", channel_type="eeg"))
    assert step.pairs_ == [("A1", "A2")]
    assert list(step.excluded_) == other.split(",")
    types = ["misc", "misc", "seeg", "seeg"]
    assert pairs("A1,A2,DC1,DC2", channel_type=types) == [("DC1", "DC2")]


@pytest.mark.parametrize(("kind", "most"), [("ecog", 12), ("seeg", 18), ("eeg", 18)])
def test_a_possible_grid_needs_its_shape(kind, most):
    assert len(pairs(grid_of(1, most)[0], channel_type=kind)) == most - 1
    names = grid_of(1, most + 1)[0]
    with pytest.raises(ValueError, match=r"Lead 'G'.*grid=\{'G': \(rows, columns\)\}.*x, y and z"):
        pairs(names, channel_type=kind)
    assert len(pairs(names, {"g": (1, most + 1)}, channel_type=kind)) == most


@pytest.mark.parametrize("shape", [(8, 8), (2, 4), (4, 5), (5, 3), (8, 2)])
def test_rows_from_grid_or_positions(shape):
    names, positions = grid_of(*shape)
    expected = within_rows(range(1, len(names) + 1), shape[1])
    assert pairs(names, shape) == pairs(names, **positions) == expected


def test_rows_follow_numbers_not_counts():
    numbers = [n for n in range(3, 64) if n not in (8, 57)]
    names, positions = grid_of(8, 8, numbers=numbers)
    assert pairs(names, (8, 8)) == pairs(names, **positions) == within_rows(numbers, 8)
    assert pairs([f"G{n}" for n in range(4)], (2, 2)) == [("G0", "G1"), ("G2", "G3")]
    assert pairs([f"G{n}" for n in range(11, 15)], (2, 2)) == [("G11", "G12"), ("G13", "G14")]


@pytest.mark.parametrize("unknown", [np.nan, 0.0])
def test_leads_and_contacts_without_positions(unknown):
    names, positions = grid_of(4, 8)
    positions = {axis: np.r_[values, [unknown] * 3] for axis, values in positions.items()}
    for values in positions.values():
        values[7] = unknown
    expected = within_rows([n for n in range(1, 33) if n != 8], 8) + within_rows([1, 2, 3], 9, "S")
    assert pairs([*names, "S1", "S2", "S3"], **positions) == expected


def sources_at(places, **labels):
    """Contacts T1, T2, ... at these places, each of which also picks up its neighbours' sources."""
    mixing = np.exp(-squareform(pdist(places)) / 0.7)
    signal = mixing @ np.random.default_rng(0).normal(size=(10, len(places), 400)).cumsum(axis=2)
    names = [f"T{n + 1}" for n in range(len(places))]
    return as_trials(signal, sfreq=400, tmin=0, channels=names, **labels)


@pytest.mark.parametrize("shape", [(4, 4), (2, 4), (3, 3), (2, 6), (3, 5)])
def test_a_small_grid_is_known_by_its_signals(shape):
    trials = sources_at(np.argwhere(np.ones(shape)))
    with pytest.raises(ValueError, match=rf"Lead 'T'.*{re.escape(str(shape))} grid.*Pass grid="):
        BipolarReref(bads=["T1"]).fit(trials)
    numbers = range(1, trials.shape[1] + 1)
    assert BipolarReref(grid=shape).fit(trials).pairs_ == within_rows(numbers, shape[1], "T")


@pytest.mark.parametrize("size", [6, 8, 12, 16])
def test_a_depth_lead_needs_no_argument_though_contacts_share_sources(size):
    trials = sources_at(np.arange(size)[:, None])
    assert len(BipolarReref().fit(trials).pairs_) == size - 1
    shared = np.random.default_rng(1).normal(size=(10, 4, 400)).cumsum(axis=2)
    assert len(BipolarReref().fit(trials + shared[:, np.arange(size) % 4]).pairs_) == size - 1


def test_a_lead_is_not_dropped_for_its_name_and_other_spellings_are_understood():
    assert len(pairs("HL1,HL2,HR1,HR2,HR3,HR")) == 3
    step = BipolarReref([("g01", "G2"), ("G2", "G3")], bads=["g 3"])
    with pytest.warns(UserWarning, match="G3"):
        step.fit(named("EEG G1-Ref,EEG G2-Ref,EEG G3-Ref"))
    assert step.pairs_ == [("EEG G1-Ref", "EEG G2-Ref")]


@pytest.mark.parametrize("shape", [(4, 8), {"g": (4, 8)}])
def test_sites_are_placed_by_the_rule_that_pairs_them(shape):
    trials = named([*grid_of(4, 8)[0], "S1", "S2"], bad=["G2"])
    step = BipolarReref(grid=shape).fit(trials)
    cells = grid_cells(step.transform(trials)[0, :, 0], shape)
    assert cells.tolist() == [*(list(step.cells_[anode]) for anode, _ in step.pairs_[:-1]), [5, 0]]
    assert grid_cells(trials[0, :, 0], shape)[[8, 31]].tolist() == [[1, 0], [3, 7]]
    with pytest.raises(ValueError, match="does not fit the pairs"):
        grid_cells(step.transform(trials)[0, :, 0], {"G": (8, 4)})


def test_a_bare_shape_is_not_stretched_over_a_second_grid():
    names = grid_of(8, 8)[0] + grid_of(4, 5, "T")[0]
    with pytest.raises(ValueError, match="Lead 'T'"):
        pairs(names, (8, 8))
    assert len(pairs(names, {"G": (8, 8), "T": (4, 5)})) == 56 + 16


def test_labels_and_absent_channels():
    trials = named("A1,A2,A3", x=[0.0, 2, 4], y=[1.0] * 3, z=[0.0] * 3, stimulus=[5, 6, 7])
    step = BipolarReref().fit(trials)
    trials[1, 2] = np.nan
    out = step.transform(as_trials(trials, bad=["A1"]))
    assert out.channel.values.tolist() == ["A1-A2", "A2-A3"]
    assert_array_equal([out.x, out.bad], [[1, 3], [True, False]])
    assert_array_equal(out.stimulus, [5, 6, 7])
    assert np.argwhere(out.isnull().any("time").values).tolist() == [[1, 1]]


def test_explicit_pairs():
    trials = named("Fz,Cz,Pz,Oz", bad=["Oz"])
    with pytest.warns(UserWarning, match="Oz"):
        step = BipolarReref([("Pz", "Fz"), (1, 0), ("Oz", "Pz")]).fit(trials)
    assert step.pairs_ == [("Pz", "Fz"), ("Cz", "Fz")]
    assert_array_equal(step.transform(trials), trials.values[:, [2, 1]] - trials.values[:, :1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": "all"}, "pairs='all'"),
        ({"pairs": [("A1", "Z9")]}, "pairs has 'Z9'"),
        ({"pairs": [(0, -1)]}, "pairs has -1"),
        ({"pairs": [("A1", "A1")]}, "repeats"),
        ({"bads": ["A9"]}, "bads has 'A9'"),
        ({"bads": ["A2", "B1"]}, "no pair.*marked bad"),
        ({"grid": {"C": (2, 2)}}, r"\['C'\].*\['A', 'B'\]"),
        ({"grid": {"A": (1, 2)}}, "room for 2"),
        ({"grid": (8, 8)}, "fits none"),
        ({"grid": (2.5, 2)}, "two positive integers"),
        ({"channels": list("abcde")}, "contradicts"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        BipolarReref(**options).fit(named("A1,A2,A3,B1,B2"))


def test_bad_input():
    trials = named("A1,A2,A3")
    with pytest.raises(ValueError, match="lacks.*A3"):
        BipolarReref().fit(trials).transform(trials[:, :2])
    with pytest.raises(ValueError, match="before stack_subjects"):
        BipolarReref().fit(stack_subjects({"a": trials, "b": trials}))
    with pytest.raises(ValueError, match=r"\['A1', 'A01'\]"):
        pairs("A1,A01,A2")
    with pytest.raises(ValueError, match=r"Pass grid=\(rows, columns\)"):
        BipolarReref().fit(np.zeros((2, 128, 5)))
    with pytest.raises(ValueError, match="n_features=100"):
        BipolarReref(grid=(16, 8)).fit(np.zeros((2, 100, 5)))


@pytest.mark.usefixtures("data_dir")
def test_clinical_ecog():
    placed, bare = recordings.clinical_ecog(), recordings.clinical_ecog(positions=False)
    strips = within_rows(range(1, 7), 6, "BTM") + within_rows(range(1, 7), 6, "BTP")
    for grid, trials in [(None, placed), ((8, 8), bare), ({"C": (8, 8)}, bare)]:
        step = BipolarReref(grid=grid).fit(trials)
        assert step.pairs_ == within_rows(range(1, 65), 8, "C") + strips
        assert list(step.excluded_) == ["EKGL", "EKGR"]
    with pytest.raises(ValueError, match="Lead 'C'"):
        BipolarReref().fit(bare)
    corner = bare.sel(channel=[f"C{8 * row + n}" for row in range(4, 8) for n in range(5, 9)])
    with pytest.raises(ValueError, match=r"\(4, 4\) grid"):
        BipolarReref().fit(corner.assign_coords(channel=[f"T{n}" for n in range(1, 17)]))


def test_every_patient_of_the_bids_tables(data_dir):
    paths = sorted(data_dir.glob("bids_tables/**/*_channels.tsv"))
    assert len(paths) == 17
    for path in paths:
        files = path, next(path.parent.glob("*_electrodes.tsv"))
        table, places = (pd.read_csv(f, sep="\t", dtype={"name": str}, index_col=0) for f in files)
        places = places.reindex(table.index)[["x", "y", "z"]]
        labels = {"channel_type": table["type"].str.lower(), "bad": table["status"] == "bad"}
        found = pairs(table.index.tolist(), **labels, **places)

        neural = table.index[table["type"].isin(["ECOG", "SEEG"])]
        contact = {name: re.fullmatch(r"(\D*)(\d+)", name).groups() for name in neural}
        at = {(lead, int(number)): name for name, (lead, number) in contact.items()}
        steps = pd.DataFrame(
            (a, b, lead, np.linalg.norm(places.loc[a] - places.loc[b]))
            for (lead, number), a in at.items()
            if (b := at.get((lead, number + 1)))
        ).set_index([0, 1])
        ratio = steps[3] / steps.groupby(2)[3].transform("median")
        good = np.array([not labels["bad"][list(pair)].any() for pair in ratio.index])
        assert set(ratio.index[good & (ratio < 1.7)]) <= set(found), path.name
        assert set(found) <= set(ratio.index[good & (ratio <= 2)]), path.name

        if pd.Series([lead for lead, _ in at]).value_counts().max() > 18:
            with pytest.raises(ValueError, match="Pass grid="):
                pairs(table.index.tolist(), **labels)


def test_channels_that_mne_numbered_for_sharing_a_name_are_not_paired():
    names = ["A1", "A2", "A2", "A3", "A4", "L1-0", "L1-1", "L1-2", "L1-3"]
    with pytest.warns(RuntimeWarning, match="not unique"):
        info = mne.create_info(names, 100.0, "seeg")
    values = np.random.default_rng(0).normal(size=(5, 9, 50))
    step = BipolarReref().fit(mne.EpochsArray(values, info, verbose=False))
    assert step.pairs_ == [("A3", "A4"), ("L1-0", "L1-1"), ("L1-1", "L1-2"), ("L1-2", "L1-3")]
    assert step.excluded_["A2-0"] == step.excluded_["A2-1"] == "its name occurs twice"
