import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se
from skecog.encoding import RidgeSolver
from skecog.metrics import pearson_r, pearson_scorer

ALPHAS = [0.3, 3, 30, 300, 3000]


def problem(n, p, targets=6, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    Y = X @ rng.normal(size=(p, targets)) / np.sqrt(p) + noise * rng.normal(size=(n, targets))
    return X + 3, Y - 2


@given(
    st.integers(2, 40), st.integers(1, 60), st.integers(1, 50), st.floats(-2, 4), st.integers(1, 3)
)
def test_equals_ridge_at_a_fixed_alpha(n, p, targets, exponent, most_repeats):
    X, Y = problem(n, p, targets)
    rows = np.repeat(np.arange(n), np.arange(n) % most_repeats + 1)
    X, Y = X[rows], Y[rows] + np.random.default_rng(0).normal(size=(len(rows), targets))
    ours = se.RidgeEncoder(10**exponent, standardize=False).fit(X, Y)
    theirs = Ridge(10**exponent).fit(X, Y)
    assert_allclose(ours.coef_, theirs.coef_.reshape(targets, p), atol=1e-8)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7)
    scaled = make_pipeline(StandardScaler(), Ridge(10**exponent)).fit(X, Y).predict(X + 1)
    ours = se.RidgeEncoder(10**exponent).fit(X, Y).predict(X + 1)
    assert_allclose(ours, scaled.reshape(ours.shape), atol=1e-7)


@pytest.mark.parametrize("p", [15, 150])
def test_each_way_of_choosing_alpha_follows_its_definition(p):
    X, Y = problem(60, p, 20)
    Y *= np.linspace(0.1, 5, 20)

    def chosen(cv):
        return se.RidgeEncoder(ALPHAS, cv=cv, standardize=False).fit(X, Y).alpha_

    def best(errors):
        return np.take(ALPHAS, np.argmin([(e**2).sum(axis=0) for e in errors], axis=0))

    assert_array_equal(chosen("loo"), RidgeCV(ALPHAS, alpha_per_target=True).fit(X, Y).alpha_)
    folds = (Y - cross_val_predict(Ridge(a), X, Y, cv=KFold(4)) for a in ALPHAS)
    assert_array_equal(chosen(KFold(4)), best(folds))
    hats = [Ridge(a).fit(X, np.eye(60)).predict(X) for a in ALPHAS]
    assert_array_equal(chosen(None), best((Y - H @ Y) / (60 - np.trace(H)) for H in hats))


def test_a_fine_grid_is_searched_to_its_best_in_folds():
    X, Y = problem(60, 30, 20)
    grid = np.logspace(-3, 5, 33)
    errors = [((Y - cross_val_predict(Ridge(a), X, Y, cv=3)) ** 2).sum(axis=0) for a in grid]
    encoder = se.RidgeEncoder(grid, cv=KFold(3), standardize=False).fit(X, Y)
    assert_array_equal(encoder.alpha_, grid[np.argmin(errors, axis=0)])


@pytest.mark.parametrize("p", [5, 50])
def test_held_out_residuals_leave_out_whole_stimuli(p):
    rows = np.r_[:20, :10, :3]
    X, Y = problem(20, p)[0][rows], problem(33, 1)[1]
    fit = RidgeSolver(X, alphas=5, standardize=False).solve(Y)
    predicted = cross_val_predict(Ridge(5), X, Y, groups=rows, cv=LeaveOneGroupOut())
    assert_allclose(fit.held_out_residuals(), Y - predicted, atol=1e-9)
    fit = RidgeSolver(X, alphas=5, cv=list(KFold(3).split(X)), standardize=False).solve(Y)
    assert_allclose(
        fit.held_out_residuals(), Y - cross_val_predict(Ridge(5), X, Y, cv=3), atol=1e-9
    )


@pytest.mark.parametrize("known_by", ["rounding", "groups", "coordinate", "run"])
def test_repeats_and_runs_do_not_leak_into_the_choice_of_alpha(known_by):
    # Each stimulus has its own response, which no feature explains: only memorising would help.
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    X = rng.normal(size=(40, 100))[ids]
    X += rng.normal(size=X.shape) * (1e-7 if known_by == "rounding" else 0.05)
    Y = rng.normal(size=(40, 50))[ids] + 0.1 * rng.normal(size=(160, 50))
    labels = {"coordinate": {"stimulus": ids}, "run": {"run": ids // 4}}.get(known_by)
    y = se.as_trials(Y, **labels) if labels else Y
    ours = se.RidgeEncoder().fit(X, y, groups=ids if known_by == "groups" else None)
    leaky = se.RidgeEncoder().fit(X, Y, groups=np.arange(160))
    assert np.median(ours.alpha_) > 1000 > 30 > np.median(leaky.alpha_)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("p", [20, 198, 199, 200, 201, 400])
def test_a_planted_signal_is_recovered_and_noise_is_never_predicted_wildly(p, dtype):
    X, Y = (a.astype(dtype) for a in problem(400, p, 600, noise=0.3))
    shuffled = np.random.default_rng(0).permutation(Y[:200])
    predicted = se.RidgeEncoder().fit(X[:200], Y[:200]).predict(X[200:])
    assert predicted.dtype == dtype
    assert pearson_r(Y[200:], predicted).mean() > 0.6
    chance = se.RidgeEncoder().fit(X[:200], shuffled).predict(X[200:])
    assert abs(pearson_r(Y[200:], chance).mean()) < 0.02
    assert (chance.std(axis=0) < 2 * Y.std(axis=0)).all()


@pytest.mark.parametrize(("p", "noise"), [(10, 0), (10, 30), (300, 0), (300, 30)])
def test_a_wider_grid_changes_no_prediction(p, noise):
    X, Y = problem(150, p, noise=noise)
    default = RidgeSolver(X[:100]).alphas
    wider = np.r_[default, default[0] * np.logspace(1, 6, 6), default[-1] / np.logspace(1, 4, 4)]
    ours, wide = (se.RidgeEncoder(a).fit(X[:100], Y[:100]).predict(X[100:]) for a in (None, wider))
    assert np.abs(ours - wide).max() < 2e-3 * Y.std()


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("p", [5, 80])
def test_units_and_constants_change_nothing(p, standardize):
    X, Y = (a.astype("f4") for a in problem(50, p))
    X[:, 0], Y[:, 0] = 0.1, 7.7
    encoder = se.RidgeEncoder(standardize=standardize)
    predicted = encoder.fit(X, Y).predict(X + 1)
    assert (encoder.coef_[:, 0] == 0).all()
    assert (predicted[:, 0] == Y[0, 0]).all()
    assert_allclose(
        encoder.fit(X * 1e-5, Y * 1e-6).predict((X + 1) * 1e-5) * 1e6, predicted, atol=1e-3
    )
    assert_allclose(encoder.fit(0 * X, Y).predict(X[:1])[0], Y.mean(axis=0), rtol=1e-5)


def test_nearly_dead_units_do_not_swamp_new_images():
    X, Y = problem(300, 20, noise=0.5)
    dead = np.maximum(np.random.default_rng(1).normal(-2.5, 1, (300, 300)), 0) ** 2
    X = np.hstack([X, dead])
    textbook = make_pipeline(StandardScaler(), se.RidgeEncoder(standardize=False))
    assert textbook.fit(X[:100], Y[:100]).score(X[100:], Y[100:]) < 0
    assert se.RidgeEncoder().fit(X[:100], Y[:100]).score(X[100:], Y[100:]) > 0.1


@pytest.mark.parametrize("encoder", [se.RidgeEncoder(), se.BandedRidgeEncoder(2, n_iter=5)])
def test_shapes_and_labels_come_back(encoder):
    X, Y = problem(40, 4, 24, noise=0.1)
    y = se.as_trials(Y.reshape(40, 2, 3, 4), sfreq=4, tmin=0, channels=["a", "b"], freqs=[1, 2, 3])
    predicted = encoder.fit(X, y).predict(se.as_trials(X, stimulus=range(40)))
    xr.testing.assert_allclose(predicted.drop_vars("stimulus"), y, atol=0.5)
    assert encoder.alpha_.shape[:3] == encoder.intercept_.shape == (2, 3, 4)
    assert_allclose(np.moveaxis(encoder.coef_ @ X.T, -1, 0) + encoder.intercept_, predicted)
    assert encoder.score(X, y[:, ::-1]) == encoder.score(X, y) > 0.9
    assert pearson_scorer(encoder, X, y[:, ::-1]) == pytest.approx(
        float(pearson_r(y, predicted).mean())
    )
    assert encoder.fit(X, Y[:, 0]).predict(X).shape == (40,)


@pytest.mark.parametrize("cv", [None, "loo", 3])
@pytest.mark.parametrize("p", [6, 80])
@pytest.mark.parametrize("n_stimuli", [40, 25])
def test_torch_tensors_give_the_same(p, cv, n_stimuli, pretend_gpu):
    X, Y = problem(40, p, 50)
    X = X[np.arange(40) % n_stimuli]
    for encoder in (se.RidgeEncoder(cv=cv), se.BandedRidgeEncoder(2, n_iter=4, cv=cv)):
        expected = encoder.fit(X, Y).predict(X + 1)
        assert_allclose(
            encoder.set_params(device="cuda").fit(X, Y).predict(X + 1), expected, atol=1e-7
        )
    assert pretend_gpu.n_operations


def test_many_targets_are_solved_like_few():
    X, Y = problem(30, 8, 2000)
    some = [0, 777, 1999]
    assert_allclose(
        se.RidgeEncoder().fit(X, Y).coef_[some], se.RidgeEncoder().fit(X, Y[:, some]).coef_
    )


def test_bad_input_is_named():
    X, Y = problem(10, 3)
    y = se.as_trials(Y, channels=list("abcdef"))
    for encoder, features, responses, message in [
        (se.RidgeEncoder([1, -1]), X, Y, "alphas="),
        (se.RidgeEncoder(cv="gvc"), X, Y, "cv="),
        (se.RidgeEncoder(cv=11), X, Y, "cv=11"),
        (se.RidgeEncoder(), X[:9], Y, "9 and 10"),
        (se.RidgeEncoder(), X, y.where(y.channel != "c"), "trial 0, channel c.*average_repeats"),
        (se.RidgeEncoder(), X, se.stack_subjects({"A": y[:5], "B": y[5:]}), "stacks subjects"),
        (se.BandedRidgeEncoder([2, 2]), X, Y, "n_features=3"),
        (se.BandedRidgeEncoder([slice(0, 2), slice(1, 3)]), X, Y, "once"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.fit(features, responses)


def test_banded_ridge_solves_its_objective_and_finds_each_targets_band():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 125))
    bands = {"small": slice(0, 5), "other": np.arange(5, 25), "junk": slice(25, None)}
    Y = np.column_stack([X[:, :5].sum(axis=1), X[:, 5:25].sum(axis=1) / 2, X[:, :25].sum(axis=1)])
    y = se.as_trials(Y + 2 * rng.normal(size=Y.shape))
    encoder = se.BandedRidgeEncoder(bands, standardize=False).fit(X[:150], y[:150])
    for target, alphas in enumerate(encoder.alpha_):
        scale = np.repeat(alphas, [5, 20, 100]) ** -0.5
        exact = Ridge(1).fit(X[:150] * scale, y[:150, target])
        assert_allclose(encoder.coef_[target], exact.coef_ * scale, atol=1e-8)
    assert (
        encoder.score(X[150:], y[150:])
        > se.RidgeEncoder().fit(X[:150], y[:150]).score(X[150:], y[150:]) + 0.1
    )
    parts = encoder.predict_bands(X)
    assert parts.std("trial").idxmax("band").values.tolist() == ["small", "other", "other"]
    assert_allclose(parts.sum("band") + y[:150].mean("trial"), encoder.predict(X), atol=1e-10)
    assert encoder.fit(X[:150], y[:150][::-1]).score(X[150:], y[150:]) < 0.01


@given(st.integers(3, 30), st.floats(-6, 6), st.floats(-10, 10))
def test_pearson_r_equals_scipy_whatever_the_unit(n, exponent, offset):
    a, b = np.random.default_rng(n).normal(size=(2, n, 2, 3))
    assert_allclose(
        pearson_r((a + offset) * 10**exponent, b), stats.pearsonr(a, b).statistic, atol=1e-9
    )


def test_pearson_r_skips_absent_channels_and_refuses_other_shapes():
    a, b = np.random.default_rng(0).normal(size=(2, 9, 2, 3))
    a[4, 1], b[:, 0, 0] = np.nan, 0.1
    r = pearson_r(a, b)
    assert r[0, 0] == 0
    assert_allclose(r[1], stats.pearsonr(*(np.delete(v[:, 1], 4, 0) for v in (a, b))).statistic)
    with pytest.raises(ValueError, match="shape"):
        pearson_r(a, b[:, :1])


def test_a_band_that_varies_between_repeats_is_not_discarded():
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    X = np.hstack([rng.normal(size=(60, 4))[ids], rng.normal(size=(300, 2))])
    Y = X[:, :4].sum(axis=1, keepdims=True) / 2 + X[:, 4:5] + rng.normal(size=(300, 10))
    encoder = se.BandedRidgeEncoder([4, 2], n_iter=6).fit(X[:200], Y[:200], groups=ids[:200])
    assert encoder.score(X[200:], Y[200:]) > 0.6


@pytest.mark.parametrize("n_classes", [2, 6, 20])
def test_categorical_features_are_learned(n_classes):
    rng, labels = np.random.default_rng(0), np.arange(400) % n_classes
    X, y = np.eye(n_classes)[labels, 1:], 3 * labels / labels.std() + rng.normal(size=400)
    assert se.RidgeEncoder().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.85


def test_float32_columns_of_unlike_scales_and_given_alphas_are_not_lost():
    X = problem(60, 59)[0]
    wide = (X[:, :5] * [1500, 1, 1, 1, 1]).astype("f4")
    assert se.RidgeEncoder(1.0, standardize=False).fit(wide, X[:, 1]).score(wide, X[:, 1]) > 0.99
    Y = X @ np.random.default_rng(0).normal(size=(59, 20))
    assert np.median(se.RidgeEncoder([1e-1, 1e5]).fit(X, Y).alpha_) == 0.1


def test_one_subject_of_a_stack_is_matched_by_electrode_and_a_failed_fit_keeps_the_last():
    X, Y = problem(40, 4, 3, noise=0)
    a = se.as_trials(Y, channels=list("abc"))
    encoder = se.RidgeEncoder().fit(X, se.stack_subjects({"A": a, "B": se.as_trials(X)})[:40])
    assert encoder.score(X, se.stack_subjects({"A": a[:, ::-1]})) > 0.99
    with pytest.raises(ValueError, match="alphas"):
        encoder.set_params(alphas=-1).fit(X, Y)
    assert encoder.score(X, a) > 0.99


@pytest.mark.parametrize("encoder", [se.RidgeEncoder(), se.BandedRidgeEncoder(2, n_iter=3)])
def test_bad_channels_are_neither_read_nor_predicted(encoder):
    X, Y = problem(40, 4, 3, noise=0.1)
    X, Y = np.c_[X, Y[:, 0]], np.c_[Y, np.full(40, np.nan)]
    features = se.as_trials(X, channels=list("abcde"), bad=["e"])
    y = se.as_trials(Y, channels=list("wxyz"), bad=["z"])
    predicted = encoder.fit(features, y).predict(features.where(features.channel != "e"))
    assert list(encoder.excluded_) == ["e", "z"]
    xr.testing.assert_allclose(predicted, y[:, :3], atol=0.5)
    assert encoder.score(features, y) > 0.9


def test_another_unit_and_new_trials_of_training_stimuli_are_refused():
    X, Y = problem(20, 8)
    y = se.as_trials(Y, stimulus=range(20))
    encoder = se.RidgeEncoder().fit(X, y)
    with pytest.raises(ValueError, match="unit"):
        encoder.predict(X * 1e6)
    with pytest.raises(ValueError, match="unit"):
        encoder.score(X, Y * 1e-6)
    with pytest.raises(ValueError, match="StimulusKFold"):
        encoder.score(X, y + problem(20, 8, seed=1)[1] / 3)
    assert encoder.score(X, y) == encoder.score(X, Y)


def test_coefficients_carry_the_labels_of_the_features():
    X, Y = problem(30, 4, 2)
    layer = ("feature", ["low", "low", "high", "high"])
    features = xr.DataArray(X, dims=("trial", "feature"), coords={"layer": layer})
    coef = se.RidgeEncoder().fit(features, se.as_trials(Y, channels=["a", "b"])).coef_
    expected = se.RidgeEncoder().fit(X, Y).coef_[1, 2:]
    assert_allclose(coef.sel(channel="b")[coef.layer == "high"], expected)
