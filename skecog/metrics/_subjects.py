"""Score a fitted model on each subject."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import check_scoring
from sklearn.utils.validation import check_consistent_length

from ..model_selection import refuse_training_stimuli
from ..trials import subject_rows, trial_coord, unwrap


def subject_scores(estimator: Any, X: Any, y: Any, *, scoring: Any = None) -> pd.Series:
    """Score each subject's trials on their own.

    Parameters
    ----------
    estimator : estimator
        A fitted model or pipeline.
    X : DataArray or Epochs of shape (trial, ...)
        Test trials with a ``subject`` coordinate.
    y : array-like of shape (trial, ...)
        Their targets.
    scoring : str or callable, optional
        A scikit-learn scorer, such as ``"roc_auc"``. By default, the estimator's ``score``.

    Returns
    -------
    pandas.Series
        The scores by subject, in order of appearance.

    Examples
    --------
    >>> import skecog as se
    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = se.stack_subjects({"A": np.ones((2, 3)), "B": np.ones((2, 5))}), [1, 1, 1, 0]
    >>> subject_scores(DummyClassifier().fit(X, y), X, y).to_dict()
    {'A': 1.0, 'B': 0.5}
    """
    X, y = unwrap(X), unwrap(y)
    if (subjects := trial_coord(X, "subject")) is None:
        raise ValueError("X has no subject coordinate. Use stack_subjects, or as_trials(subject=).")
    y = y if hasattr(y, "dims") else np.asarray(y)
    check_consistent_length(X, y)
    scorer, by_subject = check_scoring(estimator, scoring), subject_rows(subjects, len(X))
    with refuse_training_stimuli():
        scores = {name: scorer(estimator, X[rows], y[rows]) for name, rows in by_subject.items()}
    return pd.Series(scores, name="score").rename_axis("subject")
