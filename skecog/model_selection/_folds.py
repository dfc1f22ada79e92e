"""What the K-fold splitters share."""

from typing import Any

from sklearn.model_selection import BaseCrossValidator

from .._parameters import count


class Folds(BaseCrossValidator):
    """A fixed number of folds, whose `split` takes ``groups``."""

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(self, n_splits: int) -> None:
        count("n_splits", n_splits, 2)
        self.n_splits = n_splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        int
            `n_splits`.
        """
        return self.n_splits
