"""What every estimator that trains a network shares."""

import copy
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, TypeVar

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from skorch.callbacks import Callback
from skorch.history import History

from .._atomic import FilePath
from .._device import pick_device
from .._parameters import whole_number
from .._saving import Saveable, State
from ._net import Net, Rows, seeded

# These say how a run is watched and where it runs, so a run can be resumed under other values.
_NOT_IN_FINGERPRINT = {"callbacks", "checkpoint", "device", "max_epochs", "random_state", "verbose"}

Module = TypeVar("Module", bound=torch.nn.Module)


class NetworkEstimator(Saveable, Generic[Module]):
    """Base of the estimators that build a skorch net, ``net_``, inside ``fit``.

    A subclass has the parameters ``max_epochs``, ``batch_size``, ``callbacks``, ``checkpoint``,
    ``device``, ``verbose`` and ``random_state``. Its ``_build_module`` makes the untrained
    network from its parameters and fitted attributes alone, since ``load`` calls it too.
    Its ``fit`` is decorated with ``whole_fit``.
    Whatever runs after ``fit`` reads ``settings_``, the parameters as they were in ``fit``.
    """

    max_epochs: int
    batch_size: int
    callbacks: Sequence[Callback] | None
    checkpoint: FilePath | None
    device: str
    verbose: bool
    random_state: int | np.random.RandomState | None

    def _build_module(self) -> Module:
        raise NotImplementedError

    def _begin_fit(self) -> int:
        """Record the parameters, check the shared ones, and return this fit's seed."""
        self._record_settings()
        whole_number("max_epochs", self.max_epochs, 0)
        whole_number("batch_size", self.batch_size)
        pick_device(self.device)
        if self.checkpoint is not None and Path(self.checkpoint).is_file():
            raise ValueError(f"checkpoint={self.checkpoint} is a file. Pass a folder.")
        if self.random_state is None:
            # A resumed run must draw the validation split that the first one drew.
            return 0 if self.checkpoint else int(np.random.default_rng().integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    def _record_settings(self) -> None:
        self.settings_ = self.get_params(deep=False) | {"callbacks": None, "checkpoint": None}

    def _new_module(self, seed: int) -> Module:
        with seeded(seed):
            return self._build_module()

    def _train(
        self,
        net: Net,
        train: Rows,
        valid: Rows | None,
        *,
        seed: int,
        data: Sequence[np.ndarray],
    ) -> None:
        """Run `net` under the shared parameters, and set ``net_`` and ``best_epoch_``.

        `data` are the arrays behind the rows. They name the checkpoint's file, so that a fold of
        a cross-validation never resumes from weights that have seen its test trials.
        """
        net.set_params(
            max_epochs=self.max_epochs,
            batch_size=self.batch_size,
            callbacks=list(self.callbacks or []),
            device=pick_device(self.device),
            verbose=self.verbose,
        )
        path = None
        if self.checkpoint is not None:
            path = self._checkpoint_path(Path(self.checkpoint), seed, train.rows, *data)
        net.run(train, valid, seed=seed, checkpoint=path)
        self.best_epoch_ = len(net.history) if valid is None else net.best_["epoch"]
        self.net_ = net.freeze()

    def _checkpoint_path(self, folder: Path, seed: int, *arrays: np.ndarray) -> Path:
        params = self.get_params(deep=False)
        settings = {name: params[name] for name in params.keys() - _NOT_IN_FINGERPRINT}
        digest = hashlib.sha256(str(joblib.hash((seed, settings))).encode())
        for array in arrays:
            for row in array:  # one at a time, since the array may be a memory map
                numeric = array.dtype.kind in "biuf"
                digest.update(np.asarray(row).tobytes() if numeric else repr(row).encode())
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{type(self).__name__}-{digest.hexdigest()[:16]}.safetensors"

    def _predictor(self) -> tuple[Module, torch.device]:
        """The float64 module and its device: the CPU, if the GPU that trained it is gone."""
        check_is_fitted(self)
        device, module = pick_device(self.device, fall_back=True), self.net_.module_
        return (module if device.type == "cpu" else copy.deepcopy(module).to(device)), device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    @property
    def history_(self) -> pd.DataFrame:
        """The losses and the duration in seconds of each epoch, counted from 1."""
        check_is_fitted(self)
        table = pd.DataFrame(list(self.net_.history) or {"epoch": [], "batches": []})
        return table.drop(columns="batches").set_index("epoch")

    def _saved_params(self) -> State:
        return self.settings_ | {"device": self.device, "verbose": self.verbose}

    def _get_state(self) -> State:
        weights = {name: _compact(part) for name, part in self.net_.module_.state_dict().items()}
        history = list(self.net_.history)
        return {"weights": weights, "history": history, "best_epoch": self.best_epoch_}

    def _set_state(self, state: State) -> None:
        """Rebuild the net. A subclass first sets whatever its ``_build_module`` needs."""
        self._record_settings()
        module = self._new_module(seed=0).double()
        module.load_state_dict({name: torch.tensor(w) for name, w in state["weights"].items()})
        self.net_ = Net(module, torch.nn.Identity, verbose=0).initialize().freeze()
        self.net_.history, self.best_epoch_ = History(state["history"]), state["best_epoch"]

    @classmethod
    def _migrate(cls, old: State) -> State:
        best_epoch = old["fitted"]["best_epoch_"]
        return {"weights": old["weights"], "history": old["history"], "best_epoch": best_epoch}


def _compact(tensor: torch.Tensor) -> np.ndarray:
    """Weights were trained in float32, so storing them so loses nothing."""
    lossless = tensor.is_floating_point() and torch.equal(tensor.float().double(), tensor)
    return (tensor.float() if lossless else tensor).numpy()
