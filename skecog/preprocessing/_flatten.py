"""Turn trials into the rows of a table."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..trials import Coords, Layout, match_channels
from ._kernel import Block, Function, Into, Kernel
from ._step import Step
from ._stream import Stream

_UNITS = {"freq": "Hz", "time": "s", "window": "s"}


class Flatten(Step):
    """Reshape trials to ``(trial, feature)``, for any scikit-learn estimator.

    Channels are matched by name, labels of the trials are kept, and absent channels stay NaN.
    Trigger channels are left out, since they would tell a classifier the answer.
    `get_feature_names_out` names the columns, as in ``"G1-G2|45.1Hz|0.05s"``.

    Examples
    --------
    >>> from skecog import as_trials
    >>> trials = as_trials(np.ones((5, 2, 2)), sfreq=10, tmin=0, channels=["A1", "A2"])
    >>> Flatten().fit(trials).get_feature_names_out()
    array(['A1|0s', 'A1|0.1s', 'A2|0s', 'A2|0.1s'], dtype=object)
    """

    _columns = "channel"

    def _accept(self, stream: Stream) -> Stream:
        stream = super()._accept(stream)
        if isinstance(signals := stream.layout.signals, slice):
            return stream
        return stream.then(
            Function(stream.layout.take("channel", signals), lambda x: x[:, signals])
        )

    def _fit(self, stream: Stream) -> None:
        self._electrodes = dict(_electrodes(stream.trials.coords))

    def _kernel(self, layout: Layout) -> Kernel:
        known = self._electrodes

        def flatten(block: Block, out: np.ndarray) -> None:
            rows = out.reshape(block.values.shape)
            rows[...] = block.values
            for row, (subject, names) in zip(rows, _electrodes(block.coords), strict=False):
                if not np.array_equal(fitted := known.get(subject, names), names):
                    row[...] = _reordered(row, names, fitted)

        size = int(np.prod(layout.shape))
        return Into(Layout(("feature",), (size,), {}, layout.attrs, layout.labelled), flatten)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each column by its channel, frequency and time.

        Parameters
        ----------
        input_features : sequence of str, optional
            Names for the channels, in place of those seen in `fit`.

        Returns
        -------
        ndarray of str
            One name per column.
        """
        check_is_fitted(self)
        layout = self._layout
        axes = [_names(layout, dim, n) for dim, n in zip(layout.dims, layout.shape, strict=True)]
        seen = getattr(self, "feature_names_in_", None)
        if input_features is not None and seen is not None and list(input_features) != list(seen):
            raise ValueError("input_features is not equal to feature_names_in_")
        if input_features is not None and len(input_features) != len(axes[0]):
            raise ValueError(f"input_features should have length equal to {len(axes[0])}.")
        axes[0] = next(names for names in (input_features, seen, axes[0]) if names is not None)
        return np.array(["|".join(parts) for parts in itertools.product(*axes)], dtype=object)


def _electrodes(coords: Coords) -> Iterable[tuple[Any, np.ndarray]]:
    """Each trial's subject and channel names, if the trials are stacked."""
    if not {"electrode", "subject"} <= coords.keys():
        return ()
    return zip(coords["subject"][1].tolist(), coords["electrode"][1], strict=True)


def _reordered(trial: np.ndarray, names: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A stacked trial with its channels where its subject had them in fit."""
    layout, has, had = Layout(("channel",), names.shape), names != "", fitted != ""
    result = np.full_like(trial, np.nan)
    result[had] = trial[has][match_channels(layout.named(fitted[had]), layout.named(names[has]))]
    return result


def _names(layout: Layout, dim: str, size: int) -> list[str]:
    labels = layout.get(dim)
    if labels is not None and labels.dtype.kind != "f":
        return [str(label) for label in labels]
    if labels is not None:
        for digits in range(3, 18):  # the fewest that tell the labels apart
            names = [f"{label:.{digits}g}{_UNITS.get(dim, '')}" for label in labels.round(12)]
            if len(set(names)) == size:
                return names
    return [f"{dim}{i}" for i in range(size)]
