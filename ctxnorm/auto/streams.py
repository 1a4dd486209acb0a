"""What auto remembers of a context whose rows arrive over time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object

from ctxnorm.core.columns import unusual_columns
from ctxnorm.core.contexts import ContextEncoder
from ctxnorm.strategies.row_memory import UNLABELLED, RowMemory


class Pool(NamedTuple):
    """A context's remembered rows, and then those rows of a call that are not among them."""

    table: pd.DataFrame
    labels: np.ndarray
    #: Where each row of the call stands in `table`.
    asked: np.ndarray


class Stream(NamedTuple):
    """The rows are kept as the user gave them, since a candidate may read any column.

    The memory holds only their keys, by which `table` is indexed. It is never changed in place.
    """

    memory: RowMemory
    table: pd.DataFrame | None = None
    #: What the context's training rows still weigh, and what all later rows do.
    trained: float = 0.0
    later: float = 0.0
    has_forgotten: bool = False

    @classmethod
    def after(cls, n_training_rows: int) -> "Stream":
        return cls(RowMemory.empty(1), trained=float(n_training_rows))

    @property
    def has_drifted(self) -> bool:
        """Whether forgetting has left the training rows with less weight than the later ones."""
        return self.has_forgotten and self.trained < self.later

    def added(self, rows: pd.DataFrame, labels: np.ndarray | None, forget: float) -> "Stream":
        keys, fading = _keys(rows), (1 - forget) ** len(rows)
        memory = self.memory.added(keys[:, None], labels, forget)
        table = pd.concat([self.table, rows.set_axis(keys)])
        table = table[~table.index.duplicated() & table.index.isin(memory.rows[:, 0])]
        weights = self.trained * fading, self.later * fading + len(rows)
        return Stream(memory, table, *weights, self.has_forgotten or forget > 0)

    def pooled(self, rows: pd.DataFrame) -> Pool:
        assert self.table is not None
        kept = self.memory.rows[: self.memory.n_remembered, 0]
        labels, keys = self.memory.classes[: len(kept)], _keys(rows)
        is_novel = ~np.isin(keys, kept)
        table = pd.concat([self.table.loc[kept], rows[is_novel]], ignore_index=True)
        distinct, first = np.unique(np.append(kept, keys[is_novel]), return_index=True)
        labels = np.append(labels, np.full(is_novel.sum(), UNLABELLED))
        return Pool(table, labels, first[np.searchsorted(distinct, keys)])


def as_stranger(table: pd.DataFrame, encoder: ContextEncoder) -> pd.DataFrame:
    """The rows of one context, under a name that no pipeline has learned, if one can be made."""
    for level, at in enumerate(encoder.positions):
        name = None if at in encoder.edges else _beyond(encoder.known.get_level_values(level))
        if name is not None:
            table = table.copy(deep=False)
            table.isetitem(at, pd.Index([name] * len(table)))
            break
    return table


def _beyond(known: pd.Index) -> Any:
    if known.dtype.kind in "iuf":
        return 2 * max(abs(value) for value in known.tolist()) + 1
    if known.dtype.kind in "mM":
        return known.max() + pd.Timedelta(days=1)
    names = [value for value in known.tolist() if isinstance(value, str)]
    return max(names, key=len) + "'" if names else None


def _keys(rows: pd.DataFrame) -> np.ndarray:
    """A number for each row's content, of few enough bits for a float."""
    text = unusual_columns(rows)
    numbers = rows.drop(columns=text).to_numpy(np.float64)
    places = hash_array(np.arange(numbers.shape[1]))
    cells = hash_array(numbers.ravel()).reshape(numbers.shape) ^ places
    keys = hash_array(cells.ravel()).reshape(numbers.shape).sum(axis=1)
    if text:
        keys += hash_pandas_object(rows[text], index=False).to_numpy()
    return np.asarray(keys >> np.uint64(12), dtype=np.float64)
