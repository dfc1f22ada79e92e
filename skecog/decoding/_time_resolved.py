"""Decode at each time point, and test the scores with one correction over all of them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils.multiclass import type_of_target

from .._parallel import parallel_map
from .._parameters import whole_number
from .._warnings import warn
from ..model_selection import (
    Exchangeability,
    Split,
    TrainingStimuli,
    inner_folds,
    refuse_training_stimuli,
)
from ..stats import max_p_values
from ..trials import Trials, find_absent, read_trials, subject_rows, trial_coord, unwrap
from ._discriminant import Discriminants

Scorer = Callable[[BaseEstimator, np.ndarray, np.ndarray], float]

_TASK_VALUES = 2**20  # the most that any one array of a task should hold
_SHARING_TIMES = 16  # at which one task trains, to make up for copying all times of its test trials


def time_resolved_scores(
    X: Any,
    y: ArrayLike,
    estimator: BaseEstimator | None = None,
    *,
    cv: int | BaseCrossValidator | Iterable[Split] = 5,
    groups: ArrayLike | None = None,
    generalize: bool = False,
    scoring: str | Scorer | None = None,
    n_permutations: int = 0,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> xr.Dataset:
    """Cross-validate a decoder at each time point.

    Each subject of a stack gets decoders of its own. Bad and trigger channels are not read. Where
    a channel is absent, its mean over the subject's other trials stands in.

    Parameters
    ----------
    X : array, DataArray or mne.Epochs of shape (trial, channel[, freq], time)
        Voltages, band power or counts. The last axis may be ``window`` instead.
    y : array of shape (trial,)
        Classes, or numbers for a regressor.
    estimator : classifier or regressor, optional
        It gets plain (trial, feature) arrays. The default is linear discriminant analysis with
        Ledoit-Wolf shrinkage, which is fitted for all times and permutations at once.
    cv : int, splitter or iterable of (train, test), default=5
        An integer gives at most that many folds of whole stimuli, blocks or runs, as the trials'
        labels require. For a score other than accuracy, it gives no more than the smallest class
        can fill. Folds that divide the repeats of a stimulus are refused.
    groups : array of shape (trial,), optional
        Stimulus ids, in place of the ``stimulus`` coordinate.
    generalize : bool, default=False
        Also test each time's decoder at every other time (temporal generalisation [1]_).
    scoring : str or callable, optional
        As in scikit-learn; by default accuracy or R^2. With the default estimator, ``"accuracy"``,
        ``"balanced_accuracy"`` and ``"roc_auc"`` are far faster than the others.
    n_permutations : int, default=0
        Permutations of `y`, each with a refit. They run on a Dask cluster if joblib uses one.
    random_state : int, optional
        Seed of the folds and permutations.
    n_jobs : int, optional
        Threads. By default, all cores.

    Returns
    -------
    xarray.Dataset
        score : ([subject,] time[, test_time])
            The mean over the folds.
        chance : ([subject])
            The score of a model that knows only the training labels: for accuracy, the share of
            the commonest class.
        p_value : like `score`, with permutations
            One-sided, and corrected over all times and subjects.
        mean_score, mean_p_value : (time[, test_time]), for a stack
            The mean over subjects, and its test. That speaks of these subjects, not of a
            population.

    Notes
    -----
    Labels are permuted as `~skecog.model_selection.Exchangeability` allows, and within the folds,
    which therefore keep their class counts. The correction is by the maximum statistic [2]_, so a
    significant time point may be read on its own.

    References
    ----------
    .. [1] King and Dehaene (2014). Characterizing the dynamics of mental representations: the
       temporal generalization method. Trends in Cognitive Sciences 18, 203-210.
    .. [2] Nichols and Holmes (2002). Nonparametric permutation tests for functional
       neuroimaging. Human Brain Mapping 15, 1-25.

    Examples
    --------
    >>> from skecog import as_trials, time_resolved_scores
    >>> y, X = np.arange(40) % 2, np.random.default_rng(0).normal(size=(40, 3, 4))
    >>> X[:, :, 2:] += 3 * y[:, None, None]
    >>> result = time_resolved_scores(as_trials(X, sfreq=10, tmin=0), y, n_permutations=99)
    >>> result.time[result.p_value <= 0.05].values
    array([0.2, 0.3])
    """
    whole_number("n_permutations", n_permutations, 0)
    X, y = unwrap(X), np.asarray(y)
    trials = read_trials(X)
    classify = estimator is None or is_classifier(estimator)
    _check_data(trials, y, estimator)
    X, groups = _without_class_ids(X, y, groups) if classify else (X, groups)
    exchange = Exchangeability.from_trials(X, y, groups=groups)
    if classify and isinstance(cv, Integral) and scoring not in (None, "accuracy"):
        cv = min(whole_number("cv", cv, 2), _smallest_class(X, y, exchange.units))
    folds = _make_folds(X, y, cv, groups, exchange.units, classify, random_state)
    targets = _permute(y, exchange, folds, n_permutations, random_state)

    subjects = subject_rows(trial_coord(X, "subject"), len(y))
    scores, chances = [], []
    for name, rows in subjects.items():
        own = _restrict(folds, rows, name)
        usage = np.bincount(np.concatenate([train for train, _ in own]), minlength=len(rows))
        job = _Job(_read(trials, rows), targets[:, rows], usage, estimator, scoring, generalize)
        scores.append(job.cross_validate(own, n_jobs))
        chances.append(_chance(y[rows], own, classify, scoring))
    stacked = len(subjects) > 1 or "electrode" in trials.coords
    result = _label(np.stack(scores), np.array(chances), trials, generalize, stacked)
    default = "accuracy" if classify else "r2"
    result.attrs["scoring"] = "" if callable(scoring) else scoring or default
    return result.assign_coords(subject=list(subjects)) if stacked else result.squeeze("subject")


def _check_data(trials: Trials, y: np.ndarray, estimator: BaseEstimator | None) -> None:
    if trials.values.ndim < 3 or trials.layout.dims[-1] not in {"time", "window"}:
        raise ValueError(
            f"X has the axes {trials.layout.dims} after trial, but needs channels first and time "
            "or window last."
        )
    if y.shape != (len(trials),) or pd.isna(y).any():
        raise ValueError(
            f"y has the shape {y.shape}. Give one value, not NaN, for each of {len(trials)} trials."
        )
    if estimator is None and y.dtype.kind == "f" and type_of_target(y) == "continuous":
        raise ValueError(
            "y holds measurements, but the default estimator is a classifier. Pass a regressor, "
            "such as estimator=make_pipeline(StandardScaler(), RidgeCV())."
        )
    if len(pd.unique(y)) < 2:
        raise ValueError(f"y is {y[0]!r} throughout, so there is nothing to decode.")


def _without_class_ids(
    X: Any, y: np.ndarray, groups: ArrayLike | None
) -> tuple[Any, ArrayLike | None]:
    """Drop the ids if each subject saw one stimulus of a class: single trials are then the units.

    If any class has several, the null must still move whole stimuli.
    """
    ids = trial_coord(X, "stimulus") if groups is None else np.asarray(groups)
    if ids is None or ids.shape != y.shape:
        return X, groups
    if any(sizes.max() > 1 or len(sizes) == 1 for sizes in _class_sizes(X, y, ids)):
        return X, groups
    return X.drop_vars("stimulus", errors="ignore") if isinstance(X, xr.DataArray) else X, None


def _smallest_class(X: Any, y: np.ndarray, units: np.ndarray) -> int:
    """The most folds that can each test every class, leaving aside those that none can test."""
    sizes = np.hstack(_class_sizes(X, y, units))
    return int(sizes[sizes > 1].min(initial=max(len(y), 2)))


def _class_sizes(X: Any, y: np.ndarray, units: np.ndarray) -> list[pd.Series]:
    """For each subject, the number of distinct `units` in each of its classes."""
    by_subject = subject_rows(trial_coord(X, "subject"), len(y)).values()
    return [pd.Series(units[rows]).groupby(y[rows]).nunique() for rows in by_subject]


def _make_folds(
    X: Any,
    y: np.ndarray,
    cv: int | BaseCrossValidator | Iterable[Split],
    groups: ArrayLike | None,
    units: np.ndarray,
    classify: bool,
    seed: int | None,
) -> list[Split]:
    if isinstance(cv, Integral):
        n_splits = whole_number("cv", cv, 2)
        return inner_folds(
            X,
            y,
            groups=units,
            n_splits=n_splits,
            stratify=classify,
            complete=True,
            random_state=seed,
        )
    rows = np.arange(len(y))  # given folds may be masks or lists
    folds = [(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)]
    labelled = X if isinstance(X, xr.DataArray) else xr.DataArray(X).rename(dim_0="trial")
    some = labelled[..., :: max(labelled.shape[-1] // 4, 1)]  # enough to tell the trials apart
    if groups is not None:
        some = some.assign_coords(stimulus=("trial", np.asarray(groups)))
    with refuse_training_stimuli():
        for train, test in folds:
            TrainingStimuli.from_trials(some[train]).check(some[test])
    return folds


def _permute(
    y: np.ndarray, exchange: Exchangeability, folds: list[Split], n: int, seed: int | None
) -> np.ndarray:
    """The true targets and `n` permutations of them, (1 + n, trial)."""
    if n == 0:
        return y[None]
    # The folds were balanced for the true labels. Labels that moved between folds would be less
    # balanced, score lower, and so make the true ones look significant.
    tested_in, numbers = np.zeros(len(y), int), dict[bytes, int]()
    for train, test in folds:  # folds that train on the same trials count as one
        tested_in[test] = numbers.setdefault(train.tobytes(), len(numbers) + 1)
    by_unit = pd.Series(tested_in).groupby(exchange.units)
    fold_of_unit = np.where(by_unit.nunique() == 1, by_unit.first(), 0)
    if len(numbers) < len(fold_of_unit):  # leaving one unit out does not depend on the labels
        strata = pd.factorize(exchange.strata * (len(folds) + 1) + fold_of_unit)[0]
        exchange = Exchangeability(exchange.units, strata, exchange.notes)
    exchange.check_something_moves(y)
    for note in exchange.notes:
        warn(note)
    rng = np.random.default_rng(seed)
    return np.stack([y, *(y[exchange.draw(rng)] for _ in range(n))])


def _restrict(folds: list[Split], rows: np.ndarray, subject: object) -> list[Split]:
    """The folds that test one subject, as indices into its `rows`."""
    own = [(np.flatnonzero(np.isin(rows, a)), np.flatnonzero(np.isin(rows, b))) for a, b in folds]
    own = [(train, test) for train, test in own if len(test)]
    if not own or min(len(train) for train, _ in own) < 2:
        raise ValueError(
            f"cv leaves subject {subject!r} without trials to train or to test on. Pass an "
            "integer, StimulusKFold or RunKFold, which divide every subject."
        )
    return own


def _read(trials: Trials, rows: np.ndarray) -> np.ndarray:
    """One subject's neural channels as (time, trial, feature), with absent ones filled in."""
    values = trials.read(slice(None) if len(rows) == len(trials) else rows)
    present = trials.neural_mask()[rows] & ~find_absent(values, trials.layout, rows)
    if not present.any(axis=1).all():
        raise ValueError(f"X has no usable channel in trial {rows[present.any(axis=1).argmin()]}.")
    if not present.all():
        values, present = values[:, present.any(axis=0)], present[:, present.any(axis=0)]
        for channel in np.flatnonzero(~present.all(axis=0)):
            known = present[:, channel]
            values[~known, channel] = values[known, channel].mean(axis=0)
    return np.ascontiguousarray(np.moveaxis(values, -1, 0)).reshape(values.shape[-1], len(rows), -1)


class _Task(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    times: range  # at which to train
    step: int  # times that are trained at once


@dataclass(frozen=True)
class _Job:
    """One subject's `values` (time, trial, feature), and `targets` (permutation, trial)."""

    values: np.ndarray
    targets: np.ndarray
    usage: np.ndarray  # how many folds train on each trial
    estimator: BaseEstimator | None
    scoring: str | Scorer | None
    generalize: bool

    def cross_validate(self, folds: list[Split], n_jobs: int | None) -> np.ndarray:
        """The mean over the folds, (permutation, time, test time), with 1 test time or all."""
        n_times, n_trials, n_features = self.values.shape
        n_tested = n_times if self.generalize else 1
        per_time = n_trials * max(n_features, n_tested)
        step = max(_TASK_VALUES // per_time, 1) if self.estimator is None else 1
        size = step * math.ceil(_SHARING_TIMES / step) if self.generalize else step
        parts = [range(n_times)[t : t + size] for t in range(0, n_times, size)]
        tasks = [_Task(*fold, times, step) for fold in folds for times in parts]
        total = np.zeros((len(self.targets), n_times, n_tested), np.float32)
        results = parallel_map(_Job.score, tasks, n_jobs, shared=[self])
        for task, scores in zip(tasks, results, strict=True):
            total[:, task.times] += scores
        if np.isnan(total).any():
            raise ValueError(
                f"scoring={self.scoring!r} gave NaN in some fold, which may lack a class. Use "
                "fewer folds, or a score such as accuracy."
            )
        return total / len(folds)

    def score(self, task: _Task) -> np.ndarray:
        """Train at the task's times, and return the scores (permutation, time, test time)."""

        def take(times: range, rows: np.ndarray) -> np.ndarray:
            return self.values[times.start : times.stop].take(rows, 1).astype(float, copy=False)

        score = self._score_discriminants if self.estimator is None else self._score_estimator
        test = take(range(len(self.values)) if self.generalize else task.times, task.test)
        parts = (task.times[t : t + task.step] for t in range(0, len(task.times), task.step))
        return np.hstack([score(take(times, task.train), test, task) for times in parts])

    def _score_estimator(self, train: np.ndarray, test: np.ndarray, task: _Task) -> np.ndarray:
        scorer = check_scoring(self.estimator, self.scoring)
        scores = []
        for y in self.targets:
            model = clone(self.estimator).fit(train[0], y[task.train])
            scores.append([[scorer(model, X, y[task.test]) for X in test]])
        return np.array(scores)

    def _score_discriminants(self, train: np.ndarray, test: np.ndarray, task: _Task) -> np.ndarray:
        classes = np.unique(self.targets[0])
        models, (n_times, _, n_features) = Discriminants(train), train.shape
        n_tested = len(test) if self.generalize else 1
        width = max(n_tested * len(task.test), n_features, len(task.train) // n_times)
        n_chunks = math.ceil(len(self.targets) * n_times * len(classes) * width / _TASK_VALUES)
        scores = []
        for targets in np.array_split(self.targets, min(n_chunks, len(self.targets))):
            labels = np.searchsorted(classes, targets)
            # A class that is short in one training set is in surplus in its test set, so the
            # priors come from all of them together.
            priors = np.array([np.bincount(row, self.usage, len(classes)) for row in labels])
            if self.scoring == "balanced_accuracy":
                priors[:] = 1
            weights, intercepts = models.fit(labels[:, task.train], len(classes), priors)
            if self.generalize:
                decisions = weights.reshape(-1, n_features) @ test.reshape(-1, n_features).T
            else:
                decisions = weights.reshape(n_times, -1, n_features) @ test.mT
            decisions = decisions.reshape(*intercepts.shape, n_tested, -1)
            decisions += intercepts[..., None, None]
            by_class = decisions.transpose(2, 1, 0, 3, 4)
            scores.append(_score_decisions(by_class, labels[:, task.test], classes, self.scoring))
        return np.concatenate(scores)


def _score_decisions(
    decisions: np.ndarray, labels: np.ndarray, classes: np.ndarray, scoring: str | Scorer | None
) -> np.ndarray:
    """Score (class, permutation, time, test time, trial) against labels (permutation, trial)."""
    members = labels[:, None] == np.arange(len(classes))[:, None]
    counts = members.sum(axis=2)
    if scoring == "roc_auc" and len(classes) == 2:  # Mann and Whitney's U, from the sum of ranks
        ranks = rankdata(decisions[1] - decisions[0], axis=-1)
        n_negative, n_positive = counts.T[..., None, None]
        u = np.vecdot(ranks, members[:, None, None, 1]) - n_positive * (n_positive + 1) / 2
        return u / np.where(n_negative * n_positive > 0, n_negative * n_positive, np.nan)
    if scoring in {None, "accuracy", "balanced_accuracy"}:
        # This is argmax, which NumPy computes slowly along any axis but the last.
        best, predicted = decisions[0], np.zeros(decisions.shape[1:], np.int16)
        for number in range(1, len(classes)):
            np.maximum(predicted, (decisions[number] > best) * np.int16(number), out=predicted)
            best = np.maximum(best, decisions[number])
        right = predicted == labels[:, None, None].astype(np.int16)
        if scoring != "balanced_accuracy":
            return np.count_nonzero(right, axis=-1) / labels.shape[1]
        weights = 1 / np.take_along_axis(counts, labels, 1) / (counts > 0).sum(1, keepdims=True)
        return np.vecdot(right, weights[:, None, None])
    model = _Decisions()
    model.classes_ = classes
    scorer, scores = check_scoring(model, scoring), np.empty(decisions.shape[1:-1])
    for index in np.ndindex(scores.shape):
        scores[index] = scorer(model, decisions[:, *index].T, classes[labels[index[0]]])
    return scores


class _Decisions(ClassifierMixin, BaseEstimator):
    """Lets any scikit-learn scorer read decision values (trial, class), which it takes for X."""

    classes_: np.ndarray

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_Decisions":
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(axis=1)]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return softmax(X, axis=1)


def _chance(
    y: np.ndarray, folds: list[Split], classify: bool, scoring: str | Scorer | None
) -> float:
    dummy = DummyClassifier() if classify else DummyRegressor()
    scorer, X = check_scoring(dummy, scoring), np.zeros((len(y), 1))
    if classify:  # the commonest class of one training set tends to be the rarest in its test set
        trained = np.concatenate([train for train, _ in folds])
        dummy.fit(X[trained], y[trained])
        return float(np.mean([scorer(dummy, X[test], y[test]) for _, test in folds]))
    return float(np.mean([scorer(dummy.fit(X[a], y[a]), X[b], y[b]) for a, b in folds]))


def _p_values(scores: np.ndarray) -> np.ndarray:
    """Correct (subject, permutation, time, test time) over all but the permutations."""
    # Standardised, or the subject with the fewest trials would supply most of the maxima. The
    # true labels count as one of the permutations, which keeps the test exact.
    axes = (1, 2, 3)
    mean, spread = scores.mean(axes, keepdims=True), scores.std(axes, keepdims=True)
    maxima = ((scores[:, 1:].max((2, 3), keepdims=True) - mean) / (spread + 1e-12)).max(0).ravel()
    observed = (scores[:, :1] - mean) / (spread + 1e-12)
    return max_p_values(observed[:, 0] - 1e-4, maxima)  # equal scores differ in their last bits


def _label(
    scores: np.ndarray, chances: np.ndarray, trials: Trials, generalize: bool, stacked: bool
) -> xr.Dataset:
    """Name the axes of (subject, permutation, time, test time), and add the tests."""
    time = trials.layout.dims[-1]
    dims = ("subject", time, f"test_{time}")
    variables = {"score": (dims, scores[:, 0].astype(float)), "chance": (dims[:1], chances)}
    if stacked:
        variables["mean_score"] = dims[1:], scores[:, 0].mean(axis=0, dtype=float)
    if scores.shape[1] > 1:
        variables["p_value"] = dims, _p_values(scores)
    if scores.shape[1] > 1 and stacked:
        variables["mean_p_value"] = dims[1:], _p_values(scores.mean(axis=0, keepdims=True))[0]
    coords = {name: coord for name, coord in trials.layout.coords.items() if coord[0] == (time,)}
    result = xr.Dataset(variables, coords)
    if not generalize:
        return result.squeeze(dims[2])
    return result.assign_coords({dims[2]: coords[time][1]} if time in coords else {})
