"""The discriminator of Date (2020), table 3.2, and its gradients without a double backward pass."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ._resampling import convolve_then_downsample, halvings

_LEAK = 0.2


class _Pass:
    """An ordinary pass, which remembers the input of each leaky ReLU."""

    def __init__(self) -> None:
        self.seen: list[Tensor] = []

    def activate(self, x: Tensor) -> Tensor:
        self.seen.append(x.detach())
        return F.leaky_relu(x, _LEAK)

    def add_bias(self, x: Tensor, bias: Tensor) -> Tensor:
        return x.add_(bias[:, None, None])


class _Replay(_Pass):
    """A linear pass: the slopes are those of an earlier one, and each row scales the biases."""

    def __init__(self, earlier: _Pass, bias_scale: Tensor) -> None:
        self._earlier: Iterator[Tensor] = iter(earlier.seen)
        self._bias_scale = bias_scale

    def activate(self, x: Tensor) -> Tensor:
        return torch.where(next(self._earlier) > 0, x, _LEAK * x)

    def add_bias(self, x: Tensor, bias: Tensor) -> Tensor:
        return x.add_(torch.outer(self._bias_scale, bias)[..., None, None])


class DownBlock(nn.Module):
    """A pre-activation residual block, then optional halving of the map."""

    def __init__(self, n_in: int, n_out: int, downsample: bool) -> None:
        super().__init__()
        self.downsample = downsample
        self.conv1 = nn.Conv2d(n_in, n_in, 3, padding=1)
        self.conv2 = nn.Conv2d(n_in, n_out, 3, padding=1)
        self.shortcut = nn.Identity() if n_in == n_out else nn.Conv2d(n_in, n_out, 1, bias=False)

    def forward(self, x: Tensor, run: _Pass) -> Tensor:
        inner = run.activate(_convolve(self.conv1, run.activate(x), run))
        if self.downsample:
            return _convolve(self.conv2, inner, run, halve=True) + self.shortcut(F.avg_pool2d(x, 2))
        return _convolve(self.conv2, inner, run) + self.shortcut(x)


def _convolve(layer: nn.Conv2d, x: Tensor, run: _Pass, halve: bool = False) -> Tensor:
    assert layer.bias is not None
    if halve:
        return run.add_bias(convolve_then_downsample(x, layer.weight), layer.bias)
    return run.add_bias(F.conv2d(x, layer.weight, padding=1), layer.bias)


class Discriminator(nn.Module):
    """A residual network that tells shown images from reconstructions.

    With h the last map, the logit is ``D(x) = w . h(x) + b``. Given an `encoder`, it is the
    projection discriminator ``D(x, y) = (w + V encoder(y)) . h(x) + b``.

    Parameters
    ----------
    image_shape : (int, int, int)
        Height, width and colour channels.
    width : int, default=64
        Channels of the first block; all others are multiples of it. The thesis has 64.
    encoder : torch.nn.Module, optional
        Maps the generator's input to `n_hidden` values.
    n_hidden : int, default=256
        The length of the encoder's output.

    Examples
    --------
    >>> Discriminator((16, 16, 3), width=2)(torch.zeros(4, 3, 16, 16)).shape
    torch.Size([4])
    """

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        width: int = 64,
        encoder: nn.Module | None = None,
        n_hidden: int = 256,
    ) -> None:
        super().__init__()
        rows, columns, colours = image_shape
        steps, base = halvings((rows, columns))
        self.padding = (0, base[1] * 2**steps - columns, 0, base[0] * 2**steps - rows)
        widths = [factor * width for factor in (1, 1, 2, 4, 8, 16)]
        self.first = nn.Conv2d(colours, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            DownBlock(a, b, depth < steps) for depth, (a, b) in enumerate(pairwise(widths))
        )
        self.last = nn.Linear(widths[-1] * base[0] * base[1], 1)
        self.projection = None
        if encoder is not None:
            linear = nn.Linear(n_hidden, self.last.in_features, bias=False)
            # Starts on the scale of `last`, or the projection would drown it.
            nn.init.normal_(linear.weight, std=(n_hidden * self.last.in_features) ** -0.5)
            self.projection = nn.Sequential(encoder, linear)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, inputs: Tensor | None = None) -> Tensor:
        """The logit that each image (n, colours, height, width), in -1..1, is real."""
        return (self._map(images, _Pass()) * self._readout(inputs)).sum(1) + self.last.bias

    def judge(
        self, real: Tensor, fake: Tensor, inputs: Tensor, penalty_weight: float
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Both players' gradients, from two passes of each image.

        The discriminator minimises ``softplus(-D(real)) + softplus(D(fake))`` plus
        `penalty_weight` times ``|grad D|^2`` at both; the generator, ``softplus(-D(fake))``.

        Parameters
        ----------
        real, fake : Tensor of shape (n, colours, height, width)
            Images in -1..1.
        inputs : Tensor
            The generator's input.
        penalty_weight : float
            The weight of both zero-centred gradient penalties.

        Returns
        -------
        surrogate : Tensor
            A scalar whose gradient is that of the discriminator's loss.
        fake_gradient : Tensor
            The gradient of the generator's loss with respect to `fake`.
        losses : dict of str to Tensor
            The values of the losses.

        Notes
        -----
        The penalties [1]_ hold the gradient ``g = grad D(x)`` in the image, so their gradient in
        the weights usually takes a backward pass through a backward pass. This avoids it.

        A network of convolutions and leaky ReLUs is piecewise linear. Around an image ``x`` each
        ReLU has a fixed slope, and ``D(x) = g . x + d``, where ``d`` is linear in the biases. Run
        the network again with those slopes, on the input ``c x + v`` and with every bias times
        ``c``. The result is ``c D(x) + v . g``, for any number ``c`` and any image ``v``.

        The loss ``L`` depends on the weights only through ``D(x)`` and ``g``. By the chain rule,
        its gradient in the weights is that of ``c D(x) + v . g`` with ``c = dL/dD`` and
        ``v = dL/dg = 2 penalty_weight g`` held constant. One ordinary backward pass through the
        second run therefore gives it exactly. The generator's loss [2]_ needs only ``g`` at the
        fake images, which the first run has given.

        References
        ----------
        .. [1] Mescheder, Geiger and Nowozin (2018). Which training methods for GANs do actually
           converge? International Conference on Machine Learning.
        .. [2] Goodfellow and others (2014). Generative adversarial nets. Advances in Neural
           Information Processing Systems 27.
        """
        n, first = len(real), _Pass()
        readout = self._readout(inputs).expand(n, -1).repeat(2, 1)
        images = torch.cat([real, fake.detach()]).requires_grad_()
        logits = (self._map(images, first) * readout.detach()).sum(1) + self.last.bias
        (slopes,) = torch.autograd.grad(logits.sum(), images)
        logits, images = logits.detach(), images.detach()

        signs = torch.cat([-logits.new_ones(n), logits.new_ones(n)])
        c = signs * torch.sigmoid(signs * logits)
        mixed = c[:, None, None, None] * images + 2 * penalty_weight * slopes
        replayed = (self._map(mixed, _Replay(first, c)) * readout).sum(1) + c * self.last.bias

        losses = {
            "discriminator_loss": F.softplus(signs * logits).sum() / n,
            "penalty_loss": slopes.square().sum() / n,
            "adversarial_loss": F.softplus(-logits[n:]).mean(),
        }
        fake_gradient = -torch.sigmoid(-logits[n:])[:, None, None, None] * slopes[n:] / n
        return replayed.sum() / n, fake_gradient, losses

    def _readout(self, inputs: Tensor | None) -> Tensor:
        if self.projection is None:
            return self.last.weight
        return self.last.weight + self.projection(inputs)

    def _map(self, images: Tensor, run: _Pass) -> Tensor:
        x = F.pad(images, self.padding).contiguous(memory_format=torch.channels_last)
        x = _convolve(self.first, x, run)
        for block in self.blocks:
            x = block(x, run)
        return run.activate(x).permute(0, 2, 3, 1).flatten(1)
