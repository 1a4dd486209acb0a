"""Which rows train and which test."""

import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from ctxnorm.core.dependence import copy_codes
from ctxnorm.core.messages import warn
from ctxnorm.core.roles import Problem
from ctxnorm.engine.options import Options, lists_rows
from ctxnorm.statistics.splitters import (
    Split,
    check_splits,
    group_folds,
    marked_split,
    outcome_folds,
    row_folds,
)


def make_splits(problem: Problem, options: Options) -> list[Split]:
    if problem.timeline is not None:
        splits = problem.timeline.splits()
    elif problem.roles.split is not None:
        splits = [marked_split(problem.frame[problem.roles.split])]
    elif lists_rows(options.cv):
        splits = _listed_splits(problem, options.cv)
    elif options.cv is not None:
        splits = _splitter_splits(problem, options)
    elif problem.groups is not None:
        splits = group_folds(
            problem.groups.codes, problem.strata, options.folds, options.repeats, options.seed
        )
    elif problem.classes is None:
        splits = outcome_folds(problem.y, options.folds, options.repeats, options.seed)
    else:
        splits = row_folds(problem.y, options.folds, options.repeats, options.seed)
    is_given = problem.roles.split is not None or options.cv is not None
    is_unsearched = problem.groups is not None and problem.dependence is None
    if is_unsearched and not (is_given or options.independent_rows):
        splits = _without_copies_in_training(problem, splits)
    # Splits that part the groups that were found, and not named, draw a warning instead.
    named_groups = problem.groups if problem.dependence is None else None
    check_splits(splits, problem.frame.index.to_numpy(), named_groups)
    return splits


def _without_copies_in_training(problem: Problem, splits: list[Split]) -> list[Split]:
    """A row may have a copy in another group, context or time, which would give its answer away."""
    copies = copy_codes(problem.frame[problem.roles.features], pd.factorize(problem.y)[0])
    if copies is None:
        return splits
    kept = [Split(train[~np.isin(copies[train], copies[test])], test) for train, test in splits]
    remedy = "If the rows are independent, say so with independent_rows (--independent-rows)."
    if not all(len(split.train) for split in kept):
        raise ValueError(
            f"Every training row of a split is a copy of one of its test rows. {remedy}"
        )
    if any(len(own.train) < len(split.train) for own, split in zip(kept, splits, strict=True)):
        warn(f"Copies of a split's test rows are left out of its training rows. {remedy}")
    return kept


def _listed_splits(problem: Problem, cv: Any) -> list[Split]:
    """Splits that count the rows of the user's table, less the rows that were left out."""
    if isinstance(cv, PredefinedSplit):
        if len(cv.test_fold) != problem.n_given:
            raise ValueError(
                f"cv gives folds for {len(cv.test_fold)} rows; the table has {problem.n_given}."
            )
        cv = cv.split()
    positions = problem.frame.index.get_indexer(np.arange(problem.n_given))
    splits = []
    for number, pair in enumerate(cv, start=1):
        try:
            train, test = (positions[list(rows)] for rows in pair)
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"Split {number} of cv must be a pair (train, test) of row positions from 0 to "
                f"{problem.n_given - 1}."
            ) from None
        splits.append(Split(train[train >= 0], test[test >= 0]))
    return splits


def _splitter_splits(problem: Problem, options: Options) -> list[Split]:
    splitter = copy.copy(options.cv)
    if isinstance(splitter, str | bytes | type) or not hasattr(splitter, "split"):
        raise ValueError(
            "cv takes a scikit-learn splitter, such as KFold(5), or (train, test) pairs, and a "
            f"number of folds goes in folds; got {options.cv!r}."
        )
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = options.seed
    groups = None if problem.groups is None else problem.groups.codes
    try:
        with warnings.catch_warnings():
            # Whether a group was cut in two is checked on the splits themselves.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = list(splitter.split(problem.frame, problem.y, groups))
    except ValueError as error:
        if groups is None and "groups" in str(error):
            raise ValueError(
                f"{type(splitter).__name__} needs groups: name their column in group."
            ) from error
        raise
    positions = np.arange(len(problem.y))
    return [Split(positions[train], positions[test]) for train, test in pairs]
