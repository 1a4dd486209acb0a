"""A study's accuracies beside the paper's figures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ctxnorm.engine.controls import is_control
from ctxnorm.jobs.reproduce.published import Published
from ctxnorm.report.style import BLUE, GREY, VERMILION, new_figure, styled


def beside_paper(table: pd.DataFrame, published: Published) -> pd.DataFrame:
    """Our accuracy and interval for every row, and the paper's figure where we have one."""
    keys = zip(table["classifier"], table["variant"], strict=True)
    ours = table[["classifier", "variant", "accuracy", "ci_low", "ci_high"]]
    return ours.assign(paper=[published.get(key, np.nan) for key in keys])


def comparison_text(comparison: pd.DataFrame) -> str:
    lines = ["Beside the figures published by Turney (1993):"]
    lines += [
        f"  {row.classifier:<8} {row.variant:<24} paper {row.paper:.0%}   ours {row.accuracy:.1%}"
        for row in comparison.dropna(subset="paper").itertuples()
    ]
    return "\n".join(lines)


@styled()
def comparison_figure(comparison: pd.DataFrame, title: str) -> Figure:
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
        panel.scatter(
            rows["paper"],
            rows.index,
            s=60,
            marker="D",
            facecolors="none",
            edgecolors=VERMILION,
            label="published by Turney (1993)",
            zorder=3,
        )
        panel.axhline(controls.idxmax() - 0.5, color=GREY, linewidth=0.5)
        panel.set_yticks(rows.index, rows["variant"])
        panel.set(title=classifier, xlabel="accuracy", ylim=(len(rows) - 0.4, -0.6))
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.grid(axis="x")
    figure.suptitle(title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
