"""Comparisons, contrasts, groups of subjects and the partition of variance."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.preprocessing import FunctionTransformer

import skecog as se
from skecog.study import GroupResult, partition_variance


def study(responses, features, **options):
    options = {"n_permutations": 99, "random_state": 0} | options
    return se.run_encoding_study(None, responses, features=features, **options)


@pytest.fixture(scope="module")
def subjects(planted):
    rng = np.random.default_rng(1)
    noisier = planted.trials + rng.normal(size=planted.trials.shape)
    return {"A": planted.trials, "B": noisier[30:, :3], "C": noisier[:300, 1:]}


@pytest.fixture(scope="module")
def group(planted, subjects):
    return study(subjects, planted.features)


def test_the_difference_is_that_of_the_mean_r_over_sites(planted):
    result = planted.result
    found, r = result.compare("high", "low"), result.r_at_best("window", by_band=True)
    expected = (r.sel(layer="high") - r.sel(layer="low")).mean("channel")
    np.testing.assert_allclose(found.difference, expected, atol=1e-6)
    assert (found.p_value < 0.001).values.tolist() == [True, False, True]
    assert found.low[0] > 0 > found.high[2]
    assert result.compare("high", "low", sites={"channel": "G4"}).p_value.min() > 0.05
    assert (result.compare("low", "low").p_value == 1).all()


def test_the_error_is_the_jackknifes_and_copies_of_a_site_do_not_shrink_it():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000, 1))
    y, parts = a + 0.5 * b + noise, np.split(np.arange(2000), [500, 600])
    one, many = (study(np.tile(y, n), {"a": a, "b": b}, split=parts) for n in (1, 20))
    xr.testing.assert_allclose(one.compare("a", "b"), many.compare("a", "b"), atol=1e-5)

    def difference(y, a, b, axis):
        return stats.pearsonr(a, y, axis=axis)[0] - stats.pearsonr(b, y, axis=axis)[0]

    samples = [values[600:, 0] for values in (y, a, b)]
    expected = stats.bootstrap(samples, difference, paired=True, n_resamples=500, method="basic")
    found = one.compare("a", "b")
    assert float(found.high - found.low) == pytest.approx(4 * expected.standard_error, rel=0.3)


def test_equally_good_models_and_bands_of_unequal_strength_do_not_differ():
    alarms = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        features = {name: rng.normal(size=(80, 2)) for name in "abc"}
        a, b = features["a"][:, :1], features["b"][:, :1]
        shared = np.hstack([a + b, 0.3 * a, 2 * a]) + rng.normal(size=(80, 3))
        values = shared[:, None] + 0.3 * rng.normal(size=(80, 10, 3))
        trials = xr.DataArray(values, {"freq": [5.0, 10, 40]}, ["trial", "channel", "freq"])
        result = study(trials, features, random_state=seed)
        tests = result.compare("a", "b").sel(band="theta"), result.contrast("alpha", "gamma")
        alarms.append([float(test.p_value) <= 0.05 for test in tests])
    assert np.sum(alarms, axis=0).max() <= stats.binom.ppf(0.99, 30, 0.05)


def test_contrasts_find_the_planted_layers_and_windows(planted):
    layer, window = (planted.result.contrast("theta", "beta", of) for of in ("layer", "window"))
    assert (layer.difference, layer.low, layer.high, layer.best_a) == (2, 2, 2, "high")
    assert window.difference == pytest.approx(0.2)
    assert max(layer.p_value, window.p_value) < 0.001
    silent = planted.result.contrast("alpha", "beta")
    assert silent.p_value > 0.05
    assert silent.low <= 0 <= silent.high


def test_regions_are_contrasted():
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=(100, 2)) for name in ("low", "high")}
    trials = se.as_trials(np.hstack([*features.values()]) + rng.normal(size=(100, 4)))
    result = study(trials.assign_coords(region=("channel", ["V1", "V1", "IT", "IT"])), features)
    found = result.contrast("IT", "V1", by="region")
    assert (found.difference, found.p_value < 0.01) == (1, True)
    with pytest.raises(ValueError, match="no modelled sites with the labels.*V4"):
        result.contrast("V4", "V1", by="region")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.compare("low", "top"), "'top' must name"),
        (lambda result: result.compare("low", "high", sites=[True]), "for each site"),
        (lambda result: result.contrast("theta", "gamma"), "band='gamma'"),
        (lambda result: result.contrast("theta", "beta", of="site"), "of='site'"),
        (lambda result: result.contrast("G1", "G2", by="channel"), "band=None"),
    ],
)
def test_bad_questions_are_refused(planted, call, message):
    with pytest.raises(ValueError, match=message):
        call(planted.result)


def test_a_group_has_each_subjects_conclusion_and_one_across_them(group, planted, subjects):
    xr.testing.assert_identical(group["B"].dataset, study(subjects["B"], planted.features).dataset)
    found = group.compare("high", "low")
    np.testing.assert_allclose(found.difference, found.subject_difference.mean("subject"))
    np.testing.assert_allclose(found.subject_p_value[2], group["C"].compare("high", "low").p_value)
    assert found.p_value.sel(band="theta") < 0.001
    assert found.population_p_value.sel(band="theta") == 0.25
    assert "these subjects" in found.p_value.attrs["scope"]
    contrast = group.contrast("theta", "beta")
    assert contrast.subject_difference.values.tolist() == [2, 2, 2]
    assert contrast.p_value < 0.001
    assert group.to_frame("site").groupby("subject").size().tolist() == [12, 9, 9]


def test_subjects_who_share_their_responses_add_no_precision(planted):
    found = GroupResult(dict.fromkeys("ABCDEF", planted.result)).compare("high", "low")
    np.testing.assert_allclose(found.low, planted.result.compare("high", "low").low)
    assert found.population_p_value[0] == 2 / 2**6


@pytest.mark.parametrize("known_by", ["features", "images", "ids of two types"])
def test_subjects_who_saw_the_images_in_their_own_order_add_no_precision(known_by):
    rng = np.random.default_rng(0)
    images, ids = rng.random((300, 2, 4)), np.arange(300)
    y = images[:, 0, :2] + 0.8 * images[:, 1, :2] + 0.3 * rng.normal(size=(300, 2))
    features = {"a": images[:, 0], "b": images[:, 1]}
    orders = {name: rng.permutation(300) for name in "ABCD"}
    responses = {name: y[order] for name, order in orders.items()}
    if known_by == "features":
        rows = np.concatenate(list(orders.values()))
        group = study(se.stack_subjects(responses), {n: X[rows] for n, X in features.items()})
    elif known_by == "images":
        shown = {name: images[order] for name, order in orders.items()}
        models = {
            "a": FunctionTransformer(lambda stack: stack[:, 0]),
            "b": FunctionTransformer(lambda stack: stack[:, 1]),
        }
        group = se.run_encoding_study(shown, responses, features=models, random_state=0)
    else:
        group = study({"A": y, "B": y}, features, stimulus={"A": ids, "B": 1.0 * ids})
    found = group.compare("a", "b")
    own_widths = found.subject_high - found.subject_low
    assert float(found.high - found.low) == pytest.approx(float(own_widths.mean()), rel=0.1)


def test_a_stack_is_a_group(group, planted, subjects):
    stack = se.stack_subjects(subjects)
    per_trial = {name: X[stack.stimulus] for name, X in planted.features.items()}
    for features in (planted.features, per_trial):
        found = study(stack, features)["B"].r
        np.testing.assert_allclose(found, group["B"].r, atol=1e-5)
        assert found.channel.values.tolist() == ["G1", "G2", "G3"]
    with pytest.raises(ValueError, match="Subject 'B': Too few images"):
        study({"A": subjects["A"], "B": subjects["B"][:10]}, planted.features)


def test_a_group_is_saved_and_reported(group, planted, subjects, tmp_path):
    group.save(tmp_path / "group.nc")
    loaded = GroupResult.load(tmp_path / "group.nc")
    for name, result in group.items():
        xr.testing.assert_identical(loaded[name].dataset, result.dataset)
        assert loaded[name].settings == result.settings
    loaded.with_data(None, subjects, features=planted.features)["C"].pipeline("low")
    sections = loaded.sections()
    assert "speak of these subjects" in sections[0].text
    assert "subject C" in sections[2].table
    assert sections[-1].title == "C: Settings"


def test_variance_is_partitioned_as_planted():
    rng = np.random.default_rng(0)
    common, own_a, own_b, noise = rng.normal(size=(4, 1000, 1))
    features = {
        "a": np.hstack([common, own_a]),
        "b": np.hstack([common, own_b]),
        "wide": rng.normal(size=(1000, 100)),
    }
    y = np.hstack([2**0.5 * common + own_a + noise, noise, own_b])
    parts = partition_variance(features, se.as_trials(y, bad=[False, False, True]), cv=3)
    np.testing.assert_allclose(parts.unique[:, :2], [[0.25, 0], [0, 0], [0, 0]], atol=0.04)
    np.testing.assert_allclose(parts.shared[:2], [0.5, 0], atol=0.04)
    xr.testing.assert_allclose((parts.unique.sum("model") + parts.shared)[:2], parts.total[:2])
    assert np.isnan(parts.total[2])
    with pytest.raises(ValueError, match="two or three"):
        partition_variance({"a": own_a}, y)


@pytest.mark.parametrize("noise", [0, 0.1, 0.5])
def test_every_interval_of_r_lies_between_minus_one_and_one(noise):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(24 + 8 * seed, 5))
        y = X[:, :1] + noise * rng.normal(size=(len(X), 1))
        group = study({"A": y, "B": -y}, {"m": X})
        one = group["A"]
        ends = [(s.low, s.r, s.high) for s in (one.model_scores(), group.model_scores())]
        ends += [(one.r_low, one.r, one.r_high), (one.best_r_low, one.best_r, one.best_r_high)]
        for low, r, high in ends:
            assert -1 <= low.item() <= r.item() <= high.item() <= 1


def test_the_interval_of_a_mean_r_is_fishers_and_covers_the_truth():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(64, 1))
        found = study(X + 0.5 * rng.normal(size=(64, 1)), {"m": X}).model_scores()
        low, r, high = (found[name].item() for name in ("low", "r", "high"))
        assert np.arctanh([low, high]).mean() == pytest.approx(np.arctanh(r))
        covered.append(low < 1.25**-0.5 < high)
    assert np.mean(covered) >= 0.95


def test_a_mask_from_a_table_is_matched_by_name(planted):
    mask = pd.Series({"G4": False, "G3": False, "G2": False, "G1": True})
    found, expected = (planted.result.model_scores(sites=s) for s in (mask, {"channel": "G1"}))
    xr.testing.assert_equal(found, expected)


def test_subjects_with_other_frequencies_and_windows_are_reported(planted):
    other = planted.trials.assign_coords(freq=[5.0, 10, 20, 28], window=[0.051, 0.152, 0.253])
    group = study({"A": planted.trials, "B": other}, planted.features)
    assert group.bands["beta"] == [13, 28]
    text = group.sections()[0].text
    assert "In beta (13-28 Hz)" in text
    assert "windows differ" in text


def test_absent_responses_do_not_shrink_predictions_or_the_explained_variance():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000, 1))
    y = 5 + a + 0.5 * noise
    y[rng.random(2000) < 0.6] = np.nan
    parts = partition_variance({"a": a, "b": b}, y)
    np.testing.assert_allclose(parts.unique.values.ravel(), [0.8, 0], atol=0.04)
    predicted = study(y, {"a": a}).pipeline("a").predict(np.array([[-1.0], [1]]))
    np.testing.assert_allclose(np.ravel(predicted), [4, 6], atol=0.1)
