"""How accurate a named classifier is in each kind of context. auto validates itself."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.contexts import ContextEncoder
from ctxnorm.core.messages import collect_warnings, warn
from ctxnorm.core.out_of_fold import FoldError
from ctxnorm.core.roles import Problem, define_problem
from ctxnorm.engine.methods import MethodPlan
from ctxnorm.engine.options import Options, Running
from ctxnorm.engine.running import run_plan
from ctxnorm.engine.scoring import Scoreboard, paired_design
from ctxnorm.engine.splits import make_splits
from ctxnorm.report import words
from ctxnorm.statistics.splitters import Split


class Validation:
    """How a named classifier does on held-out training rows, in each kind of context.

    A kind is validated when it is first asked for. A stored copy has both, and no training rows.
    """

    def __init__(self, plan: MethodPlan) -> None:
        self._plan: MethodPlan | None = plan
        self._found: dict[str, dict[str, Any]] = {}

    def of(self, kind: str) -> dict[str, Any]:
        """The part of a line of `decisions` that all "known" or all "new" contexts share."""
        if kind not in self._found and self._plan is not None:
            self._found[kind] = _validate(self._plan, kind)
        return self._found[kind]

    def __getstate__(self) -> dict[str, Any]:
        return {"_plan": None, "_found": {kind: self.of(kind) for kind in ("known", "new")}}

    def decisions(self, encoder: ContextEncoder, rows: pd.DataFrame) -> pd.DataFrame:
        """As `AutoContextClassifier.decisions`, for the carried columns of some rows."""
        codes, new = encoder.encode(rows)
        present, counts = np.unique(codes, return_counts=True)
        kinds = np.where(present < len(encoder), "known", "new").tolist()
        for kind in sorted(set(kinds)):
            if not (found := self.of(kind))["validated"]:
                warn(f"The accuracy in {kind} contexts was not validated. {found['reason']}")
        names = encoder.labels(encoder.keys(present, new)).tolist()
        lines = pd.DataFrame([self.of(kind) for kind in kinds])
        return lines.assign(context=names, rows=counts, kind=kinds)


def _validate(plan: MethodPlan, kind: str) -> dict[str, Any]:
    try:
        # The fit on all rows has given its warnings.
        with collect_warnings():
            return _scored(plan, kind) | {"validated": True}
    except ValueError as error:
        cause = error.reason if isinstance(error, FoldError) else error
        return {"validated": False, "accuracy": np.nan, "reason": str(cause)}


def _scored(plan: MethodPlan, kind: str) -> dict[str, Any]:
    problem, options, measure = plan.problem, plan.options, plan.measure
    if kind == "new":
        problem, splits = _contexts_held_out(problem, options)
    else:
        splits = make_splits(problem, options)
    [key] = plan.keys
    [answers] = run_plan(problem, plan, splits, Running()).answers[key]
    design, truth = paired_design(problem, splits, measure, options)
    terms = Scoreboard({key: [answers]}, truth, design).terms[key][0]
    score, low, high = map(measure.shown, (design.score(terms), *design.score_interval(terms)))
    has_groups = problem.roles.group or problem.dependence is not None
    held = "contexts" if kind == "new" else "groups" if has_groups else "rows"
    later = "" if problem.timeline is None else "later "
    reason = (
        f"With {later}{held} of the training table held out, in {len(splits)} folds, "
        f"{words.short_name(measure)} is {score} (95% interval {low} to {high})."
    )
    return {"accuracy": np.mean(answers.predicted == truth), "reason": reason}


def _contexts_held_out(problem: Problem, options: Options) -> tuple[Problem, list[Split]]:
    roles, frame = problem.roles, problem.frame
    if len(problem.contexts.categories) < 2:
        raise ValueError("The training table has one context, so none can be held out.")
    apart = replace(options, holdout_contexts=True, group=None, features=roles.features)
    held = define_problem(frame, apart)
    splits = make_splits(held, apart)
    groups = None if problem.dependence is None else problem.dependence.codes
    if roles.group:
        groups = frame.groupby(roles.group, observed=True).ngroup().to_numpy()
    if groups is not None:
        splits = [
            Split(train[~np.isin(groups[train], groups[test])], test) for train, test in splits
        ]
        if not all(len(split.train) for split in splits):
            raise ValueError("Holding out a context with all its groups leaves no row to train on.")
    return held, splits
