"""Fitting and predicting every variant on every split."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend

from ctxnorm.classifiers.fitting import one_blas_thread
from ctxnorm.core.messages import collect_warnings
from ctxnorm.core.roles import Problem
from ctxnorm.engine.answers import ask, joined
from ctxnorm.engine.classifiers import takes_arrays
from ctxnorm.engine.cluster import run_on_cluster
from ctxnorm.engine.controls import (
    AUTO,
    AUTO_BLIND,
    BLIND,
    CONTEXT_ALONE,
    MAJORITY,
    SHUFFLED,
    is_control,
)
from ctxnorm.engine.options import Running
from ctxnorm.engine.plan import Path, Plan
from ctxnorm.engine.sides import CODED_MODELS, LINEAR_MODELS, Sides
from ctxnorm.engine.splits import Split
from ctxnorm.engine.workers import run_in_workers
from ctxnorm.statistics.measures import Answers
from ctxnorm.strategies.disclosure import disclosures
from ctxnorm.strategies.normalizing.support import NO_VALUES
from ctxnorm.strategies.weighter import ContextualWeighter


class VariantError(ValueError):
    """A step or a classifier failed. The message names the variant and the fold."""

    #: The message without its place.
    reason = ""


@dataclass
class Outcome:
    """What one variant gave on one split."""

    variant: str
    split: int
    #: By classifier, variant and seed. Auto also gives those of its blind twin.
    answers: dict[tuple[str, str, int], Answers] = field(default_factory=dict)
    weights: pd.Series | None = None
    #: The pipelines of auto that the test rows called for.
    choices: tuple[str, ...] = ()
    #: By classifier: what the steps and the classifier disclosed on the test rows.
    statements: dict[str, set[str]] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)


class _Labels(NamedTuple):
    """Of the training rows."""

    y: np.ndarray
    groups: np.ndarray | None
    times: np.ndarray | None


@dataclass(frozen=True)
class Engine:
    """Everything that a worker needs."""

    frame: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray | None
    times: np.ndarray | None
    grid: Plan

    @classmethod
    def of(cls, problem: Problem, plan: Plan) -> "Engine":
        groups = None if problem.groups is None else problem.groups.codes
        times = None if problem.timeline is None else problem.timeline.times
        return cls(problem.inputs, problem.y, groups, times, plan)

    def run_split(self, number: int, split: Split, cuts: Sequence[int] = ()) -> list[Outcome]:
        """`cuts` divides the test rows into sets, which one fit answers in separate calls."""
        return [
            outcome
            for prepared in self.prepare(number, split, cuts)
            for outcome in _classify(self.grid, *prepared)
        ]

    def prepare(
        self, number: int, split: Split, cuts: Sequence[int] = ()
    ) -> Iterator[tuple[Outcome, Sides, _Labels]]:
        """Each variant's transformed rows. Steps that variants share are fitted once."""
        y = self.y[split.train]
        labels = _Labels(
            y, *(x if x is None else x[split.train] for x in (self.groups, self.times))
        )
        tests = [self.frame.iloc[rows] for rows in np.split(split.test, cuts)]
        branch = [Sides(self.frame.iloc[split.train], tests, self.grid.roles.carried)]
        linear: dict[tuple[str, Path], Answers] = {}
        # Sorted paths visit the tree of steps depth first, so only one branch is held at a time.
        variants = sorted(self.grid.tasks, key=self.grid.path)
        # The controls go last, so that a failure names a strategy of the user's where it can.
        for variant in sorted(variants, key=is_control):
            path, outcome = self.grid.path(variant), Outcome(variant, number)
            branch = [sides for sides in branch if path[: len(sides.path)] == sides.path]
            with _working_on(outcome):
                sides = self._extend(branch, outcome, y)
            if variant == "normalize":
                outcome.warnings |= self._hidden_by_filling(branch[1], y)
            _answer_linearly(self.grid, outcome, sides, y, linear)
            yield outcome, sides, labels
            del sides

    def _extend(self, branch: list[Sides], outcome: Outcome, y: np.ndarray) -> Sides:
        """Take the variant's remaining steps."""
        grid, variant = self.grid, outcome.variant
        path, paths = grid.path(variant), set(map(grid.path, grid.tasks))
        for length in range(len(branch), len(path) + 1):
            name, step, is_last = path[length - 1], grid.step(path[:length]), length == len(path)
            may_be_coded = is_last and name == "expand" and self._takes_codes(variant)
            if may_be_coded and (coded := branch[-1].expanded_as_codes(name, step)):
                return coded
            gets_expanded = (*path[:length], "expand") in paths
            branch.append(branch[-1].after(name, step, y, gets_expanded=gets_expanded))
            if isinstance(step, ContextualWeighter) and is_last and not variant.startswith(BLIND):
                columns = branch[-1].train.columns
                outcome.weights = pd.Series(step.weights_, columns.drop(grid.roles.carried))
        return branch[-1]

    def _takes_codes(self, variant: str) -> bool:
        models = (self.grid.classifier(variant, name, 0) for name in self.grid.classifiers)
        return all(type(model) in CODED_MODELS for model in models)

    def _hidden_by_filling(self, encoded: Sides, y: np.ndarray) -> dict[str, str]:
        """The normalizer's warning of a feature that a context lacks, which it gets filled in."""
        if not encoded.train.isna().to_numpy().any():
            return {}
        step = self.grid.step(("normalize",))
        if step.regressor is None:
            # The cheapest form, since all count alike.
            step.set_params(method="center")
        # Whatever else is wrong, the variant's own steps have said.
        with collect_warnings() as warnings, suppress(ValueError):
            step.fit(encoded.train, y).transform(pd.concat([encoded.train, *encoded.tests]))
        return {topic: text for topic, text in warnings.items() if topic == NO_VALUES}


def _answer_linearly(
    grid: Plan, outcome: Outcome, sides: Sides, y: np.ndarray, known: dict[Any, Answers]
) -> None:
    """Fit a linear model once for all the variants of a split that differ only in their units.

    This is part of preparing, so that what is shared does not depend on the number of jobs.
    """
    for name, given in grid.classifiers.items():
        if type(given) not in LINEAR_MODELS or outcome.variant == AUTO:
            continue
        model = grid.classifier(outcome.variant, name, grid.options.seed)
        if type(model) not in LINEAR_MODELS:
            continue
        if (answers := known.get((name, sides.basis))) is None:
            if sides.rows is None:
                continue
            with _working_on(outcome, name):
                answers = _answers(model.fit(sides.rows[0], y), sides.rows[1:], grid)
            if model._is_clear:
                known[name, sides.basis] = answers
        outcome.answers[name, outcome.variant, grid.options.seed] = answers
        outcome.statements[name] = set(sides.statements)


def _classify(grid: Plan, outcome: Outcome, sides: Sides, labels: _Labels) -> list[Outcome]:
    """Add the other classifiers' predictions to the outcome. A list, as every task returns."""
    variant = outcome.variant
    shared: tuple[Answers, set[str]] | None = None
    for classifier in [AUTO] if variant == AUTO else grid.classifiers:
        for seed in grid.seeds(classifier):
            if (classifier, variant, seed) in outcome.answers:
                continue
            if shared is None or variant not in (MAJORITY, CONTEXT_ALONE):
                model = grid.classifier(variant, classifier, seed)
                train, *tests = _inputs(model, sides, grid.dropped(variant, classifier))
                with _working_on(outcome, None if variant == AUTO else classifier):
                    model.fit(train, *labels[: 3 if variant == AUTO else 1])
                    with disclosures() as said:
                        shared = _answers(model, tests, grid), said
                    if variant == AUTO:
                        _add_auto_details(outcome, model, tests, grid)
            outcome.answers[classifier, variant, seed] = shared[0]
            outcome.statements[classifier] = shared[1] | sides.statements
    return [outcome]


def _inputs(model: Any, sides: Sides, dropped: list[str]) -> list[Any]:
    if type(model) in CODED_MODELS and sides.rows is not None:
        return sides.rows
    # Checking a DataFrame takes longer than fitting a small one.
    return [x.to_numpy() if takes_arrays(model) else x.copy() for x in sides.without(dropped)]


def _answers(model: Any, tests: list[Any], grid: Plan) -> Answers:
    return joined([ask(model, test, grid.classes, with_scores=grid.keeps_scores) for test in tests])


def _add_auto_details(outcome: Outcome, model: Any, tests: list[Any], grid: Plan) -> None:
    blind = _answers(model.pipelines_["fallback"], tests, grid)
    outcome.answers[AUTO, AUTO_BLIND, grid.options.seed] = blind
    kinds = {route.kind for route in model._routes(tests[0])}
    outcome.choices = tuple({name: None for kind, name in model.choice_.items() if kind in kinds})


def run_grid(problem: Problem, grid: Plan, splits: list[Split], running: Running) -> list[Outcome]:
    """All outcomes, in an order that does not depend on the number of jobs."""
    engine = Engine.of(problem, grid)
    outcomes: list[Outcome] = []
    # Held throughout, so that a job in a thread cannot lift the limit under another.
    with one_blas_thread(), streaming_backend():
        for finished in _dispatch(engine, splits, running):
            outcomes += finished
            if running.progress is not None:
                running.progress(len(outcomes), len(splits) * len(grid.tasks))
    return outcomes


def _dispatch(engine: Engine, splits: list[Split], running: Running) -> Iterable[list[Outcome]]:
    if running.scheduler is not None:
        return run_on_cluster(running.scheduler, Engine.run_split, engine, list(enumerate(splits)))
    if len(splits) < effective_n_jobs(running.jobs) or running.jobs == 1:
        # The workers then share out the variants, and are sent only the rows they need.
        tasks = (
            (engine.grid, *prepared)
            for number, split in enumerate(splits)
            for prepared in engine.prepare(number, split)
        )
        return run_in_workers(running.jobs, _classify, tasks)
    return run_in_workers(running.jobs, engine.run_split, enumerate(splits))


def streaming_backend() -> AbstractContextManager[Any]:
    """The host's choice of joblib backend, unless it cannot hand results back as they come."""
    can_stream = get_active_backend()[0].supports_return_generator
    return nullcontext() if can_stream else parallel_config(backend="loky")


@contextmanager
def _working_on(outcome: Outcome, classifier: str | None = None) -> Iterator[None]:
    """Keep the warnings of a fit, name the place of its failure, and make its rounding repeat."""
    # BLAS's own number of threads follows the number of jobs.
    with collect_warnings() as warnings, one_blas_thread():
        try:
            yield
        except Exception as error:
            place = f"Variant {outcome.variant!r} failed on fold {outcome.split + 1}"
            if classifier is not None:
                place += f" with the classifier {classifier!r}"
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            failure = VariantError(f"{place}: {cause}")
            failure.reason = str(cause)
            raise failure from error
    if outcome.variant != SHUFFLED and not outcome.variant.startswith(BLIND):
        outcome.warnings |= warnings
