"""A comparison's figures: the critical-difference diagram, and the gains on each table."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctxnorm.jobs.compare.ranking import WILCOXON, place_name
from ctxnorm.report import style, words
from ctxnorm.statistics.paired_tests import ALPHA


def cliques(ranks: pd.DataFrame, tests: pd.DataFrame) -> list[tuple[int, int]]:
    """The longest runs of neighbours in rank of which no two are told apart."""
    names = ranks.dropna(subset="mean_rank")["method"].tolist()
    clear = tests[(tests["test"] == WILCOXON) & (tests["p_holm"] < ALPHA)]
    apart = {frozenset(pair) for pair in zip(clear["method"], clear["against"], strict=True)}
    runs: list[tuple[int, int]] = []
    for first in range(len(names)):
        last = first
        while last + 1 < len(names) and not any(
            frozenset((name, names[last + 1])) in apart for name in names[first : last + 1]
        ):
            last += 1
        if last > first and not (runs and runs[-1][1] >= last):
            runs.append((first, last))
    return runs


@style.styled()
def ranks_figure(methods: pd.DataFrame, tests: pd.DataFrame, run: dict[str, Any]) -> Figure:
    """The critical-difference diagram: mean ranks, and a bar over each clique."""
    ranked = methods.dropna(subset="mean_rank")
    ranks, count, runs = ranked["mean_rank"].to_numpy(), len(ranked), cliques(methods, tests)
    half, top = math.ceil(count / 2), 1 + 0.55 * len(runs)
    figure = style.new_figure(style.WIDTH, 0.85 + 0.24 * (top + half))
    axes = figure.subplots()
    margin = 0.04 * (count - 1)
    for at, (name, rank) in enumerate(zip(ranked["method"], ranks, strict=True)):
        is_left = at < half
        height = top + (at if is_left else count - 1 - at)
        end = 1 - margin if is_left else count + margin
        colour = style.VERMILION if name == run["baseline"] else style.BLACK
        axes.plot([rank, rank, end], [0, height, height], color=colour, lw=0.9, clip_on=False)
        label = style.literal(name, limit=36)
        axes.annotate(
            f"{label}  {rank:.2f}" if is_left else f"{rank:.2f}  {label}",
            (end, height),
            xytext=(-4 if is_left else 4, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
            color=colour,
            annotation_clip=False,
        )
    for level, (first, last) in enumerate(runs):
        ends = [ranks[first] - margin / 4, ranks[last] + margin / 4]
        axes.plot(ends, [0.6 + 0.55 * level] * 2, color=style.BLUE, lw=4, clip_on=False, zorder=3)
    axes.set(xlim=(1, count), ylim=(top + half - 0.6, 0), yticks=[])
    axes.set_xticks(range(1, count + 1, 1 + count // 21))
    axes.xaxis.set_ticks_position("top")
    axes.xaxis.set_label_position("top")
    axes.set_xlabel(f"Mean rank over {words.counted(len(run['ranked_on']), 'table')}")
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    return figure


@style.styled()
def gains_figure(scores: pd.DataFrame, ranks: pd.DataFrame, baseline: str) -> Figure:
    """A panel for each table, with a mark for each of its class mixes."""
    names = [name for name in ranks["method"] if name != baseline]
    scores = scores[scores["method"] != baseline]
    mixes = scores["class_mix"].unique().tolist()
    by_table = list(scores.groupby("table", sort=False))
    row_height = 0.2 if len(mixes) < 3 else 0.3
    figure, grid = style.panels(
        len(by_table), 0.7 + row_height * len(names), most_columns=3, sharey=True
    )
    grid[0].set_yticks(range(len(names)), [style.literal(name, limit=30) for name in names])
    grid[0].set_ylim(len(names) - 0.5, -0.5)
    for axes, (table, own) in zip(grid, by_table, strict=True):
        measure = words.measure_named(own["measure"].iloc[0])
        present = own["class_mix"].unique()
        shifts = np.linspace(-0.45, 0.45, len(present) + 2)[1:-1]
        for mix, shift in zip(present, shifts, strict=True):
            part = own[own["class_mix"] == mix]
            values = (words.scale(measure) * part[c] for c in ("gain", "gain_low", "gain_high"))
            at = mixes.index(mix)
            look = {"color": style.PALETTE[at % 6], "marker": "osD^vP"[at % 6], "markersize": 3.5}
            rows = part["method"].map(names.index) + shift
            style.intervals(axes, rows, *values, label=mix, **look)
        for name in own["method"][own["failure"] != ""].unique():
            place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
            axes.text(0.03, names.index(name), "failed", color=style.GREY, **place)
        axes.axvline(0, color=style.GREY, linewidth=0.8)
        title = place_name(table, present[0]) if len(mixes) == 1 else table
        axes.set_title(style.two_lines(title, 28))
        axes.set_xlabel(measure.gain_unit.removeprefix("in "))
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(axis="x")
    figure.supxlabel(f"Gain over {style.literal(baseline, limit=40)}; to the right is better")
    if len(mixes) > 1:
        style.shared_legend(figure)
    return figure


@style.styled()
def reliability_figure(curves: dict[str, Any]) -> Figure:
    """A panel for each table and class mix, with a line for each method."""
    panels = {
        style.two_lines(place_name(table, mix), 28): {
            name: pd.DataFrame(columns) for name, columns in by_method.items()
        }
        for table, by_mix in curves.items()
        for mix, by_method in by_mix.items()
    }
    return style.reliability_figure(panels)
