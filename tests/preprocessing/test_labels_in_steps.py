import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import skecog as se

X = np.random.default_rng(0).normal(size=(4, 3, 200))
NAMES = ["A1", "A2", "A3"]
TRIALS = se.as_trials(X, sfreq=200, tmin=-0.5, channels=NAMES)


def test_flatten_leaves_out_triggers():
    trials = se.as_trials(TRIALS, channel_type=["ecog", "stim", "ecog"])
    flatten = se.Flatten().fit(trials)
    assert_array_equal(flatten.transform(trials), X[:, [0, 2]].reshape(4, -1))
    assert len(flatten.get_feature_names_out()) == 400
    assert se.stack_subjects({"A": trials}).electrode.values[0].tolist() == ["A1", "A3"]


def test_flatten_matches_each_subjects_electrodes():
    both = se.stack_subjects({"A": TRIALS, "B": TRIALS[:, :2]})
    flatten = se.Flatten().fit(both)
    turned = se.stack_subjects({"A": TRIALS[:, ::-1], "B": TRIALS[:, [1, 0]]})
    assert_array_equal(flatten.transform(turned), both.values.reshape(8, -1))
    with pytest.raises(ValueError, match="lacks the channels"):
        flatten.transform(se.stack_subjects({"A": TRIALS, "B": TRIALS[:, 1:]}))


def test_labels_are_checked_against_a_fit_on_a_plain_array():
    with pytest.raises(ValueError, match="sfreq=100 contradicts"):
        se.Crop((0, 0.3), sfreq=100, tmin=-0.5).fit(X).transform(TRIALS)
    reref = se.BipolarReref(channels=NAMES).fit(X)
    assert_array_equal(reref.transform(TRIALS[:, ::-1]), reref.transform(X))


def test_the_columns_of_a_table_name_its_channels():
    table = pd.DataFrame([[1.0, 7, 3, 99]], columns=["A1", "A3", "A2", "EKG"])
    assert_array_equal(se.BipolarReref().fit_transform(table), [[-2, -4]])
    assert se.as_trials(table).channel.values.tolist() == list(table)


def test_time_must_come_last():
    with pytest.raises(ValueError, match="must come last"):
        se.Crop((0, 0.1)).fit(TRIALS.rename(channel="site").transpose("trial", "time", "site"))


def test_labels_in_other_forms_are_read_or_refused():
    runs = se.stack_subjects({s: TRIALS.assign_coords(run=r) for s, r in [("A", 1), ("B", 2)]}).run
    assert runs.values.tolist() == [1] * 4 + [2] * 4
    mask = [False, False, True]
    assert se.as_trials(X[..., 0], bad=np.array(mask, object)).bad.values.tolist() == mask
    with pytest.raises(ValueError, match="Pass bad="):
        se.as_trials(TRIALS, bads="A1")
