import tracemalloc

import numpy as np
import pytest
from scipy import signal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_score

from skecog import StimulusKFold, average_repeats
from skecog.datasets import make_visual_ecog


@pytest.fixture(scope="module")
def data():
    return make_visual_ecog(180, 3, sfreq=250, image_size=32, random_state=0)


def burst(trials, freq, latency, width):
    """The complex amplitude of a Gabor burst in each trial and channel."""
    lag = trials.time.values - latency
    return trials.values @ np.exp(-2j * np.pi * freq * lag - (lag / width) ** 2 / 2)


def accuracy(features, trials):
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    labels, ids = trials.label.values, trials.stimulus.values
    return cross_val_score(model, features, labels, groups=ids, cv=StimulusKFold(3)).mean()


def referenced(trials):
    return trials - trials.where(trials.y == trials.y.min()).mean("channel")


@pytest.mark.parametrize(("name", "width"), [("gamma", 0.05), ("theta", 0.1)])
def test_amplitudes_follow_the_truth_at_its_latency_only(data, name, width):
    trials, truth = referenced(data.trials["A"]), data.truth["A"]
    freq, latency = truth.attrs[f"{name}_freq"], truth.attrs[f"{name}_latency"]

    def correlations(latency):
        amplitude = np.log(np.abs(burst(trials, freq, latency, width)))
        means = average_repeats(amplitude, trials.stimulus.values)
        return np.corrcoef(means.T, truth[name].values[:, 0])[-1, :-1]

    assert correlations(latency)[0] > 0.7
    assert np.abs(correlations(latency)[~truth.responsive.values]).max() < 0.25
    assert np.abs(correlations(-0.4)).max() < 0.25


def test_class_is_in_the_waveform_and_in_the_coupling_but_not_in_its_power(data):
    trials = referenced(data.trials["A"])
    waveform = burst(trials, 11, 0.17, 0.06)
    assert accuracy(np.c_[waveform.real, waveform.imag], trials) > 0.35
    fast = burst(trials, 75, 0.18, 0.07)[:, :12]
    lags = fast[:, 4:] * fast[:, :-4].conj()
    assert accuracy(np.c_[lags.real, lags.imag], trials) > 0.6
    assert accuracy(np.abs(fast), trials) < 0.25


def test_pixels_can_be_read_from_the_evoked_wave(data):
    trials = data.trials["A"]
    wave, ids = burst(trials, 36, 0.12, 0.035), trials.stimulus.values
    pixels = data.images[ids].reshape(len(ids), -1)
    X = np.c_[wave.real, wave.imag]
    assert cross_val_score(RidgeCV(), X, pixels, groups=ids, cv=StimulusKFold(3)).mean() > 0.3


def test_noise_is_pink_with_line_noise_and_a_shared_reference():
    trials = make_visual_ecog(20, 1, snr=0, line_freq=60, random_state=0).trials["A"]
    freqs, power = signal.periodogram(trials.values, 1000)
    power = power.mean(axis=(0, 1))
    clean = (freqs > 2) & (freqs < 55)
    assert np.polyfit(np.log(freqs[clean]), np.log(power[clean]), 1)[0] == pytest.approx(-1, 0.1)
    assert freqs[power.argmax()] == pytest.approx(60)
    quiet = make_visual_ecog(20, 1, snr=0, line_freq=None, random_state=0).trials["A"].values
    assert np.corrcoef(quiet[:, 0].ravel(), quiet[:, 9].ravel())[0, 1] == pytest.approx(0.5, 0.2)
    assert (quiet[:, 0] - quiet[:, 9]).std() == pytest.approx(30 * 2**0.5, 0.1)


def test_own_images_unequal_repeats_and_different_grids():
    images = np.random.default_rng(0).random((4, 9, 7))
    grids = {"A": (2, 2), "B": (3, 2)}
    data = make_visual_ecog(n_repeats=[1, 2, 3, 1], images=images, labels=list("xyxy"), grids=grids)
    assert [trials.shape for trials in data.trials.values()] == [(7, 4, 1500), (7, 6, 1500)]
    assert np.bincount(data.trials["B"].stimulus).tolist() == [1, 2, 3, 1]
    assert (data.trials["B"].label == data.labels[data.trials["B"].stimulus]).all()
    assert np.isfinite(make_visual_ecog(images=images).trials["A"]).all()


def test_a_memory_map_holds_the_same_trials_and_is_written_in_blocks(tmp_path):
    options = {"n_images": 12, "n_repeats": 25, "grids": (4, 8), "random_state": 0}
    tracemalloc.start()
    mapped = make_visual_ecog(folder=tmp_path, **options).trials["A"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 3
    np.testing.assert_array_equal(np.load(tmp_path / "A.npy"), mapped)
    assert mapped.identical(make_visual_ecog(**options).trials["A"])
    with pytest.raises(FileExistsError, match="A.npy"):
        make_visual_ecog(folder=tmp_path, **options)


@pytest.mark.parametrize(
    "bad", [{"sfreq": 100}, {"duration": 1500}, {"n_repeats": 0}, {"grids": 16}, {"labels": [1]}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        make_visual_ecog(6, **bad)


def test_a_receptive_field_sees_only_its_own_part_of_the_image():
    images = np.random.default_rng(0).random((200, 4, 4, 3))
    options = {"grids": (3, 2), "sfreq": 200, "duration": 0.1, "random_state": 0}
    truth = make_visual_ecog(images=images, field_size=0.1, **options).truth["A"]
    waves = truth.picture.values[:, :4].reshape(200, -1)
    pixels = images.reshape(200, -1) - images.mean(axis=0).ravel()
    weights = np.square(np.linalg.lstsq(pixels, waves)[0]).reshape(2, 2, 2, 2, 3, 4, 2)
    by_quadrant = weights.sum(axis=(1, 3, 4, 6)).reshape(4, 4)
    assert (np.diag(by_quadrant) > 0.9 * by_quadrant.sum(axis=0)).all()
    assert truth.field_x.values[:4].tolist() == [0.25, 0.75, 0.25, 0.75]
