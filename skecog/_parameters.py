"""Checks that several estimators make of their parameters."""

import math
import numbers
from typing import Any


def positive(name: str, value: Any, unit: str) -> float:
    """Return `value` if it is a finite positive number."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name}={value!r} must be a positive number of {unit}.")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise ValueError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)
