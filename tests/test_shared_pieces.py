import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import covariance
from sklearn.pipeline import make_pipeline

from skecog import Crop, LinearSetDecoder
from skecog._arrays import centre_for_sign_flips, ledoit_wolf_shrinkage, nearest_label, pearson
from skecog._atomic import atomic_path
from skecog._device import pick_device
from skecog._fitting import whole_fit
from tests.decoding.planted import stack, subject


@given(st.integers(0, 99), st.floats(1e-9, 1e9), st.integers(-2, 1))
def test_pearson_equals_scipys_in_any_unit(seed, unit, axis):
    a, b = np.random.default_rng(seed).normal(size=(2, 7, 5))
    expected = stats.pearsonr(a, b, axis=axis).statistic
    assert_allclose(pearson((a + 3) * unit, b, axis), expected, atol=1e-9)
    assert_allclose(pearson(torch.tensor(a), torch.tensor(b), axis), expected, atol=1e-9)


@given(st.integers(0, 99), st.integers(5, 40), st.integers(2, 30))
def test_ledoit_wolf_shrinkage_equals_scikit_learns(seed, n, p):
    x = np.random.default_rng(seed).normal(size=(n, p)).cumsum(axis=1)
    x -= x.mean(axis=0)
    found = ledoit_wolf_shrinkage(np.vecdot(x, x), np.square(x.T @ x / n).sum(), p)
    assert found == pytest.approx(covariance.ledoit_wolf_shrinkage(x))


def test_flips_are_centred_near_the_true_mean_of_uneven_and_of_skewed_noise():
    rng = np.random.default_rng(0)
    uneven = rng.normal(size=(100, 500)) * rng.lognormal(size=(100, 1))
    skewed = rng.exponential(size=(2000, 500)) - 1  # its median is -0.3

    def error(values):
        mean = values.mean(axis=0)
        return np.abs(mean + centre_for_sign_flips(values - mean)).mean()

    assert error(uneven) < 0.5 * np.abs(uneven.mean(axis=0)).mean()
    assert error(skewed) < 0.06


def test_a_label_in_another_unit_is_refused():
    assert nearest_label([0.05, 0.1, 0.15], 0.16, "window") == 2
    assert nearest_label(["G1", "G2"], "G2", "channel") == 1
    with pytest.raises(ValueError, match="seconds"):
        nearest_label([0.05, 0.1, 0.15], 100, "window")


def test_an_interrupted_fit_leaves_the_last_one_whole():
    class Model:
        @whole_fit
        def fit(self, **state):
            vars(self).update(state)
            if "stop" in state:
                raise KeyboardInterrupt
            return self

    model = Model().fit(a_=1, b_=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(a_=2, stop=True)
    assert vars(model) == {"a_": 1, "b_": 1}
    assert vars(model.fit(a_=3)) == {"a_": 3}


def test_a_warning_points_at_the_users_line_through_a_pipeline():
    model = make_pipeline(Crop((0.02, None)), LinearSetDecoder(random_state=0)).fit(*stack())
    with pytest.warns(UserWarning, match="none of the subjects") as caught:
        model.predict(subject(4, 2, name="C"))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("device", ["mps", "cuda"])
def test_a_device_that_cannot_work_is_refused(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match=device):
        pick_device(device)


def test_the_pretend_gpu_refuses_what_a_gpu_would(pretend_gpu):
    there = torch.ones(3).to(pick_device("auto")) * 2
    assert there.device.type == "cuda"
    with pytest.raises(RuntimeError, match="CPU"):
        there + torch.ones(3)
    with pytest.raises(TypeError):
        there.numpy()
    assert there.cpu().numpy().tolist() == [2, 2, 2]
    layer = torch.nn.Linear(3, 1).to("cuda")
    layer(there).backward()
    torch.optim.Adam(layer.parameters()).step()
    assert layer.weight.device.type == "cuda"


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    script = (
        "import os, sys; from skecog._atomic import atomic_path\n"
        "with atomic_path(sys.argv[1]) as partial: partial.touch(); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "killed"], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with atomic_path(tmp_path / "a", sweep=False) as unswept:
        unswept.touch()
    assert len(list(tmp_path.iterdir())) == 2
    with atomic_path(tmp_path / "a") as first:
        first.touch()
        with atomic_path(tmp_path / "b") as second:
            second.touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
