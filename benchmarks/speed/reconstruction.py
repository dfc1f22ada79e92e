"""The reconstructors beside plain torch loops, and the identifier beside scikit-learn."""

import copy
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from skecog.reconstruction._objectives import LOSSES, Perceiver, make_objective
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

import skecog as se
from skecog.nn.imaging import ReconstructionNet, RidgeGenerator, RidgeStage, ThesisGenerator

from .. import harness
from ..harness import Case
from ..plain_gan import PlainLoop, correct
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
    model = se.ImageReconstructor.from_thesis(loss=loss)
    model.image_format_ = SimpleNamespace(working=(64, 64, 3))
    generator = ThesisGenerator((128, 300), (64, 64, 3))
    perceiver = Perceiver(device) if loss == "l1-vgg-gan" else None
    objective = make_objective(model, generator, perceiver)
    net = ReconstructionNet(
        generator, objective, lr=0.0, betas=model.betas, device=device
    ).initialize()
    players = [generator] if loss == "l1" else [generator, net.discriminator_]
    loop = PlainLoop(players, objective, plain_conv5_3(device) if perceiver else None)
    targets = {"images": shown.contiguous(memory_format=torch.channels_last)}
    if perceiver:
        targets["features"] = perceiver.of_all(shown)  # once per fit, not per step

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


def plain_fit(X: np.ndarray, images: np.ndarray, epochs: int):
    """Kernel ridge to principal components, and a network that corrects held-out predictions."""
    pca = PCA(256, whiten=True, random_state=0)
    codes = pca.fit_transform(flat(images))
    kernel = Nystroem(gamma=0.25 / X.shape[1], n_components=min(int(0.8 * len(X)), 1000))
    shrunk = FunctionTransformer(lambda z: z * np.sqrt(kernel.gamma))
    ridge = RidgeCV(np.logspace(-3, 3, 7), alpha_per_target=True)
    ridge = make_pipeline(StandardScaler(), make_union(shrunk, kernel), ridge)
    held_out = torch.from_numpy(cross_val_predict(ridge, X, codes)).float()
    ridge.fit(X, codes)

    net = RidgeGenerator(RidgeStage(1, 1, 1, 256), images.shape[1:])
    net.mean_image = torch.from_numpy(pca.mean_).view(images.shape[1:])
    net.components = torch.from_numpy(pca.components_ * pca.explained_variance_[:, None] ** 0.5)
    adam, n_valid = torch.optim.Adam(net.parameters(), 1e-3, (0.0, 0.9), fused=True), len(X) // 7
    shown = torch.from_numpy(images).permute(0, 3, 1, 2)
    for _ in range(epochs):
        for rows in (n_valid + torch.randperm(len(X) - n_valid)).split(32):
            adam.zero_grad()
            F.l1_loss(correct(net.train(), held_out[rows]), shown[rows]).backward()
            adam.step()
        with torch.no_grad():
            F.mse_loss(correct(net.eval(), held_out[:n_valid]), shown[:n_valid])
    return lambda X: draw(net, torch.from_numpy(ridge.predict(X)))


@torch.inference_mode()
def draw(net: RidgeGenerator, codes: torch.Tensor) -> np.ndarray:
    made = torch.cat([correct(net, batch) for batch in codes.float().split(32)]).permute(0, 2, 3, 1)
    return made.clamp_(0, 1).numpy()


def default_rows(n: int) -> Iterator[Case]:
    images = pictures(2 * n, 32, "float32")[0]
    X = flat(images)[:, ::31] + np.random.default_rng(0).normal(0, 0.1, (2 * n, 100))
    # The peer, too, aims for the least error and leaves the contrast as it is.
    model = se.ImageReconstructor(
        contrast=0, max_epochs=5, device="cpu", verbose=False, random_state=0
    )

    def excess_error(ours, theirs) -> float:
        errors = [
            np.square(made - images[n:]).sum() for made in (ours.predict(X[n:]), theirs(X[n:]))
        ]
        return errors[0] / errors[1] - 1

    fit, peer = partial(model.fit, X[:n], images[:n]), partial(plain_fit, X[:n], images[:n], 5)
    data, peers = f"{n} trials x 100 units, 32 px, 5 epochs", {"scikit-learn, plain torch": peer}
    yield Case("ImageReconstructor.fit", data, fit, peers, excess_error, 0.02)

    net = copy.deepcopy((model if hasattr(model, "net_") else fit()).net_.module_).float()

    def plain(X: np.ndarray) -> np.ndarray:
        return draw(net, net.ridge(torch.from_numpy(X).float()))

    for some in (X[n : n + 1], X[n:]):
        ours, peers = partial(model.predict, some), {"plain torch, float32": partial(plain, some)}
        yield Case("ImageReconstructor.predict", f"{len(some)} x 100 units, 32 px", ours, peers)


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
    trial, plain = X[n : n + 1], fit()
    identifier.fit(X[:n], images[:n])
    yield Case(
        "ImageIdentifier.predict",
        f"1 trial, {n_responses} responses, 200 candidates",
        partial(identifier.predict, trial, images[n:]),
        {"RidgeCV + LedoitWolf": partial(plain, trial, rows[n:])},
        difference=lambda ours, theirs: float(ours[0] != theirs[0]),
    )


def cases(quick: bool) -> Iterator[Case]:
    for loss in LOSSES[:1] if quick and not harness.DEVICE else LOSSES:
        yield training_step(loss, 8 if quick else 64)
    if not harness.DEVICE:
        yield from identification(1000, 1000 if quick else 3000)
        yield from default_rows(400 if quick else 2000)
