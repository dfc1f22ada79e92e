"""The scikit-learn side of every signal step, and the running of steps a few trials at a time.

A fitted `Step` gives a `Stage`: an array function, with the labels of its result. A `Stream` holds
the trials and the stages that are still to be applied to them. A step alone makes a stream of one
stage, and `Batched` one of several, so both run the same code.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._fitting import whole_fit
from .._memory import check_memory
from .._parallel import n_threads, on_cluster, parallel_map
from .._progress import progress
from .._warnings import warn
from ..trials import (
    ChannelKinds,
    Coords,
    Layout,
    Trials,
    TrialsLike,
    column_names,
    find_absent,
    match_channels,
    read_trials,
    sample_rows,
    take_coords,
)

_BATCH_BYTES = 6 * 2**20  # of input: it fits the cache, and is enough to hide the cost of Python
_EXPANSION = 6  # the result of a stage may be this many times as large
_DEVICE_BATCHES, _DEVICE_THREADS = 8, 4  # a GPU needs more work per call, and holds each batch
_CLUSTER_BATCHES = 8  # per task, to outweigh the cost of sending one
_SAMPLE_VALUES = 2**22  # that are read to judge the channels
_MOST_NAMED = 20  # channels in a warning

Warnings = set[tuple[str, str]]  # a message with a blank, and a channel to name there


class Batch(NamedTuple):
    """A few trials on their way through the stages. `values` may be the user's: never write."""

    values: np.ndarray
    rows: np.ndarray  # the trials' numbers in the whole input
    coords: Coords  # their labels
    warnings: Warnings

    def warn(self, message: str, marked: np.ndarray, layout: Layout) -> None:
        """Name the channels that are `marked`, (trial, channel, ...), in one warning per call."""
        if not marked.any():
            return
        trials, channels = np.nonzero(marked.reshape(len(marked), -1))
        channels //= math.prod(marked.shape[2:])
        if "electrode" in self.coords:
            electrodes, subjects = self.coords["electrode"][1], self.coords["subject"][1]
            names = map("{} of {}".format, electrodes[trials, channels], subjects[trials])
        else:
            names = map(str, channels if layout.channels is None else layout.channels[channels])
        self.warnings.update((message, name) for name in names)


@dataclass
class Stage:
    """Turns a batch into an array of shape ``(trial, *layout.shape)``."""

    layout: Layout
    device: str | None = field(default=None, kw_only=True)

    def __call__(self, batch: Batch) -> np.ndarray:
        raise NotImplementedError

    def fuse(self, later: list["Stage"]) -> list["Stage"]:
        """Stages that do the work of this one and of `later`. The wavelets know a shortcut."""
        return [self, *later]


@dataclass
class Apply(Stage):
    """A stage that needs only the values."""

    function: Callable[[np.ndarray], np.ndarray]

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.function(batch.values)


@dataclass(frozen=True)
class Stream:
    """A step's input: `trials` after `stages`, which are computed only when asked for."""

    trials: Trials
    layout: Layout  # after the stages
    stages: tuple[Stage, ...] = ()
    batch_size: int | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def then(self, stage: Stage) -> "Stream":
        """This stream with one more stage."""
        return replace(self, layout=stage.layout, stages=(*self.stages, stage))

    def described(self, sentence: str) -> "Stream":
        """This stream with one more line in ``attrs["preprocessing"]``, which reports print."""
        if not (sentence and self.layout.labelled):
            return self
        text = f"{self.layout.attrs.get('preprocessing', '')}\n{sentence}".strip()
        return replace(self, layout=with_attrs(self.layout, preprocessing=text))

    def take_channels(self, index: np.ndarray | slice) -> "Stream":
        """This stream with these channels alone."""
        if isinstance(index, slice):
            return self
        return self.then(Apply(self.layout.take("channel", index), lambda x: x[:, index]))

    def spaced_rows(self, n: int) -> np.ndarray:
        """The numbers of at most `n` evenly spaced trials."""
        return np.linspace(0, len(self.trials) - 1, min(n, len(self.trials))).astype(int)

    def refuse_stack(self, step: str) -> None:
        """Raise if the trials are stacked subjects, whose columns are not one electrode each."""
        if "electrode" in self.trials.coords:
            raise ValueError(
                f"{step} depends on which electrode is which, so it cannot take stacked "
                "subjects. Apply it to each subject before stack_subjects."
            )

    def kinds(self, layout: Layout) -> ChannelKinds:
        """What each channel is, by the labels in `layout` and by its signal if that is raw."""
        raw = layout.dims == ("channel", "time") and "preprocessing" not in layout.attrs
        return layout.kinds(self.collect(sample_rows(len(self.trials))) if raw else None)

    def sample_series(self) -> np.ndarray:
        """Evenly spaced trials as (trial, channel, time). Rows of channels become one trial."""
        n = max(_SAMPLE_VALUES // math.prod(self.layout.shape), 4)
        values = self.collect(self.spaced_rows(n))
        return values.T[None] if values.ndim == 2 else values.reshape(*values.shape[:2], -1)

    def measure(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Apply `function`, which gives `shape` values for each trial, to the trials `rows`."""
        return self.then(Apply(Layout.plain(shape, "channel"), function)).collect(rows)

    def collect(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Compute the trials `rows`, or all of them. NaN is checked for on the way."""
        n = len(self.trials) if rows is None else len(rows)
        out = np.empty((n, *self.layout.shape), self.trials.dtype)
        stages: list[Stage] = []
        for stage in reversed(self.stages):
            stages = stage.fuse(stages)
        size, threads = self._share_work(stages, n)
        run = partial(_run, stages, self.trials.layout, self.layout.shape, out.dtype, size)
        done, found = 0, Warnings()
        with progress("Signals", self.verbose, total=n, unit="trial") as bar:
            for result, named in parallel_map(run, self._tasks(rows, size, out), threads):
                if result.base is not out:  # from a cluster
                    out[done : done + len(result)] = result
                done, found = done + len(result), found | named
                bar.update(len(result))
        for message in sorted({message for message, _ in found}):
            names = sorted((name for m, name in found if m == message), key=lambda s: (len(s), s))
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            warn(message.format(", ".join(names[:_MOST_NAMED]) + more))
        return out

    def _share_work(self, stages: Sequence[Stage], n: int) -> tuple[int, int]:
        """The number of trials in a batch, and the number of threads."""
        sizes = [math.prod(stage.layout.shape) // _EXPANSION for stage in stages]
        sizes.append(math.prod(self.trials.layout.shape))
        trial_bytes = max(sizes) * self.trials.dtype.itemsize
        room, threads = _BATCH_BYTES, n_threads(self.n_jobs)
        if any(stage.device for stage in stages):
            room, threads = room * _DEVICE_BATCHES, min(threads, _DEVICE_THREADS)
        if n * trial_bytes < room / 4:
            threads = 1
        rounds = math.ceil(n / threads / (self.batch_size or max(room // trial_bytes, 1)))
        return math.ceil(n / threads / rounds), threads

    def _tasks(self, rows: np.ndarray | None, size: int, out: np.ndarray) -> Iterator["_Task"]:
        values, remote = self.trials.values, on_cluster()
        if hasattr(values, "dask"):
            size = max(size, values.chunksize[0])  # any read computes a whole chunk
        elif remote and self.batch_size is None:
            size *= _CLUSTER_BATCHES
        numbers = np.arange(len(out)) if rows is None else rows
        for start in range(0, len(out), size):
            part = slice(start, start + size)
            own = self.trials.take_trials(part if rows is None else rows[part])
            # A worker elsewhere gets its own trials alone, and sends its result back.
            given = np.asarray(own.values) if remote else own.values
            yield _Task(given, numbers[part], own.coords, None if remote else out[part])


class _Task(NamedTuple):
    """The trials that one thread or worker reads at once, and where a thread puts its result."""

    values: np.ndarray  # or a Dask array
    rows: np.ndarray
    coords: Coords
    out: np.ndarray | None


def _run(
    stages: Sequence[Stage],
    source: Layout,
    shape: tuple[int, ...],
    dtype: np.dtype,
    size: int,
    task: _Task,
) -> tuple[np.ndarray, Warnings]:
    """Pass a task's trials through the stages, in batches of `size`."""
    values, found = np.asarray(task.values), Warnings()
    out = np.empty((len(values), *shape), dtype) if task.out is None else task.out
    for start in range(0, len(values), size):
        part = slice(start, start + size)
        floats, rows = values[part].astype(dtype, copy=False), task.rows[part]
        find_absent(floats, source, rows)
        for stage in stages:
            floats = stage(Batch(floats, rows, take_coords(task.coords, part), found))
        out[part] = floats
    return out, found


def with_attrs(layout: Layout, **attrs: str) -> Layout:
    """`layout` with these attributes too."""
    return replace(layout, attrs={**layout.attrs, **attrs})


def check_gain(
    gains: np.ndarray, low: np.ndarray | float, high: np.ndarray | float, step: str
) -> None:
    """Refuse trials of which three quarters are outside the limits that a step can work within.

    `gains`, (trial, ...), are their sizes over the usual ones in fit.
    """
    if len(gains) < 5:  # these may all be artefacts, so only another unit is refused
        low, high = 1 / 300, 300
    live = np.isfinite(gains) & (gains > 0)
    if live.any() and max((gains < low)[live].mean(), (gains > high)[live].mean()) > 0.75:
        raise ValueError(
            f"X is about {np.median(gains[live]):.3g} times as large as what {step} was fitted on. "
            "Give both in the same unit and at the same gain, or fit the step to each session."
        )


class Step(TransformerMixin, BaseEstimator):
    """A transformer of trials. A subclass gives `_fit` and `_stage`."""

    before_cutting: str | None = None  # the axis that it mixes, if it can run on continuous data
    _columns = "time"  # what the second axis of plain 2-D input is
    _memory_share = 1.0  # of the available memory, which the output may take
    _memory_remedy = (
        "Wrap the steps in Batched, which holds only the last one's output: "
        "Batched(make_pipeline(..., WindowAverage()))."
    )

    def _fit(self, stream: Stream) -> None:
        """Check the parameters, and learn from the step's input."""

    def _stage(self, layout: Layout) -> Stage:
        """What to do to trials that have `layout`. It reads fitted state, and no parameter."""
        raise NotImplementedError

    def _check_later(self, stream: Stream) -> None:
        """Refuse later trials, whose channels are in fit's order, that the fit does not suit."""

    def _describe(self) -> str:
        """A sentence on what the fitted step does, for ``attrs["preprocessing"]``."""
        return ""

    def _by_channel(self) -> bool:
        """Whether the fit depends on the channels, which are then put in fit's order."""
        return self._columns == "channel"

    @whole_fit
    def fit(self, X: TrialsLike, y: object = None) -> Self:
        """Check the parameters against `X`, and learn what the step needs from it.

        Parameters
        ----------
        X : array, DataArray or mne.Epochs
            Trials.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        stream = self._open(X, reset=True)
        self._fit_extend(stream)
        stream.measure(lambda values: np.zeros(len(values)), ())  # so that fit, too, refuses NaN
        return self

    def transform(self, X: TrialsLike) -> Any:
        """Apply the step.

        Parameters
        ----------
        X : array, DataArray or mne.Epochs
            Trials with the same times as in `fit`.

        Returns
        -------
        array or DataArray
            A new array, which is labelled if `X` is.
        """
        check_is_fitted(self)
        return self._finish(self._extend(self._open(X, reset=False)))

    @whole_fit
    def fit_transform(self, X: TrialsLike, y: object = None) -> Any:
        """Fit and apply the step.

        Parameters
        ----------
        X : array, DataArray or mne.Epochs
            Trials.
        y : None
            Ignored.

        Returns
        -------
        array or DataArray
            A new array, which is labelled if `X` is.
        """
        return self._finish(self._fit_extend(self._open(X, reset=True)))

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the output's container. Only `Flatten` gives a table; other steps ignore this.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            As in scikit-learn.

        Returns
        -------
        self
            The step.
        """
        tabular = hasattr(self, "get_feature_names_out")
        return super().set_output(transform=transform) if tabular else self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self._columns == "channel"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _open(self, X: TrialsLike, reset: bool) -> Stream:
        """Read `X`. The columns of a table are checked as scikit-learn checks them."""
        trials = read_trials(X, columns=self._columns)
        table = not trials.layout.labelled and hasattr(X, "columns")
        if table if reset else len(self._layout.shape) == 1 and not self._layout.labelled:
            validate_data(self, X if table else trials.values, reset=reset, skip_check_array=True)
        names = column_names(X) if table and self._columns == "channel" else None
        return Stream(trials, trials.layout if names is None else trials.layout.named(names))

    def _finish(self, stream: Stream) -> Any:
        shape, dtype = (len(stream.trials), *stream.layout.shape), stream.trials.dtype
        size, what = math.prod(shape) * dtype.itemsize, f"The output, {shape} in {dtype},"
        check_memory(size, what, self._memory_remedy, self._memory_share)
        return stream.trials.wrap(stream.collect(), stream.layout)

    def _fit_extend(self, stream: Stream) -> Stream:
        """Fit to `stream`, and add this step to it."""
        stream = self._check_axes(stream)
        self._fit(stream)
        self._layout, self.n_features_in_ = stream.layout, stream.layout.shape[0]
        self._description = self._describe()
        self._stated = {name: getattr(self, name, None) for name in ("sfreq", "tmin", "channels")}
        return self._add_stage(stream)

    def _extend(self, stream: Stream) -> Stream:
        """Add this fitted step to `stream`."""
        stream, fitted, stated = self._check_axes(stream), self._layout, self._stated
        fitted.check_like(stream.layout, type(self).__name__, skip="channel")
        if not fitted.labelled:  # then labels must agree with what the parameters stated in fit
            if "time" in stream.layout.coords:
                stream.layout.time_axis(stated["sfreq"], stated["tmin"])
            if stated["channels"] is not None:
                fitted = fitted.named(stated["channels"])
        if self._by_channel() and fitted.dims[0] == "channel":
            if fitted.channels is not None:
                stream.refuse_stack(type(self).__name__)
            stream = stream.take_channels(match_channels(fitted, stream.layout))
        self._check_later(stream)
        return self._add_stage(stream)

    def _add_stage(self, stream: Stream) -> Stream:
        return stream.then(self._stage(stream.layout)).described(self._description)

    def _check_axes(self, stream: Stream) -> Stream:
        """Refuse axes that the step cannot work on, and name those of a plain array."""
        layout = stream.layout
        if not layout.labelled:  # inside Batched, it is read as it would be read outside
            plain = Layout.plain(layout.shape, self._columns)
            as_read = not stream.stages and layout.dims == plain.dims
            return stream if as_read else replace(stream, layout=plain)
        if self._columns == "time" and "time" in layout.dims[:-1]:
            raise ValueError(
                f"X has the axes {layout.dims} after trial, but time must come last. Use "
                "X.transpose('trial', ..., 'time')."
            )
        if self._columns == "time" and layout.dims[-1] in {"channel", "freq", "window", "feature"}:
            raise ValueError(
                f"{type(self).__name__} works along time, but X has the axes {layout.dims} after "
                "trial. Put this step earlier in the chain."
            )
        return stream
