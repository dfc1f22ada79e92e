"""Dropout that is cheap on the CPU."""

import torch
from torch import nn


class Dropout(nn.Module):
    """Dropout with a probability rounded to 1/256.

    torch's draws a random number for each value, which takes longer than a convolution. This
    one draws 64 bits for eight values.
    """

    def __init__(self, probability: float, inplace: bool = False) -> None:
        super().__init__()
        self.dropped, self.inplace = min(round(256 * probability), 255), inplace

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.dropped):
            return x
        factor = torch.empty_like(x)
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()]
        kept = draws.clamp_(self.dropped - 1, self.dropped).sub_(self.dropped - 1)
        factor.copy_(kept.as_strided(x.shape, factor.stride())).mul_(256 / (256 - self.dropped))
        return x.mul_(factor) if self.inplace else x * factor
