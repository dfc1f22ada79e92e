import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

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


def test_flatten_never_reads_a_bad_channel():
    flatten = se.Flatten().fit(se.as_trials(TRIALS, bad=["A1"]))
    assert flatten.excluded_ == {"A1": "marked bad"}
    assert flatten.get_feature_names_out()[0] == "A2|-0.5s"
    for trials in (TRIALS, TRIALS[:, [2, 1]], X):
        assert_array_equal(flatten.transform(trials), X[:, 1:].reshape(4, -1))
    with pytest.raises(ValueError, match=r"\['A3'\] bad"):
        flatten.transform(se.as_trials(TRIALS, bad=["A3"]))
    both = se.stack_subjects({"A": TRIALS, "B": TRIALS})
    both = both.assign_coords(bad=(both.subject == "B") & (both.electrode == "A3"))
    rows = se.Flatten().fit_transform(both).values
    assert_array_equal(np.isnan(rows).sum(axis=1), [0] * 4 + [200] * 4)


def test_an_unnamed_trigger_reaches_no_table_and_no_reference():
    x = np.random.default_rng(0).normal(size=(20, 4, 200))
    x[:, 1] = np.outer(np.arange(20) % 2 + 1, np.arange(200) // 20 == 5)
    for step in (se.Flatten(), se.CommonAverageReref()):
        with pytest.warns(UserWarning, match="triggers"):
            assert list(step.fit(x).excluded_) == [1]


@pytest.mark.parametrize(
    "setting", [{"transform_output": "pandas"}, {"enable_metadata_routing": True}]
)
def test_scikit_learns_global_settings_change_no_score(setting):
    y, groups = np.arange(24) % 2, np.arange(24) // 4
    x = np.random.default_rng(0).normal(size=(24, 4, 200)) * (1 + y[:, None, None])
    inner = se.MorletAmplitude([20]), FunctionTransformer(np.log), se.WindowAverage([(0, 0.3)])
    steps = se.CommonAverageReref(), se.Batched(make_pipeline(*inner)), se.Flatten()
    model, trials = make_pipeline(*steps, RidgeClassifier()), se.as_trials(x, sfreq=200, tmin=-0.5)
    expected = cross_val_score(model, trials, y, cv=GroupKFold(3), groups=groups)
    given = (
        {"params": {"groups": groups}}
        if "enable_metadata_routing" in setting
        else {"groups": groups}
    )
    with sklearn.config_context(**setting):
        assert_array_equal(cross_val_score(model, trials, y, cv=GroupKFold(3), **given), expected)
    assert expected.mean() > 0.8


@pytest.mark.parametrize(
    ("step", "change"),
    [
        (se.BandpassFilter(5, 40), {"high": 10}),
        (se.NotchFilter(50), {"width": 9}),
        (se.BaselineDB(), {"mode": "pooled"}),
        (se.Crop((0, 0.1)), {"window": (0, 0.2)}),
    ],
)
def test_fitted_state_follows_neither_later_parameters_nor_a_failed_refit(step, change):
    trials = abs(TRIALS)
    expected = step.fit_transform(trials)
    assert_array_equal(step.set_params(**change).transform(trials), expected)
    with pytest.raises(ValueError, match="NaN"):
        step.fit(trials.where(trials < 2)[..., :150])
    assert_array_equal(step.transform(trials), expected)
