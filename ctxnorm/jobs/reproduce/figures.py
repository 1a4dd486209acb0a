"""Our accuracies beside the paper's, as figures."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ctxnorm.engine.controls import is_control
from ctxnorm.report.style import (
    BLUE,
    GREY,
    VERMILION,
    WIDTH,
    intervals,
    named_rows,
    new_figure,
    shared_legend,
    styled,
)

_PAPER: dict[str, Any] = {
    "s": 60,
    "marker": "D",
    "facecolors": "none",
    "edgecolors": VERMILION,
    "zorder": 3,
}
_PAPER_LABEL = "published by Turney (1993)"


@styled()
def published_figure(accuracies: pd.DataFrame) -> Figure:
    """Each figure of the paper beside ours, and how far chance alone could part them."""
    rows = accuracies.dropna(subset="paper")
    names = rows["study"] + ": " + rows["classifier"] + ", " + rows["variant"]
    figure, (axes,) = named_rows([""], names.tolist())
    figure.set_figwidth(WIDTH)
    at, ours, reach = range(len(rows)), 100 * rows["accuracy"], 100 * rows["chance"]
    label = "ours, with the reach of chance"
    intervals(axes, at, ours, ours - reach, ours + reach, color=BLUE, label=label)
    axes.scatter(100 * rows["paper"], at, label=_PAPER_LABEL, **_PAPER)
    axes.locator_params(axis="x", nbins=8, steps=[1, 5, 10])
    figure.supxlabel("Accuracy (%)")
    shared_legend(figure)
    return figure


@styled()
def study_figure(comparison: pd.DataFrame, title: str) -> Figure:
    """Every variant of one study beside the paper and the controls."""
    panels = comparison.groupby("classifier", sort=False)
    figure = new_figure(2.2 + 2.6 * len(panels), 4.4)
    axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (classifier, rows) in zip(axes, panels, strict=True):
        rows = rows.reset_index(drop=True)
        controls = rows["variant"].map(is_control)
        for label, part, colour, marker in (
            ("ours, with 95% interval", rows[~controls], BLUE, "o"),
            ("controls, which use no real context", rows[controls], GREY, "s"),
        ):
            margins = [part["accuracy"] - part["ci_low"], part["ci_high"] - part["accuracy"]]
            style = {"color": colour, "marker": marker, "markersize": 4, "linestyle": ""}
            panel.errorbar(part["accuracy"], part.index, xerr=margins, label=label, **style)
        panel.scatter(rows["paper"], rows.index, label=_PAPER_LABEL, **_PAPER)
        panel.axhline(controls.idxmax() - 0.5, color=GREY, linewidth=0.5)
        panel.set_yticks(rows.index, rows["variant"])
        panel.set(title=classifier, xlabel="accuracy", ylim=(len(rows) - 0.4, -0.6))
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.grid(axis="x")
    figure.suptitle(title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
