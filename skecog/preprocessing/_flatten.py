"""Turn trials into the rows of a table."""

import itertools
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..trials import Layout
from ._kernel import Function, Kernel
from ._step import Step

_UNITS = {"freq": "Hz", "time": "s", "window": "s"}


class Flatten(Step):
    """Reshape trials to ``(trial, feature)``, for any scikit-learn estimator.

    Channels are matched by name, labels of the trials are kept, and absent channels stay NaN.
    `get_feature_names_out` names the columns, as in ``"G1-G2|45.1Hz|0.05s"``.

    Examples
    --------
    >>> from skecog import as_trials
    >>> trials = as_trials(np.ones((5, 2, 2)), sfreq=10, tmin=0, channels=["A1", "A2"])
    >>> Flatten().fit(trials).get_feature_names_out()
    array(['A1|0s', 'A1|0.1s', 'A2|0s', 'A2|0.1s'], dtype=object)
    """

    _columns = "channel"

    def _kernel(self, layout: Layout) -> Kernel:
        size = int(np.prod(layout.shape))
        table = Layout(("feature",), (size,), {}, layout.attrs, layout.labelled)
        return Function(table, lambda values: values.reshape(len(values), size))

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
