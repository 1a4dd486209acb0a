"""The figure of ROC curves, from the scores that are stored with the predictions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import rankdata
from sklearn.metrics import auc, roc_curve

from ctxnorm.jobs.ablate.figures.selection import (
    AFTER,
    BEFORE,
    TWIN,
    Row,
    comparisons,
    predictions_of,
)
from ctxnorm.jobs.ablate.findings import Findings, score_columns
from ctxnorm.report.panels import PART_COLOURS, panels, row_name, shared_legend
from ctxnorm.report.style import GREY, literal, styled

_MOST_SEPARATE_CLASSES = 3
_DASHES = {BEFORE: "--", TWIN: "-", AFTER: "-"}
# Curves are averaged at these false positive rates, which also bounds the size of the PDF.
_RATES = np.linspace(0, 1, 501)


def scored_comparisons(findings: Findings) -> list[dict[str, Row]]:
    """Of `comparisons`, the rows that have a curve, where the fullest variant has one."""
    columns = score_columns(findings.run["data"]["classes"])
    if not columns or columns[0] not in findings.predictions or len(_tested(findings)) < 2:
        return []
    scored = [
        {
            part: row
            for part, row in parts.items()
            if predictions_of(findings, row)[columns].notna().to_numpy().all()
        }
        for parts in comparisons(findings)
    ]
    return [parts for parts in scored if AFTER in parts]


@styled()
def roc_figure(findings: Findings) -> Figure:
    """For each classifier: none, the twin and all strategies. A few classes get a panel each."""
    classes, tested = findings.run["data"]["classes"], _tested(findings)
    views = {f"mean over {len(tested)} classes": tested}
    if len(classes) == 2:
        views = {f"positive class: {literal(classes[1], limit=18)}": [1]}
    elif len(tested) <= _MOST_SEPARATE_CLASSES:
        views = {f"{literal(classes[at], limit=16)} against the rest": [at] for at in tested}
    cells = [(parts, view) for parts in scored_comparisons(findings) for view in views]
    height = 2.7 if len(views) > 2 else 3.7
    figure, grid = panels(len(cells), height, most_columns=max(len(views), 2), sharey=True)
    for axes, (parts, view) in zip(grid, cells, strict=True):
        lines, areas = [], []
        for part, row in parts.items():
            found, area = mean_curve(findings, row, views[view])
            style: dict[str, Any] = {
                "color": PART_COLOURS[part],
                "linestyle": _DASHES[part],
                "label": part,
            }
            # None is often close to the twin, and its dashes let both show.
            lines += axes.plot([0, *_RATES], [0, *found], zorder=2 + (part == BEFORE), **style)
            areas.append(f"AUC {area:.3f}")
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6, zorder=0)
        axes.legend(lines, areas, loc="lower right", fontsize=8)
        title = row_name(parts[AFTER])
        if BEFORE in parts and parts[BEFORE].classifier != parts[AFTER].classifier:
            title += f" against {row_name(parts[BEFORE])}"
        axes.set_title(f"{title}\n{view}", fontsize=9)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    figure.supxlabel("False positive rate")
    figure.supylabel("True positive rate")
    shared_legend(figure)
    return figure


def mean_curve(findings: Findings, row: Row, positives: list[int]) -> tuple[np.ndarray, float]:
    """True positive rates and the exact area, as means over the seeds and the given classes."""
    classes = findings.run["data"]["classes"]
    columns, curves, areas = score_columns(classes), [], []
    for _, own in predictions_of(findings, row).groupby("seed"):
        truth = pd.Index(classes).get_indexer(own["true"])
        for at in positives:
            # Ranks, since scikit-learn refuses an infinite decision value.
            false, true, _ = roc_curve(truth == at, rankdata(own[columns[at]]))
            curves.append(np.interp(_RATES, false, true))
            areas.append(auc(false, true))
    return np.mean(curves, axis=0), float(np.mean(areas))


def _tested(findings: Findings) -> list[int]:
    """The positions of the classes that have test rows."""
    classes = pd.Index(findings.run["data"]["classes"])
    return sorted(classes.get_indexer(findings.predictions["true"].unique()).tolist())
