"""SetDecoder: the thesis's network against plain torch, and the default's fit and latency."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import skecog as se

from ..harness import Case, relative_error
from ..plain_set_network import PlainSetNetwork, train_epoch


def noise(n: int, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes that differ slightly in mean and in power, so that no part of a decoder is idle."""
    X = np.random.default_rng(0).standard_normal((n, *shape), np.float32)
    X[1::2] = 1.02 * X[1::2] + 0.02
    return X, np.arange(n) % 2


def same_weights_error(X: np.ndarray, ours: se.SetDecoder, plain: PlainSetNetwork) -> float:
    """The two draw different dropout masks, so they are compared with the same weights."""
    network, x = ours.net_.module_, torch.from_numpy(X[:1]).double()
    present = torch.ones(x.shape[:2], dtype=torch.bool)
    with torch.no_grad():
        expected = plain.copy_weights(network).eval()(x)
        return relative_error(network(x[:, :, None], present, present.long()), expected)


def cases(quick: bool) -> Iterator[Case]:
    se.SetDecoder.from_thesis(max_epochs=1).fit(*noise(10, 2, 8))  # torch's one-off imports
    n = 10 if quick else 40
    for channels, samples in [(128, 300), (4, 384)]:
        X, y = noise(n * (1 if channels > 4 else 16), channels, samples)
        # Plain torch needs 15 GB for the thesis's batch of 128 trials, and is faster with 8.
        thesis = se.SetDecoder.from_thesis(
            max_epochs=1, batch_size=1024 // channels, device="cpu", verbose=False
        )
        yield Case(
            "SetDecoder.from_thesis, 1 epoch",
            f"{len(X)} trials x {channels} ch x {samples} samples",
            partial(thesis.fit, X, y),
            {"plain torch": partial(train_epoch, X, y, thesis.batch_size)},
            partial(same_weights_error, X),
            target=2,
        )
    shapes = [(100 if quick else 500, 128, 300), (500, 4, 384)]
    for n, channels, samples in shapes + ([] if quick else [(60, 256, 10_000)]):
        X, y = noise(n, channels, samples)
        decoder = se.SetDecoder(max_epochs=10, device="cpu", verbose=False, random_state=0)
        shape = f"{channels} ch x {samples} samples"
        yield Case("SetDecoder.fit, 10 epochs", f"{n} trials x {shape}", partial(decoder.fit, X, y))
        names = [f"G{i}" for i in range(channels)]
        labelled = se.as_trials(X[:20], sfreq=1000, tmin=0, channels=names, subject="A")
        fitted = se.SetDecoder(max_epochs=1, device="cpu", verbose=False, random_state=0).fit(
            labelled, y[:20]
        )
        for form, trial in {"array": X[:1], "labelled": labelled[:1]}.items():
            yield Case(
                "SetDecoder.predict", f"1 trial x {shape}, {form}", partial(fitted.predict, trial)
            )
