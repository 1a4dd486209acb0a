"""From auto's training table to its leaderboards and its fitted pipelines."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, column_or_1d

from ctxnorm.auto.candidates import Candidate, Entrant, Preparation, blind_candidates
from ctxnorm.auto.constants import BUDGETS, FEWEST_CONTEXTS_TO_VALIDATE
from ctxnorm.auto.folds import (
    LabelledRows,
    compact,
    folds_of_known_contexts,
    folds_of_new_contexts,
    validation_sample,
)
from ctxnorm.auto.leaderboard import Judge, Leaderboard
from ctxnorm.auto.search import Gated, Search, unvalidated_gate
from ctxnorm.auto.validation import Guest, UsersTable
from ctxnorm.core.containers import familiar
from ctxnorm.core.dependence import find_dependence
from ctxnorm.core.estimator_text import seeded
from ctxnorm.core.out_of_fold import cause_of
from ctxnorm.core.rows import content_order
from ctxnorm.core.times import ordinal_times
from ctxnorm.statistics.measures import CLASSIFY, Measure
from ctxnorm.statistics.scorers import check_scoring, choose_measure
from ctxnorm.strategies.accumulator import take_rows

#: An entrant, and the sharpness that validation found for it.
Pick = tuple[Entrant, float]


class Training:
    """One call of auto's `fit`. `notes` are for the user, such as a candidate that was left out."""

    def __init__(self, auto: Any, X: Any, y: Any, groups: Any, times: Any) -> None:
        self.auto, self.budget, self.notes = auto, BUDGETS[auto.budget], list[str]()
        frame, contexts, classes = auto._read_training(X, y)
        self.table = UsersTable(frame, auto._as_fitted, auto.classes_)
        self.preparation = Preparation(auto)
        self.filled = self.preparation.fit_transform(auto._as_fitted(frame), frame)
        features = self.preparation.numbers(self.filled)
        self.rows = self._in_order_of_content(features, contexts, classes, groups, times)

    def leaderboards(self) -> dict[str, Leaderboard]:
        auto, budget, measure = self.auto, self.budget, self._measure()
        random = check_random_state(auto.random_state)
        rows = validation_sample(self.rows, random)
        folds = {"known": folds_of_known_contexts(rows, budget, random)}
        if self._can_be_new() and rows.contexts.max() + 1 >= FEWEST_CONTEXTS_TO_VALIDATE:
            folds["new"] = folds_of_new_contexts(rows, budget, random, skew=not auto.same_class_mix)
        if not any(folds.values()):
            # Where no context spans two times or two groups, only rows are left to hold out.
            timeless = rows._replace(times=None)
            folds["known"] = folds_of_known_contexts(timeless, budget, random)
            if not folds["known"] and self._can_be_new():
                ungrouped = timeless._replace(groups=np.arange(len(rows.X)))
                folds["known"] = folds_of_known_contexts(ungrouped, budget, random)
        guests, boards = [], {}
        for name, given in (auto.candidates or {}).items():
            with self._noting_failure(name, "the leaderboards"):
                model = seeded(given, auto.random_state)
                guests.append(Guest(name, model, self.table, rows, auto._encoder.positions))
        for kind in filter(folds.get, ("new", "known")):
            judge, is_known = Judge(folds[kind], measure, len(auto.classes_)), kind == "known"
            search = Search(
                rows, judge, budget, is_known=is_known, same_class_mix=auto.same_class_mix
            )
            for guest in guests:
                with self._noting_failure(guest.name, f"the leaderboard of {kind} contexts"):
                    search.results[guest] = guest.validate(judge, is_known=is_known)
            boards[kind] = Leaderboard(search.results, judge)
        return boards

    def picks(self, boards: dict[str, Leaderboard]) -> dict[str, Pick]:
        picks: dict[str, Pick] = {"fallback": (blind_candidates(self.rows, self.budget)[0], 1.0)}
        for kind, board in reversed(boards.items()):
            picks[kind] = (board.chosen, board.results[board.chosen].sharpness)
            picks["fallback"] = (board.blind, board.results[board.blind].sharpness)
        if "new" in boards and "known" not in boards:
            # The groups are the contexts. What suits new ones is the best evidence that there is.
            best, sharpness = picks["new"]
            if isinstance(best, Gated):
                sharpness, best = best.sharpness[0], best.safe
            picks["known"] = (best.stem if isinstance(best, Candidate) else best, sharpness)
        if "new" not in boards and "known" in boards and self._can_be_new():
            gate = unvalidated_gate(boards["known"], same_class_mix=self.auto.same_class_mix)
            picks["new"] = (gate, 1.0)
            if isinstance(picks["fallback"][0], Candidate):
                picks["fallback"] = (gate.safe, gate.sharpness[0])
        return {kind: picks.get(kind, picks["fallback"]) for kind in ("new", "known", "fallback")}

    def fitted(self, chosen: Any, sharpness: float) -> Pipeline:
        rows = self.rows
        if isinstance(chosen, Guest):
            model = chosen.table.fitted(chosen.model, rows)
            return model if isinstance(model, Pipeline) else Pipeline([("classify", model)])
        # The gaps are filled already, which in a large table takes long.
        rest = chosen.pipeline(self.preparation, rows, sharpness)[1:]
        rest.fit(take_rows(self.filled, rows.origins), self.auto.classes_[rows.classes])
        first = [(name, copy(step)) for name, step in self.preparation.steps]
        return Pipeline([*first, *rest.steps])

    def _in_order_of_content(
        self, X: np.ndarray, contexts: np.ndarray, classes: np.ndarray, groups: Any, times: Any
    ) -> LabelledRows:
        """So that nothing depends on the order in which the rows came."""
        if groups is not None:
            check_consistent_length(X, groups)
            groups = pd.factorize(column_or_1d(groups), sort=True, use_na_sentinel=False)[0]
        if times is not None:
            check_consistent_length(X, times)
            times = _places_in_time(times)
        units = self._units(X, contexts, classes, groups)
        groups = units if groups is None else groups
        # The user's candidates also see the gaps, and the numbers behind an interval.
        cells = self.table.frame.iloc[:, ::-1] if self.auto.candidates else None
        order = content_order(contexts, classes, X[:, ::-1], groups, times, cells)
        groups = np.arange(len(X)) if groups is None else groups[order]
        units = None if units is None else units[order]
        times = times[order] if times is not None and times.any() else None
        return LabelledRows(X[order], contexts[order], classes[order], groups, order, times, units)

    def _units(
        self, X: np.ndarray, contexts: np.ndarray, classes: np.ndarray, groups: np.ndarray | None
    ) -> np.ndarray | None:
        """The copies and runs among the rows. Given groups are believed, so they part them."""
        found = None if self.auto.independent_rows else find_dependence(X, classes, contexts)
        if found is None:
            return None
        if groups is None:
            self.notes.append(found.note)
            return found.codes
        return compact(found.codes * (groups.max() + 1) + groups)

    def _can_be_new(self) -> bool:
        """Intervals cover all numbers, so none of them is ever new."""
        encoder = self.auto._encoder
        return bool(encoder.positions) and not (encoder.edges and len(encoder.positions) == 1)

    def _measure(self) -> Measure:
        scoring, classes = self.auto.scoring, self.auto.classes_
        check_scoring(scoring := "accuracy" if scoring is None else scoring)
        measure = choose_measure(scoring, classes[self.rows.classes], classes)
        if measure.task != CLASSIFY:
            raise ValueError(f"scoring={scoring!r} judges numbers, but auto predicts classes.")
        return measure

    @contextmanager
    def _noting_failure(self, name: str, board: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.notes.append(f"The candidate {name!r} is left off {board}: {cause_of(error)}")


def _places_in_time(times: Any) -> np.ndarray:
    column = pd.Series(familiar(times), name="times")
    if column.hasnans:
        raise ValueError(f"times has a gap in {column.isna().sum()} rows: give each row a time.")
    return ordinal_times(column)[0]
