"""What a fit leaves behind: a whole model, or none."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def whole_or_unfitted(fit: Method) -> Method:
    """If the method raises, drop the attributes by which scikit-learn knows a fitted estimator."""

    @wraps(fit)
    def guarded(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return fit(self, *arguments, **keywords)
        except BaseException:
            for name in [name for name in vars(self) if name.endswith("_") and name[:2] != "__"]:
                delattr(self, name)
            raise

    return cast(Method, guarded)
