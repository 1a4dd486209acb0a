"""`ctxnorm apply`: a file written with a saved correction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ctxnorm.core.contexts import UNSEEN, ContextEncoder
from ctxnorm.core.matching import FEATURE, Template
from ctxnorm.core.messages import Stages, check_choice, listed, warn
from ctxnorm.core.roles import Roles
from ctxnorm.jobs.correct.job import Job
from ctxnorm.model_file import column_roles, load_model
from ctxnorm.strategies.normalizing.baseline import refuse_label
from ctxnorm.tables.cells import is_number
from ctxnorm.tables.reading import NamedColumns, Reading
from ctxnorm.tables.rewriting import spooled_table
from ctxnorm.tables.table import Chunk, Table


@dataclass(frozen=True, kw_only=True)
class _MatchedJob(Job):
    """A file whose rows reach a model in the terms of the table that it was fitted on."""

    template: Template
    #: All the model's columns, in its order.
    order: Sequence[str]

    def inputs(self, chunk: Chunk) -> pd.DataFrame:
        rows = super().inputs(chunk).set_axis(list(self.template.roles), axis=1)
        # The file need not have the columns that the model only passes through.
        return self.template.conform(rows).reindex(columns=self.order)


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
    named = NamedColumns([*roles["context"], *roles["covariates"]], only=roles["features"])
    with spooled_table(source, out, reading, named, progress) as table:
        template, own = _match(model, table, repr(source.name))
        job = _MatchedJob(
            table,
            source,
            out,
            reading,
            progress,
            _file_roles(roles, own),
            # As a number, the label 1.10 would have lost its spelling.
            as_text=[own[name] for name in template.text_labels if _is_numeric(table, own[name])],
            template=template,
            order=model.feature_names_in_,
        )
        if model.unseen == "estimate" and next(_new_rows(job, model), None) is not None:
            refuse_label(getattr(model, "baseline", None), "--unseen estimate")
            job.adapt(model, _new_rows(job, model))
        job.warn_of_pitfalls(model)
        job.write(model)
    return model


def _match(model: Any, table: Table, subject: str) -> tuple[Template, dict[str, str]]:
    """Agree on the labels' types. Returns the template, and the file's name of each column."""
    template = _template(model)
    own = template.find(table.types, subject)
    first = next(table.chunks())
    sample = {
        name: table.column(first, column).to_pandas()
        for name, column in own.items()
        if name in template.labels or not _is_numeric(table, column)
    }
    template, as_text = template.beside(pd.DataFrame(sample), subject)
    for encoder in _encoders(model):
        encoder.take_as_text(as_text)
    used = {*own.values(), *column_roles(model)["passthrough"]}
    if others := [name for name in table.types if name not in used and _is_numeric(table, name)]:
        warn(f"Column {listed(others)} is not one of the model's, and is left as it is.")
    return template, own


def _template(model: Any) -> Template:
    columns = column_roles(model)
    roles = dict.fromkeys(columns["context"], "context")
    roles |= dict.fromkeys(columns["covariates"], "covariate")
    roles |= dict.fromkeys(columns["features"], FEATURE)
    labels = {name: known for each in _encoders(model) for name, known in each.categories().items()}
    binned = set(columns["context"]) - labels.keys()
    return Template("the model", roles, labels, binned, can_ignore=False)


def _file_roles(columns: dict[str, list[str]], own: dict[str, str]) -> Roles:
    """The model's roles under the file's names. What the file holds changes none of them."""
    return Roles(
        context=[own[name] for name in columns["context"]],
        covariates=[own[name] for name in columns["covariates"]],
        features=[own[name] for name in columns["features"]],
    )


def _encoders(model: Any) -> list[ContextEncoder]:
    """Those of the context, and of each covariate with categories."""
    levels = [each.levels for each in getattr(model, "_covariates", ())]
    return [model._encoder, *(each for each in levels if each is not None)]


def _is_numeric(table: Table, name: str) -> bool:
    return is_number(table.types[name].dtype)


def _new_rows(job: Job, model: Any) -> Iterator[pd.DataFrame]:
    for X in map(job.inputs, job.table.chunks()):
        if (is_new := model._encoder.encode(X).codes >= model.n_contexts_).any():
            yield X[is_new]
