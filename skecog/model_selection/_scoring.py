"""Cross-validate one estimator many times over."""

from dataclasses import dataclass
from numbers import Number
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ._design import n_rows

Params = dict[str, Any]


@dataclass(frozen=True)
class CrossValidation:
    """The mean of ``cross_val_score``, set up once: that takes a tenth of a small model's time."""

    estimator: Any
    cv: Any
    scorer: Any
    params: dict[str, Params]  # for "split", "fit" and "score"

    @classmethod
    def plan(cls, estimator: Any, cv: Any, scoring: Any, groups: Any, params: Params) -> Self:
        """Hand out `groups` and `params` as scikit-learn does, with or without its routing."""
        scorer = check_scoring(estimator, scoring)
        if not get_config()["enable_metadata_routing"]:
            routes = {"split": {"groups": groups}, "fit": params, "score": {}}
            return cls(estimator, cv, scorer, routes)
        takers = {"split": cv, "fit": estimator, "score": scorer}
        router = MetadataRouter(owner="stimulus_permutation_test_score")
        for name, taker in takers.items():
            mapping = MethodMapping().add(caller="fit", callee=name)
            router.add(method_mapping=mapping, **{name: taker})
        given = params if groups is None else params | {"groups": groups}
        routed = process_routing(router, "fit", **given)
        return cls(estimator, cv, scorer, {name: dict(routed[name][name]) for name in takers})

    def score(self, X: Any, y: Any) -> float:
        """Fit a clone on each fold, and average the scores."""
        X, y = indexable(X, y)
        pairwise, scores = get_tags(self.estimator).input_tags.pairwise, []

        def take(rows: Any, train: Any, step: str) -> tuple[tuple[Any, Any], Params]:
            features = _take(X, rows)
            if pairwise:  # a kernel's columns are samples too
                features = _safe_indexing(features, train, axis=1)
            params = {name: _rows(v, rows, n_rows(X)) for name, v in self.params[step].items()}
            return (features, _take(y, rows)), params

        for fold in self.cv.split(X, y, **self.params["split"]):
            train, test = map(np.asarray, fold)
            model = clone(self.estimator)
            data, params = take(train, train, "fit")
            model.fit(*data, **params)
            data, params = take(test, train, "score")
            scores.append(self.scorer(model, *data, **params))
            if not isinstance(np.asarray(scores[-1])[()], Number):
                raise ValueError(f"scoring gave {scores[-1]!r}. Pass one that gives one number.")
        return float(np.mean(scores))


def _take(data: Any, rows: Any) -> Any:
    # Telling an array from a data frame takes scikit-learn longer than indexing it.
    return data[rows] if isinstance(data, np.ndarray) else _safe_indexing(data, rows)


def _rows(value: Any, rows: Any, n: int) -> Any:
    """Those rows of a parameter that has one for each sample; any other as it is."""
    per_sample = isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) > 0
    return _take(indexable(value)[0], rows) if per_sample and n_rows(value) == n else value
