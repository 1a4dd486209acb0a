"""`ctxnorm apply`: a file written with a saved correction."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from ctxnorm.core.contexts import UNSEEN, ContextEncoder, is_number_column
from ctxnorm.core.messages import Stages, check_choice, listed, warn
from ctxnorm.core.roles import column_names
from ctxnorm.jobs.correct.job import Job, opened, without_rows
from ctxnorm.model_file import column_roles, load_model
from ctxnorm.strategies.normalizing.baseline import refuse_label
from ctxnorm.tables.cells import is_number
from ctxnorm.tables.reading import Reading


def apply_file(
    model_file: Path,
    source: Path,
    out: Path,
    reading: Reading,
    *,
    unseen: str | None = None,
    progress: Stages | None = None,
) -> Any:
    """Correct the columns that the model names, wherever they stand. Returns the model."""
    model = load_model(model_file)
    if not hasattr(model, "feature_names_in_") or not model._encoder.names:
        raise ValueError(
            f"The model in {str(model_file)!r} was fitted without column names or without a "
            "context, so it cannot be matched to a file: use load_model and transform."
        )
    if unseen is not None:
        check_choice("unseen", unseen, UNSEEN)
        model.unseen = unseen
    roles = column_roles(model)
    named = {"context": roles["context"], "covariate": roles["covariates"]}
    with opened(source, out, reading, progress, features=roles["features"], **named) as job:
        job = _as_model_knows(job, model, roles)
        if model.unseen == "estimate" and next(_new_rows(job, model), None) is not None:
            refuse_label(getattr(model, "baseline", None), "--unseen estimate")
            job.adapt(model, _new_rows(job, model))
        job.warn_of_pitfalls(model)
        job.write(model)
    return model


def _as_model_knows(job: Job, model: Any, roles: dict[str, list[str]]) -> Job:
    features = column_names(without_rows(job.table), roles["features"], "model's")
    own, types = {*job.named, *features}, job.table.types
    if text := [name for name in features if not is_number(types[name].dtype)]:
        raise ValueError(f"The model needs numbers in the column {listed(text)}, which holds text.")
    own.update(roles["passthrough"])
    if others := [name for name in types if name not in own and is_number(types[name].dtype)]:
        warn(f"Column {listed(others)} is not one of the model's, and is left as it is.")
    levels = [each.levels for each in getattr(model, "_covariates", ()) if each.levels is not None]
    names = [*roles["context"], *roles["covariates"]]
    in_file = dict(zip(names, job.named, strict=True))
    return replace(
        job,
        features=features,
        as_text=[
            name for each in (model._encoder, *levels) for name in _respell(each, job, in_file)
        ],
        model_columns=[*names, *roles["features"]],
        model_order=model.feature_names_in_,
    )


def _respell(encoder: ContextEncoder, job: Job, in_file: dict[str, str]) -> list[str]:
    """Where model and file differ in a label's type, make the model's text, and name the column.

    A file types a column by its own cells: 7 is a number alone, and text beside 7b.
    """
    first, differing = next(job.table.chunks()), []
    levels = [encoder.known.get_level_values(at) for at in range(len(encoder.names))]
    for at, (name, known) in enumerate(zip(encoder.names, levels, strict=True)):
        column = job.column(first, in_file[name])
        is_alike = infer_dtype(known) == infer_dtype(column) or (
            is_number_column(known) and is_number_column(column)
        )
        if not is_alike and encoder.positions[at] not in encoder.edges:
            levels[at] = pd.Index(known.to_series().convert_dtypes().astype(str).tolist())
            differing.append(in_file[name])
    encoder.known = encoder._index(levels)
    return differing


def _new_rows(job: Job, model: Any) -> Iterator[pd.DataFrame]:
    for X in map(job.inputs, job.table.chunks()):
        if (is_new := model._encoder.encode(X).codes >= model.n_contexts_).any():
            yield X[is_new]
