"""Figures of the scores: the verdicts, every variant, and the effects."""

import pandas as pd
from matplotlib.figure import Figure

from ctxnorm.engine.controls import GLOBAL, NONE, is_control
from ctxnorm.jobs.ablate.figures.selection import Row, shown_variants
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.jobs.ablate.summary import SYNERGY
from ctxnorm.jobs.ablate.verdict import CONTEXT_SUFFICES, HELPED, HURT, SCALING_HELPED
from ctxnorm.report import words
from ctxnorm.report.panels import (
    WIDTH,
    intervals,
    named_rows,
    shared_legend,
    two_lines,
    without_module,
)
from ctxnorm.report.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    literal,
    styled,
)

_VERDICT_COLOURS = {HELPED: BLUE, HURT: VERMILION, CONTEXT_SUFFICES: PURPLE, SCALING_HELPED: SKY}
_MARKS = {
    "no strategy": (BLACK, "o"),
    "strategies": (BLUE, "o"),
    "controls": (ORANGE, "s"),
    "other classifier": (GREEN, "D"),
}


@styled()
def verdicts_figure(findings: Findings) -> Figure:
    """The comparison that each verdict starts from: the gain over the blind twin."""
    verdicts, measure = findings.verdicts, findings.measure
    rows = map(Row, verdicts["classifier"].map(without_module), verdicts["variant"])
    figure, (axes,) = named_rows([""], [two_lines(row, 44) for row in rows])
    figure.set_figwidth(WIDTH)
    values = words.scale(measure) * verdicts[["gain", "ci_low", "ci_high"]].to_numpy()
    for at, verdict in enumerate(verdicts["verdict"]):
        intervals(axes, at, *values[at], color=_VERDICT_COLOURS.get(verdict, GREY))
    for at in (
        (verdicts["classifier"] != verdicts["classifier"].shift()).to_numpy().nonzero()[0][1:]
    ):
        axes.axhline(at - 0.5, color=GREY, linewidth=0.4)
    axes.axvline(0, color=BLACK, linewidth=1, zorder=1)
    side = axes.secondary_yaxis("right")
    side.set_yticks(range(len(verdicts)), list(map(literal, verdicts["verdict"])))
    side.tick_params(length=0)
    side.spines[:].set_visible(False)
    figure.supxlabel(literal(f"{words.gain_name(measure, 'the blind twin')}, with 95% interval"))
    return figure


@styled()
def accuracy_figure(findings: Findings) -> Figure:
    """Each variant's score and interval beside the controls, in a panel for each classifier.

    A classifier with a single variant gets no panel: it is a row in each of the others.
    """
    table, measure = findings.table, findings.measure
    score, scale = measure.name, words.scale(measure)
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
            values = scale * rows[[score, "ci_low", "ci_high"]].to_numpy().T
            at = rows["variant"].map(positions)
            intervals(axes, at, *values, color=colour, marker=marker, label=kind)
        for variant, colour, dashes in ((NONE, GREY, "--"), (GLOBAL, ORANGE, ":")):
            for value in scale * own.loc[own["variant"] == variant, score]:
                axes.axvline(value, color=colour, linestyle=dashes, linewidth=1, zorder=1)
        if axes is not grid[0]:
            axes.sharex(grid[0])
    grid[0].autoscale(axis="x")
    label = literal(f"{words.axis_name(measure)}, with 95% interval")
    if limits := _limits_without_wild_controls(table, score):
        grid[0].set_xlim(scale * limits[0], scale * limits[1])
        label += "; a control's may run past the axis"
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
    effects, measure = findings.effects, findings.measure
    positions = {name: at for at, name in enumerate(effects["effect"].unique())}
    classifiers = list(effects["classifier"].unique())
    figure, grid = named_rows(classifiers, [two_lines(name) for name in positions])
    for axes, classifier in zip(grid, classifiers, strict=True):
        own = effects[effects["classifier"] == classifier]
        for is_synergy, rows in own.groupby(own["effect"] == SYNERGY):
            colour, marker = (VERMILION, "D") if is_synergy else (BLUE, "o")
            values = words.scale(measure) * rows[["difference", "ci_low", "ci_high"]].to_numpy().T
            intervals(axes, rows["effect"].map(positions), *values, color=colour, marker=marker)
        axes.axvline(0, color=GREY, linewidth=1, zorder=1)
        if axes is not grid[0]:
            axes.sharex(grid[0])
    grid[0].autoscale(axis="x")
    figure.supxlabel(literal(f"{words.gain_name(measure, NONE)}, with 95% interval"))
    return figure


def _limits_without_wild_controls(table: pd.DataFrame, score: str) -> tuple[float, float] | None:
    """Where one control's interval would flatten the rest, as it can for an unbounded measure."""
    own = table[~table["variant"].map(is_control)]
    low = min(table[score].min(), own["ci_low"].min())
    high = max(table[score].max(), own["ci_high"].max())
    if not 0 < 2 * (high - low) < table["ci_high"].max() - table["ci_low"].min():
        return None
    return low - (high - low) / 10, high + (high - low) / 10


def _kind(variant: str) -> str:
    return "no strategy" if variant == NONE else "controls" if is_control(variant) else "strategies"
