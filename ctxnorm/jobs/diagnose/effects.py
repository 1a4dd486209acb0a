"""How much a column tells about the class, on a scale from 0 to 1."""

from dataclasses import replace

import numpy as np

from ctxnorm.jobs.diagnose.variables import FEW_VALUES, Variable

INTERVALS = 5
_PARTNER_INTERVALS = 10


def effect_size(variable: Variable, classes: np.ndarray, partner: Variable | None = None) -> float:
    """Cramér's V less its bias; with a partner, summed over the partner's cells."""
    cells = variable.cells(INTERVALS)
    strata = np.zeros_like(cells) if partner is None else partner.cells(_PARTNER_INTERVALS)
    effect = _cramers_v(cells, classes, strata)
    if variable.n_categories <= FEW_VALUES:
        return effect
    # Many categories leave too few rows in a cell, so neighbours are also tried joined: in their
    # own order, or in that of the partner's mean.
    if partner is not None and partner.is_ordered:
        variable = replace(variable, values=partner.mean_in_cells(cells[:, None])[:, 0])
    elif not variable.is_ordered:
        return effect
    return max(effect, _cramers_v(variable.intervals(INTERVALS), classes, strata))


def _cramers_v(cells: np.ndarray, classes: np.ndarray, strata: np.ndarray) -> float:
    usable = (cells >= 0) & (strata >= 0)
    cells, classes, strata = cells[usable], classes[usable], strata[usable]
    freedom = min(np.count_nonzero(np.bincount(codes)) for codes in (cells, classes)) - 1
    if freedom < 1:
        return 0.0
    present = np.flatnonzero(np.bincount(strata))
    excess = sum(_excess(cells[strata == at], classes[strata == at]) for at in present)
    return float(np.sqrt(max(excess, 0) / (len(cells) * freedom)))


def _excess(cells: np.ndarray, classes: np.ndarray) -> float:
    """Pearson's statistic less its mean over all permutations."""
    # SciPy's crosstab takes many times as long, which tells over thousands of columns.
    heights, widths = np.bincount(cells), np.bincount(classes)
    expected = np.outer(heights, widths).ravel() / len(cells)
    counts = np.bincount(cells * len(widths) + classes, minlength=len(expected))
    counts, expected = counts[expected > 0], expected[expected > 0]
    freedom = (np.count_nonzero(heights) - 1) * (np.count_nonzero(widths) - 1)
    mean = freedom * len(cells) / max(len(cells) - 1, 1)
    return float(((counts - expected) ** 2 / expected).sum() - mean)
