"""The linear decoder's kernels, against independent references."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.covariance import oas
from sklearn.linear_model import LogisticRegression

from skecog.decoding._empirical_bayes import (
    Eigenbasis,
    Prior,
    discriminant,
    inverse_root,
    learn_priors,
    log_shares,
    logistic,
    measure,
    shrink,
)
from skecog.decoding._features import _band_power, _bin, _impute
from skecog.decoding._stacking import expected_log_priors, stack


def covariance(rng, n):
    root = rng.normal(size=(n, 2 * n))
    return root @ root.T / (2 * n)


def moments_of(X, y):
    sums = np.array([X[y == label].sum(axis=0) for label in np.unique(y)])
    return measure(sums, np.bincount(y), X, y)


@pytest.fixture
def problem():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    X = rng.normal(size=(90, 3, 4)) + 0.5 * rng.normal(size=(3, 3, 4))[y]
    m, G, S = moments_of(X, y), covariance(rng, 3), covariance(rng, 4)
    return X, y, G, S, Prior(m, Eigenbasis.of(G, m.spatial), Eigenbasis.of(S, m.temporal))


def test_the_discriminant_equals_the_dense_gaussian_solution(problem):
    X, _, G, S, prior = problem
    m = prior.moments
    signal, noise = np.kron(G, S), np.kron(m.spatial, m.temporal)
    means = m.contrasts.reshape(3, -1) @ np.linalg.solve(signal + noise / 30, signal)
    flat = (X - m.mean).reshape(90, -1)
    expected = np.transpose([multivariate_normal(mean, noise).logpdf(flat) for mean in means])
    assert_allclose(softmax(discriminant(prior, 3)(X), 1), softmax(expected, 1), atol=1e-5)


def test_logistic_equals_scikit_learn_on_features_scaled_by_the_prior(problem):
    X, y, *_, prior = problem
    # A flat prior keeps every component.
    flat = Prior(
        prior.moments,
        *(Eigenbasis(1 + a.variances / 9, a.directions) for a in (prior.space, prior.time)),
    )
    scaled = (flat.rotate(X) * np.sqrt(flat.variances)).reshape(90, -1)
    expected = LogisticRegression(tol=1e-8, max_iter=1000).fit(scaled, y).predict_proba(scaled)
    model = logistic(flat, [X[:40], X[40:]], y, 3)
    assert_allclose(softmax(model(X) + log_shares(np.bincount(y)), 1), expected, atol=3e-3)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_terms_are_the_gradient_of_the_marginal_likelihood(problem, axis):
    *_, G, S, prior = problem
    m = prior.moments
    # Two orthonormal contrasts hold all that three class means say about their spread.
    contrasts = scipy.linalg.helmert(3) @ m.contrasts.reshape(3, -1) * np.sqrt(30)
    change = covariance(np.random.default_rng(1), (3, 4)[axis])

    def likelihood(step):
        signal = np.kron(G, S + step * change) if axis else np.kron(G + step * change, S)
        total = 30 * signal + np.kron(m.spatial, m.temporal)
        return multivariate_normal(cov=total).logpdf(contrasts).sum()

    observed, expected = prior.terms(axis)
    slope = (likelihood(1e-6) - likelihood(-1e-6)) / 2e-6
    assert ((observed - expected) * change).sum() / 2 == pytest.approx(slope, rel=1e-5)


def test_the_prior_finds_the_times_and_electrodes_of_the_signal():
    rng, y = np.random.default_rng(0), np.arange(400) % 4
    X = rng.normal(size=(400, 8, 20))
    X[:, :3, 8:14] += 0.4 * rng.normal(size=(4, 3, 1))[y]
    _, (prior,), _ = learn_priors([moments_of(X, y)], (1, 20), None)
    energy = np.square(discriminant(prior, 8).coef).sum(axis=0)
    assert energy[:3, 8:14].sum() > 0.9 * energy.sum()


def test_the_noise_factors_are_recovered():
    rng = np.random.default_rng(0)
    noise = np.kron(covariance(rng, 3), covariance(rng, 4))
    X = rng.multivariate_normal(np.zeros(12), noise, 20_000).reshape(-1, 3, 4)
    m = moments_of(X, np.arange(len(X)) % 2)
    assert_allclose(np.kron(m.spatial, m.temporal), noise, atol=0.03 * noise.max())


def test_shrinkage_equals_scikit_learn():
    X = np.random.default_rng(0).normal(size=(30, 6)) * np.arange(1, 7)
    assert_allclose(shrink(X.T @ X, 30), oas(X, assume_centered=True)[0])


def test_stacking_recovers_the_weights_and_ignores_noise():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3, 3))
    y = (logits @ [0.7, 0, -0.3] + rng.gumbel(size=(5000, 3))).argmax(axis=1)
    assert_allclose(stack(logits, 0, y, np.ones(3), 1), [0.7, 0, 0], atol=0.05)


@given(st.lists(st.booleans(), min_size=2, max_size=6).filter(any))
def test_imputation_is_the_conditional_mean(present):
    rng, present = np.random.default_rng(0), np.array(present)
    noise = covariance(rng, len(present))
    x = rng.normal(size=(len(present), 5)) * present[:, None]
    expected = noise[:, present] @ np.linalg.solve(noise[present][:, present], x[present])
    assert_allclose(_impute(x[None].copy(), present[None], inverse_root(noise))[0], expected)


def test_only_an_imbalance_beyond_chance_is_expected_again():
    assert_allclose(np.exp(expected_log_priors(np.array([46, 50, 0]))), [0.5, 0.5, 0], atol=1e-3)
    assert_allclose(np.exp(expected_log_priors(np.array([900, 100]))), [0.9, 0.1], atol=1e-3)


def test_band_power_equals_scipy():
    x = np.random.default_rng(0).normal(size=(2, 3, 256))
    window = np.hanning(66)[1:-1]
    spectra = scipy.signal.spectrogram(
        x, window=window, noverlap=32, scaling="spectrum", mode="complex"
    )[2]
    expected = np.add.reduceat(
        np.abs(spectra * window.sum()) ** 2, [1, 2, 3, 4, 6, 8, 11, 16, 23], 2
    )
    assert_allclose(_band_power(x), expected)


@given(st.integers(1, 150), st.integers(1, 700))
def test_bins_keep_the_mean(n_freqs, n_times):
    x = np.random.default_rng(0).random((1, 1, n_freqs, n_times))
    binned = _bin(x)
    assert binned.size <= 320
    assert binned.mean() == pytest.approx(x.mean(), rel=1e-5)
