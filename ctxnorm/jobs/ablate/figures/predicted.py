"""The figure of predicted against true values, for a numeric outcome."""

import math

import numpy as np
from matplotlib.figure import Figure

from ctxnorm.jobs.ablate.figures.selection import contrasts, predictions_of
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report import words
from ctxnorm.report.panels import panels, row_name
from ctxnorm.report.style import BLUE, GREY, VERMILION, literal, styled

_MOST_POINTS = 3000


@styled()
def predicted_figure(findings: Findings) -> Figure:
    """For each classifier, the test rows' predictions without and with the strategies."""
    rows, measure = [row for pair in contrasts(findings) for row in pair], findings.measure
    scores = findings.table.set_index(["classifier", "variant"])[measure.name]
    shown = {row: predictions_of(findings, row).drop_duplicates("row") for row in rows}
    true = shown[rows[0]]["true"]
    step, reach = math.ceil(len(true) / _MOST_POINTS), (np.ptp(true) or 1) / 4
    # One wild prediction would otherwise flatten all the others.
    low, high = true.min() - reach, true.max() + reach
    figure, grid = panels(len(rows), 3.0, most_columns=2, sharex=True, sharey=True)
    for axes, row in zip(grid, rows, strict=True):
        x, y = shown[row][["true", "predicted"]].to_numpy()[::step].T
        is_inside = (low <= y) & (y <= high)
        alpha = 0.7 if len(x) < 300 else 0.35
        axes.scatter(x[is_inside], y[is_inside], s=9, color=BLUE, alpha=alpha, linewidths=0)
        for edge, marker, is_past in ((low, "v", y < low), (high, "^", y > high)):
            axes.plot(x[is_past], [edge] * is_past.sum(), marker, color=VERMILION, markersize=4)
        axes.plot(*[[true.min(), true.max()]] * 2, color=GREY, linewidth=1)
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        score = literal(f"{words.short_name(measure)} {measure.shown(scores[row])}")
        axes.set_title(f"{row_name(row)}\n{score}")
    target = literal(findings.run["data"]["target"], limit=40)
    cut = f" (one in {step} of the test rows)" if step > 1 else ""
    figure.supxlabel(f"True {target}{cut}")
    figure.supylabel(f"Predicted {target}")
    return figure
