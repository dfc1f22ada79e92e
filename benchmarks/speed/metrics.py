"""Image metrics beside scikit-image, SciPy, scikit-learn and plain NumPy, which checks nothing."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.linalg
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skecog import metrics
from skecog.metrics._fid import frechet_distance

from ..harness import Case


def pictures(n: int, side: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Smooth colour images, and poor reconstructions of them."""
    noise = np.random.default_rng(0).standard_normal((2, n, side, side, 3), np.float32)
    shown, other = 0.5 + gaussian_filter(noise, 1.5, axes=(2, 3))
    pair = np.clip([shown, 0.1 * shown + 0.9 * other], 0, 1)
    return tuple((pair * 255 if dtype == "uint8" else pair).astype(dtype))


def white(images: np.ndarray) -> int:
    return 255 if images.dtype == np.uint8 else 1


def flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.result_type(images, "f4"), copy=False)


def standardised(images: np.ndarray) -> np.ndarray:
    rows = flat(images)
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None]
    return rows


def numpy_psnr(shown: np.ndarray, made: np.ndarray) -> float:
    errors = flat(shown) - made.reshape(len(made), -1)
    return np.mean(10 * np.log10(white(shown) ** 2 * errors.shape[1] / np.vecdot(errors, errors)))


def skimage_ssim(shown: np.ndarray, made: np.ndarray) -> float:
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    one = partial(structural_similarity, data_range=white(shown), channel_axis=-1, **window)
    return np.mean(list(map(one, shown, made)))


def numpy_r(shown: np.ndarray, made: np.ndarray) -> float:
    return np.vecdot(standardised(shown), standardised(made)).mean()


def rivals(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = scores[np.arange(len(scores)), truth, None]
    return (scores > own).sum(axis=1), (scores == own).sum(axis=1) - 1


def numpy_top_k(scores: np.ndarray, truth: np.ndarray, k: int = 5) -> float:
    above, tied = rivals(scores, truth)
    return np.clip((k - above) / (tied + 1), 0, 1).mean()


def numpy_pairwise(scores: np.ndarray, truth: np.ndarray) -> float:
    above, tied = rivals(scores, truth)
    return 1 - np.mean(above + tied / 2) / (scores.shape[1] - 1)


def correlations(shown: np.ndarray, made: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the distinct shown images, and each reconstruction's own column."""
    seen: dict[bytes, int] = {}
    firsts = [seen.setdefault(image.tobytes(), row) for row, image in enumerate(shown)]
    distinct, truth = np.unique(firsts, return_inverse=True)
    return standardised(made) @ standardised(shown[distinct]).T, truth


def image_rows(n: int, side: int) -> Iterator[Case]:
    pair, data = pictures(n, side, "float32"), f"{n} images of {side} x {side} x 3"
    peer = {"scikit-image": partial(skimage_ssim, *pair)}
    yield Case("ssim", data, partial(metrics.ssim, *pair), peer)
    ours = partial(metrics.pairwise_identification, *pair)
    peer = {"NumPy, float32": lambda: numpy_pairwise(*correlations(*pair))}
    yield Case("pairwise_identification", data, ours, peer)


def plain_table(made, X_train, y_train, X_test, y_test) -> list[list[float]]:
    ridge = make_pipeline(StandardScaler(), RidgeCV(X_train.shape[1] * np.logspace(-4, 3, 15)))
    drawn = ridge.fit(X_train, flat(y_train)).predict(X_test).clip(0, 1).astype(np.float32)
    rows = []
    for guess in (np.tile(y_train.mean(axis=0), (len(made), 1, 1, 1)), drawn, made):
        pair = y_test, guess.reshape(made.shape)
        scores, error = correlations(*pair), np.square(pair[0] - pair[1]).mean()
        quality = numpy_r(*pair), error, numpy_psnr(*pair), skimage_ssim(*pair)
        tops = (numpy_top_k(*scores, k) for k in (1, 5))
        rows.append([*quality, numpy_pairwise(*scores), *tops])
    return rows


def model_rows(n: int) -> Iterator[Case]:
    shown, made = pictures(5 * n, 32, "float32")
    X = flat(shown)[:, ::30] + np.random.default_rng(0).normal(0, 0.1, (5 * n, 103))
    given, data = (X[n:], shown[n:], X[:n], shown[:n]), f"{n} test images of 32 x 32 x 3"
    pixels_only = {"network": None, "fid": False, "shuffled": False}
    ours = partial(metrics.reconstruction_table, {"model": made[:n]}, *given, **pixels_only)
    peer = {"RidgeCV, scikit-image": partial(plain_table, made[:n], *given)}
    yield Case("reconstruction_table", data, ours, peer)


def frechet_with(root_trace, a: np.ndarray, b: np.ndarray) -> float:
    first, second = np.cov(a.T), np.cov(b.T)
    trace = np.trace(first + second) - 2 * root_trace(first @ second).real
    return float(np.square(a.mean(axis=0) - b.mean(axis=0)).sum() + trace)


def fid_row(n: int, width: int) -> Case:
    a, b = np.random.default_rng(0).random((2, n, width))
    traces = {
        "SciPy sqrtm": lambda product: np.trace(scipy.linalg.sqrtm(product)),
        "SciPy eigvals": lambda product: np.sqrt(scipy.linalg.eigvals(product)).sum(),
    }
    peers = {name: partial(frechet_with, trace, a, b) for name, trace in traces.items()}
    return Case("fid, given features", f"{a.shape}", partial(frechet_distance, a, b), peers)


def cases(quick: bool) -> Iterator[Case]:
    for shape in [(200, 32)] if quick else [(2000, 32), (100, 224)]:
        yield from image_rows(*shape)
    yield from model_rows(50 if quick else 200)
    yield fid_row(1000, 512 if quick else 2048)
