"""Write a study's result to netCDF, and read it back."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._atomic import atomic_path

FORMAT, FORMAT_VERSION = "skecog.EncodingResult", 1
_CHUNK = 2**16  # values that stay in the cache


def write(path: str | os.PathLike[str], dataset: xr.Dataset, settings: dict[str, Any]) -> None:
    """Replace `path` only once the whole file is written."""
    stored = dataset.drop_encoding()
    for name, coord in dataset.coords.items():
        if coord.dtype.kind == "O":  # netCDF has no type for mixed values
            stored = stored.assign_coords({name: (coord.dims, coord.values.astype(str))})
    text = json.dumps(settings)
    stored.attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "settings": text,
        "checksum": _checksum(stored, text),
    }
    with atomic_path(path) as partial:
        stored.to_netcdf(partial, engine="h5netcdf")


def read(path: str | os.PathLike[str]) -> tuple[xr.Dataset, dict[str, Any]]:
    """The dataset and the settings."""
    remedy = "Restore it from a copy, or run the study again."
    Path(path).open("rb").close()  # so that a missing file is reported as just that
    try:
        dataset = xr.load_dataset(Path(path).resolve(), engine="h5netcdf")
    except Exception as error:  # damage surfaces from h5py as almost any kind
        raise ValueError(f"{path} is damaged, or is not a netCDF file. {remedy}") from error
    attrs, dataset.attrs = dataset.attrs, {}
    version = attrs.get("format_version")
    if attrs.get("format") != FORMAT or not isinstance(version, int | np.integer):
        raise ValueError(f"{path} was not written by EncodingResult.save, or is damaged.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this skecog reads "
            f"({FORMAT_VERSION}). Upgrade skecog."
        )
    if attrs.get("checksum") != _checksum(dataset, attrs.get("settings", "")):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum. {remedy}")
    return dataset, json.loads(attrs["settings"])


def _checksum(dataset: xr.Dataset, settings: str) -> str:
    """A CRC of the values, whatever types a reader gives them."""
    crc = zlib.crc32(settings.encode())
    for name in sorted(dataset.variables, key=str):
        values = dataset.variables[name].values
        if values.dtype.kind in "biuf":
            flat = values.ravel()
            for start in range(0, len(flat), _CHUNK):
                chunk = flat[start : start + _CHUNK].astype("<f8")
                chunk[np.isnan(chunk)] = np.inf
                crc = zlib.crc32(chunk.data, crc)
        elif values.dtype.kind in "OUT":
            crc = zlib.crc32(json.dumps(values.tolist()).encode(), crc)
    return f"{crc:08x}"
