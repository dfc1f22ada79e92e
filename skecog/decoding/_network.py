"""Feed trials to the set network, in pieces that fit the processor's cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.utils import to_tensor

from .._parallel import thread_map
from ..nn import Net, SetNetwork
from ._features import Features, Scaling, channel_views
from ._subjects import SHARED, Reader, scratch

Inputs = dict[str, torch.Tensor]

_ANONYMOUS = 4  # one trial in this many hides its electrodes, which trains the shared weights
_MAX_CHANNELS = 256  # per training trial, since attention costs their square
_CHUNK_ACTIVATIONS = {"cpu": 2**20, "cuda": 2**25}


class FrontEnd(NamedTuple):
    """What the network is given of a trial."""

    kind: str  # "features" or "tcn"
    by_electrode: bool
    scaling: Scaling

    def values(self, features: Features) -> np.ndarray:
        """Each channel's standardised signal, or its waveform and band power in one row."""
        if self.kind == "tcn":
            return features.signals
        views = map(features.of_channels, channel_views(features.signals.shape[2:]))
        return np.dstack([view.reshape(*view.shape[:2], -1) for view in views])

    def inputs(self, reader: Reader, rows: np.ndarray) -> Inputs:
        """The arguments of the network for `rows`, which are one subject's."""
        features = self.scaling.features(reader, rows)
        x = self.values(features if self.by_electrode else features.anonymous())
        return _tensors(x, reader.present[rows], reader.electrodes[rows] * self.by_electrode)


class Feed:
    """Batches for training and validation, in which some trials hide their electrodes."""

    def __init__(
        self, front_end: FrontEnd, reader: Reader, y: np.ndarray, channel_dropout: float
    ) -> None:
        self.reader, self.y, self.channel_dropout = reader, y, channel_dropout
        self.by_electrode = front_end.by_electrode
        self.shape = tuple(front_end.inputs(reader, np.arange(1))["x"].shape[1:])
        # Each trial as it is on unknown electrodes, and then on its own.
        self.x = scratch((len(y), 1 + self.by_electrode, *self.shape))

        def fill(rows: np.ndarray) -> None:
            features = front_end.scaling.features(reader, rows)
            self.x[rows, 0] = front_end.values(features.anonymous())
            if self.by_electrode:
                self.x[rows, 1] = front_end.values(features)

        thread_map(fill, reader.batches())

    def for_validation(self, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        return self._read(rows, rows % _ANONYMOUS == 0, np.arange(self.shape[0])), self.y[rows]

    def for_training(self, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        channels = np.arange(self.shape[0])
        if self.channel_dropout and len(channels) > _MAX_CHANNELS:
            channels = np.sort(torch.randperm(len(channels))[:_MAX_CHANNELS].numpy())
        shown = torch.rand(len(rows), len(channels)) >= self.channel_dropout
        inputs = self._read(rows, torch.randint(_ANONYMOUS, (len(rows),)).numpy() == 0, channels)
        return inputs | {"present": inputs["present"] & shown}, self.y[rows]

    def _read(self, rows: np.ndarray, anonymous: np.ndarray, channels: np.ndarray) -> Inputs:
        rows, known = rows[:, None], (~anonymous & self.by_electrode)[:, None]
        electrodes = np.where(known, self.reader.electrodes[rows, channels], SHARED)
        x = self.x[rows, known.astype(int), channels]
        return _tensors(x, self.reader.present[rows, channels], electrodes)


def _tensors(x: np.ndarray, present: np.ndarray, electrodes: np.ndarray) -> Inputs:
    arrays = {"x": x, "present": present, "electrode": electrodes.astype(np.int64)}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def chunks(module: SetNetwork, inputs: Inputs, device: str | torch.device) -> Iterator[Inputs]:
    """Cut a batch into a few trials at a time, on `device`."""
    n, n_channels = inputs["present"].shape
    budget = _CHUNK_ACTIVATIONS[torch.device(device).type]
    size = max(budget // (n_channels * max(module.activations, n_channels)), 1)
    for start in range(0, n, size):
        yield {name: value[start : start + size].to(device) for name, value in inputs.items()}


@torch.inference_mode()
def infer(module: SetNetwork, device: torch.device, inputs: Inputs, method: str) -> np.ndarray:
    """The output of one of the float64 module's methods."""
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
