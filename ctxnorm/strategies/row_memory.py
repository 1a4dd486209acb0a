"""A bounded memory of one context's rows, for methods that can only learn from rows."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from sklearn.utils.validation import column_or_1d

from ctxnorm.core.containers import familiar
from ctxnorm.core.labels import one_spelling
from ctxnorm.core.messages import listed

CAPACITY = 1000
#: The class code of a row that has no label.
UNLABELLED = -1
# The last bits of a computed value can depend on its row's place in a matrix product.
_IGNORED_BITS = 20


def check_forget(forget: Any) -> None:
    if isinstance(forget, bool) or not (isinstance(forget, Real) and 0 <= float(forget) < 1):
        raise ValueError(f"forget must be from 0 up to but not including 1; got {forget!r}.")


def labels_with_gaps(y: Any) -> np.ndarray:
    # NumPy would turn a NaN among text into the text "nan".
    return np.asarray(column_or_1d(np.asarray(familiar(y), dtype=object), warn=True))


def class_codes(y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each row's place among the `known` classes, or UNLABELLED for a gap."""
    classes, has_label = np.full(len(y), UNLABELLED), ~pd.isna(y)
    given = one_spelling(y[has_label], known.tolist())
    classes[has_label] = found = pd.Index(known, dtype=object).get_indexer(given.astype(object))
    if (found < 0).any():
        raise ValueError(
            f"y holds {listed(pd.unique(given[found < 0]))}, which is no class of the training "
            f"rows ({listed(known, limit=10)}): mark a row without a class with None."
        )
    return classes


class RowMemory(NamedTuple):
    """Rows by falling priority, which is a row's weight over a uniform number from its content.

    A row arrives with weight 1, and is forgotten once its priority is under 1, so its chance to be
    remembered is its weight. The first `capacity` of those rows are therefore a fair sample, for a
    method that takes no weights. Beyond them, the classes share half as many places for their
    labelled rows, where even forgotten ones stay until others of their class displace them.

    >>> memory = RowMemory.empty(1).added(np.arange(5000.0)[:, None])
    >>> len(memory.sample), len(memory.added(np.zeros((100, 1)), forget=0.5).sample)
    (1000, 100)
    """

    rows: np.ndarray
    classes: np.ndarray  # codes from 0, or UNLABELLED
    log_weights: np.ndarray
    log_priorities: np.ndarray
    n_seen: int
    capacity: int

    @classmethod
    def empty(cls, n_features: int, capacity: int = CAPACITY) -> "RowMemory":
        # The narrower type gives way to that of the rows.
        rows = np.empty((0, n_features), np.float32)
        return cls(rows, np.empty(0, np.intp), np.empty(0), np.empty(0), 0, capacity)

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(np.exp(self.log_weights))

    @property
    def n_remembered(self) -> int:
        """How many of the first rows are not forgotten: the sample, then more labelled ones."""
        return int(np.count_nonzero(self.log_priorities >= 0))

    @property
    def sample(self) -> np.ndarray:
        """The first rows, in which no label made a row likelier. They need no weights."""
        return self.rows[: min(self.n_remembered, self.capacity)]

    def added(
        self, rows: np.ndarray, classes: np.ndarray | None = None, forget: float = 0.0
    ) -> "RowMemory":
        """With these rows, each of which multiplies all earlier weights by ``1 - forget``."""
        classes = np.full(len(rows), UNLABELLED) if classes is None else classes
        fading = len(rows) * np.log1p(-forget)
        luck = -np.log(_uniform(rows, classes, self.n_seen))
        priorities = np.concatenate([self.log_priorities + fading, luck])
        weights = np.concatenate([self.log_weights + fading, np.zeros(len(rows))])
        classes = np.concatenate([self.classes, classes])

        order = np.argsort(-priorities, kind="stable")
        is_sampled = (priorities[order] >= 0) & (np.arange(len(order)) < self.capacity)
        kept = order[is_sampled | _first_of_each_class(classes[order], self.capacity // 2)]
        return self._replace(
            rows=np.concatenate([self.rows, rows])[kept],
            classes=classes[kept],
            log_weights=weights[kept],
            log_priorities=priorities[kept],
            n_seen=self.n_seen + len(rows),
        )


def _first_of_each_class(classes: np.ndarray, n_places: int) -> np.ndarray:
    is_labelled = classes != UNLABELLED
    if not is_labelled.any():
        return is_labelled
    places = max(n_places // len(np.unique(classes[is_labelled])), 1)
    return np.asarray(is_labelled & (_occurrences(classes) < places))


def _uniform(rows: np.ndarray, classes: np.ndarray, n_seen: int) -> np.ndarray:
    """A number in (0, 1] for each row, whatever their order. Copies get different numbers."""
    # Every gap has the same bits, and so have 0 and -0.
    bits = np.where(np.isnan(rows), np.nan, rows.astype(np.float64) + 0.0).view(np.uint64)
    bits = (bits + np.uint64(2 ** (_IGNORED_BITS - 1))) >> np.uint64(_IGNORED_BITS)
    bits += hash_array(np.arange(1, rows.shape[1] + 1))
    content = hash_array(bits.ravel()).reshape(rows.shape).sum(axis=1)
    content += hash_array(classes.astype(np.int64))
    # Without the count, a value that a stream repeats would be kept always or never.
    salt = n_seen + 1 + _occurrences(content)
    mixed = hash_array(hash_array(content) + salt.astype(np.uint64))
    return np.asarray((mixed + 1.0) / 2.0**64)


def _occurrences(codes: np.ndarray) -> np.ndarray:
    """For each code, how many equal ones stand before it."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty(len(codes), np.intp)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts
