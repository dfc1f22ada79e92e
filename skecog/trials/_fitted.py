"""Check later trials against those of fit: their axes, their channels and their unit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._kinds import ChannelKinds, sample_rows
from ._layout import Layout
from ._read import Trials, match_channels


@dataclass(frozen=True)
class FittedInput:
    """What a model was fitted on, against which it checks later trials.

    `given` is the layout of fit's trials, `used` lists its neural channels, and `excluded` says
    why each other one is not read. `magnitude` is the usual range of a trial's root mean square.
    """

    given: Layout
    used: np.ndarray
    excluded: dict[Any, str]
    magnitude: tuple[float, float]

    @classmethod
    def learn(cls, trials: Trials, name: str = "X") -> "FittedInput":
        """Record one subject's trials. Only a few of them are read."""
        record = cls.of_any_size(trials.layout, trials.layout.kinds(trials.values), name)
        return replace(record, magnitude=usual_magnitude(trials, record.used))

    @classmethod
    def of_any_size(cls, layout: Layout, kinds: ChannelKinds, name: str = "X") -> "FittedInput":
        """Record the channels alone, so that later trials may be in any unit."""
        names = layout.channels
        excluded = {i if names is None else names.item(i): why for i, why in kinds.reasons.items()}
        if layout.dims and not kinds.neural.any():
            raise ValueError(f"{name} has no channel that a model may read: {excluded}.")
        used = np.flatnonzero(kinds.neural) if layout.dims else np.zeros(1, int)
        return cls(layout, used, excluded, (0, np.inf))

    @property
    def layout(self) -> Layout:
        """The layout of what the model reads."""
        return self.given.take("channel", self.used) if self.excluded else self.given

    def select(
        self, trials: Trials, estimator: str, name: str = "X", tolerance: float = 10
    ) -> Trials:
        """The channels of `trials` that the model reads, in its order. See `channels`."""
        return trials.take_channels(self.channels(trials, estimator, name, tolerance))

    def channels(
        self, trials: Trials, estimator: str, name: str = "X", tolerance: float = 10
    ) -> np.ndarray | slice:
        """Index the channels of `trials` that the model reads, for callers that read in batches.

        Other axes, a missing or newly bad channel, and values that are `tolerance` times larger or
        smaller than fit's are refused. A model that absorbs any scale passes ``math.inf``.
        """
        layout, by_channel = trials.layout, self.given.dims[:1] == ("channel",)
        self.given.check_like(layout, estimator, "channel" if by_channel else None, name)
        index = self._match(layout, estimator, name) if by_channel else slice(None)
        check_unit(trials, index, self.magnitude, estimator, name, tolerance)
        return index

    def _match(self, layout: Layout, estimator: str, name: str) -> np.ndarray | slice:
        index: np.ndarray | slice
        named = self.given.channels is not None and layout.channels is not None
        if not named and self.excluded and layout.shape[0] == self.given.shape[0]:
            index = self.used
        else:
            index = match_channels(self.layout if named else self.given, layout)
        bad = layout.get("bad")
        if bad is not None and bad[index].any():
            names = np.arange(len(bad)) if layout.channels is None else layout.channels
            raise ValueError(
                f"{name} marks the channels {names[index][bad[index].astype(bool)].tolist()} bad, "
                f"but {estimator} was fitted on them. Mark them bad in both, and fit again."
            )
        return index


def usual_magnitude(trials: Trials, channels: np.ndarray | slice) -> tuple[float, float]:
    """The range in which a trial's root mean square usually lies, for `check_unit`."""
    sizes = _magnitudes(trials, channels)
    low, high = np.quantile(sizes, [0.05, 0.95]) if len(sizes) else (0, np.inf)
    return float(low), float(high)


def check_unit(
    trials: Trials,
    channels: np.ndarray | slice,
    magnitude: tuple[float, float],
    estimator: str,
    name: str = "X",
    tolerance: float = 10,
) -> None:
    """Refuse values that are `tolerance` times larger or smaller than fit's `magnitude`."""
    if tolerance == np.inf:
        return
    sizes, (low, high) = _magnitudes(trials, channels), magnitude
    if len(sizes) * np.prod(trials.layout.shape) < 16:  # a few values may be anything by chance
        return
    if not low / tolerance <= (size := np.median(sizes)) <= high * tolerance:
        raise ValueError(
            f"{name} has values of about {size:.2g}, but {estimator} was fitted on values of "
            f"{low:.2g} to {high:.2g}. Give both in the same unit."
        )


def _magnitudes(trials: Trials, channels: np.ndarray | slice) -> np.ndarray:
    """The root mean square of a few trials, apart from those that are all 0 or absent."""
    values = trials.read(sample_rows(len(trials)))
    values = (values[:, channels] if values.ndim > 1 else values).reshape(len(values), -1)
    present = np.isfinite(values)
    squares = np.square(values, dtype=float).sum(axis=1, where=present)
    return np.sqrt(squares[squares > 0] / present.sum(axis=1)[squares > 0])
