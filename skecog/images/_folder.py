"""Find image files in a folder, and match them to stimulus names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted, ns

# Not all that Pillow registers: it also claims .pdf, .h5 and .mpg.
_SUFFIXES = tuple(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp".split()  # noqa: E501, SIM905
)


def list_images(
    folder: str | os.PathLike[str], *, recursive: bool = False
) -> tuple[np.ndarray, list[str]]:
    """List a folder's images in natural order, so that ``img2`` comes before ``img10``.

    Hidden files and files without an image's extension (in any letter case) are skipped.

    Parameters
    ----------
    folder : path
        Where to look.
    recursive : bool, default=False
        Whether to look in subfolders too.

    Returns
    -------
    paths : ndarray of Path
        The files, which any estimator that takes images accepts.
    names : list of str
        Their paths within `folder`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in ["img10.JPG", "img2.png", "Thumbs.db"]:
    ...         Path(folder, name).touch()
    ...     list_images(folder)[1]
    ['img2.png', 'img10.JPG']
    """
    folder = Path(folder)
    names = natsorted(_image_names(folder, recursive), alg=ns.PATH | ns.IGNORECASE)
    return _paths(folder, names), names


def _image_names(folder: Path, recursive: bool) -> list[str]:
    if not folder.is_dir():
        raise ValueError(f"{str(folder)!r} is not a folder. Pass a folder, or a list of files.")
    names = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if recursive and not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        visible = (name for name in files if not name.startswith("."))
        names += [prefix + name for name in visible if name.lower().endswith(_SUFFIXES)]
    if not names:
        hint = "" if recursive else " For subfolders, use list_images(folder, recursive=True)."
        raise ValueError(f"The folder {str(folder)!r} holds no images.{hint}")
    return sorted(names)


def _paths(folder: Path, names: Iterable[str]) -> np.ndarray:
    return np.fromiter((folder / name for name in names), object)


def match_images(stimuli: Iterable[Any], folder: str | os.PathLike[str]) -> np.ndarray:
    """Find the image file of each stimulus.

    A name matches a file in `folder` or its subfolders whose path ends with it, with or without
    the extension. Failing that, letter case is ignored; then leading zeros of a number; then any
    folders in the name that lie above `folder`.

    Parameters
    ----------
    stimuli : sequence of str or int
        One name for each trial, such as ``trials.stimulus``.
    folder : path
        Where the images are.

    Returns
    -------
    ndarray of Path
        One file for each entry of `stimuli`, in its order.

    Raises
    ------
    ValueError
        If a name matches no file, or several.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in ["cat.png", "007.jpg"]:
    ...         Path(folder, name).touch()
    ...     [path.name for path in match_images(["cat", 7, "cat.png"], folder)]
    ['cat.png', '007.jpg', 'cat.png']
    """
    if isinstance(stimuli, str):
        raise ValueError(f"stimuli={stimuli!r} is one name. Pass a sequence of names.")
    given = np.asarray(stimuli, object)
    codes = pd.factorize(given, use_na_sentinel=False)[0]
    wanted = [_as_name(given[row], row) for row in np.unique(codes, return_index=True)[1]]
    index = _index(_image_names(Path(folder), recursive=True))
    base = Path(folder).absolute().as_posix()
    matches = {name: _look_up(name, index, base) for name in dict.fromkeys(wanted)}
    missing = [name for name, files in matches.items() if not files]
    if missing:
        raise ValueError(
            f"No image in {str(folder)!r} matches {len(missing)} of {len(matches)} stimuli: "
            f"{_some(missing)}. Add the files, or leave out those trials."
        )
    for name, files in matches.items():
        if len(files) > 1:
            raise ValueError(
                f"Stimulus {name!r} is ambiguous in {str(folder)!r}: it matches {_some(files)}. "
                "Name it with its subfolder and extension, or remove the other files."
            )
    return _paths(Path(folder), (matches[name][0] for name in wanted))[codes]


def _as_name(stimulus: Any, row: int) -> str:
    if pd.isna(stimulus) or not str(stimulus).strip():
        raise ValueError(f"Stimulus {row} has no name ({stimulus!r}). Leave out that trial.")
    if isinstance(stimulus, float) and stimulus.is_integer():  # a column that once held NaN
        stimulus = int(stimulus)
    return PurePosixPath(str(stimulus).strip().replace("\\", "/")).as_posix()


def _spellings(name: str) -> list[tuple[str, str]]:
    """Keys for `name`, from strict to lenient."""
    name = unicodedata.normalize("NFC", name)  # macOS stores accents decomposed
    number = [("number", name.lstrip("0"))] if name.isdecimal() else []
    return [("exact", name), ("any case", name.casefold()), *number]


def _tails(name: str) -> Iterator[str]:
    parts = name.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _index(files: list[str]) -> dict[tuple[str, str], list[str]]:
    index = defaultdict(list)
    for file in files:
        index["path", file].append(file)
        for tail in _tails(file):
            for key in _spellings(tail) + _spellings(tail.rpartition(".")[0]):
                index[key].append(file)
    return dict(index)


def _look_up(name: str, index: dict[tuple[str, str], list[str]], base: str) -> list[str]:
    # Only folders that really lie above may be dropped: "cats/1.png" is not "dogs/1.png".
    inside = [
        tail
        for tail in _tails(name)
        if tail == name or name.removesuffix(f"/{tail}").split("/")[-1] == base.split("/")[-1]
    ]
    keys = (key for tail in inside for key in [("path", tail), *_spellings(tail)])
    return next((index[key] for key in keys if key in index), [])


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
