"""Check a decoder's parameters and input."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from .._parameters import count, one_of, within
from ..nn import MIXINGS, N_HEADS, POOLINGS
from ..trials import Trials, read_trials

# For each axis after the channels: its length, and its times or frequencies if they are known.
TrialAxes = list[tuple[int, np.ndarray | None]]


def check_parameters(decoder: Any) -> None:
    """Refuse settings of a `SetDecoder` that cannot work."""
    one_of("channel_mixing", decoder.channel_mixing, MIXINGS)
    one_of("pooling", decoder.pooling, POOLINGS)
    one_of("front_end", decoder.front_end, ("features", "tcn"))
    for name in ("electrode_embedding", "linear_path"):
        one_of(name, getattr(decoder, name), (True, False))
    for name in ("dropout", "channel_dropout", "weight_decay"):
        within(name, getattr(decoder, name), 0, 1, "[)")
    within("validation_fraction", decoder.validation_fraction, 0, 1, "()")
    within("learning_rate", decoder.learning_rate, 0, ends="()")
    for name in ("patience", "halve_after"):
        if getattr(decoder, name) is not None:
            count(name, getattr(decoder, name))
    if count("width", decoder.width) % N_HEADS:
        raise ValueError(f"width={decoder.width!r} must be a multiple of {N_HEADS}.")


def check_trials(decoder: Any, X: Any, *, reset: bool) -> Trials:
    """Read `X`, and record its axes or compare them with those recorded."""
    trials = read_trials(X)
    layout = trials.layout
    if layout.dims[0] != "channel":
        raise ValueError(f"X has the axes {layout.dims} after trial. Name the first 'channel'.")
    axes = [(n, layout.get(dim)) for dim, n in zip(layout.dims[1:], layout.shape[1:], strict=True)]
    if reset:
        decoder.n_features_in_, decoder.trial_axes_ = layout.shape[0], axes
    elif not _same_axes(axes, decoder.trial_axes_):
        raise ValueError(
            f"Each channel of X has {_describe(axes)}, but had {_describe(decoder.trial_axes_)} in "
            "fit. Use the same preprocessing, window and sampling rate."
        )
    if not axes and not layout.labelled:
        validate_data(decoder, X, reset=reset, skip_check_array=True)
    return trials


def check_labels(trials: Trials, y: Any) -> np.ndarray:
    """One class label for each trial."""
    if y is None:
        raise ValueError("The decoder requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    check_consistent_length(range(len(trials)), y)
    check_classification_targets(y)
    return y


def warn_of_other_units(relative_sizes: np.ndarray) -> None:
    """Warn if the typical trial differs from those in fit more than artefacts or silence do."""
    if len(relative_sizes) and not 1e-3 < (size := np.median(relative_sizes)) < 100:
        warnings.warn(
            f"X is about {size:.0e} times as large as the trials in fit, so the predictions mean "
            "little. Use the same unit and the same preprocessing steps.",
            stacklevel=3,
        )


def _same_axes(ours: TrialAxes, theirs: TrialAxes) -> bool:
    if [n for n, _ in ours] != [n for n, _ in theirs]:
        return False
    return all(
        np.allclose(a, b, atol=1e-6) if a.dtype.kind == b.dtype.kind == "f" else (a == b).all()
        for (_, a), (_, b) in zip(ours, theirs, strict=True)
        if a is not None and b is not None
    )


def _describe(axes: TrialAxes) -> str:
    sizes = [f"{n}" if at is None else f"{n} ({at[0]} to {at[-1]})" for n, at in axes]
    return f"{' x '.join(sizes)} values" if axes else "one value"
