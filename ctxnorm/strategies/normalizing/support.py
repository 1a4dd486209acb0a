"""How many values stand behind each context's statistics, and the warnings where too few do."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.core.contexts import ContextEncoder
from ctxnorm.core.messages import listed, warn

#: The topic of the warning about a feature of which a context had no value.
NO_VALUES = "no values"
# With fewer values, chance alone often halves a deviation.
_ENOUGH = 8
# A row cannot score this among under _ENOUGH rows that include it; only another row can.
_WILD = 10
# Up to here, a row's score tells little more than its place among the others.
_TINY = 3
_REMEDY = "let them borrow from the others with shrinkage='auto' (--shrinkage auto)"


class Support(NamedTuple):
    """`count` is capped at what is enough, and has one column where no value is missing."""

    count: np.ndarray  # type: ignore[assignment]
    usual: float  # the mean size of the training contexts

    @classmethod
    def of(cls, count: np.ndarray) -> "Support":
        """From the values of each (context, feature). Infinity marks those of no concern."""
        count = count if count.strides[1] else count[:, :1]
        sizes = count.max(axis=1)
        usual = sizes.mean(where=np.isfinite(sizes)) if np.isfinite(sizes).any() else 0
        return cls(np.minimum(count, _ENOUGH).astype(np.uint8), float(usual))

    def extended(self, count: np.ndarray) -> "Support":
        parts = self.count, Support.of(count).count
        width = max(part.shape[1] for part in parts)
        wide = [np.broadcast_to(part, (len(part), width)) for part in parts]
        return self._replace(count=np.vstack(wide))

    def of_contexts(self, codes: np.ndarray) -> "Support":
        return self._replace(count=self.count[codes])

    def filled(self, codes: np.ndarray, more: np.ndarray) -> "Support":
        """With `more` values in each feature of these contexts."""
        count = np.broadcast_to(self.count, (len(self.count), more.shape[1])).copy()
        count[codes] = np.minimum(count[codes] + more, _ENOUGH)
        return self._replace(count=count)

    def is_tiny(self, count: np.ndarray) -> np.ndarray:
        """Where these few values give a scale, though far more are usual."""
        return np.asarray((count >= 2) & (count <= _TINY) & (2 * count < self.usual))

    def warn_of_tiny(self, encoder: ContextEncoder, keys: pd.Index, count: np.ndarray) -> None:
        """Of the contexts `keys`, those that are tiny beside the usual one."""
        is_tiny = self.is_tiny(Support.of(count).count.max(axis=1))
        if is_tiny.any():
            warn(
                f"Context {listed(encoder.names)} has too few rows for statistics of its own in "
                f"{listed(encoder.labels(keys[is_tiny]))} ({_TINY} at most): {_REMEDY}.",
                topic="few rows",
            )

    def warn_of_wild(
        self, encoder: ContextEncoder, codes: np.ndarray, scores: np.ndarray, source: str
    ) -> None:
        is_few = (self.count >= 2) & (self.count < _ENOUGH)
        if not is_few.any() or not (is_wild := (scores > _WILD) | (scores < -_WILD)).any():
            return
        if self._met(is_few, codes, is_wild).any():
            # All small contexts are named, so that every chunk of a file gives the same sentence.
            few = encoder.labels(encoder.known[np.flatnonzero(is_few.any(axis=1))])
            warn(
                f"Context {listed(encoder.names)} has too few {source} rows for a steady scale in "
                f"{listed(few)} (under {_ENOUGH} values of a feature), and some scores there pass "
                f"{_WILD}: {_REMEDY}.",
                topic="few rows",
            )

    def warn_of_lacking(
        self,
        encoder: ContextEncoder,
        codes: np.ndarray,
        scores: np.ndarray,
        source: str,
        features: pd.Index,
    ) -> None:
        """Where the rows to be scored lack the feature too, nothing is wrong."""
        if self.count.all():
            return
        contexts, columns = np.nonzero(self._met(self.count == 0, codes, ~np.isnan(scores)))
        if len(contexts):
            warn(
                f"Context {listed(encoder.names)} has no {source} value of "
                f"{listed(features[np.unique(columns)])} in "
                f"{listed(encoder.labels(encoder.known[np.unique(contexts)]))}, so its values "
                "there are judged against other rows, and may be far off.",
                topic=NO_VALUES,
            )

    def _met(self, cells: np.ndarray, codes: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Those of the (context, feature) `cells` in which a row has a marked value."""
        rows = np.flatnonzero(np.isin(codes, np.flatnonzero(cells.any(axis=1))))
        found, columns = np.nonzero(marked[rows] & cells[codes[rows]])
        met = np.zeros((len(cells), marked.shape[1]), dtype=bool)
        met[codes[rows[found]], columns] = True
        return met


def warn_of_single_values(
    encoder: ContextEncoder, keys: pd.Index, count: np.ndarray, center: str
) -> None:
    """Of the contexts `keys`, those with one value of a feature. `center` says what they get."""
    # Without gaps, the features share one column of counts.
    single = ((count if count.strides[1] else count[:, :1]) == 1).any(axis=1)
    if single.any() and encoder.names:
        warn(
            f"Context {listed(encoder.names)} has only one value of a feature in "
            f"{listed(encoder.labels(keys[single]))}, which gets the {center} and the pooled "
            "scale.",
            topic="single rows",
        )
