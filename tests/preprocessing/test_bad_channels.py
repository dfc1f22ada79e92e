import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skecog as se
from benchmarks import recordings
from skecog.preprocessing import FindBadChannels

TIMES = np.arange(-250, 500) / 500
NAMES = [f"A{n}" for n in range(1, 13)]


def brain(seed=0):
    """Slow waves of uneven size, with a little mains."""
    rng = np.random.default_rng(seed)
    waves = rng.normal(size=(20, 12, len(TIMES))).cumsum(axis=2) * rng.uniform(0.7, 1.4, (12, 1))
    return waves + 2 * np.sin(2 * np.pi * 50 * TIMES + rng.uniform(0, 7, (20, 1, 1)))


def spoiled(seed=0):
    X, white = brain(seed), np.random.default_rng(seed + 1).normal(size=(20, len(TIMES)))
    X[:, 1], X[:, 3] = 5, X[:, 3] / 100
    X[:, 5], X[:, 7] = X[:, 5] * 15, X[:, 7] + 6 * white
    X[:, 9] = (
        80 * np.sin(2 * np.pi * 50.03 * TIMES) + 9 * np.sin(2 * np.pi * 150.09 * TIMES) + white
    )
    return X


def labelled(X, **labels):
    return se.as_trials(X, **{"sfreq": 500, "tmin": -0.5, "channels": NAMES} | labels)


def kinds(step):
    return {channel: reason.split(":")[0] for channel, reason in step.reasons_.items()}


@given(st.integers(0, 50), st.floats(-7, 3), st.floats(-100, 100))
def test_each_kind_of_fault_is_found_in_any_unit(seed, exponent, offset):
    trials = labelled(((spoiled(seed) + offset) * 10**exponent).astype("f4"))
    expected = {"A2": "flat", "A4": "flat", "A6": "noisy", "A8": "noisy", "A10": "disconnected"}
    assert kinds(FindBadChannels().fit(trials)) == expected


def test_the_levels_are_those_planted():
    noise = np.random.default_rng(0).normal(size=(20, 12, len(TIMES)))
    levels = FindBadChannels().fit(labelled(2 * noise + 6 * np.sin(120 * np.pi * TIMES))).levels_
    assert_allclose(levels.mean(), [2, 2 * 2**0.5, 6 / 2**0.5], rtol=0.03)


def test_a_strong_response_another_type_and_rare_artefacts_are_no_fault():
    X = brain()
    X[:, 0, 250:] *= 20
    X[:3, 1] *= 50
    X[:, 8:] *= 30
    X[5, 2] = np.nan
    types = ["ecog"] * 8 + ["seeg"] * 3 + ["ecg"]
    assert FindBadChannels().fit(labelled(X, channel_type=types)).bads_ == []


def test_later_steps_follow_the_marks():
    trials = labelled(spoiled(), bad=["A12"])
    step = FindBadChannels().fit(trials)
    marked = step.transform(trials[:1, ::-1])
    assert_array_equal(marked, trials[:1])
    assert marked.channel[marked.bad].values.tolist() == [*step.bads_, "A12"]
    reference = make_pipeline(step, se.CommonAverageReref()).fit(trials)[-1]
    assert reference.excluded_ == step.reasons_ | {"A12": "marked bad"}
    assert make_pipeline(step, se.Flatten()).fit_transform(trials).shape == (20, 6 * len(TIMES))


def test_in_a_plain_array_they_become_absent():
    absent = np.isnan(FindBadChannels(sfreq=500).fit_transform(spoiled())).mean(axis=(0, 2))
    assert_array_equal(absent, np.isin(range(12), [1, 3, 5, 7, 9]))


def test_bad_parameters():
    with pytest.raises(ValueError, match="threshold=0.5"):
        FindBadChannels(0.5).fit(labelled(brain()))
    with pytest.raises(ValueError, match="to voltages"):
        make_pipeline(se.MorletAmplitude([9]), FindBadChannels()).fit(labelled(brain()))


@pytest.mark.usefixtures("data_dir")
def test_on_clinical_ecog():
    trials = recordings.clinical_ecog()
    assert FindBadChannels().fit(trials).bads_ == []
    size, rng = float(trials.sel(channel="C5").std()), np.random.default_rng(0)
    trials.loc[:, "C5"] += size * rng.normal(size=trials[:, 0].shape)
    trials.loc[:, "C40"] = size
    trials.loc[:, "BTM2"] = size * np.sin(2 * np.pi * 60 * trials.time.values)
    found = kinds(FindBadChannels().fit(trials))
    assert found == {"C5": "noisy", "C40": "flat", "BTM2": "disconnected"}
