"""Features of images: the activations of networks, and simpler models to compare them with."""

from ._base import ImageFeatures
from ._cnn import CNNFeatures

__all__ = ["CNNFeatures", "ImageFeatures"]
