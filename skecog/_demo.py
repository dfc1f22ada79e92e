"""The three studies of the thesis at a small size, on a simulated recording."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from .datasets import make_visual_ecog
from .decoding import PerSubject, SetDecoder
from .features import CNNFeatures
from .metrics import reconstruction_table, subject_scores
from .model_selection import stimulus_split
from .plotting import AttentionMapDisplay, ReconstructionDisplay, SubjectConfusionDisplay
from .preprocessing import (
    BaselineDB,
    BaselineZScore,
    Batched,
    BipolarReref,
    Crop,
    Flatten,
    MorletAmplitude,
    NotchFilter,
    WindowAverage,
)
from .reconstruction import ImageIdentifier, ImageReconstructor
from .study import Section, run_encoding_study, write_page
from .trials import stack_subjects

_GRIDS = {"A": (4, 6), "B": (4, 8)}
_REPEATS = 4


def run_demo(path: Path, n_images: int) -> None:
    """Print each study's scores, and write the report to `path`."""
    print(f"Simulating two subjects, who see {n_images} images {_REPEATS} times each.", flush=True)
    data = make_visual_ecog(n_images, _REPEATS, grids=_GRIDS, random_state=0)
    studies = {
        "Encoding: from the layers of VGG-16 to each site, frequency and window": _encoding,
        "Reconstruction: from one trial back to the image": _reconstruction,
        "Decoding: one classifier for both subjects": _decoding,
    }
    sections = []
    for number, (title, study) in enumerate(studies.items(), start=1):
        print(f"\n[{number}/{len(studies)}] {title}", flush=True)
        summary, *details = study(data)
        print(textwrap.fill(summary.text, 88))
        table = pd.DataFrame(summary.table).round(3)
        print(table.to_string(index=not isinstance(table.index, pd.RangeIndex)))
        sections += [summary, *details]
    write_page(path, "skecog demo", sections, simulated=True)
    print(f"\nAll of these data are simulated. The report is {path.resolve()}")


def _encoding(data: Bunch) -> list[Section]:
    steps = BipolarReref(grid=_GRIDS["A"]), MorletAmplitude(), BaselineDB(), WindowAverage()
    responses = Batched(make_pipeline(NotchFilter(), *steps)).fit_transform(data.trials["A"])
    summary, *details = run_encoding_study(data.images, responses, random_state=0).sections()
    planted = (
        "Planted in subject A: early gamma that follows low-level properties of the image, late "
        "theta that follows its class, and a silent last row of contacts. By chance, r is 0."
    )
    return [replace(summary, title="Encoding", text=f"{planted}\n\n{summary.text}"), *details]


def _waveforms(trials: xr.DataArray) -> xr.DataArray:
    return make_pipeline(NotchFilter(), BaselineZScore(), Crop((0.001, 0.3))).fit_transform(trials)


def _reconstruction(data: Bunch) -> list[Section]:
    X = _waveforms(data.trials["B"])
    shown = data.images[X["stimulus"].values]
    train, test = stimulus_split(X, sizes=(0.8, 0.2), random_state=0)
    model = ImageReconstructor(image_size=32, random_state=0).fit(X[train], shown[train])
    models = {"ImageReconstructor": model}
    table = reconstruction_table(models, X[train], shown[train], X[test], shown[test], fid=False)
    identifier = ImageIdentifier(CNNFeatures("vgg16", "conv1_2", pool_size=4))
    found = identifier.fit(X[train], shown[train]).score(X[test], shown[test])
    n_candidates = len(set(X["stimulus"].values[test]))
    text = (
        f"Single trials of subject B, for {n_candidates} images that no model was trained on. The "
        f"mean image stands for chance. ImageIdentifier picks the right one of them in {found:.0%} "
        f"of trials, where chance is {1 / n_candidates:.1%}."
    )
    display = ReconstructionDisplay.from_estimator(models, X[test], shown[test], random_state=0)
    return [Section("Reconstruction", text, [display.figure_], table)]


def _decoding(data: Bunch) -> list[Section]:
    X = _waveforms(stack_subjects(data.trials))
    y = X["label"].values
    train, test = stimulus_split(X, y, sizes=(0.8, 0.2), random_state=0)
    decoder = SetDecoder(random_state=0)
    linear = make_pipeline(Flatten(), StandardScaler(), RidgeClassifierCV(np.logspace(0, 6, 13)))
    models: dict[str, Any] = {"linear, per subject": PerSubject(linear), "SetDecoder": decoder}
    scores = {
        name: subject_scores(model.fit(X[train], y[train]), X[test], y[test])
        for name, model in models.items()
    }
    table = pd.DataFrame({"chance": 1 / len(decoder.classes_), **scores}).T.add_prefix("subject ")
    confusion, attention = Section.axes(len(_GRIDS)), Section.axes(len(_GRIDS))
    SubjectConfusionDisplay.from_estimator(decoder, X[test], y[test], ax=confusion)
    AttentionMapDisplay.from_estimator(decoder, X[test], ax=attention)
    text = (
        "Accuracy in telling the class of an unseen image from a single trial. The subjects have "
        f"{' and '.join(str(rows * columns) for rows, columns in _GRIDS.values())} contacts."
    )
    return [Section("Decoding", text, [ax.figure for ax in confusion + attention], table)]
