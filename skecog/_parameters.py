"""Checks that several estimators make of their parameters."""

import math
import numbers
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike


def positive(name: str, value: object, unit: str) -> float:
    """Return `value` if it is a finite positive number."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name}={value!r} must be a positive number of {unit}.")
    return float(value)


def positive_values(name: str, given: ArrayLike) -> np.ndarray:
    """Return `given` as a vector, if it is one or more finite positive numbers."""
    values = np.atleast_1d(np.asarray(given, float))
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name}={given!r} must be one or more positive numbers.")
    return values


def within(name: str, value: object, low: float, high: float = math.inf, ends: str = "[]") -> float:
    """Return `value` if it is a number in the interval. A round bracket excludes its end."""
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    excluded = [end for end, mark in zip((low, high), ends, strict=True) if mark in "()"]
    if not (low <= number <= high and number not in excluded):
        lower = f"{'above' if ends[0] == '(' else 'at least'} {low:g}"
        upper = f" and {'below' if ends[1] == ')' else 'at most'} {high:g}" * (high < math.inf)
        raise ValueError(f"{name}={value!r} must be a number that is {lower}{upper}.")
    return number


def one_of(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in (choices := list(choices)):
        raise ValueError(f"{name}={value!r} must be one of {choices}.")


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise ValueError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)
