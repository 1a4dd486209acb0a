"""The command `ctxnorm normalize`."""

from pathlib import Path
from typing import Annotated

import typer

from ctxnorm.cli import flags
from ctxnorm.cli.arguments import given_flags, pop_reading, read_baseline
from ctxnorm.cli.terminal import say


def normalize(
    invocation: typer.Context,
    file: flags.File,
    context: flags.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Its suffix decides its format.")],
    bins: flags.Bins = None,
    features: flags.Features = None,
    ignore: flags.Ignore = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The class, which is left as it is.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="COL", help="Learn only from rows marked train or 0.")
    ] = None,
    method: flags.Method = "zscore",
    regressor: flags.Regressor = None,
    shrinkage: flags.Shrinkage = None,
    baseline: flags.Baseline = None,
    baseline_file: flags.BaselineFile = None,
    unseen: flags.Unseen = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    sheet: flags.Sheet = None,
    na: flags.Na = None,
) -> None:
    """Write the table again, with each feature normalized within its context."""
    from ctxnorm.messages import warn
    from ctxnorm.normalize_file import normalize_file
    from ctxnorm.tables.writing import check_output

    if baseline_file is not None:
        check_output(out, source=baseline_file)
    given = given_flags(invocation)
    reading = pop_reading(given)
    read_baseline(reading, given)
    names = ("method", "regressor", "shrinkage", "baseline", "unseen")
    normalizer = {name: given.pop(name) for name in names if name in given}
    normalize_file(file, out, reading, normalizer=normalizer, **given)
    if method == "mixture" or baseline is not None:
        warn(
            "The classes of the training rows shaped their output, so a score on those rows "
            "would leak. Score only rows that --split marks as test, or use ablate."
        )
    say(f"Saved {out}")
