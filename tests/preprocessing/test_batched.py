import time
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skecog as se

rng = np.random.default_rng(0)
X = rng.normal(size=(11, 4, 300)) + np.sin(2 * np.pi * 60 * np.arange(300) / 250)
LABELS = {"sfreq": 250, "tmin": -0.5, "channels": ["A1", "A2", "A3", "A4"], "stimulus": range(11)}
TRIALS = se.as_trials(X, **LABELS)
FREQS = [3, 20, 80]
pytestmark = pytest.mark.filterwarnings("ignore:The wavelets of")
CHAINS = [
    [
        se.NotchFilter(),
        se.BipolarReref(),
        se.MorletAmplitude(),
        se.BaselineDB(),
        se.WindowAverage(),
    ],
    [se.MorletAmplitude(FREQS), se.BaselineDB(mode="pooled"), se.Crop((0.1, 0.4)), se.Flatten()],
    [
        se.MorletAmplitude(FREQS, decim=3),
        se.Crop((-0.4, 0.6)),
        se.BaselineZScore((-0.39, -0.3)),
        se.WindowAverage([(0.4, 0.5), (0, 0.1)]),
    ],
    [
        se.MorletAmplitude(FREQS),
        se.BaselineDB(),
        se.BaselineZScore((0.5, 0.6)),
        se.Crop((0, 0.1)),
    ],
    [se.MorletAmplitude(FREQS), se.BaselineDB()],
    [
        se.MorletAmplitude(FREQS),
        FunctionTransformer(np.log),
        se.BandAverage({"b": (10, 90)}),
        se.WindowAverage(width=0.02),
    ],
    [
        make_pipeline(se.NotchFilter(60), "passthrough"),
        se.Batched(se.BaselineZScore()),
        se.Crop((0, 0.3)),
    ],
    [
        se.MorletAmplitude(FREQS),
        se.BaselineDB(),
        se.BandAverage({"low": (1, 30), "high": (10, 90)}),
        se.WindowAverage([(0.4, 0.5), (0, 0.1)]),
    ],
    [
        se.MorletAmplitude(FREQS),
        se.BandAverage({"low": (1, 30), "high": (10, 90)}),
        se.BandAverage({"all": (1, 90)}),
        se.BaselineDB(),
        se.Crop((0.3, 0.4)),
    ],
    [
        se.FindBadChannels(),
        se.CommonAverageReref(),
        se.MorletAmplitude(FREQS),
        se.Crop((-0.48, 0.6)),
        se.BaselineDB((-0.4, -0.3), mode="trial"),
        se.Crop((0.1, 0.5)),
        se.WindowAverage(width=0.1, step=0.013),
    ],
    [se.MorletAmplitude(FREQS), se.BaselineDB(mode="pooled"), se.WindowAverage()],
    [se.RejectArtifacts(), se.Crop((0, 0.3)), se.MorletAmplitude(FREQS)],
]


@pytest.mark.parametrize("steps", CHAINS)
@pytest.mark.parametrize(("batch_size", "n_jobs"), [(1, 1), (4, 2), (None, None)])
def test_equals_the_steps_one_by_one(steps, batch_size, n_jobs):
    chain = make_pipeline(*steps)
    batched = se.Batched(chain, batch_size=batch_size, n_jobs=n_jobs)
    xr.testing.assert_allclose(batched.fit_transform(TRIALS), chain.fit_transform(TRIALS))
    new = TRIALS[:3] ** 2
    xr.testing.assert_allclose(batched.transform(new), chain.transform(new))


@pytest.mark.parametrize("steps", [*CHAINS, [se.BandpassFilter(5, 40), se.BaselineZScore()]])
@pytest.mark.parametrize("n", [1, 11])
def test_threads_and_tiles_change_nothing(steps, n, monkeypatch):
    chain = make_pipeline(*steps)
    expected = chain.fit_transform(TRIALS)[:n]
    monkeypatch.setattr("skecog.preprocessing._step._BATCH_BYTES", 1)
    monkeypatch.setattr("skecog.preprocessing._morlet._TILE_BYTES", 1)
    batched = se.Batched(chain, n_jobs=3).fit(TRIALS)
    xr.testing.assert_allclose(batched.transform(TRIALS[:n]), expected)


@pytest.mark.parametrize("steps", CHAINS)
def test_a_chain_on_tensors_gives_the_same(steps, pretend_gpu):
    trials = TRIALS.copy()
    trials[2, 1] = np.nan
    chain = make_pipeline(*steps)
    on_device = {name: "cuda" for name in chain.get_params() if name.endswith("__device")}
    batched = se.Batched(clone(chain).set_params(**on_device))
    found = batched.fit_transform(trials)
    assert bool(pretend_gpu.n_operations) == bool(on_device)
    xr.testing.assert_allclose(found, chain.fit_transform(trials))


@pytest.mark.parametrize("mode", ["trial", "pooled"])
def test_a_flat_channel_on_tensors_is_named(mode, pretend_gpu):
    trials = TRIALS.copy()
    trials[5, 2] = 7
    chain = make_pipeline(se.MorletAmplitude(FREQS, device="cuda"), se.BaselineDB(mode=mode))
    with pytest.warns(UserWarning, match=r"flat and give 0 dB: A3\.$"):
        decibels = se.Batched(chain).fit_transform(trials).values
    assert np.argwhere(~decibels.any(axis=(2, 3))).tolist() == [[5, 2]]


@given(st.lists(st.tuples(st.integers(0, 299), st.integers(0, 299)), min_size=2, max_size=20))
def test_skipping_samples_changes_nothing(pairs):
    baseline, *windows = (np.sort(pair) / 250 - 0.5 for pair in pairs)
    chain = make_pipeline(
        se.MorletAmplitude(FREQS), se.BaselineDB(baseline), se.WindowAverage(windows)
    )
    assert_allclose(se.Batched(chain).fit_transform(TRIALS), chain.fit_transform(TRIALS), atol=1e-9)


def test_many_channels_are_cut_into_tiles_in_the_right_places():
    x = rng.normal(size=(2, 700, 1000)) * rng.uniform(1, 9, (700, 1))
    x[1, 650] = 0
    timing = {"sfreq": 1000, "tmin": -0.5}
    chain = make_pipeline(
        se.MorletAmplitude([30], sfreq=1000), se.BaselineDB(mode="pooled", **timing)
    )
    with pytest.warns(UserWarning, match=r": 650\.$"):
        result = se.Batched(chain).fit_transform(x)
    assert isinstance(result, np.ndarray)
    assert_allclose(result[:, 640:650], chain.fit_transform(x[:, 640:650]), atol=1e-9)


def test_a_dask_array_is_read_once_chunk_by_chunk():
    reads = []

    def count(chunk):
        reads.append(len(chunk))
        return chunk

    lazy = da.from_array(X, chunks=(4, 4, 300)).map_blocks(count, meta=X[:0])
    chain = se.Batched(make_pipeline(se.NotchFilter(60), se.BaselineZScore()), batch_size=1)
    trials = se.as_trials(lazy, **LABELS)
    chain.fit(TRIALS)
    reads.clear()
    xr.testing.assert_allclose(chain.transform(trials), chain.transform(TRIALS))
    assert sorted(reads) == [3, 4, 4]


def test_working_memory_does_not_grow_with_a_memory_map(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int16, (600, 16, 1001))
    x[:] = rng.integers(-99, 99, x.shape)
    trials = se.as_trials(x, sfreq=1000, tmin=-0.5)
    steps = se.NotchFilter(50), se.MorletAmplitude(FREQS), se.BaselineDB(), se.WindowAverage()
    chain = se.Batched(make_pipeline(*steps), batch_size=4)
    chain.fit_transform(trials[:20])
    tracemalloc.start()
    chain.transform(trials)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_error_names_the_overall_trial_and_the_channel(value):
    trials = TRIALS.copy()
    trials[9, 2, 299] = value
    with pytest.raises(ValueError, match="trial 9, channel A3"):
        se.Batched(se.Crop((0, 0.1)), batch_size=2).fit_transform(trials)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (StandardScaler(), "learns from all trials"),
        (FunctionTransformer(lambda x: x - x.mean(axis=0)), "depends on the other trials"),
        (FunctionTransformer(lambda x: x / abs(x).max()), "depends on the other trials"),
    ],
)
def test_steps_that_mix_trials_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        se.Batched(make_pipeline(se.Flatten(), other)).fit(TRIALS)


def test_another_step_cannot_write_to_the_input():
    def double(x):
        x *= 2
        return x

    x = X.copy()
    assert_allclose(se.Batched(FunctionTransformer(double)).fit_transform(x), 2 * X)
    assert_allclose(x, X)


def test_an_output_too_large_for_memory_is_refused_before_any_work():
    huge = np.broadcast_to(np.float32(np.nan), (2_000_000, 128, 1500))  # reading it would raise
    morlet = se.MorletAmplitude(sfreq=1000)
    with pytest.raises(MemoryError, match=r"46080\.0 GB.*Batched"):
        morlet.fit_transform(huge)
    with pytest.raises(MemoryError, match="WindowAverage"):
        se.Batched(morlet).fit_transform(huge)


@pytest.mark.parametrize("verbose", [True, False])
def test_a_long_run_shows_progress(verbose, capsys, monkeypatch):
    monkeypatch.setattr("skecog._progress._DELAY", 0.01)
    slow = FunctionTransformer(lambda x: time.sleep(0.1) or x)  # the bar is drawn once a second
    se.Batched(slow, batch_size=1, n_jobs=1, verbose=verbose).fit_transform(X)
    assert ("11/11" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize("mode", ["trial", "mean-log"])
def test_windows_of_decibels_survive_a_huge_range_of_amplitudes(mode):
    """A spike makes products of the other amplitudes underflow, unless that is seen to."""
    x = rng.normal(size=(2, 3, 1500)).astype("f4") * 1e-6
    x[0, 1, 1400] = 0.1
    chain = make_pipeline(se.MorletAmplitude([90]), se.BaselineDB(mode=mode), se.WindowAverage())
    trials = se.as_trials(x, sfreq=1000, tmin=-0.5)
    assert_allclose(se.Batched(chain).fit_transform(trials), chain.fit_transform(trials), atol=1e-4)
