"""A linear classifier for each subject, under a prior that all subjects learn together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._fitting import whole_fit, whole_update
from .._parameters import one_of, whole_number
from .._saving import Saveable, State
from ..model_selection import inner_folds
from ..trials import TrialsLike
from ._base import BaseSetDecoder, ClassWeight, LabelledTrials, TrainingRecord
from ._empirical_bayes import Linear
from ._features import VIEWS, Scaling, Tables, channel_views, view_axes, views_for
from ._gain import GAIN_CORRECTIONS
from ._stacking import (
    HeldOut,
    LinearModels,
    SubjectModel,
    Task,
    fit_subjects,
    predict_logits,
    stack,
)
from ._subjects import UNSEEN, Reader, sample

TRANSFERS = ("auto", "names", "positions", None)

_TRANSFER_TRIALS = 300  # on which the weight of transfer is fitted
_WORTH_HAVING = 0.02  # the accuracy for which the independence of any gain is given up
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
    gain_correction : {"auto", "trial", "batch", None}, default="auto"
        How to undo another gain at `predict`. ``"trial"`` divides each trial by its overall size,
        in `fit` too, so that no gain or unit changes a prediction. ``"batch"`` keeps the sizes. It
        rescales a subject's trials together, and warns, if there are at least 20 and no mix of
        classes explains their size. ``"auto"`` takes ``"batch"`` for counts, for trials of under
        32 values, and if a second, smaller fit shows it to be over two points more accurate;
        otherwise ``"trial"``. Except with ``"trial"``, values ten times off those in `fit` are an
        error.
    transfer : {"auto", "names", "positions", None}, default="auto"
        How a new subject's channels are matched to the electrodes of known subjects, whose
        models then predict for it. ``"auto"`` goes by positions where both have them, and
        otherwise by names, and warns. Positions must be in one space and unit, and match within
        three quarters of the electrodes' spacing.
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
    transfer_weight_ : float
        The factor on the known subjects' logits for a new subject. It is fitted by predicting
        each known subject from the others, and is near 0 if matching electrodes proved to have
        nothing in common. Where no two known subjects match, it is 1, and untested.
    n_features_in_ : int
        The number of channels in `fit`, padding included.

    See Also
    --------
    SetDecoder : Adds a network to this decoder.
    skecog.plotting.PatternDisplay : Draws `patterns_`.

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

    The class priors follow the training trials, but not an imbalance that a split may have made:
    one that is within chance, or a difference of one stimulus between the classes.

    A weight may serve only to cancel noise, so `coef_` does not show where the classes differ.
    `patterns_` does [4]_.

    References
    ----------
    .. [1] Chen, Wiesel, Eldar and Hero (2010). Shrinkage algorithms for MMSE covariance estimation.
    .. [2] MacKay (1992). Bayesian interpolation.
    .. [3] Wolpert (1992). Stacked generalization.
    .. [4] Haufe and others (2014). On the interpretation of weight vectors of linear models in
       multivariate neuroimaging.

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
    >>> face = decoder.patterns_["waveform"].sel(subject="B", label="face")
    >>> abs(face).mean("time").idxmax("electrode").item()
    '3'
    """

    def __init__(
        self,
        views: Sequence[str] | None = None,
        *,
        gain_correction: str | None = "auto",
        transfer: str | None = "auto",
        n_splits: int = 5,
        class_weight: ClassWeight = None,
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.views = views
        self.gain_correction = gain_correction
        self.transfer = transfer
        self.n_splits = n_splits
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state

    @whole_fit
    def fit(self, X: TrialsLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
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
    def adapt(self, X: TrialsLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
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

    @property
    def patterns_(self) -> xr.Dataset:
        """The activation patterns of ``"waveform"`` and ``"power"``, with the axes of `coef_`.

        Each value is the covariance of a feature with the standardised logit of a class, over
        the training trials: how many of its standard deviations the feature lies higher in a
        trial that looks like that class.
        """
        check_is_fitted(self)
        patterns = {s: own.patterns for s, own in self._models.subjects.items() if own.patterns}
        if not patterns:
            raise AttributeError(
                'patterns_ needs the view "waveform" or "power", and a file of format 1 has none. '
                "Fit again."
            )
        return self._label(patterns)

    def _fit(
        self, X: TrialsLike, y: ArrayLike, groups: ArrayLike | None
    ) -> tuple[LabelledTrials, HeldOut]:
        whole_number("n_splits", self.n_splits, 2)
        one_of("gain_correction", self.gain_correction, GAIN_CORRECTIONS)
        one_of("transfer", self.transfer, TRANSFERS)
        views = [self.views] if isinstance(self.views, str) else self.views
        for view in VIEWS if views is None else list(views) or [""]:
            one_of("views", view, VIEWS)
        trials = self._check_trials(X, reset=True)
        record, data = TrainingRecord.learn(
            trials, y, groups, self.class_weight, gain_correction=self.gain_correction
        )
        possible = views_for(record.shape)
        if views is not None and not set(views) <= set(possible):
            raise ValueError(f"views={self.views!r}, but trials of this shape have {possible}.")
        views = tuple(view for view in possible if views is None or view in views)
        fit = partial(fit_subjects, LinearModels(), self._task(data, record), verbose=self.verbose)
        models, held_out = fit(record.scaling, views)
        if self.gain_correction == "auto" and record.scaling.gain.mode == "trial":
            # Dividing by the size harms if that tells the class, or follows noise that the model
            # could cancel. Two of the views are enough to show it.
            unscaled = Scaling.learn(data.reader, data.y, "batch")
            probed = tuple(view for view in views if view in channel_views(record.shape)) or views
            if _clearly_better(fit(unscaled, probed)[1], held_out, data.y):
                record = replace(record, scaling=unscaled)
                models, held_out = fit(unscaled, views)
        if self.class_weight == "balanced":  # it must undo the priors, which are not the counts
            priors = np.exp(held_out.log_priors).mean(axis=0)
            record = replace(record, class_weight=1 / (len(priors) * priors))
        self._record, self._models = record, models
        self._transfer = self.transfer
        self.transfer_weight_ = self._weigh_transfer(data, held_out.log_priors)
        return data, held_out

    def _adapt(
        self, X: TrialsLike, y: ArrayLike, groups: ArrayLike | None
    ) -> tuple[LabelledTrials, HeldOut]:
        trials = self._check_trials(X, reset=False)
        self._record, data = self._record.extend(trials, y, groups)
        task, views = self._task(data, self._record), tuple(self._models.temporal)
        views = views or views_for(self._record.shape)
        self._models, held_out = fit_subjects(
            self._models, task, self._record.scaling, views, self.verbose
        )
        return data, held_out

    def _task(self, data: LabelledTrials, record: TrainingRecord) -> Task:
        # Without a seed, NumPy's global generator is left alone all the same.
        seed = np.random.RandomState() if self.random_state is None else self.random_state
        settings: State = {"n_splits": self.n_splits, "stratify": True, "random_state": seed}
        folds = inner_folds(data.design, data.y, groups=data.design.values, **settings)
        enough = np.searchsorted(np.cumsum([len(valid) for _, valid in folds]), _ENOUGH_HELD_OUT)
        folds = folds[: enough + 1]
        return Task(data.reader, data.y, len(record.classes), folds, data.design.values)

    def _logits(self, reader: Reader) -> np.ndarray:
        log_priors, logits = self._known_logits(reader)
        new = np.flatnonzero(reader.subjects == UNSEEN)
        borrowed, matched = self._transferred_logits(reader, new)
        logits, new = logits + self.transfer_weight_ * borrowed, new[~matched[new]]
        if len(new):
            raise ValueError(
                f"Trial {new[0]} of X is of none of the subjects {self._record.roster.subjects}"
                f", and transfer={self._transfer!r} matches it to none of their electrodes"
                ". Name a known subject with as_trials(X, subject=...), or teach a new one with "
                "adapt(X, y)."
            )
        self._warn_of_transfer(matched.sum())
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

    def _donors(self, reader: Reader, rows: np.ndarray) -> Iterator[tuple[Reader, np.ndarray]]:
        if self._transfer is not None and len(rows):
            yield from reader.as_donors(rows, list(self._models.subjects), self._transfer)

    def _transferred_logits(
        self, reader: Reader, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean output of other subjects' models for `rows`, and which trials have any."""
        scaling, n_classes = self._record.scaling, len(self.classes_)
        models = {s: model.alone or model.views for s, model in self._models.subjects.items()}
        logits, matched = np.zeros((len(reader), n_classes)), np.zeros(len(reader), bool)
        for donor, shares in self._donors(reader, rows):
            own = np.flatnonzero(shares)
            logits += shares[:, None] * predict_logits(models, scaling, donor, own, n_classes)
            matched[own] = True
        return logits, matched

    def _weigh_transfer(self, data: LabelledTrials, log_priors: np.ndarray) -> float:
        """Predict each subject from the others, and find how far that can be trusted."""
        few = sample(np.arange(len(data.y)), _TRANSFER_TRIALS)
        logits, rows = self._transferred_logits(data.reader, few)
        return float(stack(logits[rows, :, None], log_priors[rows], data.y[rows], np.ones(1), 1)[0])

    def _warn_of_transfer(self, n_trials: int) -> None:
        if n_trials and self._transfer == "auto":
            self._warn_of_new_subjects(
                n_trials,
                'get the models of those whose electrodes match (transfer="names" or "positions" '
                "asks for that)",
            )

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
        positions = roster.positions[np.concatenate([roster.numbers(s) for s in by_subject]) - 1]
        if np.isfinite(positions).all(axis=1).any():
            coords |= {axis: ("electrode", positions[:, i]) for i, axis in enumerate("xyz")}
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
                {view: Linear(**model) for view, model in own["alone"].items()},
                own["patterns"],
            )
            for own in saved["subjects"]
        }
        self._models = LinearModels(subjects, saved["temporal"], saved["stacking_weights"])
        self._transfer, self.transfer_weight_ = saved["transfer"], saved["transfer_weight"]

    def _model_state(self) -> State:
        def plain(models: dict[str, Linear]) -> State:
            return {view: {"coef": m.coef, "intercept": m.intercept} for view, m in models.items()}

        return {
            "subjects": [
                {
                    "subject": subject,
                    "log_priors": own.log_priors,
                    "views": plain(own.views),
                    "alone": plain(own.alone),
                    "patterns": own.patterns,
                }
                for subject, own in self._models.subjects.items()
            ],
            "temporal": self._models.temporal,
            "stacking_weights": self._models.weights,
            "transfer": self._transfer,
            "transfer_weight": self.transfer_weight_,
        }


def _clearly_better(first: HeldOut, second: HeldOut, y: np.ndarray) -> bool:
    """Whether the first's lead in balanced accuracy is worth having, and two standard errors."""
    if not len(truth := y[first.rows]):
        return False
    correct = [own.logits[own.rows].argmax(axis=1) == truth for own in (first, second)]
    balance = len(truth) / len(np.unique(truth)) / np.bincount(truth)[truth]
    lead = (correct[0].astype(float) - correct[1]) * balance
    return bool(lead.mean() > max(_WORTH_HAVING, 2 * lead.std() / np.sqrt(len(lead))))
