"""The report as one HTML page that needs no other file, and its short form for a notebook."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ctxnorm.evaluation.judging.findings import Findings
from ctxnorm.messages import printable
from ctxnorm.report import words
from ctxnorm.report.confusion import confusion_figure
from ctxnorm.report.features import profiles_figure, weights_figure
from ctxnorm.report.figures import accuracy_figure, contexts_figure, effects_figure
from ctxnorm.report.selection import accuracy_by_context
from ctxnorm.report.style import figure_files
from ctxnorm.report.tables import Column, TextTable, effect_tables, legend, score_tables

_MOST_LISTED_CONTEXTS = 1000


def page_files(findings: Findings) -> dict[str, bytes]:
    """report.html, and each of its figures as PNG and PDF."""
    drawings = {
        "accuracy": (accuracy_figure, findings.table),
        "effects": (effects_figure, findings.effects),
        "contexts": (contexts_figure, findings.predictions),
        "confusion": (confusion_figure, findings.predictions),
        "weights": (weights_figure, findings.weights),
        "profiles": (profiles_figure, findings.profiles),
    }
    files: dict[str, bytes] = {}
    for name, (draw, source) in drawings.items():
        if not source.empty:
            files |= figure_files(name, draw(findings))
    page = _render("report.html.jinja", findings, files, by_context=_context_table(findings))
    return files | {"report.html": page.encode()}


def notebook_html(findings: Findings) -> str:
    """The verdict and the tables, with styles that reach nothing else in the notebook."""
    return _render("notebook.html.jinja", findings, {})


def _render(template: str, findings: Findings, files: Mapping[str, bytes], **more: Any) -> str:
    environment = Environment(
        loader=PackageLoader("ctxnorm.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    return environment.get_template(template).render(
        run=findings.run,
        verdicts=list(findings.verdicts.itertuples()),
        scores=score_tables(findings),
        effects=effect_tables(findings),
        legend=legend(findings),
        score_name=words.score_name(findings),
        images={
            name.removesuffix(".png"): base64.b64encode(content).decode()
            for name, content in files.items()
            if name.endswith(".png")
        },
        **more,
    )


def _context_table(findings: Findings) -> TextTable:
    sizes, accuracies = accuracy_by_context(findings)
    shown = sizes.rank(method="first", ascending=False) <= _MOST_LISTED_CONTEXTS
    columns = [
        Column("context", list(sizes.index[shown])),
        Column("rows", [str(size) for size in sizes[shown]]),
        *(
            Column(row.variant, [words.percent(share) for share in shares[shown]], row.classifier)
            for row, shares in accuracies.items()
        ),
    ]
    which = "each context" if shown.all() else f"the {shown.sum()} largest of {len(sizes)} contexts"
    return TextTable(f"Accuracy in {which}", columns, [""] * shown.sum(), {})
