"""From brain signals back to the image that was seen."""

from ._identifier import ImageIdentifier
from ._reconstructor import ImageReconstructor

__all__ = ["ImageIdentifier", "ImageReconstructor"]
