"""Activations of image networks, and their cache."""

from ._cnn import CNNFeatures

__all__ = ["CNNFeatures"]
