"""Turn trials into the rows of a table."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..trials import Coords, FittedInput, Layout, Trials, match_channels
from ._step import Batch, Stage, Step, Stream

_UNITS = {"freq": "Hz", "time": "s", "window": "s"}


class Flatten(Step):
    """Reshape trials to ``(trial, feature)``, for any scikit-learn estimator.

    Channels are matched by name, labels of the trials are kept, and absent channels stay NaN.
    Bad channels, triggers and other sensors are left out: they could tell a classifier the answer.
    `get_feature_names_out` names the columns, as in ``"G1-G2|45.1Hz|0.05s"``.

    Attributes
    ----------
    excluded_ : dict
        From each channel that is left out to the reason.

    Examples
    --------
    >>> from skecog import as_trials
    >>> trials = as_trials(np.ones((5, 2, 2)), sfreq=10, tmin=0, channels=["A1", "A2"])
    >>> Flatten().fit(trials).get_feature_names_out()
    array(['A1|0s', 'A1|0.1s', 'A2|0s', 'A2|0.1s'], dtype=object)
    """

    _columns = "channel"

    def _by_channel(self) -> bool:
        return False  # FittedInput matches them, and needs only those that are read

    def _fit(self, stream: Stream) -> None:
        self._input = FittedInput.of_any_size(stream.layout, stream.kinds(stream.layout))
        self.excluded_ = self._input.excluded
        self._electrodes = dict(_electrodes(stream.trials.coords))

    def _add_stage(self, stream: Stream) -> Stream:
        if self._layout.channels is not None:
            stream.refuse_stack("Flatten, fitted on one subject,")
        trials = replace(stream.trials, layout=stream.layout)  # its values are not read
        index = self._input.channels(trials, "Flatten", tolerance=math.inf)
        return super()._add_stage(stream.take_channels(index))

    def _stage(self, layout: Layout) -> Stage:
        table = Layout(("feature",), (math.prod(layout.shape),), {}, layout.attrs, layout.labelled)
        return _TableRows(table, layout, self._electrodes)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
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
        channels = next(names for names in (input_features, seen, axes[0]) if names is not None)
        axes[0] = [channels[channel] for channel in self._input.used]
        return np.array(["|".join(parts) for parts in itertools.product(*axes)], dtype=object)


@dataclass
class _TableRows(Stage):
    source: Layout
    electrodes: dict[Hashable, np.ndarray]  # the channels that each stacked subject had in fit

    def __call__(self, batch: Batch) -> np.ndarray:
        trials = batch.values.copy() if "electrode" in batch.coords else batch.values
        if "electrode" in batch.coords:  # in a stack, a column is bad for some subjects only
            trials[~Trials(trials, self.source, batch.coords).neural_mask()] = np.nan
        for trial, (subject, names) in zip(trials, _electrodes(batch.coords), strict=False):
            if not np.array_equal(fitted := self.electrodes.get(subject, names), names):
                trial[...] = _reordered(trial, names, fitted)
        return trials.reshape(len(trials), -1)


def _electrodes(coords: Coords) -> Iterable[tuple[Hashable, np.ndarray]]:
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
