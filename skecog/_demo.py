"""The questions that skecog answers, asked of a small simulated experiment."""

import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from .datasets import make_visual_ecog
from .decoding import PerSubject, SetDecoder, time_resolved_scores
from .encoding import ReceptiveFieldEncoder, RidgeEncoder
from .features import CNNFeatures, GaborFeatures, PixelFeatures
from .metrics import reconstruction_table, subject_scores
from .model_selection import stimulus_split
from .plotting import (
    ReceptiveFieldDisplay,
    ReconstructionDisplay,
    SubjectConfusionDisplay,
    TimeResolvedDisplay,
)
from .preprocessing import (
    BandAverage,
    BandpassFilter,
    BaselineDB,
    BaselineZScore,
    Batched,
    BipolarReref,
    Crop,
    Flatten,
    MorletAmplitude,
    NotchFilter,
    Resample,
    WindowAverage,
)
from .reconstruction import (
    BayesianReconstructor,
    ImageIdentifier,
    ImageReconstructor,
    KernelRidgeReconstructor,
)
from .study import Section, run_encoding_study, write_page
from .trials import stack_subjects

_GRIDS = {"A": (4, 6), "B": (4, 8)}
_REPEATS = 4
_FREQS = np.geomspace(4, 100, 16)


def run_demo(path: Path, n_images: int) -> None:
    """Print each answer, and write the report to `path`."""
    print(f"Simulating two subjects, who see {n_images} images {_REPEATS} times each.", flush=True)
    # The epochs are long, so that even the slowest wavelet stays clear of their ends.
    data = make_visual_ecog(
        n_images,
        _REPEATS,
        grids=_GRIDS,
        sfreq=500,
        tmin=-1.25,
        duration=2.5,
        field_size=0.15,
        random_state=0,
    )
    questions = {
        "Which model explains the responses, and do the bands differ?": _encoding,
        "Where does each site look?": _receptive_fields,
        "What can be decoded, and when?": _decoding,
        "What did the subject see?": _reconstruction,
    }
    sections: list[Section] = []
    appendix: list[Section] = []
    for number, (question, answer) in enumerate(questions.items(), start=1):
        print(f"\n[{number}/{len(questions)}] {question}", flush=True)
        summary, *details = answer(data)
        print("\n".join(textwrap.fill(part, 88) for part in summary.text.split("\n\n")))
        if summary.table is not None:
            table = pd.DataFrame(summary.table).round(3)
            print(table.to_string(index=not isinstance(table.index, pd.RangeIndex)))
        sections.append(replace(summary, title=question))
        for section in details:
            (appendix if section.title.startswith("Subject") else sections).append(section)
    write_page(path, "skecog demo", sections + appendix, simulated=True)
    print(f"\nAll of these data are simulated. The report is {path.resolve()}")


def _band_amplitudes(data: Bunch, *last_steps: object) -> dict[str, xr.DataArray]:
    """Each subject's bipolar amplitudes in decibels, after `last_steps`."""
    responses = {}
    for subject, trials in data.trials.items():
        cleaning = NotchFilter(), BipolarReref(grid=_GRIDS[subject])
        chain = make_pipeline(*cleaning, MorletAmplitude(_FREQS), BaselineDB(), *last_steps)
        responses[subject] = Batched(chain).fit_transform(trials)
    return responses


def _evoked_wave(trials: xr.DataArray) -> xr.DataArray:
    """The fast wave that carries the picture."""
    steps = NotchFilter(), BandpassFilter(25, 47), Resample(125), BaselineZScore()
    return make_pipeline(*steps, Crop((0.06, 0.18))).fit_transform(trials)


def _encoding(data: Bunch) -> list[Section]:
    models = {"VGG-16": CNNFeatures(image_size=64), "Gabor": GaborFeatures(pool_size=2)}
    responses = _band_amplitudes(data, WindowAverage())
    group = run_encoding_study(data.images, responses, features=models, random_state=0)
    across = [part for part in group.sections(n_steps=0) if part.title.split(":")[0] not in group]
    planted = (
        "Planted in both subjects: early beta and gamma that follow low-level properties of the "
        "image, late theta that follows its class, and a silent last row of contacts. By chance, "
        "r is 0."
    )
    own = [replace(part, title=f"Subject A: {part.title}") for part in group["A"].sections()]
    return [replace(across[0], text=f"{planted}\n\n{across[0].text}"), *across[1:], *own]


def _receptive_fields(data: Bunch) -> list[Section]:
    truth = data.truth["B"]
    sites = truth["responsive"].values
    responses = _evoked_wave(data.trials["B"][:, sites])
    features = [PixelFeatures(8), CNNFeatures("vgg16", ["conv1_2", "conv3_3"], image_size=64)]
    encoder = ReceptiveFieldEncoder(features)
    encoder.fit(data.images[responses["stimulus"].values], responses)
    found = np.mean(np.asarray(encoder.centers_), axis=1)
    planted = np.c_[truth["field_x"], truth["field_y"]][sites]
    distances = np.linalg.norm(found[:, None] - planted, axis=2)
    text = (
        "An evoked wave at each contact of subject B was planted to follow the pixels in one part "
        f"of the image. The learned fields lie a median of {np.median(np.diag(distances)):.2f} "
        f"image widths from the planted ones, against {np.median(distances):.2f} by chance."
    )
    axes = Section.axes(2)
    ReceptiveFieldDisplay.from_estimator(encoder, data.images[0], ax=axes)
    return [Section("", text, [ax.figure for ax in axes])]


def _decoding(data: Bunch) -> list[Section]:
    steps = Crop((-0.4, 0.8)), WindowAverage(width=0.1, step=0.05), BandAverage()
    bands = stack_subjects(_band_amplitudes(data, *steps))
    X, y = bands.sel(window=slice(0, 0.55)), bands["label"].values
    train, test = stimulus_split(X, y, sizes=(0.8, 0.2), random_state=0)
    decoder = SetDecoder(random_state=0)
    linear = make_pipeline(Flatten(), StandardScaler(), RidgeClassifierCV(np.logspace(0, 6, 13)))
    models: dict[str, BaseEstimator] = {
        "linear, per subject": PerSubject(linear),
        "SetDecoder": decoder,
    }
    scores = {
        name: subject_scores(model.fit(X[train], y[train]), X[test], y[test])
        for name, model in models.items()
    }
    table = pd.DataFrame({"chance": 1 / len(decoder.classes_), **scores}).T.add_prefix("subject ")
    over_time = time_resolved_scores(bands, y, generalize=True, n_permutations=199)
    axes = Section.axes(2 + len(_GRIDS))
    TimeResolvedDisplay.from_scores(over_time, ax=axes[:2])
    SubjectConfusionDisplay.from_estimator(decoder, X[test], y[test], ax=axes[2:])
    peak = bands["window"].values[np.diag(over_time["mean_score"]).argmax()]
    text = (
        "Accuracy in telling the class of an unseen image from a single trial. Both decoders get "
        f"the same band amplitudes. One window at a time, accuracy peaks at {peak:.2f} s; the "
        "theta that carries the class was planted at 0.42 s."
    )
    return [Section("", text, [ax.figure for ax in axes], table)]


def _reconstruction(data: Bunch) -> list[Section]:
    X = _evoked_wave(data.trials["B"])
    shown = data.images[X["stimulus"].values]
    train, test = stimulus_split(X, sizes=(0.8, 0.2), random_state=0)
    test = test[np.unique(X["stimulus"].values[test], return_index=True)[1]]
    encoder = make_pipeline(PixelFeatures(32, pool_size=4), RidgeEncoder())
    models: dict[str, BaseEstimator] = {
        "thesis network": ImageReconstructor.from_thesis(
            width=8, image_size=32, max_epochs=8, learning_rate=3e-3, random_state=0
        ),
        "regression": KernelRidgeReconstructor(image_size=32),
        "library": BayesianReconstructor(encoder=encoder, image_size=32),
        "smooth": BayesianReconstructor("smooth", encoder=encoder, image_size=32),
    }
    for model in models.values():
        model.fit(X[train], shown[train])
    split = X[train], shown[train], X[test], shown[test]
    table = reconstruction_table(models, *split, network=None, fid=False)
    found = ImageIdentifier(encoder=encoder).fit(*split[:2]).score(*split[2:])
    text = (
        f"Single trials of subject B, for {len(test)} images that no model was trained on. The "
        "signals hold each image at only 4 x 4 pixels. The network of the thesis is made narrow "
        "and trained briefly. The mean image and the shuffled rows stand for chance. "
        f"ImageIdentifier picks the right image in {found:.0%} of trials, where chance is "
        f"{1 / len(test):.1%}."
    )
    display = ReconstructionDisplay.from_estimator(models, *split[2:], random_state=0)
    return [Section("", text, [display.figure_], table)]
