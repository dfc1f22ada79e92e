import copy
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from skorch.callbacks import Callback, EpochScoring

import skecog as se
from benchmarks.plain_decoder import PlainPredictor
from skecog.decoding import LinearSetDecoder, _network, _subjects
from tests.decoding import format_1
from tests.decoding.planted import CLASSES, stack, subject

FIXTURE = Path(__file__).parents[1] / "fixtures" / "set_decoder_v1.safetensors"
VARIANTS = {
    "default": {},
    "ffn": {"channel_mixing": "ffn", "pooling": "max", "linear_path": False},
    "attention": {"pooling": "attention", "linear_path": False},
    "tcn": {"front_end": "tcn", "electrode_embedding": False, "max_epochs": 1},
    "bilstm": {"channel_mixing": "bilstm", "linear_path": False},
}


def quick(**settings):
    return se.SetDecoder(**{"max_epochs": 2, "random_state": 0} | settings)


@cache
def fitted(variant="default"):
    """Weak classes, so that probabilities are far from 0 and 1, and 32 samples for all views."""
    X, y = stack(strength=0.2, n_times=32)
    return quick(**VARIANTS[variant]).fit(X, y), X


class Watch(Callback):
    def on_epoch_end(self, net, dataset_train, dataset_valid, **_):
        self.train, self.valid = dataset_train.rows, dataset_valid.rows
        self.rates = [*getattr(self, "rates", []), net.optimizer_.param_groups[0]["lr"]]


def test_the_thesis_network_passes_scikit_learns_checks():
    decoder = se.SetDecoder.from_thesis(
        channel_mixing="bilstm", max_epochs=1, width=8, random_state=0
    )
    results = check_estimator(decoder, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 53


def test_search_and_permutation_test_on_stacked_subjects_with_string_labels():
    X, y = stack(n=45)
    pipeline = make_pipeline(se.Crop((0.02, None)), quick())
    cv = StratifiedKFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, {"setdecoder__pooling": ["mean", "max"]}, cv=cv).fit(X, y)
    assert set(search.predict(X)) == set(CLASSES)
    score, null, _ = permutation_test_score(pipeline, X, y, cv=cv, n_permutations=4)
    assert score > 0.9
    assert null.mean() == pytest.approx(1 / 3, abs=0.08)


def test_the_thesis_network_finds_a_waveform_on_any_channel_of_a_new_subject():
    def trials(n, n_channels):
        X, y = rng.normal(size=(n, n_channels, 12)), np.arange(n) % 2
        X[np.arange(n), rng.integers(n_channels, size=n), 4:8] += 8 * y[:, None] - 4
        return X, y

    rng = np.random.default_rng(0)
    decoder = se.SetDecoder.from_thesis(max_epochs=6, batch_size=16, learning_rate=1e-3)
    X, y = trials(160, 3)
    decoder.set_params(random_state=0).fit(X, y)
    assert decoder.score(*trials(200, 5)) > 0.9
    # After shuffled labels it may guess one label for each waveform, but with little confidence.
    X_test, y_test = trials(200, 5)
    shuffled = decoder.fit(X, rng.permutation(y)).predict_proba(X_test)
    assert shuffled[np.arange(200), y_test].mean() == pytest.approx(0.5, abs=0.1)


def test_the_network_adds_what_no_linear_model_can():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (800, 2))
    X, y = rng.normal(size=(800, 2)) + 3 * signs, signs[:, 0] == signs[:, 1]
    decoder = se.SetDecoder(max_epochs=15, random_state=0).fit(X[:500], y[:500])
    assert decoder.score(X[500:], y[500:]) > 0.9
    assert decoder.network_weight_[None] > 0.5


@pytest.mark.parametrize("kind", ["induced power", "spikes", "features", "counts"])
def test_each_kind_of_input_is_decoded(kind):
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    if kind == "induced power":
        X = rng.normal(size=(160, 3, 128)) + 5 * rng.normal(size=(160, 1, 128))
        X[:, 1] += y[:, None] * np.sin(np.arange(128) + rng.uniform(0, 7, (160, 1)))
    elif kind == "spikes":
        rate = np.full((160, 4, 300), 0.005)
        rate[y == 1, 2, 100:200] = 0.1
        X = rng.poisson(rate).astype("int16")
    elif kind == "features":
        X = rng.normal(size=(160, 5, 6, 4)) * 10.0 ** np.arange(6)[:, None]
        X[y == 1, 3, :2, 1:3] += 3
    else:
        X = rng.poisson(3 + 12 * np.outer(y, [1, 0, 0]))
    assert quick().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9


@pytest.mark.parametrize("variant", VARIANTS)
def test_order_padding_and_batch_do_not_matter(variant):
    decoder, X = fitted(variant)
    expected = decoder.predict_proba(X)
    assert expected.std(axis=0).min() > 1e-4
    assert_allclose(decoder.predict_proba(X[[100]]), expected[[100]], atol=1e-9)
    a = subject(4, 0, strength=0.2, n_times=32, name="A")
    padded = a.reindex(channel=["X0", "G1", "G2", "X1", "G3", "G4", "X2"])
    for same in a, padded, a.drop_vars("subject"), padded.drop_vars("subject"), a.values:
        assert_allclose(decoder.predict_proba(same), expected[:90], atol=1e-9)
    reordered = decoder.predict_proba(X.isel(channel=[4, 2, 0, 5, 1, 3]))
    assert np.allclose(reordered, expected, atol=1e-9, rtol=0) == (variant != "bilstm")


@pytest.mark.parametrize("variant", ["default", "bilstm"])
def test_a_new_subject_gets_predictions_and_a_warning(variant):
    decoder, _ = fitted(variant)
    new = subject(9, 5, strength=0.2, n_times=32, prefix="H", name="C")
    with pytest.warns(UserWarning, match="90 trials .* adapt"):
        results = [decoder.predict_proba(X) for X in (new, new.drop_vars("subject"), new.values)]
    assert_allclose(results[0].sum(axis=1), 1)
    assert_allclose(results[1:], [results[0]] * 2)


def test_subjects_with_the_same_channels_must_be_named():
    X = se.stack_subjects({"A": subject(4, 0), "B": subject(4, 1)})
    decoder = quick().fit(X, X.label)
    assert decoder.score(subject(4, 1, name="B"), X.label[90:]) > 0.95
    with pytest.raises(ValueError, match=r"each of the subjects \['A', 'B'\]"):
        decoder.predict(subject(4, 1))
    agnostic = quick(electrode_embedding=False).fit(X, X.label)
    assert_allclose(agnostic.predict_proba(subject(4, 1)), agnostic.predict_proba(X[90:]))


def test_absent_channels_do_not_let_shared_noise_through():
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    X = rng.normal(size=(300, 8, 10)) + 10 * rng.normal(size=(300, 1, 10))
    X[:, 0] += 1.5 * y[:, None]
    decoder = quick().fit(X[:200], y[:200])
    X[200:, 3:6] = np.nan
    assert decoder.score(X[200:], y[200:]) > 0.9


def test_flat_absent_and_huge_channels_are_harmless():
    X, y = stack(n_times=32)
    X[:, 0], X[::3, 1], X[10, 2] = 7.0, np.nan, 1e6 * X[10, 2]
    X[90:, 5] = np.nan
    decoder = quick().fit(X[::2], y[::2])
    assert np.isfinite(decoder.predict_proba(X)).all()
    assert decoder.score(X[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize("mark", [{"bad": [True, False]}, {"channel_type": ["stim", "eeg"]}])
def test_bad_and_trigger_channels_are_not_read(mark):
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 2))
    X[:, 0] = y
    assert quick().fit(X[:100], y[:100]).score(X[100:], y[100:]) == 1
    X = se.as_trials(X, **mark)
    assert quick().fit(X[:100], y[:100]).score(X[100:], y[100:]) < 0.65


@pytest.mark.parametrize("variant", ["default", "tcn"])
def test_units_do_not_matter(variant):
    decoder, X = fitted(variant)
    volts = quick(**VARIANTS[variant]).fit(1e-6 * X, X.label)
    assert_allclose(volts.predict_proba(1e-6 * X), decoder.predict_proba(X), atol=5e-3)


def test_another_unit_than_in_fit_is_refused_but_odd_trials_are_not():
    decoder, X = fitted("tcn")
    for factor in 1e-3, 1e3:
        with pytest.raises(ValueError, match="same unit"):
            decoder.predict(factor * X[:3])
        decoder.predict(X[:3] * np.reshape([factor, 1, 1], (3, 1, 1)))
    decoder.predict(0 * X[:1])


def test_a_network_that_counts_for_nothing_is_not_run():
    decoder, X = fitted()
    assert decoder.network_weight_ == {"A": 0, "B": 0}
    gutted = copy.copy(decoder)
    gutted.net_ = None
    alone = LinearSetDecoder(random_state=0).fit(X, X.label)
    assert_array_equal(gutted.predict_proba(X), alone.predict_proba(X))


def test_the_network_is_weighed_on_trials_that_did_not_choose_its_epoch(monkeypatch):
    weigh, watch, weighed = se.SetDecoder._weigh, Watch(), []
    monkeypatch.setattr(se.SetDecoder, "_weigh", lambda *a: weighed.append(a[-1]) or weigh(*a))
    quick(callbacks=[watch]).fit(*stack())
    assert sorted([*watch.train, *watch.valid, *weighed[0]]) == list(range(180))
    assert len(weighed[0]) == 18


def test_later_parameters_change_no_prediction(tmp_path):
    decoder, X = fitted("attention")
    changed = copy.deepcopy(decoder).set_params(
        pooling="max", front_end="tcn", electrode_embedding=False, channel_mixing="ffn", width=8
    )
    changed.save(tmp_path / "decoder")
    for model in changed, se.SetDecoder.load(tmp_path / "decoder"):
        assert_array_equal(model.predict_proba(X), decoder.predict_proba(X))
        assert_array_equal(model.attention_map(X), decoder.attention_map(X))


@pytest.mark.parametrize("variant", VARIANTS)
def test_on_a_gpu(variant, pretend_gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    X, y = stack(n=15)
    decoder = quick(**VARIANTS[variant], device="cuda", checkpoint=tmp_path, width=8)
    decoder.set_params(max_epochs=1).fit(X, y).set_params(max_epochs=2).fit(X, y)
    on_gpu = decoder.predict_proba(X)
    assert pretend_gpu.n_operations
    assert_allclose(on_gpu, decoder.set_params(device="cpu").predict_proba(X))


def test_class_weights_lift_a_rare_class():
    rng, y = np.random.default_rng(0), np.arange(600) % 10 == 0
    X = rng.normal(size=(600, 2)) + y[:, None]
    recall = [quick(class_weight=w).fit(X, y).predict(X[y]).mean() for w in (None, "balanced")]
    assert recall[0] < 0.4 < 0.65 < recall[1]


@pytest.mark.parametrize("source", ["coordinate", "groups", "run"])
def test_validation_keeps_stimuli_and_runs_whole(source):
    X, y = stack()
    ids, watch = np.arange(180) % 30, Watch()
    if source == "run":
        X = X.assign_coords(run=("trial", ids := np.arange(180) // 18))
    elif source == "coordinate":
        X = X.assign_coords(stimulus=("trial", ids))
    quick(callbacks=[watch], linear_path=False).fit(
        X, y, groups=ids if source == "groups" else None
    )
    assert len(watch.valid) == 36
    assert not set(ids[watch.train]) & set(ids[watch.valid])


@pytest.mark.parametrize("pooling", ["mean", "max", "attention"])
@pytest.mark.parametrize(("mixing", "size"), [("attention", 451), ("ffn", 451), ("bilstm", 485)])
def test_the_thesis_parameter_counts(mixing, pooling, size):
    decoder = se.SetDecoder.from_thesis(channel_mixing=mixing, pooling=pooling, max_epochs=0)
    decoder.fit(np.random.default_rng(0).normal(size=(6, 2, 300)), np.arange(6))
    count = sum(weights.numel() for weights in decoder.net_.module_.parameters())
    assert count == pytest.approx(1000 * size, rel=0.02)


def test_the_schedule_and_scoring_callbacks():
    watch, scoring = Watch(), EpochScoring("accuracy", lower_is_better=False)
    decoder = se.SetDecoder.from_thesis(halve_after=2, max_epochs=3, callbacks=[watch, scoring])
    assert decoder.fit(*stack(n=15)).history_["accuracy"].between(0, 1).all()
    assert watch.rates == [1e-4, 1e-4, 5e-5]


def test_chunks_give_the_gradient_of_the_whole_batch(monkeypatch):
    class Gradient(Callback):
        def on_grad_computed(self, net, named_parameters, **_):
            gradients.append(torch.cat([weights.grad.flatten() for _, weights in named_parameters]))

    gradients = []
    decoder = quick(max_epochs=1, dropout=0, linear_path=False, callbacks=[Gradient()])
    decoder.fit(*stack(n=15))
    monkeypatch.setitem(_network._CHUNK_ACTIVATIONS, "cpu", 1000)
    decoder.fit(*stack(n=15))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("embedding", [True, False])
def test_training_is_the_same_with_its_features_on_disk(monkeypatch, embedding):
    decoder, (X, y) = quick(electrode_embedding=embedding), stack(n=15)
    kept = decoder.fit(X, y).predict_proba(X)
    monkeypatch.setattr(_subjects, "_MOST_IN_MEMORY", 0)
    assert_allclose(decoder.fit(X, y).predict_proba(X), kept, atol=1e-5)


@pytest.mark.parametrize("linear_path", [True, False])
def test_predictions_equal_those_of_plain_torch(linear_path):
    X, y = np.random.default_rng(0).normal(size=(900, 8, 90)), np.arange(900) % 2
    X[1::2, 0] = 1.2 * X[1::2, 0] + 0.1
    decoder = quick(linear_path=linear_path, gain_correction=None).fit(X[:100], y[:100])
    assert_allclose(decoder.predict_proba(X), PlainPredictor(decoder).predict_proba(X), atol=1e-4)


def test_adapting_beats_starting_afresh_and_spares_the_earlier_subjects():
    def recording(seed, n):
        rng, y = np.random.default_rng(seed), np.arange(n) % 3
        X = rng.normal(size=(n, 5, 30))
        X[..., 10:22] += 0.3 * rng.normal(size=(3, 5, 1))[y] * np.sin(np.arange(12) * 1.3)
        return se.as_trials(X, sfreq=100, tmin=0, subject=f"S{seed}", label=y)

    X = se.stack_subjects({f"S{seed}": recording(seed, 300) for seed in range(3)})
    decoder, gains = quick().fit(X, X.label), []
    before = decoder.predict_proba(X)
    for seed in 3, 4, 5:
        new = recording(seed, 430)
        few, test = (new[:30], new.label[:30]), (new[30:], new.label[30:])
        gains.append(decoder.adapt(*few).score(*test) - quick().fit(*few).score(*test))
    assert np.mean(gains) > 0.05
    assert_array_equal(decoder.predict_proba(X), before)
    with pytest.raises(ValueError, match="new name"):
        decoder.adapt(*few)
    with pytest.raises(ValueError, match="did not see"):
        decoder.adapt(new.assign_coords(subject="Z"), new.label + 1)


def test_unnamed_trials_stay_with_the_unnamed_subject_after_adapting():
    old, new = subject(4, 0), subject(4, 1, name="B")
    decoder = quick().fit(old, old.label).adapt(new[:30], new.label[:30])
    assert decoder.score(old, old.label) > 0.95
    assert decoder.score(new[30:], new.label[30:]) > 0.95


def test_a_network_alone_is_given_no_linear_model_by_adapt():
    new = subject(7, 3, n_times=32, name="C")
    with pytest.raises(ValueError, match="linear_path=False"):
        fitted("ffn")[0].adapt(new, new.label)


def test_a_new_subject_gets_the_network_of_a_known_one_with_its_electrodes():
    signs = np.random.default_rng(0).choice([-1, 1], (800, 3))
    X, y = np.random.default_rng(1).normal(size=(800, 3)) + 3 * signs, signs[:, 0] == signs[:, 1]
    X = se.as_trials(X, channels=["O1", "O2", "Fz"], subject=np.repeat(["A", "B"], [500, 300]))
    decoder = se.SetDecoder(max_epochs=15, transfer="names", random_state=0).fit(X[:500], y[:500])
    assert decoder.score(X[500:, ::-1], y[500:]) > 0.9


def test_attention_map():
    decoder, X = fitted()
    maps = decoder.attention_map(X)
    assert maps.dims == ("trial", "channel", "attended")
    assert_allclose(maps.sum("attended"), X.notnull().any("time"), atol=1e-6)
    assert not maps[:90, :, 4:].any()
    order = [4, 2, 0, 5, 1, 3]
    assert_allclose(decoder.attention_map(X[:, order]), maps[:, order, order], atol=1e-6)
    with pytest.raises(ValueError, match="channel_mixing='ffn'"):
        fitted("ffn")[0].attention_map(X)


@pytest.mark.parametrize("variant", VARIANTS)
def test_save_and_load(variant, tmp_path):
    decoder, X = fitted(variant)
    decoder.save(tmp_path / "decoder")
    loaded = se.SetDecoder.load(tmp_path / "decoder")
    assert_allclose(loaded.predict_proba(X), decoder.predict_proba(X), atol=1e-12)
    assert_array_equal(loaded.predict(X), decoder.predict(X))
    assert loaded.get_params() == decoder.get_params()


@pytest.mark.filterwarnings("ignore:.*shared weights")
def test_a_file_of_format_1_still_predicts_and_adapts():
    decoder = se.SetDecoder.load(FIXTURE)
    X = stack(n=45, strength=0.3, n_times=32)[0][::10]
    known_and_unseen = [decoder.predict_proba(x) for x in (X, X.assign_coords(subject="C"))]
    assert_allclose(np.hstack(known_and_unseen), np.loadtxt(FIXTURE.with_suffix(".txt")), atol=1e-5)
    new = subject(4, 3, n_times=32, name="C")
    assert decoder.adapt(new[:30], new.label[:30]).score(new[30:], new.label[30:]) > 0.9


@pytest.mark.parametrize("name", format_1.SETTINGS)
def test_format_1_gives_its_predictions_and_can_be_saved_again(name, tmp_path):
    old = se.SetDecoder.load(format_1.FOLDER / f"{name}.safetensors")
    old.save(tmp_path / "new")
    with np.load(format_1.FOLDER / "probabilities.npz") as expected:
        for decoder in old, se.SetDecoder.load(tmp_path / "new"):
            assert_allclose(format_1.probabilities(name, decoder), expected[name], atol=1e-5)
            assert decoder.best_epoch_ == decoder.history_["valid_loss"].idxmin()


def test_an_interrupted_fit_resumes_to_the_same_decoder(tmp_path):
    class Interrupt(Callback):
        def on_epoch_begin(self, net, **_):
            if len(net.history) == 2:
                raise KeyboardInterrupt

    X, y = stack(strength=0.3)
    decoder, watch = quick(checkpoint=tmp_path, callbacks=[Interrupt()]), Watch()
    with pytest.raises(KeyboardInterrupt):
        decoder.fit(X, y)
    with pytest.raises(NotFittedError):
        decoder.predict(X)
    decoder.set_params(callbacks=[watch]).fit(X, y)
    assert len(watch.rates) == 1
    assert_array_equal(decoder.predict_proba(X), quick().fit(X, y).predict_proba(X))


def test_a_memory_map_is_never_loaded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(_subjects, "_MOST_IN_MEMORY", 2**18)

    def peak(n):
        X = np.lib.format.open_memmap(tmp_path / f"{n}.npy", "w+", "float32", (n, 2, 4, 2048))
        np.random.default_rng(0).standard_normal(out=X, dtype="float32")
        tracemalloc.start()
        quick(max_epochs=1, validation_fraction=0.1).fit(X, np.arange(n) % 2).predict(X)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size, X.nbytes

    (small, _), (large, data) = peak(300), peak(1500)
    assert large - small < 0.05 * data


@pytest.mark.parametrize(
    "setting",
    [
        {"channel_mixing": "lstm"},
        {"pooling": None},
        {"width": 10},
        {"dropout": 1},
        {"patience": 0},
        {"batch_size": 0},
        {"learning_rate": -1},
        {"validation_fraction": 0},
        {"device": "gpu"},
    ],
    ids=str,
)
def test_a_wrong_parameter_is_named(setting):
    ((name, value),) = setting.items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        quick(**setting).fit(*stack())


def test_other_times_are_refused():
    decoder, X = fitted()
    with pytest.raises(ValueError, match=r"time \(0.1 to .* fitted on .*time \(0.0 to"):
        decoder.predict(X.assign_coords(time=X.time + 0.1))


def test_one_shared_channel_name_does_not_make_a_known_subject():
    X = se.stack_subjects({"A": subject(4, 0), "B": subject(4, 1, prefix="H")})
    stranger = subject(4, 2).assign_coords(channel=["G1", "X1", "X2", "X3"])
    with pytest.raises(ValueError, match="none of the subjects"):
        LinearSetDecoder().fit(X, X.label).predict(stranger)
