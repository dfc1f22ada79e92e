"""Classify trials of subjects whose electrodes differ."""

from ._per_subject import PerSubject
from ._set_decoder import SetDecoder

__all__ = ["PerSubject", "SetDecoder"]
