"""What every estimator that trains a network shares."""

import copy
import hashlib
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from .._device import pick_device
from .._parameters import count
from ._batches import Rows
from ._net import Net
from ._runtime import seeded
from ._storage import FilePath, read_state, write_state

# These say how a run is watched and where it runs, so a run can be resumed under other values.
_NOT_IN_FINGERPRINT = {"callbacks", "checkpoint", "device", "max_epochs", "random_state", "verbose"}


class NetworkEstimator(BaseEstimator):
    """Base of the estimators that build a skorch net, ``net_``, inside ``fit``.

    A subclass has the parameters ``max_epochs``, ``batch_size``, ``callbacks``, ``checkpoint``,
    ``device``, ``verbose`` and ``random_state``. Its ``_build_module`` makes the untrained
    network from its parameters and fitted attributes alone, since ``load`` calls it too.
    """

    max_epochs: Any
    batch_size: Any
    callbacks: Any
    checkpoint: Any
    device: Any
    verbose: Any
    random_state: Any

    # Dataclasses that fitted attributes may hold. Their names and fields are part of the format.
    _saved_types: ClassVar[tuple[type, ...]] = ()

    def _build_module(self) -> torch.nn.Module:
        raise NotImplementedError

    def _begin_fit(self) -> int:
        """Forget any earlier fit, check the shared parameters, and return this fit's seed."""
        for name in self._fitted_attributes():
            delattr(self, name)
        for name, least in (("max_epochs", 0), ("batch_size", 1)):
            value = getattr(self, name)
            count(name, value, least)
        pick_device(self.device)
        if self.checkpoint is not None and Path(self.checkpoint).is_file():
            raise ValueError(f"checkpoint={self.checkpoint} is a file. Pass a folder.")
        return self._draw_seed()

    def _draw_seed(self) -> int:
        if self.random_state is None:
            # A resumed run must draw the validation split that the first one drew.
            return 0 if self.checkpoint else int(np.random.default_rng().integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    def _new_module(self, seed: int) -> Any:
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
        path = None if self.checkpoint is None else self._checkpoint_path(seed, train.rows, *data)
        net.run(train, valid, seed=seed, checkpoint=path)
        self.best_epoch_ = len(net.history) if valid is None else net.best_["epoch"]
        self.net_ = net.freeze()

    def _checkpoint_path(self, seed: int, *arrays: np.ndarray) -> Path:
        params = self.get_params(deep=False)
        settings = {name: params[name] for name in params.keys() - _NOT_IN_FINGERPRINT}
        digest = hashlib.sha256(str(joblib.hash((seed, settings))).encode())
        for array in arrays:
            for row in array:  # one at a time, since the array may be a memory map
                numeric = array.dtype.kind in "biuf"
                digest.update(np.asarray(row).tobytes() if numeric else repr(row).encode())
        folder = Path(self.checkpoint)
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{type(self).__name__}-{digest.hexdigest()[:16]}.safetensors"

    def _predictor(self) -> tuple[Any, torch.device]:
        """The float64 module and its device: the CPU, if the GPU that trained it is gone."""
        check_is_fitted(self)
        device, module = pick_device(self.device, fall_back=True), self.net_.module_
        return (module if device.type == "cpu" else copy.deepcopy(module).to(device)), device

    def _fitted_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    @property
    def history_(self) -> pd.DataFrame:
        """The losses and the duration in seconds of each epoch, counted from 1."""
        check_is_fitted(self)
        table = pd.DataFrame(list(self.net_.history) or {"epoch": [], "batches": []})
        return table.drop(columns="batches").set_index("epoch")

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one safetensors file, which holds no code.

        Callbacks, and a `random_state` that is not a number, are left out.

        Parameters
        ----------
        path : path-like
            The file, which is replaced whole or not at all.
        """
        check_is_fitted(self)
        params = self.get_params(deep=False) | {"callbacks": None, "checkpoint": None}
        if not isinstance(self.random_state, Integral):
            params["random_state"] = None
        fitted = self._fitted_attributes()
        net = fitted.pop("net_")
        weights = {name: _compact(tensor) for name, tensor in net.module_.state_dict().items()}
        state = {"params": params, "fitted": fitted, "weights": weights, "history": net.history}
        write_state(path, type(self).__name__, state)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a model that `save` wrote, on any machine.

        Parameters
        ----------
        path : path-like
            The file.

        Returns
        -------
        estimator
            The fitted model.
        """
        state = read_state(path, cls.__name__, cls._saved_types)
        model = cls(**state["params"])
        for name, value in state["fitted"].items():
            setattr(model, name, value)
        module = model._new_module(seed=0).double()
        module.load_state_dict(state["weights"])
        model.net_ = Net(module, torch.nn.Identity, verbose=0).initialize().freeze()
        model.net_.history = History(state["history"])
        return model


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """Weights were trained in float32, so storing them so loses nothing."""
    lossless = tensor.is_floating_point() and torch.equal(tensor.float().double(), tensor)
    return tensor.float() if lossless else tensor
