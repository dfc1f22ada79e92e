"""The default SetDecoder's features, network and prediction, written plainly in float32 torch.

A peer for one subject's complete trials, with more than 32 samples. It checks nothing.
"""

import math

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn


class PlainFeatures:
    """The four views of (trial, channel, time). Statistics that `tables` lacks are measured."""

    def __init__(self, n_times: int, tables: dict[str, Tensor]) -> None:
        self.tables, length = tables, n_times // 4
        edges = torch.linspace(0, n_times, math.ceil(n_times / math.ceil(n_times / 64)) + 1)
        samples = torch.arange(n_times)[:, None]
        self.bins = (edges[1:].minimum(samples + 1) - edges[:-1].maximum(samples)).relu() / edges[1]
        self.starts = np.linspace(0, n_times - length, 7).round()
        self.taper = torch.hann_window(length + 2, periodic=False)[1:-1]
        self.n_fft = scipy.fft.next_fast_len(length, real=True)
        firsts = (2 ** torch.arange(0, math.log2(self.n_fft // 2) - 0.25, 0.5)).round().unique()
        band = (torch.arange(self.n_fft // 2 + 1)[:, None] >= firsts).sum(1, keepdim=True) - 1
        self.bands = (band == torch.arange(len(firsts))).float().repeat_interleave(2, 0)

    def statistic(self, name: str, measure) -> Tensor:
        if name not in self.tables:
            self.tables[name] = measure()
        return self.tables[name]

    def signals(self, x: Tensor) -> Tensor:
        x = x[:, :, None]
        x = x - self.statistic("offset", lambda: pooled(x).median(1).values[:, None, None])
        return x.mul_(self.statistic("gain", lambda: 0.8 / x.abs().mean((0, 3))[..., None]))

    def view(self, name: str, signals: Tensor) -> Tensor:
        own = lambda statistic, measure: self.statistic(f"{name} {statistic}", measure)  # noqa: E731
        if name.endswith("power"):
            windows = signals[:, :, 0].unfold(2, len(self.taper), 1)[:, :, self.starts]
            windows = windows.sub_(windows.mean(3, keepdim=True)).mul_(self.taper)
            parts = torch.view_as_real(torch.fft.rfft(windows, self.n_fft)).flatten(3)
            x = (parts.square_() @ self.bands).mT
            x = (x + own("floor", lambda: 0.01 * x.mean(3, True).median(0).values)).log_()
        else:
            x = signals @ self.bins
        x -= own("median", lambda: x.median(0).values)
        if name == "damped":
            x /= 1 + x.square().mean((2, 3), True) * self.tables["damped precision"]
        limit = own("limit", lambda: 5 * x.abs().mean((0, 3))[..., None])
        x.clamp_(-limit, limit).sub_(own("mean", lambda: x.mean(0)))
        return x.mul_(own("gain", lambda: 1 / x.std((0, 3))[..., None])).flatten(2)


def pooled(x: Tensor) -> Tensor:
    return x.transpose(0, 1).flatten(1)


class PlainNetwork(nn.Module):
    """Its layers come in the order of skecog's."""

    def __init__(self, n_channels: int, n_features: int, n_classes: int, width: int = 32) -> None:
        super().__init__()
        hidden = nn.Linear(n_features, 2 * width), nn.ReLU(), nn.Dropout(0.3)
        self.embed = nn.Sequential(nn.Dropout(0.3), *hidden, nn.Linear(2 * width, width))
        self.electrodes = nn.Embedding.from_pretrained(
            torch.zeros(n_channels + 1, 2 * width), False
        )
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.before_pooling, self.classify = nn.Linear(width, width), nn.Linear(width, n_classes)

    def forward(self, x: Tensor) -> Tensor:
        gain, offset = self.electrodes.weight[1:].chunk(2, dim=1)
        tokens = self.embed(x) * (1 + 10 * gain) + offset
        hidden = torch.rand(x.shape[:2]) < 0.1 if self.training else None
        normal = self.norm(tokens)
        tokens = tokens + self.attention(normal, normal, normal, hidden, need_weights=False)[0]
        return self.classify(self.before_pooling(tokens).relu().mean(1))


def train(X: np.ndarray, y: np.ndarray, epochs: int, rate: float = 3e-3) -> PlainNetwork:
    """Work out the features once, train on four fifths of the trials, and validate on the rest."""
    features, target, n_valid = PlainFeatures(X.shape[2], {}), torch.from_numpy(y), len(X) // 5
    signals = features.signals(torch.from_numpy(X).float())
    x = torch.cat([features.view(name, signals) for name in ("waveform", "power")], 2)
    network = PlainNetwork(*x.shape[1:], int(y.max()) + 1)
    optimizer = torch.optim.Adam(network.parameters(), rate, weight_decay=1e-4, fused=True)
    for _ in range(epochs):
        network.train()
        for rows in (n_valid + torch.randperm(len(X) - n_valid)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), target[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            nn.functional.cross_entropy(network.eval()(x[:n_valid]), target[:n_valid])
    return network


class PlainPredictor:
    """Predicts with the weights and statistics of a fitted `decoder`."""

    def __init__(self, decoder) -> None:
        state = decoder._get_state()
        given = state["input"]
        tables = {name: torch.from_numpy(t[1:]) for name, t in given["statistics"].items()}
        self.features = PlainFeatures(given["sizes"][1], tables)
        self.whitener = torch.from_numpy(given["whiteners"][0]["signals"])
        self.network = PlainNetwork(given["sizes"][0], *state["network_input_shape"], 2).eval()
        weights = nn.utils.parameters_to_vector(decoder.net_.module_.parameters())
        nn.utils.vector_to_parameters(weights.float(), self.network.parameters())
        self.weight, self.offset, self.coefs = 1.0, np.zeros(2), {}
        for model in state["linear"]["subjects"] if state["linear"] else ():
            share, self.weight = state["blend"][0]
            self.offset = model["log_priors"] - self.weight * given["log_priors"]
            for view, linear in model["views"].items():
                self.offset = self.offset + share * linear["intercept"]
                if linear["coef"].any():
                    self.coefs[view] = share * torch.from_numpy(linear["coef"]).flatten(1).T

    @torch.inference_mode()
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        logits = [self.logits(batch.float()) for batch in torch.from_numpy(X).split(32)]
        return (torch.cat(logits) + torch.from_numpy(self.offset)).softmax(1).numpy()

    def logits(self, x: Tensor) -> Tensor:
        signals, views = self.features.signals(x), {}
        for name in {*self.coefs, *(("waveform", "power") if self.weight else ())}:
            own = (self.whitener @ signals[:, :, 0])[:, :, None] if "local" in name else signals
            views[name] = self.features.view(name, own)
        logits = torch.zeros(len(x), 2)
        if self.weight:
            logits = self.weight * self.network(torch.cat([views["waveform"], views["power"]], 2))
        return sum((views[name].flatten(1) @ coef for name, coef in self.coefs.items()), logits)
