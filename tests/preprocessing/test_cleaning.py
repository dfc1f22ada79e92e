import mne
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skecog as se
from skecog.preprocessing import band_edges, band_masks


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def labelled(values, sfreq=1000, tmin=-0.5, **labels):
    return se.as_trials(values, sfreq=sfreq, tmin=tmin, **labels)


def test_common_average_equals_mne():
    info = mne.create_info(["A1", "A2", "A3", "B1", "H"], 100, ["ecog"] * 4 + ["ecg"])
    info["bads"] = ["A2"]
    epochs = mne.EpochsArray(noise(4, 5, 20), info, verbose=False)
    step = se.CommonAverageReref()
    ours = step.fit_transform(epochs)
    assert step.channels_ == ours.channel.values.tolist() == ["A1", "A3", "B1"]
    assert list(step.excluded_) == ["A2", "H"]
    theirs = epochs.set_eeg_reference(ch_type="ecog", verbose=False).get_data(step.channels_)
    assert_allclose(ours, theirs)


@given(st.integers(0, 100))
def test_common_average_cancels_what_each_lead_shares(seed):
    names = ["A1", "B1", "A2", "b2", "A3", "C1", "EKG1"]
    X, shared = noise(3, 7, 10), noise(3, 2, 10, seed=seed)[:, [0, 1, 0, 1, 0, 0, 0]]
    step = se.CommonAverageReref(per_lead=True, channels=names)
    out = step.fit_transform(X + 100 * shared)
    assert list(step.excluded_) == ["C1", "EKG1"]
    for lead in ([0, 2, 4], [1, 3]):
        assert_allclose(out[:, lead], X[:, lead] - X[:, lead].mean(1, keepdims=True), atol=1e-12)


def test_common_average_skips_absent_and_newly_bad_channels():
    trials = labelled(noise(3, 4, 10), channels=list("abcd"))
    step = se.CommonAverageReref().fit(trials)
    trials[1, 0] = trials[2, :2] = np.nan
    out = step.transform(se.as_trials(trials, bad=["d"]))
    xr.testing.assert_allclose(
        out[:2].drop_vars("bad"), (trials - trials[:, :3].mean("channel"))[:2]
    )
    assert out[2].isnull().all()  # one good channel has nothing to be compared with


@pytest.mark.parametrize("fault", ["large", "fast", "now and then"])
def test_a_noisy_channel_stays_out_of_the_common_average(fault):
    X = noise(20, 12, 300).cumsum(axis=2) + 300 * noise(20, 1, 300, seed=1)  # a noisy reference
    size = {"large": 500, "fast": 5, "now and then": 100 * (np.arange(20) % 5 == 0)[:, None]}
    X[:, 3] += size[fault] * noise(20, 300, seed=2)
    step = se.CommonAverageReref()
    assert_allclose(step.fit_transform(X), X - np.delete(X, 3, 1).mean(1, keepdims=True), atol=1e-9)
    assert list(step.noisy_) == [3]
    everyone = step.set_params(max_noise=None).fit_transform(X)
    assert_allclose(everyone, X - X.mean(1, keepdims=True), atol=1e-9)


def test_a_noisy_channel_is_found_among_rows_of_samples():
    assert list(se.CommonAverageReref().fit(noise(500, 5) * [1, 1, 30, 1, 1]).noisy_) == [2]


@pytest.mark.parametrize(
    ("low", "high", "kind"), [(20, 80, "bandpass"), (None, 40, "lowpass"), (30, None, "highpass")]
)
def test_bandpass_equals_scipy_away_from_the_ends(low, high, kind):
    X = noise(2, 3, 2999)
    edges = np.squeeze([edge for edge in (low, high) if edge])
    expected = signal.sosfiltfilt(signal.butter(4, edges, kind, fs=610.35, output="sos"), X)
    ours = se.BandpassFilter(low, high, sfreq=610.35).fit_transform(X)
    assert_allclose(ours[..., 600:-600], expected[..., 600:-600], atol=1e-8)


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e3))
def test_bandpass_ignores_offset_and_unit(offset, gain):
    step, X = se.BandpassFilter(5, 40, sfreq=200), noise(2, 300)
    assert_allclose(step.fit_transform(gain * (X + offset)) / gain, step.transform(X), atol=1e-8)


@pytest.mark.parametrize(
    ("up", "down", "tolerance"), [(1, 4, 1e-12), (1, 1, 1e-12), (2, 1, 5e-3), (32, 125, 1e-3)]
)
def test_resample_equals_scipy(up, down, tolerance):
    X = noise(2, 3, 1000)  # SciPy scales all its phases together, and skecog each by itself
    expected = signal.resample_poly(X, up, down, axis=-1, padtype="reflect")
    ours = se.Resample(1000 * up / down, sfreq=1000).fit_transform(X)
    assert_allclose(ours, expected, atol=tolerance)


@given(st.floats(200, 3000), st.floats(200, 3000), st.floats(-1, 1), st.floats(0, 0.8))
def test_resample_keeps_a_sine_at_its_times(sfreq, rate, tmin, share):
    trials = labelled(np.zeros((1, 1, int(sfreq))), sfreq, tmin)
    freq = share * min(sfreq, rate) / 2
    out = se.Resample(rate).fit_transform(trials + np.cos(2 * np.pi * freq * trials.time))
    assert_allclose(np.diff(out.time), 1 / rate)
    inner = out.sel(time=slice(tmin + 0.06, tmin + 0.93))
    assert_allclose(inner[0, 0], np.cos(2 * np.pi * freq * inner.time), atol=5e-3)


@pytest.mark.parametrize("freq", [150, 190, 333, 490])
def test_resample_does_not_alias(freq):
    out = se.Resample(250, sfreq=1000).fit_transform(
        [np.sin(2 * np.pi * freq * np.arange(1e3) / 1e3)]
    )
    assert 20 * np.log10(np.abs(out[0, 12:-12]).max()) < -50


def test_resampled_subjects_can_be_stacked():
    subjects = {}
    for sfreq in (610.35, 999.412, 2048):
        first, last = round(-0.5 * sfreq), round(sfreq)
        trials = labelled(noise(2, 3, last - first + 1), sfreq, first / sfreq)
        subjects[sfreq] = make_pipeline(se.Resample(500), se.Crop((-0.5, 1))).fit_transform(trials)
    assert se.stack_subjects(subjects).shape == (6, 3, 751)


@pytest.mark.parametrize("step", [se.Resample(300), se.BandpassFilter(None, 40)])
def test_flat_and_absent_channels_stay_so(step):
    X = noise(2, 3, 500).astype(np.float32)
    X[:, 0], X[1, 2] = 1234.567, np.nan
    out = step.fit_transform(labelled(X)).values
    assert out.dtype == np.float32
    assert_array_equal(out[:, 0], X[0, 0, 0])
    assert_array_equal(np.isnan(out).mean(axis=2), [[0, 0, 0], [0, 0, 1]])


def test_band_average_equals_xarray():
    wavelets = se.MorletAmplitude([8, 30, 70, 100, 150], 5)
    amplitude = wavelets.fit_transform(labelled(noise(3, 2, 1500)))
    bands = {"low": (None, 30), "high gamma": (70, 150)}
    out = se.BandAverage(bands).fit_transform(amplitude)
    assert out.band.values.tolist() == list(bands)
    for i, edges in enumerate(bands.values()):
        part = amplitude.sel(freq=slice(*edges))
        assert_allclose(out[:, :, i], part.mean("freq"))
        assert_array_equal(out.edge[i], part.edge.any("freq"))
    plain = se.BandAverage(bands, freqs=wavelets.freqs_).fit_transform(amplitude.values)
    assert_array_equal(plain, out)


@given(st.integers(1, 4))
def test_bands_and_windows_commute_in_any_batches(size):
    trials, steps = labelled(noise(4, 2, 1100)), [se.BandAverage((70, 150)), se.WindowAverage()]
    chains = [make_pipeline(se.MorletAmplitude([60, 80, 120]), *s) for s in (steps, steps[::-1])]
    batched = se.Batched(chains[0], batch_size=size).fit_transform(trials)
    xr.testing.assert_allclose(batched, chains[1].fit_transform(trials))


def test_bands_decode_orientation_in_v1(data_dir):
    data = se.datasets.fetch_macaque_v1_lfp(data_home=data_dir, download_if_missing=False)
    steps = make_pipeline(
        se.MorletAmplitude(),
        se.WindowAverage([(0.25, 0.75)]),
        FunctionTransformer(np.log),
        se.BandAverage([(8, 30), (30, 80), (80, 250)]),
        se.Flatten(),
    )
    features = se.Batched(steps).fit_transform(data.trials)  # these steps learn nothing
    decoder = LinearDiscriminantAnalysis("lsqr", "auto")
    real, shuffled = (
        np.mean(cross_val_predict(decoder, features, y, cv=KFold(5)) == y)
        for y in (data.orientation, np.random.default_rng(0).permutation(data.orientation))
    )
    assert real >= 0.85
    assert shuffled < 0.3


@given(st.lists(st.sampled_from([2, 4, 8, 13, 20.5, 30, 70, 150, 200]), min_size=1, unique=True))
def test_the_usual_bands_share_out_the_frequencies_that_they_reach(freqs):
    masks, edges = band_masks(freqs), band_edges(freqs)
    assert_array_equal(sum(masks.values(), np.zeros(len(freqs))), [4 <= f <= 150 for f in freqs])
    for name, (low, high) in edges.items():
        held = np.array(freqs)[masks[name]]
        assert min(freqs) <= low <= held.min() <= held.max() <= high <= max(freqs)


def test_gamma_is_the_fields_unless_the_thesis_is_asked_for():
    assert_array_equal(band_masks([5, 20, 45])["gamma"], [False, False, True])
    assert_array_equal(band_masks([5, 20, 45], "thesis")["gamma"], [False, True, False])
    assert list(se.BandAverage(freqs=[5, 20, 45]).fit(noise(2, 3)).bands_) == [
        "theta",
        "beta",
        "gamma",
    ]


def test_band_average_of_a_fourier_spectrum():
    freqs, power = signal.welch(noise(3, 2, 1000), 200, nperseg=100)
    out = se.BandAverage([(8, 12)], freqs=2.0).fit_transform(power)
    assert_allclose(out[..., 0], power[..., (freqs >= 8) & (freqs <= 12)].mean(axis=2))


@given(st.floats(1e-6, 1e4))
def test_artefacts_are_found_in_any_unit(gain):
    X = noise(100, 3, 300) * [[1], [50], [0]]
    X[:20, 0, 7], X[30, 1], X[40, 1, 9] = 25, 0, 800
    out = se.RejectArtifacts().fit_transform(gain * X)
    expected = np.zeros(X.shape, bool)
    expected[:20, 0] = expected[[30, 40], 1] = True
    assert_array_equal(out, np.where(expected, np.nan, gain * X))


def test_artefact_limits_follow_their_formula():
    X = noise(200, 2, 50) * np.exp(0.5 * noise(200, 2, 1, seed=1))
    X[:9, 1] = np.nan
    logs = np.log(np.ptp(X, axis=2))
    middle = np.nanmedian(logs, axis=0)
    spread = 1.4826 * np.nanmedian(np.abs(logs - middle), axis=0)
    limits = se.RejectArtifacts(3).fit(X).limits_
    assert_allclose(limits.T, [np.exp(middle) / 10, np.exp(middle + 3 * spread)])


def test_artefact_limits_come_from_fit_and_follow_names():
    trials = labelled(noise(30, 2, 100) * [[1], [10]], channels=["a", "b"])
    step = se.RejectArtifacts().fit(trials)
    out = step.transform((trials * [[10], [1]]).isel(channel=[1, 0]))
    assert out.sel(channel="a").isnull().all()
    assert out.sel(channel="b").notnull().all()


def rejected(step, trials):
    return np.argwhere(step.transform(trials).isnull().any("time").values).tolist()


@pytest.mark.parametrize(("repeats", "induced"), [(2, False), (5, False), (4, True)])
def test_what_repeats_with_its_stimulus_is_no_artefact(repeats, induced):
    stimulus = np.tile(np.arange(40), repeats)
    X = noise(len(stimulus), 2, 400)
    wave = 4 * noise(len(X), 60, seed=1) if induced else 14 * np.hanning(60)
    X[:, 0, 200:260] += np.isin(stimulus, [0, 1, 38])[:, None] * wave
    X[9, 0, 30], X[1, 0, 30], X[0, 1, 99] = 14, 80, 14
    trials, step = labelled(X, stimulus=stimulus), se.RejectArtifacts()
    if repeats > 2:  # an artefact in one of two repeats leaves nothing that repeats
        assert rejected(step.fit(trials), trials) == [[0, 1], [1, 0], [9, 0]]
    assert rejected(step.fit(trials), trials[stimulus != 1]) == [[0, 1], [8, 0]]
    assert rejected(step.fit(trials[stimulus < 30]), trials[stimulus >= 30]) == []


def test_artefacts_that_happen_to_share_a_stimulus_are_still_rejected():
    X, rng = noise(2000, 1, 200), np.random.default_rng(1)
    hit = np.flatnonzero(rng.random(2000) < 0.1)
    X[hit, 0, rng.integers(200, size=len(hit))] = 30
    trials = labelled(X, stimulus=np.arange(2000) // 2)
    step = se.RejectArtifacts().fit(trials)
    assert len(rejected(step, trials[hit].drop_vars("stimulus")[:4])) == 4
    assert 0.95 * len(hit) <= len(rejected(step, trials)) <= len(hit)


@pytest.mark.parametrize(("gain", "n"), [(3, 30), (0.01, 30), (1e6, 1)])
def test_artefact_limits_refuse_another_gain(gain, n):
    trials = labelled(noise(30, 2, 100))
    step = se.RejectArtifacts().fit(trials)
    assert rejected(step, 20 * trials[:1]) == [[0, 0], [0, 1]]
    with pytest.raises(ValueError, match="same unit and at the same gain"):
        step.transform(gain * trials[:n])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (se.BandpassFilter(30, 1), "low=30 and high=1"),
        (se.BandpassFilter(1, 500), "Nyquist"),
        (se.BandpassFilter(None, None), "low=None"),
        (se.BandpassFilter(0, 30), "low=0.*None"),
        (se.BandpassFilter(1, 30, sfreq=500), "contradicts"),
        (se.Resample(0.5), "rate=0.5"),
        (se.Resample(2), "rate=2 leaves no sample"),
        (se.BandAverage((70, 150)), "MorletAmplitude before"),
        (make_pipeline(se.MorletAmplitude([20]), se.BandAverage((70, 150))), "holds none"),
        (make_pipeline(se.MorletAmplitude([20]), se.BandAverage("gamma")), "bands='gamma'"),
        (se.RejectArtifacts(-1), "threshold=-1"),
        (se.CommonAverageReref(per_lead=True), "channels="),
    ],
)
def test_bad_parameters(step, message):
    with pytest.raises(ValueError, match=message):
        step.fit(labelled(noise(2, 3, 100), tmin=0.1))
