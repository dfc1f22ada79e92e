import numpy as np
import pytest
import torch
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import GammaRegressor, PoissonRegressor, Ridge, TweedieRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skecog import RidgeEncoder
from skecog.features import (
    CNNFeatures,
    DifferentiableEncoder,
    FourierImages,
    GaborFeatures,
    PixelFeatures,
)

IMAGES = np.random.default_rng(0).random((30, 20, 28, 3), np.float32)
RESPONSES = IMAGES[:, 3:5, 4:7, 0] + 2
PIXELS = torch.tensor(IMAGES).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    "steps",
    [
        [GaborFeatures(image_size=16, pool_size=2), RidgeEncoder([1.0])],
        [PixelFeatures(8, labelled=True), RidgeEncoder([1.0])],
        [PixelFeatures(8, grey=True), StandardScaler(), PCA(9, whiten=True), RidgeEncoder([1.0])],
        [
            CNNFeatures(torch.nn.Conv2d(1, 4, 3), image_size=32, pool_size=3, cache=False),
            RidgeEncoder([1.0]),
        ],
    ],
)
def test_it_equals_predict_and_its_gradient_the_finite_difference(steps):
    model = make_pipeline(*steps).fit(IMAGES, RESPONSES)
    expected = np.asarray(model.predict(IMAGES)).reshape(30, -1)
    np.testing.assert_allclose(DifferentiableEncoder(model)(PIXELS), expected, atol=1e-4)

    pixels = PIXELS[:1].clone().requires_grad_()
    predicted = DifferentiableEncoder(model, [4])(pixels)
    (gradient,) = torch.autograd.grad(predicted.sum(), pixels)
    step = 0.01 * gradient / gradient.abs().max()
    ends = DifferentiableEncoder(model)(torch.cat([PIXELS[:1] + step, PIXELS[:1] - step]))[:, 4]
    assert float(ends[0] - ends[1]) == pytest.approx(2 * float((gradient * step).sum()), rel=0.05)


def test_a_search_and_a_single_target():
    search = GridSearchCV(make_pipeline(PixelFeatures(4), Ridge()), {"ridge__alpha": [1, 9]}, cv=2)
    search.fit(IMAGES, RESPONSES[:, 0, 0])
    np.testing.assert_allclose(
        DifferentiableEncoder(search)(PIXELS)[:, 0], search.predict(IMAGES), atol=1e-4
    )


@pytest.mark.parametrize(
    "last",
    [
        PLSRegression(),
        PoissonRegressor(),
        GammaRegressor(),
        TweedieRegressor(power=0),
        TweedieRegressor(power=1.5),
        TweedieRegressor(power=0, link="log"),
    ],
)
def test_it_equals_predict_for_models_that_centre_or_have_a_link(last):
    model = make_pipeline(PixelFeatures(4), last).fit(IMAGES, RESPONSES[:, 0, 0])
    np.testing.assert_allclose(
        DifferentiableEncoder(model)(PIXELS)[:, 0], model.predict(IMAGES), atol=1e-4
    )


@pytest.mark.parametrize("steps", [[KNeighborsRegressor()], [MinMaxScaler(), Ridge()], []])
def test_other_models_are_refused(steps):
    model = make_pipeline(PixelFeatures(4), *steps).fit(IMAGES, RESPONSES[:, 0])
    with pytest.raises(ValueError, match="not linear|cannot be differentiated"):
        DifferentiableEncoder(model)


def test_white_coefficients_give_a_natural_spectrum_and_correlated_colours():
    images = FourierImages(300, (16, 25))
    images.coefficients.data.normal_(generator=torch.Generator().manual_seed(0))
    pattern = images.pattern().detach().numpy()
    assert pattern.var() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(pattern[:, 0].ravel(), pattern[:, 1].ravel())[0, 1] == pytest.approx(
        0.9, abs=0.02
    )
    amplitude = np.sqrt(np.mean(np.abs(np.fft.fft2(pattern)) ** 2, axis=(0, 1)))
    assert amplitude[0, 2] / amplitude[0, 8] == pytest.approx(4, rel=0.15)
    assert float(images.penalty().mean().detach()) == pytest.approx(3 * 16 * 25 / 2, rel=0.02)


def test_images_begin_at_their_start():
    start = PIXELS[:2, :1].clamp(0.1, 0.9)
    images = FourierImages(2, (20, 28), n_channels=1, start=start, random_state=0)
    assert torch.allclose(images(), start, atol=0.02)
