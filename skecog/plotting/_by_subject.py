"""What the Displays with one panel per subject share."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ._panels import panels, plain

_COLUMNS = 3


def subject_rows(subjects: Any, n: int) -> dict[Any, np.ndarray]:
    """The rows of each subject, in order of appearance. Without subjects, all under ``None``."""
    if subjects is None:
        return {None: np.arange(n)}
    codes, names = pd.factorize(np.asarray(subjects))
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names.tolist())}


def subject_panels(ax: Any, subjects: Collection[Any]) -> list[Axes]:
    """One titled panel per subject: the axes given, or a new figure of up to three columns."""
    n = len(subjects)
    grid = (-(-n // _COLUMNS), min(n, _COLUMNS)) if ax is None else (1, n)
    axes = panels(ax, *grid)
    for spare in axes[n:]:
        spare.remove()
    for panel, subject in zip(axes, subjects, strict=False):
        panel.set_title("" if subject is None else f"Subject {plain(subject)}")
    return axes[:n]
