"""Figures of what the strategies did to the features."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctxnorm.engine.controls import is_control
from ctxnorm.jobs.ablate.findings import Findings
from ctxnorm.report.panels import (
    WIDTH,
    intervals,
    label_columns,
    named_rows,
    thinned_ticks,
    two_lines,
)
from ctxnorm.report.style import BLUE, ORANGE, VERMILION, literal, new_figure, styled

_MOST_FEATURES = 30
_MOST_WEIGHTINGS = 2
_MOST_NAMED_CONTEXTS = 25


@styled()
def weights_figure(findings: Findings) -> Figure:
    """The largest weights of the simplest variants that end in weighting, and of the control."""
    weights = findings.weights
    names = sorted(
        weights["variant"].unique(), key=lambda name: (name.count("+"), "normalize" not in name)
    )
    variants = [name for name in names if not is_control(name)][:_MOST_WEIGHTINGS]
    variants += [name for name in names if is_control(name)]
    by_variant = {
        name: weights[weights["variant"] == name].set_index("feature") for name in variants
    }
    ranked = by_variant[variants[0]]["weight"].sort_values(ascending=False, kind="stable").index
    shown = ranked[:_MOST_FEATURES]
    figure, grid = named_rows(variants, [literal(name, limit=32) for name in shown])
    for axes, variant in zip(grid, variants, strict=True):
        mean, sd = by_variant[variant].reindex(shown)[["weight", "weight_sd"]].to_numpy().T
        sd = np.nan_to_num(sd)
        colour = ORANGE if is_control(variant) else BLUE
        low = np.maximum(mean - sd, 0)
        intervals(axes, range(len(shown)), mean, low, mean + sd, color=colour, clip_on=False)
        positive = mean[mean > 0]
        if len(positive) and positive.max() > 100 * positive.min():
            # A feature that separates the classes perfectly would flatten all the others.
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
            axes.locator_params(axis="x", numticks=4)
        axes.set_xlim(left=0)
    label = "Weight" + (", mean and sd over the folds" if weights["weight_sd"].any() else "")
    if len(shown) < len(ranked):
        label += f" (the {len(shown)} largest of {len(ranked)} features)"
    figure.supxlabel(label)
    return figure


@styled()
def profiles_figure(findings: Findings) -> Figure:
    """Each context's median and quartiles of a few features, before and after normalizing."""
    profiles = findings.profiles
    features, contexts = profiles["feature"].unique(), profiles["context"].unique()
    is_named = len(contexts) <= _MOST_NAMED_CONTEXTS
    figure = new_figure(WIDTH, 1.15 * len(features) + 1.4)
    grid = figure.subplots(len(features), 2, squeeze=False, sharex=True)
    for pair, feature in zip(grid, features, strict=True):
        own = profiles[profiles["feature"] == feature].set_index("context")
        before, after = (own[own["stage"] == stage] for stage in ("before", "after"))
        order = contexts if is_named else before["median"].sort_values(kind="stable").index
        _quartiles(pair[0], before.reindex(order), VERMILION, is_named)
        _quartiles(pair[1], after.reindex(order), BLUE, is_named)
        pair[0].set_ylabel(two_lines(feature, 13))
    grid[0, 0].set_title("Before normalizing")
    grid[0, 1].set_title("After normalizing")
    figure.align_ylabels()
    if is_named:
        for axes in grid[-1]:
            label_columns(axes, *thinned_ticks(contexts, _MOST_NAMED_CONTEXTS, limit=16), room=52)
        figure.supxlabel(literal(" / ".join(findings.run["data"]["context"]), limit=80))
    else:
        total = findings.run["data"]["n_contexts"]
        which = f"The {len(contexts)} largest of {total}" if len(contexts) < total else total
        figure.supxlabel(f"{which} contexts, ranked by the feature's median before normalizing")
    return figure


def _quartiles(axes: Axes, rows: pd.DataFrame, colour: str, is_named: bool) -> None:
    at = np.arange(len(rows))
    if is_named:
        axes.vlines(at, rows["q25"], rows["q75"], color=colour, linewidth=1.3)
        axes.plot(at, rows["median"], "o", color=colour, markersize=3.5)
        axes.set_xlim(-0.6, len(rows) - 0.4)
    else:
        axes.fill_between(at + 1, rows["q25"], rows["q75"], color=colour, alpha=0.3, linewidth=0)
        axes.plot(at + 1, rows["median"], color=colour, linewidth=0.8)
    axes.locator_params(axis="y", nbins=3)
    axes.grid(axis="y")
