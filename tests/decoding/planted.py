"""Small stacks of subjects with a known signal."""

import numpy as np

import skecog as se

CLASSES = np.array(["face", "fruit", "tool"])


def subject(n_channels, seed, n=90, strength=1.5, n_times=12, prefix="G", name=None):
    """Each class adds its own pattern over the channels, in the second half of the trial."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3
    X = rng.normal(size=(n, n_channels, n_times))
    X[..., n_times // 2 :] += strength * rng.normal(size=(3, n_channels, 1))[y]
    names = [f"{prefix}{i + 1}" for i in range(n_channels)]
    return se.as_trials(X, sfreq=100, tmin=0, channels=names, subject=name, label=CLASSES[y])


def stack(**settings):
    X = se.stack_subjects({"A": subject(4, 0, **settings), "B": subject(6, 1, **settings)})
    return X, X.label.values
