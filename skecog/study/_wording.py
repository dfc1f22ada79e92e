"""The sentences of a study's report."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from .._captions import band_label, milliseconds

if TYPE_CHECKING:
    from ._group import GroupResult
    from ._result import EncodingResult

SCORES = (
    "Pearson's r on held-out images, for all sites whether significant or not. Each is scored at "
    "the layer (and, where windows are not shown, the window) that other images chose. On the "
    "maps, sites that are not significant are left open."
)
COMPARISONS = (
    "Each model's mean r over all sites, at the layers and windows that the training images chose. "
    "The {:.0%} intervals and the p-values come from the variation between images, since "
    "neighbouring sites share their noise. Holm's method corrects for the rows of the table."
)
CONTRASTS = (
    "A band's best layer or window is that with the highest mean r over sites. Two bands differ if "
    "none can be the best of both. Differences and their {:.0%} intervals are in layers or in "
    "milliseconds. Only bands with a significant site are contrasted, and Holm's method corrects "
    "for the rows of the table."
)
SCOPE = (
    "These p-values speak of these subjects, and of new images of the same kind. The tables also "
    "give p-values for the population of subjects, which cannot fall below 0.05 with fewer than "
    "six subjects."
)
FORMAT_1 = (
    "This result was saved in format 1. To compare models or contrast bands, run the study again."
)
OTHER_WINDOWS = "The subjects' windows differ, so best windows are not contrasted across subjects."
NO_IMAGES = (
    "A saved result holds no images. Call with_data on it before report to show the preferred "
    "and the optimised images."
)
_ERRORS = {
    "max": "family-wise error",
    "fdr": "false discovery rate",
    "cluster": "family-wise error over clusters",
}
_CORRECTIONS = {
    "max": "by the maximum statistic",
    "fdr": "by the Benjamini-Hochberg procedure",
    "cluster": "by the largest mass of a cluster of neighbouring frequencies and windows whose "
    "statistics exceed 1.96",
}


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def summary(result: "EncodingResult") -> str:
    settings, found = result.settings, result.significant
    others = [dim for dim in ("layer", "freq", "window", "time") if dim in found.dims]
    text = (
        f"{int(found.sum()):,} of {int(result.r.count()):,} models predict unseen images "
        f"significantly, at {int(found.any(others).sum()):,} of "
        f"{int(result.r.notnull().any(others).sum()):,} sites, with the "
        f"{_ERRORS[settings['correction']]} held at {settings['level']:g}. "
    )
    if settings["correction"] == "cluster":
        text += "A significant cluster holds an effect somewhere, but its borders are not tested. "
    if not settings["cv"]:
        passed = int((result.r > result.uncorrected_threshold).sum())
        by_chance = int(result.r.count()) / (settings["n_permutations"] + 1)
        text += (
            f"Without correction, {passed:,} exceed the largest r of their own permutations, "
            f"where chance alone would give {by_chance:,.1f}. "
        )
    return (text + outside_bands(result)).strip()


def group_summary(group: "GroupResult") -> str:
    found = [name for name, result in group.items() if result.significant.any()]
    return (
        f"Some responses are predicted significantly in {len(found)} of {len(group)} subjects"
        + (f" ({', '.join(found)})." if 0 < len(found) < len(group) else ".")
    )


def outside_bands(result: "EncodingResult") -> str:
    """What the bands miss, if anything."""
    if not result.settings["bands"]:
        return ""
    missed = result.significant & ~result.in_band.any("band")
    counts = missed.sum([dim for dim in missed.dims if dim != "freq"])
    if not counts.any():
        return ""
    return (
        f"{int(counts.sum()):,} significant models, most often at {float(counts.idxmax()):.3g} Hz, "
        f"lie outside the bands ({', '.join(result.settings['bands'])}) by which sites are "
        "assigned. The parameter bands can include them."
    )


def comparisons(
    scores: xr.Dataset, table: pd.DataFrame, edges: Mapping[str, list[float]], level: float
) -> list[str]:
    """For each band whose best model predicts, which others are significantly worse."""
    sentences = []
    for band, rows in table.groupby("band", sort=False):
        own = scores.sel(band=band) if band else scores
        best = own.isel(own["r"].argmax(...))
        name = best["model"].item()
        rows = rows[(rows["a"] == name) | (rows["b"] == name)]
        others, worse = rows["a"].where(rows["a"] != name, rows["b"]), rows["p, corrected"] <= level
        if not worse.any() and (best["r"] < 0 or best["p_value"] * scores["r"].size > level):
            continue
        where = f"In {band_label(band, edges)}, the" if band else "The"
        text = (
            f"{where} best model is “{name}”, with a mean r of {float(best['r']):.2f} "
            f"({1 - level:.0%} interval {float(best['low']):.2f} to {float(best['high']):.2f})."
        )
        if worse.any():
            p_values = map(p_value, rows["p, corrected"][worse])
            beaten = [f"“{other}” ({p})" for other, p in zip(others[worse], p_values, strict=True)]
            text += f" It predicts significantly better than {_listed(beaten)}."
        if not worse.all():
            alike = [f"“{other}”" for other in others[~worse]]
            text += f" It does not differ significantly from {_listed(alike)}."
        sentences.append(text)
    return sentences or ["No model's mean r over sites differs significantly from another's."]


def contrasts(table: pd.DataFrame, level: float) -> list[str]:
    paragraphs = []
    for of, rows in table.groupby("of", sort=False):
        unit = "in the order of the layers" if of == "layer" else "ms"
        sentences = [
            f"The best {of} of {row['a']} is {row['best of a']} and that of {row['b']} is "
            f"{row['best of b']}: a difference of {row['a - b']} {unit} (interval "
            f"{row['interval']}, {p_value(row['p, corrected'])})."
            for _, row in rows[rows["p, corrected"] <= level].iterrows()
        ]
        nothing = f"No two bands differ significantly in their best {of}."
        paragraphs.append(" ".join(sentences) or nothing)
    return paragraphs


def ersp(result: "EncodingResult") -> str:
    unit = result.mean_response.attrs.get("units")
    meaning = {
        None: "Their unit was not recorded.",
        "dB of amplitude": "They are in dB of amplitude, 10 log10(A / A0). In dB of power, the "
        "numbers would be twice as large.",
    }.get(unit, f"Their unit is: {unit}.")
    return (
        f"The responses, averaged over images and sites. {meaning} Any hatching marks where a "
        "wavelet reaches past the epoch's ends, or carries the response into the baseline."
    )


def ceilings(result: "EncodingResult") -> str:
    return (
        "The same scores are also shown divided by the noise ceiling, where that is at least 0.3. "
        "This tells a response that is better explained from one that is only more reliable. A "
        "ceiling is an estimate, so the ratio can pass 1. The median ceiling of all responses is "
        f"{float(result.noise_ceiling.median()):.2f}."
    )


def assignment(result: "EncodingResult", kind: str) -> str:
    text = (
        f"Each site's best {kind}, in the bands that have a significant site. Open circles are "
        "sites that are not significant. The numbers above the bars count sites."
    )
    stability = getattr(result, f"{kind}_stability").where(result.best_significant)
    if stability.notnull().any():
        text += (
            f" At the median significant site, {float(stability.median()):.0%} of "
            f"{result.settings['n_bootstrap']} resamples of the images choose the very same {kind}."
        )
    return text


def images(n_steps: int, most: int) -> str:
    text = (
        "For each band's best significant model: the images with the highest and the lowest "
        "predictions"
    )
    if n_steps:
        text += (
            f". For up to {most} bands with the best models, also images that were optimised in "
            f"{n_steps} steps to raise and to lower them"
        )
    return f"{text}. The numbers are predicted responses, and test nothing."


def model(band: str, target: dict[str, Any]) -> str:
    def describe(dim: str, label: Any) -> str:
        if dim in ("freq", "window", "time") and isinstance(label, float):
            return f"{label:.3g} Hz" if dim == "freq" else f"{milliseconds(label)} ms"
        return str(label) if dim == "layer" else f"{dim} {label}"

    parts = [describe(dim, label) for dim, label in target.items()]
    return f"{band}: " * bool(band) + f"{parts[0]}\n" + textwrap.fill(", ".join(parts[1:]), 45)


def sites(n_rows: int, most: int) -> str:
    return (
        "Each site's choice, and its held-out r with an interval. Stability is the share of "
        "resamples of the images that agree with the choice."
    ) + f" These are the best {most} of {n_rows:,} rows; to_frame gives all." * (n_rows > most)


def methods(result: "EncodingResult") -> str:
    settings, counts = result.settings, result.settings["n_stimuli"]
    n_layers = result.r["model"].to_series().value_counts()
    sources = [_source(name, own, int(n_layers[name])) for name, own in settings["models"].items()]
    bands = [band_label(name, settings["bands"]) for name in settings["bands"]]
    choice = f"Each site's best layer{' and window' * (result.best_window is not None)} maximised"
    by_band = f", averaged within {'each of ' * (len(bands) > 1)}{_listed(bands)}" if bands else ""
    if settings["cv"]:
        scoring = (
            f"The {counts['test']:,} images were dealt into {settings['cv']} folds. A model's "
            "score is Pearson's r in each fold after training on the others, averaged over the "
            "folds. "
            f"{choice} the r estimated within the training images{by_band}, and each fold was "
            "scored at the choice of its own training images."
        )
        test = (
            "For the tests, the images were put in random order and each few were predicted from "
            "those before them. The studentised sum of the products of predictions and responses "
            f"was compared with {settings['n_permutations']:,} random flips of their signs."
        )
    else:
        scoring = (
            f"The images were split into {counts['train']:,} for training, {counts['valid']:,} for "
            f"validation and {counts['test']:,} for testing. A model's score is Pearson's r on the "
            f"test set. {choice} r on the validation set{by_band}."
        )
        test = (
            f"The test set's predictions were tested against {settings['n_permutations']:,} "
            f"{settings['null']}."
        )
    steps = result.mean_response.attrs.get("preprocessing", "").splitlines()
    analysis = [
        f"The {settings['n_trials']:,} trials were averaged by stimulus, and noise ceilings were "
        "estimated from the variance between repeats." * (result.noise_ceiling is not None),
        f"Each of {int(result.r[0].count()):,} responses was predicted from {_listed(sources)}.",
        "Features were standardised and mapped to each response by ridge regression, with a "
        "penalty chosen by generalised cross-validation within the training images."
        * bool(settings["n_features"]),
        scoring,
        test,
        f"The one-sided p-values were corrected over all {int(result.r.count()):,} models "
        f"{_CORRECTIONS[settings['correction']]}, at a level of {settings['level']:g}.",
        *result.notes,
        f"The analysis used skecog {settings['skecog_version']}, whose study builds on chapter 2 "
        "of H. Date, Encoding and Decoding Brain Signals in the Primate Visual Cortex Using Deep "
        "Learning (Tohoku University, 2020).",
    ]
    preprocessing = " ".join(steps) or "The responses carry no record of their preprocessing."
    return f"{preprocessing}\n\n{' '.join(filter(None, analysis))}"


def settings(values: dict[str, Any]) -> dict[str, str]:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}: {item}" for key, item in value.items()) or "none"
        return str(value)

    shown = {f"model {name}": own or "given matrices" for name, own in values["models"].items()}
    bands = ", ".join(band_label(name, values["bands"]) for name in values["bands"])
    shown |= values | {"bands": bands or "none"}
    hidden = ("models", "features", "notes", "image_digest")
    return {name: text(value) for name, value in shown.items() if name not in hidden}


def _source(name: str, described: dict[str, Any] | None, n_layers: int) -> str:
    layers = f"each of {n_layers} layers of " * (n_layers > 1)
    if described is None:
        return f"{layers}{name} (given features)"
    kind = described["model"] if "model" in described else described["class"]
    details = [kind] * (kind != name) + ["untrained"] * (described.get("pretrained") is False)
    if "pool_size" in described:
        side = described["pool_size"]
        pooling = "averaged over space" if side == 1 else f"pooled to {side} x {side}"
        details.append("not pooled" if side is None else pooling)
    return f"{layers}{name}" + f" ({', '.join(details)})" * bool(details)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
