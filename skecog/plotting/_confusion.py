"""A confusion matrix for each subject."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_consistent_length

from .._captions import plain
from ..trials import subject_rows, trial_coord
from ._panels import Panels, subject_panels

_MOST_NUMBERED = 10  # classes, beyond which numbers in the cells would collide


class SubjectConfusionDisplay:
    """For each subject, the share of each class's trials that went to each prediction.

    Parameters
    ----------
    counts : mapping of pandas.DataFrame
        By subject, the trials of each true class (row) and predicted class (column).

    Attributes
    ----------
    displays_ : dict of sklearn.metrics.ConfusionMatrixDisplay
        The matrices drawn, by subject.
    axes_ : list of matplotlib.axes.Axes
        One per subject.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> display = SubjectConfusionDisplay.from_predictions([0, 1, 1], [0, 1, 0], ["A", "B", "B"])
    >>> display.counts["B"].values
    array([[0, 0],
           [1, 1]])
    """

    def __init__(self, counts: Mapping[Any, pd.DataFrame]) -> None:
        self.counts = counts

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, X: Any, y: Any, *, ax: Panels = None) -> Self:
        """Predict test trials, and draw the result.

        Parameters
        ----------
        estimator : classifier
            A fitted model or pipeline.
        X : array-like, DataArray or Epochs of shape (trial, ...)
            Test trials, whose ``subject`` coordinate makes the panels.
        y : array-like of shape (trial,)
            Their labels.
        ax : array of matplotlib.axes.Axes, optional
            One per subject.

        Returns
        -------
        SubjectConfusionDisplay
            The display.
        """
        return cls.from_predictions(y, estimator.predict(X), trial_coord(X, "subject"), ax=ax)

    @classmethod
    def from_predictions(
        cls, y_true: Any, y_pred: Any, subject: Any = None, *, ax: Panels = None
    ) -> Self:
        """Draw predictions that were made earlier, as by ``cross_val_predict``.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (trial,)
            The true and the predicted labels.
        subject : array-like of shape (trial,), optional
            Each trial's subject.
        ax : array of matplotlib.axes.Axes, optional
            One per subject.

        Returns
        -------
        SubjectConfusionDisplay
            The display.
        """
        y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
        check_consistent_length(y_true, y_pred, subject)
        labels, counts = unique_labels(y_true, y_pred), {}
        for name, rows in subject_rows(subject, len(y_true)).items():
            matrix = confusion_matrix(y_true[rows], y_pred[rows], labels=labels)
            counts[name] = pd.DataFrame(matrix, labels, labels)
        return cls(counts).plot(ax)

    def plot(self, ax: Panels = None) -> Self:
        """Draw the matrices, in percent, with each subject's accuracy in its title.

        Parameters
        ----------
        ax : array of matplotlib.axes.Axes, optional
            One per subject.

        Returns
        -------
        SubjectConfusionDisplay
            This display.
        """
        self.axes_, self.displays_ = subject_panels(ax, self.counts), {}
        self.figure_ = self.axes_[0].figure
        for panel, (subject, table) in zip(self.axes_, self.counts.items(), strict=True):
            counts, labels = table.to_numpy(), [plain(label) for label in table.index]
            percent = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
            self.displays_[subject] = ConfusionMatrixDisplay(percent, display_labels=labels).plot(
                ax=panel,
                cmap="Blues",
                include_values=len(labels) <= _MOST_NUMBERED,
                values_format=".0f",
                xticks_rotation="vertical",
                im_kw={"vmin": 0, "vmax": 100},
                text_kw={"fontsize": "small"},
            )
            self.displays_[subject].im_.colorbar.set_label("% of the class's trials")
            for text, value in zip(panel.texts, percent.ravel(), strict=False):
                text.set_color("white" if value > 55 else "black")
            accuracy = f"{np.trace(counts) / counts.sum():.0%} correct"
            panel.set_title(": ".join(filter(None, [panel.get_title(), accuracy])))
        return self
