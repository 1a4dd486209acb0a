"""An audit as one HTML page that needs no other file, and its short form for a notebook."""

from collections.abc import Mapping

from ctxnorm.jobs.audit.figures import DRAWINGS, MOST_COVARIATES
from ctxnorm.jobs.audit.result import AuditResult
from ctxnorm.jobs.audit.text import cautions, legend, score_tables
from ctxnorm.report.page import render
from ctxnorm.report.style import figure_files


def page_files(result: AuditResult) -> dict[str, bytes]:
    """report.html, and each of its figures as PNG and PDF."""
    files: dict[str, bytes] = {}
    for name, draw in DRAWINGS.items():
        files |= figure_files(name, draw(result))
    return files | {"report.html": _render("audit.html.jinja", result, files).encode()}


def notebook_html(result: AuditResult) -> str:
    return _render("audit-notebook.html.jinja", result, {})


def _render(template: str, result: AuditResult, files: Mapping[str, bytes]) -> str:
    return render(
        template,
        files,
        run=result.run,
        summary=result.summary,
        scores=score_tables(result),
        legend=legend(result),
        cautions=cautions(result),
        most_covariates=MOST_COVARIATES,
    )
