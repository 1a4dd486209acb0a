"""Figures of the scores: every variant, the effects, and each context."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctxnorm.evaluation.judging.controls import GLOBAL, NONE, is_control
from ctxnorm.evaluation.judging.findings import Findings
from ctxnorm.evaluation.judging.summary import SYNERGY
from ctxnorm.report.panels import intervals, named_rows, panels, row_name, shared_legend, two_lines
from ctxnorm.report.selection import Row, accuracy_by_context, contrasts, shown_variants
from ctxnorm.report.style import BLACK, BLUE, GREEN, GREY, ORANGE, VERMILION, literal, styled
from ctxnorm.report.words import score_name, scoring

MOST_NAMED_CONTEXTS = 30
_MARKS = {
    "no strategy": (BLACK, "o"),
    "strategies": (BLUE, "o"),
    "controls": (ORANGE, "s"),
    "other classifier": (GREEN, "D"),
}


@styled()
def accuracy_figure(findings: Findings) -> Figure:
    """Each variant's score and interval beside the controls, in a panel for each classifier.

    A classifier with a single variant gets no panel: it is a row in each of the others.
    """
    table, score = findings.table, scoring(findings)
    is_lone = table.groupby("classifier")["variant"].transform("size") == 1
    is_lone &= not is_lone.all()
    lone = table[is_lone].assign(kind="other classifier")
    lone["variant"] = [str(Row(*key)) for key in lone[["classifier", "variant"]].to_numpy()]
    full = table[~is_lone].assign(kind=lambda rows: rows["variant"].map(_kind))
    variants = list(full["variant"].unique())
    shown = [name for name in shown_variants(findings) if name in variants]
    positions = {name: at for at, name in enumerate([*shown, *lone["variant"]])}

    classifiers = list(full["classifier"].unique())
    figure, grid = named_rows(classifiers, [two_lines(name) for name in positions])
    for axes, classifier in zip(grid, classifiers, strict=True):
        own = full[(full["classifier"] == classifier) & full["variant"].isin(shown)]
        for kind, rows in pd.concat([own, lone]).groupby("kind", sort=False):
            colour, marker = _MARKS[kind]
            values = 100 * rows[[score, "ci_low", "ci_high"]].to_numpy().T
            at = rows["variant"].map(positions)
            intervals(axes, at, *values, color=colour, marker=marker, label=kind)
        for variant, colour, dashes in ((NONE, GREY, "--"), (GLOBAL, ORANGE, ":")):
            for value in 100 * own.loc[own["variant"] == variant, score]:
                axes.axvline(value, color=colour, linestyle=dashes, linewidth=1, zorder=1)
        if axes is not grid[0]:
            axes.sharex(grid[0])
    grid[0].autoscale(axis="x")
    label = f"{score_name(findings).capitalize()} (%), with 95% interval"
    if len(shown) < len(variants):
        label += (
            f"\n{len(shown)} of {len(variants)} variants: the controls, those with a verdict, "
            "and the best of the rest"
        )
    figure.supxlabel(label)
    shared_legend(figure)
    return figure


@styled()
def effects_figure(findings: Findings) -> Figure:
    """The gain of each strategy alone and of all together, and their synergy."""
    effects = findings.effects
    positions = {name: at for at, name in enumerate(effects["effect"].unique())}
    classifiers = list(effects["classifier"].unique())
    figure, grid = named_rows(classifiers, [two_lines(name) for name in positions])
    for axes, classifier in zip(grid, classifiers, strict=True):
        own = effects[effects["classifier"] == classifier]
        for is_synergy, rows in own.groupby(own["effect"] == SYNERGY):
            colour, marker = (VERMILION, "D") if is_synergy else (BLUE, "o")
            values = 100 * rows[["difference", "ci_low", "ci_high"]].to_numpy().T
            intervals(axes, rows["effect"].map(positions), *values, color=colour, marker=marker)
        axes.axvline(0, color=GREY, linewidth=1, zorder=1)
        if axes is not grid[0]:
            axes.sharex(grid[0])
    grid[0].autoscale(axis="x")
    figure.supxlabel(f"Gain in {score_name(findings)} over none (points), with 95% interval")
    return figure


@styled()
def contexts_figure(findings: Findings) -> Figure:
    """Accuracy in each context, without and with the strategies."""
    sizes, accuracies = accuracy_by_context(findings)
    percents = {row: 100 * shares.to_numpy() for row, shares in accuracies.items()}
    if len(sizes) > MOST_NAMED_CONTEXTS:
        return _contexts_as_points(contrasts(findings), percents, sizes)
    return _contexts_as_rows(contrasts(findings), percents, sizes)


def _contexts_as_rows(
    pairs: list[tuple[Row, Row]], percents: dict[Row, np.ndarray], sizes: pd.Series
) -> Figure:
    names = [f"{literal(name, limit=28)} (n = {size})" for name, size in sizes.items()]
    figure, grid = named_rows([after.classifier for _, after in pairs], names, spare=0.6)
    at = np.arange(len(sizes))
    for axes, (before, after) in zip(grid, pairs, strict=True):
        axes.hlines(at, percents[before], percents[after], color=GREY, linewidth=1)
        axes.plot(percents[before], at, "o", color=BLACK, markerfacecolor="white", label=NONE)
        axes.plot(percents[after], at, "o", color=BLUE, markersize=4, label="with strategies")
        label = after.variant
        if before.classifier != after.classifier:
            label += f" against {before}"
        axes.set_xlabel(two_lines(label, max(18, 64 // min(len(pairs), 4))))
        axes.set_xlim(-4, 104)
        axes.set_xticks([0, 50, 100] if len(pairs) > 2 else [0, 25, 50, 75, 100])
    figure.supxlabel("Accuracy (%) in each context")
    shared_legend(figure)
    return figure


def _contexts_as_points(
    pairs: list[tuple[Row, Row]], percents: dict[Row, np.ndarray], sizes: pd.Series
) -> Figure:
    figure, grid = panels(len(pairs), 3.8, most_columns=2)
    for axes, (before, after) in zip(grid, pairs, strict=True):
        # Small contexts have few possible scores, so many fall on the same spot.
        spots = sizes.groupby([percents[before], percents[after]]).sum()
        x, y = (spots.index.get_level_values(level) for level in (0, 1))
        axes.scatter(x, y, s=4 + 90 * spots / spots.max(), color=BLUE, alpha=0.5, linewidths=0)
        axes.plot([0, 100], [0, 100], color=GREY, linewidth=1, zorder=0)
        gains = percents[after] - percents[before]
        axes.set_title(f"{(gains > 0).sum()} contexts gain, {(gains < 0).sum()} lose")
        axes.set(xlabel=row_name(before), ylabel=row_name(after), xlim=(-4, 104), ylim=(-4, 104))
    figure.supxlabel(f"Accuracy (%) in each of {len(sizes)} contexts; larger dots hold more rows")
    return figure


def _kind(variant: str) -> str:
    return "no strategy" if variant == NONE else "controls" if is_control(variant) else "strategies"
