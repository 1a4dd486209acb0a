"""The score in each context, as a figure and as a table."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from ctxnorm.jobs.ablate.figures.selection import (
    AFTER,
    BEFORE,
    TWIN,
    Row,
    comparisons,
    predictions_of,
)
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report import words
from ctxnorm.report.panels import (
    PART_COLOURS,
    intervals,
    named_rows,
    panels,
    row_name,
    shared_legend,
    two_lines,
)
from ctxnorm.report.style import BLUE, GREY, literal, styled
from ctxnorm.report.tables import Column, TextTable
from ctxnorm.statistics.measures import MEASURES, REGRESS, Measure
from ctxnorm.statistics.paired_tests import ALPHA, wilson_interval

_MOST_NAMED_CONTEXTS = 30
_MOST_LISTED_CONTEXTS = 1000


class ByContext(NamedTuple):
    #: Accuracy or mean absolute error. Others, such as AUC or R², fail in a small context.
    measure: Measure
    #: The distinct test rows of each context.
    sizes: pd.Series
    #: For each compared row: score, low and high, by context.
    scores: dict[Row, pd.DataFrame]

    @property
    def is_named(self) -> bool:
        return len(self.sizes) <= _MOST_NAMED_CONTEXTS


def scores_by_context(findings: Findings) -> ByContext:
    """The intervals count a row once, however many seeds and repeats predicted it."""
    is_numeric, scores = findings.measure.task == REGRESS, {}
    for row in dict.fromkeys(row for parts in comparisons(findings) for row in parts.values()):
        own = predictions_of(findings, row)
        true, predicted = own["true"], own["predicted"]
        terms = (true - predicted).abs() if is_numeric else true == predicted
        score = terms.groupby(own["context"], observed=True).mean()
        of_rows = terms.groupby([own["context"], own["row"]], observed=True).mean()
        by_context = of_rows.groupby("context", observed=True)
        # Every variant is tested on the same rows.
        sizes = by_context.size()
        if is_numeric:
            margin = stats.t.ppf(1 - ALPHA / 2, sizes - 1) * by_context.sem()
            low, high = (score - margin).clip(lower=0), score + margin
        else:
            low, high = wilson_interval(score, sizes)
        scores[row] = pd.DataFrame({"score": score, "low": low, "high": high})
    return ByContext(MEASURES["mae" if is_numeric else "accuracy"], sizes, scores)


def context_table(by_context: ByContext) -> TextTable:
    measure, sizes, scores = by_context
    shown = sizes.rank(method="first", ascending=False) <= _MOST_LISTED_CONTEXTS
    columns = [
        Column("context", list(sizes.index[shown])),
        Column("rows", [str(size) for size in sizes[shown]]),
        *(
            Column(row.variant, list(map(measure.shown, own["score"][shown])), row.classifier)
            for row, own in scores.items()
        ),
    ]
    which = "each context" if shown.all() else f"the {shown.sum()} largest of {len(sizes)} contexts"
    return TextTable(f"{words.axis_name(measure)} in {which}", columns, [""] * shown.sum(), {})


@styled()
def contexts_figure(findings: Findings) -> Figure:
    """The score in each context, without and with the strategies."""
    by_context = scores_by_context(findings)
    draw = _as_rows if by_context.is_named else _as_points
    return draw(comparisons(findings), by_context)


def _as_rows(compared: list[dict[str, Row]], by_context: ByContext) -> Figure:
    measure, sizes, scores = by_context
    names = [f"{literal(name, limit=28)} (n = {size})" for name, size in sizes.items()]
    titles = [parts[AFTER].classifier for parts in compared]
    figure, grid = named_rows(titles, names, spare=0.6, is_tall=True)
    for axes, parts in zip(grid, compared, strict=True):
        for at in range(1, len(sizes), 2):
            axes.axhspan(at - 0.5, at + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
        for place, (part, row) in enumerate(parts.items()):
            at_rows = np.arange(len(sizes)) + 0.27 * (place - (len(parts) - 1) / 2)
            values = words.scale(measure) * scores[row].to_numpy().T
            style = {"color": PART_COLOURS[part], "marker": "s" if part == TWIN else "o"}
            intervals(axes, at_rows, *values, markersize=3.5, label=part, **style)
        label = parts[AFTER].variant
        if parts[BEFORE].classifier != parts[AFTER].classifier:
            label += f" against {parts[BEFORE]}"
        axes.set_xlabel(two_lines(label, max(18, 64 // min(len(compared), 4))))
        axes.set_xlim(_limits(by_context))
        if measure.is_accuracy:
            axes.set_xticks([0, 50, 100] if len(compared) > 2 else [0, 25, 50, 75, 100])
    figure.supxlabel(f"{words.axis_name(measure)} in each context, with 95% interval")
    shared_legend(figure)
    return figure


def _as_points(compared: list[dict[str, Row]], by_context: ByContext) -> Figure:
    measure, sizes, scores = by_context
    limits = _limits(by_context)
    figure, grid = panels(len(compared), 3.8, most_columns=2)
    for axes, parts in zip(grid, compared, strict=True):
        rows = parts[BEFORE], parts[AFTER]
        before, after = (words.scale(measure) * scores[row]["score"].to_numpy() for row in rows)
        # Small contexts have few possible scores, so many fall on the same spot.
        spots = sizes.groupby([before, after]).sum()
        x, y = (spots.index.get_level_values(level) for level in (0, 1))
        axes.scatter(x, y, s=4 + 90 * spots / spots.max(), color=BLUE, alpha=0.5, linewidths=0)
        axes.plot(limits, limits, color=GREY, linewidth=1, zorder=0)
        gains = np.where(np.isclose(after, before, 1e-9, 0), 0, measure.sign * (after - before))
        axes.set_title(f"{(gains > 0).sum()} contexts gain, {(gains < 0).sum()} lose")
        axes.set(xlabel=row_name(rows[0]), ylabel=row_name(rows[1]), xlim=limits, ylim=limits)
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    figure.supxlabel(
        f"{words.axis_name(measure)} in each of {len(sizes)} contexts; larger dots hold more rows"
    )
    return figure


def _limits(by_context: ByContext) -> tuple[float, float]:
    if by_context.measure.is_accuracy:
        return -4, 104
    most = pd.concat(by_context.scores.values()).max()
    # The interval of a context of two rows would otherwise flatten all the others.
    reach = np.fmin(most["high"], 1.5 * most["score"]) if by_context.is_named else most["score"]
    top = float(reach) or 1.0
    return -0.04 * top, 1.04 * top
