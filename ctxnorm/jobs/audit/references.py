"""What a flawless correction would score, and whether a covariate was there to be kept.

A correction that learns from the judged rows leaves marks on them. These simulated tables carry
the same marks and nothing else, so a score is read beside theirs and not beside chance alone.
"""

from typing import NamedTuple

import numpy as np

from ctxnorm.jobs.audit.study import Variable
from ctxnorm.jobs.audit.variance import Cells, centred_by, standardized, sums_by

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
    cells: Cells,
    random: np.random.Generator,
) -> References:
    """`learns` marks the rows that the correction learns from."""
    # A context that is new to the correction is learned from its own rows.
    learns = learns | (np.bincount(codes, learns) < 2)[codes]
    effects, residuals = _parts(X, codes, covariates, np.ones_like(learns))
    noise = _dealt_out(residuals, cells, random)
    return References(
        *(np.add(*_parts(each, codes, covariates, learns)) for each in (X, effects + noise, noise))
    )


def covariates_only(
    X: np.ndarray,
    codes: np.ndarray,
    covariates: np.ndarray,
    cells: Cells,
    random: np.random.Generator,
) -> np.ndarray:
    """A table with what the covariates do to `X`, and with nothing else of the context.

    Covariates that tell the context excuse it only as far as they act on the features. Their
    effects are fitted within contexts, and over all rows. The first fit carries its error across
    the gaps between contexts, and the second takes in their shifts, so the smaller is the truer.
    """
    fits = []
    for own in (codes, np.zeros_like(codes)):
        effects = covariates @ _slopes(X, own, covariates)
        fits.append((effects.var(axis=0).sum(), effects, centred_by(own, X - effects)))
    _, effects, residuals = min(fits, key=lambda fit: fit[0])
    return effects + _dealt_out(residuals, cells, random)


def p_within_contexts(
    X: np.ndarray, covariate: Variable, cells: Cells, random: np.random.Generator
) -> float:
    """A permutation test of a covariate's link to the features, among rows of one context.

    No shift of whole contexts, by nature or by a correction, can make such a link. With units of
    several rows, it is looked for between their means, and inside them if the covariate varies.
    """
    values = covariate.columns()
    p_values = [_p_of_link(cells.means(X), cells.contexts, cells.means(values), random)]
    if not np.allclose(centred_by(cells.codes, values), 0):
        p_values.append(_p_of_link(X, cells.codes, values, random))
    return min(min(p_values) * len(p_values), 1.0)


def _p_of_link(
    X: np.ndarray, codes: np.ndarray, values: np.ndarray, random: np.random.Generator
) -> float:
    """The `values` are shuffled among the rows of one code."""
    axes, sizes, _ = np.linalg.svd(standardized(centred_by(codes, X)), full_matrices=False)
    # Weighted as by a ridge regression, so that one large component does not drown the others.
    axes = axes * sizes / np.sqrt(sizes**2 + (np.mean(sizes**2) or 1.0))
    grouped = np.argsort(codes, kind="stable")
    axes, values = axes[grouped].T, centred_by(codes, values)[grouped]
    found = ((axes @ values) ** 2).sum()
    shuffles = (np.argsort(codes[grouped] + random.random(len(X))) for _ in range(_PERMUTATIONS))
    count = sum(((axes @ values[rows]) ** 2).sum() >= found - 1e-9 for rows in shuffles)
    return float((count + 1) / (_PERMUTATIONS + 1))


def _dealt_out(residuals: np.ndarray, cells: Cells, random: np.random.Generator) -> np.ndarray:
    """The residuals in random places. A cell's mean moves to another cell as a whole."""
    means = cells.means(residuals)
    dealt = random.permutation(means)[cells.codes]
    return dealt if cells.are_rows else dealt + random.permutation(residuals - means[cells.codes])


def _slopes(X: np.ndarray, codes: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Of each feature on each covariate, among rows of one code."""
    within = centred_by(codes, covariates)
    return np.linalg.pinv(within.T @ within, rtol=1e-9, hermitian=True) @ (within.T @ X)


def _parts(
    X: np.ndarray, codes: np.ndarray, covariates: np.ndarray, learns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The covariates' effects, and the rest with one mean and one spread in every context."""
    own = codes[learns]
    effects = covariates @ _slopes(X[learns], own, covariates[learns])
    rest = X - effects
    counts = np.bincount(own)[:, None]
    rest -= (sums_by(own, rest[learns]) / counts)[codes]
    squares = sums_by(own, rest[learns] ** 2)
    variances = squares / np.maximum(counts - 1, 1)
    pooled = squares.sum(axis=0) / max(len(own) - len(counts), 1)
    scales = np.divide(pooled, variances, out=np.ones_like(variances), where=variances > 1e-12)
    return effects, rest * np.sqrt(scales)[codes]
