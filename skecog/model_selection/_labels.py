"""Read the trials' labels (stimuli, runs, subjects, classes) as integer codes from 0.

A *unit* is a set of trials that a split or a permutation keeps together, such as the repeats of a
stimulus or the trials of a run.
"""

import os
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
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


def find_runs(X: Any, y: Any, groups: Any = None) -> np.ndarray | None:
    """Codes of the runs. Two subjects' runs differ even if they have the same name."""
    runs = find_codes("run", X, y, groups)
    return None if runs is None else cross(find_subjects(X, y), runs)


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
    return components(np.array([first, second + offset]), offset + second.max() + 1)[first]


def components(pairs: np.ndarray, n: int) -> np.ndarray:
    """Codes of `n` things, which are equal for those that `pairs` (2, n_pairs) connect."""
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(n, n))
    return connected_components(graph, directed=False)[1].astype(int)


def pair_counts(units: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of unit and code that occur, in order, and how many trials have each."""
    n_codes = codes.max() + 1
    pairs, trials = np.unique(units * n_codes + codes, return_counts=True)
    return *np.divmod(pairs, n_codes), trials


def membership(units: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each unit, a code of the set of `codes` (subjects, say) that its trials have."""
    units, codes, _ = pair_counts(units, codes)
    # Sums of random 64-bit words, which wrap around, are equal only for equal sets.
    words = np.random.default_rng(0).integers(2**64, size=codes.max() + 1, dtype=np.uint64)
    return pd.factorize(np.add.reduceat(words[codes], first_trials(units)))[0]


def first_trials(units: np.ndarray) -> np.ndarray:
    """The first trial of each unit."""
    return np.unique(units, return_index=True)[1]


def ranks_within(units: np.ndarray) -> np.ndarray:
    """For each trial, how many earlier trials its unit has."""
    sizes = np.bincount(units)
    return np.argsort(np.argsort(units, kind="stable")) - (np.cumsum(sizes) - sizes)[units]


def is_constant(codes: np.ndarray, units: np.ndarray) -> bool:
    """Whether all the trials of each unit have the same code."""
    return bool((codes[first_trials(units)][units] == codes).all())


def lone_classes(classes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A mask of the classes whose trials all belong to one unit."""
    return np.bincount(pair_counts(units, classes)[1]) == 1


def one_stimulus_per_class(classes: ArrayLike, stimuli: ArrayLike) -> bool:
    """Whether the task is to tell known stimuli apart, so that none can be held out.

    That is so if some class is a single stimulus, and at most one class has more.
    """
    codes = (pd.factorize(np.ravel(ids), use_na_sentinel=False)[0] for ids in (classes, stimuli))
    lone = lone_classes(*codes)
    return bool(lone.any() and (~lone).sum() < 2)
