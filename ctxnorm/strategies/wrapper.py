"""The base class of the strategies that wrap a classifier."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from ctxnorm.classifiers.inputs import read_classes
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.core.columns import Columns, as_frame, locate
from ctxnorm.core.containers import as_array
from ctxnorm.core.contexts import Bins, ContextEncoder
from ctxnorm.core.estimator_text import scoring_by_class
from ctxnorm.core.messages import listed
from ctxnorm.migrations.wrappers import upgraded_wrapper
from ctxnorm.strategies.accumulator import (
    KeptRows,
    Rows,
    check_forget,
    class_codes,
    labels_with_gaps,
)
from ctxnorm.strategies.routing import Request, TakesContext, takes_context


class ContextualWrapper(TakesContext, ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Reads the context, and hands the other columns to the wrapped classifier.

    Rows that arrive after `fit` are kept as the user gave them, since a wrapped classifier may
    read any column. Of the training rows, only their number in each context is kept.
    """

    __metadata_request__predict: ClassVar[Request] = {"context": True}
    __metadata_request__predict_proba: ClassVar[Request] = {"context": True}
    __metadata_request__score: ClassVar[Request] = {"context": True}

    # As in `ContextualTransformer`.
    assumes_class_mix: Any = False
    needs_known_contexts: Any = False

    estimator: Any = None
    context: Columns
    bins: Bins
    keep_context: bool

    @property
    def contexts_(self) -> pd.Index:
        check_is_fitted(self)
        return self._encoder.labels()

    @takes_context
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, context: Any = None) -> float:
        """The accuracy of `predict`, which gets X and `context`."""
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self._wrapped()).input_tags.allow_nan
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_wrapper(state))

    def _check_beside(self) -> None:
        super()._check_beside()
        # Such a step requests the context, and would silently take all rows for one.
        for name, step in self.get_params().items():
            if isinstance(step, TakesContext) and vars(step).get("context", ()) is None:
                raise ValueError(
                    f"{type(self).__name__} does not pass a context beside X on to its step "
                    f"{name!r}: put that step before it in a pipeline, or make the context a "
                    "column of X."
                )

    def _wrapped(self) -> Any:
        return (
            NearestNeighborClassifier()
            if self.estimator is None
            else scoring_by_class(self.estimator)
        )

    def _read_training(self, X: Any, y: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The table, and each row's context as a code and its target."""
        frame = as_frame(self, X, reset=True)
        targets = self._read_targets(y, len(frame))
        positions = locate(frame, self._context_columns(), argument="context")
        self._features = [at for at in range(frame.shape[1]) if at not in positions]
        if not self._features:
            raise ValueError(f"X is all context, with n_features = {frame.shape[1]}.")
        self._encoder = ContextEncoder(frame, positions, self.bins)
        contexts = self._encoder.learn(frame)
        if continuous := self._encoder.continuous_columns(frame):
            raise self._encoder.continuous_error(continuous, len(frame), "bins, such as bins=5")
        self._training_rows, self._kept = np.bincount(contexts), KeptRows()
        # The codes of the contexts that `update` has seen.
        self._updated: frozenset[int] = frozenset()
        return frame, contexts, targets

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        """Each row's class, as a code."""
        self.classes_, classes = read_classes(self, y, n_rows)
        return classes

    def _read_queries(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return as_frame(self, X, reset=False)

    def _encode_queries(self, frame: pd.DataFrame, unseen: str | None) -> np.ndarray:
        """Each row's context as a code. With ``unseen="error"``, a new context is refused."""
        codes, new = self._encoder.encode(frame)
        if len(new) and unseen == "error":
            raise self._encoder.unseen_error(new)
        return codes

    def _read_later_rows(self, X: Any, y: Any, forget: Any) -> tuple[Rows, pd.Index]:
        """Check the arguments of `update`. Returns the rows, and the contexts that are new."""
        frame = self._read_queries(X)
        check_forget(forget)
        check_consistent_length(frame, y)
        codes, new = self._encoder.encode(frame)
        lost = np.unique(codes[self._kept.lost(codes)])
        if len(lost):
            raise ValueError(
                f"This model has kept nothing of the earlier rows of {listed(self.contexts_[lost])}"
                ": fit it again to update that context."
            )
        classes = None if y is None else class_codes(labels_with_gaps(y), self.classes_)
        return Rows.of(frame, codes, classes), new

    def _remember(self, rows: Rows, new: pd.Index, forget: float) -> None:
        """Keep the rows of `update`, once nothing can refuse them any more."""
        self._kept = self._kept.added(rows, float(forget))
        self._updated |= set(rows.codes.tolist())
        self._encoder.add(new)

    def _remember_adapted(self, rows: Rows) -> None:
        """Keep the rows from which `adapt` has learned, so that `update` can go on from them."""
        is_first = ~np.isin(rows.codes, list(self._updated))
        if is_first.any():
            self._kept = self._kept.started(rows.taken(is_first))
        if not is_first.all():
            self._kept = self._kept.added(rows.taken(~is_first))

    def _updated_copy(self, model: Any, frame: pd.DataFrame, y: Any, forget: float) -> Any:
        """The wrapped model after `update` of its steps, which only `keep_context` lets through."""
        if not self.keep_context:
            return model
        # A copy, since a later step may refuse the rows.
        model = deepcopy(model)
        _call_steps(model, "update", self._handed_on(frame), y, forget)
        return model

    def _is_as_trained(self, code: int) -> bool:
        """Whether a context is from training, and forgetting has not let later rows outweigh it."""
        sizes = self._training_rows
        return code < len(sizes) and not self._kept.memory(code).outweighs(sizes[code])

    def _as_stranger(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of one context, under a name that no step has learned, if one can be made."""
        encoder = self._encoder
        for level, at in enumerate(encoder.positions):
            name = None if at in encoder.edges else _beyond(encoder.known.get_level_values(level))
            if name is not None:
                table = table.copy(deep=False)
                table.isetitem(at, pd.Index([name] * len(table)))
                break
        return table

    def _as_fitted(self, frame: pd.DataFrame) -> Any:
        """The table in the form that `fit` was given: a DataFrame, or an array."""
        has_names = hasattr(self, "feature_names_in_") or self._other_names
        return frame if has_names else as_array(frame)

    def _names(self, codes: np.ndarray, new: pd.Index) -> pd.Index:
        """The contexts as a user knows them, from what the encoder gave."""
        return self._encoder.labels(self._encoder.keys(codes, new))

    def _handed_on(self, frame: pd.DataFrame) -> Any:
        """What the wrapped classifier sees: an array, unless the columns have names."""
        columns = frame if self.keep_context else frame.iloc[:, self._features]
        return columns if hasattr(self, "feature_names_in_") else as_array(columns)


class FitArguments(NamedTuple):
    """The keywords for a wrapped classifier's `fit`, and the weights for the wrapper itself."""

    given: Mapping[str, Any]
    weights: np.ndarray

    def taken(self, rows: Any) -> "FitArguments":
        """For some of the rows. A value that does not have one entry a row stays whole."""
        given = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == self.weights.shape else value
            for name, value in self.given.items()
        }
        return FitArguments(given, self.weights[rows])


class RoutingWrapper(ContextualWrapper):
    """A wrapper that passes the keywords of its `fit` on to the wrapped classifier.

    `fit` does not name `sample_weight`: bagging would take that for a promise, and hand weights
    to a wrapped classifier that takes none.
    """

    __metadata_request__fit: ClassVar[Request] = {"sample_weight": None}

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn that `fit` takes what the wrapped classifier's `fit` requests.

        Returns
        -------
        MetadataRouter
        """
        own = super().get_metadata_routing()
        if self._own_request() is None:
            # It then follows the classifier, whose request alone decides.
            own.fit.add_request(param="sample_weight", alias=False)
        router = MetadataRouter(owner=type(self).__name__).add_self_request(own)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self._wrapped(), method_mapping=mapping)

    def _own_request(self) -> bool | str | None:
        """What `set_fit_request` has said of the weights."""
        return super().get_metadata_routing().fit.requests["sample_weight"]

    def _fit_arguments(self, fit_params: Mapping[str, Any], n_rows: int) -> FitArguments:
        given = {name: value for name, value in fit_params.items() if value is not None}
        weights = given.get("sample_weight")
        if given and get_config()["enable_metadata_routing"]:
            given = dict(process_routing(self, "fit", **given).estimator.fit)
            if self._own_request() is None:
                weights = given.get("sample_weight")
            elif self._own_request() is False:
                weights = None
        return FitArguments(given, _checked_weights(weights, n_rows))


def _checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows)
    values = np.asarray(weights, dtype=np.float64)
    is_usable = np.isfinite(values).all() and (values >= 0).all() and values.any()
    if values.shape != (n_rows,) or not is_usable:
        raise ValueError(
            f"sample_weight needs a number of at least 0 for each of the {n_rows} rows, "
            "and one above 0."
        )
    return values


def adapt_steps(model: Any, X: Any) -> None:
    """Adapt every step that can, to the rows as they reach it."""
    _call_steps(model, "adapt", X)


def _call_steps(model: Any, method: str, X: Any, *arguments: Any) -> None:
    if hasattr(model, method):
        getattr(model, method)(X, *arguments)
    elif isinstance(model, Pipeline):
        *transformers, last = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in transformers:
            _call_steps(step, method, X, *arguments)
            X = step.transform(X)
        _call_steps(last, method, X, *arguments)


def _beyond(known: pd.Index) -> Any:
    """A value of the same kind that is none of these, or None."""
    if known.dtype.kind in "iuf":
        return 2 * max(abs(value) for value in known.tolist()) + 1
    if known.dtype.kind in "mM":
        return known.max() + pd.Timedelta(days=1)
    names = [value for value in known.tolist() if isinstance(value, str)]
    return max(names, key=len) + "'" if names else None
