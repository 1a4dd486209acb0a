"""What answers in each context of the new rows, and how accurate it is in that kind of context."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ctxnorm.core.contexts import ContextEncoder
from ctxnorm.core.labels import plain_text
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

_ORDER = (
    "context",
    "rows",
    "kind",
    "choice",
    "pipeline",
    "validated",
    "accuracy",
    "trust",
    "reason",
)


def decisions_for(new: pd.DataFrame, plan: MethodPlan, fitted: Pipeline, name: str) -> pd.DataFrame:
    """A row for each context of the new rows. `name` is the method's, unless auto chose one."""
    if plan.auto is None:
        decisions = _validated_decisions(plan, new).assign(pipeline=name, choice=name)
    else:
        decisions = fitted[-1].decisions(fitted[:-1].transform(new))
        decisions["choice"] = decisions["kind"].map(fitted[-1].choice_)
    decisions["context"] = [_context_name(each) for each in decisions["context"]]
    return decisions[list(_ORDER)]


def _context_name(context: Any) -> str:
    values = context if isinstance(context, tuple) else (context,)
    return " / ".join(plain_text(pd.Series(values, dtype=object)))


def _validated_decisions(plan: MethodPlan, new: pd.DataFrame) -> pd.DataFrame:
    """As `AutoContextClassifier.decisions`, for a method that has not validated itself."""
    train, roles = plan.problem.frame[plan.roles.context], plan.roles
    encoder = ContextEncoder(train, range(train.shape[1]), roles.bins)
    encoder.learn(train)
    n_known = len(encoder)
    codes, counts = np.unique(encoder.learn(new[roles.context]), return_counts=True)
    kinds = np.where(codes < n_known, "known", "new").tolist()
    found = {kind: _validate(plan, kind) for kind in sorted(set(kinds))}
    return pd.DataFrame([found[kind] for kind in kinds]).assign(
        context=encoder.labels()[codes].tolist(), rows=counts, kind=kinds, trust=np.nan
    )


def _validate(plan: MethodPlan, kind: str) -> dict[str, Any]:
    try:
        # The fit on all rows has given its warnings.
        with collect_warnings():
            return _scored(plan, kind) | {"validated": True}
    except ValueError as error:
        cause = error.reason if isinstance(error, FoldError) else error
        warn(f"The accuracy in {kind} contexts was not validated. {cause}")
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
