"""`ctxnorm harmonize`: a harmonizer learned from a file, and the file written with it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ctxnorm.core.columns import Columns, as_list
from ctxnorm.core.messages import Stages
from ctxnorm.core.roles import Request, Use, column_names
from ctxnorm.jobs.correct.job import opened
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
    save_model: Path | None = None,
    progress: Stages | None = None,
    **roles: Any,
) -> ContextualHarmonizer:
    """Write `source` to `out` with its numeric features harmonized.

    `roles` are further fields of a `Request`, and `harmonizer` holds further arguments of
    `ContextualHarmonizer`.
    """
    kept = [*as_list(covariate), *as_list(spline), *as_list(categorical)]
    request = Request(covariate=kept, **roles)
    with opened(source, out, reading, progress, request, Use.HARMONIZE) as job:
        header = pd.DataFrame(columns=list(job.table.types))
        job = replace(job, as_text=column_names(header, categorical, "covariate"))
        model = ContextualHarmonizer(
            job.roles.context,
            covariates=list(job.roles.covariates),
            splines=column_names(header, spline, "covariate"),
            bins=job.roles.bins,
            real=request.real,
            **{"unseen": "estimate", **harmonizer},
        )
        remedy = "harmonize a sample of the rows with --save-model, and apply that to all"
        model.fit(job.all_training_rows(labelled=False, remedy=remedy)[0])
        if model.unseen == "estimate" and job.roles.split is not None:
            job.adapt(model, (X for X, _ in job.rows(training=False, labelled=False)))
        job.warn_of_pitfalls(model)
        job.write(model, save_model)
    return model
