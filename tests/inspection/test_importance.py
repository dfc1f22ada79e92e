import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skecog as se
from skecog.inspection import importance


def discriminant(*steps):
    return make_pipeline(*steps, se.Flatten(), LinearDiscriminantAnalysis("lsqr", "auto"))


def planted(n_channels, channel, seed=0, n_times=12):
    """The class shows in one channel, at 0.05 s."""
    rng = np.random.default_rng(seed)
    y, X = np.arange(200) % 2, rng.normal(size=(200, n_channels, n_times))
    X[:, channel, n_times * 5 // 12] += 3 * y
    names = [f"G{i + 1}" for i in range(n_channels)]
    region = ["V1" if i < 2 else "IT" for i in range(n_channels)]
    trials = se.as_trials(
        X, sfreq=100 * n_times / 12, tmin=0, channels=names, stimulus=np.arange(200)
    )
    return trials.assign_coords(region=("channel", region)), y


def test_it_agrees_with_scikit_learn_on_a_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 4)), columns=list("abcd"))
    y = X @ [2, 1, 0, -0.5] + rng.normal(size=600)
    model = Ridge().fit(X, y)
    theirs = permutation_importance(model, X, y, n_repeats=20, random_state=0).importances_mean
    np.testing.assert_allclose(importance(model, X, y, n_repeats=20), theirs, atol=0.04)


def test_it_peaks_at_the_planted_channel_and_time_and_leaves_the_input_alone():
    X, y = planted(4, 2)
    before, model = X.copy(), discriminant().fit(X[:100], y[:100])
    by_channel, by_time = (
        importance(model, X[100:], y[100:], over) for over in ("channel", "time")
    )
    assert (by_channel.idxmax(), float(by_time.idxmax())) == ("G3", pytest.approx(0.05))
    assert float(by_channel.max()) == pytest.approx(float(by_channel.score) - 0.5, abs=0.08)
    assert np.sort(np.abs(by_channel))[-2] < 0.05
    assert importance(model, X[100:], y[100:], groups="region").idxmax() == "IT"
    assert importance(model, X[:100], y[:100]).idxmax() == "G3"
    assert X.identical(before)


def test_a_model_of_shuffled_labels_relies_on_nothing():
    X, y = planted(4, 2)
    y = np.random.default_rng(0).permutation(y)
    assert np.abs(importance(discriminant().fit(X[:100], y[:100]), X[100:], y[100:])).max() < 0.1


def test_a_long_axis_is_shuffled_in_stretches():
    X, y = planted(1, 0, n_times=120)
    model = make_pipeline(se.Flatten(), LogisticRegression()).fit(X[:100], y[:100])
    for width in None, 0.02:
        found = importance(model, X[100:], y[100:], "time", width=width, n_repeats=1)
        assert found.shape == (120,)
        assert float(found.idxmax()) == pytest.approx(0.05, abs=(width or 0.005) / 2 + 1e-3)


def test_each_subject_of_a_stack_gets_its_own_channels():
    (a, y), (b, _) = planted(4, 3), planted(2, 0, seed=1)
    train, test = (
        se.stack_subjects({"A": a[s], "B": b[s]}) for s in (slice(100), slice(100, None))
    )
    labels = np.tile(y[:100], 2)
    model = se.PerSubject(discriminant()).fit(train, labels)
    found = importance(model, test, labels, n_repeats=2)
    assert found.electrode.isel(channel=found.argmax("channel")).values.tolist() == ["G4", "G1"]
    assert found.sel(subject="B").isnull().values.tolist() == [False, False, True, True]
    by_time = importance(model, test, labels, "time", n_repeats=1)
    np.testing.assert_allclose(by_time.idxmax("time"), 0.05)
    by_region = importance(model, test, labels, groups="region", n_repeats=1)
    assert by_region.idxmax("region").values.tolist() == ["IT", "V1"]


def test_frequencies_of_a_model_without_them_are_bands_of_the_spectrum():
    rng = np.random.default_rng(0)
    y, times = np.arange(120) % 2, np.arange(64) / 128
    X = rng.normal(size=(120, 2, 64))
    X[:, 0] += 2 * y[:, None] * np.sin(2 * np.pi * 22 * times + rng.uniform(0, 7, (120, 1)))
    X = se.as_trials(X, sfreq=128, tmin=0)
    power = FunctionTransformer(lambda trials: np.var(np.asarray(trials), axis=2))
    model = make_pipeline(power, LogisticRegression()).fit(X[:60], y[:60])
    found = importance(model, X[60:], y[60:], "freq", n_repeats=2)
    peak = found[int(found.argmax("freq"))]
    assert peak.low < 22 < peak.high
    assert found.sel(freq=slice(0, 12)).max() < 0.05 < peak


def test_the_simulators_sites_times_and_band():
    data = se.datasets.make_visual_ecog(
        240, 1, grids=(2, 2), sfreq=200, image_size=16, random_state=0
    )
    X = data.trials["A"]
    truth = data.truth["A"]
    y = truth.gamma.values[X.stimulus.values, 0]
    windows = [(start, start + 0.2) for start in np.arange(-0.4, 0.5, 0.2)]
    steps = se.MorletAmplitude([5, 11, 22, 36, 75]), se.WindowAverage(windows)
    model = make_pipeline(*steps, se.Flatten(), StandardScaler(), Ridge(30)).fit(X[:160], y[:160])
    test = X[160:], y[160:]
    assert importance(model, *test, "freq", n_repeats=2).idxmax() == truth.gamma_freq
    assert truth.responsive.sel(channel=importance(model, *test, n_repeats=2).idxmax())
    by_window = importance(model, *test, "time", after="windowaverage")
    assert float(by_window.idxmax()) == pytest.approx(truth.gamma_latency, abs=0.05)


def test_new_trials_of_training_stimuli_are_refused():
    X, y = planted(4, 2)
    X = X.assign_coords(stimulus=("trial", np.arange(200) % 100))
    model = se.LinearSetDecoder().fit(X[:100], y[:100])
    assert importance(model, X[:100], y[:100], n_repeats=1).idxmax() == "G3"
    with pytest.raises(ValueError, match="StimulusKFold"):
        importance(model, X[100:], y[100:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"over": "site"}, "over='site'"),
        ({"over": "time", "width": 50}, "Times are in seconds"),
        ({"width": 2}, "times and frequencies"),
        ({"groups": "lobe"}, "groups='lobe'"),
        ({"groups": [0, 1]}, "each of 4"),
        ({"after": "morlet"}, "after='morlet'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    X, y = planted(4, 2)
    with pytest.raises(ValueError, match=message):
        importance(discriminant().fit(X, y), X, y, **settings)
