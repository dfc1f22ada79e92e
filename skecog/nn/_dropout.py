"""Dropout that is cheap on the CPU."""

import torch
from torch import nn


class Dropout(nn.Module):
    """Dropout with a probability rounded to 1/256.

    torch's draws a random number for each value, which takes longer than a convolution. This
    one draws 64 bits for eight values.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.dropped = min(round(256 * probability), 255)

    @property
    def gain(self) -> float:
        """The factor on the values that are kept."""
        return 256 / (256 - self.dropped) if self.training else 1

    def kept(self, x: torch.Tensor) -> torch.Tensor:
        """Random zeros and ones, of the type and layout of `x`."""
        mask = torch.empty_like(x)
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()]
        draws.clamp_(self.dropped - 1, self.dropped).sub_(self.dropped - 1)
        return mask.copy_(draws.as_strided(x.shape, mask.stride()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x if self.gain == 1 else x * self.kept(x).mul_(self.gain)
