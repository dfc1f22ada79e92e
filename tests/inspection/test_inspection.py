import numpy as np
import pytest
import torch
import xarray as xr
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.encoding import ReceptiveFieldEncoder
from skecog.inspection import optimize_images, preferred_images
from skecog.inspection._images import _transform
from skecog.plotting import PreferredImagesDisplay

IMAGES = np.random.default_rng(0).uniform(0.2, 0.8, size=(40, 8, 8, 3))
COLOURS = IMAGES.mean(axis=(1, 2))


@pytest.fixture(scope="module")
def model():
    """In volts: each channel follows one colour at 5 Hz, and opposes it at 22 Hz."""
    coords = {"channel": ["red", "green", "blue"], "freq": [5.1, 21.7]}
    responses = xr.DataArray(1e-9 * COLOURS[..., None] * [1, -1], coords, ("trial", *coords))
    features = se.CNNFeatures(torch.nn.Identity(), image_size=8, cache=False)
    return make_pipeline(features, se.RidgeEncoder()).fit(IMAGES, responses)


def test_preferred_images_are_the_extremes_each_listed_once(model):
    images = IMAGES[[*range(40)] * 2]
    found = preferred_images(model, images, {"channel": "green", "freq": 22})
    rising = np.argsort(COLOURS[:, 1])
    assert found.highest.tolist() == rising[:9].tolist()
    assert found.lowest.tolist() == rising[::-1][:9].tolist()
    assert np.allclose(found.highest_images, images[found.highest])
    assert np.allclose(found.predictions, model.predict(images)[:, 1, 1], rtol=1e-4, atol=0)


@pytest.mark.parametrize(("basis", "rate"), [("fourier", 0.5), ("pixels", None)])
def test_optimised_images_find_the_planted_colour_and_pass_every_image(model, basis, rate):
    settings = {"basis": basis, "learning_rate": rate, "n_steps": 80, "random_state": 0}
    found = optimize_images(model, (2, 0), **settings)
    assert found.maximized[2:6, 2:6, 2].min() > 0.95
    assert found.minimized[2:6, 2:6, 2].max() < 0.05
    both = np.stack([found.maximized, found.minimized])
    assert np.allclose(found.predictions, model.predict(both)[:, 2, 0], rtol=0, atol=1e-13)
    preferred = preferred_images(model, IMAGES, (2, 0))
    assert found.predictions[0] > preferred.predictions.max()
    assert found.predictions[1] < preferred.predictions.min()
    again = optimize_images(model, (2, 0), **settings)
    assert np.array_equal(found.maximized, again.maximized)

    axes = PreferredImagesDisplay(preferred, found).plot().axes_
    assert np.allclose(axes[1, 0].images[0].get_array()[1:-1, 1:-1], found.minimized)
    assert np.allclose(axes[0, 1].images[0].get_array()[1:9, 1:9], IMAGES[preferred.highest[0]])


def test_rotation_keeps_distances_in_an_oblong_image():
    rows, columns = torch.meshgrid(torch.arange(-10.0, 11), torch.arange(-20.0, 21), indexing="ij")
    radius = torch.hypot(rows, columns)
    turned = _transform(radius[None, None], 0, 45, (2, 2), np.random.RandomState(4))[0, 0]
    assert torch.allclose(turned[radius > 4], radius[radius > 4] / 2, atol=0.6)


@pytest.mark.parametrize(
    "target",
    [None, 0, (3, 0), "red", {"channel": "pink", "freq": 5}, {"channel": "red", "freq": 80}],
)
def test_a_target_that_is_not_one_model_is_refused(model, target):
    with pytest.raises(ValueError, match="target"):
        preferred_images(model, IMAGES, target)


def test_another_kind_of_model_is_refused(model):
    with pytest.raises(ValueError, match="make_pipeline"):
        optimize_images(model[-1], 0)


def test_the_default_image_of_a_gabor_filter_is_its_stripes_in_its_place():
    images = np.random.default_rng(0).random((300, 32, 32))
    gabor = se.GaborFeatures([4], n_orientations=2, pool_size=2, image_size=32)
    top_right_vertical = gabor.fit_transform(images)[:, 1]
    model = make_pipeline(gabor, se.RidgeEncoder()).fit(images, top_right_vertical)
    found = optimize_images(model, jitter=0, random_state=0).maximized.mean(axis=2)
    inside, outside = (
        np.abs(np.fft.rfft2(q - q.mean())) for q in (found[:16, 16:], found[16:, :16])
    )
    assert np.unravel_index(inside.argmax(), inside.shape) == (0, 2)
    assert inside[0, 2] > 3 * outside[0, 2]


def test_a_receptive_field_encoder_is_inspected_like_a_pipeline():
    images = np.random.default_rng(0).uniform(0.2, 0.8, size=(200, 7, 7, 3))
    responses = np.stack([images[:, :2, :2, 0], images[:, 5:, 5:, 2]], axis=1).mean(axis=(2, 3))
    responses = se.as_trials(responses, channels=["top left", "bottom right"])
    model = ReceptiveFieldEncoder(se.PixelFeatures(7)).fit(images, responses)
    preferred = preferred_images(model, images, "bottom right")
    assert responses[preferred.highest, 1].min() > responses[preferred.lowest, 1].max()
    found = optimize_images(model, "bottom right", n_steps=30, random_state=0)
    assert (found.maximized - found.minimized)[5:, 5:, 2].min() > 0.3
    assert found.predictions[0] > preferred.predictions.max()
