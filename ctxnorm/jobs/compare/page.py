"""A comparison as one HTML page that needs no other file, and its short form for a notebook."""

from collections.abc import Mapping

from ctxnorm.jobs.compare import text
from ctxnorm.jobs.compare.figures import DRAWINGS
from ctxnorm.jobs.compare.result import ComparisonResult
from ctxnorm.report.page import render
from ctxnorm.report.style import figure_files


def page_files(result: ComparisonResult) -> dict[str, bytes]:
    """report.html, and each of its figures as PNG and PDF."""
    files: dict[str, bytes] = {}
    has_content = {"ranks": result.ranks["mean_rank"], "gains": result.scores["gain"]}
    for name, draw in DRAWINGS.items():
        if has_content[name].notna().any():
            files |= figure_files(name, draw(result))
    return files | {"report.html": _render("comparison.html.jinja", result, files).encode()}


def notebook_html(result: ComparisonResult) -> str:
    return _render("comparison-notebook.html.jinja", result, {})


def _render(template: str, result: ComparisonResult, files: Mapping[str, bytes]) -> str:
    return render(
        template,
        files,
        run=result.run,
        ranks=text.rank_table(result, with_times=True),
        rank_legend=text.rank_legend(result),
        scores=text.score_tables(result),
        score_legend=text.SCORE_LEGEND,
        diagram_legend=text.DIAGRAM_LEGEND,
        failures=text.failures(result),
        notes=[*text.disclosures(result), *result.run["notes"]],
    )
