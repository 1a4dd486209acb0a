"""A diagnosis as the command prints it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ctxnorm.core.messages import printable
from ctxnorm.jobs.diagnose.suggestion import command_line

_ROLES = ["primary", "contextual", "irrelevant"]
_MOST_NAMES = 4
# Of more irrelevant columns than this, only the strongest few are listed.
_MOST_IRRELEVANT, _FEW_IRRELEVANT = 200, 10
_SEARCHES = {"alone": "Single columns", "with_partner": "Pairs"}


def as_text(table: pd.DataFrame, file: Path, reading: Mapping[str, Any]) -> str:
    """The table, its contexts and the next command, which reads the file with the same flags."""
    lines = [*_aligned(table), "", "The p-values are corrected for all columns and partners."]
    for search, rows in table.attrs["rows_tested"].items():
        if rows < table.attrs["rows"]:
            lines.append(
                f"{_SEARCHES[search]} were tested on {rows:,} of {table.attrs['rows']:,} rows."
            )
    for mask, masked in table[table["masked_by"] != ""].groupby("masked_by", sort=False):
        names = _first_few(tuple(map(repr, masked.index)))
        verb = "shifts" if len(masked) == 1 else "shift"
        lines.append(f"{names} {verb} with the class, but that shows only within {mask!r}.")
    lines += [_about_context(table, name) for name in table.attrs["contexts"]]
    if keywords := table.attrs["ablate"]:
        command = command_line(file, {**keywords, **reading})
        # A line break or a tab within quotes must stay what it is for the command to run.
        lines += ["", "Run next:"]
        lines += ["\t".join(map(printable, line.split("\t"))) for line in command.split("\n")]
    else:
        lines.append(
            "No context to try was found. A primary column, such as a site, can be one too: "
            "to examine it, give --context."
        )
    return "\n".join(lines)


def _aligned(table: pd.DataFrame) -> list[str]:
    ordered = table.assign(place=table["role"].map(_ROLES.index))
    ordered = ordered.sort_values(["place", "effect"], ascending=[True, False])
    n_irrelevant = (table["role"] == "irrelevant").sum()
    if n_irrelevant > _MOST_IRRELEVANT:
        ordered = ordered[: len(table) - n_irrelevant + _FEW_IRRELEVANT]
    rows = [["column", "role", "effect", "p", "partner", "sensitive to"]]
    for row in ordered.itertuples():
        cells = [row.Index, row.role, f"{row.effect:.2f}", f"{row.p_value:.3f}", row.partner]
        rows.append([printable(cell) for cell in [*cells, _first_few(row.sensitive_to)]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    n_hidden = len(table) - len(ordered)
    return lines + [f"The other {n_hidden:,} columns are irrelevant too."] * bool(n_hidden)


def _first_few(names: tuple[str, ...]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def _about_context(table: pd.DataFrame, name: str) -> str:
    moved = table["role"][[name in contexts for contexts in table["sensitive_to"]]]
    n_moved = (moved == "primary").sum()
    n_primary = (table["role"].drop(name) == "primary").sum()
    mix = "no clear difference in class mix"
    if table.at[name, "class_mix_differs"]:
        mix = "the class mix differs by it, so normalizing by it can hurt"
    moves = [f"{n_moved} of {n_primary} primary features"] * bool(n_primary or moved.empty)
    if n_others := len(moved) - n_moved:
        moves.append(f"{n_others} of the features that tell nothing clear about the class")
    return f"Context {name!r}: moves {' and '.join(moves)}; {mix}."
