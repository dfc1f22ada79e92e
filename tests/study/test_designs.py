"""The study under runs, drift, copies, artefacts and channels that must not be modelled."""

import numpy as np
import pytest
from scipy import stats

import skecog as se
from benchmarks import study_calibration as calibration

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
Y = X[:, :3] + RNG.normal(size=(120, 3))


def study(responses, features=X, **options):
    return se.run_encoding_study(
        None, responses, features={"x": features}, random_state=0, **options
    )


@pytest.mark.parametrize(
    "name", ["classes_in_blocks", "classes_in_runs", "uneven_noise", "near_copies"]
)
def test_the_error_rate_holds_and_effects_are_still_found(name):
    def found(seed, effects):
        rng = np.random.default_rng(seed)
        values, features, labels = getattr(calibration, name)(rng)
        trials = calibration.make_trials(rng, values, features, labels, effects)
        return bool(study(trials, features["a"], n_permutations=99).significant.any())

    assert sum(found(seed, False) for seed in range(25)) <= stats.binom.ppf(0.99, 25, 0.05)
    assert found(0, True)


def test_what_the_runs_confound_is_not_claimed_and_is_pointed_out():
    run = np.arange(120) // 30
    features = np.c_[X[:, 0], np.eye(4)[run]]
    responses = np.c_[3 * run, 3 * run + 2 * X[:, 0]] + RNG.normal(size=(120, 2))
    assert study(responses, features).significant.all()
    result = study(se.as_trials(responses, run=run), features)
    assert result.significant.values.tolist() == [[False, True]]
    assert "differences between them are not tested" in " ".join(result.notes)
    assert result.r[0, 1] == pytest.approx(0.89, abs=0.05)


def test_runs_that_each_show_one_image_are_refused():
    ids = np.arange(240) // 2
    with pytest.raises(ValueError, match="Each run shows a single image"):
        study(se.as_trials(Y[ids], stimulus=ids, run=ids))


def test_copies_under_other_ids_share_a_fold():
    features = np.tile(RNG.normal(size=(60, 50)), (2, 1)) + 0.01 * RNG.normal(size=(120, 50))
    result = study(Y, features, stimulus=np.arange(120))
    np.testing.assert_array_equal(result.test_fold[:60], result.test_fold[60:])
    assert "60 stimuli are copies" in result.notes[0]


def test_a_huge_artefact_costs_about_one_trial():
    spoilt = Y.copy()
    spoilt[7] = 1e4
    result = study(spoilt)
    np.testing.assert_allclose(result.r, study(Y).r, atol=0.02)
    assert result.n_outliers.values.tolist() == [1, 1, 1]
    assert study(spoilt, reject_outliers=False).r.max() < 0.3


def test_a_strong_response_to_a_rare_kind_of_image_is_no_artefact():
    rare = np.arange(120) < 6
    result = study(50 * rare + Y[:, 0], np.c_[X, rare])
    assert result.n_outliers.item() == 0


def test_bad_and_trigger_channels_are_not_modelled():
    trials = se.as_trials(Y, channels=["G1", "G2", "STI 014"], bad=[False, True, False])
    features = {"x": X, "noise": RNG.normal(size=(120, 4))}
    result, alone = (
        se.run_encoding_study(None, responses, features=features, random_state=0)
        for responses in (trials, trials[:, :1])
    )
    assert result.significant[0].values.tolist() == [True, False, False]
    assert result.r[:, 1:].isnull().all()
    assert "G2" in result.notes[0]
    np.testing.assert_allclose(result.null_max, alone.null_max.clip(min=0), atol=1e-5)
    difference = result.compare("x", "noise").difference
    assert difference == pytest.approx(float(alone.compare("x", "noise").difference), abs=1e-5)
    assert result.sections()


def test_folds_may_be_given():
    trials = se.as_trials(Y, stimulus=np.arange(120), run=np.arange(120) // 40)
    result = study(trials, cv=se.RunKFold(3))
    assert result.test_fold.values.reshape(3, 40).std(axis=1).tolist() == [0, 0, 0]
    assert result.significant.all()


def test_an_artefact_is_left_out_of_the_noise_ceiling_too():
    ids = np.tile(np.arange(120), 2)
    values = Y[ids, :, None] + np.random.default_rng(1).normal(size=(240, 3, 2))
    trials = se.as_trials(values, sfreq=10, tmin=0, stimulus=ids, run=np.arange(240) // 120)
    trials = trials + 2 * trials.run
    spoilt, absent = trials.copy(), trials.copy()
    spoilt[7, 1, 0], absent[7, 1] = 1e3, np.nan
    expected = se.stats.noise_ceiling(trials)
    expected[1, 0] = se.stats.noise_ceiling(absent)[1, 0]
    np.testing.assert_allclose(study(spoilt).noise_ceiling, expected, rtol=1e-5)
    assert study(spoilt, reject_outliers=False).noise_ceiling[1, 0] < 0.3


def test_sites_that_cannot_be_scored_are_pointed_out():
    values = np.c_[Y, np.zeros(120), np.full(120, np.nan)]
    values[15:, 0] = values[100:, 1] = np.nan
    assert study(values).notes[0].startswith("3 of 5 sites are constant, or have too few")
    assert "too few" not in str(study(se.as_trials(values, bad=[True, False, False, True, True])))
