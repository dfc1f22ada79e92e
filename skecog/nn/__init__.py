"""torch modules, and the skorch training core that every network uses."""

from ._batches import Rows
from ._estimator import NetworkEstimator
from ._net import Net
from ._runtime import pick_device, seeded

__all__ = ["Net", "NetworkEstimator", "Rows", "pick_device", "seeded"]
