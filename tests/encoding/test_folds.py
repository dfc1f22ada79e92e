import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se
from skecog.encoding import RidgeSolver

ALPHAS = np.logspace(4, -1, 6)
SPLITTERS = {
    "k-fold": ms.KFold(4),
    "shuffled": ms.ShuffleSplit(4, test_size=0.3, train_size=0.5, random_state=0),
    "repeated": ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "forward": ms.TimeSeriesSplit(3),
    "gaps": se.RunKFold(4, gap=3),
    "single rows": ms.LeaveOneOut(),
    "bootstrap": ms.check_cv([(np.r_[:20, 5:15, 30:40], np.r_[20:30]), (np.r_[10:48], np.r_[:10])]),
}


def refitted_errors(X, Y, folds):
    """Each penalty's held-out error, less that of the training mean."""
    errors = np.zeros((len(ALPHAS), Y.shape[1]))
    for train, test in folds:
        scaler = StandardScaler().fit(X[train])
        for error, alpha in zip(errors, ALPHAS, strict=True):
            ridge = Ridge(alpha).fit(scaler.transform(X[train]), Y[train])
            error += ((Y[test] - ridge.predict(scaler.transform(X[test]))) ** 2).sum(axis=0)
        errors -= ((Y[test] - Y[train].mean(axis=0)) ** 2).sum(axis=0)
    return errors


def errors_in_folds(X, Y, folds, **options):
    return np.array([RidgeSolver(X, alphas=a, cv=folds, **options).solve(Y).error for a in ALPHAS])


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize(("p", "n_stimuli"), [(5, 48), (40, 48), (90, 48), (5, 20), (30, 20)])
def test_errors_are_those_of_refitting_every_fold_and_penalty(splitter, p, n_stimuli):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(n_stimuli, p)) * rng.lognormal(size=p) + 50)[np.arange(48) % n_stimuli]
    Y = X[:, :3] + rng.normal(size=(48, 3)) + np.linspace(0, 3, 48)[:, None]
    folds = list(SPLITTERS[splitter].split(X))
    assert_allclose(errors_in_folds(X, Y, folds), refitted_errors(X, Y, folds), atol=1e-6)
    exact = make_pipeline(StandardScaler(), Ridge(3)).fit(X, Y).predict(X + 1)
    assert_allclose(se.RidgeEncoder(3, cv=folds).fit(X, Y).predict(X + 1), exact)


@given(st.sampled_from(["f4", "f8"]), st.sampled_from([1e-13, 1, 1e6]), st.sampled_from([0, 1e3]))
def test_tied_eigenvalues_units_and_offsets_cost_no_accuracy(dtype, unit, offset):
    # The training rows are orthogonal, so that all eigenvalues are equal.
    rng, folds = np.random.default_rng(0), [(np.r_[:200], np.r_[200:300])]
    X = rng.normal(size=(300, 60))
    X[:200] = np.linalg.qr(X[:200] - X[:200].mean(axis=0))[0] * 14
    Y = X @ rng.normal(size=(60, 4)) + 8 * rng.normal(size=(300, 4))
    expected = refitted_errors(X, Y, folds)
    found = errors_in_folds(((X + offset) * unit).astype(dtype), (Y + offset).astype(dtype), folds)
    assert_allclose(found, expected, atol={"f4": 2e-3, "f8": 1e-7}[dtype] * np.abs(expected).max())


@pytest.mark.parametrize("p", [6, 80])
def test_held_out_samples_leave_no_trace_in_their_fold(p):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((60, p), "f4"), rng.standard_normal((60, 3), "f4")
    X[:, 0] = 0.3
    folds = list(ms.KFold(3).split(X))

    def residuals():
        return RidgeSolver(X, groups=range(60), alphas=5, cv=folds).solve(Y).held_out_residuals()

    before = residuals()
    X[:10] += 1e5 * rng.normal(size=(10, p))
    Y[:10] += 1e6
    assert_allclose(residuals()[10:20], before[10:20], atol=1e-6)


@pytest.mark.parametrize("p", [10, 200])
def test_leave_one_out_finds_the_best_default_penalty_despite_uneven_leverage(p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, p)) * rng.lognormal(sigma=0.7, size=(100, 1)) / np.arange(1, p + 1)
    Y = X @ rng.normal(size=(p, 50)) * np.linspace(0.2, 2, 50) + rng.normal(size=(100, 50))
    solver = RidgeSolver(X, cv="loo", standardize=False)
    exact = RidgeCV(solver.alphas, alpha_per_target=True).fit(X, Y)
    assert (RidgeSolver(X, standardize=False).solve(Y).alpha != exact.alpha_).mean() > 0.3
    assert_array_equal(solver.solve(Y).alpha, exact.alpha_)


@given(st.integers(2, 30), st.booleans())
def test_the_score_is_scikit_learns(n, weighted):
    rng = np.random.default_rng(n)
    X, Y, new = rng.normal(size=(3, n, 4))
    Y[:, 0] = new[:, 0] = new[:, 1] = 2  # constants, predicted rightly and wrongly
    encoder, weights = se.RidgeEncoder().fit(X, Y), rng.integers(1, 4, n) if weighted else None
    expected = r2_score(new, encoder.predict(X), sample_weight=weights)
    assert encoder.score(X, new, weights) == pytest.approx(expected)
    with pytest.raises(ValueError, match="same samples"):
        encoder.score(X[:1], new)
    with pytest.raises(ValueError, match="sample_weight"):
        encoder.score(X, new, np.full(n, np.nan))


def test_how_the_penalty_was_chosen_is_recorded():
    rng, run = np.random.default_rng(0), np.arange(60) // 10
    X, Y = rng.normal(size=(60, 5)), rng.normal(size=(60, 2))
    encoder = se.RidgeEncoder().fit(X, Y)
    assert encoder.cv_ == "gcv"
    assert np.isin(encoder.alpha_, encoder.alphas_).all()
    assert se.RidgeEncoder(cv="loo").fit(X, Y).cv_ == "loo"
    assert se.RidgeEncoder([1e-9, 1]).fit(rng.normal(size=(60, 58)), Y).cv_ == "loo"
    for encoder in (se.RidgeEncoder(), se.BandedRidgeEncoder([2, 3], n_iter=3)):
        folds = encoder.fit(X, se.as_trials(Y, run=run)).cv_
        assert len(folds) == 5
        assert all(set(run[train]).isdisjoint(run[test]) for train, test in folds)
    # Every run shows every stimulus, so that no run can be held out.
    assert (
        encoder.fit(
            X[np.arange(60) % 10], se.as_trials(Y, run=run, stimulus=np.arange(60) % 10)
        ).cv_
        == "gcv"
    )


def test_any_splitter_works_and_sees_the_runs_of_the_targets():
    class Halves:
        def get_n_splits(self, X=None, y=None, groups=None):
            return 1

        def split(self, X, y=None, groups=None):
            yield np.flatnonzero(groups < 30), np.flatnonzero(groups >= 30)

    rng = np.random.default_rng(0)
    X, run = rng.normal(size=(60, 5)), rng.permutation(60) // 10
    y = se.as_trials(rng.normal(size=(60, 2)), run=run, stimulus=np.arange(60))
    assert_array_equal(se.RidgeEncoder(cv=Halves()).fit(X, y).cv_[0][1], np.arange(30, 60))
    for train, test in se.RidgeEncoder(cv=se.RunKFold(3)).fit(X, y).cv_:
        assert set(run[train]).isdisjoint(run[test])
