"""The thesis's networks and training step as they are usually written in torch.

The peer of the speed table. It reads the layers of skecog's modules, but none of their code.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skecog.nn.imaging import Objective


def temporal(encoder: nn.Module, x: Tensor) -> Tensor:
    def convolve(layer, x):
        weight = layer.weight.squeeze(2)
        return F.conv1d(x, weight, layer.bias, 1, layer.padding[1], layer.dilation[1])

    x = convolve(encoder.first, x)
    for norm1, _, conv1, norm2, _, conv2 in encoder.blocks:
        inner = convolve(conv1, norm1(x.unsqueeze(2)).squeeze(2).relu())
        x = x + convolve(conv2, norm2(inner.unsqueeze(2)).squeeze(2).relu())
    return encoder.last(x.mT.flatten(1))


def decode(decoder: nn.Module, vectors: Tensor) -> Tensor:
    x = decoder.first(vectors)
    x = x.view(len(x), *decoder.base, -1).permute(0, 3, 1, 2).contiguous()
    for block in decoder.blocks:
        x = F.interpolate(x, scale_factor=2) if block.upsample else x
        x = block.shortcut(x) + block.conv2(block.norm2(block.conv1(block.norm1(x).relu())).relu())
    return decoder.norm(x).relu()


def generate(generator: nn.Module, signals: Tensor) -> Tensor:
    maps = decode(generator.decoder, temporal(generator.encoder, signals))
    return (generator.last(maps).tanh() + 1) / 2


def discriminate(discriminator: nn.Module, x: Tensor, signals: Tensor) -> Tensor:
    x = discriminator.first(x)
    for block in discriminator.blocks:
        inner = block.conv1(F.leaky_relu(x, 0.2))
        x = block.shortcut(x) + block.conv2(F.leaky_relu(inner, 0.2))
        x = F.avg_pool2d(x, 2) if block.downsample else x
    x = F.leaky_relu(x, 0.2).permute(0, 2, 3, 1).flatten(1)
    logits = discriminator.last(x).squeeze(1)
    if discriminator.projection is None:
        return logits
    encoder, linear = discriminator.projection
    return logits + (linear(temporal(encoder, signals)) * x).sum(1)


class PlainLoop:
    """Alternating steps on copies of the players, which a learning rate of 0 keeps equal."""

    def __init__(
        self,
        players: list[nn.Module],
        objective: Objective,
        perceive: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.players = [copy.deepcopy(p).to(memory_format=torch.contiguous_format) for p in players]
        self.adams = [torch.optim.Adam(p.parameters(), 0.0, (0.0, 0.9)) for p in self.players]
        self.goal, self.perceive = objective, perceive

    def step(self, signals: Tensor, shown: Tensor) -> None:
        """Leaves each player's gradient in its parameters."""
        if len(self.players) == 2:
            self._discriminator_step(signals, shown)
        goal, made = self.goal, generate(self.players[0], signals)
        loss = goal.l1 * F.l1_loss(made, shown)
        if self.perceive is not None:
            loss = loss + goal.perceptual * F.l1_loss(self.perceive(made), self.perceive(shown))
        if len(self.players) == 2:
            logits = discriminate(self.players[1].requires_grad_(False), 2 * made - 1, signals)
            loss = loss + goal.adversarial * F.softplus(-logits).mean()
        self._descend(self.adams[0], loss)

    def _discriminator_step(self, signals: Tensor, shown: Tensor) -> None:
        with torch.no_grad():
            made = generate(self.players[0], signals)
        discriminator, loss = self.players[1].requires_grad_(), 0
        for sign, images in ((-1, shown), (1, made)):
            x = (2 * images - 1).requires_grad_()
            logits = discriminate(discriminator, x, signals)
            (slopes,) = torch.autograd.grad(logits.sum(), x, create_graph=True)
            loss += F.softplus(sign * logits).mean()
            loss += self.goal.penalty * slopes.square().sum() / len(x)
        self._descend(self.adams[1], loss)

    @staticmethod
    def _descend(adam: torch.optim.Adam, loss: Tensor) -> None:
        adam.zero_grad()
        loss.backward()
        adam.step()
