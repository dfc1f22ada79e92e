import subprocess
import sys

import numpy as np
import pytest
import sklearn
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import skecog as se
from skecog.reconstruction import KernelRidgeReconstructor
from skecog.reconstruction._kernel_ridge import _summarize


def planted(n=160):
    """Images of four shades, each of which drives one of six channels."""
    rng = np.random.default_rng(0)
    shades = rng.uniform(0.1, 0.9, (n, 4))
    X = np.hstack([shades, np.zeros((n, 2))]) + rng.normal(0, 0.02, (n, 6))
    return X, np.kron(shades.reshape(n, 2, 2), np.ones((3, 3)))


def test_a_planted_signal_is_recovered_and_shuffled_data_is_not():
    X, y = planted()
    model = KernelRidgeReconstructor()
    assert model.fit(X[:120], y[:120]).score(X[120:], y[120:]) > 0.95
    assert model.fit(X[:120], y[:120][::-1]).score(X[120:], y[120:]) < 0.1


def test_the_kernel_reads_what_a_linear_regression_cannot():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    y = np.square(x)[:, None]
    curved = KernelRidgeReconstructor().fit(x[:150], y[:150]).score(x[150:], y[150:])
    straight = LinearRegression().fit(x[:150], y[:150, 0]).score(x[150:], y[150:, 0])
    assert straight < 0.1 < 0.95 < curved


@given(st.integers(16, 300), st.sampled_from([1, 50, 130]))
def test_the_features_match_torchs_pooling(n_times, n_channels):
    signals = torch.randn(2, n_channels, n_times, dtype=torch.float64)
    n_bins = min(n_times, max(64, 8192 // n_channels))
    parts = [torch.nn.functional.adaptive_avg_pool1d(signals, n_bins)]
    for segment in signals.tensor_split(8, dim=2):
        parts += torch.std_mean(segment, dim=2, correction=0, keepdim=True)
    assert np.allclose(_summarize(signals.numpy()), torch.cat(parts, 2).flatten(1))


def test_the_labelled_coefficients_show_which_channel_draws_what():
    X, y = planted()
    trials = se.as_trials(X, channels=list("abcdef"), bad=np.arange(6) == 5)
    model = KernelRidgeReconstructor().fit(trials, y)
    drawn = model.coef_.dot(model.components_).isel(color=0, y=[0, 3], x=[0, 3])
    assert list(model.excluded_) == ["f"]
    assert np.allclose(drawn.sel(channel="b"), [[0, 1], [0, 0]], atol=0.05)
    assert np.allclose(drawn.sel(channel="e"), 0, atol=0.3)
    waves = se.as_trials(X[..., None] * np.hanning(20), sfreq=100, tmin=0)
    coef = model.fit(waves, y).coef_
    assert coef.dims == ("component", "channel", "feature")
    assert (coef.statistic == "sd").sum() == 8


def test_saving_keeps_the_predictions(tmp_path):
    X, y = planted(30)
    model = KernelRidgeReconstructor(4).fit(X, y).set_params(value_range=None, contrast=1)
    model.save(tmp_path / "model")
    loaded = KernelRidgeReconstructor.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(X), model.predict(X))


def test_torch_is_never_loaded(tmp_path):
    script = f"""if True:
        import sys, numpy as np
        from skecog.reconstruction import KernelRidgeReconstructor as Model
        y = np.random.default_rng(0).uniform(size=(12, 5, 70))
        Model().fit(y, y).save({str(tmp_path / "model")!r})
        Model.load({str(tmp_path / "model")!r}).score(y, y)
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("setting", [{"gamma": 0}, {"n_landmarks": 0}, {"weigh_features": "yes"}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        KernelRidgeReconstructor(**setting).fit(*planted(12))


def test_scikit_learns_checks_and_global_settings():
    model = KernelRidgeReconstructor(image_shape=(1, -1), value_range=None, weigh_features=False)
    assert sum(r["status"] == "passed" for r in check_estimator(model, on_skip=None)) >= 52
    X, y = planted(30)
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True):
        model = make_pipeline(KernelRidgeReconstructor()).fit(X, y)
        assert model.score(X, y) > 0.9
    first = np.arange(30) < 9
    assert model.score(X, y[::-1], sample_weight=first) == pytest.approx(
        model.score(X[:9], y[:20:-1])
    )
