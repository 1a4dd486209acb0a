"""The values of two files in common terms, though each file types a column by its own cells."""

import re
from dataclasses import replace

import pandas as pd

from ctxnorm.core.cautions import warn_of_letter_case
from ctxnorm.core.columns import unusual_columns
from ctxnorm.core.contexts import bin_counts
from ctxnorm.core.labels import as_text
from ctxnorm.core.messages import listed, warn
from ctxnorm.core.roles import Problem
from ctxnorm.core.text_columns import is_text, text_columns
from ctxnorm.tables.cells import looks_numeric


def in_common_terms(problem: Problem, new: pd.DataFrame) -> tuple[Problem, pd.DataFrame]:
    """Labels become text in both tables if they are text in either: 7 is text beside 7b."""
    train, roles = problem.frame, problem.roles
    positions = train.columns.get_indexer(roles.context).tolist()
    binned = set(train.columns[list(bin_counts(train, positions, roles.bins))])
    names = [name for name in new.columns if name not in binned]
    text = {*text_columns(train, names), *text_columns(new, names)}
    if empty := [name for name, is_empty in new.isna().all().items() if is_empty]:
        warn(f"Column {listed(empty)} has no value, so all of it is filled in from training.")
    unusual, known, given = set(unusual_columns(train)), {}, {}
    for name in filter(text.__contains__, names):
        is_label = name in roles.context or train[name].dtype.kind == "b"
        if not (is_label or (name in unusual and is_text(train[name]))):
            cells = map(str, new[name].dropna().unique())
            words = sorted(cells, key=looks_numeric)[:1]
            raise ValueError(
                f"Column {name!r} holds numbers in training, but here {listed(words)}: "
                "correct that, or give it to --na if it marks a missing value."
            )
        known[name] = as_text(train[name].astype(object))
        given[name] = _spelled_as(as_text(new[name].astype(object)), known[name])
        strangers = given[name][~given[name].isin(known[name])].dropna().unique()
        if len(strangers):
            warn_of_letter_case(pd.concat([known[name], given[name]]))
        if len(strangers) and name not in roles.context:
            warn(f"Column {name!r} holds {listed(strangers)}, which training did not have.")
    return replace(problem, frame=_with(train, known)), _with(new, given)


def _spelled_as(labels: pd.Series, known: pd.Series) -> pd.Series:
    """3.0 becomes 3 where training has that, and the other way round."""

    def whole(label: str) -> str:
        return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)

    exact = set(known.dropna())
    alike = {whole(label): label for label in sorted(exact)}
    changes = {own: alike.get(whole(own), own) for own in set(labels.dropna()) - exact}
    return labels.map(lambda label: changes.get(label, label)).astype(object)


def _with(frame: pd.DataFrame, columns: dict[str, pd.Series]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, column in columns.items():
        frame[name] = column
    return frame
