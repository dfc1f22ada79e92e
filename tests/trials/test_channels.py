"""The one rule for names, the one for kinds, and what a fitted model accepts."""

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import skecog as se
from skecog.trials import FittedInput, channel_kinds, match_names, read_trials

TIMES = np.arange(500) / 500 - 0.3
ON = (TIMES >= 0.02) & (TIMES < 0.32)
CLASS = np.arange(60) % 6


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def beside_noise(channel, **labels):
    values = lfilter([1], [1, -0.9], noise(60, 4, 500, seed=1))
    values[:, 2] = channel
    return se.as_trials(values, sfreq=500, tmin=-0.3, channels=["A1", "A2", "A3", "A4"], **labels)


@given(
    st.permutations(range(1, 14)), st.sampled_from(["g{}", "G{:03d}", "EEG G {}-Ref", "POL G{}"])
)
def test_spellings_of_one_electrode_match(order, spelling):
    found = match_names([f"G{i}" for i in order], [spelling.format(i) for i in range(1, 14)])
    assert_array_equal(found + 1, order)


def test_different_electrodes_and_ambiguous_names_do_not_match():
    assert_array_equal(match_names(["B'3", "G1-2", "G10"], ["B3", "G12", "G1"]), -1)
    assert_array_equal(match_names(["v1", "V1"], ["V01"]), -1)
    assert_array_equal(match_names(["v1", "V1"], ["POL V1", "POL v1"]), [1, 0])


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["TTL"], "trigger"),
        (["PD"], "trigger"),
        (["POL DC01", "POL DC02", "POL DC03"], "trigger"),
        (["EMG1", "EMG2", "EMG3", "EMG4"], "other"),
        (["HR"], "other"),
        (["HR1", "HR2"], "neural"),
        (["PD1", "PD2"], "neural"),
        (["DC1", "DC2", "DC3", "DC4"], "neural"),
        (["LTriG1", "LTriG2", "LTriG3"], "neural"),
    ],
)
def test_names_tell_the_kind_but_never_drop_a_lead(names, kind):
    assert channel_kinds(["G1", *names]).kinds.tolist() == ["neural"] + [kind] * len(names)


def test_the_signal_tells_an_amplifiers_inputs_from_a_lead():
    names, sample = ["G1", "G2", "DC1", "DC2", "DC3"], noise(8, 5, 100)
    assert channel_kinds(names, sample=sample).neural.all()
    sample[:, 2:] *= 500
    assert channel_kinds(names, sample=sample).neural.tolist() == [True] * 2 + [False] * 3


def test_without_neural_channels_the_others_are_the_data():
    assert channel_kinds("abc", ["misc", "eog", "stim"]).neural.tolist() == [True, True, False]


TRIGGERS = {
    "codes": (1 + CLASS[:, None]) * ON,
    "one class only": (CLASS[:, None] == 0) * ON + 0.01 * noise(60, 500),
    "a short pulse": (TIMES[150] == TIMES) + 0.02 * noise(60, 500),
    "a level for the whole trial": CLASS[:, None] * np.ones(500),
    "a slow photodiode": lfilter([0.2], [1, -0.8], ON) * (5 + CLASS[:, None]) + noise(60, 500) / 9,
    "flicker": (np.arange(500) // 4 % 2) * ON + 0.02 * noise(60, 500),
    "high-pass filtered": lfilter([1, -1], [1, -0.97], ON * 1.0) + 0.01 * noise(60, 500),
    "at any time": np.stack([np.roll(ON, 7 * i) for i in range(60)]) + 0.03 * noise(60, 500),
}


@pytest.mark.parametrize("unit", [1e-6, 1e3])
@pytest.mark.parametrize("kind", TRIGGERS)
def test_a_trigger_is_known_by_its_signal_under_any_name_and_type(kind, unit):
    with pytest.warns(UserWarning, match=r"\['A3'\] jump"):
        trials = beside_noise(unit * TRIGGERS[kind], channel_type="seeg")
    assert trials.channel_type.values.tolist() == ["seeg", "seeg", "stim", "seeg"]


RESPONSES = {
    "a huge evoked potential": 200 * np.exp(-(((TIMES - 0.1) / 0.02) ** 2)),
    "a gamma burst": 40 * np.sin(2 * np.pi * 55 * TIMES) * ON,
    "a sustained response": 10 * ON,
    "mains": 100 * np.sin(2 * np.pi * 50 * TIMES),
    "drift": 100 * TIMES,
    "offsets between runs": 1000 * (np.arange(60)[:, None] // 30),
    "pops": 90 * (np.arange(500) > 8 * np.arange(60)[:, None]) * (CLASS[:, None] == 0),
}


@pytest.mark.parametrize("kind", RESPONSES)
def test_strong_signals_and_artefacts_are_no_triggers(kind):
    assert "channel_type" not in beside_noise(RESPONSES[kind] + noise(60, 500)).coords


def test_spike_counts_and_a_flat_channel_are_no_triggers():
    counts = np.random.default_rng(0).poisson([[0.002], [0.01], [0.3], [4]], (60, 4, 500))
    assert "channel_type" not in se.as_trials(counts, sfreq=500, tmin=0).coords
    assert "channel_type" not in beside_noise(3.0).coords


def test_declared_triggers_are_believed():
    trials = beside_noise(TRIGGERS["codes"], triggers=["a01"])
    assert FittedInput.learn(read_trials(trials)).used.tolist() == [1, 2, 3]


def test_epochs_and_plain_arrays_are_looked_at_too():
    values = beside_noise(TRIGGERS["codes"], triggers=[]).values
    epochs = mne.EpochsArray(values, mne.create_info(4, 500.0, "ecog"), verbose=False)
    for X in (epochs, values):
        with pytest.warns(UserWarning, match="jump"):
            fitted = FittedInput.learn(read_trials(X))
        assert_array_equal(fitted.select(read_trials(values), "M").values, values[:, [0, 1, 3]])


def test_later_trials_are_matched_by_name_and_checked():
    X = se.as_trials(noise(20, 4, 9), sfreq=9, tmin=0, channels=["G1", "G2", "G3", "EKG"], bad="g2")
    fitted = FittedInput.learn(read_trials(X))
    assert list(fitted.excluded) == ["G2", "EKG"]

    def select(trials):
        return fitted.select(read_trials(trials), "Model").values

    respelled = X[:, [2, 0]].assign_coords(channel=["g03", "g01"])
    assert_array_equal(select(respelled), X[:, [0, 2]])
    assert_array_equal(select(3 * X[:1]), 3 * X[:1, [0, 2]])
    for other, message in [
        (X * 1e-3, "same unit"),
        (X * 1e3, "same unit"),
        (X[:, 1:], "lacks"),
        (X[..., 1:], "fitted on"),
        (se.as_trials(X, bad="G3"), r"\['G3'\] bad"),
    ]:
        with pytest.raises(ValueError, match=message):
            select(other)


def test_a_stack_keeps_regions_and_knows_what_may_be_read():
    a = se.as_trials(noise(2, 3), channels=["G1", "G2", "ECG"], bad=["G1"])
    b = se.as_trials(noise(1, 2), channels=["D1", "D2"])
    stack = se.stack_subjects({"A": a, "B": b.assign_coords(region=("channel", ["V1", "IT"]))})
    assert stack.region.values[-1].tolist() == ["V1", "IT", ""]
    assert_array_equal(read_trials(stack).neural_mask(), [[0, 1, 0], [0, 1, 0], [1, 1, 0]])


def test_each_subject_of_a_stack_keeps_its_own_types():
    types = {"A": ["ecog", "ecog", "eog"], "B": ["eog", "ecog", "ecog"]}
    subjects = {name: se.as_trials(noise(1, 3), channel_type=own) for name, own in types.items()}
    mask = read_trials(se.stack_subjects(subjects)).neural_mask()
    assert mask.tolist() == [[True, True, False], [False, True, True]]


def test_declared_triggers_are_believed_in_a_stack():
    trials = se.as_trials(noise(1, 3), channels=["A1", "A2", "PD"], triggers=[])
    assert read_trials(se.stack_subjects({"A": trials, "B": trials})).neural_mask().all()


def test_spectra_are_labelled_and_averaged_by_a_named_coordinate():
    values = noise(4, 2, 3)
    spectra = se.as_trials(values, freqs=[4, 8, 12], kind=list("baba"))
    assert spectra.dims == ("trial", "channel", "freq")
    means = se.average_repeats(spectra, "kind")
    assert means.kind.values.tolist() == ["a", "b"]
    np.testing.assert_allclose(means[0], values[1::2].mean(axis=0))
    with pytest.raises(ValueError, match=r"\['kind'\]"):
        se.average_repeats(spectra, "image")


@pytest.mark.parametrize("step", [1, 4, 20])
def test_the_sharp_responses_of_real_v1_are_no_triggers(data_dir, step):
    trials = se.datasets.fetch_macaque_v1_lfp(data_home=data_dir).trials[..., ::step]
    assert not FittedInput.learn(read_trials(trials)).excluded
