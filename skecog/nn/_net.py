"""The skorch net that trains every skecog network, and the batches that it is fed."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import skorch
import torch
from numpy.typing import ArrayLike
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.history import History
from skorch.utils import multi_indexing

from .._progress import progress
from .._saving import read_state, write_state

_NO_BEST = {"epoch": 0, "loss": math.inf, "weights": None}
_GENERATORS_IN_USE = threading.RLock()


@contextmanager
def seeded(seed: int, device: str | torch.device = "cpu") -> Iterator[None]:
    """Seed torch within the block, and then put its generators back as they were.

    All threads share those generators, so seeded blocks in several threads run one at a time.

    Parameters
    ----------
    seed : int
        The seed.
    device : str or torch.device, default="cpu"
        Where random numbers are drawn besides the CPU. No other kind of device is touched.

    Yields
    ------
    None
        Nothing.

    Examples
    --------
    >>> with seeded(0):
    ...     first = torch.rand(1)
    >>> with seeded(0):
    ...     torch.equal(torch.rand(1), first)
    True
    """
    kind = torch.device(device).type
    others = [] if kind == "cpu" else range(torch.get_device_module(kind).device_count())
    with _GENERATORS_IN_USE, torch.random.fork_rng(others, device_type=kind):
        (torch.manual_seed if others else torch.default_generator.manual_seed)(seed)
        yield


class Rows(torch.utils.data.Dataset):
    """Some rows of a data set, which are read only when a batch needs them.

    Parameters
    ----------
    load : callable
        ``load(rows)`` returns ``(inputs, targets)`` for an increasing array of row numbers.
        Each is an array, a tensor, or a dict of them (passed to the module by keyword).
    rows : array of int
        The rows that belong to this set.

    Examples
    --------
    >>> X, y = np.arange(10.0), np.arange(10)
    >>> Rows(lambda rows: (X[rows], y[rows]), [2, 5, 7]).batch(np.array([2, 0]))
    (array([2., 7.]), array([2, 7]))
    """

    def __init__(self, load: Callable[[np.ndarray], tuple[Any, Any]], rows: ArrayLike) -> None:
        self.load = load
        self.rows = np.asarray(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Any:
        return tuple(multi_indexing(part, 0) for part in self.batch(np.array([position])))

    def batch(self, positions: np.ndarray) -> tuple[Any, Any]:
        """Load the rows at `positions`, in file order."""
        return self.load(np.sort(self.rows[positions]))


class Batches:
    """Batches of nearly equal size, so that no last batch of one trial upsets training."""

    def __init__(self, dataset: Rows, batch_size: int, shuffle: bool = False) -> None:
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        n = len(self.dataset)
        order = torch.randperm(n).numpy() if self.shuffle else np.arange(n)
        return map(self.dataset.batch, np.array_split(order, len(self)))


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
    min_epochs : int, default=0
        The weights of earlier epochs cannot be kept, and `patience` counts from this one.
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
        module: torch.nn.Module,
        criterion: torch.nn.Module | type[torch.nn.Module],
        *,
        patience: int | None = None,
        min_epochs: int = 0,
        keep_initial: bool = False,
        schedule: Callable[[int], float] | None = None,
        **settings: Any,
    ) -> None:
        loading = {"iterator_train": Batches, "iterator_valid": Batches, "train_split": None}
        super().__init__(module, criterion, **{**loading, **settings}, iterator_train__shuffle=True)
        self.patience = patience
        self.min_epochs = min_epochs
        self.keep_initial = keep_initial
        self.schedule = schedule

    def get_default_callbacks(self) -> list[Any]:
        """Only the timer: the net averages its own losses and draws its own progress bar."""
        return [("epoch_timer", EpochTimer())]

    def modules(self) -> dict[str, torch.nn.Module]:
        """The initialised modules that learn, by the name of their attribute."""
        return self._parts(torch.nn.Module)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """The initialised optimisers, by the name of their attribute."""
        return self._parts(torch.optim.Optimizer)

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
    ) -> Self:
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
        with seeded(seed, self.device):
            self.initialize()
            self.best_: dict[str, Any] = dict(_NO_BEST)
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
        done = len(self.history)
        with progress("Epochs", self.verbose, total=self.max_epochs, initial=done) as bar:
            for epoch in range(done, self.max_epochs):
                waited = epoch - max(self.best_["epoch"], self.min_epochs)
                if valid is not None and waited >= (self.patience or math.inf):
                    break
                self._set_learning_rates(epoch)
                # A seed per epoch makes a resumed run equal to an unbroken one.
                (own_seed,) = np.random.SeedSequence([seed, epoch]).generate_state(1).tolist()
                with seeded(own_seed, self.device):
                    self._run_epoch(train, valid)
                if checkpoint is not None:
                    self._write_checkpoint(checkpoint)
                losses = {k: v for k, v in self.history[-1].items() if k.endswith("loss")}
                bar.set_postfix(losses, refresh=False)
                bar.update()

    def _run_epoch(self, train: Rows, valid: Rows | None) -> None:
        self.notify("on_epoch_begin", dataset_train=train, dataset_valid=valid)
        self.run_single_epoch(self.get_iterator(train, True), True, "train", self.train_step)
        if valid is not None:
            batches = self.get_iterator(valid, False)
            self.run_single_epoch(batches, False, "valid", self.validation_step)
        self.notify("on_epoch_end", dataset_train=train, dataset_valid=valid)

    def _initial_loss(self, valid: Rows) -> float:
        batches = self.get_iterator(valid, False)
        steps = [
            (self.validation_step(b)["loss"].item(), skorch.dataset.get_len(b)) for b in batches
        ]
        return sum(loss * size for loss, size in steps) / len(valid)

    def _keep_if_best(self, loss: float) -> bool:
        if loss >= self.best_["loss"] or len(self.history) < self.min_epochs:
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
        for optimizer in self.optimizers().values():
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * self.schedule(epoch)

    def _epoch_rows(self) -> list[dict[str, Any]]:
        return [{**row, "batches": []} for row in self.history]

    def _write_checkpoint(self, path: Path) -> None:
        parts = self._parts(torch.nn.Module, torch.optim.Optimizer)
        state = {name: part.state_dict() for name, part in parts.items()} | {"best": self.best_}
        arrays = _convert(state, torch.Tensor, lambda tensor: tensor.cpu().numpy())
        write_state(path, "checkpoint", arrays | {"history": self._epoch_rows()})

    def _resume(self, path: Path) -> None:
        version, state = read_state(path, "checkpoint")
        if version == 1:  # It has no checksum, and training afresh gives the same model.
            return
        self.history = History(state.pop("history"))
        if len(self.history) > self.max_epochs:
            raise ValueError(
                f"max_epochs={self.max_epochs}, but the checkpoint {path} has trained for "
                f"{len(self.history)}. Raise max_epochs, or pass another checkpoint folder."
            )
        state = _convert(state, np.ndarray, torch.tensor)
        for name, part in self._parts(torch.nn.Module, torch.optim.Optimizer).items():
            part.load_state_dict(state[name])
        # Fused Adam walks raw memory, so its moments need the memory layout of their weights.
        for optimizer in self.optimizers().values():
            for weight, moments in optimizer.state.items():
                for name in moments.keys() & {"exp_avg", "exp_avg_sq"}:
                    moments[name] = torch.empty_like(weight).copy_(moments[name])
        if state["best"]["epoch"] >= self.min_epochs:  # which may have risen with max_epochs
            self.best_ = state["best"]


def _convert(tree: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Nested dicts, with `convert` applied to each value of this `kind`."""
    if isinstance(tree, dict):
        return {key: _convert(value, kind, convert) for key, value in tree.items()}
    return convert(tree) if isinstance(tree, kind) else tree
