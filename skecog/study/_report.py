"""The sections of a study's report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plotting import (
    AssignmentDisplay,
    EncodingScoreDisplay,
    ERSPDisplay,
    LayerProfileDisplay,
    PreferredImagesDisplay,
)
from . import _wording
from ._data import StudyData
from ._page import Section

_MOST_ROWS = 300


def build_sections(result: Any, data: StudyData | None, grid: Any, n_steps: int) -> list[Section]:
    """Every section that applies to this result."""
    spectral = "freq" in result.r.dims and result.best_window is not None
    sections = [Section("Summary", _wording.summary(result), table=_band_table(result))]
    if spectral:
        display = ERSPDisplay.from_result(result, ax=Section.axes(1)[0])
        sections.append(Section("Mean response", _wording.ERSP, _figures([display.ax_])))
    sections.append(_scores(result, spectral))
    sections += _assignments(result, grid)
    if result.settings["features"] is not None and result.best_significant.any():
        sections.append(_images(result, data, n_steps))
    sites = result.to_frame("site").sort_values("best_r", ascending=False, ignore_index=True)
    sites = sites.rename(columns=lambda name: name.replace("_", " "))
    return [
        *sections,
        Section("Sites", _wording.sites(len(sites), _MOST_ROWS), table=sites.head(_MOST_ROWS)),
        Section("Methods", _wording.methods(result)),
        Section("Settings", table=_wording.settings(result.settings)),
    ]


def _figures(axes: list[Axes]) -> list[Any]:
    return [ax.figure for ax in axes]


def _by_band(result: Any) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each band's significant sites."""
    sites = result.to_frame("site")
    for band in result.settings["bands"] or [""]:
        yield band, sites[sites["best_significant"] & (sites.get("band", "") == band)]


def _band_table(result: Any) -> pd.DataFrame:
    rows, layers = [], result.r["layer"].values.tolist()
    for band, sites in _by_band(result):
        row: dict[str, Any] = {"band": band} if band else {}
        row["significant sites"] = len(sites)
        if len(sites):
            row["median test r"] = sites["best_r"].median()
            middle = sites["best_layer"].map(layers.index).quantile(interpolation="lower")
            row["median layer"] = layers[int(middle)]
            if "best_window" in sites:
                unit = "" if {"window", "time"}.isdisjoint(result.r.coords) else " (s)"
                row[f"median window{unit}"] = sites["best_window"].median()
        rows.append(row)
    return pd.DataFrame(rows)


def _scores(result: Any, spectral: bool) -> Section:
    axes, text = Section.axes(1 + spectral), _wording.SCORES
    EncodingScoreDisplay.from_result(result, ax=axes)
    if result.noise_ceiling is not None:
        relative = Section.axes(1 + spectral)
        EncodingScoreDisplay.from_result(result, relative=True, ax=relative)
        axes, text = axes + relative, f"{text}\n\n{_wording.ceilings(result)}"
    return Section("Prediction", text, _figures(axes))


def _assignments(result: Any, grid: Any) -> Iterator[Section]:
    n_bands = len(result.settings["bands"]) or 1
    if result.r.sizes["layer"] > 1:
        axes = Section.axes(2 * n_bands + 1)
        AssignmentDisplay.from_result(result, "layer", grid=grid, ax=axes[:-1])
        LayerProfileDisplay.from_result(result, ax=axes[-1])
        yield Section("Best layers", _wording.assignment(result, "layer"), _figures(axes))
    if result.best_window is not None:
        axes = Section.axes(2 * n_bands)
        AssignmentDisplay.from_result(result, "window", grid=grid, ax=axes)
        yield Section("Best windows", _wording.assignment(result, "window"), _figures(axes))


def _images(result: Any, data: StudyData | None, n_steps: int) -> Section:
    title = "Preferred images"
    if data is None or data.images is None:
        return Section(title, _wording.NO_IMAGES)
    from ..inspection import optimize_images, preferred_images  # loads torch

    tests, figures = data.images.take(np.flatnonzero(result.split == "test")), []
    for band, sites in _by_band(result):
        if not len(sites):
            continue
        target = _best_model(result, band)
        model, optimized = result.pipeline(**target), None
        if n_steps:
            # Few steps must be longer, if the pixels are to get away from the noise.
            rate, seed = max(0.01, 1.5 / n_steps), result.settings["random_state"]
            optimized = optimize_images(
                model, n_steps=n_steps, learning_rate=rate, random_state=seed
            )
        figure = Figure((4.8 if n_steps else 3.6, 5.6), layout="constrained")
        PreferredImagesDisplay(preferred_images(model, tests), optimized).plot(
            figure.subplots(2, 2 if n_steps else 1)
        )
        figure.suptitle(_wording.model(band, target), size="medium", parse_math=False)
        figures.append(figure)
    return Section(title, _wording.images(n_steps), figures)


def _best_model(result: Any, band: str) -> dict[str, Any]:
    """The labels of the band's significant model with the highest validation r."""
    wanted = result.significant & (result.in_band.sel(band=band) if band else True)
    scores = result.r_valid.where(wanted)
    return {dim: scores[dim].values.tolist()[int(i)] for dim, i in scores.argmax(...).items()}
