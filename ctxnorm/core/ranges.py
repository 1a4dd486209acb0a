"""The numbers that a first table held, and the refusal of a second whose numbers lie elsewhere.

Age in months after age in years, or sex as 1 and 2 after 0 and 1, gives no error of its own, only
wrong results. A skewed column, a small table or a shifted site must not be taken for either.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ctxnorm.core.columns import feature_matrix
from ctxnorm.core.contexts import ContextEncoder, is_number_column
from ctxnorm.core.messages import quoted
from ctxnorm.core.units import AS_THEY_ARE

# How far beyond the learned range most rows may lie, as a share of it. A group of rows may lie
# twice as far, and a single one four times.
_REACH_OF_LINE, _REACH_OF_CURVE = 0.5, 0.25
# A long tail stretches the reach on its side, by up to this factor.
_MOST_SKEW = 4
# A difference that chance gives more often than this, in any of the columns, is not refused.
_CHANCE = 1e-3
# With so many rows of just two codes, there is no third.
_ROWS_OF_A_CODE = 20
_MOST_CODES = 10
# The least factor between two usual units is that of pounds and kilograms.
_LEAST_FACTOR = 2
_SHARE_IN_OTHER_UNIT = 0.75
# A larger unit takes both ends of a range to less than this share of what they were.
_SHRUNK = 1 / _LEAST_FACTOR
# The factor by which their median must also pass the end of the range. One subject's rows, or a
# new context's, can all lie somewhat beyond it.
_MARGIN, _MARGIN_OF_NEW_CONTEXT = 1.5, 3
# Any other numbered context may gain a value, as when a site is added.
_CLOSED_CONTEXT = re.compile(r"(?i)(^|[\W_])(sex|gender|male|female)($|[\W_])")

_is_trusted: ContextVar[bool] = ContextVar("is_trusted", default=False)


@contextmanager
def trusted_ranges() -> Iterator[None]:
    """Refuse no numbers inside the block: its rows are of one table, or have been checked."""
    token = _is_trusted.set(True)
    try:
        yield
    finally:
        _is_trusted.reset(token)


def is_trusted() -> bool:
    """Whether the rows at hand have been checked already."""
    return _is_trusted.get()


class Ranges(NamedTuple):
    """What some numeric columns held. Each array has an entry for each of the `positions`."""

    positions: list[int]
    n_values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    is_whole: np.ndarray
    is_curve: np.ndarray

    @classmethod
    def of(
        cls, frame: pd.DataFrame, positions: Sequence[int], curves: Collection[int] = ()
    ) -> "Ranges":
        """Of numeric columns. Those at `curves` have a curved effect, which reaches less far."""
        values = _values(frame, positions)
        n_values = np.count_nonzero(~np.isnan(values), axis=0)
        return cls(
            list(positions),
            n_values,
            np.fmin.reduce(values, initial=np.inf),
            np.fmax.reduce(values, initial=-np.inf),
            np.nansum(values, axis=0) / np.maximum(n_values, 1),
            ~(values % 1 > 0).any(axis=0),
            np.isin(positions, list(curves)),
        )

    @classmethod
    def of_conditions(
        cls,
        frame: pd.DataFrame,
        encoder: ContextEncoder,
        numbers: Collection[int] = (),
        curves: Collection[int] = (),
    ) -> "Ranges | None":
        """Of the columns that a correction depends on as numbers, or None if there are none.

        These are the contexts that are cut into intervals, a numbered sex, and those of the
        covariates or further contexts at `numbers` that hold numbers.
        """
        named = zip(encoder.positions, encoder.names, strict=True)
        closed = [at for at, name in named if _CLOSED_CONTEXT.search(str(name))]
        wanted = dict.fromkeys([*encoder.edges, *closed, *numbers])
        positions = [at for at in wanted if is_number_column(frame.iloc[:, at])]
        return cls.of(frame, positions, curves) if positions else None

    def merged(self, other: "Ranges") -> "Ranges":
        """Of the rows of both."""
        n_values = self.n_values + other.n_values
        total = self.mean * self.n_values + other.mean * other.n_values
        return self._replace(
            n_values=n_values,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            mean=total / np.maximum(n_values, 1),
            is_whole=self.is_whole & other.is_whole,
        )

    def are_exceeded(self, frame: pd.DataFrame) -> np.ndarray:
        """For each column, whether the frame has a value outside its range."""
        values = _values(frame, self.positions)
        return np.asarray(((values < self.low) | (values > self.high)).any(axis=0))

    def refuse_far(self, frame: pd.DataFrame) -> None:
        """Refuse rows whose contexts or covariates lie where nothing was learned of them."""
        if _is_trusted.get():
            return
        for at, position in enumerate(self.positions):
            # A column that no longer holds numbers has a refusal of its own.
            if self.low[at] < self.high[at] and is_number_column(frame.iloc[:, position]):
                values = frame.iloc[:, position].dropna().to_numpy(np.float64)
                if len(values) and (
                    self._is_far(at, values)
                    or self._has_shrunk(at, values)
                    or self._is_recoded(at, values, 1)
                ):
                    raise self._error(at, frame.columns[position], values)

    def refuse_rescaled(self, frame: pd.DataFrame, *, is_new: bool = False) -> None:
        """Refuse features that seem to be in another unit, or to have other codes.

        A feature may well be extreme in some rows, so only a change of the whole column counts.
        If the rows' context `is_new`, it may move a feature further, or most of them by any amount.
        """
        if _is_trusted.get():
            return
        values, n_columns = _values(frame, self.positions), len(self.positions)
        found, margin = {}, _MARGIN_OF_NEW_CONTEXT if is_new else _MARGIN
        for at in np.flatnonzero(self.are_exceeded(frame) & (self.low < self.high)).tolist():
            own = values[~np.isnan(values[:, at]), at]
            is_beyond = not self.low[at] / margin < np.median(own) < self.high[at] * margin
            is_rescaled = is_beyond and self._is_rescaled(at, own, n_columns)
            if is_rescaled or self._is_recoded(at, own, n_columns):
                found[at] = own
        if found and not (is_new and 2 * len(found) > n_columns):
            at = min(found)
            raise self._error(at, frame.columns[self.positions[at]], found[at])

    def _is_far(self, at: int, values: np.ndarray) -> bool:
        low, high, mean = self.low[at], self.high[at], self.mean[at]
        if self.is_whole[at] and high - low == 1 and self.n_values[at] >= _ROWS_OF_A_CODE:
            return bool(((values <= low - 1) | (values >= high + 1)).any())
        reach = (high - low) * (_REACH_OF_CURVE if self.is_curve[at] else _REACH_OF_LINE)
        skew = (high - mean) / (mean - low) if low < mean < high else 1
        above, below = reach * np.clip([skew, 1 / skew], 1, _MOST_SKEW)
        excess = np.maximum((values - high) / above, (low - values) / below)
        return bool(
            (excess > 1).mean() >= 0.5
            or self._chance(at, np.count_nonzero(excess > 2), len(values)) < _CHANCE
            or excess.max() > 4
        )

    def _has_shrunk(self, at: int, values: np.ndarray) -> bool:
        """Whether positive numbers are now in a larger unit, or centred. Near 0, none is far."""
        low, high = self.low[at], self.high[at]
        if low <= 0 or values.min() > _SHRUNK * low or values.max() > _SHRUNK * high:
            return False
        return self._chance(at, np.count_nonzero(values < low), len(values)) < _CHANCE

    def _is_rescaled(self, at: int, values: np.ndarray, n_columns: int) -> bool:
        middle = np.median(values)
        if self.low[at] < 0 or middle <= 0:
            return False
        factor = middle / self.mean[at]
        n_outside = np.count_nonzero(
            values > self.high[at] if factor > 1 else values < self.low[at]
        )
        return bool(
            max(factor, 1 / factor) >= _LEAST_FACTOR
            and n_outside >= _SHARE_IN_OTHER_UNIT * len(values)
            and self._chance(at, n_outside, len(values)) * n_columns < _CHANCE
        )

    def _is_recoded(self, at: int, values: np.ndarray, n_columns: int) -> bool:
        """Whether a few codes that counted from 0 now count from 1, or the other way round."""
        low, high = self.low[at], self.high[at]
        if not self.is_whole[at] or low not in (0, 1) or high > _MOST_CODES or (values % 1).any():
            return False
        step = 1 if low == 0 else -1
        if (values.min(), values.max()) != (low + step, high + step):
            return False
        n_outside = np.count_nonzero((values < low) | (values > high))
        return self._chance(at, n_outside, len(values)) * n_columns < _CHANCE

    def _chance(self, at: int, n_outside: int | np.integer, n_given: int) -> float:
        """That the `n_outside` largest values of both tables are all the second's, by chance."""
        sizes = np.array([n_given, n_given + self.n_values[at]])
        own, both = gammaln(sizes + 1) - gammaln(sizes - n_outside + 1)
        return float(np.exp(own - both))

    def _error(self, at: int, name: object, values: np.ndarray) -> ValueError:
        return ValueError(
            f"Column {quoted(name)} runs from {values.min():g} to {values.max():g}, but in "
            f"training from {self.low[at]:g} to {self.high[at]:g}: give it the unit and the codes "
            f"of training, or train on such rows too. If the values are right, {AS_THEY_ARE}."
        )


def _values(frame: pd.DataFrame, positions: Sequence[int]) -> np.ndarray:
    # In the order of the positions, also where they are all of the table's.
    columns = frame.iloc[:, list(positions)]
    return feature_matrix(columns, range(len(positions))).astype(np.float64, copy=False)
