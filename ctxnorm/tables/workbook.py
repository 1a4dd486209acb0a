"""A sheet of an xlsx workbook as blocks of text cells, with its merged cells filled in."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, count, islice, product, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctxnorm.core.messages import listed, nearest_names
from ctxnorm.tables.cells import TEXT, CellGrid, looks_numeric, trimmed
from ctxnorm.tables.formats import block_rows
from ctxnorm.tables.header import HEAD_ROWS, as_grid, find_header, head_rows, repeated_in
from ctxnorm.tables.reading import NamedColumns, Reading, folded

#: The cells of each row that holds something, by its number.
Rows = dict[int, list[str]]
#: The rows' numbers and the columns' positions.
Area = tuple[range, range]
Places = set[tuple[int, int]]

_MERGED = re.compile(rb"mergeCell\s+ref=.([A-Z]+\d+:[A-Z]+\d+).\s*/?>")
_FORMULA = re.compile(rb"<(\w+:)?f[\s/>]")
_RECALCULATE = re.compile(rb"fullCalcOnLoad=.(1|true)")
# As #N/A is a gap, it is not among these.
_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")


class _StoredNumber(str):
    """The text of a cell that the sheet stores as a number."""

    __slots__ = ()


class Workbook:
    unit = "row"
    sep: str | None = None
    row_names: Sequence[int] = ()

    def __init__(self, path: Path, reading: Reading, named: NamedColumns) -> None:
        valueless: Places = set()
        with _opened(path, formulas=False) as book:
            title = _chosen_title(book, reading, named)
            rows = dict(_rows(book[title], reading, valueless))
            # openpyxl tells of merged cells only if it holds the whole workbook as objects.
            with book[title]._get_source() as source:
                xml = source.read()
        if _FORMULA.search(xml):
            _refuse_uncomputed(path, title, rows, valueless)
        areas = [_area(found.decode()) for found in _MERGED.findall(xml)]
        _join_header(rows, areas, named)
        head = list(islice(head_rows(rows.items()), HEAD_ROWS))
        if not head:
            raise ValueError(f"Sheet {title!r} of {path.name!r} holds no table.")
        is_first = reading.skip_rows is not None
        line, names = find_header(head, named, is_first=is_first, unit=self.unit)
        rows = {number: cells for number, cells in rows.items() if number > line}
        _spread_merged(rows, areas)
        _refuse_errors(rows, names, named, reading)
        self._rows = list(rows.items())
        width = max((len(cells) for _, cells in self._rows), default=0)
        self.names = names + [""] * (width - len(names))

    @staticmethod
    def size(path: Path) -> int:
        with _explained(path), zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())

    def grids(self) -> Iterator[CellGrid]:
        n_rows = block_rows(len(self.names))
        for start in range(0, len(self._rows), n_rows):
            block = self._rows[start : start + n_rows]
            lines, lengths = np.array([(line, len(cells)) for line, cells in block]).T
            cells = [cell for _, row in block for cell in row]
            text = trimmed(pa.array(cells, TEXT))
            grid = as_grid(lines, lengths, text, self.names, unit=self.unit, may_be_short=True)
            were_numbers = np.zeros((len(block), len(self.names)), dtype=bool)
            is_stored = np.arange(len(self.names)) < lengths[:, None]
            were_numbers[is_stored] = [isinstance(cell, _StoredNumber) for cell in cells]
            grid.were_numbers = were_numbers[np.isin(lines, grid.lines)]
            yield grid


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
        try:
            book = load_workbook(file, read_only=True, data_only=not formulas)
        except (TypeError, ValueError, IndexError, AttributeError, OSError):
            book = None
        if book is None or not book.worksheets:
            raise ValueError(
                f"{path.name!r} is in a form that cannot be read, such as Strict Open XML: open "
                "it in a spreadsheet program, and save it as an ordinary workbook or as CSV."
            )
        with closing(book):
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


def _rows(sheet: Any, reading: Reading, valueless: Places) -> Iterator[tuple[int, list[str]]]:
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
        return _StoredNumber(repr(value).replace(".", decimal))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    # How Excel stores a carriage return, which openpyxl leaves as it is.
    return str(value).replace("_x000D_", "\r")


def _area(reference: str) -> Area:
    from openpyxl.utils import range_boundaries

    left, top, right, bottom = range_boundaries(reference)
    return range(top, bottom + 1), range(left - 1, right)


def _awaits_computing(path: Path) -> bool:
    """openpyxl takes this flag as set where the file leaves it out, as Excel's own do."""
    with zipfile.ZipFile(path) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(map(_RECALCULATE.search, parts))


def _refuse_uncomputed(path: Path, title: str, rows: Rows, valueless: Places) -> None:
    """A formula that no spreadsheet has yet computed would pass for a gap, or for a zero."""
    has_stand_ins = _awaits_computing(path)
    if not valueless and not has_stand_ins:
        return
    with _opened(path, formulas=True) as book:
        book[title].reset_dimensions()
        cells = chain.from_iterable(book[title].iter_rows())
        formulas = {(c.row, c.column): c.coordinate for c in cells if c.data_type == "f"}
    # Such a writer stores 0 for each result, unless it was handed a column's true ones.
    stored = [(at, text) for line, at in formulas if (text := _cell_at(rows, line, at - 1))]
    zeros = {at for at, _ in stored} - {at for at, text in stored if text.strip("0")}
    for place, name in formulas.items():
        if place in valueless or (has_stand_ins and place[0] in rows and place[1] in zeros):
            raise ValueError(
                f"Cell {name} of sheet {title!r} holds a formula without its value: open the "
                "workbook in a spreadsheet program, let it recalculate, and save it."
            )


def _refuse_errors(rows: Rows, names: list[str], named: NamedColumns, reading: Reading) -> None:
    """Among numbers an error is refused like any word, but among labels it would be one more."""
    labels = [at for at, name in enumerate(names) if named.is_label(name)]
    for line, at in product(rows, labels):
        if _ERROR.fullmatch(text := _cell_at(rows, line, at)) and text not in reading.na:
            raise ValueError(
                f"Row {line} has the error {text} in column {names[at]!r}: mend that cell, or "
                f'make it a missing value with --na "{text}".'
            )


def _cell_at(rows: Rows, line: int, at: int) -> str:
    cells = rows.get(line, [])
    return cells[at] if at < len(cells) else ""


def _spread_merged(rows: Rows, areas: Iterable[Area]) -> None:
    """Give each cell of a merged area the value that is stored once. No row is added by that."""
    last = max(rows, default=0)
    for lines, columns in sorted(areas, key=lambda area: area[1].start):
        if not (value := _cell_at(rows, lines.start, columns.start)):
            continue
        # Words that lead a row and reach across are a heading, such as "Total", or a note.
        if not any(rows[lines.start][: columns.start]) and not looks_numeric(value):
            columns = columns[:1]
        for line in filter(rows.__contains__, range(lines.start, min(lines.stop, last + 1))):
            rows[line] += [""] * (columns.stop - len(rows[line]))
            rows[line][columns.start : columns.stop] = [value] * len(columns)


def _join_header(rows: Rows, areas: list[Area], named: NamedColumns) -> None:
    """Make one row of a header whose upper names are each merged above several lower ones."""
    across: dict[int, list[range]] = {}
    for lines, columns in areas:
        if len(columns) > 1 and _cell_at(rows, lines.start, columns.start):
            across.setdefault(lines.start, []).append(columns)
    head = {line: sum(map(bool, cells)) for line, cells in islice(rows.items(), HEAD_ROWS)}
    for top, n_filled in head.items():
        if top not in across and 3 * n_filled > 2 * max(head.values()):
            return
        is_title = n_filled == 1 and top + 1 in across
        if top in across and not is_title and _join_from(top, rows, across, named):
            return


def _join_from(top: int, rows: Rows, across: dict[int, list[range]], named: NamedColumns) -> bool:
    last = next(line for line in count(top) if line not in across)
    if last not in rows:
        return False
    levels = [list(rows[line]) for line in range(top, last + 1)]
    for line, cells in enumerate(levels[:-1], top):
        for span in across[line]:
            cells[span.start : span.stop] = [cells[span.start]] * len(span)
    columns = list(zip_longest(*levels, fillvalue=""))
    grouped = {at for span in across[top] for at in span}
    single = [parts for at, parts in enumerate(columns) if at not in grouped and parts[0]]
    # pandas gives the names of its index a row of their own, left of all other names.
    index = rows.get(last + 1, [])
    if len(index) > min(grouped) or any(any(at) and not all(at) for at in columns[: len(index)]):
        index = []
    has_numbers = any(map(looks_numeric, rows[last]))
    is_sample = has_numbers and any(parts[-1] for parts in single)
    # Above names that need no help, merged cells are a title or a banner.
    is_whole = named.count_in(rows[last]) or all(parts[-1] for parts in single)
    is_whole = is_whole and not repeated_in(rows[last])
    names = ["_".join(filter(None, map(str.strip, parts))) for parts in columns]
    if repeated_in(names) or (not index and (is_sample or is_whole)):
        return False
    for line in range(top, last):
        del rows[line]
    rows[last] = [*index, *names[len(index) :]]
    if index:
        del rows[last + 1]
    return True
