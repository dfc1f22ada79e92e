"""A linear classifier for each subject, under a prior that all subjects learn together."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._fitting import whole_fit, whole_update
from .._parameters import count, one_of
from .._saving import Saveable, State
from ..model_selection import inner_folds
from ._base import BaseSetDecoder, ClassWeight, Labelled, TrainingRecord
from ._empirical_bayes import Linear
from ._features import VIEWS, Tables, view_axes, views_for
from ._stacking import HeldOut, LinearModels, SubjectModel, Task, fit_subjects, predict_logits
from ._subjects import UNSEEN, Reader

_ENOUGH_HELD_OUT = 3000  # trials, beyond which further folds would not change the weights


class LinearSetDecoder(BaseSetDecoder, Saveable):
    """Classify trials with a linear model of each subject's waveforms and band powers.

    The subjects may have different electrodes. Which times and frequencies tell the classes apart
    is learned from all of them together, and which electrodes do from each alone. The penalty is
    learned too, so nothing needs tuning, and no scaler is needed. It does not use torch.

    Trials are voltages or binned spikes ``(trial, channel, time)``, counts ``(trial, channel)``,
    or features ``(trial, channel, freq, window)``. An electrode is a subject and a channel name.
    Channels that are NaN for a whole trial are filled in from the others. Bad channels, triggers
    and other sensors are not read.

    Parameters
    ----------
    views : sequence of str, optional
        The features to use. ``"waveform"`` is the values in at most 64 time bins, and
        ``"damped"`` the same, scaled down where a channel is noisy in a trial. ``"power"`` is the
        log power in half-octave bands and seven windows, and ``"local_power"`` the same after the
        channels have been decorrelated. The powers need 32 samples. By default, all that apply.
    n_splits : int, default=5
        The inner folds on which the candidate models are weighed. They keep stimuli and runs
        whole. Once 3,000 trials have been held out, the other folds are skipped.
    class_weight : dict or "balanced", optional
        Multiplies each class's probability, which is what a weighted loss would converge to.
    verbose : bool, default=True
        Show a progress bar in fits that take more than a few seconds.
    random_state : int, RandomState or None, default=None
        Seeds the inner folds.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`.
    n_features_in_ : int
        The number of channels in `fit`, padding included.

    See Also
    --------
    SetDecoder : Adds a network to this decoder.

    Notes
    -----
    Each view is a matrix of electrodes by features. Its noise is modelled with the covariance
    ``A (x) B``, a Kronecker product of one over electrodes and one over features, both with
    shrinkage [1]_. The class means get a Gaussian prior with the covariance ``G (x) S``. ``G`` is
    the subject's own. ``S`` is shared, and is a weighted sum of smooth kernels on intervals of time
    and frequency. Both maximise the marginal likelihood of the class means, by the fixed-point
    updates of the evidence framework [2]_.

    Logistic regression under that prior, the same under a less constrained one, and a linear
    discriminant with the posterior means are the candidates of a view. Subjects with the same
    channel names also get joint candidates. Non-negative weights for all candidates are fitted to
    their held-out logits, which is stacking [3]_. The weighted sum of the candidates, refitted on
    all trials, is one linear model for each subject.

    References
    ----------
    .. [1] Chen, Wiesel, Eldar and Hero (2010). Shrinkage algorithms for MMSE covariance estimation.
    .. [2] MacKay (1992). Bayesian interpolation.
    .. [3] Wolpert (1992). Stacked generalization.

    Examples
    --------
    >>> import skecog as se
    >>> rng = np.random.default_rng(0)
    >>> a, b = rng.normal(size=(60, 3, 10)), rng.normal(size=(60, 5, 10))
    >>> a[:30, 0, 4:] += 2
    >>> b[:30, 3, 4:] -= 2
    >>> X, y = se.stack_subjects({"A": a, "B": b}), np.repeat(["face", "tool"] * 2, 30)
    >>> decoder = LinearSetDecoder(random_state=0).fit(X[::2], y[::2])
    >>> decoder.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        views: Sequence[str] | None = None,
        *,
        n_splits: int = 5,
        class_weight: ClassWeight = None,
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.views = views
        self.n_splits = n_splits
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state

    @whole_fit
    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train on labelled trials.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            One subject's trials, or several subjects' from `stack_subjects`.
        y : array-like of shape (trial,)
            Class labels.
        groups : array-like of shape (trial,), optional
            Stimulus ids, if `X` does not carry them.

        Returns
        -------
        LinearSetDecoder
            This decoder.
        """
        self._fit(X, y, groups)
        return self

    @whole_update
    def adapt(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn new subjects from a few labelled trials, without the earlier data.

        The new electrodes get a model under the prior that the earlier subjects taught.
        Predictions for those subjects stay as they are.

        Parameters
        ----------
        X : DataArray or Epochs of shape (trial, channel, ...)
            Trials whose ``subject`` coordinate holds only new names.
        y : array-like of shape (trial,)
            Labels among `classes_`.
        groups : array-like of shape (trial,), optional
            Stimulus ids, if `X` does not carry them.

        Returns
        -------
        LinearSetDecoder
            This decoder.
        """
        self._adapt(X, y, groups)
        return self

    @property
    def coef_(self) -> xr.Dataset:
        """The weights on the scaled features, with one variable for each view.

        The axes are (label, electrode, [freq,] time) for waveforms, and (label, electrode, freq,
        window) for powers. ``coef_.sel(subject="A")`` gives one subject's electrodes.
        """
        check_is_fitted(self)
        models = self._models.subjects.items()
        return self._label({s: {v: m.coef for v, m in own.views.items()} for s, own in models})

    def _fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None) -> tuple[Labelled, HeldOut]:
        count("n_splits", self.n_splits, 2)
        views = [self.views] if isinstance(self.views, str) else self.views
        for view in VIEWS if views is None else views or [views]:
            one_of("views", view, VIEWS)
        trials = self._check_trials(X, reset=True)
        record, data = TrainingRecord.learn(trials, y, groups, self.class_weight)
        possible = views_for(record.shape)
        if views is not None and not set(views) <= set(possible):
            raise ValueError(f"views={self.views!r}, but trials of this shape have {possible}.")
        views = tuple(view for view in possible if views is None or view in views)
        task = self._task(data, record)
        models, held_out = fit_subjects(LinearModels(), task, record.scaling, views, self.verbose)
        self._record, self._models = record, models
        return data, held_out

    def _adapt(self, X: Any, y: ArrayLike, groups: ArrayLike | None) -> tuple[Labelled, HeldOut]:
        trials = self._check_trials(X, reset=False)
        self._record, data = self._record.extend(trials, y, groups)
        task, views = self._task(data, self._record), tuple(self._models.temporal)
        views = views or views_for(self._record.shape)
        self._models, held_out = fit_subjects(
            self._models, task, self._record.scaling, views, self.verbose
        )
        return data, held_out

    def _task(self, data: Labelled, record: TrainingRecord) -> Task:
        # Without a seed, NumPy's global generator is left alone all the same.
        seed = np.random.RandomState() if self.random_state is None else self.random_state
        settings: State = {"n_splits": self.n_splits, "stratify": True, "random_state": seed}
        folds = inner_folds(data.design, data.y, groups=data.design.values, **settings)
        enough = np.searchsorted(np.cumsum([len(valid) for _, valid in folds]), _ENOUGH_HELD_OUT)
        return Task(data.reader, data.y, len(record.classes), folds[: enough + 1])

    def _logits(self, reader: Reader) -> np.ndarray:
        log_priors, logits = self._known_logits(reader)
        new = np.flatnonzero(reader.subjects == UNSEEN)
        if len(new):
            raise ValueError(
                f"Trial {new[0]} of X is of none of the subjects {self._record.roster.subjects}"
                ". Name a known subject with as_trials(X, subject=...), or teach a new one with "
                "adapt(X, y)."
            )
        return log_priors + logits

    def _known_logits(self, reader: Reader) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's log priors, and the output of its subject's model, or 0 if it has none."""
        record, subjects = self._record, self._models.subjects
        log_priors = np.tile(record.log_priors, (len(reader), 1))
        for subject, model in subjects.items():
            log_priors[reader.subjects == subject] = model.log_priors
        models = {subject: model.views for subject, model in subjects.items()}
        rows = np.flatnonzero(np.isin(reader.subjects, list(models)))
        return log_priors, predict_logits(models, record.scaling, reader, rows, len(record.classes))

    def _label(self, by_subject: dict[int, Tables]) -> xr.Dataset:
        """Join each subject's (class, electrode, feature) arrays, and name their axes."""
        record, roster, variables = self._record, self._record.roster, {}
        for view in next(iter(by_subject.values())):
            values = np.concatenate([own[view] for own in by_subject.values()], axis=1)
            axes = view_axes(view, record.layout, record.shape)
            axes = {dim: centres for dim, centres in axes.items() if len(centres) > 1}
            values = values.reshape(*values.shape[:2], *map(len, axes.values()))
            variables[view] = xr.DataArray(values, axes, ("label", "electrode", *axes))
        pairs = [(roster.subjects[s], name) for s in by_subject for name in roster.electrodes[s]]
        subjects, names = zip(*pairs, strict=True)
        coords: State = {"label": record.classes, "electrode": list(names)}
        labelled = xr.Dataset(variables, coords)
        if set(subjects) == {None}:
            return labelled
        return labelled.assign_coords(subject=("electrode", list(subjects))).set_xindex("subject")

    def _get_state(self) -> State:
        return {"input": self._input_state(), "linear": self._model_state()}

    def _set_state(self, state: State) -> None:
        self._set_input_state(state["input"])
        saved = state["linear"]
        subjects = {
            own["subject"]: SubjectModel(
                own["log_priors"],
                {view: Linear(**model) for view, model in own["views"].items()},
            )
            for own in saved["subjects"]
        }
        self._models = LinearModels(subjects, saved["temporal"], saved["stacking_weights"])

    def _model_state(self) -> State:
        def plain(models: dict[str, Linear]) -> State:
            return {view: {"coef": m.coef, "intercept": m.intercept} for view, m in models.items()}

        return {
            "subjects": [
                {
                    "subject": subject,
                    "log_priors": own.log_priors,
                    "views": plain(own.views),
                }
                for subject, own in self._models.subjects.items()
            ],
            "temporal": self._models.temporal,
            "stacking_weights": self._models.weights,
        }
