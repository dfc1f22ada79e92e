"""torch modules, and the skorch training core that every network uses."""

from ._estimator import NetworkEstimator
from ._net import Net, Rows, seeded
from ._set import MIXINGS, N_HEADS, POOLINGS, ChannelMLP, SetNetwork
from ._tcn import ChannelTCN

__all__ = [
    "MIXINGS",
    "N_HEADS",
    "POOLINGS",
    "ChannelMLP",
    "ChannelTCN",
    "Net",
    "NetworkEstimator",
    "Rows",
    "SetNetwork",
    "seeded",
]
