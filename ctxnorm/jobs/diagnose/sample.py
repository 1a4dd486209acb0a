"""The rows and columns under diagnosis, as ranks and categories that a test can use.

The rows stand in an order that does not depend on the table's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from ctxnorm.core.column_kinds import is_text, looks_continuous
from ctxnorm.core.columns import feature_matrix
from ctxnorm.core.contexts import equal_count_edges, has_fractions, nearly_all_distinct
from ctxnorm.core.labels import as_text
from ctxnorm.core.messages import listed, warn
from ctxnorm.core.roles import ResolvedTable
from ctxnorm.core.rows import content_order
from ctxnorm.core.target import class_labels, refuse_measurement

MOST_CATEGORIES = 200
FEW_VALUES = 10
#: How many intervals stand in for the categories of a measurement.
INTERVALS = 5
_FEWEST_ROWS_A_CODE = 5
MOST_CLASSES = 200
MOST_CATEGORIES_IN_ALL = 200_000
_FEWEST_ROWS = 5
_FEW_GROUPS = 12


@dataclass(frozen=True)
class RankedColumn:
    """A column of any type as ranks, categories and scores.

    Whole numbers that repeat may be counts or codes, so they are both ordered and discrete.
    """

    name: str
    values: np.ndarray  # the position of each value among the sorted values; NaN for a gap
    is_ordered: bool
    is_discrete: bool
    n_values: int

    def take(self, rows: np.ndarray) -> "RankedColumn":
        return replace(self, values=self.values[rows])

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def n_categories(self) -> int:
        """How many values can say more one by one than by their order."""
        return self.n_values if self.is_discrete and self.n_values > 2 else 0

    def ranks(self) -> np.ndarray:
        """Ranks between -1 and 1."""
        return self._by_value(_ranks, np.nan)

    def intervals(self, count: int) -> np.ndarray:
        """Codes of up to `count` intervals of equal count, and -1 for a gap."""
        return self._by_value(_intervals, -1, count)

    def cells(self, count: int) -> np.ndarray:
        """Codes of the categories, or else of `count` intervals, and -1 for a gap."""
        return self._codes() if self.is_discrete else self.intervals(count)

    def mean_in_cells(self, cells: np.ndarray) -> np.ndarray:
        """For each row and each column of `cells`, this column's mean rank in the row's cell."""
        usable = (cells >= 0) & self.present[:, None]
        keys = (cells * cells.shape[1] + np.arange(cells.shape[1]))[usable]
        ranks = np.broadcast_to(self.ranks()[:, None], cells.shape)[usable]
        means = np.full(cells.shape, np.nan, dtype=np.float32)
        means[usable] = np.bincount(keys, ranks)[keys] / np.bincount(keys)[keys]
        return means

    def polynomials(self, degree: int) -> np.ndarray:
        """Orthogonal polynomials of the ranks: level, spread, then finer bends."""
        return self._by_value(_polynomials, np.nan, degree * self.is_ordered)

    def indicators(self) -> np.ndarray:
        """A 0/1 column for each category."""
        if not self.n_categories:
            return np.empty((len(self.values), 0), dtype=np.float32)
        return self._by_value(_indicators, np.nan)

    def fixes(self, labels: np.ndarray) -> bool:
        """Whether it has a value, and all the rows of each value have one label."""
        present = self.present
        codes, labels = self._codes()[present], labels[present]
        one_of_each = np.zeros(self.n_values, dtype=labels.dtype)
        one_of_each[codes] = labels
        return bool(len(codes) and (one_of_each[codes] == labels).all())

    def _codes(self) -> np.ndarray:
        return np.fmax(self.values, -1).astype(np.intp)

    def _by_value(self, rule: Callable[..., np.ndarray], gap: float, *settings: int) -> np.ndarray:
        """Each row's entry in what `rule` makes of the counts of the values."""
        codes = self._codes()
        counts = np.bincount(codes + 1)[1:]
        return _table(rule, counts.tobytes(), gap, *settings).take(codes, axis=0)


@lru_cache(maxsize=8)
def _table(rule: Callable[..., np.ndarray], tally: bytes, gap: float, *settings: int) -> np.ndarray:
    """Columns without ties or gaps all have one tally. The last entry is for the code -1."""
    counts = np.frombuffer(tally, np.intp)
    seen = np.flatnonzero(counts)
    entries = rule(seen, counts[seen], *settings)
    table = np.full((len(counts) + 1, *entries.shape[1:]), gap, dtype=entries.dtype)
    table[seen] = entries
    return table


def _ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.asarray((2 * np.cumsum(counts) - counts) / max(counts.sum(), 1) - 1)


def _intervals(values: np.ndarray, counts: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted(equal_count_edges(values.repeat(counts).astype(float), count), values)


def _polynomials(values: np.ndarray, counts: np.ndarray, degree: int) -> np.ndarray:
    degree = min(degree, len(values) - 1)
    if degree < 1:
        return np.empty((len(values), 0), dtype=np.float32)
    weights = np.sqrt(counts / counts.sum())[:, None]
    powers = np.polynomial.legendre.legvander(_ranks(values, counts), degree)
    return np.asarray(np.linalg.qr(powers * weights)[0][:, 1:] / weights, dtype=np.float32)


def _indicators(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.eye(len(values), dtype=np.float32)


def ranked_column(column: pd.Series, *, is_context: bool) -> RankedColumn:
    text = is_text(column) or (is_context and _are_ids(column))
    if text:
        codes = pd.factorize(as_text(column), sort=True)[0]
    else:
        codes = pd.factorize(_numbers(column), sort=True)[0]
    counts = np.bincount(codes[codes >= 0])
    if text and len(counts) > MOST_CATEGORIES:
        warn(
            f"Column {column.name!r} has {len(counts):,} categories; only the rows of the "
            f"{MOST_CATEGORIES} most frequent are used to test it."
        )
        kept = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        codes, counts = pd.Index(kept).get_indexer(codes), counts[kept]
    is_simple = len(counts) <= 2
    values = np.where(codes < 0, np.nan, codes)
    is_discrete = is_simple or text or (_are_few(len(counts), counts.sum()) and _repeats(column))
    return RankedColumn(column.name, values, is_simple or not text, is_discrete, len(counts))


def _numbers(column: pd.Series) -> np.ndarray:
    values = column.to_numpy()
    if values.dtype.kind in "fiu" and not np.isinf(values).any():
        return values.astype(np.float64)
    return feature_matrix(column.to_frame(), [0])[:, 0]


def _are_few(n_values: int, n_rows: int) -> bool:
    return n_values * _FEWEST_ROWS_A_CODE <= n_rows and n_values <= MOST_CATEGORIES


def _repeats(numbers: pd.Series) -> bool:
    """Whether numbers repeat often enough, and are few enough, to be tested as categories."""
    n_values = numbers.nunique()
    if not _are_few(n_values, numbers.count()):
        return False
    return n_values <= FEW_VALUES or not has_fractions(numbers.astype(float))


def _are_ids(context: pd.Series) -> bool:
    """Whether a declared context's numbers, though many or rare, name things such as patients."""
    if _repeats(context):
        return False
    if context.nunique() > MOST_CATEGORIES:
        return not (has_fractions(context) or nearly_all_distinct(context))
    return not looks_continuous(context)


@dataclass(frozen=True)
class Sample:
    """The examined columns by name, with the code of each row's class and of its group."""

    variables: dict[str, RankedColumn]
    classes: np.ndarray
    groups: np.ndarray | None
    has_named_groups: bool

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    def take(self, rows: np.ndarray) -> "Sample":
        variables = {name: variable.take(rows) for name, variable in self.variables.items()}
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, variables=variables, classes=self.classes[rows], groups=groups)

    def at_most(self, n_rows: int, random: np.random.Generator) -> "Sample":
        """A random subsample that thins the largest classes first, so that rare ones survive."""
        if len(self) <= n_rows:
            return self
        order = random.permutation(len(self))
        turn = pd.Series(order).groupby(self.classes[order]).cumcount().to_numpy()
        return self.take(np.sort(order[np.argsort(turn, kind="stable")[:n_rows]]))

    def units_for(self, name: str) -> "Sample":
        """Without the groups if the column merely names them: one group cannot vouch for itself.

        Groups that were found stay, or the number of a trial would seem to tell its class.
        """
        variable = self.variables[name]
        is_nested = self.groups is not None and variable.is_discrete and variable.fixes(self.groups)
        return replace(self, groups=None) if is_nested and self.has_named_groups else self


def read_sample(table: ResolvedTable) -> Sample:
    """The classes, the context and the features of a table, within the limits of a diagnosis."""
    frame, roles = table.frame, table.roles
    target, context = roles.target, roles.context
    refuse_measurement(frame[target], "diagnose needs classes, but `ctxnorm ablate` regresses it")
    classes = pd.factorize(class_labels(frame[target], forced=True), sort=True)[0]
    if classes.max() >= MOST_CLASSES:
        raise ValueError(
            f"The target {target!r} has {classes.max() + 1:,} classes, which passes the limit of "
            f"{MOST_CLASSES}: join some, or keep the rows of fewer."
        )
    if np.bincount(classes).max() < _FEWEST_ROWS:
        raise ValueError(f"The table is too small: no class has {_FEWEST_ROWS} rows.")
    for name in context:
        _check_context(frame[name])
    examined = {*roles.features, *context}
    variables = {
        name: ranked_column(frame[name], is_context=name in context)
        for name in frame
        if name in examined
    }
    n_categories = sum(variable.n_categories for variable in variables.values())
    if n_categories > MOST_CATEGORIES_IN_ALL:
        raise ValueError(
            f"The columns have {n_categories:,} categories in all, which passes the limit of "
            f"{MOST_CATEGORIES_IN_ALL:,}: choose some with features (--features)."
        )
    groups = _group_codes(table)
    values = [variable.values for variable in variables.values()]
    sample = Sample(variables, classes, groups, bool(roles.group))
    return sample.take(content_order(groups, *values[::-1], classes))


def _check_context(column: pd.Series) -> None:
    if column.nunique() < 2:
        raise ValueError(f"The context {column.name!r} has only one value.")
    if is_text(column) and column.is_unique:
        raise ValueError(f"The context {column.name!r} is not numeric, and no value of it repeats.")


def _group_codes(table: ResolvedTable) -> np.ndarray | None:
    if table.groups is None:
        return None
    # In the order of their text, so that groups get the same draws whatever type holds them.
    codes = pd.factorize(np.asarray(table.groups), sort=True)[0]
    n_groups = codes.max() + 1
    if n_groups < 2:
        raise ValueError(f"The group {listed(table.roles.group)} has only one value.")
    if n_groups < _FEW_GROUPS:
        warn(
            f"With only {n_groups} groups, tests by group can find little or nothing, so "
            "'irrelevant' is weak evidence."
        )
    return codes
