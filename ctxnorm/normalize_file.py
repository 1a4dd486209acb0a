"""Normalizing a file into another, chunk by chunk."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, filterfalse, groupby
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import get_tags

from ctxnorm.columns import Columns, as_list
from ctxnorm.context import Bins, bin_counts, context_numbers, equal_count_edges, intervals
from ctxnorm.evaluation.setup.cautions import (
    looks_like_row_id,
    warn_of_class_mix,
    warn_of_letter_case,
    warn_of_row_ids,
)
from ctxnorm.evaluation.setup.roles import (
    column_name,
    column_names,
    feature_names,
    named_bins,
    named_by_text,
)
from ctxnorm.evaluation.setup.splits import marked_split
from ctxnorm.evaluation.setup.strategy_settings import class_named, default_unseen, regressor_from
from ctxnorm.evaluation.setup.target import is_measurement, too_many_categories
from ctxnorm.memory import check_memory
from ctxnorm.messages import Stages, blaming, listed, warn
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.normalizing.baseline import is_label
from ctxnorm.tables.cells import as_slice, is_number
from ctxnorm.tables.formats import format_suffix, output_format
from ctxnorm.tables.reading import NamedColumns, Reading
from ctxnorm.tables.table import Chunk, Table
from ctxnorm.tables.writing import check_fits, check_output, write_table

# For a regressor that draws random numbers; the ablation's default.
_SEED = 0
# For each cell of a table that is held whole, with the copies that a method makes.
_BYTES_PER_CELL = 40


@dataclass(frozen=True)
class _Job:
    table: Table
    context: list[str]
    features: list[str]
    target: str | None
    split: str | None
    #: The context columns that are cut into intervals before the normalizer sees them.
    edges: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def positions(self) -> np.ndarray:
        return np.array([self.table.positions[name] for name in self.features])

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.features, dtype=object)

    @cached_property
    def _dtype(self) -> type:
        is_single = all(self.table.types[name].dtype == pa.float32() for name in self.features)
        return np.float32 if is_single else np.float64

    def column(self, chunk: Chunk, name: str) -> pd.Series:
        return self.table.column(chunk, name).to_pandas().rename(name).set_axis(chunk.lines)

    def inputs(self, chunk: Chunk) -> pd.DataFrame:
        """What the normalizer sees of a chunk, indexed by line."""
        values: np.ndarray = self.table.numbers(chunk, self.positions).astype(
            self._dtype, copy=False
        )
        frame = pd.DataFrame(values, chunk.lines, self._index, copy=False)
        for at, name in enumerate(self.context):
            if (column := self.column(chunk, name)).hasnans:
                raise ValueError(
                    f"{self.table.unit.capitalize()} {column.isna().idxmax()} has no value of the "
                    f"context {name!r}: give it one, or delete that {self.table.unit}."
                )
            if name in self.edges:
                column = intervals(self.edges[name], context_numbers(column.to_frame(), 0))
            frame.insert(at, name, column)
        return frame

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
        for chunk in self.table.chunks():
            trains, y = np.ones(len(chunk.lines), dtype=bool), None
            if self.split is not None:
                trains[marked_split(self.column(chunk, self.split)).test] = False
            if labelled and self.target is not None:
                y = self.column(chunk, self.target)
                if training and y[trains].hasnans:
                    warn(f"Rows that have no value of {self.target!r} are not learned from.")
                trains &= y.notna().to_numpy()
            if (rows := trains == training).all():
                yield self.inputs(chunk), y
            elif rows.any():
                yield self.inputs(chunk)[rows], None if y is None else y[rows]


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
    progress: Stages | None = None,
) -> list[str]:
    """Write `source` to `out` with its numeric features normalized by `context`, and name those.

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
    with (
        blaming(out),
        tempfile.TemporaryFile(prefix=".ctxnorm-", dir=out.resolve().parent) as spool,
    ):
        table = Table(source, reading, named, spool=spool, progress=progress)
        shape = [table.n_rows, len(table.header) - 1][:: -1 if reading.transpose else 1]
        check_fits(out, n_rows=shape[0], n_columns=shape[1] + 1)
        job, model = _learned(_job(table, given, features, ignore), bins, normalizer)
        write_table(
            out,
            list(table.header.values()),
            _normalized(
                model, job, is_text=output_format(out) in ("csv", "tsv"), progress=progress
            ),
            sep=_separator(table, source, out),
            decimal=table.decimal,
            encoding=reading.encoding,
            transpose=reading.transpose,
            n_index=table.n_index,
        )
    return job.features


def _job(table: Table, given: Mapping[str, Columns], features: Columns, ignore: Columns) -> _Job:
    empty = _without_rows(table)
    taken = {role: column_names(empty, names, role) for role, names in given.items()}
    if both := [name for name in taken["target"] if name in taken["context"] + taken["split"]]:
        raise ValueError(f"Column {both[0]!r} cannot be both the target and the context or split.")
    names = [name for name in feature_names(empty, taken, features, ignore) if name in table.header]
    return _Job(
        table,
        taken["context"],
        _numeric(table, names),
        next(iter(taken["target"]), None),
        next(iter(taken["split"]), None),
    )


def _without_rows(table: Table) -> pd.DataFrame:
    return pd.DataFrame(
        np.empty((0, len(table.types))), columns=pd.Index(table.types, dtype=object)
    )


def _learned(
    job: _Job, bins: Bins, settings: Mapping[str, Any]
) -> tuple[_Job, ContextualNormalizer]:
    model = _normalizer(job, settings)
    bins = named_bins(_without_rows(job.table), bins)
    if hasattr(model, "partial_fit") and not _needs_classes(model):
        job = replace(job, edges=_edges(job, bins))
        for X, _ in job.training_rows(labelled=False):
            model.partial_fit(X)
    else:
        cells = job.table.n_rows * len(job.features)
        check_memory(
            _BYTES_PER_CELL * cells,
            "With these settings, normalizing",
            "use --method zscore or center without a baseline or regressor, which hold no rows",
        )
        X, y = zip(*job.training_rows(labelled=_needs_classes(model)), strict=True)
        model.set_params(bins=bins).fit(pd.concat(X), None if y[0] is None else pd.concat(y))
        _refuse_idle_unseen(job, model)
    if model.unseen == "estimate" and (job.split is not None or _needs_classes(model)):
        _adapt(model, job)
    _warn_of_pitfalls(job, model)
    return job, model


def _refuse_idle_unseen(job: _Job, model: ContextualNormalizer) -> None:
    """A context of training rows is never new, though the baseline rows may lack it."""
    if model.unseen == "global" or not isinstance(model.baseline, pd.DataFrame):
        return
    rows = model.baseline.reindex(columns=[*job.context, *job.features])
    if len(lacking := model.contexts_.delete(np.unique(model._encoder.encode(rows).codes))):
        raise ValueError(
            f"--unseen {model.unseen} has no effect on {listed(lacking)}, which the baseline file "
            "lacks: add baseline rows for it, leave the flag out to pool the baseline, or mark its "
            "rows as test with --split."
        )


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
    others = list(filterfalse(set(numeric).__contains__, names))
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
        classes = [job.column(chunk, job.target).drop_duplicates() for chunk in job.table.chunks()]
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


def _warn_of_pitfalls(job: _Job, model: ContextualNormalizer) -> None:
    for _, labels in model.contexts_.to_frame().items():
        warn_of_letter_case(labels)
    first = next(job.table.chunks())
    whole = [name for name in job.features if pa.types.is_integer(job.table.types[name].dtype)]
    ordered = np.sort(first.values[:, [job.table.positions[name] for name in whole]], axis=0)
    distinct = compress(whole, (np.diff(ordered, axis=0) == 0).sum(axis=0) == 0)
    warn_of_row_ids([name for name in distinct if looks_like_row_id(job.column(first, name))])
    if job.target is None or not model.assumes_class_mix or model.regressor is not None:
        return
    if too_many_categories(target := job.column(first, job.target)) or is_measurement(target):
        return
    counts = []
    for chunk in job.table.chunks():
        contexts = model._encoder.encode(job.inputs(chunk)).codes
        counts.append(job.column(chunk, job.target).astype(object).groupby(contexts).value_counts())
    table = pd.concat(counts).groupby(level=[0, 1]).sum().unstack(fill_value=0)
    warn_of_class_mix(table.to_numpy(), job.context)


def _normalized(
    model: ContextualNormalizer, job: _Job, *, is_text: bool, progress: Stages | None
) -> Iterator[list[pa.Array | np.ndarray]]:
    """The columns of each chunk, with neighbouring features as one array."""
    table, done = job.table, 0
    place = {name: at for at, name in enumerate(job.features)}
    runs = [
        (is_feature, list(names)) for is_feature, names in groupby(table.header, place.__contains__)
    ]
    places = [
        as_slice(np.array([place[name] for name in names])) if is_feature else None
        for is_feature, names in runs
    ]
    for chunk in table.chunks():
        output = model.transform(job.inputs(chunk)).to_numpy()
        columns: list[pa.Array | np.ndarray] = []
        for (_, names), at in zip(runs, places, strict=True):
            if at is None:
                columns += [table.unchanged(chunk, name, is_text=is_text) for name in names]
            else:
                columns.append(output[:, at])
        yield columns
        if progress is not None:
            progress("writing", done := done + len(chunk.lines), table.n_rows)
