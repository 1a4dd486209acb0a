"""The parts that a result is told in: sentences, tables and pictures, under headings.

A result lists its parts once, as its outline. The terminal, the page, a notebook, Markdown and
LaTeX only lay them out, and each passes over the parts that it has no way to show.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

#: The forms that an outline is asked for.
TERMINAL, NOTEBOOK, PAGE, MARKDOWN, LATEX = "terminal", "notebook", "page", "markdown", "latex"

#: The colour of a verdict on the page.
Badge = Literal["blue", "sky", "purple", "orange", "red"]


@dataclass(frozen=True)
class Sentences:
    """Paragraphs of one kind. A terminal gives each a line, and leaves no gap between them."""

    texts: Sequence[str]
    role: Literal["answer", "plain", "legend", "note", "warning"] = "plain"
    #: Of the lines that continue a paragraph in a terminal.
    indent: int = 0
    #: The words that each begins with, which HTML sets in bold.
    lead: str = ""
    #: If given, HTML shows only these words until they are clicked.
    folded: str = ""


class TextColumn(NamedTuple):
    head: str
    cells: list[str]
    #: A heading shared with its neighbours.
    over: str = ""
    #: If given, the cells are verdicts. Those without a colour here are grey.
    badges: Mapping[str, Badge] | None = None


@dataclass(frozen=True)
class TextTable:
    """Plain text in columns. The first `n_names` columns hold words, and the rest numbers."""

    title: str
    columns: list[TextColumn]
    #: For each row, the letters of its footnotes. By default no row has any.
    marks: list[str] = field(default_factory=list)
    footnotes: dict[str, str] = field(default_factory=dict)
    n_names: int = 1
    #: The row that has a rule above it.
    first_control: int | None = None
    #: Cells, by row and column.
    bold: frozenset[tuple[int, int]] = frozenset()
    #: How to read it. It stands below the table, or in LaTeX's caption.
    legend: str = ""
    #: For LaTeX's ``\ref``.
    label: str = ""
    #: If given, HTML shows only these words until they are clicked.
    folded: str = ""

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def row_marks(self) -> list[str]:
        return self.marks or [""] * len(self.rows)

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The upper headings and how many columns each covers; empty if there are none."""
        overs = [column.over for column in self.columns]
        return [(over, len(list(run))) for over, run in groupby(overs)] if any(overs) else []


@dataclass(frozen=True)
class Picture:
    """A figure, on the page or in LaTeX. Those of the page are also the folder's figure files."""

    name: str
    #: For a reader who cannot see it.
    description: str
    #: Text, or `markupsafe.Markup` where the page alone shows it.
    caption: str
    #: For LaTeX's ``\ref``.
    label: str = ""


@dataclass(frozen=True)
class Heading:
    """The start of a section of the page."""

    anchor: str
    title: str


@dataclass(frozen=True)
class Glossary:
    """Terms and what they mean, on the page."""

    meanings: Mapping[str, str]
    #: If given, the terms are verdicts.
    badges: Mapping[str, Badge] | None = None


Part = Sentences | TextTable | Picture | Heading | Glossary
