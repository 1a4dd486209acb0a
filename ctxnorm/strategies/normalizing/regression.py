"""Normalizing by a regressor: context columns as its input, and what new categories get."""

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.base import BaseEstimator

from ctxnorm.core.columns import holds_times
from ctxnorm.core.contexts import Bins, check_continuous, context_numbers
from ctxnorm.core.messages import listed, quoted, warn
from ctxnorm.strategies.normalizing.scales import Scales
from ctxnorm.strategies.normalizing.trend import Trend

_METHODS = ("zscore", "center")
# How far outside the fitted range a context may lie, as a share of that range.
_REACH = 0.5
_MOST_CATEGORIES = 1000
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal")


def check_regression_settings(method: str, bins: Bins, shrinkage: float | str) -> None:
    if bins is not None:
        raise ValueError("bins and regressor both handle a continuous context: choose one.")
    if method not in _METHODS:
        raise ValueError(
            f"A regressor predicts means, so it goes with the methods {listed(_METHODS)}; "
            f"for {method!r}, use bins instead."
        )
    if shrinkage:
        raise ValueError(
            "shrinkage acts on categories and bins, not on a regressor: choose a regressor "
            "that shrinks, such as Ridge()."
        )


def number_positions(frame: pd.DataFrame, context: list[int]) -> list[int]:
    """The context columns that a regressor takes as numbers. The others are categories."""
    return [position for position in context if _holds_numbers(frame.iloc[:, position])]


def _holds_numbers(column: pd.Series) -> bool:
    if holds_times(column):
        check_continuous(column)
    kind = infer_dtype(column)
    if kind not in ("mixed", "mixed-integer"):
        return kind in _NUMBER_KINDS
    # One stray word must not turn measurements into categories.
    words = [value for value in column if isinstance(value, str)]
    if words:
        raise ValueError(
            f"Context {quoted(column.name)} mixes numbers with text such as {words[0]!r}: "
            "mend those cells, or make it all text to have it read as categories."
        )
    return any(isinstance(value, float) for value in column.dropna())


class ContextRegression:
    """Locations and scales for rows, from their numeric context columns and their category.

    `codes` index into `categories`. A category that the fitted rows lack is served by a second
    fit, on the numbers alone.
    """

    def __init__(
        self,
        regressor: BaseEstimator,
        frame: pd.DataFrame,
        X: np.ndarray,
        *,
        positions: list[int],
        codes: np.ndarray,
        categories: pd.Index,
        has_categories: bool,
        divides: bool,
        spare_scale: np.ndarray | float,
    ) -> None:
        self.positions = positions
        numbers = self._numbers(frame)
        self.low, self.high = numbers.min(axis=0), numbers.max(axis=0)
        self.pooled = Trend(regressor, numbers, X, divides=divides, spare_scale=spare_scale)
        self.by_category: Trend | None = None
        if has_categories:
            self.fitted = np.unique(codes)
            self.indicators = _one_hot(categories[self.fitted])
            points = self._points(numbers, codes)
            self.by_category = Trend(regressor, points, X, divides=divides, spare_scale=spare_scale)

    def scales(self, frame: pd.DataFrame, codes: np.ndarray) -> Scales:
        """A location and a scale for every row and feature."""
        numbers = self._numbers(frame)
        self._warn_of_extrapolation(frame, numbers)
        if self.by_category is None:
            return self.pooled.scales(numbers)
        known = np.isin(codes, self.fitted)
        scales = Scales(*np.empty((2, len(frame), len(self.pooled.features))))
        if known.any():
            found = self.by_category.scales(self._points(numbers[known], codes[known]))
            scales.location[known], scales.scale[known] = found
        if not known.all():
            scales.location[~known], scales.scale[~known] = self.pooled.scales(numbers[~known])
        return scales

    def pooled_scales(self, frame: pd.DataFrame) -> Scales:
        """What the rows would get if their categories were new."""
        return self.pooled.scales(self._numbers(frame))

    def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
        columns = [context_numbers(frame, position) for position in self.positions]
        return np.column_stack(columns) if columns else np.empty((len(frame), 0))

    def _points(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return np.hstack([numbers, self.indicators[np.searchsorted(self.fitted, codes)]])

    def _warn_of_extrapolation(self, frame: pd.DataFrame, numbers: np.ndarray) -> None:
        reach = _REACH * (self.high - self.low)
        is_far = (numbers < self.low - reach) | (numbers > self.high + reach)
        for at in np.flatnonzero(is_far.any(axis=0)):
            name, far = quoted(frame.columns[self.positions[at]]), numbers[is_far[:, at], at]
            warn(
                f"Context {name} lies far outside the range that the regressor learned from, "
                f"{self.low[at]:g} to {self.high[at]:g}, in {len(far)} of {len(frame)} rows (such "
                f"as {far[0]:g}), so their statistics are extrapolated and may be far off.",
                topic=f"extrapolation of {name}",
            )


def _one_hot(categories: pd.Index) -> np.ndarray:
    """A row for each combination of categories, and a 0/1 column for each value of each column."""
    levels = [pd.factorize(categories.get_level_values(at))[0] for at in range(categories.nlevels)]
    width = sum(codes.max() + 1 for codes in levels)
    if width > _MOST_CATEGORIES:
        raise ValueError(
            f"Context {listed(categories.names)} has {width} categories, and a regressor takes "
            f"at most {_MOST_CATEGORIES}: leave out the column or the regressor."
        )
    return np.hstack([np.eye(codes.max() + 1)[codes] for codes in levels])
