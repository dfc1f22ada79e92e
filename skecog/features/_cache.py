"""A size-limited folder of activations: one file for each image and setting, keyed by content."""

import hashlib
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .._atomic import atomic_path
from .._warnings import warn

_FORMAT = "features-v1"  # a subfolder of our own, since old files in it get deleted
_ABANDONED = 3600  # seconds after which a partial file's writer is taken to be dead


def default_folder() -> Path:
    """``SKECOG_CACHE``, or else the user's cache folder."""
    return Path(os.environ.get("SKECOG_CACHE") or platformdirs.user_cache_dir("skecog"))


class FeatureCache:
    """Entries for the network and pooling that `setting` identifies.

    Files are replaced whole and carry checksums, so processes share the folder without locks.
    """

    def __init__(self, folder: Path, setting: str, max_bytes: float) -> None:
        self._folder = folder.expanduser() / _FORMAT
        self._setting, self._max_bytes = setting, max_bytes
        self._written, self._writable = 0, True

    def read(self, digest: str, layers: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Those of `layers` (by default all) that are stored, and intact, for this image."""
        path = self._path(digest)
        try:
            with safe_open(path, "numpy") as file:
                sums = file.metadata() or {}
                found = {name: file.get_tensor(name) for name in layers or sums if name in sums}
        except (OSError, SafetensorError):
            return {}
        with suppress(OSError):  # a read-only cache still serves
            os.utime(path)
        return {name: row for name, row in found.items() if _checksum(row) == sums[name]}

    def knows(self, digest: str) -> bool:
        """Whether any layer of this image is stored."""
        return os.path.exists(self._path(digest))

    def write(self, digest: str, rows: dict[str, np.ndarray]) -> None:
        """Add layers to an image's entry."""
        if not self._writable:
            return
        rows = self.read(digest) | rows
        content = save(rows, {name: _checksum(row) for name, row in rows.items()})
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_path(self._path(digest), sweep=False) as partial:  # `trim` sweeps
                partial.write_bytes(content)
        except OSError as error:
            self._writable = False
            warn(f"Features are not being cached: {error}. Pass another folder as cache=.")
            return
        self._written += len(content)
        if self._written > self._max_bytes / 20:
            self.trim()

    def trim(self) -> None:
        """After writing, delete the entries longest unused until the rest fit the limit."""
        if not self._written:
            return
        self._written, total = 0, 0
        for used, size, path in sorted(self._files(), reverse=True):
            if path.endswith(".partial"):
                expired = time.time() - used > _ABANDONED
            else:
                total += size
                expired = total > self._max_bytes
            if expired:
                with suppress(OSError):  # another process was quicker
                    os.unlink(path)

    def _files(self) -> list[tuple[float, int, str]]:
        files = []
        for entry in os.scandir(self._folder):
            if entry.name.endswith((".safetensors", ".partial")):
                with suppress(FileNotFoundError):
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        return files

    def _path(self, digest: str) -> str:
        key = hashlib.sha256(f"{self._setting} {digest}".encode()).hexdigest()
        return os.path.join(self._folder, f"{key}.safetensors")


def _checksum(row: np.ndarray) -> str:
    return str(zlib.crc32(row.data))
