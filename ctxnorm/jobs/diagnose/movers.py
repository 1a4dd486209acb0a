"""Categories that move most measurements, whether or not those tell about the class."""

import numpy as np

from ctxnorm.jobs.diagnose.sample import Sample
from ctxnorm.jobs.diagnose.searches import search_sensitive
from ctxnorm.jobs.diagnose.variables import FEW_VALUES, Variable

# Of the variance of the median measurement's ranks. In a large table, far less is significant.
_LEAST_SHARE = 0.05
_MOST_TESTED = 5
_NO_VARIANCE = 1e-12
# The rough measure that picks the candidates looks at no more than these.
_MOST_ROWS, _MOST_FEATURES = 5000, 50


def find_movers(
    sample: Sample, candidates: list[str], random: np.random.Generator, *, level: float
) -> dict[str, set[str]]:
    """The candidates that move at least half of the measurements, strongest first, and which."""
    tested, features = likely_movers(sample, candidates, random)
    if not tested:
        return {}
    is_moved = search_sensitive(sample, features, tested, random) <= level
    return {
        name: {features[at] for at in np.flatnonzero(moved)}
        for name, moved in zip(tested, is_moved, strict=True)
        if moved.mean() >= 0.5
    }


def likely_movers(
    sample: Sample, candidates: list[str], random: np.random.Generator
) -> tuple[list[str], list[str]]:
    """The few categories that seem to move the measurements most, and those measurements.

    The class is not compared with anything, so the choice cannot favour a finding about it.
    """
    categories = dict.fromkeys(name for name in candidates if _is_category(sample.variables[name]))
    features = [
        name
        for name, variable in sample.variables.items()
        if variable.is_ordered and variable.n_values > FEW_VALUES and name not in categories
    ]
    if not categories or not features:
        return [], features
    few = sample.at_most(_MOST_ROWS, random)
    spaced = features[:: 1 + len(features) // _MOST_FEATURES]
    ranks = np.column_stack([few.variables[name].ranks() for name in spaced])
    shares = {
        name: np.median(_explained(ranks, few.variables[name].cells(0))) for name in categories
    }
    ordered = sorted(categories, key=lambda name: -shares[name])[:_MOST_TESTED]
    return [name for name in ordered if shares[name] >= _LEAST_SHARE], features


def _is_category(variable: Variable) -> bool:
    """Counts repeat too, but unlike the numbers of sites they have rare values."""
    if not variable.is_discrete or variable.n_values < 2:
        return False
    if not variable.is_ordered or variable.n_values <= FEW_VALUES:
        return True
    return bool(np.bincount(variable.cells(0)[variable.present]).min() >= 3)


def _explained(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each column's share of variance between the cells, less what chance would put there."""
    usable = (cells >= 0)[:, None] & ~np.isnan(values)
    members = (cells == np.arange(cells.max() + 1)[:, None]).astype(float)
    counts, sizes = usable.sum(axis=0), members @ usable
    values = np.where(usable, values, 0)
    values = (values - values.sum(axis=0) / np.maximum(counts, 1)) * usable
    between = ((members @ values) ** 2 / np.maximum(sizes, 1)).sum(axis=0)
    total = (values**2).sum(axis=0)
    chance = (np.count_nonzero(sizes, axis=0) - 1) / np.maximum(counts - 1, 1)
    varies = total > _NO_VARIANCE
    return np.where(varies, between / np.where(varies, total, 1) - chance, 0)
