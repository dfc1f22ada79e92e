import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.base import BaseEstimator
from sklearn.metrics import top_k_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skecog import metrics
from skecog.features import CNNFeatures
from skecog.images import load_images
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


def reference_ssim(shown, made):
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return [
        structural_similarity(a, b, data_range=1, channel_axis=-1, **window)
        for a, b in zip(shown, made, strict=True)
    ]


@given(st.integers(11, 70), st.integers(11, 70), st.sampled_from([1, 3]))
def test_ssim_matches_scikit_image_at_any_size_and_is_symmetric(height, width, colours):
    a, noise = np.random.default_rng(width).uniform(size=(2, 2, height, width, colours))
    b = (a + noise) / 2
    values = metrics.ssim(a, b, average=False)
    assert np.allclose(values, reference_ssim(a, b), rtol=0, atol=1e-6)
    assert np.allclose(values, metrics.ssim(b, a, average=False), rtol=0, atol=1e-6)


def test_plain_backgrounds_over_many_blocks_lose_no_digits():
    shown = np.full((9, 224, 224, 3), 0.9)
    for i, image in enumerate(shown):
        image[40 : 60 + 15 * i, 30:150] = 0.1
    made = gaussian_filter(0.8 * shown + 0.1, (0, 3, 3, 0))
    r = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(shown, made, strict=True)]
    psnr = -10 * np.log10(np.square(shown - made).mean(axis=(1, 2, 3)))
    expected = {"ssim": reference_ssim(shown, made), "pixel_correlation": r, "psnr": psnr}
    for name, values in expected.items():
        found = getattr(metrics, name)(shown, made, average=False)
        assert np.allclose(found, values, rtol=1e-5, atol=0), name


def test_overshoot_is_clipped_in_a_copy_and_nan_is_found_in_any_block():
    shown, made = RNG.uniform(size=(2, 600, 32, 32, 3)).astype(np.float32)
    made[-1] = 3 * made[-1] - 1
    shown.flags.writeable = made.flags.writeable = False
    for metric in (metrics.psnr, metrics.ssim, metrics.pixel_correlation, metrics.top_k_retrieval):
        assert metric(shown, made) == metric(shown, made.clip(0, 1))
        with pytest.raises(ValueError, match="value_range"):
            metric(made, shown)
        with pytest.raises(ValueError, match="NaN"):
            metric(shown, np.where(made > 1.9, np.nan, made))


def test_grey_images_of_another_size_are_compared_as_they_load():
    shown = RNG.uniform(size=(12, 30, 17))
    colour = np.repeat(load_images(shown, 11)[..., None], 3, axis=3)
    for metric in (metrics.psnr, metrics.ssim, metrics.pairwise_identification):
        assert metric(list(shown), list(MADE)) == pytest.approx(metric(colour, MADE))


def test_ties_and_near_ties_are_decided_exactly():
    # Every pattern has 18 white pixels, so correlations follow the integer overlaps.
    shown, made = RNG.permuted(np.tile([False, True], (2, 80, 18)), axis=2)
    overlaps = made.astype(int) @ shown.T
    lead = np.diag(overlaps)[:, None] - overlaps
    expected = ((lead > 0).sum() + ((lead == 0).sum() - 80) / 2) / (80 * 79)
    found = metrics.pairwise_identification(shown, made, image_shape=(6, 6))
    assert found == pytest.approx(expected, abs=1e-12)
    twins = MADE[[0] * 5]
    twins[range(5), 0, range(5), 0] += 1e-3
    assert metrics.top_k_retrieval(twins, twins) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
def test_top_k_accuracy_matches_scikit_learn(dtype):
    scores = RNG.permuted(np.tile(np.arange(-400, 403), (803, 1)), axis=1).astype(dtype)
    truth = RNG.permutation(803)
    expected = top_k_accuracy_score(truth, scores, k=300)
    assert metrics.top_k_accuracy(scores, truth, 300) == pytest.approx(expected)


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
        (lambda: metrics.top_k_accuracy([[1, np.nan]], [0]), "NaN"),
        (lambda: metrics.top_k_accuracy([[1, 2]], [-1]), "positions below 2"),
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
    split = X, y[rows], shades[40:], y[40:]
    table = metrics.reconstruction_table(blank, *split, network=None, fid=False)
    assert table.index.tolist() == ["mean image", "ridge to pixels", "blank", "blank, shuffled"]
    assert table["pairwise"].tolist() == [0.5, 1, 0.5, 0.5]
    assert table.loc["ridge to pixels", "SSIM"] > 0.95
    assert table.loc["blank", "MSE"] == pytest.approx(np.square(y[40:]).mean(), rel=0.05)


def test_the_table_scores_three_layers_and_falls_to_chance_when_shuffled():
    X = RNG.normal(size=(12, 3))
    split = X, SHOWN[::-1], X, SHOWN
    table = metrics.reconstruction_table({"near": (SHOWN / 255 + MADE) / 2}, *split, fid=False)
    assert table.attrs == {"network": "resnet18", "layers": ["layer1", "layer2", "layer4"]}
    judge = CNNFeatures("resnet18", "layer2", pool_size=4, image_size=112)
    alone = metrics.pairwise_identification(SHOWN, (SHOWN / 255 + MADE) / 2, features=judge)
    assert table.loc["near", "pairwise (middle)"] == alone > 0.8
    assert np.allclose(table.filter(like="pairwise").loc["near, shuffled"], 0.5, atol=0.05)


def test_a_network_that_a_model_uses_is_no_judge():
    model = Echo(make_pipeline(CNNFeatures("timm/resnet50.a1_in1k")))
    split = MADE, SHOWN, MADE, SHOWN
    with pytest.raises(ValueError, match="cannot judge"):
        metrics.reconstruction_table({"echo": model}, *split, network="resnet50")
    others = {"echo": model, "more": Echo([CNNFeatures("vgg19"), CNNFeatures("convnext_base")])}
    with pytest.raises(ValueError, match="another timm name"):
        metrics.reconstruction_table(others, *split)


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


class Echo(BaseEstimator):
    def __init__(self, encoder=None):
        self.encoder = encoder

    def predict(self, X):
        return X


def test_positions_may_come_from_a_column_of_objects():
    assert metrics.top_k_accuracy([[3, 1], [5, 4]], np.array([0, 1], object)) == 0.5


def test_identification_takes_memory_in_proportion_to_the_images():
    def peak(n):
        shown, made = np.random.default_rng(0).uniform(size=(2, n, 5, 5))
        tracemalloc.start()
        metrics.pairwise_identification(shown, made)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4000) < 5 * peak(1000)
