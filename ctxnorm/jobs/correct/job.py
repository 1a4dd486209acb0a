"""A file's columns by role, as a strategy sees them, and the file written again."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress, filterfalse, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ctxnorm.core.cautions import (
    looks_like_row_id,
    warn_of_letter_case,
    warn_of_row_ids,
)
from ctxnorm.core.columns import Columns, as_list
from ctxnorm.core.contexts import intervals
from ctxnorm.core.memory import check_memory
from ctxnorm.core.messages import Stages, blaming, listed, warn
from ctxnorm.core.roles import column_names, feature_names
from ctxnorm.core.staging import staged
from ctxnorm.kernels.threads import count_threads, map_in_threads
from ctxnorm.model_file import model_bytes
from ctxnorm.statistics.splitters import marked_split
from ctxnorm.tables.cells import as_slice, as_text, is_number, tidy
from ctxnorm.tables.formats import format_suffix, output_format
from ctxnorm.tables.reading import NamedColumns, Reading
from ctxnorm.tables.table import Chunk, Table
from ctxnorm.tables.writing import check_fits, check_output, write_table

# For each cell of a table that is held whole, with the copies that a method makes.
_BYTES_PER_CELL = 40


@dataclass(frozen=True)
class Job:
    table: Table
    source: Path
    out: Path
    reading: Reading
    progress: Stages | None
    #: The columns of each role that was named: "context", "target", "split" and so on.
    roles: Mapping[str, list[str]]
    features: list[str]
    #: The context columns that are cut into intervals before the strategy sees them.
    edges: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The `named` columns that are taken as text, whatever they hold.
    as_text: Sequence[str] = ()
    #: What a saved model calls the `named` columns and the features; and all its columns in order.
    model_columns: Sequence[str] | None = None
    model_order: Sequence[str] = ()

    @property
    def context(self) -> list[str]:
        return self.roles["context"]

    @property
    def covariates(self) -> list[str]:
        return self.roles.get("covariate", [])

    @property
    def named(self) -> list[str]:
        """What the strategy sees beside the features."""
        return list(dict.fromkeys([*self.context, *self.covariates]))

    @property
    def target(self) -> str | None:
        return next(iter(self.roles.get("target", ())), None)

    @property
    def split(self) -> str | None:
        return next(iter(self.roles.get("split", ())), None)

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
        """What the strategy sees of a chunk, indexed by line."""
        values: np.ndarray = self.table.numbers(chunk, self.positions).astype(
            self._dtype, copy=False
        )
        frame = pd.DataFrame(values, chunk.lines, self._index, copy=False)
        for at, name in enumerate(self.named):
            column = self.column(chunk, name)
            refuse_gaps(self.table, column, "context" if name in self.context else "covariate")
            if name in self.edges:
                column = intervals(self.edges[name], column)
            elif name in self.as_text:
                text = tidy(as_text(self.table.unchanged(chunk, name, is_text=True)))
                column = text.to_pandas().set_axis(chunk.lines)
            frame.insert(at, name, column)
        if self.model_columns is None:
            return frame
        # The file need not have the columns that the model only passes through.
        return frame.set_axis(self.model_columns, axis=1).reindex(columns=self.model_order)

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

    def all_training_rows(self, *, labelled: bool, remedy: str) -> tuple[pd.DataFrame, Any]:
        cells = self.table.n_rows * len(self.features)
        check_memory(_BYTES_PER_CELL * cells, "With these settings, the job", remedy)
        X, y = zip(*self.training_rows(labelled=labelled), strict=True)
        return pd.concat(X), None if y[0] is None else pd.concat(y)

    def adapt(self, model: Any, chunks: Iterator[pd.DataFrame]) -> None:
        """Learn each new context from all of its rows at once, whichever chunks they are in."""
        n_known = model.n_contexts_
        if hasattr(model, "adapt_in_chunks"):
            model.adapt_in_chunks(chunks)
        elif parts := list(chunks):
            model.adapt(pd.concat(parts))
        if new := model.contexts_[n_known:].tolist():
            warn(
                f"Context {listed(new)} has no training rows, and is "
                f"{model.name.removesuffix('e')}ed with its own rows."
            )

    def warn_of_pitfalls(self, model: Any) -> None:
        for _, labels in model.contexts_.to_frame().items():
            warn_of_letter_case(labels)
        table, first = self.table, next(self.table.chunks())
        whole = [name for name in self.features if pa.types.is_integer(table.types[name].dtype)]
        ordered = np.sort(first.values[:, [table.positions[name] for name in whole]], axis=0)
        distinct = compress(whole, (np.diff(ordered, axis=0) == 0).sum(axis=0) == 0)
        warn_of_row_ids([name for name in distinct if looks_like_row_id(self.column(first, name))])

    def write(self, model: Any, model_file: Path | None = None) -> None:
        """Write the file again with the features transformed, and the model if it is asked for."""
        if model_file is None:
            return self._write_table(model)
        # The model waits for the table, so that a failure leaves neither.
        with staged(model_file) as partial:
            partial.write_bytes(model_bytes(model))
            self._write_table(model)

    def _write_table(self, model: Any) -> None:
        write_like(self.table, self.source, self.out, self.reading, self._written(model))

    def _written(self, model: Any) -> Iterator[Sequence[Any]]:
        """The columns of each chunk, with neighbouring features as one array."""
        table, is_text = self.table, output_format(self.out) in ("csv", "tsv")
        place = {name: at for at, name in enumerate(self.features)}
        runs: list[Any] = []
        for is_feature, run in groupby(table.header, place.__contains__):
            names = list(run)
            runs += [as_slice(np.array([place[name] for name in names]))] if is_feature else names

        def columns(chunk: Chunk) -> list[Any]:
            output = np.asarray(model._transform_frame(model._checked(self.inputs(chunk))))
            return [
                table.unchanged(chunk, run, is_text=is_text)
                if isinstance(run, str)
                else output[:, run]
                for run in runs
            ]

        chunks, done = table.chunks(), 0
        # A strategy checks itself on its first use, which must not happen in two threads at once.
        for written in chain(
            [columns(next(chunks))], map_in_threads(columns, chunks, count_threads())
        ):
            yield written
            if self.progress is not None:
                self.progress("writing", done := done + len(written[0]), table.n_rows)


@contextmanager
def opened(
    source: Path,
    out: Path,
    reading: Reading,
    progress: Stages | None,
    *,
    features: Columns = None,
    ignore: Columns = None,
    **given: Columns,
) -> Iterator[Job]:
    """Read a file whose columns have the `given` roles. Its other numbers are the features."""
    source, out = Path(source), Path(out)
    check_output(out, source=source)
    if not as_list(given["context"]):
        raise ValueError("Name at least one context column.")
    labels = [name for names in given.values() for name in as_list(names)]
    named = NamedColumns(labels, as_list(ignore), as_list(features))
    # Beside the output, since the system's temporary folder is often in memory.
    with (
        blaming(out),
        tempfile.TemporaryFile(prefix=".ctxnorm-", dir=out.resolve().parent) as spool,
    ):
        table = Table(source, reading, named, spool=spool, progress=progress)
        check_room(table, out, reading)
        empty = without_rows(table)
        roles = {role: column_names(empty, names, role) for role, names in given.items()}
        if both := set(roles.get("target", ())) & {*roles["context"], *roles.get("split", ())}:
            raise ValueError(
                f"Column {both.pop()!r} cannot be both the target and the context or split."
            )
        names = [
            name for name in feature_names(empty, roles, features, ignore) if name in table.header
        ]
        yield Job(table, source, out, reading, progress, roles, _numeric(table, names))


def check_room(table: Table, out: Path, reading: Reading, n_added: int = 0) -> None:
    shape = [table.n_rows, len(table.header) + n_added - 1][:: -1 if reading.transpose else 1]
    check_fits(out, n_rows=shape[0], n_columns=shape[1] + 1)


def refuse_gaps(table: Table, column: pd.Series, role: str) -> None:
    """The column is indexed by line."""
    if column.hasnans:
        raise ValueError(
            f"{table.unit.capitalize()} {column.isna().idxmax()} has no value of the "
            f"{role} {column.name!r}: give it one, or delete that {table.unit}."
        )


def write_like(
    table: Table,
    source: Path,
    out: Path,
    reading: Reading,
    chunks: Iterable[Sequence[Any]],
    added: Sequence[str] = (),
) -> None:
    """Write the table's columns and the `added` ones, laid out as its own file is."""
    is_same_kind = format_suffix(source) == format_suffix(out)
    # Tabs and spaces do not move into a file of another kind.
    sep = table.sep if table.sep and (is_same_kind or not table.sep.isspace()) else ","
    write_table(
        out,
        [*table.header.values(), *added],
        chunks,
        sep=sep,
        decimal=table.decimal,
        encoding=reading.encoding,
        transpose=reading.transpose,
        n_index=table.n_index,
    )


def without_rows(table: Table) -> pd.DataFrame:
    return pd.DataFrame(
        np.empty((0, len(table.types))), columns=pd.Index(table.types, dtype=object)
    )


def _numeric(table: Table, names: list[str]) -> list[str]:
    numeric = [name for name in names if is_number(table.types[name].dtype)]
    others = list(filterfalse(set(numeric).__contains__, names))
    if not numeric:
        raise ValueError(f"There is nothing to correct: no numbers stand in {listed(others)}.")
    if others:
        warn(f"Column {listed(others)} does not hold numbers, and is left as it is.")
    return numeric
