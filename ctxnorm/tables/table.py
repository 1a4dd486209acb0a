"""A file as a table: surveyed once, then handed out whole or in chunks of the same types."""

import pickle
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ctxnorm.messages import warn
from ctxnorm.tables.cells import Block, classify, is_number, is_string
from ctxnorm.tables.column_types import Survey
from ctxnorm.tables.delimited import DelimitedFile
from ctxnorm.tables.formats import check_size, input_format
from ctxnorm.tables.non_samples import Sieve
from ctxnorm.tables.parquet import ParquetFile
from ctxnorm.tables.reading import NamedColumns, Reading, Role
from ctxnorm.tables.workbook import Workbook

_SOURCES: dict[str, type[DelimitedFile | ParquetFile | Workbook]] = {
    "csv": DelimitedFile,
    "tsv": DelimitedFile,
    "parquet": ParquetFile,
    "xlsx": Workbook,
}
# What pandas calls a column without a name, and then writes to the next file.
_PLACEHOLDER = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


class Chunk(NamedTuple):
    """Rows with their lines in the file: typed in `values`, and as the file has them."""

    lines: np.ndarray
    values: pa.Table
    stored: dict[str, pa.Array]


class Table:
    """The samples of a file.

    With a `spool`, an empty temporary file, the table is not held in memory. Its numbers and
    labels are noted there during the survey, and only `chunks` reads the file again.

    Attributes
    ----------
    types : dict
        The type of each column that holds data.
    header : dict
        The file's own heading for each of those, and for a column of row numbers.
    sep, decimal, unit
        The separator, if the file has one, its decimal mark, and "line" or "row".
    """

    def __init__(
        self, path: Path, reading: Reading, named: NamedColumns, *, spool: IO[bytes] | None = None
    ) -> None:
        self.format = input_format(path)
        self._path, self._stamp = path, _stamp(path)
        source = _SOURCES[self.format]
        if spool is None or source is Workbook:
            check_size(path, source.size(path))
        if reading.sheet is not None and source is not Workbook:
            raise ValueError(f"--sheet is for xlsx workbooks, and {path.name!r} is not one.")
        self._source = source(path, reading, named)
        self._na = reading.na
        self.sep, self.unit = self._source.sep, self._source.unit
        headings = self._source.names
        self._names = [name or f"column {at + 1}" for at, name in enumerate(headings)]
        if len(set(self._names)) < len(headings):
            self._names = [name or f"unnamed column {at + 1}" for at, name in enumerate(headings)]
        self._spool, self._spooled_at = spool, list[int]()
        self._blocks = list(self._read()) if spool is None else None
        surveys = self._survey(named)
        if not self.n_rows:
            raise ValueError(f"{path.name!r} has column names but no rows of data.")
        self._decide(surveys, reading.decimal)

    def chunks(self) -> Iterator[Chunk]:
        """Every column."""
        blocks = self._read_again() if self._blocks is None else self._blocks
        return self._chunks(blocks, self.types, self.header)

    def spooled_chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """The values of some labels and numeric features, without another look at the file."""
        return self._chunks(self._unspooled(), names, ())

    def _chunks(
        self, blocks: Iterable[Block], typed: Collection[str], plain: Collection[str]
    ) -> Iterator[Chunk]:
        for block in blocks:
            if not (kept := ~np.isin(block.lines, self._left_out)).all():
                block = block.take(np.flatnonzero(kept))
            if len(block.lines):
                cells = dict(zip(self._names, block.columns, strict=True))
                values = {name: self.types[name].convert(cells[name]) for name in typed}
                stored = {name: cells[name].stored for name in plain}
                yield Chunk(block.lines, pa.table(values), stored)

    def _spooling(self, roles: Sequence[Role]) -> Iterator[Block]:
        assert self._spool is not None
        for block in self._read():
            columns = [
                cells
                if role == "label" or (role == "feature" and not is_string(cells.stored.type))
                else cells._replace(stored=pa.nulls(len(block.lines)))
                for role, cells in zip(roles, block.columns, strict=True)
            ]
            self._spooled_at.append(self._spool.tell())
            pickle.dump(Block(block.lines, columns), self._spool, pickle.HIGHEST_PROTOCOL)
            yield block

    def _unspooled(self) -> Iterator[Block]:
        assert self._spool is not None
        for position in self._spooled_at:
            self._spool.seek(position)
            yield pickle.load(self._spool)

    def _read_again(self) -> Iterator[Block]:
        """The cells' text from the file, and what they are from the spool."""
        texts = (columns for lines, columns in self._source.blocks() if len(lines))
        for columns, block in zip(texts, self._unspooled(), strict=False):
            self._check_unchanged()
            pairs = zip(block.columns, columns, strict=True)
            yield Block(block.lines, [cells._replace(stored=text) for cells, text in pairs])
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if _stamp(self._path) != self._stamp:
            raise ValueError(f"{self._path.name!r} changed while it was being read: try again.")

    def _read(self) -> Iterator[Block]:
        for lines, columns in self._source.blocks():
            if len(lines):
                yield Block(lines, [classify(column, self._na) for column in columns])

    def _survey(self, named: NamedColumns) -> list[Survey]:
        headings, roles = self._source.names, named.roles(self._names)
        self._row_names = set()
        for name, heading, role in zip(self._names, headings, roles, strict=True):
            if not _PLACEHOLDER.fullmatch(heading) or role == "label":
                break
            self._row_names.add(name)
        outcomes = named.outcomes(self._names)
        surveys = [
            Survey(
                name,
                "unused" if name in self._row_names else role,
                self.unit,
                is_outcome=name in outcomes,
            )
            for name, role in zip(self._names, roles, strict=True)
        ]
        sieve = Sieve(headings, [survey.role for survey in surveys], self.unit)
        self.n_rows = 0
        for block in sieve.samples(self._spooling(roles) if self._blocks is None else self._blocks):
            self.n_rows += len(block.lines)
            for survey, cells in zip(surveys, block.columns, strict=True):
                survey.add(block.lines, cells)
        self._left_out = sieve.left_out
        self._ignored = {n for n, role in zip(self._names, roles, strict=True) if role == "unused"}
        return surveys

    def _decide(self, surveys: list[Survey], given: str | None) -> None:
        numeric = [survey for survey in surveys if not survey.has_words]
        shown = {mark for survey in numeric if survey.role == "feature" for mark in survey.marks}
        # Semicolons come from countries where 1.234 is over a thousand.
        usual = shown or (set() if self.sep == ";" else {"."})
        self.header, self.types = {}, {}
        for heading, survey in zip(self._source.names, surveys, strict=True):
            if survey.is_empty and _PLACEHOLDER.fullmatch(heading):
                continue
            self.header[survey.name] = heading
            if survey.name in self._row_names and survey.name not in self._ignored:
                if survey.has_words:
                    warn(f"{survey.place()}, which has no name and is taken for row names.")
                continue
            if not heading and survey.role == "feature":
                raise ValueError(
                    f"{survey.place()}, which has no name: mend that {self.unit} or the header, "
                    f"or give --ignore {survey.name!r}."
                )
            self.types[survey.name] = survey.decide(given=given, usual=usual)
        marks = shown or {kind.decimal for kind in self.types.values() if is_number(kind.dtype)}
        self.decimal = given or ("," if "," in marks and "." not in shown else ".")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def read_table(
    path: Path | str,
    reading: Reading,
    *,
    labels: Iterable[str] = (),
    ignored: Iterable[str] = (),
    only: Iterable[str] = (),
    outcome: str | None = None,
) -> pd.DataFrame:
    """The samples in a CSV, TSV, Parquet or xlsx file. An ambiguous file raises a ValueError.

    `labels` names the columns that hold classes, contexts, groups and the like, whose cells are
    never merged. No complaint is made of the cells in `ignored` columns, nor, if `only` names any,
    in those outside `only` and `labels`. Names may be in any letter case, and need not exist.
    `outcome` names a label that is read as a measurement if it has many numbers, with fractions.
    """
    table = Table(Path(path), reading, NamedColumns(labels, ignored, only, outcome))
    return pa.concat_tables(chunk.values for chunk in table.chunks()).to_pandas()
