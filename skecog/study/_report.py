"""The sections of a study's report: the conclusions first, and then the evidence for them."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._captions import band_label, milliseconds, plain
from ..plotting import (
    AssignmentDisplay,
    ElectrodeMapDisplay,
    EncodingScoreDisplay,
    ERSPDisplay,
    LayerProfileDisplay,
    ModelComparisonDisplay,
    PreferredImagesDisplay,
)
from . import _wording
from ._data import StudyData
from ._group import GroupResult
from ._page import Section
from ._result import EncodingResult

Result = EncodingResult | GroupResult

_MOST_ROWS = 300
_MOST_OPTIMISED = 2  # bands, since optimising images takes most of a report's time


def build_sections(
    result: EncodingResult, data: StudyData | None, grid: Any, n_steps: int
) -> list[Section]:
    """Every section that applies to one subject's result."""
    claims, evidence = _tests(result)
    text = "\n\n".join([_wording.summary(result), *claims, " ".join(result.notes)])
    sections = [Section("Conclusions", text.strip(), table=_band_table(result)), *evidence]
    spectral = "freq" in result.r.dims and result.best_window is not None
    if spectral:
        display = ERSPDisplay.from_result(result, ax=Section.axes(1)[0])
        sections.append(Section("Mean response", _wording.ersp(result), [display.figure_]))
    sections += [_scores(result, spectral, grid), *_assignments(result, grid)]
    if any(result.settings["models"].values()):
        sections += _images(result, data, n_steps)
    return [
        *sections,
        _sites(result),
        Section("Methods", _wording.methods(result)),
        Section("Settings", table=_wording.settings(result.settings)),
    ]


def build_group_sections(group: GroupResult, grid: Any, n_steps: int) -> list[Section]:
    """The conclusions across subjects, and then each subject's sections."""
    claims, evidence = _tests(group)
    notes = [f"Subject {name}: {' '.join(own.notes)}" for name, own in group.items() if own.notes]
    text = "\n\n".join([_wording.group_summary(group), *claims, _wording.SCOPE, *notes])
    tables = {name: _band_table(result) for name, result in group.items()}
    table = pd.concat(tables, names=["subject"]).reset_index(0).reset_index(drop=True)
    sections = [Section("Conclusions", text, table=table), *evidence]
    by_subject = isinstance(grid, Mapping) and set(map(str, grid)) == set(group)
    grids = {str(name): shape for name, shape in grid.items()} if by_subject else {}
    for name, result in group.items():
        own = result.sections(grid=grids.get(name, grid), n_steps=n_steps)
        sections += [replace(section, title=f"{name}: {section.title}") for section in own]
    return sections


def _figures(axes: list[Axes]) -> list[Any]:
    return [ax.figure for ax in axes]


def _bands(result: EncodingResult) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each band's name, its label with its edges, and its rows of the table of sites."""
    sites, bands = result.to_frame("site").dropna(subset="best_r"), result.settings["bands"]
    for band in bands or [""]:
        yield band, band_label(band, bands), sites[sites["band"] == band] if bands else sites


def _times(result: EncodingResult) -> tuple[float, ...]:
    """The windows' times, if there is such an axis and it has labels."""
    return tuple(time for dim in ("window", "time") for time in result.r.indexes.get(dim, ()))


def _band_table(result: EncodingResult) -> pd.DataFrame:
    rows = []
    for band, label, sites in _bands(result):
        found = sites[sites["best_significant"]]
        row: dict[str, Any] = {"band": label} if band else {}
        row["significant sites"] = f"{len(found)} of {len(sites)}"
        row["median r of all sites"] = round(float(sites["best_r"].median()), 2)
        row["commonest layer"] = found["best_layer"].mode()[0] if len(found) else ""
        if "best_window" in found and _times(result):
            middle = found["best_window"].quantile(interpolation="lower")
            row["median window (ms)"] = milliseconds(middle) if len(found) else ""
        rows.append(row)
    return pd.DataFrame(rows)


def _tests(result: Result) -> tuple[list[str], list[Section]]:
    """The sentences that compare models and contrast bands, and the sections behind them."""
    subjects = list(result.values()) if isinstance(result, GroupResult) else [result]
    if any("layer_r" not in own.dataset for own in subjects):
        return [_wording.FORMAT_1], []
    first, claims, sections = subjects[0], [], []
    edges = result.bands if isinstance(result, GroupResult) else result.settings["bands"]
    level, bands = first.settings["level"], list(edges)
    models = first.r["model"].to_series().value_counts(sort=False)
    if len(models) > 1 and (bands or not any(own.settings["bands"] for own in subjects)):
        table = _comparisons(result, list(models.index), bands)
        scores = result.model_scores()
        claims += _wording.comparisons(scores, table, edges, level)
        display = ModelComparisonDisplay.from_result(result, ax=Section.axes(1)[0])
        text = _wording.COMPARISONS.format(1 - level)
        sections.append(Section("Model comparison", text, [display.figure_], _shown(table, edges)))

    # Bands that nothing predicts have no best layer, and would only add to the number of tests.
    bands = [b for b in bands if any(own.best_significant.sel(band=b).any() for own in subjects)]
    deep = [model for model, n_layers in models.items() if n_layers > 1]
    questions: list[tuple[str, str | None]] = [("layer", model) for model in deep]
    questions += [("layer", None)] * (not deep and len(models) > 1)
    if len(windows := {_times(own) for own in subjects}) > 1:
        claims.append(_wording.OTHER_WINDOWS)
    elif len(windows.pop()) > 1:
        questions.append(("window", None))
    rows = []
    for (of, model), (a, b) in itertools.product(questions, itertools.combinations(bands, 2)):
        found = result.contrast(a, b, of, model=model)
        unit = 1000 if of == "window" else 1
        best = [found[name].item() for name in ("best_a", "best_b")]
        best = [f"{milliseconds(time)} ms" for time in best] if of == "window" else best
        row = {"of": of, "a": a, "b": b, "best of a": best[0], "best of b": best[1]}
        rows.append(row | _numbers(found, lambda value, unit=unit: f"{round(value * unit):+d}"))
    if rows:
        table = _with_holm(pd.DataFrame(rows))
        claims += _wording.contrasts(table, level)
        text = _wording.CONTRASTS.format(1 - level)
        sections.append(Section("Contrasts between bands", text, table=_shown(table, edges)))
    return claims, sections


def _comparisons(result: Result, models: list[str], bands: list[str]) -> pd.DataFrame:
    rows = []
    for a, b in itertools.combinations(models, 2):
        found = result.compare(a, b)
        for band in bands or [""]:
            numbers = _numbers(found.sel(band=band) if band else found, "{:+.3f}".format)
            rows.append({"band": band, "a": a, "b": b} | numbers)
    return _with_holm(pd.DataFrame(rows))


def _numbers(found: Any, form: Any) -> dict[str, Any]:
    """The cells of one test."""
    difference, low, high = (form(float(found[name])) for name in ("difference", "low", "high"))
    cells = {"a - b": difference, "interval": f"{low} to {high}", "p": float(found["p_value"])}
    if "subject" in found.dims:
        cells["p, population"] = float(found["population_p_value"])
        for name in found["subject"].values:
            own = found.sel(subject=name)
            p_value = _wording.p_value(float(own["subject_p_value"]))
            cells[f"subject {name}"] = f"{form(float(own['subject_difference']))} ({p_value})"
    return cells


def _with_holm(table: pd.DataFrame) -> pd.DataFrame:
    """Add Holm's correction of the p-values for the number of rows."""
    ranked = table["p"].sort_values()
    corrected = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    table.insert(table.columns.get_loc("p") + 1, "p, corrected", corrected)
    return table


def _shown(table: pd.DataFrame, edges: Mapping[str, Any]) -> pd.DataFrame:
    table = table.copy()
    for name in table.columns.intersection(["p", "p, corrected", "p, population"]):
        table[name] = [_wording.p_value(p).removeprefix("p ").lstrip("= ") for p in table[name]]
    for name in ["band"] if "band" in table else ["a", "b"]:
        table[name] = [band_label(band, edges) for band in table[name]]
    return table if edges else table.drop(columns="band")


def _scores(result: EncodingResult, spectral: bool, grid: Any) -> Section:
    axes, text = Section.axes(1 + spectral), _wording.SCORES
    EncodingScoreDisplay.from_result(result, ax=axes)
    if result.noise_ceiling is not None:
        relative = Section.axes(1 + spectral)
        EncodingScoreDisplay.from_result(result, relative=True, ax=relative)
        axes, text = axes + relative, f"{text}\n\n{_wording.ceilings(result)}"
    if result.best_r.ndim == 1 + bool(result.settings["bands"]):
        for band, label in _drawn_bands(result).items():
            sites = result.dataset.sel(band=band) if band else result.dataset
            axes += Section.axes(1)
            style: dict[str, Any] = {"grid": grid, "ax": axes[-1], "label": "Held-out r", "vmin": 0}
            ElectrodeMapDisplay.from_values(sites, "best_r", mask="best_significant", **style)
            axes[-1].set_title(f"{plain(label)}: " * bool(band) + axes[-1].get_title())
    return Section("Prediction", text, _figures(axes))


def _drawn_bands(result: EncodingResult) -> dict[str, str]:
    """The labels of the bands that have a significant site."""
    return {band: label for band, label, sites in _bands(result) if sites["best_significant"].any()}


def _assignments(result: EncodingResult, grid: Any) -> Iterator[Section]:
    drawn, shown = list(_drawn_bands(result)), result
    if result.settings["bands"]:
        bands = {band: result.settings["bands"][band] for band in drawn}
        shown = EncodingResult(result.dataset.sel(band=drawn), result.settings | {"bands": bands})
    for kind, applies in [("layer", len(result.r) > 1), ("window", result.best_window is not None)]:
        axes = Section.axes(2 * len(drawn) * applies)
        if axes:  # each band's map, and beside it its proportions
            AssignmentDisplay.from_result(shown, kind, grid=grid, ax=axes[::2] + axes[1::2])
        if kind == "layer" and applies:
            axes.append(LayerProfileDisplay.from_result(result, ax=Section.axes(1)[0]).ax_)
        if axes:
            yield Section(f"Best {kind}s", _wording.assignment(result, kind), _figures(axes))


def _sites(result: EncodingResult) -> Section:
    sites = result.to_frame("site").dropna(subset="best_r")
    sites = sites.sort_values("best_r", ascending=False, ignore_index=True)
    if "best_window" in sites and _times(result):
        sites["best_window"] = sites["best_window"].map(milliseconds) + " ms"
    sites["best_significant"] = np.where(sites["best_significant"], "yes", "no")
    numbers = sites.filter(regex="^best_r|_stability$").columns
    sites[numbers] = sites[numbers].map("{:.2f}".format)
    sites = sites.rename(columns=lambda name: name.removeprefix("best_").replace("_", " "))
    return Section("Sites", _wording.sites(len(sites), _MOST_ROWS), table=sites.head(_MOST_ROWS))


def _images(result: EncodingResult, data: StudyData | None, n_steps: int) -> Iterator[Section]:
    title = "Preferred images"
    if data is None or data.images is None:
        yield Section(title, _wording.NO_IMAGES)
        return
    from ..inspection import optimize_images, preferred_images  # loads torch

    # Only skecog's own transformers and encoders can be followed back to the pixels.
    own = [
        name for name, model in data.models.items() if type(model).__module__.startswith("skecog.")
    ]
    tests, best, figures = data.images.take(np.flatnonzero(result.split == "test")), {}, []
    labelled = result.r_valid.assign_coords({dim: result.r[dim] for dim in result.r.dims})
    for band, label in _drawn_bands(result).items():
        wanted = result.significant & result.r["model"].isin(own)
        scores = labelled.where(wanted & (result.in_band.sel(band=band) if band else True))
        if scores.notnull().any():
            best[label] = scores.isel(scores.argmax(...))
    ranked = sorted(best, key=lambda label: -best[label].item())
    for label, score in best.items():
        target = {dim: score[dim].item() for dim in result.r.dims}
        model, grown = result.pipeline(**target), None
        if n_steps and label in ranked[:_MOST_OPTIMISED]:
            seed = result.settings["random_state"]
            grown = optimize_images(model, n_steps=n_steps, random_state=seed)
        figure = Figure((3.6 if grown is None else 4.8, 5.6), layout="constrained")
        PreferredImagesDisplay(preferred_images(model, tests), grown).plot(
            figure.subplots(2, 1 if grown is None else 2)
        )
        figure.suptitle(_wording.model(label, target), size="medium", parse_math=False)
        figures.append(figure)
    if figures:
        yield Section(title, _wording.images(n_steps, _MOST_OPTIMISED), figures)
