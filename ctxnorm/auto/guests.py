"""The pipelines of `candidates=`, which are run on the user's own columns and labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier

from ctxnorm.auto.constants import FEWEST_ROWS
from ctxnorm.auto.folds import CodedRows
from ctxnorm.auto.judge import Judge, Performance
from ctxnorm.auto.learners import LEARNERS
from ctxnorm.classifiers.scores import graded_scores, probabilities_of
from ctxnorm.core.columns import as_list
from ctxnorm.strategies.disclosure import USES_ALL_ROWS, disclosures
from ctxnorm.strategies.weighter import ContextualWeighter


def check_candidates(candidates: Any) -> None:
    if not isinstance(candidates, Mapping):
        raise ValueError(
            "candidates must be a dict of named classifiers, such as {'mine': pipeline}; "
            f"got {candidates!r}."
        )
    for name, model in candidates.items():
        if not isinstance(name, str) or any(f" > {each} > " in f"{name} > " for each in LEARNERS):
            raise ValueError(
                f"A candidate's name must be text, and unlike a built-in pipeline's; got {name!r}."
            )
        if not isinstance(model, BaseEstimator) or not is_classifier(model):
            raise ValueError(
                f"The candidate {name!r} must be a scikit-learn classifier, or a Pipeline that "
                f"ends in one; got {model!r}."
            )


@dataclass(frozen=True)
class UsersTable:
    """Hands out rows as the user gave them: a DataFrame or an array, and the user's labels."""

    frame: pd.DataFrame
    as_given: Callable[[pd.DataFrame], Any]
    classes: np.ndarray

    def take(self, positions: np.ndarray) -> Any:
        return self.as_given(self.frame.take(positions))

    def fitted(self, model: Any, rows: CodedRows) -> Any:
        return clone(model).fit(self.take(rows.origins), self.classes[rows.classes])


class Guest:
    """One of the user's pipelines, as an `Entrant`. `context` holds the positions of columns."""

    def __init__(
        self, name: str, model: Any, table: UsersTable, rows: CodedRows, context: list[int]
    ) -> None:
        self.name, self.model, self.table = name, model, table
        parts = {id(part): part for part in [model, *model.get_params().values()]}.values()
        # As among the built-in steps, weighting does not count: it is fixed in training.
        self.context_steps = sum(
            bool(as_list(getattr(part, "context", None)))
            for part in parts
            if not isinstance(part, ContextualWeighter)
        ) or int(not self._is_blind(rows, context))

    def __str__(self) -> str:
        return self.name

    def fewest_rows(self, n_classes: int) -> int:
        return FEWEST_ROWS if self.context_steps else 0

    def validate(self, judge: Judge, *, is_known: bool) -> Performance:
        answers = []
        for fold in judge.folds:
            model = self.table.fitted(self.model, fold.train)
            answers.append(np.full((len(fold.copies), judge.n_classes), 1 / judge.n_classes))
            # The leaderboard gives the other rows the context-blind answer.
            is_served = fold.context_rows >= self.fewest_rows(judge.n_classes)
            # A call for each copy, since they all bear the user's name for the context.
            for copy in np.unique(fold.copies[is_served]):
                rows = is_served & (fold.copies == copy)
                with disclosures() as heard:
                    own = self.table.take(fold.test.origins[rows])
                    answers[-1][rows] = probabilities_of(model, own, self.table.classes)
                if is_known and USES_ALL_ROWS in heard:
                    raise ValueError("rows of a known context must not affect each other.")
        return judge.performance(np.vstack(answers))

    def _is_blind(self, rows: CodedRows, context: list[int]) -> bool:
        """Whether some rows score the same without the rest, and in the contexts of other rows."""
        model, half = self.table.fitted(self.model, rows), (len(rows.X) + 1) // 2
        moved = self.table.frame.take(rows.origins[:half])
        for at in context:
            moved.isetitem(at, self.table.frame.iloc[rows.origins[::-1][:half], at].array)
        scores = graded_scores(model, self.table.as_given(moved))
        expected = graded_scores(model, self.table.take(rows.origins))[:half]
        return bool(np.allclose(scores, expected, atol=1e-6))
