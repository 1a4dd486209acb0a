"""An outline as text: for a terminal, as Markdown, and as LaTeX."""

import re
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len

from ctxnorm.core.messages import printable
from ctxnorm.report.outline import Part, Picture, Sentences, TextTable

_WIDTH = 100
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After the \\ that ends a row, a bracket or star would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "²": r"\textsuperscript{2}",
    }
)
# pdfLaTeX stops at these, and names such as "ridge λ=1" have them.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True))
_MATH |= {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "ℓ": "ell"}  # noqa: RUF001
_ROWS_ON_A_PAGE = 40
_NAME_ON_A_LINE = 28


def as_text(outline: Iterable[Part]) -> str:
    """The sentences and tables, for a terminal."""
    blocks = []
    for part in outline:
        if isinstance(part, Sentences):
            blocks.append("\n".join(wrapped(text, part.indent) for text in part.texts))
        elif isinstance(part, TextTable):
            blocks.append(laid_out(part))
    return "\n\n".join(filter(None, blocks))


def as_markdown(outline: Iterable[Part]) -> str:
    """The sentences and tables, with every name kept as text."""
    blocks: list[str] = []
    for part in outline:
        if isinstance(part, Sentences):
            blocks += [_markdown(printable(text)) for text in part.texts]
        elif isinstance(part, TextTable):
            blocks.append(_markdown_table(part))
    return "\n\n".join(blocks) + "\n"


def as_latex(outline: Iterable[Part]) -> str:
    r"""The tables and pictures to \input, each with its own caption."""
    blocks, packages = [], {"booktabs"}
    for part in outline:
        if isinstance(part, TextTable):
            blocks.append(_latex_table(part))
            if len(part.rows) > _ROWS_ON_A_PAGE:
                packages.add("longtable")
        elif isinstance(part, Picture):
            blocks.append(_latex_figure(part))
            packages.add("graphicx")
    return "\n\n".join([rf"% Needs \usepackage{{{','.join(sorted(packages))}}}", *blocks]) + "\n"


def laid_out(table: TextTable) -> str:
    """A table in aligned columns, with its footnotes and legend."""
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
        *([wrapped(table.legend)] if table.legend else []),
    ]
    return "\n".join(line.rstrip() for line in lines)


def wrapped(sentence: str, indent: int = 0) -> str:
    """A paragraph that fits a terminal, and cannot steer it."""
    return textwrap.fill(
        printable(sentence),
        _WIDTH,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def _markdown_table(table: TextTable) -> str:
    heads = [f"{c.head} ({c.over})" if c.over else c.head for c in table.columns]
    rows = [list(row) for row in table.rows]
    for row, mark in zip(rows, table.row_marks, strict=True):
        row[table.n_names - 1] += f" ({mark})" if mark else ""
    rule = [":--" if at < table.n_names else "--:" for at in range(len(heads))]
    lines = [f"| {' | '.join(map(_markdown, row))} |" for row in [heads, rule, *rows]]
    notes = [_markdown(f"({mark}) {note}") for mark, note in table.footnotes.items()]
    legend = [_markdown(table.legend)] if table.legend else []
    return "\n\n".join([f"### {_markdown(table.title)}", "\n".join(lines), *notes, *legend])


def _latex_text(text: str) -> str:
    def as_math(sign: re.Match[str]) -> str:
        return rf"\ensuremath{{\{_MATH[sign[0]]}}}" if sign[0] in _MATH else sign[0]

    # A Greek word is matched whole, and stays a word.
    text = re.sub("[\u0370-\u03ff]+|[^ -~]", as_math, text.translate(_LATEX_ESCAPES))
    return re.sub("-(?=-)", "-{}", text)


def _latex_name(name: str) -> str:
    if len(name) <= _NAME_ON_A_LINE:
        return _latex_text(name)
    breakable = re.sub(r"[+.(=]|\\_", r"\g<0>\\allowbreak{}", _latex_text(name))
    return rf"\parbox[t]{{15em}}{{\raggedright {breakable}\strut}}"


def _latex_number(cell: str) -> str:
    def as_math(number: re.Match[str]) -> str:
        sign, digits, exponent = number.groups()
        power = rf"{{\times}}10^{{{int(exponent)}}}" if exponent else ""
        return f"${sign}{digits.replace(',', '{,}')}{power}$" if sign or power else digits

    cell = re.sub(r"(?<!\S)([+-]?)([\d.,]+)(?:e([+-]\d+))?", as_math, _latex_text(cell))
    return re.sub(r"(?<=\d)-(?=\d)", "--", cell)


def _latex_caption(text: str, label: str) -> str:
    return rf"\caption{{{_latex_text(text)}}}" + (rf"\label{{{label}}}" if label else "")


def _latex_figure(picture: Picture) -> str:
    lines = [
        r"\begin{figure}[htbp]\centering",
        rf"\includegraphics[width=\linewidth]{{{picture.name}.pdf}}",
        _latex_caption(picture.caption, picture.label),
        r"\end{figure}",
    ]
    return "\n".join(lines)


def _latex_table(table: TextTable) -> str:
    notes = [f"({mark}) {note[:1].upper()}{note[1:]}." for mark, note in table.footnotes.items()]
    caption = " ".join(filter(None, [f"{table.title}.", table.legend, *notes]))
    labelled = _latex_caption(caption, table.label)
    alignment = "l" * table.n_names + "r" * (len(table.columns) - table.n_names)
    head, body = _latex_head(table), _latex_body(table)
    compact = r"\footnotesize\setlength{\tabcolsep}{3pt}"
    if len(table.rows) > _ROWS_ON_A_PAGE:
        opening = [rf"\begingroup{compact}", rf"\begin{{longtable}}{{{alignment}}}"]
        opening += [rf"{labelled}\\", *head, r"\endfirsthead", *head, r"\endhead"]
        closing = [r"\end{longtable}", r"\endgroup"]
    else:
        opening = [r"\begin{table}[htbp]", r"\centering", labelled]
        # The box keeps a table that is wider than the text centred on the page.
        opening += [rf"\smallskip{compact}", r"\makebox[\linewidth]{%"]
        opening += [rf"\begin{{tabular}}{{{alignment}}}", *head]
        closing = [r"\end{tabular}}", r"\end{table}"]
    return "\n".join([*opening, *body, r"\bottomrule", *closing])


def _latex_head(table: TextTable) -> list[str]:
    overs, rules, start = [], "", 1
    for over, size in table.spans:
        overs.append(rf"\multicolumn{{{size}}}{{c}}{{{_latex_text(over)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + size - 1}}}" if over else ""
        start += size
    upper = [_latex_row(overs), rules] if overs else []
    return [
        r"\toprule",
        *upper,
        _latex_row([_latex_text(c.head) for c in table.columns]),
        r"\midrule",
    ]


def _latex_body(table: TextTable) -> list[str]:
    lines = []
    for at, (row, mark) in enumerate(zip(table.rows, table.row_marks, strict=True)):
        if at and at == table.first_control:
            lines.append(r"\midrule")
        names = [_latex_name(name) for name in row[: table.n_names]]
        names[-1] += rf"\textsuperscript{{{mark}}}" if mark else ""
        numbers = [
            rf"{{\bfseries\boldmath {cell}}}" if (at, column) in table.bold else cell
            for column, cell in enumerate(map(_latex_number, row[table.n_names :]), table.n_names)
        ]
        lines.append(_latex_row([*names, *numbers]))
    return lines


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
