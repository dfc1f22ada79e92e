"""Features of images: the activations of networks, and simpler models to compare them with."""

from ._base import ImageFeatures, image_coords, validate_images
from ._cnn import CNNFeatures
from ._controls import GaborFeatures, PixelFeatures
from ._differentiable import DifferentiableEncoder, FourierImages

__all__ = [
    "CNNFeatures",
    "DifferentiableEncoder",
    "FourierImages",
    "GaborFeatures",
    "ImageFeatures",
    "PixelFeatures",
    "image_coords",
    "validate_images",
]
