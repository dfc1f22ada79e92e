"""Find image files in a folder, and match them to stimulus names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from natsort import natsorted, ns
from numpy.typing import ArrayLike

from .._stimulus_names import plain_name, spellings, tails

T = TypeVar("T")

# Not all that Pillow registers: it also claims .pdf, .h5 and .mpg.
_SUFFIXES = tuple(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp".split()  # noqa: E501, SIM905
)
_PAIR_BY_ID = "Pass skecog.images.match_images(responses.stimulus, folder) as the images."


def list_images(
    folder: str | os.PathLike[str], *, recursive: bool = False
) -> tuple[np.ndarray, list[str]]:
    """List a folder's images in natural order, so that ``img2`` comes before ``img10``.

    Hidden files and files without an image's extension (in any letter case) are skipped. Linked
    folders are followed.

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
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        within = Path(parent).relative_to(folder)
        # A link back to a folder on the way here would never end.
        passed = [(folder / step).resolve() for step in (within, *within.parents)]
        subfolders[:] = [
            name
            for name in (subfolders if recursive else [])
            if not name.startswith(".")
            and not any(step.is_relative_to(Path(parent, name).resolve()) for step in passed)
        ]
        prefix = "".join(f"{part}/" for part in within.parts)
        visible = (name for name in files if not name.startswith("."))
        names += [prefix + name for name in visible if name.lower().endswith(_SUFFIXES)]
    if not names:
        hint = "" if recursive else " For subfolders, use list_images(folder, recursive=True)."
        raise ValueError(f"The folder {str(folder)!r} holds no images.{hint}")
    return sorted(names)


def _paths(folder: Path, names: Iterable[str]) -> np.ndarray:
    return np.fromiter((folder / name for name in names), object)


def match_images(stimuli: ArrayLike, folder: str | os.PathLike[str]) -> np.ndarray:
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
        if len(files) > 1 and len({Path(folder, file).resolve() for file in files}) > 1:
            raise ValueError(
                f"Stimulus {name!r} is ambiguous in {str(folder)!r}: it matches {_some(files)}. "
                "Name it with its subfolder and extension, or remove the other files."
            )
    return _paths(Path(folder), (matches[name][0] for name in wanted))[codes]


def paired(images: T, ids: ArrayLike | None) -> T | np.ndarray:
    """Return `images` so that each goes with the stimulus id in the same row.

    A folder has no order of its own, so its files are found by the ids. Anything else is returned
    as it is, unless its file names show that it is in another order than the ids.

    Parameters
    ----------
    images : array, sequence or path
        Anything that `read_images` takes.
    ids : sequence of str or int, or None
        The stimulus of each row of the responses. Integers that name no files may instead count
        all files of a folder from 0, in the order of `list_images`.

    Returns
    -------
    array, sequence or path
        For a folder and ids, one file for each id. Otherwise `images`.

    Examples
    --------
    >>> paired(["cat.png", "dog.png"], ["cat", "dog"])
    ['cat.png', 'dog.png']
    """
    if ids is None:
        return images
    ids = np.asarray(ids)
    if not isinstance(images, str | os.PathLike):
        _check_order(images, ids)
        return images
    try:
        return match_images(ids, images)
    except ValueError as error:
        files = list_images(images, recursive=True)[0]
        if ids.dtype.kind in "iu" and np.array_equal(np.unique(ids), range(len(files))):
            return files[ids]
        raise ValueError(
            f"A folder is paired with responses by their stimulus ids, as in match_images. {error} "
            "To pair by position instead, pass a list of the files in the responses' order."
        ) from None


def check_paired(images: object, ids: ArrayLike | None) -> None:
    """Refuse `images` whose names show that they are not in the order of the stimulus ids.

    This is for a transformer in a pipeline, which sees the responses but cannot reorder them.

    Parameters
    ----------
    images : array, sequence or path
        Anything that `read_images` takes.
    ids : sequence of str or int, or None
        The stimulus of each row of the responses.

    Examples
    --------
    >>> check_paired(["dog.png", "cat.png"], ["cat", "dog"])
    Traceback (most recent call last):
    ValueError: Row 0 of the responses is stimulus 'cat', but image 0 is 'dog.png'. ...
    """
    files = paired(images, ids)
    if ids is None or not isinstance(images, str | os.PathLike):
        return
    if not np.array_equal(np.asarray(files), list_images(images)[0]):
        raise ValueError(
            f"The files of {os.fspath(images)!r} are not in the order of the responses' stimulus "
            f"ids. {_PAIR_BY_ID}"
        )


def find_by_name(files: Sequence[str | os.PathLike[str]], ids: np.ndarray) -> list[list[str]]:
    """For each stimulus id, the distinct `files` that it may name, by the rules of `match_images`.

    Parameters
    ----------
    files : sequence of path
        The candidates, which need not exist.
    ids : ndarray
        Stimulus ids. A missing one names no file.

    Returns
    -------
    list of list of str
        The files, with forward slashes.

    Examples
    --------
    >>> find_by_name(["cats/01.png", "dogs/01.png"], np.array(["dogs/01", "1", "2"]))
    [['dogs/01.png'], ['cats/01.png', 'dogs/01.png'], []]
    """
    index = _index(list(dict.fromkeys(Path(file).as_posix() for file in files)))
    return [
        [] if pd.isna(stimulus) or stimulus == "" else _look_up(_as_name(stimulus, row), index, "")
        for row, stimulus in enumerate(ids.tolist())
    ]


def _check_order(images: object, ids: np.ndarray) -> None:
    if not isinstance(images, list | tuple | np.ndarray | pd.Series) or len(images) != len(ids):
        return
    if not all(isinstance(image, str | os.PathLike) for image in images):
        return
    files = [Path(image).as_posix() for image in images]
    named = find_by_name(files, ids)
    # Numbers may only count the images, and then some of them name a file by chance.
    if ids.dtype.kind in "iuf" and not all(named):
        return
    for row, (file, candidates) in enumerate(zip(files, named, strict=True)):
        if candidates and file not in candidates:
            raise ValueError(
                f"Row {row} of the responses is stimulus {ids.tolist()[row]!r}, but image {row} is "
                f"{file!r}. {_PAIR_BY_ID}"
            )


def _as_name(stimulus: object, row: int) -> str:
    if pd.isna(stimulus) or not str(stimulus).strip():
        raise ValueError(f"Stimulus {row} has no name ({stimulus!r}). Leave out that trial.")
    return plain_name(stimulus)


def _index(files: list[str]) -> dict[tuple[str, str], list[str]]:
    index = defaultdict(list)
    for file in files:
        index["path", file].append(file)
        for tail in tails(file):
            for key in spellings(tail) + spellings(tail.rpartition(".")[0]):
                index[key].append(file)
    return dict(index)


def _look_up(name: str, index: dict[tuple[str, str], list[str]], base: str) -> list[str]:
    # Only folders that really lie above may be dropped: "cats/1.png" is not "dogs/1.png".
    inside = [
        tail
        for tail in tails(name)
        if tail == name or name.removesuffix(f"/{tail}").split("/")[-1] == base.split("/")[-1]
    ]
    keys = (key for tail in inside for key in [("path", tail), *spellings(tail)])
    return next((index[key] for key in keys if key in index), [])


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
