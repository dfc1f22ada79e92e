import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import scipy.io
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

import skecog as se
from skecog import rsa
from skecog.plotting import RDMComparisonDisplay, RDMDisplay

N = 12
FEATURES = np.random.default_rng(0).normal(size=(N, 6))
MODELS = {"true": squareform(pdist(FEATURES)), "category": pdist(np.arange(N)[:, None] % 3) > 0}


def experiment(seed=0, gain=(0, 0, 1, 1, 0), n_runs=4, n_channels=8):
    """Trials with correlated noise, whose pattern follows FEATURES with `gain` at each time."""
    rng = np.random.default_rng(seed)
    stimulus = np.concatenate([rng.permutation(N) for _ in range(n_runs)])
    noise = rng.normal(size=(len(stimulus), n_channels, len(gain)))
    patterns = FEATURES @ np.linalg.qr(rng.normal(size=(n_channels, 6)))[0].T
    X = noise + noise[:, :1] + patterns[stimulus, :, None] * gain
    run = np.repeat(np.arange(n_runs), N)
    return se.as_trials(X, sfreq=10, tmin=0, stimulus=stimulus, run=run, kind=stimulus % 3)


def dataset(X, time):
    labels = {"stimulus": X.stimulus.values, "run": X.run.values}
    return rsatoolbox.data.Dataset(X.values[:, :, time], obs_descriptors=labels)


@pytest.mark.parametrize("metric", ["correlation", "euclidean", "crossnobis"])
def test_distances_equal_rsatoolboxs(metric):
    X = experiment()
    ours = rsa.rdm(X, metric, noise=None)
    assert ours.dims == ("time", "stimulus", "other")
    assert ours.kind.values.tolist() == [0, 1, 2] * 4
    for time in 0, 2:
        theirs = rsatoolbox.rdm.calc_rdm(dataset(X, time), metric, "stimulus", cv_descriptor="run")
        np.testing.assert_allclose(ours[time], theirs.get_matrices()[0], atol=1e-10)


def test_whitened_crossnobis_equals_rsatoolboxs():
    X = experiment()
    precision = rsatoolbox.data.noise.prec_from_unbalanced(dataset(X, 2), "stimulus")
    theirs = rsatoolbox.rdm.calc_rdm(dataset(X, 2), "crossnobis", "stimulus", precision, "run")
    for options in {"correct_bias": False}, {"noise": np.linalg.inv(precision)}:
        ours = rsa.rdm(X, "crossnobis", **options)[2]
        np.testing.assert_allclose(ours, theirs.get_matrices()[0], atol=1e-10)


@pytest.mark.parametrize("n_channels", [8, 40])
@pytest.mark.parametrize("kept", [slice(None), slice(3, -3)])
def test_crossnobis_is_zero_on_average_without_a_signal(n_channels, kept):
    X = experiment(gain=np.zeros(1500), n_channels=n_channels)[kept]
    uncorrected = rsa.rdm(X, "crossnobis", correct_bias=False).mean().item()
    assert uncorrected > 0.05
    assert abs(rsa.rdm(X, "crossnobis").mean().item()) < uncorrected / 5
    assert abs(rsa.rdm(X, "crossnobis", noise=None).mean().item()) < 0.03


def test_crossnobis_ignores_offsets_of_runs_that_lack_some_stimuli():
    X = experiment(n_runs=6)[3:-3]
    offsets = 50 * np.random.default_rng(0).normal(size=(6, 8, 1))[X.run]
    np.testing.assert_allclose(
        *(rsa.rdm(data, "crossnobis", noise=None) for data in (X + offsets, X)), atol=1e-8
    )


@settings(max_examples=15)
@given(st.sampled_from(["correlation", "crossnobis"]), st.integers(-7, 5), st.integers(0, 99))
def test_distances_ignore_the_unit_and_the_order_of_trials_and_channels(metric, exponent, seed):
    X, rng = experiment(), np.random.default_rng(seed)
    other = 10.0**exponent * (X[rng.permutation(len(X)), rng.permutation(8)] + 5)
    np.testing.assert_allclose(rsa.rdm(other, metric), rsa.rdm(X, metric), atol=1e-8)


@pytest.mark.parametrize("metric", ["correlation", "euclidean", "crossnobis"])
def test_bad_and_absent_channels_and_empty_trials_are_skipped(metric):
    X = experiment()
    spoiled = xr.concat([X, X[:1] * np.nan], "trial").assign_coords(
        bad=("channel", np.arange(8) == 0)
    )
    spoiled[:, 0] *= 1e6
    spoiled[:, 1] = np.nan
    np.testing.assert_allclose(rsa.rdm(spoiled, metric), rsa.rdm(X[:, 2:], metric), atol=1e-10)
    spoiled[3, 4] = np.nan
    assert np.isfinite(rsa.rdm(spoiled, metric)).all()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("spearman", "spearman"), ("pearson", "corr"), ("cosine", "cosine"), ("rho_a", "rho-a")],
)
def test_comparisons_and_ceilings_equal_rsatoolboxs(ours, theirs):
    subjects = {name: experiment(seed, n_channels=6 + seed) for seed, name in enumerate("ABC")}
    rdms = rsa.rdm(subjects, "euclidean")
    result = rsa.compare(rdms, MODELS, ours, n_permutations=0).isel(time=2)
    data = rsatoolbox.rdm.RDMs(rdms.values[:, 2])
    models = rsatoolbox.rdm.RDMs(np.array([pdist(FEATURES), MODELS["category"]]))
    np.testing.assert_allclose(result.r, rsatoolbox.rdm.compare(data, models, theirs), atol=1e-10)
    ceiling = rsatoolbox.inference.boot_noise_ceiling(data, theirs)
    np.testing.assert_allclose([result.ceiling_low, result.ceiling_high], ceiling, atol=1e-10)


def test_monkey_and_human_it_agree_as_published(data_dir):
    file = data_dir / "rsa_92" / "Kriegeskorte_Neuron2008_supplementalData.mat"
    monkey, human = scipy.io.loadmat(file)["RDMs_mIT_hIT_fig1"]["RDM"][0]
    result = rsa.compare(monkey.squeeze(), {"human": human.squeeze()}, "pearson", n_permutations=99)
    assert (result.r.item(), result.p_value.item()) == (pytest.approx(0.491, abs=5e-4), 0.01)


@pytest.mark.parametrize("correction", ["max", "cluster"])
def test_the_planted_model_is_found_at_the_planted_times(correction):
    subjects = {name: experiment(seed) for seed, name in enumerate("ABC")}
    rdms = rsa.rdm(subjects, "crossnobis")
    result = rsa.compare(rdms, MODELS, correction=correction)
    assert result.r.dims == result.p_value.dims == ("subject", "time", "model")
    significant = (result.mean_p_value.T < 0.05).values
    assert significant[0, 2:4].all()
    assert not significant[1].any()
    assert correction == "cluster" or significant.sum() == 2  # a cluster's ends are uncertain
    one_by_one = {name: rsa.rdm(X, "crossnobis") for name, X in subjects.items()}
    xr.testing.assert_allclose(rsa.compare(one_by_one, MODELS, correction=correction), result)


def test_the_false_positive_rate_is_five_percent():
    # Each time is a data set of its own. Its stimuli differ in noise, so its pairs are dependent.
    rng = np.random.default_rng(0)
    rdms = rsa.rdm(rng.normal(size=(N, 8, 400, 3)) * rng.uniform(1, 4, (N, 1, 400, 1)), "euclidean")
    found = [
        rsa.compare(one, MODELS, n_permutations=39, random_state=rng).p_value.min()
        for one in rdms.reshape(400, 3, N, N)
    ]
    assert 0.025 < np.mean(np.array(found) <= 0.05) < 0.08


def test_categories_shown_in_separate_runs_are_not_credited_with_the_runs_offsets():
    rng, run = np.random.default_rng(0), np.arange(24) // 12
    values = rng.normal(size=(24, 8)) + 3 * rng.normal(size=(2, 8))[run]
    X, models = se.as_trials(values, stimulus=np.arange(24), run=run), {"kind": pdist(run[:, None])}
    assert rsa.compare(rsa.rdm(X.drop_vars("run")), models).p_value < 0.01
    result = rsa.compare(rsa.rdm(X), models)
    assert result.p_value == 1
    assert "not tested" in result.notes


def test_models_are_matched_by_stimulus_id():
    names = np.array([f"img{i}" for i in range(N)])
    rdms = rsa.rdm(se.as_trials(FEATURES, stimulus=names), "euclidean")
    with pytest.raises(ValueError, match="no stimulus ids"):
        rsa.compare(rdms, MODELS)
    table = pd.DataFrame(MODELS["true"], names, names)
    assert rsa.compare(rdms[2:, 2:], {"true": table}).r.item() == pytest.approx(1)
    with pytest.raises(ValueError, match="lacks the stimuli"):
        rsa.compare(rdms, {"true": table.iloc[1:, 1:]})


def test_subjects_are_compared_on_the_stimuli_that_all_saw():
    a, b = experiment(0), experiment(1)
    rdms = rsa.rdm({"A": a, "B": b[b.stimulus.values > 1]})
    with pytest.warns(UserWarning, match="2 of 12 stimuli"):
        result = rsa.compare(rdms, MODELS, n_permutations=9)
    alone = rsa.compare(rsa.rdm(a)[:, 2:, 2:], {"true": MODELS["true"][2:, 2:]})
    np.testing.assert_allclose(result.r.sel(subject="A", model=["true"]), alone.r)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rsa.rdm(FEATURES, "crossnobis"), "two or more trials"),
        (lambda: rsa.rdm(FEATURES, "cityblock"), "metric="),
        (lambda: rsa.rdm(FEATURES[:, :2]), "at least 3"),
        (lambda: rsa.rdm(experiment(), stimulus="image"), "stimulus='image'"),
        (lambda: rsa.rdm(experiment(), "crossnobis", noise=np.ones((8, 8))), "positive definite"),
        (lambda: rsa.compare(rsa.rdm(FEATURES), {"features": FEATURES}), "is square"),
        (lambda: rsa.compare(rsa.rdm(FEATURES), {"r": np.corrcoef(FEATURES)}), "similarities"),
        (lambda: rsa.compare(rsa.rdm(FEATURES[1:]), MODELS), "has shape"),
        (lambda: rsa.compare(np.tril(MODELS["true"]), MODELS), "rdms is not symmetric"),
        (lambda: rsa.compare(np.corrcoef(FEATURES), MODELS), "rdms is largest on its diagonal"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_displays_draw_the_numbers():
    rdms = rsa.rdm({name: experiment(seed) for seed, name in enumerate("AB")})
    display = RDMDisplay(rdms.sel(subject="A"), "kind").plot()
    assert display.ax_[2].get_title() == "A, 0.2 s"
    assert display.images_[2].get_array()[0, 1] == rdms[0, 2, 0, 3]
    assert (
        RDMDisplay.from_rdms({"a": pdist(FEATURES)}, percentiles=True).images_[0].norm.vmax == 100
    )
    backwards = pd.DataFrame(MODELS["true"]).iloc[::-1, ::-1]
    both = RDMDisplay({"data": rdms[0, 0], "model": backwards}).plot()
    assert both.images_[1].get_array()[0, 1] == MODELS["true"][0, 1]
    result = rsa.compare(rdms, MODELS, n_permutations=99)
    curve = RDMComparisonDisplay(result).plot().ax_.lines[0]
    np.testing.assert_allclose(curve.get_ydata(), result.mean_r.sel(model="true"))
    bars = RDMComparisonDisplay(result.isel(time=2)).plot().ax_.containers[0]
    np.testing.assert_allclose(bars.datavalues, result.mean_r[2])


def test_saved_matrices_keep_the_design(tmp_path):
    rdms = rsa.rdm({name: experiment(seed)[3:] for seed, name in enumerate("AB")})
    rdms.to_netcdf(tmp_path / "rdms.nc")
    reloaded = xr.load_dataarray(tmp_path / "rdms.nc")
    xr.testing.assert_equal(*(rsa.compare(r, MODELS, n_permutations=50) for r in (rdms, reloaded)))


def test_a_plain_matrix_is_refused_if_it_has_several_orders_to_follow():
    names, plain = np.array(list("dbhkaflcjgie")), MODELS["true"]
    table = pd.DataFrame(plain, names, names)
    backwards = table.iloc[::-1, ::-1]
    subjects = {"A": table, "B": backwards}
    np.testing.assert_allclose(rsa.compare(subjects, {"m": table}).r, 1)
    np.testing.assert_allclose(rsa.compare(plain, {"m": table}).r, 1)
    for rdms, models in [(subjects, {"m": plain}), (plain, subjects)]:
        with pytest.raises(ValueError, match="different orders"):
            rsa.compare(rdms, models)
    with pytest.raises(ValueError, match="sorted by its own"):
        rsa.compare(plain, {"m": rsa.rdm(se.as_trials(FEATURES, stimulus=names))})


def test_a_table_of_features_keeps_its_ids():
    names = np.array(list("abcdefghijkl"))
    rdms, table = rsa.rdm(se.as_trials(FEATURES, stimulus=names)), pd.DataFrame(FEATURES, names)
    assert rsa.compare(rdms, {"m": rsa.rdm(table[::-1])}).r.item() == pytest.approx(1)
