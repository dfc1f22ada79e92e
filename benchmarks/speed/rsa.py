"""Time-resolved RSA against rsatoolbox: the distances at each time, and their r with 16 models."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import rsatoolbox
import xarray as xr

import skecog as se
from skecog import rsa

from ..harness import Case

N_MODELS = 16


def ours(X: xr.DataArray, models: dict, whiten: bool, n_permutations: int = 0) -> np.ndarray:
    rdms = rsa.rdm(X, "crossnobis", noise="shrinkage" if whiten else None)
    return rsa.compare(rdms, models, n_permutations=n_permutations).r.values


def peer(X: xr.DataArray, models: dict, whiten: bool) -> np.ndarray:
    """One ``calc_rdm`` for each time, as ``calc_rdm_movie`` cannot take a covariance for each."""
    labels, rdms = {"stimulus": X.stimulus.values, "run": X.run.values}, []
    for values in np.moveaxis(X.values, 2, 0):
        data = rsatoolbox.data.Dataset(np.ascontiguousarray(values), obs_descriptors=labels)
        precision = rsatoolbox.data.noise.prec_from_unbalanced(data, "stimulus") if whiten else None
        rdm = rsatoolbox.rdm.calc_rdm(data, "crossnobis", "stimulus", precision, "run")
        rdms.append(rdm.get_vectors()[0])
    predicted = rsatoolbox.rdm.RDMs(np.array(list(models.values())))
    return rsatoolbox.rdm.compare(rsatoolbox.rdm.RDMs(np.array(rdms)), predicted, "spearman")


def cases(quick: bool) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    n_stimuli, n_runs, n_channels, n_times = (24, 4, 16, 10) if quick else (92, 10, 80, 90)
    stimulus = np.concatenate([rng.permutation(n_stimuli) for _ in range(n_runs)])
    features = rng.normal(size=(N_MODELS, n_stimuli, n_channels))
    noise = rng.normal(size=(len(stimulus), n_channels, n_times))
    X = se.as_trials(
        noise + noise[:, :1] + 0.3 * features[0, stimulus, :, None],
        sfreq=100,
        tmin=0,
        stimulus=stimulus,
        run=np.repeat(np.arange(n_runs), n_stimuli),
    )
    models = {f"model {i}": rsa.rdm(matrix) for i, matrix in enumerate(features)}
    data = f"{n_stimuli} stimuli x {n_runs} runs x {n_channels} ch x {n_times} times"
    for whiten, name in [(True, "rsa, crossnobis"), (False, "rsa, crossnobis, noise=None")]:
        peers = {"rsatoolbox": partial(peer, X, models, whiten)}
        yield Case(name, data, partial(ours, X, models, whiten), peers, tolerance=1e-6, target=8)
    yield Case("rsa, with 1,000 permutations", data, partial(ours, X, models, True, 1000))
