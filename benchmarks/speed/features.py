"""CNNFeatures against torchvision with plain forward hooks, and image reading against Pillow."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torchvision.transforms.v2 import functional as T

import skecog as se

from ..harness import Case

LAYERS = ["conv2_2", "conv3_3", "conv4_3", "conv5_3"]


def torchvision_twin(name: str) -> torch.nn.Module:
    """torchvision's module with the same weights, which timm keeps in the same order."""
    module, weights = torchvision.models.get_model(name), timm.create_model(name, pretrained=True)
    for target, source in zip(*(m.state_dict().values() for m in (module, weights)), strict=True):
        target.copy_(source.reshape(target.shape))
    return module.eval()


@torch.inference_mode()
def with_hooks(module: torch.nn.Module, layers: list, images: list | np.ndarray) -> np.ndarray:
    def record(_layer, _inputs, output):
        pooled.append(output.mean((2, 3)) if output.ndim == 4 else output.clone())

    hooks, rows = [layer.register_forward_hook(record) for layer in layers], []
    for start in range(0, len(images), 16):
        batch = [Image.open(i) if isinstance(i, Path) else i for i in images[start : start + 16]]
        pixels = torch.stack([T.resize(T.to_image(image) / 255, [224, 224]) for image in batch])
        pooled = []
        module(T.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
        rows.append(torch.cat(pooled, 1))
    for hook in hooks:
        hook.remove()
    return torch.cat(rows).numpy()


def search(images: np.ndarray, responses: np.ndarray, n_jobs: int) -> np.ndarray:
    """Five folds of four layers from an empty cache; then all layers, from that cache."""
    with tempfile.TemporaryDirectory() as folder:
        features = se.CNNFeatures(cache=folder, verbose=False)
        pipeline = make_pipeline(features, se.RidgeEncoder())
        grid = {"cnnfeatures__layers": LAYERS}
        GridSearchCV(pipeline, grid, cv=5, n_jobs=n_jobs).fit(images, responses)
        return features.fit_transform(images)


def cases(quick: bool) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    images = se.datasets.make_visual_ecog(
        240, 1, grids=(1, 2), image_size=112, random_state=0
    ).images
    plain = partial(se.CNNFeatures, cache=False, verbose=False)

    vgg = torchvision_twin("vgg16")
    taps = [*(part for part in vgg.modules() if isinstance(part, torch.nn.ReLU)), vgg.classifier[6]]
    n = 16 if quick else 48
    settings = [("float32", 1, 1.0, 1e-4), ("float32", n, 1.25, 1e-4)]
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        settings.append(("bfloat16", n, 2.5, 0.03))
    for precision, count, target, tolerance in settings:
        ours = partial(plain(precision=precision).fit(images).transform, images[:count])
        peer = {"torchvision, hooks": partial(with_hooks, vgg, taps, images[:count])}
        data = f"VGG-16, 16 layers, {count} images, {precision}"
        yield Case("CNNFeatures", data, ours, peer, tolerance=tolerance, target=target)

    resnet = torchvision_twin("resnet18")
    names = ["layer1", "layer2", "layer3", "layer4"]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.jpg") for i in range(n)]
        for path, image in zip(paths, images, strict=False):
            Image.fromarray(image).resize((640, 480)).save(path)
        ours = partial(plain("resnet18", names).fit(paths).transform, paths)
        peer = {"torchvision, hooks": partial(with_hooks, resnet, [*resnet.children()][4:8], paths)}
        yield Case("CNNFeatures", f"ResNet-18, {n} JPEG files of 640 x 480", ours, peer)

    some = images[: 40 if quick else 240]
    for n_jobs in (1,) if quick else (1, 2):
        yield Case(
            f"CNNFeatures search, n_jobs={n_jobs}",
            f"5 folds x 4 layers, {len(some)} images, empty cache",
            partial(search, some, rng.normal(size=(len(some), 89)), n_jobs),
            {"one pass of CNNFeatures": partial(plain().fit(some).transform, some)},
            target=1 / 1.5,
        )
