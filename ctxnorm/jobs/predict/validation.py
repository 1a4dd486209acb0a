"""How accurate a named classifier is in each kind of context. auto validates itself."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.auto.familiarity import Familiarity, Judgement
from ctxnorm.core.contexts import rows_by_context
from ctxnorm.core.messages import collect_warnings, warn
from ctxnorm.core.out_of_fold import FoldError
from ctxnorm.core.roles import Problem, define_problem
from ctxnorm.engine.methods import MethodPlan
from ctxnorm.engine.options import Options, Running
from ctxnorm.engine.running import run_plan
from ctxnorm.engine.scoring import Scoreboard, paired_design
from ctxnorm.engine.splits import make_splits
from ctxnorm.jobs.predict.intake import Intake
from ctxnorm.report import words
from ctxnorm.statistics.assurance import Assurance, prediction_sets
from ctxnorm.statistics.measures import Answers
from ctxnorm.statistics.splitters import Split, with_fewer_classes


class Assessment(NamedTuple):
    """A classifier's answers for some rows, and what they are worth."""

    answers: Answers
    #: As from `AutoContextClassifier.decisions`.
    decisions: pd.DataFrame
    #: As from `AutoContextClassifier.predict_set`, if a coverage was asked for.
    sets: np.ndarray | None


class _Found(NamedTuple):
    """Of one kind of context. Without an assurance, `reason` says why it was not validated."""

    assurance: Assurance | None
    reason: str


class Validation:
    """How a named classifier does on held-out training rows, and which contexts are like those.

    A kind of context is validated when it is first met. A stored copy has both kinds, and no rows.
    """

    def __init__(self, plan: MethodPlan, intake: Intake) -> None:
        self._plan: MethodPlan | None = plan
        self._intake, self._found = intake, dict[str, _Found]()
        problem, self._familiarity = plan.problem, None
        if intake.numbers:
            self._familiarity = Familiarity(
                self._measured(problem.frame),
                intake.context_codes(problem.frame),
                problem.strata,
                intake.numbers,
            )

    def __getstate__(self) -> dict[str, Any]:
        found = {kind: self._of(kind) for kind in ("known", "new")}
        return vars(self) | {"_plan": None, "_found": found}

    def assess(self, rows: pd.DataFrame, answers: Answers, coverage: float | None) -> Assessment:
        """In an unfamiliar context, the probabilities are drawn toward the training shares."""
        encoder, measured = self._intake.encoder, self._measured(rows)
        codes, new = encoder.encode(rows[self._intake.carried])
        predicted, scores = answers.predicted.copy(), np.array(answers.scores)
        sets, lines = np.zeros(scores.shape, dtype=bool), []
        by_context = rows_by_context(codes)
        for code, own in by_context.items():
            kind = "known" if code < len(encoder) else "new"
            assurance, reason = self._of(kind)
            if assurance is None:
                warn(f"The accuracy in {kind} contexts was not validated. {reason}")
            judgement = Judgement(1.0)
            if self._familiarity is not None:
                judgement = self._familiarity.judge(measured[own])
                if not judgement.is_familiar:
                    scores[own] = self._familiarity.tempered(scores[own], judgement.weight)
                    predicted[own] = scores[own].argmax(axis=1)
                    assurance, reason = None, judgement.reason
            if coverage is not None:
                sets[own] = prediction_sets(scores[own], coverage, assurance)
            accuracy, low, high = (np.nan,) * 3 if assurance is None else assurance[:3]
            lines.append(
                {
                    "rows": len(own),
                    "kind": kind,
                    "validated": assurance is not None,
                    "accuracy": accuracy,
                    "ci_low": low,
                    "ci_high": high,
                    "familiar": judgement.is_familiar,
                    "reason": reason,
                }
            )
        names = encoder.labels(encoder.keys(np.array(list(by_context)), new)).tolist()
        decisions = pd.DataFrame(lines).assign(context=names)
        return Assessment(Answers(predicted, scores), decisions, None if coverage is None else sets)

    def _of(self, kind: str) -> _Found:
        if kind not in self._found and self._plan is not None:
            self._found[kind] = _validate(self._plan, kind)
        return self._found[kind]

    def _measured(self, rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(rows[list(self._intake.numbers)].to_numpy(np.float64, na_value=np.nan))


def _validate(plan: MethodPlan, kind: str) -> _Found:
    try:
        # The fit on all rows has given its warnings.
        with collect_warnings():
            return _scored(plan, kind)
    except ValueError as error:
        cause = error.reason if isinstance(error, FoldError) else error
        return _Found(None, str(cause))


def _scored(plan: MethodPlan, kind: str) -> _Found:
    problem, options, measure = plan.problem, plan.options, plan.measure
    if kind == "new":
        problem, splits = _contexts_held_out(problem, options)
    else:
        splits = make_splits(problem, options)
    [key] = plan.keys
    answers, skewed, kept = _answers(problem, plan, splits, with_skewed=kind == "new")
    design, truth = paired_design(problem, splits, measure, options)
    terms = Scoreboard({key: [answers]}, truth, design).terms[key][0]
    score, low, high = map(measure.shown, (design.score(terms), *design.score_interval(terms)))
    has_groups = problem.roles.group or problem.dependence is not None
    held = "contexts" if kind == "new" else "groups" if has_groups else "rows"
    later = "" if problem.timeline is None else "later "
    reason = (
        f"It was validated on held-out {later}{held} of the training table, in {len(splits)} folds"
    )
    if measure.name != "accuracy":
        reason += f", where {words.short_name(measure)} is {score} (95% interval {low} to {high})"
    rows = np.concatenate([np.arange(len(truth)), kept])
    assurance = Assurance.of(
        np.vstack([np.asarray(answers.scores), skewed]),
        truth[rows],
        (design.rows if design.groups is None else design.groups)[rows],
        np.arange(len(rows)) < len(truth),
    )
    return _Found(assurance, f"{reason}.")


def _answers(
    problem: Problem, plan: MethodPlan, splits: list[Split], *, with_skewed: bool
) -> tuple[Answers, np.ndarray, np.ndarray]:
    """The answers on all test rows. Then those for copies of their contexts with half the classes.

    The copies come as probabilities, and as the positions of their rows among all test rows. One
    fit answers both, in separate calls.
    """
    [key], random = plan.keys, np.random.default_rng(plan.options.seed)
    whole, skewed, kept, start = [], [], [], 0
    for train, test in splits:
        own = np.arange(0)
        if with_skewed:
            contexts = problem.contexts.codes[test].astype(np.intp)
            own = with_fewer_classes(contexts, problem.strata[test], 0.5, random)
        both, cuts = Split(train, np.concatenate([test, test[own]])), [len(test)] * with_skewed
        [answers] = run_plan(problem, plan, [both], Running(), cuts).answers[key]
        whole.append(answers.take(np.arange(len(test))))
        skewed.append(np.asarray(answers.scores)[len(test) :])
        kept.append(start + own)
        start += len(test)
    return Answers.joined(whole), np.vstack(skewed), np.concatenate(kept)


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
