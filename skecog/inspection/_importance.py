"""What a fitted model relies on: its loss of score when a part of the trials is shuffled."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.fft
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from .._arrays import take_rows
from .._parameters import one_of, positive, whole_number
from .._pipelines import best_model
from .._progress import progress
from ..model_selection import refuse_training_stimuli
from ..trials import Trials, read_trials, subject_rows, unwrap

Scorer = Callable[[BaseEstimator, ArrayLike, ArrayLike], float]

_AXES = {"channel": ("channel",), "time": ("time", "window"), "freq": ("freq",)}
_MOST_SINGLE_STEPS = 100  # a longer axis is shuffled in stretches
_N_STRETCHES = 25  # that would fit side by side


def importance(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    over: str = "channel",
    *,
    scoring: str | Scorer | None = None,
    groups: str | ArrayLike | None = None,
    width: float | None = None,
    after: str | None = None,
    n_repeats: int = 5,
    random_state: int | np.random.Generator | None = 0,
    verbose: bool = True,
) -> np.ndarray | xr.DataArray:
    """Measure the fall in a model's score when one channel, time or frequency is shuffled.

    That part of each trial is replaced by the same part of another trial of the subject, which
    keeps its distribution and breaks its link to `y`. The model is not fitted again.

    Parameters
    ----------
    model : estimator
        Any fitted model or pipeline that takes trials, or a fitted search over one.
    X : array, DataArray or mne.Epochs of shape (trial, channel, ...)
        Trials that the model was not fitted on, of one subject or a stack.
    y : array of shape (trial, ...)
        What the model predicts from them.
    over : {"channel", "time", "freq"}, default="channel"
        The axis. If `X` lacks it, the output of the pipeline's first step that has it is shuffled.
        If no step gives frequencies, bands of the signal's Fourier transform are shuffled, each
        an octave wide unless `width` says otherwise.
    scoring : str or callable, optional
        A scikit-learn scorer. By default the model's own ``score``. ``"neg_log_loss"`` shows
        smaller effects than accuracy does, above all where accuracy is near 1.
    groups : str or array, optional
        A label for each place along the axis, or the name of such a coordinate, like ``"region"``.
        Places with the same label are shuffled together, and the result follows the sorted labels.
    width : float, optional
        The length of the stretch that is shuffled at once: in seconds or hertz, or in steps of an
        axis without labels. Stretches overlap by half. By default each step stands alone, but an
        axis of more than 100 steps gets stretches of a 25th of its length.
    after : str, optional
        The name of a step of the pipeline, whose output is shuffled in place of `X`. The steps up
        to it then run only once, which is much faster, and the result has that output's labels.
    n_repeats : int, default=5
        The number of shuffles of each part.
    random_state : int, Generator or None, default=0
        Seeds the shuffles.
    verbose : bool, default=True
        Whether long runs show a progress bar.

    Returns
    -------
    array or DataArray of shape ([subject,] channel, time, freq or group)
        The mean fall in the score. Between the centres of stretches it is interpolated. Labelled
        results also have the coordinates ``spread``, the standard deviation over the shuffles, and
        ``score``, without shuffling. A channel that a subject lacks is NaN.

    Notes
    -----
    This shows what the model uses, which is not all that carries information. Of two neighbouring
    channels with the same signal, each may seem unimportant: shuffle them together with `groups`.
    A channel without any signal may matter because the model uses it to cancel noise.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> y = X[:, 1] > 0
    >>> model = LogisticRegression().fit(X[:200], y[:200])
    >>> importance(model, X[200:], y[200:]).round(1) + 0
    array([0. , 0.5, 0. ])
    """
    one_of("over", over, _AXES)
    whole_number("n_repeats", n_repeats)
    if width is not None:
        positive("width", width, "seconds, hertz or steps")
        if over == "channel" or groups is not None:
            raise ValueError(f"width={width!r} is for times and frequencies, without groups.")
    columns = X.columns if isinstance(X, pd.DataFrame) and after is None else None
    model, X = _advance(best_model(model), unwrap(X), over, after)
    scorer, trials, y = check_scoring(model, scoring), read_trials(X), unwrap(y)
    if len(trials) != len(y):
        raise ValueError(f"X has {len(trials)} trials, but y has {len(y)}. Pass one for each.")
    subjects = subject_rows(trials.get("subject"), len(trials))
    if min(map(len, subjects.values())) < 2:
        raise ValueError("X has a single trial of a subject, which cannot be shuffled. Pass more.")
    rng, results = np.random.default_rng(random_state), []
    for rows in subjects.values():
        own = trials.take_trials(rows)
        own = replace(own, values=own.read())
        targets = take_rows(y, rows) if len(subjects) > 1 else y

        def score(values: np.ndarray, own: Trials = own, targets: ArrayLike = targets) -> float:
            data = own.wrap(values) if columns is None else pd.DataFrame(values, columns=columns)
            return scorer(model, data, targets)

        with refuse_training_stimuli():
            intact = score(own.values)
        # Shuffled trials would now pass for new trials of their stimuli, which a score refuses.
        anonymous = replace(own, coords={k: c for k, c in own.coords.items() if k != "stimulus"})
        parts = _divide(own, over, groups, width)
        donors = [_derangement(len(rows), rng) for _ in range(n_repeats)]
        shuffles = _shuffled(own.values, parts, donors)
        bar = progress("Shuffling", verbose, shuffles, total=len(parts.indices) * n_repeats)
        falls = intact - np.reshape([score(values, anonymous) for values in bar], (-1, n_repeats))
        results.append(parts.label(falls).assign_coords(score=intact))
    if len(subjects) > 1:
        stack = xr.concat(results, "subject", coords="different", compat="equals", join="outer")
        return stack.assign_coords(subject=list(subjects))
    return results[0] if trials.layout.labelled else results[0].values


def _advance(
    model: BaseEstimator, X: ArrayLike, over: str, after: str | None
) -> tuple[BaseEstimator, ArrayLike]:
    """The data to shuffle, and the part of the model that takes them."""
    steps = model.steps[:-1] if isinstance(model, Pipeline) else []
    if after is not None:
        one_of("after", after, names := [name for name, _ in steps])
        end = names.index(after) + 1
        return model[end:], model[:end].transform(X)
    if _find_axis(X, over) is None:
        output = X
        for end, (_, step) in enumerate(steps, start=1):
            output = output if step in (None, "passthrough") else step.transform(output)
            if _find_axis(output, over) is not None:
                return model[end:], output
    return model, X


def _find_axis(X: ArrayLike | Trials, over: str) -> str | None:
    dims = (X if isinstance(X, Trials) else read_trials(X)).layout.dims
    return next((dim for dim in _AXES[over] if dim in dims), None)


def _derangement(n_trials: int, rng: np.random.Generator) -> np.ndarray:
    """A random order in which no trial keeps its place: each gives to the next in a random ring."""
    ring = rng.permutation(n_trials)
    return np.roll(ring, 1)[np.argsort(ring)]


@dataclass(frozen=True)
class _Parts:
    """The sets of places along an `axis` that are shuffled together, and how to report them.

    `result` is an empty result with its labels, and `centres` are the parts' positions in it. With
    `is_spectrum`, the places are the frequencies of the Fourier transform along the axis.
    """

    axis: int
    indices: list[np.ndarray]
    result: xr.DataArray
    centres: np.ndarray
    is_spectrum: bool = False

    def label(self, falls: np.ndarray) -> xr.DataArray:
        """The result, from the fall in score of each (part, repeat)."""
        places, (dim,) = np.arange(self.result.size), self.result.dims
        mean, spread = (
            np.interp(places, self.centres, f(falls, axis=1)) for f in (np.mean, np.std)
        )
        empty = self.result.values  # NaN where the subject has no channel, and otherwise 0
        labelled = self.result.copy(data=mean + empty).assign_coords(spread=(dim, spread + empty))
        return labelled.rename("importance")


def _divide(
    trials: Trials, over: str, groups: str | ArrayLike | None, width: float | None
) -> _Parts:
    layout, dim = trials.layout, _find_axis(trials, over)
    if dim is None and over == "freq" and layout.get("time") is not None and groups is None:
        return _fourier_bands(trials, width)
    if dim is None:
        raise ValueError(
            f"over={over!r}, but X has only the axes {layout.dims}, and no step of the model gives "
            "that one. Label X with as_trials(X, sfreq=..., tmin=...), or choose another axis."
        )
    axis = layout.dims.index(dim) + 1
    size = trials.values.shape[axis]
    coords = {name: coord for name, coord in layout.coords.items() if coord[0] == (dim,)}
    # In a stack, a channel's labels are repeated for each of its subject's trials.
    stacked = {name: (dim, c[1][0]) for name, c in trials.coords.items() if c[0] == ("trial", dim)}
    result = xr.DataArray(np.zeros(size), coords | stacked, dim)
    if dim == "channel":
        result[np.isnan(trials.values).reshape(len(trials), size, -1).all(axis=(0, 2))] = np.nan
    present = np.flatnonzero(result.notnull())

    if groups is not None:
        if isinstance(groups, str):
            one_of("groups", groups, result.coords)
        labels = result[groups].values if isinstance(groups, str) else np.asarray(groups)
        if labels.shape != (size,):
            raise ValueError(
                f"groups has shape {labels.shape}. Give a label to each of {size} along {dim}."
            )
        codes, names = pd.factorize(labels[present], sort=True)
        name = groups if isinstance(groups, str) else "group"
        indices = [present[codes == code] for code in range(len(names))]
        result = xr.DataArray(np.zeros(len(names)), {name: names}, name)
        return _Parts(axis, indices, result, np.arange(len(names)))
    if dim == "channel" or (width is None and size <= _MOST_SINGLE_STEPS):
        return _Parts(axis, list(present[:, None]), result, present)

    places = result[dim].values.astype(float)
    if not (np.diff(places) > 0).all() or (width or 0) > np.ptp(places):
        raise ValueError(
            f"width={width!r} needs an axis that rises over more than that, but {dim} runs from "
            f"{places[0]:g} to {places[-1]:g}. Times are in seconds, and frequencies in hertz."
        )
    half = (width or np.ptp(places) / _N_STRETCHES) / 2
    wanted = np.linspace(places[0], places[-1], math.ceil(np.ptp(places) / half) + 1)
    centres = np.unique(np.interp(wanted, places, np.arange(size)).round().astype(int))
    indices = [np.flatnonzero(np.abs(places - places[c]) <= half * (1 + 1e-6)) for c in centres]
    return _Parts(axis, indices, result, centres)


def _fourier_bands(trials: Trials, width: float | None) -> _Parts:
    """Bands of a signal's spectrum that overlap by half: octaves, or `width` hertz each."""
    freqs = scipy.fft.rfftfreq(trials.values.shape[-1], 1 / trials.layout.rate(None))
    if width is None:
        centres = 2 ** (np.arange(math.ceil(2 * np.log2(2 * freqs[1])), 2 * np.log2(freqs[-1])) / 2)
        lows, highs = centres / math.sqrt(2), centres * math.sqrt(2)
    else:
        centres = np.arange(width / 2, freqs[-1], width / 2)
        lows, highs = centres - width / 2, centres + width / 2
    if not len(centres) or (width or np.inf) < freqs[1]:
        raise ValueError(
            f"width={width!r} gives no bands in trials whose spectrum runs in steps of "
            f"{freqs[1]:.3g} Hz up to {freqs[-1]:g} Hz. Pass a width between those."
        )
    indices = [
        np.flatnonzero((low <= freqs) & (freqs < high))
        for low, high in zip(lows, highs, strict=True)
    ]
    coords = {"freq": centres, "low": ("freq", lows), "high": ("freq", highs)}
    result = xr.DataArray(np.zeros(len(centres)), coords, "freq")
    return _Parts(
        trials.values.ndim - 1, indices, result, np.arange(len(centres)), is_spectrum=True
    )


def _shuffled(values: np.ndarray, parts: _Parts, donors: list[np.ndarray]) -> Iterator[np.ndarray]:
    """For each part and then each order of `donors`, the trials with that part shuffled."""
    source = scipy.fft.rfft(values) if parts.is_spectrum else values
    for indices in parts.indices:
        part = (slice(None),) * parts.axis + (indices,)
        own = source[part]
        for order in donors:
            shuffled = source.copy()  # a copy each time, since a step may write to its input
            # An absent channel neither gives nor takes.
            shuffled[part] = np.where(np.isnan(own) | np.isnan(own[order]), own, own[order])
            yield scipy.fft.irfft(shuffled, values.shape[-1]) if parts.is_spectrum else shuffled
