"""Compare models, and contrast bands or regions, within a subject and across subjects.

Neighbouring sites share their noise, so sites are never treated as a sample. Scores are averaged
over sites first, and their error comes from the images: a result holds each group of images'
influence on each score, and the variance of any mean of scores is the sum of the squared
influences on that mean. A group holds the same images in every subject, so the same goes for a
mean over subjects.

*Scores* are a Dataset of such a mean ``r`` and its ``influence`` (group, ...), with the coordinate
``group_size``.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from .._parameters import one_of
from ._assemble import degrees_of_freedom, fisher_interval

Sites = Mapping[str, Any] | xr.DataArray | ArrayLike | None

_N_DRAWS = 4000
_ROUNDING = 1e-6  # differences in r below this are not real


def with_intervals(scores: xr.Dataset, level: float, name: str) -> xr.Dataset:
    """The scores as "r" or "difference", with intervals and two-sided p-values against 0."""
    r, (deviations, freedom) = scores["r"], _deviations(scores)
    error = deviations.reduce(np.linalg.norm, "group") + _ROUNDING
    margin = stats.t.isf(level / 2, freedom) * error
    p_value = r.copy(data=2 * stats.t.sf(abs(r) / error, freedom))
    low, high = r - margin, r + margin
    if name == "r":
        r = r.clip(-1, 1)  # which a mean can pass by rounding
        low, high = fisher_interval(r, margin / (1 - r**2).clip(min=1e-4))
    return xr.Dataset({name: r, "low": low, "high": high, "p_value": p_value})


def _deviations(scores: xr.Dataset) -> tuple[xr.DataArray, float]:
    """The influences, corrected for being taken about their own mean; and degrees of freedom."""
    freedom = degrees_of_freedom(scores["group_size"].values)
    return scores["influence"] * (1 + 1 / freedom) ** 0.5, freedom


def mean_of_subjects(subjects: Collection[xr.Dataset]) -> xr.Dataset:
    """The mean of scores that have the same labels, over the bands that all of them have."""
    try:
        if len({frozenset(scores.dims) for scores in subjects}) > 1:
            raise ValueError("different axes")
        xr.align(*subjects, join="exact", exclude=["band"])
    except ValueError:
        raise ValueError(
            "The subjects differ in their layers, frequencies or windows, so these have no "
            "mean. Preprocess them alike, or ask each subject's own result."
        ) from None
    mean = xr.concat(subjects, "subject", join="inner", coords="all").mean("subject")
    sizes = min((scores["group_size"].values for scores in subjects), key=degrees_of_freedom)
    return mean.assign_coords(group_size=("group", sizes))


def mean_scores(dataset: xr.Dataset, kind: str, sites: Sites, by_freq: bool = False) -> xr.Dataset:
    """The mean over `sites` for each layer, model or window, whichever `kind` is.

    In a study without bands, the mean is also over the frequencies, unless `by_freq`.
    """
    if "layer_r" not in dataset:
        raise ValueError(
            "This result was saved in format 1, which holds nothing about single images, so it "
            "cannot give intervals for comparisons. Run the study again."
        )
    if f"{kind}_r" not in dataset:
        raise ValueError("of='window' needs responses with windows or times.")
    mask = _site_mask(dataset, sites).variable
    each = xr.Dataset({name: dataset[f"{kind}_{name}"] for name in ("r", "influence")})
    scores = each.reset_coords(drop=True).astype(float).where(mask).mean(mask.dims)
    if "freq" in scores.dims and not by_freq:
        scores = scores.mean("freq")
    return scores.assign_coords(group_size=dataset["group_size"].variable)


def difference(dataset: xr.Dataset, a: str, b: str, sites: Sites) -> xr.Dataset:
    """Model or layer `a` less `b`."""

    def scores(name: str) -> xr.Dataset:
        layers, models = (dataset[key].values.tolist() for key in ("layer", "model"))
        if name in models:
            return mean_scores(dataset, "model", sites).sel(model_name=name, drop=True)
        matches = [name] if name in layers else [n for n in layers if n.endswith(f"/{name}")]
        if len(matches) != 1:
            raise ValueError(
                f"{name!r} must name one of the models {list(dict.fromkeys(models))} or one of the "
                f"layers {matches or layers}."
            )
        return mean_scores(dataset, "layer", sites).sel(layer=matches[0], drop=True)

    return scores(a) - scores(b)


def profiles(
    dataset: xr.Dataset,
    labels: tuple[Any, Any],
    of: str,
    by: str,
    band: Any,
    model: str | None,
    sites: Sites,
) -> list[xr.Dataset]:
    """The mean r at each layer or window, in two bands or two regions."""
    one_of("of", of, ["layer", "window"])
    bands = next((dim for dim in ("band", "freq") if dim in dataset["best_r"].dims), None)
    choices = [] if bands is None else dataset[bands].values.tolist()
    if by == "band":
        if band is not None:
            raise ValueError(f"band={band!r} is for contrasts between regions, with by=.")
        wanted = list(labels)
        found = [mean_scores(dataset, of, sites, by_freq=True)] * 2
    else:
        wanted = [choices[0] if band is None and len(choices) == 1 else band] * 2
        mask = _site_mask(dataset, sites)
        masks = [mask & _site_mask(dataset, {by: label}) for label in labels]
        found = [mean_scores(dataset, of, region, by_freq=True) for region in masks]
    if by == "band" or bands or band is not None:
        for name in wanted:
            if name not in choices:
                raise ValueError(
                    f"band={name!r} must be one of the study's bands: {choices}. Its parameter "
                    "bands sets them, for responses with frequencies."
                )
        found = [s.sel({bands: name}, drop=True) for s, name in zip(found, wanted, strict=True)]
    if of == "window":
        if model is not None:
            raise ValueError(f"model={model!r} applies only to of='layer'.")
        return found
    models = dataset["model"].values
    if model is None and 1 < len(set(models)) < len(models):
        raise ValueError(
            "The layers of different models have no common order. Pass one of "
            f"{list(dict.fromkeys(models.tolist()))} as model=."
        )
    if model is not None:
        one_of("model", model, dict.fromkeys(models.tolist()))
        found = [scores.sel(layer=dataset["layer"].values[models == model]) for scores in found]
    return found


def contrast_peaks(a: xr.Dataset, b: xr.Dataset, level: float) -> xr.Dataset:
    """How far the peak of profile `a` lies from that of `b`, with an interval and a p-value.

    The place of a maximum has no standard error that could be trusted near ties. Each pair of
    places is therefore tested as the hypothesis "this is the best in `a`, and that in `b`", by the
    largest t with which any other place beats either. The interval spans the pairs that are not
    rejected, and the p-value is the largest among the pairs that have the same place twice.
    """
    (dim,) = a["r"].dims
    labels, freedom = a[dim].values, degrees_of_freedom(a["group_size"].values)
    if len(labels) < 2:
        raise ValueError(f"A contrast needs two or more {dim}s to choose from, not {labels}.")
    places = np.arange(len(labels)) if dim == "layer" else labels
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((_N_DRAWS, a.sizes["group"]))
    draws /= np.sqrt(rng.chisquare(freedom, (_N_DRAWS, 1)) / freedom)  # as in Student's t

    def beaten(scores: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """For each place, the largest t of another's lead: as observed, and in each draw."""
        r, deviations = scores["r"].values, _deviations(scores)[0].transpose("group", dim).values
        observed, null = np.empty(len(r)), np.empty((len(r), _N_DRAWS))
        for place in range(len(r)):
            leads = deviations - deviations[:, [place]]
            error = np.linalg.norm(leads, axis=0) + _ROUNDING
            observed[place] = ((r - r[place]) / error).max()
            null[place] = (draws @ (leads / error)).max(axis=1)
        return observed, null

    (t_a, null_a), (t_b, null_b) = beaten(a), beaten(b)
    reached = [
        (np.maximum(null, null_b) >= np.maximum(t, t_b)[:, None]).sum(axis=1)
        for t, null in zip(t_a, null_a, strict=True)
    ]
    p_values = (1 + np.array(reached)) / (1 + _N_DRAWS)
    gaps = (places[:, None] - places).astype(float)
    best_a, best_b = a["r"].values.argmax(), b["r"].values.argmax()
    return xr.Dataset(
        {
            "difference": gaps[best_a, best_b],
            "low": gaps[p_values > level].min(),
            "high": gaps[p_values > level].max(),
            "p_value": p_values.diagonal().max(),
            "best_a": labels[best_a],
            "best_b": labels[best_b],
        }
    )


def across_subjects(overall: xr.Dataset, subjects: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Add each subject's own conclusion, and a test that takes the subjects as a sample."""
    each = xr.concat(list(subjects.values()), "subject", join="inner", coords="minimal")
    each = each.assign_coords(subject=list(subjects))
    values = each["difference"].transpose("subject", ...).values
    # Under the null each subject's difference might as well have had the other sign.
    if len(values) <= 13:
        signs = (np.arange(2 ** len(values))[:, None] >> np.arange(len(values)) & 1) * 2 - 1
    else:
        signs = np.random.default_rng(0).choice([-1, 1], (10_000, len(values)))
        signs[0] = 1
    p_value = (abs(signs @ values) >= abs(values.sum(axis=0)) - _ROUNDING).mean(axis=0)
    found = overall.assign({f"subject_{name}": each[name] for name in each.data_vars})
    found["population_p_value"] = overall["p_value"].copy(data=p_value)
    found["p_value"].attrs["scope"] = "these subjects, for new images"
    found["population_p_value"].attrs["scope"] = "the population of subjects, for these images"
    scope = "p_value speaks of these subjects, and population_p_value of the population."
    return found.assign_attrs(scope=scope)


def _site_mask(dataset: xr.Dataset, sites: Sites) -> xr.DataArray:
    mask = dataset["modelled"]
    if isinstance(sites, Mapping):
        for name, labels in sites.items():
            if name not in mask.coords:
                raise ValueError(f"The sites have no label {name!r}, only {list(mask.coords)}.")
            mask = mask & mask[name].isin(np.atleast_1d(labels))
    elif sites is not None:
        if isinstance(sites, pd.Series) and sites.index.inferred_type == "string":
            sites = xr.DataArray(sites.to_numpy(), [(mask.dims[0], sites.index.to_numpy())])
        if isinstance(sites, xr.DataArray) and set(sites.dims) == set(mask.dims):
            sites = sites.reindex_like(mask, fill_value=False).transpose(*mask.dims)
        if np.shape(sites) != mask.shape or np.asarray(sites).dtype != bool:
            raise ValueError(
                f"sites must be True or False for each site, {dict(mask.sizes)}, or a mapping of "
                "labels such as {'region': 'V1'}."
            )
        mask = mask & np.asarray(sites)
    if not mask.any():
        named = f" with the labels {dict(sites)}" if isinstance(sites, Mapping) else ""
        raise ValueError(f"There are no modelled sites{named} among those that were asked for.")
    return mask
