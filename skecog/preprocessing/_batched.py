"""Run a chain of steps a few trials at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from .._parameters import whole_number
from ..trials import Layout, Trials, find_absent, read_trials, take_coords
from ._step import Batch, Stage, Step, Stream, with_attrs


class Batched(Step):
    """Run signal steps a few trials at a time on all cores, so that no intermediate exists whole.

    The result, fitted state included, is that of `transformer` alone, whatever the batch size. It
    also comes sooner: wavelets are computed only at the samples that the `BaselineDB`, `Crop` and
    `WindowAverage` after them read. Memory maps and Dask arrays are read lazily. Within
    ``joblib.parallel_config(backend="dask")``, the batches run on the cluster.

    Parameters
    ----------
    transformer : step or Pipeline
        Made of skecog's signal steps, and of other transformers that learn nothing and treat
        each trial alone, such as ``FunctionTransformer(np.log)``.
    batch_size : int, optional
        Trials at a time on each core. By default about what fits in the processor's cache.
    n_jobs : int, optional
        Threads. By default all cores, or this process's share of them inside a parallel search.
    verbose : bool, default=True
        Show a progress bar once a run has lasted three seconds.

    Attributes
    ----------
    transformer_ : step or Pipeline
        The fitted copy.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skecog import BaselineDB, MorletAmplitude, WindowAverage, as_trials
    >>> noise = np.random.default_rng(0).normal(size=(20, 4, 1500))
    >>> chain = Batched(make_pipeline(MorletAmplitude(), BaselineDB(), WindowAverage()))
    >>> chain.fit_transform(as_trials(noise, sfreq=1000, tmin=-0.5)).shape
    (20, 4, 30, 9)
    """

    _memory_remedy = (
        "End the chain inside Batched with a step that reduces the data, such as WindowAverage "
        "or BandAverage, or transform the trials in parts."
    )

    def __init__(
        self,
        transformer: BaseEstimator,
        *,
        batch_size: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.transformer = transformer
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _columns(self) -> str:  # type: ignore[override]
        return getattr(next(flatten_steps(self.transformer), None), "_columns", "time")

    def _open(self, X: Any, reset: bool) -> Stream:
        size = None if self.batch_size is None else whole_number("batch_size", self.batch_size)
        stream = super()._open(X, reset)
        return replace(stream, batch_size=size, n_jobs=self.n_jobs, verbose=bool(self.verbose))

    def _fit_extend(self, stream: Stream) -> Stream:
        transformer, layout = clone(self.transformer), stream.layout
        for step in flatten_steps(transformer):
            if not hasattr(step, "transform"):
                raise ValueError(f"transformer holds {step!r}. Pass a step, or make_pipeline(...).")
            if not isinstance(step, Step) and get_tags(step).requires_fit:
                raise ValueError(
                    f"transformer holds {type(step).__name__}, which learns from all trials at "
                    "once. Put it after Batched in the pipeline."
                )
        for step in flatten_steps(transformer):
            ours = isinstance(step, Step)
            stream = step._fit_extend(stream) if ours else _add_foreign(stream, step, fit=True)
        self.transformer_, self._layout, self.n_features_in_ = transformer, layout, layout.shape[0]
        return stream

    def _extend(self, stream: Stream) -> Stream:
        for step in flatten_steps(self.transformer_):
            ours = isinstance(step, Step)
            stream = step._extend(stream) if ours else _add_foreign(stream, step, fit=False)
        return stream

    def _ends_in_table(self) -> bool:
        steps = list(flatten_steps(self.transformer))
        return bool(steps) and hasattr(steps[-1], "get_feature_names_out")

    @available_if(_ends_in_table)
    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The column names of a chain that ends in `Flatten`.

        Parameters
        ----------
        input_features : None
            Ignored: the names come from the data's labels.

        Returns
        -------
        ndarray of str
            One name per column.
        """
        return list(flatten_steps(self.transformer_))[-1].get_feature_names_out()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan &= all(
            get_tags(step).input_tags.allow_nan
            for step in flatten_steps(self.transformer)
            if hasattr(step, "transform")
        )
        return tags


def flatten_steps(transformer: BaseEstimator, fitted: bool = False) -> Iterator[BaseEstimator]:
    """The steps within pipelines, in order. With `fitted`, those within a fitted `Batched` too."""
    if isinstance(transformer, Pipeline):
        for _, step in transformer.steps:
            yield from flatten_steps(step, fitted)
    elif fitted and isinstance(transformer, Batched):
        yield from flatten_steps(transformer.transformer_, fitted)
    elif transformer is not None and transformer != "passthrough":
        yield transformer


@dataclass
class _Foreign(Stage):
    """A transformer from outside skecog, which sees each batch as it would see whole data."""

    source: Layout
    transformer: BaseEstimator

    def __call__(self, batch: Batch) -> np.ndarray:
        result = _transform(self.transformer, self.source.wrap(batch.values, batch.coords))
        values = np.asarray(result.values, batch.values.dtype)
        find_absent(values, self.layout, batch.rows, name=f"The output of {self.transformer}")
        return values


def _transform(transformer: BaseEstimator, X: Any) -> Trials:
    """Apply it to a copy, since it may write in place. Trials are no table, whatever is set."""
    with config_context(transform_output="default"):
        return read_trials(transformer.transform(X.copy()))


def _add_foreign(stream: Stream, transformer: BaseEstimator, fit: bool) -> Stream:
    """Try the transformer on a few trials, for its layout and to see that it treats each alone."""
    rows = stream.spaced_rows(4)
    sample = stream.layout.wrap(stream.collect(rows), take_coords(stream.trials.coords, rows))
    if fit:
        transformer.fit(sample)
    together = _transform(transformer, sample)
    singles = (_transform(transformer, sample[i : i + 1]) for i in range(len(rows)))
    joint, alone = together.read(), np.concatenate([single.read() for single in singles])
    slack = 1e-5 * np.abs(np.nan_to_num(joint)).max()
    if joint.shape != alone.shape or not np.allclose(joint, alone, 0, slack, equal_nan=True):
        raise ValueError(
            f"transformer holds {transformer}, whose result for a trial depends on the other "
            "trials in its batch. Put it after Batched in the pipeline."
        )
    # Its name alone, since its parameters may hold addresses or paths.
    name = getattr(getattr(transformer, "func", None), "__name__", type(transformer).__name__)
    layout = with_attrs(together.layout, preprocessing=stream.layout.attrs.get("preprocessing", ""))
    stage = _Foreign(layout, stream.layout, transformer)
    return stream.then(stage).described(f"Applied {name}.")
