"""Build timm's networks by name, with published or with random weights."""

import os
from pathlib import Path

import timm
from torch import nn

from ..nn import seeded

WEIGHTS_VARIABLE = "SKECOG_WEIGHTS"


def full_name(model: str, pretrained: bool) -> str:
    """timm's name with its tag, which says which training the weights come from."""
    if ":" in model:  # hf-hub: and local-dir: name their own source
        return model
    model = model.removeprefix("timm/")
    if not pretrained and timm.is_model(model) and "." not in model:
        return model
    try:
        config = timm.models.get_pretrained_cfg(model)
    except RuntimeError:  # an unknown tag
        config = None
    if config is None or not config.has_weights:
        raise ValueError(
            f"model={model!r} is not a pretrained timm model. Pass a name from "
            "timm.list_pretrained(), such as 'vgg16' or 'resnet18', or a torch.nn.Module."
        )
    return f"{config.architecture}.{config.tag}" if config.tag else model


def local_file(name: str, weights: str | os.PathLike[str] | None) -> Path | None:
    """The file that holds this network's weights, if the user has pointed at one."""
    if weights is not None:
        if not os.path.isfile(weights):
            raise ValueError(f"weights={str(weights)!r} is not a file. Check the path.")
        return Path(weights).absolute()
    if WEIGHTS_VARIABLE not in os.environ:
        return None
    file = Path(os.environ[WEIGHTS_VARIABLE], f"{name}.safetensors")
    return file if file.is_file() else None


def load_pretrained(name: str, file: Path | None, size: tuple[int, int] | None) -> nn.Module:
    """Build the timm model `name` with its published weights, or with those in `file`."""
    source = {"file": str(file)} if file else {}
    try:
        return _create(name, size, seed=0, pretrained=True, overlay=source)
    except Exception as error:  # the hub, HTTP and file readers share no base class
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        if size is not None:
            load_pretrained(name, file, None)  # raises, unless the size is at fault
            raise _refuse_size(name, size, cause) from error
        if file:
            raise ValueError(
                f"{file} does not hold weights for {name} ({cause}). Replace the file."
            ) from error
        raise OSError(
            f"The weights of {name} could not be downloaded ({cause}). Fetch model.safetensors "
            f"from https://huggingface.co/timm/{name} elsewhere, save it as {name}.safetensors, "
            f"and set the environment variable {WEIGHTS_VARIABLE} to its folder. CNNFeatures "
            "also takes the file as weights=."
        ) from error


def create_untrained(name: str, seed: int, size: tuple[int, int] | None) -> nn.Module:
    """Build the timm model `name` with random weights."""
    try:
        module = _create(name, size, seed, pretrained=False, overlay={})
    except (AssertionError, TypeError, ValueError) as error:
        raise _refuse_size(name, size, str(error)) from error
    # ResNets, ConvNeXts and some transformers start with the gain of each residual branch at or
    # near zero. Their blocks would pass the input on unchanged, and all give the same features.
    for label, parameter in module.named_parameters():
        is_gain = parameter.ndim == 1 and label.endswith(("weight", "gamma"))
        if is_gain and parameter.abs().max() < 1e-3:
            nn.init.ones_(parameter)
    return module


def _create(
    name: str, size: tuple[int, int] | None, seed: int, pretrained: bool, overlay: dict[str, str]
) -> nn.Module:
    # A model of a fixed size is built for the new one, and timm resamples its position embeddings.
    config = None if ":" in name else timm.models.get_pretrained_cfg(name)
    is_fixed = size and config and config.fixed_input_size
    cfg_overlay = overlay | ({"input_size": (3, *size)} if size else {})
    with seeded(seed):  # even a pretrained model draws weights first
        return timm.create_model(
            name,
            pretrained,
            pretrained_cfg_overlay=cfg_overlay,
            img_size=size if is_fixed else None,  # timm drops arguments that are None
        )


def _refuse_size(name: str, size: tuple[int, int] | None, cause: str) -> ValueError:
    return ValueError(
        f"timm cannot build {name} for image_size={size} ({cause}). Leave image_size out, to use "
        "the size that it was trained at."
    )
