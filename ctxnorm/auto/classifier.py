"""The estimator that chooses how to use the context."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_consistent_length, column_or_1d

from ctxnorm import compat
from ctxnorm.auto.candidates import (
    Candidate,
    Entrant,
    blind_candidates,
    for_known_contexts,
    for_new_contexts,
)
from ctxnorm.auto.folds import (
    CodedRows,
    folds_of_known_contexts,
    folds_of_new_contexts,
    validation_sample,
)
from ctxnorm.auto.guests import Guest, UsersTable, check_candidates
from ctxnorm.auto.judge import Judge
from ctxnorm.auto.leaderboard import COLUMNS, Leaderboard
from ctxnorm.auto.validation import validate
from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.scores import probabilities_of
from ctxnorm.columns import Columns, feature_matrix
from ctxnorm.containers import as_array, familiar, inner_output
from ctxnorm.context import UNSEEN, Bins
from ctxnorm.estimator_text import seeded
from ctxnorm.messages import check_choice, collect_warnings, quoted, warn
from ctxnorm.statistics.measures import CLASSIFY, Measure
from ctxnorm.statistics.scorers import check_scoring, choose_measure
from ctxnorm.strategies.base import warn_of_second_adapt
from ctxnorm.strategies.disclosure import disclosures
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.strategies.wrapper import ContextualWrapper, take_rows
from ctxnorm.times import ordinal_times


class AutoContextClassifier(ContextualWrapper):
    """Choose, on the training rows, the pipeline that gains most from the context, or a blind one.

    With ``unseen="estimate"``, the output for a row of a new context may depend on the other
    rows of that context in the same call. Rows of known contexts never affect each other. A
    context with too few rows gets a context-blind answer, with a warning. Features must be
    numeric; gaps are filled from the nearest training row.

    One pipeline is chosen for new contexts, by holding contexts out, and one for known contexts,
    by holding rows out. The context is used only where its gain exceeds the noise.

    Parameters
    ----------
    context, bins
        See `ContextualTransformer`.
    same_class_mix : bool
        Your statement that every context holds the classes in the training proportions. It
        admits pipelines that rely on that, and they fail badly where it is untrue. Without it,
        a pipeline must also do no harm in contexts from which classes were removed.
    unseen : {"estimate", "global", "error"}
        A new context is learned from its rows, gets a context-blind answer, or is an error.
        See also `adapt`.
    random_state : int, RandomState or None
        Seeds the folds. The order of the rows never matters.
    candidates : dict, optional
        Your own classifiers or pipelines by name, which compete under the same rules. They are
        cloned, and get X and y as you give them. One that fails in new or in known contexts is
        left off that leaderboard, with a warning.
    scoring : str or scorer, optional
        The measure to choose by, as in `ablate`. By default accuracy.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    contexts_ : pandas.Index of shape (n_contexts,)
    choice_ : dict
        The pipelines for "new" and "known" contexts, and the context-blind "fallback".
    pipelines_ : dict
        Those pipelines, fitted, under the same keys. Each takes the same table as this classifier.
    leaderboard_ : DataFrame
        Every pipeline's validated `accuracy`, and that in `skewed` contexts and in `thinned` ones
        of the training mix. By the measure of `scoring`: its `score`, and its `gain` over the best
        context-blind pipeline, with the standard `error` of that gain.

    See Also
    --------
    ablate : Tests whether the context helps, with this classifier as one row if you wish.

    References
    ----------
    Turney (1993). Robust classification with context-sensitive features. IEA/AIE-93.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> site, y = np.repeat(np.arange(8), 30), np.tile([0, 1], 120)
    >>> X = pd.DataFrame({"site": site, "x": y + 3 * site**2 + random.normal(0, 0.1, 240)})
    >>> model = AutoContextClassifier("site").fit(X[site < 7], y[site < 7])
    >>> model.score(X[site == 7], y[site == 7])
    1.0
    >>> model.pipelines_["new"].score(X[site == 7], y[site == 7])
    1.0
    """

    # What a pickle gets that is older than the argument.
    candidates: Mapping[str, Any] | None = None
    scoring: Any = None

    def __init__(
        self,
        context: Columns = None,
        *,
        bins: Bins = None,
        same_class_mix: bool = False,
        unseen: str = "estimate",
        random_state: Any = 0,
        candidates: Mapping[str, Any] | None = None,
        scoring: Any = None,
    ) -> None:
        self.context = context
        self.bins = bins
        self.same_class_mix = same_class_mix
        self.unseen = unseen
        self.random_state = random_state
        self.candidates = candidates
        self.scoring = scoring

    @whole_or_unfitted
    @inner_output()
    def fit(self, X: Any, y: Any, groups: Any = None, times: Any = None) -> Self:
        """Validate the pipelines, and fit the chosen ones on all rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            The features and the context columns.
        y : array of shape (n_rows,)
            The classes.
        groups : array of shape (n_rows,), optional
            Rows with the same value stay together when known contexts are validated: give the
            speaker where the context is the speaker's sex.
        times : array of shape (n_rows,), optional
            Numbers or dates. Validation then trains only on rows before those that it tests.

        Returns
        -------
        self
        """
        check_choice("unseen", self.unseen, UNSEEN)
        if not isinstance(self.same_class_mix, bool | np.bool_):
            raise ValueError(f"same_class_mix must be True or False; got {self.same_class_mix!r}.")
        check_candidates({} if self.candidates is None else self.candidates)
        frame, contexts, classes = self._read_training(X, y)
        _refuse_text(frame.iloc[:, self._features])
        self._training_rows = np.bincount(contexts)
        imputer = NearestNeighborImputer(self.context)
        filled = imputer.fit_transform(self._as_fitted(frame))
        features = feature_matrix(pd.DataFrame(filled), self._features).astype(
            np.float64, copy=False
        )
        rows = self._in_order_of_content(frame, features, contexts, classes, groups, times)
        table = UsersTable(frame, self._as_fitted, self.classes_)
        failures: list[str] = []
        # What the candidates warn of or use is weighed by validation, and most are discarded.
        with collect_warnings(), disclosures():
            boards = self._leaderboards(rows, table, failures)
            self._fit_chosen(boards, rows, imputer, filled)
        for failure in failures:
            warn(failure)
        return self

    @inner_output()
    def adapt(self, X: Any) -> Self:
        """Learn the new contexts of unlabelled rows, so that single rows of them can follow.

        Those rows are then not smoothed. A context that is known, or has too few rows here,
        stays as it is.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            With the columns of `fit`.

        Returns
        -------
        self
        """
        frame = self._read_queries(X)
        codes, new = self._encoder.encode(frame)
        warn_of_second_adapt(self._encoder, codes, len(self._training_rows))
        if (rows := self._can_be_learned(codes)).any():
            _adapt(self.pipelines_["new"], take_rows(self._as_fitted(frame), rows))
            self._encoder.add(new[np.unique(codes[rows]) - len(self._encoder)])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities. A candidate of yours that has none gives 1 to the class it predicts.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            With the columns of `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            With columns as `classes_`.
        """
        return self._routed(X, partial(probabilities_of, classes=self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class, by the pipeline for its kind of context.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            With the columns of `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._routed(X, lambda pipeline, rows: pipeline.predict(rows))

    @inner_output()
    def predict_blind(self, X: Any) -> np.ndarray:
        """What the best context-blind pipeline says, to measure what the context adds.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            With the columns of `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table = self._as_fitted(self._read_queries(X))
        return np.asarray(self.pipelines_["fallback"].predict(table))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        compat.upgrade_auto(self)

    def _as_fitted(self, frame: pd.DataFrame) -> Any:
        """The table in the form that `fit` was given: a DataFrame, or an array."""
        has_names = hasattr(self, "feature_names_in_") or self._other_names
        return frame if has_names else as_array(frame)

    def _in_order_of_content(
        self, frame: pd.DataFrame, X: Any, contexts: Any, classes: Any, groups: Any, times: Any
    ) -> CodedRows:
        """So that nothing depends on the order in which the rows came."""
        keys, units = [*X.T, classes, contexts], np.arange(len(X))
        if groups is not None:
            check_consistent_length(frame, groups)
            units = pd.factorize(column_or_1d(groups), sort=True, use_na_sentinel=False)[0]
            keys.insert(0, units)
        if times is not None:
            check_consistent_length(frame, times)
            keys.insert(0, times := _places_in_time(times))
        if self.candidates:
            # These also see the gaps, and the numbers behind an interval.
            keys[:0] = [pd.factorize(column, sort=True)[0] for _, column in frame.items()]
        order = np.lexsort(keys)
        units = units if groups is None else units[order]
        times = times[order] if times is not None and times.any() else None
        return CodedRows(X[order], contexts[order], classes[order], units, order, times)

    def _leaderboards(
        self, all_rows: CodedRows, table: UsersTable, failures: list[str]
    ) -> dict[str, Leaderboard]:
        random, measure = check_random_state(self.random_state), self._measure(all_rows)
        rows, n_classes = validation_sample(all_rows, random), len(self.classes_)
        contextual = {"known": for_known_contexts(rows)}
        folds = {"known": folds_of_known_contexts(rows, random)}
        # Intervals cover all numbers, so none of them is ever new.
        if not (self._encoder.edges and len(self._encoder.positions) == 1):
            contextual["new"] = for_new_contexts(rows, same_class_mix=self.same_class_mix)
            folds["new"] = folds_of_new_contexts(rows, random, skew=not self.same_class_mix)
        guests, boards = [], {}
        for name, given in (self.candidates or {}).items():
            with _noting_failure(failures, name, "the leaderboards"):
                model = seeded(given, self.random_state)
                guests.append(Guest(name, model, table, rows, self._encoder.positions))
        for kind in filter(folds.get, ("new", "known")):
            judge = Judge(folds[kind], measure, n_classes)
            results = validate(blind_candidates(rows) + contextual[kind], judge)
            for guest in guests:
                with _noting_failure(failures, guest.name, f"the leaderboard of {kind} contexts"):
                    results[guest] = guest.validate(judge, is_known=kind == "known")
            boards[kind] = Leaderboard(results, judge)
        return boards

    def _measure(self, rows: CodedRows) -> Measure:
        scoring = "accuracy" if self.scoring is None else self.scoring
        check_scoring(scoring)
        measure = choose_measure(scoring, self.classes_[rows.classes], self.classes_)
        if measure.task != CLASSIFY:
            raise ValueError(f"scoring={scoring!r} judges numbers, but auto predicts classes.")
        return measure

    def _fit_chosen(
        self, boards: dict[str, Leaderboard], rows: CodedRows, imputer: Any, filled: Any
    ) -> None:
        picks: dict[str, tuple[Entrant, float]] = {"fallback": (blind_candidates(rows)[0], 1.0)}
        for kind, board in reversed(boards.items()):
            picks[kind] = (board.chosen, board.results[board.chosen].sharpness)
            picks["fallback"] = (board.blind, board.results[board.blind].sharpness)
        if "new" in boards and "known" not in boards:
            # The groups are the contexts. What suits new ones is the best evidence that there is.
            best, sharpness = picks["new"]
            best = best._replace(after=()) if isinstance(best, Candidate) else best
            picks["known"] = (best, sharpness)
        picks = {kind: picks.get(kind, picks["fallback"]) for kind in ("new", "known", "fallback")}
        fitted = {pick: self._fitted(*pick, rows, imputer, filled) for pick in set(picks.values())}
        self.pipelines_ = {kind: fitted[pick] for kind, pick in picks.items()}
        self.choice_ = {kind: str(pick[0]) for kind, pick in picks.items()}
        n_classes = len(self.classes_)
        self._fewest_rows = {kind: pick[0].fewest_rows(n_classes) for kind, pick in picks.items()}
        tables = [board.table().assign(contexts=kind) for kind, board in boards.items()]
        self.leaderboard_ = pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(
            columns=["contexts", *COLUMNS]
        )

    def _fitted(
        self, chosen: Any, sharpness: float, rows: CodedRows, imputer: Any, filled: Any
    ) -> Pipeline:
        if isinstance(chosen, Guest):
            model = chosen.table.fitted(chosen.model, rows)
            return model if isinstance(model, Pipeline) else Pipeline([("classify", model)])
        pipeline = chosen.pipeline(self, rows, sharpness)
        # The gaps are filled already, which in a large table takes long.
        rest = pipeline[1:].fit(take_rows(filled, rows.origins), self.classes_[rows.classes])
        return Pipeline([("impute", copy(imputer)), *rest.steps])

    def _kinds(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the key of its pipeline and the code of its context."""
        frame = self._read_queries(X)
        check_choice("unseen", self.unseen, UNSEEN)
        codes, new = self._encoder.encode(frame)
        if len(new) and self.unseen == "error":
            raise self._encoder.unseen_error(new)
        is_known = np.isin(codes, np.flatnonzero(self._training_rows >= self._fewest_rows["known"]))
        is_adapted = (codes >= len(self._training_rows)) & (codes < len(self._encoder))
        is_new = is_adapted | (self._can_be_learned(codes) & (self.unseen == "estimate"))
        return np.select([is_known, is_new], ["known", "new"], "fallback"), codes

    @inner_output()
    def _routed(self, X: Any, ask: Any) -> np.ndarray:
        """What ``ask(pipeline, rows)`` gives, for the rows of each kind of context."""
        kinds, codes = self._kinds(X)
        self._warn_of_fallback(codes[kinds == "fallback"])
        table = self._as_fitted(self._read_queries(X))
        answers = [
            ask(self.pipelines_[kind], take_rows(table, kinds == kind)) for kind in np.unique(kinds)
        ]
        return np.concatenate(answers)[np.argsort(np.argsort(kinds, kind="stable"))]

    def _can_be_learned(self, codes: np.ndarray) -> np.ndarray:
        is_new = codes >= len(self._encoder)
        return is_new & (np.bincount(codes)[codes] >= self._fewest_rows["new"])

    def _warn_of_fallback(self, codes: np.ndarray) -> None:
        if self.unseen == "global":
            codes = codes[codes < len(self._encoder)]
        if count := len(np.unique(codes)):
            warn(
                f"{count} of the contexts have too few rows for the chosen pipeline, and get "
                "context-blind answers. A new context can be learned beforehand with adapt.",
                topic="context-blind answers",
            )


def _places_in_time(times: Any) -> np.ndarray:
    column = pd.Series(familiar(times), name="times")
    if column.hasnans:
        raise ValueError(f"times has a gap in {column.isna().sum()} rows: give each row a time.")
    return ordinal_times(column)[0]


def _refuse_text(features: pd.DataFrame) -> None:
    for name, column in features.items():
        if infer_dtype(np.asarray(column.dropna()[:1], dtype=object)) == "string":
            raise ValueError(
                f"Column {quoted(name)} holds text: encode it as numbers, name it as a "
                "context, or drop it."
            )


def _adapt(model: Any, X: Any) -> None:
    """Adapt every step that can, to the rows as they reach it."""
    if hasattr(model, "adapt"):
        model.adapt(X)
    elif isinstance(model, Pipeline):
        *transformers, last = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in transformers:
            _adapt(step, X)
            X = step.transform(X)
        _adapt(last, X)


@contextmanager
def _noting_failure(failures: list[str], name: str, board: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        failures.append(f"The candidate {name!r} is left off {board}: {cause}")
