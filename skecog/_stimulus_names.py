"""The one rule for whether two spellings name the same stimulus or image file."""

import re
import unicodedata
from pathlib import PurePosixPath

import pandas as pd


def plain_name(stimulus: object) -> str:
    """The name as a path with forward slashes, whatever system or table it came from."""
    if isinstance(stimulus, float) and stimulus.is_integer():  # a column that once held NaN
        stimulus = int(stimulus)
    return PurePosixPath(str(stimulus).strip().replace("\\", "/")).as_posix()


def spellings(name: str) -> list[tuple[str, str]]:
    """Keys for a plain `name`, from strict to lenient."""
    name = unicodedata.normalize("NFC", name)  # macOS stores accents decomposed
    number = [("number", name.lstrip("0") or "0")] if name.isdecimal() else []
    return [("exact", name), ("any case", name.casefold()), *number]


def tails(name: str) -> list[str]:
    """A plain `name`, and then the same without each of its folders in turn."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def lenient_names(stimulus: object) -> list[str]:
    """The most lenient spelling of each tail, without a file extension.

    >>> lenient_names("Cats/007.JPG")
    ['cats/007', '7']
    """
    name = re.sub(r"(?i)\.[a-z]{3,4}$", "", plain_name(stimulus))
    return [spellings(tail)[-1][1] for tail in tails(name)]


def names_stimuli(index: pd.Index) -> bool:
    """Whether a table's index holds stimulus ids, and does not merely count its rows."""
    return index.name == "stimulus" or index.inferred_type == "string"
