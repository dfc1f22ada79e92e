"""Store nested Python state as safetensors and JSON, so that opening a file runs no code."""

import dataclasses
import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors.torch
import torch

from .._atomic import atomic_path

FORMAT_VERSION = 1

FilePath = str | os.PathLike[str]


def write_state(path: FilePath, kind: str, state: Any) -> None:
    """Write `state` whole or not at all. `kind` names what the file holds."""
    tensors: dict[str, torch.Tensor] = {}
    tree = json.dumps(_encode(state, tensors))
    metadata = {"skecog_format": str(FORMAT_VERSION), "kind": kind, "state": tree}
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_state(path: FilePath, kind: str, types: Iterable[type] = ()) -> Any:
    """Read what `write_state` wrote. Only the dataclasses in `types` can be rebuilt."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_header(path, kind, metadata)
            # Copied, so that the model does not change if the file does.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"path={path} is damaged, or was not written by save: {error}") from error
    return _decode(json.loads(metadata["state"]), tensors, {t.__name__: t for t in types})


def _check_header(path: FilePath, kind: str, metadata: dict[str, str]) -> None:
    if "skecog_format" not in metadata:
        raise ValueError(f"path={path} was not written by skecog. Pass a file made by save.")
    if int(metadata["skecog_format"]) > FORMAT_VERSION:
        raise ValueError(
            f"path={path} has format version {metadata['skecog_format']}, and this skecog reads "
            f"up to {FORMAT_VERSION}. Upgrade skecog."
        )
    if metadata["kind"] != kind:
        raise ValueError(f"path={path} holds a {metadata['kind']}. Pass the file of a {kind}.")


def _encode(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """JSON for `value`: itself if plain, and otherwise ``[tag, *contents]``."""
    if isinstance(value, torch.Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return ["tensor", name]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return ["numbers", _encode(torch.from_numpy(value.copy()), tensors)]
    if isinstance(value, np.ndarray):
        items = value.astype(str) if value.dtype.kind == "M" else value
        return ["array", value.dtype.str, value.shape, _encode(items.ravel().tolist(), tensors)]
    if isinstance(value, np.generic):
        return _encode(value.item(), tensors)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        tag = "list" if isinstance(value, list) else "tuple"
        return [tag, *(_encode(item, tensors) for item in value)]
    if isinstance(value, dict):
        return ["dict", _encode(list(value.items()), tensors)]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return ["dataclass", type(value).__name__, _encode(fields, tensors)]
    raise ValueError(f"Cannot save {value!r}. Use numbers, strings and arrays, or use pickle.")


def _decode(tree: Any, tensors: dict[str, torch.Tensor], types: dict[str, type]) -> Any:
    def decode(branch: Any) -> Any:
        return _decode(branch, tensors, types)

    match tree:
        case ["tensor", name]:
            return tensors[name]
        case ["numbers", tensor]:
            return decode(tensor).numpy()
        case ["array", dtype, shape, items]:
            return np.fromiter(decode(items), dtype=dtype).reshape(shape)
        case ["list", *items]:
            return [decode(item) for item in items]
        case ["tuple", *items]:
            return tuple(decode(item) for item in items)
        case ["dict", pairs]:
            return dict(decode(pairs))
        case ["dataclass", name, fields]:
            return types[name](**decode(fields))
    return tree
