"""CNNFeatures against torchvision with plain forward hooks; what builds on CNNFeatures."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from scipy.signal import fftconvolve
from skimage.filters import gabor_kernel
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from torchvision.transforms.v2 import functional as T

import skecog as se

from .. import harness
from ..harness import Case

ON_DEVICE = True
LAYERS = ["conv2_2", "conv3_3", "conv4_3", "conv5_3"]


def torchvision_twin(name: str) -> torch.nn.Module:
    """torchvision's module with the same weights, which timm keeps in the same order."""
    module, weights = torchvision.models.get_model(name), timm.create_model(name, pretrained=True)
    for target, source in zip(*(m.state_dict().values() for m in (module, weights)), strict=True):
        target.copy_(source.reshape(target.shape))
    return module.eval().to(harness.DEVICE)


@torch.inference_mode()
def with_hooks(module: torch.nn.Module, layers: list, images: list | np.ndarray) -> np.ndarray:
    def record(_layer, _inputs, output):
        pooled.append(output.mean((2, 3)) if output.ndim == 4 else output.clone())

    hooks, rows = [layer.register_forward_hook(record) for layer in layers], []
    for start in range(0, len(images), 16):
        batch = [Image.open(i) if isinstance(i, Path) else i for i in images[start : start + 16]]
        batch = [T.to_image(image).to(harness.DEVICE) for image in batch]
        pixels = torch.stack([T.resize(image / 255, [224, 224]) for image in batch])
        pooled = []
        module(T.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
        rows.append(torch.cat(pooled, 1))
    for hook in hooks:
        hook.remove()
    return torch.cat(rows).cpu().numpy()


def search(images: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Five folds of four layers from an empty cache; then all layers, from that cache."""
    with tempfile.TemporaryDirectory() as folder:
        features = se.CNNFeatures(cache=folder, device="cpu", verbose=False)
        pipeline = make_pipeline(features, se.RidgeEncoder())
        grid = {"cnnfeatures__layers": LAYERS}
        GridSearchCV(pipeline, grid, cv=5).fit(images, responses)
        return features.fit_transform(images)


def gabor_by_convolution(images: np.ndarray) -> np.ndarray:
    """The default bank from scikit-image's kernels, by SciPy's FFT convolution."""
    grey = se.PixelFeatures(128, grey=True).fit_transform(images).reshape(-1, 128, 128)
    maps = []
    for cycles in (2, 4, 8, 16, 32):
        for k in range(8):
            kernel = gabor_kernel(cycles / 128, -np.pi * k / 8).astype(np.complex64)
            centred = grey - grey.mean(axis=(1, 2), keepdims=True)
            energy = 2 * np.abs(fftconvolve(centred, kernel[None], "same", axes=(1, 2)))
            maps.append(energy.reshape(-1, 8, 16, 8, 16).mean(axis=(2, 4)))
    return np.stack(maps, axis=1).reshape(len(images), -1)


def inner_difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of the two finest scales, away from the border, which the two treat differently."""
    inner = (np.reshape(x, (-1, 40, 8, 8))[:, 24:, 1:-1, 1:-1] for x in (ours, theirs))
    return harness.relative_error(*inner)


def importance_by_columns(model: Pipeline, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """scikit-learn shuffles columns, so its table holds the trial to take each channel from."""

    def score(_: object, rows: np.ndarray, labels: np.ndarray) -> float:
        return model.score(X[rows, np.arange(X.shape[1])], labels)

    rows = np.tile(np.arange(len(X))[:, None], X.shape[1])
    return permutation_importance(model, rows, y, scoring=score, random_state=0).importances_mean


def built_on_features(images: np.ndarray, quick: bool) -> Iterator[Case]:
    responses, data = images.mean(axis=(1, 2)), f"{len(images)} images"
    gabor = partial(se.GaborFeatures(verbose=False).fit_transform, images[:48])
    peer = {"scikit-image, SciPy": partial(gabor_by_convolution, images[:48])}
    yield Case(
        "GaborFeatures", f"{len(images[:48])} images", gabor, peer, inner_difference, tolerance=0.05
    )
    with tempfile.TemporaryDirectory() as folder:
        features = se.CNNFeatures("resnet18", cache=folder, device="cpu", verbose=False)
        model = make_pipeline(features, se.RidgeEncoder()).fit(images, responses)
        yield Case(
            "CNNFeatures, from its cache", f"ResNet-18, {data}", partial(features.transform, images)
        )
        optimize = partial(se.inspection.optimize_images, model, 0, n_steps=5, verbose=False)
        yield Case("optimize_images", "ResNet-18, 5 steps", optimize)

    shape = (100, 8, 20) if quick else (500, 80, 90)
    X, y = np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % 2
    X[:, 3] += 0.5 * y[:, None]
    half = len(y) // 2
    model = make_pipeline(se.Flatten(), LogisticRegression()).fit(X[:half], y[:half])
    ours = partial(se.inspection.importance, model, X[half:], y[half:], verbose=False)
    peer = {"scikit-learn": partial(importance_by_columns, model, X[half:], y[half:])}
    data = f"{half} trials x {shape[1]} ch x {shape[2]} times"
    yield Case("importance", data, ours, peer, tolerance=0.15, target=0.8)  # the shuffles differ


def cases(quick: bool) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    images = se.datasets.make_visual_ecog(
        240, 1, grids=(1, 2), image_size=112, random_state=0
    ).images
    device = harness.DEVICE or "cpu"
    plain = partial(se.CNNFeatures, cache=False, device=device, verbose=False)
    # On CUDA the peer convolves float32 with 10-bit mantissas.
    exact = 5e-3 if device.startswith("cuda") else 1e-4

    vgg = torchvision_twin("vgg16")
    taps = [*(part for part in vgg.modules() if isinstance(part, torch.nn.ReLU)), vgg.classifier[6]]
    n = 16 if quick else 48
    settings = [("float32", 1, 1.0, exact), ("float32", n, 1.25, exact)]
    if device != "cpu" or torch.ops.mkldnn._is_mkldnn_bf16_supported():
        settings.append(("bfloat16", n, 2.5, 0.03))
    for precision, count, target, tolerance in settings:
        ours = partial(plain(precision=precision).fit(images).transform, images[:count])
        peer = {"torchvision, hooks": partial(with_hooks, vgg, taps, images[:count])}
        data = f"VGG-16, 16 layers, {count} images, {precision}"
        target = max(target, 2) if harness.DEVICE else target
        yield Case("CNNFeatures", data, ours, peer, tolerance=tolerance, target=target)

    resnet = torchvision_twin("resnet18")
    names = ["layer1", "layer2", "layer3", "layer4"]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.jpg") for i in range(n)]
        for path, image in zip(paths, images, strict=False):
            Image.fromarray(image).resize((640, 480)).save(path)
        ours = partial(plain("resnet18", names).fit(paths).transform, paths)
        peer = {"torchvision, hooks": partial(with_hooks, resnet, [*resnet.children()][4:8], paths)}
        data, target = f"ResNet-18, {n} JPEG files of 640 x 480", 2 if harness.DEVICE else 1
        yield Case("CNNFeatures", data, ours, peer, tolerance=exact, target=target)
    if harness.DEVICE:
        return

    some = images[: 24 if quick else 240]
    yield from built_on_features(some, quick)
    some = some[:96]
    yield Case(
        "CNNFeatures in a search",
        f"5 folds x 4 layers, {len(some)} images, empty cache",
        partial(search, some, rng.normal(size=(len(some), 89))),
        {"one pass of CNNFeatures": partial(plain().fit(some).transform, some)},
        target=1 / 2,
    )
