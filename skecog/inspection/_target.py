"""Pick one linear model out of a fitted pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skecog.features import CNNFeatures


@dataclass(frozen=True)
class TargetModel:
    """``features(image) @ weights + intercept``."""

    features: CNNFeatures
    weights: np.ndarray
    intercept: float

    def predict(self, images: Any) -> np.ndarray:
        return self.features.transform(images) @ self.weights + self.intercept


def select_target(model: Any, target: Any) -> TargetModel:
    """The model of one target, from a pipeline or a search over one."""
    pipeline = getattr(model, "best_estimator_", model)
    is_pair = isinstance(pipeline, Pipeline) and len(pipeline) == 2
    if not (is_pair and isinstance(pipeline[0], CNNFeatures)):
        raise ValueError(
            f"model={model!r} must be a fitted make_pipeline(CNNFeatures(...), RidgeEncoder()), "
            "or a fitted search over one."
        )
    features, encoder = pipeline
    check_is_fitted(encoder)
    coef = getattr(encoder, "coef_", None)
    if coef is None:
        raise ValueError(f"model ends in {encoder!r}, which is not linear. Use RidgeEncoder.")
    # The prediction for zero features is the intercept, and carries the targets' labels.
    intercepts = encoder.predict(np.zeros((1, coef.shape[-1]), coef.dtype))[0]
    index = _locate(target, intercepts)
    weights = coef.reshape(*np.shape(intercepts), -1)[index]
    return TargetModel(features, weights, float(intercepts[index]))


def _locate(target: Any, targets: Any) -> tuple[int, ...]:
    shape = np.shape(targets)
    if target is None and np.size(targets) == 1:
        return (0,) * len(shape)
    if isinstance(target, str):
        target = {"channel": target}
    if isinstance(target, Mapping):
        dims = targets.dims if isinstance(targets, xr.DataArray) else ()
        if set(target) != set(dims):
            raise ValueError(
                f"target={target!r} must give a label on each of the responses' axes, {dims}, "
                "or else be a tuple of positions."
            )
        return tuple(_position(targets.get_index(dim), target[dim]) for dim in dims)
    index = np.atleast_1d(target)
    fits = index.dtype.kind in "iu" and index.shape == (len(shape),)
    if not (fits and all(-size <= i < size for i, size in zip(index, shape, strict=True))):
        raise ValueError(f"target={target!r} must be a position among targets of shape {shape}.")
    return tuple(index.tolist())


def _position(labels: pd.Index, label: Any) -> int:
    if label in labels:
        return int(labels.get_indexer([label])[0])
    if labels.dtype.kind == "f" and not isinstance(label, str):
        slack = np.abs(np.diff(labels)).max(initial=1e-3)
        distances = np.abs(labels.to_numpy() - label)
        if distances.min() <= slack / 2:
            return int(distances.argmin())
    raise ValueError(
        f"target has {labels.name}={label!r}, but the responses' labels run from {labels[0]} to "
        f"{labels[-1]}. Pass one of them."
    )
