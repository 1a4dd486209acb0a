"""What is audited: the tables as numbers, with each row's context and covariates."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.cautions import warn_of_row_ids
from ctxnorm.core.column_kinds import looks_continuous
from ctxnorm.core.columns import Columns, as_list, named_by_text
from ctxnorm.core.contexts import is_number_column
from ctxnorm.core.labels import as_text
from ctxnorm.core.matching import corrected_features, finite_numbers
from ctxnorm.core.roles import Request, Use, resolve
from ctxnorm.core.rows import content_order
from ctxnorm.statistics.splitters import marked_split

#: The name of the original table among the corrected ones.
BEFORE = "before"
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
    request = Request(
        context=context, covariate=covariates, features=features, ignore=ignore, split=split
    )
    resolved = resolve(frame, request, Use.AUDIT)
    rows, roles, names = resolved.frame, resolved.roles, resolved.roles.features
    warn_of_row_ids(roles.row_ids)
    shared = list(dict.fromkeys([*roles.carried, *as_list(roles.split)]))
    tables = {BEFORE: finite_numbers(BEFORE, frame[names])} | {
        name: corrected_features(name, table, frame, names, shared)
        for name, table in _named_tables(after).items()
    }

    is_judged = np.full(len(rows), roles.split is None)
    if roles.split is not None:
        is_judged[marked_split(rows[roles.split]).test] = True
        if not is_judged.any():
            raise ValueError(f"The split column {roles.split!r} marks no row as test.")
    variables = [_context(rows[roles.context])]
    variables += [_covariate(rows[name]) for name in roles.covariates]
    for variable in variables:
        _check_varies(
            variable.at(is_judged), "context" if variable is variables[0] else "covariate"
        )

    positions = rows.index.to_numpy()
    described = np.column_stack([is_judged, *(variable.values for variable in variables)])
    keys = [_row_keys(described), *(_row_keys(table)[positions] for table in tables.values())]
    # The corrected tables only break ties, so one more of them changes no other's scores.
    order = content_order(*keys)
    digest = hashlib.sha256(np.column_stack(keys)[order].tobytes()).hexdigest()
    order = random.permutation(order)
    return Study(
        {name: table[positions[order]] for name, table in tables.items()},
        names,
        variables[0].at(order),
        [variable.at(order) for variable in variables[1:]],
        is_judged[order],
        positions[order],
        roles.split,
        digest,
    )


def _named_tables(after: Any) -> dict[str, Any]:
    if isinstance(after, Mapping):
        tables = {str(name): table for name, table in after.items()}
    elif isinstance(after, list | tuple) and all(len(np.shape(each)) == 2 for each in after):
        tables = {f"after {at}": table for at, table in enumerate(after, start=1)}
    else:
        tables = {"after": after}
    if not tables:
        raise ValueError("Give at least one corrected table.")
    if BEFORE in tables:
        raise ValueError(f"The name {BEFORE!r} is that of the original table: choose another.")
    return tables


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
        values = finite_numbers(BEFORE, column.to_frame())[:, 0]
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
