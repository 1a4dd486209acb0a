"""A column of any type as ranks, categories and scores that a test can use."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ctxnorm.columns import feature_matrix
from ctxnorm.context import equal_count_edges, has_fractions, nearly_all_distinct
from ctxnorm.labels import as_text
from ctxnorm.messages import warn
from ctxnorm.strategies.expander import looks_continuous
from ctxnorm.text_columns import is_text

MOST_CATEGORIES = 200
FEW_VALUES = 10
_FEWEST_ROWS_A_CODE = 5


@dataclass(frozen=True)
class Variable:
    """Whole numbers that repeat may be counts or codes, so they are both ordered and discrete."""

    name: str
    values: np.ndarray  # the position of each value among the sorted values; NaN for a gap
    is_ordered: bool
    is_discrete: bool
    n_values: int

    def take(self, rows: np.ndarray) -> "Variable":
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
        return (2 * rankdata(self.values, nan_policy="omit") - 1) / max(self.present.sum(), 1) - 1

    def intervals(self, count: int) -> np.ndarray:
        """Codes of up to `count` intervals of equal count, and -1 for a gap."""
        present = self.present
        edges = equal_count_edges(self.values[present], count)
        return np.where(present, np.searchsorted(edges, self.values), -1)

    def cells(self, count: int) -> np.ndarray:
        """Codes of the categories, or else of `count` intervals, and -1 for a gap."""
        if self.is_discrete:
            return np.nan_to_num(self.values, nan=-1).astype(np.intp)
        return self.intervals(count)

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
        present = self.present
        degree = min(degree, len(np.unique(self.values[present])) - 1) if self.is_ordered else 0
        scores = np.full((len(present), max(degree, 0)), np.nan, dtype=np.float32)
        if degree > 0:
            powers = np.polynomial.legendre.legvander(self.ranks()[present], degree)
            scores[present] = np.linalg.qr(powers)[0][:, 1:] * np.sqrt(present.sum())
        return scores

    def indicators(self) -> np.ndarray:
        """A 0/1 column for each category."""
        present = self.present
        categories = np.unique(self.values[present]) if self.n_categories else np.empty(0)
        scores = (self.values[:, None] == categories).astype(np.float32)
        scores[~present] = np.nan
        return scores


def as_variable(column: pd.Series, *, is_context: bool) -> Variable:
    text = is_text(column) or (is_context and _are_ids(column))
    if text:
        codes = pd.factorize(as_text(column), sort=True)[0]
    else:
        codes = pd.factorize(feature_matrix(column.to_frame(), [0])[:, 0], sort=True)[0]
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
    is_discrete = is_simple or text or _repeats(column)
    return Variable(column.name, values, is_simple or not text, is_discrete, len(counts))


def _repeats(numbers: pd.Series) -> bool:
    """Whether numbers repeat often enough, and are few enough, to be tested as categories."""
    n_values = numbers.nunique()
    if n_values * _FEWEST_ROWS_A_CODE > numbers.count() or n_values > MOST_CATEGORIES:
        return False
    return n_values <= FEW_VALUES or not has_fractions(numbers.astype(float))


def _are_ids(context: pd.Series) -> bool:
    """Whether a declared context's numbers, though many or rare, name things such as patients."""
    if _repeats(context):
        return False
    if context.nunique() > MOST_CATEGORIES:
        return not (has_fractions(context) or nearly_all_distinct(context))
    return not looks_continuous(context)
