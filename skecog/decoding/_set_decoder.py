"""One classifier for subjects with different electrodes."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import scipy.special
import torch
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from .._saving import State
from ..nn import ChannelMLP, ChannelTCN, NetworkEstimator, Rows, SetNetwork
from ._checks import check_labels, check_parameters, check_trials, warn_of_other_units
from ._classifiers import Linear, log_frequencies
from ._features import Features, Scaling, views_for
from ._linear_path import LinearPath, SubjectModel, Training
from ._network import ClassifierNet, Feed, Inputs, infer, network_input
from ._roster import UNSEEN, Batch, Roster, Source
from ._splits import Split, inner_splits

_PLAIN = [
    "classes",
    "class_weight",
    "frequencies",
    "n_features_in",
    "trial_axes",
    "input_shape",
    "n_embedded",
]
_NESTED = "roster", "scaling", "linear_path"
_THESIS: dict[str, Any] = {
    "electrode_embedding": False,
    "linear_path": False,
    "front_end": "tcn",
    "width": 84,
    "channel_dropout": 0.0,
    "learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "halve_after": 50,
    "batch_size": 128,
    "max_epochs": 100,
    "patience": None,
}


class SetDecoder(ClassifierMixin, NetworkEstimator):
    """Classify trials of several subjects, whatever electrodes each one has.

    A network embeds each channel, mixes the channels and pools them. Beside it, each subject has
    a linear model of its waveforms and band powers, regularised by a prior over times and
    frequencies that all subjects learn together. Held-out trials decide how much each counts::

        log p(class | trial) = log frequency(class) + linear(trial) + w * network(trial) + const

    Trials are voltages or binned spikes ``(trial, channel, time)``, counts ``(trial, channel)``,
    or features ``(trial, channel, freq, window)``, in any unit. An electrode is a subject and a
    channel name. Channels that are NaN for a whole trial, bad channels and trigger channels are
    left out.

    Parameters
    ----------
    channel_mixing : {"attention", "ffn", "bilstm"}, default="attention"
        How the network's channels interact. Only the Bi-LSTM depends on their order.
    pooling : {"mean", "max", "attention"}, default="mean"
        How they become one vector.
    electrode_embedding : bool, default=True
        Learn parameters for each electrode; an unseen one uses the shared weights. With False
        the decoder knows neither subjects nor electrodes, and so has no linear path.
    linear_path : bool, default=True
        With False, the network decides alone.
    front_end : {"features", "tcn"}, default="features"
        Embed a channel from its waveform in at most 64 bins and its band power, or with the
        thesis's convolutional network at the full rate.
    width : int, default=32
        The length of a channel's embedding, a multiple of 4.
    dropout : float, default=0.3
        Dropout in the front end.
    channel_dropout : float, default=0.1
        The share of channels hidden from the network in each training trial. Above 0, a training
        trial also shows at most 256 channels.
    class_weight : dict or "balanced", optional
        Multiplies each class's probability, which is what a weighted loss would converge to.
    learning_rate : float, default=0.003
        Adam's step size.
    weight_decay : float, default=0.0001
        Adam's L2 penalty.
    halve_after : int, optional
        Halve the learning rate after this epoch.
    batch_size : int, default=32
        Trials per step.
    max_epochs : int, default=50
        The most passes over the training trials.
    patience : int or None, default=10
        Stop after this many epochs without a lower validation loss. The best epoch is kept.
    validation_fraction : float, default=0.2
        The share of trials held out, with stimuli and runs kept whole.
    callbacks : list of skorch.callbacks.Callback, optional
        Called while the network trains.
    checkpoint : path-like, optional
        A folder in which the network is saved after each epoch. Fitting again with the same data
        and settings resumes from there.
    device : str, default="auto"
        Where the network runs. ``"auto"`` takes a GPU if there is one.
    verbose : bool, default=True
        Show progress bars in fits that take more than a few seconds.
    random_state : int, RandomState or None, default=None
        Seeds the validation splits and the network.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`.
    net_ : skecog.nn.Net
        The trained skorch net.
    best_epoch_ : int
        The epoch whose weights were kept.
    n_features_in_ : int
        The number of channels in `fit`, padding included.

    See Also
    --------
    PerSubject : The baseline with one model per subject.

    Examples
    --------
    >>> import skecog as se
    >>> rng = np.random.default_rng(0)
    >>> a, b = rng.normal(size=(60, 3, 10)), rng.normal(size=(60, 5, 10))
    >>> a[:30, 0, 4:] += 2
    >>> b[:30, 3, 4:] -= 2
    >>> X, y = se.stack_subjects({"A": a, "B": b}), np.repeat(["face", "tool"] * 2, 30)
    >>> decoder = SetDecoder(max_epochs=3, random_state=0).fit(X[::2], y[::2])
    >>> decoder.score(X[1::2], y[1::2]) > 0.9
    True
    """

    n_features_in_: int

    def __init__(
        self,
        channel_mixing: str = "attention",
        pooling: str = "mean",
        *,
        electrode_embedding: bool = True,
        linear_path: bool = True,
        front_end: str = "features",
        width: int = 32,
        dropout: float = 0.3,
        channel_dropout: float = 0.1,
        class_weight: dict | str | None = None,
        learning_rate: float = 3e-3,
        weight_decay: float = 1e-4,
        halve_after: int | None = None,
        batch_size: int = 32,
        max_epochs: int = 50,
        patience: int | None = 10,
        validation_fraction: float = 0.2,
        callbacks: list | None = None,
        checkpoint: Any = None,
        device: str = "auto",
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.channel_mixing = channel_mixing
        self.pooling = pooling
        self.electrode_embedding = electrode_embedding
        self.linear_path = linear_path
        self.front_end = front_end
        self.width = width
        self.dropout = dropout
        self.channel_dropout = channel_dropout
        self.class_weight = class_weight
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.halve_after = halve_after
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.checkpoint = checkpoint
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_thesis(cls, **overrides: Any) -> Self:
        """The architecture and schedule of Date (2020), chapter 4.

        It has 0.45 million parameters at 300 samples, and knows neither subject nor electrode.

        Parameters
        ----------
        **overrides
            Any parameters to set otherwise.

        Returns
        -------
        SetDecoder
            An unfitted decoder.
        """
        return cls(**(_THESIS | overrides))

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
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
        SetDecoder
            This decoder.
        """
        seed = self._begin_fit()
        check_parameters(self)
        trials = check_trials(self, X, reset=True)
        labels = check_labels(trials, y)
        self.classes_, y = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y holds one class, {labels[0]}. Pass trials of at least two.")
        weights = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
        if not (weights >= 0).all() or not weights.any():
            raise ValueError(f"class_weight={self.class_weight!r}. Pass positive weights.")
        self.class_weight_, self.frequencies_ = weights, log_frequencies(np.bincount(y))
        source = Source(trials, Roster.of(trials), np.float32)
        splits = inner_splits(source, y, groups, self.validation_fraction, seed)
        views = views_for(source.shape)
        self.roster_, self.scaling_ = Roster([], []), Scaling.shared(source, views)
        if self.electrode_embedding:
            self.roster_, self.scaling_ = source.roster, self.scaling_.extend(source, views)
        try:
            self._fit_network(source, y, splits[0], seed)
            self.linear_path_ = LinearPath()
            if self.linear_path and self.electrode_embedding:
                network = self._network_evidence(source, splits[0][1], self.scaling_)
                data = Training(source, self.scaling_, y, splits, self.verbose)
                self.linear_path_ = LinearPath.fit(data, network)
        except BaseException:
            self.__dict__.pop("net_", None)  # half a decoder must not pass for a fitted one
            raise
        return self

    def adapt(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn new subjects from a few labelled trials, without the earlier data.

        The new electrodes get a linear model under the prior that the earlier subjects taught.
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
        SetDecoder
            This decoder.
        """
        check_is_fitted(self)
        trials = check_trials(self, X, reset=False)
        labels, new = check_labels(trials, y), Roster.of(trials)
        if unknown := set(labels.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"y holds {unknown}, which fit did not see. Use only {self.classes_}.")
        if set(new.subjects) & {None, *self.roster_.subjects}:
            raise ValueError(
                f"X has the subjects {new.subjects}, and the decoder knows "
                f"{self.roster_.subjects}. Give a new name with as_trials(X, subject=...)."
            )
        y = np.searchsorted(self.classes_, labels)
        source = Source(trials, self.roster_ + new, np.float32)
        splits = inner_splits(source, y, groups, self.validation_fraction, self._draw_seed())
        scaling = self.scaling_.extend(source, views_for(source.shape))
        network = self._network_evidence(source, np.arange(len(y)), scaling)
        data = Training(source, scaling, y, splits, self.verbose)
        self.linear_path_ = self.linear_path_.extend(data, network)
        self.roster_, self.scaling_ = source.roster, scaling
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            Trials with the times of `fit`, and any channels. Without a ``subject`` coordinate,
            the subject is recognised by its channels.

        Returns
        -------
        ndarray of shape (trial, class)
            Probabilities, in the order of `classes_`.
        """
        source, logits, sizes, n_unseen = self._source(X), [], [], 0

        def describe(batch: Batch) -> tuple:
            features = Features(self.scaling_, batch)
            terms = self.linear_path_.terms(features, self.roster_, self.frequencies_)
            sizes.append(self.scaling_.relative_sizes(batch))
            return network_input(self, features), *terms, batch.subject

        module, device = self._predictor()
        for inputs, linear, weight, subjects in source.map(describe):
            logits.append(linear + weight * (infer(module, device, inputs) - self.frequencies_))
            n_unseen += int((subjects == UNSEEN).sum())
        warn_of_other_units(np.concatenate(sizes))
        if n_unseen and self.electrode_embedding:
            warnings.warn(
                f"{n_unseen} trials match the electrodes of none of the subjects "
                f"{self.roster_.subjects}, and get the shared weights alone. Name a known subject "
                "with as_trials(X, subject=...), or teach a new one with adapt(X, y).",
                stacklevel=2,
            )
        with np.errstate(divide="ignore"):
            return scipy.special.softmax(
                np.concatenate(logits) + np.log(self.class_weight_), axis=1
            )

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each trial.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (trial,)
            Labels.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def attention_map(self, X: Any) -> Any:
        """How much each channel attends to each other one, averaged over the heads.

        Parameters
        ----------
        X : array-like, DataArray or Epochs of shape (trial, channel, ...)
            As in `predict_proba`.

        Returns
        -------
        ndarray or DataArray of shape (trial, channel, attended)
            Each present channel's row sums to 1. Rows and columns of absent channels are 0.
        """
        if self.channel_mixing != "attention":
            raise ValueError(
                f'channel_mixing={self.channel_mixing!r} has no attention map. Use "attention".'
            )
        source = self._source(X)
        layout = source.trials.layout
        maps = np.empty((len(source), layout.shape[0], layout.shape[0]), np.float32)
        start = 0
        for part in self._run_network(source, None, self.scaling_, "attention"):
            maps[start : start + len(part)] = part
            start += len(part)
        if not layout.labelled:
            return maps
        coords = {**source.trials.coords, **layout.coords}
        coords = {k: v for k, v in coords.items() if set(v[0]) <= {"trial", "channel"}}
        if layout.channels is not None:
            coords["attended"] = ("attended",), layout.channels
        return xr.DataArray(maps, coords, ("trial", "channel", "attended"))

    @property
    def network_weight_(self) -> dict[str | None, float]:
        """How much the network counts beside each subject's linear model: w in the formula."""
        check_is_fitted(self)
        models = self.linear_path_.subjects
        subjects = enumerate(self.roster_.subjects)
        return {name: models[i].network_weight if i in models else 1.0 for i, name in subjects}

    def _fit_network(self, source: Source, y: np.ndarray, split: Split, seed: int) -> None:
        feed = Feed(self, source, y)
        self.input_shape_ = feed.shape[1:]
        self.n_embedded_ = self.roster_.n_electrodes
        halve_after = self.halve_after
        net = ClassifierNet(
            self._new_module(seed),
            torch.nn.CrossEntropyLoss,
            optimizer=torch.optim.Adam,
            optimizer__weight_decay=self.weight_decay,
            optimizer__fused=True,
            lr=self.learning_rate,
            patience=self.patience,
            schedule=(lambda epoch: 0.5 ** (epoch >= halve_after)) if halve_after else None,
        )
        train = Rows(feed.for_training, split[0])
        valid = Rows(feed.for_validation, split[1]) if len(split[1]) else None
        wiring = np.array([repr(self.roster_)])
        data = source.trials.values, y, source.subjects, source.ignored, wiring
        self._train(net, train, valid, seed=seed, data=data)

    def _build_module(self) -> SetNetwork:
        kind: Any = ChannelTCN if self.front_end == "tcn" else ChannelMLP
        front_end = kind(*self.input_shape_, self.width, self.dropout)
        shape = self.width, len(self.classes_), self.channel_mixing, self.pooling, self.n_embedded_
        return SetNetwork(front_end, *shape)

    def _source(self, X: Any) -> Source:
        check_is_fitted(self)
        return Source(check_trials(self, X, reset=False), self.roster_, np.float64)

    def _run_network(
        self, source: Source, rows: np.ndarray | None, scaling: Scaling, method: str = "__call__"
    ) -> Iterator[np.ndarray]:
        def describe(batch: Batch) -> Inputs:
            return network_input(self, Features(scaling, batch))

        module, device = self._predictor()
        return (infer(module, device, inputs, method) for inputs in source.map(describe, rows))

    def _network_evidence(self, source: Source, rows: np.ndarray, scaling: Scaling) -> np.ndarray:
        logits = self._run_network(source, rows, scaling)
        return np.vstack([np.empty((0, len(self.classes_))), *logits]) - self.frequencies_

    def _get_state(self) -> State:
        state = super()._get_state() | {key: getattr(self, f"{key}_") for key in _PLAIN}
        return state | {key: asdict(getattr(self, f"{key}_")) for key in _NESTED}

    def _set_state(self, state: State) -> None:
        vars(self).update({f"{key}_": state[key] for key in _PLAIN})
        self.roster_, self.scaling_ = Roster(**state["roster"]), Scaling(**state["scaling"])
        self.linear_path_ = LinearPath(**state["linear_path"])
        for subject, model in self.linear_path_.subjects.items():
            linear = {view: Linear(**fields) for view, fields in model["linear"].items()}
            self.linear_path_.subjects[subject] = SubjectModel(**model | {"linear": linear})
        super()._set_state(state)

    @classmethod
    def _migrate(cls, old: State) -> State:
        return super()._migrate(old) | {
            key: old["fitted"][f"{key}_"] for key in (*_PLAIN, *_NESTED)
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = not self.electrode_embedding
        return tags
