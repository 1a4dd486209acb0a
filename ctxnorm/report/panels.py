"""The parts that the report's figures are built from."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctxnorm.jobs.ablate.figures.selection import AFTER, BEFORE, TWIN, Row
from ctxnorm.report.style import BLACK, BLUE, ORANGE, literal, new_figure

WIDTH = 8.0
PART_COLOURS = {BEFORE: BLACK, TWIN: ORANGE, AFTER: BLUE}
_ROW_HEIGHT = 0.21
_NAME_ON_A_LINE = 36


def panels(
    count: int, height: float, *, most_columns: int = 4, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, in rows of that height."""
    n_rows = math.ceil(count / most_columns)
    n_columns = math.ceil(count / n_rows)
    figure = new_figure(WIDTH if count > 1 else 6.0, n_rows * height + 0.6)
    grid = list(figure.subplots(n_rows, n_columns, squeeze=False, **sharing).flat)
    for at in range(count, len(grid)):
        grid[at].remove()
        grid[at - n_columns].tick_params(labelbottom=True)
    return figure, grid[:count]


def named_rows(
    titles: Sequence[str], names: Sequence[str], *, spare: float = 0.0, is_tall: bool = False
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, with the same `names` down the side, from 0 at the top.

    `spare` adds inches for what the caller puts under each panel, and `is_tall` makes room
    for several marks on a row.
    """
    is_tall = is_tall or any("\n" in name for name in names)
    height = len(names) * _ROW_HEIGHT * (1.5 if is_tall else 1) + 0.7 + spare
    figure, grid = panels(len(titles), height, sharey=True)
    grid[0].set_yticks(range(len(names)), names)
    grid[0].set_ylim(len(names) - 0.5, -0.5)
    short = [without_module(title) for title in titles]
    for axes, title in zip(grid, short if len(set(short)) == len(short) else titles, strict=True):
        axes.set_title(
            two_lines(title, max(16, 64 // len(titles))), fontsize=9 if len(titles) > 3 else 10
        )
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=5 if len(titles) < 3 else 3)
        axes.grid(axis="x")
    return figure, grid


def intervals(axes: Axes, at: Any, values: Any, low: Any, high: Any, **style: Any) -> None:
    """Marks at `values` on the rows `at`, each on a line from `low` to `high`."""
    axes.hlines(at, low, high, color=style["color"], linewidth=1.3)
    axes.plot(values, at, **{"marker": "o", "markersize": 5, "linestyle": "none", **style})


def shared_legend(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=4)


def two_lines(name: Any, width: int = _NAME_ON_A_LINE) -> str:
    """A name on one line, or else on two, broken where its parts join."""
    text = str(name)
    if len(text) <= width:
        return literal(text)
    joints = [match.end() for match in re.finditer(r"[+, ]", text[: width + 1])]
    # A classifier's arguments get the second line to themselves.
    cut = text.index("(") if "(" in text[1:] else max(joints, default=0) or width
    return "\n".join(literal(part.strip(), limit=width + 1) for part in (text[:cut], text[cut:]))


def row_name(row: Row) -> str:
    """A classifier and its variant, on a line each if they are long."""
    short = row._replace(classifier=without_module(row.classifier))
    if len(str(short)) <= _NAME_ON_A_LINE:
        return literal(short)
    return "\n".join(literal(part, limit=_NAME_ON_A_LINE) for part in short)


def without_module(classifier: str) -> str:
    """A classifier's name without its import path.

    >>> without_module("sklearn.svm.SVC(C=0.5)")
    'SVC(C=0.5)'
    """
    return re.sub(r"^(\w+\.)+(?=[A-Z])", "", classifier)


def thinned_ticks(labels: Sequence[Any], most: int, limit: int) -> tuple[np.ndarray, list[str]]:
    """Evenly spaced positions, and their labels in at most `limit` characters."""
    at = np.arange(0, len(labels), math.ceil(len(labels) / most))
    return at, [literal(labels[position], limit=limit) for position in at.tolist()]


def label_columns(axes: Axes, at: np.ndarray, names: list[str], *, room: int) -> None:
    """Tick labels along the bottom, upright if they need more than `room` characters."""
    is_crowded = len(names) * (max(map(len, names)) + 1) > room
    axes.set_xticks(at, names, rotation=90 if is_crowded else 0, fontsize=8)
