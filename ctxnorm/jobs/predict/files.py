"""`ctxnorm predict`: both tables from files, and the new one written again with its answers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctxnorm.core.columns import as_list
from ctxnorm.core.messages import Stages
from ctxnorm.jobs.predict.prediction import Predictor, about
from ctxnorm.jobs.predict.result import PredictionResult
from ctxnorm.tables.formats import input_format, output_format
from ctxnorm.tables.reading import NamedColumns, Reading
from ctxnorm.tables.rewriting import check_room, write_with_columns
from ctxnorm.tables.samples import SPARE_SAMPLES
from ctxnorm.tables.table import Table, read_with_roles


def predict_file(
    train: Path,
    new: Path,
    out: Path,
    reading: Reading,
    *,
    progress: Stages,
    new_samples: Path | None = None,
    **given: Any,
) -> PredictionResult:
    """Write `new` again with its answers. `given` holds keywords of `predict`."""
    output_format(out)
    input_format(new)
    predictor, subject = Predictor(**given), repr(str(new))
    # A sample sheet that serves both files has rows that each of them lacks.
    silenced = [SPARE_SAMPLES] if new_samples is None else []
    with about(repr(str(train)), silenced=silenced):
        predictor.read_training(read_with_roles(train, reading, given, progress=progress))

    roles, template = predictor.problem.roles, predictor.template
    if new_samples is not None:
        reading = replace(reading, samples=new_samples)
    named = NamedColumns(
        [*roles.carried, *template.labels],
        as_list(given.get("ignore")),
        roles.features,
        covariates=roles.covariates,
    )
    with about(subject, silenced=silenced):
        table = Table(new, reading, named, progress=progress, keeps_all=True)
        check_room(table, out, reading, n_added=1 + len(np.asarray(predictor.problem.classes)))
    lines = np.concatenate([chunk.lines for chunk in table.chunks()])
    rows = predictor.match(table.frame().set_axis(lines), subject, table.unit)

    result = predictor.classify(rows, list(table.header), progress)
    progress("writing", 0, None)
    write_with_columns(table, new, out, reading, result.predictions)
    return result
