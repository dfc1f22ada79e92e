"""Import a package that belongs to an extra."""

import importlib
from types import ModuleType

_EXTRAS = {
    "diffusers": "diffusion",
    "distributed": "cluster",
    "edfio": "io",
    "mne": "io",
    "mne_bids": "io",
    "neo": "io",
    "openpyxl": "io",
    "pymatreader": "io",
    "pynwb": "nwb",
}


def require(name: str) -> ModuleType:
    """Import `name`, or say which command installs it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        extra = _EXTRAS[name.partition(".")[0]]
        raise ModuleNotFoundError(
            f'This needs {name}. In a clone of skecog, run: pip install ".[{extra}]"'
        ) from error
