"""A permutation test whose null keeps repeats, blocks and subjects as they are."""

from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
import xarray as xr
from joblib import parallel_config
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import check_cv, cross_val_score
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.parallel import Parallel, delayed

from .._arrays import centre_for_sign_flips, group_means, take_rows
from .._parallel import on_cluster, receive, share
from .._parameters import whole_number
from .._warnings import warn
from ..trials import unwrap
from ._exchange import Exchangeability
from ._labels import find_classes, find_codes, is_constant, lone_classes, n_rows
from ._repeats import content_groups, sketch
from ._splits import RunKFold, StimulusKFold

Move = Literal["permute X", "permute y", "flip y"]


def stimulus_permutation_test_score(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    *,
    groups: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
    match_repeats: bool = True,
) -> tuple[float, np.ndarray, float]:
    """Test a cross-validated score against labels permuted by whole stimuli.

    The call and result are those of scikit-learn's ``permutation_test_score``, with
    ``p = (1 + number of permutations that score as well) / (1 + n_permutations)``.

    All repeats of a stimulus get the same new label, in every subject. For an encoder, whose `y`
    differs between repeats, the images or features in `X` trade places instead. What may trade
    with what follows from the trials' ``stimulus``, ``subject``, ``run`` and ``onset``: see
    `Exchangeability`. Labels that were given to whole runs or stretches of time are permuted in
    those blocks. A warning says so where the design leaves part of an effect untested.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator or pipeline.
    X : array-like, DataArray or Epochs of shape (n_trials, ...)
        Trials, images or features.
    y : array-like or DataArray of shape (n_trials, ...)
        Labels, images or responses.
    groups : array-like of shape (n_trials,), optional
        Stimulus ids, in place of the ``stimulus`` coordinate. They also go to `cv`; with a
        `RunKFold` they are therefore runs.
    blocks : array-like of shape (n_trials,), optional
        Exchangeability blocks. Stimuli (single trials, without ids) are permuted within each
        block. If each block has a single label, whole blocks are permuted within each subject.
    cv : int, splitter or iterable, optional
        An integer means ``StimulusKFold(cv)``; the default is 5.
    n_permutations : int, default=100
        Number of permutations.
    n_jobs : int, optional
        Permutations to run at once. On a Dask cluster, each worker receives the data once.
    random_state : int, RandomState or None, default=0
        Seed. The result does not depend on `n_jobs`.
    verbose : int, default=0
        joblib's verbosity.
    scoring : str or callable, optional
        One score; by default, the estimator's own.
    params : dict, optional
        Passed to the estimator's ``fit``.
    match_repeats : bool, default=True
        Trade only among stimuli with like numbers of repeats, so that the class proportions
        hold in trials as well as in stimuli.

    Returns
    -------
    score : float
        The mean score over the folds, with the true labels.
    permutation_scores : ndarray of shape (n_permutations,)
        The same for each permutation.
    pvalue : float
        At best ``1 / (1 + n_permutations)``.

    Notes
    -----
    A permutation tests independence, which fails if an encoder's responses are merely noisier for
    some kinds of image. Where the spread of the responses grows with that of the features, the
    images therefore stay in place, and the responses to a random half of them are mirrored about
    their centre. That wild bootstrap [1]_ keeps each image's noise and removes any tuning.

    A decoder is tested for any information about the label. A class that is merely noisier can be
    decoded above chance, even by a linear model, and that counts. To test whether the classes
    differ in their mean response, use `skecog.stats.selective` or `skecog.stats.cluster_test`.

    References
    ----------
    .. [1] Wu (1986). Jackknife, bootstrap and other resampling methods in regression analysis.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from skecog import stimulus_permutation_test_score
    >>> stimulus = np.repeat(np.arange(20), 3)
    >>> y = stimulus % 2
    >>> X = np.random.default_rng(0).normal(size=(60, 2)) + 4 * y[:, None]
    >>> score, null, p = stimulus_permutation_test_score(
    ...     RidgeClassifier(), X, y, groups=stimulus, cv=2, n_permutations=19)
    >>> score, p
    (1.0, 0.05)
    """
    whole_number("n_permutations", n_permutations, 1)
    X, y = unwrap(X), unwrap(y)
    if y is None or n_rows(X) != n_rows(y):
        raise ValueError(f"y must have one row for each of the {n_rows(X)} trials of X.")
    if cv is None or isinstance(cv, Integral):
        cv = StimulusKFold(5 if cv is None else int(cv), stratify=is_classifier(estimator))
    cv = check_cv(cv)
    ids = (params or {}).get("groups") if groups is None else groups  # as metadata routing has it
    next(iter(cv.split(X, y, ids)))  # the splitter's own complaints are the clearer ones
    exchange, move = _choose_null(
        estimator, X, y, ids, blocks, isinstance(cv, RunKFold), match_repeats
    )
    options = {"cv": cv, "scoring": scoring, "groups": groups, "params": params}
    test = share(_Test(estimator, X, y, exchange, move, options))

    seeds = check_random_state(random_state).randint(2**31, size=n_permutations)
    run = Parallel(n_jobs=n_jobs, verbose=verbose)
    scores = np.array(run(delayed(_score)(test, seed) for seed in [None, *seeds]))
    if np.isnan(scores).any():
        raise ValueError(
            f"scoring={scoring!r} gave NaN in some fold, which may lack a class. "
            "Use fewer folds, or a score such as accuracy."
        )
    score, null = scores[0], scores[1:]
    # Equal scores may differ in their last bits, as the folds are summed in another order.
    as_good = (null >= score - 1e-12 * abs(score)).sum()
    return float(score), null, float((as_good + 1) / (n_permutations + 1))


def _choose_null(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    groups: ArrayLike | None,
    blocks: ArrayLike | None,
    by_run: bool,
    match_repeats: bool,
) -> tuple[Exchangeability, Move]:
    """What may be exchanged, and how the data are changed. With `by_run`, groups are runs."""
    runs, groups = (groups, None) if by_run else (None, groups)
    stimuli = find_codes("stimulus", X, y, groups)
    moves_X = not is_classifier(estimator) and _is_encoder(X, y, stimuli)
    trials, shown = (y, X) if moves_X else (X, y)
    exchange = Exchangeability.from_trials(
        trials, shown, groups=groups, runs=runs, blocks=blocks, match_repeats=match_repeats
    )
    if stimuli is None and blocks is None and find_codes("run", X, y, runs) is None:
        raise ValueError(
            "No stimulus ids were found, so it is not known what to permute. Pass groups=, or "
            "label the trials with as_trials(..., stimulus=ids). Where labels were given to "
            "blocks of trials, pass each trial's block as blocks=."
        )
    classes = find_classes(y, n_rows(y)) if is_classifier(estimator) else None
    if classes is not None and lone_classes(classes, exchange.units).all():
        raise ValueError(
            "Each class is a single stimulus or block, so permuting them would only rename the "
            "classes. To permute single trials, drop the stimulus ids and pass cv=RunKFold() "
            "with each trial's run."
        )
    exchange.check_something_moves(shown)
    for note in exchange.notes:
        warn(note)
    if not moves_X:
        return exchange, "permute y"
    may_flip = not get_tags(estimator).target_tags.positive_only
    return exchange, "flip y" if may_flip and _noise_follows(X, y, exchange) else "permute X"


def _noise_follows(X: Any, y: Any, exchange: Exchangeability) -> bool:
    """Whether the responses to unusual images vary more than those to others of their stratum.

    A score's variance depends on the products of those sizes, which a permutation would change.
    """
    sizes = []
    for values in X, np.reshape(np.asarray(y), (n_rows(y), -1)):
        if (points := sketch(values)) is None:
            return False
        means = group_means(points, exchange.units)
        size = np.square(means - group_means(means, exchange.strata)[exchange.strata]).sum(axis=1)
        sizes.append(size / (size.mean() or 1))
    chance = group_means(sizes[0], exchange.strata) * group_means(sizes[1], exchange.strata)
    return bool(np.mean(sizes[0] * sizes[1]) > 1.1 * chance[exchange.strata].mean())


def _is_encoder(X: Any, y: Any, stimuli: np.ndarray | None) -> bool:
    """Whether `X` describes the stimuli and `y` holds the responses."""
    if stimuli is None or stimuli.max() + 1 == len(stimuli):
        is_signal = ["channel" in getattr(array, "dims", ()) for array in (X, y)]
        return is_signal == [False, True]
    return is_constant(content_groups(X), stimuli) and not is_constant(content_groups(y), stimuli)


@dataclass(frozen=True)
class _Test:
    """All that the permutations have in common."""

    estimator: BaseEstimator
    X: Any
    y: Any
    exchange: Exchangeability
    move: Move
    options: dict[str, Any]  # for cross_val_score


def _score(shared: Any, seed: int | None) -> float:
    test: _Test = receive(shared)
    X, y = test.X, test.y
    if seed is not None:
        rng = np.random.default_rng(seed)
        if test.move == "permute X":
            X = _permuted(X, test.exchange.draw(rng))
        elif test.move == "permute y":
            y = _permuted(y, test.exchange.draw(rng))
        else:
            y = _flip(y, test.exchange, rng)
    # On a cluster the folds would become tasks, each of which would send the data again.
    with parallel_config(backend="sequential") if on_cluster() else nullcontext():
        return cross_val_score(test.estimator, X, y, error_score="raise", **test.options).mean()


def _flip(y: Any, exchange: Exchangeability, rng: np.random.Generator) -> Any:
    """Mirror the responses to a random half of the stimuli about their stratum's centre."""
    flipped, strata = np.array(y, dtype=float, order="C"), exchange.strata[exchange.units]
    table = flipped.reshape(len(flipped), -1)
    chosen = (rng.random(len(exchange.strata)) < 0.5)[exchange.units]
    for stratum, mean in enumerate(group_means(table, strata)):
        own = strata == stratum
        centre = mean + centre_for_sign_flips(np.nan_to_num(table[own] - mean))
        table[own & chosen] = 2 * centre - table[own & chosen]
    return y.copy(data=flipped, deep=False) if isinstance(y, xr.DataArray) else flipped


def _permuted(array: Any, donors: np.ndarray) -> Any:
    if isinstance(array, xr.DataArray):  # each trial keeps its own run, subject and stimulus
        return array.copy(data=array.data[donors], deep=False)
    return take_rows(array.tocsr() if issparse(array) else array, donors)
