"""The command `ctxnorm ablate`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

import ctxnorm
from ctxnorm.cli import flags
from ctxnorm.cli.arguments import given_flags, pop_reading, read_baseline, read_file
from ctxnorm.cli.terminal import progress_bar, say


def ablate(
    invocation: typer.Context,
    file: flags.File,
    target: flags.Target,
    context: flags.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The result folder.")],
    bins: flags.Bins = None,
    expand: flags.Expand = None,
    features: flags.Features = None,
    ignore: flags.Ignore = None,
    split: flags.Split = None,
    group: flags.Group = None,
    holdout_contexts: flags.HoldoutContexts = False,
    folds: flags.Folds = 5,
    repeats: flags.Repeats = 1,
    seed: flags.Seed = 0,
    classifier: flags.Classifier = None,
    classifier_seeds: flags.ClassifierSeeds = 1,
    k: flags.K = None,
    metric: flags.Metric = None,
    same_class_mix: flags.SameClassMix = False,
    scoring: flags.Scoring = "accuracy",
    strategy: flags.Strategy = None,
    method: flags.Method = "zscore",
    regressor: flags.Regressor = None,
    shrinkage: flags.Shrinkage = None,
    baseline: flags.Baseline = None,
    baseline_file: flags.BaselineFile = None,
    unseen: flags.Unseen = None,
    jobs: flags.Jobs = 1,
    scheduler: flags.Scheduler = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    sheet: flags.Sheet = None,
    na: flags.Na = None,
) -> None:
    """Does context help on this table? Score every combination of the strategies."""
    from ctxnorm.report.folder import check_folder

    given = given_flags(invocation)
    reading = pop_reading(given)
    check_folder(out)
    frame, warnings = read_file(file, reading, given)
    read_baseline(reading, given)
    with progress_bar("ablate") as progress:
        result = ctxnorm.ablate(frame, progress=progress, **given)
    result.run["command"] = shlex.join(["ctxnorm", *sys.argv[1:]])
    result.run["warnings"][:0] = warnings
    try:
        say(f"Saved {result.save(out) / 'report.html'}")
    finally:
        # Printed last, since a closed pipe must not lose the folder, nor a full disk the table.
        print(result)
