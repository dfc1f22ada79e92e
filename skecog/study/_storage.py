"""Write studies to netCDF and to workbooks, and read them back.

Format 2 is a netCDF-4 file, followed by a line with the SHA-256 of all that comes before it.
netCDF readers ignore that line. In a group's file, every name starts with ``subject0_``,
``subject1_`` and so on.
"""

import hashlib
import io
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from .._atomic import FilePath, atomic_path
from .._optional import require
from ._assemble import fisher_interval

FORMAT_VERSION = 2
SINGLE, GROUP = "skecog.EncodingResult", "skecog.GroupResult"

Study = tuple[xr.Dataset, dict[str, Any]]

_MARK = b"\nskecog sha256 "
_TRAILER = len(_MARK) + 64
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_REMEDY = "Restore it from a copy, or run the study again."


def write(path: FilePath, kind: str, studies: Mapping[str, Study]) -> None:
    """Replace `path` only once the whole file is written."""
    stored = xr.Dataset()
    for number, (dataset, _) in enumerate(studies.values()):
        dataset = dataset.drop_encoding()
        for name, coord in dataset.coords.items():
            if coord.dtype.kind == "O":  # netCDF has no type for mixed values
                text = np.where(coord.isnull(), "", coord.values.astype(str))
                dataset = dataset.assign_coords({name: (coord.dims, text)})
        if kind == GROUP:
            names = {*dataset.variables, *dataset.dims}
            dataset = dataset.rename({name: f"subject{number}_{name}" for name in names})
        stored.update(dataset)
    settings = {subject: own for subject, (_, own) in studies.items()}
    stored.attrs = {
        "format": kind,
        "format_version": FORMAT_VERSION,
        "settings": json.dumps(settings if kind == GROUP else settings[""]),
    }
    # HDF5 writes to memory, since it can crash the process when a disk is full.
    content = io.BytesIO()
    stored.to_netcdf(content, engine="h5netcdf")
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(content.getbuffer())
        file.write(_trailer(content.getbuffer()))


def read(path: FilePath, kind: str) -> dict[str, Study]:
    """Each subject's dataset and settings. A single result's subject is ``""``."""
    content = Path(path).read_bytes()
    body = memoryview(content)[:-_TRAILER]
    verified = content[-_TRAILER:] == _trailer(body)
    # HDF5 can hang on a damaged file, so it gets none that has not been verified, except those of
    # format 1. Only they have the attribute "checksum", which covers their values.
    if not verified and (_MARK in content[-_TRAILER:] or b"checksum\0" not in content):
        raise ValueError(f"{path} is damaged, or was not written by a result's save. {_REMEDY}")
    try:
        dataset = xr.load_dataset(io.BytesIO(body if verified else content), engine="h5netcdf")
    except Exception as error:  # damage surfaces from h5py as almost any kind
        raise ValueError(f"{path} is damaged, or is not a netCDF file. {_REMEDY}") from error
    attrs, dataset.attrs = dataset.attrs, {}
    version, found = attrs.get("format_version"), attrs.get("format")
    if found not in (SINGLE, GROUP) or not isinstance(version, int | np.integer):
        raise ValueError(f"{path} is damaged, or was not written by a result's save. {_REMEDY}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this skecog reads "
            f"({FORMAT_VERSION}). Upgrade skecog."
        )
    if not verified and attrs.get("checksum") != _crc(dataset, attrs.get("settings", "")):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum. {_REMEDY}")
    if found != kind:
        raise ValueError(f"{path} holds a {found}. Open it with {found}.load.")
    settings = json.loads(attrs["settings"])
    if kind == SINGLE:
        return {"": (dataset, settings) if version > 1 else _migrate(dataset, settings)}
    return {
        subject: (_without_prefix(dataset, f"subject{number}_"), own)
        for number, (subject, own) in enumerate(settings.items())
    }


def write_workbook(path: FilePath, table: pd.DataFrame) -> None:
    """Write a table as .xlsx, in which no text is taken for a formula, a number or a date."""
    openpyxl = require("openpyxl")
    if Path(path).suffix.lower() != ".xlsx":
        raise ValueError(f"path={os.fspath(path)!r} must end in .xlsx.")
    if len(table) >= 2**20:
        raise ValueError(f"A sheet cannot hold {len(table):,} rows. Pass per='site'.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("study")

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        legal = _NOT_IN_XML.sub("\ufffd", value)
        text = openpyxl.cell.WriteOnlyCell(sheet, legal)
        text.data_type = "s"
        return text

    for row in [table.columns, *table.itertuples(index=False)]:
        sheet.append([cell(value) for value in row])
    with atomic_path(path) as partial:
        book.save(partial)


def _trailer(body: memoryview) -> bytes:
    return _MARK + hashlib.sha256(body).hexdigest().encode()


def _without_prefix(stored: xr.Dataset, prefix: str) -> xr.Dataset:
    own = stored.drop_vars([name for name in stored.variables if not str(name).startswith(prefix)])
    return own.rename({name: str(name)[len(prefix) :] for name in {*own.variables, *own.dims}})


def _migrate(dataset: xr.Dataset, settings: dict[str, Any]) -> Study:
    """Add to a result of format 1 what can be derived from it. Nothing in it changes."""
    network, layers = settings["features"], dataset["layer"].values.tolist()
    models = layers if network is None else [network["model"]] * len(layers)
    settings = settings | {
        "models": dict.fromkeys(models, network),
        "cv": None,
        "reject_outliers": False,
        "null": "permutations",
        "notes": [],
        "image_digest": None,
    }
    margin = (
        stats.norm.isf(settings["level"] / 2) / max(settings["n_stimuli"]["test"] - 3, 1) ** 0.5
    )
    if "model" in dataset.coords:
        dataset = dataset.rename(model="response_model")
    dataset = dataset.assign_coords(model=("layer", models))
    for name in ("r", "best_r"):
        dataset[f"{name}_low"], dataset[f"{name}_high"] = fisher_interval(dataset[name], margin)
    for name in ("r", "r_valid"):
        dataset[f"fold_{name}"] = dataset[name].expand_dims("fold")
    dataset["test_fold"] = xr.where(dataset["split"] == "test", 0, -1)
    return dataset, settings


def _crc(dataset: xr.Dataset, settings: str) -> str:
    """The checksum of format 1: a CRC of the values, whatever types a reader gives them."""
    crc = zlib.crc32(settings.encode())
    for name in sorted(dataset.variables, key=str):
        values = dataset.variables[name].values
        if values.dtype.kind in "biuf":
            flat = values.ravel().astype("<f8")
            flat[np.isnan(flat)] = np.inf
            crc = zlib.crc32(flat.data, crc)
        elif values.dtype.kind in "OUT":
            crc = zlib.crc32(json.dumps(values.tolist()).encode(), crc)
    return f"{crc:08x}"
