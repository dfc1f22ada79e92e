"""Warnings that point at the user's own line, however deep they are raised."""

import inspect
import warnings

_BETWEEN = {"skecog", "sklearn", "joblib"}  # a pipeline or a search may lie between


def warn(message: str) -> None:
    """Give a `UserWarning` at the nearest caller outside skecog and scikit-learn."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
