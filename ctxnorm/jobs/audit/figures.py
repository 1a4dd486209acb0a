"""An audit's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from ctxnorm.report.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALETTE,
    PURPLE,
    WIDTH,
    intervals,
    literal,
    named_rows,
    new_figure,
    shared_legend,
    styled,
    two_lines,
)
from ctxnorm.statistics.measures import MEASURES

_MARKERS = "o^sD"
_REFERENCES = {
    "chance": ("chance", GREY, ":"),
    "covariates_alone": ("covariates alone", ORANGE, "--"),
    "perfect": ("perfect correction", GREEN, "-"),
    "noise": ("corrected noise", PURPLE, "-."),
}


@styled()
def scores_figure(context: pd.DataFrame, covariates: pd.DataFrame, data: dict[str, Any]) -> Figure:
    """How well each table tells the context and each covariate, beside the references."""
    parts = {data["context"]: context.assign(measure="balanced_accuracy")}
    parts |= dict(list(covariates.groupby("covariate", sort=False)))
    names = list(map(two_lines, context["table"]))
    figure, grid = named_rows(list(parts), names, spare=0.2, is_tall=True)
    for axes, rows in zip(grid, parts.values(), strict=True):
        first = rows.iloc[0]
        for column, (label, colour, line) in _REFERENCES.items():
            if pd.notna(first.get(column)):
                axes.axvline(first[column], color=colour, ls=line, lw=1.2, label=label)
        for at, row in enumerate(rows.itertuples()):
            colour = BLUE if at else BLACK
            intervals(axes, [at], [row.score], [row.ci_low], [row.ci_high], color=colour)
        aim = "should fall" if axes is grid[0] else "should stay"
        axes.set_xlabel(f"{MEASURES[first.measure].label} ({aim})", fontsize=8)
        axes.locator_params(axis="x", nbins=5)
        axes.grid(False)
    shared_legend(figure)
    return figure


@styled()
def variance_figure(context: pd.DataFrame, variance: pd.DataFrame, data: dict[str, Any]) -> Figure:
    """Each feature's share of variance due to the context, on a row for each table."""
    figure, (axes,) = named_rows([""], list(map(two_lines, context["table"])), is_tall=True)
    for at, (_, rows) in enumerate(variance.groupby("table", sort=False)):
        shares, colour = rows["share"].dropna().to_numpy(), BLUE if at else BLACK
        # Evenly through the ranks, so that the extremes are among the dots.
        shown = np.sort(shares)[np.linspace(0, len(shares) - 1, min(len(shares), 600), dtype=int)]
        jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(shown))
        axes.scatter(shown, at + jitter, s=7, color=colour, alpha=0.4, linewidths=0)
        if len(shares):
            axes.vlines(shares.mean(), at - 0.4, at + 0.4, color=ORANGE, lw=2, label="mean")
    axes.axvline(0, color=GREY, ls=":", lw=1.2, label="chance")
    perfect = context["perfect_share"].iloc[0]
    axes.axvline(perfect, color=GREEN, lw=1.2, label="perfect correction", zorder=0.9)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    beyond = ", beyond the covariates" if data["covariates"] else ""
    axes.set_xlabel(f"share of variance due to {literal(data['context'], limit=24)}{beyond}")
    shared_legend(figure)
    return figure


@styled()
def components_figure(components: pd.DataFrame, samples: pd.DataFrame) -> Figure:
    """A row for each variable, with its key at the right, and a column for each table."""
    n_tables = components["table"].nunique()
    width = max(WIDTH, 1.6 * (n_tables + 1))
    side = min(2.6, (width - 1.9) / n_tables)
    figure = new_figure(width, samples.shape[1] * (side + 0.1) + 0.5)
    grid = figure.subplots(
        samples.shape[1], n_tables + 1, squeeze=False, width_ratios=[*[side] * n_tables, 1.9]
    )
    # Shuffled, so that the last context of a sorted table does not cover the others.
    order = np.random.default_rng(0).permutation(len(samples))
    for (*row, key), (_, variable) in zip(grid, samples.iloc[order].items(), strict=True):
        tables = components.groupby("table", sort=False)
        for axes, (name, points) in zip(row, tables, strict=True):
            _scatter(axes, points[["pc1", "pc2"]].to_numpy()[order], variable)
            axes.set_xlabel(f"PC1 ({points['pc1_share'].iloc[0]:.0%})", fontsize=8)
            axes.set_ylabel(f"PC2 ({points['pc2_share'].iloc[0]:.0%})", fontsize=8)
            axes.set(xticks=[], yticks=[])
            if key is grid[0, -1]:
                axes.set_title(two_lines(name, 18))
        _key(key, row[-1], variable)
    return figure


def _scatter(axes: Axes, points: np.ndarray, variable: pd.Series) -> None:
    style = {"s": np.clip(2000 / len(points), 5, 22), "linewidths": 0, "alpha": 0.8}
    if variable.dtype != "category":
        axes.scatter(points[:, 0], points[:, 1], c=variable, cmap="viridis", **style)
        return
    shapes, colours = np.divmod(variable.cat.codes.to_numpy(), len(PALETTE))
    for at, marker in enumerate(_MARKERS):
        if (has := shapes % len(_MARKERS) == at).any():
            own = np.array(PALETTE)[colours[has]]
            axes.scatter(points[has, 0], points[has, 1], c=own, marker=marker, **style)


def _key(key: Axes, beside: Axes, variable: pd.Series) -> None:
    key.set_axis_off()
    title = literal(variable.name, limit=24)
    if variable.dtype != "category":
        bar = key.inset_axes((0.05, 0.1, 0.07, 0.8))
        key.figure.colorbar(beside.collections[0], cax=bar, label=title)
        return
    labels = variable.cat.categories
    if len(labels) > len(PALETTE) * len(_MARKERS):
        key.text(0, 0.5, f"{title}\n{len(labels):,} values", va="center")
        return
    marks = [
        Line2D([], [], ls="", ms=4, mew=0, color=PALETTE[colour], marker=_MARKERS[shape])
        for shape, colour in (divmod(at, len(PALETTE)) for at in range(len(labels)))
    ]
    is_long = len(labels) > len(PALETTE)
    legend = key.legend(
        marks,
        [literal(label, limit=13 if is_long else 22) for label in labels],
        title=title,
        loc="center left",
        alignment="left",
        ncols=2 if is_long else 1,
        fontsize=6 if is_long else 8,
        labelspacing=0.25,
        columnspacing=0.6,
        handlelength=0.8,
        handletextpad=0.3,
        borderaxespad=0,
    )
    legend.set_in_layout(False)
