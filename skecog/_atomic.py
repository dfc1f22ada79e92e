"""Write a file whole or not at all."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_path(path: FilePath, *, sweep: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    With `sweep`, the temporary files of killed processes are removed first. That lists the whole
    folder, so a caller that writes thousands of files into one must clean up for itself.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    # The temporary files lie beside the target, since a rename is atomic only within one file
    # system. Their names say which process writes them, so that a killed one's can be removed.
    prefix = f".skecog-{uuid.uuid5(uuid.NAMESPACE_DNS, socket.gethostname()).hex[:8]}"
    for left in path.parent.glob(f"{prefix}-*.partial") if sweep else ():
        if not psutil.pid_exists(int(left.name.split("-")[2])):
            with suppress(OSError):  # it may be another user's
                left.unlink()
    partial = path.with_name(f"{prefix}-{os.getpid()}-{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
