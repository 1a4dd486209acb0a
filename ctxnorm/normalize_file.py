"""Normalizing a file into another, chunk by chunk."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import get_tags

from ctxnorm.columns import Columns, as_list
from ctxnorm.context import Bins, bin_counts, context_numbers, equal_count_edges, intervals
from ctxnorm.evaluation.setup.cautions import warn_of_letter_case
from ctxnorm.evaluation.setup.roles import (
    column_name,
    column_names,
    feature_names,
    named_bins,
    named_by_text,
)
from ctxnorm.evaluation.setup.splits import marked_split
from ctxnorm.evaluation.setup.strategy_settings import class_named, default_unseen, regressor_from
from ctxnorm.messages import listed, warn
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.normalizing.baseline import is_label
from ctxnorm.tables.cells import is_number, is_string
from ctxnorm.tables.formats import format_suffix, output_format
from ctxnorm.tables.reading import NamedColumns, Reading
from ctxnorm.tables.table import Chunk, Table
from ctxnorm.tables.writing import check_fits, check_output, write_table

# For a regressor that draws random numbers; the ablation's default.
_SEED = 0


@dataclass(frozen=True)
class _Job:
    table: Table
    context: list[str]
    features: list[str]
    target: str | None
    split: str | None
    #: The context columns that are cut into intervals before the normalizer sees them.
    edges: Mapping[str, np.ndarray] = field(default_factory=dict)

    def inputs(self, chunk: Chunk) -> pd.DataFrame:
        """What the normalizer sees of a chunk, indexed by line."""
        frame = chunk.values.select([*self.context, *self.features]).to_pandas()
        missing = np.argwhere(frame[self.context].isna().to_numpy())
        if len(missing):
            row, column = missing[0]
            raise ValueError(
                f"{self.table.unit.capitalize()} {chunk.lines[row]} has no value of the context "
                f"{self.context[column]!r}: give it one, or delete that {self.table.unit}."
            )
        for name, edges in self.edges.items():
            frame[name] = intervals(edges, context_numbers(frame, self.context.index(name)))
        return frame.set_axis(chunk.lines)

    def training_rows(self, *, labelled: bool) -> Iterator[tuple[pd.DataFrame, pd.Series | None]]:
        parts = self.rows(training=True, labelled=labelled)
        if (first := next(parts, None)) is not None:
            return chain([first], parts)
        if labelled:
            raise ValueError(f"No training row has a value of the target {self.target!r}.")
        raise ValueError(f"The split column {self.split!r} marks no training row.")

    def rows(
        self, *, training: bool, labelled: bool
    ) -> Iterator[tuple[pd.DataFrame, pd.Series | None]]:
        """The training rows, or the others. If `labelled`, only rows with a class can train."""
        names = [*self.context, *self.features, *as_list(self.target), *as_list(self.split)]
        for chunk in self.table.spooled_chunks(names):
            trains, y = np.ones(len(chunk.lines), dtype=bool), None
            if self.split is not None:
                trains[marked_split(_column(chunk, self.split)).test] = False
            if labelled and self.target is not None:
                y = _column(chunk, self.target)
                if training and y[trains].hasnans:
                    warn(f"Rows that have no value of {self.target!r} are not learned from.")
                trains &= y.notna().to_numpy()
            if (rows := trains == training).any():
                yield self.inputs(chunk)[rows], None if y is None else y[rows]


def _column(chunk: Chunk, name: str) -> pd.Series:
    return chunk.values[name].to_pandas().rename(name).set_axis(chunk.lines)


def normalize_file(
    source: Path,
    out: Path,
    reading: Reading,
    *,
    context: Columns,
    bins: Bins = None,
    features: Columns = None,
    ignore: Columns = None,
    target: str | None = None,
    split: str | None = None,
    normalizer: Mapping[str, Any] = MappingProxyType({}),
) -> None:
    """Write `source` to `out` with its numeric features normalized by `context`.

    Every other column keeps its text. With `split`, statistics come from the training rows only.
    `normalizer` holds further arguments of `ContextualNormalizer`, as `ablate` takes them.
    """
    source, out = Path(source), Path(out)
    check_output(out, source=source)
    given = {"context": context, "target": target, "split": split}
    if not as_list(context):
        raise ValueError("Name at least one context column.")
    labels = [name for names in given.values() for name in as_list(names)]
    named = NamedColumns(labels, as_list(ignore), as_list(features))
    # Beside the output, since the system's temporary folder is often in memory.
    with tempfile.TemporaryFile(prefix=".ctxnorm-", dir=out.resolve().parent) as spool:
        table = Table(source, reading, named, spool=spool)
        check_fits(out, n_rows=table.n_rows, n_columns=len(table.header))
        job, model = _learned(_job(table, given, features, ignore), bins, normalizer)
        is_text = output_format(out) in ("csv", "tsv")
        write_table(
            out,
            list(table.header.values()),
            (_normalized(model, job, chunk, is_text=is_text) for chunk in table.chunks()),
            sep=_separator(table, source, out),
            decimal=table.decimal,
            encoding=reading.encoding,
        )


def _job(table: Table, given: Mapping[str, Columns], features: Columns, ignore: Columns) -> _Job:
    empty = pd.DataFrame(columns=list(table.types))
    taken = {role: column_names(empty, names, role) for role, names in given.items()}
    if both := [name for name in taken["target"] if name in taken["context"] + taken["split"]]:
        raise ValueError(f"Column {both[0]!r} cannot be both the target and the context or split.")
    return _Job(
        table,
        taken["context"],
        _numeric(table, feature_names(empty, taken, features, ignore)),
        next(iter(taken["target"]), None),
        next(iter(taken["split"]), None),
    )


def _learned(
    job: _Job, bins: Bins, settings: Mapping[str, Any]
) -> tuple[_Job, ContextualNormalizer]:
    model = _normalizer(job, settings)
    bins = named_bins(pd.DataFrame(columns=list(job.table.types)), bins)
    if hasattr(model, "partial_fit") and not _needs_classes(model):
        job = replace(job, edges=_edges(job, bins))
        for X, _ in job.training_rows(labelled=False):
            model.partial_fit(X)
    else:
        X, y = zip(*job.training_rows(labelled=_needs_classes(model)), strict=True)
        model.set_params(bins=bins).fit(pd.concat(X), None if y[0] is None else pd.concat(y))
    if model.unseen == "estimate" and (job.split is not None or _needs_classes(model)):
        _adapt(model, job)
    for _, labels in model.contexts_.to_frame().items():
        warn_of_letter_case(labels)
    return job, model


def _edges(job: _Job, bins: Bins) -> dict[str, np.ndarray]:
    """The edges of the intervals, holding one context column at a time."""
    if bins is None:
        return {}
    first, _ = next(job.training_rows(labelled=False))
    edges = {}
    for at, count in bin_counts(first, list(range(len(job.context))), bins).items():
        parts = (context_numbers(X, at) for X, _ in job.training_rows(labelled=False))
        edges[job.context[at]] = equal_count_edges(np.concatenate(list(parts)), count)
    return edges


def _numeric(table: Table, names: list[str]) -> list[str]:
    numeric = [name for name in names if is_number(table.types[name].dtype)]
    others = [name for name in names if not is_number(table.types[name].dtype)]
    if not numeric:
        raise ValueError(f"There is nothing to normalize: no numbers stand in {listed(others)}.")
    if others:
        warn(f"Column {listed(others)} does not hold numbers, and is left as it is.")
    return numeric


def _separator(table: Table, source: Path, out: Path) -> str:
    """The input's own, except that tabs and spaces do not move into a file of another kind."""
    is_same_kind = format_suffix(source) == format_suffix(out)
    return table.sep if table.sep and (is_same_kind or not table.sep.isspace()) else ","


def _normalizer(job: _Job, settings: Mapping[str, Any]) -> ContextualNormalizer:
    baseline = settings.get("baseline")
    completed = {
        "unseen": default_unseen(settings.get("unseen"), baseline),
        "regressor": regressor_from(settings.get("regressor"), _SEED),
    }
    model = ContextualNormalizer(job.context, **{**settings, **completed})
    if job.target is None and _needs_classes(model):
        flag = f"--baseline {baseline}" if is_label(baseline) else f"--method {model.method}"
        raise ValueError(f"{flag} needs the rows' classes: name their column with --target.")
    model.baseline = _baseline(job, baseline)
    return model


def _needs_classes(model: ContextualNormalizer) -> bool:
    return bool(get_tags(model).target_tags.required)


def _baseline(job: _Job, baseline: Any) -> Any:
    """A label as the classes spell it, or reference rows with the table's column names."""
    if isinstance(baseline, pd.DataFrame):
        rows, needed = named_by_text(baseline), [*job.context, *job.features]
        names = [column_name(rows, name, "baseline's") for name in needed]
        return rows[names].set_axis(needed, axis=1)
    if is_label(baseline) and job.target is not None:
        chunks = job.table.spooled_chunks([job.target])
        classes = [_column(chunk, job.target).drop_duplicates() for chunk in chunks]
        # A gap makes floats of whole numbers, which the user types as 1 and not 1.0.
        return class_named(baseline, pd.concat(classes).dropna().convert_dtypes().unique())
    return baseline


def _adapt(model: ContextualNormalizer, job: _Job) -> None:
    """Learn each new context from all of its rows at once, whichever chunks they are in."""
    n_known = model.n_contexts_
    others = (X for X, _ in job.rows(training=False, labelled=_needs_classes(model)))
    if hasattr(model, "adapt_in_chunks"):
        model.adapt_in_chunks(others)
    elif parts := list(others):
        model.adapt(pd.concat(parts))
    if new := model.contexts_[n_known:].tolist():
        warn(f"Context {listed(new)} has no training rows, and is normalized with its own rows.")


def _normalized(
    model: ContextualNormalizer, job: _Job, chunk: Chunk, *, is_text: bool
) -> list[pa.Array]:
    output = model.transform(job.inputs(chunk))
    columns = dict(chunk.stored)
    if not is_text:
        for name, kind in job.table.types.items():
            if kind.is_exact and is_string(columns[name].type):
                columns[name] = chunk.values[name].combine_chunks()
    for name in job.features:
        columns[name] = pa.array(output[name].to_numpy(), from_pandas=True)
    return list(columns.values())
