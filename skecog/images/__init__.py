"""Read images from arrays, files and folders."""

from ._decode import MAX_PIXELS
from ._folder import check_paired, list_images, match_images, paired
from ._images import Images
from ._intake import load_images, read_images
from ._pixels import as_size
from ._separable import blur

__all__ = [
    "MAX_PIXELS",
    "Images",
    "as_size",
    "blur",
    "check_paired",
    "list_images",
    "load_images",
    "match_images",
    "paired",
    "read_images",
]
