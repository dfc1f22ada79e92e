"""RSA's error rate and power, and the 92 images: ``python -m benchmarks.rsa STUDY``."""

import argparse
import os
from pathlib import Path

import numpy as np
import scipy.io
import xarray as xr
from scipy.signal import lfilter
from scipy.spatial.distance import pdist

import skecog as se
from skecog import rsa
from skecog.plotting import RDMDisplay

N_STIMULI, N_RUNS, N_CHANNELS, N_TIMES = 24, 4, 12, 10
DESIGNS = {
    "Random order": {},
    "Unequal repeats, by category": {"unequal": True},
    "Drift, random order": {"drift": 2.0},
    "Drift, categories in blocks": {"drift": 2.0, "blocks": True},
    "The same, runs and onsets withheld": {"drift": 2.0, "blocks": True, "labelled": False},
    "Three subjects, their mean": {"n_subjects": 3},
    "A weak effect at three times": {"effect": 0.3},
}


def trials(
    rng: np.random.Generator,
    features: np.ndarray,
    effect: float = 0,
    drift: float = 0,
    blocks: bool = False,
    unequal: bool = False,
    labelled: bool = True,
) -> xr.DataArray:
    """Every stimulus has a pattern of its own, which follows `features` only with an effect."""
    category = np.arange(N_STIMULI) % 4
    stimulus, run = [], []
    for number in range(N_RUNS):
        order = rng.permutation(N_STIMULI)
        order = order[np.argsort(category[order], kind="stable")] if blocks else order
        order = order[category[order] < 2] if unequal and number > 1 else order
        stimulus, run = [*stimulus, *order], run + [number] * len(order)
    shape = len(stimulus), N_CHANNELS, N_TIMES
    X = lfilter([0.8], [1, -0.6], rng.normal(size=shape), axis=2)
    X += X[:, :1] + 0.3 * rng.normal(size=(N_STIMULI, *shape[1:]))[stimulus]
    X += drift * lfilter([0.44], [1, -0.9], rng.normal(size=(*shape[:2], 1)), axis=0)
    X[:, : features.shape[1], 4:7] += effect * features[stimulus, :, None] * 2
    design = {"run": run, "onset": np.arange(len(run))} if labelled else {}
    return se.as_trials(X, sfreq=100, tmin=0, stimulus=stimulus, **design)


def calibration(n_data_sets: int) -> None:
    """The share of data sets with any p <= 0.05, over 10 times and 2 models."""
    rng = np.random.default_rng(0)
    for name, design in DESIGNS.items():
        design, found = dict(design), []
        n_subjects = design.pop("n_subjects", 1)
        for _ in range(n_data_sets):
            features = rng.normal(size=(N_STIMULI, 4))
            models = {
                "features": pdist(features),
                "category": pdist(np.arange(N_STIMULI)[:, None] % 4) > 0,
            }
            X = {subject: trials(rng, features, **design) for subject in range(n_subjects)}
            X, p_value = (X, "mean_p_value") if n_subjects > 1 else (X[0], "p_value")
            found.append([])
            for metric, correction in [("correlation", "max"), ("crossnobis", "cluster")]:
                settings = {"n_permutations": 99, "correction": correction, "random_state": rng}
                result = rsa.compare(rsa.rdm(X, metric), models, **settings)
                found[-1].append(result[p_value].min().item() <= 0.05)
        rates = 100 * np.mean(found, axis=0)
        print(
            f"{name:38} correlation, max {rates[0]:5.1f}%   crossnobis, cluster {rates[1]:5.1f}%",
            flush=True,
        )


def objects(figure: str | None) -> None:
    """Monkey and human IT (Kriegeskorte and colleagues, 2008), and three models of the images."""
    file = Path(os.environ["SKECOG_DATA"], "rsa_92", "Kriegeskorte_Neuron2008_supplementalData.mat")
    content = scipy.io.loadmat(file, simplify_cells=True)
    monkey, human = (entry["RDM"] for entry in content["RDMs_mIT_hIT_fig1"])
    images = [entry["image"] for entry in content["stimuli_92objs"]]
    agreement = rsa.compare(monkey, {"human": human}, "pearson")
    print(
        f"monkey against human IT: r = {agreement.r.item():.3f}, p = {agreement.p_value.item():.3f}"
    )
    transformers = {
        "VGG-16 fc7": se.CNNFeatures("vgg16", "fc7"),
        "Gabor": se.GaborFeatures(),
        "pixels": se.PixelFeatures(),
    }
    models = {name: rsa.rdm(model.fit_transform(images)) for name, model in transformers.items()}
    brains = {"monkey IT": monkey, "human IT": human}
    print(rsa.compare(brains, models)[["r", "p_value"]].to_dataframe().round(3))
    if figure:
        kinds = [
            ("body", "face")[s["face"]] if s["animal"] else "object"
            for s in content["stimuli_92objs"]
        ]
        RDMDisplay(brains | models, kinds, percentiles=True).plot().figure_.savefig(figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["calibration", "objects"])
    parser.add_argument("--n", type=int, default=400, help="data sets for each design")
    parser.add_argument("--figure", help="a PNG file for the matrices of the 92 objects")
    arguments = parser.parse_args()
    if arguments.study == "calibration":
        calibration(arguments.n)
    else:
        objects(arguments.figure)
