"""The findings as plain text, for a terminal."""

import textwrap

from rich.cells import cell_len

from ctxnorm.core.messages import printable
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report.tables import (
    TextTable,
    effect_tables,
    legend,
    score_tables,
    twin_legend,
    verdict_tables,
)
from ctxnorm.report.words import questions_of_tests

_WIDTH = 100


def as_text(findings: Findings) -> str:
    """The verdict, then the tables."""
    return f"{verdict_text(findings)}\n\n{table_text(findings)}"


def verdict_text(findings: Findings) -> str:
    """The answer, the verdicts at a glance and with their reasons, then what qualifies them."""
    verdicts = [
        wrapped(f"{row.classifier}, {row.variant}: {row.verdict.capitalize()} - {row.reason}.", 4)
        for row in findings.verdicts.itertuples()
    ]
    notes = [wrapped(note) for note in findings.run["notes"]]
    parts = [
        [wrapped(findings.answer)],
        *([laid_out(table), wrapped(twin_legend(findings))] for table in verdict_tables(findings)),
        ["Verdict", *(verdicts or ["No strategy was tested."])],
        notes,
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def table_text(findings: Findings) -> str:
    """A table for each classifier, the tests in words, then the effects."""
    return "\n\n".join(
        [
            *map(laid_out, score_tables(findings)),
            wrapped(" ".join([legend(findings), *questions_of_tests(findings)])),
            *map(laid_out, effect_tables(findings)),
        ]
    )


def laid_out(table: TextTable) -> str:
    columns = [[column.head, *column.cells] for column in table.columns]
    for row, mark in enumerate(table.marks, start=1):
        if mark:
            columns[table.n_names - 1][row] += f" [{mark}]"
    widths = [max(map(cell_len, column)) for column in columns]
    gap = " " * (2 if sum(widths) + 2 * (len(widths) - 1) <= _WIDTH else 1)

    overs, start = [], 0
    for over, size in table.spans:
        room = sum(widths[start : start + size]) + len(gap) * (size - 1)
        widths[start] += max(len(over) - room, 0)
        overs.append(over.rjust(room))
        start += size

    def padded(cell: str, at: int) -> str:
        padding = " " * (widths[at] - cell_len(cell))
        return cell + padding if at < table.n_names else padding + cell

    head, *rows = (
        gap.join(padded(cell, at) for at, cell in enumerate(row))
        for row in zip(*columns, strict=True)
    )
    lines = [
        wrapped(table.title),
        *([gap.join(overs)] if overs else []),
        head,
        "-" * cell_len(head),
        *rows,
        *(wrapped(f"[{mark}] {note}", 4) for mark, note in table.footnotes.items()),
    ]
    return "\n".join(line.rstrip() for line in lines)


def wrapped(sentence: str, indent: int = 0) -> str:
    return textwrap.fill(
        printable(sentence),
        _WIDTH,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
