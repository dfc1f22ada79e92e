import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import skecog as se
from benchmarks import recordings


def pink(shape, seed=0, exponent=1):
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=shape))
    return np.fft.irfft(
        spectrum / np.arange(1, spectrum.shape[-1] + 1) ** (exponent / 2), shape[-1]
    )


def convolve(x, sfreq, freq, cycles):
    s = cycles / (2 * np.pi * freq)
    lags = np.subtract.outer(np.arange(len(x)), np.arange(len(x))) / sfreq
    wavelet = np.exp(2j * np.pi * freq * lags - lags**2 / (2 * s**2)) / np.sqrt(s * np.sqrt(np.pi))
    return np.abs(wavelet @ (x - x.mean())) / sfreq


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("sfreq", "n"), [(1000, 700), (256, 384), (610.35, 501), (999.412, 333)])
def test_equals_a_direct_convolution(sfreq, n, dtype):
    x = pink((1, 1, n), exponent=2).astype(dtype)
    step = se.MorletAmplitude(sfreq=sfreq)
    amplitudes = step.fit_transform(x)[0, 0]
    assert amplitudes.dtype == dtype
    assert step.edge_mask_[0].all()
    assert not step.edge_mask_[-1, n // 2]
    for ours, edge, *wavelet in zip(
        amplitudes, step.edge_mask_, step.freqs_, step.n_cycles_, strict=True
    ):
        direct = convolve(x[0, 0].astype(float), sfreq, *wavelet)
        floor = 1e-4 * direct.mean() if dtype == "float32" else 0  # rounding, where A is near 0
        assert_allclose(ours[~edge], direct[~edge], rtol=1e-4, atol=floor)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-5), ("float64", 1e-7)])
def test_every_stride_is_exact_to_the_gaussians_tail(dtype, error):
    x = pink((1, 600), exponent=0).astype(dtype)
    step = se.MorletAmplitude(np.geomspace(10, 300, 40), 5, sfreq=1000)
    amplitudes = step.fit_transform(x)[0]
    for ours, edge, freq in zip(amplitudes, step.edge_mask_, step.freqs_, strict=True):
        direct = convolve(x[0].astype(float), 1000, freq, 5)
        assert np.abs(ours - direct)[~edge].max() < error * direct.mean()


@given(
    st.integers(20, 300),
    st.floats(0.01, 0.99),
    st.floats(1, 20),
    st.integers(1, 12),
    st.floats(0, 1),
)
def test_any_wavelet_crop_and_decimation(n, share, cycles, decim, where):
    freq, start = share * 50 / (1 + 2 / cycles), int(where * (n - 1))
    x = pink((1, n), seed=n, exponent=0)
    step = se.MorletAmplitude(
        [freq], cycles, crop=(start / 100, None), decim=decim, sfreq=100, tmin=0
    )
    ours = step.fit_transform(x)[0, 0]
    direct = convolve(x[0], 100, freq, cycles)
    inside = ~step.edge_mask_[0]
    assert_allclose(ours[inside], direct[start::decim][inside], rtol=1e-4, atol=1e-6 * direct.max())
    assert_allclose(step.times_, np.arange(start, n, decim) / 100)
    whole = se.MorletAmplitude([freq], cycles, sfreq=100).fit_transform(x)[0, 0]
    assert_allclose(ours, whole[start::decim], atol=1e-6 * whole.max())


def test_equals_mne_up_to_its_scaling():
    x, freqs, cycles = pink((2, 3, 1500)), np.array([8.0, 45, 250]), np.array([5.0, 9, 14])
    step = se.MorletAmplitude(freqs, cycles, sfreq=1000)
    ours = step.fit_transform(x) * np.sqrt(2 * 1000)
    centred = x - x.mean(axis=-1, keepdims=True)
    theirs = np.abs(
        mne.time_frequency.tfr_array_morlet(centred, 1000, freqs, cycles, zero_mean=False)
    )
    inside = ~step.edge_mask_
    assert_allclose(ours[..., inside], theirs[..., inside], rtol=1e-4, atol=1e-5 * theirs.mean())


def test_torch_tensors_give_the_same(pretend_gpu):
    x = pink((3, 2, 400))
    ours = se.MorletAmplitude(sfreq=256, device="cuda").fit_transform(x)
    assert pretend_gpu.n_operations
    assert_allclose(ours, se.MorletAmplitude(sfreq=256).fit_transform(x), rtol=1e-8, atol=1e-12)


def test_the_default_is_the_thesis_grid_below_nyquist():
    step = se.MorletAmplitude(sfreq=1000).fit(np.ones((1, 100)))
    assert_allclose(step.freqs_, np.geomspace(1, 250, 30))
    assert_allclose(step.n_cycles_, np.geomspace(3, 14, 30))
    assert len(se.MorletAmplitude(sfreq=512).fit(np.ones((1, 100))).freqs_) == 29


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"freqs": [250]}, "250 Hz.*Nyquist"),
        ({"freqs": [0, 5]}, "freqs="),
        ({"freqs": [1e-9]}, "in hertz"),
        ({"freqs": [5, 6], "n_cycles": [1, 2, 3]}, "n_cycles has 3"),
        ({"decim": 0}, "decim=0"),
        ({"crop": (0, 0.1)}, "tmin"),
        ({"sfreq": None}, "sfreq"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        se.MorletAmplitude(**{"sfreq": 512} | arguments).fit(np.ones((1, 2, 100)))


def chain(**baseline):
    return se.Batched(
        make_pipeline(se.MorletAmplitude(), se.BaselineDB(**baseline), se.WindowAverage())
    )


def test_offset_and_unit_change_no_decibel():
    counts = (pink((2, 2, 1001)) * 3000).astype(np.int16)
    results = [
        chain().fit_transform(se.as_trials(x, sfreq=1000, tmin=-0.5))
        for x in (counts, counts + 5000.0, counts * np.float32(1e-9), counts * 1e6)
    ]
    for result in results[1:]:
        assert_allclose(result, results[0], atol=2e-3)


@pytest.mark.parametrize(("freq", "cycles"), [(1, 3), (4, 4), (30, 8), (40, 20)])
def test_white_noise_keeps_its_level_up_to_the_ends(freq, cycles):
    # The squared responses to all impulses add up to the power that white noise gives.
    impulses = se.MorletAmplitude([freq], cycles, sfreq=100).fit_transform(np.eye(150))
    assert_allclose((impulses**2).sum(axis=0) * 100, 1, rtol=5e-3)


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_a_baseline_at_the_edge_fakes_no_response(exponent):
    noise = pink((5000, 1, 5000), exponent=exponent).astype("f4")
    long = se.as_trials(noise, sfreq=1000, tmin=-2.5)
    short = long.sel(time=slice(-0.5001, 0.5001))
    means = [chain().fit_transform(trials).mean(("trial", "channel")) for trials in (short, long)]
    assert np.abs(means[0] - means[1]).max() < 0.35
    assert means[0].edge[0].all()
    assert_array_equal(means[0].edge[-1], [False] * 8 + [True])


@pytest.mark.usefixtures("data_dir")
def test_the_gamma_peak_of_macaque_v1():
    baseline = se.BaselineDB((-0.5, -0.1), mode="trial")
    steps = se.MorletAmplitude(), baseline, se.WindowAverage([(0.25, 0.75)])
    decibels = se.Batched(make_pipeline(*steps)).fit_transform(recordings.macaque_v1_lfp().trials)
    spectrum = decibels.mean(("trial", "channel", "window"))
    assert float(spectrum.idxmax()) == pytest.approx(45.1, abs=0.1)
    assert float(spectrum.max()) == pytest.approx(2.46, abs=0.1)
