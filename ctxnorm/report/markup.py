"""The tables as Markdown and as LaTeX."""

import re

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
ROWS_ON_A_PAGE = 40
_NAME_ON_A_LINE = 28


def as_markdown(findings: Findings) -> str:
    blocks = [
        _markdown(printable(findings.answer)),
        *(
            f"{markdown_table(table)}\n\n{_markdown(twin_legend(findings))}"
            for table in verdict_tables(findings)
        ),
        *map(markdown_table, score_tables(findings)),
        _markdown(" ".join([legend(findings), *questions_of_tests(findings)])),
        *map(markdown_table, effect_tables(findings)),
    ]
    return "\n\n".join(blocks) + "\n"


def as_latex(findings: Findings) -> str:
    r"""Tables to \input, each with its own caption and notes."""
    scores, effects = score_tables(findings), effect_tables(findings)
    verdicts = verdict_tables(findings)
    is_long = any(len(table.marks) > ROWS_ON_A_PAGE for table in verdicts + scores + effects)
    blocks = [
        rf"% Needs \usepackage{{booktabs{',longtable' if is_long else ''}}}",
        *(latex_table(table, twin_legend(findings)) for table in verdicts),
        *(latex_table(table, legend(findings) if table.n_names == 1 else "") for table in scores),
        *(latex_table(table, "") for table in effects),
    ]
    return "\n\n".join(blocks) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def markdown_table(table: TextTable) -> str:
    heads = [f"{c.head} ({c.over})" if c.over else c.head for c in table.columns]
    rows = [list(row) for row in table.rows]
    for row, mark in zip(rows, table.marks, strict=True):
        row[table.n_names - 1] += f" ({mark})" if mark else ""
    rule = [":--" if at < table.n_names else "--:" for at in range(len(heads))]
    lines = [f"| {' | '.join(map(_markdown, row))} |" for row in [heads, rule, *rows]]
    notes = [_markdown(f"({mark}) {note}") for mark, note in table.footnotes.items()]
    return "\n\n".join([f"### {_markdown(table.title)}", "\n".join(lines), *notes])


def latex_text(text: str) -> str:
    def as_math(sign: re.Match[str]) -> str:
        return rf"\ensuremath{{\{_MATH[sign[0]]}}}" if sign[0] in _MATH else sign[0]

    # A Greek word is matched whole, and stays a word.
    text = re.sub("[\u0370-\u03ff]+|[^ -~]", as_math, text.translate(_LATEX_ESCAPES))
    return re.sub("-(?=-)", "-{}", text)


def _latex_name(name: str) -> str:
    if len(name) <= _NAME_ON_A_LINE:
        return latex_text(name)
    breakable = re.sub(r"[+.(=]|\\_", r"\g<0>\\allowbreak{}", latex_text(name))
    return rf"\parbox[t]{{15em}}{{\raggedright {breakable}\strut}}"


def _latex_number(cell: str) -> str:
    def as_math(number: re.Match[str]) -> str:
        sign, digits, exponent = number.groups()
        power = rf"{{\times}}10^{{{int(exponent)}}}" if exponent else ""
        return f"${sign}{digits.replace(',', '{,}')}{power}$" if sign or power else digits

    cell = re.sub(r"(?<!\S)([+-]?)([\d.,]+)(?:e([+-]\d+))?", as_math, latex_text(cell))
    return re.sub(r"(?<=\d)-(?=\d)", "--", cell)


def latex_table(table: TextTable, explanation: str, label: str = "") -> str:
    notes = [f"({mark}) {note[:1].upper()}{note[1:]}." for mark, note in table.footnotes.items()]
    caption = latex_text(" ".join(filter(None, [f"{table.title}.", explanation, *notes])))
    labelled = rf"\caption{{{caption}}}" + rf"\label{{{label}}}" * bool(label)
    alignment = "l" * table.n_names + "r" * (len(table.columns) - table.n_names)
    head, body = _latex_head(table), _latex_body(table)
    compact = r"\footnotesize\setlength{\tabcolsep}{3pt}"
    if len(table.marks) > ROWS_ON_A_PAGE:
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
        overs.append(rf"\multicolumn{{{size}}}{{c}}{{{latex_text(over)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + size - 1}}}" if over else ""
        start += size
    upper = [_latex_row(overs), rules] if overs else []
    return [
        r"\toprule",
        *upper,
        _latex_row([latex_text(c.head) for c in table.columns]),
        r"\midrule",
    ]


def _latex_body(table: TextTable) -> list[str]:
    lines = []
    for at, (row, mark) in enumerate(zip(table.rows, table.marks, strict=True)):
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
