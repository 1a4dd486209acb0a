"""Running the built-in pipelines, and those of `candidates=`, on every fold."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier

from ctxnorm.auto.candidates import LEARNERS, Candidate, Entrant
from ctxnorm.auto.constants import FEWEST_ROWS
from ctxnorm.auto.folds import WHOLE, Fold, LabelledRows, compact
from ctxnorm.auto.leaderboard import Judge, Performance
from ctxnorm.classifiers.fitting import one_openmp_thread
from ctxnorm.classifiers.scores import (
    SMALLEST_PROBABILITY,
    fit_sharpness,
    graded_scores,
    probabilities_of,
    scores_for_classes,
)
from ctxnorm.core.columns import as_list
from ctxnorm.strategies.adjusting.class_shifts import ClassShifts
from ctxnorm.strategies.disclosure import USES_ALL_ROWS, disclosures
from ctxnorm.strategies.weighter import ContextualWeighter

Steps = tuple[str, ...]


class _Reached(NamedTuple):
    """What the steps before a classifier make of a fold, as far as the adjuster needs it."""

    test: np.ndarray
    #: For each test row, its row in `test`. Context-blind steps treat all copies alike.
    places: np.ndarray
    shifts: ClassShifts


class Validator:
    """Keeps each stem's scores, so that pipelines can be added as earlier results suggest."""

    def __init__(self, judge: Judge, *, is_known: bool) -> None:
        self.judge, self.is_known = judge, is_known
        self.sharpness: dict[Candidate, float] = {}
        self._scores: dict[Candidate, list[np.ndarray]] = {}
        self._reached: dict[tuple[int, Steps], _Reached] = {}

    def validate(self, candidates: list[Candidate]) -> dict[Entrant, Performance]:
        """In the order of the candidates."""
        self._score(each.stem for each in candidates)
        return {
            each: self.judge.performance(self.probabilities(each), self.sharpness[each.stem])
            for each in candidates
        }

    def probabilities(self, candidate: Candidate, *, only_whole: bool = False) -> np.ndarray:
        """For the test rows of all folds. Its stem must have been validated."""
        parts = []
        for number, fold in enumerate(self.judge.folds):
            rows = (fold.copies == WHOLE) | (not only_whole)
            scores, features = self._scores[candidate.stem][number][rows], None
            adjuster = candidate.adjuster(fold.train, self.sharpness[candidate.stem])
            present, classes = np.unique(fold.train.classes, return_inverse=True)
            adjuster._fit_corrections(fold.train.contexts, classes)
            if adjuster.smoothing or adjuster.shifts:
                reached = self._reached[number, candidate.before]
                features = reached.test[reached.places[rows]]
                adjuster._shifts = reached.shifts if adjuster.shifts else None
            parts.append(np.zeros_like(scores))
            parts[-1][:, present] = adjuster._corrected(
                scores[:, present], features, fold.test.contexts[rows]
            )
        return np.vstack(parts)

    def _score(self, wanted: Iterable[Candidate]) -> None:
        stems = [stem for stem in dict.fromkeys(wanted) if stem not in self._scores]
        fitted = [stem for stem in stems if not stem.blend]
        with (
            # The settings are ours and the rows are checked; on a small table checks cost the most.
            config_context(skip_parameter_validation=True, assume_finite=True),
            one_openmp_thread(),
        ):
            scored = [self._scored(fitted, *each) for each in enumerate(self.judge.folds)]
        for stem in stems:
            self._scores[stem] = (
                self._blended(stem) if stem.blend else [own[stem] for own in scored]
            )
            whole = self.judge.whole
            self.sharpness[stem] = fit_sharpness(
                np.vstack(self._scores[stem])[whole], self.judge.truth[whole]
            )

    def _blended(self, stem: Candidate) -> list[np.ndarray]:
        members = [self._scores[Candidate(stem.before, name)] for name in stem.learner.split("+")]
        blends = []
        for scores in zip(*members, strict=True):
            shares = softmax(np.array(stem.blend)[:, None, None] * scores, axis=2).mean(axis=0)
            logs = np.log(np.maximum(shares, SMALLEST_PROBABILITY))
            blends.append(np.where(np.isinf(scores[0]), -np.inf, logs))
        return blends

    def _scored(
        self, stems: list[Candidate], number: int, fold: Fold
    ) -> dict[Candidate, np.ndarray]:
        tables: dict[Steps, tuple[Any, Any]] = {}
        scored, classes = {}, np.arange(self.judge.n_classes)
        # Sorted, they visit the tree of steps depth first, so only one branch is held at a time.
        for before, stem in sorted({stem.before: stem for stem in stems}.items()):
            tables = {
                path: own for path, own in tables.items() if path and before[: len(path)] == path
            }
            rows = places = np.arange(len(fold.copies))
            if not self.is_known and not stem.context_steps:
                _, rows, places = np.unique(
                    fold.test.origins, return_index=True, return_inverse=True
                )
            path: Steps = ()
            tables[path] = _table(fold.train), _table(fold.test.take(rows))
            for name, step in stem.transformers("context"):
                (train, test), path = tables[path], (*path, name)
                if path not in tables:
                    tables[path] = (
                        step.fit_transform(train, fold.train.classes),
                        step.transform(test),
                    )
            # Checking a DataFrame takes longer than fitting a small one.
            first = 0 if "select" in before else 1
            train, test = (table.iloc[:, first:].to_numpy(np.float64) for table in tables[path])
            if not self.is_known and (number, before) not in self._reached:
                shifts = ClassShifts(train, fold.train.contexts, compact(fold.train.classes))
                self._reached[number, before] = _Reached(test, places, shifts)
            for each in (each for each in stems if each.before == before):
                model = each.classifier(fold.train, context=0).fit(train, fold.train.classes)
                scored[each] = scores_for_classes(model, test, classes)[places]
        return scored


def _table(rows: LabelledRows) -> pd.DataFrame:
    table = pd.DataFrame(rows.X, columns=_names(rows.X.shape[1]), copy=False)
    # As numbers, the codes of many small contexts would pass for a continuous one.
    table.insert(0, "context", pd.Categorical(rows.contexts))
    return table


def _names(count: int) -> pd.Index:
    return pd.Index([f"x{at}" for at in range(count)], dtype=object)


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

    def fitted(self, model: Any, rows: LabelledRows) -> Any:
        return clone(model).fit(self.take(rows.origins), self.classes[rows.classes])


class Guest:
    """One of the user's pipelines, as an `Entrant`. `context` holds the positions of columns."""

    def __init__(
        self, name: str, model: Any, table: UsersTable, rows: LabelledRows, context: list[int]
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

    def _is_blind(self, rows: LabelledRows, context: list[int]) -> bool:
        """Whether some rows score the same without the rest, and in the contexts of other rows."""
        model, half = self.table.fitted(self.model, rows), (len(rows.X) + 1) // 2
        moved = self.table.frame.take(rows.origins[:half])
        for at in context:
            moved.isetitem(at, self.table.frame.iloc[rows.origins[::-1][:half], at].array)
        scores = graded_scores(model, self.table.as_given(moved))
        expected = graded_scores(model, self.table.take(rows.origins))[:half]
        return bool(np.allclose(scores, expected, atol=1e-6))
