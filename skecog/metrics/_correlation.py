"""The thesis's score for an encoding model."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator

from .._arrays import group_means, pearson
from .._pipelines import last_step
from ..model_selection import TrainingStimuli, refuse_training_stimuli
from ..trials import Trials, find_absent, read_trials, trial_coord


def pearson_r(y_true: Any, y_pred: Any) -> Any:
    """Pearson's correlation over trials, for each target.

    Parameters
    ----------
    y_true, y_pred : array or DataArray of shape (trial, ...)
        Responses and predictions. Named channels are matched by name. Trials in which a channel
        is absent are left out for that channel. If `y_true` has channels and several subjects,
        each subject's means are removed first.

    Returns
    -------
    float, array or DataArray
        r in the trailing shape, labelled if either input is. It is 0 where either is constant.

    Examples
    --------
    >>> pearson_r([[1, 1], [2, 1], [3, 1]], [[6, 0], [4, 1], [2, 2]]).round(6)
    array([-1.,  0.])
    """
    return _pearson_r(y_true, y_pred, None)


def _pearson_r(y_true: Any, y_pred: Any, subjects: np.ndarray | None) -> Any:
    true = read_trials(y_true, name="y_true", vector=True)
    predicted = read_trials(y_pred, name="y_pred", vector=True)
    if predicted.layout.channels is not None and true.layout.channels is not None:
        true = true.aligned(predicted.layout, "the model behind y_pred", "y_true")
    if true.values.shape != predicted.values.shape:
        raise ValueError(
            f"y_true has the shape {true.values.shape} and y_pred {predicted.values.shape}. "
            "Predict the same trials and targets."
        )
    (a, a_absent), (b, b_absent) = _load(true, "y_true"), _load(predicted, "y_pred")
    if subjects is None and "channel" in true.layout.dims:
        subjects = trial_coord(y_true, "subject")
    if subjects is not None and (codes := pd.factorize(subjects, use_na_sentinel=False)[0]).any():
        a, b = (values - group_means(values, codes)[codes] for values in (a, b))
    r, absent = pearson(a, b), a_absent | b_absent
    for channel in np.flatnonzero(absent.any(axis=0)):
        present = ~absent[:, channel]
        r[channel] = pearson(a[present, channel], b[present, channel]) if present.any() else 0
    layout = true.layout if true.layout.labelled else predicted.layout
    r = r.reshape(layout.shape)
    if not (layout.labelled and layout.dims):
        return r[()]
    return xr.DataArray(r, dims=layout.dims, coords=dict(layout.coords), name="r")


def _load(trials: Trials, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = trials.read()
    absent = find_absent(values, trials.layout, name=name)
    return values.reshape(*absent.shape, -1), absent


def pearson_scorer(estimator: BaseEstimator, X: Any, y: Any) -> float:
    """The mean of `pearson_r` over targets, for ``scoring=`` in scikit-learn's searches.

    For a `~skecog.PerSubject`, each subject's means are removed first, since its clone knows them.

    Parameters
    ----------
    estimator : estimator
        A fitted encoder or pipeline.
    X : array, DataArray or images
        What it predicts from.
    y : array or DataArray of shape (trial, ...)
        The responses. New trials of the stimuli that a skecog model was trained on are refused.

    Returns
    -------
    float
        From -1 to 1.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.arange(6.0)[:, None]
    >>> round(pearson_scorer(LinearRegression().fit(X, 2 * X), X, -X), 6)
    -1.0
    """
    per_subject = isinstance(getattr(last_step(estimator), "estimators_", None), dict)
    subjects = trial_coord(X, "subject") if per_subject else None
    with refuse_training_stimuli():
        # An encoder's trials are its targets, which `predict` never sees.
        getattr(last_step(estimator), "training_stimuli_", TrainingStimuli()).check(y)
        return float(np.mean(_pearson_r(y, estimator.predict(X), subjects)))
