"""Covariate columns as the terms of a regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.columns import feature_matrix, holds_times
from ctxnorm.core.contexts import ContextEncoder, is_number_column
from ctxnorm.core.messages import listed, quoted
from ctxnorm.strategies.adjusting.class_shares import membership

# Harrell's places for the five knots of a natural spline, as shares of the rows.
_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)
# A term with less than this share of its length left within contexts has none but rounding.
_LEAST_LEFT = 1e-7


class Covariate:
    """One column: a line or a natural cubic spline for numbers, and indicators for categories."""

    def __init__(self, frame: pd.DataFrame, position: int, *, is_smooth: bool) -> None:
        column = _complete(frame, position)
        self.position, self.name = position, frame.columns[position]
        self.levels: ContextEncoder | None = None
        if holds_times(column) or (is_smooth and not is_number_column(column)):
            raise ValueError(
                f"The covariate {quoted(self.name)} must hold numbers"
                f"{'' if is_smooth else ' or categories'}; got values such as {column.iloc[0]}."
            )
        if not is_number_column(column):
            self.levels = ContextEncoder(frame, [position])
            self.levels.learn(frame)
            return
        values = feature_matrix(frame, [position])[:, 0].astype(np.float64)
        self.center, self.unit = float(values.mean()), float(np.ptp(values))
        knots = np.unique(np.quantile(self._scaled(values), _KNOTS))
        self.knots = knots if is_smooth and len(knots) > 2 else np.empty(0)

    def __str__(self) -> str:
        if self.levels is not None:
            return f"{quoted(self.name)} ({len(self.levels)} categories)"
        return f"{quoted(self.name)} (a {'curve' if len(self.knots) else 'straight line'})"

    def terms(self, frame: pd.DataFrame) -> np.ndarray:
        _complete(frame, self.position)
        if self.levels is not None:
            codes, new = self.levels.encode(frame)
            if len(new):
                raise ValueError(
                    f"The covariate {quoted(self.name)} holds {listed(new)}, which training did "
                    "not have, so its effect is unknown."
                )
            return (codes[:, None] == np.arange(1, len(self.levels))).astype(np.float64)
        x = self._scaled(feature_matrix(frame, [self.position]).astype(np.float64))
        if not len(self.knots):
            return x[:, : int(self.unit > 0)]
        # Hastie, Tibshirani and Friedman's basis, which is straight beyond the outer knots.
        cubes = np.maximum(x - self.knots, 0) ** 3
        bends = (cubes[:, :-1] - cubes[:, -1:]) / (self.knots[-1] - self.knots[:-1])
        return np.hstack([x, bends[:, :-1] - bends[:, -1:]])

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center) / (self.unit or 1)


def design_matrix(covariates: Sequence[Covariate], frame: pd.DataFrame) -> np.ndarray:
    return np.hstack([np.empty((len(frame), 0)), *(each.terms(frame) for each in covariates)])


def within_contexts(design: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Less each context's mean."""
    return np.asarray(design - (membership(codes) @ design / np.bincount(codes)[:, None])[codes])


def refuse_confounded(
    covariates: Sequence[Covariate], frame: pd.DataFrame, codes: np.ndarray, context: list[Any]
) -> None:
    """Refuse a covariate whose effect the contexts, with the covariates before it, could mimic."""
    earlier = np.empty((len(frame), 0))
    names: list[Any] = []
    for covariate in covariates:
        # A spline may bend more than the rows can show; its slope must be there.
        terms = covariate.terms(frame)[:, : 1 if covariate.levels is None else None]
        lengths = np.linalg.norm(terms - terms.mean(axis=0), axis=0)
        own = within_contexts(terms, codes) / lengths
        both = np.hstack([earlier, own])
        if _lacks_rank(own):
            cause = (
                f"the context {listed(context)}, which by itself tells some or all of its values"
            )
        elif _lacks_rank(both):
            cause = f"the covariate {listed(names)}, given the context {listed(context)}"
        else:
            earlier, names = both, [*names, covariate.name]
            continue
        raise ValueError(
            f"The covariate {quoted(covariate.name)} is confounded with {cause}. No method can "
            "tell their effects apart: leave it out, merge its values, or add rows in which "
            "they differ."
        )


def is_recoding(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns have the same classes under other names, or numbers in the same order."""
    n_pairs = len(pd.concat([first, second], axis=1, ignore_index=True).drop_duplicates())
    if not 1 < n_pairs == first.nunique() == second.nunique():
        return False
    if 2 * n_pairs <= len(first):
        return True
    are_numbers = is_number_column(first) and is_number_column(second)
    return are_numbers and bool(abs(first.rank().corr(second.rank())) > 1 - 1e-12)


def _lacks_rank(terms: np.ndarray) -> bool:
    return bool(terms.shape[1] and np.linalg.matrix_rank(terms, _LEAST_LEFT) < terms.shape[1])


def _complete(frame: pd.DataFrame, position: int) -> pd.Series:
    column = frame.iloc[:, position]
    if column.hasnans:
        raise ValueError(
            f"The covariate {quoted(column.name)} is missing in row "
            f"{listed(frame.index[column.isna()])}: fill it in, or drop such rows."
        )
    return column
