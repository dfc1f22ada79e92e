"""PerSubject, and the scores and Displays by subject."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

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
