"""Warnings about a table on which a result would mislead."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ctxnorm.core.column_kinds import (
    FEWEST_ROWS_TO_JUDGE,
    screened,
    spaced_rows,
    text_columns,
)
from ctxnorm.core.columns import as_list
from ctxnorm.core.contexts import is_number_column
from ctxnorm.core.labels import warn_of_letter_case
from ctxnorm.core.messages import listed, warn
from ctxnorm.core.roles import Problem
from ctxnorm.statistics.splitters import Split

# The class mix must differ both surely and noticeably.
_MIX_P_VALUE = 0.01
_MIX_EFFECT = 0.1


class Association(NamedTuple):
    """Cramér's V less its bias, and the p-value of Pearson's test."""

    effect: float
    p_value: float

    @property
    def is_clear(self) -> bool:
        return self.p_value < _MIX_P_VALUE and self.effect >= _MIX_EFFECT


def class_mix(contexts: np.ndarray, y: np.ndarray) -> Association:
    """How much the shares of the classes differ between contexts."""
    return _association(stats.contingency.crosstab(contexts, y).count)


def _association(counts: np.ndarray) -> Association:
    if min(counts.shape) < 2:
        return Association(0.0, 1.0)
    test = stats.chi2_contingency(counts, correction=False)
    excess = max(test.statistic - test.dof, 0) / (counts.sum() * (min(counts.shape) - 1))
    return Association(float(np.sqrt(excess)), float(test.pvalue))


def warn_of_pitfalls(problem: Problem, splits: list[Split], *, trusts_mix: bool) -> None:
    """`trusts_mix`: whether a strategy takes every context to hold the same classes."""
    frame, roles = problem.frame, problem.roles
    classes = problem.strata
    named = dict.fromkeys([*as_list(roles.target), *roles.carried, *roles.group, *roles.features])
    for name in text_columns(frame, list(named)):
        warn_of_letter_case(frame[name])
    warn_of_row_ids(roles.row_ids)
    gives_away = _is_the_outcome if problem.classes is None else _gives_away
    truth = problem.y if problem.classes is None else classes
    if copies := [name for name in possible_copies(problem) if gives_away(frame[name], truth)]:
        warn(
            f"The feature {listed(copies)} looks like a copy of the {_noun(problem)} "
            f"{roles.target!r}, or of a part of it: unless it is known beforehand, leave it out "
            "with ignore (--ignore)."
        )
    _warn_of_shared_contexts(problem, classes, splits)
    if problem.timeline is not None and problem.classes is not None:
        _warn_of_late_classes(problem.y, splits)
    if trusts_mix:
        counts = stats.contingency.crosstab(problem.contexts.codes, classes).count
        warn_of_class_mix(counts, roles.context, is_numeric=problem.classes is None)


def warn_of_row_ids(ids: Sequence[str]) -> None:
    if ids:
        warn(
            f"The feature {listed(ids)} looks like a row id, from which a classifier learns the "
            "order of the rows: leave it out with ignore (--ignore)."
        )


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

        return screened(frame, names, slice(None), correlates)

    rows = spaced_rows(len(frame))
    rows = rows[np.argsort(problem.strata[rows], kind="stable")]
    classes, most_values = problem.strata[rows], 2 * len(problem.classes)

    def follows(values: np.ndarray) -> np.ndarray:
        varies_in_a_class = abs(np.diff(values, axis=0)[np.diff(classes) == 0]) > 0
        order = np.argsort(values, axis=0, kind="stable")
        steps = np.diff(np.take_along_axis(values, order, axis=0), axis=0)
        has_two_classes = (steps == 0) & (np.diff(classes[order], axis=0) != 0)
        is_loose = varies_in_a_class.any(axis=0) & has_two_classes.any(axis=0)
        return np.asarray(((steps > 0).sum(axis=0) < most_values) & ~is_loose)

    return screened(frame, names, rows, follows)


def _gives_away(column: pd.Series, classes: np.ndarray) -> bool:
    """Whether a few values fix the class, or the class fixes the value."""
    codes, values = pd.factorize(column)
    n_classes, present = classes.max() + 1, codes >= 0
    if not 2 <= len(values) <= 2 * n_classes or present.sum() < max(
        FEWEST_ROWS_TO_JUDGE, 3 * len(values)
    ):
        return False
    pairs = np.unique(codes[present] * n_classes + classes[present])
    n_seen = len(np.unique(pairs % n_classes))
    return n_seen > 1 and len(pairs) in (len(values), n_seen)


def _is_the_outcome(column: pd.Series, y: np.ndarray) -> bool:
    """Whether it is the outcome in another unit."""
    if len(y) < FEWEST_ROWS_TO_JUDGE or not is_number_column(column):
        return False
    with np.errstate(all="ignore"):
        return bool(
            abs(np.corrcoef(column.to_numpy(np.float64, na_value=np.nan), y)[0, 1]) > 0.9999
        )


def _noun(problem: Problem) -> str:
    return "outcome" if problem.classes is None else "class"


def _warn_of_late_classes(y: np.ndarray, splits: list[Split]) -> None:
    late = np.concatenate([y[test][~np.isin(y[test], y[train])] for train, test in splits])
    if len(late):
        warn(
            f"Class {listed(np.unique(late))} is tested before any row of it has trained, so no "
            f"model can be right on {len(late)} of the test rows; fewer folds give a longer past."
        )


def _warn_of_shared_contexts(problem: Problem, classes: np.ndarray, splits: list[Split]) -> None:
    contexts, names = problem.contexts.codes, listed(problem.roles.context)
    by_context = pd.Series(classes).groupby(contexts).agg(["size", "nunique"])
    several = by_context[by_context["size"] > 1]
    first = splits[0]
    if (
        len(several) > 1
        and (several["nunique"] == 1).mean() >= 0.9
        and np.isin(contexts[first.test], contexts[first.train]).any()
    ):
        warn(
            f"Each context of {names} holds one {_noun(problem)}, or nearly each, but its rows "
            "fall on both sides of a split, so a classifier can score by recognising the context: "
            "hold whole contexts out (--holdout-contexts)."
        )


def warn_of_class_mix(counts: np.ndarray, context: list[str], *, is_numeric: bool = False) -> None:
    """`counts` has a row for each context, and a column for each class or interval."""
    names, mix = listed(context), _association(counts)
    # Where each context holds a single class, that needs no test, however few the rows.
    is_split = (
        min(counts.shape) > 1
        and counts.sum(axis=1).min() > 1
        and ((counts > 0).sum(axis=1) == 1).all()
    )
    if not (mix.is_clear or is_split):
        return
    if is_numeric:
        warn(
            f"The outcome differs between the contexts of {names} (Cramér's V = {mix.effect:.2f} "
            "for its intervals), so normalizing within them also removes some of what predicts it."
        )
    else:
        warn(
            f"The class mix differs between the contexts of {names} (Cramér's V = "
            f"{mix.effect:.2f}), so normalizing within them also removes some of what tells the "
            "classes apart; the mixture (--method mixture) allows for that."
        )
