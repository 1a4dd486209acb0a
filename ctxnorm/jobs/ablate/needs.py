"""Where an ablation's answer holds, and what the variant that it recommends needs of new rows."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctxnorm.core.out_of_fold import FoldError
from ctxnorm.core.roles import Problem
from ctxnorm.engine.controls import AUTO
from ctxnorm.engine.options import Running
from ctxnorm.engine.plan import Key
from ctxnorm.engine.running import run_plan
from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.jobs.ablate.grid import Grid
from ctxnorm.statistics.measures import Answers, Measure
from ctxnorm.statistics.splitters import Split

KNOWN, NEW, BOTH = "known", "new", "both"
# A smaller share of the test rows says nothing of their kind of context.
_LEAST_SHARE = 0.05
# Half of three classes would be one again.
_FEWEST_CLASSES_TO_HALVE = 4


def tested_contexts(problem: Problem, splits: list[Split]) -> str:
    """Whether the test rows are of contexts that their training rows had too."""
    codes = problem.contexts.codes
    share = np.concatenate([np.isin(codes[test], codes[train]) for train, test in splits]).mean()
    return NEW if share < _LEAST_SHARE else KNOWN if share > 1 - _LEAST_SHARE else BOTH


class FewerClasses(NamedTuple):
    """A variant's scores on the same test rows, when each call holds only some of the classes."""

    #: None if it fails on such rows.
    one: float | None
    #: None also where there are too few classes to halve.
    half: float | None
    #: Of its blind twin, to which the other rows of a call make no difference.
    blind: float

    def sentence(self, measure: Measure, *, is_numeric: bool) -> str:
        need = "That needs each context's rows together"
        mix, one = "a mix of classes", "one class in each"
        if is_numeric:
            mix, one = "the usual range of outcomes", "a narrow range in each"
        if self.one is None:
            return f"{need}, with {mix}: with {one} it fails."
        lowest = min(measure.sign * each for each in (self.one, self.half) if each is not None)
        need += f", with {mix}" * bool(lowest < measure.sign * self.blind)
        half = "" if self.half is None else f" ({measure.shown(self.half)} with half of them)"
        beside = "worse than" if measure.sign * (self.one - self.blind) < 0 else "against"
        return (
            f"{need}: with {one} it has {measure.shown(self.one)}{half}, {beside} "
            f"{measure.shown(self.blind)} without the context."
        )


def score_on_fewer_classes(
    key: Key,
    problem: Problem,
    grid: Grid,
    splits: list[Split],
    scores: Scoreboard,
    running: Running,
) -> FewerClasses:
    """Fit one row of the grid once more, and hand it the test rows class by class.

    Every test row is still answered once, so the scores compare with those of the table. A numeric
    outcome's intervals stand in for classes.
    """
    calls = {"one": problem.strata}
    if problem.classes is not None and len(problem.classes) >= _FEWEST_CLASSES_TO_HALVE:
        halves = np.random.default_rng(grid.options.seed).permutation(len(problem.classes)) % 2
        calls["half"] = halves[problem.strata]
    blind, plan = scores.score((key[0], grid.twins[key])), _only(grid, key)
    running = replace(running, jobs=1, progress=None)
    try:
        by_split = [_answers(key, problem, plan, split, calls, running) for split in splits]
    except FoldError:
        return FewerClasses(None, None, blind)
    found = {}
    for name in calls:
        by_seed = zip(*(own[name] for own in by_split), strict=True)
        answers = {key: [Answers.joined(parts) for parts in by_seed]}
        found[name] = Scoreboard(answers, scores.truth, scores.design).score(key)
    return FewerClasses(found["one"], found.get("half"), blind)


def _only(grid: Grid, key: Key) -> Grid:
    classifier, variant = key
    plan = copy(grid)
    if variant == AUTO:
        plan.variants = {}
    else:
        plan.auto, plan.variants = None, {variant: grid.variants[variant]}
        plan.classifiers = {classifier: grid.classifiers[classifier]}
    return plan


def _answers(
    key: Key,
    problem: Problem,
    plan: Grid,
    split: Split,
    calls: dict[str, np.ndarray],
    running: Running,
) -> dict[str, list[Answers]]:
    """For each way of dealing rows to calls, and each seed: the answers in the split's order."""
    orders, sizes = [], []
    for call_of_row in calls.values():
        orders.append(np.argsort(call_of_row[split.test], kind="stable"))
        sizes += np.unique(call_of_row[split.test], return_counts=True)[1].tolist()
    dealt = Split(split.train, split.test[np.concatenate(orders)])
    by_seed = run_plan(problem, plan, [dealt], running, np.cumsum(sizes)[:-1].tolist()).answers[key]
    return {
        name: [own.take(number * len(order) + np.argsort(order)) for own in by_seed]
        for number, (name, order) in enumerate(zip(calls, orders, strict=True))
    }
