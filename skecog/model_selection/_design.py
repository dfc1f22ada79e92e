"""Read the design of an experiment (stimuli, runs, subjects, classes) as integer codes."""

import os
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..trials import trial_coord


def n_rows(X: Any) -> int:
    """The length of the first axis of an array, a sequence or an ``mne.Epochs``."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def find_coord(name: str, *arrays: Any) -> np.ndarray | None:
    """The first trial coordinate called `name` among `arrays`."""
    found = (trial_coord(array, name) for array in arrays if array is not None)
    return next((values for values in found if values is not None), None)


def encode(ids: Any, n: int, name: str, sort: bool = True) -> np.ndarray:
    """Number the distinct `ids`, sorted or as they appear, and check that each trial has one."""
    ids = np.asarray(ids)
    if ids.shape != (n,):
        raise ValueError(f"{name} has shape {ids.shape}, but there are {n} trials. Give one each.")
    codes = pd.factorize(ids, sort=sort)[0]
    if (codes < 0).any():
        raise ValueError(
            f"{name} is missing (NaN or None) at trial {codes.argmin()}. "
            "Give that trial an id, or drop it."
        )
    return codes


def find_codes(name: str, X: Any, y: Any, groups: Any = None) -> np.ndarray | None:
    """Codes of `groups`, or else of the coordinate `name` of `X` or `y`."""
    if groups is not None:
        return encode(groups, n_rows(X), "groups")
    ids = find_coord(name, X, y)
    return None if ids is None else encode(ids, n_rows(X), name)


def find_subjects(X: Any, y: Any) -> np.ndarray:
    """Codes of the subjects; unlabelled trials are one subject's."""
    subjects = find_codes("subject", X, y)
    return np.zeros(n_rows(X), dtype=int) if subjects is None else subjects


def find_classes(y: Any, n: int) -> np.ndarray | None:
    """Codes of `y` if it can be class labels: one name or whole number per trial."""
    if y is None or (isinstance(y, list | tuple) and not np.isscalar(y[0])):
        return None
    if np.shape(y)[1:] not in [(), (1,)]:
        return None
    labels = np.ravel(y)
    if (labels.dtype.kind == "f" and (labels != labels.round()).any()) or are_images(labels):
        return None
    return encode(labels, n, "y")


def are_images(values: Any) -> bool:
    """Whether a sequence holds image files or PIL images, and not labels."""
    first = next(iter(values), None)
    return hasattr(first, "getbands") or (
        isinstance(first, str | os.PathLike) and os.path.isfile(first)
    )


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One code for each combination of two codes."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def link(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes that join trials which share either code, directly or through other trials."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    graph = coo_array((np.ones(len(first)), (first, second + offset)), shape=(size, size))
    return connected_components(graph, directed=False)[1][first].astype(int)


def count(units: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of unit and code that occur, in order, and the trials of each."""
    n_codes = codes.max() + 1
    pairs, trials = np.unique(units * n_codes + codes, return_counts=True)
    return *np.divmod(pairs, n_codes), trials


def membership(units: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each unit, a code of the set of `codes` (subjects, say) that its trials have."""
    units, codes, _ = count(units, codes)
    # Sums of random 64-bit words, which wrap around: equal only for equal sets.
    words = np.random.default_rng(0).integers(2**64, size=codes.max() + 1, dtype=np.uint64)
    sums = np.zeros(units[-1] + 1, dtype=np.uint64)
    np.add.at(sums, units, words[codes])
    return pd.factorize(sums)[0]


def first_trials(units: np.ndarray) -> np.ndarray:
    """The first trial of each unit."""
    return np.unique(units, return_index=True)[1]


def is_constant(codes: np.ndarray, units: np.ndarray) -> bool:
    """Whether all the trials of each unit have the same code."""
    return bool((codes[first_trials(units)][units] == codes).all())


def lone_classes(classes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A mask of the classes whose trials all belong to one unit."""
    return np.bincount(count(units, classes)[1]) == 1
