"""Showing what a nearest-neighbour classifier decides: its regions, and who votes on a query."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from ctxnorm.core.containers import familiar
from ctxnorm.core.messages import check_count
from ctxnorm.knn.inputs import numeric_table, query_row, split_model
from ctxnorm.report.style import BLACK, GREY, PALETTE, literal, new_figure, styled

MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "p", "h", "d")
_MAX_RESOLUTION = 2000
_TINT = 0.2


def find_voters(model: Any, *, query: Any) -> pd.Series:
    """The distances of all training rows that vote on a query, nearest first.

    There are more than k where rows tie with the k-th. With ``weights="distance"``, rows at
    distance 0 vote alone.

    Parameters
    ----------
    model : fitted NearestNeighborClassifier, or a fitted pipeline that ends in one
        Distances are those that the classifier sees, after the pipeline's other steps.
    query : array-like of shape (n_features,), dict, Series or one-row DataFrame
        One row, with its values in the order of the columns or by name.

    Returns
    -------
    distances : Series of shape (n_voters,)
        Indexed by position among the training rows.

    See Also
    --------
    ctxnorm.knn.plot_regions : Draws a query and its voters.

    Examples
    --------
    >>> from ctxnorm import NearestNeighborClassifier
    >>> model = NearestNeighborClassifier().fit([[0], [5], [2]], ["a", "b", "b"])
    >>> find_voters(model, query=[1]).to_dict()
    {0: 1.0, 2: 1.0}
    """
    steps, classifier = split_model(model)
    check_is_fitted(classifier)
    first = steps[0] if steps else classifier
    row = query_row(query, getattr(first, "feature_names_in_", None))
    for step in steps:
        row = step.transform(row)
    found = classifier.kneighbors(row, classifier.n_samples_fit_)
    distances = pd.Series(found[0][0], index=pd.Index(found[1][0], name="row"), name="distance")
    radius = classifier.kneighbors(row)[0].max()
    if classifier.weights == "distance" and distances.iloc[0] == 0:
        radius = 0
    return distances[distances <= radius]


@styled()
def plot_regions(
    model: Any,
    *,
    X: Any,
    y: Any,
    query: Any = None,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Figure:
    """Fit a copy of the model to two features, and draw its decision regions under the rows.

    The axes are in the units of X, whatever a pipeline does to them.

    Parameters
    ----------
    model : NearestNeighborClassifier, or a pipeline that ends in one
        It need not be fitted, and is left as it is.
    X : array-like of shape (n_samples, 2)
        Two numeric features, with no gaps.
    y : array-like of shape (n_samples,)
        Each row's class. There may be up to 12 classes.
    query : array-like of shape (2,), dict or Series, optional
        Drawn as a star, with a ring round every row that votes on it: see `find_voters`.
    resolution : int, default=300
        Points classified along each axis, at most 2,000.
    ax : Axes, optional
        Where to draw, instead of on a new figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Write it to a file with its ``savefig``.

    See Also
    --------
    ctxnorm.knn.find_voters : Lists the rows that vote on a query.
    """
    split_model(model)
    check_count("resolution", resolution, least=2)
    if resolution > _MAX_RESOLUTION:
        raise ValueError(f"resolution must be at most {_MAX_RESOLUTION}; got {resolution}.")
    X = familiar(X)
    if np.ndim(X) != 2 or np.shape(X)[1] != 2:
        raise ValueError(f"X must have exactly two columns to be drawn; got shape {np.shape(X)}.")
    table = numeric_table(X)
    points = table.to_numpy()
    columns = table.columns if isinstance(X, pd.DataFrame) else None

    def like_X(rows: np.ndarray) -> Any:
        return rows if columns is None else pd.DataFrame(rows, columns=columns)

    model = clone(model).fit(points if columns is None else table, y)
    classes = model.classes_
    if len(classes) > len(MARKERS):
        raise ValueError(f"At most {len(MARKERS)} classes can be drawn; y has {len(classes)}.")
    place = np.empty((0, 2))
    if query is not None:
        place = numeric_table(query_row(query, table.columns), argument="query").to_numpy()

    across, up = (_steps_over(values, resolution) for values in np.vstack([points, place]).T)
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    winners = np.searchsorted(classes, model.predict(like_X(grid))).reshape(resolution, -1)

    figure, ax = canvas(ax)
    _draw_regions(ax, across, up, winners)
    entries = []
    for number, label in enumerate(classes):
        xs, ys = points[np.ravel(y) == label].T
        dots = ax.scatter(xs, ys, s=24, edgecolors=BLACK, linewidths=0.4, zorder=3, **look(number))
        entries.append((dots, label))
    if query is not None:
        voters = points[find_voters(model, query=like_X(place)).index]
        entries += _draw_query(ax, place, model.predict(like_X(place))[0], voters)
    add_legend(ax, entries)
    names = ["feature 0", "feature 1"] if columns is None else columns
    ax.set(xlabel=literal(names[0], limit=50), ylabel=literal(names[1], limit=40))
    ax.set_title(f"Decision regions, k = {split_model(model)[1].n_neighbors}")
    return figure


def look(number: int) -> dict[str, Any]:
    """The colour and shape of a series, so that colour is never the only difference."""
    return {"color": PALETTE[number % len(PALETTE)], "marker": MARKERS[number % len(MARKERS)]}


def canvas(ax: Axes | None) -> tuple[Figure, Axes]:
    """The axes given, or new ones, and the whole figure that holds them."""
    if ax is None:
        ax = new_figure(6.8, 3.8).subplots()
    return ax.figure.figure, ax


def add_legend(ax: Axes, entries: Sequence[tuple[Any, Any]]) -> None:
    """A legend of (artist, label) pairs beside the axes, where it hides nothing."""
    handles = [handle for handle, _ in entries]
    legend = ax.legend(handles, ["."] * len(handles), loc="upper left", bbox_to_anchor=(1, 1))
    # Set afterwards, because Matplotlib 3.9 drops a label that starts with an underscore.
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(literal(label, limit=32))


def _steps_over(values: np.ndarray, count: int) -> np.ndarray:
    margin = 0.06 * (np.ptp(values) or abs(values[0]) or 1)
    return np.linspace(values.min() - margin, values.max() + margin, count)


def _draw_regions(ax: Axes, across: np.ndarray, up: np.ndarray, winners: np.ndarray) -> None:
    colours = np.array([to_rgb(look(number)["color"]) for number in range(winners.max() + 1)])
    # Each pixel is centred on the point that was classified.
    half_x, half_y = (across[1] - across[0]) / 2, (up[1] - up[0]) / 2
    ax.imshow(
        1 - _TINT * (1 - colours[winners]),
        extent=(across[0] - half_x, across[-1] + half_x, up[0] - half_y, up[-1] + half_y),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    # Pale tints are hard to tell apart, so borders are drawn too. The last class needs none.
    for number in np.unique(winners)[:-1]:
        ax.contour(across, up, winners == number, levels=[0.5], colors=GREY, linewidths=0.6)


def _draw_query(
    ax: Axes, place: np.ndarray, predicted: Any, voters: np.ndarray
) -> list[tuple[Any, str]]:
    rings = ax.scatter(
        voters[:, 0], voters[:, 1], s=110, facecolors="none", edgecolors=BLACK, zorder=4
    )
    star = ax.scatter(
        place[:, 0],
        place[:, 1],
        s=90,
        marker="*",
        color=BLACK,
        edgecolors="white",
        lw=0.4,
        zorder=5,
    )
    for spot, copies in zip(*np.unique(voters, axis=0, return_counts=True), strict=True):
        if copies > 1:
            ax.annotate(f"{copies} rows", spot, (0, -14), textcoords="offset points", ha="center")
    count = "1 row votes" if len(voters) == 1 else f"{len(voters)} rows vote"
    return [(star, f"query: {predicted}"), (rings, count)]
