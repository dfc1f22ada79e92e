"""Read the signals and images that both estimators take."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import validate_data

from skecog.images import Images, read_images
from skecog.trials import Trials, find_absent, match_channels, read_trials, unwrap

_BLOCK = 2**22  # values read at a time
_ABSENT = "Leave out that trial or channel, or use average_repeats, which skips it."


@dataclass(frozen=True)
class Signals:
    """Trials, read a few at a time with their channels in the order of `fit`."""

    trials: Trials
    channels: np.ndarray | slice

    def __len__(self) -> int:
        return len(self.trials)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """A checked float64 copy of some trials, as (n, channels and frequencies, times)."""
        values = self.trials.read(rows)[:, self.channels]
        layout = self.trials.layout
        find_absent(values, layout.take(layout.dims[0], self.channels), rows, refuse=_ABSENT)
        n_times = values.shape[-1] if values.ndim > 2 else 1
        return values.reshape(len(values), -1, n_times).astype(np.float64)

    def blocks(self, rows: np.ndarray | None = None, most: int = 1024) -> Iterator[np.ndarray]:
        """Read `rows`, by default all, in order and at most `most` at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        step = int(np.clip(_BLOCK // np.prod(self.trials.layout.shape), 1, most))
        return (self.read(rows[start : start + step]) for start in range(0, len(rows), step))


def read_signals(estimator: Any, X: Any, *, reset: bool) -> Signals:
    """Record the layout of `X` on `estimator`, or check it against the one recorded."""
    X = unwrap(X)
    trials = read_trials(X).unstacked().without_triggers()
    layout = trials.layout
    if reset or layout.channels is None or estimator.layout_.channels is None:
        plain = trials.values if isinstance(X, xr.DataArray) else X
        validate_data(estimator, plain, reset=reset, skip_check_array=True)
    if reset:
        estimator.layout_ = layout
        return Signals(trials, slice(None))
    fitted = estimator.layout_
    fitted.check_like(layout, type(estimator).__name__, skip=fitted.dims[0])
    return Signals(trials, match_channels(fitted, layout))


def read_shown(y: Any, n_trials: int, image_shape: Any, value_range: Any) -> Images:
    """The image of each trial."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None. Pass the images.")
    images = read_images(y, image_shape=image_shape, value_range=value_range)
    if len(images) != n_trials:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_trials} trials and {len(images)} "
            "images. Pass one image for each trial, such as images[X.stimulus]."
        )
    return images


def held_out_units(signals: Signals, stimuli: np.ndarray) -> np.ndarray:
    """What inner folds keep whole: runs, if three or more share no stimulus, or else stimuli."""
    runs = signals.trials.get("run")
    if runs is None:
        return stimuli
    runs = pd.factorize(np.broadcast_to(runs, len(signals)), use_na_sentinel=False)[0]
    nested = len(set(zip(stimuli, runs, strict=True))) == stimuli.max() + 1
    return runs if nested and runs.max() >= 2 else stimuli


def check_enough(n_images: int, n_trials: int, least: int) -> None:
    """Refuse data from which no image can be held out."""
    if n_images < least:
        raise ValueError(
            f"The n_samples={n_trials} trials show only {n_images} distinct images, and at least "
            f"{least} are needed, since settings are chosen on held-out images. To tell a few "
            "images apart, use a classifier such as SetDecoder."
        )
