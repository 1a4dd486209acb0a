"""The report as one HTML page that needs no other file, and its short form for a notebook."""

import base64
from collections.abc import Callable, Mapping
from itertools import starmap
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from ctxnorm.core.messages import printable
from ctxnorm.engine.workers import run_in_workers
from ctxnorm.jobs.ablate.figures.confusion import confusion_figure
from ctxnorm.jobs.ablate.figures.contexts import context_table, contexts_figure, scores_by_context
from ctxnorm.jobs.ablate.figures.features import profiles_figure, weights_figure
from ctxnorm.jobs.ablate.figures.predicted import predicted_figure
from ctxnorm.jobs.ablate.figures.roc import roc_figure, scored_comparisons
from ctxnorm.jobs.ablate.figures.scores import accuracy_figure, effects_figure, verdicts_figure
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report import words
from ctxnorm.report.style import figure_files
from ctxnorm.report.tables import effect_tables, legend, score_tables, twin_legend, verdict_tables
from ctxnorm.statistics.measures import REGRESS


def page_files(findings: Findings, jobs: int = 1) -> dict[str, bytes]:
    """report.html, and each of its figures as PNG and PDF, drawn in `jobs` processes."""
    is_numeric = findings.measure.task == REGRESS
    drawings = {
        "verdicts": (verdicts_figure, bool(verdict_tables(findings))),
        "accuracy": (accuracy_figure, True),
        "effects": (effects_figure, not findings.effects.empty),
        "contexts": (contexts_figure, True),
        "roc": (roc_figure, bool(scored_comparisons(findings))),
        "confusion": (confusion_figure, not is_numeric),
        "predicted": (predicted_figure, is_numeric),
        "weights": (weights_figure, not findings.weights.empty),
        "profiles": (profiles_figure, not findings.profiles.empty),
    }
    files: dict[str, bytes] = {}
    tasks = [
        (name, draw, findings) for name, (draw, has_content) in drawings.items() if has_content
    ]
    for drawn in run_in_workers(jobs, _drawn, tasks) if jobs != 1 else starmap(_drawn, tasks):
        files |= drawn
    by_context = scores_by_context(findings)
    page = _render(
        "report.html.jinja",
        findings,
        files,
        is_numeric=is_numeric,
        by_context=by_context,
        context_table=context_table(by_context),
    )
    return files | {"report.html": page.encode()}


def _drawn(name: str, draw: Callable[[Findings], Figure], findings: Findings) -> dict[str, bytes]:
    return figure_files(name, draw(findings))


def notebook_html(findings: Findings) -> str:
    """The answer, verdicts and tables, with styles that reach nothing else in the notebook."""
    return _render("notebook.html.jinja", findings, {})


def render(template: str, files: Mapping[str, bytes], **values: Any) -> str:
    """A template with its values escaped, and the PNG files as its `images`."""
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
        images={
            name.removesuffix(".png"): base64.b64encode(content).decode()
            for name, content in files.items()
            if name.endswith(".png")
        },
        **values,
    )


def _render(template: str, findings: Findings, files: Mapping[str, bytes], **more: Any) -> str:
    return render(
        template,
        files,
        run=findings.run,
        answer=findings.answer,
        measure=findings.measure,
        has_twins=words.has_twins(findings),
        gains=verdict_tables(findings),
        twin_legend=twin_legend(findings),
        verdicts=list(findings.verdicts.itertuples()),
        scores=score_tables(findings),
        effects=effect_tables(findings),
        legend=legend(findings),
        questions=words.questions_of_tests(findings),
        heading=words.heading,
        **more,
    )
