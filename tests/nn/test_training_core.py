import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.exceptions import NotFittedError
from skorch.callbacks import Callback, EarlyStopping

from skecog._fitting import whole_fit
from skecog.nn import Net, NetworkEstimator, Rows


class TwoPlayerNet(Net):
    """A second module with its own optimiser, which the first one's loss depends on."""

    def initialize_module(self):
        super().initialize_module()
        self.critic_ = torch.nn.Linear(1, 1)
        return self

    def initialize_optimizer(self):
        self.optimizer_ = torch.optim.Adam(self.module_.parameters(), self.lr)
        self.critic_optimizer_ = torch.optim.Adam(self.critic_.parameters(), self.lr)
        return self

    def train_step_single(self, batch):
        self.module_.train()
        output = self.infer(batch[0])
        critic_loss = (self.critic_(output) - 1).square().mean()
        loss = self.get_loss(output, batch[1]) + 0.1 * critic_loss
        loss.backward()
        return {"loss": loss, "critic_loss": critic_loss, "y_pred": output}


class Regressor(NetworkEstimator):
    def __init__(
        self,
        lr=0.03,
        patience=None,
        min_epochs=0,
        keep_initial=False,
        max_epochs=6,
        batch_size=16,
        callbacks=None,
        checkpoint=None,
        device="auto",
        verbose=False,
        random_state=0,
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})

    def _build_module(self):
        return torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(self.n_features_in_, 1))

    def _get_state(self):
        return super()._get_state() | {"n_features": self.n_features_in_}

    def _set_state(self, state):
        self.n_features_in_ = state["n_features"]
        super()._set_state(state)

    @whole_fit
    def fit(self, X, y):
        seed = self._begin_fit()
        self.n_features_in_ = X.shape[1]
        order = np.arange(len(X))
        net = TwoPlayerNet(
            self._new_module(seed),
            torch.nn.MSELoss,
            lr=self.lr,
            patience=self.patience,
            min_epochs=self.min_epochs,
            keep_initial=self.keep_initial,
            schedule=lambda epoch: 0.9**epoch,
        )
        sets = (Rows(lambda rows: (X[rows], y[rows]), rows) for rows in (order[20:], order[:20]))
        self._train(net, *sets, seed=seed, data=(X, y))
        return self

    def predict(self, X):
        module, _ = self._predictor()
        return module(torch.tensor(X, dtype=torch.float64)).detach().numpy()


class Interrupt(Callback):
    def on_epoch_begin(self, net, **_):
        if len(net.history) == 4:
            raise KeyboardInterrupt


class CountEpochs(Callback):
    count = 0

    def on_epoch_end(self, net, **_):
        self.count += 1


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(100, 3)).astype("float32")
    return X, X @ np.float32([[1], [-1], [0.5]])


def test_training_lowers_the_loss_and_records_extra_losses(data):
    history = Regressor(max_epochs=15).fit(*data).history_
    assert history["valid_loss"].iloc[-1] < 0.2 * history["valid_loss"].iloc[0]
    assert list(history.index) == list(range(1, 16))
    assert history["train_critic_loss"].gt(0).all()


@pytest.mark.parametrize("random_state", [0, None])
def test_fits_repeat_and_leave_the_global_generators_alone(data, random_state):
    before = torch.get_rng_state(), np.random.get_state()[1:3]  # noqa: NPY002
    first, second = (Regressor(random_state=random_state).fit(*data) for _ in range(2))
    assert np.array_equal(first.predict(data[0]), second.predict(data[0])) == (random_state == 0)
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_equal(before[1], np.random.get_state()[1:3])  # noqa: NPY002


def test_early_stopping_restores_the_best_weights(data):
    X, y = data
    y[:20] *= 0.3  # the validation loss falls, and then rises
    model = Regressor(patience=3, max_epochs=50).fit(X, y)
    losses = model.history_["valid_loss"]
    assert len(losses) == model.best_epoch_ + 3 == losses.idxmin() + 3
    assert np.mean((model.predict(X[:20]) - y[:20]) ** 2) == pytest.approx(losses.min(), rel=1e-5)


def test_untrained_weights_can_win(data):
    X, y = data
    y[:20] *= -5
    model = Regressor(keep_initial=True).fit(X, y)
    assert model.best_epoch_ == 0
    assert np.array_equal(model.predict(X), Regressor(max_epochs=0).fit(X, y).predict(X))


def test_ctrl_c_propagates_and_leaves_no_model(data):
    model = Regressor(callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        model.predict(data[0])


def test_skorch_early_stopping_is_not_taken_for_ctrl_c(data):
    stopper = EarlyStopping(patience=2, threshold=10, threshold_mode="abs")
    assert len(Regressor(callbacks=[stopper]).fit(*data).history_) == 3


def test_a_loss_that_is_not_finite_is_an_error(data):
    with pytest.raises(ValueError, match="loss became .* learning rate"):
        Regressor(lr=1e30).fit(*data)


@pytest.mark.parametrize("random_state", [0, None])
def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path, random_state):
    model = Regressor(checkpoint=tmp_path / "a", random_state=random_state)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[Interrupt()]).fit(*data)
    counter = CountEpochs()
    model.set_params(callbacks=[counter]).fit(*data)
    unbroken = Regressor(checkpoint=tmp_path / "b", random_state=random_state).fit(*data)
    assert counter.count == 3
    assert np.array_equal(model.predict(data[0]), unbroken.predict(data[0]))
    assert model.history_["train_loss"].equals(unbroken.history_["train_loss"])
    with pytest.raises(ValueError, match="max_epochs=2"):
        model.set_params(max_epochs=2).fit(*data)


def test_other_data_or_settings_never_resume(data, tmp_path):
    X, y = data
    counter = CountEpochs()
    model = Regressor(checkpoint=tmp_path, callbacks=[counter])
    model.fit(X, y).fit(X, -y).set_params(lr=0.01).fit(X, y)
    assert counter.count == 18
    assert len(list(tmp_path.iterdir())) == 3


def test_a_model_from_a_gpu_loads_and_predicts_without_one(data, tmp_path):
    model = Regressor(callbacks=[CountEpochs()]).fit(*data)
    expected = model.predict(data[0])
    model.set_params(device="cuda:99").save(tmp_path / "model")
    model.set_params(callbacks=None)
    for loaded in Regressor.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(loaded.predict(data[0]), expected)
        assert loaded.history_.equals(model.history_)
    with pytest.raises(ValueError, match="device='cuda:99'"):
        model.fit(*data)


def test_only_long_verbose_fits_show_a_progress_bar(data, capsys, monkeypatch):
    monkeypatch.setattr("skecog._progress._DELAY", 1e6)
    Regressor(verbose=True).fit(*data)
    monkeypatch.setattr("skecog._progress._DELAY", 0)
    Regressor().fit(*data)
    assert capsys.readouterr() == ("", "")
    Regressor(verbose=True).fit(*data)
    assert "6/6" in capsys.readouterr().err


def test_patience_counts_from_min_epochs(data):
    X, y = data
    y[:20] *= -5  # every epoch is worse than the last
    model = Regressor(patience=2, min_epochs=5, max_epochs=50).fit(X, y)
    assert (model.best_epoch_, len(model.history_)) == (5, 7)


def test_a_seed_gives_one_result_in_threads(data):
    def predictions(seed):
        return Regressor(random_state=seed).fit(*data).predict(data[0])

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(predictions, range(3)))
    np.testing.assert_array_equal(together, [predictions(seed) for seed in range(3)])


def test_the_cpu_never_touches_a_gpu_with_a_broken_driver(data, monkeypatch):
    def broken(*args):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("get_rng_state", "manual_seed_all", "init"):
        monkeypatch.setattr(torch.cuda, name, broken)
    assert len(Regressor(device="cpu").fit(*data).history_) == 6


def test_the_file_holds_the_parameters_of_the_fit(data, tmp_path):
    Regressor(lr=0.01).fit(*data).set_params(lr=5, verbose=True).save(tmp_path / "model")
    loaded = Regressor.load(tmp_path / "model")
    assert (loaded.lr, loaded.verbose) == (0.01, True)


def test_a_damaged_checkpoint_is_refused(data, tmp_path):
    model = Regressor(checkpoint=tmp_path).fit(*data)
    (path,) = tmp_path.iterdir()
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        model.fit(*data)
