"""Download and read two public recordings from macaque visual cortex."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pooch
import scipy.io
from PIL import Image
from sklearn.utils import Bunch

from .._parameters import one_of
from ..trials import as_trials
from ._sources import V1_LFP, V4, Repository

GITHUB = "https://raw.githubusercontent.com"
_V4_RECORDINGS = ("190923", "201025", "210322", "210325")

_V4_CREDIT = (
    "Spike counts of macaque V4 units for natural images. Data of Cowley, Stan, Pillow and Smith "
    "(bioRxiv, 2023), from github.com/cowleygroup/V4_compact_models (GPL-3). Cite the authors."
)
_V1_CREDIT = (
    "Field potentials of macaque V1 for gratings. Data of the Ray lab, from "
    "github.com/RKrishnakumaran/GammaHarmonicsProject-HuesDataset, which states no licence. "
    "Cite the authors, and ask them before you pass the files on."
)


def fetch_macaque_v4(
    recording: str | int = "201025",
    *,
    single_trials: bool = False,
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    mirror: str = GITHUB,
) -> Bunch:
    """Load spike counts of macaque V4 units, with the photographs that were shown.

    The data are those of Cowley, Stan, Pillow and Smith (bioRxiv, 2023), whose repository is
    under the GPL-3. One recording is a download of about 5 MB.

    Parameters
    ----------
    recording : {"190923", "201025", "210322", "210325"}, default="201025"
        They hold 33, 89, 59 and 50 units. The last has 640 images, and the others 1,200.
    single_trials : bool, default=False
        Return every presentation, not each image's mean. Only "210325" has them here.
    data_home : path, optional
        The folder that holds, or will hold, ``macaque_v4``. By default ``$SKECOG_DATA``, or else
        the user's cache. Nothing is written where the files are already there.
    download_if_missing : bool, default=True
        If false, a missing or changed file is an error.
    mirror : str, default="https://raw.githubusercontent.com"
        A server that answers ``<mirror>/<owner>/<repository>/<commit>/<path>``.

    Returns
    -------
    Bunch
        images : uint8 array of shape (n_images, 112, 112, 3)
            The photographs.
        responses : DataArray of shape (trial, channel)
            Spikes in 100 ms. Its ``stimulus`` coordinate indexes `images`.
        DESCR : str
            The credit and terms.

    Examples
    --------
    >>> from skecog.datasets import fetch_macaque_v4
    >>> fetch_macaque_v4("201025").responses.shape  # doctest: +SKIP
    (1200, 89)
    """
    recording = str(recording)
    one_of("recording", recording, _V4_RECORDINGS)
    kind = "raw" if single_trials else "repeat_averaged"
    names = [f"images/images_{recording}.zip", f"responses_{kind}/responses_{recording}.npy"]
    if names[1] not in V4.checksums:
        raise ValueError(
            f"single_trials=True, but recording={recording!r} has only means here. "
            "Pass recording='210325'."
        )
    archive, responses = _fetch(V4, names, data_home, download_if_missing, mirror)

    counts = np.atleast_3d(np.load(responses))  # (unit, image, repeat), padded with NaN
    stimulus, repeat = np.nonzero(~np.isnan(counts[0]))
    trials = as_trials(
        np.ascontiguousarray(counts[:, stimulus, repeat].T),
        channels=[f"unit{number}" for number in range(1, len(counts) + 1)],
        stimulus=stimulus,
    )
    return Bunch(images=_read_archive(archive), responses=trials, DESCR=_V4_CREDIT)


def fetch_macaque_v1_lfp(
    *,
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    mirror: str = GITHUB,
) -> Bunch:
    """Load field potentials of macaque V1 for gratings of six orientations.

    The data are the Ray lab's (GammaHarmonicsProject-HuesDataset), which states no licence. They
    are a download of 60 MB.

    Parameters
    ----------
    data_home : path, optional
        The folder that holds, or will hold, ``macaque_v1_lfp``. By default ``$SKECOG_DATA``, or
        else the user's cache. Nothing is written where the files are already there.
    download_if_missing : bool, default=True
        If false, a missing or changed file is an error.
    mirror : str, default="https://raw.githubusercontent.com"
        A server that answers ``<mirror>/<owner>/<repository>/<commit>/<path>``.

    Returns
    -------
    Bunch
        trials : DataArray of shape (92 trials, 65 channels, 4096 times)
            Microvolts at 2 kHz from -0.8475 s, in the order recorded.
        orientation : int array of shape (92,)
            Degrees.
        bad_trials : int array
            The rows that the authors marked as artefacts. They are not removed.
        DESCR : str
            The credit and terms.

    Examples
    --------
    >>> from skecog.datasets import fetch_macaque_v1_lfp
    >>> fetch_macaque_v1_lfp().trials.shape  # doctest: +SKIP
    (92, 65, 4096)
    """
    paths = _fetch(V1_LFP, V1_LFP.checksums, data_home, download_if_missing, mirror)
    files = {path.stem: scipy.io.loadmat(path, squeeze_me=True) for path in paths}
    channels = [name for name in files if name.startswith("elec")]
    values = np.stack([files[name]["analogData"] for name in channels], axis=1)

    design = files["parameterCombinations"]
    orientation = np.empty(len(values), int)
    # Trial numbers start at 1, and a last entry lists all the trials.
    shown = design["parameterCombinations"][:-1]
    for degrees, numbers in zip(design["oValsUnique"], shown, strict=True):
        orientation[numbers - 1] = degrees

    tmin = files["lfpInfo"]["timeVals"][0]
    trials = as_trials(np.ascontiguousarray(values), sfreq=2000.0, tmin=tmin, channels=channels)
    return Bunch(
        trials=trials.assign_coords(orientation=("trial", orientation)),
        orientation=orientation,
        bad_trials=files["badTrials"]["badTrials"].astype(int) - 1,
        DESCR=_V1_CREDIT,
    )


def _fetch(
    source: Repository,
    names: Iterable[str],
    data_home: str | os.PathLike[str] | None,
    download: bool,
    mirror: str,
) -> list[Path]:
    """The local paths of `names`, each checked against its SHA-256."""
    home = data_home or os.environ.get("SKECOG_DATA") or pooch.os_cache("skecog")
    paths = []
    for name in names:
        path, checksum = Path(home).expanduser() / source.folder / name, source.checksums[name]
        if download:
            url = f"{mirror.rstrip('/')}/{source.root}/{source.remote.get(name, name)}"
            pooch.retrieve(url, checksum, fname=path.name, path=path.parent)
        elif not path.is_file() or pooch.file_hash(str(path)) != checksum:
            raise FileNotFoundError(
                f"{path} is missing or has changed. Pass download_if_missing=True, or a data_home "
                f"that holds the folder {source.folder}."
            )
        paths.append(path)
    return paths


def _read_archive(path: Path) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
        return np.array([Image.open(archive.open(name)).convert("RGB") for name in names])
