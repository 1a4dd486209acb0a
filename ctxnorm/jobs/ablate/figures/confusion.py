"""The figure of confusion matrices."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctxnorm.jobs.ablate.figures.selection import Row, contrasts, predictions_of
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report.panels import label_columns, panels, row_name, thinned_ticks
from ctxnorm.report.style import BLACK, SEQUENTIAL, styled

_MOST_CLASSES = 150
_MOST_NUMBERED_CLASSES = 12
_MOST_TICKS = 15


@styled()
def confusion_figure(findings: Findings) -> Figure:
    """For each classifier, where each class's rows go without and with the strategies."""
    rows = [row for pair in contrasts(findings) for row in pair]
    classes = pd.Index(findings.run["data"]["classes"])
    sizes = predictions_of(findings, rows[0])["true"].value_counts().reindex(classes, fill_value=0)
    shown = classes[np.sort(np.argsort(-sizes.to_numpy(), kind="stable")[:_MOST_CLASSES])]
    at, names = thinned_ticks(shown, _MOST_TICKS, limit=16)
    height = min(1.5 + 0.2 * len(shown), 3.3) + 0.04 * max(map(len, names))
    figure, grid = panels(len(rows), height, most_columns=2, sharex=True, sharey=True)
    for axes, row in zip(grid, rows, strict=True):
        percents = confusion_percents(findings, row, shown)
        image = axes.imshow(
            percents, cmap=SEQUENTIAL, vmin=0, vmax=100, interpolation="none", aspect="auto"
        )
        if len(shown) <= _MOST_NUMBERED_CLASSES:
            _number_cells(axes, percents)
        axes.set_title(row_name(row))
        axes.set_yticks(at, names, fontsize=8)
        label_columns(axes, at, names, room=48)
        axes.spines[:].set_visible(True)
    figure.colorbar(image, ax=grid[:2], label="% of the true class")
    cut = f" (the {len(shown)} largest of {len(classes)})" if len(shown) < len(classes) else ""
    figure.supxlabel(f"Predicted class{cut}")
    figure.supylabel("True class")
    return figure


def confusion_percents(findings: Findings, row: Row, classes: pd.Index) -> np.ndarray:
    """True classes down, predicted across. A class that was never tested has a row of NaN."""
    predictions = predictions_of(findings, row)
    counts = np.zeros((len(classes) + 1, len(classes) + 1))
    # Any other class gets the position -1, which is the spare row and column.
    np.add.at(counts, tuple(classes.get_indexer(predictions[n]) for n in ("true", "predicted")), 1)
    totals = counts.sum(axis=1, keepdims=True)
    return (100 * counts / np.where(totals > 0, totals, np.nan))[:-1, :-1]


def _number_cells(axes: Axes, percents: np.ndarray) -> None:
    for true, predicted in np.argwhere(percents > 0):
        value = percents[true, predicted]
        axes.text(
            predicted,
            true,
            f"{value:.0f}" if value >= 1 else "<1",
            color="white" if value > 60 else BLACK,
            fontsize=7 if len(percents) > 6 else 9,
            ha="center",
            va="center",
            in_layout=False,
        )
