"""What a study's design allows: its independent images, their folds, and the responses to model."""

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._arrays import group_means
from .._parallel import thread_map
from .._stimulus_names import plain_name
from ..model_selection import Exchangeability, StimulusKFold, stimulus_split
from ..preprocessing import Bands, band_edges, band_masks
from ..stats import noise_ceiling
from ..trials import trial_coord
from ._data import Layer, StudyData

PARTS = ("train", "valid", "test")
N_GROUPS = 50  # of images, which are resampled whole for every interval and comparison

_FEWEST_IMAGES, _FEWEST_IN_A_FOLD = 20, 4
_BLOCK_TARGETS = 512


@dataclass(frozen=True)
class TargetAxes:
    """The targets as (site, freq, window): each site chooses a layer and a window per band.

    Without frequencies or windows that axis has length 1. Every other axis belongs to the sites.
    """

    site_dims: tuple[str, ...]
    inner_dims: tuple[str, ...]  # those of freq and window that exist
    shape: tuple[int, int, int]
    bands: dict[str, tuple[float, float]]
    inside: np.ndarray  # (band, freq): which frequencies each band holds

    @property
    def window_dim(self) -> str | None:
        return next((dim for dim in self.inner_dims if dim != "freq"), None)

    def arrange(self, responses: xr.DataArray) -> np.ndarray:
        """The values as (trial, site, freq, window)."""
        ordered = responses.transpose("trial", *self.site_dims, *self.inner_dims)
        return ordered.values.reshape(-1, *self.shape)


def read_targets(responses: xr.DataArray, bands: Bands) -> TargetAxes:
    """Check the bands against the frequencies. Without bands, each frequency is one of its own."""
    edges, masks = {}, np.eye(responses.sizes.get("freq", 1), dtype=bool)
    if "freq" in responses.dims and "freq" in responses.coords:
        freqs = responses["freq"].values.astype(float)
        if bands is None and "band" in responses.coords:  # as BandAverage names them
            names = map(str, responses["band"].values)
            edges = {name: (f, f) for name, f in zip(names, freqs.tolist(), strict=True)}
        elif edges := band_edges(freqs, bands):
            masks = np.array(list(band_masks(freqs, bands).values()))
    elif bands is not None:
        raise ValueError(
            f"bands={bands!r} needs responses with frequencies in hertz. Label the trials with "
            "as_trials before MorletAmplitude, or leave bands out."
        )
    window = next((dim for dim in ("window", "time") if dim in responses.dims), None)
    inner = tuple(dim for dim in ("freq", window) if dim is not None and dim in responses.dims)
    sites = tuple(str(dim) for dim in responses.dims[1:] if dim not in inner)
    n_sites = math.prod(responses.sizes[dim] for dim in sites)
    shape = (n_sites, masks.shape[1], responses.sizes[window] if window else 1)
    return TargetAxes(sites, inner, shape, edges, masks)


@dataclass(frozen=True)
class Folds:
    """The images in the order in which the study holds them, so that every part is a slice."""

    order: np.ndarray  # the image in each place
    tests: list[slice]  # the folds; or the test part of a single split
    valid: slice | None  # the validation part of a single split, which follows the training part

    @property
    def n_images(self) -> int:
        return len(self.order)

    def held_out(self) -> list[slice]:
        """For each fit, the images that it does not train on."""
        return self.tests if self.valid is None else [slice(self.valid.start, self.n_images)]

    def training(self, held_out: slice) -> np.ndarray:
        return np.r_[: held_out.start, held_out.stop : self.n_images]

    def lacks_responses(self, y: np.ndarray) -> np.ndarray:
        """Which columns of `y` (image, site) are so often absent that a fold cannot score them."""
        counts = [(~np.isnan(y[rows])).sum(axis=0) for rows in self.tests]
        return np.min(counts, axis=0) < _FEWEST_IN_A_FOLD

    def steps(self, n_steps: int | None = None) -> list[slice]:
        """The folds cut into about `n_steps`, each to be predicted from the steps before it."""
        if self.valid is not None:
            return [slice(0, self.valid.start)]
        n_steps = n_steps or (20 if self.n_images < 1000 else 10)
        edges = [0]
        for fold in self.tests:
            size = fold.stop - fold.start
            n_cuts = max(min(n_steps // len(self.tests), size // 3), 1)
            edges += [fold.start + size * (cut + 1) // n_cuts for cut in range(n_cuts)]
        return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


@dataclass(frozen=True)
class Design:
    """Which trials show one image, and what must be removed before images can be compared.

    An *image* here is a stimulus together with its near copies.
    """

    images: np.ndarray  # (trial,): each trial's image, from 0
    first: np.ndarray  # (image,): its first stimulus
    strata: np.ndarray  # (image,): only images of one stratum are compared
    runs: np.ndarray | None  # (trial,), from 0
    groups: np.ndarray  # (image,): its group for resampling
    notes: list[str]

    def features(self, layer: Layer, order: np.ndarray, seed: int) -> np.ndarray:
        """The layer's centred features of the images `order`, unrelated to their strata.

        Responses lose their strata's means, and so must features. That alone would make the images
        of a stratum slightly anticorrelated in both, which a model can exploit. Each stratum
        therefore gets the mean of as many randomly drawn images.
        """
        assert layer.matrix is not None
        X = layer.matrix[self.first[order]]
        X -= X[0].copy()  # so that an offset costs no digits, and a constant becomes exactly 0
        strata = pd.factorize(self.strata[order])[0]
        if not strata.any():
            X -= X.mean(axis=0)
            return X
        X -= X[np.unique(strata, return_index=True)[1]][strata]
        X -= group_means(X, strata)[strata]
        X += group_means(X[np.random.default_rng([seed, 1]).permutation(len(X))], strata)[strata]
        return X

    def responses(
        self, values: np.ndarray, order: np.ndarray, reject_outliers: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each image's mean response, less the means of its runs and its stratum.

        `values` are (trial, target), with NaN where absent. Returns the responses of the images
        `order` in float32, with mean 0 and about size 1; and each target's mean, the factor that
        it was divided by, and its number of rejected trials.
        """
        n_targets = values.shape[1]
        table = np.empty((len(order), n_targets), np.float32)
        mean, scale = np.empty((2, n_targets))
        n_outliers = np.zeros(n_targets, np.int32)

        def fill(start: int) -> None:
            block = slice(start, start + _BLOCK_TARGETS)
            y = values[:, block].astype(np.result_type(values.dtype, np.float32))
            origin = np.nan_to_num(np.fmin.reduce(np.abs(y[:8])) * np.sign(y[0]))
            y -= origin  # a value of the target's own, so that an offset costs no digits
            if reject_outliers:
                n_outliers[block] = _reject_outliers(y)
            level = _column_means(y)
            if self.runs is not None:
                y += np.nan_to_num(level - group_means(y, self.runs))[self.runs]
            if len(self.first) < len(y):
                y = group_means(y, self.images)
            level = _column_means(y)
            y -= group_means(y, self.strata)[self.strata] if self.strata.any() else level
            size = np.fmax(np.fmax.reduce(y), -np.fmin.reduce(y))
            size[~(size > 1e-6 * np.abs(level))] = np.inf  # nothing but rounding errors is left
            np.divide(y[order], size, out=table[:, block], casting="same_kind")
            mean[block], scale[block] = origin + level, np.nan_to_num(size, posinf=0)

        thread_map(fill, range(0, n_targets, _BLOCK_TARGETS))
        return table, mean, scale, n_outliers

    def ceilings(
        self, trials: xr.DataArray, targets: TargetAxes, n_outliers: np.ndarray
    ) -> np.ndarray:
        """The noise ceilings (site, freq, window) of the values that `responses` keeps."""
        found = targets.arrange(noise_ceiling(trials, self.images).expand_dims("trial"))[0].copy()
        if (spoiled := n_outliers > 0).any():
            kept = targets.arrange(trials)[:, spoiled].astype(float)
            _reject_outliers(kept)
            labels = {
                name: c for name, c in trials.coords.variables.items() if c.dims == ("trial",)
            }
            kept_trials = xr.DataArray(kept, labels, ("trial", "channel"))
            found[spoiled] = noise_ceiling(kept_trials, self.images).values
        return found


def read_design(data: StudyData, layers: list[Layer]) -> Design:
    """Find near copies and strata from the trials' labels and the features, never the responses."""
    shown = {layer.name: layer.matrix for layer in layers if layer.matrix is not None}
    if data.images is not None:  # a network's features can hide that two images are copies
        shown[""] = data.images.stack((32, 32))
    exchange = Exchangeability.from_trials(data.trials, shown, index=data.rows, match_repeats=False)
    # Images are numbered in the order of the stimuli, whatever the order of the trials.
    examples = np.unique(data.rows, return_index=True)[1]
    of_stimulus, units = pd.factorize(exchange.units[examples])
    images, first = of_stimulus[data.rows], np.unique(of_stimulus, return_index=True)[1]
    strata, notes = pd.factorize(exchange.strata[units])[0], list(exchange.notes)

    if n_copies := len(data.ids) - len(first):
        notes.append(f"{n_copies:,} stimuli are copies of others, and were taken as their repeats.")
    runs, names = None, trial_coord(data.trials, "run")
    if names is not None and len(pd.unique(names)) > 1:
        runs = pd.factorize(names)[0]
        if len(np.unique(runs * len(first) + images)) == runs.max() + 1:
            raise ValueError(
                "Each run shows a single image, so that differences between images cannot be told "
                "from those between runs. If the runs have no offsets of their own, pass "
                "responses.drop_vars('run')."
            )
        notes.append(f"The mean of each of the {runs.max() + 1} runs was subtracted.")
    if strata.any() and not exchange.notes:
        notes.append(
            f"The images form {strata.max() + 1} sets that were shown in different runs. Images "
            "were compared only within those sets, and differences between them are not tested."
        )
    # A group depends on the key alone, so that it holds the same images in every subject.
    keys = data.ids if data.keys is None else data.keys
    groups = [zlib.crc32(plain_name(key).encode()) % N_GROUPS for key in keys[first].tolist()]
    return Design(images, first, strata, runs, np.array(groups), notes)


def check_enough_images(n_images: int, cv: Any, split: Any, n_strata: int = 1) -> None:
    """Refuse a study from which no conclusion could be drawn."""
    n_folds = int(cv) if split is None and isinstance(cv, Integral) else 1
    if n_images - n_strata + 1 >= (needed := max(_FEWEST_IMAGES, _FEWEST_IN_A_FOLD * n_folds)):
        return
    confounded = f", in {n_strata} sets that the design confounds with runs or time"
    raise ValueError(
        f"Too few images for any conclusion: there are {n_images} distinct ones"
        f"{confounded * (n_strata > 1)}, and the study needs at least {needed + n_strata - 1}"
        + (f" with cv={cv}. Pass fewer folds." if needed > _FEWEST_IMAGES else ".")
        + " Repeats, copies and equal rows of features count once."
    )


def make_folds(
    cv: Any, split: Sequence[Any] | None, data: StudyData, design: Design, level: float, seed: int
) -> Folds:
    """The folds of `cv`, or the three parts of `split`."""
    n_images = len(design.first)
    check_enough_images(n_images, cv, split, int(design.strata.max()) + 1)
    images = np.arange(n_images)
    if split is not None:
        if all(np.ndim(part) == 0 for part in split):
            parts = list(stimulus_split(images, groups=images, sizes=split, random_state=seed))
        else:
            parts = _given_parts(split, design, "split")
        # With k test images there are 2**k ways to flip their signs.
        fewest = max(math.ceil(-math.log2(level)), _FEWEST_IN_A_FOLD)
        if min(map(len, parts)) < 3 or len(parts[2]) < fewest:
            raise ValueError(
                f"Too few images for any conclusion: split leaves {[len(p) for p in parts]} of "
                f"{n_images}, and no part may have fewer than 3, nor the test part fewer than "
                f"{fewest}. Leave split out to cross-validate."
            )
        a, b, c = np.cumsum([len(part) for part in parts]).tolist()
        return Folds(np.concatenate(parts), [slice(b, c)], slice(a, b))
    if isinstance(cv, Integral):
        splitter = StimulusKFold(int(cv), shuffle=True, random_state=seed)
        parts = [test for _, test in splitter.split(images[:, None], groups=images)]
    else:
        pairs = cv.split(data.trials) if hasattr(cv, "split") else cv
        parts = _given_parts([test for _, test in pairs], design, "cv")
        if len(parts) < 2 or sum(map(len, parts)) < n_images:
            raise ValueError("cv must test every image once, in two or more folds. Or pass split=.")
        if min(map(len, parts)) < _FEWEST_IN_A_FOLD:
            raise ValueError(f"Too few images in a fold of cv: each needs {_FEWEST_IN_A_FOLD}.")
    rng, edges = np.random.default_rng(seed), np.cumsum([0, *map(len, parts)]).tolist()
    order = np.concatenate([rng.permutation(part) for part in parts])
    return Folds(order, [slice(a, b) for a, b in itertools.pairwise(edges)], None)


def check_folds(cv: Any, split: Sequence[Any] | None) -> None:
    """The checks of `cv` and `split` that need no data."""
    if split is None:
        given = isinstance(cv, list | tuple) or (hasattr(cv, "split") and not isinstance(cv, str))
        if not (given or (isinstance(cv, Integral) and int(cv) >= 2)):
            raise ValueError(f"cv={cv!r} must be 2 or more folds, a splitter or a list of folds.")
    elif not hasattr(split, "__len__") or len(split) != 3:
        raise ValueError(
            f"split={split!r} must be three shares, such as (0.6, 0.2, 0.2), or three arrays of "
            "rows: for training, validation and testing."
        )
    elif all(np.ndim(part) == 0 for part in split) and (
        min(split) <= 0 or not np.isclose(sum(split), 1)
    ):
        raise ValueError(f"split={split!r} must be positive shares that add up to 1.")


def _given_parts(parts: Sequence[Any], design: Design, name: str) -> list[np.ndarray]:
    """From rows of the responses to images."""
    try:
        images = [np.unique(design.images[np.asarray(part)]) for part in parts]
    except IndexError as error:
        raise ValueError(
            f"{name} must index the {len(design.images)} rows of responses, but {error}."
        ) from None
    if images and np.bincount(np.concatenate(images)).max(initial=0) > 1:
        raise ValueError(
            f"{name} puts one stimulus, or two copies of an image, in two parts, which would leak. "
            "Pass a number of folds as cv, or shares such as (0.6, 0.2, 0.2) as split."
        )
    return images


def fill_absent(y: np.ndarray) -> np.ndarray:
    """Centred responses to train on, with 0 where they are absent.

    The zeros alone would shrink a model's predictions by their share, so the others are enlarged.
    """
    return np.nan_to_num(y / (~np.isnan(y)).mean(axis=0, dtype=y.dtype).clip(min=1e-9))


def _column_means(y: np.ndarray) -> np.ndarray:
    return group_means(y, np.zeros(len(y), int))[0]


def _reject_outliers(y: np.ndarray) -> np.ndarray:
    """Set isolated, huge values of each column to NaN, and count them.

    Such a value lies further beyond all the others than their whole range. At most two values,
    and one in 200 more, can go at each end, so that a response to a rare kind of image stays.
    """
    centred = np.nan_to_num(y - _column_means(y), copy=False)
    peak = np.maximum(centred.max(axis=0), -centred.min(axis=0))
    centred /= np.where(peak > 0, peak, 1)
    n_present = len(y) - np.isnan(y).sum(axis=0)
    # Only columns whose peak stands out from their standard deviation are worth sorting.
    squares = np.einsum("ij,ij->j", centred, centred)
    suspect = (peak > 0) & (squares < np.maximum(n_present / 4.5**2, 2.8)) & (n_present >= 10)
    columns, counts = np.flatnonzero(suspect), np.zeros(y.shape[1], int)
    values, n_present = y[:, columns], n_present[columns]
    ranked, most, each = np.sort(values, axis=0), 2 + n_present // 200, np.arange(len(columns))
    low, high = ranked[most, each], ranked[n_present - 1 - most, each]
    gap = (high - low) * (1 + 20 / n_present)  # the range of few values is too short
    far = ((values > high + gap) | (values < low - gap)) & (gap > 0)
    y[:, columns], counts[columns] = np.where(far, np.nan, values), far.sum(axis=0)
    return counts
