"""Find which axes of each layer's output are the batch, the channels and space.

Shapes cannot tell: a Swin transformer at 384 pixels gives maps of 96 x 96 x 96. So the network is
run on test images, and the axes are recognised by how they behave.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

Hook = Callable[[str, nn.Module, tuple[object, ...], object], object]

# The layers that make new channels, with the axis on which they put them.
_CHANNEL_AXES = {
    1: (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d),
    -1: (nn.Linear, nn.MultiheadAttention, nn.RNNBase),
}
_LARGEST_STRIDE = 64  # pixels; an image that is this much larger enlarges every map


@dataclass(frozen=True)
class Axes:
    """How to read one layer's output.

    Attributes
    ----------
    shape : tuple of int
        One image's output, without the batch axis.
    batch : int
        The output's batch axis.
    channels_last : bool or None
        Whether the channels come after space. None if they could not be told apart.
    class_tokens : (int, int)
        How many tokens before and after the patches belong to no place in the image.
    grid : (int, int) or None
        The rows and columns in which the patches lie, if that is known.
    """

    shape: tuple[int, ...]
    batch: int = 0
    channels_last: bool | None = None
    class_tokens: tuple[int, int] = (0, 0)
    grid: tuple[int, int] | None = None

    def arrange(self, output: Tensor, n_images: int, pool_size: int | None) -> Tensor:
        """View `output` as (n, channels, rows, columns), or as (n, units) if it is no map."""
        output = output.movedim(self.batch, 0)
        keeps_all_tokens = len(self.shape) == 2 and pool_size is None
        if self.channels_last is None or keeps_all_tokens:
            return output.reshape(n_images, -1)
        output = output.movedim(-1, 1) if self.channels_last else output
        if output.ndim == 4:
            return output
        before, after = self.class_tokens
        return output[..., before : output.shape[2] - after].unflatten(2, self.grid or (1, -1))

    def check(self, layer: str, pool_size: int | None) -> None:
        """Refuse a `pool_size` that needs axes which could not be recognised."""
        if pool_size is None or len(self.shape) not in (2, 3):
            return
        if self.channels_last is None and math.prod(self.shape) > max(self.shape):
            raise ValueError(
                f"pool_size={pool_size} averages over space, but the output of layer {layer!r}, "
                f"of shape {self.shape}, has no axes that behave as channels and as space. Pass "
                "pool_size=None to keep it whole, or choose another layer."
            )
        is_sequence = len(self.shape) == 2 and self.channels_last is not None
        if is_sequence and pool_size > 1 and not self.grid:
            raise ValueError(
                f"pool_size={pool_size} needs the place of each token of layer {layer!r} in the "
                "image, which is not known. Pass pool_size=1 or None, or choose another layer."
            )


def named_layers(module: nn.Module) -> dict[str, nn.Module]:
    """The submodules by name, and `module` itself as ``"output"``."""
    return {name or "output": part for name, part in module.named_modules()}


@contextmanager
def hooked(module: nn.Module, layers: Iterable[str], hook: Hook) -> Iterator[None]:
    """A context in which ``hook(name, submodule, inputs, output)`` follows each of `layers`."""
    parts = named_layers(module)
    with ExitStack() as handles:
        for name in layers:
            handles.enter_context(parts[name].register_forward_hook(partial(hook, name)))
        yield


def first_tensor(output: object) -> Tensor | None:
    """A layer's activations, which attention and recurrent layers return first in a tuple."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def find_axes(
    module: nn.Module, size: tuple[int, int], test_images: Callable[[int, tuple[int, int]], Tensor]
) -> tuple[dict[str, Axes], Counter[str]]:
    """Each layer's axes, in the order of the pass, and the number of times that it is called.

    ``test_images(n, size)`` gives the module's input. A layer that is called several times is
    described by its last output. One that has no batch axis is left out.

    Notes
    -----
    The batch axis is the one that grows from one image to two. The channel axis is the one that
    keeps its length when the image is enlarged. Where the network refuses another size, it is the
    axis along which one entry depends on one channel of the last convolution or linear layer,
    which the gradient shows. Class tokens are those that do not yet depend on the image when their
    sequence first appears.
    """
    single: dict[str, list[torch.Size]] = {}
    enlarged: dict[str, list[torch.Size]] = {}
    _record_shapes(module, test_images(1, size), single)
    with suppress(Exception):  # a network of a fixed size may refuse in any way
        larger = size[0] + _LARGEST_STRIDE, size[1] + _LARGEST_STRIDE
        _record_shapes(module, test_images(1, larger), enlarged)
    pair = test_images(2, size).requires_grad_()
    # timm's Hiera shuffles its tokens out of the order of the rows.
    probe = _Probe(single, enlarged, pair, in_row_order=not hasattr(module, "unroll"))
    with torch.enable_grad(), hooked(module, named_layers(module), probe.observe):
        module(pair.clone())
    return probe.axes, probe.calls


def _record_shapes(module: nn.Module, images: Tensor, shapes: dict[str, list[torch.Size]]) -> None:
    def record(name: str, _part: nn.Module, _inputs: object, output: object) -> None:
        if (tensor := first_tensor(output)) is not None:
            shapes.setdefault(name, []).append(tensor.shape)

    with torch.no_grad(), hooked(module, named_layers(module), record):
        module(images)


class _Probe:
    """Watches a pass of two images, given the shapes for one image and for a larger one."""

    def __init__(
        self,
        single: dict[str, list[torch.Size]],
        enlarged: dict[str, list[torch.Size]],
        images: Tensor,
        in_row_order: bool,
    ) -> None:
        self.axes: dict[str, Axes] = {}
        self.calls: Counter[str] = Counter()
        self._single, self._enlarged, self._in_row_order = single, enlarged, in_row_order
        self._source, self._source_axis = images, 1  # the tensor in which the channels were made
        self._size = images.shape[2], images.shape[3]
        self._maps: list[tuple[int, int]] = []  # the size of each convolution's output so far
        self._sequences: dict[int, tuple[tuple[int, int], tuple[int, int] | None]] = {}
        self._class_tokens = 0, 0

    def observe(
        self, name: str, part: nn.Module, inputs: tuple[object, ...], output: object
    ) -> object:
        if (tensor := first_tensor(output)) is None:
            return output
        for axis, kinds in _CHANNEL_AXES.items():
            if isinstance(part, kinds):
                self._source, self._source_axis = tensor.detach().requires_grad_(), axis
                tensor = self._source.clone()  # the next layer may work in place
                output = (tensor, *output[1:]) if isinstance(output, tuple) else tensor
        if isinstance(part, nn.Conv2d):
            self._maps.append((tensor.shape[-2], tensor.shape[-1]))
        call = self.calls[name]
        self.calls[name] += 1
        self.axes.pop(name, None)
        if (axes := self._describe(name, call, tensor)) is not None:
            if len(axes.shape) == 2 and axes.channels_last is not None:
                axes = self._with_tokens(axes, first_tensor(inputs), tensor)
            self.axes[name] = axes
        return output

    def _describe(self, name: str, call: int, tensor: Tensor) -> Axes | None:
        single, enlarged = (
            shapes[name][call] if call < len(shapes.get(name, [])) else None
            for shapes in (self._single, self._enlarged)
        )
        if single is None or tensor.numel() != 2 * single.numel():
            return None
        squeezed = len(single) != tensor.ndim  # the module drops the axis of a single image
        unchanged = [a == b for a, b in zip(tensor.shape, single, strict=False)]
        batch = 0 if squeezed else unchanged.index(False)
        if tensor.shape[batch] != 2:  # the images are cut into windows
            return None
        tensor = tensor.movedim(batch, 0)
        axes = Axes(tuple(tensor.shape[1:]), batch)
        if squeezed or tensor.ndim not in (3, 4):
            return axes
        if enlarged is not None and len(enlarged) == tensor.ndim:
            other = enlarged[:batch] + enlarged[batch + 1 :]
            keeps_first, keeps_last = (axes.shape[end] == other[end] for end in (0, -1))
            if keeps_first != keeps_last:
                return replace(axes, channels_last=keeps_last)
        first, last = self._mixing(tensor, 1), self._mixing(tensor, -1)
        is_clear = min(first, last) < max(first, last) / 2
        return replace(axes, channels_last=last < first if is_clear else None)

    def _mixing(self, tensor: Tensor, axis: int) -> float:
        """The share of one entry's gradient along `axis` that lies outside its main channel."""
        if not tensor.requires_grad:
            return 0.0
        entry = tensor.select(axis, tensor.shape[axis] // 2)
        # Uneven weights, since the plain sum of normalised channels is a constant.
        weights = torch.arange(entry.numel(), device=entry.device).cos().reshape(entry.shape)
        (gradient,) = torch.autograd.grad(
            (entry * weights).sum(), self._source, retain_graph=True, materialize_grads=True
        )
        by_channel = gradient.movedim(self._source_axis, 0).flatten(1).float().square().sum(1)
        return float(1 - by_channel.max() / by_channel.sum()) if by_channel.any() else 0.0

    def _with_tokens(self, axes: Axes, given: Tensor | None, output: Tensor) -> Axes:
        length = axes.shape[0 if axes.channels_last else 1]
        if length not in self._sequences:
            # Attention mixes the image into the class tokens, so its input is the one to look at.
            tensor = given if given is not None and given.shape == output.shape else output
            first, second = tensor.movedim(axes.batch, 0)
            varies = (~torch.isclose(first, second)).any(1 if axes.channels_last else 0).tolist()
            if any(varies) and not all(varies):
                self._class_tokens = varies.index(True), varies[::-1].index(True)
            grid = self._grid(length - sum(self._class_tokens))
            if grid is None and self._grid(length):
                self._sequences[length] = (0, 0), self._grid(length)
            else:
                self._sequences[length] = self._class_tokens, grid
        class_tokens, grid = self._sequences[length]
        return replace(axes, class_tokens=class_tokens, grid=grid if self._in_row_order else None)

    def _grid(self, n_patches: int) -> tuple[int, int] | None:
        """The last convolution's map that has `n_patches` cells, or else that of square patches."""
        for grid in [*reversed(self._maps), (1, 1)]:
            if math.prod(grid) == n_patches:
                return grid
        tilings = {
            (whole(self._size[0] / side), whole(self._size[1] / side))
            for side in range(1, max(self._size) + 1)
            for whole in (math.floor, math.ceil)
        }
        fitting = [grid for grid in tilings if math.prod(grid) == n_patches > 0]
        return fitting[0] if len(fitting) == 1 else None
