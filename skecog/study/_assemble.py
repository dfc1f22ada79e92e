"""Label the engine's arrays as the dataset that an `EncodingResult` holds."""

from typing import Any

import numpy as np
import xarray as xr

from ._engine import Arrays
from ._plan import PARTS, Targets

PER_MODEL = (
    "r",
    "r_valid",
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
    "best_significant",
    "layer_stability",
    "window_stability",
)
_OWN_NAMES = {*PER_MODEL, *PER_SITE, "layer", "band", "split", "noise_ceiling", "mean_response"}


def assemble(
    found: Arrays,
    responses: xr.DataArray,
    targets: Targets,
    layers: list[str],
    parts: list[np.ndarray],
    ceiling: xr.DataArray | None,
) -> xr.Dataset:
    """One dataset, with the responses' own axes and labels."""
    dims = (*targets.site_dims, *targets.inner_dims)
    sizes = [responses.sizes[dim] for dim in dims]
    order = [0, *(1 + dims.index(dim) for dim in responses.dims[1:])]

    def per_target(values: np.ndarray) -> xr.Variable:
        shaped = values.reshape(-1, *sizes).transpose(order)
        return xr.Variable(("layer", *responses.dims[1:]), shaped)

    variables = {name: per_target(found[name]) for name in PER_MODEL}
    variables["mean_response"] = per_target(found["mean_response"])[0]
    if ceiling is not None:
        variables["noise_ceiling"] = ceiling.variable
    for name, values in _assignments(found, responses, targets, layers).items():
        shaped = values.reshape(-1, *sizes[: len(targets.site_dims)])
        variable = xr.Variable(("band", *targets.site_dims), shaped)
        variables[name] = variable if targets.bands else variable[0]
    if targets.bands:
        variables["in_band"] = xr.Variable(("band", "freq"), targets.inside)
    split = np.full(len(responses), "unused")
    for name, rows in zip(PARTS, parts, strict=True):
        split[rows] = name
    variables["split"] = xr.Variable("stimulus", split)
    variables["null_max"] = xr.Variable("permutation", found["null_max"])

    coords: dict[Any, Any] = {
        f"response_{name}" if name in _OWN_NAMES else name: coord
        for name, coord in responses.coords.variables.items()
        if "trial" not in coord.dims
    }
    coords |= {"layer": layers, "stimulus": responses["stimulus"].values}
    return xr.Dataset(variables, coords | ({"band": list(targets.bands)} if targets.bands else {}))


def _assignments(
    found: Arrays, responses: xr.DataArray, targets: Targets, layers: list[str]
) -> Arrays:
    """Arrays of shape (band, site)."""
    layer, window = found["layer_index"], found["window_index"]
    chosen = (layer, np.arange(layer.shape[1]), slice(None), window)  # gives (band, site, freq)
    inside = targets.inside[:, None]
    assignments = {
        "best_layer": np.array(layers)[layer],
        "best_r": (found["r"][chosen] * inside).sum(axis=-1) / inside.sum(axis=-1),
        "best_significant": (found["significant"][chosen] & inside).any(axis=-1),
        "layer_stability": found["layer_stability"],
    }
    if targets.window_dim is not None:
        assignments["best_window"] = responses[targets.window_dim].values[window]
        assignments["window_stability"] = found["window_stability"]
    return assignments
