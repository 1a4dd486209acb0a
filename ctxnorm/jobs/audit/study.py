"""What is audited: the tables as numbers, with each row's context and covariates."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.columns import Columns, named_by_text
from ctxnorm.core.contexts import is_number_column
from ctxnorm.core.labels import as_text
from ctxnorm.core.messages import listed, warn
from ctxnorm.core.roles import column_name, column_names, drop_incomplete, feature_names
from ctxnorm.core.text_columns import looks_continuous, usable_features
from ctxnorm.jobs.audit.matching import BEFORE, matched, named_tables, numbers, text_columns
from ctxnorm.statistics.splitters import marked_split

#: A context or a category with fewer rows cannot be both learned and tested.
FEWEST_ROWS = 4
_MOST_CODES = 10
_MOST_CATEGORIES = 50


class Variable(NamedTuple):
    """The context or a covariate: numbers, or else codes of the `labels`."""

    name: str
    values: np.ndarray
    labels: list[str] | None

    def at(self, rows: np.ndarray) -> "Variable":
        return self._replace(values=self.values[rows])

    def columns(self) -> np.ndarray:
        """Standardized numbers, or a 0/1 column for each category."""
        if self.labels is not None:
            return np.eye(len(self.labels))[self.values]
        return ((self.values - self.values.mean()) / (self.values.std() or 1.0))[:, None]


@dataclass(frozen=True)
class Study:
    """The rows stand in a random order that depends on their content and the seed alone."""

    tables: dict[str, np.ndarray]  # BEFORE first
    features: list[str]
    context: Variable
    covariates: list[Variable]
    is_judged: np.ndarray
    positions: np.ndarray  # in the user's table
    split: str | None
    sha256: str


def define_study(
    before: Any,
    after: Any,
    *,
    context: Columns,
    covariates: Columns,
    features: Columns,
    ignore: Columns,
    split: str | int | None,
    random: np.random.Generator,
) -> Study:
    frame = named_by_text(before)
    contexts = column_names(frame, context, "context")
    kept = column_names(frame, covariates, "covariate")
    marks = [] if split is None else [column_name(frame, split, "split")]
    if not contexts:
        raise ValueError("Name at least one context column.")
    if both := [name for name in kept if name in contexts]:
        raise ValueError(f"Column {listed(both)} cannot be both the context and a covariate.")
    taken = {"context": contexts, "covariate": kept, "split": marks}
    names = _numeric(frame, feature_names(frame, taken, features, ignore))
    roles = frame[list(dict.fromkeys([*contexts, *kept, *marks]))].reset_index(drop=True)
    roles = drop_incomplete(roles, [*contexts, *kept])
    tables = {BEFORE: numbers(BEFORE, frame[names])} | {
        name: matched(name, table, frame, names, list(roles.columns))
        for name, table in named_tables(after).items()
    }

    is_judged = np.full(len(roles), not marks)
    if marks:
        is_judged[marked_split(roles[marks[0]]).test] = True
        if not is_judged.any():
            raise ValueError(f"The split column {marks[0]!r} marks no row as test.")
    variables = [_context(roles[contexts]), *(_covariate(roles[name]) for name in kept)]
    for variable in variables:
        _check_varies(
            variable.at(is_judged), "context" if variable is variables[0] else "covariate"
        )

    positions = roles.index.to_numpy()
    described = np.column_stack([is_judged, *(variable.values for variable in variables)])
    keys = [_row_keys(described), *(_row_keys(table)[positions] for table in tables.values())]
    # The corrected tables only break ties, so one more of them changes no other's scores.
    order = np.lexsort(keys[::-1])
    digest = hashlib.sha256(np.column_stack(keys)[order].tobytes()).hexdigest()
    order = random.permutation(order)
    return Study(
        {name: table[positions[order]] for name, table in tables.items()},
        names,
        variables[0].at(order),
        [variable.at(order) for variable in variables[1:]],
        is_judged[order],
        positions[order],
        marks[0] if marks else None,
        digest,
    )


def _numeric(frame: pd.DataFrame, names: list[str]) -> list[str]:
    text = text_columns(frame[names])
    if len(text) == len(names):
        raise ValueError(f"No numeric feature is left: {listed(text)} holds text.")
    if text:
        numeric = next(name for name in names if name not in text)
        if categories := usable_features(frame, [numeric, *text])[1:]:
            warn(f"Left out the column {listed(categories)}, which holds text and is no covariate.")
    return [name for name in names if name not in text]


def _context(columns: pd.DataFrame) -> Variable:
    codes, labels = np.zeros(len(columns), dtype=np.intp), [""]
    for name in columns:
        part = _categories(columns[name])
        names = part.labels or []
        pairs, codes = np.unique(codes * len(names) + part.values, return_inverse=True)
        labels = [f"{labels[at // len(names)]} / {names[at % len(names)]}" for at in pairs]
    return Variable(" / ".join(columns), codes, [label[len(" / ") :] for label in labels])


def _covariate(column: pd.Series) -> Variable:
    if looks_continuous(column) or (is_number_column(column) and column.nunique() > _MOST_CODES):
        values = numbers(BEFORE, column.to_frame())[:, 0]
        return Variable(str(column.name), values, None)
    if column.nunique() > _MOST_CATEGORIES:
        raise ValueError(
            f"The covariate {column.name!r} has {column.nunique():,} categories, and at most "
            f"{_MOST_CATEGORIES} can be audited: if it is a measurement, make it numeric."
        )
    return _categories(column)


def _categories(column: pd.Series) -> Variable:
    values = column if is_number_column(column) else as_text(column)
    codes, labels = pd.factorize(values, sort=True)
    return Variable(str(column.name), codes, as_text(pd.Series(labels, dtype=object)).tolist())


def _check_varies(variable: Variable, role: str) -> None:
    if variable.labels is None:
        if np.ptp(variable.values) == 0:
            raise ValueError(f"The {role} {variable.name!r} has one value in all judged rows.")
    elif (np.bincount(variable.values) >= FEWEST_ROWS).sum() < 2:
        raise ValueError(
            f"The {role} {variable.name!r} needs two values with at least {FEWEST_ROWS} judged "
            "rows each, or there is nothing to predict."
        )


def _row_keys(table: np.ndarray) -> np.ndarray:
    digests = (hashlib.sha256(row.tobytes()).digest()[:8] for row in table)
    return np.frombuffer(b"".join(digests), dtype="<u8")
