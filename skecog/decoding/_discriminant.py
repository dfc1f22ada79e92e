"""A shrinkage discriminant for every time point and every set of labels, in batched products."""

import numpy as np

from .._arrays import ledoit_wolf_shrinkage

_LEAST_SHRINKAGE = 1e-3  # keeps the covariance invertible where channels are copies of each other


class Discriminants:
    """The part of linear discriminant analysis that does not depend on the labels.

    Parameters
    ----------
    X : ndarray of shape (time, trial, feature)
        The training trials.

    Notes
    -----
    Let Z be one time point's standardised trials, and C = (1 - s) Z'Z / n + s I their total
    covariance, with the shrinkage s of Ledoit and Wolf [1]_. With the class means M (feature,
    class) and the diagonal matrix P of the classes' shares, the covariance within the classes is
    C - (1 - s) M P M'. By the Woodbury identity, the discriminant's weights are then

        W = C^-1 M (I - (1 - s) P M' C^-1 M)^-1.

    M is a weighted sum of the trials, so C^-1 M is the same sum of the rows of Z C^-1. That matrix
    is computed once, and a permutation of the labels then costs only products with it.

    References
    ----------
    .. [1] Ledoit and Wolf (2004). A well-conditioned estimator for large-dimensional covariance
       matrices. Journal of Multivariate Analysis 88, 365-411.
    """

    def __init__(self, X: np.ndarray) -> None:
        n, p = X.shape[1:]
        centred = X - X[:, :1]  # subtracted first, so that a constant becomes exactly 0
        offset = centred.mean(axis=1, keepdims=True)
        centred -= offset
        spread = np.sqrt(np.square(centred).mean(axis=1, keepdims=True))
        self.mean, self.scale = X[:, :1] + offset, np.where(spread > 0, spread, np.inf)
        self.standard = Z = centred / self.scale

        # Z Z' has the eigenvalues of Z'Z, and is the smaller where features outnumber trials.
        gram = (Z.mT @ Z if p <= n else Z @ Z.mT) / n
        shrinkage = ledoit_wolf_shrinkage(np.vecdot(Z, Z), np.square(gram).sum(axis=(1, 2)), p)
        shrinkage = shrinkage.clip(min=_LEAST_SHRINKAGE)[:, None, None]
        inverse = np.linalg.inv((1 - shrinkage) * gram + shrinkage * np.eye(gram.shape[1]))
        self.shrinkage, self.solved = shrinkage, Z @ inverse if p <= n else inverse @ Z

    def fit(
        self, labels: np.ndarray, n_classes: int, priors: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit each row of `labels`, which holds one class number for each trial.

        Returns the weights (time, row, class, feature) and the intercepts (time, row, class), for
        trials in their own unit. The `priors` (row, class) are by default the classes' shares.
        """
        members = (labels[:, None] == np.arange(n_classes)[:, None]).astype(float)
        shares = members.mean(axis=2)
        averaging = members / np.maximum(members.sum(axis=2, keepdims=True), 1)
        shape = (len(self.standard), *shares.shape, -1)
        means, solved = (
            (averaging.reshape(-1, labels.shape[1]) @ part).reshape(shape)
            for part in (self.standard, self.solved)
        )
        between = (1 - self.shrinkage[..., None]) * (solved @ means.mT) * shares[:, None]
        weights = np.linalg.inv(np.eye(n_classes) - between) @ solved
        priors = shares if priors is None else priors * (shares > 0)
        intercepts = np.log(np.maximum(priors, 1e-300)) - np.vecdot(weights, means) / 2
        weights /= self.scale[:, None]
        return weights, intercepts - np.vecdot(weights, self.mean[:, None])
