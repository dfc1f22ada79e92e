"""Feed trials to the set network, in pieces that fit the processor's cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.utils import to_tensor

from .._parallel import blas_threads
from ..nn import Net
from ._features import Scaling, views_for
from ._roster import SHARED, Batch, Source

Inputs = dict[str, torch.Tensor]

_ANONYMOUS = 4  # one trial in this many hides its electrodes, which trains the shared weights
_MAX_CHANNELS = 256  # per training trial, since attention costs their square
_CHUNK_ACTIVATIONS = {"cpu": 2**20, "cuda": 2**25}


class Feed(NamedTuple):
    """What the network is given of a batch."""

    scaling: Scaling
    front_end: str
    electrode_embedding: bool

    def __call__(self, batch: Batch, anonymous: np.ndarray | bool = False) -> Inputs:
        hidden = np.reshape(anonymous, (-1, 1)) | (not self.electrode_embedding)
        batch = batch._replace(electrode=np.where(hidden, SHARED, batch.electrode))
        if self.front_end == "tcn":
            x = self.scaling.signals(batch)
        else:
            views = views_for(batch.values.shape[2:])[::2]  # the waveform, and its power
            parts = (self.scaling.features(view, batch) for view in views)
            x = np.dstack([part.reshape(*batch.present.shape, -1) for part in parts])
        arrays = {"x": x, "present": batch.present, "electrode": batch.electrode}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def for_validation(self, source: Source, y: np.ndarray, rows: np.ndarray) -> tuple[Inputs, Any]:
        return self(source.read(rows), rows % _ANONYMOUS == 0), y[rows]

    def for_training(
        self, source: Source, y: np.ndarray, channel_dropout: float, rows: np.ndarray
    ) -> tuple[Inputs, Any]:
        batch = source.read(rows)
        n_channels = batch.present.shape[1]
        if channel_dropout and n_channels > _MAX_CHANNELS:
            kept = np.sort(torch.randperm(n_channels)[:_MAX_CHANNELS].numpy())
            batch = Batch(*(part[:, kept] for part in batch[:3]), batch.subject)  # type: ignore[call-arg]
        present = batch.present & (torch.rand(batch.present.shape) >= channel_dropout).numpy()
        anonymous = torch.randint(_ANONYMOUS, (len(rows),)).numpy() == 0
        return self(batch._replace(present=present), anonymous), y[rows]


def chunks(module: Any, inputs: Inputs, device: Any) -> Iterator[Inputs]:
    """Cut a batch into a few trials at a time, on `device`."""
    n, n_channels = inputs["present"].shape
    budget = _CHUNK_ACTIVATIONS.get(torch.device(device).type, _CHUNK_ACTIVATIONS["cpu"])
    size = max(budget // (n_channels * max(module.front_end.activations, n_channels)), 1)
    for start in range(0, n, size):
        yield {name: value[start : start + size].to(device) for name, value in inputs.items()}


@contextmanager
def inference(module: Any, device: Any, feed: Feed, method: str) -> Iterator[Callable]:
    """Yield a function that gives the float64 module's output for a batch."""

    def run(batch: Batch) -> np.ndarray:
        inputs = feed(batch)
        inputs["x"] = inputs["x"].double()
        outputs = [getattr(module, method)(**chunk) for chunk in chunks(module, inputs, device)]
        return torch.cat(outputs).cpu().numpy()

    # NumPy and torch take turns here, and the spinning threads of one would stall the other's.
    with torch.inference_mode(), blas_threads(1):
        yield run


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
