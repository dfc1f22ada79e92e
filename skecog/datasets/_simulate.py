"""A simulated visual ECoG experiment with a known answer."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from .._atomic import atomic_path
from .._parallel import thread_map
from .._parameters import positive
from ..images import read_images
from ..trials import as_trials
from ._cartoons import SHAPES, draw_images
from ._cortex import BURSTS, Cortex, describe_images, plant_truth

_BLOCK_VALUES = 2**18
_PITCH_MM = 2.5


def make_visual_ecog(
    n_images: int = 120,
    n_repeats: int | ArrayLike = 3,
    *,
    grids: Mapping[str, tuple[int, int]] | tuple[int, int] = (4, 4),
    images: Any = None,
    labels: ArrayLike | None = None,
    image_size: int = 64,
    sfreq: float = 1000.0,
    tmin: float = -0.75,
    duration: float = 1.5,
    line_freq: float | None = 50.0,
    snr: float = 1.0,
    field_size: float | None = None,
    folder: str | os.PathLike[str] | None = None,
    random_state: int | None = None,
) -> Bunch:
    """Simulate ECoG responses to images, with a planted truth. Nothing is downloaded.

    Each contact records 1/f noise (30 microvolts), line noise and a shared reference. All but
    the last quarter of a grid's rows also carry these bursts:

    ======== ===== ======= ==============================================================
    Source   Hertz Latency What varies
    ======== ===== ======= ==============================================================
    gamma    22    0.10 s  Amplitude, with the image's luminance, colour and edge energy
    theta    5     0.42 s  Amplitude, with the class
    waveform 11    0.17 s  Phase, locked to the onset, with the class
    coupling 75    0.18 s  The lag between rows, with the class; no one contact shows it
    picture  36    0.12 s  An evoked wave, linear in the image at 4 x 4 pixels
    ======== ===== ======= ==============================================================

    The truth is computed from pixels and labels, never from a network. The source at 22 Hz bears
    the thesis's name; in the default bands it lies in beta.

    Parameters
    ----------
    n_images : int, default=120
        Number of cartoons to draw, of six classes in turn. Ignored with `images`.
    n_repeats : int or array of shape (n_images,), default=3
        Showings of each image. Each run shows every remaining image once, in random order.
    grids : (rows, columns), or a mapping from subject to that, default=(4, 4)
        Contacts ``G1``, ``G2``, ... run row by row. One grid alone belongs to subject ``"A"``.
    images : array, sequence or folder, optional
        Your own images, in place of the cartoons.
    labels : array of shape (n_images,), optional
        The classes of `images`. Without them all images are of one class.
    image_size : int, default=64
        Height and width of the cartoons, in pixels.
    sfreq : float, default=1000
        Sampling rate in hertz, at least 200.
    tmin : float, default=-0.75
        Time of the first sample, in seconds.
    duration : float, default=1.5
        Length of a trial, in seconds.
    line_freq : float or None, default=50
        Mains frequency in hertz; ``None`` for no line noise.
    snr : float, default=1
        Scales every burst. At 0 the trials say nothing about the images.
    field_size : float, optional
        Give each contact's picture wave a Gaussian receptive field with this standard deviation,
        as a share of the image's width. The fields are laid out as the grid is, and `truth` gains
        their centres, ``field_x`` and ``field_y``. By default every contact sees the whole image.
    folder : path, optional
        Write each subject to ``folder/<subject>.npy``, a block at a time, and return memory
        maps. Existing files are not overwritten.
    random_state : int, optional
        Seed.

    Returns
    -------
    sklearn.utils.Bunch
        images : ndarray of shape (n_images, image_size, image_size, 3), uint8
            Or `images` as given. A trial's ``stimulus`` is an index into them.
        labels : ndarray of shape (n_images,)
            Each image's class.
        trials : dict of DataArray of shape (trial, channel, time)
            By subject, in microvolts, float32, with ``stimulus``, ``label``, ``subject``,
            ``run``, ``onset`` and positions in millimetres.
        truth : dict of xarray.Dataset
            By subject: ``responsive`` (channel); ``gamma`` and ``theta`` (stimulus, channel),
            which are standardised log amplitudes; the other sources' phases and weights; and,
            as attributes, each source's frequency and latency.
        grids : dict
            Each subject's (rows, columns).

    Examples
    --------
    >>> from skecog.datasets import make_visual_ecog
    >>> data = make_visual_ecog(12, 2, grids={"A": (2, 2), "B": (2, 3)}, random_state=0)
    >>> data.images.shape, data.trials["B"].shape
    ((12, 64, 64, 3), (24, 6, 1500))
    >>> data.truth["A"].responsive.values
    array([ True,  True, False, False])
    """
    grids = dict(grids) if isinstance(grids, Mapping) else {"A": grids}
    times = _check_times(sfreq, tmin, duration)
    paths = _check_subjects(grids, folder)
    if field_size is not None:
        positive("field_size", field_size, "image widths")
    rng = np.random.default_rng(random_state)
    images, labels = _stimuli(n_images, images, labels, image_size, rng)
    repeats = _check_repeats(n_repeats, len(labels))
    names, classes = np.unique(labels, return_inverse=True)
    descriptions = describe_images(images)

    data = Bunch(images=images, labels=labels, trials={}, truth={}, grids=grids)
    for subject, grid in grids.items():
        truth = plant_truth(grid, classes, *descriptions, field_size, rng).assign_coords(
            channel=[f"G{i + 1}" for i in range(math.prod(grid))],
            stimulus=np.arange(len(labels)),
            label=names,
        )
        design = _schedule(repeats, duration, rng)
        cortex = Cortex(truth, classes, times, sfreq, line_freq, snr)
        data.truth[subject] = truth
        data.trials[subject] = as_trials(
            _record(cortex, design["stimulus"], paths[subject], rng),
            sfreq=sfreq,
            tmin=tmin,
            line_freq=line_freq,
            subject=subject,
            label=labels[design["stimulus"]],
            **design,
            channels=truth["channel"].values.tolist(),
            channel_type="ecog",
            x=_PITCH_MM * truth["column"].values,
            y=-_PITCH_MM * truth["row"].values,
            z=0.0,
        )
    return data


def _stimuli(
    n_images: int, images: Any, labels: Any, size: int, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    if images is None:
        if labels is not None:
            raise ValueError("labels are the classes of your own images. Pass images= too.")
        if min(n_images, size) < 2:
            raise ValueError(f"n_images={n_images} and image_size={size} must each be 2 or more.")
        labels = np.resize(list(SHAPES), n_images)
        return draw_images(labels, size, rng), labels
    n_images = len(read_images(images))
    labels = np.zeros(n_images, dtype=int) if labels is None else np.asarray(labels)
    if labels.shape != (n_images,):
        raise ValueError(
            f"labels has shape {labels.shape}. Give one for each of {n_images} images."
        )
    return images, labels


def _schedule(repeats: np.ndarray, duration: float, rng: np.random.Generator) -> dict[str, Any]:
    runs = [rng.permutation(np.flatnonzero(repeats > run)) for run in range(repeats.max())]
    return {
        "stimulus": np.concatenate(runs),
        "run": np.repeat(np.arange(len(runs)), [len(run) for run in runs]),
        "onset": np.concatenate([duration * (1 + np.arange(len(run))) for run in runs]),
    }


def _record(
    cortex: Cortex, stimuli: np.ndarray, path: Path | None, rng: np.random.Generator
) -> np.ndarray:
    shape = (len(stimuli), cortex.truth.sizes["channel"], len(cortex.times))
    step = max(_BLOCK_VALUES // math.prod(shape[1:]), 1)
    seed = int(rng.integers(2**63))

    def fill(out: np.ndarray) -> np.ndarray:
        def block(start: int) -> None:
            # A generator for each block, so that the number of threads does not matter.
            own = np.random.default_rng([seed, start])
            out[start : start + step] = cortex.record(stimuli[start : start + step], own)

        thread_map(block, range(0, len(stimuli), step))
        return out

    if path is None:
        return fill(np.empty(shape, dtype=np.float32))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as partial:
        fill(open_memmap(partial, "w+", np.float32, shape))
    return np.load(path, mmap_mode="r")


def _check_times(sfreq: float, tmin: float, duration: float) -> np.ndarray:
    if not sfreq >= 200:
        raise ValueError(
            f"sfreq={sfreq} cannot hold the {BURSTS['coupling'][0]:g} Hz burst. Pass 200 or more."
        )
    if not (2 / sfreq <= duration <= 100):
        raise ValueError(f"duration={duration} must be in seconds: two samples to 100 s.")
    return tmin + np.arange(round(duration * sfreq)) / sfreq


def _check_repeats(n_repeats: ArrayLike, n_images: int) -> np.ndarray:
    repeats = np.asarray(n_repeats)
    whole = repeats.dtype.kind in "iu"
    if not (whole and repeats.shape in [(), (n_images,)] and repeats.min() >= 1):
        raise ValueError(
            f"n_repeats={n_repeats!r} must be a whole number from 1, or one for each of "
            f"{n_images} images."
        )
    return np.broadcast_to(repeats, n_images)


def _check_subjects(
    grids: dict[str, tuple[int, int]], folder: str | os.PathLike[str] | None
) -> dict[str, Path | None]:
    """Check the grids, and return each subject's file."""
    for subject, grid in grids.items():
        if np.shape(grid) != (2,) or min(grid) < 1:
            raise ValueError(f"grids gives {subject!r} the grid {grid!r}. Give (rows, columns).")
    if folder is None:
        return dict.fromkeys(grids)
    paths = {subject: Path(folder, f"{subject}.npy") for subject in grids}
    for subject, path in paths.items():
        if path.parent != Path(folder):
            raise ValueError(f"The subject {subject!r} in grids cannot name a file. Rename it.")
        if path.exists():
            raise FileExistsError(f"{path} exists. Delete it, or pass another folder.")
    return dict(paths)
