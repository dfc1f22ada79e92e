"""Find the estimators inside scikit-learn's pipelines and fitted searches."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline


def best_model(model: BaseEstimator) -> BaseEstimator:
    """The model that a fitted search chose. Any other model is returned as it is."""
    return getattr(model, "best_estimator_", model)


def all_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """The estimators of `model` in order, out of any nested pipelines and searches."""
    if not isinstance(model := best_model(model), Pipeline):
        return [model]
    present = (step for _, step in model.steps if step not in (None, "passthrough"))
    return [inner for step in present for inner in all_steps(step)]


def last_step(model: BaseEstimator) -> BaseEstimator:
    """The final estimator of `model`."""
    return all_steps(model)[-1]


def last_input(model: BaseEstimator, X: Any) -> Any:
    """`X` as it reaches the `last_step` of `model`."""
    for step in all_steps(model)[:-1]:
        X = step.transform(X)
    return X


def check_library(model: BaseEstimator, X: Any, y: Any) -> None:
    """Refuse a model that chooses its reconstructions from a library which holds the images `y`."""
    if hasattr(last := last_step(model), "check_library"):
        last.check_library(last_input(model, X), y)
