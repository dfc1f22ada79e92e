"""Save a fitted estimator as safetensors and JSON, so that opening the file runs no code.

doc/formats.rst describes the file, and the state of each estimator.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._atomic import FilePath, atomic_path

FORMAT_VERSION = 2

State = dict[str, Any]  # None, numbers, text and arrays, in lists, tuples and dicts

# The checksum is the SHA-256 of the file as it was while this entry of its header held zeros.
_CHECKSUM = re.compile(rb'"sha256":"([0-9a-f]{64})"')
_ZEROS = "0" * 64


class Saveable(BaseEstimator):
    """Base of the estimators that have ``save`` and ``load``.

    A subclass lists what it has learned in ``_get_state``, and takes it back in ``_set_state``.
    The keys of that state are part of the file format. The names of attributes are not.
    """

    def _get_state(self) -> State:
        raise NotImplementedError

    def _set_state(self, state: State) -> None:
        raise NotImplementedError

    @classmethod
    def _migrate(cls, old: State) -> State:
        """The state, from the ``params``, ``fitted``, ``weights`` and ``history`` of format 1."""
        raise NotImplementedError

    def _saved_params(self) -> State:
        return self.get_params(deep=False)

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one safetensors file, which holds a checksum and no code.

        Callbacks, and a `random_state` that is not a number, are left out.

        Parameters
        ----------
        path : path-like
            The file, which is replaced whole or not at all.
        """
        check_is_fitted(self)
        params = self._saved_params()
        if not isinstance(params.get("random_state", 0), Integral):
            params["random_state"] = None
        write_state(path, type(self).__name__, {"params": params, "state": self._get_state()})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a model that `save` wrote, on any machine and with any earlier release.

        Parameters
        ----------
        path : path-like
            The file.

        Returns
        -------
        estimator
            The fitted model.
        """
        version, content = read_state(path, cls.__name__)
        with _blaming(path):
            state = cls._migrate(content) if version == 1 else content["state"]
            model = cls(**content["params"])
            model._set_state(state)
        return model


def write_state(path: FilePath, kind: str, state: State) -> None:
    """Write `state` whole or not at all. `kind` names what the file holds."""
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_encode(state, "", arrays))
    metadata = {"skecog_format": str(FORMAT_VERSION), "kind": kind, "state": tree}
    data = safetensors.numpy.save(arrays, metadata | {"sha256": _ZEROS})
    start = data.index(f'"sha256":"{_ZEROS}"'.encode()) + len('"sha256":"')
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(data)
        file.seek(start)
        file.write(hashlib.sha256(data).hexdigest().encode())


def read_state(path: FilePath, kind: str) -> tuple[int, State]:
    """The format version and the state of a file, which must hold a `kind`."""
    data = Path(path).read_bytes()
    _verify(path, data)
    with _blaming(path):
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        version, found = int(metadata["skecog_format"]), metadata["kind"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"path={path} has format version {version}, and this skecog reads up to "
            f"{FORMAT_VERSION}. Upgrade skecog."
        )
    if found != kind:
        raise ValueError(f"path={path} holds a {found}. Pass the file of a {kind}.")
    with _blaming(path):
        decode = _decode_format_1 if version == 1 else _decode
        return version, decode(json.loads(metadata["state"]), safetensors.numpy.load(data))


def _verify(path: FilePath, data: bytes) -> None:
    """Compare the checksum before any parser sees the bytes. Only format 1 has none."""
    if found := _CHECKSUM.search(data):
        blanked = data[: found.start(1)] + _ZEROS.encode() + data[found.end(1) :]
        if hashlib.sha256(blanked).hexdigest().encode() != found[1]:
            raise ValueError(f"path={path} is damaged: its checksum differs. Use another copy.")
    elif b'"skecog_format":"1"' not in data:
        raise ValueError(
            f"path={path} is damaged, or was not written by skecog. Pass a file made by save."
        )


@contextmanager
def _blaming(path: FilePath) -> Iterator[None]:
    """Name the file in whatever error its content causes, as a damaged one of format 1 can."""
    kinds = LookupError, TypeError, ValueError, AttributeError, RuntimeError
    try:
        yield
    except (safetensors.SafetensorError, *kinds) as error:
        raise ValueError(f"path={path} is damaged ({error!r}). Use another copy.") from error


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`. Numeric arrays go into `arrays`, under their path in the state."""

    def encode_all(items: Any) -> list[Any]:
        return [_encode(item, f"{name}/{i}", arrays) for i, item in enumerate(items)]

    match value:
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays[name] = np.asarray(value, order="C")
            return {"$array": name}
        case np.ndarray():
            items = (value.astype(str) if value.dtype.kind == "M" else value).ravel().tolist()
            return {"$values": encode_all(items), "dtype": value.dtype.str, "shape": value.shape}
        case np.generic():
            return _encode(value.item(), name, arrays)
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case list():
            return encode_all(value)
        case tuple():
            return {"$tuple": encode_all(value)}
        case dict() if all(isinstance(k, str) and not set(k) & set("$/") for k in value):
            return {key: _encode(item, f"{name}/{key}", arrays) for key, item in value.items()}
        case dict():
            return {"$items": encode_all(map(list, value.items()))}
    raise ValueError(f"Cannot save {value!r}. Use numbers, strings and arrays, or use pickle.")


def _decode(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    match tree:
        case {"$array": name}:
            return arrays[name]
        case {"$values": items, "dtype": dtype, "shape": shape}:
            return np.fromiter(_decode(items, arrays), dtype).reshape(shape)
        case {"$tuple": items}:
            return tuple(_decode(items, arrays))
        case {"$items": pairs}:
            return dict(_decode(pairs, arrays))
        case dict():
            return {key: _decode(item, arrays) for key, item in tree.items()}
        case list():
            return [_decode(item, arrays) for item in tree]
    return tree


def _decode_format_1(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Format 1 tagged every container. Its dataclasses come back as dicts of their fields."""
    match tree:
        case ["tensor", name]:
            return arrays[name]
        case ["numbers", inner] | ["dataclass", _, inner]:
            return _decode_format_1(inner, arrays)
        case ["array", dtype, shape, items]:
            return np.fromiter(_decode_format_1(items, arrays), dtype).reshape(shape)
        case ["dict", pairs]:
            return dict(_decode_format_1(pairs, arrays))
        case [tag, *items]:
            return {"list": list, "tuple": tuple}[tag](_decode_format_1(i, arrays) for i in items)
    return tree
