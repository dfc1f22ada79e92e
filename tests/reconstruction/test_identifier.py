import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

import skecog as se
from skecog.encoding import ReceptiveFieldEncoder
from skecog.reconstruction._likelihood import Likelihood


def planted(n=150, n_responses=20, noise=0.3):
    rng = np.random.default_rng(0)
    images = rng.uniform(size=(n, 5, 5))
    X = images.reshape(n, -1) @ rng.normal(size=(25, n_responses))
    return X + noise * rng.normal(size=X.shape), images


def on_pixels():
    return se.ImageIdentifier(FunctionTransformer())


@given(st.integers(5, 30), st.integers(2, 40))
def test_whitening_undoes_the_ledoit_wolf_covariance(n, p):
    rng = np.random.default_rng(n * p)
    residuals = rng.normal(size=(n, p)) @ rng.normal(size=(p, p)) + rng.normal(size=(n, 1))
    spread = np.sqrt(np.square(residuals).mean(axis=0))
    covariance = ledoit_wolf(residuals / spread, assume_centered=True)[0] * np.outer(spread, spread)
    whiten = Likelihood.fit(np.zeros(p), residuals, 0).whiten
    assert np.allclose(whiten(whiten(covariance).T), np.eye(p), atol=1e-7)


@pytest.mark.parametrize("gain_sd", [0, 0.3, 3])
def test_the_score_is_the_log_likelihood_at_the_best_gain(gain_sd):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(4, 6))
    seen = 1.5 * expected + rng.normal(0, 0.5, (4, 6))
    gains = np.linspace(0, 4, 40_001) if gain_sd else np.ones(1)
    misfit = np.square(seen - gains[:, None, None] * expected).sum(axis=2) / 2
    best = -(misfit + np.square((gains[:, None] - 1) / (gain_sd or 1)) / 2).min(axis=0)
    likelihood = Likelihood.fit(np.zeros(6), rng.normal(size=(9, 6)), gain_sd)
    assert np.allclose(likelihood.of_pairs(seen, expected), best)
    assert np.allclose(np.diag(likelihood.of_all(seen, expected)), best)
    assert (likelihood.of_pairs(seen, -9 * expected) < likelihood.of_pairs(seen, 0 * seen)).all()


def test_another_unit_and_repeats_of_training_stimuli_are_refused():
    X, y = planted()
    model = on_pixels().fit(se.as_trials(X[:100], stimulus=np.arange(100)), y[:100])
    with pytest.raises(ValueError, match="unit"):
        model.score(X[100:] * 1e-6, y[100:])
    again = se.as_trials(X[:9] + 0.1, stimulus=np.arange(9))
    with pytest.raises(ValueError, match="StimulusKFold"):
        model.score(again, y[:9])
    with pytest.warns(UserWarning, match="StimulusKFold"):
        model.predict(again)


def test_an_interrupted_refit_and_new_parameters_leave_the_fit_as_it_was():
    def interrupt(images):
        raise KeyboardInterrupt

    X, y = planted()
    model = on_pixels().fit(X, y)
    before = model.decision_function(X, y)
    model.set_params(features=FunctionTransformer(interrupt), value_range=(0, 9), gain_sd=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(3 * X[:, :5], y)
    assert np.array_equal(model.decision_function(X, y), before)


def test_shared_noise_is_seen_through_and_shuffled_data_gives_chance():
    X, y = planted(300, noise=0.1)
    X += 3 * np.random.default_rng(1).normal(size=(300, 1))
    assert on_pixels().fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.9
    assert on_pixels().fit(X[:250], y[:250][::-1]).score(X[250:], y[250:]) < 0.12


def test_many_more_responses_than_images_in_any_units():
    X, y = planted(80, 30_240, noise=5)
    X = X.reshape(80, 112, 30, 9)
    X[:, 0] = 0.1  # a flat channel
    model = on_pixels().fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) > 0.9
    volts = on_pixels().fit(X[:60] * 1e-6, y[:60]).decision_function(X[60:] * 1e-6)
    assert np.allclose(volts, model.decision_function(X[60:]), rtol=1e-6)


def test_repeats_are_no_errors_and_ties_count_half():
    X, y = planted(noise=0.01)
    model = on_pixels().fit(X[[*range(100)] * 2], y[[*range(100)] * 2])
    assert model.decision_function(X[:3]).shape == (3, 100)
    assert model.predict(X[[7, 2]]).tolist() == [7, 2]
    assert model.decision_function(X[:3], y[[120, 121, 120]]).shape == (3, 3)
    assert model.score(X[[120, 121, 120]], y[[120, 121, 120]]) == 1
    blind = se.ImageIdentifier(FunctionTransformer(lambda images: images[:, 0])).fit(X, y)
    twins = y[[0, 0]]
    twins[1, 1:] = 0
    assert blind.score(X[:2], twins) == 0.5


def test_triggers_are_not_read():
    X, y = planted(noise=0)
    X[:, 10:] = np.random.default_rng(1).normal(size=(150, 10))
    typed = [se.as_trials(X, channel_type=[kind] * 10 + ["ecog"] * 10) for kind in ("ecog", "stim")]
    scores = [on_pixels().fit(data[:100], y[:100]).score(data[100:], y[100:]) for data in typed]
    assert scores[0] > 0.9
    assert scores[1] < 0.12


def test_one_subject_of_a_stack_is_matched_by_electrode():
    X, y = planted()
    trials = se.as_trials(X, channels=[f"u{i}" for i in range(20)])
    wider = se.as_trials(np.zeros((2, 25)), channels=[f"v{i}" for i in range(25)])
    rows = se.stack_subjects({"A": trials[:, ::-1], "B": wider})[:150]
    model = on_pixels().fit(trials, y)
    assert np.allclose(model.decision_function(rows), model.decision_function(trials))


@pytest.mark.parametrize(
    "encoder",
    [
        ReceptiveFieldEncoder(se.PixelFeatures(5, grey=True)),
        make_pipeline(se.PixelFeatures(5, grey=True), se.RidgeEncoder()),
        make_pipeline(FunctionTransformer(lambda images: images.reshape(-1, 25)), Ridge(0.1)),
        GridSearchCV(
            make_pipeline(se.PixelFeatures(5), se.RidgeEncoder()),
            {"pixelfeatures__pool_size": [1, 5]},
            cv=se.StimulusKFold(2),
        ),
    ],
)
def test_any_encoder_identifies_and_falls_to_chance_on_shuffled_data(encoder):
    X, y = planted(130, 40)
    X, model = X.reshape(130, 10, 4), se.ImageIdentifier(encoder=encoder)
    assert model.fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9
    assert model.fit(X[:100], y[:100][::-1]).score(X[100:], y[100:]) < 0.15


def test_the_noise_comes_from_held_out_images():
    # One neighbour fits its training images exactly, so only held-out errors show the shared noise.
    X, y = planted(300, noise=0.1)
    X += 3 * np.random.default_rng(1).normal(size=(300, 1))
    flatten = FunctionTransformer(lambda images: images.reshape(-1, 25))
    model = se.ImageIdentifier(encoder=make_pipeline(flatten, KNeighborsRegressor(1))).fit(X, y)
    assert model.shrinkage_ < 0.1


def test_features_and_encoder_are_not_mixed_up():
    with pytest.raises(ValueError, match="only one"):
        se.ImageIdentifier(FunctionTransformer(), encoder=Ridge()).fit(*planted())
    with pytest.raises(ValueError, match="as features"):
        se.ImageIdentifier(encoder=se.PixelFeatures()).fit(*planted())


def test_a_models_name_is_not_a_transformer():
    with pytest.raises(ValueError, match="CNNFeatures"):
        se.ImageIdentifier("vgg16").fit(*planted())


def test_a_search_over_cnn_features_with_labelled_trials():
    X, y = planted(60)
    trials = se.as_trials(X, stimulus=np.arange(60), channels=[f"u{i}" for i in range(20)])
    model = se.ImageIdentifier(se.CNNFeatures(nn.Identity(), image_size=5, cache=False))
    search = GridSearchCV(model, {"features__pool_size": [1, 5]}, cv=se.StimulusKFold(4))
    assert search.fit(trials, y).best_params_ == {"features__pool_size": 5}
    assert search.score(trials[:, ::-1], y) > 0.9


def test_scikit_learn_checks_with_the_image_form_set_on_the_features():
    form = {"image_shape": (1, -1), "value_range": None}
    features = se.CNNFeatures("resnet18", "act1", image_size=8, cache=False, batch_size=64)
    model = se.ImageIdentifier(features.set_params(**form))
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 41
