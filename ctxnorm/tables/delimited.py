"""CSV and TSV files, plain or gzipped, as blocks of text cells."""

import codecs
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from ctxnorm.tables import formats
from ctxnorm.tables.header import HEAD_ROWS, FileRow, as_columns, find_header, head_rows
from ctxnorm.tables.reading import NamedColumns, Reading

# A tie goes to the earlier, since commas also stand inside numbers and names.
_SEPARATORS = "\t;|,"


class _BadCell(ValueError):
    pass


class DelimitedFile:
    unit = "line"

    def __init__(self, path: Path, reading: Reading, named: NamedColumns) -> None:
        self._path, self._encoding = path, reading.encoding
        skipped = reading.skip_rows or 0
        with self._lines(skipped) as rest:
            lines = _head_lines(rest)
        declared = re.fullmatch(r'"?sep=(.)"?[,;]*\s*', lines[0]) if lines else None
        if declared:
            lines[0] = "\n"
        sep = reading.sep or (declared[1] if declared else _likeliest_separator(lines))
        self.sep: str | None = sep
        head = list(head_rows(_sound_rows(lines, sep, skipped)))
        if not head:
            list(_rows(lines, sep, skipped))  # A fault in the first row is the likelier cause.
            below = f" below the {skipped} lines of --skip-rows" if skipped else ""
            raise ValueError(f"{path.name!r} is empty{below}.")
        is_first = reading.skip_rows is not None
        self._header_line, self.names = find_header(head, named, is_first=is_first, unit=self.unit)
        if len(self.names) < 2:
            raise ValueError(
                f"Line {self._header_line} ({self.names[0][:60]!r}) names only one column: give "
                "the separator with --sep, or the lines above the header with --skip-rows."
            )
        below_header = [row for row in head if row.line > self._header_line]
        if _has_row_names(below_header, self.names) and all(
            lines[row.line - skipped - 1].startswith('"') for row in below_header
        ):
            self.names.insert(0, "")

    @staticmethod
    def size(path: Path) -> int:
        """The bytes of text, counted no further than the limit."""
        if not formats.is_gzipped(path):
            return path.stat().st_size
        with _explained(path, None), gzip.open(path) as file:
            return file.seek(formats.MAX_BYTES + 1)

    def blocks(self) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        assert self.sep is not None
        n_rows, above = formats.block_rows(len(self.names)), self._header_line - 1
        with self._lines(above) as lines:
            rows = islice(_rows(lines, self.sep, above), 1, None)
            for first in rows:
                block = chain([first], islice(rows, n_rows - 1))
                yield as_columns(block, self.names, unit=self.unit, may_be_short=False)

    @contextmanager
    def _lines(self, skipped: int) -> Iterator[Iterator[str]]:
        opener = gzip.open if formats.is_gzipped(self._path) else open
        encoding = codecs.lookup(self._encoding or "utf-8").name
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        with (
            _explained(self._path, self._encoding),
            opener(self._path, "rt", encoding=encoding, newline="") as file,
        ):
            yield islice(_bounded_lines(file), skipped, None)


@contextmanager
def _explained(path: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{path.name!r} is not {encoding or 'UTF-8'} text: name its encoding with --encoding, "
            "such as cp1252 or utf-16."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path.name!r} is not a whole gzip file ({error}).") from None


def _bounded_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(formats.MAX_LINE + 1):
        if len(line) > formats.MAX_LINE:
            raise ValueError(f"The file has a line of over {formats.MAX_LINE:,} characters.")
        yield line


def _head_lines(lines: Iterable[str]) -> list[str]:
    head: list[str] = []
    n_filled = 0
    for line in lines:
        head.append(line)
        n_filled += not line.isspace()
        if n_filled == HEAD_ROWS:
            break
    return head


def _rows(lines: Iterable[str], sep: str, done: int = 0) -> Iterator[FileRow]:
    """Each row with the line on which it starts. `done` lines stand above the first."""
    spanned: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            spanned.append(line)
            yield line

    try:
        for cells in csv.reader(recorded(), delimiter=sep, skipinitialspace=True):
            if len(spanned) > 1:
                # Only a well-formed quote may take in further lines.
                next(csv.reader(spanned, delimiter=sep, skipinitialspace=True, strict=True))
            yield FileRow(done + 1, cells)
            done += len(spanned)
            spanned.clear()
    except csv.Error:
        raise _BadCell(
            f"Line {done + 1} ({spanned[0][:60].strip()!r}) opens a quote that does not close "
            f"within its cell, or has a cell of over {csv.field_size_limit():,} characters."
        ) from None


def _sound_rows(lines: list[str], sep: str, done: int = 0) -> Iterator[FileRow]:
    """The rows above the first fault, which is reported when the file is read in earnest."""
    with suppress(_BadCell):
        yield from _rows(lines, sep, done)


def _likeliest_separator(lines: list[str]) -> str:
    """The one that cuts most lines into the same number of cells."""

    def score(sep: str) -> int:
        if not any(sep in line for line in lines):
            return 0
        rows = [row.cells for row in _sound_rows(lines, sep)]
        # A tab at the end of each line is padding, and separates nothing.
        widths = Counter(len(row) for row in rows if sum(bool(cell.strip()) for cell in row) > 1)
        # All rows that it cuts count too, or a ragged file would go to its decimal commas.
        return max(widths.values(), default=0) + widths.total()

    return max(_SEPARATORS, key=score)


def _has_row_names(rows: list[FileRow], names: list[str]) -> bool:
    """R's write.table starts each row with a quoted name, for which the header has no cell."""
    return (
        all(len(row.cells) == len(names) + 1 for row in rows)
        and any(row.cells[-1] for row in rows)
        and len({row.cells[0] for row in rows}) == len(rows)
    )
