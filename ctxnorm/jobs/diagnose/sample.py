"""The rows and columns under diagnosis, in an order that does not depend on the table's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.cautions import looks_like_row_id
from ctxnorm.core.columns import named_by_text
from ctxnorm.core.labels import as_text
from ctxnorm.core.messages import listed, warn
from ctxnorm.core.roles import column_name, column_names, drop_incomplete, feature_names
from ctxnorm.core.screening import possible_row_ids
from ctxnorm.core.target import class_labels, refuse_measurement
from ctxnorm.core.text_columns import is_text, usable_features
from ctxnorm.jobs.diagnose.variables import Variable, as_variable

MOST_COLUMNS = 60_000
MOST_CLASSES = 200
MOST_CATEGORIES_IN_ALL = 200_000
_FEWEST_ROWS = 5
_FEW_GROUPS = 12


@dataclass(frozen=True)
class Names:
    """Column names by what the user said of them."""

    target: str
    context: list[str]
    group: list[str]
    features: list[str]  # empty unless the user chose them
    ignore: list[str]
    ids: list[str]


@dataclass(frozen=True)
class Sample:
    variables: dict[str, Variable]
    classes: np.ndarray
    groups: np.ndarray | None

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    def take(self, rows: np.ndarray) -> "Sample":
        variables = {name: variable.take(rows) for name, variable in self.variables.items()}
        return Sample(
            variables, self.classes[rows], None if self.groups is None else self.groups[rows]
        )

    def at_most(self, n_rows: int, random: np.random.Generator) -> "Sample":
        """A random subsample that thins the largest classes first, so that rare ones survive."""
        if len(self) <= n_rows:
            return self
        order = random.permutation(len(self))
        turn = pd.Series(order).groupby(self.classes[order]).cumcount().to_numpy()
        return self.take(np.sort(order[np.argsort(turn, kind="stable")[:n_rows]]))

    def units_for(self, name: str) -> "Sample":
        """Without the groups if the column merely names them: one group cannot vouch for itself."""
        variable = self.variables[name]
        is_nested = self.groups is not None and variable.is_discrete and variable.fixes(self.groups)
        return replace(self, groups=None) if is_nested else self


def read_sample(
    frame: pd.DataFrame, *, target: Any, context: Any, features: Any, ignore: Any, group: Any
) -> tuple[pd.DataFrame, Names, Sample]:
    """The usable rows as the user gave them, the columns' names, and the sample to test."""
    frame = named_by_text(frame).reset_index(drop=True)
    target = column_name(frame, target, "target")
    context, group = column_names(frame, context, "context"), column_names(frame, group, "group")
    taken = {"context": context, "group": group}
    for role, names in taken.items():
        if target in names:
            raise ValueError(f"Column {target!r} cannot be both the target and the {role}.")
    others = feature_names(frame, {"target": [target], **taken}, features, ignore)
    if len(others) > MOST_COLUMNS:
        raise ValueError(
            f"{len(others):,} columns pass the limit of {MOST_COLUMNS:,}: choose some with "
            "features (--features)."
        )
    chosen = others if column_names(frame, features, "features") else []
    frame = drop_incomplete(frame, list(dict.fromkeys([target, *context, *group])))
    refuse_measurement(frame[target], "diagnose needs classes, but `ctxnorm ablate` regresses it")
    classes = pd.factorize(class_labels(frame[target], forced=True), sort=True)[0]
    if classes.max() >= MOST_CLASSES:
        raise ValueError(
            f"The target {target!r} has {classes.max() + 1:,} classes, which passes the limit of "
            f"{MOST_CLASSES}: join some, or keep the rows of fewer."
        )
    if np.bincount(classes).max() < _FEWEST_ROWS:
        raise ValueError(f"The table is too small: no class has {_FEWEST_ROWS} rows.")
    for name in context:
        _check_context(frame[name])
    usable = usable_features(frame, others)
    if not chosen:
        usable = _without_row_ids(frame, usable)
    examined = {*usable, *context}
    variables = {
        name: as_variable(frame[name], is_context=name in context)
        for name in frame
        if name in examined
    }
    n_categories = sum(variable.n_categories for variable in variables.values())
    if n_categories > MOST_CATEGORIES_IN_ALL:
        raise ValueError(
            f"The columns have {n_categories:,} categories in all, which passes the limit of "
            f"{MOST_CATEGORIES_IN_ALL:,}: choose some with features (--features)."
        )
    sample = Sample(variables, classes, _group_codes(frame, group))
    keys = [classes, *(variable.values for variable in variables.values())]
    order = np.lexsort(keys if sample.groups is None else [*keys, sample.groups])
    ids = [name for name in others if name not in variables]
    ignored = [name for name in column_names(frame, ignore, "ignore") if name not in context]
    return frame, Names(target, context, group, chosen, ignored, ids), sample.take(order)


def _check_context(column: pd.Series) -> None:
    if column.nunique() < 2:
        raise ValueError(f"The context {column.name!r} has only one value.")
    if is_text(column) and column.is_unique:
        raise ValueError(f"The context {column.name!r} is not numeric, and no value of it repeats.")


def _without_row_ids(frame: pd.DataFrame, names: list[str]) -> list[str]:
    # Falling order, so that the answer does not depend on whether the table's rows count up.
    ids = [
        name
        for name in possible_row_ids(frame, names)
        if frame[name].dtype.kind in "fiu"
        and looks_like_row_id(frame[name].sort_values(ascending=False))
    ]
    if len(ids) == len(names):
        raise ValueError(f"No feature is left: {listed(ids)} looks like a row id.")
    if ids:
        warn(
            f"Left out the column {listed(ids)}, which looks like a row id: to test it, name "
            "it in features (--features)."
        )
    return [name for name in names if name not in ids]


def _group_codes(frame: pd.DataFrame, names: list[str]) -> np.ndarray | None:
    if not names:
        return None
    codes = frame[names].apply(as_text).groupby(names).ngroup().to_numpy()
    n_groups = codes.max() + 1
    if n_groups < 2:
        raise ValueError(f"The group {listed(names)} has only one value.")
    if n_groups < _FEW_GROUPS:
        warn(
            f"With only {n_groups} groups, tests by group can find little or nothing, so "
            "'irrelevant' is weak evidence."
        )
    return codes
