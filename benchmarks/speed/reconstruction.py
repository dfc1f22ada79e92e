"""The thesis's training steps against a plain torch loop; the identifier."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torchvision.transforms.functional import normalize

import skecog as se
from skecog.nn.imaging import ReconstructionNet, ThesisGenerator
from skecog.reconstruction._objectives import LOSSES, Perceiver, make_objective

from ..harness import Case
from ..plain_gan import PlainLoop
from .features import torchvision_twin


def gradients(players: list[torch.nn.Module]) -> list[torch.Tensor]:
    return [player.last.weight.grad.clone() for player in players]


def gradient_gap(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> float:
    return max(float((a - b).norm() / b.norm()) for a, b in zip(ours, theirs, strict=True))


def plain_conv5_3():
    vgg = torchvision_twin("vgg16").features[:30].requires_grad_(False)
    return lambda images: vgg(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def training_step(loss: str, n: int) -> Case:
    torch.manual_seed(0)
    signals, shown = torch.randn(n, 128, 300), torch.rand(n, 3, 64, 64)
    model = se.ImageReconstructor.from_thesis(loss=loss)
    model.image_format_ = SimpleNamespace(working=(64, 64, 3))
    generator = ThesisGenerator((128, 300), (64, 64, 3))
    perceiver = Perceiver("cpu") if loss == "l1-vgg-gan" else None
    objective = make_objective(model, generator, perceiver)
    net = ReconstructionNet(generator, objective, lr=0.0, betas=model.betas).initialize()
    players = [generator] if loss == "l1" else [generator, net.discriminator_]
    loop = PlainLoop(players, objective, plain_conv5_3() if perceiver else None)
    targets = {"images": shown.contiguous(memory_format=torch.channels_last)}
    if perceiver:
        targets["features"] = perceiver.of_all(shown)  # once per fit, not per step

    def ours(n: int = n) -> list[torch.Tensor]:
        net.train_step((signals[:n], {name: values[:n] for name, values in targets.items()}))
        return gradients(players)

    def plain(n: int = n) -> list[torch.Tensor]:
        loop.step(signals[:n], shown[:n])
        return gradients(loop.players)

    ours(2), plain(2)  # the first step also allocates Adam's state
    data = f"{loss}, {n} trials of 128 x 300, 64 px"
    peer = {"plain torch loop": plain}
    return Case("thesis training step", data, ours, peer, gradient_gap, 1e-3, target=1.5)


def identify_with_scikit_learn(X, features, n_train: int) -> float:
    ridge = RidgeCV(np.logspace(1, 6, 11), alpha_per_target=True, store_cv_results=True)
    model = make_pipeline(StandardScaler(), ridge.set_params(scoring="neg_mean_squared_error"))
    model.fit(features[:n_train], X[:n_train])
    chosen = np.searchsorted(ridge.alphas, ridge.alpha_)
    residuals = X[:n_train] - ridge.cv_results_[:, np.arange(X.shape[1]), chosen]
    spread = residuals.std(axis=0)
    precision = LedoitWolf(assume_centered=True).fit(residuals / spread).precision_
    expected = model.predict(features[n_train:]) / spread
    weighted = expected @ precision
    scores = X[n_train:] / spread @ weighted.T - (weighted * expected).sum(axis=1) / 2
    return float(np.mean(scores.argmax(axis=1) == np.arange(len(scores))))


def identification(n: int, n_responses: int) -> Case:
    rng = np.random.default_rng(0)
    images = rng.random((n + 200, 16, 16))
    rows = images.reshape(len(images), -1)
    X = (rows - 0.5) @ rng.normal(size=(256, n_responses))
    X += 0.5 * np.sqrt(n_responses) * rng.normal(size=X.shape)
    identifier = se.ImageIdentifier(FunctionTransformer())
    return Case(
        "ImageIdentifier fit + score",
        f"{n} images, {n_responses} responses, 200 candidates",
        lambda: identifier.fit(X[:n], images[:n]).score(X[n:], images[n:]),
        {"RidgeCV + LedoitWolf": partial(identify_with_scikit_learn, X, rows, n)},
        difference=lambda ours, theirs: theirs - ours,
        tolerance=0.03,
    )


def cases(quick: bool) -> Iterator[Case]:
    for loss in LOSSES:
        yield training_step(loss, 8 if quick else 64)
    yield identification(1000, 1000 if quick else 3000)

    rng = np.random.default_rng(0)
    images = rng.random((1000, 32, 32, 3))
    X = images.reshape(1000, -1)[:, :100] + rng.normal(size=(1000, 100))
    model = se.ImageReconstructor(max_epochs=1, random_state=0).fit(X[:200], images[:200])
    for n in (1, 1000):
        yield Case(
            "ImageReconstructor.predict", f"{n} trials, 32 px", partial(model.predict, X[:n])
        )
