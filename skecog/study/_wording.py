"""The sentences of a study's report."""

import textwrap
from typing import Any

ERSP = (
    "The responses, averaged over stimuli and sites, and taken to be in dB. Hatching marks where "
    "a wavelet reaches past the epoch's ends."
)
SCORES = (
    "Pearson's r on the test images, for significant models only. Each site is shown at the layer "
    "(and, where windows are not shown, the window) that did best on the validation images."
)
NO_IMAGES = (
    "A saved result holds no images. Call with_data on it before report to show the preferred "
    "and the optimised images."
)


def summary(result: Any) -> str:
    kind = {"max": "family-wise error", "fdr": "false discovery rate"}
    settings = result.settings
    passed = int((result.r > result.uncorrected_threshold).sum())
    by_chance = result.r.size / (settings["n_permutations"] + 1)
    return (
        f"{int(result.significant.sum()):,} of {result.r.size:,} models predict unseen images "
        f"significantly, with the {kind[settings['correction']]} held at {settings['level']:g}. "
        f"Without correction, {passed:,} exceed the largest r of their own permutations, where "
        f"chance alone would give {by_chance:,.1f}. {outside_bands(result)}"
    ).strip()


def outside_bands(result: Any) -> str:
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


def ceilings(result: Any) -> str:
    found = result.noise_ceiling.where(result.significant.any("layer"))
    text = (
        "The same scores are also shown divided by the noise ceiling, which tells a response that "
        "is better explained from one that is only more reliable. A ceiling is an estimate, so "
        "the ratio can pass 1."
    )
    if found.notnull().any():
        text += f" The median ceiling of the predicted responses is {float(found.median()):.2f}."
    return text


def assignment(result: Any, kind: str) -> str:
    text = (
        f"Each site's best {kind}, chosen on the validation images. Open circles are sites whose "
        "chosen model is not significant on the test images."
    )
    stability = getattr(result, f"{kind}_stability").where(result.best_significant)
    if stability.notnull().any():
        text += (
            f" At the median significant site, {float(stability.median()):.0%} of "
            f"{result.settings['n_bootstrap']} bootstrap samples choose the very same {kind}."
        )
    return text


def images(n_steps: int) -> str:
    text = (
        "For the significant model that did best on the validation images: the test images with "
        "the highest and the lowest predictions"
    )
    if n_steps:
        text += f", beside images optimised from noise, in {n_steps} steps, to raise and lower them"
    return f"{text}. The numbers are predicted responses."


def model(band: str, target: dict[str, Any]) -> str:
    forms = {"layer": "{}", "freq": "{:.3g} Hz", "window": "{:.3g} s", "time": "{:.3g} s"}
    parts = [
        forms[dim].format(label)
        if dim in forms and not isinstance(label, int)
        else f"{dim} {label}"
        for dim, label in target.items()
    ]
    return f"{band}: " * bool(band) + f"{parts[0]}\n" + textwrap.fill(", ".join(parts[1:]), 45)


def sites(n_rows: int, most: int) -> str:
    return (
        "Each site's choice, and its test r. Stability is the share of bootstrap samples that "
        "agree with the choice."
    ) + f" These are the best {most} of {n_rows:,} rows; to_frame gives all." * (n_rows > most)


def methods(result: Any) -> str:
    settings, n_layers = result.settings, result.r.sizes["layer"]
    counts, network = settings["n_stimuli"], settings["features"]
    source = f"{n_layers} given sets of features"
    if network is not None:
        side = network["pool_size"]
        pooling = {None: "not pooled", 1: "averaged over space"}.get(side)
        source = (
            f"{n_layers} layers of {network['model']}, {pooling or f'pooled to {side} x {side}'}"
        )
    correction = {
        "max": "by the maximum statistic (family-wise error)",
        "fdr": "by the Benjamini-Hochberg procedure (false discovery rate)",
    }[settings["correction"]]
    bands = ", ".join(f"{name} {_hertz(edges)}" for name, edges in settings["bands"].items())
    sentences = [
        f"Each of {result.r[0].size:,} responses was predicted from each of {source}, by ridge "
        "regression on standardised features.",
        f"The {settings['n_trials']:,} trials were averaged by stimulus."
        * (result.noise_ceiling is not None),
        f"The stimuli were split into {counts['train']:,} for training, {counts['valid']:,} for "
        f"validation and {counts['test']:,} for testing.",
        "Each model's penalty was chosen by cross-validation within the training set, and its "
        "score is Pearson's r on the test set.",
        f"One-sided p-values come from {settings['n_permutations']:,} permutations of the test "
        f"stimuli, the same for every model, and were corrected over all {result.r.size:,} "
        f"models {correction} at a level of {settings['level']:g}.",
        f"Each site's best layer{' and window' * (result.best_window is not None)} maximised r "
        f"on the validation set{f', averaged within each band ({bands})' * bool(bands)}.",
        "Noise ceilings were estimated from the variance between repeats."
        * (result.noise_ceiling is not None),
        f"The analysis used skecog {settings['skecog_version']} and follows chapter 2 of H. Date, "
        "Encoding and Decoding Brain Signals in the Primate Visual Cortex Using Deep Learning "
        "(Tohoku University, 2020).",
    ]
    return " ".join(filter(None, sentences))


def settings(values: dict[str, Any]) -> dict[str, str]:
    values = values | {"bands": {name: _hertz(edges) for name, edges in values["bands"].items()}}
    values["features"] = values["features"] or "given matrices"
    return {
        name: ", ".join(f"{k}: {v}" for k, v in value.items()) or "none"
        if isinstance(value, dict)
        else str(value)
        for name, value in values.items()
    }


def _hertz(edges: list[float]) -> str:
    return "-".join(dict.fromkeys(f"{edge:.4g}" for edge in edges)) + " Hz"
