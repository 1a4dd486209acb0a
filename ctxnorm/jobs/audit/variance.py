"""Each feature's share of variance that is due to the context."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ctxnorm.jobs.audit.study import Variable
from ctxnorm.statistics.wide_tables import smaller_products
from ctxnorm.strategies.adjusting.class_shares import membership

_CELLS_AT_ONCE = 2_000_000
_ROWS_FOR_CURVES = 50
_TINY = 1e-9


class Shares(NamedTuple):
    """For each feature; NaN for one that is constant, or has too few values."""

    share: np.ndarray  # epsilon squared: 0 on average if the context has no effect
    between: np.ndarray  # mean squares of the context and of the rest, in the feature's variance
    within: np.ndarray
    freedom: tuple[float, float]

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.share)) if np.isfinite(self.share).any() else np.nan

    def p_above(self, n_independent: float) -> float:
        """The chance of so large a mean share without an effect. Near 1, it is too small."""
        if np.isnan(self.mean):
            return np.nan
        ratio = np.nansum(self.between) / max(np.nansum(self.within), _TINY)
        return float(stats.f.sf(ratio, *(each * n_independent for each in self.freedom)))


class Cells:
    """The rows of one unit in one context. Their mean is one observation of that context."""

    def __init__(self, units: np.ndarray, contexts: np.ndarray) -> None:
        #: Each row's cell. Cells are numbered as they occur, so single rows keep their order.
        self.codes = pd.factorize(units * (contexts.max() + 1) + contexts)[0]
        first_rows = np.unique(self.codes, return_index=True)[1]
        #: Each cell's context.
        self.contexts = contexts[first_rows]
        self.are_rows = len(first_rows) == len(units)
        #: Whether some unit has rows in several contexts.
        self.are_linked = len(first_rows) > len(np.unique(units))

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each cell's mean of each column's known values."""
        if self.are_rows:
            return values
        counts = sums_by(self.codes, 1.0 * ~np.isnan(values))
        return sums_by(self.codes, np.nan_to_num(values)) / np.where(counts > 0, counts, np.nan)


def design(covariates: list[Variable], n_rows: int, *, curved: bool) -> np.ndarray:
    """The covariates as columns. A curved effect of age must not pass for one of the site."""
    columns = [np.empty((n_rows, 0))]
    for covariate in covariates:
        columns.append(covariate.columns())
        if curved and covariate.labels is None and n_rows >= _ROWS_FOR_CURVES:
            # Cubic in the ranks, which an outlier cannot bend.
            ranks = 2 * stats.rankdata(covariate.values) / n_rows - 1
            columns.append(ranks[:, None] ** [1, 2, 3])
    return np.hstack(columns)


def context_shares(X: np.ndarray, codes: np.ndarray, covariates: np.ndarray) -> Shares:
    """What the context explains beyond the covariates, less what it would by chance."""
    codes = np.unique(codes, return_inverse=True)[1]
    n_cells = max(len(X), (codes.max() + 1 + covariates.shape[1]) * covariates.shape[1])
    step, parts = max(1, _CELLS_AT_ONCE // n_cells), []
    for start in range(0, X.shape[1], step):
        block = X[:, start : start + step]
        is_known = ~np.isnan(block)
        values = np.nan_to_num(standardized(block))
        known = np.ones((len(X), 1)) if is_known.all() else is_known.astype(float)
        blind, more = _unexplained(values, known, np.zeros_like(codes), covariates)
        rest, freedom = _unexplained(values, known, codes, covariates)
        parts.append(np.broadcast_arrays((values**2).sum(axis=0), blind, rest, more, freedom))
    total, blind, rest, more, freedom = np.hstack(parts)
    usable = (total > 0) & (freedom > 0) & (more > freedom)
    used = np.where(usable, more - freedom, np.nan)
    between, within = (blind - rest) / used, rest / np.where(usable, freedom, np.nan)
    typical = (used[usable].mean(), freedom[usable].mean()) if usable.any() else (1.0, 1.0)
    return Shares(used * (between - within) / total, between, within, typical)


def independent_features(residuals: np.ndarray) -> float:
    """How many independent features these are worth: Box's correction, which errs low."""
    products = smaller_products(standardized(residuals))
    return max(1.0, float(np.trace(products) ** 2 / max((products**2).sum(), _TINY)))


def standardized(X: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and deviation 1; 0 where they vary by rounding alone. Gaps stay."""
    counts = np.maximum((~np.isnan(X)).sum(axis=0), 1)
    mean = np.nansum(X, axis=0) / counts
    centred = X - mean
    deviation = np.sqrt(np.nansum(centred**2, axis=0) / counts)
    return centred / np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)


def sums_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(membership(codes) @ values)


def centred_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - sums_by(codes, values)[codes] / np.bincount(codes)[codes, None]


def _unexplained(
    values: np.ndarray, known: np.ndarray, codes: np.ndarray, covariates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Residual squares and their degrees of freedom, each feature fitted on its known rows."""
    counts = sums_by(codes, known)
    inverse, sums = 1 / np.maximum(counts, 1), sums_by(codes, values)
    squares = (values**2).sum(axis=0) - (sums**2 * inverse).sum(axis=0)
    freedom = counts.sum(axis=0) - (counts > 0).sum(axis=0)
    if covariates.shape[1]:
        # Axes: feature (one for all if there is no gap), covariate, and covariate or context.
        totals = np.stack([sums_by(codes, known * c[:, None]).T for c in covariates.T], axis=1)
        means = totals * inverse.T[:, None]
        products = np.stack([known.T @ (covariates * c[:, None]) for c in covariates.T], axis=1)
        sizes, axes = np.linalg.eigh(products - means @ totals.swapaxes(1, 2))
        moments = values.T @ covariates - (means @ sums.T[..., None])[..., 0]
        along = (moments[:, None] @ axes)[:, 0]
        is_real = sizes > _TINY * len(values)
        squares -= (along**2 / np.where(is_real, sizes, np.inf)).sum(axis=1)
        freedom -= is_real.sum(axis=1)
    return np.maximum(squares, 0), freedom
