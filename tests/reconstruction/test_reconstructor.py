import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from skorch.callbacks import Callback, GradientNormClipping

import skecog as se
from skecog.metrics import image_scorer, pairwise_identification, reconstruction_table
from skecog.reconstruction import KernelRidgeReconstructor

LOSSES = ["l1", "l1-vgg-gan", "cgan"]


def planted(n=120, size=8, n_times=None):
    """Colour images of four blocks, and eight channels that mix their shades."""
    rng = np.random.default_rng(0)
    shades = rng.uniform(0.1, 0.9, (n, 2, 2))
    images = np.kron(shades, np.ones((size // 2, size // 2)))[..., None] * [1, 0.8, 0.5]
    X = (shades.reshape(n, 4) - 0.5) @ rng.normal(size=(4, 8))
    X = X if n_times is None else X[..., None] * np.hanning(n_times)
    return X + rng.normal(0, 0.05, X.shape), images


def quick(**settings):
    return se.ImageReconstructor(**{"width": 2, "max_epochs": 1, "random_state": 0} | settings)


@pytest.mark.parametrize(
    ("settings", "n_times", "least"),
    [({}, None, 0.9), ({}, 50, 0.9), ({"architecture": "thesis", "learning_rate": 5e-3}, 6, 0.5)],
)
def test_a_planted_signal_is_recovered_and_shuffled_data_is_not(settings, n_times, least):
    X, y = planted(200, n_times=n_times)
    model = quick(max_epochs=12, width=3, **settings)
    assert model.fit(X[:150], y[:150]).score(X[150:], y[150:]) > least
    assert model.fit(X[:150], y[:150][::-1]).score(X[150:], y[150:]) < 0.1


def test_the_cgan_learns_to_depend_on_its_input():
    X, y = planted(260)
    settings = {"architecture": "thesis", "width": 4, "max_epochs": 20, "learning_rate": 2e-3}
    model = quick(loss="cgan", **settings)
    assert pairwise_identification(y[200:], model.fit(X[:200], y[:200]).predict(X[200:])) > 0.7
    shuffled = model.fit(X[:200], y[:200][::-1]).predict(X[200:])
    assert abs(pairwise_identification(y[200:], shuffled) - 0.5) < 0.12


def test_a_network_that_counts_for_nothing_is_not_run():
    X, y = planted(40)
    model = quick(learning_rate=0, regression=KernelRidgeReconstructor(n_components=2)).fit(X, y)
    model.net_.module_.register_forward_hook(lambda *_: pytest.fail("the network ran"))
    assert model.best_epoch_ == 0
    assert len(model.regression_.components_) == 2
    assert np.array_equal(model.predict(X), model.regression_.predict(X))


def test_gradient_clipping_reaches_both_players():
    class Measure(Callback):
        def on_grad_computed(self, net, named_parameters, **_):
            gradients = [weight.grad for _, weight in named_parameters]
            norms.append(torch.nn.utils.get_total_norm(gradients).item())

    norms = []
    callbacks = [GradientNormClipping(1e-6), Measure()]
    quick(loss="cgan", architecture="thesis", callbacks=callbacks).fit(*planted(12))
    assert norms == pytest.approx([1e-6] * 2, rel=0.01)


def test_patience_counts_from_min_epochs():
    model = quick(learning_rate=0, max_epochs=20, min_epochs=3, patience=2, architecture="ridge")
    assert len(model.fit(*planted(20)).history_) == 5


@pytest.mark.parametrize("architecture", ["ridge", "thesis"])
def test_on_a_gpu(architecture, pretend_gpu):
    X, y = planted(12, n_times=4)
    model = quick(loss="cgan", architecture=architecture, device="cuda").fit(X, y)
    assert np.allclose(model.predict(X), model.set_params(device="cpu").predict(X))
    assert pretend_gpu.n_operations


def test_scorers_refuse_new_trials_of_training_stimuli():
    X, y = planted(30)
    first, again = (se.as_trials(X + shift, stimulus=np.arange(30)) for shift in (0, 0.05))
    model = make_pipeline(quick(max_epochs=0)).fit(first, y)
    assert model.score(first, y) > 0.5
    for score in (
        model.score,
        partial(image_scorer(), model),
        partial(reconstruction_table, {"model": model}, first, y),
    ):
        with pytest.raises(ValueError, match="StimulusKFold"):
            score(again, y)


def test_repeats_never_straddle_the_inner_splits():
    rng = np.random.default_rng(0)
    index = np.tile(np.arange(30), 4)
    X = rng.normal(size=(30, 40))[index] + rng.normal(0, 0.01, (120, 40))
    y = rng.uniform(size=(30, 6, 6))[index]
    model = quick().fit(X, y)
    assert model.history_.valid_loss.min() > 0.9 * y.var()
    assert model.score(X, y) < 0.5


def test_counts_that_coincide_are_not_repeats():
    y = planted(20)[1][np.tile(np.arange(20), 5)]
    counts = np.random.default_rng(0).poisson(4 * y[:, ::4, 0, 0])
    assert quick().fit(counts, y).score(counts, y) > 0.05


def test_fast_evoked_waves_are_read_at_least_as_well_as_by_ridge():
    X, y = planted(150)
    wave = np.sin(2 * np.pi * np.arange(200) / 10)  # averages to nothing over 10 samples
    X = X[..., None] * wave + np.random.default_rng(1).normal(0, 1.5, (150, 8, 200))
    split = X[:110], y[:110], X[110:], y[110:]
    table = reconstruction_table({"ours": quick().fit(*split[:2])}, *split, network=None, fid=False)
    assert table.MSE["ours"] < table.MSE["ridge to pixels"] < table.MSE["mean image"]


def test_drift_between_runs_is_not_taken_for_signal():
    rng, run = np.random.default_rng(0), np.arange(120) // 15
    X = rng.normal(size=(8, 30))[run] + rng.normal(0, 0.1, (120, 30))
    y = rng.uniform(0.1, 0.9, (8, 6, 6))[run] + rng.uniform(-0.1, 0.1, (120, 6, 6))
    leaky, sound = (quick().fit(se.as_trials(X, run=r), y).history_.valid_loss for r in (None, run))
    assert leaky.min() < 0.2 * y.var() < 0.8 * y.var() < sound.min()


def test_units_and_channel_order_change_nothing():
    X, y = planted(40, n_times=25)
    trials = se.as_trials(X, sfreq=100, tmin=0, channels=list("abcdefgh"))
    for architecture in ("ridge", "thesis"):
        model = quick(architecture=architecture, learning_rate=1e-5)
        expected = model.fit(trials, y).predict(trials)
        assert np.array_equal(model.predict(trials[:, ::-1]), expected)
        assert np.allclose(clone(model).fit(X * 1e-6, y).predict(X * 1e-6), expected, atol=1e-3)
        with pytest.raises(ValueError, match="fitted on"):
            model.predict(trials.assign_coords(time=trials.time + 0.1))


def test_predictions_are_laid_out_like_the_training_images():
    X, y = planted(12)
    files = [Image.new("L", (10 + i, 20), 9 * i) for i in range(12)]
    for images, settings, shape in [
        (y[..., 0], {}, (8, 8)),
        (y[..., :1], {}, (8, 8, 1)),
        (y * 255, {"value_range": (0, 255), "image_size": (5, 7)}, (5, 7, 3)),
        (y.transpose(0, 3, 1, 2), {}, (3, 8, 8)),
        (y.reshape(12, -1), {"image_shape": (8, -1, 3), "image_size": 6}, (108,)),
        (np.kron(y[..., 0], np.ones((12, 9))), {}, (96, 72)),
        (files, {}, (64, 64)),
    ]:
        model = quick(max_epochs=0, **settings).fit(X, images)
        made = model.predict(X)
        assert made.shape == (12, *shape)
        assert 0 <= made.min() <= made.max() <= 1
        assert image_scorer("psnr")(model, X, images) > 12


def test_score_is_relative_to_the_mean_training_image_and_contrast_stretches_it():
    X, y = planted(60)
    X += np.random.default_rng(1).normal(0, 0.7, X.shape)
    plain, vivid = (quick(max_epochs=0, contrast=c).fit(X[:50], y[:50]) for c in (0, 0.5))
    made, mean = plain.predict(X[50:]), y[:50].mean(axis=0)
    expected = 1 - np.square(made - y[50:]).sum() / np.square(mean - y[50:]).sum()
    assert plain.score(X[50:], y[50:]) == pytest.approx(expected, abs=1e-6)
    assert vivid.gain_ > 1
    assert np.allclose(vivid.predict(X[50:]), (mean + vivid.gain_ * (made - mean)).clip(0, 1))


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_works_in_a_searched_pipeline(loss):
    X, y = planted(24, size=16, n_times=12)
    trials = se.as_trials(X, sfreq=100, tmin=0, stimulus=np.arange(24))
    model = se.ImageReconstructor.from_thesis(loss=loss, width=1, image_size=16, max_epochs=1)
    search = GridSearchCV(
        make_pipeline(se.Crop((0.02, 0.09)), model),
        {"imagereconstructor__learning_rate": [1e-4, 1e-2]},
        scoring=image_scorer("psnr"),
        cv=se.StimulusKFold(2),
        error_score="raise",
    ).fit(trials, y)
    assert search.predict(trials).shape == y.shape
    columns = search.best_estimator_[-1].history_.columns
    assert ("train_vgg_loss" in columns) == (loss == "l1-vgg-gan")
    assert ("train_penalty_loss" in columns) == (loss != "l1")


class Kill(Callback):
    def on_epoch_begin(self, net, **_):
        if len(net.history) == 3:
            raise KeyboardInterrupt


class ExpectResumed(Callback):
    def on_train_begin(self, net, **_):
        assert len(net.history) == 2


@pytest.mark.parametrize("architecture", ["ridge", "thesis"])
def test_a_killed_gan_resumes_to_the_same_result(architecture, tmp_path):
    X, y = planted(40, n_times=6)
    state = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    model = quick(loss="cgan", architecture=architecture, max_epochs=4, batch_size=16)
    expected = model.fit(X, y).predict(X)
    assert model.best_epoch_ >= 3
    assert torch.equal(torch.get_rng_state(), state[0])
    assert np.array_equal(np.random.get_state()[1], state[1])  # noqa: NPY002
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path, callbacks=[Kill()]).fit(X, y)
    resumed = model.set_params(callbacks=[ExpectResumed()]).fit(X, y)
    assert np.array_equal(resumed.predict(X), expected)


def test_a_gan_resumes_after_its_process_was_killed(tmp_path):
    class Die(Callback):  # local, so that it travels by value
        def on_batch_end(self, net, **_):
            if len(net.history) == 3:
                os.kill(os.getpid(), signal.SIGKILL)

    X, y = planted(40, n_times=6)
    model = quick(loss="cgan", architecture="thesis", max_epochs=4, batch_size=16)
    doomed = clone(model).set_params(checkpoint=tmp_path, callbacks=[Die()])
    script = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
    task = cloudpickle.dumps(partial(doomed.fit, X, y))
    assert subprocess.run([sys.executable, "-c", script], input=task).returncode == -signal.SIGKILL
    resumed = doomed.set_params(callbacks=[ExpectResumed()]).fit(X, y)
    assert np.array_equal(resumed.predict(X), model.fit(X, y).predict(X))


@pytest.mark.parametrize("architecture", ["ridge", "thesis"])
def test_saving_keeps_the_predictions(architecture, tmp_path):
    X, y = planted(20, n_times=25)
    trials = se.as_trials(X, sfreq=100, tmin=0, channels=list("abcdefgh"))
    regression = KernelRidgeReconstructor(gamma=0.5)
    model = quick(loss="cgan", architecture=architecture, regression=regression).fit(trials, y)
    model.set_params(width=5, loss="l1", value_range=None).save(tmp_path / "model")
    loaded = se.ImageReconstructor.load(tmp_path / "model")
    assert (loaded.width, loaded.regression.gamma) == (2, 0.5)
    assert np.allclose(loaded.predict(trials[:, ::-1]), model.predict(trials), atol=1e-12)


@pytest.mark.parametrize("architecture", ["ridge", "thesis"])
def test_files_of_format_1_still_open(architecture):
    folder = Path(__file__).parents[1] / "fixtures"
    model = se.ImageReconstructor.load(folder / f"reconstructor_{architecture}_v1.safetensors")
    with np.load(folder / "reconstructor_v1.npz") as saved:
        assert np.allclose(model.predict(saved["X"]), saved[architecture], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("ridge_l1_uncorrected", "labelled"),
        ("ridge_l1_enlarged", "counts"),
        ("ridge_vgg", "powers"),
        ("ridge_cgan", "waves"),
        ("thesis_l1", "labelled"),
        ("thesis_vgg", "powers"),
        ("thesis_cgan", "counts"),
    ],
)
def test_every_loss_migrates_from_format_1_and_saves_again(name, form, tmp_path):
    folder = Path(__file__).parents[1] / "fixtures"
    with np.load(folder / "reconstructor_losses_v1.npz") as saved:
        waves, expected = saved["waves"], saved[name]
    label = partial(se.as_trials, tmin=0, channels=list("abc"))
    X = {
        "waves": waves,
        "counts": waves[..., 8],
        "labelled": label(waves, sfreq=100)[:, ::-1],
        "powers": label(waves[..., :4].reshape(-1, 3, 2, 2), sfreq=10, freqs=[8.0, 40.0]),
    }[form]
    model = se.ImageReconstructor.load(folder / f"reconstructor_{name}_v1.safetensors")
    model.save(tmp_path / "model")
    for opened in (model, se.ImageReconstructor.load(tmp_path / "model")):
        assert np.allclose(opened.predict(X), expected, rtol=0, atol=1e-5)
        assert len(opened.history_) == opened.max_epochs


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "l2"}, "loss='l2'"),
        ({"image_size": 0}, "image_size=0"),
        ({"min_epochs": 9}, "min_epochs=9"),
        ({"penalty_weight": -1}, "penalty_weight"),
        ({"architecture": "thesis", "learning_rate": 1e30, "batch_size": 4}, "became"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(*planted(12))


def test_bad_data_is_refused():
    X, y = planted(12, n_times=5)
    with pytest.raises(ValueError, match="12 trials and 11 images"):
        quick().fit(X, y[:11])
    with pytest.raises(ValueError, match="only 2 distinct images"):
        quick().fit(X, y[[0, 1] * 6], groups=[0, 1] * 6)
    trials = se.as_trials(X[:6], sfreq=100, tmin=0)
    with pytest.raises(ValueError, match="stacks subjects"):
        quick().fit(se.stack_subjects({"A": trials, "B": trials}), y)
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match="trial 3, channel 2.*absent"):
        quick().fit(X, y)


@pytest.mark.parametrize(
    "settings",
    [{"loss": "l1-vgg-gan", "learning_rate": 1e-5}, {"loss": "cgan", "architecture": "thesis"}],
)
def test_scikit_learn_checks(settings):
    model = quick(image_shape=(1, -1), value_range=None, batch_size=200, **settings)
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 52


def test_marking_another_channel_bad_does_not_resume_the_old_network(tmp_path):
    rng = np.random.default_rng(0)
    X, images = se.as_trials(rng.normal(size=(20, 3))), rng.uniform(size=(20, 4, 4))
    model = se.ImageReconstructor.from_thesis(width=4, image_size=4, max_epochs=1, random_state=0)
    first, second = (X.assign_coords(bad=("channel", np.arange(3) == i)) for i in (0, 1))
    expected = model.fit(second, images).predict(second)
    model.set_params(checkpoint=tmp_path).fit(first, images)
    np.testing.assert_array_equal(model.fit(second, images).predict(second), expected)
