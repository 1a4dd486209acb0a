"""The covariates' effects on every feature, and what they leave in each context."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ctxnorm.classifiers.fitting import one_blas_thread
from ctxnorm.kernels.threads import count_threads, map_in_threads
from ctxnorm.strategies.adjusting.class_shares import membership
from ctxnorm.strategies.harmonizing.covariates import within_contexts

_Result = TypeVar("_Result")
# Features are independent here, so a few at a time go through all steps while they are in cache.
_BLOCK_CELLS = 2**17
_FEWEST_FEATURES = 16
_RANK_TOLERANCE = 1e-12


class Residuals(NamedTuple):
    """Of the features less the covariates' effects. Each has the shape (contexts, features)."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray  # summed, about the mean


def in_blocks(function: Callable[[slice], _Result], shape: tuple[int, ...]) -> list[_Result]:
    width = max(_BLOCK_CELLS // shape[0], _FEWEST_FEATURES)
    blocks = [slice(start, start + width) for start in range(0, shape[1], width)]
    with one_blas_thread():
        return list(map_in_threads(function, blocks, min(count_threads(), len(blocks))))


def fit_effects(
    X: np.ndarray, design: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, Residuals]:
    """Least squares with a mean for each context, on the values that each feature has.

    Returns the slopes, of shape (terms, features), and what is left of the features.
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
    for at, term in enumerate(design.T):
        terms[:, at] = centered(term[:, None])[1].T
    moments = terms @ centered(values)[1].T[:, :, None]
    slopes = (_inverse(terms @ terms.mT) @ moments)[:, :, 0].T
    mean, rest = centered(values - design @ slopes)
    return slopes, count, mean, members @ rest**2


def _inverse(products: np.ndarray) -> np.ndarray:
    """A direction that the rows do not show gets no effect, whatever rounding left of it."""
    values, vectors = np.linalg.eigh(products)
    is_shown = values > _RANK_TOLERANCE * np.maximum(values.max(axis=-1, initial=0), 1)[..., None]
    return np.asarray((vectors / np.where(is_shown, values, np.inf)[..., None, :]) @ vectors.mT)
