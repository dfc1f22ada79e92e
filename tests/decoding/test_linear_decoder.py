"""LinearSetDecoder: its coefficients and patterns, other gains, and new subjects."""

import subprocess
import sys
import warnings
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score, learning_curve
from sklearn.pipeline import make_pipeline

import skecog as se
from tests.decoding.planted import stack, subject


def decoder(**settings):
    return se.LinearSetDecoder(**{"n_splits": 3, "random_state": 0} | settings)


@cache
def planted():
    """A wave on G2 at 0.2 s, and a 40 Hz burst on G4 at 0.75 s. G1 has only G2's noise."""
    rng, y, t = np.random.default_rng(0), np.arange(300) % 2, np.arange(200) / 200
    X = rng.normal(size=(300, 6, 200))
    X[:, :2] += 2 * rng.normal(size=(300, 1, 200))
    X[:, 1] += y[:, None] * 2 * np.exp(-(((t - 0.2) / 0.03) ** 2))
    burst = np.sin(2 * np.pi * (40 * t + rng.random((300, 1)))) * np.exp(
        -(((t - 0.75) / 0.08) ** 2)
    )
    X[:, 3] += y[:, None] * 1.5 * burst
    X = se.as_trials(X, sfreq=200, tmin=0, channels=[f"G{i}" for i in range(1, 7)], subject="A")
    return decoder().fit(X[:200], y[:200]), X, y


def peak(values):
    at = values.isel(values.argmax(...))
    return {dim: at[dim].item() for dim in values.dims}


def test_it_never_loads_torch(tmp_path):
    script = f"""
import sys, numpy as np, skecog as se
X, y = np.random.default_rng(0).normal(size=(20, 2, 32)), np.arange(20) % 2
se.LinearSetDecoder(n_splits=2).fit(X, y).save({str(tmp_path / "model")!r})
loaded = se.LinearSetDecoder.load({str(tmp_path / "model")!r})
loaded.score(X, y), loaded.patterns_, se.PerSubject
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_finds_the_signal_and_nothing_in_shuffled_labels():
    model, X, y = planted()
    assert model.score(X[200:], y[200:]) > 0.9
    shuffled = np.random.default_rng(1).permutation(y)
    assert decoder().fit(X[:100], shuffled[:100]).score(X[100:], shuffled[100:]) < 0.6


def test_patterns_peak_at_the_planted_electrode_time_and_band():
    patterns = planted()[0].patterns_.sel(subject="A", label=1)
    assert peak(patterns["waveform"]) == {"electrode": "G2", "time": pytest.approx(0.2, abs=0.02)}
    expected = {"freq": pytest.approx(40, rel=0.2), "window": pytest.approx(0.75, abs=0.06)}
    assert peak(patterns["power"]) == {"electrode": "G4", **expected}


def test_patterns_find_the_simulators_theta_at_its_sites():
    timing = {"sfreq": 250, "tmin": -0.2, "duration": 0.9, "line_freq": None}
    data = se.datasets.make_visual_ecog(180, 1, grids=(4, 2), random_state=0, **timing)
    X, responsive = data.trials["A"], data.truth["A"]["responsive"].values
    power = np.square(decoder().fit(X, X.label).patterns_["power"]).mean("label")
    expected = {"freq": pytest.approx(5, abs=3.5), "window": pytest.approx(0.42, abs=0.06)}
    assert peak(power.mean("electrode")) == expected
    by_site = power.max(["freq", "window"]).values
    assert by_site[responsive].min() > by_site[~responsive].max()


def test_a_channel_that_only_cancels_noise_has_a_weight_but_no_pattern():
    model = planted()[0]
    weights = model.coef_["waveform"] + model.coef_["damped"]
    for values, is_large in (weights, True), (model.patterns_["waveform"], False):
        around = values.sel(label=1, time=slice(0.17, 0.23)).mean("time")
        assert (abs(around.sel(electrode="G1")) > 0.4 * around.sel(electrode="G2")) == is_large


def test_coefficients_and_patterns_agree_with_the_predictions():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = rng.uniform(-1, 1, size=(200, 3)) + np.outer(y, [0.6, 0, 0.3])
    model, scaled = decoder().fit(X, y), (X - X.mean(axis=0)) / X.std(axis=0)
    log_odds = np.diff(np.log(model.predict_proba(X)))[:, 0]
    slopes = np.linalg.lstsq(scaled, log_odds - log_odds.mean())[0]
    assert_allclose(model.coef_["waveform"].diff("label")[0], slopes, atol=1e-4)
    assert_allclose(model.patterns_["waveform"][1], np.corrcoef(X.T, log_odds)[3, :3], atol=1e-4)


def test_a_stack_of_spectra_is_labelled():
    X = {"A": np.ones((30, 2, 3, 4)), "B": np.ones((30, 3, 3, 4))}
    rng, labels = np.random.default_rng(0), {"sfreq": 10, "tmin": 0, "freqs": [8, 16, 32]}
    X = se.stack_subjects({s: se.as_trials(rng.normal(x), **labels) for s, x in X.items()})
    coef = decoder(views=["waveform"]).fit(X, np.arange(60) % 2).coef_
    assert list(coef) == ["waveform"]
    assert coef.sel(subject="B").sizes == {"label": 2, "electrode": 3, "freq": 3, "time": 4}
    assert_allclose([*coef.freq, *coef.time], [8, 16, 32, 0, 0.1, 0.2, 0.3])


def test_the_display_draws_the_patterns():
    model = planted()[0]
    display = se.plotting.PatternDisplay.from_estimator(make_pipeline(model), label=0)
    assert [key[1:] for key in display.meshes_] == [
        ("waveform", "time"),
        ("power", "freq"),
        ("power", "window"),
    ]
    assert_allclose(
        display.meshes_["A", "waveform", "time"].get_array(), model.patterns_.waveform[0]
    )
    assert display.meshes_["A", "power", "freq"].get_array().min() == model.patterns_.power[0].min()
    with pytest.raises(ValueError, match="label='face'"):
        se.plotting.PatternDisplay(model.patterns_, "face").plot()
    X, y = stack(n=30)
    counts = decoder().fit(X.mean("time", skipna=False), y)
    assert len(se.plotting.PatternDisplay.from_estimator(counts).axes_) == 2
    plt.close("all")


@pytest.mark.parametrize("gain", [1e-6, 0.8, 2])
def test_no_gain_changes_a_prediction_from_voltages(gain):
    model, X, _ = planted()
    assert model.gain_correction_ == "trial"
    assert_allclose(model.predict_proba(gain * X[:9]), model.predict_proba(X[:9]), atol=1e-9)


def test_scaling_trials_does_not_turn_a_large_offset_into_noise():
    _, X, y = planted()
    X = X + 1e4 * np.arange(1, 7)[:, None]
    assert decoder(views=["waveform"]).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.85


def test_trials_are_not_divided_by_the_size_of_a_common_artefact():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    artefact = rng.lognormal(1.6, 0.5, (400, 1, 1)) * rng.normal(size=(400, 1, 20))
    X = rng.normal(size=(400, 8, 20)) + artefact
    X[:, :3, 5:15] += 4 + 0.7 * y[:, None, None]
    scores = [
        decoder(gain_correction=mode).fit(X[:200], y[:200]).score(X[200:], y[200:])
        for mode in ("trial", "auto")
    ]
    assert scores[0] < 0.75 < 0.87 < scores[1]


@pytest.mark.parametrize("kind", ["amplitude", "counts"])
def test_where_the_size_tells_the_class_a_gain_is_found_from_all_trials(kind):
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    level = np.broadcast_to(1 + 0.3 * y[:, None, None], (400, 4, 32))
    X = rng.normal(0, level) if kind == "amplitude" else rng.poisson(level)
    model = decoder().fit(X[:200], y[:200])
    assert model.gain_correction_ == "batch"
    with warnings.catch_warnings(action="error"):  # trials of one class are no change of gain
        assert min(model.score(X[200 + k :: 2], y[200 + k :: 2]) for k in (0, 1)) > 0.8
    for gain in 0.5, 2:
        with pytest.warns(UserWarning, match="times as large"):
            assert model.score(gain * X[200:], y[200:]) > model.score(X[200:], y[200:]) - 0.03
    with pytest.raises(ValueError, match="same unit"):
        model.predict(1000 * X)


def test_the_subject_whose_gain_changed_is_named():
    X, y = stack()
    model = decoder(gain_correction="batch").fit(X, y)
    with pytest.warns(UserWarning, match="trials of subject 'B' are 2 times as large"):
        model.predict(X * np.repeat([1, 2], 90)[:, None, None])


def test_noise_scores_at_chance_with_three_images_in_each_class():
    ids = np.tile(np.arange(21), 20)
    X = se.as_trials(np.random.default_rng(0).normal(size=(420, 5)), stimulus=ids)
    accuracy = cross_val_score(decoder(), X, ids % 7, cv=se.StimulusKFold(5)).mean()
    assert accuracy == pytest.approx(1 / 7, abs=0.05)


@pytest.mark.parametrize(
    ("sizes", "class_weight", "expected"),
    [
        ([2, 3], None, 0.5),
        ([2, 3], "balanced", 0.5),
        ([2, 8], None, 0.2),
        ([2, 8], "balanced", 0.5),
    ],
)
def test_the_priors_ignore_a_difference_of_one_image(sizes, class_weight, expected):
    ids = np.tile(np.arange(sum(sizes)), 100)
    X = se.as_trials(np.random.default_rng(0).normal(size=(len(ids), 2)), stimulus=ids)
    model = decoder(class_weight=class_weight).fit(X, ids >= sizes[0])
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(expected, abs=0.02)


def test_a_channel_that_was_bad_in_fit_is_never_read():
    X = subject(4, 0, strength=0.2).assign_coords(bad=("channel", np.arange(4) == 1))
    model, spoiled = decoder().fit(X, X.label), X.drop_vars("bad").copy()
    spoiled[:, 1] = 1e9
    assert model.excluded_ == {None: ["G2"]}
    assert_array_equal(model.predict_proba(spoiled), model.predict_proba(X))


def test_a_trial_without_any_channel_is_named():
    model, X, y = planted()
    X = X.where(xr.DataArray(np.arange(300) != 7, dims="trial"))
    for call in model.predict, lambda X: decoder().fit(X, y):
        with pytest.raises(ValueError, match="trial 7"):
            call(X)


def test_repeats_of_training_stimuli_are_not_scored():
    X = subject(4, 0).assign_coords(stimulus=("trial", np.arange(90) % 30))
    with pytest.raises(ValueError, match="StimulusKFold"):
        cross_val_score(decoder(), X, X.label.values, cv=3, error_score="raise")
    with pytest.warns(UserWarning, match="StimulusKFold"):
        decoder().fit(X[:60], X.label[:60]).predict(X[60:])


def test_a_failed_refit_or_adaptation_leaves_the_last_fit(monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    X, y = stack(n=30)
    model, new = decoder().fit(X, y), subject(3, 4, name="C")
    before = model.predict_proba(X)
    monkeypatch.setattr("skecog.decoding._linear_decoder.fit_subjects", interrupt)
    for method in model.fit, model.adapt:
        with pytest.raises(KeyboardInterrupt):
            method(new, new.label)
    assert_array_equal(model.predict_proba(X), before)
    assert list(model.excluded_) == ["A", "B"]


def alike(seed, name, order=slice(None), **labels):
    """Subjects whose classes look the same on the same four electrodes."""
    X = subject(4, 0, strength=0.5, name=name)
    noise = np.random.default_rng(seed).normal(size=X.shape)
    X = X.groupby("label").mean().sel(label=X.label).assign_coords(X.coords) + noise
    return se.as_trials(X.transpose("trial", ...), **labels)[:, order]


@pytest.mark.filterwarnings("error")
def test_a_new_subject_is_matched_by_names_in_any_spelling_and_order():
    X = se.stack_subjects({name: alike(seed, name) for seed, name in enumerate("AB", 1)})
    model = decoder(transfer="names").fit(X, X.label)
    new = alike(3, "C", [3, 1, 0], channels=["EEG G01-Ref", "g2", "G3", "G04"])
    assert model.transfer_weight_ > 0.5
    assert model.score(3 * new, new.label) > 0.85
    with pytest.warns(UserWarning, match="electrodes match"):
        decoder().fit(X, X.label).predict(new)
    with pytest.raises(ValueError, match="transfer=None .* adapt"):
        decoder(transfer=None).fit(X, X.label).predict(new)


@pytest.mark.filterwarnings("ignore:.*electrodes match")
def test_positions_outrank_names():
    x, y = np.array([0.0, 10, 0, 10]), np.array([0.0, 0, 10, 10])
    known = alike(1, "A", x=x, y=y)
    model = decoder().fit(known, known.label)
    new = alike(2, "B", x=x + 2, y=y - 3, channels=["G4", "G3", "G2", "G1"])
    assert model.score(new, new.label) > 0.9
    assert decoder(transfer="names").fit(known, known.label).score(new, new.label) < 0.7
    with pytest.raises(ValueError, match="none of their electrodes"):
        model.predict(alike(2, "B", x=x + 50, y=y))


@pytest.mark.filterwarnings("ignore:.*electrodes match")
def test_positions_that_are_all_zero_are_unknown():
    zeros = dict.fromkeys("xyz", ("channel", np.zeros(4)))
    known, new = (alike(seed, name).assign_coords(zeros) for seed, name in enumerate("AB", 1))
    assert decoder().fit(known, known.label).score(new[:, ::-1], new.label) > 0.9


def test_names_that_meant_nothing_among_the_known_subjects_are_not_trusted():
    X = se.stack_subjects({f"S{seed}": subject(4, seed) for seed in range(4)})
    model = decoder(transfer="names").fit(X, X.label)
    assert model.transfer_weight_ < 0.1
    assert model.predict_proba(subject(4, 9, name="new")).max(axis=1).mean() < 0.5


def test_adapt_borrows_from_matching_electrodes():
    known, scores = alike(1, "A"), []
    for names in ["G1", "G2", "G3", "G4"], ["H1", "H2", "H3", "H4"]:
        new = alike(2, "B", slice(None, None, -1), channels=names)
        model = decoder().fit(known, known.label).adapt(new[:9], new.label[:9])
        scores.append(model.predict_proba(new[9:])[np.arange(81), np.arange(81) % 3].mean())
    assert scores[0] > scores[1] + 0.05


def test_save_and_load_keep_patterns_and_transfer(tmp_path):
    X = se.stack_subjects({name: alike(seed, name) for seed, name in enumerate("AB", 1)})
    model = decoder(transfer="names", gain_correction="batch").fit(X, X.label)
    model.save(tmp_path / "model")
    loaded = se.LinearSetDecoder.load(tmp_path / "model")
    xr.testing.assert_identical(loaded.patterns_, model.patterns_)
    for trials in X, alike(3, "C"):
        assert_array_equal(loaded.predict_proba(trials), model.predict_proba(trials))


@pytest.mark.filterwarnings("error")
def test_a_learning_curve_has_every_subject_in_its_smallest_set():
    X, y = stack()
    X = X.assign_coords(stimulus=("trial", np.arange(180) % 90))
    settings = {"cv": se.StimulusKFold(2), "train_sizes": [0.3], "error_score": "raise"}
    assert learning_curve(decoder(transfer=None), X, y, **settings)[2].min() > 0.8


@pytest.mark.parametrize(
    "setting",
    [{"views": "gamma"}, {"views": ["power"]}, {"n_splits": 1}, {"transfer": True}],
    ids=str,
)
def test_a_wrong_parameter_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))}="):
        decoder(**setting).fit(*stack())
