"""The scikit-learn side of every signal step, written once."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..trials import Layout, column_names, match_channels, read_trials
from ._kernel import Function, Kernel
from ._stream import Stream


class Step(TransformerMixin, BaseEstimator):
    """A transformer of trials. A subclass gives `_kernel`, and `_fit` if it learns anything.

    Neither sees a whole array, so the same code serves a step alone and inside `Batched`.
    """

    before_cutting: str | None = None  # the axis that it mixes, if it can run on continuous data
    _columns = "time"  # what the second axis of plain 2-D input is
    _memory = (  # half, as the next step's output has to fit beside this one
        0.5,
        "Wrap the steps in Batched, which holds only the last one's output: "
        "Batched(make_pipeline(..., WindowAverage())).",
    )

    def _fit(self, stream: Stream) -> Kernel | None:
        """Learn from the step's input. A kernel that it returns serves `stream` alone."""

    def _kernel(self, layout: Layout) -> Kernel:
        """What to do to trials that have `layout`. Bad parameters raise here or in `_fit`."""
        raise NotImplementedError

    def _by_channel(self) -> bool:
        """Whether the fit depends on the channels, which are then put in fit's order."""
        return self._columns == "channel"

    def fit(self, X: Any, y: Any = None) -> Self:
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
        # scikit-learn's contract: fit, too, refuses NaN.
        stream.then(Function(Layout((), ()), lambda values: np.zeros(len(values)))).collect()
        return self

    def transform(self, X: Any) -> Any:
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
        if not self.__sklearn_is_fitted__():  # asked first, as the check builds the tags
            check_is_fitted(self)
        return self._finish(self._extend(self._open(X, reset=False)))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit and apply the step, in one pass over `X`.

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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layout")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self._columns == "channel"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _open(self, X: Any, reset: bool) -> Stream:
        trials = read_trials(X, columns=self._columns)
        table = not trials.layout.labelled and hasattr(X, "columns")
        if reset:
            self.__dict__.pop("feature_names_in_", None)
            check_columns = table
        else:
            check_columns = len(self._layout.shape) == 1 and not self._layout.labelled
        if check_columns:
            validate_data(self, X if table else trials.values, reset=reset, skip_check_array=True)
        names = column_names(X) if table and self._columns == "channel" else None
        return Stream(trials, trials.layout if names is None else trials.layout.named(names))

    def _finish(self, stream: Stream) -> Any:
        stream.check_memory(*self._memory)
        return stream.trials.wrap(stream.collect(), stream.layout)

    def _fit_extend(self, stream: Stream) -> Stream:
        """Fit to `stream`, and add this step to it."""
        self.__dict__.pop("_layout", None)  # a fit that fails leaves no half of an earlier one
        stream = self._accept(stream)
        result = stream.then(self._fit(stream) or self._kernel(stream.layout))
        self._layout, self.n_features_in_ = stream.layout, stream.layout.shape[0]
        return result

    def _extend(self, stream: Stream) -> Stream:
        """Add this fitted step to `stream`."""
        stream = self._accept(stream)
        self._layout.check_like(stream.layout, type(self).__name__, skip="channel")
        fitted = self._layout
        if not fitted.labelled:  # its parameters said what labels now may
            if "time" in stream.layout.coords and hasattr(self, "sfreq"):
                stream.layout.time_axis(self.sfreq, getattr(self, "tmin", None))
            if (names := getattr(self, "channels", None)) is not None:
                fitted = fitted.named(names)
        if self._by_channel() and fitted.dims[0] == "channel":
            if fitted.channels is not None:
                stream.refuse_stack(type(self).__name__)
            order = match_channels(fitted, stream.layout)
            if not isinstance(order, slice):
                layout = stream.layout.take("channel", order)
                stream = stream.then(Function(layout, lambda values: values[:, order]))
        return stream.then(self._kernel(stream.layout))

    def _accept(self, stream: Stream) -> Stream:
        layout = stream.layout
        if not layout.labelled:  # as the step would read it outside Batched
            plain = Layout.plain(layout.shape, self._columns)
            as_read = not stream.kernels and layout.dims == plain.dims
            return stream if as_read else stream._replace(layout=plain)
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
