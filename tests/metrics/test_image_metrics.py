import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio
from sklearn.preprocessing import FunctionTransformer

from skecog import metrics
from skecog.metrics._fid import frechet_distance
from skecog.plotting import ReconstructionDisplay

RNG = np.random.default_rng(0)
SHOWN = RNG.integers(0, 256, (12, 11, 11, 3), dtype=np.uint8)
MADE = 0.1 * SHOWN / 255 + 0.9 * RNG.uniform(size=SHOWN.shape)


def test_each_image_metric_matches_its_definition():
    pairs = list(zip(SHOWN / 255, MADE, strict=True))
    psnr = [peak_signal_noise_ratio(a, b, data_range=1) for a, b in pairs]
    assert np.allclose(metrics.psnr(SHOWN, MADE, average=False), psnr)
    r = np.corrcoef(MADE.reshape(12, -1), SHOWN.reshape(12, -1))[:12, 12:]
    assert metrics.pixel_correlation(SHOWN, MADE) == pytest.approx(np.trace(r) / 12)
    wins = (np.diag(r)[:, None] > r).sum(axis=1)
    assert metrics.pairwise_identification(SHOWN, MADE) == pytest.approx(wins.mean() / 11)
    assert metrics.top_k_retrieval(SHOWN, MADE, 2) == pytest.approx(np.mean(wins >= 10))

    bell = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    a, b = SHOWN / 255, MADE
    ma, mb, aa, bb, ab = (
        np.einsum("nijc,i,j->nc", v, bell, bell) / bell.sum() ** 2
        for v in (a, b, a * a, b * b, a * b)
    )
    luminance = (2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4)
    structure = (2 * (ab - ma * mb) + 9e-4) / (aa - ma**2 + bb - mb**2 + 9e-4)
    assert metrics.ssim(SHOWN, MADE) == pytest.approx((luminance * structure).mean(), abs=1e-6)


def test_repeats_are_no_rivals_and_ties_count_half():
    repeated = SHOWN[[0, 1, 2, 0, 1, 2]]
    assert metrics.pairwise_identification(repeated, repeated) == 1
    assert metrics.top_k_retrieval(repeated, repeated) == 1
    grey = np.full(repeated.shape, 0.3)
    assert metrics.pairwise_identification(repeated, grey) == 0.5
    assert metrics.top_k_retrieval(repeated, grey, 2) == pytest.approx(2 / 3)
    assert metrics.pixel_correlation(repeated, grey) == 0


def test_identification_in_features_sees_only_the_features():
    made = SHOWN[::-1].copy()
    made[:, 0] = SHOWN[:, 0]
    top_row = FunctionTransformer(lambda images: images[:, 0])
    assert metrics.pairwise_identification(SHOWN, made, features=top_row) == 1
    assert metrics.top_k_retrieval(SHOWN, made) == 0


def test_frechet_distance_matches_the_matrix_root():
    a, b = RNG.normal(size=(50, 6)), RNG.normal(size=(40, 6)) @ RNG.normal(size=(6, 6)) + 1
    first, second = np.cov(a.T), np.cov(b.T)
    trace = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second))
    assert frechet_distance(a, b) == pytest.approx(np.square(a.mean(0) - b.mean(0)).sum() + trace)


@given(st.integers(2, 9), st.floats(-3, 3))
def test_frechet_distance_is_sound_for_few_images(n, shift):
    a = np.random.default_rng(n).normal(size=(n, 100))
    assert 0 <= frechet_distance(a, a[::-1]) < 1e-9
    assert frechet_distance(a, a + shift) == pytest.approx(100 * shift**2, abs=1e-9)


def test_fid_with_inception_ignores_order_and_sees_blur(tmp_path, monkeypatch):
    monkeypatch.setenv("SKECOG_CACHE", str(tmp_path))
    shown = SHOWN[:3]
    assert metrics.fid(shown, shown[::-1]) < 1e-6
    assert metrics.fid(shown, gaussian_filter(shown, (0, 2, 2, 0))) > 50


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.psnr(SHOWN, MADE[:3]), "12 images and y_pred has 3"),
        (lambda: metrics.psnr(SHOWN, MADE * 255), "value_range"),
        (lambda: metrics.ssim(SHOWN, MADE[:, :8]), "window"),
        (lambda: metrics.top_k_retrieval(SHOWN, MADE, 0), "k=0"),
        (lambda: metrics.pairwise_identification(SHOWN[[0, 0]], MADE[:2]), "one distinct"),
        (lambda: metrics.image_scorer("fid"), "neg_fid"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("n_repeats", [1, 2])
def test_the_table_starts_with_both_baselines(n_repeats):
    rng = np.random.default_rng(0)
    shades = rng.uniform(size=(50, 4))
    y = np.kron(shades.reshape(50, 2, 2), np.ones((12, 12)))
    rows = np.tile(np.arange(40), n_repeats)
    X = shades[rows] + rng.normal(0, 0.01, (len(rows), 4))
    blank = {"blank": np.zeros((10, 12, 12))}
    table = metrics.reconstruction_table(blank, X, y[rows], shades[40:], y[40:], fid=False)
    assert table.index.tolist() == ["mean image", "ridge to pixels", "blank"]
    assert table["pairwise"].tolist() == [0.5, 1, 0.5]
    assert table.loc["ridge to pixels", "SSIM"] > 0.95
    assert table.loc["blank", "MSE"] == pytest.approx(np.square(y[40:]).mean(), rel=0.05)


def test_the_display_pairs_random_distinct_images_with_their_reconstructions():
    rows = np.tile(np.arange(12), 2)
    models = {r"$\bad$": MADE[rows], "small": MADE[rows, :5, :5, 0]}
    display = ReconstructionDisplay.from_predictions(SHOWN[rows], models, random_state=0)
    display.figure_.canvas.draw()
    picked = rows[display.indices]
    assert len(set(picked)) == 10
    assert picked.tolist() != sorted(picked)
    grid = np.asarray(display.im_.get_array())
    assert np.allclose(grid[1:12, 14:25], SHOWN[picked[1]] / 255)
    assert np.allclose(grid[14:25, 14:25], MADE[picked[1]])
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == ["shown", *models]
    drawn = ReconstructionDisplay.from_estimator(Echo(), MADE, SHOWN, indices=[3])
    assert np.allclose(drawn.reconstructions["reconstructed"], MADE[3:4])


class Echo:
    def predict(self, X):
        return X
