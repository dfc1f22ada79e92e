"""SetDecoder beside the same networks in plain torch, and LinearSetDecoder alone."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import skecog as se

from .. import harness
from ..harness import Case, relative_error
from ..plain_decoder import PlainPredictor, train
from ..plain_set_network import PlainSetNetwork, train_epoch

ON_DEVICE = True
QUIET = {"device": "cpu", "verbose": False, "random_state": 0}


def noise(n: int, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes that differ slightly in mean and in power, so that no part of a decoder is idle."""
    X = np.random.default_rng(0).standard_normal((n, *shape), np.float32)
    X[1::2] = 1.02 * X[1::2] + 0.02
    return X, np.arange(n) % 2


def as_form(X: np.ndarray, form: str):
    if form == "array":
        return X
    names = [f"G{i}" for i in range(X.shape[1])]
    labelled = se.as_trials(X, sfreq=1000, tmin=0, channels=names, subject="A")
    return labelled if form == "labelled" else se.io.to_epochs(labelled)


def same_weights_error(X: np.ndarray, ours: se.SetDecoder, plain: PlainSetNetwork) -> float:
    """The two draw different dropout masks, so they are compared with the same weights."""
    network, x = ours.net_.module_, torch.from_numpy(X[:1]).double()
    present = torch.ones(x.shape[:2], dtype=torch.bool)
    with torch.no_grad():
        expected = plain.copy_weights(network).eval()(x)
        return relative_error(network(x[:, :, None], present, present.long()), expected)


def same_decoder_error(X: np.ndarray, form: str, ours, _) -> float:
    """Likewise for the default network, with the same statistics too."""
    ours = getattr(ours, "best_estimator_", ours)
    expected = PlainPredictor(ours).predict_proba(X[:4])
    return relative_error(ours.predict_proba(as_form(X[:4], form)), expected)


def thesis_rows(quick: bool) -> Iterator[Case]:
    device = harness.DEVICE or "cpu"
    # Plain torch needs 15 GB for the thesis's batch of 128 trials, and on a CPU is faster with 8.
    scale = 1 if device == "cpu" else 16
    for channels, samples in [(128, 300), (4, 384)]:
        X, y = noise(scale * (10 if quick else 40) * (1 if channels > 4 else 16), channels, samples)
        size = scale * 1024 // channels
        thesis = se.SetDecoder.from_thesis(max_epochs=1, batch_size=size, **QUIET)
        yield Case(
            "SetDecoder.from_thesis, 1 epoch",
            f"{len(X)} trials x {channels} ch x {samples} samples",
            partial(thesis.set_params(device=device).fit, X, y),
            {"plain torch": partial(train_epoch, X, y, size, device)},
            partial(same_weights_error, X),
            target=2,
        )


def default_rows(n: int, channels: int, samples: int, form: str) -> Iterator[Case]:
    X, y = noise(n, channels, samples)
    given, shape = as_form(X, form), f"{channels} ch x {samples} samples, {form}"
    data, linear = f"{n} trials x {shape}", se.LinearSetDecoder(verbose=False, random_state=0)
    yield Case("LinearSetDecoder.fit", data, partial(linear.fit, given, y))
    decoder = se.SetDecoder(max_epochs=10, **QUIET)
    yield Case("SetDecoder.fit, 10 epochs", data, partial(decoder.fit, given, y))
    # The peer corrects no gain.
    decoder = clone(decoder).set_params(gain_correction=None)
    alone = clone(decoder).set_params(linear_path=False)
    peer, error = {"plain torch": partial(train, X, y, 10)}, partial(same_decoder_error, X, form)
    yield Case("SetDecoder.fit, network alone", data, partial(alone.fit, given, y), peer, error)

    # Halfway between the classes: the training trials get probabilities of 0 and 1.
    plain, new = (
        PlainPredictor(decoder.fit(given, y)),
        (X + np.roll(X, 1, axis=0))[:, ::-1] / 2**0.5,
    )
    for count in (1, n) if channels > 4 else (1,):
        ours = partial(decoder.predict_proba, as_form(new[:count], form))
        peer = {"plain torch": partial(plain.predict_proba, new[:count])}
        yield Case("SetDecoder.predict", f"{count} x {shape}", ours, peer)


def search_row(n: int) -> Case:
    X, y = noise(n, 32, 300)
    rates, folds = [1e-3, 3e-3], KFold(2)
    decoder = se.SetDecoder(linear_path=False, gain_correction=None, max_epochs=10, **QUIET)
    search = GridSearchCV(decoder, {"learning_rate": rates}, cv=folds)
    fits = [(rows, rate) for rows, _ in folds.split(X) for rate in rates] + [(np.arange(n), 3e-3)]
    return Case(
        "SetDecoder in GridSearchCV",
        f"{n} trials x 32 ch x 300, 2 folds x 2 rates, no linear path",
        partial(search.fit, as_form(X, "labelled"), y),
        {"plain torch": lambda: [train(X[rows], y[rows], 10, rate) for rows, rate in fits]},
        partial(same_decoder_error, X, "labelled"),
    )


def cases(quick: bool) -> Iterator[Case]:
    se.SetDecoder.from_thesis(max_epochs=1).fit(*noise(10, 2, 8))  # torch's one-off imports
    yield from thesis_rows(quick)
    if harness.DEVICE:
        return
    shapes = [(100 if quick else 500, 128, 300, "labelled"), (500, 4, 384, "array")]
    if not quick:
        shapes += [(100, 128, 300, "Epochs"), (60, 256, 10_000, "array")]
    for shape in shapes:
        yield from default_rows(*shape)
    yield search_row(100 if quick else 500)
