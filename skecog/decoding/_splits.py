"""The inner splits on which a decoder is stopped and its parts are weighed."""

from typing import Any

import numpy as np
import xarray as xr

from .._parallel import blas_threads
from ..model_selection import repeat_groups, validation_split
from ._roster import Source

Split = tuple[np.ndarray, np.ndarray]

_MAX_SPLITS, _ENOUGH_TRIALS = 5, 3000


def inner_splits(
    source: Source, y: np.ndarray, groups: Any, fraction: float, seed: int
) -> list[Split]:
    """Up to five different (train, valid) splits that keep stimuli and runs whole.

    Subjects that saw the same stimuli are split together. Others are split one by one, so that
    a subject with few runs is on both sides.
    """
    subjects, trials = source.subjects, source.trials
    with blas_threads(1):  # its threads would go on spinning, and stall torch's
        stimuli = repeat_groups(trials.wrap(trials.values), groups=groups)
    design = xr.DataArray(stimuli, dims="trial", coords={"subject": ("trial", subjects)})
    if (runs := trials.get("run")) is not None:
        design.coords["run"] = "trial", np.broadcast_to(runs, len(y))
    shared = np.unique([stimuli, subjects], axis=1).shape[1] > stimuli.max() + 1
    parts = np.zeros_like(subjects) if shared else subjects
    rng = np.random.RandomState(seed)

    def split_part(rows: np.ndarray) -> Split:
        settings: dict[str, Any] = {"fraction": fraction, "stratify": True, "random_state": rng}
        train, valid = validation_split(design[rows], y[rows], groups=stimuli[rows], **settings)
        return rows[train], rows[valid]

    splits: dict[bytes, Split] = {}
    for _ in range(3 * _MAX_SPLITS):
        sides = [split_part(np.flatnonzero(parts == part)) for part in np.unique(parts)]
        train, valid = (np.sort(np.concatenate(side)) for side in zip(*sides, strict=True))
        splits[valid.tobytes()] = train, valid
        if len(splits) == _MAX_SPLITS or len(splits) * len(valid) >= _ENOUGH_TRIALS:
            break
    return list(splits.values())
