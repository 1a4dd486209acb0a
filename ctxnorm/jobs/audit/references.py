"""What a flawless correction would score, and whether a covariate was there to be kept.

A correction that learns from the judged rows leaves marks on them. These simulated tables carry
the same marks and nothing else, so a score is read beside theirs and not beside chance alone.
"""

from typing import NamedTuple

import numpy as np

from ctxnorm.jobs.audit.study import Variable
from ctxnorm.jobs.audit.variance import centred_by, standardized, sums_by

_PERMUTATIONS = 499


class References(NamedTuple):
    """Tables that went through the same least-squares correction of location and scale."""

    corrected: np.ndarray  # the original
    context_free: np.ndarray  # its covariate effects, and residuals dealt out at random
    noise: np.ndarray  # those residuals alone


def reference_tables(
    X: np.ndarray,
    codes: np.ndarray,
    covariates: np.ndarray,
    learns: np.ndarray,
    random: np.random.Generator,
) -> References:
    """`learns` marks the rows that the correction learns from."""
    # A context that is new to the correction is learned from its own rows.
    learns = learns | (np.bincount(codes, learns) < 2)[codes]
    effects, residuals = _parts(X, codes, covariates, np.ones_like(learns))
    noise = random.permutation(residuals)
    return References(
        *(np.add(*_parts(each, codes, covariates, learns)) for each in (X, effects + noise, noise))
    )


def p_within_contexts(
    X: np.ndarray, codes: np.ndarray, covariate: Variable, random: np.random.Generator
) -> float:
    """A permutation test of a covariate's link to the features, among rows of one context.

    No shift of whole contexts, by nature or by a correction, can make such a link.
    """
    axes, sizes, _ = np.linalg.svd(standardized(centred_by(codes, X)), full_matrices=False)
    # Weighted as by a ridge regression, so that one large component does not drown the others.
    axes = axes * sizes / np.sqrt(sizes**2 + (np.mean(sizes**2) or 1.0))
    grouped = np.argsort(codes, kind="stable")
    axes, values = axes[grouped].T, centred_by(codes, covariate.columns())[grouped]
    found = ((axes @ values) ** 2).sum()
    shuffles = (np.argsort(codes[grouped] + random.random(len(X))) for _ in range(_PERMUTATIONS))
    count = sum(((axes @ values[rows]) ** 2).sum() >= found - 1e-9 for rows in shuffles)
    return float((count + 1) / (_PERMUTATIONS + 1))


def _parts(
    X: np.ndarray, codes: np.ndarray, covariates: np.ndarray, learns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The covariates' effects, and the rest with one mean and one spread in every context."""
    own = codes[learns]
    within = centred_by(own, covariates[learns])
    inverse = np.linalg.pinv(within.T @ within, rtol=1e-9, hermitian=True)
    effects = covariates @ (inverse @ (within.T @ X[learns]))
    rest = X - effects
    counts = np.bincount(own)[:, None]
    rest -= (sums_by(own, rest[learns]) / counts)[codes]
    squares = sums_by(own, rest[learns] ** 2)
    variances = squares / np.maximum(counts - 1, 1)
    pooled = squares.sum(axis=0) / max(len(own) - len(counts), 1)
    scales = np.divide(pooled, variances, out=np.ones_like(variances), where=variances > 1e-12)
    return effects, rest * np.sqrt(scales)[codes]
