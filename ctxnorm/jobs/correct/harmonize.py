"""`ctxnorm harmonize`: a harmonizer learned from a file, and the file written with it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctxnorm.core.columns import Columns, as_list
from ctxnorm.core.contexts import Bins
from ctxnorm.core.messages import Stages
from ctxnorm.core.roles import column_names, named_bins
from ctxnorm.core.target import target_as_covariate
from ctxnorm.jobs.correct.job import opened, without_rows
from ctxnorm.strategies.harmonizer import ContextualHarmonizer
from ctxnorm.tables.reading import Reading


def harmonize_file(
    source: Path,
    out: Path,
    reading: Reading,
    *,
    harmonizer: Mapping[str, Any],
    covariate: Columns = None,
    spline: Columns = None,
    categorical: Columns = None,
    bins: Bins = None,
    save_model: Path | None = None,
    progress: Stages | None = None,
    **roles: Columns,
) -> ContextualHarmonizer:
    """Write `source` to `out` with its numeric features harmonized.

    `roles` are the context, target, split, features and ignore of `normalize_file`, and
    `harmonizer` holds further arguments of `ContextualHarmonizer`.
    """
    kept = [*as_list(covariate), *as_list(spline), *as_list(categorical)]
    with opened(source, out, reading, progress, covariate=kept, **roles) as job:
        if job.target in job.covariates:
            raise target_as_covariate(job.target)
        empty = without_rows(job.table)
        job = replace(job, as_text=column_names(empty, categorical, "covariate"))
        model = ContextualHarmonizer(
            job.context,
            covariates=job.covariates,
            splines=column_names(empty, spline, "covariate"),
            bins=named_bins(empty, bins),
            **{"unseen": "estimate", **harmonizer},
        )
        remedy = "harmonize a sample of the rows with --save-model, and apply that to all"
        model.fit(job.all_training_rows(labelled=False, remedy=remedy)[0])
        if model.unseen == "estimate" and job.split is not None:
            job.adapt(model, (X for X, _ in job.rows(training=False, labelled=False)))
        job.warn_of_pitfalls(model)
        job.write(model, save_model)
    return model
