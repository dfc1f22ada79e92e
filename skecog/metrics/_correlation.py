"""The thesis's score for an encoding model."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.metrics import make_scorer

from ..trials import Trials, find_absent, read_trials


def pearson_r(y_true: Any, y_pred: Any) -> Any:
    """Pearson's correlation over trials, for each target.

    Parameters
    ----------
    y_true, y_pred : array or DataArray of shape (trial, ...)
        Responses and predictions. Named channels are matched by name. Trials in which a channel
        is absent are left out for that channel.

    Returns
    -------
    float, array or DataArray
        r in the trailing shape, labelled if either input is. It is 0 where either is constant.

    Examples
    --------
    >>> pearson_r([[1, 1], [2, 1], [3, 1]], [[6, 0], [4, 1], [2, 2]]).round(6)
    array([-1.,  0.])
    """
    true = read_trials(y_true, name="y_true", vector=True)
    predicted = read_trials(y_pred, name="y_pred", vector=True)
    if predicted.layout.channels is not None and true.layout.channels is not None:
        true = true.aligned(predicted.layout, "the model behind y_pred", "y_true")
    if true.values.shape != predicted.values.shape:
        raise ValueError(
            f"y_true has the shape {true.values.shape} and y_pred {predicted.values.shape}. "
            "Predict the same trials and targets."
        )
    a, b = _load(true, "y_true"), _load(predicted, "y_pred")
    absent = a[1] | b[1]
    r = _correlate(a[0], b[0])
    for channel in np.flatnonzero(absent.any(axis=0)):
        present = ~absent[:, channel]
        r[channel] = (
            _correlate(a[0][present, channel], b[0][present, channel]) if present.any() else 0
        )
    layout = true.layout if true.layout.labelled else predicted.layout
    r = r.reshape(layout.shape)
    if not (layout.labelled and layout.dims):
        return r[()]
    return xr.DataArray(r, dims=layout.dims, coords=dict(layout.coords), name="r")


def _load(trials: Trials, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = trials.read()
    absent = find_absent(values, trials.layout, name=name)
    return values.reshape(*absent.shape, -1), absent


def _correlate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a - a[0], b - b[0]  # first, so that a constant becomes exactly 0
    a -= a.mean(axis=0)
    b -= b.mean(axis=0)
    ab, aa, bb = (np.einsum("i...,i...->...", u, v) for u, v in [(a, b), (a, a), (b, b)])
    scale = np.sqrt(aa) * np.sqrt(bb)
    return (ab / np.where(scale > 0, scale, np.inf)).clip(-1, 1)


def _mean_r(y_true: Any, y_pred: Any) -> float:
    return float(np.mean(pearson_r(y_true, y_pred)))


#: The mean of `pearson_r` over targets, for ``scoring=`` in scikit-learn's searches.
pearson_scorer = make_scorer(_mean_r)
