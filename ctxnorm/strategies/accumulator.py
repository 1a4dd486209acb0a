"""The accumulator: what is kept of each context's rows, so that later rows can be added to it.

`adapt`, `update`, `partial_fit` and `adapt_in_chunks` all add rows to an `Accumulator`, and then
estimate from it. It holds exact moments for a method that needs no more, and otherwise a bounded
sample of rows. It takes rows with a context code for each, and is never changed in place, so a
refused call leaves an estimator as it was.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object
from sklearn.utils.validation import column_or_1d

from ctxnorm.core.columns import unusual_columns
from ctxnorm.core.containers import familiar
from ctxnorm.core.contexts import ContextEncoder, rows_by_context
from ctxnorm.core.labels import one_spelling
from ctxnorm.core.messages import listed, warn
from ctxnorm.kernels.moments import Moments, grouped_moments

#: How many rows of a context `update` keeps, by default.
CAPACITY = 1000
#: The class code of a row that has no label.
UNLABELLED = -1
# The last bits of a computed value can depend on its row's place in a matrix product.
_IGNORED_BITS = 20


class Rows(NamedTuple):
    """Rows with each one's context and class as codes.

    `X` is an array of features, or a DataFrame with any columns.
    """

    X: Any
    codes: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, X: Any, codes: np.ndarray, classes: np.ndarray | None = None) -> "Rows":
        """Without `classes`, all are unlabelled."""
        if classes is None:
            classes = np.broadcast_to(UNLABELLED, len(codes))
        return cls(X, codes, classes)

    def taken(self, chosen: np.ndarray) -> "Rows":
        """A copy of some rows, by their positions or by a mask."""
        return Rows(take_rows(self.X, chosen), self.codes[chosen], self.classes[chosen])


class Joined(NamedTuple):
    """A context's remembered rows, and then those rows of a call that are not among them."""

    table: pd.DataFrame
    labels: np.ndarray
    #: Where each row of the call stands in `table`.
    asked: np.ndarray


class RowMemory(NamedTuple):
    """A bounded sample of one context's rows, as an array or as a DataFrame.

    Rows stand by falling priority, which is a row's weight over a uniform number from its content.
    A row arrives with weight 1, and is forgotten once its priority is under 1, so its chance to be
    remembered is its weight. The first `capacity` of those rows are therefore a fair sample, for a
    method that takes no weights. Beyond them, the classes share half as many places for their
    labelled rows, where even forgotten ones stay until others of their class displace them.

    >>> memory = RowMemory.empty().added(np.arange(5000.0)[:, None])
    >>> len(memory.sample), len(memory.added(np.zeros((100, 1)), forget=0.5).sample)
    (1000, 100)
    """

    rows: Any
    classes: np.ndarray  # codes from 0, or UNLABELLED
    log_weights: np.ndarray
    log_priorities: np.ndarray
    n_seen: int
    capacity: int
    #: What all rows that it was given still weigh together, kept or not.
    weight: float = 0.0
    #: What a row weighs that came before them all.
    fading: float = 1.0

    @classmethod
    def empty(cls, capacity: int = CAPACITY) -> "RowMemory":
        return cls(np.empty((0, 0)), np.empty(0, np.intp), np.empty(0), np.empty(0), 0, capacity)

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(np.exp(self.log_weights))

    @property
    def n_remembered(self) -> int:
        """How many of the first rows are not forgotten: the sample, then more labelled ones."""
        return int(np.count_nonzero(self.log_priorities >= 0))

    @property
    def sample(self) -> Any:
        """The first rows, in which no label made a row likelier. They need no weights."""
        return take_rows(self.rows, slice(min(self.n_remembered, self.capacity)))

    def added(
        self, rows: Any, classes: np.ndarray | None = None, forget: float = 0.0
    ) -> "RowMemory":
        """With these rows, each of which multiplies all earlier weights by ``1 - forget``."""
        classes = np.full(len(rows), UNLABELLED) if classes is None else classes
        content = _keys(rows)[:, None] if isinstance(rows, pd.DataFrame) else rows
        luck = -np.log(_uniform(content, classes, self.n_seen))
        fading, log_fading = (1 - forget) ** len(rows), len(rows) * np.log1p(-forget)
        priorities = np.concatenate([self.log_priorities + log_fading, luck])
        weights = np.concatenate([self.log_weights + log_fading, np.zeros(len(rows))])
        classes = np.concatenate([self.classes, classes])

        order = np.argsort(-priorities, kind="stable")
        is_sampled = (priorities[order] >= 0) & (np.arange(len(order)) < self.capacity)
        kept = order[is_sampled | _first_of_each_class(classes[order], self.capacity // 2)]
        return self._replace(
            rows=take_rows(_stacked([self.rows, rows] if self.n_seen else [rows]), kept),
            classes=classes[kept],
            log_weights=weights[kept],
            log_priorities=priorities[kept],
            n_seen=self.n_seen + len(rows),
            weight=self.weight * fading + len(rows),
            fading=self.fading * fading,
        )

    def outweighs(self, n_earlier: int) -> bool:
        """Whether forgetting has left so many earlier rows with less weight than its own."""
        return self.fading < 1 and n_earlier * self.fading < self.weight

    def joined(self, rows: pd.DataFrame) -> Joined:
        """The remembered rows of a table together with a call's, so that none counts twice."""
        n_kept = self.n_remembered
        table = _stacked([self.rows.iloc[:n_kept], rows])
        keys = _keys(table)
        is_used = np.append(np.full(n_kept, True), ~np.isin(keys[n_kept:], keys[:n_kept]))
        distinct, first = np.unique(keys[is_used], return_index=True)
        labels = np.append(self.classes[:n_kept], np.full(is_used.sum() - n_kept, UNLABELLED))
        asked = first[np.searchsorted(distinct, keys[n_kept:])]
        return Joined(table[is_used].reset_index(drop=True), labels, asked)


class KeptRows(NamedTuple):
    """The accumulator of a method that needs rows: a `RowMemory` for each context.

    Of the first `n_lost` contexts, those that have no memory had rows that were not kept.
    """

    capacity: int = CAPACITY
    n_lost: int = 0
    memories: Mapping[int, RowMemory] = {}
    # Small contexts wait in one array, since there may be very many and most are never updated.
    waiting: tuple[Rows, ...] = ()

    def lost(self, codes: np.ndarray) -> np.ndarray:
        """Which of these contexts cannot take more rows, since their earlier ones are gone."""
        return (codes < self.n_lost) & ~np.isin(codes, list(self.memories))

    def started(self, rows: Rows) -> "KeptRows":
        """As `added`, for contexts that had no rows so far, and quick for very many."""
        is_small = np.bincount(rows.codes)[rows.codes] <= self.capacity
        kept = self if is_small.all() else self.added(rows.taken(~is_small))
        return kept._replace(waiting=(*self.waiting, rows.taken(is_small)))

    def added(self, rows: Rows, forget: float = 0.0) -> "KeptRows":
        """With these rows, each of which fades its context's earlier ones by ``1 - forget``."""
        more = {
            code: self.memory(code).added(take_rows(rows.X, own), rows.classes[own], forget)
            for code, own in rows_by_context(rows.codes).items()
        }
        return self._replace(memories={**self.memories, **more})

    def of_contexts(self, codes: np.ndarray) -> Rows:
        """The remembered rows of these contexts, which are coded from 0 in this order."""
        tables, sizes, classes = [], [], []
        for memory in map(self.memory, codes):
            sizes.append(memory.n_remembered)
            tables.append(take_rows(memory.rows, slice(sizes[-1])))
            classes.append(memory.classes[: sizes[-1]])
        contexts = np.repeat(np.arange(len(codes)), sizes)
        return Rows(_stacked(tables), contexts, np.concatenate(classes))

    def memory(self, code: int) -> RowMemory:
        """One context's memory, which is empty if it has had no rows."""
        if code in self.memories:
            return self.memories[code]
        memory = RowMemory.empty(self.capacity)
        for rows in self.waiting:
            own = rows.taken(rows.codes == code)
            if len(own.codes):
                memory = memory.added(own.X, own.classes)
        return memory


class KeptMoments(NamedTuple):
    """The accumulator of a method that needs only weighted counts, means and squares.

    It has the methods of `KeptRows`, and is exact. A count of NaN marks a lost context.
    """

    moments: Moments

    @classmethod
    def empty(cls, n_features: int) -> "KeptMoments":
        none = np.empty((0, n_features))
        return cls(Moments(none, none, none, np.ones(n_features), 0.0))

    @property
    def n_contexts(self) -> int:
        return len(self.moments.count)

    def lost(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(np.isnan(self.moments.count[codes, 0]))

    def started(self, rows: Rows) -> "KeptMoments":
        return self.added(rows)

    def added(self, rows: Rows, forget: float = 0.0) -> "KeptMoments":
        n_contexts = max(self.n_contexts, int(rows.codes.max()) + 1)
        more = grouped_moments(rows.X, rows.codes, n_contexts)
        if not self.n_contexts:
            return KeptMoments(more)
        earlier = self._padded(n_contexts)
        if forget:
            fading = (1 - forget) ** np.bincount(rows.codes, minlength=n_contexts)[:, None]
            earlier = earlier._replace(
                count=earlier.count * fading, squares=earlier.squares * fading
            )
        return KeptMoments(earlier.merged(more))

    def of_contexts(self, codes: np.ndarray) -> Moments:
        count, mean, squares = (table[codes] for table in self.moments[:3])
        # However fast rows are forgotten, a weight over 1 is more than one value.
        count = np.where(count < 2, np.ceil(count), count)
        return self.moments._replace(count=count, mean=mean, squares=squares)

    def extended(self, more: "KeptMoments") -> "KeptMoments":
        """These contexts, followed by those of another."""
        n_contexts = self.n_contexts + more.n_contexts
        later = more.moments.placed(np.arange(self.n_contexts, n_contexts), n_contexts)
        return KeptMoments(self._padded(n_contexts).merged(later))

    def filled(self, codes: np.ndarray, cells: np.ndarray, more: Rows | Moments) -> "KeptMoments":
        """With the marked features of these contexts added from `more`, which is coded from 0."""
        if isinstance(more, Rows):
            more = grouped_moments(more.X, more.codes, len(codes))
        count, mean, squares = (table * cells for table in more[:3])
        more = more._replace(count=count, mean=mean, squares=squares)
        return KeptMoments(self.moments.merged(more.placed(codes, self.n_contexts)))

    def _padded(self, n_contexts: int) -> Moments:
        if n_contexts == self.n_contexts:
            return self.moments
        return self.moments.placed(np.arange(self.n_contexts), n_contexts)


Accumulator = KeptMoments | KeptRows


def value_counts(evidence: Rows | Moments, n_contexts: int) -> np.ndarray:
    """How many values each (context, feature) has."""
    if isinstance(evidence, Moments):
        return evidence.count
    sizes = np.bincount(evidence.codes, minlength=n_contexts).astype(np.float64)
    count = np.repeat(sizes[:, None], evidence.X.shape[1], axis=1)
    rows, columns = np.nonzero(np.isnan(evidence.X))
    np.subtract.at(count, (evidence.codes[rows], columns), 1)
    return count


def check_forget(forget: Any) -> None:
    """Refuse what `update` cannot take as `forget`."""
    if isinstance(forget, bool) or not (isinstance(forget, Real) and 0 <= float(forget) < 1):
        raise ValueError(f"forget must be from 0 up to but not including 1; got {forget!r}.")


def labels_with_gaps(y: Any) -> np.ndarray:
    """The `y` of `update` as an array of objects, in which None or NaN is no label."""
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


def warn_of_second_adapt(encoder: ContextEncoder, codes: np.ndarray, n_trained: int) -> None:
    """Warn of rows whose context is known, but not from training."""
    again = np.unique(codes[(codes >= n_trained) & (codes < len(encoder))])
    if len(again):
        warn(
            f"Context {listed(encoder.labels()[again])} was learned by an earlier call of adapt, "
            "so these rows of it are ignored. To use all its rows, fit again and adapt once."
        )


def take_rows(X: Any, rows: np.ndarray | slice) -> Any:
    """Rows of an array or of a DataFrame, by position."""
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def _stacked(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    return np.concatenate(parts)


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
