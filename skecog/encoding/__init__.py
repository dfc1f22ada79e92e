"""Ridge regression from features to many responses."""

from ._banded import BandedRidgeEncoder
from ._ridge import RidgeEncoder
from ._solver import RidgeFit, RidgeSolver

__all__ = ["BandedRidgeEncoder", "RidgeEncoder", "RidgeFit", "RidgeSolver"]
