"""The contract of a strategy: three hooks, and what the base class makes of them."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_consistent_length

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.core.columns import Columns
from ctxnorm.core.contexts import Bins, ContextEncoder, rows_by_context
from ctxnorm.core.messages import collect_warnings, listed, warn
from ctxnorm.migrations.strategies import upgraded_strategy
from ctxnorm.strategies.disclosure import USES_ALL_ROWS, USES_NEW_ROWS, disclose
from ctxnorm.strategies.evidence import Evidence, KeptRows, Rows
from ctxnorm.strategies.row_memory import CAPACITY, check_forget
from ctxnorm.strategies.table_transformer import TableTransformer

CONTEXT_HOOKS = ("fit_reference", "estimate_context", "transform_context")
_ALL_HOOKS = (*CONTEXT_HOOKS, "fit_arrays", "transform_arrays")


class EstimateList(tuple[Any, ...]):
    """One estimate for each context. A built-in strategy may keep a table with these methods."""

    def of_context(self, code: int) -> Any:
        return self[code]

    def of_contexts(self, codes: np.ndarray) -> "EstimateList":
        return EstimateList(self[code] for code in codes)

    def extended(self, more: "EstimateList") -> "EstimateList":
        return EstimateList(self + more)


class ContextualTransformer(TableTransformer):
    """Base class of a strategy: write `estimate_context` and `transform_context`.

    The hooks see plain read-only arrays of floats, with NaN for a missing value. Checking,
    columns, feature names, new contexts, `adapt` and `update` are handled here. A context of
    training and a new one go through the same two hooks, and no context affects another.

    Parameters
    ----------
    context : str, int, list of these, or None
        The context columns of X, by name or position. None puts all rows in one context.
        A number that is one column's position and another's name is an error.
    bins : int, dict or list, optional
        Cut numeric context columns into this many intervals of equal count, learned in
        training. A dict or list gives a number for each column. Otherwise values are categories.
    unseen : {"error", "estimate", "global"}
        What a context that was not in training gets: an error; the estimate from its own rows in
        this call, so that one row's output depends on the others; or the estimate from all
        training rows as one context.
    keep_context : bool
        Keep the context columns in the output, for a later step.
    passthrough : str, int or list of these, optional
        Columns to leave as they are.

    Attributes
    ----------
    contexts_ : pandas.Index of shape (n_contexts_,)
        The contexts, in the order of their codes.
    n_contexts_ : int
        The number of known contexts, from training, `adapt` and `update`.

    See Also
    --------
    ctxnorm.testing.check_strategy : Looks for leaks and other faults in a strategy.
    ctxnorm.ablate : Tests whether a strategy helps.

    References
    ----------
    P. Turney, "Robust Classification with Context-Sensitive Features", IEA/AIE-93, 268-276.

    Examples
    --------
    >>> class Recenter(ContextualTransformer):
    ...     def fit_reference(self, X, context, y):
    ...         self.center_ = X.mean(axis=0)
    ...     def estimate_context(self, X):
    ...         return X.mean(axis=0)
    ...     def transform_context(self, X, estimate):
    ...         return X - estimate + self.center_
    >>> train = pd.DataFrame({"site": list("aabb"), "x": [0, 2, 10, 12]})
    >>> new = pd.DataFrame({"site": "c", "x": [100, 102]})
    >>> Recenter("site", unseen="estimate").fit(train).transform(new)["x"].tolist()
    [5.0, 7.0]
    """

    name: ClassVar[str | None] = None
    """The strategy's name in an ablation. By default the class name in snake case."""
    after: ClassVar[str | None] = "normalize"
    """The strategy that this one follows in an ablation; None runs it first."""
    needs_labels: Any = False
    """Whether fitting needs the classes."""
    uses_test_rows: Any = False
    """Whether `transform_context` looks across the rows that it is given."""
    assumes_class_mix: Any = True
    """Whether it would take a context's own mix of classes for an effect of that context."""
    needs_known_contexts: Any = False
    """Whether it has no effect in a context that training lacked."""
    memory_rows: int = CAPACITY
    """How many rows of each context are kept for `update`, where it needs rows."""

    # Marks a class whose hooks its own faster paths may stand in for. Not inherited.
    _is_built_in = True
    _context_estimates: Any = EstimateList()
    _pooled_estimate: Any = None
    # Under overridden array hooks, which keep the training contexts to themselves.
    _later_estimates = EstimateList()
    _n_adapted = 0
    # None until rows are kept, and in a model from an earlier release or from a file.
    _evidence: Evidence | None = None

    def __init__(
        self,
        context: Columns = None,
        *,
        bins: Bins = None,
        unseen: str = "error",
        keep_context: bool = False,
        passthrough: Columns = None,
    ) -> None:
        self.context = context
        self.bins = bins
        self.unseen = unseen
        self.keep_context = keep_context
        self.passthrough = passthrough

    def fit_reference(self, X: np.ndarray, context: np.ndarray, y: np.ndarray | None) -> None:
        """Learn what all contexts share, into attributes that end in an underscore. Optional.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)
            All training rows.
        context : ndarray of shape (n_rows,)
            Each row's context, as a code from 0 to ``n_contexts_ - 1``.
        y : ndarray of shape (n_rows,), or None
            Each row's class. Set `needs_labels` to be sure of it.
        """

    def estimate_context(self, X: np.ndarray) -> Any:
        """Describe one context, of training or new, without its labels. Optional.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)
            The context's rows; at least one.

        Returns
        -------
        object
            Anything that can be pickled. It is handed to `transform_context`.
        """

    def transform_context(self, X: np.ndarray, estimate: Any) -> np.ndarray:
        """Transform rows of one context.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)
        estimate : object
            What `estimate_context` returned for that context.

        Returns
        -------
        ndarray of shape (n_rows, n_features_out)
            Any number of columns, but the same for every context.
        """
        raise NotImplementedError(f"{type(self).__name__} must define transform_context.")

    def fit_arrays(self, X: np.ndarray, context: np.ndarray, y: np.ndarray | None) -> None:
        """Fit all training contexts at once, with the arguments of `fit_reference`.

        A strategy may override this and `transform_arrays` in place of the three hooks. A new
        context then gets a fresh copy, fitted on its rows alone; or, with `needs_labels`, on all
        training rows as one context.
        """
        self.fit_reference(X, context, y)
        # A built-in strategy has estimated the training contexts along with the reference.
        is_done = self._context_estimates and not self._overrides("estimate_context")
        if not is_done:
            self._context_estimates = _each(self.estimate_context, X, context, self.n_contexts_)

    def transform_arrays(self, X: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Transform rows of any known contexts at once. An override must keep the shape of X."""
        estimates = self._context_estimates
        if not (isinstance(estimates, EstimateList) or self._overrides("transform_context")):
            return estimates.apply(X, context)
        return self._gathered(
            (rows, self.transform_context(_take(X, rows), estimates.of_context(code)))
            for code, rows in rows_by_context(context).items()
        )

    @whole_or_unfitted
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the training rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The features and the context columns.
        y : array-like of shape (n_rows,), optional
            The classes, which a strategy with `needs_labels` requires.

        Returns
        -------
        self
        """
        frame = self._learn_columns(X)
        self._fit_frame(frame, self._labels(y, frame))
        return self

    def transform(self, X: Any) -> Any:
        """Transform the features.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            With the columns of `fit`. New contexts are treated as `unseen` says.

        Returns
        -------
        DataFrame or ndarray of shape (n_rows, n_columns_out)
            A DataFrame gives a DataFrame with the same index.
        """
        frame = self._checked(X)
        if self.uses_test_rows:
            disclose(USES_ALL_ROWS)
        return self._output(X, frame, self._transform_frame(frame))

    def adapt(self, X: Any) -> Self:
        """Learn the new contexts of unlabelled rows, so that single rows of them can follow.

        Known contexts stay as they are. Rows of one that an earlier call learned draw a warning.
        A strategy that needs nothing of a new context, such as the weighter, stays as it is.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            With the columns of `fit`.

        Returns
        -------
        self
        """
        frame = self._checked(X)
        if not (self._reads_new_rows() or self._overrides()):
            return self
        codes, new = self._encoder.encode(frame)
        warn_of_second_adapt(self._encoder, codes, self.n_contexts_ - self._n_adapted)
        if len(new):
            rows = Rows.of(self._hook_input(frame, codes), codes)
            self._add_estimates(self._estimate_new(rows.X, codes, new))
            if self._keeps_evidence():
                self._evidence = self._kept_evidence().started(
                    rows.taken(codes >= self.n_contexts_)
                )
            self._add_adapted(new)
        return self

    def update(self, X: Any, y: Any = None, forget: float = 0.0) -> Self:
        """Add rows to what is known of their contexts, which may be new or from training.

        Other contexts, and what all contexts share, stay as they are. Time and memory do not grow
        with the stream: the normalizer's "zscore" and "center" and the harmonizer keep weighted
        moments, which are exact. Other strategies keep up to `memory_rows` rows of each context,
        from `fit` on, and run `estimate_context` on them again. Beyond that number, or with
        `forget`, these are a sample in which a row's chance follows its weight.

        A strategy that needs nothing of a context's rows, such as the weighter, stays as it is.
        A refused call changes nothing.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            With the columns of `fit`.
        y : array-like of shape (n_rows,), optional
            The classes, with None or NaN for a row that has none. Only the normalizer's "mixture"
            and a `baseline` class use them.
        forget : float
            From 0 up to but not including 1. Each row multiplies the weight of all its context's
            earlier rows by ``1 - forget``, so that about ``1 / forget`` rows are remembered. The
            rows of one call count equally.

        Returns
        -------
        self
        """
        frame = self._checked(X)
        check_forget(forget)
        check_consistent_length(frame, y)
        if self._reads_new_rows():
            frame, classes = self._update_source(frame, y)
            if len(frame):
                self.__dict__.update(vars(copy(self)._add_update(frame, classes, float(forget))))
        elif self._overrides() and len(self._encoder.encode(frame).new):
            with collect_warnings():
                self.adapt(X)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_strategy(state))

    def _overrides(self, *hooks: str) -> bool:
        """Whether a subclass has redefined one of these hooks; by default, any."""
        own = type(self)
        built_in = next(kind for kind in own.__mro__ if "_is_built_in" in vars(kind))
        return any(
            getattr(own, hook) is not getattr(built_in, hook) for hook in hooks or _ALL_HOOKS
        )

    def _refits(self) -> bool:
        return self._overrides("fit_arrays") and not self._overrides("estimate_context")

    def _reads_new_rows(self) -> bool:
        """Whether a new context's estimate comes from its own rows."""
        return not self.needs_labels if self._refits() else self._overrides("estimate_context")

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        self._context_estimates = self._later_estimates = EstimateList()
        self._pooled_estimate, self._n_adapted, self._evidence = None, 0, None
        return super()._learn_columns(X)

    def _fit_frame(self, frame: pd.DataFrame, y: np.ndarray | None) -> None:
        self._fit_hooks(self._matrix(frame), self._learn_contexts(frame), y)

    def _fit_hooks(self, X: np.ndarray, codes: np.ndarray, y: np.ndarray | None) -> None:
        self.fit_arrays(X, codes, y)
        if self._pooled_estimate is None or self._overrides("estimate_context", "fit_arrays"):
            is_needed = self.unseen == "global" or (self._refits() and self.needs_labels)
            self._pooled_estimate = EstimateList([self._estimate(X, y)]) if is_needed else None
        if self._overrides("transform_context") and not self._overrides("transform_arrays"):
            rows = np.flatnonzero(codes == codes[0])
            width = self.transform_arrays(_take(X, rows), codes[rows]).shape[1]
            self._new_width = None if width == X.shape[1] else width
        if self._keeps_evidence() and not self._overrides("fit_arrays"):
            self._evidence = KeptRows(self.memory_rows).started(Rows.of(X, codes, self._coded(y)))

    def _keeps_evidence(self) -> bool:
        return self._reads_new_rows()

    def _kept_evidence(self) -> Evidence:
        return self._evidence or KeptRows(self.memory_rows, n_lost=self.n_contexts_)

    def _coded(self, y: Any) -> np.ndarray | None:
        """The classes as codes, if they bear on a context's estimate."""
        return None

    def _update_source(self, frame: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
        """The rows that `update` learns from, and their classes."""
        return frame, self._coded(y)

    def _add_update(self, frame: pd.DataFrame, classes: np.ndarray | None, forget: float) -> Self:
        codes, new = self._encoder.encode(frame)
        evidence, met = self._kept_evidence(), np.unique(codes)
        known = met[met < self.n_contexts_]
        self._check_can_update(known, evidence.lost(known))
        self._evidence = evidence.added(
            Rows.of(self._hook_input(frame, codes), codes, classes), forget
        )
        self._encoder = copy(self._encoder)
        # Where each context's estimate stands, once the renewed ones follow the present ones.
        places = np.arange(self.n_contexts_ + len(new))
        places[met] = self.n_contexts_ + np.arange(len(met))
        self._add_adapted(new)
        self._renew(self._evidence, met, places)
        return self

    def _check_can_update(self, known: np.ndarray, is_lost: np.ndarray) -> None:
        if is_lost.any():
            cause = (
                f"{type(self).__name__}.fit_arrays keeps what it learned of it to itself"
                if self._overrides("fit_arrays")
                else "a model file, or a pickle of an earlier release, lacks its earlier rows"
            )
            raise ValueError(
                f"Context {listed(self._encoder.labels()[known[is_lost]])} cannot be updated, "
                f"since {cause}: fit again, or give the rows a new context."
            )

    def _renew(self, evidence: Evidence, met: np.ndarray, places: np.ndarray) -> None:
        self._add_estimates(self._estimate_again(evidence, met))
        if self._overrides("fit_arrays"):
            n_trained = self.n_contexts_ - self._n_adapted
            self._later_estimates = self._later_estimates.of_contexts(
                places[n_trained:] - n_trained
            )
        else:
            self._context_estimates = self._context_estimates.of_contexts(places)

    def _estimate_again(self, evidence: Evidence, met: np.ndarray) -> Any:
        assert isinstance(evidence, KeptRows)
        X, codes, _ = evidence.of_contexts(met)
        return self._estimate_new(X, codes + self.n_contexts_, self._encoder.known[met])

    def _hook_input(self, frame: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
        return self._matrix(frame)

    def _transform_frame(self, frame: pd.DataFrame) -> np.ndarray:
        return self._transform_encoded(frame, *self._encoder.encode(frame))

    def _transform_encoded(
        self, frame: pd.DataFrame, codes: np.ndarray, new: pd.Index
    ) -> np.ndarray:
        X = self._hook_input(frame, codes)
        if len(new) and self.unseen == "estimate":
            if self._reads_new_rows():
                disclose(USES_NEW_ROWS)
            return copy(self)._add_estimates(self._estimate_new(X, codes, new))._run(X, codes)
        model, codes = self._pooling(codes, new)
        return model._run(X, codes)

    def _pooling(self, codes: np.ndarray, new: pd.Index) -> tuple[Self, np.ndarray]:
        """A strategy and codes under which all new contexts share the pooled estimate."""
        if not len(new):
            return self, codes
        if self.unseen == "error":
            raise self._encoder.unseen_error(new)
        if self._pooled_estimate is None:
            raise ValueError(f"unseen={self.unseen!r} was set after fitting: call fit again.")
        return copy(self)._add_estimates(self._pooled_estimate), np.minimum(codes, self.n_contexts_)

    def _estimate(self, X: np.ndarray, y: np.ndarray | None = None) -> Any:
        if not self._refits():
            return self.estimate_context(X)
        fresh = clone(self)
        fresh.n_contexts_ = 1
        fresh.fit_arrays(X, one_context(X), y)
        return fresh

    def _estimate_new(self, X: np.ndarray, codes: np.ndarray, new: pd.Index) -> Any:
        if self._refits() and self.needs_labels:
            if self._pooled_estimate is None:
                raise ValueError("New contexts need the fit on all rows: call fit again.")
            return EstimateList(self._pooled_estimate * len(new))
        is_new = codes >= self.n_contexts_
        return _each(self._estimate, X[is_new], codes[is_new] - self.n_contexts_, len(new))

    def _add_estimates(self, more: Any) -> Self:
        if self._overrides("fit_arrays"):
            self._later_estimates = self._later_estimates.extended(more)
        else:
            self._context_estimates = self._context_estimates.extended(more)
        return self

    def _add_adapted(self, new: pd.Index) -> None:
        self._encoder.add(new)
        self.n_contexts_, self._n_adapted = len(self._encoder), self._n_adapted + len(new)

    def _run(self, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if self._later_estimates:
            later = np.maximum(codes - (self.n_contexts_ - self._n_adapted), -1)
            output = self._gathered(
                (rows, self._run_part(_take(X, rows), codes[rows], at))
                for at, rows in rows_by_context(later).items()
            )
        else:
            output = np.asarray(self.transform_arrays(X, codes))
        self._check_shape(output, len(X), self._new_width or X.shape[1])
        return output.astype(X.dtype, copy=np.may_share_memory(output, X))

    def _run_part(self, X: np.ndarray, codes: np.ndarray, later: int) -> np.ndarray:
        if later < 0:
            return self.transform_arrays(X, codes)
        if self._refits():
            return self._later_estimates[later].transform_arrays(X, one_context(X))
        return self.transform_context(X, self._later_estimates[later])

    def _gathered(self, parts: Iterable[tuple[np.ndarray, Any]]) -> np.ndarray:
        """One array in the rows' own order, from pairs of positions and their output."""
        rows, outputs = zip(*((rows, np.asarray(part)) for rows, part in parts), strict=True)
        for own, output in zip(rows, outputs, strict=True):
            self._check_shape(output, len(own), max(outputs[0].shape[1:], default=1) or 1)
        return np.concatenate(outputs)[np.argsort(np.concatenate(rows))]

    def _check_shape(self, output: np.ndarray, *shape: int) -> None:
        if output.shape != shape:
            hook = (
                "transform_arrays" if self._overrides("transform_arrays") else "transform_context"
            )
            raise ValueError(
                f"{type(self).__name__}.{hook} must return an array of shape {shape}; "
                f"got {output.shape}."
            )


def warn_of_second_adapt(encoder: ContextEncoder, codes: np.ndarray, n_trained: int) -> None:
    """Warn of rows whose context is known, but not from training."""
    if len(again := np.unique(codes[(codes >= n_trained) & (codes < len(encoder))])):
        warn(
            f"Context {listed(encoder.labels()[again])} was learned by an earlier call of adapt, "
            "so these rows of it are ignored. To use all its rows, fit again and adapt once."
        )


def one_context(X: np.ndarray) -> np.ndarray:
    return np.zeros(len(X), dtype=np.intp)


def _each(
    estimate: Callable[[np.ndarray], Any], X: np.ndarray, codes: np.ndarray, n_contexts: int
) -> EstimateList:
    """A context without rows, as a baseline can leave one, is estimated from all."""
    rows = rows_by_context(codes)
    return EstimateList(
        estimate(_take(X, rows[at]) if at in rows else X) for at in range(n_contexts)
    )


def _take(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    part = X[rows]
    part.flags.writeable = False
    return part
