"""Ruling out, for all numeric columns at once, those that a caution need not look at singly.

Each rule asks of a sample of rows only what must hold in any sample, so it loses no column.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ctxnorm.core.columns import unusual_columns
from ctxnorm.core.roles import Problem

_ROWS = 64
# From here on, float64 takes neighbouring whole numbers for one.
_INEXACT = 2**53


def possible_row_ids(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """Those that may hold distinct whole numbers."""

    def may_be(values: np.ndarray) -> np.ndarray:
        repeats = np.diff(np.sort(values, axis=0), axis=0) == 0
        return ~(repeats.any(axis=0) | (values % 1 > 0).any(axis=0))

    return _passing(frame, names, _spaced(len(frame)), may_be)


def possible_copies(problem: Problem) -> list[str]:
    """The features that may be the outcome in another unit, or fix the class or be fixed by it."""
    frame, names = problem.frame, problem.roles.features
    if problem.classes is None:
        # A close correlation in all rows need not show in a sample.
        y = problem.y - problem.y.mean()

        def correlates(values: np.ndarray) -> np.ndarray:
            values = values - values.mean(axis=0)
            lengths = np.sqrt(np.einsum("ij,ij->j", values, values) * (y @ y))
            return np.asarray(abs(y @ values) >= 0.999 * lengths)

        return _passing(frame, names, slice(None), correlates)

    rows = _spaced(len(frame))
    rows = rows[np.argsort(problem.strata[rows], kind="stable")]
    classes, most_values = problem.strata[rows], 2 * len(problem.classes)

    def follows(values: np.ndarray) -> np.ndarray:
        varies_in_a_class = abs(np.diff(values, axis=0)[np.diff(classes) == 0]) > 0
        order = np.argsort(values, axis=0, kind="stable")
        steps = np.diff(np.take_along_axis(values, order, axis=0), axis=0)
        has_two_classes = (steps == 0) & (np.diff(classes[order], axis=0) != 0)
        is_loose = varies_in_a_class.any(axis=0) & has_two_classes.any(axis=0)
        return np.asarray(((steps > 0).sum(axis=0) < most_values) & ~is_loose)

    return _passing(frame, names, rows, follows)


def _spaced(n_rows: int) -> np.ndarray:
    return np.arange(0, n_rows, max(1, n_rows // _ROWS))


def _passing(
    frame: pd.DataFrame,
    names: list[str],
    rows: np.ndarray | slice,
    rule: Callable[[np.ndarray], np.ndarray],
) -> list[str]:
    """The names that pass the rule, and those whose columns floats cannot stand for."""
    unusual = set(unusual_columns(frame))
    plain = [name for name in names if name not in unusual]
    values = frame.iloc[rows][plain].to_numpy(np.float64)
    with np.errstate(all="ignore"):
        passes = rule(values) | (abs(values) >= _INEXACT).any(axis=0)
    failed = {plain[at] for at in np.flatnonzero(~passes)}
    return [name for name in names if name not in failed]
