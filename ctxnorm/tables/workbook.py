"""A sheet of an xlsx workbook as blocks of text cells."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ctxnorm.messages import listed, nearest_names
from ctxnorm.tables.formats import block_rows
from ctxnorm.tables.grid import Grid
from ctxnorm.tables.header import HEAD_ROWS, as_columns, find_header, head_rows
from ctxnorm.tables.reading import NamedColumns, Reading, folded


class Workbook:
    unit = "row"
    sep: str | None = None
    row_names: Sequence[int] = ()

    def __init__(self, path: Path, reading: Reading, named: NamedColumns) -> None:
        valueless: set[tuple[int, int]] = set()
        with _opened(path, formulas=False) as book:
            title = _chosen_title(book, reading, named)
            rows = list(_rows(book[title], reading, valueless))
        if valueless:
            _refuse_uncomputed(path, title, valueless)
        head = list(islice(head_rows(rows), HEAD_ROWS))
        if not head:
            raise ValueError(f"Sheet {title!r} of {path.name!r} holds no table.")
        is_first = reading.skip_rows is not None
        line, names = find_header(head, named, is_first=is_first, unit=self.unit)
        self._rows = [row for row in rows if row[0] > line]
        width = max((len(cells) for _, cells in self._rows), default=0)
        self.names = names + [""] * (width - len(names))

    @staticmethod
    def size(path: Path) -> int:
        with _explained(path), zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())

    def grids(self) -> Iterator[Grid]:
        n_rows = block_rows(len(self.names))
        for start in range(0, len(self._rows), n_rows):
            block = self._rows[start : start + n_rows]
            yield as_columns(block, self.names, unit=self.unit, may_be_short=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    # Both of openpyxl's XML parsers raise a kind of SyntaxError.
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError) as error:
        raise ValueError(
            f"{path.name!r} is damaged, has a password or is not an xlsx workbook ({error})."
        ) from None


@contextmanager
def _opened(path: Path, *, formulas: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    with _explained(path), warnings.catch_warnings(), path.open("rb") as file:
        # They are about styles and extensions, which hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        with closing(load_workbook(file, read_only=True, data_only=not formulas)) as book:
            yield book


def _chosen_title(book: Any, reading: Reading, named: NamedColumns) -> str:
    titles: list[str] = [sheet.title for sheet in book.worksheets]
    if reading.sheet is not None:
        for title in titles:
            if folded(title) == folded(reading.sheet):
                return title
        raise ValueError(
            f"--sheet {reading.sheet!r} is not in the workbook; "
            f"{nearest_names(reading.sheet, titles)}."
        )
    shown = [title for title in titles if book[title].sheet_state == "visible"] or titles
    if len(shown) == 1:
        return shown[0]
    tables = {}
    for title in shown:
        rows = [cells for _, cells in islice(_rows(book[title], reading, set()), HEAD_ROWS)]
        rows = [cells for cells in rows if len(cells) - cells.count("") > 1]
        if len(rows) > 1:
            tables[title] = max(map(named.count_in, rows))
    best = [title for title, count in tables.items() if count == max(tables.values())]
    if len(best) > 1:
        raise ValueError(f"The sheets {listed(best)} each hold a table: choose one with --sheet.")
    return (best or shown)[0]


def _rows(
    sheet: Any, reading: Reading, valueless: set[tuple[int, int]]
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something. Cells that are stored without a value go into `valueless`."""
    from openpyxl.cell.read_only import EMPTY_CELL

    # Some programs state a wrong size, which would cut the table short.
    sheet.reset_dimensions()
    first = (reading.skip_rows or 0) + 1
    for line, cells in enumerate(sheet.iter_rows(min_row=first), start=first):
        texts: list[str] = []
        for at, cell in enumerate(cells):
            if cell.value is not None:
                texts += [""] * (at - len(texts))
                texts.append(_text(cell, reading.decimal or "."))
            elif cell is not EMPTY_CELL and cell.data_type == "n":
                valueless.add((line, at + 1))
        if texts:
            yield line, texts


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if float(value).is_integer() and set(cell.number_format) == {"0"}:
            # The format 000 shows 7 as the code 007.
            return f"{int(value):0{len(cell.number_format)}d}"
        return repr(value).replace(".", decimal)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def _refuse_uncomputed(path: Path, title: str, valueless: set[tuple[int, int]]) -> None:
    """A formula that no spreadsheet has yet computed would pass for a gap."""
    with _opened(path, formulas=True) as book:
        book[title].reset_dimensions()
        for cells in book[title].iter_rows():
            for cell in cells:
                if cell.data_type == "f" and (cell.row, cell.column) in valueless:
                    raise ValueError(
                        f"Cell {cell.coordinate} of sheet {title!r} holds a formula without its "
                        "value: open the workbook in a spreadsheet program and save it."
                    )
