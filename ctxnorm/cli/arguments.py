"""From a command's flags to the library's arguments and tables."""

from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ctxnorm.cli import flags

if TYPE_CHECKING:
    from pandas import DataFrame

    from ctxnorm.tables import Reading


def given_flags(invocation: typer.Context) -> dict[str, Any]:
    """The flags that have a value, as keywords of the library."""
    given: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in invocation.params.items()
        if value not in (None, (), []) and name not in ("file", "out")
    }
    if "bins" in given:
        given["bins"] = flags.parse_bins(given["bins"])
    if "shrinkage" in given:
        given["shrinkage"] = flags.parse_shrinkage(given["shrinkage"])
    if "baseline" in given and "baseline_file" in given:
        raise ValueError("Give either --baseline or --baseline-file, not both.")
    return given


def pop_reading(given: dict[str, Any]) -> "Reading":
    from ctxnorm.tables import Reading

    names = [field.name for field in fields(Reading) if field.name in given]
    return Reading(**{name: given.pop(name) for name in names})


def read_file(
    file: Path, reading: "Reading", given: dict[str, Any]
) -> tuple["DataFrame", list[str]]:
    """The table, and the warnings of reading it, which are also shown."""
    from ctxnorm.columns import as_list
    from ctxnorm.messages import collect_warnings, warn
    from ctxnorm.tables import read_table

    roles = ("target", "context", "group", "split", "expand")
    with collect_warnings() as warnings:
        frame = read_table(
            file,
            reading,
            labels=[name for role in roles for name in as_list(given.get(role))],
            ignored=given.get("ignore", ()),
            only=given.get("features", ()),
        )
    for message in warnings.values():
        warn(message)
    return frame, list(warnings.values())


def read_baseline(reading: "Reading", given: dict[str, Any]) -> None:
    if "baseline_file" in given:
        # The flags that place the header describe the main file only.
        own = replace(reading, skip_rows=None, sheet=None)
        given["baseline"] = read_file(Path(given.pop("baseline_file")), own, given)[0]
