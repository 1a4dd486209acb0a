"""The merged cells of a sheet, which store their value once, and the headers made of them."""

from collections.abc import Iterable
from itertools import count, islice, zip_longest

from ctxnorm.tables.cells import looks_numeric
from ctxnorm.tables.header import HEAD_ROWS, repeated_in
from ctxnorm.tables.reading import NamedColumns

#: The cells of each row that holds something, by its number.
Rows = dict[int, list[str]]
#: The rows' numbers and the columns' positions.
Area = tuple[range, range]


def cell_at(rows: Rows, line: int, at: int) -> str:
    return "".join(rows.get(line, [])[at : at + 1])


def spread(rows: Rows, areas: Iterable[Area]) -> None:
    """Give each cell of an area its value. No row is added by that."""
    last = max(rows, default=0)
    for lines, columns in sorted(areas, key=lambda area: area[1].start):
        if not (value := cell_at(rows, lines.start, columns.start)):
            continue
        # Words that lead a row and reach across are a heading, such as "Total", or a note.
        if not any(rows[lines.start][: columns.start]) and not looks_numeric(value):
            columns = columns[:1]
        for line in filter(rows.__contains__, range(lines.start, min(lines.stop, last + 1))):
            rows[line] += [""] * (columns.stop - len(rows[line]))
            rows[line][columns.start : columns.stop] = [value] * len(columns)


def join_header(rows: Rows, areas: list[Area], named: NamedColumns) -> None:
    """Make one row of a header whose upper names are each merged above several lower ones."""
    across: dict[int, list[range]] = {}
    for lines, columns in areas:
        if len(columns) > 1 and cell_at(rows, lines.start, columns.start):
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
