"""The command `ctxnorm diagnose`."""

from typing import Annotated

import typer

import ctxnorm
from ctxnorm.cli import flags
from ctxnorm.cli.arguments import given_flags, pop_reading, read_file


def diagnose(
    invocation: typer.Context,
    file: flags.File,
    target: flags.Target,
    context: Annotated[
        flags.Texts,
        typer.Option(metavar="COL", help="Examine it as a context, whatever its role. May repeat."),
    ] = None,
    features: flags.Features = None,
    ignore: flags.Ignore = None,
    group: Annotated[
        flags.Texts,
        typer.Option(metavar="COL", help="The unit of independence: tests resample it whole."),
    ] = None,
    seed: flags.Seed = 0,
    sep: flags.Sep = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    sheet: flags.Sheet = None,
    na: flags.Na = None,
) -> None:
    """Which column is the context? Sort the columns into primary, contextual and irrelevant."""
    from ctxnorm.diagnosis.text import as_text

    given = given_flags(invocation)
    frame, _ = read_file(file, pop_reading(given), given)
    reading = {name: value for name, value in given_flags(invocation).items() if name not in given}
    print(as_text(ctxnorm.diagnose(frame, **given), file, reading))
