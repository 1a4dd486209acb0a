"""Categories that move most measurements, whether or not those tell about the class."""

import numpy as np

from ctxnorm.diagnosis.sample import Sample
from ctxnorm.diagnosis.searches import search_sensitive
from ctxnorm.diagnosis.variables import FEW_VALUES, Variable

# Of the variance of the median measurement's ranks. In a large table, far less is significant.
_LEAST_SHARE = 0.05
_MOST_TESTED = 5
# The rough measure that picks the candidates looks at no more than these.
_MOST_ROWS, _MOST_FEATURES = 5000, 50


def find_movers(
    sample: Sample, candidates: list[str], random: np.random.Generator, *, level: float
) -> dict[str, list[str]]:
    """The candidates that move at least half of the measurements, strongest first, and which."""
    categories = dict.fromkeys(name for name in candidates if _is_category(sample.variables[name]))
    features = [
        name
        for name, variable in sample.variables.items()
        if variable.is_ordered and variable.n_values > FEW_VALUES and name not in categories
    ]
    if not categories or not features:
        return {}
    few = sample.at_most(_MOST_ROWS, random)
    spaced = features[:: 1 + len(features) // _MOST_FEATURES]
    ranks = [few.variables[name].ranks() for name in spaced]
    shares = {
        name: np.median([_explained(each, few.variables[name].cells(0)) for each in ranks])
        for name in categories
    }
    ordered = sorted(categories, key=lambda name: -shares[name])[:_MOST_TESTED]
    if not (tested := [name for name in ordered if shares[name] >= _LEAST_SHARE]):
        return {}
    is_moved = search_sensitive(sample, features, tested, random) <= level
    return {
        name: [features[at] for at in np.flatnonzero(moved)]
        for name, moved in zip(tested, is_moved, strict=True)
        if moved.mean() >= 0.5
    }


def _is_category(variable: Variable) -> bool:
    """Counts repeat too, but unlike the numbers of sites they have rare values."""
    if not variable.is_discrete or variable.n_values < 2:
        return False
    if not variable.is_ordered or variable.n_values <= FEW_VALUES:
        return True
    return bool(np.bincount(variable.cells(0)[variable.present]).min() >= 3)


def _explained(values: np.ndarray, cells: np.ndarray) -> float:
    """The share of the variance that lies between the cells, less what chance would put there."""
    usable = (cells >= 0) & ~np.isnan(values)
    if usable.sum() < 2 or not values[usable].var():
        return 0.0
    values, cells = values[usable] - values[usable].mean(), cells[usable]
    sizes = np.bincount(cells)
    between = (np.bincount(cells, values) ** 2 / np.maximum(sizes, 1)).sum()
    return float(between / (values**2).sum() - (np.count_nonzero(sizes) - 1) / (len(values) - 1))
