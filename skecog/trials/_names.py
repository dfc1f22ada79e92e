"""The one rule for whether two spellings name the same electrode."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

_TYPE_PREFIX = re.compile(r"^((pol|eeg)[\s_-]+|(seeg|ecog|ieeg)\s+)(?=.*[a-z])", re.IGNORECASE)
_REFERENCE = re.compile(r"[\s_-]+(ref\d*|avg?|car|le|re|org)$", re.IGNORECASE)
_PRIMES = str.maketrans(dict.fromkeys("\u2032\u2019\u2018\u00b4`", "'"))


def bare_names(names: Iterable[object]) -> list[str]:
    """The names without type prefixes and reference suffixes."""
    bare = [_REFERENCE.sub("", str(name).translate(_PRIMES).strip(" .+")) for name in names]
    # A contact that most names end in, as in "A1-G2", is the reference too.
    endings = Counter(found[1] for name in bare if (found := re.search(r"\d(-\D.*)", name)))
    for ending, count in endings.most_common(1):
        if count > max(len(bare) / 2, 1):
            bare = [name.removesuffix(ending) for name in bare]
    return [_TYPE_PREFIX.sub("", name) for name in bare]


def lead_key(name: str) -> str:
    """One spelling for a lead's name, whatever its case, separators and kind of prime."""
    return re.sub(r"[\s_.+-]", "", name.translate(_PRIMES)).lower()


def electrode_keys(names: Iterable[object]) -> list[str]:
    """One spelling for each of a recording's electrodes.

    >>> electrode_keys(["G01", "EEG g1-Ref", "B'3", "b3'", "G1-2", "G12"])
    ['g1', 'g1', "b'3", "b'3", 'g1-2', 'g12']
    """
    keys = []
    for name in bare_names(names):
        # A separator between two numbers matters: G1-2 is not G12.
        key = "-".join(map(lead_key, re.split(r"(?<=\d)[\s_.+-]+(?=\d)", name)))
        key = re.sub(r"(?<!\d)0+(?=\d)", "", key)
        keys.append(re.sub(r"(\d+)('+)", r"\2\1", key))
    return keys


def match_names(names: Iterable[object], among: Iterable[object]) -> np.ndarray:
    """The position in `among` of each of `names`, or -1 where there is none or it is ambiguous.

    Equal spellings are matched first, so a recording may have both ``v1`` and ``V1``.

    >>> match_names(["G01", "v1", "X"], ["V1", "v1", "EEG G1-Ref"])
    array([ 2,  1, -1])
    """
    ours, theirs = [str(name) for name in names], [str(name) for name in among]
    found = np.full(len(ours), -1)
    for spell in (list, bare_names, electrode_keys):
        if found.min(initial=0) >= 0:
            break
        our_keys, their_keys = spell(ours), spell(theirs)
        wanted = np.flatnonzero(found < 0)
        free = np.setdiff1d(np.arange(len(theirs)), found)
        n_ours = Counter(key for _, key in {(ours[i], our_keys[i]) for i in wanted})
        n_theirs = Counter(their_keys[j] for j in free)
        position = {their_keys[j]: j for j in free}
        for i in wanted:
            if n_ours[our_keys[i]] == n_theirs[our_keys[i]] == 1:
                found[i] = position[our_keys[i]]
    return found
