"""Count the candidates that score more than the true one, and those that tie with it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skecog._parallel import even_blocks, thread_map
from skecog.images import Images
from skecog.stats import inverse_length

from ._image_pairs import Pairs, centred, dots

_TIE = 1e-12  # of the largest score in a row: equal but for rounding


class Ranks(NamedTuple):
    """For each trial, how many of the `n_rivals` other candidates are ahead, and how many level."""

    above: np.ndarray
    tied: np.ndarray
    n_rivals: int

    def pairwise(self) -> float:
        """The share of rivals that lose, with ties counting half."""
        return float(1 - np.mean(self.above + self.tied / 2) / self.n_rivals)

    def top(self, k: int) -> float:
        """The share of trials within the first `k`, if ties were broken at random."""
        return float(((k - self.above) / (self.tied + 1)).clip(0, 1).mean())


def rank_scores(scores: np.ndarray, truth: np.ndarray, doubt: float = 0) -> Ranks:
    """Rank the column `truth` in each row. Scores within `doubt` of it tie."""
    own = scores[np.arange(len(scores)), truth, None]

    def count(rows: slice) -> np.ndarray:
        block = scores[rows]
        largest = np.maximum(block.max(axis=1), -block.min(axis=1))[:, None]
        if not np.isfinite(largest).all():
            raise ValueError("scores holds NaN or infinity. Pass finite scores.")
        slack = _TIE * largest + doubt
        masks = block > own[rows] + slack, block >= own[rows] - slack
        return np.bitwise_count([np.packbits(mask, axis=1) for mask in masks]).sum(2, dtype=int)

    blocks = even_blocks(*scores.shape)
    above, level = np.concatenate(list(thread_map(count, blocks)), axis=1)
    return Ranks(above, level - above - 1, scores.shape[1] - 1)


def rank_images(pairs: Pairs, features: Any) -> Ranks:
    """Rank each shown image among the distinct ones, by correlation with its reconstruction."""
    shown, made = pairs.stacks()
    images, truth = Images(shown, None).distinct()
    if len(images) < 2:
        raise ValueError("y_true holds one distinct image. Identification needs at least two.")
    candidates = np.asarray(images.items)
    if features is not None:
        copies = candidates.astype(float), made.astype(float)
        fitted = clone(features).fit(copies[0])
        candidates, made = (
            np.asarray(fitted.transform(stack), float).reshape(len(stack), 1, -1, 1)
            for stack in copies
        )
    scores = _unit_rows(made) @ _unit_rows(candidates).T

    # float32 is twice as fast, and decides all but the closest calls. float64 then decides those.
    doubt = float(np.finfo(scores.dtype).eps) * (10 + made[0].size ** 0.5)
    ranks = rank_scores(scores, truth, doubt)
    if (rows := np.flatnonzero(ranks.tied)).size:
        close = scores[rows].astype(float)
        columns = (np.abs(close - scores[rows, truth[rows], None]) <= 2 * doubt).any(axis=0)
        ours, rivals = (_unit_rows(s.astype(float)) for s in (made[rows], candidates[columns]))
        close[:, columns] = ours @ rivals.T
        ranks.above[rows], ranks.tied[rows], _ = rank_scores(close, truth[rows])
    return ranks


def _unit_rows(stack: np.ndarray) -> np.ndarray:
    """Flat rows whose dot products are correlations. A uniform image becomes 0."""
    out = np.empty(stack.shape, stack.dtype)

    def fill(rows: slice) -> None:
        unit = centred(stack[rows], out[rows])
        unit *= inverse_length(dots(unit, unit)).astype(unit.dtype)[:, None, None, None]

    list(thread_map(fill, even_blocks(len(stack), stack[0].size)))
    return out.reshape(len(out), -1)
