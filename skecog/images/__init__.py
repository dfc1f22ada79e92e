"""Read images from arrays, files and folders."""

from ._decode import MAX_PIXELS
from ._folder import check_paired, list_images, match_images, paired
from ._images import Images
from ._intake import load_images, read_images
from ._pixels import as_size

__all__ = [
    "MAX_PIXELS",
    "Images",
    "as_size",
    "check_paired",
    "list_images",
    "load_images",
    "match_images",
    "paired",
    "read_images",
]
