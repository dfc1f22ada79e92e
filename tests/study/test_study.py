import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skecog as se
from skecog import run_encoding_study
from skecog.study._design import Folds
from skecog.study._predict import Responses, RidgeLayer

SPLIT = (0.6, 0.2, 0.2)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
Y = X[:, :3] + RNG.normal(size=(120, 3))


def study(responses=Y, features=X, **options):
    options = {"n_permutations": 99, "random_state": 0} | options
    return run_encoding_study(None, responses, features={"x": features}, **options)


def rerun(planted, trials=None, **options):
    trials = planted.trials if trials is None else trials
    return run_encoding_study(None, trials, features=planted.features, random_state=0, **options)


def test_exactly_the_planted_models_are_found(planted):
    result = planted.result
    expected = np.zeros((3, 4, 4, 3), dtype=bool)
    expected[0, :3, 2:, 0] = expected[2, :3, 0, 2] = True
    assert result.r.dims == ("layer", "channel", "freq", "window")
    np.testing.assert_array_equal(result.significant, expected)
    assert result.settings["bands"] == {"theta": [5, 8], "alpha": [8, 13], "beta": [13, 25]}
    assert result.best_layer[::2, :3].values.tolist() == [["high"] * 3, ["low"] * 3]
    assert result.best_window[::2, :3].values.tolist() == [[0.25] * 3, [0.05] * 3]
    assert result.best_significant[::2].values.tolist() == [[True, True, True, False]] * 2
    assert not result.best_significant[1].any()
    assert (result.layer_stability[::2, :3] == 1).all()
    assert (result.window_stability[:, 3] < 0.95).all()
    np.testing.assert_allclose(result.r_relative.values[expected], 1, atol=0.1)


def test_scores_are_those_of_ridge_on_the_training_images(planted):
    result, means = rerun(planted, split=SPLIT), se.average_repeats(planted.trials)
    train, valid, test = ((result.split == part).values for part in ["train", "valid", "test"])
    features = planted.features["low"]
    predicted = se.RidgeEncoder().fit(features[train], means[train]).predict(features)
    for rows, found in [(test, result.r), (valid, result.r_valid)]:
        expected = stats.pearsonr(predicted[rows], means[rows], axis=0).statistic
        np.testing.assert_allclose(found.sel(layer="low"), expected, atol=1e-4)
    model = result.pipeline("low", channel="G2", freq=21, window=0.06)
    np.testing.assert_allclose(model.predict(features), predicted[:, 1, 2, 0], atol=1e-5)
    assert model[-1].alpha_ == pytest.approx(float(result.alpha[0, 1, 2, 0]))
    with pytest.raises(ValueError, match="window=50 lies outside"):
        result.pipeline("low", window=50)


@pytest.mark.parametrize("width", [4, 95, 300])
def test_cross_validated_scores_are_those_of_ridge_in_each_fold(width):
    features = np.c_[X, RNG.normal(size=(120, width - 4))] + 50
    result = study(features=features)
    expected = []
    for fold in range(5):
        test = (result.test_fold == fold).values
        predicted = se.RidgeEncoder().fit(features[~test], Y[~test]).predict(features[test])
        expected.append(stats.pearsonr(predicted, Y[test], axis=0).statistic)
    np.testing.assert_allclose(result.r[0], np.mean(expected, axis=0), atol=1e-3)
    assert (result.split == "test").all()


@pytest.mark.parametrize("width", [4, 300])
def test_forward_predictions_are_ridge_on_the_earlier_images(width):
    folds = Folds(np.arange(60), [slice(0, 30), slice(30, 60)], None)
    x = stats.zscore(RNG.normal(size=(60, width)))
    y = Y[:60].astype(np.float32)
    found = RidgeLayer(x * np.arange(1, width + 1), folds, None).predict(Responses(y, folds, None))
    ridge = Ridge(width * 60**0.5 / 4, fit_intercept=False)
    for step in folds.steps()[1:]:
        earlier = slice(step.start)
        expected = ridge.fit(x[earlier], y[earlier] - y[earlier].mean(axis=0)).predict(x[step])
        np.testing.assert_allclose(found.forward[step], expected, atol=1e-5)


def test_test_images_have_no_say_in_any_choice(planted):
    before = rerun(planted, split=SPLIT)
    tested = np.isin(planted.trials.stimulus, np.flatnonzero(before.split == "test"))
    trials = planted.trials.copy()
    trials[tested] = RNG.normal(size=trials[tested].shape)
    result = rerun(planted, trials, split=SPLIT)
    for name in ["best_layer", "best_window", "layer_stability", "alpha"]:
        xr.testing.assert_allclose(result.dataset[name], before.dataset[name], atol=0.011)
    assert not result.significant.any()


def test_the_best_r_of_noise_is_zero_however_many_layers_there_are():
    features = {f"layer{i}": RNG.normal(size=(120, 3)) for i in range(12)}
    result = run_encoding_study(None, RNG.normal(size=(120, 300)), features=features)
    assert result.r.max("layer").mean() > 0.12
    assert abs(result.best_r.mean()) < 0.025
    np.testing.assert_allclose(result.r_at_best("layer"), result.best_r, atol=1e-6)


@pytest.mark.parametrize("slope", [0, 0.5, 2])
def test_intervals_cover_the_true_r(slope):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1))
    x = stats.zscore(x)
    result = study(slope * x + rng.normal(size=(300, 400)), x)
    truth = slope / np.hypot(slope, 1)
    assert ((result.r_low < truth) & (truth < result.r_high)).mean() > 0.93
    assert (result.r_high - result.r_low).mean() < 7.5 * (1 - truth**2) / 300**0.5


def test_the_family_wise_error_holds_where_the_thesis_threshold_does_not():
    corrected, thesis = [], []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        responses = rng.lognormal(size=(60, 100)) + rng.normal(size=(60, 1))
        result = study(responses, rng.normal(size=(60, 5)), split=SPLIT, random_state=seed)
        corrected.append(result.significant.any())
        thesis.append((result.r > result.uncorrected_threshold).any())
    assert sum(corrected) <= stats.binom.ppf(0.99, 100, 0.05)
    assert np.mean(thesis) > 0.35


def test_fdr_corrects_the_models_own_p_values(planted):
    result = rerun(planted, correction="fdr")
    expected = stats.false_discovery_control(result.uncorrected_p_value.values.ravel())
    np.testing.assert_allclose(result.p_value.values.ravel(), expected)
    assert (result.significant >= planted.result.significant).all()


def test_fdr_finds_a_few_strong_effects_among_many():
    responses = np.c_[3 * X[:, :2] + Y[:, 2:], RNG.normal(size=(120, 500))]
    assert study(responses, correction="fdr").significant[0, :2].all()


def test_clusters_find_a_weak_and_broad_effect_that_the_maximum_misses():
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(120, 6, 8, 8))
    responses[:, 0, 1:6, 2:7] += 0.25 * X[:, :1, None]
    by_max, by_cluster = (study(responses, X[:, :1], correction=c) for c in ("max", "cluster"))
    assert by_cluster.significant[0, 0, 1:6, 2:7].sum() > 2 * by_max.significant.sum() + 3
    assert not by_cluster.significant[0, 1:].any()


@pytest.mark.parametrize("split", [None, SPLIT])
@pytest.mark.parametrize("width", [4, 200])
def test_a_device_changes_nothing(pretend_gpu, split, width):
    features = np.c_[X, np.random.default_rng(0).normal(size=(120, width - 4))]
    result, expected = (study(Y, features, split=split, device=d) for d in ("cuda", None))
    assert pretend_gpu.n_operations
    for name in ["r", "statistic", "null_max", "uncorrected_threshold"]:
        np.testing.assert_allclose(result.dataset[name], expected.dataset[name], atol=1e-3)


def test_the_table_has_a_row_for_each_model(planted):
    table = planted.result.to_frame().set_index(["layer", "channel", "freq", "window"])
    assert table.loc["low", "G2", 20, 0.05]["r"] == planted.result.r[0, 1, 2, 0]
    assert table.loc["low", "G2", 20, 0.05]["model"] == "low"
    assert len(table) == planted.result.r.size


def test_many_blocks_equal_one():
    responses = np.c_[Y, RNG.normal(size=(120, 1700))]
    many, one = study(responses, n_jobs=2), study(responses[:, -5:])
    np.testing.assert_allclose(many.r[:, -5:], one.r, atol=1e-5)
    assert (many.null_max >= one.null_max - 1e-5).all()


@pytest.mark.parametrize("shape", [(), (6,), (2, 3), (1, 2, 3), (1, 2, 1, 3)])
def test_any_trailing_shape_works(shape):
    responses = np.c_[Y, Y][:, : int(np.prod(shape))].reshape(120, *shape)
    before = responses.copy()
    result = study(responses)
    assert result.r.shape == (1, *(shape or (1,)))
    assert result.significant.all()
    assert len(result.to_frame()) == result.r.size
    assert result.model_scores().r.dims == ("model",)
    np.testing.assert_array_equal(responses, before)


def test_axis_order_and_names_are_the_users(planted):
    trials = planted.trials.rename(channel="voxel").transpose("window", "freq", "trial", "voxel")
    result = rerun(planted, trials.assign_coords(layer=("voxel", [1, 2, 3, 4])))
    np.testing.assert_allclose(result.r.transpose("layer", "voxel", "freq", ...), planted.result.r)
    assert result.best_layer.dims == ("band", "voxel")


def test_bands_of_band_average_are_used(planted):
    bands = se.BandAverage({"slow": (4, 7), "fast": (15, 30)}).fit_transform(planted.trials)
    assert rerun(planted, bands).best_layer.sel(band="fast", channel="G1") == "low"


def test_units_and_offsets_do_not_matter():
    volts = (1e-13 * (Y + 100)).astype(np.float32)
    np.testing.assert_allclose(study(volts, X.astype(np.float32)).r, study().r, atol=1e-3)


def test_every_way_to_match_features_to_trials_agrees():
    ids = RNG.permutation(np.tile(np.arange(120), 2))
    trials = Y[ids] + RNG.normal(size=(240, 3))
    names = np.array([f"img{i:03}" for i in ids])
    expected = study(trials, X, stimulus=ids).r
    for features, stimulus in [(X[ids], ids), (np.r_[X, X[:7]], ids), (X, names)]:
        np.testing.assert_allclose(study(trials, features, stimulus=stimulus).r, expected, 1e-5)
    labelled = pd.DataFrame(X, [f"img{i:03}" for i in range(120)]).sample(frac=1)
    np.testing.assert_allclose(study(trials, labelled, stimulus=names).r, expected, 1e-5)


def test_unlabelled_repeats_are_found_and_never_leak():
    features = np.tile(RNG.normal(size=(60, 100)), (4, 1))
    responses = np.tile(RNG.normal(size=(60, 5)), (4, 1)) + RNG.normal(size=(240, 5)) / 10
    result = study(responses, features, split=SPLIT)
    assert result.settings["n_stimuli"] == {"train": 36, "valid": 12, "test": 12}
    assert not result.significant.any()
    assert (result.noise_ceiling > 0.99).all()


def test_absent_and_flat_channels():
    responses = np.c_[Y, np.full(120, np.nan), np.ones(120)]
    responses[::4, 0] = np.nan
    assert study(responses).significant.values.tolist() == [[True, True, True, False, False]]
    result = study(responses, split=SPLIT)
    assert result.significant.values.tolist() == [[True, True, True, False, False]]
    rows = (result.split == "test").values & ~np.isnan(responses[:, 0])
    predicted = result.pipeline("x", channel=0).predict(X[rows])
    assert result.r[0, 0] == pytest.approx(np.corrcoef(predicted, Y[rows, 0])[0, 1], abs=1e-5)
    assert result.r[0, 3:].values.tolist() == [0, 0]


def test_a_given_split_is_used_and_a_drawn_seed_is_recorded():
    result = study(split=(np.arange(50), np.arange(50, 70), np.arange(120) >= 90))
    assert result.split.values[[0, 50, 70, 90]].tolist() == ["train", "valid", "unused", "test"]
    first = study(random_state=None)
    xr.testing.assert_equal(study(random_state=first.settings["random_state"]).r, first.r)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correction": "holm"}, "correction='holm'"),
        ({"n_permutations": 0}, "n_permutations=0"),
        ({"level": 5}, "level=5"),
        ({"split": (60, 20, 20)}, "add up to 1"),
        ({"split": (0.8, 0.2)}, "three shares"),
        ({"split": (0.98, 0.01, 0.01)}, "fewer than 3"),
        ({"split": (range(50), range(49, 70), range(70, 99))}, "would leak"),
        ({"split": (range(50), range(50, 70), range(70, 999))}, "must index the 120 rows"),
        ({"bands": {"theta": (4, 7)}}, "needs responses with frequencies"),
        ({"features": X[:100]}, "100 images .* for 120 rows"),
        ({"features": X * np.nan}, r"features\['x'\] contains NaN"),
        ({"responses": Y * np.inf}, "trial 0, channel 0"),
        ({"stimulus": np.arange(120)[::-1]}, "shuffled"),
        ({"stimulus": np.arange(120) // 2}, "Trial 1 has another image"),
        ({"stimulus": 1 + np.arange(120)[::-1]}, "order"),
        ({"cv": 1}, "cv=1"),
        ({"cv": 40}, "Too few images.*at least 160 with cv=40"),
        ({"cv": [(range(60), range(60, 120))]}, "every image once"),
        ({"responses": Y[:12], "features": X[:12]}, "Too few images for any conclusion"),
        ({"features": X[np.arange(120) % 10]}, "there are 10 distinct"),
        ({"features": "vgg16"}, "must be a matrix"),
        ({"features": PCA()}, "images=None"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        study(**options)


def test_an_empty_band_is_refused_and_too_few_permutations_are_pointed_out(planted):
    with pytest.raises(ValueError, match="'high'.*holds none"):
        rerun(planted, bands={"high": (70, 150)})
    with pytest.warns(UserWarning, match="no p-value can reach"):
        study(n_permutations=10)


def test_a_study_of_matrices_loads_neither_torch_nor_matplotlib():
    code = (
        "import sys, numpy, skecog; X = numpy.random.rand(30, 2);"
        "skecog.run_encoding_study(None, X, features={'x': X});"
        "sys.exit(bool({'torch', 'matplotlib', 'mne'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_raw_trials_and_vgg16_give_the_thesis_result():
    data = se.datasets.make_visual_ecog(300, 5, grids=(4, 3), sfreq=250, random_state=0)
    steps = [
        se.NotchFilter(),
        se.BipolarReref(grid=(4, 3)),
        se.MorletAmplitude(np.r_[5.0, 22], np.r_[4.5, 7]),
    ]
    chain = se.Batched(make_pipeline(*steps, se.BaselineDB(), se.WindowAverage()))
    features = se.CNNFeatures("vgg16", ["conv1_1", "conv1_2", "conv4_3", "conv5_2"], image_size=64)
    responses = chain.fit_transform(data.trials["A"])
    result = run_encoding_study(
        data.images, responses, features=features, split=SPLIT, bands="thesis", random_state=0
    )
    assert not result.significant[:, 6:].any()
    sites = result.to_frame("site").query("best_significant").set_index("band")
    gamma, theta = sites.loc["gamma"], sites.loc["theta"]
    assert min(len(gamma), len(theta)) >= 5
    assert gamma.best_layer.str.startswith("conv1").all()
    assert not theta.best_layer.str.startswith("conv1").any()
    assert gamma.best_window.max() < 0.2 < 0.3 < theta.best_window.min()


def test_transformers_matrices_and_encoders_are_models_of_one_study():
    rng = np.random.default_rng(0)
    images = rng.random((80, 4, 4, 3))
    responses = images[:, :2, 0].mean(axis=-1) + 0.03 * rng.normal(size=(80, 2))
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1)[:, :15])
    features = {
        "pixels": se.features.PixelFeatures(image_size=4),
        "first": flatten,
        "noise": {"a": rng.normal(size=(80, 3)), "b": rng.normal(size=(80, 3))},
        "encoder": make_pipeline(flatten, Ridge(0.01)),
    }
    responses = se.as_trials(responses).assign_coords(channel=[0, 1])
    result = run_encoding_study(images, responses, features=features, random_state=0)
    assert result.r.model.values.tolist() == ["pixels", "first", "noise", "noise", "encoder"]
    assert result.r.layer.values[1:].tolist() == ["first", "noise/a", "noise/b", "encoder"]
    assert result.significant[[1, 4]].all()
    assert not result.significant[2:4].any()
    assert result.r[4].min() > 0.95
    assert result.compare("encoder", "noise").p_value < 0.001
    for layer in result.r.layer.values[[0, 1, 4]]:
        predicted = result.pipeline(layer, channel=0).predict(images)
        assert np.corrcoef(np.ravel(predicted), responses[:, 0])[0, 1] > 0.9
    assert result.pipeline("noise/b")[-1].n_features_in_ == 3
    with pytest.raises(ValueError, match="model="):
        result.contrast(0, 1, by="channel")


def test_a_study_without_a_seed_is_reproducible():
    result = run_encoding_study(None, Y, features={"x": X}, n_permutations=99)
    xr.testing.assert_identical(result.dataset, study(random_state=0).dataset)
