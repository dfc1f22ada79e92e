"""Feed trials to the set network, in pieces that fit the processor's cache."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch.utils import to_tensor

from ..nn import Net
from ._features import Features, views_for
from ._roster import Batch, Source

Inputs = dict[str, torch.Tensor]

_ANONYMOUS = 4  # one trial in this many hides its electrodes, which trains the shared weights
_MAX_CHANNELS = 256  # per training trial, since attention costs their square
_KEPT_VALUES = 2**25  # a training input of up to 128 MB is worked out once, not in each epoch
_CHUNK_ACTIVATIONS = {"cpu": 2**20, "cuda": 2**25}


def network_input(decoder: Any, features: Features, anonymous: np.ndarray | bool = False) -> Inputs:
    """What a decoder's network is given of a batch."""
    features = features.anonymous(anonymous | (not decoder.electrode_embedding))
    batch, x = features.batch, features.signals()
    if decoder.front_end != "tcn":
        views = views_for(batch.values.shape[2:])[::2]  # the waveform, and its power
        x = np.dstack([features.of_channels(view).reshape(*x.shape[:2], -1) for view in views])
    arrays = {"x": x, "present": batch.present, "electrode": batch.electrode}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Feed:
    """Batches for training and validation, in which some trials hide their electrodes."""

    def __init__(self, decoder: Any, source: Source, y: np.ndarray) -> None:
        self.decoder, self.source, self.y = decoder, source, y
        (first,) = source.map(partial(self._compute, anonymous=True), np.arange(1))
        self.shape = tuple(first["x"].shape[1:])
        self._forms = (False, True) if decoder.electrode_embedding else (True,)
        fits = len(self._forms) * len(y) * math.prod(self.shape) <= _KEPT_VALUES
        self._kept = self._all_forms() if fits and decoder.max_epochs else None

    def for_validation(self, rows: np.ndarray) -> tuple[Inputs, Any]:
        return self._read(rows, rows % _ANONYMOUS == 0, slice(None)), self.y[rows]

    def for_training(self, rows: np.ndarray) -> tuple[Inputs, Any]:
        width, channel_dropout = self.shape[0], self.decoder.channel_dropout
        channels: Any = slice(None)
        if channel_dropout and width > _MAX_CHANNELS:
            width, channels = _MAX_CHANNELS, np.sort(torch.randperm(width)[:_MAX_CHANNELS].numpy())
        shown = torch.rand(len(rows), width) >= channel_dropout
        inputs = self._read(rows, torch.randint(_ANONYMOUS, (len(rows),)).numpy() == 0, channels)
        return inputs | {"present": inputs["present"] & shown}, self.y[rows]

    def _read(self, rows: np.ndarray, anonymous: np.ndarray, channels: Any) -> Inputs:
        if self._kept is None:
            batch = self.source.read(rows)
            batch = Batch(*(part[:, channels] for part in batch[:3]), batch.subject)  # type: ignore[call-arg]
            return self._compute(batch, anonymous)
        places = torch.from_numpy(rows + anonymous * len(self.y) * (len(self._forms) - 1))
        return {
            name: kept.index_select(0, places)[:, channels] for name, kept in self._kept.items()
        }

    def _all_forms(self) -> Inputs:
        """All trials in one form, and then in the other."""
        each = (self.source.map(partial(self._compute, anonymous=a)) for a in self._forms)
        parts = list(itertools.chain(*each))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _compute(self, batch: Batch, anonymous: np.ndarray | bool) -> Inputs:
        return network_input(self.decoder, Features(self.decoder.scaling_, batch), anonymous)


def chunks(module: Any, inputs: Inputs, device: Any) -> Iterator[Inputs]:
    """Cut a batch into a few trials at a time, on `device`."""
    n, n_channels = inputs["present"].shape
    budget = _CHUNK_ACTIVATIONS.get(torch.device(device).type, _CHUNK_ACTIVATIONS["cpu"])
    size = max(budget // (n_channels * max(module.front_end.activations, n_channels)), 1)
    for start in range(0, n, size):
        yield {name: value[start : start + size].to(device) for name, value in inputs.items()}


@torch.inference_mode()
def infer(module: Any, device: Any, inputs: Inputs, method: str = "__call__") -> np.ndarray:
    """The float64 module's output."""
    inputs = inputs | {"x": inputs["x"].double()}
    outputs = [getattr(module, method)(**chunk) for chunk in chunks(module, inputs, device)]
    return torch.cat(outputs).cpu().numpy()


class ClassifierNet(Net):
    """Adds up a batch's gradient chunk by chunk: the same step, in far less memory and time."""

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        return self._step(batch, training=True)

    def validation_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        with torch.no_grad():
            return self._step(batch, training=False)

    def predict(self, X: Any) -> np.ndarray:
        """Class numbers, so that skorch's scoring callbacks work."""
        return self.predict_proba(X).argmax(axis=1)

    def _step(self, batch: tuple[Inputs, Any], training: bool) -> dict[str, Any]:
        if self.module_.training != training:
            self.module_.train(training)
        inputs, y, outputs, start = batch[0], to_tensor(batch[1], self.device), [], 0
        for chunk in chunks(self.module_, inputs, self.device):
            logits = self.infer(chunk)
            if training:
                loss = self.criterion_(logits, y[start : start + len(logits)])
                (loss * len(logits) / len(y)).backward()
            outputs.append(logits.detach())
            start += len(logits)
        logits = torch.cat(outputs)
        return {"loss": self.criterion_(logits, y), "y_pred": logits}
