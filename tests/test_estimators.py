"""What every estimator promises. scikit-learn's own checks use only 2-D data, so ours follow."""

import inspect
import pickle
import sys
from contextlib import suppress

import mne
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import skecog as se
from skecog.model_selection import _splits

ESTIMATORS = sorted(
    name
    for name in se.__all__
    if isinstance(item := getattr(se, name), type) and issubclass(item, BaseEstimator)
)
TIMING = {"sfreq": 200, "tmin": 0}
ROWS = {"image_shape": (1, -1), "value_range": None}
NETWORK = {"model": "resnet18", "layers": "layer1", "image_size": 16, "cache": False}
PIXEL_ENCODER = make_pipeline(se.PixelFeatures(4), se.RidgeEncoder())
FREQS = [10.0, 20.0]
# These settings only adapt sizes, or say what a plain array does not.
INSTANCES = {
    "BandAverage": se.BandAverage({"low": (0, 15)}, freqs=10.0),
    "BandedRidgeEncoder": se.BandedRidgeEncoder(2, n_iter=5),
    "BandpassFilter": se.BandpassFilter(5, 60, sfreq=200),
    "BaselineDB": se.BaselineDB((None, 0), **TIMING),
    "BaselineZScore": se.BaselineZScore((None, None), **TIMING),
    "Batched": se.Batched(
        make_pipeline(se.NotchFilter(50, sfreq=200), se.MorletAmplitude(FREQS, sfreq=200))
    ),
    "BayesianReconstructor": se.BayesianReconstructor(encoder=PIXEL_ENCODER, **ROWS),
    "BipolarReref": se.BipolarReref(),
    "CNNFeatures": se.CNNFeatures(**NETWORK, **ROWS),
    "CommonAverageReref": se.CommonAverageReref(),
    "Crop": se.Crop((0.005, None), **TIMING),
    "FindBadChannels": se.FindBadChannels(sfreq=200),
    "Flatten": se.Flatten(),
    "GaborFeatures": se.GaborFeatures(image_size=8, **ROWS),
    "PixelFeatures": se.PixelFeatures(8, **ROWS),
    "ImageIdentifier": se.ImageIdentifier(se.CNNFeatures(**NETWORK), **ROWS),
    "ImageReconstructor": se.ImageReconstructor(max_epochs=1, width=2, random_state=0, **ROWS),
    "KernelRidgeReconstructor": se.KernelRidgeReconstructor(**ROWS),
    "LinearSetDecoder": se.LinearSetDecoder(random_state=0),
    "MorletAmplitude": se.MorletAmplitude(FREQS, sfreq=200),
    "NotchFilter": se.NotchFilter(50, sfreq=200),
    "PerSubject": se.PerSubject(LogisticRegression()),
    "ReceptiveFieldEncoder": se.ReceptiveFieldEncoder(
        se.PixelFeatures((1, 10), grey=True), n_landmarks=30, **ROWS
    ),
    "RejectArtifacts": se.RejectArtifacts(),
    "Resample": se.Resample(100, sfreq=200),
    "RidgeEncoder": se.RidgeEncoder(),
    "SetDecoder": se.SetDecoder(max_epochs=2, random_state=0),
    "WindowAverage": se.WindowAverage([(0, None)], **TIMING),
}
TRANSFORMERS = [name for name in INSTANCES if hasattr(INSTANCES[name], "transform")]
FEATURES = [name for name in INSTANCES if name.endswith("Features")]
STEPS = [name for name in TRANSFORMERS if name not in FEATURES]
FROM_IMAGES = [*FEATURES, "ReceptiveFieldEncoder"]
TO_IMAGES = [name for name in INSTANCES if name.endswith(("Reconstructor", "Identifier"))]
FROM_TRIALS = [name for name in ESTIMATORS if name not in FROM_IMAGES]
N = 36
LABELS = np.arange(N) % 2
STIMULUS = np.arange(N) % 18

pytestmark = pytest.mark.filterwarnings("ignore:Baseline.*flat")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_checks(name):
    results = check_estimator(INSTANCES[name], on_skip=None)
    # Fewer apply to an estimator that is no transformer, regressor or classifier.
    least = 41 if name == "ImageIdentifier" else 44
    assert sum(result["status"] == "passed" for result in results) >= least


def example(name, form):
    """An estimator, and data in which the class is planted."""
    rng, estimator = np.random.default_rng(0), clone(INSTANCES[name])
    if "image_shape" in estimator.get_params():
        estimator.set_params(image_shape=None, value_range=(0, 1))
    if name == "ReceptiveFieldEncoder":
        estimator.set_params(features=se.PixelFeatures(4))
    if name == "PerSubject":
        estimator.set_params(
            estimator=make_pipeline(se.Flatten(), StandardScaler(), LogisticRegression())
        )
    images = rng.random((18, 8, 8, 3))[STIMULUS] * (0.4 + 0.6 * LABELS[:, None, None, None])
    if name in FEATURES:
        return estimator, images, LABELS
    wave = np.sin(np.arange(40) * np.pi / 10) * [[1], [0], [3], [0]]
    X = 20 + rng.normal(size=(N, 4, 40)) + 3 * wave * LABELS[:, None, None]
    labels = {"channels": ["A1", "A2", "A3", "A4"], "stimulus": STIMULUS}
    if name == "BandAverage":
        X, labels = np.stack([X, X], axis=2), labels | {"freqs": [0.0, 10.0]}
    if form != "array":
        X = se.as_trials(X, **TIMING, **labels)
    if form == "Epochs" and X.ndim == 3:
        info = mne.create_info(labels["channels"], 200.0, "ecog")
        X = mne.EpochsArray(X.values, info, metadata=X.stimulus.to_dataframe("s"), verbose=False)
    if name in TO_IMAGES:
        return estimator, X, images
    if name in FROM_IMAGES:
        return estimator, images, values(X)[..., 5] if form == "array" else se.as_trials(X)[..., 5]
    if name.endswith("Encoder"):
        return estimator, X, rng.normal(size=(N, 2, 3)) + 4 * LABELS[:, None, None]
    return estimator, X, LABELS


def output(estimator, X):
    methods = ("transform", "predict_proba", "decision_function", "predict")
    return np.asarray(next(getattr(estimator, m) for m in methods if hasattr(estimator, m))(X))


def values(X):
    return X.get_data() if isinstance(X, mne.BaseEpochs) else np.array(X)


@pytest.mark.parametrize("form", ["array", "labelled", "Epochs"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_contract_holds_beyond_two_dimensions(name, form):
    estimator, X, y = example(name, form)
    before = values(X), values(y)
    expected = output(estimator.fit(X, y), X)
    assert len(expected) == N
    assert np.isfinite(expected).all()
    assert expected.std(axis=0).any()

    def same(result, rows=slice(None)):
        assert_allclose(result, expected[rows], rtol=1e-5, atol=1e-6 * np.abs(expected).max())

    same(output(pickle.loads(pickle.dumps(estimator)), X))
    same(output(clone(estimator).fit(X, y), X))
    for rows in ([5], [7, 2, 30], np.arange(N)[::-1]):
        same(output(estimator, X[rows]), rows)
    estimator.fit(X[:20], y[:20])
    same(output(estimator.fit(X, y), X))
    assert_array_equal(values(X), before[0])
    assert_array_equal(y, before[1])


@pytest.mark.parametrize("form", ["array", "labelled"])
@pytest.mark.parametrize("name", FROM_TRIALS)
def test_another_trailing_shape_and_stray_nan_are_refused(name, form):
    estimator, X, y = example(name, form)
    estimator.fit(X, y)
    with pytest.raises(ValueError, match="fit"):
        output(estimator, X[..., :-1])
    X[3, 2, ..., 5] = np.nan
    with pytest.raises(ValueError, match=r"trial 3, channel (2|A3)"):
        output(estimator, X)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_keeps_type_labels_and_absent_channels(name):
    step, X, _ = example(name, "labelled")
    X = X.astype("f4")
    X[4, 3] = np.nan
    result = step.set_output(transform="default").fit_transform(X)
    assert result.dtype == np.float32
    assert_array_equal(result.stimulus, STIMULUS)
    assert_array_equal(result.isnull().values.reshape(N, -1).any(axis=1), np.arange(N) == 4)
    plain = clone(step).fit_transform(X.values)
    assert type(plain) is np.ndarray
    assert_allclose(plain, result, atol=1e-4)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_in_a_parallel_search_and_a_permutation_test(name):
    estimator, X, y = example(name, "labelled")
    if name == "BayesianReconstructor":  # permuting single trials puts test images in its library
        estimator.set_params(allow_test_images=True)
    if name in TRANSFORMERS:
        model = make_pipeline(estimator, se.Flatten(), StandardScaler(), LogisticRegression())
    else:
        model = make_pipeline(FunctionTransformer(), estimator)
    step = model.steps[0][0]
    cv = se.StimulusKFold(3)
    search = GridSearchCV(model, {step: [model[0]]}, cv=cv, n_jobs=2, error_score="raise")
    search.fit(X, y, groups=STIMULUS)
    folds = list(cv.split(X, y, STIMULUS))
    score, null, _ = permutation_test_score(model, X, np.asarray(y), cv=folds, n_permutations=2)
    assert score == pytest.approx(search.best_score_, abs=1e-3)
    assert np.isfinite(null).all()
    if is_classifier(model) and name != "WindowAverage":  # the planted wave averages to 0
        assert score > 0.9 > null.mean()


def assert_same(result, expected):
    assert_allclose(result, expected, rtol=1e-4, atol=1e-5 * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize("mark", [{"bad": ["A4"]}, {"triggers": ["A4"]}])
@pytest.mark.parametrize("name", FROM_TRIALS)
def test_a_bad_or_trigger_channel_reaches_no_model_and_no_other_channel(name, mark):
    estimator, X, y = example(name, "labelled")
    if name in STEPS:
        estimator = make_pipeline(estimator, se.Flatten())
    X = se.as_trials(X, **mark)
    spoiled = X.copy()
    spoiled[:, 3] = 50 * X.values[::-1, 2]
    assert_same(output(estimator.fit(spoiled, y), spoiled), output(estimator.fit(X, y), X))


@pytest.mark.parametrize("unit", [1e-6, 1e3])
@pytest.mark.parametrize("name", FROM_TRIALS)
def test_another_unit_is_absorbed_passed_on_or_refused(name, unit):
    estimator, X, y = example(name, "labelled")
    expected = output(estimator.fit(X, y), X)
    try:
        result = output(estimator, X * unit)
    except ValueError as error:
        result = str(error)
    if isinstance(result, str):
        assert "unit" in result
    else:
        passed_on = name in STEPS and not name.startswith("Baseline")
        assert_same(result / unit if passed_on else result, expected)


def fit_until(estimator, X, y, stop):
    """Fit, with Ctrl-C at the `stop`-th call of a function of skecog's. Return the calls made."""
    calls = 0

    def count_call(frame, event, _):
        nonlocal calls
        # Python swallows an exception in a generator that is being closed.
        plain = not frame.f_code.co_flags & inspect.CO_GENERATOR
        if plain and frame.f_globals.get("__name__", "").startswith("skecog."):
            calls += 1
            if calls == stop:
                raise KeyboardInterrupt

    sys.settrace(count_call)
    try:
        estimator.fit(X, y)
    finally:
        sys.settrace(None)
    return calls


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_interrupted_refit_leaves_the_earlier_fit_whole_or_none(name):
    estimator, X, y = example(name, "labelled")
    other = (X[:24] / 2)[..., :-1] if name in FROM_TRIALS else X[:24, :6] / 2
    expected = output(estimator.fit(X, y), X)
    fit_until(
        clone(estimator), other, y[:24], None
    )  # fills any caches, which would change the count
    n_calls = fit_until(clone(estimator), other, y[:24], None)
    for share in (0.3, 0.7, 0.97):
        with pytest.raises(KeyboardInterrupt):
            fit_until(estimator, other, y[:24], int(share * n_calls))
        with suppress(NotFittedError):
            assert_same(output(estimator, X), expected)


# The receptive fields make no folds: they subtract each run's mean, as their own tests check.
CHOOSERS = [n for n in FROM_TRIALS if n.endswith(("Decoder", "Encoder", "Reconstructor"))]


@pytest.mark.parametrize("held_out", ["stimulus", "run"])
@pytest.mark.parametrize("name", CHOOSERS)
def test_settings_are_chosen_on_whole_stimuli_and_runs(name, held_out, monkeypatch):
    estimator, X, y = example(name, "labelled")
    labels = {"stimulus": STIMULUS, "run": STIMULUS // 6}
    if held_out == "run":
        X.coords["run"] = "trial", labels["run"]
    made, make = [], _splits._inner_splits

    def record(rows, *arguments):
        splits = make(rows, *arguments)
        made.extend(splits if len(rows) == N else [])  # splits of a split number their own rows
        return splits

    monkeypatch.setattr(_splits, "_inner_splits", record)
    estimator.fit(X, y)
    # Without runs, ridge leaves out one stimulus at a time in closed form, and needs no folds.
    assert made or (held_out == "stimulus" and not name.endswith("Decoder"))
    for train, valid in made:
        assert not set(labels[held_out][train]) & set(labels[held_out][valid])


@pytest.mark.parametrize("name", [n for n in FROM_TRIALS if n not in STEPS and "Encoder" not in n])
def test_a_score_on_new_trials_of_training_stimuli_is_refused(name):
    estimator, X, y = example(name, "labelled")
    estimator.fit(X[:18], y[:18]).score(X[:18], y[:18])
    with pytest.raises(ValueError, match="StimulusKFold"):
        estimator.score(X[18:], y[18:])


@pytest.mark.parametrize(
    "setting", [{"transform_output": "pandas"}, {"enable_metadata_routing": True}]
)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_global_settings_change_nothing(name, setting):
    estimator, X, y = example(name, "labelled")
    expected = output(estimator.fit(X, y), X)
    with sklearn.config_context(**setting):
        assert_same(output(make_pipeline(clone(estimator)).fit(X, y)[0], X), expected)
