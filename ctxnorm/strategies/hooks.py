"""How a strategy's work is done: by its three hooks, or by a built-in for all contexts at once.

`ContextualTransformer` handles tables, contexts and later rows, and leaves the arithmetic to a
worker. A worker keeps nothing: all that it learns goes into its strategy's attributes.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.contexts import rows_by_context
from ctxnorm.kernels.moments import Moments, grouped_moments
from ctxnorm.strategies.accumulator import KeptMoments, Rows

HOOKS = ("fit_reference", "estimate_context", "transform_context")
_WITHDRAWN_HOOKS = ("fit_arrays", "transform_arrays")


class EstimateList(tuple[Any, ...]):
    """One estimate for each context. A built-in strategy may keep a table with these methods."""

    def of_contexts(self, codes: np.ndarray) -> "EstimateList":
        return EstimateList(self[code] for code in codes)

    def extended(self, more: "EstimateList") -> "EstimateList":
        return EstimateList(self + more)


class AllContexts:
    """The worker that a built-in strategy supplies, with the results of its hooks but faster."""

    #: The hooks that the strategy's class has redefined.
    overridden: frozenset[str] = frozenset()
    #: Whether a context's estimate comes from its own rows. If so, it must have `estimate`.
    reads_new_rows = False

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy

    def fit(self, frame: pd.DataFrame, y: np.ndarray | None) -> None:
        """Learn the contexts of the training rows, what they share, and their estimates."""
        X, codes, y = self.strategy._reference_input(frame, y)
        self.fit_rows(X, codes, y)
        if self.needs_only_moments():
            moments = grouped_moments(X, codes, self.strategy.n_contexts_)
            self.strategy._accumulator = KeptMoments(moments)
        elif self.reads_new_rows:
            self.strategy._remember(Rows.of(X, codes, self.class_codes(y)))

    def fit_rows(self, X: np.ndarray, codes: np.ndarray, y: np.ndarray | None) -> None:
        """A built-in strategy estimates the training contexts along with the reference."""
        self.strategy.fit_reference(X, codes, y)

    def needs_only_moments(self) -> bool:
        """Whether `estimate` of the fitted strategy can do without rows."""
        return False

    def lacking(self) -> np.ndarray:
        """Marks each (context, feature) that had no value, if its estimates have `of_cells`."""
        return np.zeros((0, 0), dtype=bool)

    def class_codes(self, y: Any) -> np.ndarray | None:
        """The classes as codes, if they bear on a context's estimate."""
        return None

    def estimate(self, evidence: Rows | Moments, keys: pd.Index) -> Any:
        """The estimates of the contexts `keys`, from their rows or moments, coded from 0."""
        raise NotImplementedError

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """The output for a table's features. By default, no context has an estimate."""
        return self.strategy.transform_context(self.strategy._matrix(frame), None)


class ThroughHooks(AllContexts):
    """The worker that calls a strategy's hooks, one context at a time.

    Unless `estimate_context` is overridden, estimates still come from the built-in strategy that
    it extends, which may use more than that hook sees, such as the rows' classes.
    """

    def __init__(self, built_in: AllContexts, overridden: frozenset[str]) -> None:
        super().__init__(built_in.strategy)
        self.overridden = overridden
        self._has_own_estimates = "estimate_context" in overridden
        self.reads_new_rows = self._has_own_estimates or built_in.reads_new_rows
        inherits_estimates = built_in.reads_new_rows and not self._has_own_estimates
        self._estimator = built_in if inherits_estimates else None

    def fit_rows(self, X: np.ndarray, codes: np.ndarray, y: np.ndarray | None) -> None:
        strategy = self.strategy
        strategy.fit_reference(X, codes, y)
        if self._has_own_estimates or not strategy._context_estimates:
            strategy._context_estimates = self._each(X, codes, strategy.n_contexts_)
        if self._has_own_estimates or strategy._pooled_estimate is None:
            is_needed = strategy.unseen == "global"
            strategy._pooled_estimate = self._each(X, one_context(X), 1) if is_needed else None
        if "transform_context" in self.overridden:
            rows = np.flatnonzero(codes == codes[0])
            width = self.apply(X[rows], codes[rows], strategy._context_estimates).shape[1]
            strategy._new_width = None if width == X.shape[1] else width

    def needs_only_moments(self) -> bool:
        return self._estimator is not None and self._estimator.needs_only_moments()

    def lacking(self) -> np.ndarray:
        return self._estimator.lacking() if self._estimator else super().lacking()

    def class_codes(self, y: Any) -> np.ndarray | None:
        return self._estimator.class_codes(y) if self._estimator else None

    def estimate(self, evidence: Rows | Moments, keys: pd.Index) -> Any:
        if self._estimator:
            return self._estimator.estimate(evidence, keys)
        assert isinstance(evidence, Rows)
        return self._each(evidence.X, evidence.codes, len(keys))

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        strategy = self.strategy
        codes, new = strategy._encoder.encode(frame)
        X = strategy._hook_input(frame, codes)
        output = self.apply(X, *strategy._estimates_for(codes, new, lambda rows: X[rows]))
        self._check_shape(output, len(X), strategy._new_width or X.shape[1])
        return strategy._hook_output(frame, output.astype(X.dtype, copy=False))

    def apply(self, X: np.ndarray, codes: np.ndarray, estimates: Any) -> np.ndarray:
        """A new array, from `transform_context` on the rows of each context."""
        return self._gathered(
            (rows, self.strategy.transform_context(_take(X, rows), _of_context(estimates, code)))
            for code, rows in rows_by_context(codes).items()
        )

    def _each(self, X: np.ndarray, codes: np.ndarray, n_contexts: int) -> EstimateList:
        """A context without rows, as a baseline can leave one, is estimated from all."""
        rows = rows_by_context(codes)
        return EstimateList(
            self.strategy.estimate_context(_take(X, rows[code]) if code in rows else X)
            for code in range(n_contexts)
        )

    def _gathered(self, parts: Iterable[tuple[np.ndarray, Any]]) -> np.ndarray:
        """One array in the rows' own order, from pairs of positions and their output."""
        rows, outputs = zip(*((rows, np.asarray(part)) for rows, part in parts), strict=True)
        width = max(outputs[0].shape[1:], default=1) or 1
        for own, output in zip(rows, outputs, strict=True):
            self._check_shape(output, len(own), width)
        return np.concatenate(outputs)[np.argsort(np.concatenate(rows))]

    def _check_shape(self, output: np.ndarray, *shape: int) -> None:
        if output.shape != shape:
            raise ValueError(
                f"{type(self.strategy).__name__}.transform_context must return an array of shape "
                f"{shape}; got {output.shape}."
            )


def withdrawn_hooks(kind: type) -> list[str]:
    """The methods of a class that look like hooks, and that nothing calls."""
    return [hook for hook in _WITHDRAWN_HOOKS if hasattr(kind, hook)]


def refuse_withdrawn_hooks(kind: type) -> None:
    """Refuse a strategy whose author expects such methods to be called."""
    if hooks := withdrawn_hooks(kind):
        raise ValueError(
            f"{kind.__name__} defines {' and '.join(hooks)}, which ctxnorm does not call: learn "
            "what all contexts share in fit_reference(X, context, y), describe one context in "
            "estimate_context(X), and transform its rows in transform_context(X, estimate)."
        )


def one_context(X: np.ndarray) -> np.ndarray:
    """The codes that put all rows in one context."""
    return np.zeros(len(X), dtype=np.intp)


def _of_context(estimates: Any, code: int) -> Any:
    if isinstance(estimates, EstimateList):
        return estimates[code]
    return estimates.of_contexts(np.array([code]))


def _take(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    part = X[rows]
    part.flags.writeable = False
    return part
