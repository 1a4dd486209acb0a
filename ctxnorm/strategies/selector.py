"""Strategy 3: contextual classifier selection."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.inputs import read_outcomes
from ctxnorm.classifiers.neighbors import NearestNeighborRegressor
from ctxnorm.classifiers.scores import probabilities_of, scores_for_classes
from ctxnorm.core.columns import Columns
from ctxnorm.core.contexts import UNSEEN, Bins, rows_by_context
from ctxnorm.core.messages import check_choice, check_count, listed, warn
from ctxnorm.core.rows import content_order
from ctxnorm.strategies.accumulator import Rows, class_codes, labels_with_gaps, take_rows
from ctxnorm.strategies.routing import takes_context
from ctxnorm.strategies.wrapper import FitArguments, RoutingWrapper, adapt_steps


class ContextualSelector(RoutingWrapper):
    """A classifier for each context, and one pooled over all rows for those that have none.

    Rows never affect each other. A context that is too small to fit gets the pooled classifier,
    with a warning. A context never predicts a class that it lacked in training.

    Parameters
    ----------
    estimator : classifier, optional
        By default `NearestNeighborClassifier`. It does not see the context columns.
    context, bins
        See `ContextualTransformer`.
    unseen : {"global", "estimate", "error"}
        A new context gets the pooled classifier, or an error. Its rows have no classes to fit, so
        "estimate" is taken as "global". `update` takes labelled rows of it.
    min_rows : int
        The fewest training rows that earn a context its own classifier.
    keep_context : bool
        Hand the context columns on to `estimator`, and `adapt` and `update` to the pooled one.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    contexts_ : pandas.Index of shape (n_contexts,)
    estimators_ : list of length n_contexts
        The fitted classifier that serves each context.
    pooled_ : classifier

    See Also
    --------
    ContextualAdjuster : Keeps one classifier, and corrects its answers in each context.

    References
    ----------
    P. Turney, "Robust Classification with Context-Sensitive Features", IEA/AIE-93, 268-276.

    Examples
    --------
    >>> import pandas as pd
    >>> train = pd.DataFrame({"site": list("aaabbb"), "x": [0, 1, 9, 0, 1, 9]})
    >>> model = ContextualSelector(context="site").fit(train, [0, 0, 1, 1, 1, 0])
    >>> model.predict(pd.DataFrame({"site": ["a", "b"], "x": [8, 8]})).tolist()
    [1, 0]
    """

    needs_known_contexts = True
    _kind = "classifier"

    def __init__(
        self,
        estimator: Any = None,
        *,
        context: Columns = None,
        bins: Bins = None,
        unseen: str = "global",
        min_rows: int = 3,
        keep_context: bool = False,
    ) -> None:
        self.estimator = estimator
        self.context = context
        self.bins = bins
        self.unseen = unseen
        self.min_rows = min_rows
        self.keep_context = keep_context

    @takes_context
    @whole_or_unfitted
    def fit(self, X: Any, y: Any, *, context: Any = None, **fit_params: Any) -> Self:
        """Fit the pooled classifier, then one for each context.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The features and the context columns.
        y : array-like of shape (n_rows,)
        context : array-like of shape (n_rows,) or (n_rows, n_context_columns), optional
            Each row's context, if that is no column of X.
        **fit_params
            For the `fit` of `estimator`, such as ``sample_weight``. Each classifier gets the
            values of its own rows. Under metadata routing, it gets what it requests.

        Returns
        -------
        self
        """
        check_choice("unseen", self.unseen, UNSEEN)
        check_count("min_rows", self.min_rows, least=1)
        frame, contexts, targets = self._read_training(X, y)
        features, labels = self._handed_on(frame), self._labels(targets)
        arguments = self._fit_arguments(fit_params, len(frame))
        self.pooled_ = clone(self._wrapped()).fit(features, labels, **arguments.given)
        self.estimators_ = [
            self._fit_context(take_rows(features, rows), labels[rows], arguments.taken(rows))
            for rows in rows_by_context(contexts).values()
        ]
        too_small = np.array([model is self.pooled_ for model in self.estimators_])
        if too_small.any() and self._encoder.names:
            warn(
                f"Context {listed(self._encoder.names)} has too few rows for a {self._kind} of "
                f"its own in {listed(self.contexts_[too_small])}, which gets the pooled one.",
                topic="pooled classifier",
            )
        return self

    @takes_context
    def adapt(self, X: Any, *, context: Any = None) -> Self:
        """Take up the new contexts of unlabelled rows, so that ``unseen="error"`` accepts them.

        Such rows cannot fit a model, so these contexts get the pooled one until `update` brings
        labelled rows of them.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            With the columns of `fit`.
        context : array-like of shape (n_rows,) or (n_rows, n_context_columns), optional
            Each row's context, if that is no column of X.

        Returns
        -------
        self
        """
        frame = self._read_queries(X)
        new = self._encoder.encode(frame).new
        if self.keep_context:
            adapt_steps(self.pooled_, self._handed_on(frame))
        self._take_up(new, self.pooled_)
        return self

    @takes_context
    def update(self, X: Any, y: Any = None, forget: float = 0.0, *, context: Any = None) -> Self:
        """Add labelled rows to their contexts as they arrive, and fit those contexts' models anew.

        A context's model is fitted on a sample of at most 1,000 remembered rows, once there are
        `min_rows` of them. The pooled model is not fitted again. A refused call changes nothing.

        The training rows are not kept. A context that has a model of its own from them therefore
        keeps it, until `forget` has left them less weight than its later rows. Without `forget`,
        labelled rows of such a context are refused.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            With the columns of `fit`.
        y : array of shape (n_rows,), optional
            As in `fit`, with None or NaN for a row that has none. Such a row is treated as by
            `adapt`, and causes no forgetting.
        forget : float
            From 0 up to but not including 1. Each row multiplies the weight of its context's
            earlier rows by ``1 - forget``, so that about ``1 / forget`` rows are remembered.
        context : array-like of shape (n_rows,) or (n_rows, n_context_columns), optional
            Each row's context, if that is no column of X.

        Returns
        -------
        self
        """
        rows, new = self._read_later_rows(X, None, forget)
        check_consistent_length(rows.X, y)
        labels = np.full(len(rows.X), None) if y is None else labels_with_gaps(y)
        has_label = ~pd.isna(labels)
        pooled = self._updated_copy(self.pooled_, rows.X, y, forget)
        if not has_label.any():
            self._take_up(new, pooled)
            return self
        frame, codes, _ = rows.taken(has_label)
        present = np.unique(codes)
        trained = [code for code in present if self._keeps_its_model(code)]
        if trained and not forget:
            raise ValueError(
                f"Context {listed(self.contexts_[trained])} has its {self._kind} from training "
                "rows that were not kept: fit again with all rows, or pass forget to replace them."
            )
        # A cell that cannot be read would otherwise spoil every later update.
        pooled.predict(self._handed_on(frame))
        # The target is kept as a last column, since an outcome is no class code.
        targets = pd.Series(self._later_targets(labels[has_label]), index=frame.index)
        table = pd.concat([frame, targets], axis=1, ignore_index=True)
        self._kept = self._kept.added(Rows.of(table, codes), float(forget))
        self._take_up(new, pooled)
        renewed = [code for code in present.tolist() if not self._keeps_its_model(code)]
        for code in renewed:
            self.estimators_[code] = self._fit_remembered(code, frame.columns)
        self._updated |= set(renewed)
        return self

    @takes_context
    def predict(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Each row's answer from its context's model."""
        n_rows, routes = self._routes(X)
        labels = np.empty(n_rows, dtype=self._answer_type())
        for rows, model, features in routes:
            labels[rows] = model.predict(features)
        return labels

    @available_if(lambda self: hasattr(self._wrapped(), "predict_proba"))
    @takes_context
    def predict_proba(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Probabilities with columns as `classes_`, and 0 for a class that the context lacked."""
        n_rows, routes = self._routes(X)
        probabilities = np.zeros((n_rows, len(self.classes_)))
        for rows, model, features in routes:
            probabilities[rows] = probabilities_of(model, features, self.classes_)
        return probabilities

    @available_if(lambda self: self._kind == "classifier")
    @takes_context
    def class_scores(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Graded scores for `ContextualAdjuster`, and -inf for a class that the context lacked."""
        n_rows, routes = self._routes(X)
        scores = np.empty((n_rows, len(self.classes_)))
        for rows, model, features in routes:
            scores[rows] = scores_for_classes(model, features, self.classes_)
        return scores

    def _labels(self, targets: np.ndarray) -> np.ndarray:
        return self.classes_[targets]

    def _later_targets(self, y: np.ndarray) -> np.ndarray:
        return class_codes(y, self.classes_)

    def _answer_type(self) -> np.dtype:
        return self.classes_.dtype

    def _constant(self) -> Any:
        return DummyClassifier()

    def _take_up(self, new: pd.Index, pooled: Any) -> None:
        """Give the new contexts, and all that have no model of their own, this pooled one."""
        self._encoder.add(new)
        models = [pooled if model is self.pooled_ else model for model in self.estimators_]
        self.estimators_, self.pooled_ = [*models, *[pooled] * len(new)], pooled

    def _keeps_its_model(self, code: int) -> bool:
        """Whether it has one of its own from training, which later rows do not outweigh."""
        is_trained = code not in self._updated and self._is_as_trained(code)
        return is_trained and self.estimators_[code] is not self.pooled_

    def _fit_remembered(self, code: int, columns: pd.Index) -> Any:
        table = self._kept.memory(code).sample
        # So that it does not matter how the rows were split over calls.
        table = table.iloc[content_order(table)]
        features = self._handed_on(table.iloc[:, :-1].set_axis(columns, axis=1))
        labels = self._labels(table.iloc[:, -1].to_numpy())
        return self._fit_context(features, labels, FitArguments({}, np.ones(len(table))))

    def _fit_context(self, features: Any, labels: np.ndarray, arguments: FitArguments) -> Any:
        if np.count_nonzero(arguments.weights) < self.min_rows:
            return self.pooled_
        if (labels == labels[0]).all():
            return self._constant().fit(features, labels)
        try:
            model = clone(self._wrapped()).fit(features, labels, **arguments.given)
            model.predict(take_rows(features, np.arange(1)))
        except ValueError:
            # The same settings worked on all rows, so these are too few: under k, for example.
            return self.pooled_
        return model

    def _routes(self, X: Any) -> tuple[int, Iterator[tuple[np.ndarray, Any, Any]]]:
        """The number of rows; and for each classifier its rows, itself and their features."""
        frame = self._read_queries(X)
        codes = self._encode_queries(frame, self.unseen)
        models, features = [*self.estimators_, self.pooled_], self._handed_on(frame)
        routes = rows_by_context(np.minimum(codes, len(self.estimators_))).items()
        return len(frame), ((rows, models[at], take_rows(features, rows)) for at, rows in routes)


class RegressionSelector(RegressorMixin, ContextualSelector):
    """A regressor for each context, and one pooled over all rows for those that have none.

    Parameters
    ----------
    estimator : regressor, optional
        By default `NearestNeighborRegressor`. It does not see the context columns.
    context, bins, unseen, min_rows, keep_context
        See `ContextualSelector`.

    Attributes
    ----------
    contexts_ : pandas.Index of shape (n_contexts,)
    estimators_ : list of length n_contexts
        The fitted regressor that serves each context.
    pooled_ : regressor

    See Also
    --------
    ContextualSelector : The same for classes.

    Examples
    --------
    >>> import pandas as pd
    >>> train = pd.DataFrame({"site": list("aaabbb"), "x": [0, 1, 9, 0, 1, 9]})
    >>> model = RegressionSelector(context="site").fit(train, [0, 0.5, 4.5, 9, 8, 0.25])
    >>> model.predict(pd.DataFrame({"site": ["a", "b"], "x": [8, 8]})).tolist()
    [4.5, 0.25]
    """

    _kind = "regressor"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = None
        return tags

    def _wrapped(self) -> Any:
        return NearestNeighborRegressor() if self.estimator is None else self.estimator

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        return read_outcomes(self, y, n_rows)

    def _labels(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _later_targets(self, y: np.ndarray) -> np.ndarray:
        return read_outcomes(self, y, len(y))

    def _answer_type(self) -> np.dtype:
        return np.dtype(np.float64)

    def _constant(self) -> Any:
        # The mean of equal values can miss them by rounding.
        return DummyRegressor(strategy="median")
