"""What a strategy keeps of each context's rows, so that `update` can add to it.

Both kinds are never changed in place, and take rows with a context code for each.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ctxnorm.core.contexts import rows_by_context
from ctxnorm.kernels.moments import Moments, grouped_moments
from ctxnorm.strategies.row_memory import UNLABELLED, RowMemory


class Rows(NamedTuple):
    X: np.ndarray
    codes: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, codes: np.ndarray, classes: np.ndarray | None = None) -> "Rows":
        return cls(X, codes, np.full(len(X), UNLABELLED) if classes is None else classes)

    def taken(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(part[chosen] for part in self))


class KeptMoments(NamedTuple):
    """Weighted counts, means and squares, which are exact. A count of NaN marks a lost context."""

    moments: Moments

    def padded(self, n_contexts: int, count: float = np.nan) -> "KeptMoments":
        """With further contexts, which are lost unless they get a count."""
        if (n_kept := len(self.moments.count)) == n_contexts:
            return self
        moments = self.moments.placed(np.arange(n_kept), n_contexts)
        moments.count[n_kept:] = count
        return KeptMoments(moments)

    def lost(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(np.isnan(self.moments.count[codes, 0]))

    def started(self, rows: Rows) -> "KeptMoments":
        return self.added(rows, 0.0)

    def added(self, rows: Rows, forget: float) -> "KeptMoments":
        sizes = np.bincount(rows.codes, minlength=len(self.moments.count))
        earlier, fading = self.padded(len(sizes), 0).moments, (1 - forget) ** sizes[:, None]
        earlier = earlier._replace(count=earlier.count * fading, squares=earlier.squares * fading)
        return KeptMoments(earlier.merged(grouped_moments(rows.X, rows.codes, len(sizes))))

    def extended(self, more: Moments) -> "KeptMoments":
        n_kept, n_all = len(self.moments.count), len(self.moments.count) + len(more.count)
        later = more.placed(np.arange(n_kept, n_all), n_all)
        return KeptMoments(self.padded(n_all, 0).moments.merged(later))

    def of_contexts(self, codes: np.ndarray) -> Moments:
        count, mean, squares = (table[codes] for table in self.moments[:3])
        # However fast rows are forgotten, a weight over 1 is more than one value.
        count = np.where(count < 2, np.ceil(count), count)
        return self.moments._replace(count=count, mean=mean, squares=squares)

    def counts(self, codes: np.ndarray) -> np.ndarray:
        """The values of each feature in these contexts."""
        return self.of_contexts(codes).count


class KeptRows(NamedTuple):
    """A `RowMemory` for each context. The first `n_lost` contexts have none."""

    capacity: int
    n_lost: int = 0
    memories: Mapping[int, RowMemory] = {}
    # Small contexts wait in one array, since there may be very many and most are never updated.
    waiting: tuple[Rows, ...] = ()

    def lost(self, codes: np.ndarray) -> np.ndarray:
        return codes < self.n_lost

    def started(self, rows: Rows) -> "KeptRows":
        """With contexts that had no rows so far."""
        is_small = np.bincount(rows.codes)[rows.codes] <= self.capacity
        kept = self if is_small.all() else self.added(rows.taken(~is_small), 0.0)
        return kept._replace(waiting=(*self.waiting, rows.taken(is_small)))

    def added(self, rows: Rows, forget: float) -> "KeptRows":
        more = {
            code: self._memory(code, rows.X.shape[1]).added(rows.X[own], rows.classes[own], forget)
            for code, own in rows_by_context(rows.codes).items()
        }
        return self._replace(memories={**self.memories, **more})

    def of_contexts(self, codes: np.ndarray, *, all_labelled: bool = False) -> Rows:
        """Their samples, coded from 0; if asked, with the remembered labelled rows beyond those."""
        parts = []
        for at, memory in enumerate(self.memories[code] for code in codes):
            size = memory.n_remembered if all_labelled else len(memory.sample)
            parts.append(Rows(memory.rows[:size], np.full(size, at), memory.classes[:size]))
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def counts(self, codes: np.ndarray) -> np.ndarray:
        return np.array([(~np.isnan(self.memories[code].sample)).sum(axis=0) for code in codes])

    def _memory(self, code: int, n_features: int) -> RowMemory:
        if code in self.memories:
            return self.memories[code]
        memory = RowMemory.empty(n_features, self.capacity)
        for rows in self.waiting:
            if (own := rows.codes == code).any():
                memory = memory.added(rows.X[own], rows.classes[own])
        return memory


Evidence = KeptMoments | KeptRows
