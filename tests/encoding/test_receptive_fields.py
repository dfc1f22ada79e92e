import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KernelCenterer
from torch import nn

import skecog as se
from skecog.encoding import ReceptiveFieldEncoder, _fields
from skecog.features import GaborFeatures, PixelFeatures
from skecog.metrics import pearson_r, pearson_scorer
from skecog.plotting import ReceptiveFieldDisplay

CENTERS = np.array([[0.2, 0.3], [0.75, 0.25], [0.5, 0.8]])  # x, y
N_TRAIN = 200


def pictures(n, seed=0):
    """Oblong images whose contrast varies from place to place."""
    rng = np.random.default_rng(seed)
    contrast = ndimage.gaussian_filter(rng.normal(size=(n, 32, 48, 1)), (0, 3, 4, 0), mode="wrap")
    return (0.5 + 0.1 * np.exp(7 * contrast) * rng.normal(size=(n, 32, 48, 3))).clip(0, 1)


def blobs(grid):
    points = (np.arange(grid) + 0.5) / grid
    x, y = CENTERS.T[:, :, None, None]
    return np.exp(-((points - x) ** 2 + (points[:, None] - y) ** 2) / (2 * 0.08**2))


def pixel_problem(n, seed=0):
    rng = np.random.default_rng(seed)
    images = rng.random((n, 6, 6))
    return images, np.einsum("nyx,syx->ns", images, blobs(6)) + 0.05 * rng.normal(size=(n, 3))


def on_pixels(**settings):
    return ReceptiveFieldEncoder(PixelFeatures(6, grey=True), **settings)


@pytest.fixture(scope="module")
def planted():
    """Three sites with a field each, whose two bands follow different layers."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(
            *(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(6, 6, 3, padding=1), nn.Conv2d(6, 6, 3, padding=1), nn.ReLU()),
        )
    features = se.CNNFeatures(network, ["1", "4"], image_size=28, cache=False)
    images, rng = pictures(300), np.random.default_rng(1)
    maps = features.set_params(pool_size=14).fit_transform(images).reshape(300, 2, 6, 14, 14)
    pooled = np.einsum("nlcyx,syx->nslc", maps - maps.mean(axis=0), blobs(14))
    signal = (pooled * rng.normal(size=(3, 2, 6))).sum(axis=-1)
    y = signal / signal.std(axis=0) + 0.3 * rng.normal(size=signal.shape)
    y = se.as_trials(
        y[..., None],
        sfreq=1,
        tmin=0,
        channels=["A1", "A2", "B$_$3"],
        freqs=[10.0, 40.0],
        x=[1, 2, 3],
    )
    encoder = ReceptiveFieldEncoder(features.set_params(pool_size=1))
    return encoder.fit(images[:N_TRAIN], y[:N_TRAIN]), images, y


def test_planted_fields_and_layers_are_recovered(planted):
    encoder, _, _ = planted
    fields, weights = encoder.receptive_fields_, encoder.layer_weights_
    assert fields.dims == ("channel", "freq", "time", "y", "x")
    assert_allclose(fields.sum(("y", "x")), 1, rtol=1e-5)
    assert_allclose(weights.sum("layer"), 1, rtol=1e-5)
    errors = np.abs(encoder.centers_.values - CENTERS[:, None, None])
    assert errors.max() < 1 / 7  # one cell
    assert np.median(errors) < 0.03
    # The second layer is nearly a linear function of the first, so that they share some weight.
    assert weights.mean("channel").idxmax("layer").values.ravel().tolist() == ["1", "4"]
    assert (weights.sel(layer="4").diff("freq") > 0.2).all()


def test_it_beats_pooling_and_falls_to_chance_on_shuffled_responses(planted):
    encoder, images, y = planted
    train, test = slice(N_TRAIN), slice(N_TRAIN, None)
    r = pearson_r(y[test], encoder.predict(images[test]))
    pooled = make_pipeline(encoder.features_, se.RidgeEncoder()).fit(images[train], y[train])
    assert r.mean() > 0.85 > pearson_scorer(pooled, images[test], y[test])
    assert abs(r.mean() - pearson_r(y[train], encoder.held_out_predictions_).mean()) < 0.05
    shuffled = np.random.default_rng(0).permuted(np.repeat(y.values[train, :, 0, 0], 10, 1), axis=0)
    chance = ReceptiveFieldEncoder(encoder.features).fit(images[train], shuffled)
    expected = np.repeat(y.values[test, :, 0, 0], 10, 1)
    assert abs(pearson_r(expected, chance.predict(images[test])).mean()) < 0.08
    assert chance.score(images[test], expected) > -0.1


def test_forward_equals_predict_and_has_finite_gradients(planted):
    encoder = pickle.loads(pickle.dumps(planted[0]))
    images = np.random.default_rng(0).random((3, 28, 28, 3), np.float32)
    images[0] = 0
    pixels = torch.tensor(images).permute(0, 3, 1, 2).requires_grad_()
    predicted = encoder.forward(pixels, [4, 1])
    assert_allclose(
        predicted.detach(), encoder.predict(images).values.reshape(3, -1)[:, [4, 1]], atol=1e-3
    )
    predicted[:, 1].sum().backward()
    assert pixels.grad.isfinite().all()
    sensitivity = pixels.grad[1:].square().sum((0, 1)).numpy()
    assert np.abs(np.divide(ndimage.center_of_mass(sensitivity), 28)[::-1] - CENTERS[0]).max() < 0.1


def test_one_fields_regression_is_kernel_ridge():
    rng = np.random.default_rng(0)
    maps, y = rng.standard_normal((40, 3, 12), np.float32), rng.standard_normal((40, 1), np.float32)
    y += maps[:, 0, 5:6]
    field = _fields.Field(np.ones(1), (0.4, 0.4), 0.3)
    ridge = _fields.FieldRidge(field, [maps], [(3, 4)], np.arange(40), 40, None)
    z = (maps @ field.basis((3, 4))).reshape(40, -1)
    z /= np.sqrt(np.square(z).sum(axis=1).mean())
    kernel, alpha = (
        np.exp(-0.25 * np.square(z[:, None] - z).sum(axis=-1)),
        ridge.solver.solve(y).alpha,
    )
    kernel = kernel @ np.linalg.solve(kernel + 1e-3 * np.eye(40), kernel)  # Nystroem's form
    centre = KernelCenterer().fit(kernel[1:, 1:])
    without_first = KernelRidge(alpha, kernel="precomputed")
    without_first.fit(centre.transform(kernel[1:, 1:]), y[1:] - y[1:].mean())
    expected = without_first.predict(centre.transform(kernel[:1, 1:])) + y[1:].mean()
    assert_allclose(ridge.held_out(y)[:1], expected, atol=1e-3)


@settings(max_examples=4)
@given(st.sampled_from([1e-12, 1e6]), st.sampled_from([(), (3,), (2, 1, 2)]))
def test_any_trailing_shape_unit_and_offset_give_the_same(unit, shape):
    images, y = pixel_problem(50)
    y = np.resize(y.T, (int(np.prod(shape)), 50)).T.reshape(50, *shape)
    encoder = on_pixels().fit(images, (y + 100) * unit)
    assert encoder.receptive_fields_.shape == (*shape, 28, 28)
    assert encoder.layer_weights_.shape == (*shape, 1)
    assert encoder.held_out_predictions_.shape == y.shape
    new = pixel_problem(9, seed=1)[0]
    assert_allclose(
        encoder.predict(new) / unit - 100, on_pixels().fit(images, y).predict(new), atol=0.01
    )


def test_many_images_and_targets_are_fitted_in_parts(monkeypatch):
    images, y = pixel_problem(400)
    y = np.repeat(y[..., None], 4, axis=2)
    y[:, 0, 0] = 3
    whole = on_pixels().fit(images[:300], y[:300])
    limits = {
        "_SEARCH_IMAGES": 120,
        "_SEARCH_TARGETS": 5,
        "_MAX_COEFFICIENTS": 4000,
        "_BLOCK_VALUES": 2000,
    }
    for name, value in limits.items():
        monkeypatch.setattr(_fields, name, value)
    parts = on_pixels(n_landmarks=80).fit(images[:300], y[:300])
    assert parts.score(images[300:], y[300:]) > whole.score(images[300:], y[300:]) - 0.02 > 0.9
    assert (parts.predict(images)[:, 0, 0] == 3).all()
    assert np.abs(parts.centers_[:, 1] - CENTERS).max() < 0.08


def test_few_images_and_many_silent_sites_do_no_harm():
    images, y = pixel_problem(260)
    noise = np.random.default_rng(1).normal(size=(260, 100))
    encoder = on_pixels().fit(images[:60], np.c_[y, noise][:60])
    r2 = r2_score(np.c_[y, noise][60:], encoder.predict(images[60:]), multioutput="raw_values")
    assert (
        r2[:3].mean()
        > on_pixels().fit(images[:60], y[:60]).score(images[60:], y[60:]) - 0.03
        > 0.85
    )
    assert r2[3:].mean() > -0.2
    assert (on_pixels().fit(images[:20], np.ones(20)).predict(images[:3]) == 1).all()


@pytest.mark.parametrize("known_by", ["copies", "stimulus", "run"])
def test_repeats_and_runs_are_not_memorised(known_by):
    # Each group has its own response, which nothing in the images explains.
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(40), 8)
    jitter = 0 if known_by == "copies" else 0.4
    images = 0.6 * rng.random((40, 6, 6))[ids] + jitter * rng.random((320, 6, 6))
    Y = rng.normal(size=(40, 20))[ids] + 0.1 * rng.normal(size=(320, 20))
    y = Y if known_by == "copies" else se.as_trials(Y, **{known_by: ids})
    assert r2_score(Y, on_pixels(n_landmarks=100).fit(images, y).held_out_predictions_) < 0.15
    if known_by == "run":  # the same data do mislead a model that is not told
        assert r2_score(Y, on_pixels().fit(images, Y).held_out_predictions_) > 0.5


def test_several_transformers_in_a_grid_search():
    images = pictures(90)
    y = images[:, 4:12, 6:18].std(axis=(1, 2, 3))
    pixels, gabor = PixelFeatures(4), GaborFeatures(image_size=32, pool_size=4, n_orientations=2)
    search = GridSearchCV(ReceptiveFieldEncoder(), {"features": [pixels, [pixels, gabor]]}, cv=2)
    encoder = search.fit(images, y).best_estimator_
    assert encoder.layers_[0] == "PixelFeatures/pixels"
    assert encoder.layers_[encoder.layer_weights_.argmax()].startswith("GaborFeatures/")
    assert encoder.forward(torch.rand(2, 3, 32, 32)).shape == (2, 1)


def test_a_folder_is_paired_by_name_and_a_bad_channel_is_left_out(tmp_path):
    images, y = pixel_problem(60)
    for number, image in enumerate(images):
        Image.fromarray((255 * image).astype(np.uint8)).save(tmp_path / f"img{number}.png")
    y[:, 2] = np.nan
    y = se.as_trials(y, stimulus=[f"img{i}" for i in range(60)], channels=list("abc"), bad=["c"])
    encoder = on_pixels().fit(tmp_path, y[::-1])
    assert_array_equal(encoder.receptive_fields_.channel, ["a", "b"])
    assert encoder.score(images, y) == pytest.approx(encoder.score(tmp_path, y), abs=0.01)
    assert encoder.score(images, y) > 0.8


def test_a_gpu_gives_the_same(pretend_gpu):
    images, y = pixel_problem(40)
    encoder = ReceptiveFieldEncoder(PixelFeatures(6, grey=True, device="cuda"), device="cuda").fit(
        images, y
    )
    expected = on_pixels().fit(images, y).predict(images)
    assert_allclose(encoder.predict(images), expected, atol=0.01)
    pixels = torch.tensor(images[:, None], dtype=torch.float32, device="cuda")
    assert_allclose(encoder.forward(pixels).cpu(), expected, atol=0.01)
    assert pretend_gpu.n_operations


def test_bad_input_is_named():
    images, y = pixel_problem(10)
    dense = se.CNNFeatures(nn.Sequential(nn.Flatten()), image_size=6, cache=False)
    for encoder, X, message in [
        (ReceptiveFieldEncoder(FunctionTransformer()), images, "features=.*RidgeEncoder"),
        (ReceptiveFieldEncoder(dense), images, "no layer with positions"),
        (on_pixels(n_landmarks=0), images, "n_landmarks=0"),
        (on_pixels(), images[:9], "9 and 10"),
        (on_pixels(), images[np.arange(10) % 2], "only 2 different images"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.fit(X, y)


def test_the_display_outlines_each_field_in_the_images_pixels(planted):
    encoder, images, _ = planted
    display = ReceptiveFieldDisplay.from_estimator(encoder, images[0], freq=38)
    for contour, center in zip(display.contours_, CENTERS, strict=True):
        assert_allclose(contour.get_paths()[0].vertices.mean(axis=0), center * [48, 32], atol=4)
    assert_allclose(display.layer_weights, encoder.layer_weights_[:, 1, 0])
    display.figure_.canvas.draw()
    one = ReceptiveFieldDisplay.from_estimator(encoder, sites=[False, True, False])
    assert one.sites == ["A2"]
    assert len(one.axes_[1].patches) == 2
    with pytest.raises(ValueError, match="sites="):
        ReceptiveFieldDisplay.from_estimator(encoder, sites="B9")
    plt.close("all")
