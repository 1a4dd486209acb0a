"""Which rows train and which test."""

import copy
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, RepeatedStratifiedKFold

from ctxnorm.evaluation.setup.options import Options, lists_rows
from ctxnorm.evaluation.setup.roles import Problem
from ctxnorm.messages import listed, warn

_IS_TEST = {"test": True, "1": True, "1.0": True, "true": True}
_IS_TEST |= {"train": False, "0": False, "0.0": False, "false": False}


class Split(NamedTuple):
    """Positions in the problem's rows."""

    train: np.ndarray
    test: np.ndarray


def make_splits(problem: Problem, options: Options) -> list[Split]:
    if problem.roles.split is not None:
        splits = [marked_split(problem.frame[problem.roles.split])]
    elif lists_rows(options.cv):
        splits = _listed_splits(problem, options.cv)
    elif options.cv is not None:
        splits = _splitter_splits(problem, options)
    elif problem.groups is not None:
        splits = _group_folds(problem.groups.codes, problem.y, options)
    else:
        splits = _row_folds(problem.y, options)
    if not splits:
        raise ValueError("cv gave no splits.")
    for number, split in enumerate(splits, start=1):
        _check(split, number, problem.groups)
    return splits


def marked_split(column: pd.Series) -> Split:
    is_test = column.astype(str).str.strip().str.casefold().map(_IS_TEST)
    if is_test.isna().any():
        raise ValueError(
            f"The split column {column.name!r} must hold 'train' or 0, and 'test' or 1; "
            f"got {listed(column[is_test.isna()].unique())}."
        )
    is_test = is_test.to_numpy(dtype=bool)
    return Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))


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


def _row_folds(y: np.ndarray, options: Options) -> list[Split]:
    classes, counts = np.unique(y, return_counts=True)
    if counts.max() < options.folds:
        raise ValueError(
            f"{options.folds} folds need a class with at least {options.folds} rows; "
            f"the largest has {counts.max()}."
        )
    if counts.min() < options.folds:
        rare = listed(classes[counts < options.folds])
        warn(f"Class {rare} has fewer rows than there are folds, so some folds never test it.")
    splitter = RepeatedStratifiedKFold(
        n_splits=options.folds, n_repeats=options.repeats, random_state=options.seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [Split(train, test) for train, test in splitter.split(y, y)]


def _group_folds(groups: np.ndarray, y: np.ndarray, options: Options) -> list[Split]:
    """Deal shuffled groups to the folds, class by class where a group is all of one class.

    StratifiedGroupKFold can leave a fold empty, and gives nearly the same folds on every repeat.
    """
    n_groups = int(groups.max()) + 1
    if n_groups < 2:
        raise ValueError("Holding out whole groups needs at least two of them; there is one.")
    classes = pd.Series(pd.factorize(y, sort=True)[0]).groupby(groups)
    stratum = classes.min().where(classes.nunique() == 1, -1).to_numpy()
    n_folds = min(options.folds, n_groups)
    # With one group a fold, a repeat would be a copy.
    n_repeats = options.repeats if n_folds < n_groups else 1
    random = np.random.default_rng(options.seed)
    splits = []
    for _ in range(n_repeats):
        order = random.permutation(n_groups)
        fold_of_group = np.empty(n_groups, dtype=int)
        fold_of_group[order[np.argsort(stratum[order], kind="stable")]] = (
            np.arange(n_groups) % n_folds
        )
        folds = fold_of_group[groups]
        splits += [
            Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
            for fold in range(n_folds)
        ]
    return splits


def _check(split: Split, number: int, groups: pd.Categorical | None) -> None:
    for side, rows in (("training", split.train), ("test", split.test)):
        if not len(rows):
            raise ValueError(f"Split {number} has no {side} rows.")
    if np.isin(split.test, split.train).any():
        raise ValueError(f"Split {number} tests rows that it also trains on.")
    if groups is not None:
        shared = np.intersect1d(groups.codes[split.train], groups.codes[split.test])
        if len(shared):
            raise ValueError(
                f"Group {listed(groups.categories[shared])} has rows on both sides of split "
                f"{number}, but a group must stay on one side."
            )
