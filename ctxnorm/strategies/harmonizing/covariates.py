"""Covariates as the terms of a regression, their effects, and what they leave in each context."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.linalg import orth

from ctxnorm.core.columns import feature_matrix, holds_times
from ctxnorm.core.contexts import Bins, ContextEncoder, is_number_column, membership
from ctxnorm.core.messages import listed, quoted
from ctxnorm.core.workers import one_thread
from ctxnorm.kernels.moments import grouped_moments
from ctxnorm.kernels.threads import count_threads, map_in_threads

# Harrell's places for the five knots of a natural spline, as shares of the rows.
_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)
# A term with less than this share of its length left within contexts has none but rounding.
_LEAST_LEFT = 1e-7
# The error that the covariates' slopes bring into a context's correction may have the variance of
# the noise, or in a small context this many times the variance of its own mean.
_MOST_INFLATION = 10
# Features are independent here, so a few at a time go through all steps while they are in cache.
_BLOCK_CELLS = 2**17
_FEWEST_FEATURES = 16
_RANK_TOLERANCE = 1e-12

_Result = TypeVar("_Result")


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


class AdditiveContext(Covariate):
    """A further context column, whose values each add an offset that is to be removed."""

    levels: ContextEncoder

    def __init__(self, frame: pd.DataFrame, position: int, bins: Bins) -> None:
        self.position, self.name = position, frame.columns[position]
        self.levels = ContextEncoder(frame, [position], bins)
        codes = self.levels.learn(frame)
        if self.levels.continuous_columns(frame):
            raise self.levels.continuous_error([self.name], len(frame), "bins, such as bins=5")
        self.shares = np.bincount(codes) / len(codes)

    def terms(self, frame: pd.DataFrame) -> np.ndarray:
        """With mean 0 in training, so that removing their effects keeps each feature's mean."""
        codes, new = self.levels.encode(frame)
        if len(new):
            raise ValueError(
                f"Context {quoted(self.name)} holds {listed(new)}, which training did not have. "
                "With additive, only the first context can take new values: name this one first, "
                "or fit again on all rows."
            )
        return np.asarray((codes[:, None] == np.arange(1, len(self.shares))) - self.shares[1:])


def design_matrix(covariates: Sequence[Covariate], frame: pd.DataFrame) -> np.ndarray:
    return np.hstack([np.empty((len(frame), 0)), *(each.terms(frame) for each in covariates)])


def within_contexts(design: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Less each context's mean."""
    return np.asarray(design - (membership(codes) @ design / np.bincount(codes)[:, None])[codes])


class CovariateTerms:
    """The covariates' terms in the training rows, beside what the contexts can mimic of them."""

    def __init__(
        self, covariates: Sequence[Covariate], frame: pd.DataFrame, codes: np.ndarray
    ) -> None:
        self.codes = codes
        self.kept = [each for each in covariates if not isinstance(each, AdditiveContext)]
        self._terms = {each: each.terms(frame) for each in self.kept}
        further = [each for each in covariates if isinstance(each, AdditiveContext)]
        self._further = orth(within_contexts(design_matrix(further, frame), codes), _LEAST_LEFT)

    @property
    def freedom(self) -> int:
        """How many rows there are beyond those that the contexts' offsets use up."""
        return int(len(self.codes) - self.codes.max() - 1 - self._further.shape[1])

    def check(self, context: list[Any]) -> list[Any]:
        """Refuse a covariate whose effect cannot be told from the contexts'.

        Returns the names of those that only repeat earlier ones, which does no harm.
        """
        repeating = []
        for at, covariate in enumerate(self.kept):
            earlier, so_far = self.kept[:at], self.kept[: at + 1]
            if not self._is_confounded(so_far):
                if at and 0 < self._ranks(earlier)[0] == self._ranks(so_far)[0]:
                    repeating.append(covariate.name)
                continue
            cause = f"the context {listed(context)}, which tells its values, or nearly so"
            if not self._is_confounded([covariate]):
                for each in self.kept[:at]:
                    fewer = [other for other in earlier if other is not each]
                    earlier = fewer if self._is_confounded([*fewer, covariate]) else earlier
                names = listed([each.name for each in earlier])
                cause = f"the covariate {names}, given the context {listed(context)}"
            is_curve = covariate.levels is None and len(covariate.knots)
            remedy = ", take it as a straight line (--covariate)" if is_curve else ""
            raise ValueError(
                f"The covariate {quoted(covariate.name)} is confounded with {cause}. No method "
                f"can tell their effects apart: leave it out (drop its --covariate){remedy}, or "
                "add rows in which they differ."
            )
        return repeating

    def _is_confounded(self, covariates: Sequence[Covariate]) -> bool:
        overall, within = self._ranks(covariates)
        if within < overall:
            return True
        terms = np.hstack([self._terms[each] for each in covariates])
        left = self._left(terms)
        between = terms - terms.mean(axis=0) - left
        variances = ((between @ _inverse(left.T @ left)) * between).sum(axis=1)
        sizes = np.bincount(self.codes)
        return bool(_is_too_unsure(np.bincount(self.codes, variances) / sizes, sizes).any())

    def _ranks(self, covariates: Sequence[Covariate]) -> tuple[int, int]:
        """Of their terms in all rows, and in what the contexts leave of them."""
        # A spline may bend more than the rows can show; its slope must be there.
        terms = np.hstack(
            [self._terms[each][:, : 1 if each.levels is None else None] for each in covariates]
        )
        if not terms.shape[1]:
            return 0, 0
        terms = terms - terms.mean(axis=0)
        terms /= np.linalg.norm(terms, axis=0)
        overall, within = (
            np.linalg.matrix_rank(x, _LEAST_LEFT) for x in (terms, self._left(terms))
        )
        return int(overall), int(within)

    def _left(self, terms: np.ndarray) -> np.ndarray:
        within = within_contexts(terms, self.codes)
        return np.asarray(within - self._further @ (self._further.T @ within))


def flat_cells(X: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Marks each (context, feature) that has several values, all of them equal."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    first, last = order[sizes.cumsum() - sizes], order[sizes.cumsum() - 1]
    # Two rows of each context rule out most features, so that the table need not be read again.
    differs = (X[first] < X[last]) | (X[first] > X[last]) | (sizes < 2)[:, None]
    columns, is_flat = np.flatnonzero(~differs.all(axis=0)), np.zeros(differs.shape, dtype=bool)
    if len(columns):
        moments = grouped_moments(X[:, columns], codes, len(sizes))
        is_flat[:, columns] = (moments.count >= 2) & (moments.deviation() == 0)
    return is_flat


def is_recoding(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns have the same classes under other names, or numbers in the same order."""
    n_pairs = len(pd.concat([first, second], axis=1, ignore_index=True).drop_duplicates())
    if not 1 < n_pairs == first.nunique() == second.nunique():
        return False
    if 2 * n_pairs <= len(first):
        return True
    are_numbers = is_number_column(first) and is_number_column(second)
    return are_numbers and bool(abs(first.rank().corr(second.rank())) > 1 - 1e-12)


class Residuals(NamedTuple):
    """Of the features less the covariates' effects. Each has the shape (contexts, features)."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray  # summed, about the mean


def in_blocks(function: Callable[[slice], _Result], shape: tuple[int, ...]) -> list[_Result]:
    """The function's result for each block of a table's features, worked out in threads."""
    width = max(_BLOCK_CELLS // shape[0], _FEWEST_FEATURES)
    blocks = [slice(start, start + width) for start in range(0, shape[1], width)]
    with one_thread():
        return list(map_in_threads(function, blocks, min(count_threads(), len(blocks))))


def fit_effects(
    X: np.ndarray, design: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, Residuals]:
    """Least squares with a mean for each context, on the values that each feature has.

    Returns the slopes, of shape (terms, features), and what is left of the features. A feature
    whose gaps leave its slopes confounded with the contexts gets slopes of NaN.
    """
    members, sizes = membership(codes), np.bincount(codes)[:, None]
    centered, means = within_contexts(design, codes), members @ design / sizes
    solver = _inverse(centered.T @ centered) @ centered.T

    def fit(block: slice) -> tuple[np.ndarray, ...]:
        values = np.array(X[:, block], dtype=np.float64, order="C")
        sums = members @ values
        if np.isnan(sums).any():
            return _fit_with_gaps(values, design, codes, members)
        mean = sums / sizes
        values -= mean.take(codes, axis=0)
        slopes = solver @ values
        values -= centered @ slopes
        squares = members @ np.square(values, out=values)
        return slopes, np.broadcast_to(sizes, mean.shape), mean - means @ slopes, squares

    slopes, *rest = map(np.hstack, zip(*in_blocks(fit, X.shape), strict=True))
    return slopes, Residuals(*rest)


def _fit_with_gaps(
    values: np.ndarray, design: np.ndarray, codes: np.ndarray, members: Any
) -> tuple[np.ndarray, ...]:
    """Each feature has its own rows, and so its own normal equations."""
    present = ~np.isnan(values)
    count = members @ present.astype(np.float64)

    def centered(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = members @ np.where(present, cells, 0) / np.maximum(count, 1)
        return mean, np.where(present, cells - mean[codes], 0)

    terms = np.zeros((values.shape[1], design.shape[1], len(values)))
    between = np.zeros((values.shape[1], len(count), design.shape[1]))
    for at, term in enumerate(design.T):
        means, within = centered(term[:, None])
        terms[:, at] = within.T
        between[:, :, at] = (means - (count * means).sum(axis=0) / count.sum(axis=0).clip(1)).T
    moments = terms @ centered(values)[1].T[:, :, None]
    inverse = _inverse(terms @ terms.mT)
    slopes = (inverse @ moments)[:, :, 0].T
    mean, rest = centered(values - design @ slopes)
    variances = ((between @ inverse) * between).sum(axis=2).T
    slopes[:, _is_too_unsure(variances, count).any(axis=0) & ~present.all(axis=0)] = np.nan
    return slopes, count, mean, members @ rest**2


def _inverse(products: np.ndarray) -> np.ndarray:
    """A direction that the rows do not show gets no effect, whatever rounding left of it."""
    values, vectors = np.linalg.eigh(products)
    is_shown = values > _RANK_TOLERANCE * np.maximum(values.max(axis=-1, initial=0), 1)[..., None]
    return np.asarray((vectors / np.where(is_shown, values, np.inf)[..., None, :]) @ vectors.mT)


def _is_too_unsure(variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether corrections whose errors have these variances, in units of the noise, do harm."""
    return np.asarray((sizes > 0) & (variances > np.maximum(1, _MOST_INFLATION / sizes.clip(1))))


def _complete(frame: pd.DataFrame, position: int) -> pd.Series:
    column = frame.iloc[:, position]
    if column.hasnans:
        raise ValueError(
            f"The covariate {quoted(column.name)} is missing in row "
            f"{listed(frame.index[column.isna()])}: fill it in, or drop such rows."
        )
    return column
