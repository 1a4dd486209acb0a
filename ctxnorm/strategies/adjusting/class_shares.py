"""Correcting class probabilities for each context's class shares.

A correction is a factor for each context and class: rows are multiplied by it, and scaled to sum
to one again.
"""

import numpy as np
from scipy import sparse

from ctxnorm.core.contexts import membership

_MOST_ROUNDS = 1000
_TOLERANCE = 1e-7
# A floor for divisors, which leaves room to add up the quotients.
_TINY = 1e-300


def corrected(probabilities: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """With a row of factors for each row. Where they rule out all that is possible, they lapse."""
    products = probabilities * factors
    totals = products.sum(axis=1, keepdims=True)
    return np.divide(products, totals, out=probabilities.copy(), where=totals > 0)


def class_counts(
    contexts: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The number of rows, or their weight, in each (context, class)."""
    width = classes.max() + 1
    cells = np.bincount(contexts * width + classes, weights, minlength=(contexts.max() + 1) * width)
    return cells.reshape(-1, width).astype(np.float64)


def shrunk_shares(counts: np.ndarray, overall: np.ndarray, pseudo_rows: float) -> np.ndarray:
    """Each context's shares, as if it had that many more rows in the overall mix."""
    totals = counts.sum(axis=1, keepdims=True)
    trust = totals / (totals + pseudo_rows)
    return trust * counts / totals + (1 - trust) * overall


def fitted_pseudo_rows(counts: np.ndarray) -> float:
    """A Dirichlet prior's strength, by moments: infinite if contexts differ only by chance."""
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    excess = ((counts - expected) ** 2 / expected).sum() / max(freedom, 1) - 1
    return max((counts.sum(axis=1).mean() - 1) / excess - 1, 0.0) if excess > 0 else np.inf


def em_factors(
    probabilities: np.ndarray, codes: np.ndarray, prior: np.ndarray, pseudo_rows: float
) -> np.ndarray:
    """The most likely shares over the prior's (Saerens, Latinne and Decaestecker, 2002)."""
    members = membership(codes)
    factors = np.ones((members.shape[0], len(prior)))
    for _ in range(_MOST_ROUNDS):
        counts = members @ corrected(probabilities, factors[codes])
        factors, previous = shrunk_shares(counts, prior, pseudo_rows) / prior, factors
        if np.abs((factors - previous) * prior).max() < _TOLERANCE:
            break
    return factors


def matching_factors(
    probabilities: np.ndarray, codes: np.ndarray, mix: np.ndarray, rounds: int = _MOST_ROUNDS
) -> np.ndarray:
    """Scale columns and rows in turn, until each context's probabilities average to the mix."""
    sizes, (n_rows, width) = np.bincount(codes), probabilities.shape
    # No factor could raise a probability that has all but underflowed, so it counts as zero.
    probabilities = np.where(probabilities < _TINY, 0, probabilities)
    # A column for each class and context. Its two products with a vector are a round's whole work.
    columns = codes[:, None] + len(sizes) * np.arange(width)
    cells = sparse.csr_array(
        (probabilities.ravel(), columns.ravel(), width * np.arange(n_rows + 1)),
        shape=(n_rows, width * len(sizes)),
    )
    by_cell = cells.T
    # A class that the classifier rules out in a context cannot be matched there.
    wanted = mix[:, None] * (by_cell @ np.ones(n_rows) > 0).reshape(width, -1)
    wanted /= wanted.sum(axis=0)
    factors = np.ones_like(wanted)
    for _ in range(rounds):
        totals = np.maximum(cells @ factors.ravel(), _TINY)
        pull = (by_cell @ (1 / totals)).reshape(width, -1) / sizes
        if np.abs(factors * pull - wanted).max() < _TOLERANCE:
            break
        factors = wanted / np.maximum(pull, _TINY)
        factors /= factors.max(axis=0)
    return factors.T
