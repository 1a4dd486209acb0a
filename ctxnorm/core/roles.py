"""Which column of a user's table has which role, and which of its rows count.

Every command that takes a table asks `resolve`, so a check that is made there holds for all of
them. `define_problem` adds what a job needs in order to fit and score models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.column_kinds import looks_continuous, row_ids, text_columns, usable_features
from ctxnorm.core.columns import as_list, named_by_text, unusual_columns
from ctxnorm.core.contexts import (
    Bins,
    ContextEncoder,
    bin_counts,
    equal_count_edges,
    is_number_column,
)
from ctxnorm.core.messages import listed, nearest_names, warn
from ctxnorm.core.names import folded, matching_names
from ctxnorm.core.rows import Timeline, copy_codes, make_timeline
from ctxnorm.core.target import (
    class_labels,
    class_named,
    outcome_values,
    present_classes,
    target_as_covariate,
)
from ctxnorm.statistics.measures import REGRESS

_INTERVALS = 5
#: What stands in for the classes of a numeric outcome, in weights, folds and warnings.
OUTCOME_INTERVALS = 5


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user said about a table, as typed. The docstring of `ablate` explains each field."""

    target: Any = None
    context: Any = None
    bins: Any = None
    expand: Any = None
    covariate: Any = None
    features: Any = None
    ignore: Any = None
    split: Any = None
    group: Any = None
    holdout_contexts: bool = False
    time: Any = None
    folds: int = 5
    task: str | None = None
    regressor: Any = None
    baseline: Any = None
    drop_baseline: bool = False


class Use(Enum):
    """What a table is wanted for, which decides what must be named and what can be a feature."""

    #: Needs a target and a context. Categories are features too.
    FIT = auto()
    #: As `FIT`, but the context is still to be found, and ids are left out unless they are named.
    DIAGNOSE = auto()
    #: Needs a context. Only numbers and booleans are features.
    AUDIT = auto()
    #: Needs a context. Only numbers are features, and no row is left out, since all are written.
    CORRECT = auto()


@dataclass(frozen=True)
class Roles:
    """Column names by what they are for, in the table's own spelling."""

    context: list[str]
    features: list[str]
    target: str | None = None
    bins: Bins = None
    expand: list[str] = field(default_factory=list)
    continuous: list[str] = field(default_factory=list)  # of `expand`; only a `Problem` has any
    group: list[str] = field(default_factory=list)
    split: str | None = None
    covariates: Sequence[str] = ()
    time: str | None = None
    ignored: Sequence[str] = ()  # by the user
    left_out: Sequence[str] = ()  # for what they hold
    row_ids: Sequence[str] = ()  # of `features`

    @property
    def contextual(self) -> list[str]:
        return list(dict.fromkeys([*self.context, *self.expand]))

    @property
    def carried(self) -> list[str]:
        """The columns that travel beside the features, and never reach a classifier."""
        return list(dict.fromkeys([*self.contextual, *self.covariates]))


@dataclass(frozen=True)
class ResolvedTable:
    """The usable rows, indexed by their position in the user's table."""

    frame: pd.DataFrame
    roles: Roles
    groups: pd.Categorical | None  # the units of independence, unless the rows are those
    n_given: int  # the rows of the user's table, usable or not
    references: pd.DataFrame | None  # the baseline classes' rows, if they are left out of `frame`

    @cached_property
    def copies(self) -> np.ndarray | None:
        """One code for all copies of a row, where there are any and no groups hold them."""
        columns = [*self.roles.features, *as_list(self.roles.target)]
        return copy_codes(self.frame[columns]) if self.groups is None else None

    @property
    def n_copies(self) -> int:
        return 0 if self.copies is None else len(self.copies) - int(self.copies.max()) - 1


@dataclass(frozen=True)
class Problem(ResolvedTable):
    """A table with something to predict. Held-out contexts or periods of time are its groups."""

    y: np.ndarray
    classes: np.ndarray | None  # sorted; None for a numeric outcome
    strata: np.ndarray  # each row's position in the classes, or its interval of the outcome
    contexts: pd.Categorical  # for reports and checks: intervals here come from all rows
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


def resolve(table: Any, request: Request, use: Use) -> ResolvedTable:
    """Give each column its role, and leave out the rows and the features that cannot be used.

    Of a file that is corrected in chunks, the first rows stand in for the `table`.

    >>> table = pd.DataFrame({"Site": ["a", "b"], "u1": [1.5, 2.5], "u2": [3, 4], "age": [7, 9]})
    >>> roles = resolve(table, Request(context="site", features="u*"), Use.CORRECT).roles
    >>> roles.context, roles.features
    (['Site'], ['u1', 'u2'])
    """
    frame = named_by_text(table).reset_index(drop=True)
    roles, n_given, references = _named_roles(frame, request, use), len(frame), None
    if request.drop_baseline:
        frame, references = _part_references(frame, roles, request.baseline)
    if use is not Use.CORRECT:
        needed = [*as_list(roles.target), *roles.carried, *roles.group, *as_list(roles.time)]
        frame = _drop_incomplete(frame, list(dict.fromkeys(needed)))
    roles = _with_usable_features(frame, roles, request, use)
    groups = _categories(frame, roles.group, None)[0] if roles.group else None
    return ResolvedTable(frame, roles, groups, n_given, references)


def define_problem(frame: pd.DataFrame, request: Request) -> Problem:
    """Resolve a table for fitting, and read its target, its contexts and its times."""
    table = resolve(frame, request, Use.FIT)
    roles = _with_intervals(named_by_text(frame), table.roles, request)
    frame = table.frame
    if request.task == REGRESS:
        y, classes = outcome_values(frame[roles.target]), None
        strata = np.searchsorted(equal_count_edges(y, OUTCOME_INTERVALS), y)
    else:
        y = class_labels(frame[roles.target], forced=True)
        classes, strata = np.unique(y, return_inverse=True)
    contexts, encoder = _categories(frame, roles.context, roles.bins)
    if continuous := encoder.continuous_columns(frame):
        remedies = "bins (--bins 5) or give a regressor (--regressor linear)"
        raise encoder.continuous_error(continuous, len(frame), remedies)
    groups = contexts if request.holdout_contexts else table.groups
    timeline = None
    if roles.time is not None:
        marks = None if roles.split is None else frame[roles.split]
        timeline = make_timeline(frame[roles.time], request.folds, marks, groups)
        groups = timeline.periods
    return Problem(
        frame,
        roles,
        groups,
        table.n_given,
        table.references,
        y,
        classes,
        strata,
        contexts,
        timeline,
    )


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


def baseline_columns(baseline: Any, names: list[str]) -> pd.DataFrame:
    """These columns of a table of baseline rows, spelled as in the table that they serve."""
    rows = named_by_text(baseline)
    return rows[[column_name(rows, name, "baseline's") for name in names]].set_axis(names, axis=1)


def _named_roles(frame: pd.DataFrame, request: Request, use: Use) -> Roles:
    """The roles as far as the names of the columns decide them."""
    target = None
    if request.target is not None or use in (Use.FIT, Use.DIAGNOSE):
        target = column_name(frame, request.target, "target")
    context = column_names(frame, request.context, "context")
    if not context and use is not Use.DIAGNOSE:
        raise ValueError("Name at least one context column.")
    if len(as_list(request.time)) > 1:
        raise ValueError(f"time takes one column; got {listed(request.time)}.")
    split = None if request.split is None else column_name(frame, request.split, "split")
    taken = {
        "context": context,
        "expanded column": column_names(frame, request.expand, "expand") or context,
        "group": column_names(frame, request.group, "group"),
        "split": as_list(split),
        "time": column_names(frame, request.time, "time"),
        "covariate": column_names(frame, request.covariate, "covariate"),
    }
    _refuse_two_roles(target, taken)
    ignored = chosen_names(frame, request.ignore, "ignore")
    features = _candidates(frame, {"target": as_list(target), **taken}, request.features, ignored)
    bins = request.bins
    if isinstance(bins, Mapping):
        bins = {column_name(frame, name, "bins"): count for name, count in bins.items()}
    return Roles(
        target=target,
        context=context,
        bins=bins,
        expand=taken["expanded column"],
        features=features,
        group=taken["group"],
        split=split,
        covariates=taken["covariate"],
        time=next(iter(taken["time"]), None),
        ignored=ignored,
    )


def _refuse_two_roles(target: str | None, taken: Mapping[str, list[str]]) -> None:
    for role, names in taken.items():
        if target in names and role == "covariate":
            raise target_as_covariate(target)
        if target in names:
            raise ValueError(f"Column {target!r} cannot be both the target and the {role}.")
    if both := [name for name in taken["covariate"] if name in taken["context"]]:
        raise ValueError(f"Column {listed(both)} cannot be both the context and a covariate.")


def _candidates(
    frame: pd.DataFrame, taken: Mapping[str, list[str]], features: Any, ignored: list[str]
) -> list[str]:
    """The columns chosen as features, or else all that have no other role."""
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


def _with_usable_features(frame: pd.DataFrame, roles: Roles, request: Request, use: Use) -> Roles:
    """The roles once the values of the features have been looked at."""
    if use is Use.CORRECT:
        features = _correctable(frame, roles.features)
    elif use is Use.AUDIT:
        features = _auditable(frame, roles.features)
    else:
        features = usable_features(frame, roles.features)
    # A diagnosis must not depend on whether the table's rows count up.
    ids = row_ids(frame, features, trusts_order=use is not Use.DIAGNOSE)
    if ids and use is Use.DIAGNOSE and not as_list(request.features):
        if len(ids) == len(features):
            raise ValueError(f"No feature is left: {listed(ids)} looks like a row id.")
        warn(
            f"Left out the column {listed(ids)}, which looks like a row id: to test it, name "
            "it in features (--features)."
        )
        features, ids = _without(features, ids), []
    left_out = _without(roles.features, features)
    return replace(roles, features=features, left_out=left_out, row_ids=ids)


def _correctable(frame: pd.DataFrame, names: list[str]) -> list[str]:
    kinds = dict(zip(frame.columns, frame.dtypes, strict=True))
    others = [name for name in names if kinds[name].kind not in "fiu"]
    if len(others) == len(names):
        raise ValueError(f"There is nothing to correct: no numbers stand in {listed(others)}.")
    if others:
        warn(f"Column {listed(others)} does not hold numbers, and is left as it is.")
    return _without(names, others)


def _auditable(frame: pd.DataFrame, names: list[str]) -> list[str]:
    text = text_columns(frame, names)
    if len(text) == len(names):
        raise ValueError(f"No numeric feature is left: {listed(text)} holds text.")
    if categories := text_columns(frame, usable_features(frame, names)):
        warn(f"Left out the column {listed(categories)}, which holds text and is no covariate.")
    return _without(names, text)


def _without(names: list[str], unwanted: list[str]) -> list[str]:
    excluded = set(unwanted)
    return [name for name in names if name not in excluded]


def _part_references(
    frame: pd.DataFrame, roles: Roles, baseline: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of the other classes, and those of the baseline's."""
    target = frame[roles.target]
    labels = class_named(as_list(baseline), present_classes(target))
    is_reference = target.isin(labels)
    return frame[~is_reference], _drop_incomplete(frame[is_reference], roles.context)


def _drop_incomplete(frame: pd.DataFrame, needed: list[str]) -> pd.DataFrame:
    lacking = [name for name in needed if frame[name].hasnans]
    complete = frame.dropna(subset=lacking) if lacking else frame
    if complete.empty:
        raise ValueError(f"The table has no row with a value in each of {listed(needed)}.")
    if lacking:
        warn(
            f"Left out {len(frame) - len(complete)} of {len(frame)} rows that have no value of "
            f"{listed(lacking)}."
        )
    return complete


def _with_intervals(frame: pd.DataFrame, roles: Roles, request: Request) -> Roles:
    """The roles with the bins settled, and the expanded columns that are measurements."""
    context, bins = roles.context, roles.bins
    if bins is None and request.regressor is not None:
        # Only the normalizer takes numbers: the figures and the other strategies need intervals.
        numeric = [name for name in context if is_number_column(frame[name])]
        bins = {name: max(2, round(_INTERVALS ** (1 / len(numeric)))) for name in numeric}
    positions = [frame.columns.get_loc(name) for name in context]
    binned = {frame.columns[at] for at in bin_counts(frame, positions, bins)}
    continuous = [
        name
        for name in roles.expand
        if (
            name in binned and frame[name].nunique() > 2
            if name in context
            else looks_continuous(frame[name])
        )
    ]
    return replace(roles, bins=bins, continuous=continuous)


def _categories(
    frame: pd.DataFrame, names: list[str], bins: Bins
) -> tuple[pd.Categorical, ContextEncoder]:
    """Each row's combination of the named columns, and the encoder that learned them."""
    encoder = ContextEncoder(frame, [frame.columns.get_loc(name) for name in names], bins)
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
