"""Read training data one batch at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from skorch.utils import multi_indexing


class Rows(torch.utils.data.Dataset):
    """Some rows of a data set, which are read only when a batch needs them.

    Parameters
    ----------
    load : callable
        ``load(rows)`` returns ``(inputs, targets)`` for an increasing array of row numbers.
        Each is an array, a tensor, or a dict of them (passed to the module by keyword).
    rows : array of int
        The rows that belong to this set.

    Examples
    --------
    >>> X, y = np.arange(10.0), np.arange(10)
    >>> Rows(lambda rows: (X[rows], y[rows]), [2, 5, 7]).batch(np.array([2, 0]))
    (array([2., 7.]), array([2, 7]))
    """

    def __init__(self, load: Callable[[np.ndarray], tuple[Any, Any]], rows: Any) -> None:
        self.load = load
        self.rows = np.asarray(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Any:
        return tuple(multi_indexing(part, 0) for part in self.batch(np.array([position])))

    def batch(self, positions: np.ndarray) -> tuple[Any, Any]:
        """Load the rows at `positions`, in file order."""
        return self.load(np.sort(self.rows[positions]))


class Batches:
    """Batches of nearly equal size, so that no last batch of one trial upsets training."""

    def __init__(self, dataset: Rows, batch_size: int, shuffle: bool = False) -> None:
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        n = len(self.dataset)
        order = torch.randperm(n).numpy() if self.shuffle else np.arange(n)
        return map(self.dataset.batch, np.array_split(order, len(self)))
