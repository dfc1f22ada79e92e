"""Representational similarity analysis: which stimuli a brain or a model treats as alike."""

from ._compare import compare
from ._rdm import rdm

__all__ = ["compare", "rdm"]
