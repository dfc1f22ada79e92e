"""PerSubject, and the scores and Displays by subject."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import skecog as se
from tests.decoding.planted import stack, subject


def linear():
    return make_pipeline(se.Flatten(), LogisticRegression())


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def decoded():
    X, y = stack(strength=0.3)
    model = make_pipeline(se.Crop((0.02, None)), se.SetDecoder(max_epochs=3, random_state=0))
    return model.fit(X, y), X, y


def test_it_equals_separate_fits_in_any_order():
    X, y = stack(strength=0.2)
    parts = subject(4, 0, strength=0.2), subject(6, 1, strength=0.2)
    expected = np.vstack([linear().fit(part, part.label).predict_proba(part) for part in parts])
    model, order = se.PerSubject(linear()).fit(X, y), np.random.default_rng(0).permutation(180)
    assert_allclose(model.predict_proba(X[order, ::-1]), expected[order])
    assert_allclose(model.predict_proba(parts[0][:, ::-1]), expected[:90])
    assert_array_equal(model.decision_function(X).argmax(axis=1), expected.argmax(axis=1))
    with pytest.raises(ValueError, match="subject='C'"):
        model.predict(parts[0].assign_coords(subject="C"))
    with pytest.raises(ValueError, match=r"lacks .*\['G4'\]"):
        model.predict(parts[0][:, :3].assign_coords(subject="A"))


def test_a_class_that_one_subject_lacks():
    X, y = stack()
    kept = (X.subject != "A").values | (y != "face")
    model = se.PerSubject(linear()).fit(X[kept], y[kept])
    assert not model.predict_proba(X[:90])[:, 0].any()
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
    with pytest.raises(ValueError, match="different classes"):
        model.decision_function(X)


def test_a_regressor():
    X = stack()[0].mean("time", skipna=False)
    y = X.values[:, 0] * np.repeat([1, -1], 90)
    assert se.PerSubject(Ridge(1e-6)).fit(X, y).score(X, y) == pytest.approx(1)


def test_differences_between_the_subjects_means_are_not_explained_variance():
    X, rng = stack()[0].mean("time", skipna=False)[30:], np.random.default_rng(0)
    y = rng.normal(size=150) + np.repeat([10, -10], [60, 90])
    model = se.PerSubject(Ridge()).fit(X[::2], y[::2])
    a = model.estimators_["A"].score(X.values[1:60:2, :4], y[1:60:2])
    b = model.estimators_["B"].score(X.values[61::2], y[61::2])
    assert model.score(X[1::2], y[1::2]) == pytest.approx(0.4 * a + 0.6 * b)
    assert max(a, b) < 0.1


def test_differences_between_the_subjects_means_are_no_correlation():
    rng = np.random.default_rng(0)
    y = se.stack_subjects({"A": rng.normal(5, 1, (200, 3)), "B": rng.normal(-5, 1, (200, 3))})
    X = se.as_trials(rng.normal(size=(400, 4))).assign_coords(subject=y.subject)
    model = se.PerSubject(Ridge()).fit(X[::2], y.values[::2])
    assert abs(se.metrics.pearson_scorer(model, X[1::2], y.values[1::2])) < 0.15
    assert abs(se.metrics.pearson_r(y[1::2], model.predict(X[1::2]))).max() < 0.25
    assert_allclose(se.metrics.pearson_r(y, y.values + np.repeat([0, 7], 200)[:, None]), 1)


def test_subject_scores(decoded):
    model, X, y = decoded
    correct = (model.predict(X) == y).reshape(2, 90).mean(axis=1)
    assert se.metrics.subject_scores(model, X, y).to_dict() == dict(zip("AB", correct, strict=True))
    assert (se.metrics.subject_scores(model, X, list(y), scoring="neg_log_loss") < 0).all()
    with pytest.raises(ValueError, match="no subject"):
        se.metrics.subject_scores(model, X.values, y)


def test_attention_display(decoded):
    model, X, _ = decoded
    X = X.copy()
    X[:45, 0] = np.nan
    display = se.plotting.AttentionMapDisplay.from_estimator(model, X)
    maps = model[-1].attention_map(model[0].transform(X)).values
    assert list(display.maps["A"].index) == ["G1", "G2", "G3", "G4"]
    assert_allclose(display.maps["A"].loc["G1"], maps[45:90, 0, :4].mean(axis=0), rtol=1e-5)
    assert_allclose(display.images_["B"].get_array(), maps[90:].mean(axis=0), rtol=1e-5)


def test_confusion_display(decoded):
    model, X, y = decoded
    display = se.plotting.SubjectConfusionDisplay.from_estimator(model, X, y)
    expected = confusion_matrix(y[90:], model.predict(X[90:]), normalize="true")
    assert_allclose(display.displays_["B"].im_.get_array(), 100 * expected)
    assert display.axes_[1].get_title() == f"Subject B: {np.trace(expected) / 3:.0%} correct"


def test_many_subjects_wrap_and_names_stay_text():
    labels = ["$\\a$", "b"] * 4
    subjects = np.repeat(["$\\b$", "B", "C", "D"], 2)
    display = se.plotting.SubjectConfusionDisplay.from_predictions(labels, labels, subjects)
    display.figure_.canvas.draw()
    assert len(display.axes_) == 4
    with pytest.raises(ValueError, match="needs 4"):
        display.plot(plt.subplots(1, 2)[1])


def test_training_display(decoded):
    model, ax = decoded[0], plt.subplots()[1]
    display = se.plotting.TrainingCurveDisplay.from_estimator(model, ax=ax)
    assert display.ax_ is ax
    assert_array_equal(display.lines_["valid_loss"].get_ydata(), model[-1].history_["valid_loss"])
    assert ax.lines[-1].get_xdata()[0] == model[-1].best_epoch_


def test_trials_may_be_text_for_a_pipeline_to_read():
    names = np.array(["a.png", "long.png"] * 4, object)
    X = xr.DataArray(names, dims="trial", coords={"subject": ("trial", list("AAAABBBB"))})
    lengths = FunctionTransformer(lambda X: [[len(name)] for name in X.values])
    y = [0, 1, 0, 1, 1, 0, 1, 0]
    assert se.PerSubject(make_pipeline(lengths, LogisticRegression())).fit(X, y).score(X, y) == 1


def test_targets_with_several_axes():
    X = stack()[0].mean("time", skipna=False)
    y = X.values[:, :4].reshape(-1, 2, 2)
    assert se.PerSubject(se.RidgeEncoder()).fit(X, y).score(X, y) > 0.99


def test_groups_reach_the_steps_that_take_them():
    X, y = stack(n=30)
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    model = se.PerSubject(make_pipeline(se.Flatten(), search))
    with pytest.raises(ValueError, match="groups"):
        model.fit(X, y)
    assert model.fit(X, y, groups=np.arange(60) // 3).score(X, y) > 0.9
    assert se.PerSubject(linear()).fit(X, y, groups=np.arange(60)).score(X, y) > 0.9


def test_a_score_on_repeats_of_training_stimuli_is_refused():
    X, y = stack()
    X = X.assign_coords(stimulus=("trial", np.arange(180) % 45))
    first = np.arange(180) % 90 < 45
    with pytest.raises(ValueError, match="StimulusKFold"):
        se.PerSubject(linear()).fit(X[first], y[first]).score(X[~first], y[~first])


def test_a_transformer_treats_each_subject_as_if_alone():
    X, order = stack()[0], np.random.default_rng(0).permutation(180)
    step = make_pipeline(se.BipolarReref(), se.Crop((0.02, None)))
    parts = {"A": subject(4, 0), "B": subject(6, 1)}
    expected = se.stack_subjects({name: step.fit_transform(part) for name, part in parts.items()})
    model = se.PerSubject(step)
    xr.testing.assert_equal(model.fit_transform(X), expected)
    shuffled = model.transform(X[order])
    for name in "electrode", "subject", "label":
        assert_array_equal(shuffled[name], expected[name][order])
    assert_array_equal(shuffled, expected[order])
    assert_array_equal(model.transform(X[:5]), expected[:5, :3])
    assert not hasattr(model, "predict")


def test_what_a_transformer_learns_is_cross_validated_ahead_of_a_joint_decoder():
    X, y = stack()
    X = X.mean("time", skipna=False) * np.repeat([1, 1000], 90)[:, None]
    scaled = se.PerSubject(StandardScaler()).fit(X[::2]).transform(X[1::2])
    expected = StandardScaler().fit(X[:90:2, :4].values).transform(X[1:90:2, :4].values)
    assert_allclose(scaled[:45, :4], expected)
    model = make_pipeline(se.PerSubject(StandardScaler()), se.LinearSetDecoder(random_state=0))
    assert cross_val_score(model, X, y, cv=[(np.arange(0, 180, 2), np.arange(1, 180, 2))]) > 0.9


def test_a_transformer_passes_scikit_learns_checks():
    results = check_estimator(se.PerSubject(StandardScaler()), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 44


def test_an_encoder_is_not_scored_on_repeats_of_its_training_stimuli():
    rng, stimulus = np.random.default_rng(0), np.tile(np.arange(20), 2)
    X = rng.normal(size=(20, 3))[stimulus]
    y = se.as_trials(X + 0.1 * rng.normal(size=X.shape), stimulus=stimulus)
    model = se.PerSubject(se.RidgeEncoder()).fit(X[:15], y[:15])
    assert model.score(X[15:20], y[15:20]) > 0.8
    with pytest.raises(ValueError, match="StimulusKFold"):
        model.score(X[20:], y[20:])


def test_an_encoders_channels_are_scored_by_name():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = se.as_trials(X + 0.1 * rng.normal(size=X.shape), channels=["G1", "G2", "G3"])
    expected = se.RidgeEncoder().fit(X[:40], y[:40]).score(X[40:], y[40:])
    model = se.PerSubject(se.RidgeEncoder()).fit(X[:40], y[:40])
    assert model.score(X[40:], y[40:, ::-1]) == pytest.approx(expected)


def test_images_of_bytes_are_scored_on_the_scale_of_their_reconstructions():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(100, 3, 3), dtype=np.uint8)
    subjects = np.array(["A", "B"] * 45 + ["A"] * 10)
    X = se.as_trials(images.reshape(100, 9) @ rng.normal(size=(9, 20)))
    X = X.assign_coords(subject=("trial", subjects))
    model = se.PerSubject(se.KernelRidgeReconstructor()).fit(X[:80], images[:80])
    X, images, subjects = X[80:], images[80:], subjects[80:]
    a, b = (model.estimators_[s].score(X[subjects == s], images[subjects == s]) for s in "AB")
    assert model.score(X, images) == pytest.approx(0.75 * a + 0.25 * b)
    assert min(a, b) > 0.9
