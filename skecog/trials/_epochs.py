"""Turn MNE's Epochs into labelled trials, without importing MNE."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ._kinds import channel_kinds
from ._layout import AXES, Coords, Layout

if TYPE_CHECKING:
    import mne


def channel_labels(info: "mne.Info") -> dict[str, np.ndarray]:
    """The types, bad marks and any positions of the channels in `info`, by coordinate name."""
    labels = {
        "channel_type": np.array(info.get_channel_types()),
        "bad": np.isin(info["ch_names"], info["bads"]),
    }
    positions = np.array([channel["loc"][:3] for channel in info["chs"]], float)
    positions[~positions.any(axis=1)] = np.nan  # older files store zeros for "unknown"
    if np.isfinite(positions).any():
        labels |= dict(zip("xyz", positions.T, strict=True))
    return labels


def from_epochs(
    epochs: "mne.BaseEpochs | list[mne.BaseEpochs]", *, find_triggers: bool = True
) -> tuple[np.ndarray, Layout, Coords]:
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
    labels = {"channel": np.array(first.ch_names)} | channel_labels(first.info)
    labels["bad"] = np.isin(first.ch_names, [name for part in parts for name in part.info["bads"]])
    is_trigger = channel_kinds(first.ch_names, labels["channel_type"]).kinds == "trigger"
    labels["channel_type"] = np.where(is_trigger, "stim", labels["channel_type"])
    shared: Coords = {name: (("channel",), own) for name, own in labels.items()}
    shared["time"] = (("time",), first.times)
    line_freq = first.info["line_freq"]
    attrs = {"line_freq": line_freq} if line_freq else {}
    layout = Layout(("channel", "time"), values[0].shape[1:], shared, attrs, labelled=True)
    coords: Coords = {}
    if all(part.metadata is not None for part in parts):
        table = pd.concat([part.metadata for part in parts])
        taken = {*AXES, *shared, "x", "y", "z"}
        for name, column in table.items():
            key = f"trial_{name}" if name in taken else str(name)
            coords[key] = ("trial",), column.to_numpy()
    joined = values[0] if len(values) == 1 else np.concatenate(values)
    return joined, layout.with_triggers_typed(joined) if find_triggers else layout, coords
