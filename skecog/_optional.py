"""Import a package that belongs to an extra."""

import importlib
from types import ModuleType

_EXTRAS = {"mne": "io", "mne_bids": "io", "distributed": "cluster"}


def require(name: str) -> ModuleType:
    """Import `name`, or say which command installs it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        extra = _EXTRAS[name.partition(".")[0]]
        raise ModuleNotFoundError(
            f'This needs {name}. In a clone of skecog, run: pip install ".[{extra}]"'
        ) from error
