"""A corrected table from any tool, brought into the rows and columns of the original."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.columns import named_by_text
from ctxnorm.core.containers import familiar
from ctxnorm.core.labels import as_text
from ctxnorm.core.messages import listed, quoted
from ctxnorm.core.names import folded
from ctxnorm.core.text_columns import is_text

BEFORE = "before"


def named_tables(after: Any) -> dict[str, Any]:
    if isinstance(after, Mapping):
        tables = {str(name): table for name, table in after.items()}
    elif isinstance(after, list | tuple) and all(len(np.shape(each)) == 2 for each in after):
        tables = {f"after {at}": table for at, table in enumerate(after, start=1)}
    else:
        tables = {"after": after}
    if not tables:
        raise ValueError("Give at least one corrected table.")
    if BEFORE in tables:
        raise ValueError(f"The name {BEFORE!r} is that of the original table: choose another.")
    return tables


def matched(
    name: str, table: Any, before: pd.DataFrame, features: list[str], shared: list[str]
) -> np.ndarray:
    """The table's features, row for row with `before`, whose `shared` columns it may repeat."""
    frame = _with_names(name, familiar(table), len(before), features)
    if len(frame) != len(before):
        raise ValueError(
            f"{name!r} has {len(frame):,} rows, and the original table {len(before):,}: "
            "both must hold the same samples."
        )
    spelled = {folded(column): column for column in frame.columns}
    own = {
        column: column if column in frame.columns else spelled.get(folded(column))
        for column in [*features, *shared]
    }
    if absent := [column for column in features if own[column] is None]:
        raise ValueError(
            f"{name!r} lacks the feature {listed(absent)}: add it there, or leave it out of the "
            "audit with ignore (--ignore)."
        )
    frame = _in_order(name, frame, before)
    for column in shared:
        if own[column] is not None:
            _check_same(name, frame[own[column]], before[column])
    return numbers(name, frame[[own[column] for column in features]])


def text_columns(frame: pd.DataFrame) -> list[str]:
    # The types are looked at first, since taking 20,000 columns one by one is slow.
    return [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind not in "fiub" and is_text(frame[name])
    ]


def numbers(name: str, frame: pd.DataFrame) -> np.ndarray:
    if text := text_columns(frame):
        raise ValueError(f"The feature {listed(text)} of {name!r} holds text, not numbers.")
    values = frame.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(
            f"The feature {listed(frame.columns[infinite])} of {name!r} holds an infinite value: "
            "make it a gap."
        )
    return np.ascontiguousarray(values)


def _with_names(name: str, table: Any, n_rows: int, features: list[str]) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        is_bare = table.columns.equals(pd.RangeIndex(table.shape[1]))
        if not is_bare or set(features) <= set(map(str, table.columns)):
            return named_by_text(table)
    elif np.ndim(table) != 2:
        raise ValueError(
            f"{name!r} must be a table, or an array of rows by features; "
            f"got {type(table).__name__}."
        )
    frame = pd.DataFrame(table)
    if frame.shape[1] != len(features):
        is_turned = frame.shape == (len(features), n_rows)
        raise ValueError(
            f"{name!r} has {frame.shape[1]:,} unnamed columns, and the original table "
            f"{len(features):,} features: "
            f"{'transpose it' if is_turned else 'name its columns, or give just the features'}."
        )
    return frame.set_axis(features, axis=1)


def _in_order(name: str, frame: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """By the samples' names where both tables have them, and else as it stands."""
    spelled = {folded(column): column for column in frame.columns}
    pairs = [
        (_names(before, column), _names(frame, spelled[folded(column)]))
        for column in [before.index.name, *text_columns(before)]
        if column is not None and folded(column) in spelled
    ]
    if frame.index.name is not None:
        # One file's row names may be an ordinary column of the other.
        pairs += [
            (_names(before, column), frame.index.astype(str))
            for column in text_columns(before)
            if folded(column) == folded(frame.index.name)
        ]
    for wanted, given in [*pairs, (before.index.astype(str), frame.index.astype(str))]:
        if wanted.has_duplicates or wanted.hasnans or given.has_duplicates or _counts_rows(given):
            continue
        positions = given.get_indexer(wanted)
        if (positions >= 0).all():
            return frame.iloc[positions]
        # Numbers may be what is left of a larger table's row numbers.
        if not (wanted.str.isdecimal().all() or given.str.isdecimal().all()):
            raise ValueError(f"{name!r} lacks the sample {listed(wanted[positions < 0])}.")
    return frame


def _names(frame: pd.DataFrame, column: str) -> pd.Index:
    return pd.Index(frame[column] if column in frame.columns else frame.index).astype(str)


def _counts_rows(names: Sequence[str]) -> bool:
    """Whether these are the numbers that pandas or R give to rows without names."""
    return any(all(name == str(at) for at, name in enumerate(names, start)) for start in (0, 1))


def _check_same(name: str, given: pd.Series, original: pd.Series) -> None:
    if is_text(given) or is_text(original):
        ours, theirs = (as_text(each.astype(object)).to_numpy() for each in (original, given))
        same = ours == theirs
    else:
        ours, theirs = (each.to_numpy(float, na_value=np.nan) for each in (original, given))
        # Another tool may have written fewer digits, but whole numbers may be codes.
        has_fractions = (np.nan_to_num(ours) % 1).any()
        same = np.isclose(theirs, ours, rtol=0, atol=np.nanstd(ours) / 100 if has_fractions else 0)
    if len(wrong := np.flatnonzero(~same & original.notna().to_numpy())):
        at = wrong[0]
        raise ValueError(
            f"{name!r} disagrees with the original table on {original.name!r} in {len(wrong):,} of "
            f"{len(same):,} rows, first in row {at + 1} ({quoted(given.iloc[at])} against "
            f"{quoted(original.iloc[at])}): put its rows in the same order, or drop that column "
            "if the correction changed it."
        )
