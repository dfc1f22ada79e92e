"""Gabor filters, pixels and untrained networks, and the labels of all features."""

import pickle

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import fftconvolve
from skimage.filters import gabor_kernel
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from skecog.features import CNNFeatures, GaborFeatures, PixelFeatures

IMAGES = np.random.default_rng(0).random((6, 32, 32, 3), np.float32)
UNTRAINED = CNNFeatures("test_resnet", pretrained=False, image_size=32, cache=False, device="cpu")
EACH_KIND = [GaborFeatures(image_size=32), PixelFeatures(grey=True), UNTRAINED]


def test_gabor_energy_equals_scikit_images_away_from_the_border():
    image = np.random.default_rng(0).random((64, 64))
    gabor = GaborFeatures([16], n_orientations=6, pool_size=None, image_size=64)
    ours = gabor.fit_transform(image[None]).reshape(6, 32, 32)
    for k in range(6):
        # scikit-image's angles run clockwise on the screen. Our filters stand between pixels, so
        # its kernel is sampled twice as finely, and every other value is taken.
        kernel = gabor_kernel(1 / 8, -np.pi * k / 6, n_stds=7)
        kernel = 4 * kernel[(len(kernel) // 2 + 1) % 2 :: 2, (kernel.shape[1] // 2 + 1) % 2 :: 2]
        expected = 2 * np.abs(fftconvolve(image - 0.5, kernel, "same"))[1::2, 1::2]
        np.testing.assert_allclose(ours[k, 8:-8, 8:-8], expected[8:-8, 8:-8], atol=2e-3)


@given(st.integers(0, 7), st.sampled_from([4, 8, 16]), st.floats(0, 6), st.floats(0.2, 0.8))
def test_a_grating_drives_its_own_filter_whatever_its_phase_and_brightness(k, cycles, phase, mean):
    up, right = np.mgrid[0:-64:-1, :96] / 64
    along = right * np.cos(np.pi * k / 8) + up * np.sin(np.pi * k / 8)
    grating = mean + 0.2 * np.sin(2 * np.pi * cycles * along + phase)
    gabor = GaborFeatures(pool_size=1, image_size=(64, 96), labelled=True)
    energy = gabor.fit_transform(grating[None])[0]
    best = energy[int(energy.argmax("feature"))]
    assert (best.layer, best.feature_channel) == (f"cycles_{cycles}", k)
    assert float(best) == pytest.approx(0.2, rel=0.05)


def test_a_blank_image_has_no_contrast_even_at_its_border():
    assert GaborFeatures().fit_transform(np.full((1, 50, 50), 0.8)).max() < 1e-5


def test_labels_name_the_pixel_that_each_column_holds():
    pixels = PixelFeatures((4, 6), labelled=True)
    images = IMAGES[:, :4, :6]
    X = pixels.fit_transform(images)
    assert np.array_equal(X, images[:, X.row, X.column, X.feature_channel])
    assert pixels.get_feature_names_out()[24 + 6 + 2] == "pixels:1:r1c2"


def test_an_untrained_network_follows_its_seed_through_the_cache_and_a_pickle(tmp_path):
    def features(seed):
        return clone(UNTRAINED).set_params(cache=tmp_path, random_state=seed).fit(IMAGES)

    state = torch.get_rng_state()
    first, other = features(0).transform(IMAGES), features(1).transform(IMAGES)
    assert torch.equal(state, torch.get_rng_state())
    assert not np.allclose(first, other)
    assert np.array_equal(first, clone(UNTRAINED).fit_transform(IMAGES))
    drawn = features(None).set_params(cache=False)
    assert np.array_equal(
        drawn.transform(IMAGES), pickle.loads(pickle.dumps(drawn)).transform(IMAGES)
    )


def test_an_untrained_networks_residual_blocks_do_something():
    features = CNNFeatures(
        "resnet10t", "layer1.0.bn2", pretrained=False, image_size=32, cache=False
    )
    assert features.fit_transform(IMAGES).std(axis=0).min() > 0


def test_dinov2_at_another_size_is_timms_own():
    name, images = "vit_small_patch14_dinov2", np.random.default_rng(0).random((2, 45, 75, 3))
    features = CNNFeatures(
        name, "blocks.3", image_size=(45, 75), pool_size=2, normalize=None, cache=False
    )
    model = timm.create_model(name, pretrained=True, img_size=(45, 75)).eval()
    pixels = torch.tensor(images).permute(0, 3, 1, 2).float()
    (maps,) = model.forward_intermediates(pixels, [3], stop_early=True, intermediates_only=True)
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, 2).flatten(1).detach()
    np.testing.assert_allclose(features.fit_transform(images), expected, atol=1e-4)


@pytest.mark.parametrize(
    "features", [*EACH_KIND, CNNFeatures(torch.nn.Conv2d(3, 2, 3), image_size=32)]
)
def test_on_a_gpu(features, pretend_gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("SKECOG_CACHE", str(tmp_path))
    expected = clone(features).set_params(device="cpu").fit_transform(IMAGES)
    assert pretend_gpu.n_operations == 0
    fitted = clone(features).set_params(device="cuda").fit(IMAGES)
    np.testing.assert_allclose(fitted.transform(IMAGES), expected, atol=1e-5)
    assert pretend_gpu.n_operations > 0
    saved = pickle.dumps(fitted)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    np.testing.assert_allclose(pickle.loads(saved).transform(IMAGES), expected, atol=1e-5)


def test_float32_on_a_gpu_is_not_tf32(pretend_gpu):
    module, seen = torch.nn.Identity(), []
    module.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    CNNFeatures(module, image_size=4, device="cuda", cache=False).fit_transform(IMAGES)
    assert (seen[-1], torch.backends.cudnn.allow_tf32) == (False, True)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (GaborFeatures([4, 70]), "below half of image_size"),
        (GaborFeatures(layers="cycles_3"), "It has cycles_2"),
        (GaborFeatures(bandwidth=0), "bandwidth=0"),
        (CNNFeatures(torch.nn.Identity(), pretrained=False), "needs a timm name"),
        (CNNFeatures("vgg17", pretrained=False), "model='vgg17'"),
    ],
)
def test_bad_settings_are_refused(features, message):
    with pytest.raises(ValueError, match=message):
        features.fit(IMAGES)


@pytest.mark.parametrize("kind", [GaborFeatures, PixelFeatures])
def test_scikit_learns_checks(kind):
    results = check_estimator(
        kind(image_size=8, image_shape=(1, -1), value_range=None), on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) >= 46


def test_a_transformer_whose_code_names_its_size_takes_another():
    features = CNNFeatures(
        "eva02_tiny_patch14_224", "blocks.0", pretrained=False, image_size=(28, 42), cache=False
    )
    assert features.fit_transform(IMAGES).shape == (6, 192)
