"""Checks that several steps make of their parameters."""

import math
import numbers
from typing import Any


def positive(name: str, value: Any, unit: str) -> float:
    """Return `value` if it is a finite positive number."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name}={value!r} must be a positive number of {unit}.")
    return float(value)


def count(name: str, value: Any) -> int:
    """Return `value` if it is a whole number of at least 1."""
    if not (isinstance(value, numbers.Integral) and int(value) >= 1):
        raise ValueError(f"{name}={value!r} must be a whole number, 1 or more.")
    return int(value)
