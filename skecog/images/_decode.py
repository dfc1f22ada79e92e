"""Turn files and PIL images into the pixels that a viewer would show."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

#: The largest image that is read, in pixels. As colour floats it takes 768 MB.
MAX_PIXELS = 64_000_000

# Threads share the filters of warnings, and may share a PIL image that is yet to be loaded.
_ONE_THREAD = threading.Lock()

_TOO_LARGE = f"is larger than the limit of {MAX_PIXELS:,} pixels. Scale it down first."


def check_pixel_count(height: int, width: int, name: str) -> None:
    """Refuse an image without pixels, or with too many."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{name} ({width} x {height}) {_TOO_LARGE}")
    if height * width == 0:
        raise ValueError(f"{name} has no pixels ({width} x {height}).")


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ValueError(f"{name} {_TOO_LARGE}") from error
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise ValueError(f"{name} cannot be read as an image ({error}). Replace it.") from error


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    # Pillow warns only of sizes that the stricter limit refuses.
    quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    with _naming_errors(str(path)), _ONE_THREAD, quiet:
        image = Image.open(path)
    with image:
        check_pixel_count(image.height, image.width, str(path))
        yield image


def verify(path: Path) -> None:
    """Refuse a damaged or oversized file, at less than the cost of reading it."""
    with _open(path) as image, _naming_errors(str(path)):
        image.draft(None, (1, 1))  # a JPEG is then decoded at an eighth of its size
        image.load()


def decode(source: Path | Image.Image, name: str) -> np.ndarray:
    """Upright (H, W, C) pixels in the image's own depth; C is 2 or 4 where there is alpha."""
    if isinstance(source, Path):
        with _open(source) as image, _naming_errors(name):
            ImageOps.exif_transpose(image, in_place=True)
            return _as_shown(image)
    check_pixel_count(source.height, source.width, name)
    with _naming_errors(name):
        with _ONE_THREAD:
            upright = ImageOps.exif_transpose(source)  # always a copy
        return _as_shown(upright)


def _as_shown(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        return np.atleast_3d(np.asarray(image))
    if image.mode.startswith("I"):
        return _deep_grey(image)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    image = _to_srgb(image)
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _deep_grey(image: Image.Image) -> np.ndarray:
    # Pillow's own conversion clips 16 bits at 255.
    grey = np.asarray(image).clip(0, 65535).astype(np.uint16)
    if "transparency" not in image.info:
        return grey[..., None]
    return np.stack([grey, (grey != image.info["transparency"]) * np.uint16(65535)], axis=-1)


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if not profile or image.mode not in ("RGB", "RGBA", "CMYK") or "transparency" in image.info:
        return image
    mode = "RGBA" if image.mode == "RGBA" else "RGB"
    with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode) or image
    return image
