"""What was chosen and how well it did, for a terminal."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.messages import listed, printable
from ctxnorm.engine.classifiers import columns_read
from ctxnorm.engine.methods import MethodPlan
from ctxnorm.report import words
from ctxnorm.report.tables import Column, TextTable
from ctxnorm.report.text import laid_out, wrapped
from ctxnorm.strategies.disclosure import ASSUMES_MIX

_KINDS = {
    "known": "Contexts that training has",
    "new": "New contexts",
    "fallback": "Contexts that get context-blind answers",
}


class Account(NamedTuple):
    plan: MethodPlan
    #: As from `AutoContextClassifier.decisions`, with the `choice` of which a pipeline is part.
    decisions: pd.DataFrame
    #: What the pipeline disclosed while it answered.
    statements: list[str]
    added: list[str]
    has_target: bool


def as_text(account: Account) -> str:
    problem, decisions = account.plan.problem, account.decisions
    lead = (
        f"Classified {_counted(decisions['rows'].sum(), 'row')}, from {len(problem.y):,} training "
        f"rows and {_counted(len(problem.roles.features), 'feature')}. The answers are in the "
        f"columns {listed(account.added, 3)}."
    )
    parts = [
        [wrapped(lead)],
        [wrapped(choice, 4) for choice in _choices(decisions)],
        [laid_out(_table(decisions))],
        map(wrapped, _notes(account)),
    ]
    return "\n\n".join(map("\n".join, parts))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def _accuracy(row: Any) -> str:
    return f"{row.accuracy:.1%}" if row.validated and not np.isnan(row.accuracy) else ""


def _choices(decisions: pd.DataFrame) -> list[str]:
    sentences = (
        f"{_KINDS[row.kind]}: {row.choice}. "
        + (f"Validated accuracy: {shown}." if (shown := _accuracy(row)) else "Not validated.")
        for row in decisions.itertuples()
    )
    return list(dict.fromkeys(sentences))


def _table(decisions: pd.DataFrame) -> TextTable:
    names = (each if isinstance(each, tuple) else (each,) for each in decisions["context"])
    columns = [
        Column("kind", decisions["kind"].tolist()),
        Column("context", [printable(" / ".join(map(_label, name))) for name in names]),
        Column("rows", [f"{count:,}" for count in decisions["rows"]]),
        Column("accuracy", [_accuracy(row) or "not validated" for row in decisions.itertuples()]),
    ]
    if decisions["trust"].notna().any():
        trust = ["" if np.isnan(share) else f"{share:.2f}" for share in decisions["trust"]]
        columns.append(Column("trust in the training mix", trust))
    side = (" The answers come from " + decisions["pipeline"] + ".").where(
        decisions["pipeline"] != decisions["choice"], ""
    )
    codes, reasons = pd.factorize(decisions["reason"] + side)
    footnotes = {str(number): reason for number, reason in enumerate(reasons, start=1)}
    marks = [str(code + 1) for code in codes]
    return TextTable("What was decided for each context", columns, marks, footnotes, n_names=2)


def _label(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _notes(account: Account) -> list[str]:
    plan, notes = account.plan, []
    for statement in account.statements:
        effect = ", so a row's answer depends on the other rows of the new file"
        notes.append(f"The model {statement}{effect * (statement != ASSUMES_MIX)}.")
    if plan.auto is None and not plan.strategies:
        if not any(map(columns_read, plan.classifiers.values())):
            notes.append("The context is not used: give --strategy normalize, or use auto.")
    elif plan.auto is not None and account.decisions["validated"].any():
        notes.append(
            f"auto chose by {words.short_name(plan.measure)} on the same folds that gave its "
            "accuracy, which may therefore be a little high."
        )
    share = np.bincount(plan.problem.strata).max() / len(plan.problem.y)
    notes.append(f"Always answering the commonest class is right on {share:.1%} of training rows.")
    if account.has_target:
        notes.append(f"The new file's own {plan.roles.target!r} is kept, and was not used.")
    return notes
