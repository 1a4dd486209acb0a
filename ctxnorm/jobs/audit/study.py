"""What is audited: the tables as numbers, with each row's context and covariates."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.column_kinds import looks_continuous
from ctxnorm.core.columns import as_list, named_by_text
from ctxnorm.core.contexts import is_number_column
from ctxnorm.core.labels import as_text
from ctxnorm.core.matching import corrected_features, finite_numbers, is_matched_by_name
from ctxnorm.core.messages import listed
from ctxnorm.core.roles import Request, ResolvedTable, Use, resolve
from ctxnorm.core.rows import content_order
from ctxnorm.statistics.splitters import marked_split

#: The name of the original table among the corrected ones.
BEFORE = "before"
#: A context or a category with fewer rows cannot be both learned and tested.
FEWEST_ROWS = 4
#: Nor can one whose rows are all of one unit.
FEWEST_UNITS = 2
# Among fewer rows, rounding can leave a count with one value.
_ROWS_TO_VARY = 10
_MOST_CODES = 10
_MOST_CATEGORIES = 50


class Variable(NamedTuple):
    """The context or a covariate: numbers, or else codes of the `labels`."""

    name: str
    values: np.ndarray
    labels: list[str] | None

    def at(self, rows: np.ndarray) -> "Variable":
        return self._replace(values=self.values[rows])

    def can_be_tested(self, units: np.ndarray) -> np.ndarray:
        """For each category, whether it has the rows and units to be both learned and tested."""
        n_units = pd.Series(units).groupby(self.values).nunique()
        n_rows = np.bincount(self.values)
        return (n_rows >= FEWEST_ROWS) & (
            n_units.reindex(range(len(n_rows))) >= FEWEST_UNITS
        ).to_numpy()

    def columns(self) -> np.ndarray:
        """Standardized numbers, or a 0/1 column for each category."""
        if self.labels is not None:
            return np.eye(len(self.labels))[self.values]
        return ((self.values - self.values.mean()) / (self.values.std() or 1.0))[:, None]


@dataclass(frozen=True)
class Study:
    """The rows stand in a random order that depends on their content and the seed alone."""

    tables: dict[str, np.ndarray]  # BEFORE first
    unnamed: list[str]  # the corrected tables whose rows are matched by position
    features: list[str]
    context: Variable
    covariates: list[Variable]
    units: np.ndarray  # rows with one code are not independent
    is_judged: np.ndarray
    positions: np.ndarray  # in the user's table
    split: str | None
    group: list[str]
    notes: list[str]  # on the units
    sha256: str


def define_study(before: Any, after: Any, request: Request, random: np.random.Generator) -> Study:
    """Match the corrected tables to the original, and refuse what cannot be judged."""
    frame = named_by_text(before)
    resolved = resolve(frame, request, Use.AUDIT)
    rows, roles, names = resolved.frame, resolved.roles, resolved.roles.features
    shared = list(dict.fromkeys([*roles.carried, *as_list(roles.split)]))
    given = _named_tables(after)
    tables = {BEFORE: finite_numbers(BEFORE, frame[names])} | {
        name: corrected_features(name, table, frame, names, shared) for name, table in given.items()
    }

    is_judged = np.full(len(rows), roles.split is None)
    if roles.split is not None:
        is_judged[marked_split(rows[roles.split]).test] = True
        if not is_judged.any():
            raise ValueError(f"The split column {roles.split!r} marks no row as test.")
    variables = [_context(rows[roles.context])]
    variables += [_covariate(rows[name]) for name in roles.covariates]
    units, notes = _units(resolved)
    for variable in variables:
        role = "context" if variable is variables[0] else "covariate"
        _check_varies(variable.at(is_judged), role, units[is_judged])

    positions = rows.index.to_numpy()
    judged = {name: table[positions[is_judged]] for name, table in tables.items()}
    for name in list(tables)[1:]:
        _check_nothing_lost(name, judged[name], judged[BEFORE], names, variables[0].at(is_judged))

    described = np.column_stack([is_judged, *(variable.values for variable in variables)])
    keys = [_row_keys(described), *(_row_keys(table)[positions] for table in tables.values())]
    # The corrected tables only break ties, so one more of them changes no other's scores.
    order = content_order(*keys, units)
    digest = hashlib.sha256(np.column_stack(keys)[order].tobytes()).hexdigest()
    order = random.permutation(order)
    return Study(
        {name: table[positions[order]] for name, table in tables.items()},
        [name for name in given if not is_matched_by_name(name, given[name], frame, names)],
        names,
        variables[0].at(order),
        [variable.at(order) for variable in variables[1:]],
        pd.factorize(units[order])[0],
        is_judged[order],
        positions[order],
        roles.split,
        roles.group,
        notes,
        digest,
    )


def _units(table: ResolvedTable) -> tuple[np.ndarray, list[str]]:
    """A code for each row's unit of independence, and a note if units are not single rows."""
    if table.groups is None:
        return np.arange(len(table.frame)), []
    codes = table.groups.codes.astype(np.intp)
    if table.dependence is not None:
        return codes, [table.dependence.note]
    count, name = len(table.groups.categories), " / ".join(table.roles.group)
    return codes, [
        f"Folds and intervals take the rows of each {name} together; there are {count:,}."
    ]


def _check_nothing_lost(
    name: str, table: np.ndarray, original: np.ndarray, features: list[str], context: Variable
) -> None:
    """Values that were blanked, or replaced by one number, show no context and prove nothing."""
    before = pd.DataFrame(original).groupby(context.values)
    after = pd.DataFrame(table).groupby(context.values)
    # Standardizing makes gaps of a constant feature, which had nothing to lose.
    is_blank = np.isnan(table) & ~np.isnan(original)
    is_blank &= np.fmin.reduce(original) < np.fmax.reduce(original)
    varies = np.abs(original - before.transform("median").to_numpy()) > 0
    is_flat = (after.max() == after.min()) & (after.count() >= _ROWS_TO_VARY)
    is_flat &= pd.DataFrame(varies).groupby(context.values).sum() > before.count() / 2
    flattened = is_flat.loc[context.values].to_numpy() & ~np.isnan(original)
    for is_lost, how in ((is_blank, "are missing"), (flattened, "were made all alike")):
        if is_lost.any():
            columns = np.array(features)[is_lost.any(axis=0)]
            places = np.array(context.labels)[np.unique(context.values[is_lost.any(axis=1)])]
            raise ValueError(
                f"{name!r} has lost {is_lost.sum():,} of the original's values: those of "
                f"{listed(columns)} in {context.name} {listed(places)} {how}. Mend the correction, "
                "leave those features out with ignore (--ignore), or take the rows out of both "
                "tables."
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


def _check_varies(variable: Variable, role: str, units: np.ndarray) -> None:
    subject = f"The {role} {variable.name!r}"
    if variable.labels is None:
        if np.ptp(variable.values) == 0:
            raise ValueError(f"{subject} has one value in all judged rows.")
    elif (np.bincount(variable.values) >= FEWEST_ROWS).sum() < 2:
        raise ValueError(
            f"{subject} needs two values with at least {FEWEST_ROWS} judged rows each, or there is "
            "nothing to predict."
        )
    elif variable.can_be_tested(units).sum() < 2:
        raise ValueError(
            f"{subject} needs two values with at least {FEWEST_UNITS} independent groups of rows "
            "each, or it cannot be told from the groups: name a smaller unit in group (--group), "
            "or state that rows stand alone with independent_rows (--independent-rows)."
        )


def _row_keys(table: np.ndarray) -> np.ndarray:
    digests = (hashlib.sha256(row.tobytes()).digest()[:8] for row in table)
    return np.frombuffer(b"".join(digests), dtype="<u8")
