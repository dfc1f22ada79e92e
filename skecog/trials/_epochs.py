"""Turn MNE's Epochs, EpochsTFR and EpochsSpectrum into labelled trials, without importing MNE."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._parameters import one_of
from .._warnings import warn
from ._kinds import channel_kinds
from ._layout import AXES, Coords, Layout

if TYPE_CHECKING:
    import mne

# For what a time-frequency object may hold: how to convert it, and the result's unit. The names
# after the third are the modes of MNE's apply_baseline. 10 log10 of amplitude is 5 log10 of power.
_TFR_UNITS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], str]] = {
    "power": (np.sqrt, "amplitude"),
    "amplitude": (np.asarray, "amplitude"),
    "dB": (np.asarray, "dB"),
    "ratio": (lambda ratio: 5 * np.log10(ratio), "dB of amplitude"),
    "percent": (lambda change: 5 * np.log10(1 + change), "dB of amplitude"),
    "logratio": (lambda log: 5 * log, "dB of amplitude"),
    "meanlogratio": (lambda log: 5 * log, "dB of amplitude"),
    "zscore": (np.asarray, "z-score"),
    "zlogratio": (np.asarray, "z-score"),
    "mean": (np.asarray, "power less its baseline"),
}
_EDGE_Z = 4.5  # chance exceeds it at fewer than 1 frequency in 10,000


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


def epochs_axes(data: Any) -> tuple[str, ...]:
    """The axes after ``trial`` of MNE's single trials, or none if `data` is not from MNE.

    `data` may be a list of them, as scikit-learn's splitters make. MNE's other data are refused.
    """
    if (mne := sys.modules.get("mne")) is None:
        return ()
    first, spectral = data[0] if isinstance(data, list) and data else data, mne.time_frequency
    if isinstance(first, mne.BaseEpochs):
        return ("channel", "time")
    if isinstance(first, spectral.EpochsTFR):
        return ("channel", "freq", "time")
    if isinstance(first, spectral.EpochsSpectrum):
        return ("channel", "freq")
    if isinstance(first, mne.io.BaseRaw | spectral.RawTFR):
        raise ValueError(
            f"An MNE {type(first).__name__} is continuous, and has no trials. Cut the Raw with "
            "skecog.io.read_recording(raw, events) or mne.Epochs, and work on the result."
        )
    if isinstance(first, mne.Evoked | spectral.AverageTFR | spectral.Spectrum):
        raise ValueError(
            f"An MNE {type(first).__name__} is an average, and has no single trials. Pass the "
            "Epochs, or their compute_tfr(..., average=False) or compute_psd()."
        )
    return ()


def from_epochs(
    epochs: Any, *, find_triggers: bool = True, tfr_units: str | None = None
) -> tuple[np.ndarray, Layout, Coords]:
    """The values, layout and trial labels of MNE's trials. One loaded Epochs is not copied."""
    # Loading drops rejected epochs in place, so it is done on a copy.
    parts = [
        part if part.preload else part.copy().load_data()
        for part in (epochs if isinstance(epochs, list) else [epochs])
    ]
    first, dims = parts[0], epochs_axes(epochs)
    axes = {dim: f"{dim}s" for dim in dims[1:]}  # MNE's attributes are freqs and times
    if not all(
        epochs_axes(part) == dims
        and part.ch_names == first.ch_names
        and all(np.array_equal(getattr(part, a), getattr(first, a)) for a in axes.values())
        for part in parts[1:]
    ):
        raise ValueError(
            "The Epochs in this list differ in channels, times or frequencies. Use stack_subjects "
            "to combine different recordings."
        )
    line_freq = first.info["line_freq"]
    attrs = {"line_freq": line_freq} if line_freq else {}
    if "freq" in dims:
        values, units = zip(*(_spectral_values(part, tfr_units) for part in parts), strict=True)
        attrs["units"] = units[0]
    else:
        values = tuple(part.get_data(copy=False) for part in parts)
    shared: Coords = {name: (("channel",), own) for name, own in _channels(parts).items()}
    shared |= {dim: ((dim,), getattr(first, name)) for dim, name in axes.items()}
    layout = Layout(dims, values[0].shape[1:], shared, attrs, labelled=True)
    # A part without metadata gets missing labels, so that the others do not lose theirs.
    tables = [
        pd.DataFrame(index=range(len(p))) if p.metadata is None else p.metadata for p in parts
    ]
    taken = {*AXES, *shared, "x", "y", "z"}
    coords: Coords = {
        f"trial_{name}" if name in taken else str(name): (("trial",), column.to_numpy())
        for name, column in pd.concat(tables).items()
    }
    joined = values[0] if len(values) == 1 else np.concatenate(values)
    if len(dims) == 3:
        _warn_of_edges(joined, first.freqs, first.times)
    return joined, layout.with_triggers_typed(joined) if find_triggers else layout, coords


def _channels(parts: list[Any]) -> dict[str, np.ndarray]:
    """The channels' labels. One that is bad or a trigger in any part is so in all."""
    names = parts[0].ch_names
    labels = {"channel": np.array(names)} | channel_labels(parts[0].info)
    labels["bad"] = np.isin(names, [name for part in parts for name in part.info["bads"]])
    typings = {tuple(part.info.get_channel_types()) for part in parts}
    is_trigger = np.any([channel_kinds(names, own).kinds == "trigger" for own in typings], axis=0)
    labels["channel_type"] = np.where(is_trigger, "stim", labels["channel_type"])
    return labels


def _spectral_values(part: Any, units: str | None) -> tuple[np.ndarray, str]:
    """The amplitudes of an EpochsTFR or EpochsSpectrum, or its change from a baseline."""
    one_of("tfr_units", units, [None, *_TFR_UNITS])
    name, values, baseline = type(part).__name__, part.data, getattr(part, "baseline", None)
    # Only the state that MNE saves tells power from phase, and names the axes.
    state = part.__getstate__()
    if np.iscomplexobj(values):
        if baseline is not None or units is not None:
            raise ValueError(
                f"This {name} is complex, and is read as amplitudes. Apply no baseline to it, and "
                "leave tfr_units out."
            )
        values, units = np.abs(values) ** 2, "power"
    elif state["data_type"] == "Phase":
        raise ValueError(f"This {name} holds phases. Compute it with output='power'.")
    elif units is None and baseline is not None:
        raise ValueError(
            f"This {name} is relative to the baseline {baseline}, and MNE does not record in which "
            "mode. Name it, as in as_trials(tfr, tfr_units='logratio'), or pass the power from "
            "before apply_baseline."
        )
    elif units is None and (not state["data_type"].startswith("Power") or (values < 0).any()):
        raise ValueError(
            f"This {name} does not hold power as MNE computed it, so its unit is unknown. Pass "
            f"as_trials(tfr, tfr_units=...) with one of {list(_TFR_UNITS)}."
        )
    units = units or "power"
    if units in ("power", "amplitude", "ratio") and (values < 0).any():
        raise ValueError(
            f"tfr_units={units!r}, but this {name} has negative values. Name the mode of its "
            "apply_baseline, or 'dB'."
        )
    if "taper" in state["dims"]:  # weighted as in MNE's own power
        weights = np.reshape(part.weights, (values.shape[2], -1, 1)[: values.ndim - 2]) ** 2
        values = 2 * (weights * values).sum(axis=2) / weights.sum(axis=0)
    elif "segment" in state["dims"]:
        values = values.mean(axis=-1)
    convert, result = _TFR_UNITS[units]
    return convert(values), result


def _warn_of_edges(values: np.ndarray, freqs: np.ndarray, times: np.ndarray) -> None:
    """Warn if the first sample differs from the middle of the baseline, by a sign test.

    MNE pads the epoch with zeros, which halves the power at its ends. It records neither the
    wavelets' lengths nor whether the ends were cropped, so only the values can tell.
    """
    middle = (times.searchsorted(0) or len(times)) // 2
    first, later = values[..., 0], values[..., middle]
    signs = (first > later).mean(axis=1) - (first < later).mean(axis=1)  # (trial, freq)
    if (off := np.abs(signs.sum(axis=0)) > _EDGE_Z * np.linalg.norm(signs, axis=0)).any():
        warn(
            f"The start of these epochs differs from their baseline at {freqs[off].min():.3g} to "
            f"{freqs[off].max():.3g} Hz. MNE's wavelets distort both ends, which can pass for a "
            "response. Cut off n_cycles / (2 * freq) seconds at each with tfr.crop, or pass the "
            "Epochs to MorletAmplitude, which corrects the ends."
        )
