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


def mixed_precision(device: str) -> torch.autocast:
    """bfloat16 on CUDA, as skecog trains there."""
    return torch.autocast("cuda", torch.bfloat16, enabled=torch.device(device).type == "cuda")


def train_epoch(
    X: np.ndarray, y: np.ndarray, batch_size: int, device: str = "cpu"
) -> PlainSetNetwork:
    """Train on four fifths of the trials, and validate on the rest."""
    x, target = (torch.from_numpy(values).to(device) for values in (X, y))
    network, n_valid = PlainSetNetwork(X.shape[2], int(y.max()) + 1).to(device), len(X) // 5
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, weight_decay=1e-4)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        with mixed_precision(device):
            return nn.functional.cross_entropy(network(x[rows]), target[rows])

    for rows in (n_valid + torch.randperm(len(X) - n_valid, device=device)).split(batch_size):
        optimizer.zero_grad()
        loss(rows).backward()
        optimizer.step()
    network.eval()
    with torch.no_grad():
        for rows in torch.arange(n_valid, device=device).split(batch_size):
            loss(rows)
    return network.cpu()
