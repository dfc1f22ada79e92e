"""See what drives one target of a fitted encoding model."""

from ._optimized import optimize_images
from ._preferred import preferred_images

__all__ = ["optimize_images", "preferred_images"]
