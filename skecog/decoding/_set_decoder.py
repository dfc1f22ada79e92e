"""One classifier for subjects with different electrodes: linear models beside a network."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from skorch.callbacks import Callback

from .._atomic import FilePath
from .._fitting import whole_fit, whole_update
from .._parameters import one_of, whole_number, within
from .._saving import State
from ..model_selection import validation_split
from ..nn import (
    MIXINGS,
    N_HEADS,
    POOLINGS,
    ChannelMLP,
    ChannelTCN,
    NetworkEstimator,
    Rows,
    SetNetwork,
)
from ..trials import TrialsLike
from . import _format_1
from ._base import BaseSetDecoder, ClassWeight, LabelledTrials, TrainingRecord
from ._empirical_bayes import cross_entropy
from ._gain import GAIN_CORRECTIONS
from ._linear_decoder import TRANSFERS, LinearSetDecoder
from ._network import ClassifierNet, Feed, FrontEnd, infer
from ._stacking import HeldOut, stack
from ._subjects import UNSEEN, Reader

_BLEND_STRENGTH = 3  # of the prior that the linear models count in full, and the network not at all
_LEAST_GAIN = 2.0  # in log likelihood: a likelihood ratio test of one weight, at about 5%

_THESIS: dict[str, Any] = {
    "electrode_embedding": False,
    "linear_path": False,
    "gain_correction": None,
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


class SetDecoder(BaseSetDecoder, NetworkEstimator[SetNetwork]):
    """Classify trials of several subjects, whatever electrodes each one has.

    It blends a `LinearSetDecoder` with a network that embeds each channel, mixes the channels and
    pools them. Held-out trials decide how much each counts::

        log p(class | trial) = log prior(class) + v * linear(trial) + w * network(trial) + const

    Unless the network clearly improves on the linear models, w is 0. The network is then not
    run, and the predictions are those of `linear_`.

    Trials are voltages or binned spikes ``(trial, channel, time)``, counts ``(trial, channel)``,
    or features ``(trial, channel, freq, window)``. An electrode is a subject and a channel name.
    Channels that are NaN for a whole trial, bad channels, triggers and other sensors are not read.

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
        With False, the network decides alone, and the decoder cannot `adapt`.
    gain_correction : {"auto", "trial", "batch", None}, default="auto"
        How to undo another gain at `predict`, as in `LinearSetDecoder`. Without a linear path,
        ``"auto"`` means ``"batch"``.
    transfer : {"auto", "names", "positions", None}, default="auto"
        How a new subject's channels are matched to known electrodes, as in `LinearSetDecoder`.
        Without a match, or a linear path, the subject gets the network's shared weights alone.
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
        The share of trials that the network does not train on, with stimuli and runs kept whole.
        They choose its epoch. With a linear path half of them do, and the others choose w.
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
    linear_ : LinearSetDecoder or None
        The linear models, with their `coef_`.
    net_ : skecog.nn.Net
        The trained skorch net.
    best_epoch_ : int
        The epoch whose weights were kept.
    n_features_in_ : int
        The number of channels in `fit`, padding included.

    See Also
    --------
    LinearSetDecoder : The linear models alone, which are faster and usually as accurate.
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

    def __init__(
        self,
        channel_mixing: str = "attention",
        pooling: str = "mean",
        *,
        electrode_embedding: bool = True,
        linear_path: bool = True,
        gain_correction: str | None = "auto",
        transfer: str | None = "auto",
        front_end: str = "features",
        width: int = 32,
        dropout: float = 0.3,
        channel_dropout: float = 0.1,
        class_weight: ClassWeight = None,
        learning_rate: float = 3e-3,
        weight_decay: float = 1e-4,
        halve_after: int | None = None,
        batch_size: int = 32,
        max_epochs: int = 50,
        patience: int | None = 10,
        validation_fraction: float = 0.2,
        callbacks: Sequence[Callback] | None = None,
        checkpoint: FilePath | None = None,
        device: str = "auto",
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.channel_mixing = channel_mixing
        self.pooling = pooling
        self.electrode_embedding = electrode_embedding
        self.linear_path = linear_path
        self.gain_correction = gain_correction
        self.transfer = transfer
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
        SetDecoder
            This decoder.
        """
        seed = self._begin_fit()
        self._check_params()
        trials = self._check_trials(X, reset=True)
        self.linear_, self._blend = None, {}
        if not (self.linear_path and self.electrode_embedding):
            self._record, data = TrainingRecord.learn(
                trials,
                y,
                groups,
                self.class_weight,
                by_electrode=self.electrode_embedding,
                gain_correction="batch" if self.gain_correction == "auto" else self.gain_correction,
            )
            self._fit_network(data, *self._split(data, np.arange(len(data.y)), seed), seed)
            return self
        linear = self._new_linear(self.random_state if isinstance(self.random_state, int) else seed)
        data, held_out = linear._fit(X, y, groups)
        self.linear_, self._record = linear, linear._record
        train, valid = self._split(data, np.arange(len(data.y)), seed)
        # The epoch that is kept suits the trials that chose it, so others must weigh the network.
        stopping, weighing = self._split(data, valid, seed, fraction=0.5)
        self._fit_network(data, train, stopping, seed)
        blend = self._weigh(data, held_out, np.intersect1d(weighing, held_out.rows))
        self._blend = dict.fromkeys(data.reader.by_subject(), blend)
        return self

    @whole_update
    def adapt(self, X: TrialsLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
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
        if self.linear_ is None:
            raise ValueError(
                "adapt adds a linear model, but this decoder was fitted without any: with "
                "linear_path=False or electrode_embedding=False. Fit with both True."
            )
        self.linear_ = copy.copy(self.linear_)  # the old one stays whole if this fails
        data, held_out = self.linear_._adapt(X, y, groups)
        self._record = self.linear_._record
        new = data.reader.by_subject(held_out.rows)
        blends = {s: self._weigh(data, held_out, rows) for s, rows in new.items()}
        self._blend = self._blend | dict.fromkeys(data.reader.by_subject(), (1.0, 0.0)) | blends
        return self

    def attention_map(self, X: TrialsLike) -> np.ndarray | xr.DataArray:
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
        reader = self._reader(X)
        if (mixing := self.settings_["channel_mixing"]) != "attention":
            raise ValueError(f'channel_mixing={mixing!r} has no attention map. Use "attention".')
        layout = reader.trials.layout
        maps = np.empty((len(reader), layout.shape[0], layout.shape[0]), np.float32)
        self._run_network("attention", reader, np.arange(len(reader)), maps)
        if not layout.labelled:
            return maps
        coords = {**reader.trials.coords, **layout.coords}
        coords = {k: v for k, v in coords.items() if set(v[0]) <= {"trial", "channel"}}
        if layout.channels is not None:
            coords["attended"] = ("attended",), layout.channels
        return xr.DataArray(maps, coords, ("trial", "channel", "attended"))

    @property
    def network_weight_(self) -> dict[str | None, float]:
        """How much the network counts beside each subject's linear model: w in the formula."""
        check_is_fitted(self)
        subjects = enumerate(self._record.roster.subjects)
        return {name: self._blend.get(i, (1.0, 1.0))[1] for i, name in subjects}

    @property
    def patterns_(self) -> xr.Dataset:
        """The activation patterns of the linear models: see `LinearSetDecoder.patterns_`."""
        check_is_fitted(self)
        if self.linear_ is None:
            raise AttributeError("patterns_ needs linear_path=True and electrode_embedding=True.")
        return self.linear_.patterns_

    def _check_params(self) -> None:
        one_of("channel_mixing", self.channel_mixing, MIXINGS)
        one_of("pooling", self.pooling, POOLINGS)
        one_of("front_end", self.front_end, ("features", "tcn"))
        one_of("gain_correction", self.gain_correction, GAIN_CORRECTIONS)
        one_of("transfer", self.transfer, TRANSFERS)
        for name in ("electrode_embedding", "linear_path"):
            one_of(name, getattr(self, name), (True, False))
        for name in ("dropout", "channel_dropout", "weight_decay"):
            within(name, getattr(self, name), 0, 1, "[)")
        within("validation_fraction", self.validation_fraction, 0, 1, "()")
        within("learning_rate", self.learning_rate, 0, ends="()")
        for name in ("patience", "halve_after"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        if whole_number("width", self.width) % N_HEADS:
            raise ValueError(f"width={self.width!r} must be a multiple of {N_HEADS}.")

    def _new_linear(self, seed: int | np.random.RandomState | None) -> LinearSetDecoder:
        return LinearSetDecoder(
            gain_correction=self.gain_correction,
            transfer=self.transfer,
            class_weight=self.class_weight,
            verbose=self.verbose,
            random_state=seed,
        )

    def _split(
        self, data: LabelledTrials, rows: np.ndarray, seed: int, fraction: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(rows) < 2:
            return rows, rows[:0]
        design, share = data.design[rows], fraction or self.validation_fraction
        settings: State = {"fraction": share, "stratify": True, "random_state": seed}
        first, second = validation_split(design, data.y[rows], groups=design.values, **settings)
        return rows[first], rows[second]

    def _front_end(self) -> FrontEnd:
        by_electrode = bool(self.settings_["electrode_embedding"])
        return FrontEnd(self.settings_["front_end"], by_electrode, self._record.scaling)

    def _fit_network(
        self, data: LabelledTrials, train: np.ndarray, valid: np.ndarray, seed: int
    ) -> None:
        reader, halve_after = data.reader, self.halve_after
        feed = Feed(self._front_end(), reader, data.y, self.channel_dropout)
        self._input_shape, self._n_embedded = feed.shape[1:], reader.roster.n_electrodes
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
        self._train(
            net,
            Rows(feed.for_training, train),
            Rows(feed.for_validation, valid) if len(valid) else None,
            seed=seed,
            data=(reader.trials.values, data.y, reader.electrodes, reader.present, valid),
        )

    def _build_module(self) -> SetNetwork:
        kind: Any = ChannelTCN if self.front_end == "tcn" else ChannelMLP
        front_end = kind(*self._input_shape, self.width, self.dropout)
        shape = self.width, len(self.classes_), self.channel_mixing, self.pooling, self._n_embedded
        return SetNetwork(front_end, *shape)

    def _weigh(
        self, data: LabelledTrials, held_out: HeldOut, rows: np.ndarray
    ) -> tuple[float, float]:
        """The weights v and w, from trials that neither the linear models nor the network saw."""
        both = np.dstack([held_out.logits, self._network_logits(data.reader, rows)])[rows]
        log_priors, y = held_out.log_priors[rows], data.y[rows]
        blend = stack(both, log_priors, y, np.array([1.0, 0]), _BLEND_STRENGTH)
        alone = stack(both[..., :1], log_priors, y, np.ones(1), _BLEND_STRENGTH)
        losses = [cross_entropy(log_priors + both @ w, y)[0] for w in (np.append(alone, 0), blend)]
        if losses[0] - losses[1] < _LEAST_GAIN:
            return 1.0, 0.0
        return float(blend[0]), float(blend[1])

    def _logits(self, reader: Reader) -> np.ndarray:
        new = np.flatnonzero(reader.subjects == UNSEEN)
        v, w = np.array([self._blend.get(s, (1.0, 1.0)) for s in reader.subjects.tolist()]).T
        logits = np.tile(self._record.log_priors, (len(reader), 1))
        if (linear := self.linear_) is not None:
            log_priors, own = linear._known_logits(reader)
            logits = log_priors + v[:, None] * own
            # A new subject gets the donors' models as far as transfer works, and for the rest
            # the network's shared weights.
            borrowed, matched = linear._transferred_logits(reader, new)
            for donor, shares in linear._donors(reader, new):
                weights = shares * self._blend[int(donor.subjects[0])][1]
                borrowed += weights[:, None] * self._network_logits(donor, np.flatnonzero(weights))
            logits += linear.transfer_weight_ * borrowed
            w[matched], new = max(1 - linear.transfer_weight_, 0), new[~matched[new]]
            linear._warn_of_transfer(matched.sum())
        if len(new) and self.settings_["electrode_embedding"]:
            self._warn_of_new_subjects(len(new), "get the network's shared weights alone")
        return logits + w[:, None] * self._network_logits(reader, np.flatnonzero(w))

    def _network_logits(self, reader: Reader, rows: np.ndarray) -> np.ndarray:
        """The network's logits for `rows`, less the class priors, and 0 for all other trials."""
        logits = np.zeros((len(reader), len(self.classes_)))
        if len(rows):
            self._run_network("__call__", reader, rows, logits)
            logits[rows] -= self._record.log_priors
        return logits

    def _run_network(self, method: str, reader: Reader, rows: np.ndarray, out: np.ndarray) -> None:
        (module, device), front_end = self._predictor(), self._front_end()
        for part in reader.batches(rows):
            out[part] = infer(module, device, front_end.inputs(reader, part), method)

    def _get_state(self) -> State:
        return super()._get_state() | {
            "input": self._input_state(),
            "linear": None if self.linear_ is None else self.linear_._model_state(),
            "blend": self._blend,
            "network_input_shape": self._input_shape,
            "n_embedded": self._n_embedded,
        }

    def _set_state(self, state: State) -> None:
        self._set_input_state(state["input"])
        self.linear_, self._blend = None, state["blend"]
        if state["linear"] is not None:
            self.linear_ = self._new_linear(self.random_state)
            self.linear_._set_state(state)
        self._input_shape, self._n_embedded = state["network_input_shape"], state["n_embedded"]
        super()._set_state(state)

    @classmethod
    def _migrate(cls, old: State) -> State:
        old["params"] |= {"gain_correction": None, "transfer": None}
        return super()._migrate(old) | _format_1.migrate(old["fitted"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = not self.electrode_embedding
        return tags
