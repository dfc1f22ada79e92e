"""Keep an estimator's fitted state whole when a fit fails or is interrupted."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def whole_fit(fit: Method) -> Method:
    """Make `fit` start without the public attributes of the last fit, and restore them if it fails.

    `fit` must bind new objects to its attributes, and not change the old ones in place.
    """

    @wraps(fit)
    def fit_afresh(self: object, *args: Any, **kwargs: Any) -> Any:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return fit(self, *args, **kwargs)

    return whole_update(cast(Method, fit_afresh))


def whole_update(method: Method) -> Method:
    """Restore the estimator's attributes if `method`, which adds to a fit, fails."""

    @wraps(method)
    def update(self: object, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return method(self, *args, **kwargs)
        except BaseException:  # Ctrl-C too
            self.__dict__ = before
            raise

    return cast(Method, update)
