"""The reconstructors beside plain torch loops, and the identifier beside scikit-learn."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torchvision.transforms.functional import normalize

import skecog as se
from skecog.nn.imaging import Discriminator, Objective, ReconstructionNet, ThesisGenerator
from skecog.reconstruction._reconstructor import LOSSES, conv5_3

from .. import harness
from ..harness import Case
from ..plain_gan import PlainLoop
from ..plain_set_network import mixed_precision
from .features import torchvision_twin
from .metrics import flat, pictures

ON_DEVICE = True


def gradients(players: list[torch.nn.Module]) -> list[torch.Tensor]:
    return [player.last.weight.grad.to("cpu", copy=True) for player in players]


def gradient_gap(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> float:
    return max(float((a - b).norm() / b.norm()) for a, b in zip(ours, theirs, strict=True))


def plain_conv5_3(device: str):
    vgg = torchvision_twin("vgg16").features[:30].requires_grad_(False).to(device)
    return lambda images: vgg(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def training_step(loss: str, n: int) -> Case:
    torch.manual_seed(0)
    device = harness.DEVICE or "cpu"
    signals, shown = torch.randn(n, 128, 300), torch.rand(n, 3, 64, 64)
    generator = ThesisGenerator((128, 300), (64, 64, 3))
    perceiver = conv5_3(device) if loss == "l1-vgg-gan" else None
    discriminator = partial(Discriminator, (64, 64, 3))
    objective = {
        "l1": Objective(l1=1),
        "l1-vgg-gan": Objective(1, 0.1, 0.05, 0.3, perceiver, discriminator),
        "cgan": Objective(
            0, 0, 1, 0.3, None, lambda: discriminator(encoder=generator.new_encoder())
        ),
    }[loss]
    net = ReconstructionNet(
        generator, objective, lr=0.0, betas=(0, 0.9), device=device
    ).initialize()
    players = [generator] if loss == "l1" else [generator, net.discriminator_]
    loop = PlainLoop(players, objective, plain_conv5_3(device) if perceiver else None)
    targets = {"images": shown.contiguous(memory_format=torch.channels_last)}
    if perceiver:
        targets["features"] = perceiver(shown).detach()  # once per fit, not per step

    def ours(n: int = n) -> list[torch.Tensor]:
        net.train_step((signals[:n], {name: values[:n] for name, values in targets.items()}))
        return gradients(players)

    def plain(n: int = n) -> list[torch.Tensor]:
        with mixed_precision(device):
            loop.step(signals[:n].to(device), shown[:n].to(device))
        return gradients(loop.players)

    ours(8), plain(8)  # the first step also allocates Adam's state
    data = f"{loss}, {n} trials of 128 x 300, 64 px"
    peer = {"plain torch loop": plain}
    tolerance = 0.1 if device.startswith("cuda") else 1e-3  # both train in bfloat16 there
    target = 2 if harness.DEVICE else 1.5
    return Case("thesis training step", data, ours, peer, gradient_gap, tolerance, target)


def plain_regression(X: np.ndarray, images: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    """Kernel ridge to principal components, with no choice of feature weights or of contrast."""
    pca = PCA(256, whiten=True, random_state=0)
    kernel = Nystroem(gamma=0.25 / X.shape[1], n_components=min(len(X), 1000), random_state=0)
    shrunk = FunctionTransformer(lambda z: z * np.sqrt(kernel.gamma))
    ridge = RidgeCV(np.logspace(-3, 3, 7), alpha_per_target=True)
    ridge = make_pipeline(StandardScaler(), make_union(shrunk, kernel), ridge)
    codes = ridge.fit(X, pca.fit_transform(flat(images))).predict(X_test)
    return pca.inverse_transform(codes).reshape(-1, *images.shape[1:]).clip(0, 1)


def regression(n: int) -> Case:
    images = pictures(2 * n, 32, "float32")[0]
    X = flat(images)[:, ::31] + np.random.default_rng(0).normal(0, 0.1, (2 * n, 100))
    model = se.KernelRidgeReconstructor(contrast=0)

    def excess_error(ours: np.ndarray, theirs: np.ndarray) -> float:
        return np.square(ours - images[n:]).sum() / np.square(theirs - images[n:]).sum() - 1

    return Case(
        "KernelRidgeReconstructor fit + predict",
        f"{n} trials x 100 units, 32 px",
        lambda: model.fit(X[:n], images[:n]).predict(X[n:]),
        {"scikit-learn, no inner folds": partial(plain_regression, X[:n], images[:n], X[n:])},
        excess_error,
        0.02,
    )


def library(n: int) -> Case:
    """One trial. The encoder hardly matters, since only its predictions are searched."""
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(n + 501, 8, 8), dtype=np.uint8)
    X = flat(images[:501]) @ rng.normal(size=(64, 89)) + rng.normal(0, 500, (501, 89))
    encoder = make_pipeline(FunctionTransformer(flat), Ridge())
    model = se.BayesianReconstructor(images[501:], encoder=encoder).fit(X[1:], images[1:501])
    data = f"1 trial x 89 units, a library of {n:,}"
    return Case("BayesianReconstructor.predict", data, partial(model.predict, X[:1]))


def fit_with_scikit_learn(X, features):
    ridge = RidgeCV(np.logspace(1, 6, 11), alpha_per_target=True, store_cv_results=True)
    model = make_pipeline(StandardScaler(), ridge.set_params(scoring="neg_mean_squared_error"))
    model.fit(features, X)
    chosen = np.searchsorted(ridge.alphas, ridge.alpha_)
    residuals = X - ridge.cv_results_[:, np.arange(X.shape[1]), chosen]
    spread = residuals.std(axis=0)
    precision = LedoitWolf(assume_centered=True).fit(residuals / spread).precision_

    def identify(X, features) -> np.ndarray:
        expected = model.predict(features) / spread
        weighted = expected @ precision
        return (X / spread @ weighted.T - (weighted * expected).sum(axis=1) / 2).argmax(axis=1)

    return identify


def identification(n: int, n_responses: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    images = rng.random((n + 200, 16, 16))
    rows = images.reshape(len(images), -1)
    X = (rows - 0.5) @ rng.normal(size=(256, n_responses))
    X += 0.5 * np.sqrt(n_responses) * rng.normal(size=X.shape)
    identifier = se.ImageIdentifier(FunctionTransformer())
    fit = partial(fit_with_scikit_learn, X[:n], rows[:n])
    yield Case(
        "ImageIdentifier fit + score",
        f"{n} images, {n_responses} responses, 200 candidates",
        lambda: identifier.fit(X[:n], images[:n]).score(X[n:], images[n:]),
        {"RidgeCV + LedoitWolf": lambda: np.mean(fit()(X[n:], rows[n:]) == np.arange(200))},
        difference=lambda ours, theirs: theirs - ours,
        tolerance=0.03,
    )


def cases(quick: bool) -> Iterator[Case]:
    for loss in LOSSES[:1] if quick and not harness.DEVICE else LOSSES:
        yield training_step(loss, 8 if quick else 64)
    if not harness.DEVICE:
        yield from identification(1000, 1000 if quick else 3000)
        yield regression(400 if quick else 2000)
        yield library(10_000 if quick else 100_000)
