"""A user's table with each column given its role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.columns import as_list, named_by_text, unusual_columns
from ctxnorm.core.contexts import Bins, ContextEncoder, equal_count_edges, is_number_column
from ctxnorm.core.messages import listed, nearest_names, warn
from ctxnorm.core.names import folded, matching_names
from ctxnorm.core.rows import Timeline, copy_codes, make_timeline
from ctxnorm.core.target import class_labels, class_named, outcome_values, target_as_covariate
from ctxnorm.core.text_columns import looks_continuous, usable_features
from ctxnorm.engine.options import Options
from ctxnorm.statistics.measures import REGRESS

_INTERVALS = 5
#: What stands in for the classes of a numeric outcome, in weights, folds and warnings.
OUTCOME_INTERVALS = 5


@dataclass(frozen=True)
class Roles:
    """Column names by what they are for."""

    target: str
    context: list[str]
    bins: Bins
    expand: list[str]
    continuous: list[str]  # of `expand`
    features: list[str]
    group: list[str]
    split: str | None
    covariates: Sequence[str] = ()
    time: str | None = None

    @property
    def contextual(self) -> list[str]:
        return list(dict.fromkeys([*self.context, *self.expand]))

    @property
    def carried(self) -> list[str]:
        """The columns that travel beside the features, and never reach a classifier."""
        return list(dict.fromkeys([*self.contextual, *self.covariates]))


@dataclass(frozen=True)
class Problem:
    """The usable rows, indexed by their position in the user's table."""

    frame: pd.DataFrame
    roles: Roles
    y: np.ndarray
    classes: np.ndarray | None  # sorted; None for a numeric outcome
    strata: np.ndarray  # each row's position in the classes, or its interval of the outcome
    contexts: pd.Categorical  # for reports and checks: intervals here come from all rows
    groups: pd.Categorical | None  # the units of independence; with a time, its periods
    n_given: int  # the rows of the user's table, usable or not
    references: pd.DataFrame | None  # the baseline classes' rows, if they are left out of `frame`
    timeline: Timeline | None = None

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """What a pipeline reads, with the plain numeric features as one array of rows."""
        unusual, features = set(unusual_columns(self.frame)), self.roles.features
        plain = self.frame[[name for name in features if name not in unusual]]
        numbers = np.ascontiguousarray(plain.to_numpy(np.float64))
        others = self.frame[[*filter(unusual.__contains__, features), *self.roles.carried]]
        block = pd.DataFrame(numbers, plain.index, plain.columns, copy=False)
        return pd.concat([block, others], axis=1)

    @cached_property
    def copies(self) -> np.ndarray | None:
        """One code for all copies of a row, where there are any and no groups hold them."""
        columns = [*self.roles.features, self.roles.target]
        return copy_codes(self.frame[columns]) if self.groups is None else None

    @property
    def n_copies(self) -> int:
        return 0 if self.copies is None else len(self.copies) - int(self.copies.max()) - 1


def define_problem(frame: pd.DataFrame, options: Options) -> Problem:
    frame = named_by_text(frame).reset_index(drop=True)
    roles = _roles(frame, options)
    needed = list(dict.fromkeys([roles.target, *roles.carried, *roles.group, *as_list(roles.time)]))
    n_given = len(frame)
    frame, references = _less_references(frame, roles, options)
    frame = drop_incomplete(frame, needed)
    if options.task == REGRESS:
        y, classes = outcome_values(frame[roles.target]), None
        strata = np.searchsorted(equal_count_edges(y, OUTCOME_INTERVALS), y)
    else:
        y = class_labels(frame[roles.target], forced=True)
        classes, strata = np.unique(y, return_inverse=True)
    roles = replace(roles, features=usable_features(frame, roles.features))
    contexts, encoder = _categories(frame, roles.context, roles.bins)
    if continuous := encoder.continuous_columns(frame):
        raise ValueError(
            f"Context {listed(continuous)} looks continuous: {len(frame)} rows make "
            f"{len(encoder)} contexts, so cut it into intervals with bins (--bins 5) or give a "
            "regressor (--regressor linear)."
        )
    if options.holdout_contexts:
        groups = contexts
    else:
        groups = _categories(frame, roles.group, None)[0] if roles.group else None
    timeline = None
    if roles.time is not None:
        marks = None if roles.split is None else frame[roles.split]
        timeline = make_timeline(frame[roles.time], options.folds, marks, groups)
        groups = timeline.periods
    return Problem(
        frame, roles, y, classes, strata, contexts, groups, n_given, references, timeline
    )


def _less_references(
    frame: pd.DataFrame, roles: Roles, options: Options
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    if not options.drop_baseline:
        return frame, None
    target = frame[roles.target]
    labels = class_named(as_list(options.baseline), target.dropna().convert_dtypes().unique())
    is_reference = target.isin(labels)
    return frame[~is_reference], drop_incomplete(frame[is_reference], roles.context)


def column_name(frame: pd.DataFrame, column: Any, argument: str) -> str:
    """The table's own spelling of a column given by name, in any letter case, or by position."""
    if str(column) in frame.columns:
        return str(column)
    if isinstance(column, Integral) and -frame.shape[1] <= int(column) < frame.shape[1]:
        return str(frame.columns[column])
    matches = [name for name in frame.columns if folded(name) == folded(column)]
    if len(matches) > 1:
        raise ValueError(f"The {argument} column {column!r} could be any of {listed(matches)}.")
    if not matches:
        raise ValueError(
            f"The {argument} column {column!r} is not in the table; "
            f"{nearest_names(column, frame.columns)}."
        )
    return str(matches[0])


def column_names(frame: pd.DataFrame, columns: Any, argument: str) -> list[str]:
    return list(dict.fromkeys(column_name(frame, name, argument) for name in as_list(columns)))


def chosen_names(frame: pd.DataFrame, columns: Any, argument: str) -> list[str]:
    """As `column_names`, but a name with * or ? stands for all the columns that it matches."""
    names: list[str] = []
    for each in as_list(columns):
        is_pattern = isinstance(each, str) and ("*" in each or "?" in each)
        found = matching_names(each, frame.columns) if is_pattern else []
        names += found or [column_name(frame, each, argument)]
    return list(dict.fromkeys(names))


def named_bins(frame: pd.DataFrame, bins: Bins) -> Bins:
    if isinstance(bins, Mapping):
        return {column_name(frame, name, "bins"): count for name, count in bins.items()}
    return bins


def feature_names(
    frame: pd.DataFrame, taken: Mapping[str, list[str]], features: Any, ignore: Any
) -> list[str]:
    """The columns chosen as features, or else all that have no other role."""
    ignored = chosen_names(frame, ignore, "ignore")
    chosen = chosen_names(frame, features, "features")
    # A pattern leaves the columns with another role alone.
    spelled = set(map(folded, as_list(features)))
    spelled |= {
        folded(column_name(frame, at, "features"))
        for at in as_list(features)
        if not isinstance(at, str)
    }
    for role, names in taken.items():
        if both := [name for name in names if name in chosen and folded(name) in spelled]:
            raise ValueError(f"Column {listed(both)} cannot be both a feature and the {role}.")
    excluded = {*ignored, *(name for names in taken.values() for name in names)}
    names = [name for name in chosen or frame.columns if name not in excluded]
    if not names:
        raise ValueError("No column is left to serve as a feature.")
    return names


def drop_incomplete(frame: pd.DataFrame, needed: list[str]) -> pd.DataFrame:
    missing = frame[needed].isna()
    incomplete = missing.any(axis=1)
    lacking = listed(missing.columns[missing.any()])
    if incomplete.all():
        raise ValueError(f"The table has no row with a value in each of {listed(needed)}.")
    if incomplete.any():
        warn(f"Left out {incomplete.sum()} of {len(frame)} rows that have no value of {lacking}.")
        return frame[~incomplete]
    return frame


def _roles(frame: pd.DataFrame, options: Options) -> Roles:
    target = column_name(frame, options.target, "target")
    context = column_names(frame, options.context, "context")
    if not context:
        raise ValueError("Name at least one context column.")
    expand = column_names(frame, options.expand, "expand") or context
    group = column_names(frame, options.group, "group")
    split = None if options.split is None else column_name(frame, options.split, "split")
    taken = {"context": context, "expanded column": expand, "group": group, "split": as_list(split)}
    if len(as_list(options.time)) > 1:
        raise ValueError(f"time takes one column; got {listed(options.time)}.")
    taken["time"] = column_names(frame, options.time, "time")
    time = next(iter(taken["time"]), None)
    for role, names in taken.items():
        if target in names:
            raise ValueError(f"Column {target!r} cannot be both the target and the {role}.")
    taken["covariate"] = covariates = column_names(frame, options.covariate, "covariate")
    if target in covariates:
        raise target_as_covariate(target)
    features = feature_names(frame, {"target": [target], **taken}, options.features, options.ignore)
    bins = named_bins(frame, options.bins)
    if bins is None and options.regressor is not None:
        # Only the normalizer takes numbers: the figures and the other strategies need intervals.
        numeric = [name for name in context if is_number_column(frame[name])]
        bins = {name: max(2, round(_INTERVALS ** (1 / len(numeric)))) for name in numeric}
    complete = frame.dropna(subset=context) if frame[context].isna().any(axis=None) else frame
    binned = _encoder(complete, context, bins).edges
    continuous = [
        name
        for name in expand
        if (
            frame.columns.get_loc(name) in binned and frame[name].nunique() > 2
            if name in context
            else looks_continuous(frame[name])
        )
    ]
    return Roles(
        target, context, bins, expand, continuous, features, group, split, covariates, time
    )


def _encoder(frame: pd.DataFrame, names: list[str], bins: Bins) -> ContextEncoder:
    if frame.empty:
        raise ValueError(f"The table has no row with a value in each of {listed(names)}.")
    return ContextEncoder(frame, [frame.columns.get_loc(name) for name in names], bins)


def _categories(
    frame: pd.DataFrame, names: list[str], bins: Bins
) -> tuple[pd.Categorical, ContextEncoder]:
    encoder = _encoder(frame, names, bins)
    codes = encoder.learn(frame)
    labels = pd.Index(
        [
            " / ".join(map(str, label)) if len(names) > 1 else str(label)
            for label in encoder.labels()
        ]
    )
    if labels.has_duplicates:
        labels = pd.Index([repr(label) for label in encoder.labels()])
    return pd.Categorical.from_codes(codes, labels), encoder
