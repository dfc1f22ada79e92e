"""From recordings and their events to labelled trials, and back to MNE."""

from ._bids import read_bids
from ._events import read_events
from ._nwb import read_nwb_images
from ._recording import read_nwb, read_recording
from ._to_mne import to_epochs, to_tfr

__all__ = [
    "read_bids",
    "read_events",
    "read_nwb",
    "read_nwb_images",
    "read_recording",
    "to_epochs",
    "to_tfr",
]
