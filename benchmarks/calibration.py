"""Error rates and power of the tests in skecog.stats and skecog.model_selection.

``python -m benchmarks.calibration [N_DATA_SETS [TABLE ...]]``

Each design is a function of a random generator and an effect size, which is 0 under the null.
"""

import sys
import warnings
from functools import cache, partial

import numpy as np
from scipy import signal, stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import skecog as se
from skecog._arrays import pearson

from . import recordings

LEVEL = 0.05
SHAPE = (4, 5)  # channels and times of the small data sets


def drift(rng, shape, memory=0.98):
    """Noise of variance 1, of which 0.3 changes slowly from trial to trial."""
    steps = rng.normal(size=(shape[0] + 300, *shape[1:]))
    slow = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], steps, axis=0)[300:]
    return np.sqrt(0.3) * slow + np.sqrt(0.7) * rng.normal(size=shape)


def schedule(n_trials, run_length):
    trial = np.arange(n_trials)
    return {"run": trial // run_length, "onset": 1.5 * (trial % run_length)}


def label(values, sfreq=50, tmin=0.0, **coords):
    return se.as_trials(values, sfreq=sfreq, tmin=tmin, **coords)


@cache
def prestimulus_eeg():
    """Real noise: the 0.4 s before each face or house."""
    return recordings.eeg_n170(tmin=-0.4, tmax=0.0)


# Designs with two classes. Each returns trials and labels.


def with_class_effect(values, y, effect, **coords):
    values[y == 1, :2, 1:] += effect
    return label(values, **coords).assign_attrs(units="dB"), y


def repeated_stimuli(rng, effect):
    """Each stimulus has a response of its own."""
    ids = np.tile(np.arange(40), 4)
    values = rng.normal(size=(40, *SHAPE))[ids] + rng.normal(size=(160, *SHAPE))
    return with_class_effect(values, rng.permutation(40)[ids] % 2, effect, stimulus=ids)


def labels_in_blocks(rng, effect):
    """Drift, with blocks of 10 trials of one class."""
    y = np.repeat([rng.permutation(6) % 2 for _ in range(3)], 10)
    coords = {"stimulus": np.arange(180), **schedule(180, 60)}
    return with_class_effect(drift(rng, (180, *SHAPE)), y, effect, **coords)


def labels_in_stretches(rng, effect):
    """Drift, with a class that changes after one trial in eight."""
    y = np.cumsum(rng.random(180) < 1 / 8) % 2
    coords = {"stimulus": np.arange(180), **schedule(180, 180)}
    return with_class_effect(drift(rng, (180, *SHAPE)), y, effect, **coords)


def classes_in_runs(rng, effect):
    """Twelve runs, each of one class and with an offset of its own."""
    coords = {"stimulus": np.arange(144), **schedule(144, 12)}
    values = rng.normal(size=(144, *SHAPE)) + rng.normal(size=(12, *SHAPE))[coords["run"]] / 2
    return with_class_effect(values, rng.permutation(12)[coords["run"]] % 2, effect, **coords)


def unequal_repeats(rng, effect):
    """One class is mostly shown once, and the other mostly six times."""
    once = np.arange(60) < 24
    classes = np.where(np.arange(60) % 4 == 0, ~once, once).astype(int)
    ids = np.repeat(np.arange(60), np.where(once, 1, 6))
    values = rng.normal(size=(60, *SHAPE))[ids] / 2 + rng.normal(size=(len(ids), *SHAPE))
    return with_class_effect(values, classes[ids], effect, stimulus=ids)


def uneven_noise(rng, effect):
    """Some images have several times the noise of others, and one class is rare."""
    ids = np.tile(np.arange(60), 2)
    noise_sd = rng.lognormal(-0.5, 0.7, (60, 1, 1))
    values = rng.normal(size=(120, *SHAPE)) * noise_sd[ids]
    return with_class_effect(values, (rng.permutation(60) < 15)[ids] * 1, effect, stimulus=ids)


def noisier_class(rng, effect):
    """The rarer class has twice the noise, and the same mean.

    That is no effect for a test of means, but it is one for a decoder: see `true_accuracy`.
    """
    y = (rng.permutation(120) < 30).astype(int)
    values = rng.normal(size=(120, *SHAPE)) * (1 + y)[:, None, None]
    return with_class_effect(values, y, effect, stimulus=np.arange(120))


def unequal_proportions(rng, effect):
    """Two subjects with an offset between them saw different shares of the classes."""
    subject = np.repeat([0, 1], 60)
    y = np.concatenate([rng.permutation(60) < 15, rng.permutation(60) < 45]).astype(int)
    values = rng.normal(size=(120, *SHAPE)) + subject[:, None, None] / 2
    return with_class_effect(values, y, effect, stimulus=np.arange(120), subject=subject)


def real_noise_in_blocks(rng, effect):
    """The log power of real EEG before the stimuli, with made-up blocks of 20 trials."""
    start = rng.integers(len(prestimulus_eeg()) - 360)
    eeg = prestimulus_eeg()[start : start + 360]
    power = np.log(eeg.values[..., :100].reshape(360, *SHAPE, 20).var(axis=-1))
    coords = {"stimulus": np.arange(360), "run": eeg.run.values, "onset": eeg.onset.values}
    y = np.repeat(rng.permutation(18) % 2, 20)
    return with_class_effect(power / power.std(), y, effect, **coords)


# Designs for an encoder. Each returns features and responses.


def with_tuning(features, noise, effect, **coords):
    tuning = stats.zscore(features[:, :4].sum(axis=1))
    return features, se.as_trials(noise + effect * tuning[:, None], **coords)


def features_in_blocks(rng, effect):
    """Drift, with six kinds of image in blocks."""
    blocks = [20 * kind + rng.permutation(20) for _ in range(2) for kind in rng.permutation(6)]
    ids = np.concatenate(blocks)
    features = rng.normal(size=(6, 20))[np.arange(120) // 20] + rng.normal(size=(120, 20))
    coords = {"stimulus": ids, **schedule(240, 120)}
    return with_tuning(features[ids], drift(rng, (240, 8)), effect, **coords)


def near_copies(rng, effect):
    """Each image is there twice under two ids, and has a response of its own."""
    features = np.repeat(rng.normal(size=(60, 20)), 2, axis=0) + 0.02 * rng.normal(size=(120, 20))
    noise = np.repeat(rng.normal(size=(60, 8)), 2, axis=0) + rng.normal(size=(120, 8))
    return with_tuning(features, noise, effect, stimulus=np.arange(120))


def noise_follows_features(rng, effect):
    """Images with large features have noisier responses."""
    features = np.maximum(rng.normal(size=(100, 20)) + rng.normal(size=(100, 1)), 0) ** 2
    noise = rng.normal(size=(100, 8)) * (0.2 + features.mean(axis=1, keepdims=True))
    return with_tuning(features, noise, effect, stimulus=np.arange(100))


# Designs for a response to every stimulus. Each returns trials.


def bump(times, centre=0.2):
    return np.exp(-(((times - centre) / 0.04) ** 2) / 2)


def with_response(values, effect, sfreq=100, tmin=-0.3, **coords):
    trials = label(values, sfreq, tmin, **coords)
    trials[:, 0] += effect * bump(trials.time.values)
    return trials


def drifting_voltages(rng, effect):
    """A continuous, slowly varying signal whose gain doubles over the session."""
    noise = signal.lfilter([0.3], [1, -0.95], rng.normal(size=(4, 120 * 80)))
    values = noise.reshape(4, 120, 80).swapaxes(0, 1) * np.linspace(0.7, 1.4, 120)[:, None, None]
    values += 3 * drift(rng, (120, 4, 1))
    return with_response(values, effect, stimulus=np.arange(120) % 40, **schedule(120, 40))


def sparse_counts(rng, effect):
    """Three spikes a second in 10 ms bins, with a baseline of 0.1 s."""
    rate = np.full((100, 4, 60), 0.03) * rng.lognormal(0, 0.3, (100, 4, 1))
    rate[:, 0] += 0.15 * effect * bump(np.arange(-10, 50) / 100)
    return label(rng.poisson(rate), 100, -0.1)


def band_power(rng, effect):
    """The amplitude of wavelets of pink noise, which is skewed and touched by the epoch's edges."""
    values = signal.lfilter([0.4], [1, -0.9], rng.normal(size=(80, 3, 300)))[..., 100:]
    trials = label(values, 200, -0.4)
    phase = 2 * np.pi * (30 * trials.time.values + rng.random((80, 1)))
    trials[:, 0] += 0.6 * effect * bump(trials.time.values) * np.cos(phase)
    return se.MorletAmplitude([10, 30]).fit_transform(trials)


def responses_that_cancel(rng, effect):
    """Decibels that rise for some of 40 repeated images and fall for others, and average to 0."""
    ids = np.tile(np.arange(40), 4)
    own = rng.normal(size=(40, 4, 1))[ids] * bump(np.arange(-30, 50) / 100) / 2
    values = own + rng.normal(size=(160, 4, 80))
    return with_response(values, effect / 2, stimulus=ids).assign_attrs(units="dB")


def drift_without_baseline(rng, effect):
    """Decibels against the session's mean baseline, so that drift stays in them."""
    values = drift(rng, (180, 4, 1)) / 2 + rng.normal(size=(180, 4, 20))
    coords = {"stimulus": np.arange(180) % 60, **schedule(180, 60)}
    return with_response(values, effect, 50, 0.0, **coords).assign_attrs(units="dB")


def skewed_windows(rng, effect):
    """Decibels of 60 trials in 16 x 9 windows, without the baseline that was subtracted."""
    values = np.log(rng.rayleigh(size=(60, 16, 12))) / 0.64  # which is their standard deviation
    values = values[..., 3:] - values[..., :3].mean(axis=-1, keepdims=True)
    return with_response(values, effect, 20, 0.05).assign_attrs(units="dB")


def real_noise(rng, effect):
    """Real EEG from before the stimuli, with a made-up onset in its middle."""
    eeg = prestimulus_eeg()[np.sort(rng.choice(len(prestimulus_eeg()), 100, replace=False))]
    values = eeg.values / np.median(eeg.values.std(axis=-1))
    # The end of the previous response lies in here, so half of the trials are reversed in time.
    values = np.where(rng.random((100, 1, 1)) < 0.5, values, values[..., ::-1])
    return with_response(values, effect, 256, -0.15, run=eeg.run.values, onset=eeg.onset.values)


# The tests. Their models are written out, since scikit-learn's checks would take most of the time.


class LeastSquares(BaseEstimator):
    def fit(self, X, y):
        X, y = np.asarray(X).reshape(len(X), -1), np.asarray(y)
        self.centre_, self.mean_ = X.mean(axis=0), y.mean(axis=0)
        X = X - self.centre_
        self.coef_ = np.linalg.solve(X.T @ X + len(X) * np.eye(X.shape[1]), X.T @ y)
        return self

    def predict(self, X):
        return (np.asarray(X).reshape(len(X), -1) - self.centre_) @ self.coef_


class Decoder(ClassifierMixin, LeastSquares):
    def score(self, X, y):
        correct = (self.predict(X) > 0) == y
        return np.mean([correct[y == label].mean() for label in np.unique(y)])


class Encoder(RegressorMixin, LeastSquares):
    def score(self, X, y):
        # Pearson's r, which uneven noise misleads more than it does R^2.
        return pearson(self.predict(X), y.values).mean()


def permutation_test(model, data, seed):
    test = partial(se.stimulus_permutation_test_score, model, *data, cv=2, random_state=seed)
    # These are the first 3 of the 19 permutations. If one scores as well, p cannot reach 0.05.
    return 1.0 if test(n_permutations=3)[2] > 0.25 else test(n_permutations=19)[2]


def selective(data, seed):
    return se.stats.selective(*data, n_permutations=99, random_state=seed).p_value.min()


def clusters_between(data, seed):
    return se.stats.cluster_test(*data, n_permutations=99, random_state=seed).p_value.min()


def responsive(trials, seed):
    return se.stats.responsive(trials, n_permutations=99, random_state=seed).p_value.min()


def clusters_against_zero(trials, seed):
    return se.stats.cluster_test(trials, n_permutations=99, random_state=seed).p_value.min()


CLASSES = [
    labels_in_blocks,
    labels_in_stretches,
    classes_in_runs,
    repeated_stimuli,
    unequal_repeats,
    uneven_noise,
    noisier_class,
    unequal_proportions,
    real_noise_in_blocks,
]
ONSETS = [
    drifting_voltages,
    sparse_counts,
    band_power,
    responses_that_cancel,
    drift_without_baseline,
    skewed_windows,
    real_noise,
]
TESTS = {
    "decoder": (partial(permutation_test, Decoder()), CLASSES),
    "encoder": (
        partial(permutation_test, Encoder()),
        [features_in_blocks, near_copies, noise_follows_features],
    ),
    "selective": (selective, CLASSES),
    "clusters": (clusters_between, CLASSES),
    "responsive": (responsive, ONSETS),
    "clusters-zero": (clusters_against_zero, ONSETS[3:6]),
}


def detections(test, design, effect, n_sets):
    """In how many of `n_sets` data sets the test finds an effect."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # notes on the design
        data = (design(np.random.default_rng(seed), effect) for seed in range(n_sets))
        # The test's seeds differ from the data's, or it could draw the very permutation of those.
        return sum(float(test(one, n_sets + seed)) <= LEVEL for seed, one in enumerate(data))


def true_accuracy(design, n_sets):
    """The decoder's mean balanced accuracy on new data sets without an effect, and its error."""
    sets = [design(np.random.default_rng(seed), 0) for seed in range(2 * n_sets)]
    pairs = zip(sets[::2], sets[1::2], strict=True)
    scores = [Decoder().fit(*train).score(*test) for train, test in pairs]
    return np.mean(scores), stats.sem(scores)


def latency_errors(design, n_sets):
    """The errors of a peak that was planted at 0.2 s, and whether the intervals cover it."""
    found = []
    for seed in range(n_sets):
        site = se.stats.latency(design(np.random.default_rng(seed), 2), n_permutations=199)
        site = site.isel(channel=0)
        found.append([site.latency - 0.2, site.low <= 0.2 <= site.high])
    return np.array(found).T


def ceiling(rng, design, signal_sd):
    """The estimated ceiling of 200 images, averaged over 8 channels, and the true one."""
    counts = rng.integers(2, 7, 200) if design == "uneven noise and repeats" else np.full(200, 4)
    ids = np.concatenate([rng.permutation(np.flatnonzero(counts > k)) for k in range(counts.max())])
    if design in ("runs with their own images", "drift, repeats back to back"):
        ids = np.sort(ids)
    noise_sd = np.sqrt(counts / 4)  # so the noisiest images are shown most
    noise = noise_sd[ids, None] * rng.normal(size=(len(ids), 8))
    variance = np.mean(noise_sd**2 / counts)
    coords = schedule(len(ids), 200)
    if design.startswith("drift"):
        noise = drift(rng, noise.shape)
        variance = 0.7 / 4 if "back to back" in design else 1 / 4
    else:
        noise += rng.normal(size=(len(ids), 8))[coords["run"]]
    values = signal_sd * rng.normal(size=(200, 8))[ids] + noise
    found = se.stats.noise_ceiling(se.as_trials(values, stimulus=ids, **coords))
    return float(found.mean()), signal_sd / np.sqrt(signal_sd**2 + variance)


CEILINGS = [
    "runs with the same images",
    "runs with their own images",
    "uneven noise and repeats",
    "drift, random order",
    "drift, repeats back to back",
]


def main(n_sets=400, *tables):
    n_sets, tables = int(n_sets), tables or [*TESTS, "latency", "ceiling"]
    for name in filter(TESTS.__contains__, tables):
        test, designs = TESTS[name]
        for design in designs:
            false = detections(test, design, 0, n_sets)
            low, high = stats.binomtest(false, n_sets).proportion_ci()
            power = detections(test, design, 1, n_sets // 8) / (n_sets // 8)
            rate = f"{false / n_sets:5.1%} ({low:.1%}-{high:.1%})"
            print(f"{name:14}{design.__name__:24} false {rate}  power {power:.0%}", flush=True)
    for design in [uneven_noise, noisier_class] if "decoder" in tables else []:
        mean, error = true_accuracy(design, n_sets)
        print(f"decoder       {design.__name__:24} true accuracy {mean:.1%} (SE {error:.1%})")
    for design in ONSETS[:3] if "latency" in tables else []:
        errors, covered = latency_errors(design, n_sets)
        found = ~np.isnan(errors)
        print(
            f"latency       {design.__name__:24} found {found.mean():.0%}, median error "
            f"{1000 * np.median(np.abs(errors[found])):.1f} ms, covered {covered[found].mean():.1%}"
        )
    for design in CEILINGS if "ceiling" in tables else []:
        cells = []
        for signal_sd in (0, 0.7):
            rng = np.random.default_rng(0)
            found, true = np.mean([ceiling(rng, design, signal_sd) for _ in range(n_sets)], axis=0)
            cells.append(f"{found:.2f} for a true {true:.2f}")
        print(f"ceiling       {design:30}" + ", ".join(cells), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
