"""A context that is passed beside X, as scikit-learn's metadata routing passes it.

It is joined to X as its last columns on the way in, so that all else has one table to read.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from ctxnorm.core.columns import Columns
from ctxnorm.core.containers import familiar

Method = TypeVar("Method", bound=Callable[..., Any])
Request = dict[str, Any]

# The estimator whose table has been joined, while its methods call each other with that.
_joined_for: ContextVar[Any] = ContextVar("joined_for", default=None)


class TakesContext:
    """Requests `context` for every method that reads it, as a group splitter does `groups`."""

    __metadata_request__fit: ClassVar[Request] = {"context": True}

    context: Columns
    #: The names of the joined columns, if `fit` had the context beside X.
    _beside: tuple[Any, ...] = ()

    def _context_columns(self) -> Columns:
        """Where the context stands in the table that the estimator reads."""
        return list(self._beside) or self.context

    def _check_beside(self) -> None:
        """Refuse settings that cannot go with a context beside X."""
        if self.context is not None:
            raise ValueError(
                f"{type(self).__name__} has context={self.context!r}, a column of X, and was also "
                "passed a context beside X: give one of them. In a pipeline, a step can decline "
                "it with set_fit_request(context=False), and likewise for its other methods."
            )

    def _as_given(self, X: Any, result: Any) -> Any:
        """What a method made of the joined table, in the form that suits the caller's X."""
        return result


def takes_context(method: Method) -> Method:
    """Hand the method a table that holds its argument `context`, which it then need not read."""
    name = method.__name__

    @wraps(method)
    def joining(self: Any, X: Any, *arguments: Any, context: Any = None, **keywords: Any) -> Any:
        if _joined_for.get() is self:
            return method(self, X, *arguments, **keywords)
        is_fitted = hasattr(self, "n_features_in_")
        is_start = name in ("fit", "fit_transform") or (name == "partial_fit" and not is_fitted)
        if is_start:
            vars(self).pop("_beside", None)
        if context is None or not (is_start or is_fitted):
            if self._beside and is_fitted and np.shape(X)[1:] != (self.n_features_in_,):
                raise _missing_context(self, name)
            return method(self, X, *arguments, **keywords)
        table = _joined(self, X, context, is_start=is_start, is_output=name == "inverse_transform")
        token = _joined_for.set(self)
        try:
            result = method(self, table, *arguments, **keywords)
        finally:
            _joined_for.reset(token)
        if name == "inverse_transform" and isinstance(result, pd.DataFrame):
            result = result.iloc[:, : -len(self._beside)]
        return self._as_given(X, result)

    return cast(Method, joining)


def _joined(
    estimator: Any, X: Any, context: Any, *, is_start: bool, is_output: bool
) -> pd.DataFrame:
    if is_start:
        estimator._check_beside()
    elif not estimator._beside:
        raise ValueError(
            f"{type(estimator).__name__} was fitted without a context beside X, so it cannot take "
            "one now: pass context to fit too."
        )
    table = _as_table(X)
    if is_output and estimator.keep_context:
        return table
    context = familiar(context)
    if np.ndim(context) not in (1, 2) or len(context) != len(table):
        raise ValueError(
            f"context needs a value, or a row of values, for each of the {len(table)} rows of X; "
            f"got shape {np.shape(context)}."
        )
    columns = pd.DataFrame(context).infer_objects()
    names = _names(table, columns.columns.tolist() if is_start else list(estimator._beside))
    if is_start:
        estimator._beside = tuple(names)
    elif len(names) != columns.shape[1]:
        raise ValueError(f"context had {len(names)} columns in fit; got {columns.shape[1]}.")
    elif set(columns.columns) == set(names):
        columns = columns[names]
    joined = table.copy(deep=False)
    # By position, as y is.
    for name, (_, column) in zip(names, columns.items(), strict=True):
        joined[name] = column.array
    if isinstance(table.columns, pd.RangeIndex):
        joined.columns = pd.RangeIndex(joined.shape[1])
    return joined


def _as_table(X: Any) -> pd.DataFrame:
    X = familiar(X)
    if isinstance(X, pd.DataFrame):
        return X
    values = check_array(X, dtype=None, ensure_all_finite=False)
    # NumPy would turn the numbers of a mixed list into text.
    values = np.array(X, dtype=object) if values.dtype.kind in "US" else values
    return pd.DataFrame(values, copy=False).infer_objects()


def _names(table: pd.DataFrame, wanted: list[Any]) -> list[Any]:
    """Names of the table's own kind that it does not have yet."""
    if not all(isinstance(name, str) for name in table.columns):
        numbers = [name for name in table.columns if isinstance(name, int | np.integer)]
        first = max([table.shape[1], *(int(number) + 1 for number in numbers)])
        return list(range(first, first + len(wanted)))
    names: list[Any] = []
    for at, name in enumerate(wanted):
        if not isinstance(name, str):
            name = "context" if len(wanted) == 1 else f"context{at}"
        while name in table.columns or name in names:
            name += "'"
        names.append(name)
    return names


def _missing_context(estimator: Any, method: str) -> ValueError:
    return ValueError(
        f"{type(estimator).__name__} was fitted with a context beside X, so {method} needs "
        "context= too. scikit-learn's named scorers and cross_val_predict do not pass it on: "
        "leave scoring at None, or make the context a column of X."
    )
