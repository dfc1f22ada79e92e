"""Turn MNE's Epochs into labelled trials, without importing MNE."""

from typing import Any

import numpy as np
import pandas as pd

from ._kinds import channel_kinds
from ._layout import AXES, Coords, Layout


def channel_coords(info: Any) -> dict[str, tuple[str, np.ndarray]]:
    """The names, types, bads and any positions in an ``mne.Info``, as coordinates."""
    names, bads = info["ch_names"], info["bads"]
    types = info.get_channel_types()
    coords = {
        "channel": np.array(names),
        "channel_type": np.where(channel_kinds(names, types).kinds == "trigger", "stim", types),
        "bad": np.array([name in bads for name in names]),
    }
    positions = np.array([channel["loc"] for channel in info["chs"]])[:, :3]
    positions[~positions.any(axis=1)] = np.nan  # older files store zeros for "unknown"
    if np.isfinite(positions).any():
        coords |= dict(zip("xyz", positions.T, strict=True))
    return {name: ("channel", values) for name, values in coords.items()}


def from_epochs(epochs: Any, *, find_triggers: bool = True) -> tuple[np.ndarray, Layout, Coords]:
    """The values, layout and trial labels of Epochs or a list. One loaded Epochs is not copied."""
    # Loading drops rejected epochs in place, so it is done on a copy.
    parts = [
        part if part.preload else part.copy().load_data()
        for part in (epochs if isinstance(epochs, list) else [epochs])
    ]
    first = parts[0]
    if not all(
        p.ch_names == first.ch_names and np.array_equal(p.times, first.times) for p in parts[1:]
    ):
        raise ValueError(
            "The Epochs in this list differ in channels or times. Use stack_subjects to combine "
            "different recordings."
        )
    values = [part.get_data(copy=False) for part in parts]
    shared: Coords = {
        name: ((dim,), labels) for name, (dim, labels) in channel_coords(first.info).items()
    }
    shared["time"] = (("time",), first.times)
    line_freq = first.info["line_freq"]
    attrs = {"line_freq": line_freq} if line_freq else {}
    layout = Layout(("channel", "time"), values[0].shape[1:], shared, attrs, labelled=True)
    coords: Coords = {}
    if all(part.metadata is not None for part in parts):
        table = pd.concat([part.metadata for part in parts]) if parts[1:] else first.metadata
        taken = {*AXES, *shared, "x", "y", "z"}
        for name, column in table.items():
            coords[f"trial_{name}" if name in taken else str(name)] = (
                ("trial",),
                column.to_numpy(),
            )
    joined = values[0] if len(values) == 1 else np.concatenate(values)
    return joined, layout.with_triggers_typed(joined) if find_triggers else layout, coords
