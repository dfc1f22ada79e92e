"""Read images from arrays, files and folders."""

from ._decode import MAX_PIXELS
from ._folder import check_paired, find_by_name, list_images, match_images, paired
from ._images import Images
from ._intake import ImagesLike, load_images, read_images
from ._pixels import ValueRange, as_size

__all__ = [
    "MAX_PIXELS",
    "Images",
    "ImagesLike",
    "ValueRange",
    "as_size",
    "check_paired",
    "find_by_name",
    "list_images",
    "load_images",
    "match_images",
    "paired",
    "read_images",
]
