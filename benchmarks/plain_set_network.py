"""The chapter 4 network and its training loop, written plainly in torch: the peer to beat."""

import numpy as np
import torch
from torch import nn


class PlainSetNetwork(nn.Module):
    """Attention and mean pooling, for trials without absent channels."""

    def __init__(self, n_samples: int, n_classes: int, width: int = 84) -> None:
        super().__init__()

        def layer() -> list[nn.Module]:
            convolution = nn.Conv1d(16, 16, 5, dilation=2, padding=4)
            return [nn.GroupNorm(1, 16), nn.ReLU(), nn.Dropout(0.3), convolution]

        self.embed = nn.Conv1d(1, 16, 5, padding=2)
        self.blocks = nn.ModuleList(nn.Sequential(*layer(), *layer()) for _ in range(6))
        self.project = nn.Linear(16 * n_samples, width)
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.before_pooling = nn.Linear(width, width)
        self.classify = nn.Linear(width, n_classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.embed(x.flatten(0, 1)[:, None])
        for block in self.blocks:
            hidden = hidden + block(hidden)
        tokens = self.project(hidden.relu().mT.flatten(1)).unflatten(0, x.shape[:2])
        normal = self.norm(tokens)
        tokens = tokens + self.attention(normal, normal, normal, need_weights=False)[0]
        return self.classify(self.before_pooling(tokens).relu().mean(1))

    def copy_weights(self, network: nn.Module) -> "PlainSetNetwork":
        """Take the weights of skecog's network, whose layers come in the same order."""
        for own, other in zip(self.parameters(), network.parameters(), strict=True):
            own.data = other.detach().reshape(own.shape).clone()
        return self


def train_epoch(X: np.ndarray, y: np.ndarray, batch_size: int) -> PlainSetNetwork:
    """Train on four fifths of the trials, and validate on the rest."""
    x, target, n_valid = torch.from_numpy(X), torch.from_numpy(y), len(X) // 5
    network = PlainSetNetwork(X.shape[2], int(y.max()) + 1)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, weight_decay=1e-4)
    for rows in (n_valid + torch.randperm(len(X) - n_valid)).split(batch_size):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), target[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        for rows in torch.arange(n_valid).split(batch_size):
            nn.functional.cross_entropy(network.eval()(x[rows]), target[rows])
    return network
