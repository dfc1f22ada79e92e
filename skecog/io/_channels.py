"""Agree on the channels of several runs, and on their labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..trials import as_trials, bare_names, channel_coords
from ._table import FilePath, read_table


def describe_channels(
    raws: Sequence[Any],
    picks: str | Sequence[str] | None,
    bads: Sequence[str] | None,
    electrodes: FilePath | pd.DataFrame | None,
    line_freq: float | None,
) -> xr.DataArray:
    """One row of zeros, (trial, channel), labelled as the picked channels of all `raws` are."""
    coords: dict[str, Any] = {name: c[1] for name, c in channel_coords(raws[0].info).items()}
    names = coords.pop("channel")
    listed = [] if bads is None else np.atleast_1d(bads).tolist()
    # "G17" is "EEG G17-Ref" too, unless it could be two channels.
    bare = bare_names(names.tolist())
    listed = [names[bare.index(n)] if n not in names and bare.count(n) == 1 else n for n in listed]
    if unknown := [name for name in listed if name not in names]:
        raise ValueError(f"bads has {unknown}, which are not among the channels {names.tolist()}.")
    coords["bad"] = np.isin(names, [*listed, *(name for r in raws for name in r.info["bads"])])
    if electrodes is not None:
        coords |= _positions(electrodes, names)
    line_freq = line_freq or raws[0].info["line_freq"]
    row = as_trials(np.zeros((1, len(names))), channels=names, line_freq=line_freq, **coords)
    picked = _pick(names, coords["channel_type"], picks)
    row = row.isel(channel=picked)

    for number, raw in enumerate(raws[1:], 2):
        theirs = np.array(raw.ch_names)
        theirs = theirs[_pick(theirs, channel_coords(raw.info)["channel_type"][1], picks)]
        if odd := np.setxor1d(names[picked], theirs).tolist():
            raise ValueError(
                f"Recordings 1 and {number} do not both have the channels {odd}. Pass "
                "picks=[the names that all have], or read them apart."
            )
    return row


def _pick(names: np.ndarray, types: np.ndarray, picks: str | Sequence[str] | None) -> np.ndarray:
    if picks is None:  # a trigger channel would tell a decoder the answer
        return np.flatnonzero(types != "stim")
    chosen: list[int] = []
    for pick in np.atleast_1d(picks).tolist() or [None]:
        found = names == pick if pick in names else (types == pick) | (pick == "all")
        if not found.any():
            raise ValueError(
                f"picks has {pick!r}, which is not 'all', one of the types "
                f"{np.unique(types).tolist()} or one of the channels {names.tolist()}."
            )
        chosen += np.flatnonzero(found).tolist()
    return np.array(list(dict.fromkeys(chosen)))


def _positions(electrodes: FilePath | pd.DataFrame, names: np.ndarray) -> dict[str, np.ndarray]:
    table = read_table(electrodes, ["x", "y", "z"], ["name"])
    table = table.set_index(table["name"].astype(str))
    if table.index.has_duplicates or not table.index.isin(names).any():
        raise ValueError(
            f"electrodes lists {table.index.tolist()}, but must name channels, once each, as the "
            f"recording does: {names.tolist()}."
        )
    return {axis: table[axis].reindex(names).to_numpy() for axis in "xyz"}
