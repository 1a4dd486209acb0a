"""CSV and TSV files, plain or gzipped, as blocks of text cells."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ctxnorm.kernels.threads import count_threads, map_in_threads
from ctxnorm.tables import formats
from ctxnorm.tables.cells import TEXT, CellGrid, turned
from ctxnorm.tables.header import HEAD_ROWS, FileRow, as_columns, as_grid, find_header, head_rows
from ctxnorm.tables.reading import NamedColumns, Reading

# A tie goes to the earlier, since commas also stand inside numbers and names.
_SEPARATORS = "\t;|,"
_HEAD_BYTES = 2**16
_SAMPLED_BYTES = 2**24
# A wide table has shown its layout after fewer rows.
_MOST_HEAD_CHARACTERS = 2**20
_FEWEST_HEAD_ROWS = 5


class _BadCell(ValueError):
    pass


class DelimitedFile:
    unit = "line"
    row_names: Sequence[int] = ()

    def __init__(self, path: Path, reading: Reading, named: NamedColumns) -> None:
        self._path, self._encoding = path, reading.encoding
        skipped = reading.skip_rows or 0
        with self._pieces(_HEAD_BYTES, skipped) as pieces:
            lines = _head_lines(line for piece in pieces for line in _lines(piece))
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
        line, self.names = find_header(head, named, is_first=is_first, unit=self.unit)
        if len(self.names) < 2:
            raise ValueError(
                f"Line {line} ({self.names[0][:60]!r}) names only one column: give "
                "the separator with --sep, or the lines above the header with --skip-rows."
            )
        below_header = [row for row in head if row.line > line]
        is_quoted = all(lines[row.line - skipped - 1].startswith('"') for row in below_header)
        if _has_row_names(below_header, self.names, sep, is_quoted=is_quoted):
            self.names.insert(0, "")
        # A name may hold line ends.
        header = next(row for row in _rows(lines, sep, skipped) if row.line == line)
        self._above_rows = line + len(re.findall("\r\n?|\n", " ".join(header.cells)))
        self._has_quotes = '"' in lines[-1]
        self._row_bytes = sum(map(len, lines[len(lines) // 2 :])) / (len(lines) - len(lines) // 2)

    @staticmethod
    def size(path: Path) -> int:
        """The bytes of text. Those of a gzipped file are estimated from its start."""
        if not formats.is_gzipped(path):
            return path.stat().st_size
        with _explained(path, None), path.open("rb") as raw, gzip.open(raw) as file:
            return int(path.stat().st_size * file.seek(_SAMPLED_BYTES) / max(raw.tell(), 1))

    def grids(self) -> Iterator[CellGrid]:
        n_rows = formats.block_rows(len(self.names), by_column=self._has_quotes)
        with self._pieces(int(n_rows * self._row_bytes), self._above_rows) as pieces:
            yield from map_in_threads(call, self._jobs(pieces), count_threads())

    def _jobs(self, pieces: Iterator[bytes]) -> Iterator[Callable[[], CellGrid]]:
        """Arrow cuts the text into cells. Python's reader takes only what Arrow might misread."""
        done, sep, names = self._above_rows, self.sep or "", self.names
        for piece in pieces:
            n_lines = _count_lines(piece)
            lines = np.arange(n_lines) + done + 1
            if b'"' not in piece and sep != " ":
                yield partial(_split, piece, lines, sep, names)
            elif (cells := _unquoted(piece, len(lines), sep, len(names))) is not None:
                yield partial(as_grid, lines, np.full(len(lines), len(names)), cells, names)
            else:
                rows, n_lines = _whole_rows(piece, pieces, sep, done)
                yield partial(as_columns, rows, names, unit=self.unit, may_be_short=False)
            done += n_lines

    @contextmanager
    def _pieces(self, size: int, skipped: int) -> Iterator[Iterator[bytes]]:
        """Whole lines as UTF-8, about `size` bytes at a time, from below the skipped ones."""
        opener = gzip.open if formats.is_gzipped(self._path) else open
        with _explained(self._path, self._encoding), opener(self._path, "rb") as raw:
            is_utf8 = codecs.lookup(self._encoding or "utf-8").name in ("utf-8", "utf-8-sig")
            file = raw if is_utf8 else codecs.EncodedFile(raw, "utf-8", self._encoding)
            yield _below(_whole_lines(file, size), skipped)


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


def _whole_lines(file: Any, size: int) -> Iterator[bytes]:
    rest, more = b"", file.read(max(size, 3)).removeprefix(codecs.BOM_UTF8)
    while following := file.read(size):
        # A return at the very end may be half of a line end.
        cut = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
        if cut:
            yield rest + memoryview(more)[:cut]
        rest, more = more[cut:] if cut else rest + more, following
        if len(rest) > formats.MAX_LINE - len(more) and not re.search(b"[\r\n]", more):
            raise ValueError(f"The file has a line of over {formats.MAX_LINE:,} characters.")
    if last := rest + more:
        yield last + b"\n" * (not last.endswith(b"\n"))


def _below(pieces: Iterator[bytes], skipped: int) -> Iterator[bytes]:
    for piece in pieces:
        if skipped:
            above = list(islice(re.finditer(b"\r\n?|\n", piece), skipped))
            piece, skipped = piece[above[-1].end() :], skipped - len(above)
            # The first rows are judged together, so they must not be a mere remainder.
            if not skipped and len(piece) < above[-1].end():
                piece += next(pieces, b"")
        if piece:
            yield piece


def _count_lines(piece: bytes) -> int:
    lone_returns = piece.count(b"\r") - piece.count(b"\r\n") if b"\r" in piece else 0
    return int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n"))) + lone_returns


def _lines(piece: bytes) -> Iterator[str]:
    return io.StringIO(piece.decode(), newline="")


def _split(piece: bytes, lines: np.ndarray, sep: str, names: Sequence[str]) -> CellGrid:
    """Text without quotes, as one run of cells, whatever the number of columns."""
    if b"\r" in piece:
        piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not piece.isascii():
        piece.decode()  # Only to refuse what is not UTF-8.
    ends = np.flatnonzero(np.frombuffer(piece, np.uint8) == ord("\n")) + 1
    # Each line keeps its end, which is trimmed from its last cell as padding.
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(piece)]
    rows = pc.split_pattern(pa.Array.from_buffers(TEXT, len(ends), buffers), sep)
    return as_grid(lines, rows.value_lengths().to_numpy(), rows.values, names)


def _unquoted(piece: bytes, n_lines: int, sep: str, width: int) -> pa.Array | None:
    """The cells of regular rows with quotes, one row a line; None for anything else."""
    if sep == " " or not sep.isascii() or b' "' in piece:
        return None
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(piece),
            arrow_csv.ReadOptions(column_names=names, block_size=len(piece) + 1),
            arrow_csv.ParseOptions(
                delimiter=sep, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid:
        return None
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    is_open = table.num_rows != n_lines or cells[-1].as_py().endswith(("\n", "\r"))
    return None if is_open else turned(cells, n_lines)


def _whole_rows(
    piece: bytes, later: Iterator[bytes], sep: str, done: int
) -> tuple[list[FileRow], int]:
    """The rows of a piece and of any that a quoted cell runs into, and their number of lines."""
    rows: list[FileRow] = []
    n_read = n_in_rows = 0

    def lines() -> Iterator[str]:
        nonlocal n_read
        current: bytes | None = piece
        while current:
            for line in _lines(current):
                n_read += 1
                yield line
            current = None if n_read == n_in_rows else next(later, None)

    for row in _rows(lines(), sep, done):
        rows.append(row)
        n_in_rows = n_read
    return rows, n_read


def _head_lines(lines: Iterable[str]) -> list[str]:
    head: list[str] = []
    n_filled = size = 0
    for line in lines:
        head.append(line)
        n_filled, size = n_filled + (not line.isspace()), size + len(line)
        if n_filled == HEAD_ROWS or (
            size > _MOST_HEAD_CHARACTERS and n_filled >= _FEWEST_HEAD_ROWS
        ):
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
        widths = Counter(len(row) for row in rows if len([*islice(filter(str.strip, row), 2)]) > 1)
        # All rows that it cuts count too, or a ragged file would go to its decimal commas.
        return max(widths.values(), default=0) + widths.total()

    return max(_SEPARATORS, key=score)


def _has_row_names(rows: list[FileRow], names: list[str], sep: str, *, is_quoted: bool) -> bool:
    """R's write.table starts each row with a name, for which the header has no cell."""
    # Unquoted, a last column of numbers could also be one that a decimal comma has cut in two.
    return (
        all(len(row.cells) == len(names) + 1 for row in rows)
        and any(row.cells[-1] for row in rows)
        and len({row.cells[0] for row in rows}) == len(rows)
        and (is_quoted or sep != "," or not all(row.cells[-1].isdecimal() for row in rows))
    )
