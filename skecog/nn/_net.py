"""The skorch net that trains every skecog network."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import skorch
import torch
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.history import History
from tqdm.auto import tqdm

from .._parallel import blas_threads
from ._batches import Batches, Rows
from ._runtime import seeded
from ._storage import read_state, write_state

_BAR_DELAY = 3  # seconds, so that quick fits print nothing


class Net(skorch.NeuralNet):
    """A skorch net that shuffles, stops early, keeps its best weights and can be resumed.

    Unlike skorch's own, it lets Ctrl-C through and refuses a loss that is not finite. A
    subclass may add modules and optimisers in ``initialize_module`` and
    ``initialize_optimizer``; checkpoints include them. Each entry of a step's result whose
    name ends in ``loss`` is averaged into the history, as ``train_<name>`` or ``valid_<name>``.

    Parameters
    ----------
    module : torch.nn.Module
        The network.
    criterion : torch.nn.Module or its class
        The loss.
    patience : int, optional
        Stop after this many epochs without a lower ``valid_loss``.
    keep_initial : bool, default=False
        Let the untrained weights compete for the lowest ``valid_loss``.
    schedule : callable, optional
        Maps the epoch, counted from 0, to a factor on every optimiser's learning rate.
    **settings
        Passed to :class:`skorch.net.NeuralNet`.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 40, dtype="float32")[:, None]
    >>> rows = Rows(lambda rows: (X[rows], 2 * X[rows]), range(40))
    >>> net = Net(torch.nn.Linear(1, 1), torch.nn.MSELoss, lr=0.5, max_epochs=30, verbose=0)
    >>> round(net.run(rows, None, seed=0).module_.weight.item(), 2)
    2.0
    """

    def __init__(
        self,
        module: Any,
        criterion: Any,
        *,
        patience: int | None = None,
        keep_initial: bool = False,
        schedule: Callable[[int], float] | None = None,
        **settings: Any,
    ) -> None:
        loading = {"iterator_train": Batches, "iterator_valid": Batches, "train_split": None}
        super().__init__(module, criterion, **{**loading, **settings}, iterator_train__shuffle=True)
        self.patience = patience
        self.keep_initial = keep_initial
        self.schedule = schedule

    def get_default_callbacks(self) -> list[Any]:
        """Only the timer: the net averages its own losses and draws its own progress bar."""
        return [("epoch_timer", EpochTimer())]

    def autocast(self) -> AbstractContextManager[Any]:
        """Mixed precision on CUDA. bfloat16 has float32's range, so no loss scaling is needed."""
        on_cuda = torch.device(self.device).type == "cuda"
        enabled = on_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda" if on_cuda else "cpu", torch.bfloat16, enabled=enabled)

    def infer(self, x: Any, **fit_params: Any) -> Any:
        """The module's output, computed in mixed precision on CUDA."""
        with self.autocast():
            output = super().infer(x, **fit_params)
        return output.float() if output.dtype == torch.bfloat16 else output

    def run(
        self, train: Rows, valid: Rows | None, *, seed: int, checkpoint: Path | None = None
    ) -> "Net":
        """Train, and leave the best weights in ``module_``.

        Parameters
        ----------
        train, valid : Rows
            The data. Without `valid`, the last weights are kept.
        seed : int
            Seeds the shuffling and dropout.
        checkpoint : Path, optional
            A file that is replaced after each epoch, and resumed from if it exists.

        Returns
        -------
        Net
            This net.
        """
        # NumPy's idle threads keep spinning after a batch is loaded, and would slow torch's.
        with seeded(seed), blas_threads(1):
            self.initialize()
            self.best_: dict[str, Any] = {"epoch": 0, "loss": math.inf, "weights": None}
            if checkpoint is not None and checkpoint.exists():
                self._resume(checkpoint)
            elif self.keep_initial and valid is not None:
                self._keep_if_best(self._initial_loss(valid))
            self.notify("on_train_begin", X=train, y=None)
            try:
                self._run_epochs(train, valid, seed, checkpoint)
            except KeyboardInterrupt:
                if not self._stopped_by_callback():
                    raise
            if self.best_["weights"] is not None:
                self.module_.load_state_dict(self.best_.pop("weights"))
            self.notify("on_train_end", X=train, y=None)
        return self

    def freeze(self) -> "Net":
        """Keep only what prediction needs: the history, and ``module_`` in float64 on the CPU.

        In float64 a prediction does not depend on the batch that it is computed in.
        """
        frozen = Net(self.module_.cpu().double().eval(), torch.nn.Identity, verbose=0)
        self.module_.zero_grad()
        frozen.initialize().history = History(self._epoch_rows())
        return frozen

    def on_batch_end(
        self, net: Any, batch: Any = None, training: bool = False, **step: Any
    ) -> None:
        """Record the step's losses."""
        for name, value in step.items():
            if not name.endswith("loss"):
                continue
            name, value = f"{'train' if training else 'valid'}_{name}", value.item()
            if not math.isfinite(value):
                raise ValueError(
                    f"{name} became {value} in epoch {len(self.history)}. Lower the learning "
                    f"rate (now {self.lr}), or scale the input."
                )
            self.history.record_batch(name, value)

    def on_epoch_end(self, net: Any, **datasets: Any) -> None:
        """Average the losses over the epoch's trials."""
        batches = self.history[-1]["batches"]
        for name in sorted({name for row in batches for name in row if name.endswith("loss")}):
            size = f"{name.partition('_')[0]}_batch_size"
            values, sizes = zip(*((r[name], r[size]) for r in batches if name in r), strict=True)
            self.history.record(name, float(np.average(values, weights=sizes)))
        if "valid_loss" in self.history[-1]:
            best = self._keep_if_best(self.history[-1]["valid_loss"])
            self.history.record("valid_loss_best", best)

    def _run_epochs(
        self, train: Rows, valid: Rows | None, seed: int, checkpoint: Path | None
    ) -> None:
        datasets = {"dataset_train": train, "dataset_valid": valid}
        done = len(self.history)
        shown = {"unit": "epoch", "delay": _BAR_DELAY, "disable": not self.verbose}
        with tqdm(desc="Network", total=self.max_epochs, initial=done, **shown) as bar:
            for epoch in range(done, self.max_epochs):
                if valid is not None and epoch - self.best_["epoch"] >= (self.patience or math.inf):
                    break
                # A seed per epoch makes a resumed run equal to an unbroken one.
                torch.manual_seed(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])
                self._set_learning_rates(epoch)
                self.notify("on_epoch_begin", **datasets)
                self._run_batches(train, "train", self.train_step)
                if valid is not None:
                    self._run_batches(valid, "valid", self.validation_step)
                self.notify("on_epoch_end", **datasets)
                if checkpoint is not None:
                    self._write_checkpoint(checkpoint)
                losses = {k: v for k, v in self.history[-1].items() if k.endswith("loss")}
                bar.set_postfix(losses, refresh=False)
                bar.update()

    def _run_batches(self, rows: Rows, prefix: str, step: Callable[[Any], Any]) -> None:
        """Load each batch before asking for the last one's loss, which waits for a GPU."""
        batches = iter(self.get_iterator(rows, prefix == "train"))
        ahead = [next(batches)]

        def step_and_load(batch: Any) -> Any:
            result = step(batch)
            ahead.append(next(batches, None))
            return result

        self.run_single_epoch(iter(ahead.pop, None), prefix == "train", prefix, step_and_load)

    def _initial_loss(self, valid: Rows) -> float:
        batches = self.get_iterator(valid, False)
        steps = [
            (self.validation_step(b)["loss"].item(), skorch.dataset.get_len(b)) for b in batches
        ]
        return sum(loss * size for loss, size in steps) / len(valid)

    def _keep_if_best(self, loss: float) -> bool:
        if loss >= self.best_["loss"]:
            return False
        weights = {name: tensor.clone() for name, tensor in self.module_.state_dict().items()}
        self.best_ = {"epoch": len(self.history), "loss": loss, "weights": weights}
        return True

    def _stopped_by_callback(self) -> bool:
        """skorch's EarlyStopping ends training by raising KeyboardInterrupt itself."""
        stoppers = (cb for _, cb in self.callbacks_ if isinstance(cb, EarlyStopping))
        return any(stopper.misses_ == stopper.patience for stopper in stoppers)

    def _parts(self, *types: type) -> dict[str, Any]:
        """The initialised modules or optimisers. The criterion has nothing to learn."""
        named = {k: v for k, v in vars(self).items() if k.endswith("_") and k != "criterion_"}
        return {name: part for name, part in named.items() if isinstance(part, types)}

    def _set_learning_rates(self, epoch: int) -> None:
        if self.schedule is None:
            return
        for optimizer in self._parts(torch.optim.Optimizer).values():
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * self.schedule(epoch)

    def _epoch_rows(self) -> list[dict[str, Any]]:
        return [{**row, "batches": []} for row in self.history]

    def _write_checkpoint(self, path: Path) -> None:
        parts = self._parts(torch.nn.Module, torch.optim.Optimizer)
        state = {name: part.state_dict() for name, part in parts.items()}
        write_state(path, "checkpoint", (state, self.best_, self._epoch_rows()))

    def _resume(self, path: Path) -> None:
        state, self.best_, rows = read_state(path, "checkpoint")
        if len(rows) > self.max_epochs:
            raise ValueError(
                f"max_epochs={self.max_epochs}, but the checkpoint {path} has trained for "
                f"{len(rows)}. Raise max_epochs, or pass another checkpoint folder."
            )
        for name, part in self._parts(torch.nn.Module, torch.optim.Optimizer).items():
            part.load_state_dict(state[name])
        self.history = History(rows)
