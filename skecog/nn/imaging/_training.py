"""One training step for all three losses of Date (2020), chapter 3."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from skorch.utils import to_tensor
from torch import Tensor
from torch.nn import functional as F

from .._net import Net
from ._discriminator import Discriminator


@dataclass(frozen=True)
class Objective:
    """The weight of each term of the generator's loss. A term of weight 0 is not computed.

    Parameters
    ----------
    l1, perceptual, adversarial : float
        Weights of the mean absolute error in pixels, of that in the features that `perceive`
        gives, and of the non-saturating adversarial loss.
    penalty : float
        Weight of the discriminator's gradient penalties.
    perceive : callable, optional
        Maps images to features, differentiably.
    new_discriminator : callable, optional
        Builds the discriminator.

    Examples
    --------
    >>> Objective(l1=1).adversarial
    0.0
    """

    l1: float = 0.0
    perceptual: float = 0.0
    adversarial: float = 0.0
    penalty: float = 0.0
    perceive: Callable[[Tensor], Tensor] | None = None
    new_discriminator: Callable[[], Discriminator] | None = None


class ReconstructionNet(Net):
    """Trains a generator, and any discriminator, with Adam. ``valid_loss`` is the pixel MSE.

    A batch's targets are a dict with ``images`` and, for a perceptual term, their ``features``.
    Both players step together, so that each image passes through each network once.

    Parameters
    ----------
    module : torch.nn.Module
        The generator.
    objective : Objective
        What it minimises.
    betas : (float, float), default=(0.9, 0.999)
        Adam's decay rates.
    **settings
        Passed to :class:`skecog.nn.Net`.

    Examples
    --------
    >>> net = ReconstructionNet(torch.nn.Conv2d(1, 1, 1), Objective(l1=1)).initialize()
    >>> images = torch.zeros(2, 1, 4, 4)
    >>> list(net.train_step((images, {"images": images})))
    ['l1_loss', 'loss']
    """

    def __init__(
        self,
        module: torch.nn.Module,
        objective: Objective,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        **settings: Any,
    ) -> None:
        super().__init__(module, **{"criterion": torch.nn.MSELoss, **settings})
        self.objective = objective
        self.betas = betas

    def initialize_module(self) -> Self:
        """Build the discriminator too, if there is to be one."""
        super().initialize_module()
        if self.objective.new_discriminator is not None:
            self.discriminator_ = self.objective.new_discriminator()
        return self

    def initialize_optimizer(self) -> Self:
        """One Adam for each player."""
        self.optimizer_ = self._adam(self.module_)
        if self.objective.new_discriminator is not None:
            self.discriminator_optimizer_ = self._adam(self.discriminator_)
        return self

    def train_step(self, batch: Any, **_: Any) -> dict[str, Tensor]:
        """Update every player once, and return the terms of the losses."""
        for player in self.modules().values():
            player.train().zero_grad()
        inputs, targets = to_tensor(batch, self.device)
        goal, shown, made = self.objective, targets["images"], self.infer(inputs)
        terms, total = {}, made.new_zeros(())
        with self.autocast():
            if goal.l1:
                terms["l1_loss"] = F.l1_loss(made, shown)
                total = total + goal.l1 * terms["l1_loss"]
            if goal.perceive is not None:
                terms["vgg_loss"] = F.l1_loss(goal.perceive(made), targets["features"])
                total = total + goal.perceptual * terms["vgg_loss"]
            terms["loss"] = total
            if goal.new_discriminator is not None:
                fake = 2 * made - 1
                surrogate, gradient, losses = self.discriminator_.judge(
                    2 * shown - 1, fake, inputs, goal.penalty
                )
                terms |= losses | {"loss": total + goal.adversarial * losses["adversarial_loss"]}
                total = total + surrogate + goal.adversarial * (fake * gradient).sum()
        total.backward()
        # Callbacks such as skorch's GradientNormClipping act here, on one player at a time.
        for player in self.modules().values():
            weights = list(player.named_parameters())
            self.notify("on_grad_computed", named_parameters=weights, batch=batch)
        for optimizer in self.optimizers().values():
            optimizer.step()
        return {name: value.detach() for name, value in terms.items()}

    def validation_step(self, batch: Any, **_: Any) -> dict[str, Tensor]:
        """The mean squared error, with the reconstructions held to the images' range."""
        self.module_.eval()
        inputs, targets = to_tensor(batch, self.device)
        shown = targets["images"]
        with torch.no_grad():
            made = self.infer(inputs).clamp(shown.min().clamp(max=0), shown.max().clamp(min=1))
        return {"loss": self.criterion_(made, shown)}

    def _adam(self, module: torch.nn.Module) -> torch.optim.Adam:
        betas = float(self.betas[0]), float(self.betas[1])
        return torch.optim.Adam(module.parameters(), self.lr, betas, fused=True)
