"""Label the engine's arrays as the dataset that an `EncodingResult` holds."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np
import xarray as xr
from scipy import stats

from ._data import Layer, StudyData
from ._design import N_GROUPS, PARTS, Design, Folds, TargetAxes
from ._engine import Arrays

Values = TypeVar("Values", np.ndarray, xr.DataArray)

PER_MODEL = (
    "r",
    "r_low",
    "r_high",
    "r_valid",
    "statistic",
    "p_value",
    "significant",
    "uncorrected_p_value",
    "uncorrected_threshold",
    "alpha",
)
PER_SITE = (
    "best_layer",
    "best_window",
    "best_r",
    "best_r_low",
    "best_r_high",
    "best_significant",
    "layer_stability",
    "window_stability",
)
_PER_TARGET = ("mean_response", "noise_ceiling", "n_outliers")
_OWN_NAMES = {
    *PER_MODEL,
    *PER_SITE,
    *_PER_TARGET,
    *("layer", "model", "band", "split", "fold", "group", "modelled", "permutation"),
    *("model_name", "source", "fingerprint", "test_fold", "in_band", "null_max"),
}


def degrees_of_freedom(group_sizes: np.ndarray) -> float:
    """Of a variance that is estimated from groups of unequal sizes, by Satterthwaite's rule."""
    return max(float(group_sizes.sum() ** 2 / np.square(group_sizes).sum()) - 1, 1)


def fisher_interval(r: Values, margin: Values | float) -> tuple[Values, Values]:
    """The ends of an interval that reaches `margin` to each side of arctanh(r)."""
    shift = np.tanh(np.minimum(margin, 5))
    low, high = (r - shift) / (1 - r * shift), (r + shift) / (1 + r * shift)
    return low.clip(-1, 1), high.clip(-1, 1)  # against rounding


def assemble(
    found: Arrays,
    data: StudyData,
    targets: TargetAxes,
    layers: list[Layer],
    design: Design,
    folds: Folds,
    level: float,
) -> xr.Dataset:
    """One dataset, with the responses' own axes and labels."""
    trials, modelled = data.trials, found["modelled"]
    own_dims = trials.dims[1:]
    site_shape = [trials.sizes[dim] for dim in targets.site_dims]
    scored = folds.order[folds.tests[0].start :]
    sizes = np.bincount(design.groups[scored], minlength=N_GROUPS)
    quantile = stats.t.isf(level / 2, degrees_of_freedom(sizes))
    # The estimate from the groups is noisy, so it may not fall below that for normal data.
    least = ((1 if folds.valid else 2) / max(len(scored) - 3 * len(folds.tests), 1)) ** 0.5

    def interval(r: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        error = np.maximum(error / np.maximum(1 - r**2, 1e-4), least)
        return fisher_interval(r, np.float32(quantile) * error)

    def blank(values: np.ndarray) -> np.ndarray:
        """Sites that were not modelled have no values."""
        if values.dtype.kind not in "fU" or modelled.all():
            return values
        return np.where(modelled[:, None, None], values, "" if values.dtype.kind == "U" else np.nan)

    def per_target(values: np.ndarray, *leading: str) -> xr.Variable:
        dims = (*targets.site_dims, *targets.inner_dims)
        shaped = blank(values).reshape(*values.shape[:-3], *(trials.sizes[dim] for dim in dims))
        return xr.Variable((*leading, *dims), shaped).transpose(*leading, *own_dims)

    def per_site(values: np.ndarray, *leading: str, window: bool = False) -> xr.Variable:
        """From (..., site, band, window or 1). Without bands, frequencies take their place."""
        band = ["band"] if targets.bands else ["freq"] * ("freq" in own_dims)
        last = [str(targets.window_dim)] * window
        shape = [*values.shape[:-3], *site_shape, *values.shape[-2:-1] * len(band)]
        shaped = blank(values).reshape(*shape, *values.shape[-1:] * window)
        variable = xr.Variable((*leading, *targets.site_dims, *band, *last), shaped)
        return variable.transpose(*leading, "band", *own_dims, missing_dims="ignore")

    found = found | {"r": found["fold_r"].mean(0), "r_valid": found["fold_r_valid"].mean(0)}
    found["r_low"], found["r_high"] = interval(found["r"], found["error"])
    variables = {name: per_target(found[name], "layer") for name in PER_MODEL}
    variables |= {name: per_target(found[name]) for name in _PER_TARGET if name in found}
    variables["mean_response"].attrs = {
        key: value for key, value in trials.attrs.items() if key in ("units", "preprocessing")
    }
    for name in ("fold_r", "fold_r_valid"):
        variables[name] = per_target(found[name], "fold", "layer")

    names = [item.name for item in layers]
    layer, window = found["layer_index"], found["window_index"]
    best = found["at_best"][:, 0]
    if folds.valid:
        sites_index = np.arange(len(layer))[:, None]
        chosen = found["significant"][layer[..., 0], sites_index, :, window[..., 0]]
    else:  # the folds may choose different pairs, so `best_r` stands for all of the band's models
        chosen = np.expand_dims(found["significant"].any(axis=(0, -1)), 1)
    sites = {
        "best_layer": np.array(names)[layer],
        "best_r": best[0].clip(-1, 1),
        "best_significant": (chosen & targets.inside).any(axis=-1, keepdims=True),
        "layer_stability": found["layer_stability"],
    }
    error = np.linalg.norm(best[1:], axis=0)
    sites["best_r_low"], sites["best_r_high"] = interval(sites["best_r"], error)
    if targets.window_dim is not None:
        sites["best_window"] = trials[targets.window_dim].values[window]
        sites["window_stability"] = found["window_stability"]
    variables |= {name: per_site(values) for name, values in sites.items()}

    # What `compare` and `contrast` need: scores at nested choices, and each group's influence.
    for kind, axis in [("layer", "layer"), ("model", "model_name")]:
        variables[f"{kind}_r"] = per_site(found[f"by_{kind}"][0], axis)
        variables[f"{kind}_influence"] = per_site(found[f"by_{kind}"][1:], "group", axis)
    if targets.window_dim is not None:
        variables["window_r"] = per_site(found["by_window"][0, 0], window=True)
        variables["window_influence"] = per_site(found["by_window"][1:, 0], "group", window=True)
    variables["group_size"] = xr.Variable("group", sizes)
    variables["modelled"] = xr.Variable(targets.site_dims, modelled.reshape(site_shape))

    if targets.bands:
        variables["in_band"] = xr.Variable(("band", "freq"), targets.inside)
    variables |= _parts(data, design, folds)
    variables["null_max"] = xr.Variable("permutation", found["null_max"])
    variables["fingerprint"] = xr.Variable(("source", "stimulus"), data.fingerprint())

    coords: dict[Hashable, object] = {
        f"response_{name}" if name in _OWN_NAMES else name: coord
        for name, coord in trials.coords.variables.items()
        if "trial" not in coord.dims
    }
    models = [item.model for item in layers]
    coords |= {"layer": names, "model": ("layer", models), "model_name": list(data.models)}
    coords |= {"stimulus": data.ids} | ({"band": list(targets.bands)} if targets.bands else {})
    return xr.Dataset(variables, coords)


def _parts(data: StudyData, design: Design, folds: Folds) -> dict[str, xr.Variable]:
    """Each stimulus's part and the fold that tests it."""
    part, fold = np.full(len(design.first), "unused"), np.full(len(design.first), -1)
    if folds.valid:
        part[folds.order[: folds.valid.start]], part[folds.order[folds.valid]] = PARTS[:2]
    for number, rows in enumerate(folds.tests):
        part[folds.order[rows]], fold[folds.order[rows]] = PARTS[2], number
    images = design.images[np.unique(data.rows, return_index=True)[1]]
    return {
        "split": xr.Variable("stimulus", part[images]),
        "test_fold": xr.Variable("stimulus", fold[images]),
    }
