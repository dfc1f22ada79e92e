"""Load pretrained networks by name."""

import os
from pathlib import Path

import timm
import torch
from torch import nn

WEIGHTS_VARIABLE = "SKECOG_WEIGHTS"


def full_name(model: str) -> str:
    """timm's name with its tag, which says which training the weights come from."""
    if ":" in model:  # hf-hub: and local-dir: name their own source
        return model
    model = model.removeprefix("timm/")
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


def load_pretrained(name: str, file: Path | None) -> nn.Module:
    """Build the timm model `name` with its published weights, or with those in `file`."""
    overlay = {"file": str(file)} if file else None
    try:
        with torch.random.fork_rng(devices=[]):  # building draws initial weights
            return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # the hub, HTTP and file readers share no base class
        cause = f"{type(error).__name__}: {str(error)[:200]}"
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
